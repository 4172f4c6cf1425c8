"""What a session's options mean: where its ops run, how long they may wait, and the record of their times."""

import contextlib
import copy
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from headrace.api import devices
from headrace.core import context, errors
from headrace.core.context import CPU_NAME, state
from headrace.core.device_array import on_host
from headrace.core.graph import Graph
from headrace.core.storage import VariableStorage
from headrace.function.replay import Replay
from headrace.ops.dispatch import execute
from headrace.runtime import eager, profiling, threads
from headrace.runtime.accelerators import placement
from headrace.runtime.executor import Executor, executor_for

_TASK = CPU_NAME.rpartition("/")[0]
NOMINAL_MEMORY = 1 << 28  # what TensorFlow reports for a CPU, whatever the machine
_WORTH_A_KERNEL = 1 << 20  # elements, for an op that runs once
NEED_NO_VALUE = ("AssignVariableOp", "VarIsInitializedOp")  # of the variable that they take


class DeviceAttributes(NamedTuple):
    """One of a session's devices."""

    name: str
    device_type: str
    memory_limit_bytes: int = NOMINAL_MEMORY
    incarnation: int = 0


class _OpByOp(Executor):
    """Runs on NumPy, and compiles only very large ops, each by itself. For what runs once."""

    def __init__(self, cut: Any) -> None:
        model = executor_for(cut)
        super().__init__(model.code, model.input_count, model.outputs)
        self.cold_seconds = math.inf
        sizes = [(op, y.shape.num_elements() or 0) for op in cut.operations for y in op.outputs]
        self._large = {id(op.attrs) for op, size in sizes if size >= _WORTH_A_KERNEL}

    def host_results(self, op_def: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[Any]:
        if id(attrs) in self._large:
            return eager.run_op(op_def, inputs, attrs, op_def.output_dtypes(attrs))
        return super().host_results(op_def, inputs, attrs)


def _only_initialises(cut: Any) -> bool:
    """Whether it gives variables their first values, and has nothing else to give or to change."""
    initializers = {getattr(variable, "initializer", None) for variable in cut.graph.variables.values()}
    effects = [op for op in cut.steps if op.has_effects and op.inputs]
    return bool(effects) and not cut.outputs and initializers.issuperset(effects)


class Placement:
    """Gives each op of a graph a device, once, and makes a session's executors and resources."""

    def __init__(self, config: Any) -> None:
        self._soft = config is not None and config.allow_soft_placement
        self._log = config is not None and config.log_device_placement
        self._counts = {} if config is None else dict(config.device_count)
        self._placed = 0

    def devices(self) -> list[DeviceAttributes]:
        present = [device.device_type for device in devices.list_local_devices()]
        counts = {kind: min(present.count(kind), self._counts.get(kind, len(present))) for kind in present}
        counts["CPU"] = self._counts.get("CPU", counts["CPU"])
        return [DeviceAttributes(f"{_TASK}/device:{kind}:{n}", kind) for kind in counts for n in range(counts[kind])]

    def _device_for(self, asked: str) -> str | None:
        wanted = devices.DeviceSpec.from_string(asked)
        for device in self.devices():
            spec = devices.DeviceSpec.from_string(device.name)
            if spec.make_merged_spec(wanted.replace(job=None, replica=None, task=None)) == spec:
                return device.name
        return CPU_NAME if self._soft else None

    def executor(self, cut: Any) -> Callable[..., Any]:
        if placement is None:
            return _OpByOp(cut) if _only_initialises(cut) else executor_for(cut)
        default = CPU_NAME if self._counts.get("GPU") == 0 else ""
        return lambda values: list(map(on_host, placement.executor(placement.device_for(default), cut)(values)))

    def storage(self, graph: Graph, handle: Any) -> Any:
        """A session's own form of a variable, a mutable table or an iterator of the graph."""
        held = handle._value
        if hasattr(held, "for_session"):
            return held.for_session()
        if type(held) is VariableStorage:
            return VariableStorage(held.dtype, held.declared)
        table = copy.copy(held)
        table.clear()
        return table

    def resource(self, op: Any) -> Any:
        """What an op that makes a resource gives."""
        with context.eager_mode():
            attrs = op.attrs | {"shared_name": ""} if op.type == "VarHandleOp" else op.attrs
            return execute(op.op_def, list(map(Replay().value, op.inputs)), attrs)[0]._value

    def reset(self, containers: Sequence[str]) -> None:
        """Frees the resources that outlive sessions. In this process there are none."""

    def place(self, graph: Graph) -> None:
        """Checks the devices of the ops that are new since the last call, and logs them if that is asked for."""
        new = graph.operations[self._placed :]
        chosen = {asked: self._device_for(asked) for asked in {op.device for op in new}}
        for op in new:
            if chosen[op.device] is None:
                problem = f"The op {op.name} asks for the device {op.device}, which this session does not have"
                fix = "pass config=ConfigProto(allow_soft_placement=True)"
                raise errors.InvalidArgumentError(None, op, errors.describe(problem, op.site, fix))
            if self._log:
                sys.stdout.write(f"{op.name}: ({op.type}): {chosen[op.device]}\n")
        self._placed += len(new)


def size_thread_pool(config: Any) -> None:
    """The process has one pool, which its first user sizes."""
    if config.intra_op_parallelism_threads > 0:
        with contextlib.suppress(RuntimeError):
            threads.set_intra_op_parallelism_threads(config.intra_op_parallelism_threads)


def deadline(milliseconds: float) -> contextlib.AbstractContextManager[None]:
    """Ops that wait, such as those of queues, give up after this long; with 0, never."""
    vars(state).setdefault("deadline", None)
    return context.overridden(deadline=time.monotonic() + milliseconds / 1000 if milliseconds > 0 else None)


def for_target(target: Any, config: Any) -> Placement:
    if not target:
        return Placement(config)
    from headrace.distribute.remote.sessions import RemotePlacement

    return RemotePlacement(target, config)


@contextlib.contextmanager
def traced(options: Any, run_metadata: Any, graph: Graph) -> Iterator[None]:
    """Fills a RunMetadata. Its nodes are the kernels and host ops that ran, each of which may do several ops."""
    if run_metadata is not None:
        run_metadata.Clear()
        if options.output_partition_graphs:
            run_metadata.partition_graphs.append(graph.as_graph_def())
    if run_metadata is None or not options.trace_level or profiling.current is not None:
        yield
        return
    profile = profiling.current = profiling.Profile()
    try:
        yield
    finally:
        profiling.current = None
    stats, offset = run_metadata.step_stats.dev_stats.add(device=CPU_NAME), time.time() - time.perf_counter()
    for activity, began, seconds, thread in profile._events:
        start, length = round((began + offset) * 1e6), round(seconds * 1e6)
        stats.node_stats.add(
            node_name=activity.ops,
            timeline_label=f"{activity.ops} = {activity.ops}()",
            all_start_micros=start,
            op_end_rel_micros=length,
            all_end_rel_micros=length,
            thread_id=thread,
        )
