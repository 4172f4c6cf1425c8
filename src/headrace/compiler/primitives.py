"""The primitives. Each has a NumPy form here, and a generated form in the targets."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.indexing import ZERO, Bound, Position, reshape_position
from headrace.compiler.ir import Dims, Kind, Node, NumpyType, Primitive
from headrace.compiler.sizes import same
from headrace.core.locks import this_thread

Array = Any
Located = tuple[Position, Sequence[Bound]]

# Elementwise


def _special(name: str) -> Callable[[Array], Array]:
    def evaluate(x: Array) -> Array:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return evaluate


def _shift(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, count: ufunc(x, np.minimum(np.maximum(count, 0), 8 * x.dtype.itemsize - 1))


def _cast(x: Array, dtype: NumpyType) -> Array:
    if x.dtype == object:  # symbolic sizes
        return np.not_equal(x, 0) if dtype.kind == "b" else x
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    elif x.dtype.kind == "f" and dtype.kind == "u" and dtype.itemsize < 8:
        x = x.astype(np.int64)  # so that negative values wrap on every CPU
    return x.astype(dtype)


def _from_parts(real: Array, imaginary: Array) -> Array:
    joined = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    joined.real, joined.imag = real, imaginary
    return joined


_ON_SIZES = {
    **{"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "negative": np.negative, "abs": np.abs},
    **{"floor_divide": np.floor_divide, "mod": np.mod, "maximum": np.maximum, "minimum": np.minimum},
    **{"less": np.less, "less_equal": np.less_equal, "equal": np.equal, "not_equal": np.not_equal},
    **{"select": np.where, "cast": _cast},
}
_ON_NUMBERS = {
    **{"divide": np.divide, "fmod": np.fmod, "power": np.power, "atan2": np.arctan2, "sqrt": np.sqrt},
    **{"floor": np.floor, "ceil": np.ceil, "round": np.rint, "exp": np.exp, "expm1": np.expm1},
    **{"log": np.log, "log1p": np.log1p, "sin": np.sin, "cos": np.cos, "tan": np.tan, "tanh": np.tanh},
    **{"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh},
    **{"asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh},
    **{"erf": _special("erf"), "erfc": _special("erfc")},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"shift_left": _shift(np.left_shift), "shift_right": _shift(np.right_shift)},
    "bitcast": lambda x, dtype: x.view(dtype),
    **{"real": np.real, "imag": np.imag, "from_parts": _from_parts},
}
ELEMENTWISE = {
    name: Primitive(name, Kind.ELEMENTWISE, function, on_sizes=name in _ON_SIZES)  # type: ignore[arg-type]
    for name, function in (_ON_SIZES | _ON_NUMBERS).items()
}
COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
RESULT_TYPES: dict[str, NumpyType] = dict.fromkeys(COMPARISONS, np.dtype(bool))
RESULT_TYPES |= {"real": np.dtype(np.float32), "imag": np.dtype(np.float32), "from_parts": np.dtype(np.complex64)}

# Views


def _locate_reshape(at: Position, node: Node) -> Located:
    return reshape_position(at, node.out.shape, node.args[0].shape), ()


def _locate_transpose(at: Position, node: Node) -> Located:
    return tuple(at[node.attrs["order"].index(axis)] for axis in range(len(at))), ()


def _locate_broadcast(at: Position, node: Node) -> Located:
    shape = node.args[0].shape
    return tuple(ZERO if same(extent, 1) else index for index, extent in zip(at[len(at) - len(shape) :], shape)), ()


def slices(starts: Dims, sizes: Dims, steps: Dims) -> tuple[Any, ...]:
    ends = [start + size * step for start, size, step in zip(starts, sizes, steps)]
    return (*[slice(start, end if end >= 0 else None, step) for start, end, step in zip(starts, ends, steps)], ...)


def _slice(x: Array, starts: Dims, sizes: Dims, steps: Dims) -> Array:
    return x[slices(starts, sizes, steps)]


def _locate_slice(at: Position, node: Node) -> Located:
    return tuple(i * step + start for i, start, step in zip(at, node.attrs["starts"], node.attrs["steps"])), ()


def _pad(x: Array, fill: Array, before: Dims, shape: Dims, steps: Dims) -> Array:
    out = np.full(shape, fill, x.dtype)
    _slice(out, before, x.shape, steps)[...] = x
    return out


def _locate_pad(at: Position, node: Node) -> Located:
    position, bounds = [], []
    for index, low, step, extent in zip(at, node.attrs["before"], node.attrs["steps"], node.args[0].shape):
        index = index - low
        bounds.append((index, (extent - 1) * step + 1))
        if step != 1:
            bounds.append((index % step, 1))
        position.append(index // step if step != 1 else index)
    return tuple(position), bounds


def _windows(x: Array, axis: int, size: int, stride: int, dilation: int) -> Array:
    count, step = (x.shape[axis] - (size - 1) * dilation - 1) // stride + 1, x.strides[axis]
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], size)
    strides = (*x.strides[:axis], step * stride, *x.strides[axis + 1 :], step * dilation)
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _locate_windows(at: Position, node: Node) -> Located:
    axis = node.attrs["axis"]
    inside = at[axis] * node.attrs["stride"] + at[-1] * node.attrs["dilation"]
    return (*at[:axis], inside, *at[axis + 1 : -1]), ()


def _overlap_sources(cell: Any, layer: Any, stride: int) -> tuple[Any, Any]:
    """The `layer`th window that covers `cell`, and the cell's offset in it."""
    return cell // stride - layer, cell % stride + layer * stride


