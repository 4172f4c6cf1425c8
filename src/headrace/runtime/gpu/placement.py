"""Chooses the device of each op, and keeps tensors' values on the GPU until the host asks for them."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.ir import FOLD_SIZE
from headrace.core import locks
from headrace.core.context import CPU_NAME, overridden, state
from headrace.core.device_array import DeviceArray, on_host
from headrace.core.dtypes import INEXACT, DType, resource
from headrace.core.graph import Subgraph, out_of_scope, subgraphs
from headrace.core.registry import OpDef
from headrace.core.settings import settings
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor, Handle
from headrace.runtime import eager
from headrace.runtime.bodies import run_on_host
from headrace.runtime.devices import CPU
from headrace.runtime.executor import Executor, executor_for
from headrace.runtime.gpu.device import Gpu
from headrace.runtime.gpu.driver import Driver
from headrace.runtime.gpu.memory import Pool
from headrace.targets.cuda.card import Card

_KIND = re.compile(r"(?:^|/)(?:device:|(?=(?i:cpu|gpu)))(\w+)(?::(\d+))?")


class PlacedExecutor(Executor):
    """A copy of an executor, whose ops have devices and whose values may be on any of them."""

    def __init__(self, model: Executor, devices: Sequence[Any], inner: Callable[..., Executor] | None = None) -> None:
        super().__init__(model.code, model.input_count, model.outputs, model.patience)
        self.fixed, self.steady, self.devices, self._inner = model.fixed, model.steady, devices, inner

    def host_results(self, op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
        """A loop or branch that the host interprets still runs its bodies on the device."""
        is_control_flow = op_def.traced is not None and bool(subgraphs(attrs))
        with overridden(executor_for=self._inner if is_control_flow else None):
            return run_on_host(op_def, inputs if is_control_flow else list(map(on_host, inputs)), attrs)


def _value_anywhere(tensor: Any) -> Any:
    """What a tensor holds, with no copying. A large one remembers the copy that a GPU makes of it."""
    if type(tensor) is not EagerTensor:
        raise out_of_scope(tensor)
    if tensor._placed is not None:
        return tensor._placed
    if type(value := tensor._value) is np.ndarray and value.size > FOLD_SIZE and not value.dtype.hasobject:
        value = tensor._placed = DeviceArray(value.shape, value.dtype, None, value)
    return value


def tensor_of(value: Any, dtype: DType) -> EagerTensor:
    if type(value) is not DeviceArray or value.base is None:
        return EagerTensor(on_host(value), dtype)
    tensor, name = object.__new__(EagerTensor), value.base.pool.name
    tensor.dtype = dtype
    vars(tensor).update(_placed=value, device=name, backing_device=name)
    return tensor


def _make_values_lazy() -> None:
    """A tensor on a GPU has no `_value` until something reads it, so code that knows nothing of GPUs stays right."""

    def download(tensor: EagerTensor, name: str) -> Any:
        if name == "_value":
            tensor._value = tensor._placed.on_host()
        return object.__getattribute__(tensor, name)

    def unplaced(tensor: EagerTensor) -> Any:
        return tensor._value if tensor._placed is None else tensor._placed

    changed: Any = EagerTensor
    changed.__getattr__ = download
    changed._dims = property(lambda tensor: unplaced(tensor).shape)
    changed._contents = property(lambda x: held.contents() if isinstance(held := unplaced(x), Handle) else None)


def _is_counting(values: Sequence[Any], out_types: Sequence[DType]) -> bool:
    """Whether an op is on a few integers of the host's, as shape arithmetic is."""
    arrays = [value.array if type(value) is VariableStorage else value for value in values]
    on_few = all(type(x) is np.ndarray and x.size <= FOLD_SIZE and x.dtype.kind in "biu" for x in arrays)
    return on_few and INEXACT.isdisjoint(out_types)


def _home(values: Sequence[Any], op_def: OpDef) -> str:
    """An op on a variable runs on the device that the variable was made for, if any was named."""
    return "" if op_def.reenters else next((x.device for x in values if type(x) is VariableStorage), "")


