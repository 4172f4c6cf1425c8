"""Random numbers. They are TensorFlow's own Philox streams, so seeded programs draw the same values."""

import functools
import itertools
import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.sizes import ceil_divide
from headrace.core import dtypes, shapes
from headrace.core.context import state
from headrace.core.dtypes import FLOATS, INDICES, DType
from headrace.core.errors import Fault
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor
from headrace.ops import text_loops
from headrace.ops.declare import X, dimensions, need_rank, need_shape, op, same_shape, scalar_shape
from headrace.ops.kernels import kernel_when_large

_PHILOX, _THREEFRY, _AUTOMATIC = 1, 2, 3
_SEED_KEY = 0x02461E29_3EC8F720  # the key under which a stateless seed is scrambled
RESERVED_PER_VALUE = 256  # counters that a stateful op skips for each value that it draws
_SMALLEST_RADIUS_INPUT = 1e-7
_TRUNCATION = 2.0
_FEW = 128
_COLD_DRAWS = 32  # in which a native loop is not worth loading
_draws = itertools.count()

# Each sampler maps a key, a counter and a shape to values. A counter is two uint64 for Philox, one for ThreeFry.


def _threefry(key: X, counters: X) -> X:
    """Two random uint32 for each counter: ThreeFry 2x32 with 20 rounds (Salmon et al., 2011)."""
    keys = [a.cast(part, a.UINT32) for part in (key, key >> 32)]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x, y = a.cast(counters, a.UINT32) + keys[0], a.cast(counters >> 32, a.UINT32) + keys[1]
    for turn in range(1, 6):
        for bits in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x, y = x + keys[turn % 3], y + keys[(turn + 1) % 3] + turn
    return a.stack([x, y], counters.ndim)


def _blocks_at(key: X, counter: X, offsets: X) -> X:
    """Four random uint32 for each of these offsets from the counter, on the host."""
    if counter.size == 1:
        return _threefry(key, (counter + 2 * offsets.view(np.uint64))[:, None] + np.arange(2, dtype=np.uint64))
    words = np.empty((len(offsets), 4), np.uint32)
    text_loops.sampling.philox(int(key), np.ascontiguousarray(counter), offsets, words)
    return words


def random_words(key: X, counter: X, count: Any, wide: bool) -> X:
    """`count` random uint32; if `wide`, as many pairs of them."""
    total = count * (2 if wide else 1)
    blocks = ceil_divide(total, 4)
    if not a.compiling() and next(_draws) >= _COLD_DRAWS:
        return _blocks_at(key, counter, np.arange(blocks)).ravel()[:total].reshape((count, 2) if wide else count)
    words = (
        a.philox(key, counter, blocks) if counter.size == 2 else _threefry(key, counter + a.iota(2 * blocks, a.UINT64))
    )
    words = a.narrow(a.reshape(words, (4 * blocks,)), 0, 0, total)
    return a.reshape(words, (count, 2)) if wide else words


def joined(low: X, high: X) -> X:
    return a.cast(low, a.UINT64) | (a.cast(high, a.UINT64) << 32)


def _unit_interval(words: X, dtype: DType) -> X:
    """Random bits as the fraction of a number from 1 to 2, less one."""
    if dtype is dtypes.float64:
        fraction = joined(a.pick(words, words.ndim - 1, 1), a.pick(words, words.ndim - 1, 0) & 0xFFFFF)
        return a.bitcast(fraction | (1023 << 52), a.FLOAT64) - 1
    bits = {dtypes.float32: 23, dtypes.float16: 10, dtypes.bfloat16: 7}[dtype]
    return a.bitcast(((words & ((1 << bits) - 1)) << (23 - bits)) | (127 << 23), a.FLOAT32) - 1


def uniform(key: X, counter: X, shape: Any, dtype: DType) -> X:
    return a.reshape(
        _unit_interval(random_words(key, counter, math.prod(shape), dtype is dtypes.float64), dtype), shape
    )


