"""tf.train.Checkpoint, and reading a checkpoint without the objects that wrote it."""

import abc
import collections
import inspect
import os
import weakref
from typing import Any

from headrace.api.variables import Variable
from headrace.core import context, dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import is_tensor
from headrace.core.trackable import AutoTrackable, Trackable, TrackableView, children_of, is_function
from headrace.formats import bundles, files
from headrace.saving import checkpoint_state
from headrace.saving.model_files import variables_prefix
from headrace.saving.object_graph import GRAPH_KEY, ObjectGraph
from headrace.saving.options import CheckpointOptions
from headrace.saving.restoration import LoadStatus, Restoration, RestorationByName, saved_nodes
from headrace.saving.sharding import write_sharded


def write_tensors(prefix: Any, tensors: dict[str, Any], objects: ObjectGraph, options: Any) -> None:
    callback = options and options.experimental_sharding_callback
    if callback is None:
        raw.SaveV2(prefix, list(tensors), [""] * len(tensors), list(tensors.values()))
    elif context.executing_eagerly():
        write_sharded(_text(prefix), tensors, objects.owner_of, callback)
    else:
        raise NotImplementedError("A sharding callback cannot be used in a tf.function")


def _session_of_graph(session: Any = None) -> Any:
    """The session that holds the variables, where a session's graph is being built."""
    if session is not None or context.executing_eagerly() or context.state.graph.building_function:
        return session
    from headrace.v1.sessions import default_session

    return default_session()


def _text(path: Any) -> str:
    return os.fsdecode(path.numpy() if is_tensor(path) else path)


class Checkpoint(AutoTrackable):
    """Saves and restores the state of `root` and of the objects given by keyword."""

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        self._self_root = root() if isinstance(root, weakref.ref) else root
        self._self_counter: Any = None
        for name, value in kwargs.items() if root is None else {**kwargs, "root": self._self_root}.items():
            if not (children_of([value]) or is_function(value)):
                raise ValueError(
                    f"Checkpoint's {name} must be trackable, such as a tf.Variable or a tf.Module, not {value!r}"
                )
        for name, value in sorted(kwargs.items()):
            if children_of(self._self_root).get(name, value) is not value:
                raise ValueError(f"Checkpoint's {name} differs from the root's own {name}")
            setattr(self, name, value)

    @property
    def _top(self) -> Any:
        return self if self._self_root is None else self._self_root

    def _children(self, node: Any) -> dict[str, Any]:
        """The root has this object's dependencies too."""
        if node is self or node is not self._self_root:
            return children_of(node)
        return children_of(node) | {"root": node} | children_of(self)

    def _object_graph(self) -> ObjectGraph:
        graph = ObjectGraph(self._top, self._children)
        graph.add_slots()
        return graph

    @property
    def save_counter(self) -> Any:
        """How often `save` was called, which numbers the files."""
        if self._self_counter is None:
            with context.eager_mode():
                self._self_counter = Variable(0, trainable=False, name="save_counter", dtype=dtypes.int64)
            self._track_trackable(self._self_counter, "save_counter", overwrite=True)
        return self._self_counter

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Writes a checkpoint with exactly this prefix, and gives the prefix."""
        return self._write(file_prefix, options, _session_of_graph())

    def _write(self, file_prefix: Any, options: CheckpointOptions | None, session: Any) -> Any:
        if session is not None and not context.executing_eagerly():
            with context.eager_mode():
                return self._write(file_prefix, options, session)
        prefix = file_prefix if is_tensor(file_prefix) else os.fsdecode(file_prefix)
        objects = self._object_graph()
        write_tensors(prefix, objects.tensors(session), objects, options)
        if not context.executing_eagerly():
            return convert_to_tensor(prefix)
        for callback in (options and options.experimental_write_callbacks) or ():
            callback(*[_text(prefix)][: len(inspect.signature(callback).parameters)])
        return _text(prefix)

    def save(self, file_prefix: Any, options: CheckpointOptions | None = None) -> str:
        """Writes the next numbered checkpoint, records it as the latest, and gives its prefix."""
        return self._save(file_prefix, options, _session_of_graph())

    def _save(self, file_prefix: Any, options: CheckpointOptions | None, session: Any) -> str:
        if session is None and not context.executing_eagerly():
            raise NotImplementedError("Checkpoint.save cannot run in a tf.function; use Checkpoint.write there")
        with context.eager_mode():
            path = self._write(f"{_text(file_prefix)}-{int(self.save_counter.assign_add(1))}", options, session)
        checkpoint_state.record(os.path.dirname(path), [path])
        return path

    def read(self, save_path: Any, options: CheckpointOptions | None = None) -> LoadStatus:
        """Restores what `write` wrote. Objects that do not exist yet get their values when they are attached."""
        if save_path is None:
            return LoadStatus(self, None)
        reader = bundles.open_checkpoint(_text(save_path))
        restoration: Restoration | RestorationByName = RestorationByName(reader, self._children)
        if reader.has_tensor(GRAPH_KEY):
            skip_slots = options is not None and options.experimental_skip_slot_variables
            restoration = Restoration(reader, self._children, skip_slots)
        restoration.match(self._top)
        return LoadStatus(self, restoration)

    def restore(self, save_path: Any, options: CheckpointOptions | None = None) -> LoadStatus:
        """Like `read`, but also restores the save counter, and takes a SavedModel's folder too."""
        if save_path is not None:
            inside = variables_prefix(_text(save_path))
            save_path = inside if files.exists(f"{inside}.index") else save_path
            _ = self.save_counter
        return self.read(save_path, options)

    def sync(self) -> None:
        """Waits for saves in progress. Each has finished by the time that it returns."""


