"""Maximum and average pooling, and their gradients."""

import functools
import math
from typing import Any

from headrace.compiler import arrays as a
from headrace.compiler.primitives import identity_of
from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import OPS, REQUIRED, raw
from headrace.core.shapes import Dims
from headrace.ops.declare import X, dimensions, need_shape, op, shape_of
from headrace.ops.windows import Axis, Layout, patches, sum_patches


class _Pool:
    """A checked pooling of an input of some shape."""

    def __init__(self, shape: Any, attrs: dict[str, Any]) -> None:
        rank = len(attrs["data_format"])
        shape = (None,) * rank if shape is None else tuple(shape)
        if len(shape) != rank:
            raise Fault(f"the input must have rank {rank}, but has shape {shape}")
        self.layout = layout = Layout.of(attrs["data_format"], rank - 2)
        sizes = layout.spatial_part(attrs["ksize"], "ksize")
        self.axes: list[Axis] = layout.axes(
            shape, sizes, attrs["strides"], attrs["padding"], attrs.get("explicit_paddings", ())
        )
        self.input_shape = shape
        self.output_shape = layout.shape(shape[0], [axis.count for axis in self.axes], layout.last(shape)[-1])
        self.cells = range(rank, 2 * rank - 2)

    def patches(self, x: X, fill: Any = 0) -> X:
        return patches(self.layout.inward(x), self.axes, fill)

    def spread(self, y: X) -> X:
        """A pooled tensor, ready to broadcast over the cells of its windows."""
        y = self.layout.inward(y)
        return a.reshape(y, y.shape + (1,) * len(self.axes))

    def winners(self, x: X, y: X) -> X:
        """Marks the first cell of each window that holds its maximum."""
        sizes = [axis.size for axis in self.axes]
        numbers = a.reshape(a.iota(math.prod(sizes), a.INT32), sizes)
        cells = self.patches(x, math.nan)
        first = a.reduce(
            a.select(a.equal(cells, self.spread(y)), numbers, math.prod(sizes)),
            "minimum",
            self.cells,
            keepdims=True,
            cells=True,
        )
        return a.equal(numbers, first)

    def counts(self, dtype: Any) -> X:
        """How many cells of each window are inside the input, as [window..., 1]."""
        total = a.constant(1, a.INT32)
        for axis in self.axes:
            if axis.before == 0 and axis.covered <= axis.extent:
                inside = a.full((1,), axis.size, a.INT32)
            else:
                start = a.iota(axis.count, a.INT32) * axis.stride - axis.before
                inside = a.minimum(start + axis.size, axis.extent) - a.maximum(start, 0)
            total = a.expand(total, total.ndim) * inside
        return a.cast(a.expand(total, total.ndim), dtype)


def _pooled_shape(x: X, **attrs: Any) -> Dims:
    return _Pool(x.shape, attrs).output_shape


def _max_pool(x: X, **attrs: Any) -> X:
    pool = _Pool(x.shape, attrs)
    return pool.layout.outward(
        a.reduce(pool.patches(x, identity_of("maximum", x.dtype)), "maximum", pool.cells, cells=True)
    )


def _max_gradient_shape(second_order: bool, x: X, y: X, gradient: X, **attrs: Any) -> Dims:
    pool = _Pool(x.shape, attrs)
    need_shape(y, pool.output_shape, "orig_output")
    need_shape(gradient, pool.input_shape if second_order else pool.output_shape, "grad")
    return pool.output_shape if second_order else pool.input_shape


def _max_pool_grad(x: X, y: X, dy: X, **attrs: Any) -> X:
    pool = _Pool(x.shape, attrs)
    return pool.layout.outward(sum_patches(a.select(pool.winners(x, y), pool.spread(dy), 0), pool.axes))


def _max_pool_grad_grad(x: X, y: X, ddx: X, **attrs: Any) -> X:
    pool = _Pool(x.shape, attrs)
    return pool.layout.outward(
        a.reduce(a.select(pool.winners(x, y), pool.patches(ddx), 0), "add", pool.cells, cells=True)
    )


def _average_pool(x: X, **attrs: Any) -> X:
    pool = _Pool(x.shape, attrs)
    return pool.layout.outward(a.reduce(pool.patches(x), "add", pool.cells, cells=True) / pool.counts(x.dtype))


def _average_gradient_shape(shape: Any, dy: X, **attrs: Any) -> Dims:
    pool = _Pool(None if shape is None else dimensions(shape), attrs)
    need_shape(dy, pool.output_shape, "grad")
    return pool.input_shape


def _average_pool_grad(shape: Any, dy: X, **attrs: Any) -> X:
    pool = _Pool(shape, attrs)
    shares = pool.layout.inward(dy) / pool.counts(dy.dtype)
    cells = a.broadcast(
        a.reshape(shares, shares.shape + (1,) * len(pool.axes)), (*shares.shape, *[axis.size for axis in pool.axes])
    )
    return pool.layout.outward(sum_patches(cells, pool.axes))


def _like(node: Any, name: str, *args: X) -> X:
    """Another pooling op with the attributes of `node`."""
    if node.attrs["padding"] == "EXPLICIT" and "explicit_paddings" not in OPS[name].attrs:
        raise NotImplementedError("Max pooling with explicit padding has no second derivative")
    return getattr(raw, name)(*args, **{attr: node.attrs[attr] for attr in OPS[name].attrs if attr in node.attrs})


def _declare(suffix: str, data_format: str) -> None:
    largest, average = f"MaxPool{suffix}", f"AvgPool{suffix}"
    plain = {"ksize": REQUIRED, "strides": REQUIRED, "padding": REQUIRED, "data_format": data_format}
    explicit = plain if suffix else {**plain, "explicit_paddings": ()}
    three = "orig_input: T, orig_output: T, grad: T"
    declarations: list[tuple[Any, ...]] = [
        (largest, "input: T", explicit, _pooled_shape, _max_pool,
         lambda node, dy: (_like(node, f"{largest}Grad", *node.inputs, *node.outputs, dy),)),
        (f"{largest}Grad", three, explicit, functools.partial(_max_gradient_shape, False), _max_pool_grad,
         lambda node, ddx: (None, None, _like(node, f"{largest}GradGrad", *node.inputs[:2], ddx))),
        (f"{largest}GradGrad", three, plain, functools.partial(_max_gradient_shape, True), _max_pool_grad_grad,
         lambda node, dy: (None, None, _like(node, f"{largest}Grad", *node.inputs[:2], dy))),
        (average, "input: T" if suffix else "value: T", plain, _pooled_shape, _average_pool,
         lambda node, dy: (_like(node, f"{average}Grad", shape_of(node.inputs[0]), dy),)),
        (f"{average}Grad", "orig_input_shape: int32!, grad: T", plain, _average_gradient_shape, _average_pool_grad,
         lambda node, ddx: (None, _like(node, average, ddx))),
    ]  # fmt: skip
    for name, inputs, attrs, rule, body, gradient in declarations:
        types = dtypes.REALS if name == "MaxPool" else dtypes.FLOATS
        op(name, f"{inputs} -> output: T", rule, gradient, T=types, attrs=attrs, widen=True, partial=True)(body)


_declare("", "NHWC")
_declare("3D", "NDHWC")
