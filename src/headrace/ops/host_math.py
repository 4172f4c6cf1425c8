"""SciPy's special functions, on several threads where the arrays are large."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.runtime.threads import thread_count

_PIECE = 1 << 14  # elements


def on_threads(function: Callable[..., Any], pieces: Sequence[Sequence[Any]]) -> list[Any]:
    """The function's result for each piece's arguments. It should release the GIL."""
    if len(pieces) < 2 or (threads := min(len(pieces), thread_count())) < 2:
        return [function(*piece) for piece in pieces]
    from concurrent.futures import ThreadPoolExecutor

    waiting, parts = enumerate(pieces), [None] * len(pieces)

    def work() -> None:
        with np.errstate(all="ignore"):
            for number, piece in waiting:
                parts[number] = function(*piece)

    with ThreadPoolExecutor(threads - 1) as pool:  # this thread works too, so a busy machine costs little
        helpers = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for helper in helpers:
            helper.result()
    return parts


def scipy(name: str, *args: Any) -> Any:
    function = getattr(importlib.import_module("scipy.special"), name)
    shares = max(getattr(args[0], "size", 0), getattr(args[-1], "size", 0)) // _PIECE
    if shares < 2 or thread_count() < 2:
        return function(*args)
    operands = np.broadcast_arrays(*args)
    parts = on_threads(function, list(zip(*[np.array_split(x.ravel(), shares) for x in operands])))
    joined = np.concatenate(parts, -1)  # with a first axis, if the function has several results
    return joined.reshape(joined.shape[:-1] + operands[0].shape)
