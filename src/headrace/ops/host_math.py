"""SciPy's special functions, on several threads where the arrays are large."""

import importlib
from typing import Any

import numpy as np

from headrace.runtime.threads import thread_count

_PIECE = 1 << 14  # elements


def scipy(name: str, *args: Any) -> Any:
    function = getattr(importlib.import_module("scipy.special"), name)
    shares = max(getattr(args[0], "size", 0), getattr(args[-1], "size", 0)) // _PIECE
    if shares < 2 or (threads := min(shares, thread_count())) < 2:
        return function(*args)
    from concurrent.futures import ThreadPoolExecutor

    operands = np.broadcast_arrays(*args)
    waiting = enumerate(list(zip(*[np.array_split(x.ravel(), shares) for x in operands])))
    parts: list[Any] = [None] * shares

    def work() -> None:
        with np.errstate(all="ignore"):
            for number, piece in waiting:
                parts[number] = function(*piece)

    with ThreadPoolExecutor(threads - 1) as pool:  # this thread works too, so a busy machine costs little
        helpers = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for helper in helpers:
            helper.result()
    joined = np.concatenate(parts, -1)  # with a first axis, if the function has several results
    return joined.reshape(joined.shape[:-1] + operands[0].shape)
