"""Rewrites a float subgraph with smaller weights, or with integers throughout."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.lite import schema
from headrace.lite.expansions import quantization_grid
from headrace.lite.fusing import drop_unused, uses
from headrace.lite.model import Operator, Quantization, Subgraph, Tensor

Ranges = dict[Tensor, tuple[float, float]]

_SMALLEST_WEIGHTS = 1024  # fewer are not worth quantising alone
_LARGEST = 1e8  # a tensor that reaches this holds a mask's stand-in for infinity, beside which all else would be zero
_MOST_STEPS = 100
_SAME_SCALE = schema.MOVERS | {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
_IGNORE_SCALE = frozenset({"ARG_MAX", "ARG_MIN", "RANK", "SHAPE"})
_RESCALE = frozenset(
    """ABS ADD BATCH_MATMUL EXP GELU LEAKY_RELU LOGISTIC MEAN MUL RELU RELU6 RSQRT SOFTMAX SUB SUM TANH""".split()
)
_ONLY_INT8 = frozenset(
    """BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU HARD_SWISH LOG_SOFTMAX PRELU RELU_N1_TO_1 SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SQUARED_DIFFERENCE TILE ARG_MAX ARG_MIN""".split()
)
_INTEGER_BUILTINS = _SAME_SCALE | _IGNORE_SCALE | _RESCALE | _ONLY_INT8 | schema.LAYERS.keys()
_STEEP_NEAR_ZERO = frozenset({"DIV", "LOG", "POW", "RSQRT", "SQRT"})
_LIGHT = schema.MOVERS | {"ABS", "ADD", "EXP", "MEAN", "MUL", "SQUARED_DIFFERENCE", "SUB", "SUM"}
# The scales and zero points that runtimes demand of these results.
_FIXED = {
    dtypes.int8: {"LOGISTIC": (2**-8, -128), "SOFTMAX": (2**-8, -128), "TANH": (2**-7, 0), "LOG_SOFTMAX": (2**-4, 127)},
    dtypes.int16: dict.fromkeys(["LOGISTIC", "SOFTMAX", "TANH"], (2**-15, 0)),
}


class IntegerSettings(NamedTuple):
    dtype: DType  # of the activations
    bias_dtype: DType
    per_tensor: Collection[str]  # the layers whose weights get one scale
    float_ops: Collection[str]  # the builtins that stay float
    float_nodes: Collection[str]  # the names of results whose operators stay float

    is_strict: bool  # whatever has an integer kernel uses it, however much that loses

    def keep_float(self, operator: Operator) -> bool:
        return operator.name in self.float_ops or any(y.name in self.float_nodes for y in operator.outputs)


def is_float(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype is dtypes.float32


def _single(scale: float, zero_point: int) -> Quantization:
    return Quantization((float(np.float32(scale)),), (zero_point,))


def _covering(low: float, high: float, dtype: DType) -> Quantization | None:
    if not (abs(low) < _LARGEST and abs(high) < _LARGEST):
        return None
    low, high = min(low, 0.0), max(high, 0.0) if low or high else 1.0
    if dtype is dtypes.int16:
        return _single(max(-low, high, 1e-6) / dtype.max, 0)
    scale = max(high - low, 1e-6) / 255
    return _single(scale, dtype.min + round(-low / scale))


def _symmetric(quantization: Quantization | None) -> Quantization | None:
    """One that covers the same int8 range with zero at 0."""
    if quantization is None or not (zero_point := quantization.zero_point):
        return quantization
    return _single(quantization.scale * max(128 + zero_point, 127 - zero_point) / 127, 0)


def _within_reach(result: Any, name: str, inputs: list[Any]) -> Quantization:
    """The result's scale, or a coarser one: runtimes abort where a step of the inputs is very many of its own."""
    steps = [max(x.quantization.scales) for x in inputs if x.quantization and x.dtype.size < 4]
    step = math.prod(steps) if name in ("BATCH_MATMUL", "MUL", *schema.LAYERS) else max(steps)
    return _single(
        max(result.scale, (step**2 if name == "SQUARED_DIFFERENCE" else step) / _MOST_STEPS), result.zero_point
    )


