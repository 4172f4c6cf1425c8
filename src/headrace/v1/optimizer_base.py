"""The base of the optimisers of tf.compat.v1.train, with the methods that their subclasses override."""

from typing import Any

from headrace.api import creation, scopes
from headrace.api.arithmetic import cast
from headrace.autodiff.symbolic import gradients
from headrace.autodiff.tape import GradientTape
from headrace.core import dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.tensor import is_variable
from headrace.core.trackable import Trackable
from headrace.distribute import places
from headrace.distribute.values import container_of
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.variable_scopes import get_variable_scope
from headrace.v1.variables import GraphVariable, Variable, after, outside_control_flow, trainable_variables


def as_type(value: Any, dtype: Any) -> Any:
    """A number or a tensor as `dtype`. Python floats keep their precision."""
    return cast(convert_to_tensor(value, dtype_hint=dtype), dtype)


def new_slot(primary: Any, first: Any, name: str) -> Any:
    """A variable that goes with a variable or a tensor, and is named after it."""
    prefix = "/".join(filter(None, (get_variable_scope().name, primary.name.rpartition(":")[0])))
    with outside_control_flow(), scopes.name_scope(f"{prefix}/"):
        slot = Variable(first, False, name=name, validate_shape=primary.shape.is_fully_defined())
    part = getattr(primary, "_save_slice_info", None)
    if part is not None and slot.shape == primary.shape:
        whole = f"{part.full_name}{slot._shared_name[len(prefix) :]}"
        slot._save_slice_info = Variable.SaveSliceInfo(whole, part.full_shape, part.var_offset, part.var_shape)
    return slot


def filled_like(primary: Any, value: Any, dtype: Any = None) -> Any:
    """An initial value of the shape of a variable."""
    dtype = dtype or primary.dtype
    if primary.shape.is_fully_defined():
        return lambda: creation.fill(
            primary.shape.as_list() or convert_to_tensor([], dtypes.int32), as_type(value, dtype)
        )
    return lambda: raw.Fill(raw.Shape(primary), as_type(value, dtype))


