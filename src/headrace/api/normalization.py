"""tf.nn: moments and normalisation."""

from typing import Any

from headrace.api import arithmetic, creation, indexing
from headrace.api.reductions import reduce_mean, reduce_sum
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw


def moments(x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None) -> tuple[Any, Any]:
    """The mean and the variance over some axes."""
    x = convert_to_tensor(x)
    wide = arithmetic.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x
    mean = reduce_mean(wide, axes, True)
    variance = reduce_mean(raw.SquaredDifference(wide, raw.StopGradient(mean)), axes, keepdims)
    return arithmetic.cast(mean if keepdims else reduce_sum(mean, axes), x.dtype), arithmetic.cast(variance, x.dtype)


def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Any:
    """scale * (x - mean) / sqrt(variance + variance_epsilon) + offset."""
    x = convert_to_tensor(x)
    factor = raw.Rsqrt(convert_to_tensor(variance) + variance_epsilon)
    factor = factor if scale is None else factor * scale
    shift = -(factor * mean) if offset is None else raw.Sub(offset, factor * mean)
    return raw.AddV2(x * arithmetic.cast(factor, x.dtype), arithmetic.cast(shift, x.dtype), name=name)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Any, Any]:
    """The mean and the variance over some axes, counting each element by its weight."""
    x = convert_to_tensor(x)
    wide = arithmetic.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x
    weights = arithmetic.cast(frequency_weights, wide.dtype) + raw.ZerosLike(wide)

    def average(values: Any) -> Any:
        return raw.DivNoNan(reduce_sum(weights * values, axes, True), reduce_sum(weights, axes, True))

    mean = average(wide)
    found = mean, average(raw.SquaredDifference(wide, mean))
    mean, variance = (arithmetic.cast(t if keepdims else reduce_sum(t, axes), x.dtype) for t in found)
    return mean, variance


def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Any, ...]:
    """The count, the sum and the sum of squares of `x - shift` over some axes, and the shift."""
    x, axes = convert_to_tensor(x), sorted(set(axes))
    count = raw.Prod(arithmetic.cast(indexing.gather(creation.shape(x), axes % creation.rank(x)), x.dtype), 0)
    if shift is not None:
        shift = convert_to_tensor(shift, x.dtype)
        x = x - shift
    return count, reduce_sum(x, axes, keepdims), reduce_sum(raw.Square(x), axes, keepdims), shift


def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Any, Any]:
    """The mean and the variance from the results of sufficient_statistics."""
    share = raw.Reciprocal(counts)
    mean = share * mean_ss
    return mean if shift is None else mean + shift, share * variance_ss - raw.Square(mean)


def batch_norm_with_global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: Any,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Any:
    """An older spelling of batch_normalization."""
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Any, ...]:
    """Normalises each channel. Also gives the running mean and variance."""
    if (mean is None or variance is None) and (not is_training or exponential_avg_factor != 1):
        raise ValueError("mean and variance are needed unless is_training is true and exponential_avg_factor is 1")
    moments = [convert_to_tensor([] if given is None else given, dtypes.float32) for given in (mean, variance)]
    attrs = {"epsilon": epsilon, "exponential_avg_factor": exponential_avg_factor, "is_training": is_training}
    return tuple(raw.FusedBatchNormV3(x, scale, offset, *moments, data_format=data_format, name=name, **attrs)[:3])


def local_response_normalization(
    input: Any, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5, name: str | None = None
) -> Any:
    """Divides by (bias + alpha * the sum of squares of nearby channels) ** beta."""
    return raw.LRN(input, depth_radius=depth_radius, bias=float(bias), alpha=float(alpha), beta=float(beta), name=name)
