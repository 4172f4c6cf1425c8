"""Distributions of real numbers, and of proportions."""

import math
from typing import Any

import numpy as np

from headrace.api import random
from headrace.api.distributions import gamma
from headrace.api.parts import cast
from headrace.api.special import lbeta
from headrace.core.registry import raw
from headrace.ops.declare import X, where
from headrace.v1.distributions.base import FULLY_REPARAMETERIZED, Distribution, RegisterKL, of_one_dtype

_HALF_LOG_TAU = math.log(math.tau) / 2


def _log_beta(a: X, b: X) -> X:
    return raw.Lgamma(a) + raw.Lgamma(b) - raw.Lgamma(a + b)


def scaled_covariance(p: X, scale: X) -> X:
    """`scale` times the covariance of a one-hot draw with the chances `p`."""
    return scale[..., None, None] * (raw.MatrixDiag(p) - p[..., None] * p[..., None, :])


class _Continuous(Distribution):
    def _start(self, values: list[Any], positive: str, validate_args: bool, allow_nan_stats: bool, name: str) -> None:
        """Sets an attribute for each of `_PARAMETERS`."""
        tensors = of_one_dtype(*values)
        if not tensors[0].dtype.is_floating or len({x.dtype for x in tensors}) > 1:
            raise ValueError(f"The parameters of {name} must be floats of one dtype")
        Distribution.__init__(self, tensors[0].dtype, FULLY_REPARAMETERIZED, validate_args, allow_nan_stats, name=name)
        for key, x in zip(self._PARAMETERS, tensors):
            setattr(self, key, self._positive(x, key) if key in positive.split() else x)
        self._template = sum(tensors[1:], tensors[0])


class _Symmetric(_Continuous):
    loc: X
    scale: X
    _PARAMETERS: tuple[str, ...] = ("loc", "scale")

    def _standard(self, x: X) -> X:
        return (x - self.loc) / self.scale

    def _mean(self) -> X:
        return self._spread(self.loc)

    _mode = _mean

    def _survival_function(self, x: X) -> X:
        return self.cdf(2 * self.loc - x)

    def _log_survival_function(self, x: X) -> X:
        return self.log_cdf(2 * self.loc - x)


class Normal(_Symmetric):
    """The normal distribution of mean `loc` and standard deviation `scale`."""

    def __init__(
        self, loc: Any, scale: Any, validate_args: bool = False, allow_nan_stats: bool = True, name: str = "Normal"
    ) -> None:
        self._start([loc, scale], "scale", validate_args, allow_nan_stats, name)

    def _sample_n(self, n: X, seed: Any = None) -> X:
        return random.normal(self._draws_shape(n), dtype=self.dtype, seed=seed) * self.scale + self.loc

    def _log_prob(self, x: X) -> X:
        return -0.5 * raw.Square(self._standard(x)) - (_HALF_LOG_TAU + raw.Log(self.scale))

    def _cdf(self, x: X) -> X:
        return 0.5 * raw.Erfc(self._standard(x) * -math.sqrt(0.5))

    def _log_cdf(self, x: X) -> X:
        """Far to the left, where the cdf underflows, it is an asymptotic series."""
        z, edge = self._standard(x), -20.0 if self.dtype.size == 8 else -10.0
        tail = 0.5 * raw.Erfc(where(z > 0, z, -raw.Maximum(z, edge)) * math.sqrt(0.5))
        near = where(z > 0, raw.Log1p(-tail), raw.Log(where(z > 0, 1, tail)))
        w = 1 / raw.Square(raw.Minimum(z, edge))
        far = -0.5 / w + 0.5 * raw.Log(w) - _HALF_LOG_TAU + raw.Log1p(w * (w * (3 + w * (105 * w - 15)) - 1))
        return where(z < edge, far, near)

    def _quantile(self, p: X) -> X:
        return raw.Ndtri(p) * self.scale + self.loc

    def _entropy(self) -> X:
        return self._spread(0.5 + _HALF_LOG_TAU + raw.Log(self.scale))

    def _stddev(self) -> X:
        return self._spread(self.scale)


