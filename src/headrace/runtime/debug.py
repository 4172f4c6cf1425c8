"""HEADRACE_DEBUG: prints the chosen stages of compilation to standard error."""

import os
import sys
from collections.abc import Callable

STAGES = ("graph", "regions", "ir", "loops", "plan", "llvm", "asm")
_chosen = set(os.environ.get("HEADRACE_DEBUG", "").replace(",", " ").split()) - {"0"}
if _chosen - {*STAGES, "1", "all", "verify"}:
    raise ValueError(f"HEADRACE_DEBUG takes 1, all, verify or any of {', '.join(STAGES)}; not {', '.join(_chosen)}")
_shown = set(STAGES) if "all" in _chosen else _chosen | set(STAGES[:5] if "1" in _chosen else ())

verifying = bool(_chosen)


def show(stage: str, text: Callable[[], object]) -> None:
    if stage in _shown:
        print(f"[headrace {stage}]\n{text()}", file=sys.stderr)
