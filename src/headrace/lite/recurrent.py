"""The fused recurrent builtins. Each gives its results, and then the next value of each state that it takes."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.functional import scan
from headrace.core.registry import raw
from headrace.lite.kernels import activated, biased, clipped, kernel, sizes_of, transposed
from headrace.ops.declare import X

Step = Callable[[Sequence[X], X], list[X]]  # from the states and one input to the next states, the output first
Cell = tuple[Callable[[X], X], Step]  # what is done to all inputs at once, and what is done to each in turn


def _product(x: X, weights: X) -> X:
    return raw.BatchMatMulV2(x, transposed(weights, [1, 0]))


def _joined(parts: Sequence[X]) -> X:
    return raw.ConcatV2([part for part in parts if part is not None], 0)


def _simple_cell(weights: X, recurrent: X, bias: X, activation: str) -> Cell:
    def step(states: Sequence[X], x: X) -> list[X]:
        return [activated(x + _product(states[0], recurrent), activation)]

    return lambda x: biased(_product(x, weights), bias), step


def _lstm_cell(parts: Sequence[X], norms: Sequence[X], options: dict[str, Any]) -> Cell:
    """`parts` hold the weights for the input, the state and the peepholes, the biases, and the projection.

    The gates are input, forget, cell and output. Without weights of its own, the first is one minus the second.
    """
    if options.get("basic"):
        raise NotImplementedError("the basic LSTM kernel is not implemented")
    weights, recurrent, biases = _joined(parts[:4]), _joined(parts[4:8]), parts[11:15]
    peepholes = [*parts[8:10], None, parts[10]]
    projection, projection_bias = parts[15:17]
    coupled, activation = parts[0] is None, options["activation"]

    def limited(x: X, name: str) -> X:
        return clipped(x, -options[name], options[name]) if options[name] > 0 else x

    def step(states: Sequence[X], x: X) -> list[X]:
        output, cell = states
        if options.get("diagonal"):
            x += raw.Tile(output, [1, 4 - coupled]) * recurrent
        else:
            x += _product(output, recurrent)
        sums = [None] * coupled + raw.Split(1, x, num_split=4 - coupled)

        def gate(number: int, seen: X) -> X:
            total = sums[number] if peepholes[number] is None else sums[number] + peepholes[number] * seen
            if norms and norms[number] is not None:
                total -= raw.Mean(total, 1, keep_dims=True)
                total *= raw.Rsqrt(raw.Mean(total * total, 1, keep_dims=True) + 1e-8) * norms[number]
            total = biased(total, biases[number])
            return activated(total, activation) if number == 2 else raw.Sigmoid(total)

        kept = gate(1, cell)
        cell = limited(kept * cell + (1 - kept if coupled else gate(0, cell)) * gate(2, cell), "cell_clip")
        output = gate(3, cell) * activated(cell, activation)
        if projection is not None:
            output = limited(biased(_product(output, projection), projection_bias), "projection_clip")
        return [output, cell]

    return lambda x: _product(x, weights), step


def _once(cell: Cell, x: X, states: Sequence[X]) -> list[X]:
    following = cell[1](states, cell[0](x))
    return [following[0], *following]


def _sequence(cell: Cell, x: X, states: Sequence[X], time_major: bool, reverse: bool = False) -> list[X]:
    def swapped(y: X) -> X:
        return y if time_major else raw.Transpose(y, [1, 0, 2])

    x = cell[0](swapped(x))
    first = [raw.Reshape(each, [sizes_of(x)[1], sizes_of(each)[-1]]) for each in states]
    history = scan(cell[1], x, first, reverse=reverse)
    return [swapped(history[0]), *[each[0 if reverse else -1] for each in history]]


def _both_ways(
    cells: Sequence[Cell], x: X, states: Sequence[X], auxiliary: Sequence[X], options: dict[str, Any]
) -> list[X]:
    """Without weights of its own, the auxiliary input is that of the backward cell."""
    if any(weights is not None and weights._dims != (0,) for weights in auxiliary[1:]):
        raise NotImplementedError("weights for an auxiliary input are not implemented")
    other = x if not auxiliary or auxiliary[0] is None or auxiliary[0]._dims == (0,) else auxiliary[0]
    half = len(states) // 2
    forward, *first = _sequence(cells[0], x, states[:half], options["time_major"])
    backward, *second = _sequence(cells[1], other, states[half:], options["time_major"], reverse=True)
    return [*([raw.ConcatV2([forward, backward], 2)] if options["merge"] else [forward, backward]), *first, *second]


@kernel("RNN")
def _rnn(x: X, weights: X, recurrent: X, bias: X, state: X, *, activation: str) -> list[X]:
    return _once(_simple_cell(weights, recurrent, bias, activation), x, [state])


@kernel("UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn_sequence(x: X, weights: X, recurrent: X, bias: X, state: X, *, activation: str, time_major: bool) -> list[X]:
    return _sequence(_simple_cell(weights, recurrent, bias, activation), x, [state], time_major)


@kernel("BIDIRECTIONAL_SEQUENCE_RNN")
def _rnn_both_ways(x: X, *rest: X, **options: Any) -> list[X]:
    cells = [_simple_cell(rest[at], rest[at + 1], rest[at + 2], options["activation"]) for at in (0, 4)]
    return _both_ways(cells, x, [rest[3], rest[7]], rest[8:], options)


@kernel("LSTM")
def _lstm(x: X, *rest: X, **options: Any) -> list[X]:
    return _once(_lstm_cell(rest[:17], rest[19:], options), x, rest[17:19])


@kernel("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm_sequence(x: X, *rest: X, **options: Any) -> list[X]:
    return _sequence(_lstm_cell(rest[:17], rest[19:], options), x, rest[17:19], options["time_major"])


@kernel("BIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm_both_ways(x: X, *rest: X, **options: Any) -> list[X]:
    cells = [_lstm_cell(parts, (), options) for parts in (rest[:17], rest[17:34])]
    return _both_ways(cells, x, rest[34:38], rest[38:], options)


@kernel("SVDF")
def _svdf(x: X, features: X, times: X, bias: X, state: X, *, rank: int, activation: str) -> list[X]:
    filters, memory = sizes_of(times)
    history = raw.ConcatV2([raw.Reshape(state, [-1, filters, memory])[:, :, 1:], _product(x, features)[:, :, None]], 2)
    y = raw.Sum(raw.Reshape(history * times, [-1, filters // rank, rank * memory]), 2)
    return [activated(biased(y, bias), activation), raw.Reshape(history, [-1, filters * memory])]
