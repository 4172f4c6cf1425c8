"""Giving a new session's variables their values: from a checkpoint, from initializers, or by waiting for the chief."""

import math
import time
from collections.abc import Callable
from typing import Any

from headrace.api.logs import get_logger
from headrace.core import errors
from headrace.saving.checkpoint_state import get_checkpoint_state
from headrace.v1 import graphs, summaries, variables
from headrace.v1.graphs import GraphKeys
from headrace.v1.saver import Saver
from headrace.v1.sessions import Session


def _missing(session: Any, report: Any) -> str:
    """What a tensor like report_uninitialized_variables finds missing; empty if nothing is."""
    try:
        names = None if report is None else session.run(report)
    except errors.FailedPreconditionError as error:
        return error.message
    if names is None or names.dtype != object:
        return ""
    return ", ".join(name.decode() for name in names.flat)


class SessionManager:
    """Makes sessions that are ready to train."""

    def __init__(
        self,
        local_init_op: Any = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        graph: Any = None,
        recovery_wait_secs: float = 30,
        local_init_run_options: Any = None,
        local_init_feed_dict: Any = None,
    ) -> None:
        if ready_for_local_init_op is not None and local_init_op is None:
            raise ValueError("ready_for_local_init_op needs a local_init_op")
        self._local_init, self._local_feeds = local_init_op, local_init_feed_dict
        self._local_options = local_init_run_options
        self._ready, self._ready_for_local = ready_op, ready_for_local_init_op
        self._graph, self._pause = graph or graphs.get_default_graph(), recovery_wait_secs

    def _restore(self, session: Any, saver: Any, folder: Any, path: Any, wait: bool, max_wait_secs: float) -> bool:
        if folder and path:
            raise ValueError("Give checkpoint_dir or checkpoint_filename_with_path, but not both")
        if not saver or not (folder or path):
            return False
        if path:
            saver.restore(session, path)
            return True
        deadline = time.monotonic() + max_wait_secs * wait
        while not ((found := get_checkpoint_state(folder)) and found.model_checkpoint_path):
            if time.monotonic() >= deadline:
                return False
            time.sleep(self._pause)
        saver.restore(session, found.model_checkpoint_path)
        saver.recover_last_checkpoints(found.all_model_checkpoint_paths)
        return True

    def _finish(self, session: Any) -> str:
        """Initializes the local variables if it can, and gives what is still missing."""
        if self._local_init is not None:
            if missing := _missing(session, self._ready_for_local):
                return missing
            session.run(self._local_init, self._local_feeds, self._local_options)
        return _missing(session, self._ready)

    def prepare_session(
        self,
        master: str,
        init_op: Any = None,
        saver: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
        init_feed_dict: Any = None,
        init_fn: Any = None,
    ) -> Session:
        """A session restored from the latest checkpoint, or initialized if there is none."""
        session = Session(master, self._graph, config)
        source = checkpoint_dir, checkpoint_filename_with_path, wait_for_checkpoint, max_wait_secs
        if not self._restore(session, saver, *source):
            if init_op is None and not init_fn and self._local_init is None:
                raise RuntimeError("There is no checkpoint, and no init_op, init_fn or local_init_op")
            if init_op is not None:
                session.run(init_op, init_feed_dict)
            if init_fn:
                init_fn(session)
        if missing := self._finish(session):
            raise RuntimeError(f"After initialization, these variables still have no value: {missing}")
        return session

    def recover_session(
        self,
        master: str,
        saver: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
    ) -> tuple[Session, bool]:
        """A session, and whether a checkpoint has made it ready."""
        session = Session(master, self._graph, config)
        source = checkpoint_dir, checkpoint_filename_with_path, wait_for_checkpoint, max_wait_secs
        restored, missing = self._restore(session, saver, *source), self._finish(session)
        return session, restored and not missing

    def wait_for_session(self, master: str, config: Any = None, max_wait_secs: float | None = math.inf) -> Session:
        """A session whose variables another process has initialized."""
        deadline = time.monotonic() + (math.inf if max_wait_secs is None else max_wait_secs)
        while missing := self._finish(session := Session(master, self._graph, config)):
            session.close()
            if time.monotonic() + self._pause > deadline:
                problem = f"After {max_wait_secs} seconds, these variables still have no value: {missing}"
                raise errors.DeadlineExceededError(None, None, problem)
            get_logger().info("Waiting for the values of %s", missing)
            time.sleep(self._pause)
        return session


