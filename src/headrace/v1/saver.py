"""Checkpoints that hold variables under their names."""

import functools
import math
import os
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from headrace.api.scopes import control_dependencies
from headrace.core import context, errors, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import is_tensor, is_variable
from headrace.formats import bundles, files, schemas
from headrace.saving import checkpoint_state
from headrace.saving.object_graph import TABLE_PARTS
from headrace.v1 import graphs, meta_graphs
from headrace.v1.variables import after, global_variables

_V2 = 2


class _Entry(NamedTuple):
    """A variable, and the tensor of a checkpoint that it is, or is a part of."""

    name: str
    part: str
    variable: Any


def _variables_in(item: Any) -> list[Any]:
    """A variable may be given in parts, or as the tensor that has its name."""
    if is_variable(item) or is_tensor(item):
        found = [getattr(item, "_named_variable", item)]
    else:
        found = list(item) if isinstance(item, Iterable) and not isinstance(item, str) else []
    if not found or not all(map(is_variable, found)):
        raise TypeError(f"A Saver saves variables, not {item!r}")
    return found


def _is_table(item: Any) -> bool:
    return hasattr(item, "_restore_from_tensors") and not is_variable(item)


def _entries(named: Iterable[tuple[str | None, Any]]) -> list[_Entry]:
    found: dict[tuple[str, str], Any] = {}
    for name, item in named:
        for variable in _variables_in(item):
            info = getattr(variable, "_save_slice_info", None)
            key = name or (info.full_name if info else variable.name.rpartition(":")[0]), info.spec if info else ""
            if found.setdefault(key, variable) is not variable:
                raise ValueError(f"Two of the variables to save have the name {key[0]}")
    return [_Entry(*key, found[key]) for key in sorted(found)]


