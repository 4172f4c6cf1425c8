"""Calling an op: converts its arguments, then runs it or adds it to the graph, and tells the tapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, errors, nest
from headrace.core.context import clusters, state
from headrace.core.convert import convert_to_tensor, to_eager
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.core.graph import Graph, out_of_scope
from headrace.core.registry import REQUIRED, Arg, OpDef
from headrace.core.settings import settings
from headrace.core.shapes import Shape, TensorShape
from headrace.core.static_values import static_argument
from headrace.core.tensor import Contents, EagerTensor, Tensor
from headrace.ops.precision import lowered
from headrace.ops.recipes import OBSERVERS, Recipes
from headrace.runtime.accelerators import placement
from headrace.runtime.eager import LARGE_FOR_ONE_CALL, run_op

# Where a library has registered kernels: gives the record that runs an op, from its own, its attributes and its name.
PLACERS: list[Callable[[OpDef, dict[str, Any], str | None], OpDef]] = []
if placement:
    OBSERVERS.append(lambda *_: None)  # which turns off the shortcuts to NumPy

_MOST_OUTPUTS, _LARGEST_WINDOW = 1 << 20, (1 << 31) - 1
_WINDOW_SIZES = frozenset("dilations explicit_paddings ksize ksizes rates stride strides window_size".split())
# These turn NumPy's arrays of any dtype into float32, which is the default of their T in TensorFlow.
_PREFER_FLOAT32 = frozenset("DrawBoundingBoxes DrawBoundingBoxesV2 HSVToRGB LRN MaxPool RGBToHSV".split())


class Traced(NamedTuple):
    """What a shape rule sees of a symbolic tensor. A rule returns one for a resource or a list."""

    shape: Shape
    dtype: Any = None
    held: Contents | None = None

    def contents(self) -> Contents | None:
        return self.held


def _bad_type(problem: str, fix: str | None = None) -> Fault:
    return Fault(problem, fix, tracing=TypeError)


def _plain_attr(value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.ndim:
        return _plain_attr(value[()])
    if isinstance(value, list | tuple | np.ndarray):
        return tuple([_plain_attr(item) for item in value])
    if type(value) is EagerTensor and value.dtype.is_numpy_compatible:
        return _plain_attr(value.numpy())
    if isinstance(value, TensorShape):
        return value._dims
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.item() if isinstance(value, np.generic) else value


def _attributes(op_def: OpDef, given: dict[str, Any]) -> dict[str, Any]:
    attrs = dict(op_def.attrs)
    for name, value in given.items():
        if name not in attrs:
            raise TypeError(f"{op_def.name} has no attribute {name!r}")
        if name in op_def.types and value is not None:
            is_list = isinstance(value, list | tuple)
            attrs[name] = tuple(map(dtypes.as_dtype, value)) if is_list else dtypes.as_dtype(value)
        elif value is not None or attrs[name] is REQUIRED:
            attrs[name] = value if name == "value" or "tensor" in op_def.kinds.get(name, "") else _plain_attr(value)
    for name, value in attrs.items():
        if value is REQUIRED:
            raise TypeError(f"{op_def.name} needs the attribute {name!r}")
    return attrs


def _convert(op_def: OpDef, arg: Arg, value: Any, attrs: dict[str, Any]) -> Tensor:
    wanted = arg.dtype or attrs.get(arg.type_attr)
    if not isinstance(value, Tensor):
        allowed = op_def.types.get(arg.type_attr)
        no_indices = type(value) in (list, tuple) and not value and allowed and dtypes.float32 not in allowed
        is_literal = type(value) in (float, complex, str, list, tuple)
        usual = dtypes.float32 if op_def.name in _PREFER_FLOAT32 and arg.type_attr == "T" else None
        value = convert_to_tensor(value, None, wanted or (dtypes.int32 if no_indices else usual))
        if is_literal and wanted not in (None, value.dtype):
            raise Fault(
                f"{arg.name} holds {value.dtype.name} values, not {wanted.name}", running=TypeError, tracing=TypeError
            )
    if wanted is None:
        attrs[arg.type_attr] = value.dtype
    elif value.dtype is not wanted:
        raise _bad_type(f"{arg.name} is {value.dtype.name}, but must be {wanted.name} here", "convert it with tf.cast")
    return value


def _check_sizes(op_def: OpDef, attrs: dict[str, Any]) -> None:
    for arg in op_def.outputs:
        if type(count := attrs.get(arg.count_attr)) is int and not 0 <= count <= _MOST_OUTPUTS:
            raise Fault(f"{arg.count_attr} must be from 0 to {_MOST_OUTPUTS}, not {count}")
    for name in _WINDOW_SIZES.intersection(attrs):
        if any(type(size) is int and size > _LARGEST_WINDOW for size in nest.flatten(attrs[name])):
            raise Fault(f"{name} is {attrs[name]}, but no size may be above {_LARGEST_WINDOW}")


def _inputs(op_def: OpDef, args: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
    """The inputs as one list of tensors. Fills in the attributes that follow from them."""
    if attrs:
        _check_sizes(op_def, attrs)
    for arg, value in zip(op_def.inputs, args, strict=True):  # tensors settle the types before Python values do
        if arg.type_attr and arg.type_attr not in attrs and (arg.count_attr or not arg.is_list):
            for item in value if arg.is_list and isinstance(value, list | tuple) else (value,):
                if isinstance(item, Tensor) or hasattr(type(item), "__tf_tensor__"):
                    attrs[arg.type_attr] = dtypes.as_dtype(item.dtype)
                    break
    flat: list[Any] = []
    counts: dict[str, int] = {}
    for arg, value in zip(op_def.inputs, args):
        if not arg.is_list:
            flat.append(_convert(op_def, arg, value, attrs))
        elif not isinstance(value, list | tuple):
            raise TypeError(f"{op_def.name} takes a list for {arg.name}, not {type(value).__name__}")
        elif arg.count_attr:
            if not value and not op_def.empty_lists:
                raise Fault(f"{arg.name} must hold at least one tensor")
            if not value and arg.type_attr:
                attrs.setdefault(arg.type_attr, dtypes.int64)
            if counts.setdefault(arg.count_attr, len(value)) != len(value):
                raise Fault(f"{arg.name} must hold {counts[arg.count_attr]} tensors, not {len(value)}")
            attrs[arg.count_attr] = len(value)
            flat += [_convert(op_def, arg, item, attrs) for item in value]
        else:
            items = [convert_to_tensor(item) for item in value]
            attrs[arg.type_attr] = tuple([item.dtype for item in items])
            flat += items
    for name, allowed in op_def.types.items():
        if type(attrs[name]) is DType and attrs[name] not in allowed:
            names = ", ".join(sorted(dtype.name for dtype in allowed))
            culprit = next((arg.name for arg in op_def.inputs if arg.type_attr == name), None)
            problem = f"{culprit or name} is {attrs[name].name}, but must be one of {names}"
            raise _bad_type(problem, "convert it with tf.cast" if culprit and attrs[name].is_numeric else None)
    return flat


def _with_its_inputs(default: Graph, inputs: list[Any]) -> tuple[Graph, list[Any]]:
    """Among the graphs of sessions, an op joins that of its inputs. Constants from the default graph follow it."""
    symbolic = [x for x in inputs if type(x) is not EagerTensor]
    home = next((x.graph for x in symbolic if x.graph is not default and not x.graph.building_function), default)
    stray = {id(x) for x in symbolic if x.graph is default and x.op.type == "Const"} if home is not default else ()
    return home, [EagerTensor(x.op.attrs["value"], x.dtype) if id(x) in stray else x for x in inputs]


def _trace(graph: Graph, op_def: OpDef, inputs: list[Any], attrs: dict[str, Any], name: str | None) -> list[Any]:
    if op_def.outputs and not graph.building_function:
        graph, inputs = _with_its_inputs(graph, inputs)
    captured = [graph.capture(tensor) for tensor in inputs]
    views = op_def.group([Traced(x._dims, x.dtype, x._contents) for x in captured], attrs)
    args = [
        static_argument(tensor) if arg.static else view
        for arg, view, tensor in zip(op_def.inputs, views, op_def.group(captured, attrs))
    ]
    out_types = op_def.output_dtypes(attrs)
    if op_def.partial or (all(x._dims is not None for x in captured) and not any(arg is None for arg in args)):
        results = op_def.listed(op_def.shape(*args, **op_def.options(attrs)))
    else:
        results = [None] * len(out_types)
    op = graph.add(lowered(op_def) if settings.mixed_precision else op_def, captured, attrs, name)
    for dtype, result in zip(out_types, results, strict=True):
        op.add_output(dtype, *((result.shape, result.held) if type(result) is Traced else (result,)))
    return op.outputs  # tapes keep this very list, which grows when a gradient asks a loop or branch for more


def execute(op_def: OpDef, inputs: list[Any], attrs: dict[str, Any], name: str | None = None) -> list[Any]:
    """Runs or traces an op on tensors, given all of its attributes."""
    graph = state.graph
    try:
        for place in PLACERS:
            op_def = place(op_def, attrs, name)
        if op_def.composed:
            result = op_def.body(*op_def.group(inputs, attrs), **op_def.options(attrs))
            return nest.flatten(result) if op_def.outputs else []
        if graph is not None:
            outputs = _trace(graph, op_def, inputs, attrs, name)
        elif placement and not clusters:
            outputs = placement.run_op(op_def, inputs, attrs)
        else:
            out_types = op_def.output_dtypes(attrs)
            run = clusters[0].run_op if clusters else run_op
            outputs = list(map(EagerTensor, run(op_def, values_of(inputs), attrs, out_types), out_types))
    except Fault as fault:
        raise fault.public(op_def.name, errors.user_site(), tracing=graph is not None) from None
    if op_def.gradient is not None:
        for tape in state.tapes:
            tape.record(op_def.gradient, inputs, outputs, attrs)
    for observe in OBSERVERS:
        observe(op_def, inputs, outputs)
    return list(outputs)


def values_of(tensors: Sequence[Any]) -> list[Any]:
    try:
        return [tensor._value for tensor in tensors]
    except AttributeError:
        raise out_of_scope(next(tensor for tensor in tensors if type(tensor) is not EagerTensor)) from None


def caller(op_def: OpDef) -> Callable[..., Any]:
    """The op as a function of positional inputs and keyword attributes."""
    single = len(op_def.outputs) == 1 and not op_def.outputs[0].is_list

    def general(args: Sequence[Any], name: str | None, given: dict[str, Any], learn: Any = None) -> Any:
        attrs = _attributes(op_def, given) if given or op_def.attrs else {}
        try:
            inputs = _inputs(op_def, args, attrs)
        except Fault as fault:
            raise fault.public(op_def.name, errors.user_site(), tracing=state.graph is not None) from None
        outputs = execute(op_def, inputs, attrs, name)
        if learn:
            learn(inputs, attrs)
        if single:
            return outputs[0]
        return outputs if op_def.outputs else None if state.graph is None else state.graph.operations[-1]

    def always_general(*args: Any, name: str | None = None, **given: Any) -> Any:
        return general(args, name, given)

    def with_hidden(*args: Any, name: str | None = None, **given: Any) -> Any:
        if hidden is not None and len(args) < len(op_def.inputs):
            args = (*args, hidden(op_def.name, _attributes(op_def, given)))
        return call(*args, name=name, **given)

    repeatable = not (op_def.reenters or op_def.composed or any(name[0] == "_" for name in op_def.attrs))
    call, hidden = Recipes(op_def, general).call if repeatable and op_def.inputs else always_general, op_def.hidden
    if hidden is not None:
        return with_hidden
    if op_def.ufunc is None:
        return call
    return (_unary_shortcut if len(op_def.inputs) == 1 else _binary_shortcut)(op_def, call)


# Small eager arithmetic skips the general path: it costs more than the NumPy call itself.


def _direct_types(op_def: OpDef) -> dict[str, tuple[DType, dict[str, Any]]]:
    """For the name of each dtype that NumPy handles as TensorFlow does, the result's dtype and the attributes."""
    allowed = op_def.types.get("T", {dtypes.bool}) & (dtypes.NUMBERS - dtypes.HALVES | {dtypes.bool})
    attrs = {dtype: {**op_def.attrs, "T": dtype} for dtype in allowed}
    return {dtype.name: (op_def.output_dtypes(attrs[dtype])[0], attrs[dtype]) for dtype in allowed}


