"""Streaming metrics. Each gives its value so far, and the value after counting one more batch."""

from collections.abc import Callable
from typing import Any

from headrace.api.arithmetic import cast
from headrace.api.reductions import reduce_sum
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.variables import Variable


def _streamed(
    name: str, sums: dict[str, Any], weights: Any, formula: Callable[..., Any], collections: Any
) -> tuple[Any, Any]:
    """`formula` of the running weighted sums, without and with this batch."""
    if not graphs.building():
        raise RuntimeError("The metrics of tf.compat.v1 need a graph and a session; use tf.keras.metrics")
    weights = _floats(1.0 if weights is None else weights)
    with graphs.name_scope(name):
        keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
        totals = [Variable(0.0, False, keys, name=part) for part in sums]
        value = formula(*(total.value() for total in totals))
        batch = [reduce_sum(raw.Mul(*_same_rank(_floats(x), weights))) for x in sums.values()]
        results = value, formula(*(total.assign_add(x) for total, x in zip(totals, batch)))
    for names, result in zip(collections, results):
        graphs.add_to_collections(names or (), result)
    return results


def _floats(x: Any) -> Any:
    return cast(convert_to_tensor(x), dtypes.float32)


def _same_rank(x: Any, y: Any) -> tuple[Any, Any]:
    """Drops a last axis that only one of the two has, unless the other is a scalar."""
    if not x.ndim or not y.ndim or x.ndim == y.ndim:
        return x, y
    if abs(x.ndim - y.ndim) > 1:
        raise ValueError(f"The shapes {x.shape} and {y.shape} do not match")
    return (raw.Squeeze(x, axis=[-1]), y) if x.ndim > y.ndim else (x, raw.Squeeze(y, axis=[-1]))


def _mean_parts(values: Any) -> dict[str, Any]:
    return {"total": values, "count": raw.OnesLike(_floats(values))}


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The weighted mean."""
    return _streamed(
        name or "mean", _mean_parts(values), weights, raw.DivNoNan, (metrics_collections, updates_collections)
    )


def _comparing(default_name: str, parts: Callable[[Any, Any], Any], formula: Callable[..., Any]) -> Callable[..., Any]:
    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> tuple[Any, Any]:
        """A weighted comparison of predictions with labels."""
        labels, predictions = _same_rank(convert_to_tensor(labels), convert_to_tensor(predictions))
        predictions.shape.assert_is_compatible_with(labels.shape)
        collections = metrics_collections, updates_collections
        return _streamed(name or default_name, parts(labels, predictions), weights, formula, collections)

    return metric


def _outcomes(*names: str) -> Callable[[Any, Any], dict[str, Any]]:
    def parts(labels: Any, predictions: Any) -> dict[str, Any]:
        real, said = cast(labels, dtypes.bool), cast(predictions, dtypes.bool)
        cases = {"true_positives": real & said, "false_positives": ~real & said}
        cases |= {"true_negatives": ~real & ~said, "false_negatives": real & ~said}
        return {name: cases[name] for name in names}

    return parts


def _share(hits: Any, misses: Any) -> Any:
    return raw.DivNoNan(hits, hits + misses)


def _squared_errors(labels: Any, predictions: Any) -> dict[str, Any]:
    return _mean_parts(raw.SquaredDifference(predictions, labels))


accuracy = _comparing("accuracy", lambda x, y: _mean_parts(raw.Equal(x, cast(y, x.dtype))), raw.DivNoNan)
mean_absolute_error = _comparing("mean_absolute_error", lambda x, y: _mean_parts(abs(y - x)), raw.DivNoNan)
mean_squared_error = _comparing("mean_squared_error", _squared_errors, raw.DivNoNan)
root_mean_squared_error = _comparing(
    "root_mean_squared_error", _squared_errors, lambda *sums: raw.Sqrt(raw.DivNoNan(*sums))
)
precision = _comparing("precision", _outcomes("true_positives", "false_positives"), _share)
recall = _comparing("recall", _outcomes("true_positives", "false_negatives"), _share)
true_positives, false_positives, true_negatives, false_negatives = (
    _comparing(name, _outcomes(name), raw.Identity)
    for name in ("true_positives", "false_positives", "true_negatives", "false_negatives")
)
