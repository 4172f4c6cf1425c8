"""Making the values in a checkpoint the initial values of variables."""

import os
from typing import Any, NamedTuple

import numpy as np

from headrace.api import creation
from headrace.core.registry import raw
from headrace.core.tensor import is_variable
from headrace.formats import files
from headrace.saving.checkpoint import load_checkpoint
from headrace.saving.checkpoint_state import latest_checkpoint
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.variables import GraphVariable, global_variables, local_variables, outside_control_flow


def _whole(variable: Any) -> tuple[str, list[int]]:
    """The name and shape under which it is saved, which for a part are those of the whole."""
    part = getattr(variable, "_save_slice_info", None)
    return (part.full_name, list(part.full_shape)) if part else (variable._shared_name, variable.shape.as_list())


def _parts(variable: Any) -> list[Any]:
    return [variable] if is_variable(variable) else list(variable)


def _by_name(variables: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for given in variables:
        for variable in _parts(given):
            found.setdefault(_whole(variable)[0], []).append(variable)
    return found


def _start_at(variable: Any, whole: Any) -> None:
    """`whole` makes the value of the variable, or of the whole that it is a part of."""
    with outside_control_flow():
        value = whole()
        if part := getattr(variable, "_save_slice_info", None):
            value = raw.Slice(value, part.var_offset, part.var_shape)
        value.set_shape(variable.shape)
        if isinstance(variable, GraphVariable):  # its initializer keeps its place before those that read it
            variable.initial_value = variable.initializer.inputs[1] = value
        else:
            variable.assign(value)


class _Source:
    def __init__(self, place: Any) -> None:
        place = os.fsdecode(place)
        self.reader = load_checkpoint(place)
        self.prefix = latest_checkpoint(place) if files.isdir(place) else place
        self.shapes, self.dtypes = self.reader.get_variable_to_shape_map(), self.reader.get_variable_to_dtype_map()

    def restored(self, name: str) -> Any:
        if name not in self.shapes:
            raise ValueError(f"The checkpoint {self.prefix} has no tensor {name}")
        return raw.RestoreV2(self.prefix, [name], [""], dtypes=[self.dtypes[name]])[0]

    def start(self, name: str, variables: list[Any]) -> None:
        for variable in variables:
            own_name, shape = _whole(variable)
            if name in self.shapes and (self.shapes[name], self.dtypes[name]) != (shape, variable.dtype):
                saved = f"{self.dtypes[name].name} of shape {self.shapes[name]}"
                raise ValueError(
                    f"{own_name} is {variable.dtype.name} of shape {shape}, but {name} was saved as {saved}"
                )
            _start_at(variable, lambda: self.restored(name))


def init_from_checkpoint(ckpt_dir_or_file: Any, assignment_map: Any) -> None:
    """Maps saved names to variables or their names, and saved scopes such as "old/" to scopes such as "new/"."""
    source, known = _Source(ckpt_dir_or_file), _by_name(global_variables() + local_variables())
    for saved, target in assignment_map.items() if hasattr(assignment_map, "items") else assignment_map:
        if not isinstance(target, str) or target in known:
            source.start(saved, known[target] if isinstance(target, str) else _parts(target))
        elif not saved.endswith("/"):
            raise ValueError(f"There is no variable {target}; to map a scope, end both names with a slash")
        else:
            scope = target[: target.rfind("/") + 1].lstrip("/")
            for name in sorted(name for name in known if name.startswith(scope)):
                source.start(saved.lstrip("/") + name.removeprefix(scope), known[name])


class VocabInfo(NamedTuple):
    """The vocabulary files, now and when it was saved, that order a variable's rows (axis 0) or columns (axis 1)."""

    new_vocab: Any
    new_vocab_size: int
    num_oov_buckets: int
    old_vocab: Any
    old_vocab_size: int = -1
    backup_initializer: Any = None
    axis: int = 0


def _start_by_vocabulary(source: _Source, name: str, variables: list[Any], info: VocabInfo) -> None:
    if info.axis not in (0, 1):
        raise ValueError(f"The axis of a vocabulary must be 0 or 1, not {info.axis}")
    old = files.read(info.old_vocab).splitlines()[: None if info.old_vocab_size < 0 else info.old_vocab_size]
    new = files.read(info.new_vocab).splitlines()
    places = {word: place for place, word in enumerate(old)}
    shape, count = _whole(variables[0])[1], info.new_vocab_size
    if len(new) < count or shape[info.axis] != count + info.num_oov_buckets:
        raise ValueError(f"{count} words of {len(new)} and {info.num_oov_buckets} buckets do not fit the shape {shape}")
    rows = np.array([places.get(word, -1) for word in new[:count]] + [-1] * info.num_oov_buckets)
    known = (rows >= 0).reshape([-1 if axis == info.axis else 1 for axis in range(len(shape))])

    def whole() -> Any:
        fresh = (info.backup_initializer or creation.zeros)(shape, dtype=variables[0].dtype)
        return raw.SelectV2(known, raw.GatherV2(source.restored(name), rows.clip(0), info.axis), fresh)

    for variable in variables:
        _start_at(variable, whole)


def warm_start(
    ckpt_to_initialize_from: Any,
    vars_to_warm_start: Any = ".*",
    var_name_to_vocab_info: Any = None,
    var_name_to_prev_var_name: Any = None,
) -> None:
    """Starts variables at their saved values. A pattern picks among the trainable ones, and a list among all."""
    vocabularies, old_names = var_name_to_vocab_info or {}, var_name_to_prev_var_name or {}
    if isinstance(vars_to_warm_start, str | None):
        chosen = graphs.get_collection(GraphKeys.TRAINABLE_VARIABLES, vars_to_warm_start)
    elif isinstance(vars_to_warm_start, list):
        chosen = [x for item in vars_to_warm_start for x in (global_variables(item) if type(item) is str else [item])]
    else:
        raise ValueError(f"vars_to_warm_start must be a pattern, a list or None, not {vars_to_warm_start!r}")
    source, named = _Source(ckpt_to_initialize_from), _by_name(chosen)
    if unused := sorted({*vocabularies, *old_names} - named.keys()):
        raise ValueError(f"These names are of no variable that is warm-started: {unused}")
    for name, variables in named.items():
        if name in vocabularies:
            _start_by_vocabulary(source, old_names.get(name, name), variables, vocabularies[name])
        elif vars_to_warm_start is not None:
            source.start(old_names.get(name, name), variables)
