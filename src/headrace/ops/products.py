"""Matrix products and Einstein sums."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, conj, need_rank, op, shape_of, size_along, unbroadcast
from headrace.ops.dispatch import Traced

_TYPES = dtypes.INEXACT | dtypes.INDICES | {dtypes.int16}
_FLOPS_PER_ELEMENT = 8  # NumPy's BLAS starts its own threads at about the size where this compiles


def _product_shape(x: X, y: X, flip_x: bool, flip_y: bool) -> Shape:
    rows, inner = x.shape[:-3:-1] if flip_x else x.shape[-2:]
    depth, columns = y.shape[:-3:-1] if flip_y else y.shape[-2:]
    if shapes.differ(inner, depth):
        of_x, of_y = "rows" if flip_x else "columns", "columns" if flip_y else "rows"
        problem = f"a {x.shape} has {inner} {of_x}, but b {y.shape} has {depth} {of_y}"
        raise Fault(problem, f"pass transpose_b={not flip_y}" if columns == inner else None)
    return (*(shapes.broadcast(x.shape[:-2], y.shape[:-2]) or ()), rows, columns)


def _matmul_shape(x: X, y: X, *, transpose_a: bool, transpose_b: bool, **_: bool) -> Shape:
    need_rank(x, 2, "a")
    need_rank(y, 2, "b")
    x, y = (Traced((None, None)) if operand.shape is None else operand for operand in (x, y))
    return _product_shape(x, y, transpose_a, transpose_b)


def _batch_shape(x: X, y: X, *, adj_x: bool, adj_y: bool, **_: bool) -> Shape:
    need_rank(x, 2, "a", or_more=True)
    need_rank(y, 2, "b", or_more=True)
    return _product_shape(x, y, adj_x, adj_y)


def _product_work(x: X, y: X, **flips: bool) -> int:
    columns = y.shape[-2] if flips.get("transpose_b") or flips.get("adj_y") else y.shape[-1]
    return max(x.size * columns // _FLOPS_PER_ELEMENT, x.size // 8, y.size // 8)


def _flipped(x: X, flip: bool) -> X:
    return a.move_axis(x, -1, -2) if flip else x


def _product_gradients(multiply: Any, x: X, y: X, dz: X, flip_x: bool, flip_y: bool) -> Any:
    return (
        lambda: multiply(y, dz, flip_y, True) if flip_x else multiply(dz, y, False, not flip_y),
        lambda: multiply(dz, x, True, flip_x) if flip_y else multiply(x, dz, not flip_x, False),
    )


def _matmul_gradient(node: Any, dz: X) -> Any:
    def multiply(x: X, y: X, flip_x: bool, flip_y: bool) -> X:
        return raw.MatMul(x, y, transpose_a=flip_x, transpose_b=flip_y)

    x, y = map(conj, node.inputs)
    return _product_gradients(multiply, x, y, dz, node.attrs["transpose_a"], node.attrs["transpose_b"])


@op(
    "MatMul",
    "a: T, b: T -> product: T",
    _matmul_shape,
    _matmul_gradient,
    T=_TYPES,
    widen=True,
    partial=True,
    work=_product_work,
)
def _matmul(
    x: X, y: X, *, transpose_a: bool = False, transpose_b: bool = False, grad_a: bool = False, grad_b: bool = False
) -> X:
    return a.contract(_flipped(x, transpose_a), _flipped(y, transpose_b))


def _batch_gradient(node: Any, dz: X) -> Any:
    def multiply(x: X, y: X, flip_x: bool, flip_y: bool) -> X:
        return raw.BatchMatMulV2(x, y, adj_x=flip_x, adj_y=flip_y)

    def as_matrix(operand: X) -> X:
        return raw.Reshape(operand, [raw.Prod(shape_of(operand)[:-1], 0), size_along(operand, -1)])

    (x, y), flips = node.inputs, (node.attrs["adj_x"], node.attrs["adj_y"])
    by_x, by_y = _product_gradients(multiply, x, y, dz, *flips)
    if y.ndim == 2 and not flips[0]:  # one matrix for the whole batch: sum over the batch inside the product
        return lambda: unbroadcast(by_x(), x), lambda: _product_gradients(
            multiply, as_matrix(x), y, as_matrix(dz), *flips
        )[1]()
    return lambda: unbroadcast(by_x(), x), lambda: unbroadcast(by_y(), y)


@op("BatchMatMulV2", "x: T, y: T -> output: T", _batch_shape, _batch_gradient, T=_TYPES, widen=True, work=_product_work)
def _batch_matmul(
    x: X, y: X, *, adj_x: bool = False, adj_y: bool = False, grad_x: bool = False, grad_y: bool = False
) -> X:
    x, y = (_flipped(a.conj(m) if flip else m, flip) for m, flip in ((x, adj_x), (y, adj_y)))
    if y.ndim == 2:
        return a.contract(x, y)
    batch = shapes.broadcast(x.shape[:-2], y.shape[:-2]) or ()
    return a.contract(a.broadcast(x, batch + x.shape[-2:]), a.broadcast(y, batch + y.shape[-2:]), len(batch))


Labels = list[Any]  # a letter for a named axis; for those of an ellipsis, -1 for its last, -2 before that


def _labels(term: str, rank: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise Fault(f"the term {term!r} does not fit a tensor of rank {rank}")
    return [*before, *range(-spare, 0), *after]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    term = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
    if not re.fullmatch(rf"{term}(,{term}){{{len(ranks) - 1}}}->{term}", equation) or len(ranks) > 2:
        raise Fault(f"{equation!r} is not an equation for {len(ranks)} operands, such as 'ij,jk->ik'")
    left, right = equation.split("->")
    inputs = [_labels(text, rank) for text, rank in zip(left.split(","), ranks)]
    spare = max(sum(type(label) is int for label in labels) for labels in inputs)
    if spare and "..." not in right:
        raise Fault(f"the result of {equation!r} needs an ellipsis, since an operand has axes there")
    output = _labels(right, len(right.replace("...", "")) + spare)
    if len(set(output)) < len(output) or not set(output) <= {label for labels in inputs for label in labels}:
        raise Fault(f"each label of the result in {equation!r} must appear once there, and in an operand")
    return inputs, output


def _label_sizes(operands: list[X], inputs: list[Labels]) -> dict[Any, Any]:
    sizes: dict[Any, Any] = {}
    for operand, labels in zip(operands, inputs):
        for label, size in zip(labels, operand.shape):
            earlier = sizes.setdefault(label, size)
            if type(label) is str and shapes.differ(earlier, size):
                raise Fault(f"label {label!r} has sizes {earlier} and {size}, in shapes {[x.shape for x in operands]}")
            (sizes[label],) = (shapes.merge if type(label) is str else shapes.broadcast)((earlier,), (size,)) or ()
    return sizes


def _einsum_shape(operands: list[X], *, equation: str) -> Shape:
    inputs, output = _parse(equation, [len(x.shape) for x in operands])
    sizes = _label_sizes(operands, inputs)
    return tuple([sizes[label] for label in output])


def _einsum_work(operands: list[X], *, equation: str) -> int:
    sizes = _label_sizes(operands, _parse(equation, [x.ndim for x in operands])[0])
    return math.prod(sizes.values()) // _FLOPS_PER_ELEMENT


def _arranged(x: X, labels: Labels, wanted: Labels) -> X:
    return a.transpose(x, [labels.index(label) for label in wanted])


def _simplified(x: X, labels: Labels, needed: set[Any]) -> tuple[X, Labels]:
    """The operand with its diagonals taken, and summed over the labels that nothing else has."""
    while (twice := next((label for label in labels if labels.count(label) > 1), None)) is not None:
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        rest = [axis for axis in range(x.ndim) if axis not in pair]
        extent = x.shape[pair[0]]
        square = a.reshape(a.transpose(x, rest + pair), [*(x.shape[axis] for axis in rest), extent * extent])
        x = a.take(square, a.iota(extent) * (extent + 1), len(rest))
        labels = [*(labels[axis] for axis in rest), twice]
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return a.reduce(x, "add", summed), [label for label in labels if label in needed]


def _einsum_gradient(node: Any, dz: X) -> Any:
    if any(x._dims is None for x in node.inputs):
        raise NotImplementedError("The gradient of tf.einsum needs operands of known rank")
    return [functools.partial(_operand_gradient, node, dz, number) for number in range(len(node.inputs))]


def _operand_gradient(node: Any, dz: X, number: int) -> X:
    x = node.inputs[number]
    others = [conj(y) for other, y in enumerate(node.inputs) if other != number]
    left, right = node.attrs["equation"].split("->")
    terms = left.split(",")
    own, sources = terms.pop(number), [right, *terms]
    labels = _labels(own, x.ndim)
    letters = [label for label in dict.fromkeys(labels) if type(label) is str and label in "".join(sources)]
    result = "..." * ("..." in right) + "".join(letters)
    gradient = raw.Einsum([dz, *others], equation=f"{','.join(sources)}->{result}")
    found = _labels(result, gradient.ndim)
    if found == labels and "..." not in right:
        return gradient
    if extra := [axis for axis, label in enumerate(found) if label not in labels]:
        gradient, found = raw.Sum(gradient, extra), [label for label in found if label in labels]
    gradient = raw.Transpose(gradient, [found.index(label) for label in dict.fromkeys(labels) if label in found])
    for axis, label in enumerate(labels):
        if label not in found or labels.index(label) < axis:
            gradient = raw.ExpandDims(gradient, axis)
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) < axis:
            places = [
                raw.Reshape(raw.Range(0, size_along(x, n), 1), [-1] + [1] * (x.ndim - n - 1)) for n in (first, axis)
            ]
            gradient *= raw.Cast(raw.Equal(*places), DstT=x.dtype)
    return unbroadcast(raw.BroadcastTo(gradient, raw.BroadcastArgs(shape_of(gradient), shape_of(x))), x)


@op("Einsum", "inputs: N*T -> output: T", _einsum_shape, _einsum_gradient, T=_TYPES, widen=True, work=_einsum_work)
def _einsum(operands: list[X], *, equation: str) -> X:
    inputs, output = _parse(equation, [x.ndim for x in operands])
    sizes = _label_sizes(operands, inputs)
    operands = [a.broadcast(x, [sizes[label] for label in labels]) for x, labels in zip(operands, inputs)]
    if len(operands) == 1:
        return _arranged(*_simplified(operands[0], inputs[0], set(output)), output)
    (x, left), (y, right) = (
        _simplified(z, labels, {*output, *other}) for z, labels, other in zip(operands, inputs, inputs[::-1])
    )
    if output and output[-1] not in right:  # the result's last axis is best taken from the second operand
        (x, left), (y, right) = (y, right), (x, left)
    batch = [label for label in output if label in left and label in right]
    rows, columns = ([label for label in output if label not in other] for other in (right, left))
    summed = [label for label in left if label not in output]
    product = a.contract(
        _arranged(x, left, batch + rows + summed),
        _arranged(y, right, batch + summed + columns),
        len(batch),
        len(summed),
    )
    return _arranged(product, batch + rows + columns, output)
