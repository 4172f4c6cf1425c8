"""Choosing, drawing and sampling bounding boxes, each given as [top, left, bottom, right]."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.dtypes import INDICES, INTEGERS
from headrace.core.errors import Fault
from headrace.core.registry import OPS
from headrace.core.shapes import Shape
from headrace.ops import random, text_loops
from headrace.ops.declare import X, dimensions, integer, need_rank, need_shape, op
from headrace.ops.resizing import as_float

_SCORES = frozenset({dtypes.float16, dtypes.float32})
_MOST_ATTEMPTS = 100_000
_HOST: dict[str, Any] = {"host": True, "partial": True, "widen": True}


def _suppress(boxes: X, scores: X, limit: int, *settings: Any) -> tuple[X, X]:
    """The best boxes and their scores. The settings are the largest overlap, the lowest score and a sigma."""
    scores, (heap, seen, chosen) = scores.copy(), np.zeros((3, len(scores)), np.int64)
    boxes, chosen = np.ascontiguousarray(boxes), chosen[:limit]
    chosen = chosen[: text_loops.selection.suppress(boxes, scores, np.array(settings, float), heap, seen, chosen)]
    return chosen, scores[chosen]


def _padded(x: X, length: int) -> X:
    if len(x) == length:
        return x
    return np.concatenate([x, np.zeros((length - len(x), *x.shape[1:]), x.dtype)])


def _limit(size: Any, name: str = "max_output_size") -> Any:
    return dimensions([integer(size, name)], name)[0]  # type: ignore[index]


def _check_threshold(threshold: X) -> None:
    if not 0 <= threshold <= 1:
        raise Fault(f"iou_threshold must be in [0, 1], but is {threshold}")


def _chosen_shape(boxes: X, scores: X, size: Any, *thresholds: X, pad_to_max_output_size: bool = False) -> Any:
    need_shape(scores, need_shape(boxes, (None, 4), "boxes")[:1], "scores")  # type: ignore[index]
    for threshold in thresholds:
        need_rank(threshold, 0, "each threshold")
    limit = _limit(size)
    return (limit if pad_to_max_output_size else None,)


def _choose(
    boxes: X, scores: X, size: Any, threshold: X, lowest: X, sigma: Any = 0, *, pad_to_max_output_size: bool = False
) -> Any:
    _check_threshold(threshold)
    if sigma < 0:
        raise Fault(f"soft_nms_sigma cannot be negative, but is {sigma}")
    limit = _limit(size)
    chosen, kept_scores = _suppress(boxes, scores, limit, threshold, lowest, sigma)
    length = limit if pad_to_max_output_size else len(chosen)
    return _padded(chosen, length), _padded(kept_scores, length), len(chosen)


_CANDIDATES = "boxes: T, scores: T, max_output_size: int32!"
_THRESHOLDS = "iou_threshold: T_threshold, score_threshold: T_threshold"
_TYPES: dict[str, Any] = {"T": _SCORES, "T_threshold": _SCORES}


@op("NonMaxSuppressionV3", f"{_CANDIDATES}, {_THRESHOLDS} -> selected_indices: int32", _chosen_shape, **_TYPES, **_HOST)
def _indices(*inputs: X) -> X:
    return _choose(*inputs)[0]


@op(
    "NonMaxSuppressionV4",
    f"{_CANDIDATES}, {_THRESHOLDS} -> selected_indices: int32, valid_outputs: int32",
    lambda *inputs, **attrs: (_chosen_shape(*inputs, **attrs), ()),
    **_TYPES,
    **_HOST,
)
def _indices_and_count(*inputs: X, pad_to_max_output_size: bool = False) -> X:
    return _choose(*inputs, pad_to_max_output_size=pad_to_max_output_size)[::2]


op(
    "NonMaxSuppressionV5",
    f"{_CANDIDATES}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T"
    " -> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    lambda *inputs, **attrs: [*[_chosen_shape(*inputs, **attrs)] * 2, ()],
    T=_SCORES,
    **_HOST,
)(_choose)


def _overlaps_shape(overlaps: X, scores: X, size: Any, threshold: X, lowest: X) -> Shape:
    need_rank(scores, 1, "scores")
    need_shape(overlaps, (scores.shape or (None,)) * 2, "overlaps")
    need_rank(threshold, 0, "overlap_threshold")
    need_rank(lowest, 0, "score_threshold")
    _limit(size)
    return (None,)


@op(
    "NonMaxSuppressionWithOverlaps",
    "overlaps: float32, scores: float32, max_output_size: int32!, overlap_threshold: float32,"
    " score_threshold: float32 -> selected_indices: int32",
    _overlaps_shape,
    **_HOST,
)
def _with_overlaps(overlaps: X, scores: X, size: Any, threshold: X, lowest: X) -> X:
    left, chosen = np.argsort(-scores, kind="stable"), list[int]()
    left = left[scores[left] > lowest]
    while len(left) and len(chosen) < _limit(size):
        chosen.append(left[0])
        left = left[1:][~(overlaps[left[1:], left[0]] > threshold)]
    return chosen


def _combined_shape(boxes: X, scores: X, each: Any, total: Any, *thresholds: X, pad_per_class: bool, **_: Any) -> Any:
    batch, count, classes = need_shape(scores, (None,) * 3, "scores")  # type: ignore[misc]
    shared = need_shape(boxes, (batch, count, None, 4), "boxes")[2] in (1, None)  # type: ignore[index]
    need_shape(boxes, (batch, count, None if shared else classes, 4), "boxes")
    for threshold in thresholds:
        need_rank(threshold, 0, "each threshold")
    each, total = _limit(each, "max_output_size_per_class"), _limit(total, "max_total_size")
    if 0 in (each, total):
        raise Fault("max_output_size_per_class and max_total_size must be positive")
    if pad_per_class:
        total = None if None in (each, total, classes) else min(total, each * classes)
    return (batch, total, 4), (batch, total), (batch, total), (batch,)


@op(
    "CombinedNonMaxSuppression",
    "boxes: float32, scores: float32, max_output_size_per_class: int32!, max_total_size: int32!,"
    " iou_threshold: float32, score_threshold: float32"
    " -> nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    _combined_shape,
    **_HOST,
)
def _combined(
    boxes: X,
    scores: X,
    each: Any,
    total: Any,
    threshold: X,
    lowest: X,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> Any:
    _check_threshold(threshold)
    results = [
        np.zeros(shape, np.float32)
        for shape in _combined_shape(boxes, scores, each, total, pad_per_class=pad_per_class)
    ]
    for image in range(len(scores) if scores.size else 0):
        corners, limit = boxes[image].swapaxes(0, 1).copy(), _limit(each)
        chosen = [
            _suppress(corners[label % len(corners)], column, limit, threshold, lowest, 0)[0]
            for label, column in enumerate(scores[image].T)
        ]
        rows = np.concatenate(chosen)
        labels = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        best = np.argsort(-scores[image, rows, labels], kind="stable")[: results[1].shape[1]]
        rows, labels = rows[best], labels[best]
        found = boxes[image, rows, labels % len(corners)]
        for result, part in zip(
            results, (found.clip(0, 1) if clip_boxes else found, scores[image, rows, labels], labels)
        ):
            result[image, : len(best)] = part
        results[3][image] = len(best)
    return results


# Drawing


def _drawing_shape(x: X, boxes: X, colors: X) -> Shape:
    need_rank(x, 4, "images")
    need_shape(boxes, (x.shape[0], None, 4), "boxes")
    need_rank(colors, 2, "colors")
    if x.shape[3] not in (1, 3, 4, None):
        raise Fault(f"images must have 1, 3 or 4 channels, but have shape {x.shape}")
    if colors.shape[0] == 0 or (None not in (colors.shape[1], x.shape[3]) and colors.shape[1] < x.shape[3]):
        raise Fault(f"colors must hold a colour with a value for each channel, but has shape {colors.shape}")
    return x.shape


@op(
    "DrawBoundingBoxesV2",
    "images: T, boxes: float32, colors: float32 -> output: T",
    _drawing_shape,
    T=_SCORES,
    exact=True,
)
def _draw(x: X, boxes: X, colors: X) -> X:
    """Each pixel takes the colour of the last box whose outline it is on."""
    between, on_edge = [], []
    for axis in 0, 1:
        here, last = a.positions(x.shape[1:3], axis), as_float(x.shape[axis + 1] - 1)
        low, high = (a.cast(a.expand(a.narrow(boxes, 2, axis + side, 1), 3) * last, a.INT64) for side in (0, 2))
        between.append((here >= low) & (here <= high))
        on_edge.append(a.equal(here, low) | a.equal(here, high))
    outlined = between[0] & between[1] & (on_edge[0] | on_edge[1])
    top = a.reduce(a.select(outlined, a.positions(outlined.shape, 1), -1), "maximum", [1])
    palette = a.cast(a.narrow(colors, 1, 0, x.shape[3]), x.dtype)
    return a.select(a.expand(top >= 0, 3), a.take(palette, a.maximum(top, 0) % a.constant(colors.shape[0], a.INT64)), x)


# Random crops that cover an object


def _random_words(key: X, counter: X) -> Iterator[int]:
    while True:
        yield from random.random_words(key, counter, 32, False).tolist()
        counter = counter + np.array([8, 0], np.uint64)


def _random_crop(words: Iterator[int], rows: int, columns: int, aspects: X, areas: X) -> Sequence[int] | None:
    """One attempt: [top, left, height, width], or None. The draws come in TensorFlow's order."""
    aspect = np.float32((next(words) & 0x7FFFFF) / 2**23) * (aspects[1] - aspects[0]) + aspects[0]
    least, most = areas * columns * rows

    def width_for(height: int) -> int:
        return round(height * aspect)

    tallest = round(np.sqrt(most / aspect))
    if width_for(tallest) > columns:
        tallest = int((columns + 0.5 - 1e-7) / float(aspect))
        tallest -= width_for(tallest) > columns
    tallest = min(tallest, rows)
    height = min(round(np.sqrt(least / aspect)), tallest)
    height += next(words) % (tallest - height + 1) if height < tallest else 0
    height += int(height * width_for(height) < least)
    height -= int(height * width_for(height) > most)
    width = width_for(height)
    if not (least <= height * width <= most and 0 < height <= rows and 0 < width <= columns):
        return None
    return [next(words) % room if room else 0 for room in (rows - height, columns - width)] + [height, width]


