"""Running a cell along sequences: as a loop, or unrolled."""

from collections.abc import Callable
from typing import Any

from headrace.api import creation, shaping
from headrace.api.arithmetic import cast
from headrace.api.reductions import reduce_all, reduce_max
from headrace.api.scopes import control_dependencies
from headrace.api.tensor_array import TensorArray
from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import is_tensor
from headrace.function.loops import while_loop
from headrace.v1.layers.cells import need_cell, zeros_for
from headrace.v1.variable_scopes import variable_scope


def _size(x: Any, axis: int) -> Any:
    size = x.shape.with_rank_at_least(axis + 1)[axis : axis + 1]
    return size.as_list()[0] if size.is_fully_defined() else raw.Shape(x)[axis]


def _tensors(values: Any) -> Any:
    return nest.map_structure(lambda x: x if isinstance(x, TensorArray) else convert_to_tensor(x), values)


def _swapped(x: Any) -> Any:
    """With the axes of the batch and of time exchanged."""
    rank = x.shape.with_rank_at_least(2).rank
    return raw.Transpose(
        x, [1, 0, *range(2, rank)] if rank else shaping.concat([[1, 0], raw.Range(2, raw.Rank(x), 1)], 0)
    )


def _first_state(cell: Any, given: Any, batch: Any, dtype: Any) -> Any:
    if given is not None:
        return _tensors(given)
    if dtype is None:
        raise ValueError("Without an initial_state, a dtype is needed")
    if hasattr(cell, "zero_state"):
        return cell.zero_state(batch, dtype)
    return _tensors(cell.get_initial_state(inputs=None, batch_size=batch, dtype=dtype))


def _rows(ended: Any, old: Any, new: Any) -> Any:
    """`new`, but with the rows of `old` for sequences that have ended."""

    def chosen(before: Any, after: Any) -> Any:
        if not is_tensor(after) or after.ndim == 0:
            return after
        return raw.Select(ended, before, after)

    return nest.pack_sequence_as(new, list(map(chosen, nest.flatten(old), nest.flatten(new))))


def _step(cell: Any, inputs: Any, state: Any, time: Any, lengths: Any) -> tuple[Any, Any]:
    """Past the end of its sequence, a row gives zeros and keeps its state."""
    outputs, after = cell(inputs, state)
    if len(nest.flatten(after)) != len(nest.flatten(state)):
        raise ValueError(f"The cell's next state {after} has another structure than {state}")
    if lengths is None:
        return outputs, after
    ended = time >= lengths
    return _rows(ended, nest.map_structure(creation.zeros_like, outputs), outputs), _rows(ended, state, after)


def _lengths(sequence_length: Any) -> Any:
    if sequence_length is None:
        return None
    lengths = cast(convert_to_tensor(sequence_length), dtypes.int32)
    if lengths.ndim not in (None, 1):
        raise ValueError(f"sequence_length must be a vector, but has the shape {lengths.shape}")
    return lengths


def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The outputs of all steps and the last state, computed in a loop."""
    need_cell("cell", cell)
    with variable_scope(scope or "rnn"):
        flat = [convert_to_tensor(x) if time_major else _swapped(convert_to_tensor(x)) for x in nest.flatten(inputs)]
        steps, batch, lengths = _size(flat[0], 0), _size(flat[0], 1), _lengths(sequence_length)
        first = _first_state(cell, initial_state, batch, dtype)
        sources = [TensorArray(x.dtype, steps, element_shape=x.shape[1:]).unstack(x) for x in flat]
        kind = dtype or next(x.dtype for x in nest.flatten(first))
        blanks = nest.flatten(zeros_for(cell.output_size, batch, kind))
        sinks = [TensorArray(kind, steps, element_shape=x.shape) for x in blanks]

        def advance(time: Any, sinks: Any, flat_state: Any) -> Any:
            now = nest.pack_sequence_as(inputs, [source.read(time) for source in sources])
            outputs, after = _step(cell, now, nest.pack_sequence_as(first, flat_state), time, lengths)
            for old, new in zip(flat_state, nest.flatten(after)):
                if is_tensor(new):
                    new.set_shape(old.shape)
            return time + 1, [sink.write(time, y) for sink, y in zip(sinks, nest.flatten(outputs))], nest.flatten(after)

        end = steps if lengths is None else raw.Minimum(steps, raw.Maximum(reduce_max(lengths), 1))
        start = creation.constant(0), sinks, nest.flatten(first)
        _, sinks, last = while_loop(lambda time, *_: time < end, advance, start, maximum_iterations=steps)
        outputs = [sink.stack() for sink in sinks]
        for y, blank in zip(outputs, blanks):
            y.set_shape(flat[0].shape[:1].concatenate(blank.shape))
        outputs = outputs if time_major else list(map(_swapped, outputs))
        return nest.pack_sequence_as(cell.output_size, outputs), nest.pack_sequence_as(first, last)


def _both_ways(scope: Any, forward: Callable[[Any], Any], backward: Callable[[Any], Any]) -> tuple[Any, Any]:
    with variable_scope(scope or "bidirectional_rnn"):
        with variable_scope("fw") as inner:
            first = forward(inner)
        with variable_scope("bw") as inner:
            return first, backward(inner)


def _reversed(values: Any, lengths: Any, axis: int) -> Any:
    def reverse(x: Any) -> Any:
        if lengths is None:
            return raw.ReverseV2(x, [axis])
        return raw.ReverseSequence(x, _lengths(lengths), seq_dim=axis, batch_dim=1 - axis)

    return nest.map_structure(reverse, values)


def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The pair of outputs and the pair of last states of a forward and a backward dynamic_rnn."""
    axis = 0 if time_major else 1

    def run(cell: Any, values: Any, first: Any) -> Callable[[Any], Any]:
        return lambda inner: dynamic_rnn(
            cell, values, sequence_length, first, dtype, time_major=time_major, scope=inner
        )

    backward = run(cell_bw, _reversed(inputs, sequence_length, axis), initial_state_bw)
    (ahead, last_ahead), (back, last_back) = _both_ways(scope, run(cell_fw, inputs, initial_state_fw), backward)
    return (ahead, _reversed(back, sequence_length, axis)), (last_ahead, last_back)


