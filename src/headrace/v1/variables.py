"""Variables of a graph, which get their values in a session, and the functions that list and update them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import variables
from headrace.api.scopes import control_dependencies
from headrace.api.variables import VariableAggregation, VariableSynchronization
from headrace.core import context, dtypes, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Operation
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor
from headrace.ops import load_all
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.sessions import default_session


@contextlib.contextmanager
def outside_control_flow() -> Iterator[None]:
    """Where variables are made: in the outermost graph, waiting for nothing."""
    graph = None if graphs.executing_eagerly_outside_functions() else graphs.outermost_graph()
    with context.overridden(graph=graph, tapes=()), control_dependencies(None):
        yield


def after(ops: Any, name: str | None = None) -> Any:
    """An operation that waits for `ops`; None when they ran eagerly."""
    with control_dependencies(ops if state.graph else ()):
        return raw.NoOp(name=name)


def _device_for(variable: Any) -> str:
    """What the open device scopes choose for the op that would make this variable in a file."""
    attrs = {"dtype": variable.dtype, "shape": variable._dims}
    op = Operation(variable.graph, load_all()["VarHandleOp"], (), attrs, variable._shared_name)
    op.add_output(dtypes.resource, ())
    for adjust in variable.graph.on_add:
        if hasattr(adjust, "places"):
            adjust(op)
    return op.device


def _following(update: Any, method: Any, *args: Any, **kwargs: Any) -> Any:
    with control_dependencies([update]):
        return method(*args, **kwargs)


class GraphVariable(variables.Variable):
    """A variable that has a value in each session that has run its initializer."""

    initializer: Any
    _restored: Any = None  # its value in the object-based checkpoint that was last restored

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: Any = None,
        constraint: Any = None,
        synchronization: Any = None,
        aggregation: Any = None,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
        collections: Any = None,
    ) -> None:
        if (initial_value is None) == (variable_def is None):
            raise ValueError("A variable needs either an initial_value or a variable_def")
        if variable_def is not None:
            vars(self).update(vars(self.from_proto(variable_def, import_scope)))
            return
        self.synchronization = VariableSynchronization(synchronization or VariableSynchronization.AUTO)
        self.aggregation = VariableAggregation(aggregation or VariableAggregation.NONE)
        self.trainable = self.synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable
        with outside_control_flow(), graphs.name_scope(name or "Variable") as scope:
            self.graph, self.constraint = state.graph, constraint
            first = convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype)
            self.initial_value, self.dtype = first, first.dtype
            self._dims = first._dims if shape is None and validate_shape else shapes.as_shape(shape)
            self._shared_name = self._unique_id = scope[:-1]
            self.name = f"{self._shared_name}:0"
            self.handle = EagerTensor(VariableStorage(self.dtype, self._dims), dtypes.resource)
            self.handle._per_session = True
            self.initializer = self.assign(first, name="Assign", read_value=False)
            self._snapshot = self.value()
            self._name_snapshot()
            self.device = self.op.device = self.initializer.device = _device_for(self)
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        if self.trainable:
            keys.append(GraphKeys.TRAINABLE_VARIABLES)
        self.graph.add_to_collections(keys, self)

    @classmethod
    def _unset(cls, dtype: Any, dims: Any, *, name: str, trainable: bool = True) -> "GraphVariable":
        """A variable of an imported graph, with exactly this name, whose other nodes initialize it."""
        self = object.__new__(cls)
        self.dtype, self._dims, self.trainable, self.name = dtype, dims, trainable, f"{name}:0"
        self._shared_name = self._unique_id = name
        self.handle = EagerTensor(VariableStorage(dtype, dims), dtypes.resource)
        self.handle._per_session = True
        with outside_control_flow():
            self.graph = state.graph
            self._snapshot = self.value()
        self._name_snapshot()
        return self

    def _name_snapshot(self) -> None:
        """The tensor that has the variable's name stands for it, as that of a reference variable does."""
        self.op = self._snapshot.op
        self.op.name = self._shared_name
        updates = {method: getattr(self, method) for method in ("assign", "assign_add", "assign_sub")}
        vars(self._snapshot).update(updates, _named_variable=self)

    def _restore(self, array: Any) -> None:
        self._restored = array

    def value(self) -> Any:
        if state.graph is None:
            raise RuntimeError(f"{self.name} belongs to a graph; use it in that graph, or read it with Session.run")
        with self._at_home():
            return super().value()

    def _at_home(self) -> contextlib.AbstractContextManager[Any]:
        """Its ops go to its own graph, also while that of another session is the default."""
        return (
            self.graph.as_default() if graphs.building() and state.graph is not self.graph else contextlib.nullcontext()
        )

    read_value = _eager_value = value

    def numpy(self) -> Any:
        raise NotImplementedError(f"{self.name} belongs to a graph; read it with Session.run")

    def _after(self, update: Any, read_value: bool = True) -> Any:
        if not read_value:
            return update
        with control_dependencies([update]):
            value = self.value()
        methods = {name: getattr(self, name) for name in ("assign", "assign_add", "assign_sub")}
        vars(value).update({name: functools.partial(_following, update, x) for name, x in methods.items()})
        return value

    def _forget_shape(self) -> None:
        self._dims = self.handle._value.declared = None
        self.graph.capture(self.handle)._contents = self.dtype, None

    # As on any tensor, `x += y` gives the name to a new value.
    __iadd__, __isub__ = variables.Variable.__add__, variables.Variable.__sub__
    __imul__, __itruediv__ = variables.Variable.__mul__, variables.Variable.__truediv__

    def eval(self, session: Any = None) -> Any:
        """The value in a session."""
        return (session or default_session()).run(self)

    def count_up_to(self, limit: int) -> Any:
        return count_up_to(self, limit)

    def load(self, value: Any, session: Any = None) -> None:
        """Sets the value in a session without adding an op."""
        with context.eager_mode():
            value = convert_to_tensor(value, self.dtype)
        self.shape.assert_is_compatible_with(value.shape)
        (session or default_session())._storage(self.handle).write(value._value)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __repr__(self) -> str:
        return f"<tf.Variable '{self.name}' shape={self.shape} dtype={self.dtype.name}>"


