"""The first layer of a network, and a linear model, over feature columns."""

import re
from collections.abc import Callable
from typing import Any

from headrace.api import shaping
from headrace.api.embeddings import safe_embedding_lookup_sparse
from headrace.api.sparse import layout
from headrace.core.registry import raw
from headrace.core.tensor import is_variable
from headrace.v1.feature_columns import base
from headrace.v1.feature_columns.base import CategoricalColumn, DenseColumn, FeatureTransformationCache
from headrace.v1.graphs import GraphKeys
from headrace.v1.initializers import Zeros
from headrace.v1.variable_scopes import get_variable, variable_scope


class _InScopes(base.StateManager):
    """Makes the variables of each column with get_variable, in a scope named after it."""

    def __init__(self, weight_collections: Any, trainable: bool) -> None:
        super().__init__(None, trainable)
        self._collections = [*(weight_collections or ()), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES]

    def _new_variable(self, name: str, **options: Any) -> Any:
        return get_variable(name, collections=self._collections, **options)

    def each(self, compute: Callable[[Any], Any], columns: Any, cols_to_vars: Any) -> dict[Any, Any]:
        """What `compute` gives for each column, while its scope is open and its variables exist."""
        results = {}
        for column in base.normalized(columns):
            shared = getattr(column, "shared_embedding_column_creator", None)
            with variable_scope(None, re.sub(r"[^\w.\-]", "_", (shared or column).name)):
                column.create_state(self)
                if shared and not shared.has_table():
                    self._cols_to_vars_map[column]["shared"] = shared.table(self._trainable, self._collections)
                results[column] = compute(column)
            if cols_to_vars is not None:
                cols_to_vars[column] = _parts(self._cols_to_vars_map[column].values())
        return results


def _parts(variables: Any) -> list[Any]:
    return [part for x in variables for part in ([x] if is_variable(x) else x)]


def _flat(column: Any, cache: Any, state: Any) -> Any:
    if not isinstance(column, DenseColumn):
        raise ValueError(f"{column.name} is not dense; wrap it in an embedding_column or an indicator_column")
    x = column.get_dense_tensor(cache, state)
    return raw.Reshape(x, [x.shape[0] or raw.Shape(x)[0], column.variable_shape.num_elements()])


def input_layer(
    features: Any,
    feature_columns: Any,
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: Any = None,
    cols_to_output_tensors: Any = None,
) -> Any:
    """A matrix with the values of the columns side by side, in the order of their names."""
    cache, state = FeatureTransformationCache(features), _InScopes(weight_collections, trainable)
    with variable_scope(None, "input_layer"):
        outputs = state.each(lambda column: _flat(column, cache, state), feature_columns, cols_to_vars)
        if cols_to_output_tensors is not None:
            cols_to_output_tensors.update(outputs)
        return shaping.concat(list(outputs.values()), 1)


def _weighted_sum(column: Any, cache: Any, state: _InScopes, units: int, combiner: str) -> Any:
    sparse = isinstance(column, CategoricalColumn)
    if not sparse and not isinstance(column, DenseColumn):
        raise ValueError(f"{column.name} is neither dense nor categorical")
    width = column.num_buckets if sparse else column.variable_shape.num_elements()
    table = state.create_variable(column, "weights", (width, units), initializer=Zeros())
    if not sparse:
        return raw.MatMul(_flat(column, cache, state), table)
    ids, weights = (
        x if x is None or x.shape.rank == 2 else layout.reshape(x, [x.dense_shape[0], raw.Prod(x.dense_shape[1:], 0)])
        for x in column.get_sparse_tensors(cache, state)
    )
    return safe_embedding_lookup_sparse(table, ids, weights, combiner)


def linear_model(
    features: Any,
    feature_columns: Any,
    units: int = 1,
    sparse_combiner: str = "sum",
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: Any = None,
) -> Any:
    """A bias plus a learned weight for each number and each id of the columns. All start at zero."""
    cache, state = FeatureTransformationCache(features), _InScopes(weight_collections, trainable)
    with variable_scope(None, "linear_model"):
        sums = state.each(
            lambda x: _weighted_sum(x, cache, state, units, sparse_combiner), feature_columns, cols_to_vars
        )
        bias = state._new_variable("bias_weights", shape=[units], initializer=Zeros(), trainable=trainable)
        if cols_to_vars is not None:
            cols_to_vars["bias"] = _parts([bias])
        return raw.BiasAdd(raw.AddN(list(sums.values())), bias, name="weighted_sum")
