"""ClusterCoordinator: hands traced functions to whichever worker is free, and again if that worker is lost."""

import collections
import functools
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor, Handle
from headrace.distribute import cluster
from headrace.distribute.parameter_server import ParameterServerStrategy
from headrace.distribute.remote import tasks, wire
from headrace.distribute.remote.splitting import OnTask
from headrace.function.arguments import Arguments
from headrace.function.polymorphic import ConcreteFunction, Function, function
from headrace.function.tracing import tensors_in, with_tensors
from headrace.ops.dispatch import values_of
from headrace.runtime.executor import _maybe_written

_RETRY_SECONDS = 0.2


class RemoteValue:
    """The result of a scheduled function, once a worker has run it."""

    def __init__(self) -> None:
        self._ready = threading.Event()
        self._outcome: Any = None

    def _settle(self, outcome: Any) -> None:
        self._outcome = outcome
        self._ready.set()

    def get(self) -> Any:
        """Waits for the result, and gives it as tensors."""
        self._ready.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def fetch(self) -> Any:
        """Waits for the result, and gives it as NumPy values."""
        return nest.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, self.get())


class PerWorkerValues:
    """A tensor for each worker. A scheduled function that is given this gets the one of the worker that runs it."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = [convert_to_tensor(x.get() if isinstance(x, RemoteValue) else x) for x in values]

    def _stand_in(self) -> EagerTensor:
        first = self._values[0]
        same = all(x._dims == self._values[0]._dims for x in self._values)
        shape = first._dims if same else (None,) * first.ndim
        return EagerTensor(_PerWorker(lambda worker: self._values[worker.index]._value, shape), first.dtype)


class _PerWorker(Handle):
    """Stands, on the coordinator, for a value that `make` gives for each worker."""

    def __init__(self, make: Callable[["_Worker"], Any], shape: Any = ()) -> None:
        self.make, self.shape = make, shape

    def next(self) -> Any:
        problem = "a per-worker iterator can be read only in a function that is scheduled"
        raise errors.Fault(problem, running=NotImplementedError)


_WORKER_INDEX = EagerTensor(_PerWorker(lambda worker: np.array(worker.index, np.int64)), dtypes.int64)


def get_current_worker_index() -> Any:
    """In a scheduled function, the index of the worker that runs it."""
    if state.graph is None:
        raise RuntimeError("The worker's index is known only inside a tf.function that is scheduled")
    return raw.Identity(_WORKER_INDEX)


class _Step:
    """A trace, and what each of its inputs is. Only what lives on the parameter servers can be changed by it."""

    def __init__(self, trace: ConcreteFunction, call: Arguments) -> None:
        self.trace, self.result = trace, RemoteValue()
        self.values = values_of([*call.tensors, *trace.captured_inputs])
        held = [(getattr(x.handle, "_value", None), x) for x in (*trace.variables, *call.variables)]
        self.own_variables = {id(value): x for value, x in held if type(value) is VariableStorage}
        written = set(map(id, _maybe_written(trace.subgraph))) if self.own_variables else ()
        for parameter, value in zip(trace.inputs, self.values):
            if id(value) in self.own_variables and id(parameter) in written:
                problem = f"{trace.name}() changes {self.own_variables[id(value)].name}, which workers cannot reach"
                raise ValueError(errors.describe(problem, errors.user_site(), "make it in the strategy's scope"))


class _Worker:
    """What one worker keeps for the coordinator. If it is lost, all of that is made again."""

    def __init__(self, index: int, address: str, addresses: dict[str, str]) -> None:
        self.index: int = index
        self.task, self._addresses = tasks.task(address), addresses
        self.kept: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def _there(self, value: Any, step: _Step) -> Any:
        """Tables, datasets and random streams are copied to the worker once."""
        if not isinstance(value, Handle) or isinstance(value, wire.Reference) or id(value) in step.own_variables:
            return value
        if value not in self.kept:
            self.kept[value] = value.make(self) if type(value) is _PerWorker else self.task.call("keep", value)
        return self.kept[value]

    def run(self, step: _Step) -> list[Any]:
        if step.trace not in self.kept:
            self.kept[step.trace] = OnTask(step.trace.subgraph, self.task.address, self._addresses)
        return self.kept[step.trace]([self._there(value, step) for value in step.values])


class _Queue:
    """The steps that wait, and a thread for each worker that takes them."""

    def __init__(self, workers: list[_Worker]) -> None:
        self._changed = threading.Condition()
        self._waiting: collections.deque[_Step] = collections.deque()
        self._running = 0
        self._error: Exception | None = None
        self._up: set[_Worker] = set()
        self._last_hope, self._patience, self._closed = time.monotonic(), cluster.join_limit(), False
        for worker in workers:
            threading.Thread(target=self._serve, args=(worker,), name=f"worker {worker.index}", daemon=True).start()

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        while self._waiting:
            cancelled = errors.CancelledError(None, None, f"An earlier function failed, so this one never ran: {error}")
            self._waiting.popleft().result._settle(cancelled)
        self._changed.notify_all()

    def _wait_for(self, worker: _Worker) -> None:
        while not self._closed:
            try:
                if worker.task.is_up():
                    return
                problem = tasks.lost(worker.task.address, "No worker could be reached within HEADRACE_JOIN_TIMEOUT")
            except errors.OpError as error:
                problem, self._last_hope = error, -self._patience
            with self._changed:
                if self._waiting and not self._up and time.monotonic() - self._last_hope > self._patience:
                    self._fail(problem)
            time.sleep(_RETRY_SECONDS)

    def _serve(self, worker: _Worker) -> None:
        while not self._closed:
            if worker not in self._up:
                self._wait_for(worker)
            with self._changed:
                self._up.add(worker)
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                step, self._running = self._waiting.popleft(), self._running + 1
            self._attempt(step, worker)
            del step  # which would keep the coordinator alive while this thread waits

    def _attempt(self, step: _Step, worker: _Worker) -> None:
        try:
            results = worker.run(step)
            outcome = step.trace._pack([EagerTensor(x, y.dtype) for x, y in zip(results, step.trace.outputs)])
        except Exception as error:
            outcome = error
        with self._changed:
            self._running -= 1
            self._conclude(step, worker, outcome)
            self._changed.notify_all()

    def _conclude(self, step: _Step, worker: _Worker, outcome: Any) -> None:
        if isinstance(outcome, Exception) and getattr(outcome, "address", None) == worker.task.address:
            self._up.discard(worker)
            worker.kept.clear()
            self._last_hope = time.monotonic()
            self._waiting.appendleft(step)
            outcome = self._error
        else:
            step.result._settle(outcome)
        if isinstance(outcome, Exception):
            self._fail(outcome)

    def _raise_failure(self) -> None:
        """Each failure is raised once, when nothing is running any more."""
        if self._error is not None:
            self._changed.wait_for(lambda: not self._running)
            error, self._error = self._error, None
            raise error

    def put(self, step: _Step) -> None:
        with self._changed:
            self._raise_failure()
            self._waiting.append(step)
            self._changed.notify_all()

    def is_done(self, *, wait: bool) -> bool:
        with self._changed:
            done = self._changed.wait_for(lambda: not self._waiting and not self._running, None if wait else 0)
            self._raise_failure()
            return done

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


class _PerWorkerDataset:
    """Each `iter` gives an iterator of which every worker has its own."""

    def __init__(self, start: ConcreteFunction) -> None:
        self._step = _Step(start, Arguments((), {}))
        self.element_spec = start.structured_outputs.element_spec

    def __iter__(self) -> Any:
        if state.graph is not None:
            raise RuntimeError("Call iter on a per-worker dataset outside tf.function, and pass the iterator in")
        iterator = self._step.trace.structured_outputs
        (handle,) = tensors_in(iterator)
        return with_tensors(iterator, [EagerTensor(_PerWorker(lambda worker: worker.run(self._step)[0]), handle.dtype)])


class ClusterCoordinator:
    """Schedules functions on the workers of a ParameterServerStrategy. Each runs at least once."""

    def __new__(cls, strategy: Any) -> "ClusterCoordinator":
        return getattr(strategy, "_coordinator", None) or super().__new__(cls)

    def __init__(self, strategy: Any) -> None:
        if not isinstance(strategy, ParameterServerStrategy):
            raise ValueError(f"A ClusterCoordinator needs a ParameterServerStrategy, not {type(strategy).__name__}")
        if "_coordinator" not in vars(strategy):
            self._strategy, vars(strategy)["_coordinator"], extended = strategy, self, strategy.extended
            addresses = extended.connection.addresses
            self._queue = _Queue([_Worker(n, x, addresses) for n, x in enumerate(extended.workers.values())])
            weakref.finalize(self, self._queue.close)

    @property
    def strategy(self) -> Any:
        """The strategy whose workers it uses."""
        return self._strategy

    def schedule(self, fn: Any, args: Any = None, kwargs: Any = None) -> RemoteValue:
        """Queues a call of a tf.function, and returns at once. Raises if an earlier one has failed."""
        if not isinstance(fn, Function | ConcreteFunction):
            raise TypeError(f"Only a tf.function or a concrete function can be scheduled, not {fn!r}")
        args, kwargs = nest.map_structure(_as_argument, (tuple(args or ()), kwargs or {}))
        if isinstance(fn, ConcreteFunction):
            step = _Step(fn, fn.checked_arguments(args, kwargs))
        else:
            args, kwargs = fn._parameters.bind(args, kwargs)
            args = args if fn.input_signature is None else fn._fit_signature(args)
            with self._strategy.scope():
                step = _Step(fn.get_concrete_function(*args, **kwargs), Arguments(args, kwargs, fn._closed_over))
        self._queue.put(step)
        return step.result

    def join(self) -> None:
        """Waits until every scheduled function has run. Raises the first failure, if there was one."""
        self._queue.is_done(wait=True)

    def done(self) -> bool:
        """Whether every scheduled function has run. Raises the first failure, if there was one."""
        return self._queue.is_done(wait=False)

    def create_per_worker_dataset(self, dataset_fn: Any) -> _PerWorkerDataset:
        """A dataset of which each worker makes its own, from a function without arguments or from a dataset."""
        make = dataset_fn if callable(dataset_fn) else functools.partial(lambda given: given, dataset_fn)
        with self._strategy.scope():
            return _PerWorkerDataset(function(lambda: iter(make())).get_concrete_function())

    def fetch(self, val: Any) -> Any:
        """The structure, with each RemoteValue in it as NumPy values."""
        return nest.map_structure(lambda x: x.fetch() if isinstance(x, RemoteValue) else x, val)


def _as_argument(value: Any) -> Any:
    if isinstance(value, RemoteValue):
        raise ValueError("A RemoteValue cannot be an argument of a scheduled function; fetch it first")
    return value._stand_in() if isinstance(value, PerWorkerValues) else value
