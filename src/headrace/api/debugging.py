"""tf.print and tf.debugging."""

import pprint
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from headrace.api.operators import same_type
from headrace.api.reductions import reduce_all
from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import Tensor, is_tensor

_PLACEHOLDER = "\0tensor\0"


class _Placeholder:
    def __repr__(self) -> str:
        return _PLACEHOLDER


class Verbatim:
    """A scalar string tensor that is printed without quotes."""

    def __init__(self, text: Any) -> None:
        self.text = text


def _is_computed(value: Any) -> bool:
    return type(value) is Verbatim or is_tensor(value)


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Any:
    """Prints tensors and Python values each time that it runs, also inside a tf.function."""
    streams = {id(None): "stderr", id(sys.stderr): "stderr", id(sys.stdout): "stdout"}
    stream = streams.get(id(output_stream), output_stream)
    if not (isinstance(stream, str) and (stream in streams.values() or stream.startswith("file://"))):
        raise ValueError(f"output_stream must be sys.stdout, sys.stderr or 'file://PATH', not {output_stream!r}")
    outlines = [nest.map_structure(lambda x: _Placeholder() if _is_computed(x) else x, item) for item in inputs]
    template = sep.join(item if isinstance(item, str) else pprint.pformat(item) for item in outlines)
    values = [x for x in nest.flatten(inputs) if _is_computed(x)]
    if (
        template == _PLACEHOLDER
        and is_tensor(only := values[0])
        and only.dtype is dtypes.string
        and only.shape.rank == 0
    ):
        values = [Verbatim(only)]
    if any(type(x) is Verbatim for x in values):
        first, *rest = template.split(_PLACEHOLDER)
        texts = [x.text if type(x) is Verbatim else raw.StringFormat([x], summarize=summarize) for x in values]
        text = raw.StringJoin([first, *[part for pair in zip(texts, rest) for part in pair]])
    else:
        text = raw.StringFormat(values, template=template, placeholder=_PLACEHOLDER, summarize=summarize)
    return raw.PrintV2(text, output_stream=stream, end=end, name=name)


def Assert(condition: Any, data: Any, summarize: int | None = None, name: str | None = None) -> Any:
    """Raises InvalidArgumentError, showing `data`, unless the condition holds."""
    return raw.Assert(condition, list(data), summarize=summarize, name=name)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Any:
    """The tensor itself, after checking that it holds no NaN or infinity."""
    return raw.CheckNumerics(tensor, message=message, name=name)


def assert_all_finite(x: Any, message: str, name: str | None = None) -> Any:
    """`x` itself, after checking that it holds no NaN or infinity."""
    return check_numerics(x, message, name)


def with_message(message: Any, problem: str) -> str:
    """An assertion's text: the caller's own message, if any, and then the problem."""
    return f"{message}: {problem}" if message else problem


def _assert_all(holds: Any, problem: str, shown: list[Any], summarize: int | None, name: str | None) -> Any:
    """What is known to fail in every call is reported while tracing."""
    holds = reduce_all(holds)
    if state.graph is not None and state.graph.outer is None and constant_value(holds) == np.False_:
        raise errors.InvalidArgumentError(None, None, errors.describe(problem.rstrip(":"), errors.user_site()))
    return Assert(holds, [problem, *shown], summarize, name)


def _comparison(public: str, op_name: str, symbol: str) -> Callable[..., Any]:
    def check(x: Any, y: Any, message: str | None = None, summarize: int | None = None, name: str | None = None) -> Any:
        x, y = same_type(x, y)
        problem = with_message(message, f"x {symbol} y does not hold for every element of x and y:")
        return _assert_all(getattr(raw, op_name)(x, y), problem, [x, y], summarize, name)

    check.__name__ = check.__qualname__ = public
    check.__doc__ = f"Raises InvalidArgumentError unless x {symbol} y for every element."
    return check