def _unary_shortcut(op_def: OpDef, call: Callable[..., Any]) -> Callable[..., Any]:
    direct, ufunc, gradient = _direct_types(op_def), op_def.ufunc, op_def.gradient

    def unary(x: Any, name: str | None = None) -> Any:
        if type(x) is not EagerTensor or state.graph is not None or OBSERVERS:
            return call(x, name=name)
        found = direct.get(x.dtype.name)
        if found is None or x._value.size >= LARGE_FOR_ONE_CALL:
            return call(x, name=name)
        y = EagerTensor(np.asarray(state.quiet.run(ufunc, x._value)), found[0])
        if gradient is not None:
            for tape in state.tapes:
                tape.record(gradient, (x,), (y,), found[1])
        return y

    return unary


def _binary_shortcut(op_def: OpDef, call: Callable[..., Any]) -> Callable[..., Any]:
    direct, ufunc, gradient = _direct_types(op_def), op_def.ufunc, op_def.gradient

    def binary(x: Any, y: Any, name: str | None = None, **given: Any) -> Any:
        if type(x) is float and type(y) is EagerTensor and y.dtype is dtypes.float32 and state.graph is None:
            x = to_eager(x, y.dtype)
        if (
            type(x) is not EagerTensor
            or type(y) is not EagerTensor
            or x.dtype is not y.dtype
            or state.graph is not None
            or OBSERVERS
        ):
            return call(x, y, name=name, **given)
        found, a, b = direct.get(x.dtype.name), x._value, y._value
        if found is None or given or (a.size * b.size >= LARGE_FOR_ONE_CALL and not _stays_small(a, b)):
            return call(x, y, name=name, **given)
        try:
            z = EagerTensor(np.asarray(state.quiet.run(ufunc, a, b), order="C"), found[0])
        except ValueError:
            return call(x, y, name=name)  # which explains what is wrong
        if gradient is not None:
            for tape in state.tapes:
                tape.record(gradient, (x, y), (z,), found[1])
        return z

    return binary


def _stays_small(a: Any, b: Any) -> bool:
    return a.size < LARGE_FOR_ONE_CALL and a.shape[a.ndim - b.ndim :] == b.shape
