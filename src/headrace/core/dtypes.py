"""TensorFlow's element types and how they map to NumPy's."""

import builtins
from functools import cached_property
from typing import Any

import numpy as np

from headrace.core.literal_types import LiteralType


class DType(LiteralType):
    """The type of a tensor's elements. There is one instance for each type."""

    __module__ = "tensorflow.python.framework.dtypes"

    def __new__(cls, type_enum: Any, handle_data: Any = None) -> "DType":
        if handle_data is not None:
            raise NotImplementedError("A DType cannot carry handle_data")
        return as_dtype(type_enum)

    name = ""
    as_datatype_enum = size = 0
    is_floating = is_integer = is_complex = is_bool = is_quantized = is_unsigned = False
    is_numeric = is_numpy_compatible = False

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype that stores these elements."""
        if self.name == "string" or not self.is_numpy_compatible:
            return np.dtype(object)
        if self.is_quantized:
            return np.dtype([(self.name, self.name[1:])])
        if hasattr(np, self.name):
            return np.dtype(self.name)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.name))

    @property
    def as_numpy_dtype(self) -> Any:
        if self is string:
            return object
        return self.numpy if self.is_quantized else self.numpy.type

    @property
    def base_dtype(self) -> "DType":
        return self

    @property
    def real_dtype(self) -> "DType":
        return {"complex64": float32, "complex128": float64}.get(self.name, self)

    def _limits(self) -> Any:
        if self.is_quantized or not (self.is_floating or self.is_integer):
            raise TypeError(f"{self.name} has no smallest or largest value")
        library: Any = np if hasattr(np, self.name) else __import__("ml_dtypes")
        return (library.finfo if self.is_floating else library.iinfo)(self.numpy)

    @property
    def min(self) -> Any:
        return self._limits().min

    @property
    def max(self) -> Any:
        return self._limits().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of image intensities in this type."""
        if self.is_bool:
            return False, True
        return 0, (1 if self.is_floating else self.max)

    def is_compatible_with(self, other: Any) -> builtins.bool:
        """Whether `other` names the same type."""
        return self is as_dtype(other)

    def is_subtype_of(self, other: Any) -> builtins.bool:
        """Whether `other` is the same type."""
        return self == other

    def most_specific_common_supertype(self, types: Any) -> "DType | None":
        """This type if all the others are the same, else None."""
        return self if all(self == other for other in types) else None

    @classmethod
    def experimental_type_proto(cls) -> Any:
        """The class of the message that holds a dtype."""
        from headrace.formats import schemas

        return schemas.SerializedDType

    @classmethod
    def experimental_from_proto(cls, proto: Any) -> "DType":
        """The dtype that a message holds."""
        return as_dtype(proto.datatype)

    def experimental_as_proto(self) -> Any:
        """The dtype as a message."""
        return self.experimental_type_proto()(datatype=self.as_datatype_enum)

    def __eq__(self, other: object) -> builtins.bool:
        if type(other) is DType or other is None:
            return self is other
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __int__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return DType, (self.name,)


_BY_KEY: dict[Any, DType] = {}
ALL: list[DType] = []


def _define(name: str, enum: int, size: int, *aliases: Any) -> DType:
    dtype = object.__new__(DType)
    dtype.name, dtype.as_datatype_enum, dtype.size = name, enum, size
    dtype.is_floating = "float" in name
    dtype.is_integer = name.startswith(("int", "uint"))
    dtype.is_complex = name.startswith("complex")
    dtype.is_bool = name == "bool"
    dtype.is_quantized = name.startswith("q")
    dtype.is_unsigned = name.startswith("uint")
    dtype.is_numpy_compatible = name not in ("resource", "variant")
    dtype.is_numeric = dtype.is_numpy_compatible and name not in ("bool", "string")
    _BY_KEY.update(dict.fromkeys((name, enum, *aliases), dtype))
    ALL.append(dtype)
    return dtype


float32 = _define("float32", 1, 4, "float", float)
float64 = double = _define("float64", 2, 8, "double")
int32 = _define("int32", 3, 4)
uint8 = _define("uint8", 4, 1)
int16 = _define("int16", 5, 2)
int8 = _define("int8", 6, 1)
string = _define("string", 7, 0, object)
complex64 = _define("complex64", 8, 8)
int64 = _define("int64", 9, 8)
bool = _define("bool", 10, 1, builtins.bool)
qint8 = _define("qint8", 11, 1)
quint8 = _define("quint8", 12, 1)
qint32 = _define("qint32", 13, 4)
bfloat16 = _define("bfloat16", 14, 2)
qint16 = _define("qint16", 15, 2)
quint16 = _define("quint16", 16, 2)
uint16 = _define("uint16", 17, 2)
complex128 = _define("complex128", 18, 16)
float16 = half = _define("float16", 19, 2, "half")
resource = _define("resource", 20, 0)
variant = _define("variant", 21, 0)
uint32 = _define("uint32", 22, 4)
uint64 = _define("uint64", 23, 8)
float8_e5m2 = _define("float8_e5m2", 24, 1)
float8_e4m3fn = _define("float8_e4m3fn", 25, 1)
float8_e4m3fnuz = _define("float8_e4m3fnuz", 26, 1)
float8_e4m3b11fnuz = _define("float8_e4m3b11fnuz", 27, 1)
float8_e5m2fnuz = _define("float8_e5m2fnuz", 28, 1)
int4 = _define("int4", 29, 1)
uint4 = _define("uint4", 30, 1)
int2 = _define("int2", 31, 1)
uint2 = _define("uint2", 32, 1)
float4_e2m1fn = _define("float4_e2m1fn", 33, 1)


class _FromNumpy(dict[np.dtype[Any], DType]):
    def __missing__(self, numpy: np.dtype[Any]) -> DType:
        name = "string" if numpy.kind in "OSUT" else numpy.names[0] if numpy.names else numpy.name
        if name not in _BY_KEY:
            raise TypeError(f"NumPy's {numpy} has no TensorFlow dtype")
        self[numpy] = _BY_KEY[name]
        return self[numpy]


FROM_NUMPY = _FromNumpy()


def as_dtype(type_value: Any) -> DType:
    """The DType for a name, an enum number, a NumPy dtype or an object that has a dtype."""
    if type(type_value) is DType:
        return type_value
    if isinstance(type_value, np.dtype):
        return FROM_NUMPY[type_value]
    if isinstance(type_value, str | int | type):
        if type_value in _BY_KEY:
            return _BY_KEY[type_value]
        if isinstance(type_value, type) and issubclass(type_value, (np.generic, int, str, bytes, complex)):
            return FROM_NUMPY[np.dtype(type_value)]
    elif hasattr(type_value, "dtype"):
        return as_dtype(type_value.dtype)
    raise TypeError(f"{type_value!r} is not a TensorFlow dtype")


# The sets of types that op records accept.
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGERS = SIGNED | UNSIGNED
INDICES = frozenset({int32, int64})
REALS = FLOATS | INTEGERS
NUMBERS = REALS | COMPLEX
QUANTIZED_DTYPES = frozenset(dtype for dtype in ALL if dtype.is_quantized)
ANY = frozenset(ALL)
