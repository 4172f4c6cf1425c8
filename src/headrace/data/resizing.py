"""Resizes the bytes of photographs in a pipeline's functions with a kernel of its own.

One kernel serves every size, and gives the bits that the op gives on NumPy.
"""

import collections
import copy
import dataclasses
import functools
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault, user_site
from headrace.core.graph import Subgraph
from headrace.core.registry import OPS, OpDef
from headrace.data.slabs import empty_result
from headrace.ops import text_loops
from headrace.runtime import profiling
from headrace.runtime.executor import Executor, executor_for
from headrace.targets.text.pixels import GROUP, MOST_CHANNELS, SPARE, row_kernel

_DECODERS = ("DecodeAndCropJpeg", "DecodeBmp", "DecodeImage", "DecodeJpeg", "DecodePng")
_LOADERS = frozenset({"ReadFile", *_DECODERS[1:]})  # of one string


@functools.cache
def _kernel(channels: int) -> int:
    return text_loops.compiled(f"row_kernel {channels}", lambda name: (row_kernel(name, channels), []))[0]


def resized(
    images: Any, size: Any, *, align_corners: bool, half_pixel_centers: bool, scale: float = 1, key: Any = None
) -> Any:
    """ResizeBilinear of uint8, times `scale`. A `key` stands for one of a function's results."""
    count, height, width, channels = images.shape
    if min(height, width) < 2 or size[1] < GROUP or not 0 < channels <= MOST_CHANNELS or width >= 1 << 24:
        attrs = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return OPS["ResizeBilinear"].body(images, size, **attrs) * np.float32(scale)
    images, results = np.ascontiguousarray(images), empty_result(key, (count, *size, channels))
    last = images.ravel()[-(2 * width * channels + SPARE) :]
    tail = np.zeros(len(last) + SPARE, np.uint8)
    tail[: len(last)] = last
    taps = np.empty(size[1], np.uint32), np.zeros(size[1] * channels + SPARE, np.float32)
    form = height, width, channels, align_corners, half_pixel_centers
    text_loops.pixels.resize(
        images, tail, *form, _kernel(channels), np.array([0, scale], np.float32), *taps, size[0], results
    )
    return results


@functools.cache
def _host_op() -> OpDef:
    usual = OPS["ResizeBilinear"]
    return dataclasses.replace(usual, body=resized, keywords=(*usual.keywords, "scale", "key"), host=True, widen=False)


def _usual(op_def: OpDef, attrs: dict[str, Any], x: Any = None, given: Any = None) -> Any:
    """The result of an op that loads or resizes an image, if its arguments plainly need no checks."""
    name = op_def.name
    if name == "Const":
        return attrs["value"]
    if type(x) is not np.ndarray:
        return None
    if name in _LOADERS:
        return None if x.ndim else np.asarray(op_def.body(x, **op_def.options(attrs)), order="C")
    if name == "Identity":
        return x
    if name == "ExpandDims":
        return x[None] if given.tolist() == 0 else None
    if name == "Squeeze":
        return x[0] if x.ndim == 4 and len(x) == 1 and tuple(attrs["axis"]) == (0,) else None
    size = given.tolist() if given.shape == (2,) else [0]
    is_plain = x.ndim == 4 and x.size and min(size) > 0 and not attrs["align_corners"]
    return resized(x, size, **op_def.options(attrs)) if is_plain else None


@dataclasses.dataclass
class _OnHost:
    """Stands for a region around a resize, which would only copy the image to change its rank."""

    executor: Executor
    positions: range

    def run(self, slots: list[Any]) -> int:
        for position in self.positions:
            op_def, attrs, inputs, outputs, site = self.executor.code[position]
            try:
                result = None if profiling.current else _usual(op_def, attrs, *[slots[slot] for slot in inputs])
            except Fault as fault:
                raise fault.public(op_def.name, site or user_site()) from None
            if result is None:
                self.executor.run_on_host(position, slots)
            else:
                slots[outputs[0]] = result
        return self.positions.stop


def _conversion(executor: Executor, slot: int) -> tuple[list[int], float] | None:
    """Where a slot holds a decoded image as scaled floats that nothing else uses: the ops that did so, and the scale.

    A function that decodes is never run on whole batches, so this holds whether a pipeline is optimised or not.
    """
    code, steps, scale = executor.code, list[int](), 1.0
    makers = {made: position for position, instruction in enumerate(code) for made in instruction.outputs}
    uses = collections.Counter([*executor.outputs, *[used for instruction in code for used in instruction.inputs]])
    while uses[slot] == 1 and slot in makers:
        op_def, attrs, inputs, *_ = code[makers[slot]]
        steps.append(makers[slot])
        if op_def.name == "Cast":
            decodes = any(instruction.op_def.name in _DECODERS for instruction in code)
            return (steps, scale) if decodes and attrs["SrcT"] is dtypes.uint8 and 1e-9 < scale < 1e9 else None
        if op_def.name in ("Mul", "RealDiv") and inputs[1] in makers:
            factor = code[makers[inputs[1]]]
            if factor.op_def.name != "Const" or (value := factor.attrs["value"]).ndim or not value:
                break
            scale *= float(value) if op_def.name == "Mul" else 1 / float(value)
        elif op_def.name not in ("ExpandDims", "Identity"):
            break
        slot = inputs[0]
    return None


def _resize_bytes(executor: Executor, position: int, conversion: list[int], scale: float) -> None:
    code, as_bytes = executor.code, {"T": dtypes.uint8}
    for at in conversion:
        if code[at].op_def.name == "ExpandDims":
            code[at] = code[at]._replace(attrs=code[at].attrs | as_bytes)
        else:
            code[at] = code[at]._replace(op_def=OPS["Identity"], attrs=as_bytes, inputs=code[at].inputs[:1])
    start, stop = position, position + 1
    while start and code[start - 1].op_def.name in {"Const", "ExpandDims", "Identity", *_LOADERS}:
        start -= 1
    stop += stop < len(code) and code[stop].op_def.name == "Squeeze"
    more = {"scale": scale, "key": object() if code[stop - 1].outputs[0] in executor.outputs else None}
    code[position] = code[position]._replace(op_def=_host_op(), attrs=code[position].attrs | as_bytes | more)
    steps: Any = {at: _OnHost(executor, range(at, stop)) for at in range(start, position + 1)}
    executor.regions.update(steps)


def pipeline_executor(function: Subgraph) -> Executor:
    """`executor_for`, with this kernel in place. Bytes that would first become floats are scaled last instead."""
    if (executor := function.cache.get(pipeline_executor)) is None:
        executor = copy.copy(executor_for(function))
        executor.code, executor.regions = list(executor.code), {}
        for position, (op_def, attrs, inputs, *_) in enumerate(executor.code):
            if op_def.name == "ResizeBilinear" and attrs["T"] is dtypes.uint8:
                _resize_bytes(executor, position, [], 1)
            elif op_def.name == "ResizeBilinear" and attrs["T"] is dtypes.float32:
                if found := _conversion(executor, inputs[0]):
                    _resize_bytes(executor, position, *found)
        executor = function.cache.setdefault(pipeline_executor, executor)
    return executor
