"""Threads that keep queues filled, and threads that repeat a task."""

import contextlib
import threading
import time
from typing import Any

from headrace.api.logs import get_logger
from headrace.api.training import Coordinator
from headrace.core import context, errors
from headrace.formats import schemas
from headrace.v1 import graphs
from headrace.v1.error_codes import error_code_from_exception_type, exception_type_from_error_code
from headrace.v1.graphs import GraphKeys
from headrace.v1.sessions import default_session


def need_graph(what: str) -> None:
    if context.executing_eagerly():
        raise RuntimeError(f"{what} needs a graph and a session; when ops run eagerly, use tf.data")


class QueueRunner:
    """Runs each of a queue's enqueue ops over and over in a thread, and closes the queue when all have ended."""

    def __init__(
        self,
        queue: Any = None,
        enqueue_ops: Any = None,
        close_op: Any = None,
        cancel_op: Any = None,
        queue_closed_exception_types: Any = None,
        queue_runner_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        need_graph("A QueueRunner")
        endings = queue_closed_exception_types
        if (saved := queue_runner_def) is not None:
            if queue is not None or enqueue_ops:
                raise ValueError("Give a queue_runner_def, or a queue and its enqueue_ops, but not both")
            names = saved.queue_name, saved.close_op_name, saved.cancel_op_name, *saved.enqueue_op_name
            find, prefix = graphs.get_default_graph().as_graph_element, f"{import_scope}/" if import_scope else ""
            queue, close_op, cancel_op, *enqueue_ops = (find(prefix + name) for name in names)
            endings = tuple(map(exception_type_from_error_code, saved.queue_closed_exception_types)) or None
        if queue is None or not enqueue_ops:
            raise ValueError("A QueueRunner needs a queue and enqueue_ops")
        endings = (errors.OutOfRangeError,) if endings is None else endings
        if not (isinstance(endings, tuple) and endings and all(issubclass(x, errors.OpError) for x in endings)):
            raise TypeError(f"queue_closed_exception_types must be a tuple of classes of OpError, not {endings!r}")
        self._queue, self._enqueue_ops, self._endings = queue, enqueue_ops, endings
        self._close_op = queue.close() if close_op is None else close_op
        self._cancel_op = queue.close(cancel_pending_enqueues=True) if cancel_op is None else cancel_op
        self._lock = threading.Lock()
        self._running: dict[Any, int] = {}  # how many threads each session has
        self._exceptions_raised: list[Exception] = []

    queue = property(lambda self: self._queue)
    name = property(lambda self: self._queue.name)
    enqueue_ops = property(lambda self: self._enqueue_ops)
    close_op = property(lambda self: self._close_op)
    cancel_op = property(lambda self: self._cancel_op)
    queue_closed_exception_types = property(lambda self: self._endings)
    exceptions_raised = property(lambda self: self._exceptions_raised)

    def _fill(self, sess: Any, enqueue_op: Any, coord: Any) -> None:
        ended = False
        try:
            while coord is None or not coord.should_stop():
                sess.run(enqueue_op)
        except self._endings:
            ended = True
        except Exception as error:
            if getattr(sess, "_closed", False):  # which has cancelled the op
                return
            if coord is None:
                self._exceptions_raised.append(error)
                raise
            coord.request_stop(error)
        finally:
            with self._lock:
                self._running[sess] -= 1
                if not self._running[sess]:
                    del self._running[sess]
                    if ended:
                        self._close(sess, self._close_op)

    def _close(self, sess: Any, close_op: Any) -> None:
        with contextlib.suppress(RuntimeError, errors.OpError):  # the session may be closed already
            sess.run(close_op)

    def _cancel_on_stop(self, sess: Any, coord: Any) -> None:
        coord.wait_for_stop()
        self._close(sess, self._cancel_op)

    def create_threads(
        self, sess: Any, coord: Any = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        """A thread for each enqueue op, and one that cancels them when `coord` stops. None if they still run."""
        with self._lock:
            if sess in self._running:
                return []
            self._running[sess], self._exceptions_raised = len(self._enqueue_ops), []
        tasks: list[Any] = [(self._fill, (sess, enqueue_op, coord)) for enqueue_op in self._enqueue_ops]
        tasks += [(self._cancel_on_stop, (sess, coord))] if coord else []
        threads = [
            threading.Thread(None, task, f"QueueRunner-{self.name}", args, daemon=daemon) for task, args in tasks
        ]
        for thread in threads:
            if coord:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads

    def to_proto(self, export_scope: str | None = None) -> Any:
        """A QueueRunnerDef, or None if the queue is outside `export_scope`."""
        if export_scope and not self.name.startswith(export_scope):
            return None
        parts = self._queue, self._close_op, self._cancel_op, *self._enqueue_ops
        queue, close, cancel, *enqueues = (part.name.removeprefix(f"{export_scope or ''}/") for part in parts)
        return schemas.QueueRunnerDef(
            queue_name=queue,
            enqueue_op_name=enqueues,
            close_op_name=close,
            cancel_op_name=cancel,
            queue_closed_exception_types=list(map(error_code_from_exception_type, self._endings)),
        )

    @staticmethod
    def from_proto(queue_runner_def: Any, import_scope: str | None = None) -> "QueueRunner":
        """The runner that a QueueRunnerDef describes in the default graph."""
        return QueueRunner(queue_runner_def=queue_runner_def, import_scope=import_scope)


def add_queue_runner(qr: QueueRunner, collection: str = GraphKeys.QUEUE_RUNNERS) -> None:
    """Lets start_queue_runners find it."""
    graphs.add_to_collection(collection, qr)


def start_queue_runners(
    sess: Any = None,
    coord: Any = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    """Starts the threads of all queue runners of the session's graph."""
    sess = default_session() if sess is None else sess
    if hasattr(sess, "run_step_fn"):  # a monitored session has started them itself
        return []
    if not hasattr(sess, "run"):
        raise TypeError(f"sess must be a session, not {type(sess).__name__}")
    runners = sess.graph.get_collection(collection)
    if not runners:
        get_logger().warning("start_queue_runners found no queue runner in the graph")
    return [thread for runner in runners for thread in runner.create_threads(sess, coord, daemon, start)]


class LooperThread(threading.Thread):
    """Calls `target`, or a subclass's `run_loop`, at intervals until the coordinator stops."""

    def __init__(
        self, coord: Any, timer_interval_secs: float | None, target: Any = None, args: Any = None, kwargs: Any = None
    ) -> None:
        if not isinstance(coord, Coordinator):
            raise ValueError(f"coord must be a Coordinator, not {coord!r}")
        if target is None and (args or kwargs):
            raise ValueError("args and kwargs need a target")
        super().__init__(daemon=True)
        self._coord, self._interval = coord, timer_interval_secs or 0
        self._task = target and (lambda: target(*(args or ()), **(kwargs or {})))
        coord.register_thread(self)

    @staticmethod
    def loop(
        coord: Any, timer_interval_secs: float | None, target: Any, args: Any = None, kwargs: Any = None
    ) -> "LooperThread":
        """Makes such a thread and starts it."""
        thread = LooperThread(coord, timer_interval_secs, target, args, kwargs)
        thread.start()
        return thread

    def run(self) -> None:
        with self._coord.stop_on_exception():
            self.start_loop()
            due = time.monotonic()
            while not self._coord.wait_for_stop(max(0, due - time.monotonic())):
                due += self._interval
                self.run_loop()
            self.stop_loop()

    def start_loop(self) -> None:
        """Called when the thread starts."""

    def stop_loop(self) -> None:
        """Called when the thread ends."""

    def run_loop(self) -> None:
        """Called at each interval."""
        if self._task:
            self._task()
