"""Executors, which hold the failures of asynchronous ops, and cancellation."""

from typing import Any

from headrace.capi.boundary import pointer
from headrace.capi.declare import eager_experimental
from headrace.capi.eager import Context, Executor

eager_experimental.add(
    "TFE_Executor* TFE_NewExecutor(bool is_async, bool streaming, int in_flight_limit)",
    "An executor. No op is ever left in flight, so the other arguments change nothing.",
    lambda is_async, *_: Executor(is_async),
)
eager_experimental.deleter("TFE_DeleteExecutor", "TFE_Executor")
for _text, _summary, _call in [
    ("bool TFE_ExecutorIsAsync(TFE_Executor* executor)", "Whether it defers failures.", lambda x: x.is_async),
    ("void TFE_ExecutorClearError(TFE_Executor* executor)", "Lets ops run again.", lambda x: setattr(x, "error", None)),
    (
        "void TFE_ExecutorWaitForAllPendingNodes(TFE_Executor* executor, TF_Status* status)",
        "Reports the first failure.",
        Executor.wait,
    ),
    ("TFE_Executor* TFE_ContextGetExecutorForThread(TFE_Context* ctx)", "The one in use.", lambda x: x.thread.executor),
    (
        "void TFE_ContextSetExecutorForThread(TFE_Context* ctx, TFE_Executor* executor)",
        "Chooses this thread's executor.",
        lambda owner, executor: setattr(owner.thread, "executor", executor),
    ),
]:
    eager_experimental.add(_text, _summary, _call)


@eager_experimental("void TFE_ContextAsyncWait(TFE_Context* ctx, TF_Status* status)")
def async_wait(owner: Context) -> None:
    """Reports the first failure of this thread's executor, and clears it."""
    try:
        owner.thread.executor.wait()
    finally:
        owner.thread.executor.error = None


class Cancellation:
    """A TFE_CancellationManager."""

    def __init__(self) -> None:
        self.cancelling = self.cancelled = False
        self.tokens, self.callbacks = iter(range(2**63)), dict[int, Any]()

    def cancel(self) -> None:
        self.cancelling = True
        while self.callbacks:
            callback, argument = self.callbacks.popitem()[1]
            callback(argument)
        self.cancelling, self.cancelled = False, True

    def register(self, token: int, address: int, name: str) -> bool:
        if in_time := not (self.cancelling or self.cancelled):
            given = pointer("TFE_CancelCallback*", address)
            self.callbacks[token] = (given.callback, given.context)
        return in_time

    def deregister(self, token: int) -> bool:
        self.callbacks.pop(token, None)
        return not (self.cancelling or self.cancelled)


_TOKEN = ", TFE_CancellationToken token"
eager_experimental.add("TFE_CancellationManager* TFE_NewCancellationManager()", "A manager.", Cancellation)
eager_experimental.deleter("TFE_DeleteCancellationManager", "TFE_CancellationManager")
for _result, _name, _more, _summary, _call in [
    ("bool", "IsCancelled", "", "Whether it has cancelled.", lambda manager: manager.cancelled),
    ("bool", "IsCancelling", "", "Whether its callbacks are running.", lambda manager: manager.cancelling),
    ("void", "StartCancel", "", "Runs the callbacks.", Cancellation.cancel),
    ("TFE_CancellationToken", "GetToken", "", "A key for one callback.", lambda manager: next(manager.tokens)),
    (
        "bool",
        "RegisterCallback",
        f"{_TOKEN}, const TFE_CancelCallback* callback, const char* name",
        "Adds a callback, unless it is too late.",
        Cancellation.register,
    ),
    ("bool", "DeregisterCallback", _TOKEN, "Removes a callback, unless it is too late.", Cancellation.deregister),
    ("bool", "TryDeregisterCallback", _TOKEN, "Removes a callback, unless it is too late.", Cancellation.deregister),
]:
    eager_experimental.add(
        f"{_result} TFE_CancellationManager{_name}(TFE_CancellationManager* manager{_more})", _summary, _call
    )
eager_experimental.setter(
    "void TFE_OpSetCancellationManager(TFE_Op* op, TFE_CancellationManager* manager, TF_Status* status)",
    "cancellation",
    "Keeps the op from starting once the manager has cancelled.",
)