def _overlaps(x: Array, axis: int, extent: int, layers: int, stride: int) -> Array:
    window, offset = _overlap_sources(np.arange(extent)[:, None], np.arange(layers), stride)
    inside = (window >= 0) & (window < x.shape[axis]) & (offset < x.shape[-1])
    picked = np.moveaxis(x, axis, -2)[..., np.where(inside, window, 0), np.where(inside, offset, 0)]
    return np.moveaxis(np.where(inside, picked, np.zeros((), x.dtype)), -2, axis)


def _locate_overlaps(at: Position, node: Node) -> Located:
    axis, shape = node.attrs["axis"], node.args[0].shape
    window, offset = _overlap_sources(at[axis], at[-1], node.attrs["stride"])
    return (*at[:axis], window, *at[axis + 1 : -1], offset), [(window, shape[axis]), (offset, shape[-1])]


def _take(x: Array, indices: Array, axis: int) -> Array:
    indices = np.asarray(indices, np.intp)
    if x.flags.c_contiguous or indices.size >= x.shape[axis]:
        return x.take(indices, axis, None, "clip")
    # `take` would first copy all of a view, and one of windows can be far larger than its memory.
    return x[(*[slice(None)] * axis, indices.clip(0, x.shape[axis] - 1), ...)]


def _view(name: str, numpy: Callable[..., Array], locate: Callable[..., Located] | None) -> Primitive:
    return Primitive(name, Kind.VIEW, numpy, locate, on_sizes=True)


RESHAPE = _view("reshape", lambda x, shape: x.reshape(shape), _locate_reshape)
TRANSPOSE = _view("transpose", lambda x, order: x.transpose(order), _locate_transpose)
BROADCAST = _view("broadcast", lambda x, shape: np.broadcast_to(x, shape), _locate_broadcast)
SLICE = _view("slice", _slice, _locate_slice)
PAD = _view("pad", _pad, _locate_pad)
WINDOWS = _view("windows", _windows, _locate_windows)
OVERLAPS = _view("overlaps", _overlaps, _locate_overlaps)
TAKE = _view("take", _take, None)  # its position comes from data

# Kernels

COMBINERS: dict[str, np.ufunc] = {
    **{"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum},
    **{"and": np.logical_and, "or": np.logical_or},
}


def identity_of(combiner: str, dtype: NumpyType) -> Any:
    if combiner in ("maximum", "minimum"):
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)
        return low if combiner == "maximum" else high
    return combiner in ("multiply", "and")


def accumulator_type(combiner: str, dtype: NumpyType) -> NumpyType:
    """Sums of float32 run in float64, which keeps long ones accurate in any order."""
    wider = {"f": np.float64, "F": np.complex128}.get(dtype.char) if combiner == "add" else None
    return dtype if wider is None else np.dtype(wider)


def reducer(dtype: NumpyType, combiner: str, axes: tuple[int, ...]) -> tuple[Callable[..., Array], tuple[Any, ...]]:
    """NumPy's function for a reduction, and its arguments after the array. Its result may be wider than `dtype`."""
    start = dtype.type(identity_of(combiner, dtype))
    return COMBINERS[combiner].reduce, (axes, accumulator_type(combiner, dtype), None, False, start)


def _reduce(x: Array, combiner: str, axes: tuple[int, ...]) -> Array:
    if x.dtype == object:
        return COMBINERS[combiner].reduce(x, axes)
    function, options = reducer(x.dtype, combiner, axes)
    return function(x, *options).astype(x.dtype)


def _scan(x: Array, combiner: str, axis: int) -> Array:
    return COMBINERS[combiner].accumulate(x, axis, accumulator_type(combiner, x.dtype)).astype(x.dtype)


def scatter_into(target: Array, rows: Array, updates: Array, combiner: str | None) -> Array:
    inside = (rows >= 0) & (rows < len(target))
    if not inside.all():
        rows, updates = rows[inside], updates[inside]
    if combiner is None:
        target[rows] = updates
    else:
        COMBINERS[combiner].at(target, rows, updates)
    return target


