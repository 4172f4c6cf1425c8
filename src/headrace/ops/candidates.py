"""Sampling classes for losses that cannot afford to score them all."""

import functools
import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault, NotFoundError
from headrace.core.registry import REQUIRED
from headrace.ops import random
from headrace.ops.declare import X, dimensions, need_rank, need_shape, op

_BLOCKS_PER_CANDIDATE = 512
_MOST_TRIES = 2**25

# A distribution is two functions: `draw(key, counter, count)`, and the probabilities of some classes.
Distribution = tuple[Callable[..., X], Callable[[X], X]]


def _uniform(true_classes: X, stream: X, *, range_max: int, **_: Any) -> Distribution:
    def draw(key: X, counter: X, count: int) -> X:
        return random.uniform_integers(key, counter, (count,), np.array(0, np.int64), np.array(range_max, np.int64))

    return draw, lambda classes: np.full(classes.shape, 1 / range_max)


def _log_uniform(true_classes: X, stream: X, *, range_max: int, **_: Any) -> Distribution:
    def draw(key: X, counter: X, count: int) -> X:
        logarithms = random.uniform(key, counter, (count,), dtypes.float64) * math.log1p(range_max)
        return (np.exp(logarithms).astype(np.int64) - 1) % range_max

    return draw, lambda classes: np.log1p(1 / (classes + 1)) / math.log1p(range_max)


def _every(true_classes: X, stream: X, *, num_sampled: int, **_: Any) -> Distribution:
    return lambda key, counter, count: np.arange(count), lambda classes: np.full(classes.shape, 1 / num_sampled)


def _weighted(weights: X) -> Distribution:
    totals = np.cumsum(weights)
    if not 0 < totals[-1] < math.inf or weights.min() < 0:
        raise Fault("the weights must be finite, not negative, and not all zero")

    def draw(key: X, counter: X, count: int) -> X:
        return np.searchsorted(totals, random.uniform(key, counter, (count,), dtypes.float64) * totals[-1], "right")

    return draw, lambda classes: weights[classes] / totals[-1]


def _from_unigrams(*, range_max: int, vocab_file: str, unigrams: Any, **attrs: Any) -> Distribution:
    if bool(vocab_file) == bool(unigrams):
        raise Fault("give either vocab_file or unigrams")
    if not 0 <= attrs["shard"] < attrs["num_shards"] or attrs["num_reserved_ids"] < 0:
        raise Fault("shard must be in [0, num_shards), and num_reserved_ids must not be negative")
    if vocab_file:
        try:
            unigrams = np.loadtxt(vocab_file, delimiter=",", usecols=-1, comments=None, ndmin=1, encoding="latin-1")
        except (OSError, ValueError) as error:
            raise Fault(f"cannot read {vocab_file}: {error}", running=NotFoundError) from None
    weights = np.append(np.zeros(attrs["num_reserved_ids"]), np.power(unigrams, attrs["distortion"]))
    weights = weights[attrs["shard"] :: attrs["num_shards"]]
    if len(weights) != range_max:
        raise Fault(f"range_max is {range_max}, but there are {len(weights)} weights")
    if attrs["unique"] and np.count_nonzero(weights) < attrs["num_sampled"]:
        raise Fault(f"too few weights are above zero to give {attrs['num_sampled']} unique candidates")
    return _weighted(weights)


# For each stream, the attributes that it last met and their distribution.
_last_fixed: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _fixed(true_classes: X, stream: X, **attrs: Any) -> Distribution:
    """Is made again only when the weights or their file have changed."""
    status = os.stat(path) if os.path.exists(path := attrs["vocab_file"]) else None
    attrs["file_version"] = status and (status.st_ctime_ns, status.st_size)
    known = _last_fixed.get(stream)
    if known is None or not all(known[0][name] is value or known[0][name] == value for name, value in attrs.items()):
        known = _last_fixed[stream] = attrs, _from_unigrams(**attrs)
    return known[1]


_seen: weakref.WeakKeyDictionary[Any, X] = weakref.WeakKeyDictionary()  # the counts that each op has learned


def _learned(true_classes: X, stream: X, *, range_max: int, **_: Any) -> Distribution:
    counts = _seen[stream] if stream in _seen else np.ones(range_max)
    _seen[stream] = counts + np.bincount(true_classes.ravel(), minlength=range_max)
    return _weighted(counts)


