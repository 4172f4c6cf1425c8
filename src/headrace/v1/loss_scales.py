"""Scaling the loss, so that small gradients survive in float16."""

from typing import Any

from headrace.api import creation
from headrace.api.reductions import reduce_all
from headrace.core import context, dtypes, nest
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.trackable import Trackable
from headrace.function.branches import cond
from headrace.v1.optimizer_base import Optimizer, as_type
from headrace.v1.variables import Variable, after


class LossScale(Trackable):
    """Gives the current scale when it is called."""

    def __call__(self) -> Any:
        raise NotImplementedError

    def update(self, grads: Any) -> tuple[Any, Any]:
        """An operation that adapts the scale, and whether the gradients should be applied."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """The arguments with which to make it again."""
        raise NotImplementedError

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """The scale that `get_config` describes."""
        return cls(**config)


class FixedLossScale(LossScale):
    """A scale that never changes."""

    def __init__(self, loss_scale_value: float) -> None:
        if not isinstance(loss_scale_value, int | float) or loss_scale_value < 1:
            raise ValueError(f"A loss scale must be a number from 1, not {loss_scale_value!r}")
        self._value = float(loss_scale_value)

    def __call__(self) -> Any:
        return creation.constant(self._value)

    def update(self, grads: Any) -> tuple[Any, Any]:
        return after([]), True

    def get_config(self) -> dict[str, Any]:
        """The arguments with which to make it again."""
        return {"loss_scale_value": self._value}

    def __repr__(self) -> str:
        return f"FixedLossScale({self._value})"


class DynamicLossScale(LossScale):
    """Falls whenever a gradient is not finite, and rises after `increment_period` steps without that."""

    def __init__(
        self, initial_loss_scale: float = 2**15, increment_period: int = 2000, multiplier: float = 2.0
    ) -> None:
        self._first, self._period = float(initial_loss_scale), int(increment_period)
        self._multiplier = float(multiplier)
        self._scale = Variable(self._first, False, name="current_loss_scale")
        self._good_steps = Variable(0, False, name="good_steps", dtype=dtypes.int64)
        self._track_trackable(self._scale, "current_loss_scale")
        self._track_trackable(self._good_steps, "good_steps")

    initial_loss_scale = property(lambda self: self._first)
    increment_period = property(lambda self: self._period)
    multiplier = property(lambda self: self._multiplier)

    def __call__(self) -> Any:
        return self._scale.value()

    def update(self, grads: Any) -> tuple[Any, Any]:
        values = [x.values if isinstance(x, IndexedSlices) else x for x in nest.flatten(grads) if x is not None]
        finite = reduce_all([reduce_all(raw.IsFinite(x)) for x in values])
        scale, steps = self(), self._good_steps + 1
        rises, higher = steps >= self._period, scale * self._multiplier
        kept = raw.SelectV2(rises & raw.IsFinite(higher), higher, scale)
        updates = [
            self._scale.assign(raw.SelectV2(finite, kept, raw.Maximum(scale / self._multiplier, 1.0))),
            self._good_steps.assign(raw.SelectV2(finite & ~rises, steps, 0)),
        ]
        return after(updates), finite

    def get_config(self) -> dict[str, Any]:
        """The arguments with which to make it again."""
        return {name: getattr(self, name) for name in ("initial_loss_scale", "increment_period", "multiplier")}


class MixedPrecisionLossScaleOptimizer(Optimizer):
    """Differentiates the scaled loss, scales the gradients back, and skips steps in which they are not finite."""

    def __init__(self, opt: Optimizer, loss_scale: Any) -> None:
        if not isinstance(opt, Optimizer):
            raise ValueError(f"opt must be an optimizer of tf.compat.v1.train, not {opt!r}")
        super().__init__(opt._use_locking, opt.get_name())
        if not isinstance(loss_scale, LossScale):
            loss_scale = DynamicLossScale() if loss_scale == "dynamic" else FixedLossScale(loss_scale)
        self._optimizer = self._track_trackable(opt, "base_optimizer")
        self._loss_scale = self._track_trackable(loss_scale, "loss_scale")

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = Optimizer.GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:
        scale = self._loss_scale()

        def times(x: Any, factor: Any) -> Any:
            if isinstance(x, IndexedSlices):
                return IndexedSlices(times(x.values, factor), x.indices, x.dense_shape)
            return None if x is None else x * as_type(factor, x.dtype)

        scaled = (lambda: times(loss(), scale)) if callable(loss) else times(loss, scale)
        pairs = self._optimizer.compute_gradients(scaled, var_list, grad_loss=grad_loss)
        return [(times(gradient, 1 / scale), variable) for gradient, variable in pairs]

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> Any:  # type: ignore[override]
        pairs = list(grads_and_vars)
        adapted, finite = self._loss_scale.update([gradient for gradient, _ in pairs])
        if finite is True:
            return self._optimizer.apply_gradients(pairs, global_step, name)

        outer_scope = context.state.name_scope

        def step() -> Any:
            with context.overridden(name_scope=outer_scope):  # the optimizer's variables are not named after the branch
                self._optimizer.apply_gradients(pairs, global_step, name)
            return creation.constant(True)

        return after([adapted, cond(finite, step, lambda: creation.constant(False))])

    def variables(self) -> list[Any]:
        return self._optimizer.variables() + list(self._loss_scale._trackable_children().values())


def enable_mixed_precision_graph_rewrite(opt: Optimizer, loss_scale: Any = "dynamic") -> Optimizer:
    """The optimizer with a scaled loss. As in TensorFlow on a CPU, no op changes its dtype."""
    if isinstance(opt, MixedPrecisionLossScaleOptimizer):
        raise ValueError("The optimizer scales its loss already")
    return MixedPrecisionLossScaleOptimizer(opt, loss_scale)
