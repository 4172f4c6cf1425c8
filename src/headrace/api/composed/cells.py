"""The fused recurrent cells of TensorFlow 1, and the layer that Keras asks of cuDNN."""

import functools
from typing import Any

from headrace.api.parts import cast
from headrace.api.tensor_array import TensorArray
from headrace.core import dtypes
from headrace.core.errors import Fault, UnimplementedError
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


_CUDNN_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def _cudnn_step(mode: str, from_input: X, from_state: X, h: X, cell: X) -> tuple[X, X]:
    """The gates are in cuDNN's order. Its GRU resets the state after the product."""
    if mode == "lstm":
        admit, forget, candidate, emit = raw.Split(1, from_input + from_state, num_split=4)
        cell = raw.Sigmoid(forget) * cell + raw.Sigmoid(admit) * raw.Tanh(candidate)
        return raw.Sigmoid(emit) * raw.Tanh(cell), cell
    if mode == "gru":
        (*given, new), (*recalled, old) = (raw.Split(1, part, num_split=3) for part in (from_input, from_state))
        reset, keep = (raw.Sigmoid(a + b) for a, b in zip(given, recalled))
        return keep * h + (1 - keep) * raw.Tanh(new + reset * old), cell
    return (raw.Tanh if mode == "rnn_tanh" else raw.Relu)(from_input + from_state), cell


@composed(
    "CudnnRNNV3",
    "input: T, input_h: T, input_c: T, params: T, sequence_lengths: int32"
    " -> output: T, output_h: T, output_c: T, reserve_space: T, host_reserved: int8",
    T=_TYPES | {dtypes.float64},
)
def _cudnn_layer(
    x: X,
    h: X,
    cell: X,
    params: X,
    lengths: X,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    seed: int = 0,
    seed2: int = 0,
    num_proj: int = 0,
    is_training: bool = True,
    time_major: bool = True,
) -> list[X]:
    """One layer, so `dropout`, which acts between layers, has no effect. Outputs past a sequence's end are zero."""
    if rnn_mode not in _CUDNN_GATES:
        raise Fault(f"rnn_mode must be one of {', '.join(_CUDNN_GATES)}; not {rnn_mode!r}")
    if (input_mode, direction, num_proj) != ("linear_input", "unidirectional", 0):
        raise Fault("it takes one direction, linear input and no projection", running=UnimplementedError)
    layer_axis = 0 if time_major else 1
    x, h = x if time_major else raw.Transpose(x, [1, 0, 2]), raw.Squeeze(h, axis=[layer_axis])
    cell = raw.Squeeze(cell, axis=[layer_axis]) if rnn_mode == "lstm" else h
    depth, units = shape_of(x)[2], shape_of(h)[1]
    width = _CUDNN_GATES[rnn_mode] * units
    sizes = raw.Pack([width * depth, width * units, width, width])
    kernel, recurrent, bias, recurrent_bias = raw.SplitV(params, sizes, 0, num_split=4)
    kernel, recurrent = (raw.Transpose(raw.Reshape(w, raw.Pack([width, -1])), [1, 0]) for w in (kernel, recurrent))
    from_inputs = raw.BatchMatMulV2(x, kernel) + bias

    def step(time: X, h: X, cell: X, outputs: TensorArray) -> Any:
        results = _cudnn_step(rnn_mode, inputs.read(time), raw.MatMul(h, recurrent) + recurrent_bias, h, cell)
        goes_on = raw.ExpandDims(time < lengths, 1)
        state = [
            raw.EnsureShape(raw.SelectV2(goes_on, new, old), shape=old.shape) for new, old in zip(results, (h, cell))
        ]
        return time + 1, *state, outputs.write(time, raw.SelectV2(goes_on, state[0], cast(0, x.dtype)))

    steps = shape_of(x)[0]
    inputs, first = TensorArray(x.dtype, steps).unstack(from_inputs), (0, h, cell, TensorArray(x.dtype, steps))
    _, h, cell, outputs = while_loop(lambda time, *_: time < steps, step, first)
    y = raw.EnsureShape(outputs.stack(), shape=x.shape[:1] + h.shape)
    nothing = raw.Fill([0], cast(0, x.dtype))
    last = [raw.ExpandDims(h, layer_axis), raw.ExpandDims(cell, layer_axis) if rnn_mode == "lstm" else nothing]
    return [y if time_major else raw.Transpose(y, [1, 0, 2]), *last, nothing, cast(nothing, dtypes.int8)]
