"""The Supervisor, which starts a session and saves checkpoints and summaries from threads."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api.logs import get_logger
from headrace.api.summary.file_writer import FileWriter
from headrace.api.training import Coordinator
from headrace.core import context, errors
from headrace.formats import schemas
from headrace.saving.graph_defs import write_graph
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.hooks import report_speed
from headrace.v1.optimizers import get_global_step
from headrace.v1.queue_runners import LooperThread
from headrace.v1.session_managers import DEFAULTS, Scaffold, SessionManager
from headrace.v1.variables import global_variables


def _is_default(value: Any) -> bool:
    return type(value) is int and value == Supervisor.USE_DEFAULT


class Supervisor:
    """A coordinator, a session manager and a saver in one. Making it finalizes the graph."""

    USE_DEFAULT = 0

    def __init__(
        self,
        graph: Any = None,
        ready_op: Any = USE_DEFAULT,
        ready_for_local_init_op: Any = USE_DEFAULT,
        is_chief: bool = True,
        init_op: Any = USE_DEFAULT,
        init_feed_dict: Any = None,
        local_init_op: Any = USE_DEFAULT,
        logdir: Any = None,
        summary_op: Any = USE_DEFAULT,
        saver: Any = USE_DEFAULT,
        global_step: Any = USE_DEFAULT,
        save_summaries_secs: float = 120,
        save_model_secs: float = 600,
        recovery_wait_secs: float = 30,
        stop_grace_secs: float = 120,
        checkpoint_basename: str = "model.ckpt",
        session_manager: Any = None,
        summary_writer: Any = USE_DEFAULT,
        init_fn: Any = None,
        local_init_run_options: Any = None,
    ) -> None:
        if graph is None and context.executing_eagerly():
            raise RuntimeError("A Supervisor needs a graph; call disable_eager_execution first")
        self._graph, self._coord, self._grace = graph or graphs.get_default_graph(), Coordinator(), stop_grace_secs
        parts = {"init_op": init_op, "ready_op": ready_op, "ready_for_local_init_op": ready_for_local_init_op}
        parts |= {"local_init_op": local_init_op, "summary_op": summary_op, "saver": saver}
        with self._graph.as_default():
            if _is_default(saver) and not global_variables():
                parts["saver"] = None
            for name in [name for name, value in parts.items() if _is_default(value)]:
                parts[name] = Scaffold.get_or_default(name, *DEFAULTS[name])
            self._global_step = get_global_step() if _is_default(global_step) else global_step
            self._logdir = logdir if is_chief else None
            owns_writer = _is_default(summary_writer) or not is_chief
            self._summary_writer = self._new_writer() if owns_writer else summary_writer
        self._parts, self._is_chief, self._init_feed_dict, self._init_fn = parts, is_chief, init_feed_dict, init_fn
        self._save_summaries_secs = save_summaries_secs if is_chief else None
        self._save_model_secs = save_model_secs if is_chief else None
        self._save_path = self._logdir and os.path.join(self._logdir, checkpoint_basename)
        readiness = parts["ready_op"], None if parts["local_init_op"] is None else parts["ready_for_local_init_op"]
        self._session_manager = session_manager or SessionManager(
            parts["local_init_op"], *readiness, self._graph, recovery_wait_secs, local_init_run_options
        )
        self._graph.finalize()

    init_op = property(lambda self: self._parts["init_op"])
    ready_op = property(lambda self: self._parts["ready_op"])
    ready_for_local_init_op = property(lambda self: self._parts["ready_for_local_init_op"])
    summary_op = property(lambda self: self._parts["summary_op"])
    saver = property(lambda self: self._parts["saver"])
    coord = property(lambda self: self._coord)
    global_step = property(lambda self: self._global_step)
    init_feed_dict = property(lambda self: self._init_feed_dict)
    is_chief = property(lambda self: self._is_chief)
    save_model_secs = property(lambda self: self._save_model_secs)
    save_summaries_secs = property(lambda self: self._save_summaries_secs)
    save_path = property(lambda self: self._save_path)
    session_manager = property(lambda self: self._session_manager)
    summary_writer = property(lambda self: self._summary_writer)

    def _new_writer(self) -> FileWriter | None:
        with self._graph.as_default():
            return FileWriter(self._logdir) if self._logdir else None

    def _step(self, sess: Any) -> int | None:
        return None if self._global_step is None else int(sess.run(self._global_step))

    def _log(self, step: int | None = None, **fields: Any) -> None:
        if self._summary_writer is not None:
            self._summary_writer.add_session_log(schemas.SessionLog(**fields), step)

    def prepare_or_wait_for_session(
        self,
        master: str = "",
        config: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        start_standard_services: bool = True,
    ) -> Any:
        """A session that is ready to train, with the threads started."""
        self._coord.clear_stop()
        if self._summary_writer is not None:
            self._summary_writer.reopen()
        if self._is_chief:
            source = self.saver, self._logdir, None, wait_for_checkpoint, max_wait_secs
            sess = self._session_manager.prepare_session(
                master, self.init_op, *source, config, self._init_feed_dict, self._init_fn
            )
            if self._logdir:
                write_graph(self._graph, self._logdir, "graph.pbtxt")
            if self._summary_writer is not None:
                self._summary_writer.add_graph(self._graph)
            if start_standard_services:
                self.start_standard_services(sess)
        else:
            sess = self._session_manager.wait_for_session(master, config, max_wait_secs)
        if start_standard_services:
            self.start_queue_runners(sess)
        return sess

    def start_standard_services(self, sess: Any) -> list[LooperThread] | None:
        """Starts the threads that write summaries, the speed and checkpoints."""
        if not self._is_chief:
            raise RuntimeError("Only the chief runs the standard services")
        if not self._logdir:
            return None
        if self._global_step is not None:
            self._log(self._step(sess), status=schemas.SessionLog.START)
        threads = []
        if self._save_summaries_secs and self._summary_writer is not None:
            if self.summary_op is not None:
                threads.append(self.loop(self._save_summaries_secs, self._summarise, [sess]))
            if self._global_step is not None:
                last = [time.time(), self._step(sess)]
                threads.append(self.loop(self._save_summaries_secs, self._measure, [sess, last]))
        if self.saver and self._save_model_secs:
            threads.append(self.loop(self._save_model_secs, self._save, [sess]))
        return threads

    def _summarise(self, sess: Any) -> None:
        self.summary_computed(sess, sess.run(self.summary_op))

    def _measure(self, sess: Any, last: list[Any]) -> None:
        (then, earlier), last[:] = last, (time.time(), self._step(sess))
        report_speed(self._summary_writer, self._global_step, last[1], (last[1] - earlier) / max(last[0] - then, 1e-9))

    def _save(self, sess: Any) -> None:
        get_logger().info("Saving to %s", self._save_path)
        self.saver.save(sess, self._save_path, global_step=(step := self._step(sess)))
        self._log(step, status=schemas.SessionLog.CHECKPOINT, checkpoint_path=self._save_path)

    def start_queue_runners(self, sess: Any, queue_runners: Any = None) -> list[Any]:
        """Starts these queue runners, or those of the graph."""
        runners = self._graph.get_collection(GraphKeys.QUEUE_RUNNERS) if queue_runners is None else queue_runners
        return [thread for runner in runners for thread in runner.create_threads(sess, self._coord, True, True)]

    def loop(self, timer_interval_secs: float | None, target: Any, args: Any = None, kwargs: Any = None) -> Any:
        """Starts a thread that calls `target` at intervals until the supervisor stops."""
        return LooperThread.loop(self._coord, timer_interval_secs, target, args, kwargs)

    def stop(self, threads: Any = None, close_summary_writer: bool = True, ignore_live_threads: bool = False) -> None:
        """Stops the threads, and raises the error of one that failed. The session stays open."""
        self._coord.request_stop()
        try:
            self._coord.join(threads, self._grace, ignore_live_threads)
        finally:
            if close_summary_writer and self._summary_writer is not None:
                self._log(status=schemas.SessionLog.STOP)
                self._summary_writer.close()

    def request_stop(self, ex: Any = None) -> None:
        """Asks the threads to stop."""
        self._coord.request_stop(ex)

    def should_stop(self) -> bool:
        """Whether a stop was asked for."""
        return self._coord.should_stop()

    def stop_on_exception(self) -> Any:
        """Turns an exception in the block into a request to stop."""
        return self._coord.stop_on_exception()

    def wait_for_stop(self) -> None:
        """Returns once a stop is asked for."""
        self._coord.wait_for_stop()

    def summary_computed(self, sess: Any, summary: Any, global_step: Any = None) -> None:
        """Writes a summary."""
        if self._summary_writer is None:
            raise RuntimeError("This Supervisor has no summary writer; give it a logdir")
        self._summary_writer.add_summary(summary, self._step(sess) if global_step is None else global_step)

    @contextlib.contextmanager
    def managed_session(
        self,
        master: str = "",
        config: Any = None,
        start_standard_services: bool = True,
        close_summary_writer: bool = True,
    ) -> Iterator[Any]:
        """A ready session for a block. The end of the input leaves the block without an error."""
        sess = self.prepare_or_wait_for_session(master, config, start_standard_services=start_standard_services)
        with contextlib.closing(sess):
            try:
                yield sess
            except Exception as error:
                self.request_stop(error)
            finally:
                self.stop(close_summary_writer=close_summary_writer)

    PrepareSession, StartStandardServices = prepare_or_wait_for_session, start_standard_services
    StartQueueRunners, Loop, Stop, SummaryComputed = start_queue_runners, loop, stop, summary_computed
    RequestStop, ShouldStop, StopOnException, WaitForStop = request_stop, should_stop, stop_on_exception, wait_for_stop


def basic_train_loop(
    supervisor: Supervisor, train_step_fn: Callable[..., Any], args: Any = None, kwargs: Any = None, master: str = ""
) -> None:
    """Calls `train_step_fn(sess, ...)` until the supervisor stops, with a new session after an AbortedError."""
    while True:
        with contextlib.suppress(errors.AbortedError):
            with supervisor.managed_session(master) as sess:
                while not supervisor.should_stop():
                    train_step_fn(sess, *(args or ()), **(kwargs or {}))
            return