def _covers_one(crop: Sequence[int], objects: list[list[int]], coverage: np.float32) -> bool:
    top, left, height, width = crop
    for first_row, first_column, end_row, end_column in objects:
        area = (end_row - first_row) * (end_column - first_column)
        rows = min(end_row, top + height) - max(first_row, top)
        columns = min(end_column, left + width) - max(first_column, left)
        if area >= 1 and np.float32(max(rows, 0) * max(columns, 0) / area) >= coverage:
            return True
    return False


def _sample_crop(key: X, counter: X, size: X, boxes: X, coverage: X, **attrs: Any) -> Any:
    rows, columns = size[:2].tolist()
    if min(rows, columns) <= 0 or not coverage >= 0 or not ((boxes >= 0) & (boxes <= 1)).all():
        raise Fault("the image must have pixels, the boxes must lie in [0, 1], and the coverage cannot be negative")
    if not boxes.size and not attrs["use_image_if_no_bounding_boxes"]:
        raise Fault("there are no bounding boxes", "pass one, or use_image_if_no_bounding_boxes=True")
    frame = np.array([rows, columns] * 2, np.float32)
    objects = (boxes.reshape(-1, 4) * frame if boxes.size else frame[None] * [0, 0, 1, 1]).astype(np.int64)
    words = _random_words(key, counter)
    ranges = np.array([attrs["aspect_ratio_range"], attrs["area_range"]], np.float32)
    attempts = (_random_crop(words, rows, columns, *ranges) for _ in range(attrs["max_attempts"]))
    covering = (crop for crop in attempts if crop and _covers_one(crop, objects.tolist(), coverage[()]))
    top, left, height, width = next(covering, (0, 0, rows, columns))
    corners = np.array([[[top, left, top + height, left + width]]])
    return np.array([top, left, 0]), np.array([height, width, -1]), corners / frame


