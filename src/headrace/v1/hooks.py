"""Hooks, which a monitored session calls around each of its runs."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.api.logs import get_logger
from headrace.api.summary.file_writer import FileWriterCache
from headrace.core import nest
from headrace.formats import files, schemas
from headrace.runtime import profiling
from headrace.saving.graph_defs import write_graph
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.optimizers import get_global_step

_WAITER_POLL_SECONDS = 0.5


class SessionRunArgs(NamedTuple):
    """What a hook adds to a run."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


class SessionRunValues(NamedTuple):
    """The values of a hook's fetches."""

    results: Any
    options: Any
    run_metadata: Any


class SessionRunContext:
    """The run that is under way."""

    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self._original_args, self._session, self._stop_requested = original_args, session, False

    original_args = property(lambda self: self._original_args)
    session = property(lambda self: self._session)
    stop_requested = property(lambda self: self._stop_requested)

    def request_stop(self) -> None:
        """Makes `should_stop` true after this run."""
        self._stop_requested = True


class SessionRunHook:
    """The base of hooks, whose methods do nothing."""

    def begin(self) -> None:
        """Called while ops can still be added to the graph."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """Called once the variables have their values, and again after each recovery."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """Gives what to add to the run."""

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Gets the values that `before_run` asked for."""

    def end(self, session: Any) -> None:
        """Called before the session closes, unless an error other than the end of the input closes it."""


class SecondOrStepTimer:
    """Is due at once, and then after every so many seconds or steps."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("Give a number of seconds or a number of steps, but not both")
        self._every_secs, self._every_steps = every_secs, every_steps
        self.reset()

    def reset(self) -> None:
        """Makes it due."""
        self._step: Any = None
        self._time = 0.0

    def should_trigger_for_step(self, step: Any) -> bool:
        """Whether it is due."""
        if self._step is None or self._step == step:
            return self._step is None
        if self._every_secs is not None:
            return time.time() >= self._time + self._every_secs
        return bool(step >= self._step + self._every_steps)

    def update_last_triggered_step(self, step: Any) -> tuple[Any, Any]:
        """Starts the next period, and gives the seconds and the steps of the last, or Nones."""
        now = time.time()
        passed = (None, None) if self._step is None else (now - self._time, step - self._step)
        self._step, self._time = step, now
        return passed

    def last_triggered_step(self) -> Any:
        """The step at which this period began, or None."""
        return self._step


class LoggingTensorHook(SessionRunHook):
    """Logs the values of tensors at the level INFO."""

    def __init__(
        self,
        tensors: Any,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[Any], str] | None = None,
    ) -> None:
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"every_n_iter must be positive, not {every_n_iter}")
        only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        self._tensors = dict(sorted(tensors.items())) if isinstance(tensors, dict) else {x: x for x in tensors}
        self._at_end, self._formatter = at_end, formatter

    def begin(self) -> None:
        find = graphs.get_default_graph().as_graph_element
        found = [find(x) for x in self._tensors.values()]
        self._fetches, self._runs = [x if hasattr(x, "dtype") else x.outputs[0] for x in found], 0
        if self._timer:
            self._timer.reset()

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._due = self._timer and self._timer.should_trigger_for_step(self._runs)
        return SessionRunArgs(self._fetches) if self._due else None

    def _log(self, values: list[Any]) -> None:
        seconds = self._timer and self._timer.update_last_triggered_step(self._runs)[0]
        named = dict(zip(self._tensors, values))
        with np.printoptions(suppress=True):
            if self._formatter:
                get_logger().info(self._formatter(named))
            else:
                text = ", ".join(f"{tag!s} = {value!s}" for tag, value in named.items())
                get_logger().info("%s", text if seconds is None else f"{text} ({seconds:.3f} sec)")

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._due:
            self._log(run_values.results)
        self._runs += 1

    def end(self, session: Any) -> None:
        if self._at_end:
            self._log(session.run(self._fetches))


class _StepHook(SessionRunHook):
    def begin(self) -> None:
        self._global_step_tensor = get_global_step()
        if self._global_step_tensor is None:
            raise RuntimeError(f"{type(self).__name__} needs a global step; call get_or_create_global_step")

    def _step(self, session: Any) -> Any:
        return session.run(self._global_step_tensor)


class StopAtStepHook(_StepHook):
    """Asks to stop after `num_steps` more steps, or at `last_step`."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Give num_steps or last_step, but not both")
        self._num_steps, self._last_step = num_steps, last_step

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._last_step is None:
            self._last_step = self._step(session) + self._num_steps

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= self._last_step:
            run_context.request_stop()


