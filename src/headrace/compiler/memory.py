"""Places buffers in one arena, sharing memory between those that are never live together."""

import bisect
from collections.abc import Mapping, Sequence

from headrace.compiler.steps import Buffer, Step
from headrace.core.storage import ALIGNMENT

Lifetimes = dict[Buffer, tuple[int, int]]


def lifetimes(steps: Sequence[Step]) -> Lifetimes:
    """The first and last step of each arena buffer. One that enters a loop lives to the loop's end."""
    spans: Lifetimes = {}
    numbers: dict[Step, int] = {}
    for number, step in enumerate(steps):
        numbers[step] = number
        for buffer in step.buffers:
            if buffer.role == "arena":
                spans[buffer] = (spans.get(buffer, (number,))[0], number)
        if step.target in numbers:  # a jump backwards
            start = numbers[step.target]
            for inner in steps[start:number]:
                for buffer in inner.buffers:
                    if buffer in spans and spans[buffer][0] < start:
                        spans[buffer] = (spans[buffer][0], number)
    return spans


def plan(spans: Lifetimes, sizes: Mapping[Buffer, int]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size. Buffers take the smallest gap that fits."""
    events = sorted(
        (step, ends, number, buffer)
        for number, (buffer, span) in enumerate(spans.items())
        for ends, step in enumerate(span)
    )
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []  # start and end, sorted and never adjacent
    top = peak = 0
    for _, ends, _, buffer in events:
        size = -(-max(sizes[buffer], 1) // ALIGNMENT) * ALIGNMENT
        if ends:
            start, end = offsets[buffer], offsets[buffer] + size
            at = bisect.bisect(gaps, (start, end))
            if at < len(gaps) and gaps[at][0] == end:
                end = gaps.pop(at)[1]
            if at and gaps[at - 1][1] == start:
                at -= 1
                start = gaps.pop(at)[0]
            if end == top:
                top = start
            else:
                gaps.insert(at, (start, end))
        elif fitting := [(end - start, at) for at, (start, end) in enumerate(gaps) if end - start >= size]:
            at = min(fitting)[1]
            start, end = gaps[at]
            offsets[buffer] = start
            gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        else:
            offsets[buffer], top = top, top + size
            peak = max(peak, top)
    return offsets, peak
