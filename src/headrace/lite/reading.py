"""Turns a model's subgraphs into traced functions of TensorFlow ops."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.api.variables import Variable
from headrace.core import context, dtypes, nest, shapes
from headrace.core.registry import raw
from headrace.core.shapes import Shape, TensorShape
from headrace.core.specs import TensorSpec
from headrace.core.tensor import wrap
from headrace.function.branches import as_condition, cond
from headrace.function.loops import trace_loop
from headrace.function.polymorphic import ConcreteFunction, function
from headrace.lite import codec, custom, integers, recurrent, schema  # noqa: F401
from headrace.lite.kernels import KERNELS, TYPED, constant, value_of
from headrace.lite.model import Model, Operator, Subgraph, Tensor, present
from headrace.ops.declare import X

_MAX_DEPTH = 32  # of subgraphs within subgraphs
_MAX_ELEMENTS = 2**31, 2**24  # of a tensor of numbers, and of one of strings
_MAX_REPEATS = 1000  # how many times over one trace may apply the model's operators


class NodeError(RuntimeError):
    """An operator cannot be applied to its inputs."""


@dataclass(eq=False)
class _Resource:
    """A variable or a table. Its handle is known while tracing, so loops and branches need not carry it."""

    held: Any = None


class _Widen(Exception):
    """A loop's values change shape, so it must be traced again."""


def _check_size(tensor: Tensor, dims: Shape) -> None:
    if (shapes.product(dims) or 0) >= _MAX_ELEMENTS[tensor.dtype is dtypes.string]:
        raise ValueError(f"the tensor {tensor.name!r} of shape {dims} has too many elements")


def zeros(tensor: Tensor, shape: Sequence[int]) -> Any:
    """An array of `tensor`'s type that stands for zeros."""
    _check_size(tensor, tuple(shape))
    if tensor.dtype is dtypes.string:
        return np.full(shape, b"", object)
    array = np.zeros(shape, tensor.dtype.numpy)
    if tensor.is_variable and tensor.quantization and tensor.quantization.zero_point:
        array[...] = np.clip(tensor.quantization.zero_point, tensor.dtype.min, tensor.dtype.max)
    return array


def _variable(array: Any) -> Any:
    with context.eager_mode():
        return Variable(wrap(array), trainable=False, shape=TensorShape(None))


def _refined(x: X, dims: Shape) -> X:
    """`x`, with the file's word for its shape where tracing knows nothing."""
    if getattr(x, "_dims", ()) is None and dims:
        x._dims = (None,) * len(dims)
    return x


def lacking(model: Model) -> list[str]:
    """The names of the model's operators that cannot be run."""
    from headrace.saving.importing import implements

    def runs(operator: Operator) -> bool:
        name = operator.name
        if operator.custom is None:
            return name in KERNELS or name in _SPECIAL
        return implements(name.removeprefix(custom.FLEX)) if name.startswith(custom.FLEX) else name in custom.CUSTOM

    return sorted({operator.name for operator in model.operators() if not runs(operator)})


