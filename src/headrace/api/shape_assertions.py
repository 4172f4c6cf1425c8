"""tf.debugging: assertions about ranks and sizes, made while tracing where the shapes are known."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.api import creation
from headrace.api.debugging import Assert, with_message
from headrace.core import errors, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor


def _require(holds: Any, problem: str, shape: Any, data: Any = None, summarize: int | None = None) -> Any:
    known = constant_value(holds)
    if known is None:
        return Assert(holds, [f"{problem}, but has shape", shape] if data is None else data, summarize)
    if not known:
        found = tuple(constant_value(shape, partial=True).tolist())
        raise ValueError(errors.describe(f"{problem}, but has shape {found}", errors.user_site()))
    return None


def _check_rank(x: Any, ranks: Any, compare: Any, wording: str, message: str | None) -> Any:
    ranks = [convert_to_tensor(rank) for rank in ranks]
    if any(rank._dims not in ((), None) for rank in ranks):
        raise ValueError("A rank must be a scalar")
    shape = creation.shape(x)
    wanted = " or ".join(str(constant_value(rank)) for rank in ranks)
    holds = raw.Any(compare(raw.Size(shape), ranks), 0)
    return _require(holds, with_message(message, f"The tensor must have rank {wording}{wanted}"), shape)


def assert_rank(x: Any, rank: Any, message: str | None = None, name: str | None = None) -> Any:
    """Checks that `x` has this rank."""
    return _check_rank(x, [rank], raw.Equal, "", message)


def assert_rank_at_least(x: Any, rank: Any, message: str | None = None, name: str | None = None) -> Any:
    """Checks that `x` has this rank or a higher one."""
    return _check_rank(x, [rank], raw.GreaterEqual, "at least ", message)


def assert_rank_in(x: Any, ranks: Any, message: str | None = None, name: str | None = None) -> Any:
    """Checks that `x` has one of these ranks."""
    return _check_rank(x, ranks, raw.Equal, "", message)


def assert_scalar(tensor: Any, message: str | None = None, name: str | None = None) -> None:
    """Raises ValueError unless the tensor is known to be a scalar."""
    shape = convert_to_tensor(tensor).shape
    if shape.rank != 0:
        raise ValueError(with_message(message, f"The tensor must be a scalar, but has shape {shape}"))


def _pattern(given: Any) -> tuple[bool, list[Any]]:
    """Whether any leading axes may come first, and an entry for each of the others."""
    if is_tensor(given) or isinstance(given, np.ndarray):
        given = np.asarray(given).tolist()
    if not hasattr(given, "__iter__"):
        raise ValueError(f"A shape to check must be a sequence of sizes or names, not {given!r}")
    entries = [entry.value if isinstance(entry, shapes.Dimension) else entry for entry in given]
    loose = [entry is ... or (isinstance(entry, str) and entry == "*") for entry in entries]
    if any(loose[1:]):
        raise ValueError(f"Only the first entry of a shape may be ... or '*', but it is {given!r}")
    entries = [int(entry) if isinstance(entry, str) and entry.isdecimal() else entry for entry in entries]
    return any(loose), entries[any(loose) :]


def assert_shapes(
    shapes: Any, data: Any = None, summarize: int | None = None, message: str | None = None, name: str | None = None
) -> None:
    """Checks (tensor, shape) pairs. A name stands for one size throughout, and None or "." for any size."""
    sizes: dict[Any, Any] = {}
    for x, given in shapes.items() if isinstance(shapes, Mapping) else shapes:
        if given is None or getattr(given, "rank", 0) is None:
            continue
        (loose, entries), shape = _pattern(given), creation.shape(x)
        problem, rank = with_message(message, f"The tensor must have shape {given!r}"), raw.Size(shape)
        counted = raw.Maximum(rank, 1)
        fits = rank >= len(entries) if loose else raw.Equal(counted, max(len(entries), 1))
        _require(fits, problem, shape, data, summarize)
        padded = raw.ConcatV2([[1], shape], 0)
        for axis, entry in enumerate(entries if entries or loose else [1], -max(len(entries), 1)):
            if entry is None or entry == ".":
                continue
            wanted = int(entry) if isinstance(entry, int | np.integer) else sizes.setdefault(entry, padded[axis])
            detail = (
                f" with {entry} = {constant_value(wanted)}"
                if entry in sizes and constant_value(wanted) is not None
                else ""
            )
            _require(raw.Equal(padded[axis], wanted), problem + detail, shape, data, summarize)
