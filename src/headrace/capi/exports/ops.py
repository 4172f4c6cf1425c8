"""Defining ops and their shape functions, and asking about those that exist."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.capi import attributes, custom_ops, kernels, libraries, op_defs
from headrace.capi.attributes import attr_values, serialized
from headrace.capi.boundary import checked, failure, ffi, kept, packed, pointer
from headrace.capi.declare import Header, c_api, experimental
from headrace.core import errors
from headrace.core.shapes import Shape
from headrace.formats import schemas

ops = Header("ops.h")
_BUILDER, _CONTEXT = "TF_OpDefinitionBuilder* builder", "TF_ShapeInferenceContext* ctx"
_RESULT = "TF_ShapeHandle* result, TF_Status* status"
_RELATIONS = {"": (operator.eq, ""), "AtLeast": (operator.ge, " or more"), "AtMost": (operator.le, " or less")}


@dataclass
class Builder:
    """A TF_OpDefinitionBuilder."""

    name: str
    specs: dict[str, list[str]] = field(default_factory=lambda: {"Input": [], "Output": [], "Attr": []})
    fields: dict[str, Any] = field(default_factory=dict)  # of the OpDef
    shape_function: int = 0

    def infer(self, definition: Any, attrs: Mapping[str, Any], given: Sequence[Any]) -> Sequence[Shape]:
        count = len(op_defs.flat_types(op_defs.CUSTOM[self.name].output_arg, definition.attr))
        inference = Inference(definition, [y for x in given for y in (x if type(x) is list else [x])], [None] * count)
        try:
            with checked() as status:
                function = pointer("TF_ShapeInferenceFunction", self.shape_function)
                function(pointer("TF_ShapeInferenceContext*", id(inference)), status)
        except errors.OpError as error:
            raise errors.Fault(error.message, running=type(error)) from None
        return inference.outputs


@dataclass
class Inference:
    """A TF_ShapeInferenceContext."""

    definition: Any
    inputs: list[Shape]
    outputs: list[Shape]


@dataclass
class Box:
    """A TF_ShapeHandle or a TF_DimensionHandle. None is unknown."""

    value: Any = None


ops.add("TF_OpDefinitionBuilder* TF_NewOpDefinitionBuilder(const char* name)", "Starts to define an op.", Builder)
ops.deleter("TF_DeleteOpDefinitionBuilder", "TF_OpDefinitionBuilder")
for _part, _example in {"Input": "x: T", "Output": "y: N * float", "Attr": "T: {float, int32} = DT_FLOAT"}.items():
    ops.add(
        f"void TF_OpDefinitionBuilderAdd{_part}({_BUILDER}, const char* spec)",
        f'Adds an {_part.lower()}, such as "{_example}".',
        lambda builder, spec, part=_part: builder.specs[part].append(spec),
    )
for _flag in ("IsCommutative", "IsAggregate", "IsStateful", "AllowsUninitializedInput"):
    ops.add(
        f"void TF_OpDefinitionBuilderSet{_flag}({_BUILDER}, bool value)",
        "Sets this field of the OpDef.",
        lambda builder, value, flag=_flag: builder.fields.update({custom_ops.snake_case(flag): value}),
    )
ops.add(
    f"void TF_OpDefinitionBuilderDeprecated({_BUILDER}, int version, const char* explanation)",
    "Notes from which version of GraphDef the op is deprecated.",
    lambda builder, version, text: builder.fields.update(deprecation={"version": version, "explanation": text}),
)
ops.setter(
    f"void TF_OpDefinitionBuilderSetShapeInferenceFunction({_BUILDER}, TF_ShapeInferenceFunction function)",
    "shape_function",
    "Gives the function that finds the outputs' shapes while a graph is built.",
)


@ops("void TF_RegisterOpDefinition(TF_OpDefinitionBuilder* ~builder, TF_Status* status)")
def register(builder: Builder) -> None:
    """Registers the op, and frees the builder."""
    proto = op_defs.parse(builder.name, *builder.specs.values())
    proto.MergeFrom(schemas.OpDef(**builder.fields))
    custom_ops.define(proto, builder.infer if builder.shape_function else None)


for _kind in ("Shape", "Dimension"):
    ops.add(f"TF_{_kind}Handle* TF_New{_kind}Handle()", f"An unknown {_kind.lower()}.", Box)
    ops.deleter(f"TF_Delete{_kind}Handle", f"TF_{_kind}Handle")
ops.add("int TF_DimensionHandleValueKnown(TF_DimensionHandle* dim)", "Whether it is.", lambda x: x.value is not None)
ops.add(
    "int64_t TF_DimensionHandleValue(TF_DimensionHandle* dim)",
    "The size, or -1.",
    lambda dim: -1 if dim.value is None else dim.value,
)
for _result, _name, _parameters, _summary, _call in [
    ("int64_t", "NumInputs", "", "The number of input tensors.", lambda inference: len(inference.inputs)),
    ("TF_ShapeHandle*", "Scalar", "", "A new handle of rank 0.", lambda _: Box(())),
    ("TF_ShapeHandle*", "VectorFromSize", ", size_t size", "A new handle of rank 1.", lambda _, n: Box((_size(n),))),
    ("int", "RankKnown", ", TF_ShapeHandle* shape", "Whether it is.", lambda _, shape: shape.value is not None),
    (
        "int64_t",
        "Rank",
        ", TF_ShapeHandle* shape",
        "The rank, or -1.",
        lambda _, shape: -1 if shape.value is None else len(shape.value),
    ),
]:
    ops.add(f"{_result} TF_ShapeInferenceContext{_name}({_CONTEXT}{_parameters})", _summary, _call)


def _size(unsigned: int) -> int | None:
    return unsigned if unsigned < 2**63 else None


def _position(items: Sequence[Any], index: int, what: str) -> int:
    if not 0 <= index < len(items):
        raise ValueError(f"The op has no {what} {index}")
    return index


@ops(f"void TF_ShapeInferenceContextGetInput({_CONTEXT}, int i, {_RESULT})")
def get_input(inference: Inference, index: int, result: Box) -> None:
    """An input's shape."""
    result.value = inference.inputs[_position(inference.inputs, index, "input")]


