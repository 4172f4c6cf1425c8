"""Turns traced functions into subgraphs of builtins, with constants folded and lists made dense."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, graph, nest, shapes
from headrace.core.errors import Fault, OpError
from headrace.core.graph import FuncGraph, Operation
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.storage import VariableStorage
from headrace.core.tensor import wrap
from headrace.formats import graphs, schemas
from headrace.lite import custom, expansions, flatbuffer, limits, schema
from headrace.lite.curves import Curve, curve_of
from headrace.lite.model import Operator, Subgraph, Tensor
from headrace.lite.rules import BUILTIN, RULES, Unsupported, constant_shape
from headrace.lite.sizes import Sizes, checked_int32, whole_quotient
from headrace.ops.dispatch import values_of
from headrace.ops.lookup import StaticTable
from headrace.runtime.bodies import run_on_host
from headrace.runtime.executor import _maybe_written

_BUILTIN_FOR = {op_name: name for name, op_name in schema.SAME_AS.items()}
_IGNORED = frozenset({"Assert", "NoOp", "PrintV2"})
_MAX_GROWTH = 2**16  # elements that folding an op may add to the file
_SHOWN = 4096  # the most elements of a constant that a rule sees the value of
_NARROW = ("bool", "int8", "uint8", "int16", "uint16")  # computed in int32 where a builtin does not take them
_INT32_INDICES = frozenset(
    """BATCH_TO_SPACE_ND CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SCATTER_ND SEGMENT_SUM
    SPACE_TO_BATCH_ND SUM TRANSPOSE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM""".split()
)


class Unconverted(NamedTuple):
    """An op that has no form in builtins, and why."""

    op: Operation
    layer: str
    reason: str


@dataclass(eq=False)
class _Unwritten:
    """A list whose items have no shape yet."""

    count: Tensor


def _stored(dtype: Any) -> Any:
    """Runtimes compute in float32, so 16-bit floats become that."""
    return dtypes.float32 if dtype in dtypes.HALVES else dtype


def _constant(array: Any, name: str) -> Tensor:
    return Tensor.constant(array.astype(_stored(dtypes.FROM_NUMPY[array.dtype]).numpy, copy=False), name)


class Lowering:
    """What the subgraphs of one model share. Options that name a subgraph hold the object until `numbered`."""

    def __init__(self, functions: Sequence[Any]) -> None:
        self.unconverted: dict[Operator, Unconverted] = {}
        self.resources: dict[Any, int] = {}  # the variables and tables that the model keeps, by number
        self.is_trial = False  # whether a loop's body is being converted only for its shapes, without its updates
        self.written = {
            x.op.attrs["_outside"]._value
            for function in functions
            for x in _maybe_written(function.subgraph)
            if x.dtype is dtypes.resource and "_outside" in x.op.attrs
        }

    def subgraph(self, function: Any, name: str) -> Subgraph:
        """The subgraph for a concrete function. Its tensors have the function's own names and types."""
        builder = _Builder(self, name)
        params = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
        builder.subgraph.inputs = [Tensor(x.op.name, x.dtype, x._dims) for x in params]
        captured = [x._value for x in function.captured_inputs]
        inputs = [builder.cast(x, _stored(x.dtype)) for x in builder.subgraph.inputs]
        inputs += [_constant(x, "constant") if isinstance(x, np.ndarray) else x for x in captured]
        results = builder.inline(function.subgraph, inputs)
        builder.finish([builder.cast(y, like.dtype) for y, like in zip(results, function.outputs)])
        return builder.subgraph

    def initializer(self) -> Subgraph | None:
        """The subgraph that gives the variables and tables their contents."""
        builder = _Builder(self, "initializer")
        for resource in self.resources:
            is_table = isinstance(resource, StaticTable)
            arrays = resource.export() if is_table else [resource.read()]
            inputs = [builder.handle(resource), *[_constant(array, "initial_value") for array in arrays]]
            builder.add(Operator("HASHTABLE_IMPORT" if is_table else "ASSIGN_VARIABLE", inputs, [], has_effects=True))
        return builder.subgraph if self.resources else None