def _contract(a: Array, b: Array, batch: int, summed: int) -> Array:
    if a.dtype == np.int8:  # BLAS is exact on these, and much faster than NumPy's integer loops
        return _contract(a.astype(np.float64), b.astype(np.float64), batch, summed).astype(np.int64).astype(np.int32)
    if summed == 1 and a.ndim == b.ndim == batch + 2:
        with this_thread.blas:
            return np.matmul(a, b)
    lead, inner = a.shape[:batch], math.prod(a.shape[a.ndim - summed :])
    rows, columns = a.shape[batch : a.ndim - summed], b.shape[batch + summed :]
    a, b = a.reshape(*lead, math.prod(rows), inner), b.reshape(*lead, inner, math.prod(columns))
    with this_thread.blas:
        return np.matmul(a, b).reshape(lead + rows + columns)


PHILOX_MULTIPLIERS, PHILOX_KEY_STEPS, PHILOX_ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


_FEW_BLOCKS = 96
_LOW_WORD = 0xFFFFFFFF


def _philox_rounds(key: int, low: Any, high: Any, ones: int = 1) -> tuple[Any, Any]:
    """On arrays of uint64, or on Python integers made of 64-bit lanes, in each of which `ones` has a 1."""
    mask, first, second = _LOW_WORD * ones, key & _LOW_WORD, key >> 32
    a, b, c, d = low & mask, (low >> 32) & mask, high & mask, (high >> 32) & mask
    for _ in range(PHILOX_ROUNDS):
        a, c = a * PHILOX_MULTIPLIERS[0], c * PHILOX_MULTIPLIERS[1]
        a, b, c, d = ((c >> 32) ^ b ^ first * ones) & mask, c, ((a >> 32) ^ d ^ second * ones) & mask, a
        first, second = (first + PHILOX_KEY_STEPS[0]) & _LOW_WORD, (second + PHILOX_KEY_STEPS[1]) & _LOW_WORD
    return a | (b & mask) << 32, c | (d & mask) << 32


def philox_blocks(key: int, low: Array, high: Array) -> Array:
    """Philox 4x32 of the counters with these uint64 halves: four uint32 for each."""
    blocks = np.empty((len(low), 2), "<u8")
    if len(low) > _FEW_BLOCKS:
        blocks[:, 0], blocks[:, 1] = _philox_rounds(key, low, high)
    else:  # a step on one long integer costs less than a call of NumPy
        lanes = [int.from_bytes(x.tobytes(), "little") for x in (low, high, np.ones(len(low), "<u8"))]
        halves = _philox_rounds(key, *lanes)
        blocks[:, 0], blocks[:, 1] = [np.frombuffer(half.to_bytes(8 * len(low), "little"), "<u8") for half in halves]
    return blocks.view("<u4")


def _philox(key: Array, counter: Array, count: int) -> Array:
    low = counter[0] + np.arange(count, dtype=np.uint64)
    return philox_blocks(int(key), low, counter[1] + (low < counter[0]).astype(np.uint64))


IOTA = Primitive("iota", Kind.SOURCE, lambda extent, dtype: np.arange(extent, dtype=dtype))
CONCAT = Primitive("concat", Kind.KERNEL, lambda *parts, axis: np.concatenate(parts, axis), on_sizes=True)
REDUCE = Primitive("reduce", Kind.KERNEL, _reduce, on_sizes=True)
SCAN = Primitive("scan", Kind.KERNEL, _scan)
SCATTER = Primitive("scatter", Kind.KERNEL, lambda x, *args, **attrs: scatter_into(x.copy(), *args, **attrs))
CONTRACT = Primitive("contract", Kind.KERNEL, _contract)
PHILOX = Primitive("philox", Kind.KERNEL, _philox)

# These exist only in compiled programs.

FOLD = Primitive(
    "fold", Kind.FOLD, _reduce, on_sizes=True
)  # a reduction short enough to be written out as one expression
STORED = Primitive("stored", Kind.KERNEL)  # its operand, laid out in memory
COPY = Primitive("copy", Kind.KERNEL, pinned=True)  # the same, in memory that nothing else shares
UNSET = Primitive("unset", Kind.KERNEL, pinned=True)  # memory that is written before it is read
TILED_CONTRACT = Primitive("tiled_contract", Kind.KERNEL)  # a contraction in the target's layout
CHECK = Primitive("check", Kind.EFFECT)  # stops the program unless its operand is the smallest int64
PUSH = Primitive("push", Kind.EFFECT)  # writes an item into a heap, at a position
PEEK = Primitive("peek", Kind.SOURCE, pinned=True)  # the item of a heap at a position
LOOP = Primitive("loop", Kind.CONTROL)  # repeats its block while the first carried value is true
BRANCH = Primitive("branch", Kind.CONTROL)  # runs the block that its operand picks, else the last