class Scaffold:
    """The ops that start a session. `finalize` makes those that were not given."""

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Any = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Any = None,
        copy_from_scaffold: Any = None,
        local_init_feed_dict: Any = None,
    ) -> None:
        if not isinstance(copy_from_scaffold, Scaffold | None):
            raise TypeError(f"copy_from_scaffold must be a Scaffold, not {type(copy_from_scaffold).__name__}")
        given = {"init_op": init_op, "init_feed_dict": init_feed_dict, "user_init_fn": init_fn, "ready_op": ready_op}
        given |= {"ready_for_local_init_op": ready_for_local_init_op, "local_init_op": local_init_op, "saver": saver}
        given |= {"summary_op": summary_op, "local_init_feed_dict": local_init_feed_dict}
        for name, value in given.items():
            setattr(self, f"_{name}", getattr(copy_from_scaffold, f"_{name}", None) if value is None else value)

    init_op = property(lambda self: self._init_op)
    init_feed_dict = property(lambda self: self._init_feed_dict)
    init_fn = property(lambda self: self._user_init_fn and (lambda session: self._user_init_fn(self, session)))
    ready_op = property(lambda self: self._ready_op)
    ready_for_local_init_op = property(lambda self: self._ready_for_local_init_op)
    local_init_op = property(lambda self: self._local_init_op)
    local_init_feed_dict = property(lambda self: self._local_init_feed_dict)
    summary_op = property(lambda self: self._summary_op)
    saver = property(lambda self: self._saver)

    def finalize(self) -> "Scaffold":
        """Makes what is missing, and then refuses more ops in the default graph."""
        for name, (key, make) in DEFAULTS.items():
            if getattr(self, name) is None:
                setattr(self, f"_{name}", self.get_or_default(name, key, make))
        graphs.get_default_graph().finalize()
        return self

    @staticmethod
    def get_or_default(arg_name: str, collection_key: str, default_constructor: Callable[[], Any]) -> Any:
        """The one item of a collection, which is made and added if there is none."""
        found = graphs.get_collection(collection_key)
        if len(found) > 1:
            raise RuntimeError(f"The collection {collection_key!r} holds {len(found)} items; pass one as {arg_name}")
        if not found and (made := default_constructor()) is not None:
            graphs.add_to_collection(collection_key, made)
            return made
        return found[0] if found else None

    @staticmethod
    def default_local_init_op() -> Any:
        """An operation that initializes the local variables and the tables."""
        return variables.after([variables.local_variables_initializer(), variables.tables_initializer()])


# For each part of a scaffold, its collection and how to make it.
DEFAULTS: dict[str, tuple[str, Callable[[], Any]]] = {
    "init_op": (GraphKeys.INIT_OP, variables.global_variables_initializer),
    "ready_op": (GraphKeys.READY_OP, variables.report_uninitialized_variables),
    "ready_for_local_init_op": (
        GraphKeys.READY_FOR_LOCAL_INIT_OP,
        lambda: variables.report_uninitialized_variables(variables.global_variables()),
    ),
    "local_init_op": (GraphKeys.LOCAL_INIT_OP, Scaffold.default_local_init_op),
    "summary_op": (GraphKeys.SUMMARY_OP, summaries.merge_all),
    "saver": (GraphKeys.SAVERS, lambda: Saver(allow_empty=True)),
}


class SessionCreator:
    """Makes the sessions of a MonitoredSession."""

    def create_session(self) -> Session:
        """A session that is ready to run."""
        raise NotImplementedError(f"{type(self).__name__} must define create_session")


def _manager(scaffold: Scaffold) -> SessionManager:
    scaffold.finalize()
    ops = scaffold.local_init_op, scaffold.ready_op, scaffold.ready_for_local_init_op
    return SessionManager(*ops, local_init_feed_dict=scaffold.local_init_feed_dict)


class ChiefSessionCreator(SessionCreator):
    """Restores or initializes the variables."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config
        self._source = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        manager, scaffold = _manager(self._scaffold), self._scaffold
        options = {"config": self._config, "init_feed_dict": scaffold.init_feed_dict, "init_fn": scaffold.init_fn}
        return manager.prepare_session(self._master, scaffold.init_op, scaffold.saver, *self._source, **options)


class WorkerSessionCreator(SessionCreator):
    """Waits until the chief has initialized the variables."""

    def __init__(
        self, scaffold: Scaffold | None = None, master: str = "", config: Any = None, max_wait_secs: float = 1800
    ) -> None:
        self._scaffold, self._arguments = scaffold or Scaffold(), (master, config, max_wait_secs)

    def create_session(self) -> Session:
        return _manager(self._scaffold).wait_for_session(*self._arguments)
