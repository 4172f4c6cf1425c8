"""tf.nn: convolutions and pooling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import blocks, creation, random, shaping
from headrace.api.raw_ops import raw_op
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops import convolution as _convolution  # noqa: F401
from headrace.ops import fractional_pooling, morphology, pooling  # noqa: F401

_LAST, _FIRST = {2: "NHWC", 3: "NDHWC"}, {2: "NCHW", 3: "NCDHW"}


class _Window:
    """Window arguments for one to three spatial axes. One axis runs as two, of which the first has size 1."""

    def __init__(self, spatial: int | None, data_format: str | None, padding: Any) -> None:
        if spatial not in (1, 2, 3):
            raise ValueError(f"There must be 1, 2 or 3 spatial axes, not {spatial}")
        assert spatial is not None
        axes = "DHW"[-spatial:]
        if data_format not in (None, f"N{axes}C", f"NC{axes}", *(("NHWC", "NCHW") if spatial == 1 else ())):
            raise ValueError(f"data_format must be 'N{axes}C' or 'NC{axes}', not {data_format!r}")
        self.spatial, self.first = spatial, (data_format or "").startswith("NC")
        self.extra_axis = 2 if self.first else 1
        self.attrs: dict[str, Any] = {
            "data_format": (_FIRST if self.first else _LAST)[max(spatial, 2)],
            "padding": padding,
        }
        if not isinstance(padding, str):
            pairs = self.lifted([list(pair) for pair in padding], [0, 0])
            self.attrs |= {"padding": "EXPLICIT", "explicit_paddings": [size for pair in pairs for size in pair]}

    def lifted(self, items: list[Any], filler: Any) -> list[Any]:
        return [*items[: self.extra_axis], filler, *items[self.extra_axis :]] if self.spatial == 1 else items

    def per_axis(self, value: Any, name: str) -> list[int]:
        """A number, or one for each spatial axis, or one for each axis."""
        value = 1 if value is None else value
        values = list(value) if hasattr(value, "__len__") else [value]
        values = values * self.spatial if len(values) == 1 else values
        if len(values) == self.spatial:
            values = [1, 1, *values] if self.first else [1, *values, 1]
        if len(values) != self.spatial + 2:
            raise ValueError(f"{name} must have 1, {self.spatial} or {self.spatial + 2} numbers, not {len(values)}")
        return self.lifted([int(number) for number in values], 1)

    def apply(self, function: Callable[[Any], Any], x: Any) -> Any:
        """Calls the op on `x`, whose batch may have several axes."""
        inner = self.spatial + 1
        if x.ndim is not None and x.ndim > inner + 1:
            shape = creation.shape(x)
            y = self.apply(function, raw.Reshape(x, shaping.concat([[raw.Prod(shape[:-inner], 0)], shape[-inner:]], 0)))
            return raw.Reshape(y, shaping.concat([shape[:-inner], creation.shape(y)[1:]], 0))
        if self.spatial > 1:
            return function(x)
        return raw.Squeeze(function(raw.ExpandDims(x, self.extra_axis)), axis=[self.extra_axis])

    def kernel(self, filters: Any) -> Any:
        return raw.ExpandDims(filters, 0) if self.spatial == 1 else filters

    def steps(self, strides: Any, dilations: Any) -> dict[str, Any]:
        return self.attrs | {
            "strides": self.per_axis(strides, "strides"),
            "dilations": self.per_axis(dilations, "dilations"),
        }


def convolve(
    spatial: Any, x: Any, filters: Any, strides: Any, padding: Any, data_format: Any, dilations: Any, name: Any
) -> Any:
    window = _Window(spatial, data_format, padding)
    apply_op = raw.Conv3D if spatial == 3 else raw.Conv2D
    x = convert_to_tensor(x, dtype_hint=getattr(filters, "dtype", None))
    kernel = window.kernel(convert_to_tensor(filters, dtype_hint=x.dtype))
    return window.apply(lambda image: apply_op(image, kernel, name=name, **window.steps(strides, dilations)), x)


def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """A convolution over as many spatial axes as the filters have."""
    if all(given is not None and np.max(given) > 1 for given in (strides, dilations)):
        raise ValueError(f"strides {strides} and dilations {dilations} cannot both be above 1")
    rank = convert_to_tensor(filters).ndim or convert_to_tensor(input).ndim
    return convolve(rank and rank - 2, input, filters, strides, padding, data_format, dilations, name or "convolution")


def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """A convolution along one axis, with filters of shape [width, in, out]."""
    return convolve(1, input, filters, stride, padding, data_format, dilations, name)


def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """A convolution of images, with filters of shape [height, width, in, out]."""
    return convolve(2, input, filters, strides, padding, data_format, dilations, name)


def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """A convolution of volumes, with filters of shape [depth, height, width, in, out]."""
    return convolve(3, input, filters, strides, padding, data_format, dilations, name)


def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The transpose of the convolution whose input has `output_shape`."""
    transposed = _transposed(creation.as_shape_tensor(output_shape).shape[0] - 2)
    return transposed(input, filters, output_shape, strides, padding, data_format, dilations, name)


