"""tf.nn: losses."""

import math
from typing import Any

from headrace.api import arithmetic, creation
from headrace.core import errors
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops import losses, normalization  # noqa: F401


def l2_loss(t: Any, name: str | None = None) -> Any:
    """Half the sum of the squares."""
    return raw.L2Loss(t, name=name)


def _alike(labels: Any, logits: Any) -> tuple[Any, Any]:
    logits, labels = convert_to_tensor(logits), convert_to_tensor(labels)
    if not labels.shape.is_compatible_with(logits.shape):
        raise ValueError(f"logits {logits.shape} and labels {labels.shape} must have the same shape")
    return labels, logits


def sigmoid_cross_entropy_with_logits(labels: Any = None, logits: Any = None, name: str | None = None) -> Any:
    """The cross-entropy of each label against the sigmoid of its logit."""
    labels, logits = _alike(labels, logits)
    positive = logits >= 0  # a select, since abs and relu have the wrong slope at zero
    return (
        raw.SelectV2(positive, logits, 0)
        - logits * labels
        + raw.Log1p(raw.Exp(raw.SelectV2(positive, -logits, logits)))
    )


def weighted_cross_entropy_with_logits(labels: Any, logits: Any, pos_weight: Any, name: str | None = None) -> Any:
    """Sigmoid cross-entropy in which the positive part counts `pos_weight` times."""
    labels, logits = _alike(labels, logits)
    return raw.AddV2((1 - labels) * logits, (1 + (pos_weight - 1) * labels) * raw.Softplus(-logits), name=name)


def log_poisson_loss(targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None) -> Any:
    """The negative log-likelihood of counts; in full, with Stirling's approximation of log(targets!)."""
    targets, log_rate = _alike(targets, log_input)
    loss = raw.Exp(log_rate) - log_rate * targets
    if not compute_full_loss:
        return loss
    small = (targets >= 0) & (targets <= 1)
    counts = raw.SelectV2(small, 1, targets)
    return loss + raw.SelectV2(small, 0, counts * raw.Log(counts) - counts + 0.5 * raw.Log(2 * math.pi * counts))


def _rows(x: Any) -> Any:
    shape = creation.shape(x)
    return x if x.ndim == 2 else raw.Reshape(x, [raw.Prod(shape[:-1], 0), shape[-1]])


def softmax_cross_entropy_with_logits(labels: Any, logits: Any, axis: int = -1, name: str | None = None) -> Any:
    """The cross-entropy of distributions of labels against the softmax of the logits."""
    logits = convert_to_tensor(logits)
    labels = arithmetic.cast(convert_to_tensor(labels), logits.dtype)
    if axis != -1:
        order = [n for n in range(logits.ndim) if n != axis % logits.ndim] + [axis]
        logits, labels = raw.Transpose(logits, order), raw.Transpose(labels, order)
    return raw.Reshape(
        raw.SoftmaxCrossEntropyWithLogits(_rows(logits), _rows(labels), name=name)[0], creation.shape(logits)[:-1]
    )


def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Any:
    """The cross-entropy of class numbers against the softmax of the logits."""
    logits, labels = convert_to_tensor(logits), convert_to_tensor(labels)
    if logits.ndim == 0 or not labels.shape.is_compatible_with(logits.shape[:-1]):
        raise ValueError(
            errors.describe(
                f"labels {labels.shape} must have the shape of logits {logits.shape} without its last axis",
                errors.user_site(),
            )
        )
    flat = labels if labels.ndim == 1 else raw.Reshape(labels, [-1])
    loss = raw.SparseSoftmaxCrossEntropyWithLogits(_rows(logits), flat, name=name)[0]
    return loss if labels.ndim == 1 else raw.Reshape(loss, creation.shape(labels))