class CheckpointSaverListener:
    """What a CheckpointSaverHook calls around each save. The methods do nothing."""

    def begin(self) -> None:
        """Called while ops can still be added to the graph."""

    def before_save(self, session: Any, global_step_value: Any) -> None:
        """Called before each save."""

    def after_save(self, session: Any, global_step_value: Any) -> Any:
        """Called after each save. A true result stops the training."""

    def end(self, session: Any, global_step_value: Any) -> None:
        """Called before the session closes."""


class CheckpointSaverHook(_StepHook):
    """Saves at the start, at intervals and at the end."""

    def __init__(
        self,
        checkpoint_dir: Any,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Any = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Any = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("Give a saver or a scaffold, but not both")
        self._checkpoint_dir, self._save_path = checkpoint_dir, os.path.join(checkpoint_dir, checkpoint_basename)
        self._saver, self._scaffold, self._listeners = saver, scaffold, listeners or []
        self._timer, self._save_graph_def = SecondOrStepTimer(save_secs, save_steps), save_graph_def

    def begin(self) -> None:
        super().begin()
        self._summary_writer = FileWriterCache.get(self._checkpoint_dir)
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._saver is None:
            savers = [self._scaffold.saver] if self._scaffold else session.graph.get_collection(GraphKeys.SAVERS)
            if len(savers) != 1:
                raise RuntimeError(f"The graph's collection holds {len(savers)} savers; pass the one to use")
            self._saver = savers[0]
        if self._save_graph_def:
            write_graph(session.graph, self._checkpoint_dir, "graph.pbtxt")
        self._save(session, self._step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        step = self._step(session)
        if step != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)

    def _save(self, session: Any, step: Any) -> bool:
        """Whether a listener asks to stop."""
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        get_logger().info("Saving step %d to %s", step, self._save_path)
        self._saver.save(session, self._save_path, global_step=step, write_meta_graph=self._save_graph_def)
        saved = schemas.SessionLog(status=schemas.SessionLog.CHECKPOINT, checkpoint_path=self._save_path)
        self._summary_writer.add_session_log(saved, step)
        answers = [listener.after_save(session, step) for listener in self._listeners]
        return any(answers)


class _WritingHook(_StepHook):
    def __init__(self, steps: int | None, seconds: float | None, output_dir: Any, summary_writer: Any) -> None:
        self._timer, self._output_dir = SecondOrStepTimer(seconds, steps), output_dir
        self._summary_writer = summary_writer

    def begin(self) -> None:
        super().begin()
        if self._summary_writer is None and self._output_dir:
            self._summary_writer = FileWriterCache.get(self._output_dir)

    def end(self, session: Any = None) -> None:
        if self._summary_writer is not None:
            self._summary_writer.flush()


class StepCounterHook(_WritingHook):
    """Logs the steps per second, and writes them as a summary."""

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
    ) -> None:
        super().__init__(every_n_steps, every_n_secs, output_dir, summary_writer)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step):
            seconds, steps = self._timer.update_last_triggered_step(step)
            if seconds:
                report_speed(self._summary_writer, self._global_step_tensor, step, steps / seconds)