def _names(function: Subgraph) -> list[str]:
    """The device that each op asks for."""
    handles = {id(x): x.op.attrs.get("_outside") for x in function.inputs if x.dtype is resource}
    captured = {key: handle._value for key, handle in handles.items() if type(handle) is EagerTensor}
    return [_home([captured.get(id(x)) for x in op.inputs], op.op_def) or op.device for op in function.operations]


class Placement:
    tensor_of = staticmethod(tensor_of)

    def __init__(self, cards: Sequence[Driver]) -> None:
        self.cards = list(cards)
        # For each card, the memory limits of its logical devices. This may change until one of them is first used.
        self.limits: list[list[int | None]] = [[None] for _ in cards]
        self._locks = [locks.renewed(threading.RLock()) for _ in cards]
        self._pools: list[Pool] | None = None
        self._gpus: dict[Any, Gpu] = {}
        _make_values_lazy()

    def divide(self, limits: list[list[Any]]) -> None:
        if limits != self.limits and self._pools is not None:
            raise RuntimeError("The GPUs are in use, so they can no longer be hidden, shown or divided")
        self.limits = limits

    @property
    def pools(self) -> list[Pool]:
        """One for each logical GPU."""
        if self._pools is None:
            with self._locks[0]:
                cards = zip(self.cards, self._locks, self.limits)
                parts = [(card, lock, limit) for card, lock, limits in cards for limit in limits]
                names = [CPU_NAME.replace("CPU:0", f"GPU:{number}") for number in range(len(parts))]
                self._pools = self._pools or [Pool(name, *part) for name, part in zip(names, parts)]
        return self._pools

    def device_for(self, name: str) -> Any:
        """The first GPU stands in for no name, and for a GPU that is absent."""
        kind, number = match.groups() if (match := _KIND.search(name)) else ("GPU", None)
        if kind.upper() != "GPU" or not self.pools:
            return CPU
        pool = self.pools[int(number) if number and int(number) < len(self.pools) else 0]
        card = Card(pool.driver.capability, settings.tensor_float_32, settings.deterministic)
        return self._gpus.get((pool, card)) or self._gpus.setdefault((pool, card), Gpu(pool, card))

    def name_for(self, name: str) -> str:
        return CPU_NAME if (device := self.device_for(name)) is CPU else device.pool.name

    def executor(self, default: Any, function: Subgraph) -> Executor:
        key = (default, settings.tensor_float_32, settings.deterministic)
        if key not in function.cache:
            devices = [self.device_for(name) if _KIND.search(name) else default for name in _names(function)]
            placed = PlacedExecutor(model := executor_for(function), devices, functools.partial(self.executor, default))
            placed.cold_seconds = model.cold_seconds if settings.optimizer["disable_meta_optimizer"] else 0
            function.cache.setdefault(key, placed)
        return function.cache[key]

    def run_function(self, function: Subgraph, inputs: Sequence[Any]) -> list[EagerTensor]:
        results = self.executor(self.device_for(state.device), function)(list(map(_value_anywhere, inputs)))
        return [tensor_of(value, output.dtype) for value, output in zip(results, function.outputs)]

    def run_op(self, op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[EagerTensor]:
        values, out_types = list(map(_value_anywhere, inputs)), op_def.output_dtypes(attrs)
        name = _home(values, op_def) or state.device
        on_cpu = (op_def.host and op_def.unrolled is None) or op_def.reenters or not inputs
        device = CPU if on_cpu else self.device_for(name)
        if device is CPU or (not name and _is_counting(values, out_types)):
            results = eager.run_op(op_def, list(map(on_host, values)), attrs, out_types)
        else:
            results = _op_executor(device, op_def, tuple(attrs.items()), len(inputs), len(out_types))(values)
            if op_def.name == "Identity" and name and not isinstance(x := values[0], Handle) and not x.dtype.hasobject:
                results = [device.take(x)]  # which is how programs move a tensor
        return list(map(tensor_of, results, out_types))

    def pool_on(self, ordinal: int) -> Pool | None:
        return next((pool for pool in self.pools if pool.driver.ordinal == ordinal), None)

    def wait(self) -> None:
        for pool in self._pools or ():
            with pool.lock:
                pool.driver.wait()


@functools.lru_cache(4096)
def _op_executor(device: Gpu, *op: Any) -> Executor:
    return PlacedExecutor(eager.op_executor(*op), [device])
