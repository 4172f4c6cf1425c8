"""Python's operators and indexing on tensors and variables."""

import numbers
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import dispatch
from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import EagerTensor, Operators, Tensor, is_tensor

Binary = Callable[..., Any]
_LITERALS = (float, complex, str, list, tuple)
_TRUE_DIVISION_TYPES = {1: dtypes.float32, 2: dtypes.float32, 4: dtypes.float64, 8: dtypes.float64}

# The function as which Keras 2 records each operator on its symbolic tensors.
_FUNCTIONS = {
    **{name: f"__operators__.{name}" for name in ("add", "eq", "ne", "getitem")},
    **{name: f"math.{name}" for name in ("truediv", "floordiv", "pow", "abs")},
    **{name: f"math.logical_{name}" for name in ("and", "or", "xor")},
    **{"sub": "math.subtract", "mul": "math.multiply", "mod": "math.floormod", "matmul": "linalg.matmul"},
    **{"lt": "math.less", "le": "math.less_equal", "gt": "math.greater", "ge": "math.greater_equal"},
    **{"neg": "math.negative", "invert": "math.logical_not"},
}


def same_type(x: Any, y: Any) -> tuple[Any, Any]:
    """Both as tensors. A Python or NumPy value takes the other's dtype if it can."""
    if is_tensor(x) or not is_tensor(y):
        x = convert_to_tensor(x)
        return x, convert_to_tensor(y, dtype_hint=x.dtype)
    y = convert_to_tensor(y)
    return convert_to_tensor(x, dtype_hint=y.dtype), y


def add(x: Any, y: Any, name: str | None = None) -> Any:
    """Adds element by element. Strings are joined."""
    if type(x) is not type(y) or not isinstance(x, Tensor):
        x, y = same_type(x, y)
    return raw.Add(x, y, name=name) if x.dtype is dtypes.string else raw.AddV2(x, y, name=name or "Add")


def truediv(x: Any, y: Any, name: str | None = None) -> Any:
    """Divides element by element. Integers are cast to floats first."""
    if type(x) is not type(y) or not isinstance(x, Tensor):
        x, y = same_type(x, y)
    if x.dtype is not y.dtype:
        problem = f"x is {x.dtype.name} and y is {y.dtype.name}, but division needs one dtype"
        raise TypeError(errors.describe(problem, errors.user_site(), "convert one with tf.cast"))
    if x.dtype.is_integer:
        x, y = (raw.Cast(operand, DstT=_TRUE_DIVISION_TYPES[x.dtype.size]) for operand in (x, y))
    return raw.RealDiv(x, y, name=name)


