"""Learning rates that follow the global step: tensors in a graph, and functions when ops run eagerly."""

import functools
import math
from collections.abc import Callable
from typing import Any

from headrace.api import random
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


@_schedule
def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: Any = 2.0,
    m_mul: Any = 1.0,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Any:
    """Cosine decays in a row, each `t_mul` times as long and `m_mul` times as high as the last."""
    rate, step, period, growth, height, alpha = _alike(
        learning_rate, global_step, first_decay_steps, t_mul, m_mul, alpha
    )
    done, steady = step / period, raw.Equal(growth, 1)
    restarts = raw.Floor(raw.SelectV2(steady, done, raw.Log(1 - done * (1 - growth)) / raw.Log(growth)))
    past = raw.SelectV2(steady, restarts, (1 - growth**restarts) / (1 - growth))
    left = 0.5 * height**restarts * (1 + raw.Cos(math.pi * (done - past) / growth**restarts))
    return raw.Mul(rate, (1 - alpha) * left + alpha, name=name)


def _linear_cosine(rate: Any, step: Any, period: Any, periods: Any, floor: Any, beta: Any, name: str | None) -> Any:
    done = raw.Minimum(step, period) / period
    return raw.Mul(rate, (floor + 1 - done) * 0.5 * (1 + raw.Cos(2 * math.pi * periods * done)) + beta, name=name)


@_schedule
def linear_cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    num_periods: Any = 0.5,
    alpha: Any = 0.0,
    beta: Any = 0.001,
    name: str | None = None,
) -> Any:
    """The product of a linear decay and a cosine (Bello et al., 2017)."""
    return _linear_cosine(*_alike(learning_rate, global_step, decay_steps, num_periods, alpha, beta), name=name)  # type: ignore[misc]


@_schedule
def noisy_linear_cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    initial_variance: Any = 1.0,
    variance_decay: Any = 0.55,
    num_periods: Any = 0.5,
    alpha: Any = 0.0,
    beta: Any = 0.001,
    name: str | None = None,
) -> Any:
    """linear_cosine_decay with normal noise, of falling variance, on the linear part."""
    rate, step, period, variance, fall = _alike(
        learning_rate, global_step, decay_steps, initial_variance, variance_decay
    )
    noise = random.normal([], 0.0, raw.Sqrt(variance / (1 + raw.Minimum(step, period)) ** fall), rate.dtype)
    return _linear_cosine(rate, step, period, num_periods, alpha + noise, beta, name)
