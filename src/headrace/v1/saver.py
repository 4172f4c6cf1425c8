"""Checkpoints that hold variables under their names."""

import math
import os
from typing import Any

from headrace.core import context, errors, shapes
from headrace.core.tensor import is_tensor
from headrace.formats import bundles
from headrace.saving import checkpoint_state
from headrace.v1 import optimizers
from headrace.v1.variables import global_variables


class Saver:
    """Saves and restores variables. It writes no MetaGraphDef, so the program builds the graph again."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        *,
        name: str | None = None,
        allow_empty: bool = False,
        save_relative_paths: bool = False,
    ) -> None:
        if var_list is None and context.executing_eagerly():
            raise RuntimeError("When ops run eagerly, a Saver needs var_list")
        var_list = global_variables() if var_list is None else var_list
        self._named = var_list if isinstance(var_list, dict) else {x.name.rpartition(":")[0]: x for x in var_list}
        if not isinstance(var_list, dict) and len(self._named) != len(set(map(id, var_list))):
            raise ValueError("Two of the variables to save have the same name")
        if not (self._named or allow_empty):
            raise ValueError("There are no variables to save")
        self._reshape, self._max_to_keep = reshape, max_to_keep
        self.last_checkpoints: list[str] = []

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        *,
        write_meta_graph: bool = True,
        write_state: bool = True,
    ) -> str:
        """Writes a checkpoint, deletes those beyond `max_to_keep`, and gives its prefix."""
        path = os.fsdecode(save_path)
        if global_step is not None:
            path += f"-{optimizers.global_step(sess if is_tensor(global_step) else None, global_step)}"
        read = sess._read if sess else lambda variable: variable.value()._value
        bundles.write(path, [(name, "", read(self._named[name])) for name in sorted(self._named)])
        if write_state:
            paths = [old for old in self.last_checkpoints if old != path] + [path]
            self.last_checkpoints = paths[-(self._max_to_keep or 0) :]
            checkpoint_state.record(os.path.dirname(path), self.last_checkpoints)
            for old in paths[: -len(self.last_checkpoints)]:
                bundles.remove(old)
        return path

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables their saved values. If one does not fit, none changes."""
        if save_path is None or not checkpoint_state.checkpoint_exists(save_path):
            raise ValueError(f"There is no checkpoint at {save_path}")
        reader = bundles.CheckpointReader(save_path)
        dims, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        for name, variable in self._named.items():
            if name not in dims:
                raise errors.NotFoundError(None, None, f"The checkpoint {save_path} has no variable {name}")
            fits = shapes.compatible(tuple(dims[name]), variable._dims)
            fits |= self._reshape and math.prod(dims[name]) == variable.shape.num_elements()
            if not fits or types[name] is not variable.dtype:
                problem = f"{name} was saved as {types[name].name} of shape {dims[name]}, which does not fit {variable}"
                raise errors.InvalidArgumentError(None, None, problem)
        for name, variable in self._named.items():
            value = reader.get_tensor(name)
            variable.load(value.reshape(variable._dims) if self._reshape else value, sess)
