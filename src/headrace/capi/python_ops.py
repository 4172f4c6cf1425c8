"""`headrace.register_op`: custom ops whose bodies are Python, on tensors or on arrays."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.autodiff import registration
from headrace.autodiff.backprop import Record
from headrace.autodiff.custom import custom_gradient
from headrace.capi import op_defs
from headrace.capi.custom_ops import ShapeFunction, as_results, define, python_function, registered_gradient
from headrace.core import context, dtypes, nest, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Fault
from headrace.core.registry import OPS, OpDef
from headrace.core.shapes import Shape, TensorShape


def _with_named_attrs(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes on only the attributes that a function has parameters for."""
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return function
    return lambda *args, **attrs: function(*args, **{name: attrs[name] for name in attrs if name in parameters})


def _flat_outputs(record: OpDef, result: Any, attrs: Mapping[str, Any]) -> list[tuple[Any, dtypes.DType]]:
    """What a body returned, with the dtype that each tensor must have."""
    if not record.outputs:
        return []
    groups = [result] if len(record.outputs) == 1 else result
    types = record.output_dtypes(attrs)
    if isinstance(groups, list | tuple) and len(groups) == len(record.outputs):
        flat = [y for arg, group in zip(record.outputs, groups) for y in (group if arg.is_list else [group])]
        if len(flat) == len(types) and all(y is not None for y in flat):
            return list(zip(flat, types))
    raise Fault(f"its body must return {', '.join(arg.name for arg in record.outputs)}", tracing=TypeError)


def _shape_function(shape: Callable[..., Any], single: bool) -> ShapeFunction:
    function = _with_named_attrs(shape)

    def infer(definition: Any, attrs: Mapping[str, Any], given: Sequence[Any]) -> Sequence[Shape]:
        found = function(*[[*map(TensorShape, x)] if type(x) is list else TensorShape(x) for x in given], **attrs)
        return list(map(shapes.as_shape, [found] if single else found))

    return infer


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def _on_numpy(name: str, body: Callable[..., Any], infer: ShapeFunction | None, *args: Any, **attrs: Any) -> Any:
    record = OPS[name]
    with context.eager_mode():
        pairs = _flat_outputs(record, body(*nest.map_structure(_read_only, args), **attrs), attrs)
        arrays = [
            convert_to_tensor(y, dtype)._value if dtype is dtypes.string else _cast(y, dtype) for y, dtype in pairs
        ]
    declared = infer(None, attrs, [[y.shape for y in x] if type(x) is list else x.shape for x in args]) if infer else ()
    for array, dims in zip(arrays, declared):
        if not shapes.compatible(array.shape, dims):
            raise Fault(f"its body gave an array of shape {array.shape}, but its shape function says {dims}")
    return as_results(record, arrays)


def _cast(value: Any, dtype: dtypes.DType) -> Any:
    """A copy, since the body may keep the array and change it."""
    array = np.asarray(value)
    if not np.can_cast(array.dtype, dtype.numpy, "same_kind") and not (array.dtype.kind in "iu" and dtype.is_integer):
        if not (array.dtype.kind == "f" and dtype.is_floating):
            raise Fault(f"its body gave {array.dtype} values for an output of type {dtype.name}")
    return array.astype(dtype.numpy, order="C")


def _on_tensors(name: str, body: Callable[..., Any], *args: Any, **attrs: Any) -> Any:
    record = OPS[name]

    def run(*inputs: Any) -> list[Any]:
        pairs = _flat_outputs(record, body(*record.group(inputs, attrs), **attrs), attrs)
        return [convert_to_tensor(y, dtype) for y, dtype in pairs]

    @custom_gradient
    def with_gradient(*inputs: Any) -> Any:
        node = Record(registered_gradient(name), inputs, outputs := run(*inputs), attrs)
        return outputs, lambda *incoming: node.gradient(node, *incoming)

    return (with_gradient if name in registration.REGISTERED else run)(*nest.flatten(args))


def register_op(
    name: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    attrs: Sequence[str] = (),
    *,
    gradient: Callable[..., Any] | None = None,
    numpy: bool = False,
    shape: Callable[..., Any] | None = None,
    stateful: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates the body of a new op, written in TensorFlow ops or, with `numpy`, on arrays. See docs/custom-ops.md."""
    proto = op_defs.parse(name, *[[specs] if isinstance(specs, str) else specs for specs in (inputs, outputs, attrs)])
    proto.is_stateful |= stateful
    if shape is not None and not numpy:
        raise ValueError("Only a NumPy body takes `shape`; TensorFlow ops give their own shapes")
    if op_defs.lookup(name):
        raise ValueError(f"There is already an op named {name}")

    def register(body: Callable[..., Any]) -> Callable[..., Any]:
        single = len(proto.output_arg) == 1 and not op_defs.is_list(proto.output_arg[0])
        infer, run = shape and _shape_function(shape, single), _with_named_attrs(body)
        wrapped = functools.partial(_on_numpy, name, run, infer) if numpy else functools.partial(_on_tensors, name, run)
        define(proto, infer, wrapped, composed=not numpy)
        if gradient is not None:
            registration.RegisterGradient(name)(gradient)
        function = python_function(name)
        function.__doc__ = body.__doc__
        return function

    return register
