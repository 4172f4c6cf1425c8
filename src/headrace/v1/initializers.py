"""Initializers that carry a dtype, and whose seeds are those of stateful random ops."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import creation, linalg, random
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.v1.operations import constant

_TRUNCATED_DEVIATION = 0.87962566103423978  # of a standard normal distribution cut off at 2


class Initializer:
    _make: Callable[..., Any]

    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = dtypes.as_dtype(dtype)

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        return self._make(shape, dtypes.as_dtype(dtype or self.dtype))

    def get_config(self) -> dict[str, Any]:
        """The arguments with which to make it again."""
        names = [name for name in inspect.signature(type(self)).parameters if name != "verify_shape"]
        return {name: getattr(self, name) for name in names} | {"dtype": self.dtype.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """The initializer that `get_config` describes."""
        return cls(**config)


def _whole(shape: Any, partition_info: Any) -> Any:
    return TensorShape(shape if partition_info is None else partition_info.full_shape).as_list()


class Zeros(Initializer):
    """Fills with zeros."""

    _make = staticmethod(creation.zeros)


class Ones(Initializer):
    """Fills with ones."""

    _make = staticmethod(creation.ones)


class Constant(Initializer):
    """Fills with one value, or with the given values and then repeats of the last."""

    def __init__(self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False) -> None:
        super().__init__(dtype)
        self.value, self._verify_shape = value, verify_shape

    def _make(self, shape: Any, dtype: Any) -> Any:
        return constant(self.value, dtype, shape, verify_shape=self._verify_shape)

    def __call__(
        self, shape: Any, dtype: Any = None, partition_info: Any = None, verify_shape: bool | None = None
    ) -> Any:
        if partition_info is not None and np.size(self.value) > math.prod(shape):
            return raw.Slice(self(partition_info.full_shape, dtype), partition_info.var_offset, shape)
        return (
            Constant(self.value, dtype or self.dtype, True)(shape) if verify_shape else super().__call__(shape, dtype)
        )


class RandomNormal(Initializer):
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


class RandomUniform(Initializer):
    """Draws evenly from `minval` up to, but without, `maxval`."""

    def __init__(
        self, minval: Any = 0.0, maxval: Any = None, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _make(self, shape: Any, dtype: Any) -> Any:
        return random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


class VarianceScaling(Initializer):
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

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        sizes, dtype = _whole(shape, partition_info), dtypes.as_dtype(dtype or self.dtype)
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


class UniformUnitScaling(Initializer):
    """Draws evenly, so that a product with the values keeps the variance of its input, times `factor` squared."""

    def __init__(self, factor: float = 1.0, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(dtype)
        self.factor, self.seed = factor, seed

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        limit = math.sqrt(3 / max(1, math.prod(_whole(shape, partition_info)[:-1]))) * self.factor
        return random.uniform(shape, -limit, limit, dtype or self.dtype, self.seed)


class Orthogonal(Initializer):
    """Draws a matrix whose rows or columns are orthogonal. All axes but the last count as its rows."""

    def __init__(self, gain: float = 1.0, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(dtype)
        self.gain, self.seed = gain, seed

    def _make(self, shape: Any, dtype: Any) -> Any:
        *outer, columns = sizes = _whole(shape, None) or [0]
        if not outer:
            raise ValueError(f"An orthogonal initializer needs at least two axes, not the shape {shape}")
        rows = math.prod(outer)
        q, r = raw.Qr(random.normal([max(rows, columns), min(rows, columns)], dtype=dtype, seed=self.seed))
        q *= raw.Sign(linalg.diag_part(r))
        return self.gain * raw.Reshape(raw.Transpose(q, [1, 0]) if rows < columns else q, sizes)


class Identity(Initializer):
    """Makes an identity matrix."""

    def __init__(self, gain: float = 1.0, dtype: Any = dtypes.float32) -> None:
        super().__init__(dtype)
        self.gain = gain

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        sizes = _whole(shape, partition_info)
        if len(sizes) != 2:
            raise ValueError(f"An identity initializer makes matrices, not the shape {sizes}")
        whole = self.gain * creation.eye(sizes[0], sizes[1], dtype=dtype or self.dtype)
        return whole if partition_info is None else raw.Slice(whole, partition_info.var_offset, shape)


def _by_inputs(scale: float, distribution: str) -> Callable[..., VarianceScaling]:
    def make(seed: int | None = None) -> VarianceScaling:
        """An initializer that is scaled by the number of inputs."""
        return VarianceScaling(scale, "fan_in", distribution, seed)

    return make


he_normal, he_uniform = _by_inputs(2.0, "truncated_normal"), _by_inputs(2.0, "uniform")
lecun_normal, lecun_uniform = _by_inputs(1.0, "truncated_normal"), _by_inputs(1.0, "uniform")
