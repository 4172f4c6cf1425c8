"""Smooth functions as Chebyshev series, which are fitted while compiling and hold the terms that the dtype needs."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.ops.declare import X

_POINTS, _MOST_TERMS = 400, 64


@functools.cache
def _cosines() -> Any:
    angles = np.arccos(np.longdouble(-1)) * (np.arange(_POINTS) + 0.5) / _POINTS
    return np.cos(np.arange(_MOST_TERMS)[:, None] * angles)


@functools.cache
def _series(function: Callable[..., Any], args: tuple[Any, ...], low: float, high: float, precision: float) -> Any:
    """Far more points than terms, so that the rounding errors of `function` average out."""
    values = function(((high + low) / 2 + (high - low) / 2 * _cosines()[1]).astype(np.float64), *args)
    terms = (_cosines() @ (values - values.mean()) * (2 / _POINTS)).astype(np.float64)
    terms[0] += values.mean() - terms[0] / 2
    negligible = abs(terms) < precision / 4 * abs(values).max()
    return terms[: max(2, np.flatnonzero(negligible[:-1] & negligible[1:])[0])].tolist()


def fitted(function: Callable[..., Any], x: X, edges: Sequence[float], *args: Any) -> X:
    """`function(x, *args)`, a function of NumPy's float64, from one series between each two of the rising edges."""
    pieces = list(itertools.pairwise(edges))
    beyond = [x > edge for edge in edges[1:-1]]

    def chosen(numbers: Sequence[float]) -> X:
        result = a.constant(numbers[0], x.dtype)
        for is_beyond, number in zip(beyond, numbers[1:]):
            result = a.select(is_beyond, a.constant(number, x.dtype), result)
        return result

    series = [_series(function, args, low, high, float(np.finfo(x.dtype).eps)) for low, high in pieces]
    first, *middle, last = map(chosen, itertools.zip_longest(*series, fillvalue=0.0))
    twice = (x - chosen([(low + high) / 2 for low, high in pieces])) * chosen(
        [4 / (high - low) for low, high in pieces]
    )
    total, before = last, a.constant(0, x.dtype)
    for term in reversed(middle):  # Clenshaw's recurrence
        total, before = twice * total + (term - before), total
    return (twice * 0.5 * total - before) + first
