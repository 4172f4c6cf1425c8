"""The optimisers of tf.compat.v1.train, and the global step."""

import contextlib
from typing import Any

from headrace.api import scopes
from headrace.api.variables import VariableAggregation
from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import OPS, raw
from headrace.core.tensor import is_tensor
from headrace.ops import training  # noqa: F401
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.initializers import Zeros
from headrace.v1.optimizer_base import Optimizer, as_type, filled_like
from headrace.v1.variable_scopes import get_variable


def get_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, or None."""
    graph = graph or graphs.outermost_graph()
    named = graph.get_collection(GraphKeys.GLOBAL_VARIABLES, "global_step:0")
    return next(iter(graph.get_collection(GraphKeys.GLOBAL_STEP) + named), None)


def create_global_step(graph: Any = None) -> Any:
    """Makes the variable that counts training steps."""
    if get_global_step(graph) is not None:
        raise ValueError("The graph has a global step already")
    with graph.as_default() if graph else contextlib.nullcontext():
        options: Any = {"trainable": False, "aggregation": VariableAggregation.ONLY_FIRST_REPLICA}
        step = get_variable("global_step", [], dtypes.int64, Zeros(), **options)
        graphs.add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, made if there is none."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """The number of the step in a session."""
    return int(global_step_tensor if sess is None else sess.run(global_step_tensor))


def assert_global_step(global_step_tensor: Any) -> None:
    """Raises TypeError unless it is an integer scalar."""
    step = global_step_tensor
    if not (is_tensor(step) and step.dtype.is_integer and step.shape.is_compatible_with(())):
        raise TypeError(f"The global step must be a scalar integer variable or tensor, not {step!r}")


class _ByRule(Optimizer):
    """Updates through the ops of `ops.training`."""

    def __init__(self, use_locking: bool, name: str, rule: str, slots: dict[str, float], **settings: Any) -> None:
        """`slots` gives the first values, and `settings` the ops' other inputs and attributes by name."""
        super().__init__(use_locking, name)
        self._rule, self._first_slots, self._settings = rule, slots, settings
        self._slot_order = list(slots)  # as the ops take them
        self._slot_op_names: dict[str, str | None] = {}

    def _create_slots(self, var_list: list[Any]) -> None:
        for variable in var_list:
            for slot, first in self._first_slots.items():
                name = self._slot_op_names.get(slot) or self._name
                self._get_or_make_slot(variable, filled_like(variable, first), slot, name)

    def _prepare(self) -> None:
        self._now = {name: self._call_if_callable(value) for name, value in self._settings.items()}

    def _by_op(self, op_name: str, variable: Any, **given: Any) -> Any:
        op_def = OPS[op_name]
        held = [variable, *(self.get_slot(variable, slot) for slot in self._slot_order)]
        inputs = [
            given[arg.name] if arg.name in given else as_type(self._now[arg.name], arg.dtype or variable.dtype)
            for arg in op_def.inputs[len(held) :]
        ]
        attrs = {name: value for name, value in self._now.items() if name in op_def.attrs}
        attrs |= {"_distinct": True} if "indices" in given else {}
        return getattr(raw, op_name)(*[x._used() for x in held], *inputs, use_locking=self._use_locking, **attrs)

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        return self._by_op(f"ResourceApply{self._rule}", handle, grad=grad, delta=grad)

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._by_op(f"ResourceSparseApply{self._rule}", handle, grad=grad, indices=indices)


def _setting(name: str) -> property:
    """An attribute under which programs read and change a setting."""
    return property(lambda self: self._settings[name], lambda self, value: self._settings.update({name: value}))


def _need_positive(**values: float) -> None:
    for name, value in values.items():
        if value <= 0:
            raise ValueError(f"{name} must be positive, not {value}")


class GradientDescentOptimizer(_ByRule):
    """Steps against the gradient."""

    _learning_rate = _setting("alpha")

    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__(use_locking, name, "GradientDescent", {}, alpha=learning_rate)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        return raw.ResourceScatterSub(handle._used(), indices, grad * as_type(self._now["alpha"], handle.dtype))


class ProximalGradientDescentOptimizer(_ByRule):
    """Steps against the gradient, and then shrinks the variable."""

    def __init__(
        self,
        learning_rate: Any,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalGradientDescent",
    ) -> None:
        strengths = {"l1": l1_regularization_strength, "l2": l2_regularization_strength}
        super().__init__(use_locking, name, "ProximalGradientDescent", {}, alpha=learning_rate, **strengths)


class MomentumOptimizer(_ByRule):
    """Steps against a decaying sum of gradients."""

    _learning_rate, _momentum = _setting("lr"), _setting("momentum")

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        settings = {"lr": learning_rate, "momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(use_locking, name, "Momentum", {"momentum": 0}, **settings)


class AdagradOptimizer(_ByRule):
    """Divides each step by the root of the sum of squared gradients."""

    _learning_rate = _setting("lr")

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        _need_positive(initial_accumulator_value=initial_accumulator_value)
        super().__init__(use_locking, name, "Adagrad", {"accumulator": initial_accumulator_value}, lr=learning_rate)


class ProximalAdagradOptimizer(_ByRule):
    """Adagrad, which then shrinks the variable."""

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalAdagrad",
    ) -> None:
        _need_positive(initial_accumulator_value=initial_accumulator_value)
        settings = {"lr": learning_rate, "l1": l1_regularization_strength, "l2": l2_regularization_strength}
        super().__init__(use_locking, name, "ProximalAdagrad", {"accumulator": initial_accumulator_value}, **settings)