@ops(f"void TF_ShapeInferenceContextSetOutput({_CONTEXT}, int i, TF_ShapeHandle* shape, TF_Status* status)")
def set_output(inference: Inference, index: int, shape: Box) -> None:
    """Sets an output's shape."""
    inference.outputs[_position(inference.outputs, index, "output")] = shape.value


@ops(f"void TF_ShapeInferenceContextSetUnknownShape({_CONTEXT}, TF_Status* status)")
def set_unknown(inference: Inference) -> None:
    """Leaves every output's shape unknown."""
    inference.outputs = [None] * len(inference.outputs)


@ops(f"void TF_ShapeInferenceContext_GetAttrType({_CONTEXT}, const char* name, TF_DataType* >value, TF_Status* status)")
def type_attr(inference: Inference, name: str) -> int:
    """An attribute that holds a type."""
    return attributes.read(inference.definition, name, "type", missing=errors.NOT_FOUND)


def _with_rank(relation: str, _: Inference, shape: Box, rank: int, result: Box) -> None:
    dims = shape.value
    holds, words = _RELATIONS[relation]
    if dims is not None and not holds(len(dims), rank):
        result.value = None
        raise ValueError(f"The shape {dims} must have rank {rank}{words}")
    if not 0 <= rank < 255:
        raise ValueError(f"No tensor has rank {rank}")
    result.value = (None,) * rank if dims is None and not relation else dims


for _relation in _RELATIONS:
    ops.add(
        f"void TF_ShapeInferenceContextWithRank{_relation}({_CONTEXT}, TF_ShapeHandle* shape, int64_t rank, {_RESULT})",
        "Checks the rank, and gives the shape with what that adds.",
        lambda *args, relation=_relation: _with_rank(relation, *args),
    )


