"""The public names of functions and classes, under which Keras 2 saves them."""

import functools
import importlib
import inspect
from typing import Any

from headrace.compat import manifest, namespace

# Where a function has several names, the first namespace here that has it gives the usual one.
_PREFERRED = ("__operators__", "math", "", "nn", "linalg")
# TensorFlow's usual names for these, which become the names of Keras 2's layers.
_USUAL = {
    "math.softmax": "nn.softmax",
    "math.log_softmax": "nn.log_softmax",
    "matmul": "linalg.matmul",
    **{name: f"compat.v1.{name}" for name in ("gather", "norm", "shape", "size", "squeeze", "transpose")},
}
_exported: dict[tuple[str, str], Any] = {}


class api_export:
    """A decorator with which a library names its own functions and classes."""

    def __init__(self, *names: str, api_name: str = "tensorflow", v1: Any = None, **options: Any) -> None:
        self._names, self._api_name, self._old_names = names, api_name, tuple(names if v1 is None else v1)

    def __call__(self, target: Any) -> Any:
        prefix = "_keras_api_names" if self._api_name == "keras" else "_tf_api_names"
        setattr(target, prefix, self._names)
        setattr(target, f"{prefix}_v1", self._old_names)
        for name in (*self._names, *(f"compat.v1.{name}" for name in self._old_names)):
            _exported[self._api_name, name] = target
        return target

    def export_constant(self, module_name: str, name: str) -> None:
        """Only a build of the library's own namespace would read this."""


tf_export = api_export
keras_export = functools.partial(api_export, api_name="keras")


def get_symbol_from_name(name: str) -> Any:
    """What a name such as "math.add" stands for, or None. Only exported names are looked up."""
    if found := _exported.get(("keras", name)) or _exported.get(("tensorflow", name)):
        return found
    space, _, last = name.rpartition(".")
    is_listed = last in namespace.definitions(space) or (space == "raw_ops" and last[:1].isupper())
    if not is_listed or name.startswith(("python.", "__internal__.")):
        return None
    return getattr(importlib.import_module(f"{namespace.ROOT}.{space}".rstrip(".")), last, None)


@functools.cache
def _paths_by_name() -> dict[str, list[str]]:
    """The public paths that might lead to a function with this name, best first."""
    others = sorted(manifest.TABLES.keys() - set(_PREFERRED), key=lambda space: (space.startswith("compat"), space))
    found: dict[str, list[str]] = {}
    for space in (*_PREFERRED, *(space for space in others if not space.startswith(("python", "__", "core")))):
        for name, (_, own_name) in namespace.definitions(space).items():
            for key in {name, own_name}:
                found.setdefault(key, []).append(f"{space}.{name}".lstrip("."))
    return found


def get_canonical_name_for_symbol(
    symbol: Any, api_name: str = "tensorflow", add_prefix_to_v1_names: bool = False
) -> str | None:
    """The usual public name of a function or class, or None."""
    prefix, own = "_keras_api_names" if api_name == "keras" else "_tf_api_names", getattr(symbol, "__dict__", {})
    if names := own.get(prefix):
        return names[0]
    if names := own.get(f"{prefix}_v1"):
        return f"compat.v1.{names[0]}" if add_prefix_to_v1_names else names[0]
    if api_name == "keras" or not (inspect.isclass(symbol) or inspect.isfunction(symbol)):
        return None
    handed_out_as = f"{symbol.__module__}.{symbol.__qualname__}".removeprefix(f"{namespace.ROOT}.")
    known = _paths_by_name()
    paths = [*known.get(symbol.__qualname__, ()), *known.get(symbol.__name__, ()), handed_out_as]
    path = next((path for path in paths if get_symbol_from_name(path) is symbol), None)
    return _USUAL.get(path or "", path)
