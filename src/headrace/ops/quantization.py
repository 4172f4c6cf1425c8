"""Rounding floats to a few bits: simulated in floats for training, and for real into quantised dtypes."""

import functools
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, DType
from headrace.core.errors import Fault
from headrace.core.registry import OPS, REQUIRED, raw
from headrace.ops.declare import X, integer, need_choice, need_rank, need_shape, op
from headrace.ops.elementwise import clipped
from headrace.ops.kernels import kernel_when_large

_QUANTIZED = frozenset(dtype for dtype in dtypes.ALL if dtype.is_quantized)


def _round_away(x: X) -> X:
    return a.select(x < 0, -a.floor(0.5 - x), a.floor(x + 0.5))


def _ranged_shape(x: X, low: X, high: X, axis: int) -> Any:
    """Checks a range, which is two scalars or, with an axis, two vectors."""
    if axis < -1 or (x.shape is not None and axis >= len(x.shape)):
        raise Fault(f"axis {axis} is not -1 or an axis of shape {x.shape}")
    for end in (low, high):
        need_shape(end, () if axis == -1 else (x.shape and x.shape[axis],), "each end of the range")
    return x.shape


def _along(end: X, x: X, axis: int) -> X:
    return end if axis == -1 else a.reshape(end, end.shape + (1,) * (x.ndim - axis - 1))


# Fake quantisation

_GRID = {"num_bits": 8, "narrow_range": False}


def _fake_shape(per_channel: bool, x: X, *ends: X, **attrs: Any) -> Any:
    if not 2 <= attrs["num_bits"] <= 16:
        raise Fault(f"num_bits must be in [2, 16], not {attrs['num_bits']}")
    if not ends and not attrs["min"] < attrs["max"]:
        raise Fault(f"min {attrs['min']} must be less than max {attrs['max']}")
    need_rank(x, per_channel, "inputs", or_more=True)
    for end in ends:
        need_shape(end, (x.shape and x.shape[-1],) if per_channel else (), "each of min and max")
    return x.shape


def _nudged(ends: Any, attrs: dict[str, Any]) -> tuple[X, X, X, X]:
    """The range, moved so that zero is on its grid; the steps in a unit; and where the range is [0, 0]."""
    low, high = ends or [a.constant(attrs[end], a.FLOAT32) for end in ("min", "max")]
    first, last = float(attrs["narrow_range"]), 2.0 ** attrs["num_bits"] - 1
    step = (high - low) / (last - first)
    zero = _round_away(clipped(first - low / step, first, last))
    return (
        (first - zero) * step,
        (last - zero) * step,
        (step, (last - first) / (high - low)),
        a.equal(low, 0) & a.equal(high, 0),
    )


def _fake(x: X, *ends: X, **attrs: Any) -> X:
    low, high, (step, per_unit), empty = _nudged(ends, attrs)
    above = clipped(x, low, high) - low
    divides = ends and not low.ndim  # TensorFlow's forms differ in this, which settles their ties
    steps = a.floor((above / step if divides else above * per_unit) - a.floor(0.5 - low * per_unit) + 0.5)
    return a.select(empty, a.constant(0, a.FLOAT32), steps * step)


def _fake_backprop_shape(per_channel: bool, dy: X, x: X, *ends: X, **attrs: Any) -> Any:
    shape = need_shape(dy, _fake_shape(per_channel, x, *ends, **attrs), "gradients")
    return (shape, *[end.shape for end in ends]) if ends else shape


def _fake_backprop(dy: X, x: X, *ends: X, **attrs: Any) -> Any:
    low, high, _, empty = _nudged(ends, attrs)
    by_input = a.select(empty | ((x >= low) & (x <= high)), dy, 0)
    if not ends:
        return by_input
    return by_input, *[
        a.reduce(a.select(beyond, dy, 0), "add", range(x.ndim - low.ndim)) for beyond in (x < low, x > high)
    ]


def _fake_gradient(name: str, node: Any, dy: X) -> Any:
    attrs = {attr: node.attrs[attr] for attr in ("min", "max", *_GRID) if attr in node.attrs}
    found = getattr(raw, f"{name}Gradient")(dy, *node.inputs, **attrs)
    return found if len(node.inputs) > 1 else [found]


for _kind in ("Args", "Vars", "VarsPerChannel"):
    _name, _fixed, _per_channel = f"FakeQuantWithMinMax{_kind}", _kind == "Args", _kind == "VarsPerChannel"
    _inputs = "inputs: float32" if _fixed else "inputs: float32, min: float32, max: float32"
    _backprops = "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"
    _options: dict[str, Any] = {"attrs": ({"min": -6, "max": 6} if _fixed else {}) | _GRID, "partial": True}
    op(
        _name,
        f"{_inputs} -> outputs: float32",
        functools.partial(_fake_shape, _per_channel),
        functools.partial(_fake_gradient, _name),
        **_options,
    )(_fake)
    op(
        f"{_name}Gradient",
        f"gradients: float32, {_inputs} -> {'backprops: float32' if _fixed else _backprops}",
        functools.partial(_fake_backprop_shape, _per_channel),
        **_options,
    )(_fake_backprop)


