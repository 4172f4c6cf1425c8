"""Times each kernel and host op while a profile is being taken."""

import json
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace.core.errors import Site

_MAX_EVENTS = 500_000  # in the trace; totals go on counting


@dataclass(eq=False)
class Activity:
    """A kernel, a host op or a span of the user's, with its totals."""

    ops: str
    site: Site = None
    work: str = ""
    flops: float = 0
    nbytes: float = 0


class Profile:
    def __init__(self) -> None:
        self.totals: dict[Activity, list[Any]] = {}  # calls and seconds
        self._events: list[tuple[Activity, float, float, int]] = []
        self._named: dict[Any, Activity] = {}

    def named(self, ops: str, site: Site, work: str) -> Activity:
        return self._named.setdefault((ops, site, work), Activity(ops, site, work))

    def add(self, activity: Activity, began: float) -> None:
        seconds = time.perf_counter() - began
        total = self.totals.setdefault(activity, [0, 0.0])
        total[0] += 1
        total[1] += seconds
        if len(self._events) < _MAX_EVENTS:
            self._events.append((activity, began, seconds, threading.get_native_id()))

    def table(self, rows: int = 30) -> str:
        ranked = sorted(
            ((a, calls, seconds) for a, (calls, seconds) in self.totals.items() if a.work), key=lambda row: -row[2]
        )
        whole = sum(seconds for _, _, seconds in ranked)
        lines = [f"{'share':>6} {'calls':>7} {'µs each':>9} {'GFLOP/s':>8} {'GB/s':>6}  line, ops and work"]
        for activity, calls, seconds in ranked[:rows]:
            rates = [amount * calls / seconds / 1e9 for amount in (activity.flops, activity.nbytes)]
            lines.append(
                f"{seconds / whole:6.1%} {calls:7} {seconds / calls * 1e6:9.1f} {rates[0]:8.1f} {rates[1]:6.1f}"
                f"  {_place(activity.site)}  {activity.ops}  {activity.work}"
            )
        return "\n".join([*lines, f"{whole:.4f} s in {len(ranked)} kernels and host ops"])

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the Trace Event Format, which Perfetto and chrome://tracing open."""
        events = [
            {"name": a.ops, "ph": "X", "ts": began * 1e6, "dur": seconds * 1e6, "pid": os.getpid(), "tid": thread}
            | {"args": {"line": _place(a.site), "work": a.work}}
            for a, began, seconds, thread in self._events
        ]
        partial = Path(f"{path}.{os.getpid()}.partial")
        partial.write_text(json.dumps({"traceEvents": events}))
        partial.replace(path)


def _place(site: Site) -> str:
    return f"{os.path.basename(site[0])}:{site[1]}" if site else "-"


current: Profile | None = None
