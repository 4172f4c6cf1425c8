"""Sessions: each set of feeds and fetches cuts a function out of the graph, which is compiled and kept."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core import context, dtypes, errors, nest, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.cuts import Cut
from headrace.core.device_array import on_host
from headrace.core.graph import Graph, Operation
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.specs import CompositeTensor
from headrace.core.storage import VariableStorage
from headrace.core.tensor import Handle, SymbolicTensor, Tensor
from headrace.ops.random import new_stream
from headrace.ops.sessions import KeptTensors
from headrace.v1 import placement
from headrace.v1.graphs import get_default_graph
from headrace.v1.handles import TensorHandle

_MAX_PLANS = 256


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Session] = []


_defaults = _Defaults()
_open_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


def get_default_session() -> "Session | None":
    """The session of the innermost `with` block of this thread, if any."""
    return _defaults.sessions[-1] if _defaults.sessions else None


def default_session() -> "Session":
    if not _defaults.sessions:
        raise ValueError("There is no default session; pass session=, or use `with session.as_default()`")
    return _defaults.sessions[-1]


def _fed_value(tensor: SymbolicTensor, value: Any) -> Any:
    if type(value) is not np.ndarray and isinstance(value, Tensor):
        raise TypeError(f"{tensor.name} must be fed numbers, strings, lists or arrays, not a tensor")
    if tensor.dtype is dtypes.string:
        array = convert_to_tensor(value, dtypes.string)._value
    elif isinstance(value, Handle):
        return value
    else:
        try:
            array = np.array(value, tensor.dtype.numpy, order="C")  # a copy, which a variable may keep
        except OverflowError as error:
            raise TypeError(f"{tensor.name} cannot be fed this value: {error}") from None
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
    if hasattr(composite, "_from_fetched"):
        return composite._from_fetched(parts)
    raise NotImplementedError(f"A {type(composite).__name__} cannot be fetched; fetch its component tensors")


class IndexedSlicesValue(NamedTuple):
    """Fetched IndexedSlices."""

    values: Any
    indices: Any
    dense_shape: Any


def _parts(composite: Any) -> list[Any]:
    return [x for x in nest.flatten(composite, expand_composites=True) if x is not None]


def _feed_key(graph: Graph, key: Any) -> Any:
    try:
        tensor = graph.as_graph_element(key, allow_operation=False)
    except (KeyError, ValueError) as error:
        raise TypeError(f"A key of feed_dict must be a tensor of the graph. {error.args[0]}") from None
    if not graph.is_feedable(tensor):
        raise ValueError(f"{tensor.name} may not be fed")
    return tensor


class _Plan:
    """One set of feeds and fetches, bound to a session's variables."""

    def __init__(
        self, session: "Session", feeds: Sequence[Any], fetches: Sequence[Any], done: Collection[Operation] = ()
    ) -> None:
        graph, self.keys = session.graph, (feeds, fetches)  # which keeps their ids taken
        self.feeds = [_feed_key(graph, x) for x in feeds]
        self.fetches = [x if isinstance(x, CompositeTensor) else graph.as_graph_element(x) for x in fetches]
        flat = [part for x in self.fetches for part in (_parts(x) if isinstance(x, CompositeTensor) else [x])]
        for x in flat:
            if not graph.is_fetchable(x):
                raise ValueError(f"{x.name} is marked as not fetchable")
            if type(x) is SymbolicTensor and x.dtype is dtypes.variant:
                raise errors.InternalError(None, x.op, f"{x.name} is a variant, which has no form in NumPy to fetch")
        self.cut, self.graph_size = Cut(graph, self.feeds, flat, done), len(graph.operations)
        for op in self.cut.unfed:
            problem = f"The placeholder {op.name} ({op.outputs[0].dtype.name}, {op.outputs[0].shape}) needs a value"
            raise errors.InvalidArgumentError(None, op, errors.describe(problem, op.site, "add it to feed_dict"))
        self.only_tensors = all(type(x) is SymbolicTensor for x in self.fetches)
        self.captured = [session._storage(x.op.attrs["_outside"]) for x in self.cut.captures]
        self.captured += map(session._resource, self.cut.resources)
        self.unchecked = self._variables_read()
        self.executor, self.kept = session._placement.executor(self.cut), session._kept
        self.handles = [n for n, y in enumerate(self.cut.outputs) if y.op.type == "GetSessionHandle"]

    def _variables_read(self) -> list[tuple[VariableStorage, str]]:
        """Those that must have a value beforehand."""
        names = {id(variable.handle): variable.name for variable in self.cut.graph.variables.values()}
        unseen = {id(x): held for x, held in zip(self.cut.captures, self.captured) if type(held) is VariableStorage}
        found = []
        for op in self.cut.operations:
            for x in op.inputs:
                if (held := unseen.pop(id(x), None)) is not None and op.type not in placement.NEED_NO_VALUE:
                    found.append((held, names.get(id(x.op.attrs["_outside"]), x.name)))
        return found

    def run(self, values: Any) -> list[Any]:
        for held, name in self.unchecked:
            if held.array is None:
                raise _uninitialized(name)
        self.unchecked = []
        results = self.executor([*map(_fed_value, self.feeds, values), *self.captured])
        arrays: list[Any] = [y if isinstance(y, Handle) else y.copy() if y.ndim else y[()] for y in results]
        for position in self.handles:
            arrays[position] = TensorHandle(self.kept.adopt(arrays[position]), self.kept)
        if self.only_tensors:
            return arrays
        source = iter(arrays)
        return [_fetched(x, source) for x in self.fetches]