def _sampled_shape(true_classes: X, stream: X, *, num_true: int, num_sampled: int, **attrs: Any) -> Any:
    classes = attrs.get("range_max", num_sampled)
    if min(num_true, num_sampled, classes) < 1:
        raise Fault("num_true, num_sampled and range_max must be positive")
    if attrs["unique"] and num_sampled > classes:
        raise Fault(f"{classes} classes are too few for {num_sampled} unique candidates")
    return dimensions([num_sampled]), need_shape(true_classes, (None, num_true), "true_classes"), (num_sampled,)


def _first_places(values: X) -> X:
    """Where each value first comes, in order."""
    order = values.argsort(kind="stable")
    ranked, is_first = values[order], np.ones(len(values), bool)
    is_first[order[1:]] = ranked[1:] != ranked[:-1]
    return is_first.nonzero()[0]


def _distinct(draw: Callable[[int], X], wanted: int) -> tuple[X, int]:
    """The first `wanted` different values of a stream, and how many draws those took."""
    count = 2 * wanted
    while count <= max(_MOST_TRIES, 2 * wanted):
        values = draw(count)
        firsts = _first_places(values)[:wanted]
        if len(firsts) == wanted:
            return values[firsts], firsts[-1] + 1
        count *= 4
    raise Fault(f"too few classes are likely enough to give {wanted} unique candidates")


def _sample(distribution: Callable[..., Distribution], true_classes: X, stream: X, **attrs: Any) -> Any:
    wanted, limit = attrs["num_sampled"], attrs.get("range_max", attrs["num_sampled"])
    if np.count_nonzero(true_classes.view(np.uint64) >= limit):
        raise Fault(f"each true class must be in [0, {limit})")
    draw, probabilities = distribution(true_classes, stream, **attrs)
    draw = functools.partial(draw, *random.reserve(stream, wanted * _BLOCKS_PER_CANDIDATE))
    sampled, tries = _distinct(draw, wanted) if attrs["unique"] else (draw(wanted), wanted)
    chances = map(probabilities, (true_classes, sampled))
    return sampled, *[p * wanted if tries == wanted else -np.expm1(tries * np.log1p(-p)) for p in chances]


_RANGE = {"range_max": REQUIRED}
_UNIGRAMS = {"vocab_file": "", "distortion": 1.0, "num_reserved_ids": 0, "num_shards": 1, "shard": 0, "unigrams": ()}
_declarations: list[tuple[Any, ...]] = [
    ("Uniform", _uniform, _RANGE),
    ("LogUniform", _log_uniform, _RANGE),
    ("LearnedUnigram", _learned, _RANGE),
    ("FixedUnigram", _fixed, _RANGE | _UNIGRAMS),
    ("All", _every, {}),
]
for _name, _distribution, _attrs in _declarations:
    op(
        f"{_name}CandidateSampler",
        "true_classes: int64, _stream: resource -> "
        "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32",
        _sampled_shape,
        attrs=dict.fromkeys(["num_true", "num_sampled", "unique"], REQUIRED) | _attrs | {"seed": 0, "seed2": 0},
        host=True,
        **random.STATEFUL | ({"hidden": random.own_stream} if _distribution is _learned else {}),
    )(functools.partial(_sample, _distribution))


def _hits_shape(true_classes: X, sampled: X, *, num_true: int, **_: Any) -> Any:
    need_shape(true_classes, (None, num_true), "true_classes")
    need_rank(sampled, 1, "sampled_candidates")
    return [(None,)] * 3


@op(
    "ComputeAccidentalHits",
    "true_classes: int64, sampled_candidates: int64 -> indices: int32, ids: int64, weights: float32",
    _hits_shape,
    host=True,
    partial=True,
)
def _accidental_hits(true_classes: X, sampled: X, *, num_true: int, seed: int = 0, seed2: int = 0) -> Any:
    """A class that was sampled twice counts at its last position."""
    rows, columns = np.nonzero(np.isin(true_classes, sampled))
    order = np.argsort(sampled, kind="stable")
    positions = order[np.searchsorted(sampled[order], true_classes[rows, columns], "right") - 1]
    return rows, positions, np.full(len(rows), np.finfo(np.float32).min)