# Symmetric quantisation, there and back


def _symmetric(low: X, high: X, first: float, last: float) -> tuple[X, X, X]:
    """The steps in a unit with which [first, last] holds the range, and the range that it then covers."""
    unbounded = float(np.finfo(low.dtype).max)
    per_unit = a.minimum(
        a.select(low * first > 0, first / low, unbounded), a.select(high * last > 0, last / high, unbounded)
    )
    return per_unit, first / per_unit, last / per_unit


def _round_trip_shape(x: X, low: X, high: X, **attrs: Any) -> Any:
    if not 0 < attrs["num_bits"] < 63 - attrs["signed_input"]:
        raise Fault(f"num_bits {attrs['num_bits']} is out of range")
    need_choice(attrs["round_mode"], "round_mode", "HALF_TO_EVEN", "HALF_UP")
    return _ranged_shape(x, low, high, attrs["axis"])


def _round_trip(x: X, low: X, high: X, **attrs: Any) -> X:
    axis, levels = attrs["axis"], 2.0 ** attrs["num_bits"]
    if attrs["range_given"]:
        a.require(low <= high, a.constant(0, a.INT32), lambda _: Fault("input_min must not exceed input_max"))
    else:
        low, high = (a.reduce(x, way, [n for n in range(x.ndim) if n != axis]) for way in ("minimum", "maximum"))
    first, last = (attrs["narrow_range"] - levels / 2, levels / 2 - 1) if attrs["signed_input"] else (0.0, levels - 1)
    per_unit, low, high = _symmetric(_along(low, x, axis), _along(high, x, axis), first, last)
    steps = (clipped(x, low, high) if attrs["range_given"] else x) * per_unit
    return (a.round_even(steps) if attrs["round_mode"] == "HALF_TO_EVEN" else a.floor(steps + 0.5)) / per_unit


for _version, _gradient in [
    ("V2", lambda node, dy: (dy,)),
    ("V4", lambda node, dy: raw.QuantizeAndDequantizeV4Grad(dy, *node.inputs, axis=node.attrs["axis"])),
]:
    op(
        f"QuantizeAndDequantize{_version}",
        "input: T, input_min: T, input_max: T -> output: T",
        _round_trip_shape,
        _gradient,
        attrs={
            "signed_input": True,
            "num_bits": 8,
            "range_given": False,
            "round_mode": "HALF_TO_EVEN",
            "narrow_range": False,
            "axis": -1,
        },
        T=FLOATS,
        widen=True,
        partial=True,
    )(_round_trip)


@op(
    "QuantizeAndDequantizeV4Grad",
    "gradients: T, input: T, input_min: T, input_max: T -> "
    "input_backprop: T, input_min_backprop: T, input_max_backprop: T",
    lambda dy, x, low, high, *, axis: (
        need_shape(dy, _ranged_shape(x, low, high, axis), "gradients"),
        low.shape,
        high.shape,
    ),
    T=FLOATS,
    widen=True,
    partial=True,
)
def _round_trip_backprop(dy: X, x: X, low: X, high: X, *, axis: int = -1) -> Any:
    inside = (x >= _along(low, x, axis)) & (x <= _along(high, x, axis))
    return a.select(inside, dy, 0), *[a.full(low.shape, 0, dy.dtype)] * 2


# Quantised dtypes, which NumPy holds as records of one integer


@functools.cache
def _limits(dtype: Any) -> tuple[float, float]:
    info = np.iinfo(dtype[0])
    return float(info.min), float(info.max)


def _quantized_shape(x: X, low: X, high: X, *, mode: str, axis: int, **attrs: Any) -> Any:
    need_choice(mode, "mode", "MIN_COMBINED", "MIN_FIRST", "SCALED")
    rounding = attrs.get("round_mode", "HALF_AWAY_FROM_ZERO")
    if rounding != "HALF_AWAY_FROM_ZERO" and (rounding, mode) != ("HALF_TO_EVEN", "SCALED"):
        raise Fault(f"mode {mode} cannot round {rounding}")
    return _ranged_shape(x, low, high, axis)


@kernel_when_large
def _steps(x: X, low: X, high: X, per_unit: X, *, mode: str, to_even: bool, limits: Any, dtype: DType) -> X:
    if mode == "MIN_FIRST":
        steps = _round_away(x * per_unit) - _round_away(low * per_unit) + limits[0]
    elif mode == "SCALED":
        steps = (a.round_even if to_even else _round_away)(clipped(x, low, high) * per_unit)
    elif limits[0]:
        steps = _round_away((clipped(x, low, high) - low) * per_unit + limits[0])
    else:
        steps = (clipped(x, low, high) - low) * per_unit + 0.5  # which the cast rounds down
    exact = a.cast(steps, a.FLOAT64) if dtype is dtypes.int32 else steps
    return a.cast(a.cast(clipped(exact, *limits), a.INT32), dtype.numpy)


