"""The language of op bodies. Each function runs on NumPy, or adds to the program being built."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler import complex_parts
from headrace.compiler import primitives as p
from headrace.compiler.ir import BUILDING, Dims, NotCompilable, NumpyType, Primitive, Program, Value
from headrace.compiler.sizes import Size, ceil_divide
from headrace.core import shapes
from headrace.core.errors import Fault

Array = Any  # an ndarray or a Value; both have shape, ndim, size, dtype and arithmetic operators

BOOL, INT32, INT64, UINT32, UINT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "i4", "i8", "u4", "u8", "f4", "f8"))
INT8, COMPLEX64 = np.dtype(np.int8), np.dtype(np.complex64)
_MOVE_COMPLEX = ("select", "bitcast", "real", "imag", "from_parts")
_ALWAYS_FOLDED = 4
_FOLDED = 49  # the most cells of a window whose reduction is written out
PASSED = np.iinfo(np.int64).min  # what a check's operand holds when all is well


class NeedsValue(NotCompilable):
    """A body cannot go on without the value of a static input."""


def compiling() -> bool:
    return BUILDING.get() is not None


def is_half(dtype: NumpyType) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def constant(value: Any, dtype: NumpyType) -> Array:
    """An array of numbers or sizes, or a run-time scalar cast to `dtype`."""
    if isinstance(value, Value):
        return cast(value, dtype)
    program = BUILDING.get()
    if program is None:
        return np.asarray(value, dtype)
    boxed = np.array(value, object)
    if any(type(item) is Size for item in boxed.flat):
        return cast(program.constant(boxed, INT64), dtype)
    return program.constant(np.asarray(value, dtype))


def _lift(program: Program, x: Array) -> Value:
    return x if type(x) is Value else program.constant(x)


def _bind(primitive: Primitive, args: Sequence[Array], out_shape: Dims, out_type: NumpyType, /, **attrs: Any) -> Array:
    program = BUILDING.get()
    if program is None:
        assert primitive.numpy is not None
        return primitive.numpy(*args, **attrs)
    return program.apply(primitive, [_lift(program, arg) for arg in args], out_shape, out_type, **attrs)


def _made_by(x: Array, primitive: Primitive) -> Any:
    return x.made_by(primitive) if type(x) is Value else None


def uniform_value(x: Array) -> Any:
    """The one number that fills a compiled value, if that is known; else None."""
    if type(x) is not Value:
        return None
    known = (node.args[0] if (node := x.made_by(p.BROADCAST)) else x).known
    if known is None or known.dtype == object or not 0 < known.size <= 64:
        return None
    return known.flat[0] if known.tobytes() == known.flat[:1].tobytes() * known.size else None


# Elementwise


def _elementwise(name: str, *args: Array, **attrs: Any) -> Array:
    program = BUILDING.get()
    assert program is not None
    first = 1 if name == "select" else 0
    dtype = next(arg.dtype for arg in args[first:] if hasattr(arg, "dtype"))
    values = [_lift(program, arg) if hasattr(arg, "dtype") else constant(arg, dtype) for arg in args]
    if is_half(dtype) and name not in ("select", "cast", "bitcast"):
        result = _elementwise(name, *[cast(value, FLOAT32) for value in values])
        return result if name in p.COMPARISONS else cast(result, dtype)
    if name not in _MOVE_COMPLEX and "F" in [x.char for x in (attrs.get("dtype", dtype), dtype, values[-1].dtype)]:
        return complex_parts.elementwise(name, *values, **attrs)
    if name == "from_parts" and dtype != FLOAT32:
        raise NotCompilable("complex128 has no native form")
    shape: Any = ()
    for value in values:
        shape = shapes.broadcast(value.shape, shape)
    if name == "add":
        for dense, sparse in (values, values[::-1]):
            if node := _rows_in_zeros(sparse, shape):
                return scatter(broadcast(dense, shape), node.args[1], node.args[2], "add")
    # Work on repeated elements is done once, before they are repeated.
    values = [_unrepeated(program, value) for value in values]
    core: Any = ()
    for value in values:
        core = shapes.broadcast(value.shape, core)
    result = _shortcut(name, values)
    if result is None:
        out_type = p.RESULT_TYPES.get(name, attrs.get("dtype", dtype))
        result = program.apply(p.ELEMENTWISE[name], [broadcast(v, core) for v in values], core, out_type, **attrs)
    return broadcast(result, shape)


def _rows_in_zeros(x: Value, shape: Dims) -> Any:
    """The scatter that makes `x` from zeros and a few rows, which are cheaper to add alone."""
    node = x.made_by(p.SCATTER)
    if node is None or x.shape != shape or uniform_value(node.args[0]) != 0:
        return None
    return node if node.args[1].size == 1 and node.attrs["combiner"] in ("add", None) else None


def _unrepeated(program: Program, x: Value) -> Value:
    number = uniform_value(x)
    if number is not None:
        return program.constant(number)
    return node.args[0] if (node := x.made_by(p.BROADCAST)) else x


def _shortcut(name: str, args: list[Value]) -> Value | None:
    """The operand that the result equals, bit for bit, if there is one."""
    numbers = [uniform_value(arg) for arg in args]
    if name in ("real", "imag") and (joined := args[0].made_by(p.ELEMENTWISE["from_parts"])):
        return joined.args[name == "imag"]
    if name == "select":
        return args[1] if args[1] is args[2] else None if numbers[0] is None else args[1 if numbers[0] else 2]
    exact = args[0].dtype.kind != "f"
    neutral = {"multiply": 1, "divide": 1, "floor_divide": 1, "power": 1}.get(name)
    if (exact and name in ("add", "subtract", "or")) or (name == "and" and args[0].dtype == BOOL):
        neutral = int(name == "and")
    if neutral is not None and numbers[1] == neutral:
        return args[0]
    return args[1] if neutral is not None and numbers[0] == neutral and name in p.COMBINERS else None


def _operation(name: str) -> Callable[..., Array]:
    numpy = p.ELEMENTWISE[name].numpy
    assert numpy is not None

    def operation(*args: Array) -> Array:
        return numpy(*args) if BUILDING.get() is None else _elementwise(name, *args)

    operation.numpy = numpy  # type: ignore[attr-defined]
    return operation


add, subtract, multiply, divide = map(_operation, ("add", "subtract", "multiply", "divide"))
floor_divide, mod, fmod, power, atan2 = map(_operation, ("floor_divide", "mod", "fmod", "power", "atan2"))
maximum, minimum, negative, absolute = map(_operation, ("maximum", "minimum", "negative", "abs"))
less, less_equal, equal, not_equal = map(_operation, ("less", "less_equal", "equal", "not_equal"))
sqrt, floor, ceil, round_even = map(_operation, ("sqrt", "floor", "ceil", "round"))
exp, expm1, log, log1p, erf, erfc = map(_operation, ("exp", "expm1", "log", "log1p", "erf", "erfc"))
sin, cos, tan, asin, acos, atan = map(_operation, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_operation, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
bit_and, bit_or, bit_xor, bit_not = map(_operation, ("and", "or", "xor", "not"))
real, imag, from_parts = map(_operation, ("real", "imag", "from_parts"))
shift_left, shift_right, select = map(_operation, ("shift_left", "shift_right", "select"))


def conj(x: Array) -> Array:
    return x if x.dtype.kind != "c" else from_parts(real(x), -imag(x)) if compiling() else np.conj(x)


def _is_compiled_complex(x: Array) -> bool:
    return x.dtype == COMPLEX64 and compiling()


def cast(x: Array, dtype: NumpyType) -> Array:
    if x.dtype == dtype:
        return x
    return _elementwise("cast", x, dtype=dtype) if compiling() else p.ELEMENTWISE["cast"].numpy(x, dtype)  # type: ignore[misc]


def bitcast(x: Array, dtype: NumpyType) -> Array:
    """The same bits as another type of the same size."""
    if x.dtype == dtype:
        return x
    return _elementwise("bitcast", x, dtype=dtype) if compiling() else x.view(dtype)


def _install_operators() -> None:
    def swapped(operation: Callable[..., Array]) -> Callable[..., Array]:
        return lambda x, y: operation(y, x)

    binary = {"add": add, "sub": subtract, "mul": multiply, "truediv": divide, "floordiv": floor_divide, "mod": mod}
    binary |= {"and": bit_and, "or": bit_or, "xor": bit_xor, "lshift": shift_left, "rshift": shift_right}
    methods = binary | {f"r{name}": swapped(operation) for name, operation in binary.items()}
    methods |= {"lt": less, "le": less_equal, "gt": swapped(less), "ge": swapped(less_equal)}
    for name, method in (methods | {"neg": negative, "invert": bit_not, "abs": absolute}).items():
        setattr(Value, f"__{name}__", method)


_install_operators()

# Sources and views


def narrow_source(x: Value, half: str = "bfloat16") -> Value | None:
    """The same values as a 16-bit type, if `x` is a view of such values cast to float32."""
    node, program = x.node, BUILDING.get()
    if node is None or program is None or x.dtype != FLOAT32:
        return None
    if node.primitive is p.ELEMENTWISE["cast"]:
        return node.args[0] if node.args[0].dtype.name == half else None
    plain = node.primitive.locate is not None and all(uniform_value(fill) == 0 for fill in node.args[1:])
    source = narrow_source(node.args[0], half) if plain else None
    if source is None:
        return None
    fills = [cast(fill, source.dtype) for fill in node.args[1:]]
    return program.apply(node.primitive, [source, *fills], x.shape, source.dtype, **node.attrs)


def full(shape: Sequence[Any], value: Any, dtype: NumpyType) -> Array:
    return broadcast(constant(value, dtype), shape)


def iota(extent: Any, dtype: NumpyType = INT64) -> Array:
    return _bind(p.IOTA, (), (extent,), dtype, extent=extent, dtype=dtype)


def positions(shape: Sequence[Any], axis: int, dtype: NumpyType = INT64) -> Array:
    """Each element's index along `axis`, in a form that broadcasts against `shape`."""
    return reshape(iota(shape[axis], dtype), (shape[axis],) + (1,) * (len(shape) - axis - 1))


