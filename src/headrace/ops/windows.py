"""The geometry that convolutions and pooling share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.compiler import arrays as a
from headrace.core.errors import Fault, UnimplementedError
from headrace.core.shapes import Dims
from headrace.ops.declare import X, need_choice


class Axis(NamedTuple):
    """Windows along one spatial axis. Sizes are None where tracing does not know them."""

    extent: Any
    size: Any
    stride: int
    dilation: int
    before: Any
    count: Any

    @property
    def covered(self) -> Any:
        """How many cells the windows reach over, padding included."""
        return (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1


class Layout(NamedTuple):
    """Where the channels are: `data_format` for this many spatial axes."""

    spatial: int
    channels_first: bool

    @staticmethod
    def of(data_format: str, spatial: int) -> "Layout":
        axes = "DHW"[-spatial:]
        need_choice(data_format, "data_format", f"N{axes}C", f"NC{axes}")
        return Layout(spatial, data_format[1] == "C")

    def last(self, items: Sequence[Any]) -> Dims:
        """One item for each axis, with that of the channels moved last."""
        return (items[0], *items[2:], items[1]) if self.channels_first else tuple(items)

    def shape(self, batch: Any, sizes: Sequence[Any], channels: Any) -> Dims:
        return (batch, channels, *sizes) if self.channels_first else (batch, *sizes, channels)

    def inward(self, x: X) -> X:
        return a.move_axis(x, 1, -1) if self.channels_first else x

    def outward(self, x: X) -> X:
        return a.move_axis(x, -1, 1) if self.channels_first else x

    def spatial_part(self, values: Sequence[int], name: str) -> Dims:
        if len(values) != self.spatial + 2 or min(values) < 1:
            raise Fault(f"{name} must be {self.spatial + 2} positive numbers, but is {list(values)}")
        first, *middle, last = self.last(values)
        if (first, last) != (1, 1):
            raise Fault(f"{name} {list(values)} must be 1 for the batch and the channels", running=UnimplementedError)
        return tuple(middle)

    def axes(
        self, shape: Dims, sizes: Dims, strides: Dims, padding: str, explicit: Dims = (), dilations: Dims | None = None
    ) -> list[Axis]:
        need_choice(padding, "padding", "SAME", "VALID", "EXPLICIT")
        if len(explicit) != 2 * len(shape) * (padding == "EXPLICIT") or min(explicit, default=0) < 0:
            raise Fault(f"explicit_paddings {list(explicit)} do not fit the padding {padding!r}")
        pads = self.last(list(zip(explicit[::2], explicit[1::2])) or [(0, 0)] * len(shape))
        if any(pads[0] + pads[-1]):
            raise Fault("the batch and the channels cannot be padded")
        steps = self.spatial_part(strides, "strides")
        gaps = self.spatial_part(dilations or (1,) * len(shape), "dilations")
        return [
            _axis(*parts, padding == "SAME") for parts in zip(self.last(shape)[1:-1], sizes, steps, gaps, pads[1:-1])
        ]


def _axis(extent: Any, size: Any, stride: int, dilation: int, pads: tuple[int, int], same: bool) -> Axis:
    if size == 0:
        raise Fault("a window cannot be empty")
    span = None if size is None else (size - 1) * dilation + 1
    if extent is None or (span is None and not same):
        return Axis(extent, size, stride, dilation, None, None)
    if same:
        count = (extent + stride - 1) // stride
        before = None if span is None else max((count - 1) * stride + span - extent, 0) // 2
        return Axis(extent, size, stride, dilation, before, count)
    if extent + sum(pads) - span + stride < 0:
        raise Fault(f"a window of {span} cells does not fit in {extent + sum(pads)}")
    return Axis(extent, size, stride, dilation, pads[0], (extent + sum(pads) - span + stride) // stride)


def framed(x: X, befores: Sequence[Any], sizes: Sequence[Any], fill: Any = 0) -> X:
    """Channels-last `x` shifted by `befores` within spatial `sizes`: padded where it is short, cut where long."""
    starts = [max(-before, 0) for before in befores]
    lows = [min(max(before, 0), size) for before, size in zip(befores, sizes)]
    kept = [
        max(min(extent - start, size - low), 0) for extent, start, size, low in zip(x.shape[1:], starts, sizes, lows)
    ]
    tail = x.shape[len(sizes) + 1 :]
    x = a.strided(x, (0, *starts, *[0] * len(tail)), (x.shape[0], *kept, *tail))
    return a.pad(x, (0, *lows, *[0] * len(tail)), (x.shape[0], *sizes, *tail), fill)


def patches(x: X, axes: Sequence[Axis], fill: Any = 0) -> X:
    """The windows of channels-last `x`, as [batch, window..., channel, cell...]."""
    if x.size == 0 or any(axis.count == 0 for axis in axes):
        return a.full(
            (x.shape[0], *[axis.count for axis in axes], x.shape[-1], *[axis.size for axis in axes]), fill, x.dtype
        )
    x = framed(x, [axis.before for axis in axes], [axis.covered for axis in axes], fill)
    for number, axis in enumerate(axes):
        x = a.windows(x, number + 1, axis.size, axis.stride, axis.dilation)
    return x


def sum_patches(x: X, axes: Sequence[Axis]) -> X:
    """The transpose of `patches`."""
    cells = x.ndim - len(axes)
    if x.size == 0:
        return a.full((x.shape[0], *[axis.extent for axis in axes], x.shape[cells - 1]), 0, x.dtype)
    spans = [(axis.size - 1) * axis.dilation + 1 for axis in axes]
    x = a.pad(x, (0,) * x.ndim, (*x.shape[:cells], *spans), 0, (*[1] * cells, *[axis.dilation for axis in axes]))
    extents = {number + 1: axis.before + axis.extent for number, axis in enumerate(axes)}
    total = a.overlap_add(x, extents, [axis.stride for axis in axes])
    return framed(total, [-axis.before for axis in axes], [axis.extent for axis in axes])
