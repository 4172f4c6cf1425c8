"""Counters, gauges and histograms that a program keeps for itself. Nothing exports them."""

import bisect
import collections
import functools
import sys
import threading
from typing import Any

from headrace.capi import headers
from headrace.capi.attributes import serialized
from headrace.capi.boundary import encoded
from headrace.capi.declare import eager_experimental as api
from headrace.formats import schemas

_PREFIX = "TFE_Monitoring"
_types = headers.MORE_TYPES.setdefault("eager/c_api_experimental.h", [f"OWNED({_PREFIX}Buckets)"])


class Cell:
    """The value of a metric for one combination of labels."""

    def __init__(self, value: Any) -> None:
        self.value, self._lock = value, threading.Lock()

    def increment(self, amount: int) -> None:
        with self._lock:
            self.value += amount

    def sample(self, number: float) -> None:
        with self._lock:
            made = self.value
            made.min, made.max = min(made.min, number), max(made.max, number)
            made.num, made.sum, made.sum_squares = made.num + 1, made.sum + number, made.sum_squares + number**2
            made.bucket[min(bisect.bisect(made.bucket_limit, number), len(made.bucket) - 1)] += 1


def _histogram(limits: list[float]) -> Any:
    largest = sys.float_info.max
    return schemas.HistogramProto(
        min=largest, max=-largest, bucket_limit=[*limits, largest], bucket=[0] * (len(limits) + 1)
    )


def _metric(kind: str, name: str, *args: Any) -> dict[Any, Cell]:
    start = {"Counter": 0, "IntGauge": 0, "BoolGauge": False, "StringGauge": ""}.get(kind)
    return collections.defaultdict(lambda: Cell(_histogram(args[0]) if start is None else start))


for _kind, _most in {"Counter": 2, "IntGauge": 2, "BoolGauge": 2, "StringGauge": 4, "Sampler": 2}.items():
    _cell = f"{_PREFIX}{_kind}Cell"
    _types.append(f"LENT({_cell})")
    for _count in range(_most + 1):
        _type, _labels = f"{_PREFIX}{_kind}{_count}", "".join(f", const char* label{i + 1}" for i in range(_count))
        _buckets = f"{_PREFIX}Buckets* buckets, " if _kind == "Sampler" else ""
        _types.append(f"OWNED({_type})")
        api.add(
            f"""{_type}* {_PREFIX}New{_kind}{_count}(const char* name, {_buckets}TF_Status* status,
            const char* description{_labels})""",
            f"A metric with {_count} labels.",
            functools.partial(_metric, _kind),
        )
        api.deleter(f"{_PREFIX}Delete{_kind}{_count}", _type)
        api.add(
            f"{_cell}* {_PREFIX}GetCell{_kind}{_count}({_type}* metric{_labels})",
            "The cell for these labels, which stays the metric's.",
            lambda cells, *labels: cells[labels],
        )
for _kind, _c_type in {
    "Counter": "int64_t",
    "IntGauge": "int64_t",
    "BoolGauge": "bool",
    "StringGauge": "const char*",
}.items():
    _cell = f"{_PREFIX}{_kind}Cell"
    if _kind != "Counter":
        api.setter(f"void {_cell}Set({_cell}* cell, {_c_type} value)", "value", "Sets the value.")
    if _kind != "StringGauge":
        api.add(f"{_c_type} {_cell}Value({_cell}* cell)", "The value.", lambda cell: cell.value)
for _kind, _encode in {"StringGauge": encoded, "Sampler": serialized}.items():
    _cell = f"{_PREFIX}{_kind}Cell"
    api.add(
        f"void {_cell}Value({_cell}* cell, TF_Buffer* >value)",
        "The text, or the serialized HistogramProto.",
        lambda cell, encode=_encode: encode(cell.value),
    )
api.add(f"void {_PREFIX}CounterCellIncrementBy({_PREFIX}CounterCell* cell, int64_t amount)", "Adds.", Cell.increment)
api.add(f"void {_PREFIX}SamplerCellAdd({_PREFIX}SamplerCell* cell, double value)", "Counts a value.", Cell.sample)
api.add(
    f"{_PREFIX}Buckets* {_PREFIX}NewExponentialBuckets(double scale, double growth, int count)",
    "Limits that start at `scale` and grow by a factor.",
    lambda scale, growth, count: [scale * growth**power for power in range(count)],
)
api.deleter(f"{_PREFIX}DeleteBuckets", f"{_PREFIX}Buckets")