def absolute(x: Any, name: str | None = None) -> Any:
    """The absolute value of each element; for complex ones, the magnitude."""
    x = convert_to_tensor(x)
    return raw.ComplexAbs(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else raw.Abs(x, name=name)


def _matmul(x: Any, y: Any, name: str | None = None) -> Any:
    return (raw.MatMul if x.ndim == y.ndim == 2 else raw.BatchMatMulV2)(x, y, name=name)


def _logical_or_bitwise(logical: Binary, bitwise: Binary) -> Binary:
    return lambda x, *y, name=None: (logical if x.dtype is dtypes.bool else bitwise)(x, *y, name=name)


def _operator(function: Binary, name: str, *, reflected: bool = False) -> Binary:
    op_name = None if name in ("lt", "le", "gt", "ge") else name

    def method(x: Any, y: Any) -> Any:
        try:
            if not isinstance(x, Tensor):
                x = convert_to_tensor(x)
            if not isinstance(y, Tensor):
                if isinstance(y, CompositeTensor) and not hasattr(y, "__tf_tensor__"):
                    return NotImplemented
                given = y
                try:
                    y = convert_to_tensor(y, None, x.dtype)
                except (TypeError, ValueError):
                    if (
                        not reflected
                        and hasattr(type(y), f"__r{name}__")
                        and not isinstance(y, numbers.Number | list | tuple | np.ndarray)
                    ):
                        return NotImplemented
                    raise
                # TensorFlow leaves `x + literal` to the op, whose error is of another class.
                if y.dtype is not x.dtype and type(given) in _LITERALS and (reflected or name != "add"):
                    problem = f"Cannot combine {reprlib.repr(given)} with a tensor of {x.dtype.name}"
                    raise TypeError(errors.describe(problem, errors.user_site(), "convert the tensor with tf.cast"))
            return function(y, x, name=op_name) if reflected else function(x, y, name=op_name)
        except Exception as error:
            if dispatch.is_foreign(x) or dispatch.is_foreign(y):
                return on_foreign(name, *((_like(x, y), x) if reflected else (x, y)))
            errors.hide_frames(error)
            raise

    return method


def _like(x: Any, value: Any) -> Any:
    return value if is_tensor(value) or dispatch.is_foreign(value) else convert_to_tensor(value, dtype_hint=x.dtype)


def on_foreign(operator: str, *operands: Any) -> Any:
    """Applies an operator, such as "add", to a library's symbolic tensor."""
    return dispatch.foreign_call(_FUNCTIONS[operator], *operands)


def _guarded(function: Binary, name: str) -> Binary:
    def method(*operands: Any) -> Any:
        try:
            return function(*operands)
        except Exception as error:
            if any(map(dispatch.is_foreign, nest.flatten(operands) + _slice_parts(operands[-1]))):
                return on_foreign(name, *operands)
            errors.hide_frames(error)
            raise

    return method


def _slice_parts(key: Any) -> list[Any]:
    return [part for item in nest.flatten(key) if type(item) is slice for part in (item.start, item.stop, item.step)]


def _equality(compare: Binary, with_none: bool) -> Binary:
    def method(x: Any, y: Any) -> Any:
        if y is None:
            return with_none
        if isinstance(y, CompositeTensor) and not hasattr(y, "__tf_tensor__"):
            return NotImplemented
        x, y = convert_to_tensor(x), y if is_tensor(y) else convert_to_tensor(y, x.dtype)
        same_shape = isinstance(y, Tensor) and (x._dims == y._dims or y._dims == ())
        return compare(x, y) if same_shape else compare(x, y, incompatible_shape_error=False)

    return method


def _bound(value: Any) -> Any:
    if type(value) is int:
        return value
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if (is_tensor(value) or isinstance(value, np.ndarray)) and dtypes.as_dtype(value.dtype).is_integer:
        tensor = convert_to_tensor(value)
        if tensor._dims in ((), None):
            return tensor
    problem = f"An index must be an integer, a slice, an ellipsis, tf.newaxis or a scalar integer tensor, not {value!r}"
    raise TypeError(errors.describe(problem, errors.user_site(), "use tf.gather to index with a list"))


def slice_arguments(key: Any) -> tuple[list[Any], dict[str, int]]:
    """Python's index as the begin, end and strides of a strided slice, and its masks."""
    rows: list[tuple[Any, ...]] = []
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    for position, item in enumerate(key if isinstance(key, tuple | list) else (key,)):
        if isinstance(item, slice):
            parts = zip((item.start, item.stop, item.step), (0, 0, 1))
            rows.append(tuple([default if part is None else _bound(part) for part, default in parts]))
            masks["begin_mask"] |= (item.start is None) << position
            masks["end_mask"] |= (item.stop is None) << position
        elif item is ... or item is None:
            rows.append((0, 0, 1))
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << position
        else:
            index = _bound(item)
            rows.append((index, index + 1, 1))
            masks["shrink_axis_mask"] |= 1 << position
    values = [value for row in rows for value in row]
    wide = any(abs(value) >= 2**31 if type(value) is int else value.dtype is dtypes.int64 for value in values)
    dtype = dtypes.int64 if wide else dtypes.int32

    def vector(column: int) -> Any:
        items = [row[column] for row in rows]
        if all(type(item) is int for item in items):
            return convert_to_tensor(np.array(items, dtype.numpy))
        return raw.Pack(
            [item if type(item) is int or item.dtype is dtype else raw.Cast(item, DstT=dtype) for item in items]
        )

    return [vector(column) for column in range(3)], masks


def _is_plain_index(item: Any) -> bool:
    if type(item) is slice:
        return {type(item.start), type(item.stop), type(item.step)} <= {int, type(None)}
    return type(item) is int or item is None or item is ...


def _with_ints(item: Any) -> Any:
    """An index with Python's integers in the place of eager ones."""
    if type(item) is slice:
        return slice(*map(_with_ints, (item.start, item.stop, item.step)))
    return int(item._value) if type(item) is EagerTensor and item.dtype in dtypes.INDICES and not item._dims else item


def _getitem(x: Any, key: Any) -> Any:
    if type(x) is EagerTensor and state.graph is None and not state.tapes and x._placed is None:
        items = key if type(key) is tuple else (key,)
        if not (is_plain := all(map(_is_plain_index, items))):
            items = tuple(map(_with_ints, items))
        if is_plain or all(map(_is_plain_index, items)):
            try:  # NumPy's basic indexing is TensorFlow's
                return EagerTensor(np.asarray(x._value[items if ... in items else (*items, ...)], None, "C"), x.dtype)
            except (IndexError, ValueError, TypeError):
                pass  # the op explains what is wrong
    if isinstance(key, bool) or (hasattr(key, "dtype") and key.dtype == dtypes.bool.name):
        from headrace.api.indexing import boolean_mask

        return boolean_mask(x, key)
    bounds, masks = slice_arguments(key)
    return raw.StridedSlice(x, *bounds, name="strided_slice", **masks)


def _not_equal_bits(x: Any, y: Any, name: str | None = None) -> Any:
    return raw.NotEqual(x, y, name=name)


def install() -> None:
    arithmetic = {
        **{"add": add, "sub": raw.Sub, "mul": raw.Mul, "truediv": truediv, "floordiv": raw.FloorDiv},
        **{"mod": raw.FloorMod, "pow": raw.Pow, "matmul": _matmul},
        "and": _logical_or_bitwise(raw.LogicalAnd, raw.BitwiseAnd),
        "or": _logical_or_bitwise(raw.LogicalOr, raw.BitwiseOr),
        "xor": _logical_or_bitwise(_not_equal_bits, raw.BitwiseXor),
    }
    comparisons = {"lt": raw.Less, "le": raw.LessEqual, "gt": raw.Greater, "ge": raw.GreaterEqual}
    methods = {name: _operator(function, name) for name, function in (arithmetic | comparisons).items()}
    methods |= {f"r{name}": _operator(function, name, reflected=True) for name, function in arithmetic.items()}
    invert = _logical_or_bitwise(raw.LogicalNot, raw.Invert)
    others = {"neg": raw.Neg, "abs": absolute, "invert": invert, "getitem": _getitem}
    others |= {"eq": _equality(raw.Equal, False), "ne": _equality(raw.NotEqual, True)}
    methods |= {name: _guarded(function, name) for name, function in others.items()}
    methods |= {"div": methods["truediv"], "rdiv": methods["rtruediv"]}  # Python 2's, which libraries still copy
    for name, method in methods.items():
        setattr(Operators, f"__{name}__", method)
