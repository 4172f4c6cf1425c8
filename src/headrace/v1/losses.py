"""Weighted losses, which gather in a collection of the graph."""

from collections.abc import Callable
from typing import Any

from headrace.api.arithmetic import cast
from headrace.api.losses import sigmoid_cross_entropy_with_logits as sigmoid_entropy
from headrace.api.losses import sparse_softmax_cross_entropy_with_logits as sparse_entropy
from headrace.api.reductions import reduce_sum
from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.operations import softmax_cross_entropy_with_logits


class Reduction:
    """What the sum of the weighted losses is divided by; with NONE they are not summed."""

    NONE, SUM, MEAN = "none", "weighted_sum", "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        return cls.NONE, cls.SUM, cls.MEAN, cls.SUM_OVER_BATCH_SIZE, *[cls.SUM_BY_NONZERO_WEIGHTS] * 2

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in cls.all():
            raise ValueError(f"There is no reduction {key!r}")


_USUAL = Reduction.SUM_BY_NONZERO_WEIGHTS


def add_loss(loss: Any, loss_collection: Any = GraphKeys.LOSSES) -> None:
    """Adds a loss to a collection, unless ops run eagerly."""
    if loss_collection and state.graph is not None:
        graphs.add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: Any = GraphKeys.LOSSES) -> list[Any]:
    """The losses that have been added."""
    return graphs.get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Any]:
    """The losses of the variables' regularizers."""
    return get_losses(scope, GraphKeys.REGULARIZATION_LOSSES)


def get_regularization_loss(scope: str | None = None, name: str = "total_regularization_loss") -> Any:
    """The sum of the losses of the variables' regularizers."""
    return raw.AddN(get_regularization_losses(scope) or [0.0], name=name)


def get_total_loss(add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None) -> Any:
    """The sum of all losses."""
    return raw.AddN(
        get_losses(scope) + (get_regularization_losses(scope) if add_regularization_losses else []), name=name
    )


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Any:
    """Weights the losses, reduces them, and adds the result to a collection."""
    Reduction.validate(reduction)
    losses, weights = convert_to_tensor(losses), cast(convert_to_tensor(weights), dtypes.float32)
    if weights.ndim and losses.ndim is not None and weights.ndim != losses.ndim:
        raise ValueError(f"weights must be a scalar or have the rank of the losses {losses.shape}, not {weights.shape}")
    with graphs.name_scope(scope, "weighted_loss"):
        weights = raw.BroadcastTo(weights, raw.Shape(losses))
        loss = cast(losses, dtypes.float32) * weights
        if reduction != Reduction.NONE:
            loss = reduce_sum(loss)
        if reduction not in (Reduction.NONE, Reduction.SUM):
            counted = raw.Size(losses) if reduction == Reduction.SUM_OVER_BATCH_SIZE else weights
            counted = raw.NotEqual(counted, 0.0) if reduction == _USUAL else counted
            loss = raw.DivNoNan(loss, reduce_sum(cast(counted, dtypes.float32)))
        loss = raw.Identity(cast(loss, losses.dtype), name="value")
    add_loss(loss, loss_collection)
    return loss


def _floats(labels: Any, predictions: Any, dtype: Any = dtypes.float32) -> tuple[Any, Any]:
    predictions = convert_to_tensor(predictions)
    labels, predictions = (cast(convert_to_tensor(x), dtype or predictions.dtype) for x in (labels, predictions))
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def _of_differences(measure: Callable[[Any], Any], name: str) -> Callable[..., Any]:
    def loss(
        labels: Any,
        predictions: Any,
        weights: Any = 1.0,
        scope: str | None = None,
        loss_collection: Any = GraphKeys.LOSSES,
        reduction: str = _USUAL,
    ) -> Any:
        """A weighted loss of the differences between predictions and labels."""
        losses = measure(raw.Sub(*_floats(labels, predictions)))
        return compute_weighted_loss(losses, weights, scope or name, loss_collection, reduction)

    return loss


