"""Records for the ops that users define, in a C library or in Python."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.api.raw_ops import raw_op
from headrace.autodiff import registration
from headrace.capi import op_defs
from headrace.capi.boundary import failure
from headrace.capi.placement import node_def
from headrace.core import context, dtypes, errors
from headrace.core.errors import Fault
from headrace.core.registry import OPS, REQUIRED, Arg, OpDef, raw
from headrace.core.shapes import Shape
from headrace.formats import attributes
from headrace.ops.dispatch import Traced, caller

# From an op's NodeDef, its attributes and its inputs' shapes (in lists where the inputs are), each output's shape.
ShapeFunction = Callable[[Any, Mapping[str, Any], Sequence[Any]], Sequence[Shape]]


def _arg(arg: Any) -> Arg:
    if arg.is_ref:
        raise NotImplementedError(f"{arg.name} is a reference, which custom ops cannot use; take a resource")
    fixed = dtypes.as_dtype(arg.type) if arg.type else None
    return Arg(arg.name, fixed, arg.type_attr or arg.type_list_attr, arg.number_attr, op_defs.is_list(arg), False)


def registered_gradient(name: str) -> Callable[..., Any]:
    def gradient(node: Any, *incoming: Any) -> Any:
        if name not in registration.REGISTERED:
            raise LookupError(errors.describe(f"{name} has no gradient", None, f"add tf.RegisterGradient({name!r})"))
        found = registration.REGISTERED[name]
        return found(node, *incoming) if found else [None] * len(node.inputs)

    gradient.is_provisional = True  # type: ignore[attr-defined]
    return gradient


def as_results(record: OpDef, flat: Sequence[Any]) -> Any:
    """A flat list of outputs as rules and bodies give them."""
    return flat[0] if len(record.outputs) == 1 and not record.outputs[0].is_list else flat


def define(proto: Any, infer: ShapeFunction | None, body: Callable[..., Any] | None = None, **options: Any) -> OpDef:
    """Registers an op. Without a body, it needs a kernel to run."""
    if op_defs.lookup(proto.name):
        raise failure(errors.ALREADY_EXISTS, f"There is already an op named {proto.name}")
    inputs, outputs = tuple(map(_arg, proto.input_arg)), tuple(map(_arg, proto.output_arg))
    inferred = {name for arg in inputs for name in (arg.type_attr, arg.count_attr)}

    def check(attrs: Mapping[str, Any]) -> Any:
        try:
            definition = node_def(record, attrs)
            op_defs.complete(definition, proto, op_defs.flat_types(proto.input_arg, definition.attr))
        except (ValueError, TypeError) as error:
            raise Fault(str(error)) from None
        return definition

    def rule(*args: Any, **attrs: Any) -> Any:
        """Only tracing asks for shapes."""
        flat = [x for arg, value in zip(inputs, args) for x in (value if arg.is_list else [value])]
        found: Sequence[Shape] = [None] * len(record.output_dtypes(attrs))
        is_traced = type(flat[0]) is Traced if flat else not context.executing_eagerly()
        definition = check(attrs) if is_traced or record.attrs else None
        if is_traced and infer is not None:
            found = infer(definition, attrs, record.group([x.shape for x in flat], attrs))
        return as_results(record, found)

    def without_kernel(*args: Any, **attrs: Any) -> Any:
        types = {name: value for name, value in attrs.items() if name in record.types}
        raise Fault(f"no kernel is registered for this device and {types or 'op'}", running=errors.NotFoundError)

    def checked_body(*args: Any, **attrs: Any) -> Any:
        if record.composed:
            check(attrs)
        return (body or without_kernel)(*args, **attrs)

    record = OpDef(
        proto.name,
        inputs,
        outputs,
        {
            each.name: attributes.decode(each.default_value) if each.HasField("default_value") else REQUIRED
            for each in proto.attr
            if each.name not in inferred
        },
        tuple(each.name for each in proto.attr),
        {
            each.name: frozenset(map(dtypes.as_dtype, each.allowed_values.list.type)) or dtypes.ANY
            for each in proto.attr
            if op_defs.kind_of(each)[0] == "type"
        },
        rule,
        checked_body,
        registered_gradient(proto.name),
        host=True,
        reenters=True,
        partial=True,
        stateful=proto.is_stateful,
        effects=proto.is_stateful or not outputs,
        empty_lists=any(each.name in inferred and each.has_minimum and not each.minimum for each in proto.attr),
        kinds={each.name: each.type for each in proto.attr},
        **options,
    )
    OPS[proto.name], op_defs.CUSTOM[proto.name] = record, proto
    op_defs.WITH_BODIES.update([proto.name] if body else ())
    setattr(raw, proto.name, caller(record))
    return record


def snake_case(name: str) -> str:
    """An op's name as a function's: ZeroOut gives zero_out, and Conv2DBackprop conv2d_backprop."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name.replace(">", "_")).lower()
    return f"_{text}" if keyword.iskeyword(text) else text


def python_function(name: str) -> Callable[..., Any]:
    """The op as a function of its inputs, then its attributes, then `name`."""
    call = raw_op(name)
    parameters = inspect.signature(call).parameters.values()
    signature = inspect.Signature([each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in parameters])

    def function(*args: Any, **kwargs: Any) -> Any:
        return call(**signature.bind(*args, **kwargs).arguments)

    function.__name__ = function.__qualname__ = snake_case(name)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