class AdagradDAOptimizer(_ByRule):
    """Dual averaging: sets the variable from the sums of all its gradients and of their squares."""

    def __init__(
        self,
        learning_rate: Any,
        global_step: Any,
        initial_gradient_squared_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "AdagradDA",
    ) -> None:
        _need_positive(initial_gradient_squared_accumulator_value=initial_gradient_squared_accumulator_value)
        slots = {"gradient_accumulator": 0, "gradient_squared_accumulator": initial_gradient_squared_accumulator_value}
        settings = {"lr": learning_rate, "l1": l1_regularization_strength, "l2": l2_regularization_strength}
        super().__init__(use_locking, name, "AdagradDA", slots, global_step=lambda: global_step + 1, **settings)


class FtrlOptimizer(_ByRule):
    """Follow the regularised leader, which drives many weights to exactly zero."""

    def __init__(
        self,
        learning_rate: Any,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float | None = None,
    ) -> None:
        strengths = {"l1": l1_regularization_strength, "l2": l2_regularization_strength}
        strengths["l2_shrinkage"] = l2_shrinkage_regularization_strength
        if min(initial_accumulator_value, -learning_rate_power, *strengths.values()) < 0:
            raise ValueError("learning_rate_power may not be positive, nor the accumulator or a strength negative")
        slots = {"accum": initial_accumulator_value, "linear": 0}
        super().__init__(
            use_locking, name, "FtrlV2", slots, lr=learning_rate, lr_power=learning_rate_power, **strengths
        )
        self._slot_op_names, self._beta = {"accum": accum_name, "linear": linear_name}, beta

    def _prepare(self) -> None:
        super()._prepare()
        if self._beta:
            self._now["l2"] += self._beta / (2 * raw.Maximum(self._now["lr"], 1e-36))


class AdadeltaOptimizer(_ByRule):
    """Scales each gradient by the ratio of the sizes of recent steps and recent gradients."""

    _lr = _setting("lr")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        slots: dict[str, float] = {"accum": 0, "accum_update": 0}
        super().__init__(use_locking, name, "Adadelta", slots, lr=learning_rate, rho=rho, epsilon=epsilon)


class RMSPropOptimizer(_ByRule):
    """Divides each gradient by the root of a moving mean of its squares."""

    _learning_rate = _setting("lr")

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
        settings = {"lr": learning_rate, "rho": decay, "momentum": momentum, "epsilon": epsilon}
        super().__init__(use_locking, name, "RMSProp", {"rms": 1, "momentum": 0}, **settings)
        if centered:
            self._rule, self._first_slots = "CenteredRMSProp", {"rms": 1, "mg": 0, "momentum": 0}
            self._slot_order = ["mg", "rms", "momentum"]


class AdamOptimizer(_ByRule):
    """Steps by the moving mean of the gradients over the root of that of their squares."""

    _lr, _beta1, _beta2, _epsilon = map(_setting, ("lr", "beta1", "beta2", "epsilon"))

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
        use_own_namescope_for_non_slot_vars: bool = False,
    ) -> None:
        settings = {"lr": learning_rate, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(use_locking, name, "Adam", {"m": 0, "v": 0}, **settings)
        self._own_scope = use_own_namescope_for_non_slot_vars

    def _create_slots(self, var_list: list[Any]) -> None:
        for beta in "beta1", "beta2":
            self._create_non_slot_variable(self._call_if_callable(self._settings[beta]), f"{beta}_power", var_list[0])
        super()._create_slots(var_list)

    def _get_beta_accumulators(self) -> tuple[Any, Any]:
        return self._get_non_slot_variable("beta1_power"), self._get_non_slot_variable("beta2_power")

    def _prepare(self) -> None:
        super()._prepare()
        self._now["beta1_power"], self._now["beta2_power"] = map(convert_to_tensor, self._get_beta_accumulators())
        self._lr_t, self._beta1_t, self._beta2_t, self._epsilon_t = (
            convert_to_tensor(self._now[name]) for name in self._settings
        )

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        """The moments of all rows decay, so this is the dense update."""
        return self._resource_apply_dense(convert_to_tensor(IndexedSlices(grad, indices, raw.Shape(handle))), handle)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        if type(self) is AdamOptimizer:  # making the gradient dense adds up the repeats
            return self._resource_apply_sparse(grad, handle, indices)
        return super()._resource_apply_sparse_duplicate_indices(grad, handle, indices)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        with scopes.control_dependencies(update_ops if state.graph else ()):
            decayed = [
                power.assign(power * as_type(self._now[beta], power.dtype), read_value=False)
                for power, beta in zip(self._get_beta_accumulators(), ("beta1", "beta2"))
            ]
        return super()._finish(update_ops + decayed, name_scope)