absolute_difference = _of_differences(abs, "absolute_difference")
mean_squared_error = _of_differences(lambda x: x * x, "mean_squared_error")


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Any:
    """The hinge loss, for labels of 0 and 1."""
    labels, logits = _floats(labels, logits)
    losses = raw.Relu(1 - (2 * labels - 1) * logits)
    return compute_weighted_loss(losses, weights, scope or "hinge_loss", loss_collection, reduction)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Any:
    """Quadratic in errors up to `delta`, and linear beyond."""
    error = abs(raw.Sub(*_floats(labels, predictions)))
    near = raw.Minimum(error, delta)
    losses = 0.5 * near * near + delta * (error - near)
    return compute_weighted_loss(losses, weights, scope or "huber_loss", loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: Any = 1e-7,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Any:
    """The cross entropy of predicted probabilities."""
    labels, predictions = _floats(labels, predictions)
    losses = -labels * raw.Log(predictions + epsilon) - (1 - labels) * raw.Log(1 - predictions + epsilon)
    return compute_weighted_loss(losses, weights, scope or "log_loss", loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Any:
    """The cross entropy of independent classes."""
    labels, logits = _floats(multi_class_labels, logits, None)
    losses = sigmoid_entropy(labels * (1 - label_smoothing) + 0.5 * label_smoothing, logits)
    return compute_weighted_loss(losses, weights, scope or "sigmoid_cross_entropy", loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Any:
    """The cross entropy of exclusive classes."""
    labels, logits = _floats(onehot_labels, logits, None)
    labels = labels * (1 - label_smoothing) + label_smoothing / cast(raw.Shape(labels)[-1], logits.dtype)
    losses = softmax_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(losses, weights, scope or "softmax_cross_entropy", loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Any:
    """The cross entropy of exclusive classes, given by number."""
    labels, logits, weights = map(convert_to_tensor, (labels, logits, weights))
    labels, weights = (raw.Squeeze(x, axis=[-1]) if x.ndim and x.ndim == logits.ndim else x for x in (labels, weights))
    losses = sparse_entropy(labels, logits)
    return compute_weighted_loss(losses, weights, scope or "sparse_softmax_cross_entropy", loss_collection, reduction)


def cosine_distance(
    labels: Any,
    predictions: Any,
    axis: Any = None,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = _USUAL,
    dim: Any = None,
) -> Any:
    """One less the product of unit vectors along an axis."""
    if (axis is None) == (dim is None):
        raise ValueError("Give the axis, under one of its two names")
    losses = 1 - reduce_sum(raw.Mul(*_floats(labels, predictions)), dim if axis is None else axis, keepdims=True)
    return compute_weighted_loss(losses, weights, scope or "cosine_distance_loss", loss_collection, reduction)


def mean_pairwise_squared_error(
    labels: Any, predictions: Any, weights: Any = 1.0, scope: str | None = None, loss_collection: Any = GraphKeys.LOSSES
) -> Any:
    """The sum over the batch of the mean squared difference between the errors of any two elements of a sample."""
    with graphs.name_scope(scope, "mean_pairwise_squared_error"):
        errors = raw.Sub(*_floats(labels, predictions))
        weights = cast(convert_to_tensor(weights), dtypes.float32)
        present = raw.BroadcastTo(cast(raw.NotEqual(weights, 0.0), dtypes.float32), raw.Shape(errors))
        axes = raw.Range(1, raw.Rank(errors), 1)
        count, total, squares = (reduce_sum(x, axes, keepdims=True) for x in (present, errors, errors * errors))
        spread = raw.DivNoNan(squares - raw.DivNoNan(total * total, count), raw.Maximum(count - 1, 0.0))
        loss = reduce_sum(2 * spread * weights, name="value")
    add_loss(loss, loss_collection)
    return loss
