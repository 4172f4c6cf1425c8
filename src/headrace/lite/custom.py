"""The custom ops that common files hold, and Flex ops, which are TensorFlow's own."""

import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.formats import schemas
from headrace.lite.kernels import KERNELS, sizes_of
from headrace.ops.declare import X

FLEX = "Flex"
_REACHES_OUT = re.compile("Checkpoint|Collective|Dataset|File|Print|PyFunc|Reader|Restore|Save|Summary|Writer")
_WIDE_STRING, _WIDE_VECTOR = 22, 42  # the tags of FlexBuffer values with 32-bit sizes


def _root(options: bytes) -> Any:
    from flatbuffers import flexbuffers

    return flexbuffers.GetRoot(options)


def _option(options: bytes, name: str, default: Any = None) -> Any:
    try:
        value = _root(options).AsMap[name]
    except KeyError:
        if default is None:
            raise ValueError(f"the option {name} is missing") from None
        return default
    return value.AsFloat if value.IsFloat else value.AsInt


def flex_options(node: Any) -> bytes:
    """The options of the Flex op that runs this NodeDef: a FlexBuffer with a vector of its op and its bytes.

    The library's builder takes only text for a string.
    """
    data, starts = b"", []
    for text in node.op.encode(), node.SerializeToString():
        starts.append(len(data) + 4)
        data += struct.pack("<I", len(text)) + text + bytes(4 - len(text) % 4)
    offsets = [len(data) + 4 * number - start for number, start in enumerate(starts, 1)]
    return data + struct.pack("<3I2B2xI2B", 2, *offsets, _WIDE_STRING, _WIDE_STRING, 12, _WIDE_VECTOR, 4)


def flex(inputs: Sequence[X], options: bytes) -> list[X]:
    """Applies the TensorFlow op that the options describe."""
    from headrace.saving.importing import Scope
    from headrace.saving.library import Library

    node = schemas.NodeDef.FromString(bytes(_root(options).AsVector[1].AsStringBytes))
    if _REACHES_OUT.search(node.op):
        raise ValueError(f"a model may not run {node.op}, which reaches outside it")
    node.name, node.input[:] = node.op, [f"input_{position}" for position in range(len(inputs))]
    scope = Scope(Library(schemas.GraphDef()), [node], {(name, "0"): x for name, x in zip(node.input, inputs)})
    scope.run([(node.name, "^")])
    return [value for (name, output), value in scope.values.items() if name == node.name and output.isdigit()]


def _decoded_boxes(offsets: X, anchors: X, options: bytes) -> X:
    scales = np.array([_option(options, f"{name}_scale") for name in "yxhw"], np.float32)
    offsets = offsets[0, :, :4] / scales
    centres, halves = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2], 0.5 * raw.Exp(offsets[:, 2:]) * anchors[:, 2:]
    return raw.ConcatV2([centres - halves, centres + halves], 1)


def _detections(offsets: X, scores: X, anchors: X, *, options: bytes) -> list[X]:
    """Boxes, classes and scores, padded with zeros, and their number."""
    boxes = _decoded_boxes(offsets, anchors, options)
    scores = scores[0, :, -_option(options, "num_classes") :]
    most, each = _option(options, "max_detections"), _option(options, "max_classes_per_detection")
    overlap = float(_option(options, "nms_iou_threshold"))
    least = np.nextafter(np.float32(_option(options, "nms_score_threshold")), np.float32(-np.inf))
    if _option(options, "use_regular_nms", False):
        limits = [_option(options, "detections_per_class", 100), most, overlap, least]
        *found, count = raw.CombinedNonMaxSuppression(boxes[None, :, None], scores[None], *limits, clip_boxes=False)
        boxes, scores, classes = (part[0] for part in found)
    else:
        chosen = raw.NonMaxSuppressionV3(boxes, raw.Max(scores, 1), most, overlap, least)
        scores, classes = (raw.Reshape(part, [-1]) for part in raw.TopKV2(raw.GatherV2(scores, chosen, 0), each))
        boxes = raw.Reshape(raw.Tile(raw.GatherV2(boxes, chosen, 0), [1, each]), [-1, 4])
        count = raw.Shape(chosen)

    def padded(x: X, *tail: int) -> X:
        x = raw.Pad(raw.Cast(x, DstT=dtypes.float32), [[0, most * each - sizes_of(x)[0]], *[[0, 0] for _ in tail]])
        return raw.Reshape(x, [1, most * each, *tail])

    return [padded(boxes, 4), padded(classes), padded(scores), raw.Cast(count, DstT=dtypes.float32)]


def _transposed_convolution(x: X, weights: X, bias: X, *, options: bytes) -> X:
    """MediaPipe's, whose options are a C struct."""
    padding, across, down = struct.unpack_from("<3i", options)
    (batch, height, width, _), (outputs, rows, columns, _) = sizes_of(x), sizes_of(weights)
    shape = [batch, height * down, width * across, outputs]
    if padding != 1:
        shape[1:3] = shape[1] + rows - down, shape[2] + columns - across
    settings = {"stride_h": down, "stride_w": across, "padding": "SAME" if padding == 1 else "VALID"}
    return KERNELS["TRANSPOSE_CONV"](shape, weights, x, bias, activation="NONE", **settings)


def _with_attributes(op_name: str, *names: str) -> Any:
    return lambda *inputs, options: getattr(raw, op_name)(*inputs, **{name: _option(options, name) for name in names})


CUSTOM = {
    "TFLite_Detection_PostProcess": _detections,
    "Convolution2DTransposeBias": _transposed_convolution,
    "AudioSpectrogram": _with_attributes("AudioSpectrogram", "window_size", "stride", "magnitude_squared"),
    "Mfcc": _with_attributes(
        "Mfcc", "upper_frequency_limit", "lower_frequency_limit", "filterbank_channel_count", "dct_coefficient_count"
    ),
}
