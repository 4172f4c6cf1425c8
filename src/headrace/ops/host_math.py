"""SciPy's special functions, on several threads where the arrays are large."""

import importlib
from typing import Any

import numpy as np

from headrace.runtime.threads import thread_count

_FOR_EACH_THREAD = 1 << 14  # elements


def scipy(name: str, *args: Any) -> Any:
    function = getattr(importlib.import_module("scipy.special"), name)
    shares = max(getattr(args[0], "size", 0), getattr(args[-1], "size", 0)) // _FOR_EACH_THREAD
    if shares < 2 or (threads := min(shares, thread_count())) < 2:
        return function(*args)
    from concurrent.futures import ThreadPoolExecutor

    operands = np.broadcast_arrays(*args)
    with ThreadPoolExecutor(threads) as pool:
        quiet = np.errstate(all="ignore")(function)
        parts = list(pool.map(quiet, *[np.array_split(x.ravel(), threads) for x in operands]))
    joined = np.concatenate(parts, -1)  # with a first axis, if the function has several results
    return joined.reshape(joined.shape[:-1] + operands[0].shape)