def _as_integers(tensor: Tensor, quantization: Quantization, dtype: DType) -> Tensor:
    scales, zero_points = quantization.along(tensor.data.ndim)
    steps = tensor.data / (scales if dtype.size < 4 else scales.astype(np.float64))
    levels = np.clip(np.trunc(steps + np.copysign(0.5, steps, dtype=steps.dtype)) + zero_points, dtype.min, dtype.max)
    return Tensor.constant(np.asarray(levels).astype(dtype.numpy), tensor.name, quantization)


def _weights(tensor: Tensor, axis: int | None, least: Any = 0.0) -> Tensor:
    """As symmetric int8, with a scale for each index along `axis` unless one scale loses nothing."""
    sizes = np.abs(tensor.data)
    largest = sizes.max(tuple(other for other in range(sizes.ndim) if other != axis), initial=0).reshape(-1)
    steps = sizes.ravel()[:4096] * (127 / max(largest.max(initial=0), 1e-30))
    if np.abs(steps - np.round(steps)).max(initial=0) < 1e-3 and np.all(largest > 0) and len(set(np.round(steps))) > 8:
        largest[:] = largest.max()  # training has put them on one grid already
    scales = np.maximum(np.maximum(largest / 127, least if axis is not None else np.max(least)), 1e-12)
    quantization = Quantization(tuple(scales.astype(np.float32).tolist()), (0,) * len(scales), axis or 0)
    return _as_integers(tensor, quantization, dtypes.int8)


def halve_weights(subgraph: Subgraph) -> None:
    """Stores constants as float16, apart from single numbers and those that would overflow."""
    widened: dict[Tensor, Tensor] = {}
    operators = []
    for operator in subgraph.operators:
        for x in filter(is_float, operator.inputs):
            if x not in widened and x.data is not None and x.data.size > 1 and np.abs(x.data).max() <= 65504:
                widened[x] = replace(x, name=f"{x.name}_dequantize", data=None)
                operators.append(Operator("DEQUANTIZE", [Tensor.constant(x.data.astype("f2"), x.name)], [widened[x]]))
        operator.inputs = [widened.get(x, x) for x in operator.inputs]
        operators.append(operator)
    subgraph.operators = operators


def quantize_weights(subgraph: Subgraph, settings: IntegerSettings) -> None:
    """Stores the large weights of float layers and embeddings as int8."""

    def is_large(x: Tensor) -> bool:
        return is_float(x) and x.data is not None and x.data.size >= _SMALLEST_WEIGHTS and np.isfinite(x.data).all()

    operators = []
    for operator in subgraph.operators:
        operators.append(operator)
        if settings.keep_float(operator):
            continue
        if operator.name in schema.LAYERS and is_large(operator.inputs[1]):
            by_channel = operator.name not in settings.per_tensor or operator.name == "DEPTHWISE_CONV_2D"
            operator.inputs[1] = _weights(operator.inputs[1], schema.LAYERS[operator.name][2] if by_channel else None)
            operator.options["asymmetric"] = True
        elif operator.name == "GATHER" and is_large(operator.inputs[0]):
            table, (y,) = _weights(operator.inputs[0], None), operator.outputs
            operator.inputs[0], operator.outputs = (
                table,
                [replace(y, dtype=table.dtype, quantization=table.quantization)],
            )
            operators.append(Operator("DEQUANTIZE", list(operator.outputs), [y]))
    subgraph.operators = operators


def _delicate(subgraph: Subgraph) -> set[Operator]:
    """The operators that magnify the rounding of small inputs, and the light ones that only feed those."""
    found, unseen = set(), uses(subgraph)
    for operator in reversed(subgraph.operators):
        feeds_only_those = operator.name in _LIGHT and not any(unseen[y] for y in operator.outputs)
        if operator.name in _STEEP_NEAR_ZERO or feeds_only_those:
            found.add(operator)
            unseen.subtract(operator.inputs[operator.name == "DIV" :])
    return found


