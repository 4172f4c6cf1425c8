"""Random draws from categorical, gamma, Poisson, binomial and truncated normal distributions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.sizes import ceil_divide
from headrace.core import dtypes, shapes
from headrace.core.dtypes import FLOATS, INDICES, REALS, DType
from headrace.core.errors import Fault
from headrace.core.registry import REQUIRED, raw
from headrace.ops import random
from headrace.ops.declare import (
    X,
    broadcast_shape,
    dimensions,
    integer,
    need_rank,
    need_shape,
    op,
    unbroadcast,
    where,
)
from headrace.ops.random import GENERATOR, RESERVED_PER_VALUE, STATEFUL
from headrace.runtime.eager import LARGE

_SEEDS = {"seed": 0, "seed2": 0}
_WHOLE_OR_FLOAT = FLOATS | INDICES
_FEW_SAMPLES = 16  # up to here, counting the smaller totals is quicker than bisection
_LARGEST_RATE = 1e18  # counts must fit in int64

# Categories


def _categories_shape(logits: X, count: Any, *_: X, **__: Any) -> Any:
    need_rank(logits, 2, "logits")
    batch, classes = logits.shape or (None, None)
    if classes == 0:
        raise Fault(f"logits {logits.shape} have no classes")
    return dimensions([batch, integer(count, "num_samples")])


def _categories(key: X, counter: X, logits: X, count: Any) -> X:
    """Finds uniform values among the running totals of the probabilities."""
    (batch, classes), logits = logits.shape, a.cast(logits, a.FLOAT64)
    finite = abs(logits) < math.inf
    largest = a.reduce(a.select(finite, logits, -math.inf), "maximum", [1], keepdims=True)
    totals = a.scan(a.select(finite, a.exp(logits - largest), 0), "add", 1)
    targets = random.uniform(key, counter, (batch, count), dtypes.float64) * a.narrow(totals, 1, classes - 1, 1)
    if count <= _FEW_SAMPLES:
        return a.reduce(a.cast(a.expand(totals, 1) <= a.expand(targets, 2), a.INT32), "add", [2])
    flat = a.reshape(totals, (batch * classes,))
    starts = a.positions((batch, count), 0) * classes
    passed = a.full((batch, count), 0, a.INT64)
    for bit in reversed(range(int(classes).bit_length())):
        tried = a.minimum(passed + (1 << bit), classes)
        passed = a.select(a.take(flat, starts + tried - 1) <= targets, tried, passed)
    return passed


def _always_compiled(*_: Any, **__: Any) -> int:
    """The many small steps take NumPy longer than a kernel, whatever the size."""
    return LARGE


_CATEGORIES: dict[str, Any] = {"T": REALS, "output_dtype": INDICES, "partial": True, "work": _always_compiled}


@op(
    "Multinomial",
    "logits: T, num_samples: int32!, _stream: resource -> output: output_dtype",
    _categories_shape,
    **_CATEGORIES | STATEFUL,
)
def _multinomial(
    logits: X, count: Any, stream: X, *, seed: int = 0, seed2: int = 0, output_dtype: DType = dtypes.int64
) -> X:
    count = integer(count, "num_samples")
    blocks = logits.shape[0] * ceil_divide(count, 4) * 8 * RESERVED_PER_VALUE
    return _categories(*random.reserve(stream, blocks), logits, count)


def _stateless_categories_shape(logits: X, count: Any, seed: X, **_: Any) -> Any:
    need_shape(seed, (2,), "seed")
    return _categories_shape(logits, count)


@op(
    "StatelessMultinomial",
    "logits: T, num_samples: int32!, seed: Tseed -> output: output_dtype",
    _stateless_categories_shape,
    Tseed=INDICES,
    **_CATEGORIES,
)
def _stateless_multinomial(logits: X, count: Any, seed: X, *, output_dtype: DType = dtypes.int64) -> X:
    return _categories(*random.from_seed(seed), logits, integer(count, "num_samples"))


# Distributions that NumPy and SciPy draw. Each sampler takes a NumPy generator, a shape and the parameters.


def _gamma(rng: Any, shape: Any, alpha: X) -> X:
    return np.where(alpha >= 0, rng.standard_gamma(np.abs(alpha), shape), np.nan)


def _poisson(rng: Any, shape: Any, rate: X) -> X:
    if not (rate < _LARGEST_RATE).all():
        raise Fault(f"each rate must be a number below {_LARGEST_RATE}")
    return rng.poisson(np.maximum(rate, 0), shape)


def _binomial(rng: Any, shape: Any, counts: X, probs: X) -> X:
    if not (counts < _LARGEST_RATE).all() or np.isnan(probs).any():
        raise Fault(f"counts must be numbers below {_LARGEST_RATE}, and probs must not be NaN")
    return rng.binomial(np.maximum(counts, 0).astype(np.int64), np.clip(probs, 0, 1), shape)


def _truncated(rng: Any, shape: Any, mean: X, deviation: X, low: X, high: X) -> X:
    """Inverts the distribution function, in logarithms and on the side where the tail is exact."""
    from scipy.special import log_ndtr, ndtri_exp

    if not (deviation > 0).all() or not (low < high).all():
        raise Fault("each standard deviation must be positive, and each minval below its maxval")
    side = np.where(low + high > 2 * mean, -1, 1)
    share = rng.random(shape)
    ends = [log_ndtr(side * (end - mean) / deviation) for end in (low, high)]
    standard = ndtri_exp(np.logaddexp(ends[0] + np.log1p(-share), ends[1] + np.log(share)))
    return np.clip(mean + side * deviation * standard, low, high)


def _drawn(sampler: Callable[..., X], key: X, counter: X, shape: Any, *parameters: X) -> X:
    rng = np.random.Generator(np.random.Philox(np.random.SeedSequence([int(key), *counter.tolist()])))
    return sampler(rng, tuple(shape), *[parameter.astype(np.float64) for parameter in parameters])


def _ending_in(shape: Any, *parameters: X) -> Any:
    """A shape whose last axes must be those of the parameters."""
    shape = None if shape is None else dimensions(shape)
    tail = broadcast_shape(*parameters) if all(p.shape is not None for p in parameters) else None
    if shape is not None and tail and not shapes.compatible(shape[-len(tail) :], tail):
        raise Fault(f"shape {shape} must end with the shape of the parameters, {tail}")
    return shape


def _seeded_shape(shape: Any, seed: X, *parameters: X, **_: Any) -> Any:
    need_shape(seed, (2,), "seed")
    return _ending_in(shape, *parameters)


def _from_seed(sampler: Callable[..., X], shape: Any, seed: X, *parameters: X, **_: Any) -> X:
    return _drawn(sampler, *random.from_seed(seed), shape, *parameters)


def _followed_by(shape: Any, parameter: X, stream: X, **_: Any) -> Any:
    return None if shape is None or parameter.shape is None else dimensions([*dimensions(shape), *parameter.shape])  # type: ignore[misc]


def _from_stream(sampler: Callable[..., X], shape: Any, parameter: X, stream: X, **_: Any) -> X:
    shape = _followed_by(shape, parameter, stream)
    return _drawn(sampler, *random.reserve(stream, math.prod(shape) * RESERVED_PER_VALUE), shape, parameter)


def _gamma_gradient(position: int, node: Any, dy: X) -> Any:
    alpha = node.inputs[position]
    return *[None] * position, unbroadcast(dy * raw.RandomGammaGrad(alpha, node.outputs[0]), alpha)


@op("RandomGammaGrad", "alpha: T, sample: T -> output: T", broadcast_shape, T=FLOATS, host=True)
def _gamma_slope(alpha: X, sample: X) -> X:
    """How a sample moves with alpha while its quantile stays, by central differences in the smaller tail."""
    from scipy import special

    alpha, sample = alpha.astype(np.float64), sample.astype(np.float64)
    step = 1e-3 * np.minimum(alpha, np.sqrt(alpha))
    lower, upper = (
        sum(
            weight * (tail(alpha + n * step, sample) - tail(alpha - n * step, sample))
            for n, weight in [(1, 8), (2, -1)]
        )
        for tail in (special.gammainc, special.gammaincc)
    )
    density = np.exp(special.xlogy(alpha - 1, sample) - sample - special.gammaln(alpha))
    return np.where(sample == 0, 0, np.where(sample < alpha, -lower, upper) / (12 * step * density))


def _truncated_gradient(node: Any, dy: X) -> Any:
    """A sample moves with the parameters so that its quantile stays."""
    mean, deviation, low, high = parameters = node.inputs[2:]
    z, lowest, highest = ((value - mean) / deviation for value in (node.outputs[0], low, high))
    lowest, highest = (where(raw.IsFinite(end), end, raw.Sign(end) * 100) for end in (lowest, highest))
    side = where(lowest + highest > 0, raw.OnesLike(z), -1) * math.sqrt(0.5)
    share = (raw.Erfc(side * z) - raw.Erfc(side * lowest)) / (raw.Erfc(side * highest) - raw.Erfc(side * lowest))
    by_low = raw.MulNoNan(raw.Exp(0.5 * (z * z - lowest * lowest)), 1 - share)
    by_high = raw.MulNoNan(raw.Exp(0.5 * (z * z - highest * highest)), share)
    slopes = 1 - by_low - by_high, z - lowest * by_low - highest * by_high, by_low, by_high
    return None, None, *[unbroadcast(dy * slope, parameter) for slope, parameter in zip(slopes, parameters)]


_HOST: dict[str, Any] = {"host": True, "partial": True}
_declarations: list[tuple[Any, ...]] = [
    ("StatelessRandomGammaV2", "shape: T!, seed: Tseed, alpha: dtype", _gamma, functools.partial(_gamma_gradient, 2),
     {"dtype": FLOATS, "T": INDICES}),
    ("StatelessRandomPoisson", "shape: T!, seed: Tseed, lam: Rtype", _poisson, None,
     {"dtype": _WHOLE_OR_FLOAT, "T": INDICES, "Rtype": _WHOLE_OR_FLOAT, "attrs": {"dtype": REQUIRED}}),
    ("StatelessRandomBinomial", "shape: S!, seed: Tseed, counts: T, probs: T", _binomial, None,
     {"dtype": _WHOLE_OR_FLOAT, "S": INDICES, "T": _WHOLE_OR_FLOAT, "attrs": {"dtype": dtypes.int64}}),
    ("StatelessParameterizedTruncatedNormal",
     "shape: S!, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype", _truncated,
     _truncated_gradient, {"dtype": FLOATS, "S": INDICES}),
]  # fmt: skip
for _name, _inputs, _sampler, _gradient, _options in _declarations:
    op(_name, f"{_inputs} -> output: dtype", _seeded_shape, _gradient, Tseed=INDICES, **_options, **_HOST)(
        functools.partial(_from_seed, _sampler)
    )
op(
    "RandomGamma",
    "shape: S!, alpha: T, _stream: resource -> output: T",
    _followed_by,
    functools.partial(_gamma_gradient, 1),
    attrs=_SEEDS,
    S=INDICES,
    T=FLOATS,
    **_HOST | STATEFUL,
)(functools.partial(_from_stream, _gamma))
op(
    "RandomPoissonV2",
    "shape: S!, rate: R, _stream: resource -> output: dtype",
    _followed_by,
    attrs=_SEEDS | {"dtype": dtypes.int64},
    S=INDICES,
    R=_WHOLE_OR_FLOAT,
    dtype=_WHOLE_OR_FLOAT,
    **_HOST | STATEFUL,
)(functools.partial(_from_stream, _poisson))


def _keyed_gamma_shape(shape: Any, key: X, counter: X, algorithm: Any, alpha: X) -> Any:
    random.check_generator(key, counter, algorithm)
    return _ending_in(shape, alpha)


@op(
    "StatelessRandomGammaV3",
    f"shape: shape_dtype!, {GENERATOR}, alpha: dtype -> output: dtype",
    _keyed_gamma_shape,
    functools.partial(_gamma_gradient, 4),
    dtype=FLOATS,
    shape_dtype=INDICES,
    **_HOST,
)
def _keyed_gamma(shape: Any, key: X, counter: X, algorithm: Any, alpha: X) -> X:
    return _drawn(_gamma, key[0], counter, shape, alpha)


def _stateful_binomial_shape(variable: X, algorithm: Any, shape: Any, *parameters: X, **_: Any) -> Any:
    random.check_state(variable, algorithm)
    return _ending_in(shape, *parameters)


@op(
    "StatefulRandomBinomial",
    "resource: resource, algorithm: int64!, shape: S!, counts: T, probs: T -> output: dtype",
    _stateful_binomial_shape,
    S=INDICES,
    T=_WHOLE_OR_FLOAT,
    dtype=_WHOLE_OR_FLOAT,
    stateful=True,
    effects=True,
    **_HOST,
)
def _stateful_binomial(
    variable: X, algorithm: Any, shape: Any, counts: X, probs: X, *, dtype: DType = dtypes.int64
) -> X:
    reserved = 50 * (math.prod(shape) + 3 * np.broadcast(counts, probs).size)
    state = random.read_and_skip(variable, algorithm, np.uint64(reserved)).view(np.uint64)
    return _drawn(_binomial, state[0], state[1:], shape, counts, probs)


def _by_rows_shape(shape: Any, *parameters: X, **_: Any) -> Any:
    shape = None if shape is None else dimensions(shape)
    for parameter in parameters[:4]:
        if parameter.shape not in (None, (), (1,)):
            need_shape(parameter, shape and shape[:1], "each parameter")
    return shape


@op(
    "ParameterizedTruncatedNormal",
    "shape: T!, means: dtype, stdevs: dtype, minvals: dtype, maxvals: dtype, _stream: resource -> output: dtype",
    _by_rows_shape,
    attrs=_SEEDS,
    dtype=FLOATS,
    T=INDICES,
    **_HOST | STATEFUL,
)
def _truncated_by_rows(shape: Any, *inputs: X, **_: Any) -> X:
    *parameters, stream = inputs
    return _drawn(
        _truncated, *random.reserve(stream, math.prod(shape) * RESERVED_PER_VALUE), shape[::-1], *parameters
    ).T
