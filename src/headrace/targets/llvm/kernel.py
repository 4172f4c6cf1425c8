"""What the generators give, and the runtime calls."""

import hashlib
from dataclasses import dataclass
from typing import Any

NAME = "KERNEL"  # in a module's text, it is replaced by `content_name` of that text
# Starts a module whose addresses x86 computes for free. It can skip strength reduction, a third of LLVM's time.
PLAIN_ADDRESSES = "; plain addresses"


def content_name(text: str) -> str:
    return "k" + hashlib.sha256(text.encode()).hexdigest()[:40]


@dataclass(eq=False)
class Kernel:
    """`void kernel(frame, slots, begin, end)`, which does the units of work from `begin` to `end`.

    `frame[slots[i]]` holds the address or the size of `arguments[i]`.
    """

    text: str
    arguments: list[Any]
    units: Any
    unit_cost: float  # in cycles, roughly
    serial: bool = False
    summary: str = ""
    flops: Any = 0
    name: str = ""  # of its code, once that is loaded; the text is then dropped
