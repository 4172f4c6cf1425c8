"""Ops of the graphs that sessions run."""

import itertools
import weakref
from typing import Any

from headrace.core import dtypes, shapes
from headrace.core.context import CPU_NAME
from headrace.core.errors import Fault
from headrace.core.storage import VariableStorage
from headrace.ops.declare import X, need_shape, no_shape, no_work, op, scalar_shape
from headrace.ops.dispatch import Traced

_HOST: dict[str, Any] = {"host": True, "stateful": True, "partial": True}


def _default_shape(x: X, *, shape: shapes.Shape) -> shapes.Shape:
    need_shape(x, shape, "the default")
    return shape


# Stateful, since a feed may replace its value, which tracing therefore must not take for known.
@op(
    "PlaceholderWithDefault",
    "input: dtype -> output: dtype",
    _default_shape,
    lambda node, dy: (dy,),
    stateful=True,
    exact=True,
    partial=True,
    work=no_work,
)
def _default(x: X, *, shape: Any) -> X:
    return x


_shared_variables: dict[tuple[str, str], VariableStorage] = {}


@op(
    "VarHandleOp",
    " -> resource: resource",
    lambda *, dtype, shape, **_: Traced((), None, (dtype, shape)),
    dtype=dtypes.ANY,
    **_HOST,
)
def _variable(
    *,
    dtype: Any,
    shape: Any,
    container: str = "",
    shared_name: str = "",
    debug_name: str = "",
    allowed_devices: Any = (),
) -> X:
    """A variable without a value. All the ops that give one name get the same one."""
    fresh = VariableStorage(dtype, shape)
    return _shared_variables.setdefault((container, shared_name), fresh) if shared_name else fresh


_serials = itertools.count()
_unclaimed: dict[bytes, X] = {}
_owners: "weakref.WeakValueDictionary[bytes, KeptTensors]" = weakref.WeakValueDictionary()


class KeptTensors(dict[bytes, Any]):
    """The tensors that one session keeps, by their handles."""

    def adopt(self, name: bytes) -> bytes:
        self[name], _owners[name] = _unclaimed.pop(name), self
        return name


def _keeper(name: X) -> dict[bytes, X]:
    if name.item() not in (found := _owners.get(name.item(), _unclaimed)):
        raise Fault(f"the session keeps no tensor named {name.item()!r:.80}")
    return found


@op("GetSessionHandle", "value: T -> handle: string", scalar_shape, **_HOST)
def _keep(value: X) -> X:
    _unclaimed[name := f"GetSessionHandle;{next(_serials)};{CPU_NAME}".encode()] = value
    return name


@op("GetSessionTensor", "handle: string -> value: dtype", no_shape, **_HOST)
def _kept(name: X, *, dtype: Any) -> X:
    if dtypes.as_dtype((value := _keeper(name)[name.item()]).dtype) is not dtype:
        raise Fault(f"the kept tensor is not {dtype.name}")
    return value


@op("DeleteSessionTensor", "handle: string -> ", no_shape, effects=True, **_HOST)
def _delete(name: X) -> None:
    del _keeper(name)[name.item()]
