"""Hash tables whose keys are strings or 64-bit words. A value is `width` bytes, which may be addresses of objects.

Entries are rows in order of arrival. A slot holds 0, or a row plus 1. A removed entry keeps its row, and is not `live`.
`counts` are the rows used, and those that are live.
"""

from headrace.targets.text.hashes import slot_of
from headrace.targets.text.language import Bytes, Halves, Pointer, Words, c, copy, i64, shared, text_at, u32

_GOLDEN = 0x9E3779B97F4A7C15  # its multiples spread evenly, so that neighbouring keys seldom collide


def _slot(keys: Words, slots: Halves, are_texts: bool, wanted: Words, at: int) -> Pointer:
    """The slot that has the key `wanted[at]`, or the empty one where it belongs."""
    if are_texts:
        text, size = text_at(wanted, at)
        return slot_of(keys, slots, text, size)
    key = wanted[at]
    place = ((key ^ key >> 32) * _GOLDEN >> 32) * len(slots) >> 32
    while slots[place] and keys[slots[place] - 1] != key:
        place = place + 1 & len(slots) - 1
    return slots + place


def _copy_value(target: Pointer, source: Pointer, width: int, are_objects: bool) -> None:
    """The objects at `target`, if any, are lost."""
    if are_objects:
        for at in range(width >> 3):
            i64(target)[at] = shared(i64(source)[at])
    elif width == 8:
        i64(target)[0] = i64(source)[0]
    elif width == 4:
        u32(target)[0] = u32(source)[0]
    else:
        copy(target, source, width)


def _release(value: Pointer, width: int) -> None:
    for at in range(width >> 3):
        c.Py_DecRef(i64(value)[at])


def find(
    keys: Words,
    slots: Halves,
    live: Bytes,
    are_texts: bool,
    values: Bytes,
    width: int,
    are_objects: bool,
    wanted: Words,
    defaults: Bytes,
    step: int,
    results: Bytes,
) -> None:
    """The keys' defaults are `step` bytes apart."""
    for at in range(len(wanted)):
        row = _slot(keys, slots, are_texts, wanted, at)[0] - 1
        source = values + row * width if row >= 0 and live[row] else defaults + at * step
        _copy_value(results + at * width, source, width, are_objects)


def insert(
    keys: Words,
    slots: Halves,
    live: Bytes,
    are_texts: bool,
    values: Bytes,
    width: int,
    are_objects: bool,
    counts: Words,
    new_keys: Words,
    new_values: Bytes,
) -> int:
    """Gives how many of the new entries it took before the rows ran out."""
    for at in range(len(new_keys)):
        slot = _slot(keys, slots, are_texts, new_keys, at)
        row = slot[0] - 1
        if row < 0 or not live[row]:
            row = counts[0]
            if row == len(keys):
                return at
            keys[row] = shared(new_keys[at]) if are_texts else new_keys[at]
            slot[0], live[row], counts[0], counts[1] = row + 1, 1, row + 1, counts[1] + 1
        elif are_objects:
            _release(values + row * width, width)
        _copy_value(values + row * width, new_values + at * width, width, are_objects)
    return len(new_keys)


def remove(keys: Words, slots: Halves, live: Bytes, are_texts: bool, counts: Words, old_keys: Words) -> None:
    for at in range(len(old_keys)):
        row = _slot(keys, slots, are_texts, old_keys, at)[0] - 1
        if row >= 0 and live[row]:
            live[row], counts[1] = 0, counts[1] - 1
