"""Variables that are cut along their first axis."""

import itertools
from collections.abc import Sequence
from typing import Any

from headrace.api import creation, segments, shaping
from headrace.core import context, dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor, Operators, TensorLike
from headrace.core.trackable import FOR_SAVED_MODEL, Trackable
from headrace.saving.object_graph import VARIABLE_VALUE


class ShardedVariable(Operators, TensorLike, Trackable):
    """Consecutive runs of rows, each a variable of its own. A checkpoint holds it as one variable."""

    def __init__(self, variables: Sequence[Any], name: str = "ShardedVariable") -> None:
        self.variables = self._shards = list(variables)
        first = variables[0]
        self.name, self.dtype, self.trainable, self.constraint = name, first.dtype, first.trainable, first.constraint
        self._starts = [0, *itertools.accumulate(part.shape[0] for part in variables)]
        self._dims, self._unique_id = (self._starts[-1], *first._dims[1:]), f"{first._unique_id}_whole"
        # It holds nothing. Keras asks a tape for the gradient of a weight by its handle.
        self.handle = EagerTensor(VariableStorage(self.dtype, self._dims), dtypes.resource)

    def _spans(self) -> Any:
        return zip(self.variables, self._starts, self._starts[1:])

    def value(self) -> Any:
        """The parts joined."""
        joined = shaping.concat([part.value() for part in self.variables], 0)
        with context.overridden(tapes=()):
            result = raw.Identity(joined)
        for tape in state.tapes:
            if self.trainable and tape._watch_accessed_variables:
                tape.watch(self.handle)
            tape.record(lambda node, dy: (dy, dy), [self.handle, joined], [result], None)
        return result

    read_value = value

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return self.value()

    def numpy(self) -> Any:
        return self.value().numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.value().__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Any:
        return self.value()[key]

    def _owners(self, indices: Any) -> Any:
        """The part that has each row. One that is out of range goes to the nearest, which refuses it."""
        starts = convert_to_tensor(self._starts[1:-1], indices.dtype)
        return raw.Sum(raw.Cast(indices[:, None] >= starts, DstT=dtypes.int32), 1)

    def sparse_read(self, indices: Any, name: str | None = None) -> Any:
        """The rows at `indices`. Each part is asked only for its own."""
        indices = convert_to_tensor(indices)
        flat, count = raw.Reshape(indices, [-1]), len(self.variables)
        owners = self._owners(flat)
        own_rows, places = (
            segments.dynamic_partition(x, owners, count) for x in (flat, creation.range(creation.size(flat)))
        )
        found = [part.sparse_read(rows - start) for (part, start, _), rows in zip(self._spans(), own_rows)]
        shape = shaping.concat([creation.shape(indices), convert_to_tensor(self._dims[1:], dtypes.int32)], 0)
        result = raw.Reshape(segments.dynamic_stitch(places, found), shape, name=name)
        result.set_shape(indices.shape + self.shape[1:])
        return result

    def _change(self, method: str, value: Any) -> "ShardedVariable":
        value = convert_to_tensor(value, self.dtype)
        self.shape.assert_is_compatible_with(value.shape)
        for part, start, end in self._spans():
            getattr(part, method)(value[start:end])
        return self

    def _scatter(self, method: str, sparse_delta: Any) -> "ShardedVariable":
        indices, count = convert_to_tensor(sparse_delta.indices), len(self.variables)
        rows, values = (
            segments.dynamic_partition(x, self._owners(indices), count) for x in (indices, sparse_delta.values)
        )
        for (part, start, _), own_rows, own_values in zip(self._spans(), rows, values):
            getattr(part, method)(IndexedSlices(own_values, own_rows - start))
        return self

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {VARIABLE_VALUE: self.value()}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self._change("assign", restored_tensors[VARIABLE_VALUE])

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {f"part_{n}": part for n, part in enumerate(self.variables)} if save_type == FOR_SAVED_MODEL else {}

    def __repr__(self) -> str:
        return (
            f"<ShardedVariable '{self.name}' shape={self.shape} dtype={self.dtype.name} in {len(self.variables)} parts>"
        )


def _update(method: str) -> Any:
    def update(self: Any, value: Any, use_locking: bool = False, name: Any = None, read_value: bool = True) -> Any:
        return (self._scatter if method.startswith("scatter") else self._change)(method, value)

    return update


for _method in (
    "assign",
    "assign_add",
    "assign_sub",
    *(f"scatter_{x}" for x in "update add sub mul div min max".split()),
):
    setattr(ShardedVariable, _method, _update(_method))
