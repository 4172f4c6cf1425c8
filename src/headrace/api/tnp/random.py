"""NumPy's random functions, drawn from TensorFlow's seeded ops."""

from typing import Any

from headrace.api import random as draws
from headrace.api.tnp.promotion import X, as_dtype, asarray, listed
from headrace.core import dtypes
from headrace.core.registry import raw


def _shape(size: Any) -> list[Any]:
    return [] if size is None else listed(size)


def seed(s: Any) -> None:
    """Sets TensorFlow's global seed."""
    try:
        draws.set_seed(int(s))
    except TypeError:
        raise ValueError(f"The seed must be an integer, not {s!r}") from None


def standard_normal(size: Any = None) -> X:
    """Normal values of mean 0 and variance 1."""
    return draws.normal(_shape(size), dtype=dtypes.float64)


def randn(*args: Any) -> X:
    """Like standard_normal, with the sizes as arguments."""
    return standard_normal(args)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> X:
    """Uniform values from `low` up to `high`."""
    low, high = asarray(low, float), asarray(high, float)
    shape = raw.BroadcastArgs(raw.Shape(low), raw.Shape(high)) if size is None else _shape(size)
    return draws.uniform(shape, low, high, dtypes.float64)


def random(size: Any = None) -> X:
    """Uniform values from 0 up to 1."""
    return uniform(size=size)


def rand(*size: Any) -> X:
    """Like random, with the sizes as arguments."""
    return uniform(size=size)


def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = dtypes.int64.as_numpy_dtype) -> X:
    """Uniform integers from `low` up to `high`, or from 0 up to `low`."""
    if as_dtype(dtype) not in dtypes.INDICES:
        raise ValueError(f"dtype must be int32 or int64, not {dtype}")
    low, high = (0, low) if high is None else (low, high)
    return draws.uniform(_shape(size), low, high, as_dtype(dtype))


def poisson(lam: Any = 1.0, size: Any = None) -> X:
    """Poisson counts of mean `lam`."""
    rates = asarray(lam, float) if size is None else raw.BroadcastTo(asarray(lam, float), _shape(size))
    return draws.draw(raw.RandomPoissonV2, None, asarray([], dtypes.int32), rates, dtype=dtypes.int64)
