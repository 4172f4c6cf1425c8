"""The initializers at the top level of `tf`. Keras has its own."""

from typing import Any

from headrace.api import creation, random
from headrace.core import dtypes
from headrace.core.tensor import is_tensor


class Initializer:
    """Makes the first value of a variable, given its shape and dtype."""

    def __call__(self, shape: Any, dtype: Any = dtypes.float32, **kwargs: Any) -> Any:
        if kwargs.keys() - {"partition_shape", "partition_offset"}:
            raise TypeError(f"An initializer takes partition_shape and partition_offset, not {', '.join(kwargs)}")
        return self._make(kwargs.get("partition_shape", shape), dtypes.as_dtype(dtype))

    def _make(self, shape: Any, dtype: dtypes.DType) -> Any:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """The arguments that make this initializer again."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """The initializer that `get_config` described."""
        return cls(**{name: value for name, value in config.items() if name != "dtype"})


def _checked(dtype: dtypes.DType, allowed: frozenset[dtypes.DType]) -> dtypes.DType:
    if dtype not in allowed:
        raise ValueError(f"This initializer cannot make {dtype.name} values")
    return dtype


class Zeros(Initializer):
    """Fills with zeros."""

    def _make(self, shape: Any, dtype: dtypes.DType) -> Any:
        return creation.zeros(shape, _checked(dtype, dtypes.NUMBERS | {dtypes.bool}))


class Ones(Initializer):
    """Fills with ones."""

    def _make(self, shape: Any, dtype: dtypes.DType) -> Any:
        return creation.ones(shape, _checked(dtype, dtypes.NUMBERS | {dtypes.bool}))


class Constant(Initializer):
    """Fills with one value, or with as many values as there are elements."""

    def __init__(self, value: Any = 0, support_partition: bool = False) -> None:
        if is_tensor(value) or value is None:
            raise TypeError(f"value must be a number, a list or a NumPy array, not {type(value).__name__}")
        self.value, self._support_partition = value, support_partition

    def __call__(self, shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
        if kwargs and not self._support_partition:
            raise ValueError("To make a part of the value, pass support_partition=True")
        whole = creation.constant(self.value, dtype, shape)
        if "partition_shape" not in kwargs:
            return whole
        return whole[
            tuple([slice(at, at + size) for at, size in zip(kwargs["partition_offset"], kwargs["partition_shape"])])
        ]


def _draw(kind: str, shape: Any, bounds: tuple[Any, Any], dtype: dtypes.DType, seed: int | None) -> Any:
    """With a seed, every call gives the same values."""
    if seed is None:
        return getattr(random, kind)(shape, *bounds, dtype)
    return getattr(random, f"stateless_{kind}")(shape, [seed, 0], *bounds, dtype)


class RandomNormal(Initializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: Any = 0.0, stddev: Any = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _make(self, shape: Any, dtype: dtypes.DType) -> Any:
        return _draw("normal", shape, (self.mean, self.stddev), _checked(dtype, dtypes.FLOATS), self.seed)


class RandomUniform(Initializer):
    """Draws evenly from `minval` up to, but without, `maxval`."""

    def __init__(self, minval: Any = -0.05, maxval: Any = 0.05, seed: int | None = None) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _make(self, shape: Any, dtype: dtypes.DType) -> Any:
        return _draw("uniform", shape, (self.minval, self.maxval), _checked(dtype, dtypes.REALS), self.seed)