@ops(f"void TF_ShapeInferenceContextDim({_CONTEXT}, TF_ShapeHandle* shape, int64_t axis, TF_DimensionHandle* result)")
def dimension(_: Inference, shape: Box, axis: int, result: Box) -> None:
    """The size along an axis, which may count from the end. Unknown if there is no such axis."""
    dims = shape.value or ()
    result.value = dims[axis] if -len(dims) <= axis < len(dims) else None


@ops(f"void TF_ShapeInferenceContextSubshape({_CONTEXT}, TF_ShapeHandle* shape, int64_t start, int64_t end, {_RESULT})")
def subshape(_: Inference, shape: Box, start: int, end: int, result: Box) -> None:
    """The axes from `start` up to `end`, which may count from the end."""
    dims = shape.value
    if dims is not None:
        first, last = (min(each, len(dims)) + len(dims) * (each < 0) for each in (start, end))
        if not 0 <= first <= last:
            raise ValueError(f"The shape {dims} has no axes from {start} to {end}")
    result.value = dims and dims[start:end]


@ops(f"void TF_ShapeInferenceContextConcatenateShapes({_CONTEXT}, TF_ShapeHandle* a, TF_ShapeHandle* b, {_RESULT})")
def concatenate(_: Inference, first: Box, second: Box, result: Box) -> None:
    """The axes of one shape, then those of the other."""
    result.value = None if None in (first.value, second.value) else first.value + second.value


# Libraries


@c_api("TF_Library* TF_LoadLibrary(const char* path, TF_Status* status)")
@experimental("TF_Library* TF_LoadPluggableDeviceLibrary(const char* path, TF_Status* status)")
def load_library(path: str) -> libraries.Library:
    """Loads a library of ops, kernels or devices. A second call gives the same handle."""
    return libraries.load(path)


c_api.add("void TF_DeleteLibraryHandle(TF_Library* library)", "Libraries stay loaded.", lambda _: None)
experimental.add("void TF_DeletePluggableDeviceLibraryHandle(TF_Library* library)", "It stays loaded.", lambda _: None)
c_api.add("TF_Buffer* TF_GetAllOpList()", "A serialized OpList of every op.", lambda: serialized(op_defs.op_list()))


@c_api("TF_Buffer TF_GetOpList(TF_Library* library)")
def library_ops(library: libraries.Library) -> bytes:
    """A serialized OpList of the ops that a library registered. The data stays the library's."""
    return packed("TF_Buffer", ffi().from_buffer(library.op_list), len(library.op_list))


@experimental("int TF_OpIsStateful(const char* op, TF_Status* status)")
def is_stateful(name: str) -> bool:
    """Whether two runs of an op with the same inputs may differ."""
    return op_defs.find(name).is_stateful


@experimental("const char* TF_GetNumberAttrForOpListInput(const char* op, int input, TF_Status* status)")
def number_attr(name: str, index: int) -> bytes:
    """The attribute that holds the length of an input."""
    args = op_defs.find(name).input_arg
    if not (found := args[_position(args, index, "input")].number_attr):
        raise failure(errors.NOT_FOUND, f"Input {index} of {name} is not a counted list")
    return kept(op_defs, found)


@dataclass
class AttrBuilder:
    """A TF_AttrBuilder."""

    op: str
    attrs: dict[str, Any] = field(default_factory=dict)


experimental.add("TF_AttrBuilder* TF_NewAttrBuilder(const char* op)", "Holds an op's type attributes.", AttrBuilder)
experimental.deleter("TF_DeleteAttrBuilder", "TF_AttrBuilder")


@experimental(
    "void TF_AttrBuilderCheckCanRunOnDevice(TF_AttrBuilder* builder, const char* device_type, TF_Status* status)"
)
def check_can_run(builder: AttrBuilder, device_type: str) -> None:
    """Fails with TF_NOT_FOUND unless the op has a kernel for these types on this kind of device."""
    if not kernels.choose(builder.op, device_type, attr_values(builder.attrs), built_in=True):
        raise failure(errors.NOT_FOUND, f"{builder.op} has no kernel for these types on a {device_type} device")
