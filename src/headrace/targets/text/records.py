"""Cutting a TFRecord file into records, and reading the features of Examples."""

from headrace.targets.text.hashes import slot_of
from headrace.targets.text.language import (
    Bytes,
    Halves,
    Object,
    Pointer,
    Text,
    Words,
    c,
    i64,
    new_text,
    text_at,
    u8,
    u32,
)

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3  # the fields of a Feature


def _is_intact(checksum: Object, piece: Object, stored: int) -> bool:
    """Whether a bytes object has the masked CRC that is stored."""
    boxed = c.PyObject_CallOneArg(checksum, piece) if piece else 0
    if not boxed:
        return False
    crc = c.PyLong_AsUnsignedLongLongMask(boxed)
    c.Py_DecRef(boxed)
    return (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF == stored


def whole_records(data: Text, checksum: Object, records: Object) -> int:
    """Appends the records to a list, up to the first that is cut short or damaged. Returns where that starts."""
    at, last_length, last_stored = 0, -1, 0
    while len(data) - at >= 16:
        length, stored = i64(data + at)[0], u32(data + at)[2]
        if not 0 <= length <= len(data) - at - 16:
            break
        if length != last_length or stored != last_stored:
            header = new_text(data + at, 8)
            intact = _is_intact(checksum, header, stored)
            c.Py_DecRef(header)
            if not intact:
                break
        record = new_text(data + at + 12, length)
        intact = _is_intact(checksum, record, u32(data + at + length)[3]) and not c.PyList_Append(records, record) & 1
        c.Py_DecRef(record)
        if not intact:
            break
        at, last_length, last_stored = at + length + 16, length, stored
    return at


def _varint(at: Pointer, end: Pointer) -> tuple[int, Pointer]:
    """A number and its end, which is 0 if it has none."""
    value = 0
    for shift in range(0, 64, 7):
        if at >= end:
            break
        value, at = value | (at[0] & 127) << shift, at + 1
        if at[-1] < 128:
            return value, at
    return 0, u8(0)


def _field(at: Pointer, end: Pointer, number: int) -> tuple[Pointer, Pointer]:
    """The start and end of the contents of the delimited field at `at`. They are 0 unless it has that number."""
    if at and at < end and at[0] == number << 3 | 2:
        size, start = _varint(at + 1, min(end, at + 6))
        if start and size <= end - start:
            return start, start + size
    return u8(0), u8(0)


def _count(kind: int, at: Pointer, end: Pointer) -> int:
    """How many values a list has; -1 unless it is well formed, with its numbers packed."""
    count = 0
    while at < end:
        start, at = _field(at, end, 1)
        if not start or (kind == FLOAT_LIST and at - start & 3):
            return -1
        if kind != INT64_LIST:
            count += 1 if kind == BYTES_LIST else at - start >> 2
            continue
        while start < at:
            _, start = _varint(start, at)
            if not start:
                return -1
            count += 1
    return count


def _is_ascii(at: Pointer, end: Pointer) -> bool:
    while at < end and at[0] < 128:
        at += 1
    return at == end


def _parts(record: Pointer, size: int) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    """The starts and ends of fields 1 and 2, a record's features and feature lists; 0 if there are others."""
    end = record + size
    first, first_end = _field(record, end, 1)
    if not first:
        first, first_end = record, record
    second, second_end = _field(first_end, end, 2) if first_end < end else (end, end)
    return first if second_end == end else u8(0), first_end, second, second_end


def _entry(at: Pointer, end: Pointer, keys: Words, slots: Halves) -> tuple[int, Pointer, Pointer]:
    """The row of a map entry's key or -1, and the start and end of its value, which are 0 if it is unusual."""
    entry, end = _field(at, end, 1)
    key, key_end = _field(entry, end, 1)
    value, value_end = _field(key_end, end, 2)
    if not value or value_end != end:
        return -1, u8(0), u8(0)
    row = slot_of(keys, slots, key, key_end - key)[0] - 1
    return row, value if row >= 0 or _is_ascii(key, key_end) else u8(0), end


def _feature(at: Pointer, end: Pointer, wanted: int) -> tuple[int, Pointer]:
    """How many values a Feature has, or -1 if it has no list; and where they start, or 0 if it is unusual."""
    if at == end:
        return -1, end
    kind = at[0] >> 3
    start, stop = _field(at, end, kind)
    count = _count(kind, start, end) if stop == end and BYTES_LIST <= kind <= INT64_LIST else -1
    return count, start if count >= 0 and (kind == wanted or not wanted) else u8(0)


def locate_features(
    records: Words, has_lists: bool, keys: Words, slots: Halves, kinds: Bytes, counts: Words, spans: Words
) -> bool:
    """Notes for each key and record how many values there are, and where their list starts and ends.

    Like the next two, it returns False at anything but the plain form that protobuf's libraries write.
    """
    for row in range(len(records)):
        record, size = text_at(records, row)
        at, end, _, _ = _parts(record, size)
        if not at or (end != record + size and not has_lists):
            return False
        while at < end:
            column, feature, at = _entry(at, end, keys, slots)
            count, start = _feature(feature, at, kinds[column] if column >= 0 else 0) if feature else (0, feature)
            if not start:
                return False
            if column >= 0:
                cell = column * len(records) + row
                counts[cell], spans[2 * cell], spans[2 * cell + 1] = count, start, at
    return True


def locate_lists(records: Words, keys: Words, slots: Halves, lengths: Words, spans: Words) -> bool:
    """Notes for each key and SequenceExample how many steps there are, and where they start and end."""
    for row in range(len(records)):
        record, size = text_at(records, row)
        first, _, at, end = _parts(record, size)
        if not first:
            return False
        while at < end:
            column, start, at = _entry(at, end, keys, slots)
            step, length = start, 0
            while step and step < at:
                feature, step = _field(step, at, 1)
                _, values = _feature(feature, step, 0)
                step, length = step if values else u8(0), length + 1
            if not step:
                return False
            if column >= 0:
                cell = column * len(records) + row
                lengths[cell], spans[2 * cell], spans[2 * cell + 1] = length, start, at
    return True


def locate_steps(kind: int, lists: Words, counts: Words, spans: Words) -> bool:
    """Like `locate_features`, for each step of the lists of one key."""
    cell = 0
    for row in range(len(lists)):
        at, end = u8(lists[2 * row]), u8(lists[2 * row + 1])
        while at < end:
            feature, at = _field(at, end, 1)
            count, start = _feature(feature, at, kind)
            if not start:
                return False
            counts[cell], spans[2 * cell], spans[2 * cell + 1], cell = max(count, 0), start, at, cell + 1
    return True


def read_values(kind: int, spans: Words, values: Bytes) -> None:
    """Fills an array of the kind's items with the values of the lists that `locate_features` found."""
    target = values + 0
    for row in range(len(spans)):
        at, end = u8(spans[2 * row]), u8(spans[2 * row + 1])
        while at < end:
            start, at = _field(at, end, 1)
            if kind == BYTES_LIST:
                i64(target)[0], target = new_text(start, at - start), target + 8
            elif kind == FLOAT_LIST:
                c.memcpy(target, start, at - start)
                target += at - start
            else:
                while start < at:
                    i64(target)[0], start = _varint(start, at)
                    target += 8