def report_speed(writer: Any, step_variable: Any, step: Any, speed: float) -> None:
    tag = f"{step_variable.name.rpartition(':')[0]}/sec"
    get_logger().info("%s: %g", tag, speed)
    if writer is not None:
        writer.add_summary(schemas.Summary(value=[{"tag": tag, "simple_value": speed}]), step)


class SummarySaverHook(_WritingHook):
    """Writes summaries at intervals."""

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: Any = None,
    ) -> None:
        if (scaffold is None) == (summary_op is None):
            raise ValueError("Give a scaffold or a summary_op, but not both")
        super().__init__(save_steps, save_secs, output_dir, summary_writer)
        self._scaffold, self._summary_op = scaffold, summary_op

    def begin(self) -> None:
        super().begin()
        self._next_step = None

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        self._due = self._next_step is None or self._timer.should_trigger_for_step(self._next_step)
        wanted = self._scaffold.summary_op if self._summary_op is None else self._summary_op
        summaries = nest.flatten(wanted) if self._due and wanted is not None else []
        return SessionRunArgs([self._global_step_tensor, *summaries])

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._summary_writer is None:
            return
        before, *summaries = run_values.results
        if self._due:
            step = self._step(run_context.session)
            if self._next_step is None:
                self._summary_writer.add_session_log(schemas.SessionLog(status=schemas.SessionLog.START), step)
            self._timer.update_last_triggered_step(step)
            for summary in summaries:
                self._summary_writer.add_summary(summary, step)
        self._next_step = (step if self._due else before + 1) + 1


class NanLossDuringTrainingError(RuntimeError):
    """What a NanTensorHook raises."""

    def __str__(self) -> str:
        return "The loss has become NaN"


class NanTensorHook(SessionRunHook):
    """Raises an error, or asks to stop, when the loss is NaN."""

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss, self._fails = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fails:
                raise NanLossDuringTrainingError
            get_logger().warning("The loss has become NaN, so training stops")
            run_context.request_stop()


class GlobalStepWaiterHook(_StepHook):
    """Holds the first run back until other workers have reached a step."""

    def __init__(self, wait_until_step: int) -> None:
        self._awaited = wait_until_step

    def before_run(self, run_context: SessionRunContext) -> None:
        while self._awaited > 0 and self._step(run_context.session) < self._awaited:
            time.sleep(_WAITER_POLL_SECONDS)
        self._awaited = 0


class FinalOpsHook(SessionRunHook):
    """Fetches values just before the session closes."""

    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._final_ops, self._feeds, self._values = final_ops, final_ops_feed_dict, None

    final_ops_values = property(lambda self: self._values)

    def end(self, session: Any) -> None:
        if self._final_ops is not None:
            self._values = session.run(self._final_ops, self._feeds)


class FeedFnHook(SessionRunHook):
    """Feeds each run with what a function gives."""

    def __init__(self, feed_fn: Callable[[], Any]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())


class ProfilerHook(_StepHook):
    """At intervals, writes the times of one run's kernels as `timeline-STEP.json`, in Chrome's trace format."""

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: Any = "",
        show_dataflow: bool = True,
        show_memory: bool = False,
    ) -> None:
        self._timer, self._output_dir = SecondOrStepTimer(save_secs, save_steps), output_dir
        self._next_step: Any = None
        self._profile: profiling.Profile | None = None

    def before_run(self, run_context: SessionRunContext) -> None:
        due = self._next_step is not None and self._timer.should_trigger_for_step(self._next_step)
        if due and profiling.current is None:
            self._profile = profiling.current = profiling.Profile()

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        profile, self._profile = self._profile, None
        if profile is not None:
            profiling.current = None
        step = self._step(run_context.session)
        if profile is not None or self._next_step is None:  # the first run mostly compiles
            self._timer.update_last_triggered_step(step)
        if profile is not None:
            files.makedirs(self._output_dir or ".")
            profile.write_trace(os.path.join(self._output_dir, f"timeline-{step}.json"))
        self._next_step = step + 1
