"""tf.debugging: switches that watch every op."""

import sys
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.context import CPU_NAME, overridden, state
from headrace.core.registry import OpDef, raw
from headrace.ops.dispatch import OBSERVERS
from headrace.runtime.accelerators import placement


def switch(observer: Callable[..., None], enabled: bool) -> None:
    others = [other for other in OBSERVERS if other is not observer]
    OBSERVERS[:] = [*others, observer] if enabled else others


def _check_outputs(op_def: OpDef, inputs: list[Any], outputs: list[Any]) -> None:
    if op_def.name in ("CheckNumerics", "Const"):
        return
    with overridden(tapes=()):
        for y in outputs:
            if y.dtype in dtypes.FLOATS:
                raw.CheckNumerics(y, message=f"the {y.dtype.name} result of {op_def.name}, of shape {y.shape}")


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """From now on, the first op that gives a NaN or an infinity raises InvalidArgumentError with its line."""
    switch(_check_outputs, True)


def disable_check_numerics() -> None:
    """Undoes enable_check_numerics, except in functions that were traced meanwhile."""
    switch(_check_outputs, False)


def _log_placement(op_def: OpDef, inputs: list[Any], outputs: list[Any]) -> None:
    if state.graph is not None:
        action = "Placing"
        device = placement.name_for(state.device) if placement else CPU_NAME
    else:
        action = "Executing"
        device = next((x.device for x in outputs or inputs), CPU_NAME) if placement else CPU_NAME
    print(f"{action} op {op_def.name} in device {device}", file=sys.stderr)


def set_log_device_placement(enabled: bool) -> None:
    """Whether each op is reported on standard error, with its device, as it is run or traced."""
    switch(_log_placement, enabled)


def get_log_device_placement() -> bool:
    """Whether set_log_device_placement is on."""
    return _log_placement in OBSERVERS
