"""Looks for GPUs, if HEADRACE_GPU=1 asks for that."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.runtime.gpu.placement import Placement


def _search() -> tuple["Placement | None", str]:
    wanted = os.environ.get("HEADRACE_GPU") or "0"
    if wanted not in ("0", "1"):
        raise ValueError(f"HEADRACE_GPU must be 0 or 1, not {wanted!r}")
    if wanted == "0":
        return None, "GPUs are experimental, and HEADRACE_GPU=1 turns them on"
    try:
        from headrace.runtime.gpu import cuda
    except ImportError:
        return None, "the cuda extra is missing: pip install 'headrace[cuda]'"
    from headrace.runtime.gpu.placement import Placement

    try:
        return Placement(cuda.cards()), ""
    except LookupError as error:
        return None, str(error)


placement, why_none = _search()
