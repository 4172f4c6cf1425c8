"""Sessions: each set of feeds and fetches cuts a function out of the graph, which is compiled and kept."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, errors, nest, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Operation, Subgraph
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.specs import CompositeTensor
from headrace.core.storage import VariableStorage
from headrace.core.tensor import Handle, SymbolicTensor, Tensor
from headrace.runtime import threads
from headrace.runtime.executor import executor_for
from headrace.v1.graphs import get_default_graph

_MAX_PLANS = 256


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Session] = []


_defaults = _Defaults()


def get_default_session() -> "Session | None":
    """The session of the innermost `with` block of this thread, if any."""
    return _defaults.sessions[-1] if _defaults.sessions else None


def default_session() -> "Session":
    if not _defaults.sessions:
        raise ValueError("There is no default session; pass session=, or use `with session.as_default()`")
    return _defaults.sessions[-1]


class Slot(Handle):
    """Stands for an iterator's position, which a session gets by running an operation that `fills` it."""

    cursor: Any = None

    def next(self) -> Any:
        if self.cursor is None:
            raise errors.Fault("the iterator's initializer has not been run", running=errors.FailedPreconditionError)
        return self.cursor.next()


class _Cut(Subgraph):
    """What the fetches need, back to the feeds. Unlike a function, it has no other effects."""

    def __init__(self, graph: Graph, feeds: Sequence[Any], fetches: Sequence[Any]) -> None:
        self.graph, self.name, self.cache = graph, graph.name, {}
        self._fed, self._steps = {id(x) for x in feeds}, {}  # type: ignore[var-annotated]
        self.outputs = [self._source(x) for x in fetches if type(x) is SymbolicTensor]
        needed = self._needed([x for x in fetches if isinstance(x, Operation)] + self._makers(self.outputs))
        self.fills = [op.fills for op in needed if hasattr(op, "fills")]
        self.outputs += [made for _, made in self.fills]  # after those that are fetched
        needed |= self._needed(self._makers(self.outputs))
        pending = [op for op in reversed(graph.operations) if op in needed]
        while pending:
            if late := [op for op in self._before(pending[-1]) if op not in self._steps]:
                pending += late
            else:
                op = pending.pop()
                self._steps.setdefault(op, self._rewired(op))
        self.captures = [op.outputs[0] for op in self._steps if "_outside" in op.attrs]
        self.inputs = [*feeds, *self.captures]
        self.has_effects = any(op.has_effects for op in needed)
        for op in needed:
            if op.type == "Placeholder" and "_outside" not in op.attrs and id(op.outputs[0]) not in self._fed:
                problem = f"The placeholder {op.name} ({op.outputs[0].dtype.name}, {op.outputs[0].shape}) needs a value"
                raise errors.InvalidArgumentError(None, op, errors.describe(problem, op.site, "add it to feed_dict"))

    @property
    def operations(self) -> list[Operation]:
        return [step for step in self._steps.values() if step.type != "Placeholder"]

    @property
    def outdated(self) -> bool:
        """Whether a gradient has since asked a loop or a branch for more."""
        return any(len(op.outputs) != len(step.outputs) for op, step in self._steps.items())

    def _source(self, tensor: Any) -> Any:
        while id(tensor) not in self._fed and "_default" in tensor.op.attrs:
            tensor = tensor.op.attrs["_default"]
        return tensor

    def _makers(self, tensors: Sequence[Any]) -> list[Operation]:
        return [x.op for x in map(self._source, tensors) if id(x) not in self._fed]

    def _before(self, op: Operation) -> list[Operation]:
        return self._makers(op.inputs) + op.control_inputs

    def _needed(self, pending: list[Operation]) -> set[Operation]:
        needed = set()
        while pending:
            if (op := pending.pop()) not in needed:
                needed.add(op)
                pending += self._before(op)
        return needed

    def _rewired(self, op: Operation) -> Operation:
        """A copy of the op that reads defaults and does not overwrite feeds."""
        step = copy.copy(op)
        step.inputs = list(map(self._source, op.inputs))
        step.outputs = [SymbolicTensor(op, 0, y.dtype, y._dims) if id(y) in self._fed else y for y in op.outputs]
        return step


