"""The older ops that parse Example messages."""

from typing import Any

from headrace.core.registry import raw
from headrace.ops.declare import X, composed


def _outputs(count: str) -> str:
    return (
        f"sparse_indices: {count}*int64, sparse_values: *sparse_types, sparse_shapes: {count}*int64,"
        " dense_values: *Tdense"
    )


@composed(
    "ParseExample",
    "serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string,"
    f" dense_defaults: *Tdense -> {_outputs('Nsparse')}",
    empty_lists=True,
)
def _parse(serialized: X, names: X, *inputs: Any, sparse_types: Any, dense_shapes: Any) -> Any:
    none = raw.Fill([0], "")
    keys = [raw.Pack(list(each)) if each else none for each in inputs[:2]]
    layouts = {"sparse_types": sparse_types, "ragged_value_types": (), "ragged_split_types": ()}
    return raw.ParseExampleV2(
        serialized, none, *keys, none, inputs[2], num_sparse=len(sparse_types), dense_shapes=dense_shapes, **layouts
    )


@composed("ParseSingleExample", f"serialized: string, dense_defaults: *Tdense -> {_outputs('num_sparse')}")
def _parse_single(
    serialized: X,
    defaults: list[X],
    *,
    num_sparse: int,
    sparse_keys: Any,
    dense_keys: Any,
    sparse_types: Any,
    dense_shapes: Any,
) -> Any:
    return _parse(
        serialized, None, sparse_keys, dense_keys, defaults, sparse_types=sparse_types, dense_shapes=dense_shapes
    )
