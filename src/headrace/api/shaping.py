"""Rearranging tensors."""

from typing import Any

from headrace.api import creation, debugging
from headrace.api.creation import as_shape_tensor
from headrace.core import dtypes, errors, nest, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor


def identity(input: Any, name: str | None = None) -> Any:
    """A tensor with the same value."""
    if isinstance(input, CompositeTensor):
        return nest.map_structure(identity, input, expand_composites=True)
    return raw.Identity(input, name=name)


def identity_n(input: Any, name: str | None = None) -> Any:
    """A list of tensors with the same values."""
    return raw.IdentityN(input, name=name)


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same value, which gradients treat as a constant."""
    if isinstance(input, CompositeTensor):
        return nest.map_structure(stop_gradient, input, expand_composites=True)
    return raw.StopGradient(input, name=name)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Any:
    """`x` with this static shape, which is checked when it runs."""
    return raw.EnsureShape(x, shape=shapes.as_shape(shape), name=name)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Any:
    """The same elements in another shape, in which one size may be -1."""
    return raw.Reshape(tensor, as_shape_tensor(shape), name=name)


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Any:
    """Inserts an axis of size 1."""
    return raw.ExpandDims(input, axis, name=name)


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Any:
    """Removes the given axes of size 1, or all of them."""
    axis = constant_value(axis)
    if axis is None:
        return raw.Squeeze(input, axis=(), name=name)
    return raw.Squeeze(input, axis=list(axis) if hasattr(axis, "__len__") else [axis], name=name)


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str = "transpose") -> Any:
    """Reorders the axes; without `perm`, reverses them."""
    x = convert_to_tensor(a)
    if perm is None:
        perm = creation.range(raw.Rank(x))[::-1] if x.ndim is None else list(range(x.ndim))[::-1]
    return raw.Transpose(raw.Conj(x) if conjugate and x.dtype.is_complex else x, as_shape_tensor(perm), name=name)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Any:
    """Repeats `input` along new axes and those of size 1."""
    return raw.BroadcastTo(input, as_shape_tensor(shape), name=name)


def concat(values: Any, axis: Any, name: str = "concat") -> Any:
    """Joins tensors along an axis that they have."""
    values = list(values) if isinstance(values, list | tuple) else [values]
    if len(values) != 1:
        return raw.ConcatV2(values, axis, name=name)
    if type(axis) is not int and (shape := convert_to_tensor(axis).shape).rank:
        problem = f"The axis must be a scalar, but has shape {shape}"
        raise ValueError(errors.describe(problem, errors.user_site(), "put the tensors in one list"))
    return identity(values[0], name)


def _axis_in(axis: int, rank: int) -> int:
    try:
        return shapes.normalize_axis(axis, rank)
    except Fault as fault:
        raise ValueError(fault.problem) from None


def stack(values: Any, axis: int = 0, name: str = "stack") -> Any:
    """Joins tensors along a new axis."""
    if axis == 0:
        return convert_to_tensor(values, name=name)
    first = convert_to_tensor(values[0])
    if first.ndim is not None:
        _axis_in(axis, first.ndim + 1)
    return raw.Pack(list(values), axis=axis, name=name)


def unstack(value: Any, num: int | None = None, axis: int = 0, name: str = "unstack") -> list[Any]:
    """The slices along an axis."""
    x = convert_to_tensor(value)
    if num is None:
        num = None if x.ndim is None else x._dims[_axis_in(axis, x.ndim)]
    if num is None:
        raise ValueError(f"The number of slices cannot be told from the shape {x.shape}; pass num")
    return raw.Unpack(x, num=num, axis=axis, name=name)


def split(value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str = "split") -> list[Any]:
    """Cuts a tensor into a number of equal parts, or into parts of the given sizes."""
    if not is_tensor(num_or_size_splits) and not hasattr(num_or_size_splits, "__len__"):
        return raw.Split(axis, value, num_split=int(num_or_size_splits), name=name)
    sizes = convert_to_tensor(num_or_size_splits)
    num = num or (sizes._dims[0] if sizes._dims else None)
    if num is None:
        raise ValueError(f"The number of parts cannot be told from sizes of shape {sizes.shape}; pass an int or num")
    return raw.SplitV(value, sizes, axis, num_split=num, name=name)


def tile(input: Any, multiples: Any, name: str | None = None) -> Any:
    """Repeats the whole tensor along each axis."""
    return raw.Tile(input, multiples, name=name)


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Any:
    """Reverses the order along the given axes."""
    return raw.ReverseV2(tensor, axis, name=name)


def pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None) -> Any:
    """Adds cells before and after each axis: a constant, or the tensor's mirror image."""
    x, mode = convert_to_tensor(tensor), mode.upper()
    paddings = convert_to_tensor(paddings, dtype_hint=dtypes.int32)
    paddings = raw.Reshape(paddings, [0, 2]) if paddings._dims == (0,) else paddings
    if mode == "CONSTANT":
        plain = constant_values is None or (isinstance(constant_values, int) and constant_values == 0)
        return raw.Pad(x, paddings, name=name) if plain else raw.PadV2(x, paddings, constant_values, name=name)
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise ValueError(f"mode must be 'CONSTANT', 'REFLECT' or 'SYMMETRIC', not {mode!r}")
    return raw.MirrorPad(x, paddings, mode=mode, name=name)


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Any:
    """Moves elements along axes, bringing those that fall off one end in at the other."""
    return raw.Roll(input, shift, axis, name=name)


