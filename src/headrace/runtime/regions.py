"""A region: the longest run of ops from some position that compiles into one native call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace.core.shapes import is_known
from headrace.runtime import jit
from headrace.runtime.specialise import NeedsInputs
from headrace.runtime.versions import Fact, Launch, Version, observed

if TYPE_CHECKING:
    from headrace.runtime.executor import Executor

_MAX_LAUNCHES = 2048
_MAX_VERSIONS = 128
_SERIES = 3  # versions that differ in one size only, as for a growing sequence, after which patience is not worth it


def _differs_by_one_size(seen: dict[Fact, tuple[int, ...]], slots: list[Any]) -> bool:
    pairs = [(before, observed(slots, *fact)) for fact, before in seen.items() if fact[1] == "shape"]
    changes = {(a, b) for before, now in pairs for a, b in zip(before, now) if a != b}
    return len(changes) == 1 and all(len(before) == len(now) for before, now in pairs)


class Region:
    """Keeps one version of the code for each kind of input that it has met."""

    def __init__(self, executor: "Executor", start: int) -> None:
        self.executor, self.start = executor, start
        self.constants: set[int] = set()  # slots whose integers shapes depend on
        self.versions: list[Version] = []
        self._facts: dict[Fact, None] = {}
        self._history: list[dict[Fact, tuple[int, ...]]] = []
        self._series: list[dict[Fact, tuple[int, ...]]] = []  # the history that the newest call goes on from
        self._table: tuple[Callable[[list[Any]], Any], dict[Any, Launch]] = (lambda slots: (), {})

    def run(self, slots: list[Any]) -> int:
        """Runs from the start as far as it can, and gives the position to go on from."""
        key_of, launches = self._table
        return (launches.get(key_of(slots)) or jit.compiling(self._prepare, slots))(slots)

    def start_again(self, slots: list[Any]) -> int:
        """For when another thread has resized a variable since the launch was chosen, or while it was."""
        self._table[1].clear()
        return self.start

    def _prepare(self, slots: list[Any]) -> Launch:
        launch = next(filter(None, (version.bind(slots) for version in self.versions)), None)
        if launch is None:
            version = self._compile(slots)
            launch = version.bind(slots)
            assert launch is not None or version.has_resizable, "a version's own guards fail"
            self.versions = [*self.versions[-_MAX_VERSIONS:], version]
            if launch is None:
                return self.start_again
        key_of, launches = self._table
        if len(launches) >= _MAX_LAUNCHES:
            launches.clear()
        launches[key_of(slots)] = launch
        return launch

    def _compile(self, slots: list[Any]) -> Version:
        self._series = [seen for seen in self._history if _differs_by_one_size(seen, slots)]
        while True:
            try:
                version = Version(self, slots)
                break
            except NeedsInputs as needed:
                self.constants |= needed.slots
        self._history = [*self._history[-_MAX_VERSIONS:], {fact: observed(slots, *fact) for fact in version.facts}]
        if not self._facts.keys() >= version.facts.keys():
            facts = self._facts | dict.fromkeys(version.facts)
            self._table, self._facts = (self._key_function(facts, slots), {}), facts
        return version

    def _key_function(self, facts: dict[Fact, None], slots: list[Any]) -> Callable[[list[Any]], Any]:
        parts = []
        for slot, what in facts:
            if what == "shape":
                parts.append(f"slots[{slot}].shape")
            elif what == "state" and not (slot in self.executor.fixed and is_known(slots[slot].declared)):
                parts.append(f"slots[{slot}].array.shape")
            elif what != "state":
                parts.append(f"observed(slots, {slot}, {what!r})")
        return eval(f"lambda slots: ({''.join(part + ', ' for part in parts)})", {"observed": observed})

    def varying(self, fact: Fact, values: tuple[int, ...]) -> list[bool]:
        """Which of these numbers have changed between calls, once there have been enough versions."""
        in_series = len(self._history) < self.executor.patience and len(self._series) >= _SERIES
        history, patience = (self._series, _SERIES) if in_series else (self._history, self.executor.patience)
        earlier = [seen[fact] for seen in history if fact in seen and len(seen[fact]) == len(values)]
        enough = len(earlier) >= patience and fact[1] != "alias"
        return [enough and value >= 2 and any(seen[i] != value for seen in earlier) for i, value in enumerate(values)]
