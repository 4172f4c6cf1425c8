"""Reading and writing chosen fields of any protobuf message."""

from headrace.targets.text.language import Bytes, Pointer, Words, c, copy, i64, new_text, text_at

VARINT, FIXED64, SIZED, GROUP, _GROUP_END, FIXED32 = range(6)  # wire types


def _number(at: Pointer, end: Pointer, wire: int) -> tuple[int, Pointer]:
    """A number and the place after it, which is past `end` if it is damaged."""
    value = 0
    for index in range(min(end - at, 10)):
        value |= (at[index] & 127) << 7 * index if wire == VARINT else at[index] << 8 * index
        if at[index] < 128 if wire == VARINT else index == (7 if wire == FIXED64 else 3):
            return value, at + (index + 1)
    return 0, end + 1


def _after_group(at: Pointer, end: Pointer) -> tuple[Pointer, Pointer]:
    """Where its fields stop, and the place after its last tag."""
    depth, stop = 1, at
    while depth and at <= end:
        stop = at
        tag, at = _number(at, end, VARINT)
        depth += (tag & 7 == GROUP) - (tag & 7 == _GROUP_END)
        if tag & 7 != GROUP and tag & 7 != _GROUP_END:
            _, at = _payload(at, end, tag & 7)
    return stop, at


def _payload(at: Pointer, end: Pointer, wire: int) -> tuple[Pointer, Pointer]:
    """Where the bytes of a value other than a group start and stop."""
    value, after = _number(at, end, VARINT if wire == SIZED else wire)
    if wire == SIZED:
        return after, after + value if 0 <= value <= end - after else end + 1
    return at, after if wire <= FIXED32 and wire != _GROUP_END else end + 1


def _keep(value: int, is_text: bool, repeated: bool, count: Pointer, target: Pointer, width: int) -> None:
    """Only the last value of a field that is not repeated counts. Each place for a text holds one already."""
    place = count[0] * repeated
    if place < width:
        if is_text:
            c.Py_DecRef(target[place])
        target[place] = value
    count[0] = place + 1


def read_fields(
    messages: Words, numbers: Words, wires: Bytes, repeated: Bytes, widths: Words, outputs: Words, counts: Words
) -> bool:
    """Counts the values of each field, and keeps those that fit its matrix. Returns False at a damaged message."""
    for row in range(len(messages)):
        at, size = text_at(messages, row)
        end = at + size
        while at < end:
            tag, at = _number(at, end, VARINT)
            if tag & 7 == GROUP:
                start = at
                stop, at = _after_group(at, end)
            else:
                start, at = _payload(at, end, tag & 7)
                stop = at
            if at > end or not tag >> 3:
                return False
            for field in range(len(numbers)):
                if numbers[field] != tag >> 3:
                    continue
                wire, width, count = wires[field], widths[field], counts + (row * len(numbers) + field)
                target, item = i64(outputs[field]) + row * width, start
                if tag & 7 != wire and (tag & 7 != SIZED or wire == GROUP):
                    return False
                if SIZED <= wire <= GROUP:
                    _keep(new_text(start, stop - start) if width else 0, True, repeated[field], count, target, width)
                    continue
                while item < stop:
                    value, item = _number(item, stop, wire)
                    if item > stop:
                        return False
                    _keep(value, False, repeated[field], count, target, width)
    return True


def _put(target: Pointer, value: int, wire: int) -> Pointer:
    if wire != VARINT:
        i64(target)[0] = value
        return target + (8 if wire == FIXED64 else 4)
    while value >> 7:
        target[0], target, value = value | 128, target + 1, value >> 7
    target[0] = value
    return target + 1


def write_field(
    values: Words, width: int, counts: Words, number: int, wire: int, packed: bool, room: Bytes, results: Words
) -> None:
    """`room` has 32 bytes, and 32 for each value of a row besides its texts. No count is above `width`."""
    for row in range(len(counts)):
        start = target = room + 16
        for at in range(row * width, row * width + counts[row]):
            if not packed:
                target = _put(target, number << 3 | wire, VARINT)
            if SIZED <= wire <= GROUP:
                text, size = text_at(values, at)
                target = copy(_put(target, size, VARINT) if wire == SIZED else target, text, size)
                if wire == GROUP:
                    target = _put(target, number << 3 | _GROUP_END, VARINT)
            else:
                target = _put(target, values[at], wire)
        if packed and counts[row]:
            size = _put(_put(room + 0, number << 3 | SIZED, VARINT), target - start, VARINT) - room
            start -= size
            c.memmove(start, room, size)
        results[row] = new_text(start, target - start)
