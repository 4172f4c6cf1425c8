"""Windows that remember where their maximum was: greyscale dilation, and max pooling with positions."""

import functools
import math
from typing import Any

from headrace.compiler import arrays as a
from headrace.compiler.primitives import identity_of
from headrace.core import dtypes
from headrace.core.dtypes import INDICES, REALS
from headrace.core.registry import REQUIRED, raw
from headrace.ops.declare import X, need_rank, need_shape, op
from headrace.ops.windows import Axis, Layout, patches, sum_patches

_LAYOUT, _CELLS = Layout(2, False), (4, 5)
_OPTIONS: dict[str, Any] = {"T": REALS, "widen": True, "partial": True}


def _image_shape(x: X) -> Any:
    need_rank(x, 4, "input")
    return x.shape or (None,) * 4


def _result_shape(x: X, axes: list[Axis]) -> Any:
    batch, _, _, channels = _image_shape(x)
    return _LAYOUT.shape(batch, [axis.count for axis in axes], channels)


def _inside(x: X, axes: list[Axis]) -> X:
    """Marks the cells of each window that are not padding."""
    return patches(a.full((1, *x.shape[1:3], 1), 1, a.INT32), axes) > 0


def _cell_numbers(axes: list[Axis]) -> X:
    sizes = [axis.size for axis in axes]
    return a.reshape(a.iota(math.prod(sizes), a.INT32), sizes)


def _at_maximum(cells: X, inside: X) -> X:
    return inside & (
        a.equal(cells, a.reduce(cells, "maximum", _CELLS, keepdims=True, cells=True)) | a.not_equal(cells, cells)
    )


# Dilation


def _dilation_axes(x: X, kernel: X, attrs: dict[str, Any]) -> list[Axis]:
    need_rank(kernel, 3, "filter")
    sizes = need_shape(kernel, (None, None, _image_shape(x)[3]), "filter") or ()
    return _LAYOUT.axes(_image_shape(x), sizes[:2], attrs["strides"], attrs["padding"], (), attrs["rates"])


def _raised(x: X, kernel: X, axes: list[Axis]) -> X:
    lowest = a.constant(identity_of("maximum", x.dtype), x.dtype)
    return a.select(_inside(x, axes), patches(x, axes) + a.move_axis(kernel, 2, 0), lowest)


def _dilation_gradient(node: Any, dy: X) -> Any:
    attrs = {name: node.attrs[name] for name in _DILATION_ATTRS}
    ops = raw.Dilation2DBackpropInput, raw.Dilation2DBackpropFilter
    return [functools.partial(backprop, *node.inputs, dy, **attrs) for backprop in ops]


_DILATION_ATTRS = {"strides": REQUIRED, "rates": REQUIRED, "padding": REQUIRED}


@op(
    "Dilation2D",
    "input: T, filter: T -> output: T",
    lambda x, kernel, **attrs: _result_shape(x, _dilation_axes(x, kernel, attrs)),
    _dilation_gradient,
    attrs=_DILATION_ATTRS,
    exact=True,
    **_OPTIONS,
)
def _dilation(x: X, kernel: X, **attrs: Any) -> X:
    return a.reduce(_raised(x, kernel, _dilation_axes(x, kernel, attrs)), "maximum", _CELLS, cells=True)


def _dilation_backprop_shape(by_input: bool, x: X, kernel: X, dy: X, **attrs: Any) -> Any:
    need_shape(dy, _result_shape(x, _dilation_axes(x, kernel, attrs)), "out_backprop")
    return x.shape if by_input else kernel.shape


def _dilation_backprop(by_input: bool, x: X, kernel: X, dy: X, **attrs: Any) -> X:
    axes = _dilation_axes(x, kernel, attrs)
    numbers = _cell_numbers(axes)
    tied = _at_maximum(_raised(x, kernel, axes), _inside(x, axes))
    first = a.reduce(a.select(tied, numbers, numbers.size), "minimum", _CELLS, keepdims=True, cells=True)
    shares = a.select(a.equal(numbers, first), a.reshape(dy, (*dy.shape, 1, 1)), 0)
    return sum_patches(shares, axes) if by_input else a.move_axis(a.reduce(shares, "add", [0, 1, 2]), 0, 2)


