"""The update rules of TensorFlow's optimisers, each as an op on a whole variable and as one on some of its rows.

A rule takes the values of the variable and its slots, then the op's other inputs, and gives the next values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable
from headrace.core import dtypes
from headrace.ops.declare import X, need_rank, need_shape, op
from headrace.ops.variables import _WRITES, _held

Rule = Callable[..., Sequence[X]]
_GRADIENTS = ("grad", "delta")


def _check(names: list[str], count: int, *inputs: X, **_: Any) -> None:
    given = dict(zip(names, inputs))
    gradient = next(given.pop(name) for name in _GRADIENTS if name in given)
    indices, whole = given.pop("indices", None), _held(inputs[0], gradient.dtype)
    for name, x in given.items():
        if name in names[:count]:
            need_shape(_held(x, gradient.dtype), whole.shape, name)
        else:
            need_rank(x, 0, name)
    if indices is None:
        need_shape(gradient, whole.shape, "the gradient")
        return
    need_rank(whole, 1, "the variable", or_more=True)
    need_rank(indices, 1, "indices")
    if whole.shape is not None and indices.shape is not None:
        need_shape(gradient, indices.shape + whole.shape[1:], "the gradient")


def _stepped(rule: Rule, values: Sequence[X], inputs: Sequence[X], attrs: dict[str, Any]) -> list[X]:
    """The next values. Sixteen-bit floats are computed in float32."""
    stored = values[0].dtype
    wide = a.FLOAT32 if a.is_half(stored) else stored
    return [a.cast(x, stored) for x in rule(*[a.cast(x, wide) for x in (*values, *inputs)], **attrs)]


def _dense(rule: Rule, count: int, *inputs: X, **attrs: Any) -> None:
    del attrs["use_locking"]
    variables = inputs[:count]
    for variable, value in zip(variables, _stepped(rule, [x.read() for x in variables], inputs[count:], attrs)):
        variable.write(value if a.compiling() else np.asarray(value, order="C"))


def _rounds(indices: X) -> list[X]:
    """The places of the first use of each index, then those of the second, and so on."""
    order = np.argsort(indices, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])


def _put_rows(rows: X, values: X, whole: X) -> X:
    return a.scatter(whole, rows, values, in_place=True)


def _sparse(rule: Rule, count: int, at: int, *inputs: X, **attrs: Any) -> None:
    """`at` is the place of the gradient among the inputs. The indices follow it."""
    del attrs["use_locking"]
    variables, gradient, indices = inputs[:count], inputs[at], inputs[at + 1]
    if attrs.pop("_distinct"):
        rounds = [(indices, gradient)]
    elif a.compiling():
        raise NotCompilable("the repeats of an index are applied one after another")
    else:
        rounds = [(indices[places], gradient[places]) for places in _rounds(indices)]
    a.require_in_range(indices, variables[0].read().shape[0])
    for rows, slopes in rounds:
        values = [a.take(x.read(), rows) for x in variables]
        for variable, value in zip(
            variables, _stepped(rule, values, [*inputs[count:at], slopes, *inputs[at + 2 :]], attrs)
        ):
            variable.update(functools.partial(_put_rows, rows, value), in_place=True)


def _rule(name: str, slots: str, inputs: str, *, sparse: bool = True) -> Callable[[Rule], Rule]:
    """Declares the ops of a rule, whose keyword-only parameters become their attributes."""

    def declare(rule: Rule) -> Rule:
        variables, others = ["var", *slots.split()], inputs.split()
        types = dict.fromkeys(variables, "resource") | {"global_step": "int64", "indices": "Tindices"}
        options: dict[str, Any] = _WRITES | {"exact": False, "T": dtypes.FLOATS}
        options["attrs"] = {"use_locking": False, **(rule.__kwdefaults__ or {})}

        def register(prefix: str, names: list[str], body: Any, **more: Any) -> None:
            signature = ", ".join(f"{x}: {types.get(x, 'T')}" for x in names)
            check = functools.partial(_check, names, len(variables))
            op(prefix + name, f"{signature} -> ", check, **options, **more)(body)

        register("ResourceApply", variables + others, functools.partial(_dense, rule, len(variables)))
        if sparse:
            options["attrs"] = options["attrs"] | {"_distinct": False}  # a promise that no index repeats
            at = next(i for i, x in enumerate(variables + others) if x in _GRADIENTS)
            names = [*(variables + others)[:at], "grad", "indices", *(variables + others)[at + 1 :]]
            body = functools.partial(_sparse, rule, len(variables), at)
            register(
                "ResourceSparseApply", names, body, Tindices=dtypes.INDICES, work=lambda *inputs, **_: inputs[at].size
            )
        return rule

    return declare


def _sign(x: X) -> X:
    return a.cast(a.less(0, x), x.dtype) - a.cast(a.less(x, 0), x.dtype)


def _shrunk(x: X, by: X) -> X:
    """`x` moved towards zero, but not past it."""
    return x - a.minimum(a.maximum(x, -by), by)


def _blend(mean: X, x: X, decay: X) -> X:
    return mean + (x - mean) * (1 - decay)


@_rule("GradientDescent", "", "alpha delta", sparse=False)
def _descent(x: X, rate: X, g: X) -> Sequence[X]:
    return (x - rate * g,)


@_rule("ProximalGradientDescent", "", "alpha l1 l2 delta")
def _proximal(x: X, rate: X, l1: X, l2: X, g: X) -> Sequence[X]:
    return (_shrunk(x - rate * g, rate * l1) / (1 + rate * l2),)


@_rule("Momentum", "accum", "lr grad momentum")
def _momentum(x: X, total: X, rate: X, g: X, momentum: X, *, use_nesterov: bool = False) -> Sequence[X]:
    total = total * momentum + g
    return x - rate * (g + momentum * total if use_nesterov else total), total


@_rule("KerasMomentum", "accum", "lr grad momentum")
def _velocity(x: X, speed: X, rate: X, g: X, momentum: X, *, use_nesterov: bool = False) -> Sequence[X]:
    speed = speed * momentum - rate * g
    return x + (speed * momentum - rate * g if use_nesterov else speed), speed


@_rule("AdagradV2", "accum", "lr epsilon grad")
def _adagrad_with_epsilon(x: X, squares: X, rate: X, epsilon: X, g: X, *, update_slots: bool = True) -> Sequence[X]:
    squares = squares + g * g if update_slots else squares
    return x - rate * g / (a.sqrt(squares) + epsilon), squares


@_rule("Adagrad", "accum", "lr grad")
def _adagrad(x: X, squares: X, rate: X, g: X, *, update_slots: bool = True) -> Sequence[X]:
    return _adagrad_with_epsilon(x, squares, rate, 0, g, update_slots=update_slots)


@_rule("ProximalAdagrad", "accum", "lr l1 l2 grad")
def _proximal_adagrad(x: X, squares: X, rate: X, l1: X, l2: X, g: X) -> Sequence[X]:
    squares = squares + g * g
    return *_proximal(x, rate / a.sqrt(squares), l1, l2, g), squares


@_rule("AdagradDA", "gradient_accumulator gradient_squared_accumulator", "grad lr l1 l2 global_step")
def _dual_averaging(x: X, total: X, squares: X, g: X, rate: X, l1: X, l2: X, step: X) -> Sequence[X]:
    total, squares = total + g, squares + g * g
    return -rate * _shrunk(total, l1 * step) / (l2 * step * rate + a.sqrt(squares)), total, squares


@_rule("Adadelta", "accum accum_update", "lr rho epsilon grad")
def _adadelta(x: X, squares: X, steps: X, rate: X, rho: X, epsilon: X, g: X) -> Sequence[X]:
    squares = rho * squares + (1 - rho) * g * g
    step = g * a.sqrt(steps + epsilon) / a.sqrt(squares + epsilon)
    return x - rate * step, squares, rho * steps + (1 - rho) * step * step


@_rule("RMSProp", "ms mom", "lr rho momentum epsilon grad")
def _rms_prop(x: X, squares: X, step: X, rate: X, rho: X, momentum: X, epsilon: X, g: X) -> Sequence[X]:
    squares = _blend(squares, g * g, rho)
    step = momentum * step + rate * g / a.sqrt(squares + epsilon)
    return x - step, squares, step


@_rule("CenteredRMSProp", "mg ms mom", "lr rho momentum epsilon grad")
def _centered(x: X, mean: X, squares: X, step: X, rate: X, rho: X, momentum: X, epsilon: X, g: X) -> Sequence[X]:
    mean = _blend(mean, g, rho)
    x, squares, step = _rms_prop(x, squares, step, rate, rho, momentum, epsilon - mean * mean, g)
    return x, mean, squares, step


def _adam_moments(m: X, v: X, power1: X, power2: X, rate: X, beta1: X, beta2: X, g: X) -> tuple[X, X, X]:
    """The next moments, and the rate that makes up for their starting at zero."""
    return _blend(m, g, beta1), _blend(v, g * g, beta2), rate * a.sqrt(1 - power2) / (1 - power1)


@_rule("Adam", "m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", sparse=False)
def _adam(x: X, m: X, v: X, *inputs: X, use_nesterov: bool = False) -> Sequence[X]:
    *settings, epsilon, g = inputs
    m, v, rate = _adam_moments(m, v, *settings, g=g)  # type: ignore[misc]
    return x - rate * (_blend(m, g, settings[3]) if use_nesterov else m) / (a.sqrt(v) + epsilon), m, v


@_rule("AdamWithAmsgrad", "m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon grad", sparse=False)
def _amsgrad(x: X, m: X, v: X, largest: X, *inputs: X) -> Sequence[X]:
    *settings, epsilon, g = inputs
    m, v, rate = _adam_moments(m, v, *settings, g=g)  # type: ignore[misc]
    largest = a.maximum(largest, v)
    return x - rate * m / (a.sqrt(largest) + epsilon), m, v, largest


@_rule("AdaMax", "m v", "beta1_power lr beta1 beta2 epsilon grad", sparse=False)
def _adamax(x: X, m: X, v: X, power1: X, rate: X, beta1: X, beta2: X, epsilon: X, g: X) -> Sequence[X]:
    m, v = _blend(m, g, beta1), a.maximum(beta2 * v, a.absolute(g))
    return x - rate / (1 - power1) * m / (v + epsilon), m, v


@_rule("AddSign", "m", "lr alpha sign_decay beta grad", sparse=False)
def _add_sign(x: X, m: X, rate: X, alpha: X, decay: X, beta: X, g: X) -> Sequence[X]:
    m = _blend(m, g, beta)
    return x - rate * (alpha + decay * _sign(g) * _sign(m)) * g, m


@_rule("PowerSign", "m", "lr logbase sign_decay beta grad", sparse=False)
def _power_sign(x: X, m: X, rate: X, log_base: X, decay: X, beta: X, g: X) -> Sequence[X]:
    m = _blend(m, g, beta)
    return x - rate * a.exp(log_base * decay * _sign(g) * _sign(m)) * g, m


@_rule("FtrlV2", "accum linear", "grad lr l1 l2 l2_shrinkage lr_power")
def _shrinking_ftrl(x: X, squares: X, linear: X, *inputs: X, multiply_linear_by_lr: bool = False) -> Sequence[X]:
    """Follow the regularised leader (McMahan et al., 2013)."""
    g, rate, l1, l2, shrinkage, power = inputs
    unit = rate if multiply_linear_by_lr else 1  # in which `linear` is kept
    grown = squares + g * g
    before, after = (a.power(total, -power) * unit / rate for total in (squares, grown))
    linear = linear + (g + 2 * shrinkage * x) * unit - (after - before) * x
    excess = _shrunk(linear, l1 * unit)
    return a.select(a.equal(excess, 0), excess, -excess / (after + 2 * l2 * unit)), grown, linear


@_rule("Ftrl", "accum linear", "grad lr l1 l2 lr_power")
def _ftrl(*inputs: X, multiply_linear_by_lr: bool = False) -> Sequence[X]:
    return _shrinking_ftrl(*inputs[:-1], 0, inputs[-1], multiply_linear_by_lr=multiply_linear_by_lr)