class _Builder:
    """Adds operators to one subgraph. A value is a Tensor, a variable's storage, a table or an unwritten list."""

    def __init__(self, lowering: Lowering, name: str) -> None:
        self.lowering, self.subgraph = lowering, Subgraph(name)
        self._handles: dict[Any, Tensor] = {}
        self._curves: dict[Tensor, Curve] = {}
        self._sizes = Sizes()
        self._last_item: dict[Tensor, Tensor] = {}  # of a list
        self._layer, self._in_rule = name, False  # the name of the program's op that is being converted

    def add(self, operator: Operator) -> list[Tensor]:
        self.subgraph.operators.append(operator)
        self._sizes.note(operator)
        return operator.outputs

    def _like(self, tensors: Sequence[Any]) -> list[Tensor]:
        return [Tensor(self._layer, _stored(y.dtype), y._dims) for y in tensors]

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        if x.dtype is dtype or dtype is dtypes.variant:
            return x
        if x.data is not None:
            return Tensor.constant(x.data.astype(dtype.numpy), x.name)
        return self.add(Operator("CAST", [x], [Tensor(self._layer, dtype, x.dims)]))[0]

    def finish(self, results: Sequence[Any], kept: Sequence[Tensor] = ()) -> None:
        """Sets the outputs. Each is an operator's result and is used once, unless it is the input in `kept`."""
        subgraph = self.subgraph
        for at, y in enumerate(results):
            if type(y) is not Tensor:
                raise Unsupported("it gives a list that is never written, a variable or a table")
            is_shared = y.data is not None or y in subgraph.inputs or y in subgraph.outputs
            if is_shared and not (kept and kept[at] is y):
                shape = Tensor.constant(np.array(y.shape, np.int32))
                if not shapes.is_known(y.dims):
                    (shape,) = self.expand(raw.Shape, [y])
                (y,) = self.add(Operator("RESHAPE", [y, shape], [Tensor(y.name, y.dtype, y.dims)]))
            subgraph.outputs.append(y)

    def inline(self, function: graph.Subgraph, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(map(id, function.inputs), inputs, strict=True))
        for op in function.operations:
            if not self._in_rule:
                self._layer = op.name
            quotient = whole_quotient(op, values)
            results = self.expand(*quotient) if quotient else self._converted(op, [values[id(x)] for x in op.inputs])
            for y, value in zip(op.outputs, results):
                if type(value) is Tensor and y.dtype is not dtypes.variant and shapes.compatible(value.dims, y._dims):
                    value.dims = shapes.merge(value.dims, y._dims) if value not in inputs else value.dims
                values[id(y)] = value
        return [values[id(y)] for y in function.outputs]

    def expand(self, rule: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
        """Traces a function of these values, and converts what it does."""
        scratch, params = FuncGraph("rule"), []
        for x in inputs:
            if type(x) is Tensor:
                params.append(scratch.placeholder(x.dtype, x.dims))
                params[-1].op.attrs["_is_constant"] = x.data is not None
                if x.data is not None and x.data.size <= _SHOWN:
                    params[-1].op.attrs["_outside"] = wrap(x.data)
            elif type(x) is _Unwritten:
                raise Unsupported("it reads a list that is never written")
            else:
                contents = x.contents() if type(x) is VariableStorage else None
                params.append(scratch.placeholder(dtypes.resource, (), None, contents))
        with scratch.as_default():
            outputs = [scratch.capture(y) for y in nest.flatten(rule(*params))]
        captured = [_constant(value, self._layer) for value in values_of(scratch.external_captures)]
        outer, self._in_rule = self._in_rule, True
        try:
            function = graph.Subgraph(scratch, params + scratch.internal_captures, outputs)
            return self.inline(function, [*inputs, *captured])
        finally:
            self._in_rule = outer

    def _converted(self, op: Operation, inputs: list[Any]) -> Sequence[Any]:
        if op.type in _IGNORED:
            return []
        if (folded := self._folded(op, inputs)) is not None:
            return folded
        if self._in_rule:
            return self._lowered(op, inputs)
        start = len(self.subgraph.operators)
        try:
            curve = curve_of(op, inputs, self._curves)
            if curve and (found := curve.builtin()):
                results = self.add(Operator(found[0], [curve.source], self._like(op.outputs), dict(found[1])))
            else:
                results = list(self._lowered(op, inputs))
        except (Unsupported, TypeError, ValueError) as error:  # a rule's own ops may refuse a type or a rank
            del self.subgraph.operators[start:]
            self._handles.clear()
            return self._flex(op, inputs, str(error).partition("\n")[0])
        if curve and results[0] is not curve.source:
            self._curves[results[0]] = curve
        return results

    def _folded(self, op: Operation, inputs: list[Any]) -> list[Tensor] | None:
        if op.type == "Const":
            return [_constant(op.attrs["value"], self._layer)]
        op_def = op.op_def
        if op_def is BUILTIN or op_def.stateful or op_def.reenters or op.has_effects or graph.subgraphs(op.attrs):
            return None
        if not all(y.dtype.is_numpy_compatible for y in (*op.inputs, *op.outputs)):
            return None
        if all(y.dtype.is_integer for y in op.outputs):
            known = [constant_value(y) for y in op.outputs]
            if all(value is not None for value in known):
                return [_constant(np.asarray(value), self._layer) for value in known]
        if any(x.data is None for x in inputs):
            return None
        sizes = [shapes.product(y._dims) for y in op.outputs]
        if sum(filter(None, sizes)) > sum(x.data.size for x in inputs) + _MAX_GROWTH:
            return None
        try:
            arrays = [x.data.astype(like.dtype.numpy, copy=False) for x, like in zip(inputs, op.inputs)]
            return [_constant(np.asarray(y), self._layer) for y in run_on_host(op_def, arrays, op.attrs)]
        except (Fault, OpError):
            return None  # the runtime reports it, if it ever gets there

    def _lowered(self, op: Operation, inputs: list[Any]) -> Sequence[Any]:
        if op.op_def is BUILTIN:
            given = iter(inputs)
            inputs = [None if x is None else next(given) for x in op.attrs["inputs"]]
            return self._checked(Operator(op.attrs["name"], inputs, self._like(op.outputs), op.attrs["options"]))
        if op.type in ("Identity", "IdentityN"):
            return inputs
        if op.type == "Reshape" and (sizes := constant_shape(op.outputs[0]._dims)) is not None:
            inputs = [inputs[0], Tensor.constant(sizes)]
        if op.type in _SPECIAL:
            return _SPECIAL[op.type](self, op, *inputs)
        if op.type in RULES:
            return self._by_rule(op, inputs)
        if op.type not in _BUILTIN_FOR:
            raise Unsupported(f"it needs {op.type}, which has no builtin" if self._in_rule else "it has no builtin")
        name = _BUILTIN_FOR[op.type]
        options = flatbuffer.default_options(name)
        options |= {key: getattr(value, "name", value) for key, value in op.attrs.items() if key in options}
        if name in _INT32_INDICES:
            inputs = [x if at == limits.main_input(name) else self.cast(x, dtypes.int32) for at, x in enumerate(inputs)]
        return self._checked(Operator(name, inputs, self._like(op.outputs), options))

    def _by_rule(self, op: Operation, inputs: Sequence[Any]) -> list[Any]:
        attrs = {name: op.attrs[name] for name in op.op_def.attrs if not name.startswith("_")}
        rule = RULES[op.type]
        return self.expand(lambda *params: rule(*op.op_def.group(params, op.attrs), **attrs), inputs)

    def _as_int32(self, x: Tensor) -> Tensor:
        if x.dtype is dtypes.int64 and not self._sizes.fits(x):
            return self.expand(checked_int32, [x])[0]
        return self.cast(x, dtypes.int32)

    def _checked(self, operator: Operator) -> list[Tensor]:
        """Adds a builtin. One that does not take a narrow integer type runs in int32."""
        name, outputs = operator.name, operator.outputs
        dtype = operator.inputs[limits.main_input(name)].dtype
        on_sizes = dtype is dtypes.int64 and self._sizes.can_narrow(operator)
        is_narrow = dtype.name in _NARROW or on_sizes
        if not limits.takes(name, dtype.name) and is_narrow and limits.takes(name, "int32"):
            first = limits.main_input(name) if name.startswith("SELECT") else 0  # a condition stays bool
            operator.inputs = [
                self._as_int32(x) if x.dtype is dtype and at >= first else x for at, x in enumerate(operator.inputs)
            ]
            compares = "EQUAL" in name or name in ("LESS", "GREATER")
            widened = [y.dtype is dtype and not compares for y in outputs]
            operator.outputs = [Tensor(y.name, dtypes.int32, y.dims) if w else y for y, w in zip(outputs, widened)]
        if reason := limits.refusal(operator):
            raise Unsupported(reason)
        return [self.cast(y, like.dtype) for y, like in zip(self.add(operator), outputs)]

    def _flex(self, op: Operation, inputs: list[Any], reason: str) -> list[Tensor]:
        """Adds the op as TensorFlow's own. Whether that is allowed is decided once unused operators are gone."""
        shown = [
            x
            for arg, xs in zip(op.op_def.inputs, op.op_def.group(inputs, op.attrs))
            if arg.name[0] != "_"
            for x in (xs if arg.is_list else [xs])
        ]
        is_plain = all(x.dtype.is_numpy_compatible for x in (*op.inputs[: len(shown)], *op.outputs))
        outputs = [Tensor(self._layer, y.dtype, y._dims) for y in op.outputs]
        operator = Operator(custom.FLEX + op.type, [x for x in shown if type(x) is Tensor], outputs)
        if is_plain and not graph.subgraphs(op.attrs) and not op.op_def.reenters:
            operator.inputs = [self.cast(x, like.dtype) for x, like in zip(shown, op.inputs)]
            node = schemas.NodeDef(op=op.type, attr=graphs.Library(schemas.GraphDef(), strict=False).attributes(op))
            node.name, node.input[:] = op.type, [""] * len(shown)
            operator.custom = custom.flex_options(node)
        operator.has_effects = op.has_effects
        self.lowering.unconverted[operator] = Unconverted(op, self._layer, reason)
        return [self.cast(y, _stored(y.dtype)) for y in self.add(operator)]

    # Variables and tables

    def handle(self, resource: Any) -> Tensor:
        if resource not in self._handles:
            number = self.lowering.resources.setdefault(resource, len(self.lowering.resources))
            if isinstance(resource, StaticTable):
                types = {"key_dtype": resource.key_dtype.name, "value_dtype": resource.value_dtype.name}
                operator = Operator(
                    "HASHTABLE", [], [Tensor("table", dtypes.resource, (1,))], {"table": number} | types
                )
            else:
                handle = Tensor(f"variable_{number}", dtypes.resource, ())
                operator = Operator("VAR_HANDLE", [], [handle], {"container": "", "shared_name": handle.name})
            (self._handles[resource],) = self.add(operator)
        return self._handles[resource]

    def _variable(self, variable: Any) -> Tensor:
        if type(variable) is not VariableStorage:
            raise Unsupported("its variable is not one that the function captured")
        return self.handle(variable)

    def _read(self, op: Operation, variable: Any) -> list[Tensor]:
        if type(variable) is VariableStorage and variable not in self.lowering.written:
            return [_constant(variable.read(), self._layer)]
        return self.add(Operator("READ_VARIABLE", [self._variable(variable)], self._like(op.outputs)))

    def _assign(self, op: Operation, variable: Any, value: Tensor) -> list[Tensor]:
        if self.lowering.is_trial:
            return []
        return self.add(Operator("ASSIGN_VARIABLE", [self._variable(variable), value], [], has_effects=True))

    def _find(self, op: Operation, table: Any, keys: Tensor, default: Tensor) -> list[Tensor]:
        if isinstance(table, StaticTable) and table.key_dtype.is_integer and table.value_dtype.is_numeric:
            return self.expand(functools.partial(expansions.found_in, *table.export()), [keys, default])
        if not isinstance(table, StaticTable) or {table.key_dtype.name, table.value_dtype.name} != {"string", "int64"}:
            raise Unsupported("builtin tables are static, and hold numbers or map between string and int64")
        found = Tensor(self._layer, table.value_dtype, keys.dims)
        return self.add(Operator("HASHTABLE_FIND", [self.handle(table), keys, default], [found]))

    def _table_size(self, op: Operation, table: Any) -> list[Tensor]:
        if not isinstance(table, StaticTable):
            raise Unsupported("builtin tables are static")
        return [Tensor.constant(np.int64(len(table.entries)))]

    # Lists

    def _new_list(self, op: Operation, shape: Tensor, count: Tensor) -> list[Any]:
        count = count if op.type == "TensorListReserve" else Tensor.constant(0)
        if shape.dims == () or shape.data is None or (shape.data < 0).any():
            return [_Unwritten(count)]
        item = Tensor.constant(np.zeros(shape.data.tolist(), _stored(op.attrs["element_dtype"]).numpy))
        return self.expand(expansions.empty_list, [count, item])

    def _write(self, op: Operation, items: Any, *rest: Tensor) -> list[Any]:
        if type(items) is _Unwritten:
            (items,) = self.expand(expansions.empty_list, [items.count, rest[-1]])
        results = self._by_rule(op, [items, *rest])
        self._last_item[results[0]] = rest[-1]
        return results

    def _with_shaped_lists(self, body: graph.Subgraph, inputs: Sequence[Any]) -> list[Any]:
        """Gives a loop's new lists the shape that its first turn writes. What only finds that out is dropped later."""
        if not any(type(x) is _Unwritten for x in inputs):
            return list(inputs)
        start, layer = len(self.subgraph.operators), self._layer
        outer, self.lowering.is_trial = self.lowering.is_trial, True
        try:
            results = self.inline(body, inputs)
        finally:
            self.lowering.is_trial, self._layer = outer, layer
        for operator in self.subgraph.operators[start:]:
            operator.has_effects = False

        def shaped(unwritten: _Unwritten, after: Any) -> Any:
            if type(after) is not Tensor or after.dtype is dtypes.variant:
                return unwritten if type(after) is _Unwritten else after
            if (item := self._last_item.get(after)) is None:
                return self.expand(lambda n, y: expansions.empty_list(n, y[0]), [unwritten.count, after])[0]
            # A recurrent layer writes its state, whose shape is known without a turn.
            item = next((x for x, y in zip(inputs, results) if y is item and getattr(x, "dims", 0) == y.dims), item)
            return self.expand(expansions.empty_list, [unwritten.count, item])[0]

        return [shaped(x, y) if type(x) is _Unwritten else x for x, y in zip(inputs, results)]

    # Control flow

    def _nested(self, function: graph.Subgraph, inputs: Sequence[Any], forms: dict[int, Any]) -> tuple["_Builder", Any]:
        """Converts a function whose inputs at the keys of `forms` are passed, with those shapes. The rest are fixed."""
        builder = _Builder(self.lowering, f"{self._layer}_{function.name}")
        params = {at: Tensor(f"arg{at}", inputs[at].dtype, dims) for at, dims in forms.items()}
        builder.subgraph.inputs = list(params.values())
        return builder, builder.inline(function, [params.get(at, x) for at, x in enumerate(inputs)])

    def _loop(self, op: Operation, *given: Any) -> list[Any]:
        body = op.attrs["body"]
        inputs = self._with_shaped_lists(body, given)
        changes = [_source(y) is not x for x, y in zip(body.inputs, body.outputs)]
        passed = [at for at, x in enumerate(inputs) if type(x) is Tensor and (changes[at] or x.data is None)]
        is_list = [x.dtype is dtypes.variant for x in body.inputs]
        forms = {at: body.inputs[at]._dims if changes[at] and not is_list[at] else inputs[at].dims for at in passed}
        while True:
            step, results = self._nested(body, inputs, forms)
            wider = {at: shapes.common(dims, results[at].dims) if is_list[at] else dims for at, dims in forms.items()}
            if wider == forms:
                break
            forms = wider
        step.finish([results[at] for at in passed], step.subgraph.inputs)
        test, holds = self._nested(op.attrs["cond"], inputs, forms)
        test.finish([test.cast(holds[0], dtypes.bool)])
        outputs = {at: Tensor(self._layer, inputs[at].dtype, dims) for at, dims in forms.items()}
        options = {"cond": test.subgraph, "body": step.subgraph}
        self.add(Operator("WHILE", [inputs[at] for at in passed], [*outputs.values()], options, None, op.has_effects))
        return [outputs[at] if at in outputs and changes[at] else x for at, x in enumerate(inputs)]

    def _branch(self, op: Operation, choice: Tensor, *inputs: Any) -> list[Any]:
        if choice.data is not None:
            return self.inline(op.attrs["then_branch" if choice.data else "else_branch"], inputs)
        forms = {at: x.dims for at, x in enumerate(inputs) if type(x) is Tensor and x.data is None}
        branches = {}
        for name in ("then_branch", "else_branch"):
            builder, results = self._nested(op.attrs[name], inputs, forms)
            builder.finish(results)
            branches[name] = builder.subgraph
        pairs = zip(*[branch.outputs for branch in branches.values()])
        outputs = [Tensor(self._layer, x.dtype, shapes.common(x.dims, y.dims)) for x, y in pairs]
        has_effects = any(operator.has_effects for branch in branches.values() for operator in branch.operators)
        operands = [self.cast(choice, dtypes.bool), *[inputs[at] for at in forms]]
        return self.add(Operator("IF", operands, outputs, branches, None, has_effects))


def _source(y: Any) -> Any:
    while y.op.type == "Identity":
        y = y.op.inputs[0]
    return y


_SPECIAL: dict[str, Callable[..., Any]] = {
    "AssignVariableOp": _Builder._assign,
    "LookupTableFindV2": _Builder._find,
    "LookupTableSizeV2": _Builder._table_size,
    "ReadVariableOp": _Builder._read,
    **dict.fromkeys(["EmptyTensorList", "TensorListReserve"], _Builder._new_list),
    **dict.fromkeys(["TensorListPushBack", "TensorListSetItem"], _Builder._write),
    **dict.fromkeys(graphs.LOOPS, _Builder._loop),
    **dict.fromkeys(["If", "StatelessIf"], _Builder._branch),
}