def _scalar_behind(x: Array) -> Array:
    node = _made_by(x, p.BROADCAST)
    return node.args[0] if node and not node.args[0].shape else None


def reshape(x: Array, shape: Sequence[Any]) -> Array:
    shape = tuple(shape)
    if node := _made_by(x, p.RESHAPE):
        x = node.args[0]
    if (scalar := _scalar_behind(x)) is not None:
        return broadcast(scalar, shape)
    return x if x.shape == shape else _bind(p.RESHAPE, (x,), shape, x.dtype, shape=shape)


def broadcast(x: Array, shape: Sequence[Any]) -> Array:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if node := _made_by(x, p.BROADCAST):
        x = node.args[0]
    if type(x) is Value and x.size == math.prod(shape):
        return reshape(x, shape)
    if type(x) is Value and x.size == 1:
        x = reshape(x, ())
    return _bind(p.BROADCAST, (x,), shape, x.dtype, shape=shape)


def transpose(x: Array, order: Sequence[int]) -> Array:
    if node := _made_by(x, p.TRANSPOSE):
        x, order = node.args[0], [node.attrs["order"][axis] for axis in order]
    shape = tuple([x.shape[axis] for axis in order])
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved) or _scalar_behind(x) is not None:
        return reshape(x, shape) if _scalar_behind(x) is None else broadcast(_scalar_behind(x), shape)
    return _bind(p.TRANSPOSE, (x,), shape, x.dtype, order=tuple(order))


