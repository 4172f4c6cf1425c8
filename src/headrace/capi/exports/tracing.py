"""The unified API: the same calls run ops at once, record them on a tape, or build a function."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace.autodiff.tape import GradientTape
from headrace.capi import derived, eager, function_defs, op_defs
from headrace.capi.boundary import address_of, failure, hold, pointer, read_shape
from headrace.capi.declare import Header
from headrace.capi.eager import Context, Failed, Op, Options
from headrace.capi.exports.eager import register_function
from headrace.capi.function_defs import Function
from headrace.capi.graph import Graph, Output, new_trace, type_of, unique
from headrace.core import context, dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Subgraph
from headrace.core.shapes import Shape
from headrace.core.tensor import EagerTensor, SymbolicTensor
from headrace.formats import graphs, schemas
from headrace.formats.tensors import dtype_from_enum, shape_to_proto

unified, extensions = Header("eager/c_api_unified_experimental.h"), Header("eager/headrace_tracing.h")


class Execution:
    """A TF_ExecutionContext that runs ops at once. The others derive from it."""

    tensor_types: Any = (EagerTensor, Failed)
    traces = False

    def __init__(self, options: Options | None = None) -> None:
        self.context = Context(options or Options())

    def apply(self, op: Op, name: str | None, room: int) -> Sequence[Any]:
        return op.execute(room)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Within this, TensorFlow ops go where this context's do."""
        return contextlib.nullcontext()


class GraphTensor(NamedTuple):
    output: Output
    dtype: dtypes.DType


def _graph_tensor(output: Output) -> GraphTensor:
    return GraphTensor(output, dtype_from_enum(type_of(output)))


class GraphDefTracing(Execution):
    """Builds a function of NodeDefs, one for each call."""

    tensor_types, traces = GraphTensor, True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.graph, self.params = name, Graph(), list[Output]()

    def add_parameter(self, dtype: dtypes.DType, dims: Shape) -> Any:
        attrs = {"dtype": {"type": int(dtype)}, "shape": {"shape": shape_to_proto(dims)}}
        name = unique(f"input_{len(self.params)}", self.graph.by_name)
        self.params.append((self.graph.add(schemas.NodeDef(name=name, op="Placeholder", attr=attrs)), 0))
        return _graph_tensor(self.params[-1])

    def apply(self, op: Op, name: str | None, room: int) -> Sequence[Any]:
        self.graph.functions.update(self.context.functions)
        node = self.graph.add(op.node_def(unique(name or op.name, self.graph.by_name)), [x.output for x in op.inputs])
        return [_graph_tensor((node, index)) for index in range(len(node.types))]

    def finalize(self, outputs: Sequence[Any]) -> list[Any]:
        made = function_defs.from_graph(self.graph, self.name, None, self.params, [y.output for y in outputs])
        return [made, *self.graph.functions.values()]


class OwnTracing(Execution):
    """Traces into headrace's own graph, as tf.function does: calls are inlined, and unused ops are dropped."""

    tensor_types, traces = SymbolicTensor, True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.graph, self.params = name, new_trace(name), list[SymbolicTensor]()

    def add_parameter(self, dtype: dtypes.DType, dims: Shape) -> Any:
        self.params.append(self.graph.placeholder(dtype, dims, "input"))
        return self.params[-1]

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return context.overridden(graph=self.graph)

    def apply(self, op: Op, name: str | None, room: int) -> Sequence[Any]:
        definition = op.node_def(name)
        count = len(op_defs.flat_types(op.op_def.output_arg, definition.attr))
        with self.scope():
            return list(map(self.graph.capture, eager.apply(self.context.library, definition, count, op.inputs)))

    def finalize(self, outputs: Sequence[Any]) -> list[Any]:
        if self.graph.captured:
            raise ValueError(f"{self.name} uses a tensor or a variable that is not among its parameters")
        graph_def = schemas.GraphDef()
        graphs.Library(graph_def, strict=True).function(Subgraph(self.graph, self.params, outputs))
        graph_def.library.function[0].signature.name = self.name
        return list(graph_def.library.function)


