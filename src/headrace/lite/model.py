"""A TFLite model in memory, as both the interpreter and the converter see it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.shapes import Shape
from headrace.lite.flatbuffer import default_options


class Quantization(NamedTuple):
    """An integer `q` stands for `scale * (q - zero_point)`. Several scales run along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def scale(self) -> Any:
        return np.float32(self.scales[0])

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]

    def along(self, rank: int) -> tuple[Any, Any]:
        """The scales and the zero points as float32 arrays that broadcast against a tensor of this rank."""
        shape = (-1, *[1] * (rank - self.axis - 1)) if len(self.scales) > 1 else ()
        zero_points = self.zero_points * len(self.scales) if len(self.zero_points) == 1 else self.zero_points
        return np.array(self.scales, np.float32).reshape(shape), np.array(zero_points, np.float32).reshape(shape)

    def real(self, values: Any) -> Any:
        scales, zero_points = self.along(values.ndim)
        return np.asarray((values.astype(np.float32) - zero_points) * scales)


@dataclass(eq=False)
class Tensor:
    """`dims` has None for the sizes that may change; `shape` has the sizes that it starts with."""

    name: str
    dtype: DType
    dims: Shape
    data: Any = None
    quantization: Quantization | None = None
    is_variable: bool = False
    first_shape: tuple[int, ...] | None = None
    sparsity: dict[str, Any] = field(default_factory=dict)  # how the file holds `data`, which is dense here

    @property
    def shape(self) -> tuple[int, ...]:
        if self.first_shape is not None:
            return self.first_shape
        return tuple([1 if size is None else size for size in self.dims or ()])

    @staticmethod
    def constant(value: Any, name: str = "constant", quantization: Quantization | None = None) -> "Tensor":
        """Python's numbers become int32 or float32."""
        array = np.asarray(value)
        if not hasattr(value, "dtype"):
            array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
        return Tensor(name, dtypes.FROM_NUMPY[array.dtype], array.shape, array, quantization)


@dataclass(eq=False)
class Operator:
    """`name` is a builtin's, or with `custom` set, a custom op's. An input that is left out is None."""

    name: str
    inputs: list[Any]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    custom: bytes | None = None
    has_effects: bool = False  # set while converting: it stays even if nothing uses its outputs

    def __post_init__(self) -> None:
        self.options = default_options(self.name) | self.options

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def activation(self) -> str:
        return self.options.get("activation", "NONE")


@dataclass(eq=False)
class Subgraph:
    name: str
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)  # in the file's order; set by reading

    def used(self) -> list[Tensor]:
        """Its tensors, in the order of their first use."""
        inner = [x for operator in self.operators for x in (*operator.inputs, *operator.outputs) if x is not None]
        return list(dict.fromkeys([*self.inputs, *inner, *self.outputs]))


class Signature(NamedTuple):
    """Names for the inputs and the outputs of a subgraph, by their positions there."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(eq=False)
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature] = field(default_factory=dict)
    metadata: dict[str, bytes] = field(default_factory=dict)

    def operators(self) -> Iterator[Operator]:
        return (operator for subgraph in self.subgraphs for operator in subgraph.operators)


def present(tensors: Sequence[Any]) -> list[Tensor]:
    """Without the inputs that are left out."""
    return [tensor for tensor in tensors if tensor is not None]