def move_axis(x: Array, source: int, target: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(target % x.ndim, source % x.ndim)
    return transpose(x, order)


def expand(x: Array, axis: int) -> Array:
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def strided(x: Array, starts: Sequence[Any], sizes: Sequence[Any], steps: Sequence[int] | None = None) -> Array:
    """`sizes[i]` elements along each axis, from `starts[i]` on, `steps[i]` apart."""
    sizes, steps = tuple(sizes), tuple(steps or (1,) * x.ndim)
    if sizes == x.shape and all(step == 1 for step in steps):
        return x
    if (scalar := _scalar_behind(x)) is not None:
        return broadcast(scalar, sizes)
    starts = tuple([start if size else 0 for start, size in zip(starts, sizes)])
    return _bind(
        p.SLICE,
        (x,),
        sizes,
        x.dtype,
        starts=starts,
        sizes=sizes,
        steps=tuple([step if size else 1 for step, size in zip(steps, sizes)]),
    )


def replaced(dims: Sequence[Any], axis: int, *values: Any) -> Dims:
    return (*dims[:axis], *values, *dims[axis + 1 :])


def narrow(x: Array, axis: int, start: Any, size: Any, step: int = 1) -> Array:
    """A slice along one axis. `start` may be a run-time scalar."""
    if type(start) is Value:
        return take(x, cast(start, INT64) + iota(size) * step, axis)
    zeros, ones = (0,) * x.ndim, (1,) * x.ndim
    return strided(x, replaced(zeros, axis, start), replaced(x.shape, axis, size), replaced(ones, axis, step))


def pick(x: Array, axis: int, index: Any) -> Array:
    """One position along an axis, which is dropped. `index` may be a run-time scalar."""
    if type(index) is Value:
        return take(x, index, axis)
    return reshape(narrow(x, axis, index, 1), replaced(x.shape, axis))


def reverse(x: Array, axes: Sequence[int]) -> Array:
    starts = [extent - 1 if axis in axes else 0 for axis, extent in enumerate(x.shape)]
    return strided(x, starts, x.shape, [-1 if axis in axes else 1 for axis in range(x.ndim)])


def pad(
    x: Array, before: Sequence[Any], shape: Sequence[Any], fill: Any = 0, steps: Sequence[int] | None = None
) -> Array:
    """An array of `shape` that holds `x` from `before` on, `steps` apart, and `fill` elsewhere."""
    shape, steps = tuple(shape), tuple(steps or (1,) * x.ndim)
    if shape == x.shape:
        return x
    fill = fill if hasattr(fill, "dtype") else constant(b"" if x.dtype == object else fill, x.dtype)
    if x.size == 0:
        return broadcast(fill, shape)
    return _bind(p.PAD, (x, fill), shape, x.dtype, before=tuple(before), shape=shape, steps=steps)


def windows(x: Array, axis: int, size: Any, stride: int = 1, dilation: int = 1) -> Array:
    """Sliding windows along `axis`, with the position in the window as a new last axis."""
    count = (x.shape[axis] - (size - 1) * dilation - 1) // stride + 1
    shape = (*replaced(x.shape, axis, count), size)
    return _bind(p.WINDOWS, (x,), shape, x.dtype, axis=axis, size=size, stride=stride, dilation=dilation)


def overlap_add(x: Array, extents: dict[int, Any], strides: Sequence[int]) -> Array:
    """The transpose of `windows` along each axis of `extents` in turn: sums the windows back."""
    layer_axes = range(x.ndim - len(extents), x.ndim)
    for (axis, extent), stride in zip(extents.items(), strides):
        x = move_axis(x, layer_axes[0], -1)
        layers = ceil_divide(x.shape[-1], stride)
        shape = (*replaced(x.shape[:-1], axis, extent), layers)
        x = _bind(p.OVERLAPS, (x,), shape, x.dtype, axis=axis, extent=extent, layers=layers, stride=stride)
    return reduce(x, "add", layer_axes, cells=True)


def take(x: Array, indices: Array, axis: int = 0) -> Array:
    """The slices at `indices` along `axis`. Indices out of range are clamped, so check them first."""
    shape = replaced(x.shape, axis, *indices.shape)
    if x.shape[axis] == 0:
        return full(shape, 0, x.dtype)
    if (scalar := _scalar_behind(x)) is not None:
        return broadcast(scalar, shape)
    return _bind(p.TAKE, (x, indices), shape, x.dtype, axis=axis)


# Kernels


def concat(parts: Sequence[Array], axis: int) -> Array:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return _bind(p.CONCAT, parts, shape, parts[0].dtype, axis=axis)


def stack(parts: Sequence[Array], axis: int = 0) -> Array:
    return concat([expand(part, axis) for part in parts], axis)


def reduce(
    x: Array, combiner: str, axes: Sequence[int] | None = None, keepdims: bool = False, *, cells: bool = False
) -> Array:
    """`cells` says that the axes run over the cells of windows, so that neighbouring results share the work's form."""
    axes = range(x.ndim) if axes is None else axes
    shape = tuple([extent for axis, extent in enumerate(x.shape) if axis not in axes])
    long_axes = tuple([axis for axis in sorted(axes) if x.shape[axis] != 1])
    if x.size == 0:
        result = full(shape, p.identity_of(combiner, x.dtype), x.dtype)
    elif _is_compiled_complex(x):
        result = complex_parts.combined(combiner, lambda part: reduce(part, "add", axes, cells=cells), x)
    elif is_half(x.dtype):
        result = cast(reduce(cast(x, FLOAT32), combiner, axes, cells=cells), x.dtype)
    elif long_axes:
        kept = tuple([extent for axis, extent in enumerate(x.shape) if axis not in long_axes])
        count = math.prod([x.shape[axis] for axis in long_axes])
        short = type(count) is not Size and count <= (_FOLDED if cells else _ALWAYS_FOLDED)
        result = _bind(p.FOLD if short else p.REDUCE, (x,), kept, x.dtype, combiner=combiner, axes=long_axes)
        result = result if hasattr(result, "dtype") else np.array(result, object)
    else:
        result = x
    return reshape(
        result, [1 if axis in axes else extent for axis, extent in enumerate(x.shape)] if keepdims else shape
    )


def scan(x: Array, combiner: str, axis: int) -> Array:
    """Running totals along an axis, each including its own element."""
    if _is_compiled_complex(x):
        return complex_parts.combined(combiner, lambda part: scan(part, "add", axis), x)
    return x if x.shape[axis] == 1 else _bind(p.SCAN, (x,), x.shape, x.dtype, combiner=combiner, axis=axis)


def scatter(x: Array, rows: Array, updates: Array, combiner: str | None = None, *, in_place: bool = False) -> Array:
    """`x` with `updates[i]` combined into row `rows[i]`, in order. Rows out of range are dropped."""
    if updates.size == 0 or x.size == 0:
        return x
    if combiner is not None and is_half(x.dtype):
        return cast(scatter(cast(x, FLOAT32), rows, cast(updates, FLOAT32), combiner), x.dtype)
    if combiner is not None and _is_compiled_complex(x):
        return complex_parts.combined(combiner, lambda part, new: scatter(part, rows, new, "add"), x, updates)
    if in_place and not compiling():
        return p.scatter_into(x, rows, updates, combiner)
    return _bind(p.SCATTER, (x, rows, updates), x.shape, x.dtype, combiner=combiner)


def contract(a: Array, b: Array, batch: int = 0, summed: int = 1) -> Array:
    """Sums products of `a[batch..., rows..., summed...]` and `b[batch..., summed..., columns...]`.

    The sums of int8 operands are int32.
    """
    shape, dtype = a.shape[: a.ndim - summed] + b.shape[batch + summed :], INT32 if a.dtype == INT8 else a.dtype
    if a.size == 0 or b.size == 0:
        return full(shape, 0, dtype)
    if is_half(a.dtype):
        return cast(contract(cast(a, FLOAT32), cast(b, FLOAT32), batch, summed), a.dtype)
    if _is_compiled_complex(a):
        return complex_parts.product(lambda x, y: contract(x, y, batch, summed), a, b)
    product = _bind(p.CONTRACT, (a, b), shape, dtype, batch=batch, summed=summed)
    if (program := BUILDING.get()) is not None:
        program.products[product] = (_lift(program, a), _lift(program, b), batch, summed)
    return product


def contract_by_reducing(a: Value, b: Value, batch: int, summed: int) -> Value:
    """`contract` as a sum of elementwise products, which suits those too thin for tiles."""
    rows, columns = a.shape[batch : a.ndim - summed], b.shape[batch + summed :]
    left = reshape(a, a.shape + (1,) * len(columns))
    right = reshape(b, b.shape[:batch] + (1,) * len(rows) + b.shape[batch:])
    return reduce(left * right, "add", range(a.ndim - summed, a.ndim))


def philox(key: Array, counter: Array, blocks: Any) -> Array:
    """Four random uint32 for each of `blocks` counters. Both operands are uint64: shapes () and (2,)."""
    return _bind(p.PHILOX, (key, counter), (blocks, 4), UINT32, count=blocks)


def require(holds: Array, witness: Array, explain: Callable[..., Fault], *sizes: Any) -> None:
    """Raises `explain(value, *sizes)`, with an integer of `witness`, where `holds` is false anywhere."""
    program = BUILDING.get()
    if program is None:
        if not holds.all():
            raise explain(int(np.broadcast_to(witness, holds.shape)[~holds].max()), *sizes)
        return
    if holds.size == 0 or uniform_value(holds):
        return
    worst = reduce(select(holds, constant(PASSED, INT64), maximum(cast(witness, INT64), PASSED + 1)), "maximum")
    attrs = {"explain": explain, "sizes": sizes, "assignments_before": len(program.variable_states)}
    program.append(p.CHECK, (worst,), attrs)


def require_in_range(indices: Array, limit: Any, what: str = "index") -> None:
    def explain(index: int, limit: int) -> Fault:
        return Fault(f"{what} {index} is not in [0, {limit})")

    indices = cast(indices, INT64)
    require((indices >= 0) & (indices < limit), indices, explain, limit)


def elements(x: Array) -> Any:
    """An integer array as nested lists of ints and sizes, with run-time scalars for the unknown ones."""
    if type(x) is not Value:
        return x.tolist()
    return np.array(_flat_elements(x), object).reshape([int(extent) for extent in x.shape]).tolist()


def _flat_elements(x: Value) -> list[Any]:
    if x.known is not None:
        return x.known.ravel().tolist()
    if node := x.made_by(p.RESHAPE):
        return _flat_elements(node.args[0])
    if (node := x.made_by(p.CONCAT)) and node.attrs["axis"] == 0:
        return [item for part in node.args for item in _flat_elements(part)]
    if not x.shape:
        return [x]
    return [pick(reshape(x, (x.size,)), 0, index) for index in range(x.size)]