class Laplace(_Symmetric):
    """The double exponential distribution."""

    def __init__(
        self, loc: Any, scale: Any, validate_args: bool = False, allow_nan_stats: bool = True, name: str = "Laplace"
    ) -> None:
        self._start([loc, scale], "scale", validate_args, allow_nan_stats, name)

    def _sample_n(self, n: X, seed: Any = None) -> X:
        u = random.uniform(self._draws_shape(n), np.nextafter(-1, 0, dtype=self.dtype.numpy), 1.0, self.dtype, seed)
        return self.loc - self.scale * raw.Sign(u) * raw.Log1p(-abs(u))

    def _log_prob(self, x: X) -> X:
        return -abs(self._standard(x)) - raw.Log(2 * self.scale)

    def _log_cdf(self, x: X) -> X:
        z = self._standard(x)
        return where(z <= 0, z - math.log(2), raw.Log1p(-0.5 * raw.Exp(-abs(z))))

    def _entropy(self) -> X:
        return self._spread(1 + raw.Log(2 * self.scale))

    def _stddev(self) -> X:
        return self._spread(math.sqrt(2) * self.scale)


class StudentT(_Symmetric):
    """Student's t distribution with `df` degrees of freedom, scaled and shifted."""

    df: X
    _PARAMETERS = ("df", "loc", "scale")

    def __init__(
        self,
        df: Any,
        loc: Any,
        scale: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "StudentT",
    ) -> None:
        self._start([df, loc, scale], "df", validate_args, allow_nan_stats, name)

    def _standard(self, x: X) -> X:
        return (x - self.loc) / abs(self.scale)

    def _log_width(self) -> X:
        return raw.Log(abs(self.scale)) + 0.5 * raw.Log(self.df) + _log_beta(self.df / 2, cast(0.5, self.dtype))

    def _sample_n(self, n: X, seed: Any = None) -> X:
        normal = random.normal(self._draws_shape(n), dtype=self.dtype, seed=seed)
        squares = gamma([n], self._spread(self.df / 2), 0.5, self.dtype, next_seed(seed))
        return normal * raw.Rsqrt(squares / self.df) * self.scale + self.loc

    def _log_prob(self, x: X) -> X:
        return -0.5 * (self.df + 1) * raw.Log1p(raw.Square(self._standard(x)) / self.df) - self._log_width()

    def _cdf(self, x: X) -> X:
        z = self._standard(x)
        tail = 0.5 * _incomplete_beta(self.df / 2, cast(0.5, self.dtype), self.df / (z * z + self.df))
        return where(z < 0, tail, 1 - tail)

    def _entropy(self) -> X:
        half = (self.df + 1) / 2
        return self._spread(self._log_width() + half * (raw.Digamma(half) - raw.Digamma(self.df / 2)))

    def _mean(self) -> X:
        return self._where_defined(self.df > 1, self._spread(self.loc))

    def _variance(self) -> X:
        finite = raw.Square(self.scale) * self.df / where(self.df > 2, self.df - 2, 1)
        return self._where_defined(self.df > 1, self._spread(where(self.df > 2, finite, math.inf)))


def _incomplete_beta(a: X, b: X, x: X) -> X:
    zeros = raw.ZerosLike(a + b + x)
    return raw.Betainc(a + zeros, b + zeros, x + zeros)