class Program:
    """A model with its state: the variables and tables that all of its traces share."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.states: dict[Tensor, Any] = {}  # the variables behind tensors that fused operators update
        self._resources: dict[Any, _Resource] = {}
        self._initialised: set[int] = set()
        self._depth = self._budget = 0

    def state(self, tensor: Tensor) -> Any:
        if tensor not in self.states:
            self.states[tensor] = _variable(zeros(tensor, tensor.shape))
        return self.states[tensor]

    def trace(
        self, subgraph: Subgraph, dims: Sequence[Shape], results: Callable[[dict[Tensor, X]], Any], names: Any = None
    ) -> ConcreteFunction:
        """A function of the subgraph's inputs that gives `results(values)`."""
        if missing := lacking(self.model):
            raise RuntimeError(f"Encountered unresolved ops, which headrace does not implement: {', '.join(missing)}")
        self._depth, self._budget = 0, _MAX_REPEATS * sum(len(each.operators) + 1 for each in self.model.subgraphs)
        names = names or [None] * len(dims)
        specs = [TensorSpec(shape, x.dtype, name) for x, shape, name in zip(subgraph.inputs, dims, names)]

        def tflite_model(*inputs: X) -> Any:
            return results(self._run(subgraph, inputs))

        with context.eager_mode(), np.errstate(all="ignore"):
            return function(tflite_model, autograph=False).get_concrete_function(*specs)

    def _run(self, subgraph: Subgraph, inputs: Sequence[X]) -> dict[Tensor, X]:
        self._budget -= len(subgraph.operators) + 1
        if self._depth >= _MAX_DEPTH or self._budget < 0:
            raise ValueError(f"subgraphs call each other over {_MAX_DEPTH} deep, or over {_MAX_REPEATS} times")
        values = dict(zip(subgraph.inputs, inputs, strict=True))
        self._depth += 1
        try:
            for number, operator in enumerate(subgraph.operators):
                try:
                    self._apply(operator, values)
                except (NodeError, _Widen):
                    raise
                except Exception as error:  # a damaged operator can upset its kernel in any way
                    problem = str(error).partition("\n")[0] or type(error).__name__
                    raise NodeError(f"Node number {number} ({operator.name}) failed to prepare: {problem}") from error
        finally:
            self._depth -= 1
        return values | {y: self._value(y, values) for y in subgraph.outputs}

    def _value(self, tensor: Tensor | None, values: dict[Tensor, X]) -> X:
        if tensor is None or tensor in values:
            return tensor and values[tensor]
        if tensor.is_variable:
            variable = self.state(tensor)
            return raw.EnsureShape(variable.read_value(), shape=variable.handle._value.array.shape)
        if tensor.data is None and 0 not in tensor.shape:
            raise NodeError(f"The tensor {tensor.name!r} is used before it has a value")
        return constant(zeros(tensor, tensor.shape) if tensor.data is None else tensor.data)

    def _apply(self, operator: Operator, values: dict[Tensor, X]) -> None:
        name, options = operator.name, operator.options
        inputs = [self._value(x, values) for x in operator.inputs]
        if operator.custom is not None and name.startswith(custom.FLEX):
            results = custom.flex(inputs, operator.custom)
        elif operator.custom is not None:
            results = integers.run(operator, inputs, custom.CUSTOM[name], {"options": operator.custom})
        elif name in _SPECIAL:
            results = _SPECIAL[name](self, operator, *inputs)
        else:
            typed = {"dtype": operator.outputs[-1].dtype} if name in TYPED else {}
            results = integers.run(operator, inputs, KERNELS[name], options | typed)
        results = nest.flatten(results)
        states = [x for x in present(operator.inputs) if x.is_variable]
        for tensor, y in zip(states, results[len(operator.outputs) :]):
            self.state(tensor).assign(integers.quantized(y, tensor))
        for tensor, y in zip(operator.outputs, results[: len(operator.outputs)], strict=True):
            if type(y) is not _Resource:
                y = _refined(integers.quantized(y, tensor), tensor.dims)
                _check_size(tensor, y._dims)
                if y.dtype is not tensor.dtype:
                    raise TypeError(f"it gives {y.dtype.name}, but {tensor.name!r} is {tensor.dtype.name}")
            values[tensor] = y

    def _call(self, index: int, inputs: Sequence[X]) -> list[X]:
        if not 0 <= index < len(self.model.subgraphs):
            raise ValueError(f"there is no subgraph {index}")
        subgraph = self.model.subgraphs[index]
        values = self._run(subgraph, inputs)
        return [values[y] for y in subgraph.outputs]

    def _composite(self, operator: Operator, *inputs: X) -> list[X]:
        return self._call(operator.options["body"], inputs)

    def _branch(self, operator: Operator, choice: X, *inputs: X) -> list[X]:
        first, second = operator.options["then_branch"], operator.options["else_branch"]
        return cond(as_condition(choice), lambda: self._call(first, inputs), lambda: self._call(second, inputs))

    def _loop(self, operator: Operator, *inputs: X) -> list[X]:
        """Carries only the values that change, and keeps each size for as long as the body does."""
        body = self.model.subgraphs[operator.options["body"]]
        pairs = enumerate(zip(inputs, body.inputs, body.outputs, strict=True))
        carried = [at for at, (x, before, after) in pairs if before is not after and type(x) is not _Resource]
        kept = [inputs[at]._dims for at in carried]

        def merged(values: Sequence[X]) -> list[X]:
            changed = dict(zip(carried, values))
            return [changed.get(at, x) for at, x in enumerate(inputs)]

        def holds(values: list[X]) -> X:
            return self._call(operator.options["cond"], merged(values))[0]

        def step(values: list[X]) -> list[X]:
            results = self._call(operator.options["body"], merged(values))
            following = [results[at] for at in carried]
            if (wider := [shapes.common(dims, y._dims) for dims, y in zip(kept, following)]) != kept:
                kept[:] = wider
                raise _Widen
            return following

        while True:
            try:
                return merged(trace_loop(holds, step, [inputs[at] for at in carried], list(map(TensorShape, kept))))
            except _Widen:
                continue

    def _call_once(self, operator: Operator) -> list[X]:
        if (index := operator.options["body"]) not in self._initialised:
            with context.eager_mode():
                self._call(index, [])
            self._initialised.add(index)
        return []

    def _handle(self, operator: Operator) -> _Resource:
        resource = self._resources.setdefault(tuple(operator.options.values()), _Resource())
        if operator.name == "HASHTABLE" and resource.held is None:
            with context.eager_mode():
                types = {name: operator.options[name] for name in ("key_dtype", "value_dtype")}
                resource.held = raw.AnonymousHashTable(**types)
        return resource

    def _read(self, operator: Operator, resource: _Resource) -> X:
        (tensor,) = operator.outputs
        resource.held = resource.held if resource.held is not None else _variable(zeros(tensor, tensor.shape))
        value = resource.held.read_value()
        value._dims = value._dims or tensor.dims or (None if resource.held.handle._value.array.ndim else ())
        return value

    def _assign(self, operator: Operator, resource: _Resource, value: X) -> list[X]:
        tensor = operator.inputs[1]
        resource.held = resource.held if resource.held is not None else _variable(zeros(tensor, tensor.shape))
        resource.held.assign(value)
        return []

    def _convert(self, operator: Operator, x: X) -> X:
        if (y := integers.rescaled(operator, x)) is not None:
            return y
        x = integers.dequantized(x, operator.inputs[0])
        wanted = operator.outputs[0].dtype if operator.outputs[0].dtype.is_floating else dtypes.float32
        value = value_of(x)
        return raw.Cast(x, DstT=wanted) if value is None else constant(value.astype(wanted.numpy, copy=False))


