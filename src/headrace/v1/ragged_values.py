"""Ragged values for feeding and fetching."""

from typing import Any

import numpy as np

from headrace.api import creation, ragged
from headrace.api.ragged.values import from_parts
from headrace.core import context, dtypes, nest
from headrace.core.shapes import TensorShape
from headrace.v1 import graphs


def constant_value(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    row_splits_dtype: Any = "int64",
) -> Any:
    """tf.ragged.constant as arrays, whose dtype is by default the one that NumPy infers."""
    scalars = nest.flatten(pylist)
    with context.eager_mode():
        inferred = np.concatenate([np.ravel(x) for x in scalars]).dtype if scalars else np.dtype(float)
        wanted = dtypes.as_dtype(dtype).numpy if isinstance(dtype, dtypes.DType) else np.dtype(dtype or inferred)
        kind = dtypes.string if wanted.kind in "OSU" else wanted
        x = ragged.constant(pylist, kind, ragged_rank, inner_shape, row_splits_dtype=dtypes.as_dtype(row_splits_dtype))
        flat = np.asarray(getattr(x, "flat_values", x))
        flat = np.char.decode(flat.astype(bytes), "utf-8") if wanted.kind == "U" else flat.astype(wanted)
        return from_parts(flat, [splits.numpy() for splits in getattr(x, "nested_row_splits", ())])


def placeholder(dtype: Any, ragged_rank: int, value_shape: Any = None, name: str | None = None) -> Any:
    """A RaggedTensor that must be fed. `value_shape` is that of each of its flat values."""
    with graphs.name_scope(name, "RaggedPlaceholder"):
        flat = creation.placeholder(dtype, TensorShape([None]).concatenate(value_shape), "flat_values")
        splits = [creation.placeholder(dtypes.int64, [None], f"row_splits_{level}") for level in range(ragged_rank)]
        return ragged.RaggedTensor.from_nested_row_splits(flat, splits[::-1], validate=False)
