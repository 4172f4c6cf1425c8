"""tf.compat.v1.nn.rnn_cell: each cell maps an input and a state to an output and the next state."""

import functools
from typing import Any, NamedTuple

from headrace.api import creation, shaping
from headrace.core import nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.tensor import is_tensor
from headrace.v1.initializers import Constant
from headrace.v1.layers.base import BuiltIn, Layer, activation_of
from headrace.v1.layers.core import ZEROS, last_size
from headrace.v1.partitions import fixed_size_partitioner
from headrace.v1.variable_scopes import variable_scope


def sizes_of(size: Any) -> list[Any]:
    """A state's or an output's size as a list."""
    return TensorShape(size if hasattr(size, "__len__") else [size]).as_list()


def zeros_for(sizes: Any, batch_size: Any, dtype: Any) -> Any:
    """A batch of zeros for each size of a structure."""
    batch = raw.Reshape(batch_size, []) if is_tensor(batch_size) else int(batch_size)
    return nest.map_structure(lambda size: creation.zeros([batch, *sizes_of(size)], dtype), sizes)


class RNNCell(Layer):
    """The base of cells. A subclass gives `state_size`, `output_size`, and `call` or `__call__`."""

    state_size: Any
    output_size: Any

    def __call__(self, inputs: Any, state: Any, scope: Any = None, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().__call__(inputs, state, *args, scope=scope, **kwargs)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        """A state of zeros."""
        return zeros_for(self.state_size, batch_size, dtype)

    def get_initial_state(self, inputs: Any = None, batch_size: Any = None, dtype: Any = None) -> Any:
        """`zero_state` for the batch of `inputs`, or for a size and a dtype."""
        if inputs is not None:
            inputs = convert_to_tensor(inputs)
            batch_size, dtype = inputs.shape[0] or raw.Shape(inputs)[0], inputs.dtype
        if batch_size is None or dtype is None:
            raise ValueError("An initial state needs inputs, or a batch_size and a dtype")
        return self.zero_state(batch_size, dtype)


class LSTMStateTuple(NamedTuple):
    """An LSTM's memory and its last output."""

    c: Any
    h: Any

    @property
    def dtype(self) -> Any:
        return self.c.dtype


class _Units(RNNCell, BuiltIn):
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self._num_units, self._activation = int(num_units), activation_of(activation or raw.Tanh) or raw.Identity

    state_size = output_size = property(lambda self: self._num_units)

    def _gates(self, prefix: str, shape: Any, count: int, kernel: Any = None, bias: Any = ZEROS, **options: Any) -> Any:
        """The matrix and the bias that give `count` values for each unit from the input and the last output."""
        width, height = count * self._num_units, last_size(shape.with_rank(2)) + self.output_size
        matrix = self.add_weight(f"{prefix}kernel", [height, width], initializer=kernel, **options)
        return matrix, self.add_weight(f"{prefix}bias", [width], initializer=bias)


def _affine(inputs: Any, last: Any, kernel: Any, bias: Any) -> Any:
    return raw.BiasAdd(raw.MatMul(shaping.concat([inputs, last], 1), kernel), bias)


class BasicRNNCell(_Units):
    """The output, which is also the state, is an activation of the input and the last output."""

    def _add_variables(self, input_shape: Any) -> None:
        self._kernel, self._bias = self._gates("", input_shape, 1)

    def call(self, inputs: Any, state: Any) -> Any:
        output = self._activation(_affine(inputs, state, self._kernel, self._bias))
        return output, output


class GRUCell(_Units):
    """A gated recurrent unit (Cho et al., 2014)."""

    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype, **kwargs)
        self._kernel_initializer, self._bias_initializer = kernel_initializer, bias_initializer

    def _add_variables(self, input_shape: Any) -> None:
        kernel, bias = self._kernel_initializer, self._bias_initializer
        self._gate_kernel, self._gate_bias = self._gates("gates/", input_shape, 2, kernel, bias or Constant(1.0))
        self._candidate_kernel, self._candidate_bias = self._gates("candidate/", input_shape, 1, kernel, bias or ZEROS)

    def call(self, inputs: Any, state: Any) -> Any:
        reset, keep = shaping.split(raw.Sigmoid(_affine(inputs, state, self._gate_kernel, self._gate_bias)), 2, 1)
        candidate = self._activation(_affine(inputs, reset * state, self._candidate_kernel, self._candidate_bias))
        output = keep * state + (1 - keep) * candidate
        return output, output


def _clipped(x: Any, limit: Any) -> Any:
    return x if limit is None else raw.Maximum(raw.Minimum(x, limit), -limit)


