"""What the current thread is doing: tracing or running, and under which tapes and scopes."""

import contextlib
import contextvars
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.core.errors import PACKAGE_FOLDER, _is_library

CPU_NAME = "/job:localhost/replica:0/task:0/device:CPU:0"
SAVING = "saving"  # the distribution under which each distributed variable is its first copy alone
clusters: list[Any] = []  # the connection to other tasks, once there is one, which then runs ops and functions
graph_of_new_threads: list[Any] = []  # while eager execution is disabled, what gives the default graph
distributed_variables: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class ThreadState(threading.local):
    graph: Any = None  # the graph that ops are added to; None when they run eagerly
    tapes: tuple[Any, ...] = ()
    outer_tapes: tuple[Any, ...] = ()  # the eager tapes, set aside while a function is traced
    name_scope = ""
    device = ""
    autograph = False  # whether functions traced from here are converted
    variable_creators: tuple[Any, ...] = ()
    placement = ""  # the device, where plug-ins make that matter to a trace
    distribution: Any = None  # the strategy in scope and the replica, each of which has traces of its own
    executor_for: Any = None  # while the host interprets control flow for a GPU, what gives the executors of its bodies
    unwindings = 0

    def __init__(self) -> None:
        # Bodies run in this context, where NumPy does not warn. That is cheaper than np.errstate.
        self.quiet = contextvars.Context()
        self.quiet.run(np.seterr, all="ignore")
        if graph_of_new_threads and _runs_users_code():
            self.graph = graph_of_new_threads[0]()


def _runs_users_code() -> bool:
    """Whether this thread began in the user's program, and is not one of headrace's own."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    first = next(name for name in [*files[::-1], __file__] if name.startswith(PACKAGE_FOLDER) or not _is_library(name))
    return not first.startswith(PACKAGE_FOLDER)


state = ThreadState()


@contextlib.contextmanager
def overridden(**values: Any) -> Iterator[None]:
    """Sets attributes of the thread's state for a block."""
    before, current, unwindings = {name: getattr(state, name) for name in values}, vars(state), state.unwindings
    try:
        current.update(values)
        yield
    except GeneratorExit:
        if current.get("unwindings", 0) != unwindings:
            before = {}  # an interrupt skipped the end of this block, and `unwinding` has done its work
        raise
    finally:
        current.update(before)


def unwinding(work: Callable[..., Any], *args: Any) -> Any:
    """Calls `work`. Ctrl-C can skip the end of a `with` block in it, so then the thread's state is put back."""
    before = vars(state).copy()
    try:
        return work(*args)
    except KeyboardInterrupt:
        before["unwindings"] = state.unwindings + 1
        vars(state).clear()
        vars(state).update(before)
        raise


def executing_eagerly() -> bool:
    """Whether ops run at once, as opposed to being traced into a graph."""
    return state.graph is None


def inside_function() -> bool:
    """Whether a tf.function is being traced."""
    return state.graph is not None and state.graph.building_function


def eager_mode() -> contextlib.AbstractContextManager[None]:
    """Runs ops at once, even while a function is being traced."""
    return overridden(graph=None, tapes=())


init_scope = eager_mode


def without_distribution() -> contextlib.AbstractContextManager[None]:
    """Traces functions for a SavedModel, which holds one copy of each variable."""
    return overridden(distribution=SAVING if distributed_variables else None)