class Optimizer(Trackable):
    """Computes gradients and applies them.

    A subclass defines `_create_slots`, `_prepare`, `_resource_apply_dense` or `_apply_dense`,
    `_resource_apply_sparse` or `_apply_sparse`, and `_finish`, as far as it needs them.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str, use_own_namescope_for_non_slot_vars: bool = False) -> None:
        if not name:
            raise ValueError("An optimizer needs a name")
        self._use_locking, self._name, self._own_scope = use_locking, name, use_own_namescope_for_non_slot_vars
        self._slots: dict[str, dict[Any, Any]] = {}  # by name, then by the variable
        self._non_slot_dict: dict[tuple[str, Any], Any] = {}  # by name and graph

    def get_name(self) -> str:
        """The prefix of its ops and the name of its slots."""
        return self._name

    def get_slot(self, var: Any, name: str) -> Any:
        """What it keeps for a variable under this name, or None."""
        return self._slots.get(name, {}).get(_key(var))

    def get_slot_names(self) -> list[str]:
        """The names of what it keeps for each variable."""
        return sorted(self._slots)

    def add_slot(self, var: Any, slot_name: str, first: Any) -> Any:
        """Makes a slot before its first use, as restoring a checkpoint does."""
        return self._get_or_make_slot(var, lambda: first, slot_name, self._name)

    def variables(self) -> list[Any]:
        """Its slots and its other variables in the default graph."""
        found = [*self._non_slot_dict.values(), *(x for slots in self._slots.values() for x in slots.values())]
        return sorted((x for x in found if _graph_of(x) is _home()), key=lambda x: x.name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:
        """Pairs of a gradient, or None, and its variable. Eagerly, `loss` is a function."""
        if var_list is not None:
            var_list = nest.flatten(var_list if nest.is_nested(var_list) or is_variable(var_list) else list(var_list))
        if callable(loss):
            with GradientTape() as tape:
                tape.watch(var_list or [])
                value = loss()
            var_list = list(tape.watched_variables() if var_list is None else var_list)
            return list(zip(tape.gradient(value, var_list, grad_loss), var_list))
        if state.graph is None:
            raise RuntimeError("When ops run eagerly, loss must be a function")
        if not loss.dtype.is_floating:
            raise ValueError(f"The loss must be of a floating-point type, not {loss.dtype.name}")
        var_list = trainable_variables() if var_list is None else var_list
        if not var_list:
            raise ValueError("There are no variables to optimize")
        return list(zip(gradients(loss, var_list, grad_loss), var_list))

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:
        """An operation that takes one step against the gradients of `loss`."""
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def apply_gradients(
        self,
        grads_and_vars: Any,
        global_step: Any = None,
        name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Any:
        """An operation that updates the variables, and then counts the step."""
        pairs = [(gradient, variable) for gradient, variable in grads_and_vars if gradient is not None]
        if not pairs:
            raise ValueError("No variable has a gradient; check that the loss depends on them differentiably")
        if not places.has_strategy():
            return self._apply(pairs, global_step, name, self._update)
        from headrace.distribute.strategy import get_replica_context

        if (replica := get_replica_context()) is None:
            raise RuntimeError("Under a strategy, call apply_gradients from the function that Strategy.run is given")
        return replica.merge_call(self._apply_for_all, (pairs, global_step, name, skip_gradients_aggregation))

    def _apply_for_all(self, strategy: Any, pairs: Any, global_step: Any, name: str | None, summed: bool) -> Any:
        """Gives every copy of each variable the sum of the replicas' gradients."""
        extended = strategy.extended
        variables = [container_of(variable) for _, variable in pairs]
        totals = [gradient for gradient, _ in pairs] if summed else extended.batch_reduce_to("SUM", pairs)

        def update(total: Any, variable: Any) -> Any:
            return extended.update(variable, lambda copy, own: self._update(own, copy), (total,))

        return self._apply(list(zip(totals, variables)), global_step, name, update)

    def _apply(self, pairs: Any, global_step: Any, name: str | None, update: Any) -> Any:
        with outside_control_flow():
            self._create_slots([variable for _, variable in pairs])
        with graphs.name_scope(name or self._name) as scope:
            self._prepare()
            done = self._finish([update(*pair) for pair in pairs], "update")
            if global_step is not None:
                with scopes.control_dependencies([done] if state.graph else ()):
                    done = global_step.assign_add(1, read_value=False)
            done = after([done], scope)
        if graphs.building():
            graphs.add_to_collection(GraphKeys.TRAIN_OP, done)
        return done

    def _update(self, gradient: Any, variable: Any) -> Any:
        if not is_variable(variable):
            raise NotImplementedError(f"Only variables can be updated, not {variable!r}")
        if isinstance(gradient, IndexedSlices):
            if variable.constraint is not None:
                raise RuntimeError(f"{variable.name} has a constraint, which a sparse gradient cannot keep")
            return self._resource_apply_sparse_duplicate_indices(gradient.values, variable, gradient.indices)
        update = self._resource_apply_dense(convert_to_tensor(gradient, dtype_hint=variable.dtype), variable)
        if variable.constraint is None:
            return update
        with scopes.control_dependencies([update] if state.graph else ()):
            return variable.assign(variable.constraint(variable), read_value=False)

    # What subclasses override

    def _create_slots(self, var_list: list[Any]) -> None:
        """Makes the variables that the updates need."""

    def _prepare(self) -> None:
        """Makes the tensors that the updates share."""

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no update for dense gradients")

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no update for sparse gradients")

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        return self._apply_dense(grad, handle)

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._apply_sparse(IndexedSlices(grad, indices, raw.Shape(handle)), handle)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        rows, places = raw.Unique(indices)
        return self._resource_apply_sparse(raw.UnsortedSegmentSum(grad, places, raw.Size(rows)), handle, rows)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        return scopes.group(update_ops, name=name_scope)

    # What subclasses use

    def _get_or_make_slot(self, var: Any, val: Any, slot_name: str, op_name: str) -> Any:
        slots = self._slots.setdefault(slot_name, {})
        if _key(var) not in slots:
            slots[_key(var)] = new_slot(var, val, op_name)
        return slots[_key(var)]

    def _get_or_make_slot_with_initializer(
        self, var: Any, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Any:
        first = (lambda: initializer(shape, dtype=dtype)) if callable(initializer) else initializer
        return self._get_or_make_slot(var, first, slot_name, op_name)

    def _zeros_slot(self, var: Any, slot_name: str, op_name: str) -> Any:
        return self._get_or_make_slot(var, filled_like(var, 0), slot_name, op_name)

    def _create_non_slot_variable(self, initial_value: Any, name: str, colocate_with: Any) -> Any:
        if (name, _home()) not in self._non_slot_dict:
            full_name = f"{self._name}/{name}" if self._own_scope else name
            variable = self._non_slot_dict[name, _home()] = Variable(initial_value, False, name=full_name)
            self._track_trackable(variable, name, overwrite=True)
        return self._non_slot_dict[name, _home()]

    def _get_non_slot_variable(self, name: str, graph: Any = None) -> Any:
        return self._non_slot_dict.get((name, _home()))

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param


def _home() -> Any:
    """The graph that variables are made in, or None."""
    return None if graphs.executing_eagerly_outside_functions() else graphs.outermost_graph()


def _key(variable: Any) -> Any:
    """The same for all copies and stand-ins of a variable."""
    variable = container_of(getattr(variable, "_value", variable))
    return _graph_of(variable), variable._unique_id


def _graph_of(variable: Any) -> Any:
    return variable.graph if isinstance(variable, GraphVariable) else None
