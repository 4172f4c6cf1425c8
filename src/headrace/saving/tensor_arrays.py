"""TensorFlow 1's TensorArray and Stack ops, as ops on lists.

These resources change in place. A scope keeps the current list of each instead, and passes it through the loops
and branches that change it, so that they compile. Handles and flows then mean nothing.
"""

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.function.loops import while_loop
from headrace.ops.declare import rank_of, shape_of
from headrace.ops.lists import encoded
from headrace.saving.flow_analysis import Flow, ListKey, data_inputs, unversioned
from headrace.saving.node_defs import attr

_UNWRITTEN = ("TensorListReserve", "ZerosLike")


class Lists:
    """The current list of each TensorArray and Stack."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.current: dict[ListKey, Any] = {}
        self._pushed: dict[ListKey, Any] = {}  # the shape of a stack's elements

    def key(self, node: Any) -> ListKey:
        if (found := self._flow.list_of(data_inputs(node)[0])) is None:
            raise NotImplementedError(f"{node.name} takes a TensorArray or a Stack that its graph does not make")
        return found

    def get(self, key: ListKey) -> Any:
        """The list, or None if it does not exist yet. That of a gradient starts as zeros."""
        if key not in self.current and len(key) > 1 and (forward := self.get(key[:-1])) is not None:
            self.current[key] = raw.ZerosLike(forward)
            self.current[key]._contents = forward._contents
        return self.current.get(key)

    def apply(self, node: Any, inputs: list[Any]) -> dict[str, Any]:
        """The node's outputs by name."""
        kind = unversioned(node.op)
        key = (node.name,) if kind in ("TensorArray", "Stack") else self.key(node)
        return _HANDLERS[kind](self, node, key, *map(convert_to_tensor, inputs))

    def _reserved(self, maker: Any, size: Any) -> Any:
        return raw.TensorListReserve(encoded(attr(maker, "element_shape")), size, element_dtype=attr(maker, "dtype"))

    def _create(self, node: Any, key: ListKey, size: Any) -> dict[str, Any]:
        self.current[key] = self._reserved(node, size)
        return {"handle": convert_to_tensor(0), "flow": convert_to_tensor(0.0)}

    def _gradient(self, node: Any, key: ListKey, handle: Any, flow: Any) -> dict[str, Any]:
        return {"grad_handle": handle, "flow_out": flow}

    def _with_item(self, key: ListKey, items: Any, index: Any, value: Any) -> Any:
        if len(key) > 1:  # gradients add up
            value += raw.TensorListGetItem(items, index, shape_of(value), element_dtype=value.dtype)
        grows = attr(self._flow.nodes[key[0]], "dynamic_size", False)
        return raw.TensorListSetItem(items, index, value, resize_if_index_out_of_bounds=grows)

    def _write(self, node: Any, key: ListKey, handle: Any, index: Any, value: Any, flow: Any) -> dict[str, Any]:
        self.current[key] = self._with_item(key, self.get(key), index, value)
        return {"flow_out": flow}

    def _read(self, node: Any, key: ListKey, handle: Any, index: Any, flow: Any) -> dict[str, Any]:
        return {"value": raw.TensorListGetItem(self.get(key), index, -1, element_dtype=attr(node, "dtype"))}

    def _size(self, node: Any, key: ListKey, handle: Any, flow: Any) -> dict[str, Any]:
        return {"size": raw.TensorListLength(self.get(key))}

    def _gather(self, node: Any, key: ListKey, handle: Any, indices: Any, flow: Any) -> dict[str, Any]:
        hint = encoded(attr(node, "element_shape"))
        stacked = raw.TensorListStack(self.get(key), hint, element_dtype=attr(node, "dtype"))
        count = _count_of(indices)
        is_all = count is not None and count.op.type == "TensorListLength" and count.op.inputs[0] is self.get(key)
        return {"value": stacked if is_all else raw.GatherV2(stacked, indices, 0)}

    def _scatter(self, node: Any, key: ListKey, handle: Any, indices: Any, value: Any, flow: Any) -> dict[str, Any]:
        items = self.get(key)
        if _count_of(indices) is not None and items.op.type in _UNWRITTEN and value.dtype.is_numeric:
            unwritten = raw.Maximum(raw.TensorListLength(items) - shape_of(value)[0], 0)
            paddings = raw.Pad(raw.Reshape(raw.Pack([0, unwritten]), [1, 2]), [[0, rank_of(value) - 1], [0, 0]])
            self.current[key] = raw.TensorListFromTensor(raw.Pad(value, paddings), -1)
        else:
            self.current[key] = while_loop(
                lambda n, _: n < raw.Size(indices),
                lambda n, items: (n + 1, self._with_item(key, items, indices[n], value[n])),
                (0, items),
            )[1]
        return {"flow_out": flow}

    def _concat(self, node: Any, key: ListKey, handle: Any, flow: Any) -> dict[str, Any]:
        none = convert_to_tensor([], dtypes.int64)
        value, lengths = raw.TensorListConcatV2(self.get(key), -1, none, element_dtype=attr(node, "dtype"))
        return {"value": value, "lengths": lengths}

    def _split(self, node: Any, key: ListKey, handle: Any, value: Any, lengths: Any, flow: Any) -> dict[str, Any]:
        parts = raw.TensorListSplit(value, -1, lengths)
        self.current[key] = raw.AddN([self.get(key), parts]) if len(key) > 1 else parts
        return {"flow_out": flow}

    def _stack(self, node: Any, key: ListKey, limit: Any = None) -> dict[str, Any]:
        dtype = attr(node, "elem_type")
        self.current[key] = raw.EmptyTensorList(-1, -1, element_dtype=_stacked_dtype(dtype))
        return {"handle": convert_to_tensor(0)}

    def _push(self, node: Any, key: ListKey, handle: Any, value: Any) -> dict[str, Any]:
        """Of an array that a loop makes, its gradient needs only the size."""
        array = self._flow.list_of(data_inputs(node)[1])
        item = value if array is None else raw.TensorListLength(self.get(array))
        self.current[key], self._pushed[key] = raw.TensorListPushBack(self.get(key), item), item._dims
        return {"output": value}

    def _pop(self, node: Any, key: ListKey, handle: Any) -> dict[str, Any]:
        dtype, hint = _stacked_dtype(attr(node, "elem_type")), encoded(self._pushed.get(key))
        self.current[key], item = raw.TensorListPopBack(self.get(key), hint, element_dtype=dtype)
        if (array := self._flow.list_of((node.name, "0"))) is not None:
            self.current[array] = self._reserved(self._flow.nodes[array[0]], item)
        return {"elem": item}

    def _close(self, node: Any, key: ListKey, handle: Any) -> dict[str, Any]:
        return {}


def _stacked_dtype(dtype: Any) -> Any:
    return dtypes.int32 if dtype is dtypes.resource else dtype


def _count_of(indices: Any) -> Any:
    """`n` if the indices are range(n), else None."""
    while indices.op.type == "Identity":
        indices = indices.op.inputs[0]
    if indices.op.type != "Range":
        return None
    start, limit, step = indices.op.inputs
    return limit if (constant_value(start), constant_value(step)) == (0, 1) else None


_HANDLERS: dict[str, Callable[..., dict[str, Any]]] = {
    "TensorArray": Lists._create,
    "TensorArrayGrad": Lists._gradient,
    "TensorArrayWrite": Lists._write,
    "TensorArrayRead": Lists._read,
    "TensorArraySize": Lists._size,
    "TensorArrayGather": Lists._gather,
    "TensorArrayScatter": Lists._scatter,
    "TensorArrayConcat": Lists._concat,
    "TensorArraySplit": Lists._split,
    "TensorArrayClose": Lists._close,
    "Stack": Lists._stack,
    "StackPush": Lists._push,
    "StackPop": Lists._pop,
    "StackClose": Lists._close,
}
LIST_OPS = frozenset(name + version for name in _HANDLERS for version in ("", "V2", "V3"))
