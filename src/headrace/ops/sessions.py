"""Ops of the graphs that sessions run."""

from typing import Any

from headrace.core import shapes
from headrace.ops.declare import X, need_shape, no_work, op


def _default_shape(x: X, *, shape: shapes.Shape) -> shapes.Shape:
    need_shape(x, shape, "the default")
    return shape


# Stateful, since a feed may replace its value, which tracing therefore must not take for known.
@op(
    "PlaceholderWithDefault",
    "input: dtype -> output: dtype",
    _default_shape,
    lambda node, dy: (dy,),
    stateful=True,
    exact=True,
    partial=True,
    work=no_work,
)
def _default(x: X, *, shape: Any) -> X:
    return x
