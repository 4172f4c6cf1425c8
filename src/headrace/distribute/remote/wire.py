"""Messages between tasks: a JSON tree, followed by the bytes of its arrays. Only the kinds listed here can travel."""

import contextlib
import importlib
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core import context, dtypes
from headrace.core.device_array import on_host
from headrace.core.graph import Graph, Subgraph
from headrace.core.registry import OPS, OpDef
from headrace.core.specs import TypeSpec
from headrace.core.storage import VariableStorage
from headrace.core.tensor import Handle
from headrace.formats import schemas, tensors
from headrace.ops import load_all, lookup, random
from headrace.runtime.variants import OptionalValue, TensorList
from headrace.saving import structures

_ONLY_FOR_TRACING = ("_gradient", "_outside", "_first_value")
_MORE_OPS = ("headrace.api", "headrace.data.ops", "headrace.function")


class CannotTravel(ValueError):
    """A value, such as a Python function, that exists only in this process."""


class Reference(Handle):
    """Something that the task at `address` keeps under `key`. `form` is a variable's dtype and shape."""

    def __init__(self, address: str, key: str, form: Any = None) -> None:
        self.address, self.key, self.form = address, key, form

    def contents(self) -> Any:
        return self.form


def _op_def(name: str) -> OpDef:
    if name not in OPS:
        for module in _MORE_OPS:
            importlib.import_module(module)
        if name not in load_all():
            raise NotImplementedError(f"This task does not have the op {name}")
    return OPS[name]


def outline(name: str, operations: Iterable[Any], inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """Some ops as plain data, with tensors as numbers."""
    numbers, steps = {id(x): number for number, x in enumerate(inputs)}, []
    count = len(inputs)
    for op in operations:
        attrs = {key: None if key in _ONLY_FOR_TRACING else value for key, value in op.attrs.items()}
        sources = [numbers[id(x)] for x in op.inputs]
        steps.append([op.type, op.name, sources, attrs, list(map(_form, op.outputs)), op.device, op.site])
        numbers.update({id(y): count + index for index, y in enumerate(op.outputs)})
        count += len(op.outputs)
    return [name, list(map(_form, inputs)), steps, [numbers[id(y)] for y in outputs]]


def _form(tensor: Any) -> Any:
    return tensor.dtype, tensor._dims, tensor._contents


def function_from(name: str, inputs: Any, steps: Any, outputs: Any) -> Subgraph:
    """The function that an outline describes."""
    graph = Graph(name or "step")
    with context.overridden(name_scope=""):
        made = [graph.placeholder(dtype, dims, None, contents) for dtype, dims, contents in inputs]
        for kind, op_name, sources, attrs, results, device, site in steps:
            op = graph.add(_op_def(kind), [made[number] for number in sources], attrs, f"{op_name}/")
            op.device, op.site = device, site
            made += [op.add_output(*form) for form in results]
    return Subgraph(graph, made[: len(inputs)], [made[number] for number in outputs])


class _Writer:
    def __init__(self, keep: Callable[[Any], Reference] | None) -> None:
        self._keep, self._size = keep, 0
        self.blocks: list[Any] = []

    def _block(self, data: Any) -> list[int]:
        self.blocks.append(data)
        self._size += len(data)
        return [self._size - len(data), len(data)]

    def _tagged(self, tag: str, *parts: Any) -> list[Any]:
        return [tag, *map(self.tree, parts)]

    def tree(self, value: Any) -> Any:
        if value is None or (isinstance(value, bool | int | float | str) and not isinstance(value, np.generic)):
            return value
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value, order="C")
            if array.dtype.hasobject:
                return ["strings", *self._block(tensors.array_to_proto(array).SerializeToString())]
            block = self._block(array.reshape(-1).view(np.uint8).data)
            return ["array", *block, dtypes.FROM_NUMPY[array.dtype].name, self.tree(array.shape)]
        if isinstance(value, list | tuple):
            return self._tagged("list" if isinstance(value, list) else "tuple", *value)
        if isinstance(value, dict):
            return self._tagged("dict", *value.items())
        if isinstance(value, dtypes.DType | np.dtype):
            return ["dtype" if isinstance(value, dtypes.DType) else "numpy", dtypes.as_dtype(value).name]
        if isinstance(value, bytes):
            return ["bytes", *self._block(value)]
        if isinstance(value, TypeSpec):
            with contextlib.suppress(TypeError):
                return ["spec", *self._block(schemas.StructuredValue(**structures.encode(value)).SerializeToString())]
        if isinstance(value, Subgraph):
            return self._tagged("function", *outline(value.name, value.operations, value.inputs, value.outputs))
        return self._handle(value)

    def _handle(self, value: Any) -> list[Any]:
        if isinstance(value, Reference):
            return self._tagged("reference", value.address, value.key, value.form)
        if isinstance(value, Kept):
            return self._kept(value.value)
        if type(value) is OptionalValue:
            return self._tagged("optional", value.present, value.values)
        if type(value) is TensorList:
            return self._tagged("tensors", value.dtype, value.element_shape, value._all())
        if self._keep is not None and isinstance(value, Handle):
            return self._kept(value)
        if value is random._unseeded._value:
            return ["unseeded"]
        if type(value) is VariableStorage:
            return self._tagged("variable", value.dtype, value.declared, on_host(value.array))
        if type(value) is lookup.StaticTable and value.filled:
            return self._tagged("table", value.key_dtype, value.value_dtype, *value.export())
        if getattr(value, "recipe", None):
            return self._tagged("dataset", *value.recipe)
        what = "Python code, as in py_function or from_generator," if callable(value) else f"A {type(value).__name__}"
        raise CannotTravel(f"{what} cannot be sent to another task")

    def _kept(self, value: Any) -> list[Any]:
        assert self._keep is not None
        made = self._keep(value)
        return self._tagged("new", made.address, made.key, made.form)


