"""tf.nn: activations and dropout."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from headrace.api import arithmetic, creation, indexing, random, reductions, shaping
from headrace.api.raw_ops import raw_op
from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.ops import activations, isotonic  # noqa: F401


def _activation(op_name: str, doc: str) -> Callable[..., Any]:
    def activation(features: Any, name: str | None = None) -> Any:
        return getattr(raw, op_name)(features, name=name)

    activation.__name__ = activation.__qualname__ = op_name.lower()
    activation.__doc__ = doc
    return activation


relu, relu6 = _activation("Relu", "max(x, 0)."), _activation("Relu6", "min(max(x, 0), 6).")
elu, selu = _activation("Elu", "x, or exp(x) - 1 below zero."), _activation("Selu", "The self-normalising form of elu.")


def crelu(features: Any, axis: int = -1, name: str | None = None) -> Any:
    """relu(x) and relu(-x), joined along an axis."""
    x = convert_to_tensor(features)
    return raw.Relu(shaping.concat([x, -x], axis), name=name)


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Any:
    """x, or alpha * x below zero."""
    x = convert_to_tensor(features)
    x = arithmetic.cast(x, dtypes.float32) if x.dtype.is_integer else x
    return (
        raw.LeakyRelu(x, alpha=float(alpha), name=name)
        if isinstance(alpha, numbers.Real)
        else raw.SelectV2(x > 0, x, x * alpha)
    )


def silu(features: Any, beta: Any = 1.0) -> Any:
    """x * sigmoid(beta * x)."""
    x = convert_to_tensor(features)
    return x * raw.Sigmoid(arithmetic.cast(beta, x.dtype) * x)


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Any:
    """x times the normal distribution's probability of a value below x."""
    x = convert_to_tensor(features)
    if not x.dtype.is_floating:
        raise ValueError(f"gelu needs floats, not {x.dtype.name}")
    if approximate:
        return raw.Mul(0.5 * x, 1 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)), name=name)
    return raw.Mul(0.5 * x, raw.Erfc(x * -math.sqrt(0.5)), name=name)


def _along(function: Callable[..., Any], axis: int | None, *operands: Any, name: str | None = None) -> Any:
    """Applies a function of the last axis to another one."""
    rank = operands[0].ndim
    if axis in (None, -1) or axis == (rank or 0) - 1:
        return function(*operands, name=name)
    if rank is None or not -rank <= axis < rank:
        raise errors.InvalidArgumentError(None, None, f"axis {axis} is out of range for shape {operands[0].shape}")
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return raw.Transpose(function(*[raw.Transpose(x, order) for x in operands]), order, name=name)


def softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Any:
    """exp(logits), scaled to sum to 1 along an axis."""
    return _along(raw.Softmax, axis, convert_to_tensor(logits), name=name)


def log_softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Any:
    """log(softmax(logits)), without underflow."""
    return _along(raw.LogSoftmax, axis, convert_to_tensor(logits), name=name)


def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Any:
    """Adds a vector along the channels."""
    if data_format is not None and not (
        data_format.startswith("NC") or (data_format[0], data_format[-1]) == ("N", "C")
    ):
        raise ValueError(f"data_format must look like 'N...C' or 'NC...', not {data_format!r}")
    return raw.BiasAdd(value, bias, data_format="NCHW" if (data_format or "").startswith("NC") else "NHWC", name=name)


def _dropout(x: Any, rate: Any, noise_shape: Any, uniform: Callable[..., Any]) -> Any:
    x = convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise ValueError(f"Dropout needs floats, not {x.dtype.name}")
    if isinstance(rate, numbers.Real):
        if not 0 <= float(rate) < 1:
            raise ValueError(f"rate must be in [0, 1), not {rate}")
        if rate == 0:
            return x
        kept = x * (1 / (1 - float(rate)))
    else:
        rate = convert_to_tensor(rate, x.dtype)
        rate.shape.assert_has_rank(0)
        kept = x / (1 - rate)
    if isinstance(noise_shape, list | tuple | TensorShape) and len(noise_shape) == x.ndim:
        noise_shape = [creation.shape(x)[axis] if size is None else size for axis, size in enumerate(noise_shape)]
    return raw.SelectV2(
        uniform(shape=creation.shape(x) if noise_shape is None else noise_shape, dtype=x.dtype) >= rate, kept, 0
    )


def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None) -> Any:
    """Sets a random share `rate` of the elements to zero, and scales up the rest."""
    return _dropout(x, rate, noise_shape, lambda shape, dtype: random.uniform(shape, dtype=dtype, seed=seed))


def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: str | None = None
) -> Any:
    """Dropout whose choice follows from `seed` alone."""
    return _dropout(
        x,
        rate,
        noise_shape,
        lambda shape, dtype: random.stateless_uniform(shape, seed, dtype=dtype, alg=rng_alg or "auto_select"),
    )


def general_dropout(
    x: Any, rate: Any, uniform_sampler: Callable[..., Any], noise_shape: Any = None, name: str | None = None
) -> Any:
    """Dropout that draws from `uniform_sampler(shape=..., dtype=...)`."""
    return _dropout(x, rate, noise_shape, uniform_sampler)


def zero_fraction(value: Any, name: str | None = None) -> Any:
    """The share of the elements that are zero."""
    x = convert_to_tensor(value)
    return reductions.reduce_mean(arithmetic.cast(raw.Equal(x, raw.ZerosLike(x)), dtypes.float32), name=name)


def isotonic_regression(inputs: Any, decreasing: bool = True, axis: int = -1) -> Any:
    """The nearest monotonic sequences along an axis, and the number of each element's constant segment."""
    x = convert_to_tensor(inputs)
    exact = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
    dtype = x.dtype if x.dtype.is_floating else exact
    x = indexing._swapped_with_last(arithmetic.cast(x, dtype), axis)
    found = raw_op("IsotonicRegression")(input=x if decreasing else -x, output_dtype=dtype)
    parts = found.output if decreasing else -found.output, found.segments
    return found._make(indexing._swapped_with_last(part, axis) for part in parts)