def reverse_sequence(
    input: Any, seq_lengths: Any, seq_axis: Any = None, batch_axis: Any = None, name: str | None = None
) -> Any:
    """Reverses the first `seq_lengths[n]` steps of each sequence `n`."""
    return raw.ReverseSequence(input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis, name=name)


def parallel_stack(values: Any, name: str = "parallel_stack") -> Any:
    """Joins tensors along a new first axis."""
    return raw.Pack(list(values), name=name)


def guarantee_const(input: Any, name: str | None = None) -> Any:
    """The same value, marked as one that never changes."""
    return raw.GuaranteeConst(input, name=name)


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Any:
    """Repeats each element along an axis, or of the flattened tensor."""
    x, counts = convert_to_tensor(input), raw.Cast(repeats, DstT=dtypes.int32)
    x, axis = (reshape(x, [-1]), 0) if axis is None else (reshape(x, [1]) if x.ndim == 0 else x, axis)
    axis = axis if x.ndim is None and axis >= 0 else _axis_in(axis, x.ndim or 0)
    shape = creation.shape(x)
    if counts._dims in ((), (1,)):
        count = reshape(counts, [])
        wide = broadcast_to(expand_dims(x, axis + 1), concat([shape[: axis + 1], [count], shape[axis + 1 :]], 0))
        return reshape(wide, concat([shape[:axis], [shape[axis] * count], shape[axis + 1 :]], 0), name)
    counts.shape.with_rank_at_most(1).assert_is_compatible_with(x.shape[axis : axis + 1])
    counts = broadcast_to(counts, shape[axis : axis + 1])
    total = raw.Sum(counts, 0)
    debugging.assert_non_negative(counts, "repeats must not be negative")
    starts = raw.UnsortedSegmentSum(raw.OnesLike(counts), raw.Cumsum(counts, 0), total + 1)
    whole = raw.Reshape(x, shape)  # so that the gradient is a tensor, not IndexedSlices
    return raw.GatherV2(whole, raw.Cumsum(starts[:-1], 0), axis, name=name)


def meshgrid(*args: Any, **kwargs: Any) -> list[Any]:
    """Coordinate grids from coordinate vectors. `indexing` is "xy" or "ij"."""
    indexing = kwargs.pop("indexing", "xy")
    if unknown := kwargs.keys() - {"name"}:
        raise TypeError(f"meshgrid takes no argument {min(unknown)!r}")
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(args)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    vectors = [reshape(x, [-1 if n == axis else 1 for n in range(len(args))]) for x, axis in zip(args, axes)]
    return [broadcast_to(x, [creation.size(args[axis]) for axis in axes]) for x in vectors]
