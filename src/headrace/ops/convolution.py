"""Convolutions and their two gradients, each as one contraction over windows."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.compiler import arrays as a
from headrace.compiler.sizes import ceil_divide, hint
from headrace.core import dtypes, shapes
from headrace.core.errors import Fault
from headrace.core.registry import REQUIRED, raw
from headrace.core.shapes import Dims
from headrace.ops import winograd
from headrace.ops.declare import X, dimensions, integers, need_shape, op, shape_of
from headrace.ops.windows import Axis, Layout, framed, patches, sum_patches

_STORED_COPIES = 8  # more copies of a channel fill a vector by themselves
_FEW_CHANNELS = 8  # with fewer, a depthwise convolution's vectors run along the image's rows
_FULL_VECTOR = 16  # channels
_MANY_PRODUCTS = 1 << 22  # saving fewer does not repay compiling more kernels
_SMALL_WINDOW = 25  # cells, up to which a depthwise convolution is written out


class _Geometry(NamedTuple):
    """A checked convolution. Its filter is [cell..., channels of a group, groups * outputs of a group]."""

    layout: Layout
    axes: list[Axis]
    batch: Any
    groups: Any
    depth: Any
    outputs: Any

    @property
    def output_shape(self) -> Dims:
        return self.layout.shape(self.batch, [axis.count for axis in self.axes], self.outputs)

    @property
    def cells(self) -> list[Any]:
        return [axis.size for axis in self.axes]

    @property
    def is_depthwise(self) -> bool:
        return self.depth == 1 and self.groups > 1

    def by_group(self, x: X) -> X:
        """`x` with its last axis split into groups, and the group as its first axis."""
        return a.move_axis(a.reshape(x, (*x.shape[:-1], self.groups, x.shape[-1] // self.groups)), -2, 0)

    def grouped_patches(self, x: X, axes: list[Axis]) -> X:
        """[group, batch, window..., cell..., channel]"""
        return self.by_group(a.move_axis(patches(x, axes), len(axes) + 1, -1))


def _geometry(spatial: int, depthwise: bool, image: Any, kernel: Any, attrs: dict[str, Any]) -> _Geometry:
    for sizes in image, kernel:
        if not isinstance(sizes, tuple | None):
            integers(sizes, "the sizes")
    image, kernel = ((None,) * (spatial + 2) if shape is None else tuple(shape) for shape in (image, kernel))
    if len(image) != spatial + 2 or len(kernel) != spatial + 2:
        raise Fault(f"the input {image} and the filter {kernel} must both have rank {spatial + 2}")
    layout = Layout.of(attrs["data_format"], spatial)
    channels, (depth, outputs) = layout.last(image)[-1], kernel[-2:]
    if depthwise:
        if shapes.differ(channels, depth):
            raise Fault(f"the input {image} has {channels} channels, but the filter {kernel} is for {depth}")
        channels, depth, outputs = depth, 1, shapes.product(kernel[-2:])
    groups = None
    if channels is not None and depth is not None:
        if depth == 0 or channels == 0 or channels % depth != 0:
            raise Fault(f"the input {image} has {channels} channels, but the filter {kernel} is for {depth}")
        groups = channels // depth
        if outputs is not None and outputs % groups != 0:
            raise Fault(f"the filter {kernel} has {outputs} outputs, which do not divide into {groups} groups")
    axes = layout.axes(
        image, kernel[:-2], attrs["strides"], attrs["padding"], attrs.get("explicit_paddings", ()), attrs["dilations"]
    )
    return _Geometry(layout, axes, image[0], groups, depth, outputs)


def _merge_groups(x: X) -> X:
    x = a.move_axis(x, 0, -2)
    return a.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))


def _depthwise_filter(g: _Geometry, kernel: X) -> X:
    """[channel, multiplier, cell...]"""
    n = len(g.axes)
    return a.transpose(a.reshape(kernel, (*g.cells, g.groups, g.outputs // g.groups)), [n, n + 1, *range(n)])


def _for_each_output(g: _Geometry, x: X) -> X:
    """`x` with each channel once for each of its outputs, so that vectors run over all outputs."""
    copies, column = g.outputs // g.groups, a.expand(x, x.ndim)
    if type(copies) is int and 1 < copies <= _STORED_COPIES:
        return a.reshape(a.concat([column] * copies, x.ndim), (*x.shape[:-1], g.outputs))
    return a.reshape(a.broadcast(column, (*x.shape, copies)), (*x.shape[:-1], g.outputs))


def _planes(g: _Geometry, x: X) -> X:
    """The windows of each channel's own image, as [batch, channel, 1, window..., cell...]."""
    images = a.reshape(a.move_axis(x, -1, 1), (g.batch * g.groups, *x.shape[1:-1], 1))
    return a.reshape(patches(images, g.axes), (g.batch, g.groups, 1, *[axis.count for axis in g.axes], *g.cells))


