"""Running one function across tasks.

Each op goes to the task that holds its resources, or else to the one that its device names. The ops of one task that
can run without waiting for another form a piece, and pieces run in rounds. A piece *sends* a large tensor by leaving it
on its server, from where the pieces that need it *receive* it; small ones pass through the caller.
"""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.api.devices import DeviceSpec
from headrace.core import dtypes, errors, shapes
from headrace.core.graph import Subgraph, subgraphs
from headrace.core.tensor import Handle
from headrace.distribute.remote import wire
from headrace.distribute.remote.tasks import task
from headrace.runtime.executor import Executor, executor_for

HERE = ""  # in place of an address: the process that calls the function
Tasks = Mapping[str, str]  # addresses by task name
_SMALL = 1024  # elements


@functools.lru_cache(1024)
def _fits(device: str, name: str) -> bool:
    wanted, whole = DeviceSpec.from_string(device), DeviceSpec.from_string(name)
    names_a_task = wanted.job is not None or wanted.task is not None
    return names_a_task and whole.make_merged_spec(wanted.replace(device_type=None, device_index=None)) == whole


def task_of(device: str, tasks: Tasks) -> str | None:
    """The name of the first task that a device's name fits."""
    return next((name for name in tasks if _fits(device, name)), None) if device else None


def address_of(device: str, tasks: Tasks, default: str = HERE) -> str:
    name = task_of(device, tasks)
    return default if name is None else tasks[name]


class OnTask:
    """A function that one server runs. It is sent once, and again if the server has been restarted."""

    def __init__(self, function: Subgraph, address: str, tasks: Tasks) -> None:
        self._function, self._task, self._tasks = function, task(address), dict(tasks)
        self._kept: Any = None

    def _arguments(self, values: Sequence[Any], staying: Sequence[int]) -> tuple[Any, ...]:
        if self._kept is None:
            self._kept = self._task.call("register", self._function, self._tasks)
        return "run", self._kept, list(values), list(staying)

    def start(self, values: Sequence[Any], staying: Sequence[int] = (), *, wait: bool = False) -> Callable[[], Any]:
        """Gives the function that gets the results. Those at `staying` are references."""
        args = self._arguments(values, staying)
        finish = functools.partial(self._task.call, *args) if wait else self._task.start(*args)

        def results() -> Any:
            try:
                return finish()
            except errors.UnavailableError as error:
                if not (getattr(error, "restarted", False) and error.address == self._task.address):
                    raise
            self._kept = None
            return self._task.call(*self._arguments(values, staying))

        return results

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        return self.start(values, wait=True)()


class _Spot(NamedTuple):
    round: int
    address: str


class _Piece(NamedTuple):
    run: Any
    inputs: list[int]  # the ids of tensors
    outputs: list[int]
    staying: list[int]  # positions among the outputs


