"""Bounding boxes, each given as [top, left, bottom, right]."""

import math
from typing import Any, NamedTuple

from headrace.api import functional, random
from headrace.api.image.geometry import sizes
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw

_BASIC_COLOURS = "110 001 100 010 h0h hh0 h00 00h 011 101"  # h is a half


class CombinedNonMaxSuppression(NamedTuple):
    nmsed_boxes: Any
    nmsed_scores: Any
    nmsed_classes: Any
    valid_detections: Any


class GenerateBoundingBoxProposals(NamedTuple):
    rois: Any
    roi_probabilities: Any


class SampleDistortedBoundingBox(NamedTuple):
    begin: Any
    size: Any
    bboxes: Any


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Any:
    """The indices of the best boxes, leaving out those that overlap a better one."""
    thresholds = [convert_to_tensor(value, dtype_hint=dtypes.float32) for value in (iou_threshold, score_threshold)]
    boxes = convert_to_tensor(boxes, dtype_hint=dtypes.float32)
    return raw.NonMaxSuppressionV3(boxes, scores, max_output_size, *thresholds, name=name)


def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> Any:
    """The best boxes' indices and scores. With a sigma, overlap lowers a score and removes no box."""
    boxes, settings = convert_to_tensor(boxes, dtype_hint=dtypes.float32), (iou_threshold, score_threshold)
    return tuple(raw.NonMaxSuppressionV5(boxes, scores, max_output_size, *settings, soft_nms_sigma, name=name)[:2])


def non_max_suppression_overlaps(
    overlaps: Any,
    scores: Any,
    max_output_size: Any,
    overlap_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Any:
    """Like non_max_suppression, from a matrix of overlaps."""
    thresholds = overlap_threshold, score_threshold
    return raw.NonMaxSuppressionWithOverlaps(overlaps, scores, max_output_size, *thresholds, name=name)


def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> Any:
    """The best boxes' indices and their number, for each image of a batch. The last three options are hints."""
    boxes, scores = (raw.Cast(x, DstT=dtypes.float32) for x in (boxes, scores))
    scores = raw.SelectV2(raw.Any(boxes > 0, -1), scores, -math.inf)  # boxes of zeros are padding

    def choose(image: Any) -> Any:
        thresholds = [raw.Cast(value, DstT=dtypes.float32) for value in (iou_threshold, score_threshold)]
        reached = thresholds[0] * (1 - 2**-23)  # here an overlap equal to the threshold suppresses
        padding = {"pad_to_max_output_size": pad_to_max_output_size}
        return tuple(raw.NonMaxSuppressionV4(*image, max_output_size, reached, thresholds[1], **padding))

    if boxes.ndim in (2, None):
        return choose((boxes, scores))
    if not pad_to_max_output_size:
        raise ValueError("A batch of boxes needs pad_to_max_output_size=True")
    *batch, count = sizes(scores)
    images = raw.Reshape(boxes, [-1, count, 4]), raw.Reshape(scores, [-1, count])
    indices, counts = functional.map_fn(choose, images, fn_output_signature=(dtypes.int32, dtypes.int32))
    return raw.Reshape(indices, [*batch, max_output_size]), counts


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> CombinedNonMaxSuppression:
    """Suppresses within each class, and keeps each image's best boxes of all classes."""
    settings = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    options: Any = {"pad_per_class": pad_per_class, "clip_boxes": clip_boxes, "name": name}
    return CombinedNonMaxSuppression(*raw.CombinedNonMaxSuppression(boxes, scores, *settings, **options))


def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: str | None = None) -> Any:
    """The images with each box outlined, taking the colours in turn."""
    if colors is None:
        colors = [[0.5 if part == "h" else float(part) for part in f"{code}1"] for code in _BASIC_COLOURS.split()]
    return raw.DrawBoundingBoxesV2(images, boxes, colors, name=name)


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: int = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> SampleDistortedBoundingBox:
    """A random crop that covers enough of one of the boxes, as arguments for tf.slice and as a box."""
    options = _sampling(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes, name)
    options["seed"], options["seed2"] = random.get_seed(seed) if seed else (0, 0)
    crop = raw.SampleDistortedBoundingBoxV2(image_size, bounding_boxes, min_object_covered, **options)
    return SampleDistortedBoundingBox(*crop)


def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> SampleDistortedBoundingBox:
    """Like sample_distorted_bounding_box, but a function of `seed`."""
    options = _sampling(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes, name)
    crop = raw.StatelessSampleDistortedBoundingBox(image_size, bounding_boxes, min_object_covered, seed, **options)
    return SampleDistortedBoundingBox(*crop)


def _sampling(*values: Any) -> dict[str, Any]:
    names = "aspect_ratio_range", "area_range", "max_attempts", "use_image_if_no_bounding_boxes", "name"
    return dict(zip(names, values))


def generate_bounding_box_proposals(
    scores: Any,
    bbox_deltas: Any,
    image_info: Any,
    anchors: Any,
    nms_threshold: Any = 0.7,
    pre_nms_topn: Any = 6000,
    min_size: Any = 16,
    post_nms_topn: int = 300,
    name: str | None = None,
) -> Any:
    """Each image's best regions and their scores, from anchors and their changes [dy, dx, log dh, log dw]."""
    inputs = scores, bbox_deltas, image_info, anchors, nms_threshold, pre_nms_topn, min_size
    return GenerateBoundingBoxProposals(
        *raw.GenerateBoundingBoxProposals(*inputs, post_nms_topn=post_nms_topn, name=name)
    )
