"""Scaling losses so that the sum over the replicas is the loss of the whole batch."""

from typing import Any

from headrace.api import creation, debugging
from headrace.api.arithmetic import cast
from headrace.api.reductions import reduce_sum
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.distribute import places, strategy


def _replicas() -> int:
    if places.has_strategy() and places.in_cross_replica_context():
        raise RuntimeError("Losses must be scaled inside Strategy.run, not in a cross-replica context")
    return strategy.get_strategy().num_replicas_in_sync


def compute_average_loss(per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None) -> Any:
    """The sum of the weighted losses over the batch size of all replicas together."""
    losses = convert_to_tensor(per_example_loss)
    if losses.ndim == 0:
        raise ValueError("per_example_loss must have a batch axis, but is a scalar")
    if sample_weight is not None:
        weights = cast(sample_weight, losses.dtype)
        if weights.ndim and losses.ndim and abs(weights.ndim - losses.ndim) == 1:
            weights = weights[..., None] if weights.ndim < losses.ndim else raw.Squeeze(weights, axis=[-1])
        losses = losses * weights
    size = convert_to_tensor(
        creation.shape(losses)[0] * _replicas() if global_batch_size is None else global_batch_size
    )
    if not size.dtype.is_integer:
        raise TypeError(f"global_batch_size must be an integer, not {size.dtype.name}")
    size.shape.assert_has_rank(0)
    debugging.assert_greater_equal(size, raw.ZerosLike(size), message="global_batch_size must not be negative")
    return raw.DivNoNan(reduce_sum(losses), cast(size, losses.dtype))


def scale_regularization_loss(regularization_loss: Any) -> Any:
    """The sum of the losses over the number of replicas."""
    return reduce_sum(regularization_loss) / _replicas()
