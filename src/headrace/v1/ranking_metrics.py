"""Streaming metrics of scores: at thresholds, and among the top k classes."""

from collections.abc import Callable
from typing import Any

from headrace.api import scopes, shaping
from headrace.api.arithmetic import cast
from headrace.api.reductions import reduce_all, reduce_any, reduce_sum
from headrace.api.sparse.tensor import SparseTensor, convert_to_tensor_or_sparse_tensor, to_dense
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.v1.metrics import outcomes, paired, streamed, weighted

_TINY, _CURVE_TINY = 1e-7, 1e-6
TP, FN, TN, FP = "true_positives", "false_negatives", "true_negatives", "false_positives"
_CASES = TP, FN, TN, FP
Pair = tuple[Any, Any]


def _counts(labels: Any, predictions: Any, thresholds: Any, weights: Any, cases: Any = _CASES) -> dict[str, Any]:
    """For each case, its weight at each threshold."""
    labels, scores = paired(labels, cast(convert_to_tensor(predictions), dtypes.float32))
    check = raw.Assert(reduce_all((scores >= 0) & (scores <= 1)), ["The predictions must be from 0 to 1"])
    with scopes.control_dependencies([check]):
        said = raw.Reshape(scores, [1, -1]) > convert_to_tensor([[float(x)] for x in thresholds])
    amounts = raw.Reshape(weighted(raw.OnesLike(scores), weights), [1, -1])
    found = outcomes(raw.Reshape(cast(labels, dtypes.bool), [1, -1]), said)
    return {case: reduce_sum(cast(found[case], dtypes.float32) * amounts, 1) for case in cases}