class Uniform(_Continuous):
    """Equally likely from `low` up to `high`."""

    low: X
    high: X
    _PARAMETERS = ("low", "high")

    def __init__(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Uniform",
    ) -> None:
        self._start([low, high], "", validate_args, allow_nan_stats, name)
        self.low = self._checked(self.low, lambda low: low < self.high, "low must be less than high")

    def range(self, name: str = "range") -> X:
        """`high - low`."""
        return self.high - self.low

    def _sample_n(self, n: X, seed: Any = None) -> X:
        return self.low + self.range() * random.uniform(self._draws_shape(n), dtype=self.dtype, seed=seed)

    def _prob(self, x: X) -> X:
        return where(raw.IsNan(x), x, where((x < self.low) | (x >= self.high), 0, 1 / self.range()))

    def _cdf(self, x: X) -> X:
        return raw.Minimum(raw.Maximum((x - self.low) / self.range(), 0), 1)

    def _entropy(self) -> X:
        return raw.Log(self.range())

    def _mean(self) -> X:
        return (self.low + self.high) / 2

    def _stddev(self) -> X:
        return self.range() / math.sqrt(12)


class Gamma(_Continuous):
    """The gamma distribution, whose mean is `concentration / rate`."""

    concentration: X
    rate: X
    _PARAMETERS = ("concentration", "rate")

    def __init__(
        self,
        concentration: Any,
        rate: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Gamma",
    ) -> None:
        self._start([concentration, rate], "concentration rate", validate_args, allow_nan_stats, name)

    def _sample_n(self, n: X, seed: Any = None) -> X:
        return gamma([n], self.concentration, self.rate, self.dtype, seed)

    def _log_prob(self, x: X) -> X:
        a, x = self.concentration, self._positive(x, "A value")
        return raw.Xlogy(a - 1, x) - self.rate * x - raw.Lgamma(a) + a * raw.Log(self.rate)

    def _cdf(self, x: X) -> X:
        return raw.Igamma(self.concentration, self.rate * self._positive(x, "A value"))

    def _entropy(self) -> X:
        a = self.concentration
        return a - raw.Log(self.rate) + raw.Lgamma(a) + (1 - a) * raw.Digamma(a)

    def _mean(self) -> X:
        return self.concentration / self.rate

    def _variance(self) -> X:
        return self._mean() / self.rate

    def _mode(self) -> X:
        return self._where_defined(self.concentration > 1, (self.concentration - 1) / self.rate)


class Exponential(Gamma):
    """The time until an event that happens at `rate`."""

    def __init__(
        self, rate: Any, validate_args: bool = False, allow_nan_stats: bool = True, name: str = "Exponential"
    ) -> None:
        super().__init__(1.0, rate, validate_args, allow_nan_stats, name)

    def _sample_n(self, n: X, seed: Any = None) -> X:
        tiny = np.finfo(self.dtype.numpy).tiny
        return -raw.Log(random.uniform(self._draws_shape(n), tiny, 1.0, self.dtype, seed)) / self.rate

    def _log_survival_function(self, x: X) -> X:
        return -self.rate * x


class Beta(_Continuous):
    """A proportion, whose mean is `concentration1 / total_concentration`."""

    concentration1: X
    concentration0: X
    _PARAMETERS = ("concentration1", "concentration0")

    def __init__(
        self,
        concentration1: Any = None,
        concentration0: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Beta",
    ) -> None:
        self._start([concentration1, concentration0], " ".join(self._PARAMETERS), validate_args, allow_nan_stats, name)
        self.total_concentration = self.concentration1 + self.concentration0

    def _as_dirichlet(self) -> "Dirichlet":
        return Dirichlet(raw.Pack([self._spread(self.concentration1), self._spread(self.concentration0)], axis=-1))

    def _proportion(self, x: X) -> X:
        return self._checked(x, lambda x: (x > 0) & (x < 1), "A value must be between 0 and 1")

    def _sample_n(self, n: X, seed: Any = None) -> X:
        return self._as_dirichlet()._sample_n(n, seed)[..., 0]

    def _log_prob(self, x: X) -> X:
        a, b, x = self.concentration1, self.concentration0, self._proportion(x)
        return raw.Xlogy(a - 1, x) + raw.Xlog1py(b - 1, -x) - _log_beta(a, b)

    def _cdf(self, x: X) -> X:
        return _incomplete_beta(self.concentration1, self.concentration0, self._proportion(x))

    def _entropy(self) -> X:
        return self._as_dirichlet().entropy()

    def _mean(self) -> X:
        return self.concentration1 / self.total_concentration

    def _variance(self) -> X:
        return self._mean() * (1 - self._mean()) / (1 + self.total_concentration)

    def _mode(self) -> X:
        a, b = self.concentration1, self.concentration0
        return self._where_defined((a > 1) & (b > 1), (a - 1) / (a + b - 2))