class LSTMCell(_Units):
    """Long short-term memory, with optional peepholes, clipping and a projection (Sak et al., 2014)."""

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: Any = None,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: Any = None,
        num_unit_shards: int | None = None,
        num_proj_shards: int | None = None,
        forget_bias: Any = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype, **kwargs)
        self._use_peepholes, self._initializer, self._num_proj = use_peepholes, initializer, num_proj
        self._cell_clip, self._proj_clip, self._shards = cell_clip, proj_clip, (num_unit_shards, num_proj_shards)
        self._forget_bias, self._state_is_tuple = forget_bias, state_is_tuple

    output_size = property(lambda self: self._num_proj or self._num_units)

    @property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self._num_units, self.output_size)
        return sizes if self._state_is_tuple else sum(sizes)

    def _add_variables(self, input_shape: Any) -> None:
        unit_cuts, projection_cuts = (count and fixed_size_partitioner(count) for count in self._shards)
        add = functools.partial(self.add_weight, initializer=self._initializer)
        self._kernel, self._bias = self._gates("", input_shape, 4, self._initializer, partitioner=unit_cuts)
        if self._use_peepholes:
            self._w_f_diag, self._w_i_diag, self._w_o_diag = (add(f"w_{x}_diag", [self._num_units]) for x in "fio")
        if self._num_proj:
            self._proj_kernel = add("projection/kernel", [self._num_units, self._num_proj], partitioner=projection_cuts)

    def call(self, inputs: Any, state: Any) -> Any:
        memory, last = state if self._state_is_tuple else shaping.split(state, [self._num_units, self.output_size], 1)
        write, candidate, keep, read = shaping.split(_affine(inputs, last, self._kernel, self._bias), 4, 1)
        if self._use_peepholes:
            write, keep = write + self._w_i_diag * memory, keep + self._w_f_diag * memory
        memory = raw.Sigmoid(keep + self._forget_bias) * memory + raw.Sigmoid(write) * self._activation(candidate)
        memory = _clipped(memory, self._cell_clip)
        output = raw.Sigmoid(read + self._w_o_diag * memory if self._use_peepholes else read) * self._activation(memory)
        if self._num_proj:
            output = _clipped(raw.MatMul(output, self._proj_kernel), self._proj_clip)
        return output, LSTMStateTuple(memory, output) if self._state_is_tuple else shaping.concat([memory, output], 1)


class BasicLSTMCell(LSTMCell):
    """Long short-term memory."""

    def __init__(
        self,
        num_units: int,
        forget_bias: Any = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        options = {"forget_bias": forget_bias, "state_is_tuple": state_is_tuple, "activation": activation}
        super().__init__(num_units, reuse=reuse, name=name, dtype=dtype, **options, **kwargs)


def need_cell(name: str, cell: Any) -> None:
    """Anything callable with the sizes of its state and output is a cell."""
    if not (callable(cell) and all(hasattr(type(cell), x) or hasattr(cell, x) for x in ("state_size", "output_size"))):
        raise TypeError(f"{name} must be callable and have a state_size and an output_size, unlike {cell!r}")


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which reads the output of the one before."""

    def __init__(self, cells: Any, state_is_tuple: bool = True) -> None:
        super().__init__()
        if not cells:
            raise ValueError("cells must hold at least one cell")
        if not nest.is_nested(cells):
            raise TypeError(f"cells must be a list, not {cells!r}")
        if not state_is_tuple and any(nest.is_nested(cell.state_size) for cell in cells):
            raise ValueError("The cells' states are tuples, so state_is_tuple must be True")
        self._cells, self._state_is_tuple = list(cells), state_is_tuple

    state_size = property(lambda self: (tuple if self._state_is_tuple else sum)(x.state_size for x in self._cells))
    output_size = property(lambda self: self._cells[-1].output_size)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        states = [cell.zero_state(batch_size, dtype) for cell in self._cells]
        return tuple(states) if self._state_is_tuple else shaping.concat(states, 1)

    def call(self, inputs: Any, state: Any) -> Any:
        if not self._state_is_tuple:
            state = shaping.split(state, [cell.state_size for cell in self._cells], 1)
        if not nest.is_nested(state) or len(state) != len(self._cells):
            raise ValueError(f"The state must be a tuple with one entry for each of {len(self._cells)} cells")
        states = []
        for number, (cell, own) in enumerate(zip(self._cells, state)):
            with variable_scope(f"cell_{number}"):
                inputs, own = cell(inputs, own)
            states.append(own)
        return inputs, tuple(states) if self._state_is_tuple else shaping.concat(states, 1)