class _Quantizer:
    """Keeps each float tensor in the form that its maker gives, and converts it where another is needed."""

    def __init__(self, subgraph: Subgraph, ranges: Ranges, settings: IntegerSettings) -> None:
        self._settings, self._dtype = settings, settings.dtype
        self._scales = {x: _covering(*ends, self._dtype) for x, ends in ranges.items()}
        self._twins: dict[Tensor, Tensor] = {}  # the integer form in which a float tensor is made
        self._forms: dict[tuple[Tensor, Quantization | None], Tensor] = {}
        self._floats: set[Tensor] = set()  # the results of operators that stay float
        self._demanded: set[Tensor] = set()
        self.operators: list[Operator] = []
        self._delicate = set() if settings.is_strict else _delicate(subgraph)
        self._share_scales(subgraph)

    def _share_scales(self, subgraph: Subgraph) -> None:
        """A tensor whose only user demands a scale is made in that scale."""
        counts, demanded = uses(subgraph), self._demanded
        for operator in reversed(subgraph.operators):
            inputs = list(filter(is_float, operator.inputs))
            if operator.name == "BATCH_MATMUL" and counts[right := operator.inputs[1]] == 1:
                self._scales[right] = _symmetric(self._scales.get(right))
                demanded.add(right)
                continue
            if operator.name == "FAKE_QUANT":
                step, first, _ = quantization_grid(operator.options["min"], operator.options["max"], 8, False)
                grid = _single(step, -128 - first)
                self._scales[operator.outputs[0]] = grid if self._dtype is dtypes.int8 else None
            elif operator.name not in _SAME_SCALE or not (
                len(inputs) > 1 or (operator.name in ("RESHAPE", "TRANSPOSE") and operator.outputs[0] in demanded)
            ):
                continue
            for x in inputs:
                if counts[x] == 1 and self._scales.get(operator.outputs[0]):
                    self._scales[x] = self._scales[operator.outputs[0]]
                    demanded.add(x)

    def _scale_of(self, x: Tensor) -> Quantization | None:
        if x.data is not None:
            return _covering(float(x.data.min(initial=0)), float(x.data.max(initial=0)), self._dtype)
        return self._twins[x].quantization if x in self._twins else self._scales.get(x)

    def form(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        """`x` as integers of this scale, or without one as floats."""
        made = self._twins.get(x, x)
        if not is_float(x) or made.quantization == quantization:
            return made
        if (x, quantization) not in self._forms:
            if x.data is not None and quantization:
                converted = _as_integers(x, quantization, self._dtype)
            else:
                converted = replace(x, dtype=self._dtype, quantization=quantization) if quantization else x
                self.operators.append(Operator("QUANTIZE" if quantization else "DEQUANTIZE", [made], [converted]))
            self._forms[x, quantization] = converted
        return self._forms[x, quantization]

    def _layer_inputs(self, operator: Operator) -> list[Any] | None:
        at, bias_at, axis = schema.LAYERS[operator.name]
        inputs, source = list(operator.inputs), self._scale_of(operator.inputs[at])
        weights, bias, bias_dtype = inputs[1], inputs[bias_at], self._settings.bias_dtype
        if source is None or not all(x.data is not None and np.isfinite(x.data).all() for x in (weights, bias)):
            return None
        least = np.abs(bias.data) / source.scale / (bias_dtype.max // 2)  # or the bias would not fit
        inputs[1] = _weights(weights, None if operator.name in self._settings.per_tensor else axis, least)
        scales = source.scale * np.float32(inputs[1].quantization.scales)
        inputs[bias_at] = _as_integers(bias, Quantization(tuple(scales.tolist()), (0,) * len(scales)), bias_dtype)
        inputs[at] = self.form(inputs[at], source)
        if self._dtype is dtypes.int16:
            operator.options["bias_type"] = bias_dtype.name
        return inputs

    def _in_integers(self, operator: Operator) -> bool:
        """Adds the operator's integer form, if it has one and the ranges around it are known."""
        name, settings = operator.name, self._settings
        sources = {x: self._scale_of(x) for x in operator.inputs if is_float(x)}
        results = list(filter(is_float, operator.outputs))
        if name not in _INTEGER_BUILTINS or not sources or (name in _ONLY_INT8 and self._dtype is not dtypes.int8):
            return False
        if settings.keep_float(operator) or operator in self._delicate:
            return False
        if name in ("SHAPE", "RANK"):
            self.operators.append(replace(operator, inputs=[self._twins.get(x, x) for x in operator.inputs]))
            return True
        if name in schema.MOVERS and self._floats.issuperset(sources) and self._demanded.isdisjoint(results):
            return False  # rounding can wait for the operator that needs it
        scale = self._scales.get(results[0]) if results else None
        if name in _FIXED[self._dtype] and scale:
            scale = _single(*_FIXED[self._dtype][name])
        elif name == "BATCH_MATMUL":  # XNNPACK takes the second zero point to be 0
            sources[operator.inputs[1]] = _symmetric(sources[operator.inputs[1]])
        elif name in _SAME_SCALE:
            scale = next(iter(sources.values())) if len(sources) == 1 else scale
            if name == "GATHER" and not self._scales.get(results[0]):
                return False
            sources = dict.fromkeys(sources, scale)
        if (results and not scale) or (name not in schema.LAYERS and not all(sources.values())):
            return False
        if name in schema.LAYERS:
            inputs = self._layer_inputs(operator)
        else:
            inputs = [self.form(x, sources.get(x)) for x in operator.inputs]
        if inputs is None:
            return False
        if results and name not in _SAME_SCALE and name not in _FIXED[self._dtype]:
            scale = _within_reach(scale, name, inputs)
        if name in ("ADD", "SUB") and self._dtype is dtypes.int16:
            operator.options["power_of_two"] = False
        self._twins |= {y: replace(y, dtype=self._dtype, quantization=scale) for y in results}
        self.operators.append(
            replace(operator, inputs=inputs, outputs=[self._twins.get(y, y) for y in operator.outputs])
        )
        return True

    def add(self, operator: Operator) -> None:
        if operator.name == "FAKE_QUANT" and (scale := self._scales.get(operator.outputs[0])):
            self._twins[operator.outputs[0]] = self.form(operator.inputs[0], scale)
        elif not self._in_integers(operator):
            operator.inputs = [x and self.form(x, None) for x in operator.inputs]
            self.operators.append(operator)
            self._floats.update(operator.outputs)


def quantize(subgraph: Subgraph, ranges: Ranges, settings: IntegerSettings) -> None:
    """Runs in integers each operator that can, given these ranges and those of the fake quantizations."""
    quantizer = _Quantizer(subgraph, ranges, settings)
    for operator in subgraph.operators:
        quantizer.add(operator)
    subgraph.outputs = [quantizer.form(y, None) for y in subgraph.outputs]
    subgraph.operators = quantizer.operators
    drop_unused(subgraph)


def _retyped(outer: Tensor, quantization: Quantization | None, inner: DType, dtype: DType) -> Tensor:
    if quantization is None:
        raise ValueError(f"{outer.name} cannot be {dtype.name}: no range of values is known for it")
    shifted = _single(quantization.scale, quantization.zero_point + dtype.min - inner.min)
    return replace(outer, dtype=dtype, quantization=shifted)


def _substitute(operators: Iterable[Operator], old: Tensor, new: Tensor) -> None:
    for operator in operators:
        operator.inputs = [new if x is old else x for x in operator.inputs]
        operator.outputs = [new if y is old else y for y in operator.outputs]


def set_input_type(subgraph: Subgraph, dtype: DType, inner: DType, ranges: Ranges) -> None:
    """Has the float inputs take integers."""
    for at, x in enumerate(subgraph.inputs):
        if is_float(x):
            users = [operator for operator in subgraph.operators if x in operator.inputs]
            first = next((operator for operator in users if operator.name == "QUANTIZE"), None)
            scale = first.outputs[0].quantization if first else _covering(*ranges.get(x, (np.nan, np.nan)), inner)
            subgraph.inputs[at] = given = _retyped(x, scale, inner, dtype)
            _substitute([operator for operator in users if operator.name in ("QUANTIZE", "SHAPE")], x, given)
            if first and dtype is inner:
                subgraph.operators.remove(first)
                _substitute(subgraph.operators, first.outputs[0], given)
            subgraph.operators.insert(0, Operator("DEQUANTIZE", [given], [x]))
    drop_unused(subgraph)


def set_output_type(subgraph: Subgraph, dtype: DType, inner: DType, ranges: Ranges) -> None:
    """Has the float outputs give integers."""
    makers = {y: operator for operator in subgraph.operators for y in operator.outputs}
    for at, y in enumerate(subgraph.outputs):
        if is_float(y):
            source = makers[y].inputs[0] if makers[y].name == "DEQUANTIZE" else y
            scale = source.quantization or _covering(*ranges.get(y, (np.nan, np.nan)), inner)
            result = _retyped(y, scale, inner, dtype)
            if source.dtype is dtype and source not in (*subgraph.inputs, *subgraph.outputs):
                _substitute(subgraph.operators, source, result)
            else:
                subgraph.operators.append(Operator("QUANTIZE", [source], [result]))
            subgraph.outputs[at] = result
    drop_unused(subgraph)


def has_fake_quantization(operators: Iterable[Operator]) -> bool:
    return any(operator.name == "FAKE_QUANT" for operator in operators)
