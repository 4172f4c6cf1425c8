"""The methods of Dataset that put elements into batches and groups, and take them out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.api import creation, shaping
from headrace.api.ragged import RaggedTensor, RaggedTensorSpec
from headrace.api.sparse import SparseTensorSpec
from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import TensorSpec
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor
from headrace.data.elements import batched_spec, int64, layout_of, leading_sizes, trace_scalar, unbatched_spec
from headrace.data.reader import Source

_KEY = TensorSpec((), dtypes.int64)


def _known_size(batch_size: Any, drop_remainder: Any) -> int | None:
    size = constant_value(batch_size) if constant_value(drop_remainder) else None
    return None if size is None or size < 0 else int(size)


def batch(
    self: Any,
    batch_size: Any,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> Any:
    """Stacks consecutive elements."""
    size, kind = int64(batch_size), "Batch" if num_parallel_calls is None else "ParallelBatch"
    handle = raw.BatchDatasetV2(self._handle, size, drop_remainder, layout=layout_of(self.element_spec))
    batches = self._derived(kind, handle, batched_spec(self.element_spec, _known_size(size, drop_remainder)))
    batches._batch_size = size  # Keras looks for it
    return batches


def unbatch(self: Any, name: str | None = None) -> Any:
    """The rows of each element."""
    spec, sizes = self.element_spec, leading_sizes(self.element_spec)
    if len(sizes) > 1:
        raise ValueError(f"The parts of an element have different numbers of rows: {sorted(sizes)}")
    return self._then("Unbatch", spec=unbatched_spec(spec), batch_size=min(sizes, default=None), layout=layout_of(spec))


def rebatch(self: Any, batch_size: Any, drop_remainder: Any = False, name: str | None = None) -> Any:
    """The same rows in batches of another size, or of each of a list of sizes in turn."""
    sizes, rows = int64(batch_size), unbatched_spec(self.element_spec)
    known, before = constant_value(sizes), leading_sizes(self.element_spec)
    size = int(np.ravel(known)[0]) if known is not None and len(set(np.ravel(known))) == 1 else 0
    whole = size > 0 and (constant_value(drop_remainder) or (before and min(before) % size == 0))
    layouts = {"layout": layout_of(self.element_spec), "row_layout": layout_of(rows)}
    handle = raw.RebatchDatasetV2(self._handle, sizes, drop_remainder, **layouts)
    return self._derived("Rebatch", handle, batched_spec(rows, size if whole else None))


def _padded_shape(given: Any, spec: TensorSpec) -> tuple[Any, TensorShape]:
    """A shape to pad to as a tensor with -1 for the longest, and as a static shape."""
    if is_tensor(given) or (isinstance(given, list | tuple) and any(map(is_tensor, given))):
        tensor = raw.Cast(convert_to_tensor(given), DstT=dtypes.int64)
        known = constant_value(tensor, partial=True)
        sizes = [None] * tensor.shape[0] if known is None else known.tolist()
    else:
        sizes = [given] if isinstance(given, int | np.integer) else given
        if isinstance(sizes, TensorShape) and sizes.rank is None:
            raise ValueError("padded_batch needs padded_shapes for elements of unknown rank")
        tensor = int64([-1 if size is None else size for size in sizes])
    shape = TensorShape([None if size == -1 else size for size in sizes])
    fits = spec.shape.rank is None or (
        shape.rank == spec.shape.rank and all(a is None or b is None or a >= b for a, b in zip(shape, spec.shape))
    )
    if not fits:
        raise ValueError(f"Elements of shape {spec.shape} cannot be padded to {shape}")
    return tensor, shape


def _padding(value: Any, spec: TensorSpec) -> Any:
    fill = creation.zeros([], spec.dtype) if value is None else convert_to_tensor(value, dtype_hint=spec.dtype)
    if fill.dtype is not spec.dtype:
        raise TypeError(f"A {spec.dtype.name} element cannot be padded with a {fill.dtype.name} value")
    if fill.ndim:
        raise ValueError(f"A padding value must be a scalar, but has shape {fill.shape}")
    return fill


def padded_batch(
    self: Any,
    batch_size: Any,
    padded_shapes: Any = None,
    padding_values: Any = None,
    drop_remainder: Any = False,
    name: str | None = None,
) -> Any:
    """Stacks consecutive elements, padded to `padded_shapes` or else to the largest in their batch."""
    structure, specs = self.element_spec, nest.flatten(self.element_spec)
    if not all(type(spec) is TensorSpec for spec in specs):
        raise TypeError(f"padded_batch takes elements of dense tensors only, not {structure}")
    given = [spec.shape for spec in specs] if padded_shapes is None else nest.flatten_up_to(structure, padded_shapes)
    tensors, shapes = zip(*map(_padded_shape, given, specs))
    each = nest.is_nested(padding_values) and nest.is_nested(structure)
    fills = map(
        _padding, nest.flatten_up_to(structure, padding_values) if each else [padding_values] * len(specs), specs
    )
    handle = raw.PaddedBatchDatasetV2(self._handle, int64(batch_size), tensors, list(fills), drop_remainder)
    padded = nest.pack_sequence_as(structure, [TensorSpec(shape, spec.dtype) for shape, spec in zip(shapes, specs)])
    batches = self._derived("PaddedBatch", handle, batched_spec(padded, _known_size(batch_size, drop_remainder)))
    batches._batch_size = int64(batch_size)
    return batches


def _ragged_axes(spec: Any) -> int:
    """How many axes of a dense leaf a ragged batch must let vary."""
    dims = spec.shape._dims if type(spec) is TensorSpec else None
    return max((axis + 1 for axis, size in enumerate(dims or ()) if size is None), default=0)


def ragged_batch(
    self: Any, batch_size: Any, drop_remainder: Any = False, row_splits_dtype: Any = dtypes.int64, name: Any = None
) -> Any:
    """Stacks consecutive elements, as ragged tensors where their shapes are not fully known."""
    before = self.element_spec

    def deepened(spec: Any, x: Any) -> Any:
        rank = _ragged_axes(spec) - 1
        return RaggedTensor.from_tensor(x, ragged_rank=rank, row_splits_dtype=row_splits_dtype) if rank > 0 else x

    def as_ragged(spec: Any) -> Any:
        axes = _ragged_axes(spec)
        return RaggedTensorSpec(spec.shape, spec.dtype, axes - 1, row_splits_dtype) if axes else spec

    if any(_ragged_axes(spec) > 1 for spec in nest.flatten(before)):
        self = self._map_whole(lambda element: nest.map_structure(deepened, before, element))
    return self._derived("Map", self._handle, nest.map_structure(as_ragged, before)).batch(batch_size, drop_remainder)


def sparse_batch(self: Any, batch_size: Any, row_shape: Any, name: str | None = None) -> Any:
    """Stacks dense elements of different shapes as sparse tensors of shape `[batch_size] + row_shape`."""
    if type(self.element_spec) is not TensorSpec:
        raise TypeError(f"sparse_batch takes elements of one dense tensor, not {self.element_spec}")
    sizes, shape = _padded_shape(row_shape, TensorSpec(None))
    spec = SparseTensorSpec([None, *shape], self.element_spec.dtype)
    return self._then("DenseToSparseBatch", int64(batch_size), sizes, spec=spec)


def group_by_window(
    self: Any,
    key_func: Callable[..., Any],
    reduce_func: Callable[..., Any],
    window_size: Any = None,
    window_size_func: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Any:
    """Gathers elements by key, and joins the datasets that `reduce_func(key, window)` makes of the windows."""
    if (window_size is None) == (window_size_func is None):
        raise ValueError("Give either window_size or window_size_func")
    size_of = window_size_func or (lambda key: window_size)
    key = trace_scalar(lambda *args: int64(key_func(*args)), self.element_spec, dtypes.int64, "key_func")
    size = trace_scalar(lambda key: int64(size_of(key)), _KEY, dtypes.int64, "window_size_func")
    reduce, spec = self._trace_maker(reduce_func, (_KEY, self._type_spec), "reduce_func")
    functions = {"key_func": key, "reduce_func": reduce, "window_size_func": size}
    return self._applying("GroupByWindow", functions, spec)


def bucket_by_sequence_length(
    self: Any,
    element_length_func: Callable[..., Any],
    bucket_boundaries: Sequence[int],
    bucket_batch_sizes: Sequence[int],
    padded_shapes: Any = None,
    padding_values: Any = None,
    pad_to_bucket_boundary: bool = False,
    no_padding: bool = False,
    drop_remainder: Any = False,
    name: str | None = None,
) -> Any:
    """Padded batches of elements whose lengths lie between the same two boundaries."""
    if len(bucket_batch_sizes) != len(bucket_boundaries) + 1:
        raise ValueError(f"{len(bucket_boundaries)} boundaries need one more batch size, not {len(bucket_batch_sizes)}")
    boundaries, sizes, structure = int64(bucket_boundaries), int64(bucket_batch_sizes), self.element_spec

    def bucket_of(*args: Any) -> Any:
        length = shaping.reshape(raw.Cast(element_length_func(*args), DstT=dtypes.int64), [])
        return raw.Sum(raw.Cast(boundaries <= length, DstT=dtypes.int64), 0)

    def to_boundary(bucket: Any) -> Any:
        raw.Assert(
            bucket < len(bucket_boundaries), ["with pad_to_bucket_boundary, every length must be below the last"]
        )
        shapes = [spec.shape for spec in nest.flatten(structure)]
        shapes = shapes if padded_shapes is None else nest.flatten_up_to(structure, padded_shapes)
        longest = raw.GatherV2(boundaries, bucket, 0) - 1
        filled = [int64([longest if size in (None, -1) else size for size in shape]) for shape in shapes]
        return nest.pack_sequence_as(structure, filled)

    def batch_of(bucket: Any, window: Any) -> Any:
        size = raw.GatherV2(sizes, bucket, 0)
        if no_padding:
            return window.batch(size, drop_remainder)
        shapes = to_boundary(bucket) if pad_to_bucket_boundary else padded_shapes
        return window.padded_batch(size, shapes, padding_values, drop_remainder)

    return self.group_by_window(bucket_of, batch_of, window_size_func=lambda bucket: raw.GatherV2(sizes, bucket, 0))


def _batch_sizes(source: Source) -> set[int]:
    name, args = source.recipe[:2] or ("", ())
    if name in ("BatchDatasetV2", "PaddedBatchDatasetV2", "DenseToSparseBatchDataset", "RebatchDatasetV2"):
        return set(args[1].ravel().tolist())
    inputs = [] if name == "UnbatchDataset" else [x for x in nest.flatten(args) if isinstance(x, Source)]
    return set().union(*map(_batch_sizes, inputs)) or {-1}


def compute_batch_size(dataset: Any) -> Any:
    """The size of the batches, but for a last short one; -1 if that is not known."""
    sizes = leading_sizes(dataset.element_spec) or _batch_sizes(dataset._handle._value)
    return int64(min(sizes) if len(sizes) == 1 else -1)
