"""Summing and searching the alignments of connectionist temporal classification, in logarithms of probabilities.

A sequence's frames are `stride` apart in `emitted`, and each holds a log-probability for each class.
"""

from headrace.targets.numeric.selection import heapify, pop
from headrace.targets.text.language import Doubles, Pointer, Words, exp, log

_NODE = 5  # words of a prefix in the tree of them
_PARENT, _LABEL, _CHILD, _SIBLING, _SLOT = range(_NODE)


def _never() -> float:
    return -1e999


def _either(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if low == _never() else high + log(1.0 + exp(low - high))


def _arrival(row: Pointer, states: Pointer, size: int, at: int, step: int, merge: bool) -> float:
    """The paths that reach a state from the frame of `row`, which is the one before if `step` is 1."""
    blank, near, far = states[0], at - step, at - 2 * step
    total = row[at] if merge or states[at] == blank else _never()
    if 0 <= near < size:
        total = _either(total, row[near])
    if 0 <= far < size and states[at] != blank and not (merge and states[at] == states[far]):
        total = _either(total, row[far])
    return total


def _sum_paths(
    emitted: Pointer,
    gradient: Pointer,
    stride: int,
    frames: int,
    states: Pointer,
    size: int,
    merge: bool,
    work: Pointer,
) -> float:
    for time in range(frames):
        row = work + time * size
        for at in range(size):
            start = 0.0 if at < 2 else _never()
            arrived = _arrival(row - size, states, size, at, 1, merge) if time else start
            row[at] = arrived + emitted[time * stride + states[at]]
    last = work + (frames - 1) * size
    total = _either(last[size - 1], last[size - 2] if size > 1 else _never())
    for time in range(frames):  # backwards, with each row of the forward sums replaced once it has been used
        now = frames - 1 - time
        row = work + now * size
        for at in range(size):
            end, place = 0.0 if at >= size - 2 else _never(), now * stride + states[at]
            onward = _arrival(row + size, states, size, at, -1, merge) if time else end
            if total > _never():
                gradient[place] -= exp(row[at] + onward - total)
            row[at] = onward + emitted[place]
    return total


def losses(
    emitted: Doubles, classes: int, lengths: Words, states: Words, sizes: Words, width: int, merge: bool,
    work: Doubles, gradient: Doubles, loss: Doubles,
) -> None:  # fmt: skip
    """Takes from `gradient` each class's share of the paths through a row of `states`: labels, with blanks around each.

    `work` has room for a row of `width` states for each frame. Sequences without frames are left alone.
    """
    for n in range(len(lengths)):
        if lengths[n]:
            start, stride = n * classes, len(lengths) * classes
            row = states + n * width
            loss[n] = -_sum_paths(emitted + start, gradient + start, stride, lengths[n], row, sizes[n], merge, work)


def _extended(tree: Pointer, size: int, parent: int, label: int) -> int:
    """The prefix that is one label longer. It is added at `size` if it is new."""
    node = tree[parent + _CHILD]
    while node and tree[node + _LABEL] != label:
        node = tree[node + _SIBLING]
    if not node:
        node = size
        tree[node + _PARENT], tree[node + _LABEL], tree[node + _CHILD] = parent, label, 0
        tree[node + _SIBLING], tree[parent + _CHILD] = tree[parent + _CHILD], node
    return node


def _score_candidates(
    frame: Pointer, blank: int, tree: Pointer, beam: Pointer, count: int, ends: Pointer, scores: Pointer
) -> None:
    """First the prefixes of the beam, then each of them with each label. `ends` moves on by the frame."""
    longer = scores + count
    for n in range(count):
        last, closed = tree[beam[n] + _LABEL], ends[2 * n]
        total = _either(closed, ends[2 * n + 1])
        for label in range(blank):
            longer[n * blank + label] = (closed if label == last else total) + frame[label]
        ends[2 * n], ends[2 * n + 1] = total + frame[blank], ends[2 * n + 1] + frame[last]
    for n in range(count):
        parent = tree[tree[beam[n] + _PARENT] + _SLOT]
        if beam[n] and parent >= 0:  # the beam already holds that longer prefix
            place = parent * blank + tree[beam[n] + _LABEL]
            ends[2 * n + 1], longer[place] = _either(ends[2 * n + 1], longer[place]), _never()
        scores[n] = _either(ends[2 * n], ends[2 * n + 1])


def search(
    emitted: Doubles, classes: int, width: int, tree: Words, heap: Words, scores: Doubles, beams: Words,
    all_ends: Doubles, paths: Words, totals: Doubles,
) -> int:  # fmt: skip
    """Prefix beam search in one sequence, whose last class is the blank. Gives the number of prefixes in the beam.

    Each has two `ends`: its paths that end in a blank, and the rest. `tree` has room for `width` prefixes a frame and
    one more; `heap` and `scores` for `width * classes`; `beams` and `all_ends` for two beams. The best prefixes go to
    the ends of the rows of `paths`, which are as long as the sequence.
    """
    blank, frames, count, size = classes - 1, len(emitted), 1, _NODE
    beam, next_beam, ends, next_ends = beams, beams + width, all_ends, all_ends + 2 * width
    tree[_PARENT], tree[_LABEL], tree[_CHILD], tree[_SLOT] = 0, blank, 0, 0
    beam[0], ends[0], ends[1] = 0, 0.0, _never()
    for time in range(frames):
        _score_candidates(emitted + time * classes, blank, tree, beam, count, ends, scores)
        worst, waiting = scores[0] if count == width else _never(), 0
        for n in range(count):
            worst, tree[beam[n] + _SLOT] = min(worst, scores[n]), -1
        for n in range(count * classes):
            heap[waiting] = n
            waiting += n < count or scores[n] > worst
        heapify(heap, waiting, scores)
        for slot in range(min(width, waiting)):
            n = pop(heap, waiting - slot, scores)
            if n < count:
                node, next_ends[2 * slot], next_ends[2 * slot + 1] = beam[n], ends[2 * n], ends[2 * n + 1]
            else:
                node = _extended(tree, size, beam[(n - count) // blank], (n - count) % blank)
                size, next_ends[2 * slot], next_ends[2 * slot + 1] = max(size, node + _NODE), _never(), scores[n]
            next_beam[slot], tree[node + _SLOT] = node, slot
        beam, next_beam, ends, next_ends, count = next_beam, beam, next_ends, ends, min(width, waiting)
    for n in range(min(count, len(totals))):
        node, place, totals[n] = beam[n], (n + 1) * frames, _either(ends[2 * n], ends[2 * n + 1])
        while node:
            place -= 1
            paths[place], node = tree[node + _LABEL], tree[node + _PARENT]
    return count