def _fetched(fetch: Any, arrays: Iterator[Any]) -> Any:
    """Takes as many of the arrays as the fetch has tensors."""
    if type(fetch) is SymbolicTensor:
        return next(arrays)
    return None if isinstance(fetch, Operation) else _composite_value(fetch, [next(arrays) for _ in _parts(fetch)])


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
        if isinstance(key, tuple):
            flat.update(_flat_feeds(dict(zip(key, value, strict=True))))
        elif isinstance(key, CompositeTensor):
            parts = _parts(value) if isinstance(value, CompositeTensor) else value
            if hasattr(value, "nested_row_splits"):
                parts = [value.flat_values, *value.nested_row_splits]
            flat.update(zip(_parts(key), [x for x in parts if x is not None], strict=True))
        else:
            flat[key] = value
    return flat


class _PartialRun:
    """A run in several steps, in which each op runs once."""

    def __init__(self, session: "Session", fetches: Sequence[Any], feeds: Sequence[Any]) -> None:
        self._session, graph = session, session.graph
        self._fetches = set(map(graph.as_graph_element, fetches))
        self._feeds = {_feed_key(graph, x) for x in feeds}
        steps = Cut(graph, list(self._feeds), list(self._fetches)).steps
        self._wanted = {id(x) for op in steps for x in op.inputs} | set(map(id, self._fetches))
        self._known: dict[Any, Any] = {}
        self._done: set[Operation] = set()

    def step(self, fetches: Sequence[Any], feed_dict: dict[Any, Any]) -> list[Any]:
        graph = self._session.graph
        fetches = list(map(graph.as_graph_element, fetches))
        fed = {_feed_key(graph, key): value for key, value in feed_dict.items()}
        for given, allowed, verb in ((fed, self._feeds, "fed"), (fetches, self._fetches, "fetched")):
            for x in set(given) - allowed:
                problem = f"{x.name} was not named in partial_run_setup, or has been {verb} already"
                raise errors.InvalidArgumentError(None, None, problem)
        known = self._known | fed
        ops = [op for op in Cut(graph, list(known), fetches, self._done).steps if op.type != "Placeholder"]
        kept = [y for op in ops for y in op.outputs if id(y) in self._wanted and y not in known]
        with context.eager_mode():
            results = _Plan(self._session, list(known), [*fetches, *kept], self._done).run(known.values())
        self._known = known | dict(zip(kept, results[len(fetches) :]))
        self._done.update(ops)
        self._feeds -= fed.keys()
        self._fetches -= set(fetches)
        return results[: len(fetches)]


_PLAIN = frozenset({SymbolicTensor, Operation, str})


