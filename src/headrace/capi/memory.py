"""Keeps caches and garbage from growing."""

import gc
import itertools
from typing import Any

_MAX_ENTRIES = 512
_MAX_GARBAGE_BYTES = 16 << 20
_garbage_bytes = [0]


def remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    """Stores a value in a cache that drops its oldest entries when it is full."""
    if len(cache) >= _MAX_ENTRIES:
        for old in list(itertools.islice(cache, _MAX_ENTRIES // 4)):
            cache.pop(old, None)
    cache[key] = value
    return value


def let_go_of(size: int) -> None:
    """Graphs have cycles, and Python's collector does not know how large their tensors are."""
    _garbage_bytes[0] += size
    if _garbage_bytes[0] > _MAX_GARBAGE_BYTES:
        _garbage_bytes[0] = 0
        gc.collect()
