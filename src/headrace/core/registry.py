"""The op record, from which come raw ops, shape inference, execution, gradients and tests."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.dtypes import DType

REQUIRED: Any = object()


class Arg(NamedTuple):
    """One input or output of an op, which may stand for a list of tensors."""

    name: str
    dtype: DType | None  # set where the type is fixed
    type_attr: str  # the attribute that holds its type, or its list of types
    count_attr: str  # the attribute that holds the length of a list of one type
    is_list: bool
    static: bool  # the output's shape depends on its value, which rules and bodies get as ints

    @staticmethod
    def parse(text: str) -> "Arg":
        """Reads `x: T`, `size: int32!` (static), `values: N*T` or `inputs: *Tin` (mixed types)."""
        name, kind = (part.strip() for part in text.split(":"))
        count, star, type_name = kind.rstrip("!").rpartition("*")
        fixed = getattr(dtypes, type_name, None)
        fixed = fixed if isinstance(fixed, DType) else None
        return Arg(name, fixed, "" if fixed else type_name, count, bool(star), kind.endswith("!"))

    def length(self, attrs: Mapping[str, Any]) -> int:
        """How many tensors it stands for in an op with these attributes."""
        if not self.is_list:
            return 1
        return attrs[self.count_attr] if self.count_attr else len(attrs[self.type_attr])


@dataclass(eq=False, slots=True)
class OpDef:
    """Everything about one TensorFlow op.

    `shape` and `body` take the inputs in order, then the attributes in `keywords`. The rule
    checks its arguments, so a body can trust them. `gradient` takes the executed op and one
    gradient for each output, and gives a gradient, None or a function that makes one for each input.
    """

    name: str
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    attrs: Mapping[str, Any]  # those that callers set, with their defaults
    keywords: tuple[str, ...]  # those that the body takes, which may include inferred types
    types: Mapping[str, frozenset[DType]]  # the allowed values of each type attribute
    shape: Callable[..., Any]
    body: Callable[..., Any]
    gradient: Callable[..., Any] | None = None
    host: bool = False  # has only a Python body
    reenters: bool = False  # its body runs TensorFlow code
    stateful: bool = False  # two runs with the same inputs may differ
    effects: bool = False  # runs even if nothing uses its outputs
    exact: bool = False  # gives the same bits on NumPy and compiled, whatever the dtype
    widen: bool = False  # computes 16-bit floats in float32
    dynamic: bool = False  # the body accepts static inputs that hold run-time scalars
    partial: bool = False  # the rule also takes inputs of unknown rank, and unknown static inputs
    composed: bool = False  # its body applies other ops to tensors, in its place
    empty_lists: bool = False  # a counted list of inputs may be empty
    hidden: Callable[..., Any] | None = None  # from the attributes, a last input that callers do not pass
    work: Callable[..., int] | None = None  # operations for these arrays, where it is not their size
    ufunc: Any = None  # the body, where that is one NumPy call
    traced: Callable[..., Any] | None = None  # replaces the body when the op is being compiled
    unrolled: Callable[..., Any] | None = None  # a host op's body for the compiler, which refuses all but small sizes
    kinds: Mapping[str, str] = field(default_factory=dict)  # declared types of attributes, such as "list(int)"
    has_lists: bool = field(init=False)
    has_statics: bool = field(init=False)

    def __post_init__(self) -> None:
        self.has_lists = any(arg.is_list for arg in self.inputs)
        self.has_statics = any(arg.static for arg in self.inputs)

    def group(self, flat: Sequence[Any], attrs: Mapping[str, Any]) -> Sequence[Any]:
        """One entry for each declared input, with list inputs as lists."""
        if not self.has_lists:
            return flat
        grouped, position = [], 0
        for arg in self.inputs:
            count = arg.length(attrs)
            grouped.append(list(flat[position : position + count]) if arg.is_list else flat[position])
            position += count
        return grouped

    def options(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that the rule and the body take."""
        return {name: attrs[name] for name in self.keywords}

    def output_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        found: list[DType] = []
        for arg in self.outputs:
            kind: Any = arg.dtype or attrs[arg.type_attr]
            found += kind if arg.is_list and not arg.count_attr else [kind] * arg.length(attrs)
        return found

    def listed(self, result: Any) -> Sequence[Any]:
        """A rule's or a body's result, with one entry for each output tensor."""
        if len(self.outputs) == 1 and not self.outputs[0].is_list:
            return (result,)
        return result if self.outputs else ()


class _RawOps:
    """Every op by its TensorFlow name, as a function of positional inputs and keyword attributes."""

    def __getattr__(self, name: str) -> Any:
        if name[:1].isupper() and importlib.import_module("headrace.ops").has_op(name):
            return vars(self)[name]
        raise AttributeError(f"headrace does not implement the op {name}")


OPS: dict[str, OpDef] = {}
raw = _RawOps()