class Taping(Execution):
    """Passes ops on to another context, and remembers them for gradients."""

    def __init__(self, inner: Execution) -> None:
        self.inner, self.tape = inner, GradientTape(persistent=True)
        self.context, self.tensor_types, self.traces = inner.context, inner.tensor_types, inner.traces

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        stack = contextlib.ExitStack()
        stack.enter_context(self.inner.scope())
        stack.enter_context(self.tape)
        return stack

    def apply(self, op: Op, name: str | None, room: int) -> Sequence[Any]:
        with self.tape:
            return self.inner.apply(op, name, room)

    def gradient(self, targets: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
        if self.tensor_types is GraphTensor:
            graph, ys, xs = targets[0].output[0].graph, [y.output for y in targets], [x.output for x in sources]
            return list(map(_graph_tensor, derived.add_gradients(graph, None, ys, xs, None)))
        with self.inner.scope():
            found = self.tape.gradient(list(targets), list(sources), unconnected_gradients="zero")
            return list(map(convert_to_tensor, found))


# MLIR is not part of headrace, so programs that ask for it get headrace's own graph.
ENGINES: dict[str, Callable[[str], Execution]] = {
    "graphdef": GraphDefTracing,
    "headrace": OwnTracing,
    "mlir": OwnTracing,
}
_chosen = ["graphdef"]


class AbstractOp:
    """A TF_AbstractOp."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.op: Op | None = None
        self.name: str | None = None

    def typed(self) -> Op:
        if self.op is None:
            raise failure(errors.FAILED_PRECONDITION, "The op needs TF_AbstractOpSetOpType first")
        return self.op


class OutputList:
    """A TF_OutputList. The caller deletes each tensor that an op put there."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.expected = 0

    def fill(self, tensors: Sequence[Any]) -> None:
        self.tensors = list(tensors)
        for tensor in tensors:
            hold(tensor)


@unified("void TF_SetTracingImplementation(const char* name, TF_Status* status)")
def choose_engine(name: str) -> None:
    """Chooses what TF_CreateFunction traces with: "graphdef" or "headrace", for which "mlir" is another name."""
    if name not in ENGINES:
        raise ValueError(f"There is no tracing engine '{name}' (available: {', '.join(ENGINES)})")
    _chosen[0] = name


@unified("TF_ExecutionContext* TF_CreateFunction(const char* name, TF_Status* status)")
def create_function(name: str) -> Execution:
    """A context whose ops build a function."""
    return ENGINES[_chosen[0]](name)


unified.add(
    "TF_ExecutionContext* TF_NewEagerExecutionContext(TFE_ContextOptions* options, TF_Status* status)",
    "A context whose ops run at once.",
    Execution,
)
unified.add("TF_AbstractOp* TF_NewAbstractOp(TF_ExecutionContext* ctx)", "An op of no type yet.", AbstractOp)
unified.add("TF_OutputList* TF_NewOutputList()", "An empty list.", OutputList)
for _kind in ("ExecutionContext", "AbstractOp", "AbstractTensor", "AbstractFunction", "OutputList"):
    unified.deleter(f"TF_Delete{_kind}", f"TF_{_kind}")
unified.add("int TF_OutputListNumOutputs(TF_OutputList* list)", "Its length.", lambda outputs: len(outputs.tensors))
unified.add("&TF_AbstractTensor* TF_OutputListGet(TF_OutputList* list, int i)", "An item.", lambda x, i: x.tensors[i])
unified.add(
    "void TF_OutputListPushBack(TF_OutputList* list, TF_AbstractTensor* tensor, TF_Status* status)",
    "Appends a tensor, which stays the caller's.",
    lambda outputs, tensor: outputs.tensors.append(tensor),
)


@unified("void TF_OutputListSetNumOutputs(TF_OutputList* list, int count, TF_Status* status)")
def expect_outputs(outputs: OutputList, count: int) -> None:
    """Says how many results an op will have, which running it at once requires."""
    outputs.expected, outputs.tensors = count, [None] * count


def _tracing(execution: Any) -> Any:
    if not hasattr(execution, "finalize"):
        raise ValueError("The context is not one that TF_CreateFunction made")
    return execution


def _checked(execution: Execution, tensors: Sequence[Any]) -> Sequence[Any]:
    if not all(isinstance(x, execution.tensor_types) for x in tensors):
        raise ValueError("A tensor comes from another kind of context: eager and traced tensors do not mix")
    return tensors


@unified(
    """TF_AbstractTensor* TF_AddFunctionParameter(TF_ExecutionContext* function, TF_DataType dtype, TF_Shape shape,
    TF_Status* status)"""
)
def add_parameter(execution: Execution, number: int, address: int) -> Any:
    """The next parameter of a function. A negative rank or size is unknown."""
    shape = pointer("TF_Shape*", address)
    dims = read_shape(address_of(shape.dim_sizes), shape.num_dims)
    return _tracing(execution).add_parameter(dtypes.as_dtype(number), dims)


@unified("void TF_AbstractOpSetOpType(TF_AbstractOp* op, const char* const op_type, TF_Status* status)")
def set_type(abstract: AbstractOp, op_type: str) -> None:
    """Names the op or function to apply."""
    if abstract.op is not None and abstract.name is not None:
        raise failure(errors.FAILED_PRECONDITION, "The op already has a type and a name")
    abstract.op = Op(abstract.execution.context, op_type)


@unified("void TF_AbstractOpSetOpName(TF_AbstractOp* op, const char* const name, TF_Status* status)")
def set_name(abstract: AbstractOp, name: str) -> None:
    """Names the node of a traced op, once its type is set."""
    if not abstract.execution.traces:
        raise ValueError("Only a traced op has a name")
    if abstract.typed() and abstract.name is not None:
        raise failure(errors.FAILED_PRECONDITION, "The op already has a name")
    abstract.name = name


@unified(
    "void TF_AbstractOpSetAttrType(TF_AbstractOp* op, const char* const name, TF_DataType value, TF_Status* status)"
)
def set_type_attr(abstract: AbstractOp, name: str, number: int) -> None:
    """Sets an attribute that holds a type."""
    abstract.typed().attrs[name] = ("type", number)


@unified(
    """void TF_ExecuteOperation(TF_AbstractOp* op, int count, TF_AbstractTensor* const* inputs[count],
    TF_OutputList* outputs, TF_Status* status)"""
)
def execute(abstract: AbstractOp, inputs: Sequence[Any], outputs: OutputList) -> None:
    """Runs or traces the op, and puts its results in the list."""
    op = abstract.typed()
    op.inputs, op.form = [], 0
    for tensor in _checked(abstract.execution, inputs):
        op.add_input(tensor)
    args = op.op_def.input_arg
    if len(lists := [position for position, arg in enumerate(args) if op_defs.is_list(arg)]) == 1:
        op.lists = ((lists[0], len(inputs) - len(args) + 1),)
    outputs.fill(abstract.execution.apply(op, abstract.name, outputs.expected))


@unified(
    "TF_AbstractFunction* TF_FinalizeFunction(TF_ExecutionContext* ~ctx, TF_OutputList* outputs, TF_Status* status)"
)
def finalize(execution: Execution, outputs: OutputList) -> list[Function]:
    """The function with these results. The context is deleted."""
    return list(map(Function, _tracing(execution).finalize(_checked(execution, outputs.tensors))))


@unified(
    "void TF_ExecutionContextRegisterFunction(TF_ExecutionContext* ctx, TF_AbstractFunction* func, TF_Status* status)"
)
def register(execution: Execution, functions: list[Function]) -> None:
    """Makes a function, and those that it uses, callable by name in a context."""
    for function in functions:
        register_function(execution.context, function)


@unified("&TF_AbstractTensor* TF_CreateAbstractTensorFromEagerTensor(TFE_TensorHandle* handle, TF_Status* status)")
@unified("&TFE_TensorHandle* TF_AbstractTensorGetEagerTensor(TF_AbstractTensor* tensor, TF_Status* status)")
def same_tensor(tensor: Any) -> Any:
    """The same eager tensor under the other type. Delete only one of the two."""
    if not isinstance(tensor, Execution.tensor_types):
        raise ValueError("The tensor is not an eager one")
    return tensor


@unified("&TFE_Context* TF_ExecutionContextGetTFEContext(TF_ExecutionContext* ctx, TF_Status* status)")
def eager_context(execution: Execution) -> Context:
    """The TFE_Context within an eager context, which stays that one's."""
    if execution.traces:
        raise ValueError("The context traces, so it has no TFE_Context")
    return execution.context


# Google's tape is C++ only. These give it to C.

extensions.add(
    "TF_ExecutionContext* HR_NewTapeContext(TF_ExecutionContext* inner, TF_Status* status)",
    "A context that hands ops on to `inner`, which may be another tape, and records them.",
    Taping,
)
extensions.add(
    "&TFE_Op* HR_AbstractOpAttributes(TF_AbstractOp* op, TF_Status* status)",
    "A view of the op for the TFE_OpSetAttr functions, once its type is set.",
    AbstractOp.typed,
)


def _taping(execution: Execution) -> Taping:
    if not isinstance(execution, Taping):
        raise ValueError("The context is not one that HR_NewTapeContext made")
    return execution


@extensions("void HR_TapeWatch(TF_ExecutionContext* tape, TF_AbstractTensor* tensor, TF_Status* status)")
def watch(execution: Execution, tensor: Any) -> None:
    """Follows a tensor through the ops from now on."""
    if type(_checked(_taping(execution), [tensor])[0]) is not GraphTensor:
        _taping(execution).tape.watch(tensor)


@extensions(
    """void HR_TapeGradient(TF_ExecutionContext* tape, int ntargets, TF_AbstractTensor* const* targets[ntargets],
    int nsources, TF_AbstractTensor* const* sources[nsources], TF_OutputList* gradients, TF_Status* status)"""
)
def gradient(execution: Execution, targets: Any, sources: Any, gradients: OutputList) -> None:
    """Computes, in the inner context, the gradient of the sum of the targets by each source."""
    gradients.fill(_taping(execution).gradient(_checked(execution, targets), _checked(execution, sources)))
