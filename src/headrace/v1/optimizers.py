"""The optimisers of tf.compat.v1.train, and the global step."""

from collections.abc import Callable
from typing import Any

from headrace.api import creation, scopes, training
from headrace.autodiff.symbolic import gradients
from headrace.autodiff.tape import GradientTape
from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.tensor import is_variable
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.variables import Variable, after, outside_control_flow, trainable_variables


def get_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, or None."""
    graph = graph or graphs.outermost_graph()
    named = graph.get_collection(GraphKeys.GLOBAL_VARIABLES, "global_step:0")
    return next(iter(graph.get_collection(GraphKeys.GLOBAL_STEP) + named), None)


def create_global_step(graph: Any = None) -> Any:
    """Makes the variable that counts training steps."""
    if get_global_step(graph) is not None:
        raise ValueError("The graph has a global step already")
    with graph.as_default() if graph else scopes.name_scope(""):
        step = Variable(0, False, name="global_step", dtype=dtypes.int64)
        graphs.add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, made if there is none."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """The number of the step in a session."""
    return int(global_step_tensor if sess is None else sess.run(global_step_tensor))


class _Rows:
    """Reads and writes a variable or its slots: whole, or at the rows that a sparse gradient names."""

    def __init__(self, gradient: Any, sparse: bool) -> None:
        self.indices = None
        if sparse and isinstance(gradient, IndexedSlices):
            self.indices, places = raw.Unique(gradient.indices)
            gradient = raw.UnsortedSegmentSum(gradient.values, places, raw.Size(self.indices))
        self.gradient = convert_to_tensor(gradient)

    def read(self, variable: Any) -> Any:
        return variable.value() if self.indices is None else variable.sparse_read(self.indices)

    def write(self, variable: Any, value: Any) -> Any:
        if self.indices is None:
            return variable.assign(value, read_value=False)
        return raw.ResourceScatterUpdate(variable._used(), self.indices, value)


class Optimizer:
    """Computes gradients and applies them. A subclass gives its slots, its settings and `_step`."""

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)
    _only_given_rows = True  # whether a sparse gradient leaves the other rows and their slots alone
    _step: Callable[..., tuple[Any, ...]]  # gradient, value, slots, settings -> the next value and slots

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("An optimizer needs a name")
        self._name = name
        self._settings: tuple[Any, ...] = ()
        self._first_slots: dict[str, float] = {}
        self._slots: dict[int, dict[str, Any]] = {}  # by the id of the variable's handle
        self._served: list[Any] = []
        self._shared: list[Any] = []

    def get_name(self) -> str:
        return self._name

    def get_slot(self, var: Any, name: str) -> Any:
        return self._slots.get(id(var.handle), {}).get(name)

    def get_slot_names(self) -> list[str]:
        return sorted(self._first_slots) if self._slots else []

    def variables(self) -> list[Any]:
        slots = [slot for held in self._slots.values() for slot in held.values()]
        return sorted(self._shared + slots, key=lambda variable: variable.name)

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
        if callable(loss):
            with GradientTape() as tape:
                tape.watch(var_list or [])
                value = loss()
            var_list = list(tape.watched_variables() if var_list is None else var_list)
            return list(zip(tape.gradient(value, var_list, grad_loss), var_list))
        if state.graph is None:
            raise RuntimeError("When ops run eagerly, loss must be a function")
        var_list = trainable_variables() if var_list is None else list(var_list)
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
        return self.apply_gradients(self.compute_gradients(loss, var_list, grad_loss=grad_loss), global_step, name)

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
        with outside_control_flow():
            self._make_slots([variable for _, variable in pairs])
        with graphs.name_scope(name or self._name) as scope:
            settings = [value() if callable(value) else value for value in self._settings] + self._shared
            updates = [op for pair in pairs for op in self._update(*pair, settings)] + self._finish(*settings)
            if global_step is not None:
                updates.append(global_step.assign_add(1, read_value=False))
            done = after(updates)
        if done is not None:
            done.name = scope[:-1]
            graphs.add_to_collection(GraphKeys.TRAIN_OP, done)
        return done

    def _make_slots(self, var_list: list[Any]) -> None:
        for variable in var_list:
            if id(variable.handle) not in self._slots:
                self._served.append(variable)
                with scopes.name_scope(f"{variable.name.rpartition(':')[0]}/"):
                    self._slots[id(variable.handle)] = {
                        slot: Variable(creation.constant(first, variable.dtype, variable.shape), False, name=self._name)
                        for slot, first in self._first_slots.items()
                    }

    def _update(self, gradient: Any, variable: Any, settings: list[Any]) -> list[Any]:
        rows, held = _Rows(gradient, self._only_given_rows), [variable, *self._slots[id(variable.handle)].values()]
        numbers = [raw.Cast(convert_to_tensor(x, dtype_hint=variable.dtype), DstT=variable.dtype) for x in settings]
        updates = list(map(rows.write, held, self._step(rows.gradient, *map(rows.read, held), *numbers)))
        if variable.constraint is not None:
            updates.append(variable.assign(variable.constraint(variable), read_value=False))
        return updates

    def _finish(self, *settings: Any) -> list[Any]:
        return []


class GradientDescentOptimizer(Optimizer):
    """Steps against the gradient."""

    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__(use_locking, name)
        self._settings = (learning_rate,)

    def _step(self, g: Any, x: Any, rate: Any) -> tuple[Any, ...]:
        return (x - rate * g,)


class MomentumOptimizer(Optimizer):
    """Steps against a decaying sum of gradients."""

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._settings, self._first_slots, self._nesterov = (learning_rate, momentum), {"momentum": 0}, use_nesterov

    def _step(self, g: Any, x: Any, total: Any, rate: Any, momentum: Any) -> tuple[Any, ...]:
        total = total * momentum + g
        return x - rate * (g + momentum * total if self._nesterov else total), total


class AdagradOptimizer(Optimizer):
    """Divides each step by the root of the sum of squared gradients."""

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(f"initial_accumulator_value must be positive, not {initial_accumulator_value}")
        super().__init__(use_locking, name)
        self._settings, self._first_slots = (learning_rate,), {"accumulator": initial_accumulator_value}

    def _step(self, g: Any, x: Any, squares: Any, rate: Any) -> tuple[Any, ...]:
        squares = squares + g * g
        return x - rate * g * raw.Rsqrt(squares), squares


class AdadeltaOptimizer(Optimizer):
    """Scales each gradient by the ratio of the sizes of recent steps and recent gradients."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(use_locking, name)
        self._settings, self._first_slots = (learning_rate, rho, epsilon), {"accum": 0, "accum_update": 0}

    def _step(self, g: Any, x: Any, squares: Any, steps: Any, rate: Any, rho: Any, epsilon: Any) -> tuple[Any, ...]:
        squares = rho * squares + (1 - rho) * g * g
        step = g * raw.Sqrt(steps + epsilon) * raw.Rsqrt(squares + epsilon)
        return x - rate * step, squares, rho * steps + (1 - rho) * step * step


