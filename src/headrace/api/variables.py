"""tf.Variable."""

import contextlib
import copy
import enum
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.api.indexing import with_batch_coordinates
from headrace.api.operators import slice_arguments
from headrace.api.variable_slices import SaveSliceInfo
from headrace.autodiff.tape import variable_accessed
from headrace.core import context, dtypes, errors, shapes
from headrace.core.context import CPU_NAME, state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor, Operators, SymbolicTensor, TensorLike
from headrace.core.trackable import Trackable
from headrace.function.replay import Replay
from headrace.runtime.accelerators import placement

_serials = itertools.count()


class VariableSynchronization(enum.Enum):
    """When the copies of a distributed variable are brought together."""

    AUTO, NONE, ON_WRITE, ON_READ = range(4)


class VariableAggregation(enum.Enum):
    """How the copies of a distributed variable are combined."""

    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = range(4)


def variable_creator_scope(variable_creator: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Within it, tf.Variable(...) calls `variable_creator(next_creator, **arguments)`."""
    return context.overridden(variable_creators=(*state.variable_creators, variable_creator))


class _Creation(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        create: Callable[..., Any] = super().__call__
        if cls is Variable:  # a graph that is built for a session has variables of its own kind
            create = getattr(state.graph, "variable_class", None) or create
        if cls is Variable and state.variable_creators:
            kwargs = dict.fromkeys(_ARGUMENTS) | {"validate_shape": True} | dict(zip(_ARGUMENTS, args)) | kwargs
            args = ()
            for creator in state.variable_creators:
                create = functools.partial(creator, create)
        return create(*args, **kwargs)


def _first_value(initial_value: Any, dtype: Any) -> EagerTensor:
    """Evaluated now, even where it was computed in a function that is being traced."""
    if initial_value is None:
        raise ValueError("A variable needs an initial_value")
    value = convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype)
    with context.eager_mode():
        try:
            return Replay().value(value)
        except TypeError:
            problem = "A variable's initial value depends on a tensor that has no value yet"
            raise ValueError(
                errors.describe(problem, errors.user_site(), "make the variable outside the function")
            ) from None


def _slices(sparse_delta: Any) -> IndexedSlices:
    if not isinstance(sparse_delta, IndexedSlices):
        raise TypeError(f"sparse_delta must be tf.IndexedSlices, not {type(sparse_delta).__name__}")
    return sparse_delta


class _OnlyInGraphs:
    """An attribute that the variables of a session's graph set."""

    def __init__(self, error: type[Exception]) -> None:
        self._error = error

    def __get__(self, variable: Any, owner: type) -> Any:
        if variable is None:
            return self
        raise self._error(f"{variable.name} is an eager variable, and only one of a session's graph has this")


class Variable(Operators, TensorLike, Trackable, metaclass=_Creation):
    """A tensor whose value can be changed."""

    __module__ = "tensorflow.python.ops.variables"
    _should_act_as_resource_variable = True
    device = CPU_NAME
    initializer = constraint = None
    graph: Any = _OnlyInGraphs(AttributeError)
    op: Any = _OnlyInGraphs(AttributeError)
    initial_value: Any = _OnlyInGraphs(RuntimeError)
    SaveSliceInfo = SaveSliceInfo
    _save_slice_info: Any = None
    _in_graph_mode = False
    name, trainable, dtype = "", True, dtypes.float32
    synchronization, aggregation = VariableSynchronization.AUTO, VariableAggregation.NONE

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
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> None:
        if variable_def is not None:
            raise NotImplementedError("A variable cannot be made from a variable_def")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"constraint must be callable, not {constraint!r}")
        value = _first_value(initial_value, dtype)
        self._dims = value._dims if shape is None else shapes.as_shape(shape)
        if not shapes.compatible(self._dims, value._dims):
            raise ValueError(f"The initial value has shape {value.shape}, which does not fit the shape {self.shape}")
        self.dtype, self.constraint = value.dtype, constraint
        self.synchronization = VariableSynchronization(synchronization or VariableSynchronization.AUTO)
        self.aggregation = VariableAggregation(aggregation or VariableAggregation.NONE)
        self.trainable = self.synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable
        self._shared_name, self._serial = state.name_scope + (name or "Variable"), next(_serials)
        self.name, self._unique_id = f"{self._shared_name}:0", f"{self._shared_name}_{self._serial}"
        self.handle: Any = EagerTensor(VariableStorage(value.dtype, self._dims, value._value), dtypes.resource)
        if context.clusters:
            context.clusters[0].place_variable(self, state.device)
        elif placement:
            self.handle._value.device = state.device
            self.device = self.handle.device = placement.name_for(state.device)

    def _with_handle(self, handle: SymbolicTensor) -> "Variable":
        """The same variable inside a function that takes it as an argument."""
        inside = object.__new__(type(self))
        vars(inside).update(vars(self), handle=handle)
        return inside

    def _restore(self, array: Any) -> None:
        """Takes a checkpoint's value."""
        self.handle._value.write(array)

    def _used(self) -> Any:
        variable_accessed(self)
        return self.handle

    def value(self) -> Any:
        """The present value, as a tensor."""
        if state.graph is None and not state.tapes and type(self.handle) is EagerTensor and not placement:
            return EagerTensor(self.handle._value.read(), self.dtype)
        return raw.ReadVariableOp(self._used(), dtype=self.dtype)

    read_value = value

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return self.value()

    def _eager_value(self) -> EagerTensor:
        if state.graph is not None:
            raise NotImplementedError(
                errors.describe("A variable has no NumPy value while a function is traced", errors.user_site())
            )
        return EagerTensor(self.handle._value.read(), self.dtype)

    def numpy(self) -> Any:
        """A copy of the value, as a NumPy array or scalar."""
        return self._eager_value().numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return self._eager_value().__array__(dtype, copy)

    def __bool__(self) -> bool:
        return bool(self.value())

    def __int__(self) -> int:
        return int(self.value())

    def __float__(self) -> float:
        return float(self.value())

    def __complex__(self) -> complex:
        return complex(self.value())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value())

    def __getitem__(self, key: Any) -> Any:
        """The slice, which has an `assign` method too."""
        part = self.value()[key]
        part.assign = functools.partial(self._assign_slice, key)
        return part

    def _assign_slice(self, key: Any, value: Any, name: str | None = None) -> Any:
        whole, (bounds, masks) = self.value(), slice_arguments(key)
        shape = raw.Shape(whole, out_type=bounds[0].dtype)
        part = raw.BroadcastTo(
            convert_to_tensor(value, self.dtype), raw.Shape(raw.StridedSlice(whole, *bounds, **masks))
        )
        inside = raw.StridedSliceGrad(shape, *bounds, raw.Fill(raw.Shape(part), True), **masks)
        return self.assign(raw.SelectV2(inside, raw.StridedSliceGrad(shape, *bounds, part, **masks), whole))

    def set_shape(self, shape: Any) -> None:
        """Adds what `shape` knows to the static shape."""
        self._dims = self.shape.merge_with(shape)._dims

    def assign(self, value: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True) -> Any:
        """Replaces the value with one of the same dtype and a fitting shape."""
        value = convert_to_tensor(value, self.dtype)
        if not shapes.compatible(self._dims, value._dims):
            problem = f"The variable {self.name} has shape {self.shape}, but the new value has {value.shape}"
            raise ValueError(errors.describe(problem, errors.user_site()))
        return self._after(raw.AssignVariableOp(self._used(), value, name=name), read_value)

    def _after(self, update: Any, read_value: bool = True) -> Any:
        """An update gives a stand-in that reads the variable only if it is used."""
        if not read_value or type(self) is not Variable:
            return self if read_value else update
        unread = self._with_handle(self.handle)
        vars(unread).update(name="UnreadVariable", _used=self._used, op=update)
        return unread

    def assign_add(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Adds to the value."""
        return self._after(
            raw.AssignAddVariableOp(self._used(), convert_to_tensor(delta, self.dtype), name=name), read_value
        )

    def assign_sub(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Subtracts from the value."""
        return self._after(
            raw.AssignSubVariableOp(self._used(), convert_to_tensor(delta, self.dtype), name=name), read_value
        )

    def load(self, value: Any, session: Any = None) -> None:
        """Assigns `value`."""
        self.assign(value)

    def eval(self, session: Any = None) -> Any:
        """The value in a session."""
        raise RuntimeError(f"{self.name} is an eager variable; read it with .numpy()")

    def initialized_value(self) -> Any:
        """For the initial value of another variable. Initializers run in the order in which they were made."""
        return self.value()

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The VariableDef of a graph's variable, or None if it is outside `export_scope`."""
        return importlib.import_module("headrace.v1.meta_graphs").variable_to_proto(self, export_scope)

    @staticmethod
    def from_proto(variable_def: Any, import_scope: str | None = None) -> Any:
        """The variable of the default graph that a VariableDef describes."""
        return importlib.import_module("headrace.v1.meta_graphs").variable_from_proto(variable_def, import_scope)

    def is_initialized(self, name: str | None = None) -> Any:
        """Whether it has a value."""
        return raw.VarIsInitializedOp(self.handle, name=name)

    def count_up_to(self, limit: int) -> Any:
        """Adds one and gives the value from before, or raises OutOfRangeError if that is already `limit`."""
        before = self._eager_value()
        if before >= limit:
            raise errors.OutOfRangeError(None, None, f"The count has reached its limit of {limit}")
        self.assign_add(1)
        return before

    def sparse_read(self, indices: Any, name: str | None = None) -> Any:
        """The rows at these indices."""
        return raw.ResourceGather(self._used(), indices, dtype=self.dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Any:
        """The parts of the value at these coordinates."""
        return raw.GatherNd(self, indices, name=name)

    def _scatter(self, kind: str, /, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        values = convert_to_tensor(_slices(sparse_delta).values, self.dtype)
        return self._after(
            getattr(raw, f"ResourceScatter{kind}")(self._used(), sparse_delta.indices, values, name=name)
        )

    def scatter_div(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Divides the rows at the slices' indices by the slices' values."""
        slices = _slices(sparse_delta)
        divisors = raw.UnsortedSegmentProd(
            convert_to_tensor(slices.values, self.dtype), slices.indices, raw.Shape(self)[0]
        )
        return self.scatter_update(
            slices.with_values(raw.Div(self.sparse_read(slices.indices), raw.GatherV2(divisors, slices.indices, 0))),
            name=name,
        )

    def batch_scatter_update(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Like scatter_update, where the indices' leading axes are those of the variable."""
        indices = convert_to_tensor(_slices(sparse_delta).indices)
        return self.scatter_nd_update(
            with_batch_coordinates(indices[..., None], indices.ndim - 1), sparse_delta.values, name
        )

    def _scatter_nd(self, kind: str, /, indices: Any, updates: Any, name: str | None = None) -> Any:
        updates = convert_to_tensor(updates, self.dtype)
        return self._after(getattr(raw, f"ResourceScatterNd{kind}")(self._used(), indices, updates, name=name))

    scatter_update, scatter_add = functools.partialmethod(_scatter, "Update"), functools.partialmethod(_scatter, "Add")
    scatter_sub, scatter_mul = functools.partialmethod(_scatter, "Sub"), functools.partialmethod(_scatter, "Mul")
    scatter_max, scatter_min = functools.partialmethod(_scatter, "Max"), functools.partialmethod(_scatter, "Min")
    scatter_nd_update, scatter_nd_add = (
        functools.partialmethod(_scatter_nd, "Update"),
        functools.partialmethod(_scatter_nd, "Add"),
    )
    scatter_nd_sub = functools.partialmethod(_scatter_nd, "Sub")
    scatter_nd_max, scatter_nd_min = (
        functools.partialmethod(_scatter_nd, "Max"),
        functools.partialmethod(_scatter_nd, "Min"),
    )

    def _refuse_in_place(self, other: Any) -> Any:
        problem = "A variable has no in-place operators such as +="
        raise RuntimeError(errors.describe(problem, errors.user_site(), "use assign_add or assign, or write x = x + y"))

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse_in_place

    def _arguments(self) -> dict[str, Any]:
        kept = {
            name: getattr(self, name) for name in ("trainable", "constraint", "synchronization", "aggregation", "shape")
        }
        return kept | {"name": self._shared_name}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Variable":
        return Variable(self.value(), **copy.deepcopy(self._arguments(), memo))

    def __copy__(self) -> "Variable":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Variable, **self._arguments()), (self._eager_value(),)

    def __repr__(self) -> str:
        shown = state.graph is None and type(self.handle) is EagerTensor
        value = f", numpy={self._eager_value()._text(repr)}" if shown else ""
        return f"<tf.Variable '{self.name}' shape={self.shape} dtype={self.dtype.name}{value}>"


_ARGUMENTS = Variable.__init__.__code__.co_varnames[1:13]
