"""Has the C library keep the memory of freed tensors, since fresh pages cost more than most ops do."""

import ctypes
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 128 << 20
_LARGEST_KEPT_BLOCK = 32 << 20  # the most that glibc allows


def keep_freed_memory() -> None:
    tuned = any(name.startswith("MALLOC_") and name.endswith("THRESHOLD_") for name in os.environ)
    if sys.platform == "linux" and not tuned and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