def _fed_value(tensor: SymbolicTensor, value: Any) -> Any:
    if type(value) is not np.ndarray and isinstance(value, Tensor):
        raise TypeError(f"{tensor.name} must be fed numbers, strings, lists or arrays, not a tensor")
    if tensor.dtype is dtypes.string:
        array = convert_to_tensor(value, dtypes.string)._value
    else:
        array = np.array(value, tensor.dtype.numpy, order="C")  # a copy, which a variable may keep
    if array.shape != tensor._dims and not shapes.compatible(array.shape, tensor._dims):
        problem = f"{tensor.name} has shape {tensor.shape}, but is fed a value of shape {array.shape}"
        raise ValueError(errors.describe(problem, errors.user_site()))
    return array


def _composite_value(composite: Any, parts: list[Any]) -> Any:
    from headrace.api.sparse.tensor import SparseTensor, SparseTensorValue

    if isinstance(composite, SparseTensor):
        return SparseTensorValue(*parts)
    if isinstance(composite, IndexedSlices):
        return IndexedSlicesValue(*[*parts, None][:3])
    raise NotImplementedError(f"A {type(composite).__name__} cannot be fetched; fetch its component tensors")


class IndexedSlicesValue(NamedTuple):
    """Fetched IndexedSlices."""

    values: Any
    indices: Any
    dense_shape: Any


def _parts(composite: Any) -> list[Any]:
    return [x for x in nest.flatten(composite, expand_composites=True) if x is not None]


class _Plan:
    """One set of feeds and fetches, bound to a session's variables."""

    def __init__(self, session: "Session", feeds: Sequence[Any], fetches: Sequence[Any]) -> None:
        graph, self.keys = session.graph, (feeds, fetches)  # which keeps their ids taken
        self.feeds = [graph.as_graph_element(x, allow_operation=False) for x in feeds]
        self.fetches = [x if isinstance(x, CompositeTensor) else graph.as_graph_element(x) for x in fetches]
        flat = [part for x in self.fetches for part in (_parts(x) if isinstance(x, CompositeTensor) else [x])]
        self.cut, self.graph_size = _Cut(graph, self.feeds, flat), len(graph.operations)
        self.only_tensors = all(type(x) is SymbolicTensor for x in self.fetches)
        self.captured = [session._storage(x.op.attrs["_outside"]) for x in self.cut.captures]
        self.slots = [session._storage(slot) for slot, _ in self.cut.fills]
        self.unchecked = self._variables_read()
        self.executor = executor_for(self.cut)

    def _variables_read(self) -> list[tuple[VariableStorage, str]]:
        """Those that must have a value beforehand."""
        names = {id(variable.handle): variable.name for variable in self.cut.graph.variables.values()}
        unseen = {id(x): held for x, held in zip(self.cut.captures, self.captured) if type(held) is VariableStorage}
        found = []
        for op in self.cut.operations:
            for x in op.inputs:
                if (held := unseen.pop(id(x), None)) is not None and op.type != "AssignVariableOp":
                    found.append((held, names.get(id(x.op.attrs["_outside"]), x.name)))
        return found

    def run(self, values: Any) -> list[Any]:
        for held, name in self.unchecked:
            if held.array is None:
                raise _uninitialized(name)
        self.unchecked = []
        results = self.executor([*map(_fed_value, self.feeds, values), *self.captured])
        for slot in reversed(self.slots):
            slot.cursor = results.pop()
        arrays = [y.copy() if y.ndim else y[()] for y in results]
        if self.only_tensors:
            return arrays
        source = iter(arrays)
        return [
            next(source)
            if type(x) is SymbolicTensor
            else None
            if isinstance(x, Operation)
            else _composite_value(x, [next(source) for _ in _parts(x)])
            for x in self.fetches
        ]


def _uninitialized(name: str) -> Exception:
    fix = "run its initializer, or global_variables_initializer(), first"
    return errors.FailedPreconditionError(
        None,
        None,
        errors.describe(f"The variable {name} has no value in this session", errors.user_site(), fix),
    )


def _flat_feeds(feed_dict: Any) -> dict[Any, Any]:
    flat = {}
    for key, value in feed_dict.items():
        if type(key) is tuple:
            flat.update(_flat_feeds(dict(zip(key, value, strict=True))))
        elif isinstance(key, CompositeTensor):
            flat.update(zip(_parts(key), value, strict=True))
        else:
            flat[key] = value
    return flat