def _sample_shape(size: X, boxes: X, coverage: X, *_: X, **attrs: Any) -> Any:
    need_shape(size, (3,), "image_size")
    need_shape(boxes, (None, None, 4), "bounding_boxes")
    need_rank(coverage, 0, "min_object_covered")
    for name, most in ("aspect_ratio_range", 1e9), ("area_range", 1):
        if len(attrs[name]) != 2 or not all(1e-9 < bound <= most for bound in attrs[name]):
            raise Fault(f"{name} must be two numbers in (0, {most:g}], but is {list(attrs[name])}")
    if not 0 < attrs["max_attempts"] <= _MOST_ATTEMPTS:
        raise Fault(f"max_attempts must be from 1 to {_MOST_ATTEMPTS}, but is {attrs['max_attempts']}")
    return (3,), (3,), (1, 1, 4)


_SAMPLING = {
    "aspect_ratio_range": (0.75, 1.33),
    "area_range": (0.05, 1.0),
    "max_attempts": 100,
    "use_image_if_no_bounding_boxes": False,
}
_OBJECTS = "image_size: T, bounding_boxes: float32, min_object_covered: float32"
_CROP = "begin: T, size: T, bboxes: float32"


@op(
    "SampleDistortedBoundingBoxV2",
    f"{_OBJECTS}, _stream: resource -> {_CROP}",
    _sample_shape,
    T=INTEGERS,
    attrs={"seed": 0, "seed2": 0, **_SAMPLING},
    host=True,
    **random.STATEFUL,
)
def _sample(size: X, boxes: X, coverage: X, stream: X, **attrs: Any) -> Any:
    key, counter = random.reserve(stream, attrs["max_attempts"])
    return _sample_crop(key, counter, size, boxes, coverage, **attrs)


@op(
    "StatelessSampleDistortedBoundingBox",
    f"{_OBJECTS}, seed: Tseed -> {_CROP}",
    lambda size, boxes, coverage, seed, **attrs: (
        need_shape(seed, (2,), "seed") and _sample_shape(size, boxes, coverage, **attrs)
    ),
    T=INTEGERS,
    Tseed=INDICES,
    attrs=_SAMPLING,
    host=True,
    partial=True,
)
def _sample_from_seed(size: X, boxes: X, coverage: X, seed: X, **attrs: Any) -> Any:
    key, counter = OPS["StatelessRandomGetKeyCounter"].body(seed)
    return _sample_crop(key[0], counter, size, boxes, coverage, **attrs)
