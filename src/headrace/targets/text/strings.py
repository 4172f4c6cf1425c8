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
    c,
    call,
    copy,
    i64,
    new_text,
    same_bytes,
    shared,
    text_at,
    u8,
)

_ONES = 0x0101010101010101
_ANCHOR_BOTH = 2  # of RE2::Anchor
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


def _next_character(text: Pointer, at: int, size: int) -> int:
    """Stray continuation bytes go with the character before them, and at first with the one after them."""
    while at < size and text[at] >> 6 == 2:
        at += 1
    at = min(at + 1, size)
    while at < size and text[at] >> 6 == 2:
        at += 1
    return at


def _characters_on(text: Pointer, at: int, size: int, count: int) -> int:
    """Where that many characters from `at` end, or -1 if there are fewer."""
    for _ in range(count):
        if at == size:
            return -1
        at = _next_character(text, at, size)
    return at


def cut(texts: Words, starts: Words, lengths: Words, in_characters: bool, results: Words) -> int:
    """Gives the first row whose start is out of range, or -1. There may be one start and length for all."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        start, length = starts[min(row, len(starts) - 1)], lengths[min(row, len(lengths) - 1)]
        if start < 0 and in_characters:
            at = 0
            while at < size:
                at, start = _next_character(text, at, size), start + 1
        elif start < 0:
            start += size
        if in_characters and start >= 0:
            start = _characters_on(text, 0, size, start)
        if not 0 <= start <= size:
            return row
        if in_characters:
            end = _characters_on(text, start, size, length)
        else:
            end = start + length if 0 <= length <= size - start else -1
        results[row] = new_text(text + start, (size if end < 0 else end) - start)
    return -1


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


def strip(texts: Words, results: Words) -> None:
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        start, end = 0, size
        while start < end and _is_space(text[start]):
            start += 1
        while start < end and _is_space(text[end - 1]):
            end -= 1
        results[row] = shared(texts[row]) if end - start == size else new_text(text + start, end - start)


def _spaces(word: int) -> int:
    """0x80 in each byte that is white space."""
    low = word & 0x7F * _ONES
    is_control = low + (0x80 - 9) * _ONES ^ low + (0x80 - 14) * _ONES
    return (is_control | low + (0x80 - 32) * _ONES ^ low + (0x80 - 33) * _ONES) & (word ^ -1) & 0x80 * _ONES


def _zeros(word: int) -> int:
    """0x80 in each byte that is zero."""
    return ((word & 0x7F * _ONES) + 0x7F * _ONES | word) & 0x80 * _ONES ^ 0x80 * _ONES


def _first_marked(marks: int) -> int:
    return ((marks & -marks) >> 7) * 0x0001020304050607 >> 56


def _count_marked(marks: int) -> int:
    return (marks >> 7) * _ONES >> 56


def _find_space(text: Pointer, end: Pointer) -> Pointer:
    """The first white space, or `end`."""
    while text + 8 <= end:
        marks = _spaces(i64(text)[0])
        if marks:
            return text + _first_marked(marks)
        text += 8
    while text < end and not _is_space(text[0]):
        text += 1
    return text


def _find(text: Pointer, end: Pointer, separator: Text) -> Pointer:
    """The first separator, or `end`."""
    while len(separator) == 1 and text + 8 <= end:
        marks = _zeros(i64(text)[0] ^ separator[0] * _ONES)
        if marks:
            return text + _first_marked(marks)
        text += 8
    while text + len(separator) <= end:
        if text[0] == separator[0] and (len(separator) == 1 or same_bytes(text, separator, len(separator))):
            return text
        text += 1
    return end


def _count_words(text: Pointer, size: int) -> int:
    count, after_space = 0, 1
    for at in range(size >> 3):
        marks = _spaces(i64(text)[at])
        count, after_space = count + _count_marked((marks << 8 | after_space << 7) & (marks ^ -1)), marks >> 63
    for at in range(size & -8, size):
        is_space = _spaces(text[at]) >> 7
        count, after_space = count + (after_space > is_space), is_space
    return count


def _count_fields(text: Pointer, size: int, separator: Text) -> int:
    count, start, end = 1, text, text + size
    while len(separator) == 1 and start + 8 <= end:
        count, start = count + _count_marked(_zeros(i64(start)[0] ^ separator[0] * _ONES)), start + 8
    start = _find(start, end, separator)
    while start < end:
        count, start = count + 1, _find(start + len(separator), end, separator)
    return count


def count_pieces(texts: Words, separator: Text, most: int, counts: Words) -> int:
    """How many pieces each text has with up to `most` cuts, if that is not negative. Gives their sum."""
    total = 0
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        count = _count_fields(text, size, separator) if len(separator) else _count_words(text, size)
        counts[row] = count if most < 0 else min(count - 1, most) + 1
        total += counts[row]
    return total


def _piece(start: Pointer, size: int, known: Words) -> int:
    """A string for a part of another. Short ones are shared through `known`: pairs of a string's bits and itself."""
    if not 0 < size < 8 or not len(known):
        return new_text(start, size)
    key = i64(start + size)[-1] >> 64 - 8 * size | size << 56  # what precedes it is at worst its object's own fields
    entry = known + 2 * (key * 0x9E3779B97F4A7C15 >> 40 & (len(known) >> 1) - 1)
    if entry[0] == key:
        return shared(entry[1])
    entry[0], entry[1] = key, new_text(start, size)
    return entry[1]