def _box_muller(uniforms: X) -> X:
    """Two normal values for each pair along the last axis."""
    halves = [a.narrow(uniforms, uniforms.ndim - 1, n, 1) if a.compiling() else uniforms[..., n, None] for n in (0, 1)]
    radius, turn = halves
    radius = a.sqrt(a.log(a.maximum(radius, _SMALLEST_RADIUS_INPUT)) * -2)
    angle = a.cast(a.cast(turn, a.FLOAT64) * (2 * math.pi), turn.dtype)
    return a.concat([a.sin(angle) * radius, a.cos(angle) * radius], uniforms.ndim - 1)


def _normal(key: X, counter: X, shape: Any, dtype: DType) -> X:
    count = math.prod(shape)
    pairs = ceil_divide(count, 2)
    values = _box_muller(uniform(key, counter, (pairs, 2), dtype if dtype is dtypes.float64 else dtypes.float32))
    return a.reshape(a.narrow(a.reshape(values, (2 * pairs,)), 0, 0, count), shape)


@kernel_when_large
def _normal_pairs(words: X, *, dtype: DType) -> X:
    return _box_muller(_unit_interval(words, dtype))


def _truncated_normal(key: X, counter: X, shape: Any, dtype: DType) -> X:
    """Each group of four words has a stretch of counters to itself, and draws until enough values are accepted."""
    dtype, pair = (dtype, (-1, 2, 2)) if dtype is dtypes.float64 else (dtypes.float32, (-1, 2))
    group = 16 // dtype.size
    groups = ceil_divide(math.prod(shape), group)
    values = np.empty((groups, group), dtype.numpy)
    filled = np.zeros(groups, np.uint8)
    waiting = np.arange(groups)
    used = 0
    while len(waiting):
        blocks = 3 if len(waiting) < _FEW else 1  # few groups are cheaper to finish in one pass
        offsets = waiting[:, None] * (group * RESERVED_PER_VALUE // 4) + np.arange(used, used + blocks)
        drawn = _normal_pairs(_blocks_at(key, counter, offsets.ravel()).reshape(pair), dtype=dtype)
        passed = abs(drawn) < _TRUNCATION
        left = text_loops.sampling.accept(drawn, passed, blocks * group, waiting, filled, values, 4 // group)
        waiting, used = waiting[:left], used + blocks
    return values.ravel()[: math.prod(shape)].reshape(shape)


def _bits(key: X, counter: X, shape: Any, dtype: Any) -> X:
    """Unsigned integers as wide as `dtype`."""
    wide = dtype.itemsize == 8
    words = random_words(key, counter, math.prod(shape), wide)
    return a.reshape(joined(a.pick(words, 1, 0), a.pick(words, 1, 1)) if wide else words, shape)


def _full_range(key: X, counter: X, shape: Any, dtype: DType) -> X:
    return a.bitcast(_bits(key, counter, shape, dtype.numpy), dtype.numpy)


def uniform_integers(key: X, counter: X, shape: Any, low: X, high: X) -> X:
    if math.prod(shape) != 0:
        a.require(low < high, high, lambda limit: Fault(f"minval must be less than maxval, which is {limit}"))
    bits = _bits(key, counter, shape, low.dtype)
    return low + a.bitcast(a.mod(bits, a.bitcast(high - low, bits.dtype)), low.dtype)


def shuffle_integers(key: X, counter: X, x: X) -> None:
    """Shuffles a contiguous vector of int64 in place."""
    text_loops.sampling.shuffle(x, random_words(key, counter, len(x), False))


def shuffled(key: X, counter: X, x: X) -> X:
    """The result of a Fisher-Yates shuffle."""
    count = len(x) if x.ndim else 0
    if count < 2:
        return x
    rows = np.arange(count)
    shuffle_integers(key, counter, rows)
    return x.take(rows, 0)


# Stateless ops


def _seed_shape(seed: X) -> Any:
    need_shape(seed, (2,), "seed")
    return (1,), (2,)


@op(
    "StatelessRandomGetKeyCounter",
    "seed: Tseed -> key: uint64, counter: uint64",
    _seed_shape,
    Tseed=INDICES,
    partial=True,
)
def key_and_counter(seed: X) -> Any:
    mixed = a.reshape(a.philox(a.constant(_SEED_KEY, a.UINT64), a.cast(seed, a.UINT64), 1), (2, 2))
    halves = joined(a.pick(mixed, 1, 0), a.pick(mixed, 1, 1))
    return a.narrow(halves, 0, 0, 1), a.select(a.iota(2) > 0, halves, 0)


def from_seed(seed: X) -> tuple[X, X]:
    """The key and counter, as samplers take them, of a stateless seed."""
    key, counter = key_and_counter(seed)
    return a.reshape(key, ()), counter


@op("StatelessRandomGetAlg", "-> alg: int32", scalar_shape, exact=True)
def _algorithm() -> X:
    return a.constant(_PHILOX, a.INT32)


@op(
    "StatelessRandomGetKeyCounterAlg",
    "seed: Tseed -> key: uint64, counter: uint64, alg: int32",
    lambda seed: (*_seed_shape(seed), ()),
    Tseed=INDICES,
    partial=True,
)
def _key_counter_and_algorithm(seed: X) -> Any:
    return *key_and_counter(seed), _algorithm()


def check_generator(key: X, counter: X, algorithm: Any) -> None:
    need_shape(key, (1,), "key")
    need_shape(counter, (_counter_size(algorithm),), "counter")


def _counter_size(algorithm: Any) -> int | None:
    if algorithm not in (_PHILOX, _THREEFRY, _AUTOMATIC, None):
        raise Fault(f"{algorithm} is not the number of an algorithm")
    return algorithm and (1 if algorithm == _THREEFRY else 2)


def values_shape(shape: Any, *bounds: X, **_: Any) -> Any:
    for bound in bounds:
        need_rank(bound, 0, "each of minval and maxval")
    return None if shape is None else dimensions(shape)


def stateless_shape(shape: Any, key: X, counter: X, algorithm: Any, *bounds: X, **_: Any) -> Any:
    check_generator(key, counter, algorithm)
    return values_shape(shape, *bounds)


def _stateless(
    sampler: Callable[..., X], shape: Any, key: X, counter: X, algorithm: Any, *, dtype: DType = dtypes.float32
) -> X:
    return sampler(a.reshape(key, ()), counter, shape, dtype)


GENERATOR = "key: uint64, counter: uint64, alg: int32!"
_SAMPLERS = {"Uniform": uniform, "Normal": _normal, "Truncated": _truncated_normal}
for _name, _kind in {
    "StatelessRandomUniformV2": "Uniform",
    "StatelessRandomNormalV2": "Normal",
    "StatelessTruncatedNormalV2": "Truncated",
}.items():
    _options = {
        "dtype": FLOATS,
        "Tshape": INDICES,
        "partial": True,
        "exact": _kind == "Uniform",
        "host": _kind == "Truncated",
    }
    op(_name, f"shape: Tshape!, {GENERATOR} -> output: dtype", stateless_shape, **_options)(
        functools.partial(_stateless, _SAMPLERS[_kind])
    )


@op(
    "StatelessRandomUniformIntV2",
    f"shape: Tshape!, {GENERATOR}, minval: dtype, maxval: dtype -> output: dtype",
    stateless_shape,
    dtype=INDICES,
    Tshape=INDICES,
    partial=True,
)
def _stateless_integers(shape: Any, key: X, counter: X, algorithm: Any, low: X, high: X) -> X:
    return uniform_integers(a.reshape(key, ()), counter, shape, low, high)


WORDS = INDICES | {dtypes.uint32, dtypes.uint64}


@op(
    "StatelessRandomUniformFullIntV2",
    f"shape: Tshape!, {GENERATOR} -> output: dtype",
    stateless_shape,
    dtype=WORDS,
    Tshape=INDICES,
    partial=True,
)
def _stateless_full_range(shape: Any, key: X, counter: X, algorithm: Any, *, dtype: DType = dtypes.uint64) -> X:
    return _full_range(a.reshape(key, ()), counter, shape, dtype)


# The first versions of these ops take the seed itself.


def seeded_shape(shape: Any, seed: X, *bounds: X, **_: Any) -> Any:
    _seed_shape(seed)
    return values_shape(shape, *bounds)


for _name, _sampler, _types, _default in [
    ("StatelessRandomUniform", uniform, FLOATS, dtypes.float32),
    ("StatelessRandomNormal", _normal, FLOATS, dtypes.float32),
    ("StatelessTruncatedNormal", _truncated_normal, FLOATS, dtypes.float32),
    ("StatelessRandomUniformFullInt", _full_range, WORDS, dtypes.uint64),
]:
    _options = {"dtype": _types, "T": INDICES, "Tseed": INDICES, "partial": True, "host": "Truncated" in _name}
    op(_name, "shape: T!, seed: Tseed -> output: dtype", seeded_shape, attrs={"dtype": _default}, **_options)(
        functools.partial(lambda sampler, shape, seed, **attrs: sampler(*from_seed(seed), shape, **attrs), _sampler)
    )


@op(
    "StatelessRandomUniformInt",
    "shape: T!, seed: Tseed, minval: dtype, maxval: dtype -> output: dtype",
    seeded_shape,
    dtype=INDICES,
    T=INDICES,
    Tseed=INDICES,
    partial=True,
)
def _seeded_integers(shape: Any, seed: X, low: X, high: X) -> X:
    return uniform_integers(*from_seed(seed), shape, low, high)


def _shuffle_shape(x: X, key: X, counter: X, algorithm: Any) -> Any:
    check_generator(key, counter, algorithm)
    return x.shape


@op("StatelessShuffle", f"value: T, {GENERATOR} -> output: T", _shuffle_shape, host=True, partial=True)
def _stateless_shuffle(x: X, key: X, counter: X, algorithm: Any) -> X:
    return shuffled(key.reshape(()), counter, x)


# Stateful ops. A stream is a hidden variable: its key, then the two halves of its counter.


def new_stream(seed: int, seed2: int) -> EagerTensor:
    words = (
        np.frombuffer(os.urandom(24), np.uint64).copy()
        if seed == seed2 == 0
        else np.array([seed, 0, seed2]).astype(np.uint64)
    )
    stream = VariableStorage(dtypes.uint64, (3,), words)
    vars(stream)["seeds"] = (seed, seed2) if seed or seed2 else None  # from which each dataset iterator starts it anew
    return EagerTensor(stream, dtypes.resource)


_unseeded = new_stream(0, 0)
eager_streams: dict[Any, EagerTensor] = {}  # eager ops with equal seeds go on with one stream
_traced_streams: set[weakref.ref[VariableStorage]] = set()  # those with seeds


def _reseed() -> None:
    """A forked child must not repeat its parent's draws."""
    vars(_unseeded._value).update(vars(new_stream(0, 0)._value))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed)


def stream_for(name: str, attrs: dict[str, Any]) -> EagerTensor:
    return own_stream(name, attrs) if attrs["seed"] or attrs["seed2"] else _unseeded


def own_stream(name: str, attrs: dict[str, Any]) -> EagerTensor:
    """A stream that no other op shares, even without seeds."""
    stream = new_stream(attrs["seed"], attrs["seed2"])
    if state.graph is None:
        return eager_streams.setdefault((name, *attrs.values()), stream)
    if attrs["seed"] or attrs["seed2"]:
        _traced_streams.add(weakref.ref(stream._value, _traced_streams.discard))
    return stream


def restart_streams() -> None:
    """Takes every op that has seeds back to its first draw, also in functions that are traced already."""
    eager_streams.clear()
    for reference in list(_traced_streams):
        if (stream := reference()) is not None:
            stream.write(new_stream(*vars(stream)["seeds"])._value.array)


def reserve(stream: X, blocks: Any) -> tuple[X, X]:
    """The stream's key and counter. It moves on by `blocks`."""
    before = []

    def advance(words: X) -> X:
        before.append(words)
        return words + a.constant([0, blocks, 0], a.UINT64)

    stream.update(advance)
    (words,) = before
    return (a.pick(words, 0, 0), a.narrow(words, 0, 1, 2)) if a.compiling() else (words[0, ...], words[1:])


def _stateful(sampler: Callable[..., X], shape: Any, stream: X, *, dtype: DType, seed: int = 0, seed2: int = 0) -> X:
    return sampler(*reserve(stream, math.prod(shape) * RESERVED_PER_VALUE), shape, dtype)


STATEFUL: dict[str, Any] = {"stateful": True, "hidden": stream_for, "partial": True}
for _name, _kind in {
    "RandomUniform": "Uniform",
    "RandomStandardNormal": "Normal",
    "TruncatedNormal": "Truncated",
}.items():
    _options = {"dtype": FLOATS, "T": INDICES, "exact": _kind == "Uniform", "host": _kind == "Truncated", **STATEFUL}
    op(_name, "shape: T!, _stream: resource -> output: dtype", lambda shape, _, **__: values_shape(shape), **_options)(
        functools.partial(_stateful, _SAMPLERS[_kind])
    )


@op(
    "RandomUniformInt",
    "shape: T!, minval: Tout, maxval: Tout, _stream: resource -> output: Tout",
    values_shape,
    T=INDICES,
    Tout=INDICES,
    **STATEFUL,
)
def _integers(shape: Any, low: X, high: X, stream: X, *, seed: int = 0, seed2: int = 0) -> X:
    return uniform_integers(*reserve(stream, math.prod(shape) * RESERVED_PER_VALUE), shape, low, high)


@op("RandomShuffle", "value: T, _stream: resource -> output: T", same_shape, host=True, **STATEFUL)
def _shuffle(x: X, stream: X, *, seed: int = 0, seed2: int = 0) -> X:
    return shuffled(*reserve(stream, ceil_divide(max(len(x) - 1, 0), 4)), x) if x.ndim else x


# A Generator's state is a variable of int64: its counter, then its key.


def check_state(variable: X, algorithm: Any) -> None:
    dtype, shape = variable.contents() or (dtypes.int64, None)
    size = _counter_size(algorithm)
    if dtype is not dtypes.int64 or not shapes.compatible(shape, (size and size + 1,)):
        raise Fault(f"{dtype.name} of shape {shape} is not a state of algorithm {algorithm}")


def _skip_shape(variable: X, algorithm: Any, delta: X) -> Any:
    check_state(variable, algorithm)
    need_rank(delta, 0, "delta")
    return (3,)


@op(
    "RngReadAndSkip",
    "resource: resource, alg: int32!, delta: uint64 -> value: int64",
    _skip_shape,
    stateful=True,
    effects=True,
    partial=True,
)
def read_and_skip(variable: X, algorithm: Any, delta: X) -> X:
    before = []

    def advance(state: X) -> X:
        before.append(state)
        words, step, place = a.bitcast(state, a.UINT64), delta * RESERVED_PER_VALUE, a.iota(state.size)
        carry = a.cast(a.narrow(words, 0, 0, 1) + step < step, a.UINT64)
        return a.bitcast(words + a.select(place < 1, step, a.select(place < state.size - 1, carry, 0)), a.INT64)

    variable.update(advance)
    return a.pad(before[0], (0,), (3,))