def _transposed(spatial: int) -> Callable[..., Any]:
    default = f"N{'DHW'[-spatial:]}C"

    def transposed(
        input: Any,
        filters: Any,
        output_shape: Any,
        strides: Any,
        padding: Any = "SAME",
        data_format: str = default,
        dilations: Any = None,
        name: str | None = None,
    ) -> Any:
        x, window = convert_to_tensor(input), _Window(spatial, data_format, padding)
        kernel = window.kernel(convert_to_tensor(filters, dtype_hint=x.dtype))
        wanted = creation.as_shape_tensor(output_shape)
        sizes = shaping.unstack(wanted, spatial if wanted.shape == [spatial] else spatial + 2)
        if len(sizes) == spatial:
            batch, channels = (
                raw.Cast(size, DstT=wanted.dtype) for size in (creation.shape(x)[0], creation.shape(kernel)[-2])
            )
            sizes = [batch, channels, *sizes] if window.first else [batch, *sizes, channels]
        shape = raw.Cast(window.lifted(sizes, 1), DstT="int32")
        transpose = raw.Conv3DBackpropInputV2 if spatial == 3 else raw.Conv2DBackpropInput
        return window.apply(lambda dy: transpose(shape, kernel, dy, name=name, **window.steps(strides, dilations)), x)

    transposed.__name__ = transposed.__qualname__ = f"conv{spatial}d_transpose"
    transposed.__doc__ = f"The transpose of conv{spatial}d, with filters of shape [cell..., out, in]."
    return transposed


conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed, (1, 2, 3))


def atrous_conv2d(value: Any, filters: Any, rate: int, padding: Any, name: str | None = None) -> Any:
    """conv2d with the filters' cells `rate` apart."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: Any, name: str | None = None
) -> Any:
    """The transpose of atrous_conv2d."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """Convolves each channel with filters of its own, of shape [height, width, in, multiplier]."""
    return raw.DepthwiseConv2dNative(
        input, filter, name=name, **_Window(2, data_format, padding).steps(strides, dilations)
    )


def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = [1, 1, 1, 1],  # noqa: B006
    name: str | None = None,
) -> Any:
    """The gradient of depthwise_conv2d by its input."""
    attrs = _Window(2, data_format, padding).steps(strides, dilations)
    return raw.DepthwiseConv2dNativeBackpropInput(input_sizes, filter, out_backprop, name=name, **attrs)


def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = [1, 1, 1, 1],  # noqa: B006
    name: str | None = None,
) -> Any:
    """The gradient of depthwise_conv2d by its filter."""
    attrs = _Window(2, data_format, padding).steps(strides, dilations)
    return raw.DepthwiseConv2dNativeBackpropFilter(input, filter_sizes, out_backprop, name=name, **attrs)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """A depthwise convolution, then one of size 1 that mixes the channels."""
    apart = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return convolve(2, apart, pointwise_filter, 1, "VALID", data_format, None, name)


def _pool(
    kind: str, spatial: int | None, x: Any, ksize: Any, strides: Any, padding: Any, data_format: Any, name: Any
) -> Any:
    is_plain_max = kind == "Max" and isinstance(x, np.ndarray) and x.ndim == 4  # TensorFlow makes that float32
    x = convert_to_tensor(x, dtype_hint=dtypes.float32 if is_plain_max else None)
    if spatial is None and x.ndim is not None:
        spatial = x.ndim - 2
    elif spatial is None and data_format:
        spatial = len(data_format) - 2
    window = _Window(spatial, data_format, padding)
    pool = getattr(raw, f"{kind}Pool{'3D' if spatial == 3 else ''}")
    attrs = window.attrs | {"ksize": window.per_axis(ksize, "ksize"), "strides": window.per_axis(strides, "strides")}
    *cells, depth = attrs["ksize"]
    if kind == "Max" and not window.first and depth > 1 == max(cells) and attrs["strides"] == attrs["ksize"]:
        shape = creation.shape(x)  # windows across the channels, as in a maxout layer
        return raw.Max(raw.Reshape(x, shaping.concat([shape[:-1], [shape[-1] // depth, depth]], 0)), -1, name=name)
    return window.apply(lambda image: pool(image, name=name, **attrs), x)


def _pooling(kind: str, spatial: int | None) -> Callable[..., Any]:
    default = None if spatial is None else f"N{'DHW'[-spatial:]}C"

    def pool(
        input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = default, name: str | None = None
    ) -> Any:
        return _pool(kind, spatial, input, ksize, strides, padding, data_format, name)

    pool.__name__ = pool.__qualname__ = f"{kind.lower()}_pool{f'{spatial}d' if spatial else ''}"
    pool.__doc__ = f"The {'largest value' if kind == 'Max' else 'mean'} of each window."
    return pool


max_pool, max_pool1d, max_pool2d, max_pool3d = (_pooling("Max", spatial) for spatial in (None, 1, 2, 3))
avg_pool, avg_pool1d, avg_pool2d, avg_pool3d = (_pooling("Avg", spatial) for spatial in (None, 1, 2, 3))


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The largest value ("MAX") or the mean ("AVG") of each window, whose cells may be `dilations` apart."""
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"pooling_type must be 'MAX' or 'AVG', not {pooling_type!r}")
    spatial = len(window_shape)
    steps, gaps = ([1] * spatial if given is None else list(given) for given in (strides, dilations))
    if len(steps) != spatial or len(gaps) != spatial:
        raise ValueError(f"strides and dilations must each have {spatial} numbers, like window_shape")
    if max(gaps) > 1 and (max(steps) > 1 or padding == "SAME"):
        raise ValueError("Dilated pooling needs strides of 1 and 'VALID' padding")
    if any(step > size for step, size in zip(steps, window_shape)):
        raise ValueError(f"strides {steps} must not exceed window_shape {list(window_shape)}")

    def undilated(x: Any, spatial: int, padding: Any) -> Any:
        return _pool(pooling_type.title(), spatial, x, window_shape, steps, padding, data_format, name)

    return blocks.with_space_to_batch(input, gaps, padding, undilated, data_format=data_format)


