"""Ops that make a summary and write it, which TensorFlow.js uses."""

from headrace.core.dtypes import REALS
from headrace.core.registry import raw
from headrace.ops.declare import composed

_WRITER = "writer: resource, step: int64, tag: string"

composed("WriteScalarSummary", f"{_WRITER}, value: T -> ", T=REALS, stateful=True)(
    lambda writer, step, tag, value: raw.WriteRawProtoSummary(writer, step, raw.ScalarSummary(tag, value))
)
composed("WriteHistogramSummary", f"{_WRITER}, values: T -> ", T=REALS, stateful=True)(
    lambda writer, step, tag, values: raw.WriteRawProtoSummary(writer, step, raw.HistogramSummary(tag, values))
)
