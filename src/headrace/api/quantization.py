"""tf.quantization."""

from collections.abc import Callable
from typing import Any

from headrace.api.raw_ops import raw_op
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops import quantization  # noqa: F401


def fake_quant_with_min_max_args(
    inputs: Any, min: float = -6, max: float = 6, num_bits: int = 8, narrow_range: bool = False, name: str | None = None
) -> Any:
    """Rounds to a grid of `num_bits` over [min, max], moved so that zero is on it."""
    return raw_op("FakeQuantWithMinMaxArgs")(**locals())


def fake_quant_with_min_max_args_gradient(
    gradients: Any,
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Any:
    """The gradients where the inputs are within the range, and zeros elsewhere."""
    return raw_op("FakeQuantWithMinMaxArgsGradient")(**locals())


def _with_tensor_range(op_name: str, public_name: str, ends: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def forward(
        inputs: Any, min: Any, max: Any, num_bits: int = 8, narrow_range: bool = False, name: str | None = None
    ) -> Any:
        return getattr(raw, op_name)(inputs, min, max, num_bits=num_bits, narrow_range=narrow_range, name=name)

    def backward(
        gradients: Any,
        inputs: Any,
        min: Any,
        max: Any,
        num_bits: int = 8,
        narrow_range: bool = False,
        name: str | None = None,
    ) -> Any:
        attrs = {"num_bits": num_bits, "narrow_range": narrow_range, "name": name}
        return raw_op(f"{op_name}Gradient")(gradients=gradients, inputs=inputs, min=min, max=max, **attrs)

    forward.__name__ = forward.__qualname__ = public_name
    forward.__doc__ = f"Rounds to a grid of `num_bits` whose trainable ends are {ends}."
    backward.__name__ = backward.__qualname__ = f"{public_name}_gradient"
    backward.__doc__ = f"The gradients of {public_name} by its inputs, min and max."
    return forward, backward


fake_quant_with_min_max_vars, fake_quant_with_min_max_vars_gradient = _with_tensor_range(
    "FakeQuantWithMinMaxVars", "fake_quant_with_min_max_vars", "scalars"
)
fake_quant_with_min_max_vars_per_channel, fake_quant_with_min_max_vars_per_channel_gradient = _with_tensor_range(
    "FakeQuantWithMinMaxVarsPerChannel", "fake_quant_with_min_max_vars_per_channel", "vectors along the last axis"
)


def _call(op_name: str, input: Any, axis: int | None, **arguments: Any) -> Any:
    """The ops take -1 for "no axis", so a negative axis is counted from the front here."""
    x = convert_to_tensor(input)
    if axis is not None and axis < 0:
        if x.ndim is None or axis < -x.ndim:
            raise ValueError(f"axis {axis} is not an axis of shape {x.shape}")
        axis += x.ndim
    return raw_op(op_name)(input=x, axis=axis, **arguments)


def quantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
) -> Any:
    """Floats as the quantised dtype `T`, and the range that was used."""
    return _call("QuantizeV2", **locals())


def dequantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    axis: int | None = None,
    narrow_range: bool = False,
    dtype: Any = dtypes.float32,
) -> Any:
    """The floats that quantised values stand for."""
    return _call("Dequantize", **locals())


def _round_trip(op_name: str, public_name: str, gradient: str) -> Callable[..., Any]:
    def round_trip(
        input: Any,
        input_min: Any,
        input_max: Any,
        signed_input: bool = True,
        num_bits: int = 8,
        range_given: bool = False,
        round_mode: str = "HALF_TO_EVEN",
        name: str | None = None,
        narrow_range: bool = False,
        axis: int | None = None,
    ) -> Any:
        grid = {"signed_input": signed_input, "num_bits": num_bits, "narrow_range": narrow_range}
        ends = {"input_min": input_min, "input_max": input_max, "range_given": range_given}
        return _call(op_name, input, axis, round_mode=round_mode, name=name, **grid, **ends)

    round_trip.__name__ = round_trip.__qualname__ = public_name
    round_trip.__doc__ = f"Rounds to a symmetric grid of `num_bits`. The gradient passes {gradient}."
    return round_trip


quantize_and_dequantize = _round_trip("QuantizeAndDequantizeV2", "quantize_and_dequantize", "everywhere")
quantize_and_dequantize_v2 = _round_trip("QuantizeAndDequantizeV4", "quantize_and_dequantize_v2", "within the range")


def quantized_concat(concat_dim: Any, values: Any, input_mins: Any, input_maxes: Any, name: str | None = None) -> Any:
    """Joins quantised tensors on a range that holds all of theirs."""
    return raw_op("QuantizedConcat")(**locals())
