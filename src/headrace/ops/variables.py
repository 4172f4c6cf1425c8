"""Reading and updating variables through their handles."""

import functools
from typing import Any

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops import gather_scatter
from headrace.ops.declare import X, need_rank, need_shape, no_work, op
from headrace.ops.dispatch import Traced

_READS: dict[str, Any] = {"stateful": True, "exact": True, "partial": True}
_WRITES: dict[str, Any] = _READS | {"effects": True}


def _held(variable: X, dtype: Any = None) -> X:
    """What a rule can know of the variable's value, which must be of `dtype`."""
    if type(variable) is not Traced and not hasattr(variable, "write"):
        raise Fault("the resource is not a variable")
    contents = variable.contents()
    if contents and dtype is not None and contents[0] is not dtypes.as_dtype(dtype):
        raise Fault(f"the variable is {contents[0].name}, not {dtypes.as_dtype(dtype).name}")
    unread = type(variable) is Traced or getattr(variable, "array", ...) is None
    return Traced(contents and contents[1]) if unread else variable.read()


def variable_shape(handle: X) -> X:
    contents = handle._contents
    return (
        convert_to_tensor(contents[1], dtypes.int32)
        if contents and shapes.is_known(contents[1])
        else raw.VariableShape(handle)
    )


def _read_gradient(node: Any, dy: X) -> Any:
    return (dy,)


_read_gradient.takes_slices = True  # type: ignore[attr-defined]


@op(
    "ReadVariableOp",
    "resource: resource -> value: dtype",
    lambda v, *, dtype: _held(v, dtype).shape,
    _read_gradient,
    work=no_work,
    **_READS,
)
def _read(variable: X, *, dtype: DType) -> X:
    return variable.read()


def _shape_shape(variable: X, *, out_type: DType) -> shapes.Shape:
    shape = _held(variable).shape
    return (None if shape is None else len(shape),)


@op("VariableShape", "input: resource -> output: out_type", _shape_shape, out_type=INDICES, work=no_work, **_READS)
def _variable_shape(variable: X, *, out_type: DType = dtypes.int32) -> X:
    return a.constant(variable.read().shape, out_type.numpy)


def _assign_shape(variable: X, value: X, *, validate_shape: bool) -> None:
    held = _held(variable, value.dtype)
    need_shape(value, held.shape if validate_shape else (variable.contents() or (None, None))[1], "the new value")


@op("AssignVariableOp", "resource: resource, value: dtype -> ", _assign_shape, work=no_work, **_WRITES)
def _assign(variable: X, value: X, *, validate_shape: bool = False) -> None:
    variable.write(value)


def _combine_shape(variable: X, value: X) -> None:
    need_shape(value, _held(variable, value.dtype).shape, "the change")


def _combine(operation: Any, variable: X, value: X) -> None:
    variable.update(lambda old: operation(old, value))


for _name, _operation in {"AssignAddVariableOp": a.add, "AssignSubVariableOp": a.subtract}.items():
    op(_name, "resource: resource, value: dtype -> ", _combine_shape, dtype=dtypes.NUMBERS, **_WRITES)(
        functools.partial(_combine, _operation)
    )


def _gather_shape(variable: X, indices: X, *, dtype: DType, batch_dims: int, validate_indices: bool) -> shapes.Shape:
    held = _held(variable, dtype)
    if held.shape is None or indices.shape is None:
        return None
    return gather_scatter.gather_shape(held, indices, batch_dims, batch_dims=batch_dims)


def _gather_gradient(node: Any, dy: X) -> Any:
    if node.attrs["batch_dims"]:
        raise NotImplementedError("ResourceGather has no gradient with batch_dims; use tf.gather")
    return (gather_scatter.rows_gradient(dy, node.inputs[1], variable_shape(node.inputs[0])),)


@op(
    "ResourceGather",
    "resource: resource, indices: Tindices -> output: dtype",
    _gather_shape,
    _gather_gradient,
    Tindices=INDICES,
    work=lambda v, indices, **_: gather_scatter.gather_work(v, indices),
    **_READS,
)
def _gather(variable: X, indices: X, *, dtype: DType, batch_dims: int = 0, validate_indices: bool = True) -> X:
    return gather_scatter.gather(variable.read(), indices, batch_dims, batch_dims=batch_dims)


def _scatter_shape(variable: X, indices: X, updates: X) -> None:
    held = _held(variable, updates.dtype)
    need_rank(held, 1, "the variable", or_more=True)
    if held.shape is not None and indices.shape is not None and updates.shape != ():
        need_shape(updates, indices.shape + held.shape[1:], "updates")


def _scatter(combiner: str | None, variable: X, indices: X, updates: X) -> None:
    def change(old: X) -> X:
        a.require_in_range(indices, old.shape[0])
        return gather_scatter.scatter_rows(old, indices, updates, combiner, in_place=True)

    variable.update(change, in_place=True)


def _scatter_nd_shape(variable: X, indices: X, updates: X, *, use_locking: bool) -> None:
    held = _held(variable, updates.dtype)
    if held.shape is not None and indices.shape is not None:
        gather_scatter.scatter_nd_shape(held, indices, updates)


def _scatter_nd(combiner: str | None, variable: X, indices: X, updates: X, *, use_locking: bool = True) -> None:
    variable.update(
        lambda old: gather_scatter.scatter_nd(combiner, old, indices, updates, in_place=True), in_place=True
    )


for _name, (_combiner, _types) in (gather_scatter.SCATTERS | {"Mul": ("multiply", dtypes.NUMBERS)}).items():
    _signature = "resource: resource, indices: Tindices, updates: dtype -> "
    op(f"ResourceScatter{_name}", _signature, _scatter_shape, dtype=_types, Tindices=INDICES, **_WRITES)(
        functools.partial(_scatter, _combiner)
    )
for _name, (_combiner, _types) in gather_scatter.SCATTERS.items():
    _signature = "ref: resource, indices: Tindices, updates: T -> "
    op(f"ResourceScatterNd{_name}", _signature, _scatter_nd_shape, T=_types, Tindices=INDICES, **_WRITES)(
        functools.partial(_scatter_nd, _combiner)
    )