def _depthwise(g: _Geometry, x: X, kernel: X) -> X:
    n, cells, kernel = len(g.axes), math.prod(g.cells), _depthwise_filter(g, kernel)
    if g.outputs < _FEW_CHANNELS and cells > 9:
        terms = _planes(g, x) * a.reshape(kernel, (*kernel.shape[:2], *[1] * n, *g.cells))
        sums = a.reduce(a.move_axis(terms, n + 3, -1), "add", range(n + 3, 2 * n + 3))
        sums = a.transpose(sums, [0, *range(3, n + 3), 1, 2])
    else:
        terms = a.expand(patches(x, g.axes), n + 2) * kernel
        sums = a.reduce(terms, "add", range(n + 3, 2 * n + 3), cells=cells <= _SMALL_WINDOW)
    return a.reshape(sums, g.layout.last(g.output_shape))


def _depthwise_by_filter(g: _Geometry, x: X, dy: X) -> X:
    n = len(g.axes)
    if g.outputs < _FEW_CHANNELS:
        shape = (g.batch, g.groups, g.outputs // g.groups, *dy.shape[1:-1], *[1] * n)
        planes = a.stack([a.pick(dy, n + 1, output) for output in range(int(g.outputs))], 1)
        sums = a.reduce(_planes(g, x) * a.reshape(planes, shape), "add", [0, *range(3, n + 3)])
        return a.transpose(sums, [*range(2, n + 2), 0, 1])
    windows = a.move_axis(patches(_for_each_output(g, x), g.axes), n + 1, -1)
    return a.reduce(windows * a.reshape(dy, (*dy.shape[:-1], *[1] * n, g.outputs)), "add", range(n + 1))


def _mirrored(axes: list[Axis]) -> list[Axis]:
    """At stride 1, the windows of the output that each cell of the input reaches."""
    return [w._replace(extent=w.count, before=(w.size - 1) * w.dilation - w.before, count=w.extent) for w in axes]


def _depthwise_by_input(g: _Geometry, kernel: X, dy: X) -> X:
    n, kernel = len(g.axes), a.reshape(kernel, (*g.cells, g.outputs))
    if all(axis.stride == 1 for axis in g.axes):
        backwards = g._replace(axes=_mirrored(g.axes), groups=g.outputs)
        spread = _depthwise(backwards, dy, a.reverse(kernel, range(n)))
    else:
        spread = sum_patches(a.reshape(dy, (*dy.shape, *[1] * n)) * a.move_axis(kernel, -1, 0), g.axes)
    spread = a.reshape(spread, (*spread.shape[:-1], g.groups, g.outputs // g.groups))
    return a.reduce(spread, "add", [n + 2], cells=True)


def _forward(g: _Geometry, x: X, kernel: X) -> X:
    x = g.layout.inward(x)
    if g.is_depthwise:
        return g.layout.outward(_depthwise(g, x, kernel))
    return g.layout.outward(_dense(g, x, a.reshape(kernel, (*g.cells, g.depth, g.outputs))))


def _dense(g: _Geometry, x: X, kernel: X) -> X:
    if g.groups == 1 and winograd.pays(x, g.axes, g.outputs):
        return winograd.convolve(x, g.axes, kernel)
    if _has_few_outputs(g):
        return _by_columns(g, x, kernel)
    return _merge_groups(a.contract(g.grouped_patches(x, g.axes), g.by_group(kernel), 1, len(g.axes) + 1))


def _has_few_outputs(g: _Geometry) -> bool:
    """Whether the outputs leave half of a vector empty, which the cells of a row can fill."""
    last, terms = g.axes[-1], hint(math.prod(g.cells[:-1]) * g.depth)
    if not a.compiling() or g.groups != 1 or last.stride > 1 or last.size == 1 or 2 * g.outputs > _FULL_VECTOR:
        return False
    return terms >= 8 and hint(math.prod(g.output_shape[:-1]) * last.size) * terms * _FULL_VECTOR > _MANY_PRODUCTS


def _by_columns(g: _Geometry, x: X, kernel: X) -> X:
    """Multiplies each column of `x` by all columns of the filter at once, and then adds up those of a window."""
    n, last = len(g.axes), g.axes[-1]
    columns = a.move_axis(patches(x, [*g.axes[:-1], Axis(last.extent, 1, 1, 1, 0, last.extent)]), n + 1, -1)
    products = a.contract(columns, a.expand(a.move_axis(kernel, n, n - 1), n - 1), 0, n + 1)
    befores, counts = [0] * (n - 1) + [last.before], [axis.count for axis in g.axes[:-1]]
    products = framed(products, befores, [*counts, last.covered])
    terms = [a.narrow(a.pick(products, n + 1, cell), n, cell * last.dilation, last.count) for cell in range(last.size)]
    return functools.reduce(a.add, terms)


def _by_filter(g: _Geometry, x: X, dy: X) -> X:
    n, x, dy = len(g.axes), g.layout.inward(x), g.layout.inward(dy)
    if g.is_depthwise:
        return _depthwise_by_filter(g, x, dy)
    if g.groups == 1 and winograd.pays_by_filter(x, g.axes, g.outputs):
        return winograd.by_filter(x, g.axes, dy)
    if g.groups == 1 and g.axes[-1].dilation == 1 and 2 * g.outputs <= min(_FULL_VECTOR, g.cells[-1] * g.depth):
        return _by_filter_across(g, x, dy)
    windows = a.transpose(g.grouped_patches(x, g.axes), [0, *range(n + 2, 2 * n + 3), *range(1, n + 2)])
    return _merge_groups(a.contract(windows, g.by_group(dy), 1, n + 1))


def _by_filter_across(g: _Geometry, x: X, dy: X) -> X:
    """The filter's gradient with vectors along a window's row and its channels, for when the outputs are few."""
    n = len(g.axes)
    windows = a.transpose(patches(x, g.axes), [*range(n + 2, 2 * n + 1), *range(n + 1), 2 * n + 1, n + 1])
    rows = a.broadcast(a.move_axis(dy, -1, 0), (*g.cells[:-1], g.outputs, *dy.shape[:-1]))
    return a.move_axis(a.contract(rows, windows, n - 1, n + 1), n - 1, -1)


def _by_input(g: _Geometry, kernel: X, dy: X) -> X:
    n, dy = len(g.axes), g.layout.inward(dy)
    if g.is_depthwise:
        return g.layout.outward(_depthwise_by_input(g, kernel, dy))
    kernel = a.reshape(kernel, (*g.cells, g.depth, g.outputs))
    if any(axis.stride > 1 and axis.dilation > 1 for axis in g.axes):
        terms = a.contract(g.by_group(dy), a.move_axis(g.by_group(kernel), -1, 1), 1)
        return g.layout.outward(sum_patches(a.move_axis(_merge_groups(terms), -1, n + 1), g.axes))
    if g.groups == 1 and all(axis.stride == 1 for axis in g.axes):
        backwards = g._replace(axes=_mirrored(g.axes), depth=g.outputs, outputs=g.depth)
        return g.layout.outward(_dense(backwards, dy, a.move_axis(a.reverse(kernel, range(n)), n, -1)))
    return g.layout.outward((_by_each_phase if _phases_differ(g) else _by_all_phases)(g, kernel, dy))


def _phases_differ(g: _Geometry) -> bool:
    """Whether giving all offsets in a stride the same windows would waste enough to repay a kernel for each."""
    if not a.compiling() or any(axis.size < axis.stride or axis.dilation > 1 for axis in g.axes):
        return False
    needed = shared = hint(g.batch * g.depth * g.outputs)
    for w in g.axes:
        needed *= hint(ceil_divide(w.extent, w.stride) * w.size)
        shared *= hint(_phase_count(w) * ceil_divide(w.size, w.stride) * w.stride)
    return g.depth >= _FULL_VECTOR and shared - needed > max(shared / 8, _MANY_PRODUCTS)


def _phase_count(axis: Axis) -> Any:
    return (axis.before + axis.extent - 1) // axis.stride - axis.before // axis.stride + 1


def _by_each_phase(g: _Geometry, kernel: X, dy: X) -> X:
    """The input's gradient as a convolution of `dy` for each offset in a stride, with the cells that reach it."""
    n, counts = len(g.axes), [ceil_divide(w.extent, w.stride) for w in g.axes]
    margins = [(w.size - 1 - w.before) // w.stride for w in g.axes]
    reached = [margin + ceil_divide(w.before, w.stride) + count for w, margin, count in zip(g.axes, margins, counts)]
    dy, results = framed(dy, margins, reached), []
    for offsets in itertools.product(*[range(w.stride) for w in g.axes]):
        cells, windows = kernel, dy
        for number, (w, offset) in enumerate(zip(g.axes, offsets)):
            nearest, first = (offset + w.before) // w.stride, (offset + w.before) % w.stride
            taps = ceil_divide(w.size - first, w.stride)
            cells = a.narrow(cells, number, first + (taps - 1) * w.stride, taps, -w.stride)
            windows = a.narrow(windows, number + 1, margins[number] + nearest - taps + 1, counts[number] + taps - 1)
            windows = a.windows(windows, number + 1, taps)
        windows = g.by_group(a.move_axis(windows, n + 1, -1))
        results.append(_merge_groups(a.contract(windows, a.move_axis(g.by_group(cells), -1, -2), 1, n + 1)))
    return framed(_interleaved(g, a.stack(results, n + 1), counts), [0] * n, [w.extent for w in g.axes])


def _interleaved(g: _Geometry, phases: X, counts: list[Any]) -> X:
    """[batch, stride..., offset..., channel] as an image."""
    n, strides, channels = len(g.axes), [axis.stride for axis in g.axes], phases.shape[-1]
    phases = a.reshape(phases, (g.batch, *counts, *strides, channels))
    phases = a.transpose(phases, [0, *[axis for number in range(1, n + 1) for axis in (number, number + n)], 2 * n + 1])
    return a.reshape(phases, (g.batch, *[count * stride for count, stride in zip(counts, strides)], channels))


def _by_all_phases(g: _Geometry, kernel: X, dy: X) -> X:
    """The input's gradient as a convolution of `dy` at stride 1, with an output for each offset in a stride."""
    n = len(g.axes)
    taps = [ceil_divide(axis.size, axis.stride) for axis in g.axes]
    phases = [min(axis.stride, axis.size) for axis in g.axes]
    kernel = a.pad(kernel, (0,) * (n + 2), (*[t * r for t, r in zip(taps, phases)], g.depth, g.outputs))
    kernel = a.reshape(kernel, (*[size for pair in zip(taps, phases) for size in pair], g.depth, g.outputs))
    kernel = g.by_group(a.reverse(kernel, range(0, 2 * n, 2)))
    kernel = a.transpose(kernel, [0, *range(1, 2 * n + 1, 2), 2 * n + 2, *range(2, 2 * n + 2, 2), 2 * n + 1])
    firsts = [axis.before // axis.stride for axis in g.axes]
    counts = [_phase_count(axis) for axis in g.axes]
    backwards = [
        Axis(axis.count, t, 1, axis.dilation, (t - 1) * axis.dilation - first, count)
        for axis, t, first, count in zip(g.axes, taps, firsts, counts)
    ]
    result = _merge_groups(a.contract(g.grouped_patches(dy, backwards), kernel, 1, n + 1))
    result = a.pad(result, (0,) * result.ndim, (g.batch, *counts, *[axis.stride for axis in g.axes], result.shape[-1]))
    result = _interleaved(g, result, counts)
    return framed(result, [-(axis.before % axis.stride) for axis in g.axes], [axis.extent for axis in g.axes])


def _declare(names: tuple[str, str, str], spatial: int, attrs: dict[str, Any], depthwise: bool = False) -> None:
    """Registers a convolution and its gradients by the input and by the filter. Each is linear in two tensors."""
    geometry = functools.partial(_geometry, spatial, depthwise)

    def call(number: int, node: Any, *args: X) -> Callable[[], X]:
        return lambda: getattr(raw, names[number])(*args, **{name: node.attrs[name] for name in attrs})

    def forward_gradient(node: Any, dy: X) -> Any:
        x, kernel = node.inputs
        return call(1, node, shape_of(x), kernel, dy), call(2, node, x, shape_of(kernel), dy)

    def input_gradient(node: Any, ddx: X) -> Any:
        _, kernel, dy = node.inputs
        return None, call(2, node, ddx, shape_of(kernel), dy), call(0, node, ddx, kernel)

    def filter_gradient(node: Any, ddw: X) -> Any:
        x, _, dy = node.inputs
        return call(1, node, shape_of(x), ddw, dy), None, call(0, node, x, ddw)

    def checked(image: Any, kernel: Any, dy: X, attrs: dict[str, Any], result: Any) -> Any:
        need_shape(dy, geometry(image, kernel, attrs).output_shape, "out_backprop")
        return (None,) * (spatial + 2) if result is None else dimensions(result)

    def work(image: Any, kernel: Any, attrs: dict[str, Any]) -> int:
        g = geometry(image, kernel, attrs)
        return math.prod(g.output_shape) * math.prod(g.cells) * g.depth // 8

    declarations = [
        (
            "input: T, filter: T",
            lambda x, w, **attrs: geometry(x.shape, w.shape, attrs).output_shape,
            lambda x, w, **attrs: _forward(geometry(x.shape, w.shape, attrs), x, w),
            lambda x, w, **attrs: work(x.shape, w.shape, attrs),
            forward_gradient,
        ),
        (
            "input_sizes: int32!, filter: T, out_backprop: T",
            lambda sizes, w, dy, **attrs: checked(sizes, w.shape, dy, attrs, sizes),
            lambda sizes, w, dy, **attrs: _by_input(geometry(sizes, w.shape, attrs), w, dy),
            lambda sizes, w, dy, **attrs: work(sizes, w.shape, attrs),
            input_gradient,
        ),
        (
            "input: T, filter_sizes: int32!, out_backprop: T",
            lambda x, sizes, dy, **attrs: checked(x.shape, sizes, dy, attrs, sizes),
            lambda x, sizes, dy, **attrs: a.reshape(_by_filter(geometry(x.shape, sizes, attrs), x, dy), sizes),
            lambda x, sizes, dy, **attrs: work(x.shape, sizes, attrs),
            filter_gradient,
        ),
    ]
    for name, (inputs, rule, body, cost, gradient) in zip(names, declarations):
        options = {
            "T": dtypes.FLOATS | ({dtypes.int32} if name == "Conv2D" else set()),
            "widen": True,
            "partial": True,
            "work": cost,
        }
        op(name, f"{inputs} -> output: T", rule, gradient, attrs=attrs, **options)(body)  # type: ignore[arg-type]


_REQUIRED = {"strides": REQUIRED, "padding": REQUIRED}
_PLANAR = {"explicit_paddings": (), "data_format": "NHWC", "dilations": (1, 1, 1, 1)}
_DEPTHWISE = "DepthwiseConv2dNative"
_declare(("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"), 2, _REQUIRED | {"use_cudnn_on_gpu": True} | _PLANAR)
_declare(
    ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    3,
    _REQUIRED | {"data_format": "NDHWC", "dilations": (1,) * 5},
)
_declare(
    (_DEPTHWISE, f"{_DEPTHWISE}BackpropInput", f"{_DEPTHWISE}BackpropFilter"), 2, _REQUIRED | _PLANAR, depthwise=True
)
