"""Builds the `tensorflow` package from the manifest. Nothing is imported until a name is used."""

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any

from headrace.compat import absent, manifest
from headrace.compat.manifest import private, v1_shared

ROOT = "tensorflow"
ALIAS_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_alias")
_PLUGINS = "tensorflow-plugins"  # in site-packages; its libraries load with the package
_V1 = "compat.v1"
_NAMESPACES = [*manifest.TABLES, *(f"{_V1}.{name}" for name in (*v1_shared.SHARED_EXCEPT, *v1_shared.ALIASES) if name)]
PACKAGES = {".".join(name.split(".")[:depth]) for name in _NAMESPACES for depth in range(name.count(".") + 2)}
# Paths that lead to another namespace, as `tensorflow.compat.v2.nn` does to `tensorflow.nn`.
LINKS = {"compat.v2": "", "compat.v1.compat": "compat", "compat.v1.raw_ops": "raw_ops", "python.keras": "keras"}
# Modules whose functions take no tensors, or take any object, and are handed out as they are.
_NOT_OPS = tuple(
    f"headrace.{module}"
    for module in """compat. core. data. distribute. formats. function.autograph function.polymorphic runtime. saving.
        api.config api.scopes v1.graphs v1.logs v1.programs v1.sessions""".split()
)

Definitions = dict[str, tuple[str, str]]


def definitions(namespace: str) -> Definitions:
    """For each name of a namespace such as "nn", its module and its name there."""
    found = _without_aliases(namespace)
    for source, names in v1_shared.ALIASES.get(_within_v1(namespace), {}).items():  # type: ignore[arg-type]
        table = _without_aliases(source)
        found |= {parts[0]: table[parts[-1]] for parts in (x.split("=") for x in names.split()) if parts[-1] in table}
    return found


def _within_v1(namespace: str) -> str | None:
    return namespace[len(_V1) + 1 :] if f"{namespace}.".startswith(f"{_V1}.") else None


def _without_aliases(namespace: str) -> Definitions:
    shared = _within_v1(namespace)
    if shared is None or shared not in v1_shared.SHARED_EXCEPT:
        return _listed(namespace)
    left_out = v1_shared.SHARED_EXCEPT[shared].split()
    found = {name: definition for name, definition in _listed(shared).items() if name not in left_out}
    adapted = {name: path for name in found if (path := _child(shared, name)) in v1_shared.OLD_PARAMETERS}
    return (
        found | {name: ("headrace.compat.old_arguments", path) for name, path in adapted.items()} | _listed(namespace)
    )


def _linked(path: str) -> str | None:
    """The full name of the module that a path stands for, if it goes through a link."""
    for link, target in LINKS.items():
        if f"{path}.".startswith(f"{link}.") and path not in private.BORROWED:
            return f"{ROOT}.{target}".rstrip(".") + path[len(link) :]
    return None


def _listed(namespace: str) -> Definitions:
    entries = [
        (module, entry.split("=")) for module, names in manifest.TABLES.get(namespace, ()) for entry in names.split()
    ]
    return {parts[0]: (f"headrace.{module}", parts[-1]) for module, parts in entries}


@functools.cache
def _dispatching_paths() -> dict[tuple[str, str], str]:
    """The public name of each definition that also takes composite tensors."""
    paths = {path: path.rpartition(".") for path in importlib.import_module("headrace.api.dispatch").RAGGED}
    tables = {namespace: definitions(namespace) for namespace in {parts[0] for parts in paths.values()}}
    return {tables[namespace][name]: path for path, (namespace, _, name) in paths.items() if name in tables[namespace]}


def _public(value: Any, definition: tuple[str, str], path: str) -> Any:
    """What the namespace hands out for a definition."""
    if not isinstance(value, types.FunctionType) or hasattr(value, "_dispatcher"):
        return value
    dispatch = importlib.import_module("headrace.api.dispatch")
    if definition[0].startswith(_NOT_OPS) and not path.endswith("convert_to_tensor") and "__operators__" not in path:
        return dispatch.wrappers.get(value, value)
    return dispatch.dispatching(value, _dispatching_paths().get(definition, path))


def _keras_modules() -> dict[str, str]:
    """The namespaces that are Keras's own modules: Keras 3's, or tf-keras's if the environment asks for that."""
    is_legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
    return manifest.KERAS_2 if is_legacy else manifest.KERAS


def _keras_module(path: str) -> str | None:
    """The name of Keras's module that a path stands for, if any."""
    for start, module in _keras_modules().items():
        if f"{path}.".startswith(f"{start}."):
            return module + path[len(start) :]
    return None