def static_rnn(
    cell: Any, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
) -> tuple[list[Any], Any]:
    """The outputs for a list of steps, and the last state, with a copy of the cell's ops for each step."""
    need_cell("cell", cell)
    if not nest.is_nested(inputs):
        raise TypeError(f"inputs must be a list with an entry for each step, not a {type(inputs).__name__}")
    if not inputs:
        raise ValueError("inputs must hold at least one step")
    with variable_scope(scope or "rnn") as opened:
        inputs, lengths, outputs = _tensors(list(inputs)), _lengths(sequence_length), []
        state = _first_state(cell, initial_state, _size(nest.flatten(inputs)[0], 0), dtype)
        for time, now in enumerate(inputs):
            output, state = _step(cell, now, state, time, lengths)
            outputs.append(output)
            opened.reuse_variables()
        return outputs, state


def static_state_saving_rnn(
    cell: Any, inputs: Any, state_saver: Any, state_name: Any, sequence_length: Any = None, scope: Any = None
) -> tuple[list[Any], Any]:
    """static_rnn from `state_saver.state(name)`. The last output waits for `state_saver.save_state(name, state)`."""
    names = nest.flatten(state_name)
    if len(names) != len(nest.flatten(cell.state_size)):
        raise ValueError(f"The names {state_name!r} do not fit a state of the sizes {cell.state_size}")
    first = nest.pack_sequence_as(cell.state_size, list(map(state_saver.state, names)))
    outputs, state = static_rnn(cell, inputs, first, None, sequence_length, scope)
    with control_dependencies(list(map(state_saver.save_state, names, nest.flatten(state)))):
        outputs[-1], state = nest.map_structure(raw.Identity, (outputs[-1], state))
    return outputs, state


def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    """The joined outputs of a forward and a backward static_rnn, and the last state of each."""

    def reverse(steps: Any) -> list[Any]:
        if sequence_length is None:
            return list(steps)[::-1]
        stacked = _reversed(nest.map_structure(lambda *x: shaping.stack(x), *steps), sequence_length, 0)
        return [nest.map_structure(lambda x, time=time: x[time], stacked) for time in range(len(steps))]

    (ahead, last_ahead), (back, last_back) = _both_ways(
        scope,
        lambda inner: static_rnn(cell_fw, inputs, initial_state_fw, dtype, sequence_length, inner),
        lambda inner: static_rnn(cell_bw, reverse(inputs), initial_state_bw, dtype, sequence_length, inner),
    )
    return nest.map_structure(lambda *pair: shaping.concat(pair, -1), ahead, reverse(back)), last_ahead, last_back


def raw_rnn(
    cell: Any, loop_fn: Any, parallel_iterations: int | None = None, swap_memory: bool = False, scope: Any = None
) -> tuple[Any, Any, Any]:
    """A loop in which `loop_fn(time, output, state, loop_state)` steers the cell.

    It gives which rows have finished, the next input, the next state, what to emit, and its own state.
    The results are TensorArrays of what was emitted, the last state, and the last state of `loop_fn`.
    """
    need_cell("cell", cell)
    with variable_scope(scope or "rnn"):
        finished, inputs, state, emitted, own = loop_fn(start := creation.constant(0), None, None, None)
        inputs, state = _tensors(inputs), _tensors(state)
        batch = _size(nest.flatten(inputs)[0], 0)
        if emitted is None:
            blanks = zeros_for(cell.output_size, batch, nest.flatten(state)[0].dtype)
        else:
            blanks = nest.map_structure(
                lambda x: creation.zeros(shaping.concat([[batch], raw.Shape(x)], 0), x.dtype), emitted
            )
        sinks = nest.map_structure(lambda x: TensorArray(x.dtype, 0, True, element_shape=x.shape), blanks)

        def advance(time: Any, finished: Any, inputs: Any, sinks: Any, state: Any, carried: Any) -> Any:
            ending, inputs, after, emit, kept = loop_fn(
                time + 1, *cell(inputs, state), None if own is None else carried
            )
            sinks = nest.map_structure(lambda sink, y: sink.write(time, y), sinks, _rows(finished, blanks, emit))
            carried = carried if kept is None else kept
            return time + 1, finished | ending, inputs, sinks, _rows(finished, state, after), carried

        first = start, convert_to_tensor(finished), inputs, sinks, state, start if own is None else own
        *_, sinks, state, carried = while_loop(lambda _, finished, *__: ~reduce_all(finished), advance, first)
        return sinks, state, None if own is None else carried