class Session:
    """Runs parts of a graph, and holds the values of its variables."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"graph must be a tf.Graph, not {type(graph).__name__}")
        if config is not None and type(config).__name__ != "ConfigProto":
            raise TypeError(f"config must be a ConfigProto, not {type(config).__name__}")
        if config is not None:
            placement.size_thread_pool(config)
        self._graph, self._target, self._closed = graph or get_default_graph(), target, False
        self._placement = placement.for_target(target, config)
        self._timeout_ms = 0 if config is None else config.operation_timeout_in_ms
        self._plans: dict[Any, _Plan] = {}
        self._storages: dict[Any, Any] = {}
        self._kept = KeptTensors()
        self._blocks: list[contextlib.ExitStack] = []
        _open_sessions.add(self)

    @property
    def graph(self) -> Any:
        return self._graph

    @property
    def sess_str(self) -> str:
        return self._target

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    def list_devices(self) -> list[Any]:
        """The devices on which ops can be placed."""
        return self._placement.devices()

    @staticmethod
    def reset(target: str, containers: Any = None, config: Any = None) -> None:
        """Closes the sessions of `target`, and frees the resources in these containers, or else in the default one."""
        for session in list(_open_sessions):
            if session.sess_str == target:
                session.close()
        placement.for_target(target, config).reset(list(map(os.fsdecode, containers or [""])))

    def _storage(self, tensor: Any) -> Any:
        """What a captured tensor holds here: each session has its own value of a graph's variable."""
        held = tensor._value
        if getattr(held, "seeds", None) and type(held) is VariableStorage:  # a random op starts again
            return self._storages.setdefault(held, new_stream(*vars(held)["seeds"])._value)
        if not (hasattr(tensor, "_per_session") or hasattr(held, "for_session")):
            return held
        if held in self._storages:
            return self._storages[held]
        fresh = self._placement.storage(self.graph, tensor)
        own = self._storages.setdefault(held, fresh)
        if own is fresh and hasattr(tensor, "_starter"):
            self.run(tensor._starter)
        return own

    def _resource(self, op: Operation) -> Any:
        """What an op that makes a resource gave when this session first needed it."""
        if (key := op.attrs.get("shared_name") or op) not in self._storages:
            self._storages.setdefault(key, self._placement.resource(op))
        return self._storages[key]

    def _read(self, variable: Any) -> Any:
        if (array := self._storage(variable.handle).array) is None:
            raise _uninitialized(variable.name)
        return on_host(array)

    def _plan(self, feeds: Any, fetches: Sequence[Any]) -> _Plan:
        key = (*[x if type(x) is str else id(x) for x in (*feeds, None, *fetches)],)
        plan = self._plans.get(key)
        if plan is not None and plan.graph_size != len(self._graph.operations):
            plan.graph_size = len(self.graph.operations)
            plan = None if plan.cut.outdated else plan
        if plan is None:
            if self._closed:
                raise RuntimeError("The session is closed")
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._placement.place(self.graph)
            try:
                plan = self._plans[key] = _Plan(self, list(feeds), list(fetches))
            except KeyError as error:
                raise ValueError(*error.args) from None
        return plan

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """The values of `fetches`, in their structure: arrays for tensors, and None for operations."""
        if options is not None:
            with placement.deadline(options.timeout_in_ms), placement.traced(options, run_metadata, self.graph):
                return self.run(fetches, feed_dict)
        if self._timeout_ms > 0 and getattr(state, "deadline", None) is None:
            with placement.deadline(self._timeout_ms):
                return self.run(fetches, feed_dict)
        feeds = feed_dict or {}
        if not _PLAIN.issuperset(map(type, feeds)):
            feeds = _flat_feeds(feeds)
        single = type(fetches) in _PLAIN
        listed = type(fetches) in (list, tuple) and _PLAIN.issuperset(map(type, fetches))
        if single:
            plan = self._plan(feeds, (fetches,))
        else:
            plan = self._plan(feeds, fetches if listed else nest.flatten(fetches))
        graph, state.graph = state.graph, None  # host ops may call back into Python
        try:
            results = plan.run(feeds.values())
        finally:
            state.graph = graph
        if single:
            return results[0]
        return type(fetches)(results) if listed else nest.pack_sequence_as(fetches, results)

    def _make_callable_from_options(self, options: Any) -> Any:
        """For Keras 2: a function from the values of `options.feed` to those of `options.fetch`."""

        def call(*values: Any, run_metadata: Any = None) -> list[Any]:
            feeds = dict(zip(options.feed, values, strict=True))
            sources = {each.to_tensor: each.from_tensor for each in options.tensor_connection}
            feeds |= self.run(sources, feeds) if sources else {}
            return self.run((list(options.fetch), list(options.target)), feeds)[0]

        return call

    def make_callable(self, fetches: Any, feed_list: Any = None, accept_options: bool = False) -> Callable[..., Any]:
        """`run` as a function of the values of `feed_list`."""
        if feed_list is not None and not isinstance(feed_list, list | tuple):
            raise TypeError(f"feed_list must be a list or a tuple, not {type(feed_list).__name__}")
        return lambda *values, **options: self.run(fetches, dict(zip(feed_list or (), values, strict=True)), **options)

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> Any:
        """A handle for `partial_run`, which may then use each of these feeds and fetches once."""
        return _PartialRun(self, nest.flatten(fetches), [] if feeds is None else nest.flatten(feeds))

    def partial_run(self, handle: Any, fetches: Any, feed_dict: Any = None) -> Any:
        """Goes on with a run, from the values that its earlier steps computed."""
        return nest.pack_sequence_as(fetches, handle.step(nest.flatten(fetches), _flat_feeds(feed_dict or {})))

    def close(self) -> None:
        """Frees the variables' values, and wakes the ops that are waiting."""
        self._closed = True
        for resource in list(self._storages.values()):
            if hasattr(resource, "cancel"):
                resource.cancel()
        self._plans.clear()
        self._storages.clear()
        self._kept.clear()

    @contextlib.contextmanager
    def as_default(self) -> Iterator["Session"]:
        """Makes it the session of `Tensor.eval` and `Operation.run` for a block."""
        _defaults.sessions.append(self)
        try:
            yield self
        finally:
            sessions = _defaults.sessions
            del sessions[max(place for place, session in enumerate(sessions) if session is self)]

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
