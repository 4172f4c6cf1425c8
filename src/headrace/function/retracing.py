"""Warns once about a function that is traced again on nearly every call, and names the argument that causes it."""

import collections
import logging
import reprlib
from typing import Any

from headrace.core import errors, nest
from headrace.core.tensor import is_variable
from headrace.function.arguments import Arguments

_TRACES, _CALLS = 5, 10  # so many traces within so many calls are too many


class RetraceWatch:
    """Hears of each call that makes a trace."""

    def __init__(self) -> None:
        self._recent: collections.deque[tuple[int, dict[str, Any]]] = collections.deque(maxlen=_TRACES)
        self._has_warned = False

    def traced(self, name: str, call_number: int, given: dict[str, Any]) -> None:
        if self._has_warned:
            return
        calls = {argument: Arguments((value,), {}) for argument, value in given.items()}
        self._recent.append((call_number, {argument: (call.key, call.forms) for argument, call in calls.items()}))
        span, kinds = call_number - self._recent[0][0] + 1, [kind for _, kind in self._recent]
        if len(kinds) < _TRACES or span > _CALLS or not given:
            return
        self._has_warned = True
        culprit = max(
            given, key=lambda argument: sum(a.get(argument) != b.get(argument) for a, b in zip(kinds, kinds[1:]))
        )
        same_key = kinds[-2].get(culprit, (None,))[0] == calls[culprit].key
        cause, fix = _explanation(given[culprit], same_key)
        problem = (
            f"{_TRACES} of the last {span} calls to {name}() triggered retracing: its argument {culprit!r} {cause}"
        )
        logging.getLogger("tensorflow").warning("%s", errors.describe(problem, errors.user_site(), fix))


def _explanation(value: Any, only_shapes_differ: bool) -> tuple[str, str]:
    if only_shapes_differ:
        return "keeps changing its shape or dtype", "pass reduce_retracing=True, or an input_signature with None sizes"
    if any(isinstance(leaf, int | float | str | bytes) for leaf in nest.flatten(value)):
        return f"is a Python value that keeps changing (now {reprlib.repr(value)})", "pass it as a tensor"
    if nest.is_nested(value) or is_variable(value):
        return "keeps changing its structure", "pass tensors of the same structure each time"
    return f"is a new {type(value).__name__} each time", "make it once, or pass the tensors that it holds"