def split(texts: Words, separator: Text, most: int, counts: Words, known: Words, indices: Words, pieces: Words) -> int:
    """The pieces that `count_pieces` found, with their rows and places. `known` is none or 2 ** n zeros.

    Gives the largest count.
    """
    at, widest = 0, 0
    for row in range(len(texts)):
        start, size = text_at(texts, row)
        end, widest = start + size, max(widest, counts[row])
        for place in range(counts[row]):
            while not len(separator) and _is_space(start[0]):
                start += 1
            stop = end if place == most else _find(start, end, separator) if len(separator) else _find_space(start, end)
            pieces[at], indices[2 * at], indices[2 * at + 1] = _piece(start, stop - start, known), row, place
            start, at = stop + max(len(separator), 1), at + 1
    return widest


def split_at_any(texts: Words, marks: Bytes, skip_empty: bool, indices: Words, pieces: Words, shape: Words) -> int:
    """Splits at each marked byte. Counts the pieces, and keeps those for which there is room."""
    count, widest = 0, 0
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        start, place = 0, 0
        for stop in range(size + (size > 0)):
            if stop == size or marks[text[stop]]:
                if stop > start or not skip_empty:
                    if count < len(pieces):
                        pieces[count] = new_text(text + start, stop - start)
                        indices[2 * count], indices[2 * count + 1] = row, place
                    place, count = place + 1, count + 1
                start = stop + 1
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


def _ngram(words: Pointer, count: int, first: int, width: int, separator: Text, left: Text, right: Text) -> int:
    """Joins `width` words from `first` on, with pads for those before the `count` that there are, and after them."""
    if width == 1 and 0 <= first < count and words[first]:
        return shared(words[first])
    made, total = 0, 0
    for writing in range(2):
        target = u8(made + BYTES_START)
        for at in range(first, first + width):
            text, size = (
                (left + 0, len(left)) if at < 0 else text_at(words, at) if at < count else (right + 0, len(right))
            )
            if writing:
                target = copy(copy(target, separator, (at > first) * len(separator)), text, size)
            total += size + (at > first) * len(separator)
        if not writing:
            made = new_text(0, total)
            if not made:
                break
    return made


def ngrams(
    words: Words,
    splits: Words,
    widths: Words,
    pads: Words,
    short_pad: int,
    separator: Text,
    left: Text,
    right: Text,
    new_splits: Words,
    results: Words,
) -> int:
    """Counts the n-grams, and keeps them if there is room. A row too short for any is joined whole, with
    `short_pad` pads at each end, unless that is negative.
    """
    total = 0
    for row in range(len(splits) - 1):
        start, count, before = words + splits[row], splits[row + 1] - splits[row], total
        for kind in range(len(widths)):
            made = max(count + 2 * pads[kind] - widths[kind] + 1, 0)
            for at in range(min(made, len(results) - total)):
                results[total + at] = _ngram(start, count, at - pads[kind], widths[kind], separator, left, right)
            total += made
        if total == before and count and short_pad >= 0:
            if total < len(results):
                results[total] = _ngram(start, count, -short_pad, count + 2 * short_pad, separator, left, right)
            total += 1
        new_splits[row + 1] = total
    return total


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


def _re2_match(match: int, pattern: int, text: Pointer, start: int, size: int, anchor: int, spans: Words) -> bool:
    """Fills `spans` with the size and the address of the match and of each group that there is room for."""
    return call(match, pattern, size, text, start, size, anchor, spans, len(spans) >> 1) & 0xFF != 0


def re2_full_match(texts: Words, match: int, pattern: int, no_spans: Words, results: Bytes) -> None:
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        results[row] = _re2_match(match, pattern, text, 0, size, _ANCHOR_BOTH, no_spans)


def _appended(buffer: Words, source: Pointer, size: int) -> None:
    """A buffer is an address from malloc, a size and a capacity. Without memory, its size becomes -1."""
    if buffer[1] >= 0 and buffer[1] + size > buffer[2]:
        grown = c.realloc(buffer[0], 2 * (buffer[1] + size))
        if grown:
            buffer[0], buffer[2] = grown, 2 * (buffer[1] + size)
        else:
            buffer[1] = -1
    if buffer[1] >= 0:
        copy(u8(buffer[0]) + buffer[1], source, size)
        buffer[1] += size


def re2_replace(
    texts: Words,
    match: int,
    pattern: int,
    literals: Words,
    groups: Words,
    most: int,
    spans: Words,
    buffer: Words,
    results: Words,
) -> None:
    """A rewrite is each literal and then the group of the same index, if any. `buffer` starts as three zeros."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        at, last_end, count, buffer[1] = 0, -1, 0, 0
        while count != most and buffer[1] >= 0 and _re2_match(match, pattern, text, at, size, 0, spans):
            start = u8(spans[1]) - text
            if start + spans[0] == last_end:  # an empty match right after a match does not count
                if at == size:
                    break
                start = _next_character(text, at, size)
                _appended(buffer, text + at, start - at)
                at = start
                continue
            _appended(buffer, text + at, start - at)
            for part in range(len(literals)):
                literal, length = text_at(literals, part)
                _appended(buffer, literal, length)
                if part < len(groups):
                    _appended(buffer, u8(spans[2 * groups[part] + 1]), spans[2 * groups[part]])
            at = last_end = start + spans[0]
            count += 1
        if count:
            _appended(buffer, text + at, size - at)
        if buffer[1] < 0:
            c.PyErr_NoMemory()
            break
        results[row] = new_text(buffer[0], buffer[1]) if count else shared(texts[row])
    c.free(buffer[0])