class Kept:
    """In a reply, a value that stays on the server. The caller gets a Reference, and owns it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def encode(value: Any, keep: Callable[[Any], Reference] | None = None) -> bytes:
    """A server passes `keep`, and answers with references to its resources. Otherwise they are copied."""
    writer = _Writer(keep)
    tree = json.dumps(writer.tree(value), separators=(",", ":")).encode()
    return b"".join([len(tree).to_bytes(8, "little"), tree, *writer.blocks])


def can_travel(value: Any) -> bool:
    try:
        _Writer(None).tree(value)
    except CannotTravel:
        return False
    return True


def _table(key_dtype: Any, value_dtype: Any, keys: Any, values: Any) -> Any:
    table = lookup.StaticTable(key_dtype, value_dtype)
    table.replace(keys, values)
    return table


def _dataset(name: str, args: Any, attrs: Any) -> Any:
    if "Dataset" not in name:
        raise ValueError(f"{name} does not make a dataset")
    return _op_def(name).body(*args, **attrs)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "dtype": dtypes.as_dtype,
    "numpy": lambda name: dtypes.as_dtype(name).numpy,
    "function": function_from,
    "optional": OptionalValue,
    "tensors": TensorList,
    "unseeded": lambda: random._unseeded._value,
    "variable": VariableStorage,
    "table": _table,
    "dataset": _dataset,
}


def decode(message: bytes, **builders: Callable[..., Any]) -> Any:
    """`builders` make what the tags "reference" and "new" stand for. Raises ValueError for a damaged message."""
    end = 8 + int.from_bytes(message[:8], "little")
    blocks = memoryview(message)[end:]

    def block(start: int, length: int) -> bytes:
        return bytes(blocks[start : start + length])

    def array(start: int, length: int, dtype: str, shape: Any) -> Any:
        return np.frombuffer(blocks[start : start + length], dtypes.as_dtype(dtype).numpy).reshape(shape).copy()

    builders |= _BUILDERS | {
        "bytes": block,
        "array": array,
        "strings": lambda *span: tensors.make_ndarray(schemas.TensorProto.FromString(block(*span))),
        "spec": lambda *span: structures.decode(schemas.StructuredValue.FromString(block(*span))),
    }

    def built(tree: Any) -> Any:
        return builders[tree[0]](*map(built, tree[1:])) if type(tree) is list else tree

    try:
        return built(json.loads(message[8:end]))
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"The message is damaged: {error!r:.200}") from None