class Saver:
    """Saves and restores variables: those that it is given, or those of the ops that a SaverDef names."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = _V2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if builder is not None:
            raise NotImplementedError("A Saver takes no builder")
        if defer_build and var_list:
            raise ValueError("A Saver whose build is deferred takes no var_list")
        if var_list is None and context.executing_eagerly():
            raise RuntimeError("When ops run eagerly, a Saver needs var_list")
        self._var_list, self._reshape, self._allow_empty = var_list, reshape, allow_empty
        self._name, self._filename, self._pad_step_number = name, filename, pad_step_number
        self._entries: list[_Entry] | None = None
        self._saveables: list[Any] = []  # iterators
        self._tables: dict[str, Any] = {}
        self._kept: dict[str, float] = {}  # when each checkpoint that may yet be deleted was written
        self.saver_def = saver_def or schemas.SaverDef(
            max_to_keep=max_to_keep or 0,
            sharded=sharded,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            version=_V2,
        )
        self._preserved_at, self._is_built = time.time(), saver_def is not None
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Settles which variables are saved."""
        if self._is_built:
            return
        given = self._var_list
        if given is None:
            given = global_variables() + graphs.get_collection(graphs.GraphKeys.SAVEABLE_OBJECTS)
        named = list(given.items()) if isinstance(given, dict) else [(None, x) for x in given]
        self._saveables = [x for _, x in named if hasattr(x, "saved_in")]
        self._tables = {name or x._shared_name: x for name, x in named if _is_table(x)}
        self._entries = _entries([(name, x) for name, x in named if not (hasattr(x, "saved_in") or _is_table(x))])
        if self._is_empty and not self._allow_empty:
            raise ValueError("There are no variables to save")
        if (self._entries or self._tables) and not context.executing_eagerly():
            with graphs.name_scope(self._name or "save"), control_dependencies(None):
                self._add_ops(self._entries)
        self._is_built = True

    def _add_ops(self, entries: list[_Entry]) -> None:
        """With these, whoever imports the graph can save and restore its variables and tables."""
        path = raw.PlaceholderWithDefault(self._filename or "model", shape=(), name="Const")
        names = [entry.name for entry in entries] + [name + part for name in self._tables for part in TABLE_PARTS]
        parts = [entry.part for entry in entries] + [""] * (len(names) - len(entries))
        tensors = [convert_to_tensor(entry.variable) for entry in entries]
        tensors += [x for table in self._tables.values() for x in table.export()]
        with control_dependencies([raw.SaveV2(path, names, parts, tensors)]):
            saved = raw.Identity(path, name="control_dependency")
        values = iter(raw.RestoreV2(path, names, parts, dtypes=[x.dtype for x in tensors]))
        steps = []
        for _, _, variable in entries:
            value = raw.Reshape(next(values), list(variable._dims)) if self._reshape else next(values)
            steps.append(raw.AssignVariableOp(variable._used(), value))
        for table in self._tables.values():
            steps.append(table._restore_from_tensors({part: next(values) for part in TABLE_PARTS}))
        self.saver_def.filename_tensor_name, self.saver_def.save_tensor_name = path.name, saved.name
        self.saver_def.restore_op_name = after(steps, "restore_all").name

    def as_saver_def(self) -> Any:
        return self.saver_def

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The SaverDef, or None if its ops are outside `export_scope`."""
        if not self.saver_def.restore_op_name.startswith(export_scope or ""):
            return None
        return meta_graphs.renamed_saver(self.saver_def, functools.partial(meta_graphs.without, export_scope))

    @staticmethod
    def from_proto(saver_def: Any, import_scope: str | None = None) -> "Saver":
        rename = functools.partial(meta_graphs.within, import_scope)
        return Saver(saver_def=meta_graphs.renamed_saver(saver_def, rename))

    @property
    def last_checkpoints(self) -> list[str]:
        """The checkpoints that are not yet deleted, oldest first."""
        return list(self._kept)

    def set_last_checkpoints(self, last_checkpoints: list[str]) -> None:
        self._kept = dict.fromkeys(last_checkpoints, math.inf)

    def set_last_checkpoints_with_time(self, last_checkpoints_with_time: list[tuple[str, float]]) -> None:
        self._kept = dict(last_checkpoints_with_time)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Takes over those of these checkpoints that exist."""
        self._kept = {path: stamp for path in checkpoint_paths for stamp in get_checkpoint_mtimes([path])}

    @property
    def _is_empty(self) -> bool:
        return self._entries == [] and not (self._saveables or self._tables)

    def _check_ready(self, sess: Any) -> None:
        if not self._is_built:
            raise RuntimeError("The Saver's build was deferred; call build() first")
        if not hasattr(sess, "run") and any(hasattr(entry.variable, "_snapshot") for entry in self._entries or ()):
            raise TypeError(f"sess must be a Session, not {sess!r}")

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Writes a checkpoint, deletes those beyond `max_to_keep`, and gives its prefix."""
        self._check_ready(sess)
        path, state_name = os.fsdecode(save_path), latest_filename or "checkpoint"
        if os.path.dirname(state_name):
            raise ValueError("latest_filename must be a plain name, without a folder")
        if global_step is not None:
            step = int(sess.run(global_step) if sess is not None and is_tensor(global_step) else global_step)
            path += f"-{step:08}" if self._pad_step_number else f"-{step}"
        elif os.path.basename(path) == state_name:
            raise ValueError(f"The checkpoint {path} would have the name of the file that lists checkpoints")
        if self._entries is None:
            sess.run(self.saver_def.save_tensor_name, {self.saver_def.filename_tensor_name: path})
        elif not self._is_empty:
            values = [(name, part, _value_of(variable, sess)) for name, part, variable in self._entries]
            for name, table in self._tables.items():
                contents = _held(table.resource_handle, sess).export()
                values += [(name + part, "", array) for part, array in zip(TABLE_PARTS, contents)]
            bundles.write(path, values + [(x.name, "", x.saved_in(sess)) for x in self._saveables])
        if write_meta_graph and not (sess is None and context.executing_eagerly()):
            with sess.graph.as_default():
                self.export_meta_graph(f"{path}.{meta_graph_suffix}")
        if write_state and not self._is_empty:
            self._record(path, state_name, meta_graph_suffix)
        return None if self._is_empty else path

    def _record(self, path: str, state_name: str, meta_graph_suffix: str) -> None:
        self._kept.pop(path, None)
        self._kept[path] = time.time()
        limit = self.saver_def.max_to_keep
        expired = {old: self._kept.pop(old) for old in self.last_checkpoints[: -limit if limit else -1]}
        checkpoint_state.record(os.path.dirname(path), self.last_checkpoints, state_name)
        if not limit:  # every file stays, though only the latest is listed
            return
        interval = self.saver_def.keep_checkpoint_every_n_hours * 3600
        for old, stamp in expired.items():
            if interval and math.inf > stamp > self._preserved_at + interval:
                self._preserved_at += interval
            else:
                remove_checkpoint(old, meta_graph_suffix=meta_graph_suffix)

    def export_meta_graph(
        self,
        filename: Any = None,
        collection_list: Any = None,
        as_text: bool = False,
        export_scope: str | None = None,
        clear_devices: bool = False,
        clear_extraneous_savers: bool = False,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> Any:
        """The default graph's MetaGraphDef, with this saver."""
        return meta_graphs.export_meta_graph(
            filename,
            saver_def=self.to_proto(export_scope) if self.saver_def.restore_op_name else None,
            collection_list=collection_list,
            as_text=as_text,
            export_scope=export_scope,
            clear_devices=clear_devices,
            clear_extraneous_savers=clear_extraneous_savers,
        )

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables their saved values. If one does not fit, none changes."""
        self._check_ready(sess)
        if self._is_empty:
            return
        if save_path is None or not checkpoint_state.checkpoint_exists(save_path):
            raise ValueError(f"There is no checkpoint at {save_path}")
        if self._entries is None:
            sess.run(self.saver_def.restore_op_name, {self.saver_def.filename_tensor_name: os.fsdecode(save_path)})
            return
        reader = bundles.open_checkpoint(save_path)
        dims, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        for name, part, variable in self._entries:
            if name not in dims:
                raise errors.NotFoundError(None, None, f"The checkpoint {save_path} has no variable {name}")
            fits = shapes.compatible(tuple(dims[name]), bundles.parse_slice(part)[0] if part else variable._dims)
            fits |= self._reshape and math.prod(dims[name]) == variable.shape.num_elements()
            if not fits or types[name] is not variable.dtype:
                problem = f"{name} was saved as {types[name].name} of shape {dims[name]}, which does not fit {variable}"
                raise errors.InvalidArgumentError(None, None, problem)
        for name, table in self._tables.items():
            _held(table.resource_handle, sess).replace(*[reader.read(name + part) for part in TABLE_PARTS])
        for saveable in self._saveables:
            saveable.restore_in(sess, reader.read(saveable.name))
        for name, part, variable in self._entries:
            value = reader.read(name, part)
            _held(variable.handle, sess).write(value.reshape(variable._dims) if self._reshape else value)


def _held(handle: Any, sess: Any) -> Any:
    return handle._value if sess is None else sess._storage(handle)


def _value_of(variable: Any, sess: Any) -> Any:
    return variable.handle._value.read() if sess is None else sess._read(variable)


def get_checkpoint_mtimes(checkpoint_prefixes: Iterable[Any]) -> list[float]:
    """When those of these checkpoints that exist were written, in seconds."""
    paths = [next(filter(files.exists, [f"{prefix}.index", prefix]), None) for prefix in checkpoint_prefixes]
    return [files.stat(path).mtime_nsec / 1e9 for path in paths if path]


def remove_checkpoint(
    checkpoint_prefix: Any, checkpoint_format_version: int = _V2, meta_graph_suffix: str = "meta"
) -> None:
    """Deletes a checkpoint's files."""
    prefix = os.fsdecode(checkpoint_prefix)
    bundles.remove(prefix)
    single_file = [] if checkpoint_format_version == _V2 else [prefix]
    for path in filter(files.exists, [f"{prefix}.{meta_graph_suffix}", *single_file]):
        files.remove(path)
