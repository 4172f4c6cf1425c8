"""Simplifies a converted subgraph: folds scales and shifts into layers, fuses activations, and drops what is unused."""

import collections
import math
from typing import Any

import numpy as np

from headrace.lite import schema
from headrace.lite.model import Operator, Subgraph, Tensor

_TAKE_ACTIVATIONS = frozenset({*schema.LAYERS, "ADD", "CONV_3D", "MUL", "SUB"})


def drop_unused(subgraph: Subgraph) -> None:
    needed, kept = set(subgraph.outputs), []
    for operator in reversed(subgraph.operators):
        if operator.has_effects or not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    subgraph.operators = kept[::-1]


def uses(subgraph: Subgraph) -> collections.Counter[Tensor]:
    """How many times each tensor is an operator's input or the subgraph's output."""
    return collections.Counter([*subgraph.outputs, *[x for operator in subgraph.operators for x in operator.inputs]])


def _for_each_channel(values: Any, result: Tensor, channels: int) -> Any:
    """`values`, which broadcast against the last axes of `result`, as one number for each channel of a layer."""
    dims: Any = result.dims
    if dims is None or values.ndim > len(dims):
        return None
    for start in reversed(range(len(dims))):
        if None not in dims[start:] and math.prod(dims[start:]) == channels:
            tail = values.shape[max(values.ndim - len(dims) + start, 0) :]
            if math.prod(tail) == values.size:
                return np.broadcast_to(values.reshape(tail), dims[start:]).ravel()
    return None


def _as_sum_or_product(operator: Operator) -> None:
    """Turns float arithmetic with a constant into an ADD or a MUL with the constant second."""
    x, other = operator.inputs
    if operator.name in ("ADD", "MUL") and x.data is not None:
        operator.inputs = [other, x]
    elif operator.name in ("SUB", "DIV") and other.data is not None and other.dtype.is_floating:
        with np.errstate(all="ignore"):
            name, values = ("ADD", -other.data) if operator.name == "SUB" else ("MUL", 1 / other.data)
        if np.isfinite(values).all():
            operator.name, operator.inputs = name, [x, Tensor.constant(values, other.name)]


def _fold(layer: Operator, operator: Operator) -> bool:
    """Has the layer also add a constant to its result, or multiply it by one, if it can."""
    _, bias_at, axis = schema.LAYERS[layer.name]
    (x, other), weights, bias = operator.inputs, layer.inputs[1], layer.inputs[bias_at]
    if any(each.data is None for each in (other, weights, bias)) or x.dims != operator.outputs[0].dims:
        return False
    values = _for_each_channel(other.data, x, bias.data.size)
    if values is None or not np.isfinite(values).all():
        return False
    if operator.name == "MUL":
        scaled = weights.data * values.reshape(-1, *[1] * (weights.data.ndim - axis - 1))
        layer.inputs[1] = Tensor.constant(scaled, weights.name)
    layer.inputs[bias_at] = Tensor.constant(
        bias.data * values if operator.name == "MUL" else bias.data + values, bias.name
    )
    return True


def _fold_forwards(operator: Operator, layer: Operator) -> bool:
    """Has the layer also do the arithmetic with a constant that makes its input, if it can."""
    x, other = operator.inputs
    _, weights, bias = layer.inputs
    if any(each.data is None for each in (other, weights, bias)) or operator.activation != "NONE":
        return False
    if not x.dims or x.dims != layer.inputs[0].dims or x.dims[-1] != weights.shape[-1]:
        return False
    values = _for_each_channel(other.data, x, weights.shape[-1])
    if values is None or not np.isfinite(values).all():
        return False
    if operator.name == "MUL":
        layer.inputs[1] = Tensor.constant(weights.data * values, weights.name)
    elif layer.options.get("padding") == "SAME" and weights.shape[1:3] != (1, 1):
        return False  # the zeros around the input are not shifted
    else:
        summed = [axis for axis in range(weights.data.ndim) if axis != schema.LAYERS[layer.name][2]]
        shift = np.sum(weights.data * values, tuple(summed), np.float64)
        layer.inputs[2] = Tensor.constant(np.float32(bias.data + shift), bias.name)
    layer.inputs[0] = x
    return True