def _stored(x: X, low: X, high: X, dtype: Any, mode: str, per_unit: X = None, *, to_even: bool = False) -> X:
    """`x` in a quantised dtype. Without `per_unit`, the range takes all of its steps."""
    first, last = limits = _limits(dtype)
    per_unit = (last - first) / (high - low) if per_unit is None else per_unit
    steps = _steps(x, low, high, per_unit, mode=mode, to_even=to_even, limits=limits, dtype=dtypes.as_dtype(dtype[0]))
    return steps.view(dtype)


@op(
    "QuantizeV2",
    "input: float32, min_range: float32, max_range: float32 -> output: T, output_min: float32, output_max: float32",
    lambda x, low, high, **attrs: (_quantized_shape(x, low, high, **attrs), low.shape, high.shape),
    attrs={
        "T": REQUIRED,
        "mode": "MIN_COMBINED",
        "round_mode": "HALF_AWAY_FROM_ZERO",
        "narrow_range": False,
        "axis": -1,
        "ensure_minimum_range": 0.01,
    },
    T=_QUANTIZED,
    host=True,
    partial=True,
)
def _quantize(x: X, low: X, high: X, **attrs: Any) -> Any:
    dtype, axis, low, high = attrs["T"].numpy, attrs["axis"], low[()], high[()]  # scalars are quicker than arrays
    larger, smaller = (max, min) if axis == -1 else (np.maximum, np.minimum)
    if np.count_nonzero(low > high):
        raise Fault("min_range must not exceed max_range")
    narrowest = larger(larger(abs(low), abs(high)), np.float32(1)) * attrs["ensure_minimum_range"]
    low = smaller(low, np.float32(0))
    high = larger(larger(high, low + narrowest), np.float32(0))
    if attrs["mode"] != "SCALED":
        mode = "MIN_COMBINED" if attrs["T"] is dtypes.quint8 else attrs["mode"]  # as TensorFlow does for this dtype
        return _stored(x, _along(low, x, axis), _along(high, x, axis), dtype, mode), low, high
    first, last = _limits(dtype)
    per_unit, low, high = _symmetric(low, high, first + attrs["narrow_range"], last)
    start, end, per_unit = (_along(part, x, axis) for part in (low, high, per_unit))
    return _stored(x, start, end, dtype, "SCALED", per_unit, to_even=attrs["round_mode"] == "HALF_TO_EVEN"), low, high


@kernel_when_large
def _from_steps(steps: X, step: X, start: X, *, first: float, dtype: DType) -> X:
    return (a.cast(steps, a.FLOAT64) - first) * a.cast(step, a.FLOAT64) + a.cast(start, a.FLOAT64)


@op(
    "Dequantize",
    "input: T, min_range: float32, max_range: float32 -> output: dtype",
    _quantized_shape,
    T=_QUANTIZED,
    dtype=frozenset({dtypes.float32, dtypes.bfloat16}),
    host=True,
    partial=True,
)
def _dequantize(
    x: X,
    low: X,
    high: X,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = dtypes.float32,
) -> X:
    (first, last), steps = _limits(x.dtype), x.view(x.dtype[0])
    low, high = _along(low, x, axis), _along(high, x, axis)
    if mode == "SCALED":
        step = np.maximum(low / (first + narrow_range), high / last) if first else high / last
        return _from_steps(steps, step, np.zeros(()), first=0.0, dtype=dtype)
    step = (high - low) / (last - first)
    start = np.where(step == 0, low, _round_away(low / step) * step) if mode == "MIN_FIRST" else low
    return _from_steps(steps, step, start, first=first, dtype=dtype)


def _concat_shape(axis: Any, values: list[X], lows: list[X], highs: list[X]) -> Any:
    if not len(values) == len(lows) == len(highs):
        raise Fault("there must be a minimum and a maximum for each tensor")
    for end in lows + highs:
        need_rank(end, 0, "each end of a range")
    return OPS["ConcatV2"].shape(values, axis), (), ()


@op(
    "QuantizedConcat",
    "concat_dim: int32!, values: N*T, input_mins: N*float32, input_maxes: N*float32 -> "
    "output: T, output_min: float32, output_max: float32",
    _concat_shape,
    T=_QUANTIZED,
    host=True,
)
def _concat(axis: Any, values: list[X], lows: list[X], highs: list[X]) -> Any:
    dtype, low, high = values[0].dtype, np.minimum(min(lows), 0), max(highs)
    if _limits(dtype)[0] < 0:
        high = max(-low, abs(high))
        low = -high
    parts = [
        part
        if ends == [low, high]
        else _stored(
            _dequantize(part, ends[0], ends[1], mode="MIN_FIRST").astype(np.float32), low, high, dtype, "MIN_FIRST"
        )
        for part, *ends in zip(values, lows, highs)
    ]
    return np.concatenate(parts, integer(axis, "concat_dim")), low, high