class RMSPropOptimizer(Optimizer):
    """Divides each gradient by the root of a moving mean of its squares."""

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        self._settings = (learning_rate, decay, momentum, epsilon)
        self._first_slots = {"rms": 1, "mg": 0, "momentum": 0} if centered else {"rms": 1, "momentum": 0}

    def _step(self, g: Any, x: Any, squares: Any, *rest: Any) -> tuple[Any, ...]:
        *means, step, rate, decay, momentum, epsilon = rest
        squares = squares + (g * g - squares) * (1 - decay)
        means = [mean + (g - mean) * (1 - decay) for mean in means]
        step = momentum * step + rate * g * raw.Rsqrt((squares - means[0] * means[0] if means else squares) + epsilon)
        return x - step, squares, *means, step


class AdamOptimizer(Optimizer):
    """Steps by the moving mean of the gradients over the root of that of their squares."""

    _only_given_rows = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(use_locking, name)
        self._settings, self._first_slots = (learning_rate, beta1, beta2, epsilon), {"m": 0, "v": 0}

    def _make_slots(self, var_list: list[Any]) -> None:
        if not self._shared:
            self._shared = [Variable(self._settings[n], False, name=f"beta{n}_power") for n in (1, 2)]
        super()._make_slots(var_list)

    def _step(self, g: Any, x: Any, m: Any, v: Any, *settings: Any) -> tuple[Any, ...]:
        rate, beta1, beta2, epsilon, power1, power2 = settings
        m, v = m + (g - m) * (1 - beta1), v + (g * g - v) * (1 - beta2)
        return x - rate * raw.Sqrt(1 - power2) / (1 - power1) * m / (raw.Sqrt(v) + epsilon), m, v

    def _finish(self, *settings: Any) -> list[Any]:
        return [power.assign(power * beta, read_value=False) for power, beta in zip(self._shared, settings[1:3])]


class ExponentialMovingAverage(training.ExponentialMovingAverage):
    """In a graph, `apply` gives the operation that updates the averages."""

    def apply(self, var_list: Any = None) -> Any:
        if not graphs.building():
            return super().apply(var_list)
        var_list = trainable_variables() if var_list is None else list(var_list)
        for variable in var_list:
            if not is_variable(variable):
                raise NotImplementedError(f"Only variables can be averaged, not {variable!r}")
            if self.average(variable) is None:
                with outside_control_flow(), scopes.name_scope(""):
                    shadow = Variable(variable.initialized_value(), False, name=self.average_name(variable))
                self._shadows[id(variable.handle)] = variable, shadow
                graphs.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, variable)
        start = len(state.graph.operations)
        super().apply(var_list)
        return after([op for op in state.graph.operations[start:] if op.has_effects], self.name)

    def average_name(self, var: Any) -> str:
        """The name of a variable's average in checkpoints."""
        return f"{var._shared_name}/{self.name}"
