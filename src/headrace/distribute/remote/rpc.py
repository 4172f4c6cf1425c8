"""tf.distribute.experimental.rpc: serving tf.functions by name."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.specs import TensorSpec
from headrace.core.tensor import wrap
from headrace.distribute.remote import server, tasks
from headrace.function.polymorphic import ConcreteFunction, Function
from headrace.function.tracing import tensors_in, with_tensors
from headrace.ops.dispatch import values_of
from headrace.v1.placement import deadline


def _require_grpc(rpc_layer: str) -> None:
    if rpc_layer != "grpc":
        raise NotImplementedError(f"The only rpc_layer is 'grpc', not {rpc_layer!r}")


class _Functions(server.Service):
    """Runs the functions that were registered, and no others."""

    verbs = ("describe", "methods", "invoke")

    def __init__(self) -> None:
        super().__init__("The RPC server", {})
        self.functions: dict[str, ConcreteFunction] = {}

    def methods(self, address: str) -> Any:
        return {name: (x.structured_input_signature[0], x.output_specs) for name, x in self.functions.items()}

    def invoke(self, address: str, name: str, arrays: list[Any]) -> Any:
        if name not in self.functions:
            raise errors.UnimplementedError(None, None, f"No method is registered as {name!r}")
        function = self.functions[name]
        try:
            args = with_tensors(function.structured_input_signature[0], list(map(wrap, arrays)))
            call = function.checked_arguments(args, {})
        except (TypeError, RuntimeError, StopIteration) as error:
            raise errors.InvalidArgumentError(None, None, f"The arguments do not suit {name}: {error}") from None
        return values_of(tensors_in(function.call_with(call)))


class Server:
    """Serves tf.functions, on loopback or else with the cluster's token."""

    def __init__(self, address: str) -> None:
        self._service = _Functions()
        self._server, _ = server.listen(address, self._service.answer)

    @staticmethod
    def create(rpc_layer: str, address: str) -> "Server":
        """A server for this address, which has not been started."""
        _require_grpc(rpc_layer)
        return Server(address)

    def register(self, method_name: str, func: Any) -> None:
        """Offers a concrete function, or a tf.function that has an input signature or no arguments."""
        if not isinstance(func, Function | ConcreteFunction):
            raise ValueError(f"Only a tf.function or a concrete function can be registered, not {func!r}")
        if isinstance(func, Function) and func.input_signature is None and func._parameters.positional:
            raise ValueError(f"{func.name}() needs an input_signature before it can be registered")
        if method_name in self._service.functions:
            raise errors.InvalidArgumentError(None, None, f"{method_name!r} is already registered")
        self._service.functions[method_name] = func.get_concrete_function() if isinstance(func, Function) else func

    def start(self) -> None:
        """Begins to serve."""
        self._server.start()


class StatusOrResult:
    """The outcome of a call. Each method waits for it."""

    def __init__(self, future: concurrent.futures.Future[Any], output_specs: Any) -> None:
        self._future, self._specs = future, output_specs

    def is_ok(self) -> Any:
        """Whether the call succeeded, as a tensor."""
        return convert_to_tensor(self._future.exception() is None)

    def get_error(self) -> tuple[Any, Any]:
        """The error's code and message; 0 and an empty one after a success."""
        error = self._future.exception()
        code = errors.OK if error is None else getattr(error, "error_code", errors.UNKNOWN)
        return convert_to_tensor(code, dtypes.int64), convert_to_tensor(str(error or ""))

    def get_value(self) -> Any:
        """The result, in the structure of the output specs. Raises the call's error."""
        arrays = self._future.result()
        return with_tensors(self._specs, list(map(wrap, arrays))) if tensors_in(self._specs) else None


class Client:
    """Calls a Server's methods, while ops run eagerly. Each is also an attribute, as NAME and as NAME_blocking."""

    def __init__(self, address: str, timeout_in_ms: int = 0) -> None:
        self._task, self._threads = tasks.task(address), concurrent.futures.ThreadPoolExecutor(32, "headrace rpc")
        self._task.may_be_starting = True
        for name, (inputs, outputs) in self._ask(timeout_in_ms, "methods").items():
            method = functools.partial(self._call_method, name, inputs, outputs)
            vars(self).update({name: method, f"{name}_blocking": _blocking(method)})

    @staticmethod
    def create(rpc_layer: str, address: str, name: str = "", timeout_in_ms: int = 0) -> "Client":
        """A client of the server at this address, once that has started."""
        _require_grpc(rpc_layer)
        return Client(address, timeout_in_ms)

    def _ask(self, timeout_in_ms: int, *request: Any) -> Any:
        with deadline(timeout_in_ms):
            return self._task.call(*request)

    def _call_method(self, name: str, inputs: Any, outputs: Any, *args: Any, timeout_in_ms: int = 0) -> Any:
        def fitted(spec: Any, value: Any) -> Any:
            return convert_to_tensor(value, dtype_hint=spec.dtype) if isinstance(spec, TensorSpec) else value

        given = list(map(fitted, nest.flatten(inputs), nest.flatten_up_to(inputs, args)))
        return Client.call(self, name, given, outputs, timeout_in_ms)

    def call(self, method_name: str, args: Any = None, output_specs: Any = None, timeout_in_ms: int = 0) -> Any:
        """Begins a call, and gives its StatusOrResult."""
        if state.graph is not None:
            raise NotImplementedError("An RPC client works only while ops run eagerly, not inside a tf.function")
        arrays = values_of(list(map(convert_to_tensor, tensors_in(args))))
        return StatusOrResult(
            self._threads.submit(self._ask, timeout_in_ms, "invoke", method_name, arrays), output_specs
        )


def _blocking(method: Callable[..., StatusOrResult]) -> Callable[..., Any]:
    return lambda *args, **options: method(*args, **options).get_value()
