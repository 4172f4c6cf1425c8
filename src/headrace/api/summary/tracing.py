"""tf.summary: recording which functions run, and how long they take."""

import logging
from typing import Any

from headrace.api import profiler as profiling
from headrace.api.summary.plugins import write_for
from headrace.core import context
from headrace.formats import events
from headrace.function.concrete import TracedFunction

_log = logging.getLogger("tensorflow")


class _Trace:
    """While it lasts, functions are called through it. Calls cost nothing extra at other times."""

    def __init__(self, of_graphs: bool, profiled: bool) -> None:
        self.graphs: dict[int, Any] = {}
        self.of_graphs, self.profiled, self._call = of_graphs, profiled, TracedFunction.call

        def noting(function: TracedFunction, tensors: Any) -> Any:
            if context.executing_eagerly():
                self.graphs[id(function.graph)] = function.graph
            return self._call(function, tensors)

        TracedFunction.call = noting  # type: ignore[method-assign, assignment]

    def stop(self) -> None:
        TracedFunction.call = self._call  # type: ignore[method-assign]
        if self.profiled:
            profiling.stop()


_trace: _Trace | None = None


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """Starts noting the graphs of the tf.functions that run; with `profiler`, also their times."""
    global _trace
    if _trace is not None or not context.executing_eagerly():
        _log.warning("tf.summary.trace_on does nothing inside a tf.function, or while a trace is on")
        return
    profiled = bool(profiler) and profiler_outdir is not None
    if profiled:
        profiling.start(profiler_outdir)
    elif profiler:
        _log.warning("No profile is taken, since tf.summary.trace_on got no profiler_outdir")
    _trace = _Trace(graph, profiled)


def trace_off() -> None:
    """Ends the trace, if one is on, and drops its graphs."""
    global _trace
    trace, _trace = _trace, None
    if trace is not None:
        trace.stop()


def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Ends the trace and writes its graphs. A profile goes to the folder that `trace_on` got."""
    if not context.executing_eagerly():
        _log.warning("tf.summary.trace_export does nothing inside a tf.function")
        return
    trace = _trace
    if trace is None:
        raise ValueError("No trace is on; call tf.summary.trace_on first")
    trace_off()
    if trace.of_graphs:
        graphs = trace.graphs.values()
        write_for(
            "graph_run_metadata_graph",
            name,
            lambda: events.run_metadata([graph.as_graph_def() for graph in graphs]),
            step,
            content=b"1",
        )