def _in_own_graph(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def at_home(self: GraphVariable, *args: Any, **kwargs: Any) -> Any:
        with self._at_home():
            return method(self, *args, **kwargs)

    return at_home


for _name in dir(variables.Variable):
    if _name.startswith(("assign", "scatter_", "batch_scatter_", "sparse_read", "gather_nd")):
        setattr(GraphVariable, _name, _in_own_graph(getattr(variables.Variable, _name)))


class _AnyVariable(type(variables.Variable)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, variables.Variable) if cls is Variable else super().__instancecheck__(instance)


class Variable(GraphVariable, metaclass=_AnyVariable):
    """tf.Variable with the older order of arguments, and with collections."""

    graph = op = initial_value = None  # it has no instances of its own

    def __new__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Any = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: Any = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> Any:
        if cls is not Variable:
            return super().__new__(cls)
        arguments = (initial_value, trainable, validate_shape, caching_device, name, variable_def, dtype, import_scope)
        rest = (constraint, synchronization, aggregation, shape)
        if graphs.executing_eagerly_outside_functions():
            return variables.Variable(*arguments, *rest)
        with outside_control_flow():
            return variables.Variable(*arguments, *rest, collections=collections)  # type: ignore[call-arg]


def _lister(key: str) -> Any:
    def listed(scope: str | None = None) -> list[Any]:
        """The variables of one standard collection."""
        return graphs.get_collection(key, scope)

    return listed


global_variables, local_variables = _lister(GraphKeys.GLOBAL_VARIABLES), _lister(GraphKeys.LOCAL_VARIABLES)
trainable_variables, model_variables = _lister(GraphKeys.TRAINABLE_VARIABLES), _lister(GraphKeys.MODEL_VARIABLES)
moving_average_variables = _lister(GraphKeys.MOVING_AVERAGE_VARIABLES)


def variables_initializer(var_list: Any, name: str = "init") -> Any:
    """An operation that gives variables their initial values."""
    return after([variable.initializer for variable in var_list], name)


def global_variables_initializer() -> Any:
    """An operation that initializes the global variables."""
    return variables_initializer(global_variables())


def local_variables_initializer() -> Any:
    """An operation that initializes the local variables."""
    return variables_initializer(local_variables())


def assign(ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: str | None = None) -> Any:
    """Sets a variable, and gives its new value. Without `validate_shape`, that may be of another shape."""
    if validate_shape is False and isinstance(ref, GraphVariable):
        value = convert_to_tensor(value, ref.dtype)
        if not ref.shape.is_compatible_with(value.shape):
            ref._forget_shape()
    return ref.assign(value, name=name)


def assign_add(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Adds to a variable, and gives its new value."""
    return ref.assign_add(value, name=name)


def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Subtracts from a variable, and gives its new value."""
    return ref.assign_sub(value, name=name)


def _scatterer(method: str, locking: bool = False) -> Any:
    def scatter(ref: Any, indices: Any, updates: Any, use_locking: bool = locking, name: str | None = None) -> Any:
        """Changes a variable at `indices`, and gives its new value."""
        if "_nd_" in method:
            return getattr(ref, method)(indices, updates, name=name)
        slices = IndexedSlices(convert_to_tensor(updates, ref.dtype), convert_to_tensor(indices))
        return getattr(ref, method)(slices, name=name)

    return scatter


scatter_update, scatter_nd_update = _scatterer("scatter_update", True), _scatterer("scatter_nd_update", True)
scatter_add, scatter_sub, scatter_mul, scatter_div, scatter_min, scatter_max, scatter_nd_add, scatter_nd_sub = (
    _scatterer(f"scatter_{kind}") for kind in "add sub mul div min max nd_add nd_sub".split()
)


def tables_initializer(name: str = "init_all_tables") -> Any:
    """An operation that fills the tables that are not filled when they are made."""
    return filling_tables(graphs.get_collection(GraphKeys.TABLE_INITIALIZERS), name)


def filling_tables(initializers: Any, name: str | None = None) -> Any:
    """Like `after`. In an exported graph it also fills the tables that here are filled when they are made."""
    if (op := after(initializers, name)) is not None:
        op.fills_tables = True
    return op


def batch_scatter_update(ref: Any, indices: Any, updates: Any, use_locking: bool = True, name: Any = None) -> Any:
    """scatter_update where the leading axes of `indices` are those of the variable."""
    return ref.batch_scatter_update(IndexedSlices(convert_to_tensor(updates, ref.dtype), indices), name=name)


def count_up_to(ref: Any, limit: int, name: str | None = None) -> Any:
    """Adds one to a variable and gives its value from before, or raises OutOfRangeError if that is `limit`."""
    return raw.ResourceCountUpTo(ref._used(), limit=limit, T=ref.dtype, name=name)


def is_variable_initialized(variable: Any) -> Any:
    """Whether the variable has a value."""
    return raw.VarIsInitializedOp(variable.handle)


def report_uninitialized_variables(var_list: Any = None, name: str = "report_uninitialized_variables") -> Any:
    """The names of those variables, by default of all, that have no value."""
    var_list = global_variables() + local_variables() if var_list is None else list(var_list)
    with graphs.name_scope(name):
        names = convert_to_tensor([x._shared_name for x in var_list], dtypes.string)
        if not var_list:
            return names
        unset = raw.LogicalNot(raw.Pack(list(map(is_variable_initialized, var_list))))
        return raw.GatherV2(names, raw.Where(unset)[:, 0], 0)


def assert_variables_initialized(var_list: Any = None) -> Any:
    """A tensor that raises FailedPreconditionError if a variable has no value; None if there is no variable."""
    var_list = global_variables() + local_variables() if var_list is None else list(var_list)
    return raw.Pack([raw.Size(raw.VariableShape(x.handle)) for x in var_list]) if var_list else None
