"""Between strings and Python's own, code points, base64 and raw bytes."""

from headrace.targets.text.language import (
    BYTES_START,
    HEAD,
    Bytes,
    Halves,
    Object,
    Pointer,
    Text,
    Words,
    c,
    copy,
    i64,
    new_text,
    shared,
    text_at,
    u8,
)

_PADDING = ord("=")


def _from_items(items: Pointer, results: Words) -> bool:
    for at in range(len(results)):
        kind = i64(items[at] + HEAD)[-1] if items[at] else 0
        if kind == c.PyBytes_Type:
            results[at] = shared(items[at])
        elif kind == c.PyUnicode_Type:
            results[at] = c.PyUnicode_AsUTF8String(items[at])
            if not results[at]:
                return False
        else:
            return False
    return True


def from_array(items: Words, results: Words) -> bool:
    """Each item as bytes. Returns False at one that is not exactly str or bytes."""
    return _from_items(items, results)


def from_list(items: Object, results: Words) -> bool:
    """A list's fields are its length and its items."""
    return i64(items + HEAD)[0] == len(results) and _from_items(i64(i64(items + HEAD)[1]), results)


def raw_bytes(texts: Words, width: int, any_size: bool, results: Bytes) -> bool:
    """Copies up to `width` bytes of each text to its row. Returns False at another size, unless it takes `any_size`."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        if size != width and not any_size:
            return False
        copy(results + row * width, text, min(size, width))
    return True


def _utf8_size(point: int) -> int:
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)


def to_utf8(points: Halves, splits: Words, room: Bytes, results: Words) -> None:
    """Leaves out surrogates. `room` has four bytes for each point of the longest row."""
    for row in range(len(results)):
        target = room + 0
        for at in range(splits[row], splits[row + 1]):
            point = points[at]
            if point < 0x80:
                target[0] = point
                target += 1
            elif point >> 11 != 0xD800 >> 11:
                size = _utf8_size(point)
                target[0] = 0xF00 >> size | point >> 6 * (size - 1)
                for later in range(1, size):
                    target[later] = 0x80 | point >> 6 * (size - 1 - later) & 0x3F
                target += size
        results[row] = new_text(room, target - room)


def from_utf8(texts: Words, splits: Words, points: Halves, starts: Words) -> bool:
    """Returns False at invalid UTF-8. `splits` count the bytes that begin characters, and `starts` may be empty."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        at = 0
        for index in range(splits[row], splits[row + 1]):
            point, count = text[at], 1
            if point >= 0x80:
                count = 2 + (point >= 0xE0) + (point >= 0xF0)
                if not 0xC0 <= point < 0xF8 or at + count > size:
                    return False
                point &= 0x7F >> count
                for later in range(at + 1, at + count):
                    if text[later] >> 6 != 2:
                        return False
                    point = point << 6 | text[later] & 0x3F
                if _utf8_size(point) != count or point > 0x10FFFF or point >> 11 == 0xD800 >> 11:
                    return False
            points[index] = point
            if len(starts):
                starts[index] = at
            at += count
        if at != size:
            return False
    return True


def to_base64(texts: Words, alphabet: Text, pad: bool, results: Words) -> None:
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        letters = (4 * size + 2) // 3
        total = (size + 2) // 3 * 4 if pad else letters
        results[row] = made = new_text(0, total)
        if not made:
            return
        target, whole = u8(made + BYTES_START), size // 3
        for group in range(whole):
            bits = text[3 * group] << 16 | text[3 * group + 1] << 8 | text[3 * group + 2]
            target[4 * group], target[4 * group + 1] = alphabet[bits >> 18], alphabet[bits >> 12 & 63]
            target[4 * group + 2], target[4 * group + 3] = alphabet[bits >> 6 & 63], alphabet[bits & 63]
        bits = 0
        for at in range(3 * whole, size):
            bits |= text[at] << 16 - 8 * (at - 3 * whole)
        for at in range(4 * whole, total):
            target[at] = alphabet[bits >> 18 - 6 * (at & 3) & 63] if at < letters else _PADDING


def from_base64(texts: Words, values: Text, results: Words) -> int:
    """Gives the first row that is not valid, or -1. `values` has 255 for each byte outside the alphabet."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        for _ in range(2):
            size -= size > 0 and text[size - 1] == _PADDING
        results[row] = made = new_text(0, 3 * size >> 2)
        if not made or size & 3 == 1:
            return row
        target, bits, held = u8(made + BYTES_START), 0, 0
        for at in range(size):
            value = values[text[at]]
            if value > 63:
                return row
            bits, held = bits << 6 | value, held + 6
            if held >= 8:
                held -= 8
                target[0] = bits >> held
                target += 1
    return -1


def address_of(array: Bytes) -> int:
    return array