def _on_table(op_name: str, program: Program, operator: Operator, table: _Resource, *inputs: X) -> Any:
    if op_name == "LookupTableFindV2":
        return raw.LookupTableFindV2(table.held, inputs[0], raw.Reshape(inputs[1], []))
    result = getattr(raw, op_name)(table.held, *inputs)
    return raw.Reshape(result, [1]) if operator.outputs else []


_SPECIAL: dict[str, Callable[..., Any]] = {
    "ASSIGN_VARIABLE": Program._assign,
    "CALL_ONCE": Program._call_once,
    "DEQUANTIZE": Program._convert,
    "HASHTABLE": Program._handle,
    "HASHTABLE_FIND": functools.partial(_on_table, "LookupTableFindV2"),
    "HASHTABLE_IMPORT": functools.partial(_on_table, "LookupTableImportV2"),
    "HASHTABLE_SIZE": functools.partial(_on_table, "LookupTableSizeV2"),
    "IF": Program._branch,
    "QUANTIZE": Program._convert,
    "READ_VARIABLE": Program._read,
    "VAR_HANDLE": Program._handle,
    "WHILE": Program._loop,
    schema.COMPOSITE: Program._composite,
}


def concrete_function(data: bytes, signature: str | None = None, *, resizable: bool = False) -> ConcreteFunction:
    """The model in a file's bytes as a function from its inputs, in the file's order, to a dict of its outputs.

    Inputs and outputs take their names from the signature: by default the first, or without one the tensors' own.
    The inputs have the file's shapes; with `resizable`, the sizes that it leaves open are None.
    """
    model = codec.decode(data)
    if signature is not None and signature not in model.signatures:
        raise ValueError(f"The model has no signature {signature!r}, only {list(model.signatures)}")
    named = model.signatures.get(signature or next(iter(model.signatures), ""))
    subgraph = model.subgraphs[named.subgraph if named else 0]
    names = [x.name for x in subgraph.inputs]
    outputs = {y.name: y for y in subgraph.outputs}
    if named:
        outputs = {name: subgraph.outputs[at] for name, at in named.outputs.items()}
        for name, at in named.inputs.items():
            names[at] = name
    elif len(outputs) < len(subgraph.outputs):
        outputs = {f"output_{at}": y for at, y in enumerate(subgraph.outputs)}
    dims = [x.dims if resizable else x.shape for x in subgraph.inputs]
    return Program(model).trace(subgraph, dims, lambda values: {name: values[y] for name, y in outputs.items()}, names)
