"""Cells that add something to another cell: a shortcut, a device or dropout."""

import operator
from typing import Any

from headrace.api import nn, random, scopes
from headrace.core import nest
from headrace.core.registry import raw
from headrace.core.tensor import is_tensor
from headrace.v1.layers.cells import LSTMStateTuple, RNNCell, need_cell, sizes_of


class _Wrapper(RNNCell):
    def __init__(self, cell: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        need_cell("cell", cell)
        self.cell = self._cell = self.wrapped_cell = cell

    state_size = property(lambda self: self.cell.state_size)
    output_size = property(lambda self: self.cell.output_size)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self.cell.zero_state(batch_size, dtype)

    def _inner(self, inputs: Any, state: Any, scope: Any) -> Any:
        return self.cell(inputs, state) if scope is None else self.cell(inputs, state, scope=scope)


class ResidualWrapper(_Wrapper):
    """Adds a cell's input to its output."""

    def __init__(self, cell: Any, residual_fn: Any = None, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self._join = residual_fn or (lambda inputs, outputs: nest.map_structure(operator.add, inputs, outputs))

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        outputs, state = self._inner(inputs, state, scope)
        return self._join(inputs, outputs), state


class DeviceWrapper(_Wrapper):
    """Runs a cell on a device."""

    def __init__(self, cell: Any, device: Any, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self._device = device

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        with scopes.device(self._device):
            return self._inner(inputs, state, scope)


def _all_but_memory(state: Any) -> Any:
    return LSTMStateTuple(False, True) if isinstance(state, LSTMStateTuple) else True


class DropoutWrapper(_Wrapper):
    """Drops values of a cell's inputs, outputs and state. `variational_recurrent` drops the same ones at each step."""

    _shares: dict[str, Any]
    _noise: dict[str, list[Any]]

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(cell, dtype=dtype, **kwargs)
        given = {"input": input_keep_prob, "output": output_keep_prob, "state": state_keep_prob}
        if any(not is_tensor(share) and not 0 <= share <= 1 for share in given.values()):
            raise ValueError(f"The shares to keep must be from 0 to 1, not {given}")
        shares = {part: share for part, share in given.items() if is_tensor(share) or share < 1}
        vars(self).update(_shares=shares, _noise={})
        self._seed, self._visit = seed, dropout_state_filter_visitor
        if variational_recurrent and (dtype is None or ("input" in shares and input_size is None)):
            raise ValueError("variational_recurrent needs a dtype, and an input_size if inputs are dropped")
        if variational_recurrent:
            sizes = {"input": input_size, "output": cell.output_size, "state": cell.state_size}
            self._noise.update({part: self._draw_noise(part, sizes[part], dtype) for part in shares})

    def _draw_noise(self, part: str, sizes: Any, dtype: Any) -> list[Any]:
        return [
            random.uniform([1, *sizes_of(size)], dtype=dtype, seed=self._seed_for(part, number))
            for number, size in enumerate(nest.flatten(sizes))
        ]

    def _seed_for(self, part: str, number: int) -> int | None:
        return None if self._seed is None else self._seed + 3 * number + ("input", "output", "state").index(part)

    def _chosen(self, state: Any) -> list[bool]:
        """For each tensor of the state, whether values of it are dropped."""
        verdict = (self._visit or _all_but_memory)(state)
        if verdict is True and nest.is_nested(state):
            return [chosen for part in nest.children(state) or () for chosen in self._chosen(part)]
        return nest.flatten(verdict) if nest.is_nested(verdict) else [verdict] * len(nest.flatten(state))

    def _dropped(self, part: str, values: Any) -> Any:
        if part not in self._shares:
            return values
        flat, share = nest.flatten(values), self._shares[part]
        for number, chosen in enumerate(self._chosen(values) if part == "state" else [True] * len(flat)):
            if chosen and part in self._noise:
                flat[number] = flat[number] / share * raw.Floor(share + self._noise[part][number])
            elif chosen:
                flat[number] = nn.dropout(flat[number], 1.0 - share, seed=self._seed_for(part, number))
        return nest.pack_sequence_as(values, flat)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        outputs, state = self._inner(self._dropped("input", inputs), state, scope)
        return self._dropped("output", outputs), self._dropped("state", state)
