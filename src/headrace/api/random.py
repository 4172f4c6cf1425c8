"""tf.random, with TensorFlow's rules for combining the global seed with an op's."""

import enum
import random
import weakref
from collections.abc import Callable
from typing import Any

from headrace.api.creation import as_shape_tensor
from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import session_graph
from headrace.core.registry import raw
from headrace.ops.random import WORDS, new_stream, restart_streams

_MODULUS = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321

_global_seed: int | None = None
_eager_seeds = random.Random()
_seeds_taken: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class Algorithm(enum.Enum):
    """The counter-based generators of random bits."""

    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


def algorithm_number(alg: Any) -> int:
    """The number of an Algorithm, or of its name."""
    if isinstance(alg, str):
        named = {member.name.replace("_", "").lower(): member for member in Algorithm}
        alg = named.get(alg.strip().lower().replace("_", "").replace("-", ""), alg)
    return Algorithm(int(alg) if hasattr(alg, "dtype") else alg).value


def set_seed(seed: int | None) -> None:
    """Sets the global seed, and starts every seeded op's sequence again."""
    global _global_seed
    if (graph := session_graph()) is not None:
        graph.seed = None if seed is None else int(seed)
        return
    _global_seed = None if seed is None else int(seed)
    _eager_seeds.seed(_global_seed)
    restart_streams()


def _seed_in_force() -> int | None:
    """A session's graph has a seed of its own."""
    return _global_seed if (graph := session_graph()) is None else graph.seed


def get_seed(op_seed: int | None) -> tuple[int | None, int | None]:
    """The two seeds for an op, or Nones where it should be truly random."""
    shared = _seed_in_force()
    if op_seed is None:
        if shared is None:
            return None, None
        if state.graph is None:
            op_seed = _eager_seeds.randint(0, _MODULUS)
        else:
            op_seed = _seeds_taken.get(state.graph, 0)
            _seeds_taken[state.graph] = op_seed + 1
    seeds = (_DEFAULT_GLOBAL_SEED if shared is None else shared) % _MODULUS, int(op_seed) % _MODULUS
    return (0, _MODULUS) if seeds == (0, 0) else seeds


def draw(op: Callable[..., Any], seed: int | None, *inputs: Any, **attrs: Any) -> Any:
    first, second = (part or 0 for part in get_seed(seed))
    if seed is None and _global_seed is not None and state.graph is None:  # such seeds never come again: keep no stream
        inputs = (*inputs, new_stream(first, second))
    return op(*inputs, seed=first, seed2=second, **attrs)


def generator_of(seed: Any, alg: Any) -> tuple[Any, ...]:
    """The key, counter and algorithm that stateless ops take."""
    if algorithm_number(alg) != Algorithm.THREEFRY.value:
        return (*raw.StatelessRandomGetKeyCounter(seed), algorithm_number(alg))
    key = raw.Bitcast(raw.Cast(seed, DstT=dtypes.uint32), type=dtypes.uint64)
    return raw.Reshape(key, [1]), convert_to_tensor([0], dtypes.uint64), Algorithm.THREEFRY.value


def _bounds(minval: Any, maxval: Any, dtype: Any) -> tuple[Any, Any]:
    dtype = dtypes.as_dtype(dtype)
    if dtype not in dtypes.FLOATS | dtypes.INDICES:
        raise ValueError(f"Uniform values can be floats, int32 or int64; not {dtype.name}")
    if dtype.is_integer and (minval is None or maxval is None):
        raise ValueError("Uniform integers need a minval and a maxval")
    return convert_to_tensor(minval, dtype), convert_to_tensor(1 if maxval is None else maxval, dtype)


def scaled(values: Any, scale: Any, offset: Any, name: str | None) -> Any:
    return raw.AddV2(
        values * convert_to_tensor(scale, values.dtype), convert_to_tensor(offset, values.dtype), name=name
    )


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Values spread evenly over [minval, maxval)."""
    low, high = _bounds(minval, maxval, dtype)
    if low.dtype.is_integer:
        return draw(raw.RandomUniformInt, seed, as_shape_tensor(shape), low, high, name=name)
    return scaled(draw(raw.RandomUniform, seed, as_shape_tensor(shape), dtype=dtype), high - low, low, name)


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Normally distributed values."""
    return scaled(draw(raw.RandomStandardNormal, seed, as_shape_tensor(shape), dtype=dtype), stddev, mean, name)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Normally distributed values, drawn again while they are two deviations or more from the mean."""
    return scaled(draw(raw.TruncatedNormal, seed, as_shape_tensor(shape), dtype=dtype), stddev, mean, name)


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Any:
    """The rows in a random order."""
    return draw(raw.RandomShuffle, seed, value, name=name)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Any:
    """Like uniform, but a function of `seed`, which is two integers."""
    return keyed_uniform(as_shape_tensor(shape), generator_of(seed, alg), minval, maxval, dtype, name)


def keyed_uniform(shape: Any, generator: Any, minval: Any, maxval: Any, dtype: Any, name: str | None) -> Any:
    """Uniform values from a key, counter and algorithm. Integers without bounds cover their whole type."""
    if dtypes.as_dtype(dtype) in WORDS and minval is None and maxval is None:
        return raw.StatelessRandomUniformFullIntV2(shape, *generator, dtype=dtype, name=name)
    low, high = _bounds(minval, maxval, dtype)
    if low.dtype.is_integer:
        return raw.StatelessRandomUniformIntV2(shape, *generator, low, high, name=name)
    return scaled(raw.StatelessRandomUniformV2(shape, *generator, dtype=dtype), high - low, low, name)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Any:
    """Like normal, but a function of `seed`."""
    return scaled(
        raw.StatelessRandomNormalV2(as_shape_tensor(shape), *generator_of(seed, alg), dtype=dtype), stddev, mean, name
    )


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Any:
    """Like truncated_normal, but a function of `seed`."""
    return scaled(
        raw.StatelessTruncatedNormalV2(as_shape_tensor(shape), *generator_of(seed, alg), dtype=dtype),
        stddev,
        mean,
        name,
    )


def stateless_shuffle(value: Any, seed: Any, alg: Any = "auto_select", name: str | None = None) -> Any:
    """Like shuffle, but a function of `seed`."""
    return raw.StatelessShuffle(value, *generator_of(seed, alg), name=name)


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Any:
    """`num` new seeds from one."""
    seed = convert_to_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Any:
    """A new seed from a seed and an integer."""
    data = convert_to_tensor(data)
    return raw.Pack([stateless_uniform((), seed, None, None, data.dtype, alg=alg), data])
