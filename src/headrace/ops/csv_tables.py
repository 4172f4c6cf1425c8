"""Comma-separated records, read by a native loop."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.formats import csv
from headrace.ops import text_loops
from headrace.targets.text.numerals import INTEGER, REAL, STRING

_KINDS = {"O": (STRING, object), "i": (INTEGER, np.int64), "f": (REAL, np.float64)}
_MOST_FIELDS = 1 << 20
_WORTH_A_LOOP = 8  # records


class Table(csv.Table):
    """What the loop does not read goes to `csv.Table`, which also describes faults."""

    @functools.cached_property
    def _layout(self) -> tuple[list[int], Any, Any, list[Any]]:
        """The chosen fields; for every field, its kind and its default's address; and what those point to."""
        chosen = list(self._chosen or range(len(self._defaults)))
        kinds, addresses = np.zeros(chosen[-1] + 1, np.uint8), np.zeros(chosen[-1] + 1, np.int64)
        wide = [default.astype(_KINDS[default.dtype.kind][1]).ravel() for default in self._defaults]
        for at, default in zip(chosen, wide):
            kinds[at] = _KINDS[default.dtype.kind][0]
            addresses[at] = default.size and text_loops.encodings.address_of(default)
        return chosen, kinds, addresses, wide

    def _read(self, records: Any) -> list[Any] | None:
        chosen, kinds, defaults, wide = self._layout
        columns = [np.empty(len(records), default.dtype) for default in wide]
        addresses = np.zeros_like(defaults)
        addresses[chosen] = list(map(text_loops.encodings.address_of, columns))
        room = np.empty(text_loops.strings.longest(records), np.uint8)
        form = (
            self.dialect.delimiter[0],
            bool(self.dialect.quotes),
            bytes(max(self._missing)),
            kinds,
            bool(self._chosen),
        )
        if not text_loops.numerals.read_records(records, *form, defaults, room, addresses):
            return None
        with np.errstate(over="ignore"):
            narrow = [x.astype(default.dtype, copy=False) for x, default in zip(columns, self._defaults)]
        return None if any(y.dtype == np.int32 and (x != y).any() for x, y in zip(columns, narrow)) else narrow

    def columns(self, records: Sequence[bytes]) -> list[Any]:
        is_usual = self._defaults and max(self._chosen, default=0) < _MOST_FIELDS and self.dialect.delimiter != b'"'
        if is_usual and len(records) >= _WORTH_A_LOOP:
            texts = records if type(records) is np.ndarray else np.fromiter(records, object, len(records))
            if found := self._read(texts):
                return found
        return super().columns(list(records))