class _Plan:
    """One function's pieces, given where its resources are."""

    def __init__(self, function: Subgraph, values: Sequence[Any], tasks: Tasks, default: str) -> None:
        self._function, self._tasks, self._default = function, tasks, default
        self._resources: dict[int, tuple[str, Any]] = {  # for each handle, its address and what tells it from others
            id(x): (value.address, value.key) if isinstance(value, wire.Reference) else (HERE, id(value))
            for x, value in zip(function.inputs, values)
            if x.dtype is dtypes.resource
        }
        self._constants = {id(op.outputs[0]): op for op in function.operations if op.type == "Const"}
        self._made_at: dict[int, _Spot] = {}
        grouped = self._grouped([op for op in function.operations if op.type != "Const"])
        self.is_local = all(spot.address == HERE for spot in grouped) and all(
            address == HERE for address, _ in self._resources.values()
        )
        self._rounds = [] if self.is_local else self._in_rounds(grouped)

    def _in_rounds(self, grouped: dict[_Spot, Any]) -> list[list[_Piece]]:
        users: dict[int, set[Any]] = {id(y): {_Spot(-1, HERE)} for y in self._function.outputs}
        for spot, ops in grouped.items():
            for x in (x for op in ops for x in op.inputs if self._made_at.get(id(x)) != spot):
                users.setdefault(id(x), set()).add(spot)
        rounds: dict[int, list[_Piece]] = {}
        for spot in sorted(grouped, key=lambda spot: (spot.round, spot.address == HERE)):
            if piece := self._piece(spot, grouped[spot], users):
                rounds.setdefault(spot.round, []).append(piece)
        return list(rounds.values())

    def _address(self, op: Any) -> str:
        asked = address_of(op.device, self._tasks, self._default)
        holders = {self._resources[id(x)][0] for x in op.inputs if id(x) in self._resources}
        if subgraphs(op.attrs) or len(holders) > 1:  # from here its inner ops can go to several tasks
            asked = asked if holders <= {asked} else HERE
        elif holders:
            return holders.pop()
        stays = "Dataset" in op.type or "Iterator" in op.type or (asked and not wire.can_travel(_run_time_attrs(op)))
        return HERE if stays else asked

    def _grouped(self, operations: list[Any]) -> dict[_Spot, list[Any]]:
        """Gives each op the earliest round that keeps the order of its inputs, its resources' uses and effects."""
        grouped: dict[_Spot, list[Any]] = {}
        latest: dict[Any, _Spot] = {}  # by a resource, or by an op's name
        effects: set[_Spot] = set()
        seen_outside: list[_Spot] = []  # the last effect that is not on a resource
        for op in operations:
            address = self._address(op)
            used = [self._resources[id(x)] for x in op.inputs if id(x) in self._resources]
            before = [self._made_at[id(x)] for x in op.inputs if id(x) in self._made_at]
            before += [latest[key] for key in (*used, *[other.name for other in op.control_inputs]) if key in latest]
            if op.has_effects:
                before += seen_outside if used else effects
            spot = _Spot(max([other.round + (other.address != address) for other in before], default=0), address)
            grouped.setdefault(spot, []).append(op)
            latest.update(dict.fromkeys([*used, op.name], spot))
            if op.has_effects:
                effects.add(spot)
                seen_outside = seen_outside if used else [spot]
            for index, y in enumerate(op.outputs):
                self._made_at[id(y)] = spot
                if y.dtype is dtypes.resource:
                    passes = op.type in ("Identity", "IdentityN", "While", "StatelessWhile")
                    self._resources[id(y)] = self._resources[id(op.inputs[index])] if passes else (address, id(y))
        return grouped

    def _piece(self, spot: _Spot, ops: list[Any], users: dict[int, set[Any]]) -> _Piece | None:
        outputs = [y for op in ops for y in op.outputs if id(y) in users]
        if not outputs and not any(op.has_effects for op in ops):
            return None
        needed = {id(x): x for op in ops for x in op.inputs if self._made_at.get(id(x)) != spot}
        constants = [self._constants[key] for key in needed if key in self._constants]
        inputs = [x for key, x in needed.items() if key not in self._constants]
        function = wire.function_from(*wire.outline(self._function.name, constants + ops, inputs, outputs))
        if spot.address == HERE:
            for op in function.operations:
                op.attrs = {name: self._routed(value) for name, value in op.attrs.items()}
            return _Piece(executor_for(function), list(map(id, inputs)), list(map(id, outputs)), [])
        staying = [
            position
            for position, y in enumerate(outputs)
            if y.dtype.is_numeric
            and all(user.address != HERE for user in users[id(y)])
            and not (shapes.is_known(y._dims) and math.prod(y._dims) <= _SMALL)
        ]
        return _Piece(OnTask(function, spot.address, {}), list(map(id, inputs)), list(map(id, outputs)), staying)

    def _routed(self, attr: Any) -> Any:
        """A loop's or a branch's function, which is split in its turn."""
        if type(attr) is tuple and attr and type(attr[0]) is Subgraph:
            return tuple(map(self._routed, attr))
        if type(attr) is not Subgraph:
            return attr
        routed = copy.copy(attr)
        routed.cache = {Executor: Split(attr, self._tasks, self._default)}
        return routed

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        values = {
            id(y): self._constants[id(y)].attrs["value"] for y in self._function.outputs if id(y) in self._constants
        }
        values.update(zip(map(id, self._function.inputs), inputs))
        for pieces in self._rounds:
            waiting = []
            for piece in pieces:  # the one that runs here is the last
                args = [values[key] for key in piece.inputs]
                if type(piece.run) is OnTask:
                    waiting.append((piece, piece.run.start(args, piece.staying, wait=len(pieces) == 1)))
                else:
                    values.update(zip(piece.outputs, piece.run(args)))
            for piece, results in waiting:
                values.update(zip(piece.outputs, results()))
        return [values[id(y)] for y in self._function.outputs]


def _run_time_attrs(op: Any) -> list[Any]:
    return [value for name, value in op.attrs.items() if name != "_gradient"]


class Split:
    """Takes the place of a function's executor. `default` is where ops go that name no task."""

    def __init__(self, function: Subgraph, tasks: Tasks, default: str = HERE) -> None:
        self.function, self._tasks, self._default = function, tasks, default
        self._plans: dict[Any, _Plan] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        first_seen: dict[Any, int] = {}
        key = tuple(
            [
                (getattr(x, "address", HERE), first_seen.setdefault(getattr(x, "key", id(x)), position))
                for position, x in enumerate(inputs)
                if isinstance(x, Handle)
            ]
        )
        if key not in self._plans:
            self._plans[key] = _Plan(self.function, inputs, self._tasks, self._default)
        plan = self._plans[key]
        return executor_for(self.function)(inputs) if plan.is_local else plan.run(inputs)