def _pads_as_same(pad: Operator, layer: Operator) -> bool:
    """Whether the zeros that `pad` adds are those that the convolution would add by itself."""
    (x, widths), options = pad.inputs, layer.options
    if widths.data is None or x.dims is None or None in x.dims[1:3] or options["padding"] != "VALID":
        return False
    wanted = [[0, 0] for _ in range(4)]
    for axis, name in (1, "h"), (2, "w"):
        stride = options[f"stride_{name}"]
        span = (layer.inputs[1].shape[axis] - 1) * options[f"dilation_{name}"] + 1
        total = max((x.dims[axis] - 1) // stride * stride + span - x.dims[axis], 0)
        wanted[axis] = [total // 2, total - total // 2]
    return widths.data.tolist() == wanted


def _changes_nothing(operator: Operator) -> bool:
    x, other = operator.inputs[0], operator.input(1)
    if other is None or other.data is None or x.dims is None or x.dims != operator.outputs[0].dims:
        return False
    if operator.name == "TRANSPOSE":
        return other.data.tolist() == list(range(len(x.dims)))
    if operator.name in ("PAD", "TILE"):
        return bool((other.data == (operator.name == "TILE")).all())
    if operator.name not in ("ADD", "MUL") or operator.activation != "NONE":
        return False
    may_broadcast = any(size is None and own != 1 for size, own in zip(x.dims[::-1], other.shape[::-1]))
    return not may_broadcast and (other.data == (operator.name == "MUL")).all()


class _Fuser:
    def __init__(self, subgraph: Subgraph) -> None:
        self._uses = uses(subgraph)
        self._makers: dict[Tensor, Operator] = {}
        self._same: dict[Tensor, Tensor] = {}
        self._outputs = set(subgraph.outputs)

    def _only_for(self, x: Tensor, *names: str) -> Any:
        """The operator that makes `x`, if it is one of these and nothing else uses `x`."""
        maker = self._makers.get(x)
        return maker if maker and maker.name in names and self._uses[x] == 1 else None

    def _absorbed(self, operator: Operator) -> bool:
        """Whether the operator that makes its input, or the one before a reshape, has taken over this one's work."""
        x = operator.inputs[0]
        reshape = self._only_for(x, "RESHAPE")
        maker = self._only_for(reshape.inputs[0] if reshape else x, *_TAKE_ACTIVATIONS)
        if maker is None or maker.activation != "NONE" or x.dtype.name != "float32":
            return False
        if operator.name in schema.CLIPS:
            maker.options["activation"] = operator.name
        elif maker.name not in schema.LAYERS or not _fold(maker, operator):
            return False
        self._take_over(reshape or maker, operator)
        return True

    def _take_over(self, maker: Operator, operator: Operator) -> None:
        maker.outputs = operator.outputs
        self._makers[operator.outputs[0]] = maker

    def _leaky_part(self, x: Tensor, y: Tensor) -> tuple[Tensor, Any] | None:
        """The input and the slopes, if `x` is `relu(input)` and `y` is `-slopes * relu(-input)`."""
        positive, product = self._makers.get(x), self._makers.get(y)
        if not positive or not product or (positive.name, product.name, product.activation) != ("RELU", "MUL", "NONE"):
            return None
        part, slopes = product.inputs
        negative = self._makers.get(part)
        negated = self._makers.get(negative.inputs[0]) if negative and negative.name == "RELU" else None
        if slopes.data is None or not negated or negated.name != "NEG" or negated.inputs != positive.inputs:
            return None
        return (positive.inputs[0], -slopes.data) if part.dims == y.dims else None

    def keeps(self, operator: Operator) -> bool:
        """Takes the next operator, and says whether it is still needed."""
        operator.inputs = [self._same.get(x, x) for x in operator.inputs]
        if operator.name in ("ADD", "SUB", "MUL", "DIV"):
            _as_sum_or_product(operator)
        name, inputs = operator.name, operator.inputs
        if inputs and operator.outputs and operator.outputs[0] not in self._outputs and _changes_nothing(operator):
            self._same[operator.outputs[0]] = inputs[0]
            self._uses[inputs[0]] += self._uses[operator.outputs[0]] - 1
            return False
        if (name in schema.CLIPS or name in ("ADD", "MUL")) and self._absorbed(operator):
            return False
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D") and (pad := self._only_for(inputs[0], "PAD")):
            if _pads_as_same(pad, operator):
                inputs[0], operator.options["padding"] = pad.inputs[0], "SAME"
        while name in schema.LAYERS and name != "TRANSPOSE_CONV":
            earlier = self._only_for(inputs[0], "ADD", "MUL")
            if not earlier or not _fold_forwards(earlier, operator):
                break
        if name == "ADD" and (found := self._leaky_part(*inputs)):
            operator.name, operator.inputs, operator.options = "PRELU", [found[0], Tensor.constant(found[1])], {}
        elif name == "RESHAPE" and inputs[1].data is not None and (earlier := self._only_for(inputs[0], "RESHAPE")):
            inputs[0] = earlier.inputs[0]
        elif name == "TRANSPOSE" and (earlier := self._only_for(inputs[0], "TRANSPOSE")):
            if inputs[1].data is not None and earlier.inputs[1].data is not None:
                operator.inputs = [earlier.inputs[0], Tensor.constant(earlier.inputs[1].data[inputs[1].data])]
                return self.keeps(operator)
        self._makers |= dict.fromkeys(operator.outputs, operator)
        return True


def simplify(subgraph: Subgraph) -> None:
    """Rewrites the subgraph in place."""
    drop_unused(subgraph)
    subgraph.operators = list(filter(_Fuser(subgraph).keeps, subgraph.operators))
    drop_unused(subgraph)
