"""Comma-separated values as TensorFlow reads them: RFC 4180, on bytes, a whole column at a time.

The standard library's reader does not serve: it takes text, has a process-wide limit on a field's length, and
accepts stray quotes.
"""

import codecs
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core.errors import Fault

WIDTH_FIX = "check field_delim, and remove blank lines and any lines above the header"
_TYPES = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64", "object")))
_LONGEST_RECORD = 1 << 28  # bytes; a quote that is never closed must not pull a whole file into memory


class Dialect:
    """How a file is cut into records, and those into fields."""

    def __init__(self, delimiter: bytes, quotes: bool) -> None:
        if len(delimiter) != 1:
            raise Fault(f"field_delim must be one byte, not {delimiter!r}")
        self.delimiter, self.quotes, comma = delimiter, quotes, re.escape(delimiter)
        inside, plain = rb'(?:[^"]++|"")*+', rb'[^"%s]*+' % comma
        field = rb'(?:"%s"|%s)' % (inside, plain)
        self._whole = re.compile(rb"%s(?:%s%s)*+" % (field, comma, field))
        self._open = re.compile(rb'(?:%s%s)*+"%s' % (field, comma, inside))
        self._field = re.compile(rb'(?:"(%s)"|(%s))%s' % (inside, plain, comma))

    def records(self, blocks: Iterable[bytes]) -> Iterator[tuple[list[bytes], int]]:
        """Lists of records without their line ends, each with the number of its first line."""
        pending, line, wanted = bytearray(), 1, 0
        for block in itertools.chain(blocks, [b""]):
            pending += block
            if block and len(pending) < wanted:
                continue
            data = bytes(pending.removeprefix(codecs.BOM_UTF8) if line == 1 else pending)
            # A last carriage return waits, since a line feed may follow it.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1 if block else len(data)
            found, lines, unclosed = self._cut(data[:end])
            if not block and unclosed:
                found.append(unclosed)
            if found:
                yield found, line
            pending, line = bytearray(unclosed + data[end:]), line + lines
            wanted = 2 * len(pending)
            if len(pending) > _LONGEST_RECORD:
                raise Fault(f"the record on line {line} does not end; is a quote left open?")

    def _cut(self, data: bytes) -> tuple[list[bytes], int, bytes]:
        """The whole records, how many lines they take, and a last one whose quote is still open."""
        if not (self.quotes and b'"' in data):
            found = data.splitlines()
            return found, len(found), b""
        found, opened, lines = [], list[bytes](), data.splitlines(keepends=True)
        for line in lines:
            if opened:
                opened.append(line)
                if b'"' in line and not self._open.fullmatch(b'"' + line):
                    found.append(b"".join(opened).rstrip(b"\r\n"))
                    opened = []
            elif line.count(b'"') % 2 and self._open.fullmatch(line):
                opened = [line]
            else:
                found.append(line.rstrip(b"\r\n"))
        return found, len(lines) - len(opened), b"".join(opened)

    def fields(self, record: bytes) -> list[bytes]:
        if not (self.quotes and b'"' in record):
            return record.split(self.delimiter)
        if not self._whole.fullmatch(record):
            raise Fault(
                f"a quote is out of place or never closed in {_shown(record)}",
                "quote the whole field and double the quotes in it, or pass use_quote_delim=False",
            )
        return [plain or quoted.replace(b'""', b'"') for quoted, plain in self._field.findall(record + self.delimiter)]

    def columns(self, records: Sequence[bytes]) -> tuple[list[Sequence[bytes]], set[int]]:
        """The columns that every record has, and the numbers of fields that there are."""
        joined = self.delimiter.join(records)
        if not (self.quotes and b'"' in joined):
            widths = {count + 1 for count in set(map(bytes.count, records, itertools.repeat(self.delimiter)))}
            if len(widths) == 1:
                flat, width = joined.split(self.delimiter), min(widths)
                return [flat[at::width] for at in range(width)], widths
        rows = list(map(self.fields, records))
        return list(zip(*rows)), set(map(len, rows))


def line_numbers(records: list[bytes], first: int) -> Callable[[int], int]:
    """A function from a record's index to the line that it starts on."""

    @functools.cache
    def starts() -> list[int]:
        return list(itertools.accumulate([len((record + b".").splitlines()) for record in records], initial=first))

    return lambda index: starts()[index]


def _shown(text: bytes) -> str:
    return repr(text[:60].decode(errors="replace")) + "..." * (len(text) > 60)


def check_columns(indices: Sequence[int], name: str) -> None:
    if any(a >= b for a, b in itertools.pairwise([-1, *indices])):
        raise Fault(f"{name} must rise from 0 or more, but is {list(indices)}")


def numbers(fields: Sequence[bytes], dtype: Any) -> Any:
    """Raises ValueError or OverflowError unless every field is a number of that type."""
    if b"_" in b"".join(fields):  # which Python allows between digits
        raise ValueError
    with np.errstate(over="ignore"):
        return np.fromiter(map(float if dtype.kind == "f" else int, fields), dtype, len(fields))


class Table:
    """Turns records into one array for each chosen column. A default that is empty makes its column required."""

    def __init__(self, dialect: Dialect, defaults: Sequence[Any], missing: bytes, chosen: Sequence[int]) -> None:
        check_columns(chosen, "select_cols")
        if chosen and len(chosen) != len(defaults):
            raise Fault(f"there are {len(chosen)} selected columns, but {len(defaults)} record_defaults")
        for default in defaults:
            if default.size > 1 or default.ndim > 1:
                raise Fault(f"each of record_defaults is one value or none, but one has shape {default.shape}")
            if default.dtype not in _TYPES:
                raise Fault(f"columns can be float32, float64, int32, int64 or string; not {default.dtype.name}")
        self.dialect, self._defaults, self._missing, self._chosen = dialect, defaults, {b"", missing}, chosen

    def columns(self, records: Sequence[bytes]) -> list[Any]:
        if not records:
            return [np.empty(0, default.dtype) for default in self._defaults]
        columns, widths = self.dialect.columns(records)
        needed = self._chosen[-1] + 1 if self._chosen else len(self._defaults)
        if wrong := [width for width in widths if width < needed or (width > needed and not self._chosen)]:
            problem = f"a record has {wrong[0]} fields, but must have {needed}{' or more' * bool(self._chosen)}"
            raise Fault(problem, WIDTH_FIX)
        chosen = self._chosen or range(needed)
        return [self._column(at, columns[at], default) for at, default in zip(chosen, self._defaults)]

    def _column(self, at: int, fields: Sequence[bytes], default: Any) -> Any:
        if not self._missing.isdisjoint(fields):
            if not default.size:
                raise Fault(f"column {at + 1} is empty, and has no default")
            text = default.item() if default.dtype.hasobject else repr(default.item()).encode()
            fields = [text if field in self._missing else field for field in fields]
        if default.dtype.hasobject:
            return np.fromiter(fields, object, len(fields))
        try:
            return numbers(fields, default.dtype)
        except (ValueError, OverflowError):
            wrong = next(field for field in fields if not holds(field, default.dtype))
            raise Fault(f"column {at + 1} holds {_shown(wrong)}, which is not a valid {default.dtype.name}") from None


def holds(field: bytes, dtype: Any) -> bool:
    """Whether a field is a number of that type."""
    try:
        numbers([field], dtype)
    except (ValueError, OverflowError):
        return False
    return True
