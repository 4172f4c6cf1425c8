"""Sessions that initialize themselves, run the queue runners, call hooks and recover from lost workers."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from headrace.api.logs import get_logger
from headrace.api.training import Coordinator
from headrace.core import errors
from headrace.formats import schemas
from headrace.v1 import graphs
from headrace.v1 import hooks as standard
from headrace.v1.graphs import GraphKeys
from headrace.v1.hooks import SessionRunArgs, SessionRunContext, SessionRunValues
from headrace.v1.session_managers import ChiefSessionCreator, Scaffold, WorkerSessionCreator

_LOST_WORKER = (errors.AbortedError, errors.UnavailableError)
_DEFAULT: Any = object()


class MonitoredSession:
    """Leaving its `with` block because the input has ended is no error."""

    _recovers = True

    class StepContext:
        """What the function of `run_step_fn` gets."""

        def __init__(self, session: Any, run_with_hooks_fn: Callable[..., Any]) -> None:
            self.session, self.run_with_hooks = session, run_with_hooks_fn

        def request_stop(self) -> None:
            """Leaves the session's `with` block."""
            raise StopIteration("The step function asked to stop")

    def __init__(self, session_creator: Any = None, hooks: Any = None, stop_grace_period_secs: float = 120) -> None:
        self._was_finalized = graphs.get_default_graph().finalized
        self._creator, self._hooks = session_creator or ChiefSessionCreator(), list(hooks or ())
        self._grace, self._stop_requested = stop_grace_period_secs, False
        self._session: Any = None
        for hook in self._hooks:
            hook.begin()
        self._recovering(self._open, reopens=False)

    def _open(self) -> None:
        self._session, self._coord = self._creator.create_session(), Coordinator(clean_stop_exception_types=[])
        for runner in self._session.graph.get_collection(GraphKeys.QUEUE_RUNNERS):
            runner.create_threads(self._session, self._coord, daemon=True, start=True)
        for hook in self._hooks:
            hook.after_create_session(self._session, self._coord)

    def _shut(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            self._coord.request_stop()
            with contextlib.closing(session):
                self._coord.join(stop_grace_period_secs=self._grace, ignore_live_threads=True)

    def _recovering(self, work: Callable[[], Any], reopens: bool = True) -> Any:
        while True:
            try:
                if reopens and self._session is None:
                    self._open()
                return work()
            except _LOST_WORKER as error:
                if not self._recovers:
                    raise
                get_logger().warning("A new session is made, since this one has failed: %s", error)
                with contextlib.suppress(*_LOST_WORKER):
                    self._shut()

    @property
    def graph(self) -> Any:
        return self._session and self._session.graph

    def _tf_sess(self) -> Any:
        return self._session

    def _need_open(self) -> None:
        if self._session is None:
            raise RuntimeError("The session is closed")

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """Session.run, with the hooks' fetches and feeds added."""
        self._need_open()
        return self._recovering(lambda: self._run(fetches, feed_dict, options, run_metadata))

    def _run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        if self._stop_requested:
            raise RuntimeError("A hook has asked to stop, so the session runs no more; check should_stop()")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), self._session)
        feeds = dict(feed_dict or {})
        asked = [hook.before_run(context) or SessionRunArgs(None) for hook in self._hooks]
        for request in asked:
            if twice := feeds.keys() & (request.feed_dict or {}).keys():
                raise RuntimeError(f"A hook feeds what is fed already: {list(twice)}")
            feeds.update(request.feed_dict or {})
            if request.options is not None:
                options = schemas.RunOptions.FromString(options.SerializeToString() if options else b"")
                options.MergeFrom(request.options)
                run_metadata = run_metadata or schemas.RunMetadata()
        wanted = {place: request.fetches for place, request in enumerate(asked) if request.fetches is not None}
        try:
            results, added = self._session.run((fetches, wanted), feeds, options, run_metadata)
        except errors.OpError:
            self._coord.raise_requested_exception()  # a failed queue runner shows here only as a closed queue
            raise
        for place, hook in enumerate(self._hooks):
            hook.after_run(context, SessionRunValues(added.get(place), options, run_metadata))
        self._stop_requested |= context.stop_requested
        return results

    def run_step_fn(self, step_fn: Callable[..., Any]) -> Any:
        """Calls `step_fn(step_context)`, again from its start after a recovery."""
        if list(inspect.signature(step_fn).parameters) != ["step_context"]:
            raise ValueError("step_fn must take one argument, named step_context")
        self._need_open()
        return self._recovering(lambda: step_fn(self.StepContext(self._session, self._run)))

    def should_stop(self) -> bool:
        """Whether it is closed, or a hook or a thread has asked to stop. Raises the error of a thread."""
        if self._session is None:
            return True
        self._recovering(lambda: self._coord.raise_requested_exception())
        return self._stop_requested or self._coord.should_stop()

    def close(self) -> None:
        """Ends the hooks and the threads, and closes the session."""
        self._need_open()
        self._close(ends_hooks=True)

    def _close(self, ends_hooks: bool) -> None:
        graph = self.graph
        try:
            if ends_hooks:
                for hook in self._hooks:
                    hook.end(self._session)
        finally:
            if not self._was_finalized:
                graph._unsafe_unfinalize()
            self._shut()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, kind: Any, *exception: object) -> bool:
        clean = kind in (None, errors.OutOfRangeError, StopIteration)
        if self._session is not None:
            self._close(ends_hooks=clean)
        return clean


class SingularMonitoredSession(MonitoredSession):
    """A MonitoredSession that is its own chief and does not recover."""

    _recovers = False

    def __init__(
        self,
        hooks: Any = None,
        scaffold: Any = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Any:
        """The session itself, whose runs call no hooks."""
        return self._session


def _interval(steps: Any, seconds: Any, default: tuple[Any, Any]) -> tuple[Any, Any]:
    """Steps and seconds, each None unless it is given and positive."""
    if steps is _DEFAULT and seconds is _DEFAULT:
        return default
    steps, seconds = (None if x is _DEFAULT or not x or x < 0 else x for x in (steps, seconds))
    return steps, seconds


def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: Any = None,
    scaffold: Any = None,
    hooks: Any = None,
    chief_only_hooks: Any = None,
    save_checkpoint_secs: Any = _DEFAULT,
    save_summaries_steps: Any = _DEFAULT,
    save_summaries_secs: Any = _DEFAULT,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: Any = _DEFAULT,
    summary_dir: Any = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """A MonitoredSession whose chief resumes from `checkpoint_dir`, and writes checkpoints and summaries there."""
    scaffold = scaffold or Scaffold()
    if not is_chief:
        return MonitoredSession(
            WorkerSessionCreator(scaffold, master, config, max_wait_secs), hooks, stop_grace_period_secs
        )
    added, summary_dir = list(chief_only_hooks or ()), summary_dir or checkpoint_dir
    if summary_dir and log_step_count_steps and log_step_count_steps > 0:
        added.append(standard.StepCounterHook(log_step_count_steps, output_dir=summary_dir))
    steps, seconds = _interval(save_summaries_steps, save_summaries_secs, (100, None))
    if summary_dir and (steps or seconds):
        added.append(standard.SummarySaverHook(steps, seconds, summary_dir, scaffold=scaffold))
    steps, seconds = _interval(save_checkpoint_steps, save_checkpoint_secs, (None, 600))
    if checkpoint_dir and (steps or seconds):
        options = {"scaffold": scaffold, "save_graph_def": save_graph_def}
        added.append(standard.CheckpointSaverHook(checkpoint_dir, seconds, steps, **options))
    creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(creator, [*added, *(hooks or ())], stop_grace_period_secs)
