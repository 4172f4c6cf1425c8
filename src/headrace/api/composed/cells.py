"""The fused recurrent cells of TensorFlow 1."""

import functools
from typing import Any

from headrace.api.parts import cast
from headrace.api.tensor_array import TensorArray
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.function.loops import while_loop
from headrace.ops.declare import X, composed, shape_of

_TYPES = frozenset({dtypes.float16, dtypes.float32})
_LSTM = "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T -> i: T, cs: T, f: T, o: T, ci: T, co: T, h: T"


def _affine(x: X, h: X, weights: X, bias: X) -> X:
    return raw.BiasAdd(raw.MatMul(raw.ConcatV2([x, h], 1), weights), bias)


def _lstm_step(
    order: str, *inputs: X, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> list[X]:
    """`order` is that of the input, candidate, forget and output gates in the weights."""
    x, cell, h, weights, *peepholes, bias = inputs
    gates = dict(zip(order, raw.Split(1, _affine(x, h, weights, bias), num_split=4)))

    def gate(name: str, seen: X, shift: float = 0.0) -> X:
        total = gates[name] + shift
        return raw.Sigmoid(total + seen * peepholes["ifo".index(name)] if use_peephole else total)

    admit, forget, candidate = gate("i", cell), gate("f", cell, forget_bias), raw.Tanh(gates["c"])
    cell = candidate * admit + cell * forget
    if cell_clip > 0:
        cell = raw.ClipByValue(cell, -cell_clip, cell_clip)
    emit, squashed = gate("o", cell), raw.Tanh(cell)
    return [admit, cell, forget, emit, candidate, squashed, squashed * emit]


def _lstm(order: str, steps: X, x: X, cell: X, h: X, *weights: X, **attrs: Any) -> list[X]:
    """Steps past the given number stay zero."""

    def step(time: X, cell: X, h: X, found: list[TensorArray]) -> Any:
        results = _lstm_step(order, x[time], cell, h, *weights, **attrs)
        state = [raw.EnsureShape(new, shape=old.shape) for new, old in zip((results[1], results[6]), (cell, h))]
        return time + 1, *state, [array.write(time, y) for array, y in zip(found, results)]

    zeros = raw.Fill(raw.ConcatV2([shape_of(x)[:1], shape_of(cell)], 0), cast(0, x.dtype))
    arrays = [TensorArray(x.dtype, 0).unstack(zeros) for _ in range(7)]
    count = cast(steps, dtypes.int32)
    return [array.stack() for array in while_loop(lambda time, *_: time < count, step, (0, cell, h, arrays))[3]]


composed("LSTMBlockCell", _LSTM, T=_TYPES)(functools.partial(_lstm_step, "icfo"))
composed(
    "BlockLSTM",
    f"seq_len_max: int64, {_LSTM}",
    attrs={"forget_bias": 1.0, "cell_clip": 3.0, "use_peephole": False},
    T=_TYPES,
)(functools.partial(_lstm, "icfo"))
composed("BlockLSTMV2", f"seq_len_max: int64, {_LSTM}", attrs={"cell_clip": 0.0, "use_peephole": False}, T=_TYPES)(
    lambda *inputs, **attrs: _lstm("ifco", *inputs, forget_bias=0.0, **attrs)
)


@composed(
    "GRUBlockCell",
    "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T -> r: T, u: T, c: T, h: T",
    T=frozenset({dtypes.float32}),
)
def _gru_step(x: X, h: X, gate_weights: X, weights: X, gate_bias: X, bias: X) -> Any:
    reset, keep = raw.Split(1, raw.Sigmoid(_affine(x, h, gate_weights, gate_bias)), num_split=2)
    candidate = raw.Tanh(_affine(x, h * reset, weights, bias))
    return reset, keep, candidate, keep * (h - candidate) + candidate
