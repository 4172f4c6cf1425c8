"""tf.config: the switches that hold for the whole process."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api.build import __version__ as __version__
from headrace.api.devices import list_logical_devices as list_logical_devices
from headrace.core.settings import settings

_POLICIES = ("silent", "silent_for_int32", "warn", "explicit")
# The options of Google's graph optimiser that switch passes which leave results as they are.
_PASSES = """layout_optimizer constant_folding shape_optimization remapping arithmetic_optimization
    dependency_optimization loop_optimization function_optimization debug_stripper disable_model_pruning
    scoped_allocator_optimization pin_to_host_optimization implementation_selector use_plugin_optimizers
    min_graph_nodes""".split()
_LOWER_PRECISION_ON_CPU = ("auto_mixed_precision_onednn_bfloat16", "auto_mixed_precision_mkl")


def _getter(public: str, field: str, doc: str) -> Callable[[], Any]:
    def get() -> Any:
        return getattr(settings, field)

    get.__name__ = get.__qualname__ = public
    get.__doc__ = doc
    return get


get_soft_device_placement = _getter(
    "get_soft_device_placement", "soft_device_placement", "Whether the CPU stands in for a device that is absent."
)
get_device_policy = _getter("get_device_policy", "device_policy", "What set_device_policy chose.")
get_synchronous_execution = _getter(
    "get_synchronous_execution", "synchronous", "Whether ops must have finished when they return."
)
tensor_float_32_execution_enabled = _getter(
    "tensor_float_32_execution_enabled", "tensor_float_32", "Whether a GPU may round the inputs of products."
)
is_op_determinism_enabled = _getter(
    "is_op_determinism_enabled", "deterministic", "Whether enable_op_determinism is in force."
)
get_inter_op_parallelism_threads = _getter(
    "get_inter_op_parallelism_threads", "inter_op_threads", "The most ops that may run at once; 0 for no limit."
)
get_jit = _getter("get_jit", "jit", "'autoclustering' after set_jit(True), else an empty string.")
is_traceback_filtering_enabled = _getter(
    "is_traceback_filtering_enabled", "filter_tracebacks", "Whether libraries should hide their own frames."
)


def set_soft_device_placement(enabled: bool) -> None:
    """When off, tf.device refuses a device that is absent."""
    settings.soft_device_placement = bool(enabled)


def set_device_policy(device_policy: str | None) -> None:
    """What to do when a tensor must move between devices. All tensors are in the CPU's memory, so none does."""
    if device_policy not in (None, *_POLICIES):
        raise ValueError(f"device_policy must be None or one of {', '.join(_POLICIES)}; not {device_policy!r}")
    settings.device_policy = device_policy or "silent"


def set_synchronous_execution(enable: bool | None) -> None:
    """False allows ops to return before they finish. On the CPU they never do."""
    settings.synchronous = enable is None or bool(enable)


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Allows a GPU to round the inputs of float32 products. The CPU never does."""
    settings.tensor_float_32 = bool(enabled)


def enable_op_determinism() -> None:
    """Asks that the same inputs and seeds give the same bits, which headrace's kernels always do."""
    settings.deterministic = True


def disable_op_determinism() -> None:
    """Undoes enable_op_determinism."""
    settings.deterministic = False


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Limits how many ops of a function run at once. headrace runs one at a time, on all of its threads."""
    settings.inter_op_threads = num_threads


def set_jit(enabled: bool | str) -> None:
    """Asks for every function to be compiled, which they are in any case."""
    settings.jit = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_experimental_options() -> dict[str, Any]:
    """The optimiser's options that have been set."""
    return dict(settings.optimizer)


def set_experimental_options(options: dict[str, Any]) -> None:
    """Sets the optimiser's options for functions traced from now on.

    With `disable_meta_optimizer` they run op by op. The mixed precision options round the operands of products to
    bfloat16, except for plain `auto_mixed_precision`, which is for GPUs.
    """
    known = (*_PASSES, *_LOWER_PRECISION_ON_CPU, "auto_mixed_precision", "disable_meta_optimizer")
    settings.optimizer |= {name: value for name, value in options.items() if name in known and value is not None}
    is_on = settings.optimizer.get
    settings.mixed_precision = not is_on("disable_meta_optimizer") and any(map(is_on, _LOWER_PRECISION_ON_CPU))


def enable_mlir_bridge() -> None:
    """Chooses one of Google's two ways into XLA. headrace compiles by itself, so nothing changes."""


def disable_mlir_bridge() -> None:
    """Chooses the other of Google's two ways into XLA."""


def enable_strict_mode() -> None:
    """Makes errors of TensorFlow's deprecation warnings, of which headrace gives none."""


@contextlib.contextmanager
def async_scope() -> Iterator[None]:
    """A block whose ops may return before they finish, and have all finished at its end."""
    before, settings.synchronous = settings.synchronous, False
    try:
        yield
    finally:
        settings.synchronous = before


def async_clear_error() -> None:
    """Forgets the errors of unfinished ops. Here each op has raised its own before it returns."""


def enable_traceback_filtering() -> None:
    """Lets libraries hide their own frames from tracebacks."""
    settings.filter_tracebacks = True


def disable_traceback_filtering() -> None:
    """Asks libraries for whole tracebacks."""
    settings.filter_tracebacks = False


def tf2_enabled() -> bool:
    """Whether TensorFlow 2's behaviour is on."""
    return True
