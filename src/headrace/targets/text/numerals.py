"""Reading and writing numbers, alone and in comma-separated records."""

from headrace.targets.text.language import (
    HEAD,
    Bytes,
    Pointer,
    Text,
    Words,
    c,
    f64,
    i64,
    new_text,
    real,
    same_bytes,
    shared,
    text_at,
)

SKIPPED, STRING, INTEGER, REAL = range(4)  # the kinds of columns
_QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _UNDERSCORE, _E = b'"+-.0_e'


def _digits(text: Pointer, size: int) -> tuple[int, int, int]:
    """For a text like -12.50, its digits, how many there are, and where the point is or -1. Else there are none."""
    value, count, point = 0, 0, -1
    for at in range(size > 0 and (text[0] == _MINUS or text[0] == _PLUS), size):
        if _ZERO <= text[at] <= _ZERO + 9:
            value, count = value * 10 + text[at] - _ZERO, count + 1
        elif text[at] == _POINT and point < 0:
            point = at
        else:
            return 0, 0, -1
    return value, count, point


def _python_float(text: Pointer, size: int, target: Pointer) -> bool:
    if c.memchr(text, _UNDERSCORE, size):  # which only Python allows
        return False
    spelled = new_text(text, size)
    if not spelled:
        return False
    number = c.PyFloat_FromString(spelled)
    c.Py_DecRef(spelled)
    if not number:
        c.PyErr_Clear()
        return False
    f64(target)[0] = f64(number + HEAD)[0]
    c.Py_DecRef(number)
    return True


def _exponent(text: Pointer, size: int) -> tuple[int, int]:
    """For a text that ends like e-05, the size of what comes before that, and the exponent."""
    for at in range(max(size - 4, 1), size - 1):
        if text[at] | 32 == _E:
            value, count, point = _digits(text + (at + 1), size - at - 1)
            if count and point < 0:
                return at, -value if text[at + 1] == _MINUS else value
    return size, 0


def _read_real(text: Pointer, size: int, target: Pointer) -> bool:
    (value, count, point), length, power = _digits(text, size), size, 0
    if not count:
        length, power = _exponent(text, size)
        value, count, point = _digits(text, length)
    power -= length - 1 - point if point >= 0 else 0
    if not (0 < count <= 15 and -22 <= power <= 22):
        return _python_float(text, size, target)
    scale = -1.0 if text[0] == _MINUS else 1.0
    for _ in range(max(power, -power)):
        scale *= 10.0
    # Both are exact, so the result is rounded correctly.
    f64(target)[0] = real(value) / scale if power < 0 else real(value) * scale
    return True


def _read_number(text: Pointer, size: int, kind: int, target: Pointer) -> bool:
    """Stores an int64 or a float64. Returns False at what is not a number, and at unusual integers."""
    if kind != INTEGER:
        return _read_real(text, size, target)
    value, count, point = _digits(text, size)
    target[0] = -value if count and text[0] == _MINUS else value
    return 0 < count <= 18 and point < 0


def read_numbers(texts: Words, kind: int, results: Words) -> bool:
    """Returns whether it could read them all."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        if not _read_number(text, size, kind, results + row):
            return False
    return True


def _field(start: Pointer, end: Pointer, delimiter: int, quotes: bool) -> tuple[Pointer, int]:
    """Where a field stops, and its number of quotes; which is -1 if one is out of place."""
    at, count = start, 0
    if quotes and at < end and at[0] == _QUOTE:
        while at < end and (count & 1 or at[0] == _QUOTE):
            count, at = count + (at[0] == _QUOTE), at + 1
        return at, -1 if count & 1 or (at < end and at[0] != delimiter) else count
    while at < end and at[0] != delimiter:
        count, at = count | (at[0] == _QUOTE), at + 1
    return at, -(count & quotes)


def _unescaped(text: Pointer, size: int, room: Pointer) -> int:
    """Copies a text with one quote for each pair, and gives the copy's size."""
    at, count = 0, 0
    while at < size:
        room[count] = text[at]
        at, count = at + 1 + (text[at] == _QUOTE), count + 1
    return count


def read_records(
    records: Words,
    delimiter: int,
    quotes: bool,
    missing: Text,
    kinds: Bytes,
    allows_more: bool,
    defaults: Words,
    room: Bytes,
    columns: Words,
) -> bool:
    """Returns False at the first fault. For each field, `columns` has the address of its array of 64-bit items, and
    `defaults` that of its default or 0. `room` holds the longest record.
    """
    for row in range(len(records)):
        start, length = text_at(records, row)
        end, index = start + length, 0
        while start <= end:
            stop, count = _field(start, end, delimiter, quotes)
            if count < 0 or (index == len(kinds) and not allows_more):
                return False
            if index < len(kinds) and kinds[index] != SKIPPED:
                text, size = start + (count > 0), stop - start - 2 * (count > 0)
                if count > 2:
                    text, size = room + 0, _unescaped(text, size, room)
                target = i64(columns[index]) + row
                if not size or (size == len(missing) and same_bytes(text, missing, size)):
                    if not defaults[index]:
                        return False
                    default = i64(defaults[index])[0]
                    target[0] = shared(default) if kinds[index] == STRING else default
                elif kinds[index] == STRING:
                    target[0] = new_text(text, size)
                elif not _read_number(text, size, kinds[index], target):
                    return False
            start, index = stop + 1, index + 1
        if index < len(kinds):
            return False
    return True


def _decimal(value: int, is_negative: bool, places: int, end: Pointer) -> int:
    """The text of an unsigned `value` with a point before its last `places` digits, which is built before `end`."""
    start, count = end, 0
    while value or count <= places:
        if count and count == places:
            start -= 1
            start[0] = _POINT
        start -= 1
        start[0], value, count = _ZERO + value % 10, value // 10, count + 1
    start[-1] = _MINUS
    return new_text(start - is_negative, end - start + is_negative)


def write_decimals(magnitudes: Words, negative: Bytes, places: int, room: Bytes, results: Words) -> None:
    """`room` has 24 bytes more than there are places."""
    for at in range(len(magnitudes)):
        results[at] = _decimal(magnitudes[at], negative[at], places, room + len(room))
