"""Distributions of classes and of counts."""

from typing import Any

from headrace.api import random
from headrace.api.distributions import categorical, gamma
from headrace.api.parts import cast, count_to, extent, join
from headrace.api.special import lbeta
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops.declare import X, shape_of, where
from headrace.v1.distributions.base import NOT_REPARAMETERIZED, Distribution, RegisterKL, of_one_dtype
from headrace.v1.distributions.continuous import adds_up_to_one, next_seed, scaled_covariance


def _weighted(chances: X, x: X) -> X:
    """What cannot happen counts for nothing, even if it is infinite."""
    return chances * where(raw.Equal(chances, 0), 0, x)


class _Discrete(Distribution):
    logits: X
    probs: X

    def _start(self, dtype: Any, validate_args: bool, allow_nan_stats: bool, name: str) -> None:
        Distribution.__init__(self, dtype, NOT_REPARAMETERIZED, validate_args, allow_nan_stats, name=name)

    def _set_chances(self, logits: Any, probs: Any, *, of_classes: bool = True) -> None:
        if (logits is None) == (probs is None):
            raise ValueError("Give logits or probs, and not both")
        given = convert_to_tensor(probs if logits is None else logits)
        if not given.dtype.is_floating:
            raise TypeError(f"logits and probs must be floats, not {given.dtype.name}")
        if probs is None:
            self.logits, self.probs = given, (raw.Softmax if of_classes else raw.Sigmoid)(given)
            return
        given = self._checked(given, lambda p: (p >= 0) & (p <= 1), "probs must be from 0 to 1")
        self.probs = self._checked(given, adds_up_to_one, "probs must add up to 1") if of_classes else given
        self.logits = raw.Log(self.probs) if of_classes else raw.Log(self.probs) - raw.Log1p(-self.probs)

    def _counts(self, x: X) -> X:
        return self._checked(x, lambda x: (x >= 0) & raw.Equal(x, x // 1), "Values must be whole and not negative")


class Bernoulli(_Discrete):
    """One with the chance `probs`, and otherwise zero."""

    _PARAMETERS = ("logits",)

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Bernoulli",
    ) -> None:
        self._start(dtype, validate_args, allow_nan_stats, name)
        self._set_chances(logits, probs, of_classes=False)
        self._template = self.probs

    def _sample_n(self, n: X, seed: Any = None) -> X:
        return cast(random.uniform(self._draws_shape(n), dtype=self.probs.dtype, seed=seed) < self.probs, self.dtype)

    def _surprise(self, ones: X, zeros: X) -> X:
        return _weighted(ones, raw.Softplus(-self.logits)) + _weighted(zeros, raw.Softplus(self.logits))

    def _log_prob(self, x: X) -> X:
        x = self._checked(self._counts(cast(x, self.probs.dtype)), lambda x: x <= 1, "Values must be 0 or 1")
        return -self._surprise(x, 1 - x)

    def _entropy(self) -> X:
        return self._surprise(self.probs, raw.Sigmoid(-self.logits))

    def _mean(self) -> X:
        return self.probs

    def _variance(self) -> X:
        return self.probs * (1 - self.probs)

    def _mode(self) -> X:
        return cast(self.probs > 0.5, self.dtype)


def _classes(logits: X, n: Any, seed: Any) -> X:
    """`n` draws for each row, along a new last axis."""
    draws = categorical(raw.Reshape(logits, [-1, shape_of(logits)[-1]]), n, dtypes.int32, seed)
    return raw.Reshape(draws, join([shape_of(logits)[:-1], [n]]))


def _last_axis_first(x: X) -> X:
    axes = count_to(raw.Rank(x))
    return raw.Transpose(x, join([axes[-1:], axes[:-1]]))


class Categorical(_Discrete):
    """The number of a class, whose chances are along the last axis."""

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Categorical",
    ) -> None:
        self._start(dtype, validate_args, allow_nan_stats, name)
        self._set_chances(logits, probs)
        self._template, self.event_size = self.logits[..., 0], extent(self.logits, -1, dtypes.int32)

    def _sample_n(self, n: X, seed: Any = None) -> X:
        return cast(_last_axis_first(_classes(self.logits, n, seed)), self.dtype)

    def _log_prob(self, x: X) -> X:
        x = cast(self._counts(x), dtypes.int32)
        x = x + raw.ZerosLike(cast(self._template > 0, dtypes.int32))
        logs = raw.BroadcastTo(raw.LogSoftmax(self.logits), join([shape_of(x), [self.event_size]]))
        picked = raw.GatherV2(raw.Reshape(logs, [-1, self.event_size]), raw.Reshape(x, [-1]), 1, batch_dims=1)
        return raw.Reshape(picked, shape_of(x))

    def _cdf(self, x: X) -> X:
        """As in TensorFlow, the class `x` itself is left out."""
        below = count_to(self.event_size) < cast(self._counts(x), dtypes.int32)[..., None]
        return raw.Sum(where(below, self.probs, 0), -1)

    def _entropy(self) -> X:
        return -raw.Sum(_weighted(self.probs, raw.LogSoftmax(self.logits)), -1)

    def _mode(self) -> X:
        return cast(raw.ArgMax(self.logits, -1), self.dtype)


