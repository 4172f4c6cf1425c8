"""tf.random.Generator: a random stream whose state is a variable."""

import os
from typing import Any

import numpy as np

from headrace.api import random, shaping
from headrace.api.creation import as_shape_tensor
from headrace.api.random import Algorithm, algorithm_number
from headrace.api.variables import Variable
from headrace.core import context, dtypes
from headrace.core.context import init_scope
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.trackable import AutoTrackable

_WORD = 2**64


def _state_size(alg: Any) -> int:
    return 2 if algorithm_number(alg) == Algorithm.THREEFRY.value else 3


def _signed(words: Any) -> Any:
    if hasattr(words, "dtype") and not isinstance(words, np.ndarray | np.generic):
        return raw.Cast(words, DstT=dtypes.int64)
    return np.array(np.array(words, object) % _WORD, np.uint64).view(np.int64)


def create_rng_state(seed: Any, alg: Any) -> Any:
    """A generator's state from an integer of any size, or from a vector of them."""
    size = _state_size(alg)
    words = [int(seed) >> 64 * place for place in range(size)] if isinstance(seed, int | np.integer) else seed
    words = convert_to_tensor(_signed(words))
    if words.ndim not in (0, 1):
        raise ValueError(f"seed must be an integer or a vector, but has shape {words.shape}")
    return shaping.concat([np.zeros(size, np.int64), raw.Reshape(words, [-1])[:size]], 0)[-size:]


def _state_of(key: Any, counter: Any, alg: Any) -> Any:
    key, counter = convert_to_tensor(_signed(key)), convert_to_tensor(_signed(counter))
    key.shape.assert_is_compatible_with([])
    counter.shape.assert_is_compatible_with([_state_size(alg) - 1])
    return shaping.concat([counter, [key]], 0)


def reserve(handle: Any, alg: int, shape: Any) -> tuple[Any, Any, int]:
    """Moves the state in a variable on, and gives the key, counter and algorithm for values of this shape."""
    count, last = raw.Prod(raw.Cast(shape, DstT=dtypes.int64), 0), _state_size(alg) - 1
    words = raw.Bitcast(raw.RngReadAndSkip(handle, alg, raw.Cast(count, DstT=dtypes.uint64)), type=dtypes.uint64)
    return words[last : last + 1], words[:last], alg


class Generator(AutoTrackable):
    """A stream of random numbers that checkpoints save, and that goes on from call to call of a tf.function."""

    def __init__(self, copy_from: "Generator | None" = None, state: Any = None, alg: Any = None) -> None:
        if (copy_from is None) == (state is None) or (state is None) != (alg is None):
            raise ValueError("A Generator needs either copy_from, or both state and alg")
        if copy_from is not None:
            state, alg = copy_from.state.read_value(), copy_from.algorithm
        self._alg = algorithm_number(alg)
        if not isinstance(state, Variable):
            state = Variable(_signed(state), name="StateVar", trainable=False)
        state.shape.assert_is_compatible_with([_state_size(alg)])
        self._state_var = state

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> "Generator":
        """A generator that goes on from `state`."""
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> "Generator":
        """A generator whose stream follows from `seed`."""
        alg = Algorithm.PHILOX if alg is None else alg
        return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> "Generator":
        """A generator seeded by the operating system."""
        return cls.from_seed(int.from_bytes(os.urandom(24), "little"), alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> "Generator":
        """A generator at position `counter` of the stream that `key` names."""
        return cls(state=_state_of(key, counter, alg), alg=alg)

    @property
    def state(self) -> Any:
        return self._state_var

    @property
    def algorithm(self) -> int:
        return self._alg

    @property
    def key(self) -> Any:
        return self._state_var[-1]

    def reset(self, state: Any) -> None:
        """Goes on from `state`."""
        self._state_var.assign(_signed(state))

    def reset_from_seed(self, seed: Any) -> None:
        """Starts the stream of `seed`."""
        self.reset(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        """Goes to position `counter` of the stream that `key` names."""
        self.reset(_state_of(key, counter, self._alg))

    def skip(self, delta: Any) -> Any:
        """Moves on as if `delta` values had been drawn, and gives the state before."""
        return raw.RngReadAndSkip(self._state_var.handle, self._alg, raw.Cast(delta, DstT=dtypes.uint64))

    def _reserve(self, shape: Any) -> tuple[Any, tuple[Any, ...]]:
        """The shape as a tensor, and the key, counter and algorithm for that many values."""
        shape = as_shape_tensor(shape)
        key, counter, alg = reserve(self._state_var.handle, self._alg, shape)
        return shape, (self._own_key(key), counter, alg)

    def _own_key(self, key: Any) -> Any:
        """A generator that was made in a strategy's scope gives each replica a stream of its own."""
        replica = getattr(context.state.distribution, "replica_id", None)
        if replica is None or not hasattr(self._state_var, "_distribute_strategy"):
            return key
        counter = np.array([replica, 0], np.uint64)
        return raw.StatelessRandomUniformFullIntV2([1], key, counter, Algorithm.PHILOX.value, dtype=dtypes.uint64)

    def normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Any:
        """Normally distributed values."""
        shape, generator = self._reserve(shape)
        return random.scaled(raw.StatelessRandomNormalV2(shape, *generator, dtype=dtype), stddev, mean, name)

    def truncated_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Any:
        """Normally distributed values within two deviations of the mean."""
        shape, generator = self._reserve(shape)
        return random.scaled(raw.StatelessTruncatedNormalV2(shape, *generator, dtype=dtype), stddev, mean, name)

    def uniform(
        self, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Any:
        """Values spread evenly over [minval, maxval); integers without bounds cover their whole type."""
        return random.keyed_uniform(*self._reserve(shape), minval, maxval, dtype, name)

    def uniform_full_int(self, shape: Any, dtype: Any = dtypes.uint64, name: str | None = None) -> Any:
        """Integers spread evenly over their whole type."""
        shape, generator = self._reserve(shape)
        return raw.StatelessRandomUniformFullIntV2(shape, *generator, dtype=dtype, name=name)

    def binomial(self, shape: Any, counts: Any, probs: Any, dtype: Any = dtypes.int32, name: str | None = None) -> Any:
        """Successes in `counts` trials. `shape` ends with that of the parameters."""
        return raw.StatefulRandomBinomial(
            self._state_var.handle, self._alg, as_shape_tensor(shape), counts, probs, dtype=dtype, name=name
        )

    def make_seeds(self, count: int = 1) -> Any:
        """Seeds for stateless ops, as the columns of a [2, count] matrix."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return raw.Pack([keys, raw.ZerosLike(keys)])

    def split(self, count: int = 1) -> list["Generator"]:
        """New generators, each independent of this one and of the others."""
        keys = self.uniform_full_int([count], dtypes.int64)
        start = [0] * (_state_size(self._alg) - 1)
        return [Generator.from_key_counter(key, start, self._alg) for key in shaping.unstack(keys, count)]


_global_generator: Generator | None = None


def get_global_generator() -> Generator:
    """The process's shared generator, which is seeded by the operating system on first use."""
    global _global_generator
    if _global_generator is None:
        with init_scope():
            _global_generator = Generator.from_non_deterministic_state()
    return _global_generator


def set_global_generator(generator: Generator) -> None:
    """Replaces the shared generator. Functions that are already traced keep the old one."""
    global _global_generator
    _global_generator = generator
