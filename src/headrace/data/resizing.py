"""Resizes the bytes of photographs in a pipeline's functions with a kernel of its own.

One kernel serves every size, and gives the bits that the op gives on NumPy.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.graph import Subgraph
from headrace.core.registry import OPS, OpDef
from headrace.ops import text_loops
from headrace.runtime import profiling
from headrace.runtime.executor import Executor, executor_for
from headrace.targets.text.pixels import GROUP, MOST_CHANNELS, SPARE, row_kernel


@functools.cache
def _kernel(channels: int) -> int:
    return text_loops.compiled(f"row_kernel {channels}", lambda name: (row_kernel(name, channels), []))[0]


def resized(images: Any, size: Any, *, align_corners: bool, half_pixel_centers: bool) -> Any:
    """ResizeBilinear of uint8."""
    count, height, width, channels = images.shape
    if min(height, width) < 2 or size[1] < GROUP or not 0 < channels <= MOST_CHANNELS or width >= 1 << 24:
        return OPS["ResizeBilinear"].body(
            images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
        )
    images, results = np.ascontiguousarray(images), np.empty((count, *size, channels), np.float32)
    last = images.ravel()[-(2 * width * channels + SPARE) :]
    tail = np.zeros(len(last) + SPARE, np.uint8)
    tail[: len(last)] = last
    taps = np.empty(size[1], np.uint32), np.zeros(size[1] * channels + SPARE, np.float32)
    form = height, width, channels, align_corners, half_pixel_centers
    text_loops.pixels.resize(images, tail, *form, _kernel(channels), *taps, size[0], results)
    return results


@functools.cache
def _host_op() -> OpDef:
    return dataclasses.replace(OPS["ResizeBilinear"], body=resized, host=True, widen=False)


def _usual(name: str, attrs: dict[str, Any], x: Any = None, given: Any = None) -> Any:
    """The result of one of the ops of `tf.image.resize`, if its arguments plainly need no checks."""
    if name == "Const":
        return attrs["value"]
    if type(x) is not np.ndarray:
        return None
    if name == "ExpandDims":
        return x[None] if given.tolist() == 0 else None
    if name == "Squeeze":
        return x[0] if x.ndim == 4 and len(x) == 1 and tuple(attrs["axis"]) == (0,) else None
    if (
        x.ndim == 4
        and x.size
        and given.shape == (2,)
        and min(size := given.tolist()) > 0
        and not attrs["align_corners"]
    ):
        return resized(x, size, align_corners=False, half_pixel_centers=attrs["half_pixel_centers"])
    return None


@dataclasses.dataclass
class _OnHost:
    """Stands for a region around a resize, which would only copy the image to change its rank."""

    executor: Executor
    positions: range

    def run(self, slots: list[Any]) -> int:
        for position in self.positions:
            op_def, attrs, inputs, outputs, _ = self.executor.code[position]
            result = None if profiling.current else _usual(op_def.name, attrs, *[slots[slot] for slot in inputs])
            if result is None:
                self.executor.run_on_host(position, slots)
            else:
                slots[outputs[0]] = result
        return self.positions.stop


def pipeline_executor(function: Subgraph) -> Executor:
    """`executor_for`, with this kernel in place."""
    executor = executor_for(function)
    code: Any = executor.code
    for position, (op_def, attrs, *_) in enumerate(code):
        if op_def.name == "ResizeBilinear" and not op_def.host and attrs["T"] is dtypes.uint8:
            code[position], start, stop = code[position]._replace(op_def=_host_op()), position, position + 1
            while start and code[start - 1].op_def.name in ("Const", "ExpandDims"):
                start -= 1
            stop += stop < len(code) and code[stop].op_def.name == "Squeeze"
            steps: Any = {at: _OnHost(executor, range(at, stop)) for at in range(start, position + 1)}
            executor.regions.update(steps)
    return executor
