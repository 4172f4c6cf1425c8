"""Measuring, changing, cutting and joining strings.

Results go into new arrays of objects, whose None each overwrites.
"""

from headrace.targets.text.language import (
    BYTES_START,
    Bytes,
    Halves,
    Pointer,
    Text,
    Words,
    copy,
    i64,
    new_text,
    same_bytes,
    shared,
    text_at,
    u8,
)

_ONES = 0x0101010101010101
# Every automaton has these states. A match starts in one of the last three, depending on what comes before it.
DEAD, UNSURE, FIRST, LATER, AFTER_WORD = range(5)
# The bits of a state's flags. It is INSIDE a character, or a match ends here, or may, or did before the last character.
MATCHES, MATCHES_AT_END, MATCHED, INSIDE = 1, 2, 4, 8


def measure(texts: Words, in_characters: bool, sizes: Halves) -> None:
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        for at in range(size * in_characters):
            size -= text[at] >> 6 == 2
        sizes[row] = size


def cut(texts: Words, starts: Words, ends: Words, results: Words) -> None:
    """Each start is within its text, and not after its end."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        results[row] = new_text(text + starts[row], min(ends[row], size) - starts[row])


def decimals(texts: Words, most_digits: int, digits: Words, places: Bytes) -> bool:
    """Reads texts like -12.50 as their signed digits and the number of those after the point, or 255 without one.

    Returns False at any other form, and at minus zero.
    """
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        negative, value, point = size > 0 and text[0] == 45, 0, -1
        for at in range(negative, size):
            if 48 <= text[at] <= 57:
                value = value * 10 + text[at] - 48
            elif text[at] == 46 and point < 0:
                point = at
            else:
                return False
        if not 0 < size - negative - (point >= 0) <= most_digits or (negative and not value):
            return False
        digits[row], places[row] = -value if negative else value, size - 1 - point if point >= 0 else 255
    return True


def longest(texts: Words) -> int:
    most = 0
    for at in range(len(texts)):
        _, size = text_at(texts, at)
        most = max(most, size)
    return most


def _case_bits(word: int, first: int) -> int:
    """0x20 in each byte that is one of the 26 letters from `first` on."""
    low = word & 0x7F * _ONES
    return ((low + (0x80 - first) * _ONES ^ low + (0x80 - 26 - first) * _ONES) & (word ^ -1) & 0x80 * _ONES) >> 2


def change_case(texts: Words, first: int, results: Words) -> None:
    for at in range(len(texts)):
        text, size = text_at(texts, at)
        results[at] = made = new_text(0, size)
        if not made:
            return
        target = u8(made + BYTES_START)
        if size >= 8:
            for done in range(0, size, 8):
                word = i64(text + min(done, size - 8))[0]
                i64(target + min(done, size - 8))[0] = word ^ _case_bits(word, first)
        else:
            for done in range(size):
                target[done] = text[done] ^ _case_bits(text[done], first)


def _is_space(byte: int) -> bool:
    return byte <= 32 and (1 << byte & 0x100003E00) != 0


def _find(text: Pointer, end: Pointer, separator: Text) -> Pointer:
    """The first separator, or `end`."""
    while text + len(separator) <= end:
        if text[0] == separator[0] and (len(separator) == 1 or same_bytes(text, separator, len(separator))):
            return text
        text += 1
    return end


def split(texts: Words, separator: Text, most: int, indices: Words, pieces: Words, shape: Words) -> int:
    """Counts the pieces, and keeps those for which there is room, with their rows and places."""
    count, widest = 0, 0
    for row in range(len(texts)):
        start, size = text_at(texts, row)
        end, place = start + size, 0
        while start <= end:
            if len(separator):
                stop = end if place == most else _find(start, end, separator)
            else:
                while start < end and _is_space(start[0]):
                    start += 1
                if start == end:
                    break
                stop = end if place == most else start
                while stop < end and not _is_space(stop[0]):
                    stop += 1
            if count < len(pieces):
                pieces[count], indices[2 * count], indices[2 * count + 1] = new_text(start, stop - start), row, place
            start, place, count = stop + max(len(separator), 1), place + 1, count + 1
        widest = max(widest, place)
    shape[0], shape[1] = len(texts), widest
    return count


def join(texts: Words, starts: Words, counts: Words, step: int, separator: Text, results: Words) -> None:
    """For each start, joins so many texts that are `step` apart. There may be one count for all."""
    for row in range(len(starts)):
        count, total = counts[min(row, len(counts) - 1)], 0
        for at in range(count):
            _, size = text_at(texts, starts[row] + at * step)
            total += size + (at > 0) * len(separator)
        results[row] = made = new_text(0, total)
        if not made:
            return
        target = u8(made + BYTES_START)
        for at in range(count):
            text, size = text_at(texts, starts[row] + at * step)
            target = copy(copy(target, separator, (at > 0) * len(separator)), text, size)


def full_match(texts: Words, moves: Halves, flags: Bytes, results: Bytes) -> int:
    """Gives 1, 0, or 2 where the automaton is unsure. Returns whether it ever was."""
    unsure = 0
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        state = FIRST
        for at in range(size):
            state = moves[state << 8 | text[at]]
            if state <= UNSURE:
                break
        results[row] = (state == UNSURE) << 1 | (flags[state] & MATCHES_AT_END != 0)
        unsure |= state == UNSURE
    return unsure


def _match(text: Pointer, start: int, size: int, moves: Halves, flags: Bytes) -> tuple[int, int]:
    """Where the match at `start` ends, which is 0 if there is none or -1 if that is unsure; and the bytes read."""
    state, at, end, character = FIRST, start, 0, start
    if start:
        byte = text[start - 1]
        state = AFTER_WORD if 97 <= byte | 32 <= 122 or 48 <= byte <= 57 or byte == 95 else LATER
    while at < size and state > UNSURE:
        state, at = moves[state << 8 | text[at]], at + 1
        if flags[state] & MATCHES or (at == size and flags[state] & MATCHES_AT_END):
            end = at
        elif flags[state] & MATCHED:
            end = character
        if not flags[state] & INSIDE:
            character = at
    return -1 if state == UNSURE or flags[state] & INSIDE else end, at - start


def replace(
    texts: Words,
    moves: Halves,
    flags: Bytes,
    before: Text,
    keeps: bool,
    after: Text,
    most: int,
    room: Bytes,
    results: Words,
) -> int:
    """Writes `before`, the match if it `keeps` it, and `after` for up to `most` matches, none of which is empty.

    Leaves None where it is unsure, lacks room, or would take more than linear time. Returns whether it ever did.
    """
    gave_up = 0
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        target, copied, at, count, budget = room + 0, 0, 0, 0, 16 * size + 256
        while at < size and count != most and budget >= 0:
            if at and not moves[LATER << 8 | text[at]] | moves[AFTER_WORD << 8 | text[at]]:
                at += 1
                continue
            end, cost = _match(text, at, size, moves, flags)
            budget -= cost
            if end < 0 or target - room + len(before) + len(after) + size - copied > len(room):
                budget = -1
            elif end:
                target = copy(copy(target, text + copied, at - copied), before, len(before))
                target = copy(copy(target, text + at, keeps * (end - at)), after, len(after))
                copied, count = end, count + 1
            at = max(end, at + 1)
        if budget < 0:
            gave_up = 1
        elif count:
            results[row] = new_text(room, copy(target, text + copied, size - copied) - room)
        else:
            results[row] = shared(texts[row])
    return gave_up
