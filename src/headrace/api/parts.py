"""Small pieces that ragged and sparse tensors are computed with."""

from typing import Any

from headrace.core import dtypes, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops.declare import shape_of


def require(condition: Any, *message: Any) -> None:
    """Raises InvalidArgumentError, now or when the graph runs, unless every element of `condition` holds."""
    known = constant_value(condition)
    if known is None or not known.all():
        raw.Assert(raw.All(raw.Reshape(condition, [-1]), 0), list(message), summarize=10)


def cast(x: Any, dtype: Any) -> Any:
    x = convert_to_tensor(x, dtype_hint=dtype)
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype)


def extent(x: Any, axis: int = 0, dtype: Any = dtypes.int64) -> Any:
    """The size of one axis, as a tensor."""
    size = None if x._dims is None else x._dims[axis]
    return shape_of(x, dtype)[axis] if size is None else convert_to_tensor(size, dtype)


def static_int(x: Any) -> int | None:
    value = None if x is None else constant_value(x)
    return None if value is None else int(value)


def count_to(limit: Any) -> Any:
    return raw.Range(convert_to_tensor(0, limit.dtype), limit, 1)


def take(x: Any, positions: Any, axis: int = 0) -> Any:
    return raw.GatherV2(x, positions, axis)


def join(parts: list[Any], axis: int = 0) -> Any:
    return raw.ConcatV2(parts, axis) if len(parts) > 1 else convert_to_tensor(parts[0])


def places_of(mask: Any) -> Any:
    """The positions at which a vector is true."""
    return raw.Reshape(raw.Where(mask), [-1])


def largest(x: Any) -> Any:
    """The largest element of a vector, and at least 0."""
    return raw.Maximum(raw.Max(x, 0), 0)


def reshape_front(x: Any, front: list[Any], count: int = 1) -> Any:
    """Replaces the first `count` axes by axes of the given sizes."""
    sizes = [cast(size, dtypes.int64) for size in front]
    rest = shape_of(x, dtypes.int64)[count:]
    return raw.Reshape(x, join([raw.Pack(sizes), rest]) if sizes else rest)


def blank(dtype: Any) -> Any:
    """A zero, False or empty string."""
    return convert_to_tensor(b"" if dtype is dtypes.string else dtype.numpy.type(0), dtype)


def positive_axis(axis: Any, rank: int | None, name: str = "axis") -> int:
    """An axis that is known while tracing, counted from the front."""
    number = constant_value(axis)
    if number is None:
        raise ValueError(f"{name} must be a known integer, not {axis!r}")
    if not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an integer, not {axis!r}")
    number = int(number)
    if rank is None and number < 0:
        raise ValueError(f"{name} may be negative only if the rank is known")
    if rank is not None and not -rank <= number < rank:
        raise ValueError(f"{name} is {number}, but must be at least {-rank} and less than {rank}")
    return number if rank is None else number % rank


def with_shape(x: Any, dims: Any) -> Any:
    """`x`, with what `dims` adds to its static shape."""
    if state.graph is not None and shapes.compatible(x._dims, shapes.as_shape(dims)):
        x.set_shape(dims)
    return x
