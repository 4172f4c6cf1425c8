"""tf.print and tf.debugging."""

import pprint
import sys
from collections.abc import Callable
from typing import Any

from headrace.api.reductions import reduce_all
from headrace.core import nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import is_tensor

_PLACEHOLDER = "\0tensor\0"


class _Placeholder:
    def __repr__(self) -> str:
        return _PLACEHOLDER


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
    outlines = [nest.map_structure(lambda x: _Placeholder() if is_tensor(x) else x, item) for item in inputs]
    template = sep.join(item if isinstance(item, str) else pprint.pformat(item) for item in outlines)
    tensors = [x for x in nest.flatten(inputs) if is_tensor(x)]
    text = raw.StringFormat(tensors, template=template, placeholder=_PLACEHOLDER, summarize=summarize)
    return raw.PrintV2(text, output_stream=stream, end=end, name=name)


def Assert(condition: Any, data: Any, summarize: int | None = None, name: str | None = None) -> Any:
    """Raises InvalidArgumentError, showing `data`, unless the condition holds."""
    return raw.Assert(condition, list(data), summarize=summarize, name=name)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Any:
    """The tensor itself, after checking that it holds no NaN or infinity."""
    return raw.CheckNumerics(tensor, message=message, name=name)


def _comparison(public: str, op_name: str, symbol: str) -> Callable[..., Any]:
    def check(x: Any, y: Any, message: str | None = None, summarize: int | None = None, name: str | None = None) -> Any:
        x = convert_to_tensor(x)
        problem = f"{message + ': ' if message else ''}x {symbol} y does not hold for every element of x and y:"
        return Assert(reduce_all(getattr(raw, op_name)(x, y)), [problem, x, y], summarize, name)

    check.__name__ = check.__qualname__ = public
    check.__doc__ = f"Raises InvalidArgumentError unless x {symbol} y for every element."
    return check


assert_equal, assert_none_equal = (
    _comparison("assert_equal", "Equal", "=="),
    _comparison("assert_none_equal", "NotEqual", "!="),
)
assert_less, assert_less_equal = (
    _comparison("assert_less", "Less", "<"),
    _comparison("assert_less_equal", "LessEqual", "<="),
)
assert_greater = _comparison("assert_greater", "Greater", ">")
assert_greater_equal = _comparison("assert_greater_equal", "GreaterEqual", ">=")