def _sign_check(public: str, op_name: str, symbol: str) -> Callable[..., Any]:
    def check(x: Any, message: str | None = None, summarize: int | None = None, name: str | None = None) -> Any:
        x = convert_to_tensor(x)
        problem = with_message(message, f"x {symbol} 0 does not hold for every element of x:")
        return _assert_all(getattr(raw, op_name)(x, 0), problem, [x], summarize, name)

    check.__name__ = check.__qualname__ = public
    check.__doc__ = f"Raises InvalidArgumentError unless x {symbol} 0 for every element."
    return check


assert_equal = _comparison("assert_equal", "Equal", "==")
assert_less = _comparison("assert_less", "Less", "<")
assert_less_equal = _comparison("assert_less_equal", "LessEqual", "<=")
assert_greater = _comparison("assert_greater", "Greater", ">")
assert_greater_equal = _comparison("assert_greater_equal", "GreaterEqual", ">=")
assert_negative = _sign_check("assert_negative", "Less", "<")
assert_non_positive = _sign_check("assert_non_positive", "LessEqual", "<=")
assert_positive = _sign_check("assert_positive", "Greater", ">")
assert_non_negative = _sign_check("assert_non_negative", "GreaterEqual", ">=")
_assert_unequal = _comparison("assert_none_equal", "NotEqual", "!=")


def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: str | None = None, name: str | None = None
) -> Any:
    """Raises InvalidArgumentError unless x != y for every element."""
    return _assert_unequal(x, y, message, summarize, name)


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: str | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """Raises InvalidArgumentError unless |x - y| <= atol + rtol * |y|. Both default to ten epsilons."""
    x, y = same_type(x, y)
    if not x.dtype.real_dtype.is_floating:
        raise ValueError(f"assert_near needs floats or complex numbers, not {x.dtype.name}")
    rtol, atol = (10 * float(x.dtype.real_dtype._limits().eps) if given is None else given for given in (rtol, atol))
    problem = with_message(message, "x and y are not within the tolerance of each other:")
    return _assert_all(abs(x - y) <= atol + rtol * abs(y), problem, [x, y], summarize, name)


def assert_type(tensor: Any, tf_type: Any, message: str | None = None, name: str | None = None) -> None:
    """Raises TypeError unless the tensor has this dtype."""
    found = (tensor if is_tensor(tensor) else convert_to_tensor(tensor)).dtype
    wanted = dtypes.as_dtype(tf_type)
    if found != wanted:
        raise TypeError(with_message(message, f"The tensor must be {wanted.name}, but is {found.name}"))


def assert_integer(x: Any, message: str | None = None, name: str | None = None) -> None:
    """Raises TypeError unless `x` has an integer dtype."""
    found = convert_to_tensor(x).dtype
    if not found.is_integer:
        raise TypeError(with_message(message, f"x must have an integer dtype, but is {found.name}"))


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> Any:
    """The one floating dtype of all the tensors and of `dtype`; float32 if there are none."""
    given = [dtype, *[x.dtype for x in tensors or () if x is not None]]
    found = {dtypes.as_dtype(kind) for kind in given if kind is not None} or {dtypes.float32}
    if len(found) > 1 or not all(kind.is_floating for kind in found):
        raise ValueError(f"Expected one floating dtype, but found {', '.join(sorted(kind.name for kind in found))}")
    return found.pop()


def assert_proper_iterable(values: Any) -> None:
    """Raises TypeError unless `values` is a collection, rather than one tensor, array or string."""
    if is_tensor(values) or isinstance(values, np.ndarray | str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"Expected a collection such as a list, not {type(values).__name__}")


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether `tensor` is a tf.Tensor of numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


def check_pinned(tensor: Any, name: str | None = None) -> Any:
    """Raises unless the tensor's memory is pinned for a GPU, as none of the CPU's is."""
    raise errors.FailedPreconditionError(None, None, "The tensor is in ordinary host memory, which is not pinned")