_PLAIN = frozenset({SymbolicTensor, Operation, str})


class Session:
    """Runs parts of a graph, and holds the values of its variables."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        if target:
            raise NotImplementedError("A session runs in this process, so it takes no target")
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"graph must be a tf.Graph, not {type(graph).__name__}")
        if config is not None and config.intra_op_parallelism_threads:
            with contextlib.suppress(RuntimeError):  # the process has one pool, which its first user sizes
                threads.set_intra_op_parallelism_threads(config.intra_op_parallelism_threads)
        self.graph: Any = graph or get_default_graph()
        self.sess_str, self._closed = target, False
        self._plans: dict[Any, _Plan] = {}
        self._storages: dict[Any, Any] = {}
        self._blocks: list[contextlib.ExitStack] = []

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    def _storage(self, tensor: Any) -> Any:
        """What a captured tensor holds here: each session has its own value of a graph's variable."""
        held = tensor._value
        if not hasattr(tensor, "_per_session"):
            return held
        fresh = Slot() if type(held) is Slot else VariableStorage(held.dtype, held.declared)
        own = self._storages.setdefault(held, fresh)
        if own is fresh and hasattr(tensor, "_starter"):
            self.run(tensor._starter)
        return own

    def _read(self, variable: Any) -> Any:
        if (array := self._storage(variable.handle).array) is None:
            raise _uninitialized(variable.name)
        return array

    def _plan(self, feeds: Any, fetches: Sequence[Any]) -> _Plan:
        key = (*[x if type(x) is str else id(x) for x in (*feeds, None, *fetches)],)
        plan = self._plans.get(key)
        if plan is not None and plan.graph_size != len(self.graph.operations):
            plan.graph_size = len(self.graph.operations)
            plan = None if plan.cut.outdated else plan
        if plan is None:
            if self._closed:
                raise RuntimeError("The session is closed")
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            try:
                plan = self._plans[key] = _Plan(self, list(feeds), list(fetches))
            except KeyError as error:
                raise ValueError(*error.args) from None
        return plan

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """The values of `fetches`, in their structure: arrays for tensors, and None for operations."""
        if options is not None or run_metadata is not None:
            raise NotImplementedError("Session.run takes no options or run_metadata; see `headrace profile`")
        feeds = feed_dict or {}
        if not _PLAIN.issuperset(map(type, feeds)):
            feeds = _flat_feeds(feeds)
        single = type(fetches) in _PLAIN
        listed = type(fetches) in (list, tuple) and _PLAIN.issuperset(map(type, fetches))
        plan = self._plan(feeds, (fetches,) if single else fetches if listed else nest.flatten(fetches))
        graph, state.graph = state.graph, None  # host ops may call back into Python
        try:
            results = plan.run(feeds.values())
        finally:
            state.graph = graph
        return results[0] if single else type(fetches)(results) if listed else nest.pack_sequence_as(fetches, results)

    def make_callable(self, fetches: Any, feed_list: Any = None, accept_options: bool = False) -> Callable[..., Any]:
        """`run` as a function of the values of `feed_list`."""
        return lambda *values, **options: self.run(fetches, dict(zip(feed_list or (), values, strict=True)), **options)

    def close(self) -> None:
        """Frees the variables' values."""
        self._closed = True
        self._plans.clear()
        self._storages.clear()

    @contextlib.contextmanager
    def as_default(self) -> Iterator["Session"]:
        """Makes it the session of `Tensor.eval` and `Operation.run` for a block."""
        _defaults.sessions.append(self)
        try:
            yield self
        finally:
            del _defaults.sessions[~_defaults.sessions[::-1].index(self)]

    def __enter__(self) -> "Session":
        self._blocks.append(contextlib.ExitStack())
        self._blocks[-1].enter_context(self.graph.as_default())
        return self._blocks[-1].enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._blocks.pop().close()
        self.close()


class InteractiveSession(Session):
    """A session that is the default one until it is closed."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._installed = contextlib.ExitStack()
        self._installed.enter_context(self.as_default())
        if graph is not None:
            self._installed.enter_context(graph.as_default())

    def close(self) -> None:
        super().close()
        self._installed.close()