for _name, _output in [("Input", "in_backprop"), ("Filter", "filter_backprop")]:
    op(
        f"Dilation2DBackprop{_name}",
        f"input: T, filter: T, out_backprop: T -> {_output}: T",
        functools.partial(_dilation_backprop_shape, _name == "Input"),
        attrs=_DILATION_ATTRS,
        **_OPTIONS,
    )(functools.partial(_dilation_backprop, _name == "Input"))


# Max pooling with positions

_POOL_ATTRS = {"ksize": REQUIRED, "strides": REQUIRED, "padding": REQUIRED, "include_batch_in_index": False}


def _pool_axes(x: X, attrs: dict[str, Any]) -> list[Axis]:
    sizes = _LAYOUT.spatial_part(attrs["ksize"], "ksize")
    return _LAYOUT.axes(_image_shape(x), sizes, attrs["strides"], attrs["padding"])


def _image_starts(x: X) -> X:
    return a.positions(x.shape, 0) * math.prod(x.shape[1:])


def _routed_by(name: str, node: Any, gradient: X, positions: X) -> X:
    return getattr(raw, name)(node.inputs[0], gradient, positions, **{attr: node.attrs[attr] for attr in _POOL_ATTRS})


@op(
    "MaxPoolWithArgmax",
    "input: T -> output: T, argmax: Targmax",
    lambda x, **attrs: [_result_shape(x, _pool_axes(x, attrs))] * 2,
    lambda node, dy, _: (_routed_by("MaxPoolGradWithArgmax", node, dy, node.outputs[1]),),
    attrs=_POOL_ATTRS | {"Targmax": dtypes.int64},
    Targmax=INDICES,
    exact=True,
    **_OPTIONS,
)
def _max_pool_with_argmax(x: X, **attrs: Any) -> Any:
    axes, count = _pool_axes(x, attrs), math.prod(x.shape[1:])
    cells = patches(x, axes, identity_of("maximum", x.dtype))
    places = patches(a.reshape(a.iota(count), (1, *x.shape[1:])), axes, count)
    first = a.reduce(a.select(_at_maximum(cells, places < count), places, count), "minimum", _CELLS, cells=True)
    return a.reduce(cells, "maximum", _CELLS, cells=True), first + _image_starts(x) if attrs[
        "include_batch_in_index"
    ] else first


def _routing_shape(to_input: bool, x: X, gradient: X, positions: X, **attrs: Any) -> Any:
    pooled = need_shape(positions, _result_shape(x, _pool_axes(x, attrs)), "argmax")
    need_shape(gradient, pooled if to_input else x.shape, "grad")
    return x.shape if to_input else pooled


def _route(to_input: bool, x: X, gradient: X, positions: X, **attrs: Any) -> X:
    positions = a.cast(positions, a.INT64)
    positions = positions if attrs["include_batch_in_index"] else positions + _image_starts(x)
    a.require_in_range(positions, x.size, "argmax")
    flat = a.reshape(gradient, (gradient.size,))
    if not to_input:
        return a.take(flat, positions)
    return a.reshape(a.scatter(a.full((x.size,), 0, x.dtype), a.reshape(positions, flat.shape), flat, "add"), x.shape)


def _routing_gradient(opposite: str, node: Any, gradient: X) -> Any:
    return None, _routed_by(opposite, node, gradient, node.inputs[2])


_ROUTES = "MaxPoolGradWithArgmax", "MaxPoolGradGradWithArgmax"
for _name, _opposite in _ROUTES, _ROUTES[::-1]:
    op(
        _name,
        "input: T, grad: T, argmax: Targmax -> output: T",
        functools.partial(_routing_shape, _name == _ROUTES[0]),
        functools.partial(_routing_gradient, _opposite),
        attrs=_POOL_ATTRS,
        Targmax=INDICES,
        **_OPTIONS,
    )(functools.partial(_route, _name == _ROUTES[0]))
