"""Random ops that keep a generator's state in a variable."""

import functools
from typing import Any

from headrace.api.generators import reserve
from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDICES, DType
from headrace.core.registry import raw
from headrace.ops.declare import X, composed, static

_STATE = "resource: resource, algorithm: int64!, shape: shape_dtype!"
_WORDS = INDICES | {dtypes.uint32, dtypes.uint64}


def _draw(op_name: str, handle: X, algorithm: X, shape: X, *bounds: X, dtype: DType = dtypes.float32) -> X:
    generator = reserve(handle, static(algorithm, "algorithm"), shape)
    return getattr(raw, op_name)(shape, *generator, *bounds, **({} if bounds else {"dtype": dtype}))


for _name, _stateless in {
    "StatefulStandardNormalV2": "StatelessRandomNormalV2",
    "StatefulTruncatedNormal": "StatelessTruncatedNormalV2",
    "StatefulUniform": "StatelessRandomUniformV2",
}.items():
    composed(_name, f"{_STATE} -> output: dtype", dtype=FLOATS, shape_dtype=INDICES)(
        functools.partial(_draw, _stateless)
    )
composed("StatefulUniformFullInt", f"{_STATE} -> output: dtype", dtype=_WORDS, shape_dtype=INDICES)(
    lambda *inputs, dtype=dtypes.uint64: _draw("StatelessRandomUniformFullIntV2", *inputs, dtype=dtype)
)
composed(
    "StatefulUniformInt", f"{_STATE}, minval: dtype, maxval: dtype -> output: dtype", dtype=_WORDS, shape_dtype=INDICES
)(functools.partial(_draw, "StatelessRandomUniformIntV2"))


@composed("RngSkip", "resource: resource, algorithm: int64!, delta: int64 -> ")
def _skip(handle: X, algorithm: X, delta: X) -> None:
    raw.RngReadAndSkip(handle, static(algorithm, "algorithm"), raw.Cast(delta, DstT=dtypes.uint64))


@composed("NonDeterministicInts", "shape: shape_dtype! -> output: dtype", dtype=_WORDS, shape_dtype=INDICES)
def _unseeded_integers(shape: X, *, dtype: DType = dtypes.int64) -> Any:
    seed = raw.RandomUniformInt([2], raw.Cast(0, DstT=dtypes.int64), 2**63 - 1)
    return raw.StatelessRandomUniformFullInt(shape, seed, dtype=dtype)
