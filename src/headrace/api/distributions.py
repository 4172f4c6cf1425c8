"""tf.random: distributions with parameters, and permutations."""

from typing import Any

from headrace.api import shaping
from headrace.api.creation import as_shape_tensor
from headrace.api.random import draw, generator_of
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops import distributions, permutations  # noqa: F401

_FIRST_SEED = 498247692  # with which TensorFlow's graphs complete a seed of two


def _index_type(dtype: Any) -> Any:
    if dtypes.as_dtype(dtype or dtypes.int64) not in dtypes.INDICES:
        raise ValueError(f"dtype must be int32 or int64, not {dtype}")
    return dtype


def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: int | None = None, name: str | None = None
) -> Any:
    """`num_samples` class numbers for each row of unnormalised log-probabilities."""
    return draw(raw.Multinomial, seed, logits, num_samples, output_dtype=_index_type(dtype), name=name)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """Like categorical, but a function of `seed`."""
    return raw.StatelessMultinomial(logits, num_samples, seed, output_dtype=_index_type(dtype), name=name)


def _gamma_parameters(alpha: Any, beta: Any, dtype: Any) -> tuple[Any, Any]:
    beta = convert_to_tensor(1 if beta is None else beta, dtype)
    return convert_to_tensor(alpha, dtype) + raw.ZerosLike(beta), beta


def _positive(values: Any, name: str | None) -> Any:
    import ml_dtypes

    return raw.Maximum(values, float(ml_dtypes.finfo(values.dtype.numpy).tiny), name=name)


def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """`shape` draws from each gamma distribution of concentration `alpha` and rate `beta`."""
    alpha, beta = _gamma_parameters(alpha, beta, dtype)
    return _positive(draw(raw.RandomGamma, seed, as_shape_tensor(shape), alpha) / beta, name)


def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Gamma values that are a function of `seed`. `shape` ends with that of the parameters."""
    alpha, beta = _gamma_parameters(alpha, beta, dtype)
    return _positive(
        raw.StatelessRandomGammaV3(as_shape_tensor(shape), *generator_of(seed, "philox"), alpha) / beta, name
    )


def poisson(shape: Any, lam: Any, dtype: Any = dtypes.float32, seed: int | None = None, name: str | None = None) -> Any:
    """`shape` counts for each rate in `lam`."""
    return draw(raw.RandomPoissonV2, seed, as_shape_tensor(shape), lam, dtype=dtype, name=name)


def stateless_poisson(shape: Any, seed: Any, lam: Any, dtype: Any = dtypes.int32, name: str | None = None) -> Any:
    """Poisson counts that are a function of `seed`. `shape` ends with that of `lam`."""
    return raw.StatelessRandomPoisson(as_shape_tensor(shape), seed, lam, dtype=dtype, name=name)


def stateless_binomial(
    shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = dtypes.int32, name: str | None = None
) -> Any:
    """Successes in `counts` trials, as a function of `seed`. `shape` ends with that of the parameters."""
    probs = convert_to_tensor(probs, dtype_hint=dtypes.float32)
    counts = convert_to_tensor(counts, dtype_hint=probs.dtype)
    return raw.StatelessRandomBinomial(as_shape_tensor(shape), seed, counts, probs, dtype=output_dtype, name=name)


def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: str | None = None,
) -> Any:
    """Normal values between bounds, as a function of `seed`."""
    return raw.StatelessParameterizedTruncatedNormal(
        as_shape_tensor(shape), seed, means, stddevs, minvals, maxvals, name=name
    )


def random_index_shuffle(index: Any, seed: Any, max_index: Any, rounds: int = 4, name: str | None = None) -> Any:
    """Where a permutation of [0, max_index], chosen by three integers, sends `index`."""
    return raw.RandomIndexShuffle(index, seed, max_index, rounds=rounds, name=name)


def index_shuffle(index: Any, seed: Any, max_index: Any) -> Any:
    """Where a permutation of [0, max_index], chosen by two integers, sends `index`."""
    seed = convert_to_tensor(seed)
    return random_index_shuffle(
        index, shaping.pad(seed, [[0, 0]] * (seed.ndim - 1) + [[1, 0]], constant_values=_FIRST_SEED), max_index
    )
