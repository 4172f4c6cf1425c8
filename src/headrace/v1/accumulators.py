"""Accumulators of gradients, and the optimiser with which workers take their steps together."""

from typing import Any

from headrace.api import scopes
from headrace.api.arithmetic import cast
from headrace.api.queues import FIFOQueue, new_resource
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.hooks import SessionRunHook
from headrace.v1.optimizer_base import Optimizer
from headrace.v1.queue_runners import QueueRunner
from headrace.v1.variables import Variable, after, global_variables, report_uninitialized_variables


def _int64(x: Any) -> Any:
    return cast(convert_to_tensor(x, dtype_hint=dtypes.int64), dtypes.int64)


class ConditionalAccumulatorBase:
    """Adds up the gradients that were computed at its own step or a later one."""

    def __init__(self, dtype: Any, shape: Any, accumulator_ref: Any) -> None:
        self._dtype, self._shape, self._accumulator_ref = dtypes.as_dtype(dtype), TensorShape(shape), accumulator_ref

    def _open(self, op_name: str, dtype: Any, shape: Any, name: str, **attrs: Any) -> None:
        handle = new_resource(op_name, name, dtype=dtype, shape=TensorShape(shape), **attrs)
        ConditionalAccumulatorBase.__init__(self, dtype, shape, handle)

    accumulator_ref = property(lambda self: self._accumulator_ref)
    dtype = property(lambda self: self._dtype)
    name = property(lambda self: self._accumulator_ref.op.name.rpartition("/")[2])

    def num_accumulated(self, name: str | None = None) -> Any:
        """How many gradients it holds."""
        return raw.ResourceAccumulatorNumAccumulated(self._accumulator_ref, name=name)

    def set_global_step(self, new_global_step: Any, name: str | None = None) -> Any:
        """Sets the step before which gradients are dropped."""
        return raw.ResourceAccumulatorSetGlobalStep(self._accumulator_ref, _int64(new_global_step), name=name)


class ConditionalAccumulator(ConditionalAccumulatorBase):
    """An accumulator of dense gradients."""

    def __init__(
        self,
        dtype: Any,
        shape: Any = None,
        shared_name: str | None = None,
        name: str = "conditional_accumulator",
        reduction_type: str = "MEAN",
    ) -> None:
        attrs = {"shared_name": shared_name, "reduction_type": reduction_type}
        self._open("ResourceConditionalAccumulator", dtype, shape, name, **attrs)

    def apply_grad(self, grad: Any, local_step: Any = 0, name: str | None = None) -> Any:
        """Adds a gradient, unless its step has passed."""
        grad = convert_to_tensor(grad, self._dtype)
        grad.shape.assert_is_compatible_with(self._shape)
        return raw.ResourceAccumulatorApplyGradient(self._accumulator_ref, _int64(local_step), grad, name=name)

    def take_grad(self, num_required: Any, name: str | None = None) -> Any:
        """Waits for enough gradients, gives their mean or sum, and starts the next step."""
        total = raw.ResourceAccumulatorTakeGradient(self._accumulator_ref, num_required, dtype=self._dtype, name=name)
        total.set_shape(self._shape)
        return total


class SparseConditionalAccumulator(ConditionalAccumulatorBase):
    """An accumulator of gradients that name their rows."""

    def __init__(
        self,
        dtype: Any,
        shape: Any = None,
        shared_name: str | None = None,
        name: str = "sparse_conditional_accumulator",
        reduction_type: str = "MEAN",
    ) -> None:
        attrs = {"shared_name": shared_name, "reduction_type": reduction_type}
        self._open("SparseConditionalAccumulator", dtype, shape, name, **attrs)

    def apply_grad(
        self, grad_indices: Any, grad_values: Any, grad_shape: Any = None, local_step: Any = 0, name: str | None = None
    ) -> Any:
        """Adds a gradient, unless its step has passed."""
        rows, known = convert_to_tensor(grad_values, self._dtype), grad_shape is not None
        inputs = _int64(local_step), _int64(grad_indices), rows, _int64(grad_shape if known else [])
        return raw.SparseAccumulatorApplyGradient(self._accumulator_ref, *inputs, has_known_shape=known, name=name)

    def apply_indexed_slices_grad(self, grad: Any, local_step: Any = 0, name: str | None = None) -> Any:
        """`apply_grad` for IndexedSlices."""
        return self.apply_grad(grad.indices, grad.values, grad.dense_shape, local_step, name)

    def take_grad(self, num_required: Any, name: str | None = None) -> Any:
        """Waits for enough gradients, gives the indices, rows and shape of their mean or sum, and starts anew."""
        return raw.SparseAccumulatorTakeGradient(self._accumulator_ref, num_required, dtype=self._dtype, name=name)

    def take_indexed_slices_grad(self, num_required: Any, name: str | None = None) -> IndexedSlices:
        """`take_grad` as IndexedSlices."""
        indices, rows, shape = self.take_grad(num_required, name)
        return IndexedSlices(rows, indices, shape)


