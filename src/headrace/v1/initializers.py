"""Initializers that carry a dtype, and whose seeds are those of stateful random ops."""

import math
from collections.abc import Callable
from typing import Any

from headrace.api import creation, random
from headrace.core import dtypes
from headrace.core.shapes import TensorShape

_TRUNCATED_DEVIATION = 0.87962566103423978  # of a standard normal distribution cut off at 2


class _Initializer:
    _make: Callable[..., Any]

    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = dtypes.as_dtype(dtype)

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        return self._make(shape, dtypes.as_dtype(dtype or self.dtype))


class Zeros(_Initializer):
    """Fills with zeros."""

    _make = staticmethod(creation.zeros)


class Ones(_Initializer):
    """Fills with ones."""

    _make = staticmethod(creation.ones)


class Constant(_Initializer):
    """Fills with one value, or with as many values as there are elements."""

    def __init__(self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False) -> None:
        super().__init__(dtype)
        self.value, self._verify_shape = value, verify_shape

    def _make(self, shape: Any, dtype: Any) -> Any:
        if self._verify_shape and creation.constant(self.value).shape != shape:
            raise TypeError(f"The initializer's value does not have the shape {shape}")
        return creation.constant(self.value, dtype, shape)


class RandomNormal(_Initializer):
    """Draws from a normal distribution."""

    def __init__(
        self, mean: Any = 0.0, stddev: Any = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _make(self, shape: Any, dtype: Any) -> Any:
        return random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """Draws from within two standard deviations of a normal distribution's mean."""

    def _make(self, shape: Any, dtype: Any) -> Any:
        return random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


class RandomUniform(_Initializer):
    """Draws evenly from `minval` up to, but without, `maxval`."""

    def __init__(
        self, minval: Any = 0.0, maxval: Any = None, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _make(self, shape: Any, dtype: Any) -> Any:
        return random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


class VarianceScaling(_Initializer):
    """Draws with a variance of `scale` over the number of a unit's inputs, its outputs, or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        if scale <= 0 or mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"scale must be positive and mode fan_in, fan_out or fan_avg, not {scale} and {mode!r}")
        if distribution not in ("normal", "truncated_normal", "untruncated_normal", "uniform"):
            raise ValueError(f"There is no distribution {distribution!r}")
        self.scale, self.mode, self.distribution, self.seed = scale, mode, distribution, seed

    def _make(self, shape: Any, dtype: Any) -> Any:
        sizes: Any = TensorShape(shape).as_list()
        *window, inputs, outputs = sizes if len(sizes) > 1 else (sizes or [1]) * 2
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        variance = self.scale / max(1, math.prod(window) * fan)
        if self.distribution == "uniform":
            return random.uniform(shape, -math.sqrt(3 * variance), math.sqrt(3 * variance), dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return random.normal(shape, 0.0, math.sqrt(variance), dtype, self.seed)
        return random.truncated_normal(shape, 0.0, math.sqrt(variance) / _TRUNCATED_DEVIATION, dtype, self.seed)


class GlorotUniform(VarianceScaling):
    """Uniform, scaled by the mean of the numbers of inputs and outputs."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class GlorotNormal(VarianceScaling):
    """Truncated normal, scaled by the mean of the numbers of inputs and outputs."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


def _by_inputs(scale: float, distribution: str) -> Callable[..., VarianceScaling]:
    def make(seed: int | None = None) -> VarianceScaling:
        """An initializer that is scaled by the number of inputs."""
        return VarianceScaling(scale, "fan_in", distribution, seed)

    return make


he_normal, he_uniform = _by_inputs(2.0, "truncated_normal"), _by_inputs(2.0, "uniform")
lecun_normal, lecun_uniform = _by_inputs(1.0, "truncated_normal"), _by_inputs(1.0, "uniform")
