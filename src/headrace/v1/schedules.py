"""Learning rates that follow the global step: tensors in a graph, and functions when ops run eagerly."""

import functools
import math
from collections.abc import Callable
from typing import Any

from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw


def _schedule(formula: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(formula)
    def scheduled(*args: Any, **kwargs: Any) -> Any:
        rate = functools.partial(formula, *args, **kwargs)
        return rate if state.graph is None else rate()

    return scheduled


def _alike(learning_rate: Any, *others: Any) -> list[Any]:
    rate = convert_to_tensor(learning_rate)
    return [rate, *(raw.Cast(convert_to_tensor(x, dtype_hint=rate.dtype), DstT=rate.dtype) for x in others)]


def _by_periods(formula: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def decay(
        learning_rate: Any,
        global_step: Any,
        decay_steps: Any,
        decay_rate: Any,
        staircase: bool = False,
        name: str | None = None,
    ) -> Any:
        """The rate after some periods of `decay_steps`; with `staircase`, only whole ones count."""
        rate, step, period, factor = _alike(learning_rate, global_step, decay_steps, decay_rate)
        return raw.Mul(rate, formula(factor, raw.Floor(step / period) if staircase else step / period), name=name)

    return _schedule(decay)


exponential_decay = _by_periods(lambda factor, periods: factor**periods)
natural_exp_decay = _by_periods(lambda factor, periods: raw.Exp(-factor * periods))
inverse_time_decay = _by_periods(lambda factor, periods: 1 / (1 + factor * periods))


@_schedule
def cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, alpha: Any = 0.0, name: str | None = None
) -> Any:
    """Falls along half a cosine to `alpha` times the first rate."""
    rate, step, period = _alike(learning_rate, global_step, decay_steps)
    left = 0.5 * (1 + raw.Cos(math.pi * raw.Minimum(step, period) / period))
    return raw.Mul(rate, (1 - alpha) * left + alpha, name=name)


@_schedule
def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Any:
    """Falls to `end_learning_rate`; with `cycle`, the period grows whenever it has passed."""
    rate, step, period, end, power = _alike(learning_rate, global_step, decay_steps, end_learning_rate, power)
    if cycle:
        period *= raw.Maximum(raw.Ceil(step / period), 1)
    return raw.AddV2((rate - end) * (1 - raw.Minimum(step, period) / period) ** power, end, name=name)


@_schedule
def piecewise_constant(x: Any, boundaries: Any, values: Any, name: str | None = None) -> Any:
    """The value of the first boundary that `x` has not passed, or the last value."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}")
    x, result = convert_to_tensor(x), values[0]
    for boundary, value in zip(boundaries, values[1:]):
        result = raw.SelectV2(x > boundary, value, result)
    return raw.Identity(result, name=name)