class SyncReplicasOptimizer(Optimizer):
    """Workers hand in gradients and wait for a token. A thread of the chief applies the mean and gives out tokens."""

    def __init__(
        self,
        opt: Any,
        replicas_to_aggregate: int,
        total_num_replicas: int | None = None,
        variable_averages: Any = None,
        variables_to_average: Any = None,
        use_locking: bool = False,
        name: str = "sync_replicas",
    ) -> None:
        super().__init__(use_locking, name)
        self._opt, self._required = opt, replicas_to_aggregate
        self._tokens_per_step = max(total_num_replicas or 0, replicas_to_aggregate)
        self._averages, self._averaged = variable_averages, variables_to_average
        self._runner: QueueRunner | None = None

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._opt.compute_gradients(*args, **kwargs)

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._opt.get_slot(*args, **kwargs)

    def get_slot_names(self) -> list[str]:
        return self._opt.get_slot_names()

    def variables(self) -> list[Any]:
        return self._opt.variables()

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> Any:  # type: ignore[override]
        """An operation that hands in this worker's gradients, and waits until it may go on."""
        pairs = [(gradient, variable) for gradient, variable in grads_and_vars if gradient is not None]
        if not pairs or global_step is None:
            raise ValueError("SyncReplicasOptimizer needs gradients and the global step")
        keys, self._global_step = [GraphKeys.LOCAL_VARIABLES], global_step
        step = Variable(0, False, keys, dtype=global_step.dtype, name="sync_rep_local_step")
        self.local_step_init_op = step.assign(global_step)
        self.ready_for_local_init_op = report_uninitialized_variables(global_variables())
        handed, means, starts = [], [], [self.local_step_init_op]
        with graphs.name_scope(name, self._name):
            for gradient, variable in pairs:
                sparse = isinstance(gradient, IndexedSlices)
                kind: Any = SparseConditionalAccumulator if sparse else ConditionalAccumulator
                total = kind(variable.dtype, variable.shape, f"{variable.name}/grad_accum")
                handed.append((total.apply_indexed_slices_grad if sparse else total.apply_grad)(gradient, step))
                means.append((total.take_indexed_slices_grad if sparse else total.take_grad)(self._required))
                starts.append(total.set_global_step(global_step))
            update = self._opt.apply_gradients(zip(means, [variable for _, variable in pairs]), global_step)
            self._tokens = FIFOQueue(-1, step.dtype, (), shared_name="sync_token_q", name="sync_token_q")
            with scopes.control_dependencies(handed):
                train = step.assign(self._tokens.dequeue())
            with scopes.control_dependencies([update]):
                release = self._give_tokens(self._tokens_per_step)
            if self._averages is not None:
                with scopes.control_dependencies([release]), graphs.name_scope(""):
                    release = self._averages.apply(self._averaged)
            self._runner, self.chief_init_op = QueueRunner(self._tokens, [release]), after(starts)
        return train

    def _give_tokens(self, count: int) -> Any:
        return self._tokens.enqueue_many([raw.Fill([count], self._global_step)])

    def get_chief_queue_runner(self) -> QueueRunner:
        """The runner of the thread that applies the gradients."""
        if self._runner is None:
            raise ValueError("Call apply_gradients or minimize first")
        return self._runner

    def get_init_tokens_op(self, num_tokens: int = -1) -> Any:
        """An operation that gives out the first tokens, which fewer workers than gradients per step need."""
        self.get_chief_queue_runner()
        return self._give_tokens(self._required if num_tokens == -1 else num_tokens)

    def make_session_run_hook(self, is_chief: bool, num_tokens: int = -1) -> SessionRunHook:
        """The hook that starts all this in a monitored session."""
        return _SyncHook(self, is_chief, num_tokens)


class _SyncHook(SessionRunHook):
    def __init__(self, optimizer: SyncReplicasOptimizer, is_chief: bool, num_tokens: int) -> None:
        self._optimizer, self._is_chief, self._num_tokens = optimizer, is_chief, num_tokens

    def begin(self) -> None:
        self._first_tokens = self._optimizer.get_init_tokens_op(self._num_tokens)

    def after_create_session(self, session: Any, coord: Any) -> None:
        if not self._is_chief:
            session.run(self._optimizer.local_step_init_op)
            return
        session.run([self._optimizer.chief_init_op, self._first_tokens])
        threads = self._optimizer.get_chief_queue_runner().create_threads(session, coord, daemon=True, start=True)
        coord._threads.difference_update(threads)  # one waits for gradients until the session closes
