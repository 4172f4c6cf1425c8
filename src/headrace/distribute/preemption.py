"""Saving a checkpoint, at one step on every worker, when the platform is about to stop one of them."""

import contextlib
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from headrace.api.variables import Variable
from headrace.core import context, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.distribute.options import ReduceOp
from headrace.distribute.strategy import get_strategy
from headrace.saving.checkpoint import Checkpoint
from headrace.saving.checkpoint_state import CheckpointManager

_RESTART_STATUS = 42
_COUNTER = "RUN_COUNT_KEY"
_WATCH_SECONDS = 1


@dataclass
class TerminationConfig:
    """How a warning is noticed (by default as SIGTERM), how long is left after it, and how to save and to exit."""

    termination_watcher_fn: Callable[[], bool] | None = None
    exit_fn: Callable[[], Any] | None = None
    grace_period: float | None = None
    save_fn: Callable[..., Any] | None = None


class PreemptionCheckpointHandler:
    """Restores the latest checkpoint. Once any worker is warned, all save after the same step, and then exit."""

    def __init__(
        self,
        cluster_resolver: Any,
        checkpoint_or_checkpoint_manager: Any,
        checkpoint_dir: Any = None,
        termination_config: TerminationConfig | None = None,
    ) -> None:
        self._manager, self._config = checkpoint_or_checkpoint_manager, termination_config or TerminationConfig()
        self._extended = get_strategy().extended
        if getattr(cluster_resolver, "task_type", None) and self._extended._is_default:
            raise ValueError("In a cluster, make the PreemptionCheckpointHandler in the strategy's scope")
        if isinstance(self._manager, Checkpoint):
            if not checkpoint_dir:
                raise ValueError("A Checkpoint needs a checkpoint_dir; or pass a CheckpointManager")
            self._manager = CheckpointManager(self._manager, checkpoint_dir, max_to_keep=1)
        with context.overridden(variable_creators=(), distribution=None):
            self._saved_calls = Variable(0, trainable=False, dtype=dtypes.int64)
        setattr(self._manager.checkpoint, _COUNTER, self._saved_calls)
        self._manager.restore_or_initialize()
        self._calls, self._saved_once = int(self._saved_calls), False
        self._warned_at: float | None = None
        if self._config.termination_watcher_fn is None:
            signal.signal(signal.SIGTERM, self._warn)
        else:
            threading.Thread(target=self._watch, name="preemption watcher", daemon=True).start()

    def _warn(self, *signal_arguments: Any) -> None:
        self._warned_at = self._warned_at or time.monotonic()

    def _watch(self) -> None:
        while not self._config.termination_watcher_fn():  # type: ignore[misc]
            time.sleep(_WATCH_SECONDS)
        self._warn()

    @property
    def total_run_calls(self) -> int:
        """How many calls of `run` have finished, counting those before the checkpoint."""
        return self._calls

    def run(self, distributed_train_function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls a training step, unless it is time to save and exit."""
        self._save_if_warned((), {})
        result = distributed_train_function(*args, **kwargs)
        self._calls += 1
        return result

    def save_checkpoint_if_preempted(self, *args: Any, **kwargs: Any) -> None:
        """For loops that do not use `run`: call it once in each step. The arguments go to the saving function."""
        self._save_if_warned(args, kwargs)
        self._calls += 1

    @contextlib.contextmanager
    def watch_preemption_scope(self) -> Iterator[None]:
        """Waits for the ops of its block, as every op here does before it returns."""
        yield

    def _save(self, args: Any, kwargs: Any) -> None:
        """Every worker reads its variables, since that may need the others. Only the chief keeps the result."""
        self._saved_calls.assign(self._calls)
        if self._config.save_fn is not None:
            self._config.save_fn(*args, **kwargs)
        elif self._extended.should_checkpoint:
            self._manager.save(*args, **kwargs)
        else:
            with tempfile.TemporaryDirectory() as folder:
                CheckpointManager(self._manager.checkpoint, folder, max_to_keep=1).save()

    def _save_if_warned(self, args: Any, kwargs: Any) -> None:
        """With a grace period it saves at once, trains on, and saves again before the time is up."""
        warned_at = self._warned_at
        is_late = warned_at is not None and time.monotonic() - warned_at >= 0.9 * (self._config.grace_period or 0)
        votes = convert_to_tensor([int(warned_at is not None), int(is_late)])
        warned, late = self._extended._reduced(ReduceOp.SUM, [votes])[0].numpy()
        if late or (warned and not self._saved_once):
            self._saved_once = True
            self._save(args, kwargs)
        if late:
            self._extended._reduced(ReduceOp.SUM, [votes])  # nobody leaves before the chief has saved
            (self._config.exit_fn or (lambda: sys.exit(_RESTART_STATUS)))()