def _at_thresholds(default_name: str, formula: Callable[..., Any], *cases: str) -> Callable[..., Pair]:
    def metric(
        labels: Any,
        predictions: Any,
        thresholds: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Pair:
        """A vector with the metric's value when predictions above each threshold count as true."""
        counts = _counts(labels, predictions, thresholds, weights, cases)
        return streamed(name or default_name, counts, formula, metrics_collections, updates_collections)

    return metric


def _share(hits: Any, misses: Any) -> Any:
    return hits / (hits + misses + _TINY)


(
    true_positives_at_thresholds,
    false_negatives_at_thresholds,
    true_negatives_at_thresholds,
    false_positives_at_thresholds,
) = (_at_thresholds(case, raw.Identity, case) for case in _CASES)
precision_at_thresholds = _at_thresholds("precision_at_thresholds", _share, TP, FP)
recall_at_thresholds = _at_thresholds("recall_at_thresholds", _share, TP, FN)


def _spread(count: int, inner: Any = None) -> list[float]:
    inner = [step / (count - 1) for step in range(1, count - 1)] if inner is None else sorted(inner)
    return [-_TINY, *inner, 1 + _TINY]


def _interpolated_area(tp: Any, fn: Any, fp: Any) -> Any:
    """Under precision over recall, with the counts linear between thresholds (Davis and Goadrich, 2006)."""
    said = tp + fp
    gained = tp[:-1] - tp[1:]
    slope = raw.DivNoNan(gained, said[:-1] - said[1:])
    ratio = raw.SelectV2(said[1:] > 0, raw.DivNoNan(said[:-1], said[1:]), 1.0)
    return reduce_sum(raw.DivNoNan(slope * (gained + (tp[1:] - slope * said[1:]) * raw.Log(ratio)), tp[1:] + fn[1:]))


def auc(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: str | None = None,
    summation_method: str = "trapezoidal",
    thresholds: Any = None,
) -> Pair:
    """The area under the "ROC" or "PR" curve, as a Riemann sum over thresholds."""
    heights = dict.fromkeys(("trapezoidal", "careful_interpolation"), lambda left, right: (left + right) / 2)
    heights |= {"minoring": raw.Minimum, "majoring": raw.Maximum}
    if curve not in ("ROC", "PR") or summation_method not in heights:
        raise ValueError(f"curve must be ROC or PR, and summation_method one of {', '.join(heights)}")

    def area(tp: Any, fn: Any, tn: Any, fp: Any) -> Any:
        if (curve, summation_method) == ("PR", "careful_interpolation"):
            return _interpolated_area(tp, fn, fp)
        recall, precision = ((tp + _CURVE_TINY) / (tp + misses + _CURVE_TINY) for misses in (fn, fp))
        x, y = (fp / (fp + tn + _CURVE_TINY), recall) if curve == "ROC" else (recall, precision)
        return reduce_sum((x[:-1] - x[1:]) * heights[summation_method](y[:-1], y[1:]))

    counts = _counts(labels, predictions, _spread(num_thresholds, thresholds), weights)
    return streamed(name or "auc", counts, area, metrics_collections, updates_collections)


def _need_share(value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"A sensitivity or specificity must be from 0 to 1, not {value}")


def sensitivity_at_specificity(
    labels: Any,
    predictions: Any,
    specificity: float,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Pair:
    """The recall at the lowest of the thresholds whose specificity is nearest to the given one."""
    _need_share(specificity)

    def best(tp: Any, fn: Any, tn: Any, fp: Any) -> Any:
        return _share(tp, fn)[raw.ArgMin(abs(_share(tn, fp) - specificity), 0)]

    counts = _counts(labels, predictions, _spread(num_thresholds), weights)
    return streamed(name or "sensitivity_at_specificity", counts, best, metrics_collections, updates_collections)


def specificity_at_sensitivity(
    labels: Any,
    predictions: Any,
    sensitivity: float,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Pair:
    """The specificity at the highest of the thresholds whose recall is nearest to the given one."""
    _need_share(sensitivity)

    def best(tp: Any, fn: Any, tn: Any, fp: Any) -> Any:
        return _share(tn, fp)[::-1][raw.ArgMin(abs(_share(tp, fn) - sensitivity)[::-1], 0)]

    counts = _counts(labels, predictions, [*_spread(num_thresholds)[:-1], 1 - _TINY], weights)
    return streamed(name or "specificity_at_sensitivity", counts, best, metrics_collections, updates_collections)


def _among(x: Any, y: Any) -> Any:
    """For each pair of an element of `x` and one of `y` in the same row, whether they are equal."""
    return raw.Equal(x[..., :, None], y[..., None, :])


def _first_uses(ids: Any) -> Any:
    places = raw.Range(0, raw.Shape(ids)[-1], 1)
    return ~reduce_any(_among(ids, ids) & (places[:, None] > places), -1)


def _label_sets(labels: Any, top: Any) -> Pair:
    """The labels of each row as a padded matrix, and which of its entries count."""
    labels = convert_to_tensor_or_sparse_tensor(labels)
    if isinstance(labels, SparseTensor):
        present = to_dense(labels.with_values(raw.OnesLike(labels.values))) > 0
        labels = to_dense(labels, -1)
    else:
        present = raw.Fill(raw.Shape(labels), True)
    shape = shaping.concat([raw.Shape(top)[:-1], [-1]], 0)
    return cast(raw.Reshape(labels, shape), dtypes.int64), raw.Reshape(present, shape)


def _row_sums(flags: Any) -> Any:
    return reduce_sum(cast(flags, dtypes.float64), -1)


def _total(rows: Any, weights: Any) -> Any:
    return raw.Reshape(reduce_sum(weighted(rows, weights, dtypes.float64)), [])


def _of_top_classes(kind: str) -> tuple[Callable[..., Pair], Callable[..., Pair]]:
    def at_top_k(
        labels: Any,
        predictions_idx: Any,
        k: int | None = None,
        class_id: int | None = None,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Pair:
        """Compares the set of labels of each row with that of its predicted classes; NaN while there is none."""
        top = cast(convert_to_tensor(predictions_idx), dtypes.int64)
        labels, present = _label_sets(labels, top)
        own, other, counted, usable = (
            (top, labels, True, present[..., None, :]) if kind == "precision" else (labels, top, present, True)
        )
        counted = _first_uses(own) & counted & (True if class_id is None else raw.Equal(own, class_id))
        found = reduce_any(_among(own, other) & usable, -1)
        suffix = f"_at_{'k' if k is None else k}" + ("" if class_id is None else f"_class{class_id}")
        misses = "false_positive" if kind == "precision" else "false_negative"
        parts = {f"true_positive{suffix}": counted & found, f"{misses}{suffix}": counted & ~found}
        sums = {part: _total(_row_sums(flags), weights) for part, flags in parts.items()}
        return streamed(name or kind + suffix, sums, lambda x, y: x / (x + y), metrics_collections, updates_collections)

    def at_k(
        labels: Any,
        predictions: Any,
        k: int,
        class_id: int | None = None,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Pair:
        """Compares the set of labels of each row with its k classes of highest score."""
        top = raw.TopKV2(predictions, k)[1]
        return at_top_k(labels, top, k, class_id, weights, metrics_collections, updates_collections, name)

    return at_top_k, at_k


precision_at_top_k, precision_at_k = _of_top_classes("precision")
recall_at_top_k, recall_at_k = _of_top_classes("recall")


def average_precision_at_k(
    labels: Any,
    predictions: Any,
    k: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Pair:
    """The mean over rows of the precision at each of the top k ranks that holds a label."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    top = cast(raw.TopKV2(predictions, k)[1], dtypes.int64)
    dense = not hasattr(labels, "dense_shape")
    labels, present = _label_sets(labels, top)
    in_range = (labels >= 0) & (labels < raw.Shape(predictions, out_type=dtypes.int64)[-1])
    hits = cast(reduce_any(_among(top, labels), -1), dtypes.float64)
    precisions = raw.Cumsum(hits, -1) / convert_to_tensor(list(range(1, k + 1)), dtypes.float64)
    relevant = _row_sums(in_range if dense else present & _first_uses(labels))
    rows = reduce_sum(hits * precisions, -1) / raw.Minimum(relevant, k)
    sums = {"max": _total(raw.OnesLike(rows), weights), "total": _total(rows, weights)}
    collections = metrics_collections, updates_collections
    return streamed(name or f"average_precision_at_{k}", sums, lambda n, total: raw.DivNoNan(total, n), *collections)