class SessionCheckpoint(Checkpoint):
    """A Checkpoint that can be told the session of a graph's variables."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def write(self, file_prefix: Any, session: Any = None, options: CheckpointOptions | None = None) -> Any:  # type: ignore[override]
        """Writes a checkpoint with exactly this prefix, and gives the prefix."""
        return self._write(file_prefix, options, _session_of_graph(session))

    def save(self, file_prefix: Any, session: Any = None, options: CheckpointOptions | None = None) -> str:  # type: ignore[override]
        """Writes the next numbered checkpoint, records it as the latest, and gives its prefix."""
        return self._save(file_prefix, options, _session_of_graph(session))

    def restore(self, save_path: Any) -> LoadStatus:  # type: ignore[override]
        """Restores a checkpoint. A graph's variables get their values from the status's `run_restore_ops`."""
        return super().restore(save_path)


class PythonState(Trackable, abc.ABC):
    """A Python object that goes into checkpoints as a string."""

    @abc.abstractmethod
    def serialize(self) -> Any:
        """The state as a string."""

    @abc.abstractmethod
    def deserialize(self, string_value: bytes) -> None:
        """Takes the state from a string."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"py_state": convert_to_tensor(self.serialize(), dtypes.string)}

    def _restore_from_tensors(self, tensors: dict[str, Any]) -> None:
        self.deserialize(tensors["py_state"].numpy())


def load_checkpoint(ckpt_dir_or_file: Any) -> bundles.CheckpointReader:
    """A reader of the checkpoint with this prefix, or of the latest one in this folder."""
    path = os.fsdecode(ckpt_dir_or_file)
    prefix = checkpoint_state.latest_checkpoint(path) if files.isdir(path) else path
    if prefix is None:
        raise ValueError(f"The folder {path} has no checkpoint")
    return bundles.open_checkpoint(prefix)


def load_variable(ckpt_dir_or_file: Any, name: str) -> Any:
    """One tensor of a checkpoint, as a NumPy value."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def list_variables(ckpt_dir_or_file: Any) -> list[tuple[str, list[int]]]:
    """The name and shape of each tensor in a checkpoint."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


class CheckpointView:
    """The object graph of a checkpoint, whose nodes are numbers."""

    def __init__(self, save_path: Any) -> None:
        reader = bundles.CheckpointReader(save_path)
        try:
            self._nodes = saved_nodes(reader)
        except errors.NotFoundError:
            raise ValueError(f"The checkpoint {save_path} is name-based and has no object graph") from None

    def children(self, node_id: int) -> dict[str, int]:
        """The numbers of a saved object's dependencies, by name."""
        return {child.local_name: child.node_id for child in self._nodes[node_id].children}

    def descendants(self) -> list[int]:
        """Every node, breadth first."""
        found, seen = [0], {0}
        for number in found:
            new = [child for child in dict.fromkeys(self.children(number).values()) if child not in seen]
            seen.update(new)
            found += new
        return found

    def match(self, obj: Any) -> dict[int, Any]:
        """The objects below `obj` that the checkpoint has too, by node."""
        if not isinstance(obj, Trackable):
            raise ValueError(f"Only a Trackable can be matched, not {obj!r}")
        matched, queue = {}, collections.deque([(0, obj)])
        while queue:
            number, node = queue.popleft()
            if number not in matched:
                matched[number], live = node, TrackableView.children(node)
                queue += [(child, live[name]) for name, child in self.children(number).items() if name in live]
        return matched

    def diff(self, obj: Any) -> tuple[dict[int, Any], list[int], list[Any]]:
        """The matches, the nodes only in the checkpoint, and the objects only below `obj`."""
        matched = self.match(obj)
        found = set(map(id, matched.values()))
        only_saved = [number for number in self.descendants() if number not in matched]
        return matched, only_saved, [node for node in TrackableView(obj).descendants() if id(node) not in found]
