"""Tensors: immutable eager values, and the symbolic ones that stand for them in a graph."""

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from headrace.core import dtypes, errors, shapes
from headrace.core.context import CPU_NAME
from headrace.core.dtypes import DType
from headrace.core.shapes import Shape, TensorShape

if TYPE_CHECKING:
    from headrace.core.graph import Graph, Operation


class TensorLike:
    """The base of everything that tf.is_tensor accepts."""

    __slots__ = ()


class Handle:
    """The value of a resource or variant tensor: a Python object in place of an array."""

    shape: tuple[int, ...] = ()

    def contents(self) -> "Contents | None":
        return None


# What a resource or a tensor list holds: the dtype and shape of its value or of one element.
Contents = tuple[DType, Shape]


class Reference:
    """A hashable stand-in for a tensor or variable, equal by identity."""

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    def deref(self) -> Any:
        return self._wrapped

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._wrapped is self._wrapped

    def __lt__(self, other: "Reference") -> bool:  # tf.nest sorts a dict's keys
        return id(self._wrapped) < id(other._wrapped)

    def __hash__(self) -> int:
        return id(self._wrapped)

    def __repr__(self) -> str:
        return f"<Reference wrapping {self._wrapped!r}>"


class Operators:
    """What tensors and variables share. `headrace.api.operators` installs the arithmetic."""

    __slots__ = ()
    __array_priority__ = 100
    _dims: Any

    @property
    def shape(self) -> TensorShape:
        return TensorShape._of(self._dims)

    def get_shape(self) -> TensorShape:
        """The static shape, as `shape` gives it."""
        return self.shape

    def ref(self) -> Reference:
        """A hashable stand-in, for use in sets and as a key."""
        return Reference(self)

    experimental_ref = ref

    def __hash__(self) -> int:
        raise TypeError(f"{type(self).__name__} is unhashable; use its .ref() as the key")

    if TYPE_CHECKING:

        def _binary(self, other: Any) -> Any: ...
        def _unary(self) -> Any: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _binary
        __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __and__ = __or__ = __matmul__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = _binary
        __neg__ = __abs__ = __invert__ = _unary


class Tensor(Operators, TensorLike):
    """An array of one dtype."""

    __module__ = "tensorflow.python.framework.tensor"
    __slots__ = ("__dict__", "__weakref__", "dtype")
    dtype: DType
    _contents: Contents | None
    is_packed = False
    OVERLOADABLE_OPERATORS = frozenset(
        [
            f"__{side}{name}__"
            for name in "add sub mul div truediv floordiv mod pow matmul and or xor".split()
            for side in ("", "r")
        ]
        + [f"__{name}__" for name in "lt le gt ge eq ne getitem invert neg abs".split()]
    )

    @property
    def name(self) -> str:
        raise AttributeError("Only a tensor of a graph has a name, and this one is eager")

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The value of a graph's tensor in a session."""
        if session is None or type(self) is EagerTensor:
            raise NotImplementedError("eval needs a tensor of a graph and a session; an eager tensor has .numpy()")
        return session.run(self, feed_dict)

    @property
    def ndim(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    def set_shape(self, shape: Any) -> None:
        """Checks the static shape against `shape`, and keeps what that adds."""
        self.shape.assert_is_compatible_with(shape)

    def __iter__(self) -> Iterator[Any]:
        if not self._dims:
            raise TypeError("Cannot iterate over a scalar tensor, or one of unknown rank")
        return (self[index] for index in range(self._dims[0]))

    def __bool__(self) -> bool:
        raise errors.OperatorNotAllowedInGraphError(f"A {type(self).__name__} cannot be used as a Python bool")

    __nonzero__ = __bool__  # TensorFlow Probability copies both

    def __copy__(self) -> "Tensor":
        return self

    def __deepcopy__(self, memo: Any) -> "Tensor":
        return self


class EagerTensor(Tensor):
    """A tensor with a value. `_value` is a C-ordered array that nobody changes, or a Handle."""

    __module__ = "tensorflow.python.framework.ops"
    __slots__ = ("_value",)
    device = backing_device = CPU_NAME
    _placed: Any = None  # the value as a DeviceArray, once a GPU has it. Reading `_value` then copies it to the host.

    def __init__(self, value: Any, dtype: DType) -> None:
        self._value = value
        self.dtype = dtype

    @property
    def _dims(self) -> Any:
        return self._value.shape

    @property
    def _contents(self) -> Contents | None:  # type: ignore[override]
        return self._value.contents() if isinstance(self._value, Handle) else None

    def _array(self) -> np.ndarray[Any, Any]:
        if isinstance(self._value, Handle):
            raise errors.InvalidArgumentError(None, None, f"A {self.dtype.name} tensor has no NumPy value")
        return self._value[self.dtype.name] if self.dtype.is_quantized else self._value

    def _item(self) -> Any:
        if self._array().size != 1:
            raise TypeError(f"A tensor of shape {self._dims} is not one number")
        return self._array().item()

    def _numpy(self) -> Any:
        return self.__array__(copy=False)[()]

    def __dlpack__(self, **options: Any) -> Any:
        """A capsule with a copy, since the consumer may write to it."""
        return self._array().copy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array().__dlpack_device__()

    def __buffer__(self, flags: int) -> memoryview:
        return self.__array__(copy=False).data

    def numpy(self) -> Any:
        """A copy of the value, as a NumPy array or scalar."""
        array = self._array()
        return array.copy() if array.ndim else array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            view = np.asarray(self._array(), dtype, copy=False).view()
            view.flags.writeable = False
            return view
        return np.array(self._array(), dtype)

    def __bool__(self) -> bool:
        array = self._array()
        return bool(array.size and array)

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __index__(self) -> int:
        return operator.index(self._array())

    def __len__(self) -> int:
        if not (dims := self._dims):
            raise TypeError("A scalar tensor has no len()")
        return dims[0]

    def _text(self, show: Any) -> str:
        if isinstance(self._value, Handle):
            return f"<{type(self._value).__name__}>"
        value = self._array()[()]
        text = show(value.item() if show is repr and isinstance(value, np.generic) else value)
        return "\n" + text if "\n" in text else text

    def __str__(self) -> str:
        return f"tf.Tensor({self._text(str)}, shape={self._dims}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self._dims}, dtype={self.dtype.name}, numpy={self._text(repr)}>"

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec) if self.dtype.is_numpy_compatible else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (
            self._array().view(self.dtype.numpy) if self.dtype.is_quantized else self._array(),
            self.dtype,
        )


