"""Choosing boxes, and summing, fitting or comparing sequences."""

from headrace.targets.text.language import Doubles, Floats, Pointer, Words, exp, real, single

_CACHED_ROWS = 64


def _shared_length(a: Pointer, b: Pointer) -> float:
    return min(max(a[0], a[2]), max(b[0], b[2])) - max(min(a[0], a[2]), min(b[0], b[2]))


def _area(box: Pointer) -> float:
    return abs((box[2] - box[0]) * (box[3] - box[1]))


def _overlap(a: Pointer, b: Pointer) -> float:
    """Intersection over union."""
    height = _shared_length(a, b)
    if not height > 0.0:
        return 0.0
    shared = single(height * _shared_length(a + 1, b + 1))
    return single(shared / single(single(_area(a)) + single(_area(b)) - shared)) if shared > 0.0 else 0.0


def _before(scores: Pointer, a: int, b: int) -> bool:
    return scores[a] > scores[b] or (scores[a] == scores[b] and a < b)


def _sink(heap: Pointer, size: int, at: int, scores: Pointer) -> None:
    item = heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += _before(scores, heap[child + 1], heap[child])
        if not _before(scores, heap[child], item):
            break
        heap[at], at = heap[child], child
    heap[at] = item


def heapify(heap: Pointer, size: int, scores: Pointer) -> None:
    for at in range(size // 2):
        _sink(heap, size, size // 2 - 1 - at, scores)


def pop(heap: Pointer, size: int, scores: Pointer) -> int:
    """Takes out the item of the highest score, and of equal ones the lowest."""
    best, heap[0] = heap[0], heap[size - 1]
    _sink(heap, size - 1, 0, scores)
    return best


def suppress(boxes: Floats, scores: Floats, settings: Doubles, heap: Words, seen: Words, chosen: Words) -> int:
    """Fills `chosen` with the best boxes and gives their number. `seen` starts as zeros.

    `settings` holds the largest overlap, the lowest score, and a sigma. With a sigma, an overlap lowers the score in
    `scores` and removes no box. `seen` counts the chosen boxes that each box has been compared with.
    """
    threshold, lowest, sigma = settings[0], settings[1], settings[2]
    size = count = 0
    for box in range(len(scores)):
        heap[size] = box
        size += scores[box] > lowest
    heapify(heap, size, scores)
    while size and count < len(chosen):
        box = heap[0]
        before, stays = scores[box], True
        for at in range(seen[box], count):
            overlap = _overlap(boxes + 4 * box, boxes + 4 * chosen[at])
            if sigma > 0.0 and overlap > 0.0:
                scores[box] *= exp(overlap * overlap * -0.5 / sigma)
            elif overlap > threshold:
                stays = False
                break
        seen[box] = count
        if stays and scores[box] == before:
            chosen[count], stays = box, False
            count += 1
        if not (stays and scores[box] > lowest):
            size -= 1
            heap[0] = heap[size]
        _sink(heap, size, 0, scores)
    return count


def _sum_runs(rows: Pointer, ids: Words, width: int, mean: bool, sums: Doubles) -> None:
    """Adds each row to the row of `sums` that its id names. Equal ids are neighbours."""
    start = 0
    while start < len(ids):
        stop, segment, totals = start + 1, ids[start], sums + ids[start] * width
        while stop < len(ids) and ids[stop] == segment:
            stop += 1
        for first in range(start, stop, _CACHED_ROWS):
            for column in range(width):
                total = totals[column]
                for at in range(first * width + column, min(first + _CACHED_ROWS, stop) * width, width):
                    total += rows[at]
                totals[column] = total
        for column in range(width if mean else 0):
            totals[column] /= real(stop - start)
        start = stop


def sum_float_runs(rows: Floats, ids: Words, width: int, mean: bool, sums: Doubles) -> None:
    _sum_runs(rows, ids, width, mean, sums)


def sum_double_runs(rows: Doubles, ids: Words, width: int, mean: bool, sums: Doubles) -> None:
    _sum_runs(rows, ids, width, mean, sums)


def fit_decreasing(rows: Doubles, length: int, segments: Words, starts: Words, sums: Doubles) -> None:
    """Pools adjacent violators in each row, in place. `starts` and `sums` have room for a row and one more."""
    for row in range(len(rows)):
        values, count = rows + row * length, 0
        for at in range(length):
            starts[count], sums[count] = at, values[at]
            while count and sums[count] * real(starts[count] - starts[count - 1]) > sums[count - 1] * real(
                at + 1 - starts[count]
            ):
                count -= 1
                sums[count] += sums[count + 1]
            count += 1
        starts[count] = length
        for segment in range(count):
            mean = sums[segment] / real(starts[segment + 1] - starts[segment])
            for at in range(starts[segment], starts[segment + 1]):
                values[at], segments[row * length + at] = mean, segment


def count_edits(a: Words, a_splits: Words, b: Words, b_splits: Words, costs: Words, edits: Words) -> None:
    """The Levenshtein distance between each pair of rows. `costs` has room for a row of `b` and one more."""
    for row in range(len(edits)):
        other, length = b + b_splits[row], b_splits[row + 1] - b_splits[row]
        for at in range(length + 1):
            costs[at] = at
        for item in range(a_splits[row], a_splits[row + 1]):
            diagonal = costs[0]
            costs[0] = cost = diagonal + 1
            for at in range(length):
                above = costs[at + 1]
                costs[at + 1] = cost = min(min(above, cost) + 1, diagonal + (a[item] != other[at]))
                diagonal = above
        edits[row] = costs[length]