def _channels_last(data_format: str, padding: Any) -> _Window:
    if data_format != "NHWC":
        raise ValueError(f"data_format must be 'NHWC', not {data_format!r}")
    return _Window(2, data_format, padding)


def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Any:
    """The largest value of each window, and its position in the flattened image or batch."""
    window = _channels_last(data_format, padding)
    return raw_op("MaxPoolWithArgmax")(
        input=input,
        ksize=window.per_axis(ksize, "ksize"),
        strides=window.per_axis(strides, "strides"),
        padding=padding,
        Targmax=output_dtype,
        include_batch_in_index=include_batch_in_index,
        name=name,
    )


def dilation2d(
    input: Any, filters: Any, strides: Any, padding: str, data_format: str, dilations: Any, name: str | None = None
) -> Any:
    """The largest sum of a cell and its filter value in each window."""
    _channels_last(data_format, padding)
    return raw.Dilation2D(input, filters, strides=strides, rates=dilations, padding=padding, name=name)


def erosion2d(
    value: Any, filters: Any, strides: Any, padding: str, data_format: str, dilations: Any, name: str | None = None
) -> Any:
    """The smallest difference of a cell and its mirrored filter value in each window."""
    mirrored = shaping.reverse(filters, [0, 1])
    return -dilation2d(raw.Neg(value), mirrored, strides, padding, data_format, dilations, name)


def _fractional(kind: str) -> Callable[..., Any]:
    def fractional(
        value: Any,
        pooling_ratio: Any,
        pseudo_random: bool = False,
        overlapping: bool = False,
        seed: int = 0,
        name: str | None = None,
    ) -> Any:
        ratios = list(pooling_ratio) if hasattr(pooling_ratio, "__len__") else [pooling_ratio]
        ratios = ratios if len(ratios) > 2 else [1.0, *ratios * (2 // max(len(ratios), 1)), 1.0]
        if len(ratios) != 4 or (ratios[0], ratios[3]) != (1, 1):
            raise ValueError(f"pooling_ratio must be 1 for the batch and the channels, not {pooling_ratio}")
        seeds = dict(zip(("seed", "seed2"), random.get_seed(seed)), deterministic=True) if seed else {}
        options = {"pooling_ratio": tuple(ratios), "pseudo_random": pseudo_random, "overlapping": overlapping}
        return raw_op(f"Fractional{kind}Pool")(value=value, name=name, **options, **seeds)

    fractional.__name__ = fractional.__qualname__ = f"fractional_{kind.lower()}_pool"
    fractional.__doc__ = "Pools over a random grid that shrinks the image by any ratio. Also gives the grid's lines."
    return fractional


fractional_max_pool, fractional_avg_pool = _fractional("Max"), _fractional("Avg")
