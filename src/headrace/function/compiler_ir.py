"""What the compiler makes of a traced function, as text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import shapes
from headrace.core.graph import Subgraph
from headrace.core.tensor import EagerTensor
from headrace.runtime import jit
from headrace.runtime.executor import executor_for
from headrace.runtime.regions import Region


def _stand_in(x: Any) -> Any:
    if type(x) is EagerTensor:
        return x._value
    if not shapes.is_known(x._dims) or not x.dtype.is_numpy_compatible:
        raise ValueError(f"Compiling needs tensors or fully known shapes, but one input is {x.dtype.name}{x.shape}")
    return np.zeros(x._dims, x.dtype.numpy)


def _kernels(function: Subgraph, inputs: list[Any]) -> str:
    """The loops of the first region. What follows a host op is compiled only when it is reached."""
    executor = executor_for(function)
    slots = [*map(_stand_in, inputs), *[None] * (len(executor.last_use) - len(inputs))]
    with jit.lock:
        version = Region(executor, 0)._compile(slots)
    lines = [step.detail.summary for step in version.native.steps if step.op == "kernel"]
    if version.end < len(executor.code):
        lines.append(f"the region ends before {executor.code[version.end].op_def.name}")
    return "\n".join([f"kernels of {function.name}", *lines])


def compiler_ir(function: Subgraph, inputs: list[Any]) -> Callable[..., Any]:
    """A function from a stage's name to its text. Nothing is run."""

    def text(stage: str = "hlo", device_name: str | None = None, platform_name: str | None = None) -> Any:
        """The graph for "hlo" and "stablehlo", and the fused kernels for "optimized_hlo"."""
        if stage in ("hlo", "hlo_no_metadata", "stablehlo"):
            return str(function)
        if stage == "optimized_hlo":
            return _kernels(function, inputs)
        raise ValueError(
            f"stage must be 'hlo', 'stablehlo' or 'optimized_hlo', not {stage!r}; XLA's files cannot be made"
        )

    return text
