"""Ops on the parts of ragged tensors, and on composite tensors in variants."""

from typing import Any

from headrace.api.parts import cast
from headrace.api.ragged import RaggedTensor, arrays
from headrace.api.sparse import SparseTensor, rows
from headrace.core import dtypes
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, composed

composed(
    "RaggedFillEmptyRows",
    "value_rowids: int64, values: T, nrows: int64, default_value: T"
    " -> output_value_rowids: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
)(lambda *inputs: arrays.ragged_fill_empty_rows(*inputs))


@composed(
    "RaggedCross",
    "ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types, sparse_indices: Nsparse*int64,"
    " sparse_values: *sparse_values_types, sparse_shape: Nsparse*int64, dense_inputs: *dense_types"
    " -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    out_values_type=frozenset({dtypes.int64, dtypes.string}),
    out_row_splits_type=INDICES,
    empty_lists=True,
)
def _cross(
    *inputs: list[X],
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
) -> Any:
    kinds: dict[str, list[Any]] = {
        "R": list(map(RaggedTensor.from_row_splits, *inputs[:2])),
        "S": list(map(SparseTensor, *inputs[2:5])),
        "D": list(inputs[5]),
    }
    if sorted(input_order) != sorted(kind for kind, found in kinds.items() for _ in found):
        raise Fault(f"input_order {input_order!r} must have one R, S or D for each ragged, sparse or dense input")
    ordered = [kinds[kind].pop(0) for kind in input_order]
    crossed = rows.ragged_cross_hashed(ordered, num_buckets, hash_key) if hashed_output else rows.ragged_cross(ordered)
    return crossed.values, cast(crossed.row_splits, out_row_splits_type)


composed("CompositeTensorVariantFromComponents", "components: *Tcomponents -> encoded: variant")(
    lambda components, *, metadata: raw.OptionalFromValue(components)
)
composed("CompositeTensorVariantToComponents", "encoded: variant -> components: *Tcomponents")(
    lambda encoded, *, metadata, Tcomponents: raw.OptionalGetValue(
        encoded, output_types=Tcomponents, output_shapes=[None] * len(Tcomponents)
    )
)
