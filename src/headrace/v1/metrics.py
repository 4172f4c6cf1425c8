"""Streaming metrics. Each gives its value so far, and the value after counting one more batch."""

from collections.abc import Callable
from typing import Any

from headrace.api.arithmetic import cast
from headrace.api.creation import zeros
from headrace.api.reductions import reduce_sum
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.variables import Variable


def streamed(name: str, batch: dict[str, Any], formula: Callable[..., Any], *collections: Any) -> tuple[Any, Any]:
    """`formula` of running sums, without and with this batch. The sums are local variables."""
    if not graphs.building():
        raise RuntimeError("The metrics of tf.compat.v1 need a graph and a session; use tf.keras.metrics")
    with graphs.name_scope(name):
        keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
        totals = [Variable(zeros(x.shape, x.dtype), False, keys, name=part) for part, x in batch.items()]
        value = formula(*(total.value() for total in totals))
        results = value, formula(*(total.assign_add(x) for total, x in zip(totals, batch.values())))
    for names, result in zip(collections, results):
        graphs.add_to_collections(names or (), result)
    return results


def weighted(x: Any, weights: Any, dtype: Any = dtypes.float32) -> Any:
    x = cast(convert_to_tensor(x), dtype)
    return x if weights is None else raw.Mul(*same_rank(x, cast(convert_to_tensor(weights, dtype_hint=dtype), dtype)))


def _streamed(
    name: str, parts: dict[str, Any], weights: Any, formula: Callable[..., Any], collections: Any
) -> tuple[Any, Any]:
    sums = {part: raw.Reshape(reduce_sum(weighted(x, weights)), []) for part, x in parts.items()}
    return streamed(name, sums, formula, *collections)


def _floats(x: Any) -> Any:
    return cast(convert_to_tensor(x), dtypes.float32)


def same_rank(x: Any, y: Any) -> tuple[Any, Any]:
    """Drops a last axis that only one of the two has, unless the other is a scalar."""
    if not x.ndim or not y.ndim or x.ndim == y.ndim:
        return x, y
    if abs(x.ndim - y.ndim) > 1:
        raise ValueError(f"The shapes {x.shape} and {y.shape} do not match")
    return (raw.Squeeze(x, axis=[-1]), y) if x.ndim > y.ndim else (x, raw.Squeeze(y, axis=[-1]))


def paired(labels: Any, predictions: Any) -> tuple[Any, Any]:
    labels, predictions = same_rank(convert_to_tensor(labels), convert_to_tensor(predictions))
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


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
        labels, predictions = paired(labels, predictions)
        collections = metrics_collections, updates_collections
        return _streamed(name or default_name, parts(labels, predictions), weights, formula, collections)

    return metric


def outcomes(real: Any, said: Any) -> dict[str, Any]:
    cases = {"true_positives": real & said, "false_negatives": real & ~said}
    return cases | {"true_negatives": ~real & ~said, "false_positives": ~real & said}


def _outcomes(*names: str) -> Callable[[Any, Any], dict[str, Any]]:
    def parts(labels: Any, predictions: Any) -> dict[str, Any]:
        cases = outcomes(cast(labels, dtypes.bool), cast(predictions, dtypes.bool))
        return {f"{name}/count" if len(names) > 1 else "count": cases[name] for name in names}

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


def mean_tensor(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The weighted mean of each element."""
    sums = {f"{part}_tensor": weighted(x, weights) for part, x in _mean_parts(values).items()}
    return streamed(name or "mean", sums, raw.DivNoNan, metrics_collections, updates_collections)


def percentage_below(
    values: Any,
    threshold: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The share of the values that are less than `threshold`."""
    rest = metrics_collections, updates_collections, name or "percentage_below_threshold"
    return mean(raw.Less(values, threshold), weights, *rest)


def mean_relative_error(
    labels: Any,
    predictions: Any,
    normalizer: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The mean of the absolute errors over `normalizer`, taken as zero where that is."""
    errors = raw.DivNoNan(*paired(abs(raw.Sub(*paired(labels, predictions))), normalizer))
    return mean(errors, weights, metrics_collections, updates_collections, name or "mean_relative_error")


def mean_cosine_distance(
    labels: Any,
    predictions: Any,
    dim: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """One less the mean product of unit vectors along an axis."""
    parts = _mean_parts(reduce_sum(raw.Mul(*paired(labels, predictions)), dim, keepdims=True))
    collections = metrics_collections, updates_collections
    return _streamed(name or "mean_cosine_distance", parts, weights, lambda *x: 1 - raw.DivNoNan(*x), collections)


def _by_class(labels: Any, predictions: Any, weights: Any, dtype: Any) -> list[Any]:
    """The labels, predictions and weights as vectors."""
    labels, predictions = (raw.Reshape(cast(convert_to_tensor(x), dtypes.int64), [-1]) for x in (labels, predictions))
    if weights is not None and convert_to_tensor(weights).ndim:
        weights = raw.Reshape(weights, [-1])
    return [labels, predictions, weighted(raw.OnesLike(labels), weights, dtype)]


def mean_iou(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The mean over the classes that occur of intersection over union. The update gives the confusion matrix."""
    *classes, amounts = _by_class(labels, predictions, weights, dtypes.float64)
    counts = raw.ScatterNd(raw.Pack(classes, axis=1), amounts, convert_to_tensor([num_classes] * 2, dtypes.int64))
    matrix, update = streamed(
        name or "mean_iou", {"total_confusion_matrix": counts}, raw.Identity, (), updates_collections
    )
    matrix = _floats(matrix)
    both = raw.DiagPart(matrix)
    either = reduce_sum(matrix, 0) + reduce_sum(matrix, 1) - both
    value = raw.DivNoNan(reduce_sum(raw.DivNoNan(both, either)), reduce_sum(_floats(raw.NotEqual(either, 0.0))))
    graphs.add_to_collections(metrics_collections or (), value)
    return value, update


def mean_per_class_accuracy(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The mean of the classes' accuracies. The update gives the accuracy of each."""
    labels, predictions, amounts = _by_class(labels, predictions, weights, dtypes.float32)
    parts = {"total": amounts, "count": amounts * _floats(raw.Equal(labels, predictions))}
    sums = {part: raw.UnsortedSegmentSum(x, labels, num_classes) for part, x in parts.items()}
    each, update = streamed(
        name or "mean_accuracy", sums, lambda n, hits: raw.DivNoNan(hits, n), (), updates_collections
    )
    graphs.add_to_collections(metrics_collections or (), value := raw.Mean(each, 0))
    return value, update