class SymbolicTensor(Tensor):
    """One output of an operation in a graph."""

    __module__ = "tensorflow.python.framework.ops"
    __slots__ = ("_contents", "_dims", "graph", "op", "value_index")

    def __init__(self, op: "Operation", index: int, dtype: DType, dims: Shape) -> None:
        self.op, self.value_index, self.dtype, self._dims = op, index, dtype, dims
        self.graph: Graph = op.graph
        self._contents = None

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    @property
    def device(self) -> str:
        return self.op.device

    def set_shape(self, shape: Any) -> None:
        super().set_shape(shape)
        self._dims = shapes.merge(self._dims, shapes.as_shape(shape))

    def consumers(self) -> list["Operation"]:
        return self.graph.users_of(self)

    def _refuse(self, use: str, kind: type[Exception], fix: str) -> NoReturn:
        problem = f"The symbolic tensor {self.name} has no value while tracing, so it cannot be {use}"
        raise kind(errors.describe(problem, errors.user_site(), fix))

    def __bool__(self) -> bool:
        fix = "use tf.cond or tf.while_loop, or let AutoGraph convert this function"
        self._refuse("used as a Python bool", errors.OperatorNotAllowedInGraphError, fix)

    def __iter__(self) -> Iterator[Any]:
        if self._dims and self._dims[0] is None:
            self._refuse("iterated over", errors.OperatorNotAllowedInGraphError, "use tf.map_fn")
        return super().__iter__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._refuse("converted to NumPy", NotImplementedError, "use TensorFlow ops, or tf.numpy_function")

    def __len__(self) -> int:
        self._refuse("passed to len()", TypeError, "use x.shape[0] or tf.shape(x)[0]")

    def _describe(self, separator: str) -> str:
        shape = "" if self._dims is None and separator == ", " else f"{separator}shape={self.shape}"
        return f"{shape}{separator}dtype={self.dtype.name}"

    def __str__(self) -> str:
        return f'Tensor("{self.name}"{self._describe(", ")})'

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}'{self._describe(' ')}>"


def wrap(array: Any) -> EagerTensor:
    """A tensor that takes over an array which nobody else will change."""
    array = np.asarray(array, order="C")
    return EagerTensor(array, dtypes.FROM_NUMPY[array.dtype])


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, a variable, a sparse or ragged tensor, or stands in for one."""
    return isinstance(x, TensorLike) or hasattr(type(x), "is_tensor_like")


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether `tensor` belongs to a graph, and so has no value yet."""
    return type(tensor) is SymbolicTensor


def is_variable(x: Any) -> bool:
    """Whether `x` is a tf.Variable or stands in for one, as Keras's variables do."""
    return getattr(type(x), "_should_act_as_resource_variable", False) is not False