def _child(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


def _why_missing(namespace: str, name: str) -> str:
    path = _child(namespace, name)
    if path in manifest.KERAS_2:
        return "is part of Keras 2: install tf-keras and set TF_USE_LEGACY_KERAS=1"
    if path.removeprefix(f"{_V1}.") in ("contrib", "estimator"):
        return "was removed from TensorFlow before version 2.21"
    if not name.startswith("_") and (
        f"{_V1}.{path}" in PACKAGES or name in definitions(f"{_V1}.{namespace}".strip("."))
    ):
        return f"is not part of TensorFlow 2: use tf.{_V1}.{path}"
    return "is not implemented in headrace, or is not part of TensorFlow 2.21"


class _Namespace:
    """Gives a module its `__getattr__` and `__dir__`."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module, self._name = module, module.__name__[len(ROOT) + 1 :]
        self._definitions = definitions(self._name)
        vars(module).update(__getattr__=self._find, __dir__=self._names)

    def _find(self, name: str) -> Any:
        path = _child(self._name, name)
        if name in self._definitions:
            module, own_name = self._definitions[name]
            if not name.startswith("__"):
                importlib.import_module("headrace.api")
            value = _public(getattr(importlib.import_module(module), own_name), (module, own_name), path)
        elif path in PACKAGES or path in _keras_modules() or path in LINKS:
            value = importlib.import_module(f"{ROOT}.{path}")
        elif name == "__all__":
            value = [found for found in self._names() if not found.startswith("_")]
        elif self._name == "raw_ops" and name in self._names():
            value = _public(importlib.import_module("headrace.api.raw_ops").raw_op(name), ("headrace.api", name), path)
        elif name.startswith("__") or (value := self._borrowed(name)) is None:
            raise AttributeError(f"tf.{path} {_why_missing(self._name, name)}")
        setattr(self._module, name, value)
        return value

    def _borrowed(self, name: str) -> Any:
        for source in private.BORROWED.get(self._name, "").split():
            module = importlib.import_module(source if source.startswith("headrace.") else f"{ROOT}.{source}")
            if (value := getattr(module, name, None)) is not None:
                return value
        return absent.stand_in(name) if name in private.STAND_INS.get(self._name, "").split() else None

    def _names(self) -> list[str]:
        if self._name == "raw_ops":
            importlib.import_module("headrace.api")
            return sorted(importlib.import_module("headrace.ops").load_all())
        children = [path.rpartition(".") for path in (*PACKAGES, *_keras_modules(), *LINKS) if path]
        return sorted({*self._definitions, *(name for parent, _, name in children if parent == self._name)})


class _Finder:
    """Serves `import tensorflow.x.y`."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        root, _, name = fullname.partition(".")
        if root != ROOT or not (name in PACKAGES or _keras_module(name) or _linked(name)):
            return None
        return importlib.machinery.ModuleSpec(fullname, self, origin="headrace", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """The default module serves."""

    def exec_module(self, module: types.ModuleType) -> None:
        name = module.__name__
        path = name[len(ROOT) + 1 :]
        if not (target := _linked(path) or _keras_module(path)):
            _Namespace(module)
            return
        try:
            sys.modules[name] = importlib.import_module(target) if _linked(path) else _from_keras(target)
        except ModuleNotFoundError as error:
            if not f"{target}.".startswith(f"{error.name}.") or "." not in str(error.name):
                raise
            raise ModuleNotFoundError(f"No module named {name!r}", name=name) from None


def _from_keras(target: str) -> Any:
    """One of Keras's modules, some of which are only attributes of their parents."""
    if target.startswith("tf_keras.") and importlib.util.find_spec("tf_keras") is None:
        raise ImportError("TF_USE_LEGACY_KERAS asks for Keras 2, which is not installed: pip install tf-keras")
    parent, _, last = target.rpartition(".")
    return getattr(__import__(parent, fromlist=[last]), last, None) or importlib.import_module(target)


def install(package: types.ModuleType) -> None:
    """Makes the alias package the root of the namespace."""
    sys.meta_path.insert(0, _Finder())
    _Namespace(package)
    package.__headrace__ = True  # type: ignore[attr-defined]
    for folder in filter(os.path.isdir, [os.path.join(path, _PLUGINS) for path in sys.path if "-packages" in path]):
        importlib.import_module("headrace.capi.libraries").load_plugins(folder)


def claim() -> types.ModuleType:
    """The `tensorflow` module, which is headrace from now on in this process and its children."""
    loaded = sys.modules.get(ROOT)
    if loaded is not None and "__headrace__" not in vars(loaded):
        raise ImportError(
            "Google's TensorFlow is already loaded; import tf from headrace first, or start with `headrace run`"
        )
    if ALIAS_FOLDER not in sys.path[:1]:
        sys.path.insert(0, ALIAS_FOLDER)  # multiprocessing hands sys.path on
    return importlib.import_module(ROOT)
