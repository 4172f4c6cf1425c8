"""The regions that a detector such as Faster R-CNN proposes."""

from typing import Any

import numpy as np

from headrace.core import shapes
from headrace.core.registry import OPS
from headrace.ops import boxes  # noqa: F401
from headrace.ops.declare import X, dimensions, need_rank, need_shape, op

_LARGEST_LOG_SCALE = np.log(1000 / 16)


def _shape(scores: X, deltas: X, images: X, anchors: X, *settings: X, post_nms_topn: int) -> Any:
    batch, rows, columns, count = need_shape(scores, (None,) * 4, "scores")  # type: ignore[misc]
    need_shape(deltas, (batch, rows, columns, count and 4 * count), "bbox_deltas")
    need_shape(images, (batch, 5), "image_info")
    size = shapes.product((rows, columns, count, 4))
    need_rank(anchors, 2, "anchors", or_more=True)
    if shapes.differ(shapes.product(anchors.shape), size):
        need_shape(anchors, (size and size // 4, 4), "anchors")
    for setting in settings:
        need_rank(setting, 0, "each of nms_threshold, pre_nms_topn and min_size")
    return dimensions([batch, post_nms_topn, 4]), (batch, post_nms_topn)


@op(
    "GenerateBoundingBoxProposals",
    "scores: float32, bbox_deltas: float32, image_info: float32, anchors: float32, nms_threshold: float32,"
    " pre_nms_topn: int32, min_size: float32 -> rois: float32, roi_probabilities: float32",
    _shape,
    host=True,
    partial=True,
)
def _propose(
    scores: X, deltas: X, images: X, anchors: X, threshold: X, most: X, min_size: X, *, post_nms_topn: int = 300
) -> Any:
    """Moves and scales the best anchors, clips them to the image, drops small ones and suppresses overlaps."""
    regions = np.zeros((len(scores), post_nms_topn, 4), np.float32)
    chances = np.zeros(regions.shape[:2], np.float32)
    for image, info in enumerate(images):
        best = np.argsort(-scores[image].ravel(), kind="stable")[: max(most, 0)]
        frames, moves, found = (
            anchors.reshape(-1, 4)[best],
            deltas[image].reshape(-1, 4)[best],
            scores[image].ravel()[best],
        )
        sizes = frames[:, 2:] - frames[:, :2]
        centres = frames[:, :2] + sizes * (0.5 + moves[:, :2])
        halves = sizes * np.exp(np.minimum(moves[:, 2:], _LARGEST_LOG_SCALE)) / 2
        corners = np.hstack([centres - halves, centres + halves]).clip(0, np.tile(info[:2], 2))
        large = (corners[:, 2:] - corners[:, :2]).min(1) >= min_size * info[2]
        corners, found = corners[large].astype(np.float32), found[large]
        kept = OPS["NonMaxSuppressionV3"].body(corners, found, post_nms_topn, threshold, -np.inf)
        regions[image, : len(kept)], chances[image, : len(kept)] = corners[kept], found[kept]
    return regions, chances
