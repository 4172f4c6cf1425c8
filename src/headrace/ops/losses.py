"""Cross-entropy between labels and logits."""

from typing import Any

from headrace.compiler import arrays as a
from headrace.core import shapes
from headrace.core.dtypes import FLOATS, INDICES
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.activations import shifted_exponentials, through_softmax
from headrace.ops.declare import X, broadcast_shape, need_rank, op, unbroadcast


def _by_logits(node: Any, by_loss: X, by_backprop: X) -> X:
    terms = [] if by_loss is None else [raw.ExpandDims(by_loss, -1) * node.outputs[1]]
    terms += [] if by_backprop is None else [through_softmax(raw.Softmax(node.inputs[0]), by_backprop)]
    return terms[0] if len(terms) == 1 else terms[0] + terms[1]


def _dense_shape(logits: X, labels: X) -> Any:
    shape = broadcast_shape(logits, labels)
    if shape is None or len(shape) != 2:
        raise Fault(f"logits {logits.shape} and labels {labels.shape} must broadcast to a matrix")
    return shape[:1], shape


def _dense_gradient(node: Any, by_loss: X, by_backprop: X) -> Any:
    logits, labels = node.inputs

    def by_labels() -> X:
        terms = [] if by_loss is None else [raw.ExpandDims(by_loss, -1) * raw.LogSoftmax(logits)]
        return unbroadcast(-raw.AddN(terms + ([] if by_backprop is None else [by_backprop])), labels)

    return lambda: unbroadcast(_by_logits(node, by_loss, by_backprop), logits), by_labels


@op(
    "SoftmaxCrossEntropyWithLogits",
    "features: T, labels: T -> loss: T, backprop: T",
    _dense_shape,
    _dense_gradient,
    T=FLOATS,
    widen=True,
)
def _dense(logits: X, labels: X) -> Any:
    shifted, exponentials, total = shifted_exponentials(a.broadcast(logits, broadcast_shape(logits, labels) or ()))
    return a.reduce(labels * (a.log(total) - shifted), "add", [1]), exponentials / total - labels


def _sparse_shape(logits: X, labels: X) -> Any:
    need_rank(logits, 2, "logits")
    need_rank(labels, 1, "labels")
    if shapes.differ(logits.shape[0], labels.shape[0]):
        raise Fault(f"logits {logits.shape} and labels {labels.shape} differ in their number of rows")
    if logits.shape[1] == 0:
        raise Fault(f"logits {logits.shape} have no classes")
    return shapes.merge(logits.shape[:1], labels.shape), logits.shape


@op(
    "SparseSoftmaxCrossEntropyWithLogits",
    "features: T, labels: Tlabels -> loss: T, backprop: T",
    _sparse_shape,
    lambda node, *gradients: (_by_logits(node, *gradients),),
    T=FLOATS,
    Tlabels=INDICES,
    widen=True,
)
def _sparse(logits: X, labels: X) -> Any:
    a.require_in_range(labels, logits.shape[1], "label")
    shifted, exponentials, total = shifted_exponentials(logits)
    chosen = a.equal(a.expand(a.cast(labels, a.INT32), 1), a.iota(logits.shape[1], a.INT32))
    loss = a.reshape(a.log(total), labels.shape) - a.reduce(a.select(chosen, shifted, 0), "add", [1])
    return loss, exponentials / total - a.cast(chosen, logits.dtype)