class _Counts(_Discrete):
    """How many of `total_count` trials fall in each class."""

    total_count: X
    _event_rank = 1

    def _set_total(self, total_count: Any, per_class: X) -> None:
        self.total_count = self._counts(convert_to_tensor(total_count, per_class.dtype))
        self._template = per_class * self.total_count[..., None]

    def _tallies(self, logits: X, seed: Any) -> X:
        """Every row draws the largest number of trials, and counts its own."""
        trials, classes = cast(self.total_count, dtypes.int32), shape_of(logits)[-1]
        most = raw.Max(raw.Reshape(trials, [-1]), 0)
        draws = where(count_to(most) < trials[..., None], _classes(logits, most, seed), classes)
        rows = raw.Reshape(draws, [raw.Prod(shape_of(logits)[:-1], 0), most])
        tallies = raw.DenseBincount(rows, classes, convert_to_tensor([], dtypes.int32), binary_output=False)
        return cast(raw.Reshape(tallies, shape_of(logits)), self.dtype)

    def _log_orderings(self, x: X) -> X:
        x = self._counts(x)
        x = self._checked(x, lambda x: raw.Equal(raw.Sum(x, -1), self.total_count), "Counts miss their total")
        return raw.Lgamma(self.total_count + 1) - raw.Sum(raw.Lgamma(x + 1), -1)

    def _dispersion(self) -> X:
        return self.total_count

    def _mean(self) -> X:
        return self.total_count[..., None] * self.probs

    def _variance(self) -> X:
        return self._dispersion()[..., None] * self.probs * (1 - self.probs)

    def _covariance(self) -> X:
        return scaled_covariance(self.probs, self._dispersion())


class Multinomial(_Counts):
    """Counts of independent draws of a class."""

    def __init__(
        self,
        total_count: Any,
        logits: Any = None,
        probs: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Multinomial",
    ) -> None:
        self._start(None, validate_args, allow_nan_stats, name)
        self._set_chances(logits, probs)
        self._set_total(total_count, self.probs)
        self.dtype = self.probs.dtype

    def _sample_n(self, n: X, seed: Any = None) -> X:
        return self._tallies(raw.BroadcastTo(self.logits, self._draws_shape(n)), seed)

    def _log_prob(self, x: X) -> X:
        return raw.Sum(_weighted(x, raw.LogSoftmax(self.logits)), -1) + self._log_orderings(x)


class DirichletMultinomial(_Counts):
    """Counts of draws whose chances are themselves drawn from a Dirichlet distribution."""

    def __init__(
        self,
        total_count: Any,
        concentration: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DirichletMultinomial",
    ) -> None:
        concentration, total_count = of_one_dtype(concentration, total_count)
        self._start(concentration.dtype, validate_args, allow_nan_stats, name)
        self.concentration = self._positive(concentration, "concentration")
        self.total_concentration = raw.Sum(self.concentration, -1)
        self.probs = self.concentration / self.total_concentration[..., None]
        self._set_total(total_count, self.probs)

    def _sample_n(self, n: X, seed: Any = None) -> X:
        weights = gamma([n], self._spread(self.concentration), None, self.dtype, seed)
        return self._tallies(raw.Log(weights), next_seed(seed))

    def _log_prob(self, x: X) -> X:
        return lbeta(self.concentration + x) - lbeta(self.concentration) + self._log_orderings(x)

    def _dispersion(self) -> X:
        return self.total_count * (self.total_count + self.total_concentration) / (1 + self.total_concentration)


@RegisterKL(Bernoulli, Bernoulli)
def _between_bernoullis(a: Bernoulli, b: Bernoulli, name: Any = None) -> X:
    return b._surprise(a.probs, raw.Sigmoid(-a.logits)) - a.entropy()


@RegisterKL(Categorical, Categorical)
def _between_categoricals(a: Categorical, b: Categorical, name: Any = None) -> X:
    return raw.Sum(_weighted(a.probs, raw.LogSoftmax(a.logits) - raw.LogSoftmax(b.logits)), -1)