class Dirichlet(_Continuous):
    """Proportions along the last axis, which add up to one."""

    concentration: X
    _PARAMETERS, _event_rank = ("concentration",), 1

    def __init__(
        self, concentration: Any, validate_args: bool = False, allow_nan_stats: bool = True, name: str = "Dirichlet"
    ) -> None:
        self._start([concentration], "concentration", validate_args, allow_nan_stats, name)
        self.total_concentration = raw.Sum(self.concentration, -1)

    def _sample_n(self, n: X, seed: Any = None) -> X:
        draws = gamma([n], self.concentration, None, self.dtype, seed)
        return draws / raw.Sum(draws, -1, keep_dims=True)

    def _log_prob(self, x: X) -> X:
        x = self._checked(self._positive(x, "A value"), adds_up_to_one, "Values must add up to 1")
        return raw.Sum(raw.Xlogy(self.concentration - 1, x), -1) - lbeta(self.concentration)

    def _mean_log(self) -> X:
        return raw.Digamma(self.concentration) - raw.Digamma(self.total_concentration)[..., None]

    def _entropy(self) -> X:
        return lbeta(self.concentration) - raw.Sum((self.concentration - 1) * self._mean_log(), -1)

    def _mean(self) -> X:
        return self.concentration / self.total_concentration[..., None]

    def _variance(self) -> X:
        return self._mean() * (1 - self._mean()) / (1 + self.total_concentration[..., None])

    def _covariance(self) -> X:
        return scaled_covariance(self._mean(), 1 / (1 + self.total_concentration))

    def _mode(self) -> X:
        excess = self.concentration - 1
        has_peak = raw.All(excess > 0, -1, keep_dims=True)
        return self._where_defined(has_peak, excess / raw.Sum(excess, -1, keep_dims=True))


def adds_up_to_one(p: X) -> X:
    return abs(raw.Sum(p, -1) - 1) < 20 * float(np.finfo(p.dtype.numpy).eps)


def next_seed(seed: int | None) -> int | None:
    """For a second kind of draw, which must not follow the first."""
    return None if seed is None else seed + 1


@RegisterKL(Normal, Normal)
def _between_normals(a: Normal, b: Normal, name: Any = None) -> X:
    ratio = raw.Square(a.scale / b.scale)
    return 0.5 * (raw.Square(b._standard(a.loc)) + ratio - 1 - raw.Log(ratio))


@RegisterKL(Gamma, Gamma)
def _between_gammas(a: Gamma, b: Gamma, name: Any = None) -> X:
    p, q, ratio = a.concentration, b.concentration, b.rate / a.rate
    return (p - q) * raw.Digamma(p) + raw.Lgamma(q) - raw.Lgamma(p) - q * raw.Log(ratio) + p * (ratio - 1)


@RegisterKL(Dirichlet, Dirichlet)
def _between_dirichlets(a: Dirichlet, b: Dirichlet, name: Any = None) -> X:
    p, q = a.concentration, b.concentration
    return lbeta(q) - lbeta(p) + raw.Sum((p - q) * a._mean_log(), -1)


@RegisterKL(Beta, Beta)
def _between_betas(a: Beta, b: Beta, name: Any = None) -> X:
    return _between_dirichlets(a._as_dirichlet(), b._as_dirichlet())
