"""All that headrace asks of a card. Another maker's needs this, and a back end for LLVM IR."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from headrace.targets.llvm.kernel import Kernel


class Launch(NamedTuple):
    """A call of a loaded kernel, whose parameters are the frame's address and an int32 for each slot."""

    function: Any
    blocks: int
    threads: int
    frame: int
    slots: Sequence[int]


class Driver(Protocol):
    """Work goes into one queue and is done in order, maybe after the call has returned. Calls come one at a time."""

    ordinal: int
    model: str
    capability: tuple[int, int]
    total_bytes: int

    def allocate(self, nbytes: int) -> int:
        """The address of new memory, or MemoryError."""

    def free(self, address: int) -> None:
        """Gives memory back, once the work that is queued has been done."""

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """Copies from the host, whose memory may change as soon as this returns."""

    def download(self, target: int, source: int, nbytes: int) -> None:
        """Waits for the queue, and copies to the host."""

    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    def wait(self) -> None: ...

    def wait_for_others(self) -> None:
        """Waits for the queues of this process's other libraries too."""

    def load(self, kernel: Kernel) -> Any: ...

    def batch(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A function that queues these launches."""
