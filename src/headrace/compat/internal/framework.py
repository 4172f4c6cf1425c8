"""What libraries ask of the running system: scopes, devices, graphs and AutoGraph."""

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import devices
from headrace.core import context
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor
from headrace.core.static_values import static_argument
from headrace.formats import schemas
from headrace.function.autograph.conversion import converted

NullContextmanager = contextlib.nullcontext
uid = itertools.count(1).__next__
ENABLE_CONTROL_FLOW_V2 = True
_load_options: contextvars.ContextVar[Any] = contextvars.ContextVar("load_options")


def ignore_registration(function: Any) -> None:
    """Keras 2 offers its functions to parts of TensorFlow that headrace does without."""


def nothing_to_do(*args: Any, **kwargs: Any) -> None:
    """A step that has already happened: ops run when they are called, and so do restorations."""


def no_xla_context(graph: Any = None) -> None:
    """Compiled functions take every op, so libraries need not avoid any, as they must under XLA."""


def is_off() -> bool:
    """headrace has no graph rewrite for mixed precision; Keras's policies do that work."""
    return False


def pluggable_devices() -> list[Any]:
    """The devices that are neither a CPU nor a GPU."""
    return [device for device in devices.list_physical_devices() if device.device_type not in ("CPU", "GPU")]


def get_device_name() -> str:
    """The device that the current scope asks for."""
    return state.device


def get_config() -> Any:
    """The options of a session."""
    return schemas.ConfigProto(allow_soft_placement=True)


def execute_fn_for_device(device_branch_fns: dict[str, Any], default_fn: Any, name: str = "execute_fn") -> Any:
    """Calls the general version. The compiler makes the code for each device."""
    return default_fn()


def variable_sync_on_read_context() -> contextlib.AbstractContextManager[None]:
    """Within it, a replica that reads a metric's variable gets the total over all replicas."""
    return context.overridden(distribution=None)


def graph_mode() -> contextlib.AbstractContextManager[Any]:
    """Traces ops for a block."""
    return contextlib.nullcontext() if state.graph is not None else Graph().as_default()


def name_from_scope_name(name: str) -> str:
    return name and name.removesuffix("/")


def convert_to_tensor_or_composite(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """A composite tensor as it is, and anything else as a tensor."""
    return value if isinstance(value, CompositeTensor) else convert_to_tensor(value, dtype, name=name)


def as_shape(shape: Any) -> TensorShape:
    return shape if isinstance(shape, TensorShape) else TensorShape(shape)


def constant_value_as_shape(tensor: Any) -> TensorShape:
    """What is known while tracing of the shape that a vector of sizes holds."""
    tensor = convert_to_tensor(tensor)
    sizes = static_argument(tensor)
    if not isinstance(sizes, tuple | list):
        return TensorShape([None] * tensor._dims[0] if tensor._dims and tensor._dims[0] is not None else None)
    return TensorShape([None if size is None or size < 0 else size for size in sizes])


def control_status_ctx() -> None:
    """`tf_convert` needs no status."""


def tf_convert(f: Any, ctx: Any, convert_by_default: bool = True, user_requested: bool = False) -> Callable[..., Any]:
    """`f`, with its control flow converted whenever it is traced."""

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.graph is None:
            return f(*args, **kwargs)
        with context.overridden(autograph=True):
            return converted(f)(*args, **kwargs)

    return call


@contextlib.contextmanager
def load_context(load_options: Any) -> Iterator[None]:
    """Gives its options to the models that are loaded within it, such as those of Hub's layers."""
    token = _load_options.set(load_options)
    try:
        yield
    finally:
        _load_options.reset(token)


def get_load_options() -> Any:
    return _load_options.get(None)


class KerasModeKeys:
    """What a Keras 2 model is doing."""

    TRAIN, TEST, PREDICT = "train", "test", "predict"


class Gauge:
    """A usage counter. Nothing reads it, since headrace reports to nobody."""

    def __init__(self, *description: Any) -> None:
        self._value: Any = None

    def get_cell(self, *labels: Any) -> "Gauge":
        return self

    def set(self, value: Any) -> None:
        self._value = value

    def value(self) -> Any:
        return self._value
