"""Other spellings of convolutions and of ops on images."""

import math
from typing import Any

from headrace.api import convolution
from headrace.api.image import boxes
from headrace.api.parts import cast
from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INTEGERS
from headrace.core.errors import Fault
from headrace.core.registry import OPS, REQUIRED, raw
from headrace.ops import load_families
from headrace.ops.declare import X, composed, integer, shape_of, static

load_families()
_HALF_OR_SINGLE = frozenset({dtypes.float16, dtypes.float32})


@composed("Conv", "input: T, filter: T -> output: T", T=FLOATS | {dtypes.int32})
def _convolve(
    x: X,
    kernel: X,
    *,
    strides: Any,
    padding: str,
    explicit_paddings: Any = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Any = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> X:
    """The batch's axes and the groups follow from the shapes."""
    spatial = len(strides) - 2
    if data_format not in ("CHANNELS_LAST", "CHANNELS_FIRST") or x.ndim not in (None, batch_dims + spatial + 1):
        raise Fault(f"shape {x.shape} does not fit {data_format} with {batch_dims} batch and {spatial} spatial axes")
    axes = "DHW"[-spatial:]
    layout = f"N{axes}C" if data_format == "CHANNELS_LAST" else f"NC{axes}"
    sizes = list(zip(explicit_paddings[::2], explicit_paddings[1::2])) if padding == "EXPLICIT" else padding
    return convolution.convolve(spatial, x, kernel, strides, sizes, layout, dilations or None, None)


_BACKPROP = "input: T, filter: T, out_backprop: T -> output: T"
_WINDOW = {"strides": REQUIRED, "padding": REQUIRED, "use_cudnn_on_gpu": True, "explicit_paddings": ()}
_WINDOW |= {"data_format": "NHWC", "dilations": (1, 1, 1, 1)}
composed("Conv2DBackpropInputV2", _BACKPROP, attrs=_WINDOW, T=FLOATS)(
    lambda x, kernel, dy, **attrs: raw.Conv2DBackpropInput(shape_of(x), kernel, dy, **attrs)
)
composed("Conv2DBackpropFilterV2", _BACKPROP, attrs=_WINDOW, T=FLOATS)(
    lambda x, kernel, dy, **attrs: raw.Conv2DBackpropFilter(x, shape_of(kernel), dy, **attrs)
)


@composed("FusedPadConv2D", "input: T, paddings: int32!, filter: T -> output: T", T=FLOATS)
def _pad_and_convolve(x: X, paddings: X, kernel: X, *, mode: str, strides: Any, padding: str) -> X:
    return raw.Conv2D(raw.MirrorPad(x, paddings, mode=mode), kernel, strides=strides, padding=padding)


@composed(
    "FusedResizeAndPadConv2D",
    "input: T, size: int32!, paddings: int32!, filter: T -> output: T",
    attrs=dict.fromkeys(["mode", "strides", "padding"], REQUIRED),
    T=FLOATS,
)
def _resize_and_convolve(
    x: X, size: X, paddings: X, kernel: X, *, resize_align_corners: bool = False, **attrs: Any
) -> X:
    resized = cast(raw.ResizeBilinear(x, size, align_corners=resize_align_corners), x.dtype)
    return _pad_and_convolve(resized, paddings, kernel, **attrs)


composed("NonMaxSuppression", "boxes: float32, scores: float32, max_output_size: int32! -> selected_indices: int32")(
    lambda *inputs, iou_threshold=0.5: raw.NonMaxSuppressionV3(*inputs, iou_threshold, -math.inf)
)
composed(
    "NonMaxSuppressionV2",
    "boxes: T, scores: T, max_output_size: int32!, iou_threshold: T_threshold -> selected_indices: int32",
    T=_HALF_OR_SINGLE,
    T_threshold=_HALF_OR_SINGLE,
)(lambda *inputs: raw.NonMaxSuppressionV3(*inputs, -math.inf))
composed("DrawBoundingBoxes", "images: T, boxes: float32 -> output: T", T=_HALF_OR_SINGLE)(
    lambda images, corners: boxes.draw_bounding_boxes(images, corners, None)
)
composed(
    "SampleDistortedBoundingBox",
    "image_size: T, bounding_boxes: float32 -> begin: T, size: T, bboxes: float32",
    attrs=OPS["SampleDistortedBoundingBoxV2"].attrs,
    T=INTEGERS,
)(
    lambda *inputs, min_object_covered=0.1, **attrs: raw.SampleDistortedBoundingBoxV2(
        *inputs, min_object_covered, **attrs
    )
)


@composed("QuantizeAndDequantizeV3", "input: T, input_min: T, input_max: T, num_bits: int32! -> output: T", T=FLOATS)
def _round_trip(
    *inputs: X, signed_input: bool = True, range_given: bool = True, narrow_range: bool = False, axis: int = -1
) -> X:
    options = {"signed_input": signed_input, "range_given": range_given, "narrow_range": narrow_range, "axis": axis}
    return raw.QuantizeAndDequantizeV2(
        *inputs[:3], num_bits=integer(static(inputs[3], "num_bits"), "num_bits"), **options
    )


@composed("QuantizeAndDequantize", "input: T -> output: T", T=FLOATS)
def _round_trip_in_fixed_range(
    x: X,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    input_min: float = 0.0,
    input_max: float = 0.0,
) -> X:
    options = {"signed_input": signed_input, "num_bits": num_bits, "range_given": range_given}
    return raw.QuantizeAndDequantizeV2(x, input_min, input_max, **options)
