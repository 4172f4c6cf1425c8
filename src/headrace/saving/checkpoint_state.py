"""The file named `checkpoint`, which lists a folder's checkpoints, and the manager that keeps it."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core import context
from headrace.formats import bundles, files, schemas

_STATE_FILE = "checkpoint"
_POLL_SECONDS = 1.0


def _write_state(folder: Any, state: Any, latest_filename: str | None) -> None:
    from google.protobuf import text_format

    files.write(files.join(folder, latest_filename or _STATE_FILE), text_format.MessageToBytes(state))


def record(folder: str, paths: list[str], latest_filename: str | None = None, **fields: Any) -> None:
    """Lists a folder's checkpoints, the latest last, by relative names so that the folder can move."""
    names = [
        os.path.basename(path) if os.path.dirname(path) == folder.rstrip("/") else _from_folder(folder, path)
        for path in paths
    ]
    state = schemas.CheckpointState(model_checkpoint_path=names[-1], all_model_checkpoint_paths=names, **fields)
    _write_state(folder, state, latest_filename)


def _from_folder(folder: str, path: str) -> str:
    return (
        path if os.path.isabs(path) or "://" in path or os.path.isabs(folder) else os.path.relpath(path, folder or ".")
    )


def generate_checkpoint_state_proto(
    save_dir: Any,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Any = None,
    all_model_checkpoint_timestamps: Any = None,
    last_preserved_timestamp: float | None = None,
) -> Any:
    """The CheckpointState that lists these checkpoints of a folder."""
    paths = list(all_model_checkpoint_paths or ())
    if paths[-1:] != [model_checkpoint_path]:
        paths.append(model_checkpoint_path)
    if all_model_checkpoint_timestamps and len(all_model_checkpoint_timestamps) != len(paths):
        raise ValueError(f"There are {len(all_model_checkpoint_timestamps)} timestamps for {len(paths)} checkpoints")
    names = [_from_folder(os.fsdecode(save_dir), os.fsdecode(path)) for path in paths]
    return schemas.CheckpointState(
        model_checkpoint_path=names[-1],
        all_model_checkpoint_paths=names,
        all_model_checkpoint_timestamps=all_model_checkpoint_timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )


def update_checkpoint_state(
    save_dir: Any,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Any = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Any = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    """Writes the file that lists a folder's checkpoints."""
    if model_checkpoint_path == files.join(save_dir, latest_filename or _STATE_FILE):
        raise RuntimeError(f"The checkpoint {model_checkpoint_path} has the name of the file that lists checkpoints")
    stamps = all_model_checkpoint_timestamps, last_preserved_timestamp
    state = generate_checkpoint_state_proto(save_dir, model_checkpoint_path, all_model_checkpoint_paths, *stamps)
    _write_state(save_dir, state, latest_filename)


def get_checkpoint_state(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
    """The folder's CheckpointState with usable paths, or None if it has none."""
    from google.protobuf import text_format

    path = files.join(checkpoint_dir, latest_filename or _STATE_FILE)
    if not files.exists(path):
        return None
    with bundles.parsing(path):
        state = text_format.Parse(files.read(path).decode("utf-8-sig"), schemas.CheckpointState())
    if not state.model_checkpoint_path:
        raise ValueError(f"{path} names no checkpoint")

    def located(name: str) -> str:
        return name if "://" in name else files.join(checkpoint_dir, name)

    state.model_checkpoint_path = located(state.model_checkpoint_path)
    state.all_model_checkpoint_paths[:] = list(map(located, state.all_model_checkpoint_paths))
    return state


def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    """Whether a checkpoint has this prefix."""
    return bundles.exists(os.fsdecode(checkpoint_prefix))


def latest_checkpoint(checkpoint_dir: Any, latest_filename: str | None = None) -> str | None:
    """The prefix of the folder's newest checkpoint, or None."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    return state.model_checkpoint_path if state and checkpoint_exists(state.model_checkpoint_path) else None


def checkpoints_iterator(
    checkpoint_dir: Any,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yields the newest checkpoint whenever there is another, until none comes for `timeout` seconds."""
    last, waiting_since = None, time.monotonic()
    while True:
        path, now = latest_checkpoint(checkpoint_dir), time.monotonic()
        if path is not None and path != last:
            yield path
            time.sleep(max(0, now + min_interval_secs - time.monotonic()))
            last, waiting_since = path, time.monotonic()
        elif timeout is None or now + _POLL_SECONDS <= waiting_since + timeout:
            time.sleep(_POLL_SECONDS)
        elif timeout_fn is None or timeout_fn():
            return
        else:
            waiting_since = now


def _number(value: Any) -> int:
    """A graph's variable or tensor is read in the default session."""
    return int(value.eval() if hasattr(value, "op") and not context.executing_eagerly() else value)


class CheckpointManager:
    """Saves numbered checkpoints in a folder and deletes the old ones."""

    checkpoint: Any = None
    directory: Any = None
    checkpoint_interval: int | None = None
    latest_checkpoint: str | None = None

    def __init__(
        self,
        checkpoint: Any,
        directory: Any,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"max_to_keep must be positive or None, not {max_to_keep}")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("checkpoint_interval needs a step_counter")
        self.checkpoint, self.directory, self.checkpoint_interval = checkpoint, directory, checkpoint_interval
        self._prefix, self._max_to_keep = files.join(directory, checkpoint_name), max_to_keep
        self._keep_hours, self._init_fn = keep_checkpoint_every_n_hours, init_fn
        self._step_counter, self._last_step = step_counter, last_checkpoint_step
        state, now = get_checkpoint_state(directory), time.time()
        self.latest_checkpoint = state and state.model_checkpoint_path
        self._preserved_at = min(state.last_preserved_timestamp, now) if state else now - 1
        listed = zip(state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps) if state else ()
        self._saved_at = {path: min(stamp, now) for path, stamp in listed if stamp > self._preserved_at}

    @property
    def checkpoints(self) -> list[str]:
        """The managed checkpoints, oldest first."""
        return list(self._saved_at)

    def _is_due(self, check_interval: bool) -> bool:
        if self.checkpoint_interval is None:
            return True
        step, last = _number(self._step_counter), self._last_step
        if last is not None and (step == last or (check_interval and step < last + self.checkpoint_interval)):
            return False
        self._last_step = step
        return True

    def _expired(self) -> Iterator[str]:
        """Stops managing the oldest checkpoints, and yields those that are not kept for good."""
        while self._max_to_keep and len(self._saved_at) > self._max_to_keep:
            path = next(iter(self._saved_at))
            stamp = self._saved_at.pop(path)
            if self._keep_hours and stamp - self._preserved_at >= self._keep_hours * 3600:
                self._preserved_at = stamp
            else:
                yield path

    def save(self, checkpoint_number: Any = None, check_interval: bool = True, options: Any = None) -> str | None:
        """Writes a checkpoint and gives its prefix, or None if the interval has not passed."""
        if not self._is_due(check_interval):
            return None
        with context.eager_mode():
            count = int(self.checkpoint.save_counter.assign_add(1))
        path = self.checkpoint.write(
            f"{self._prefix}-{count if checkpoint_number is None else _number(checkpoint_number)}", options
        )
        self._saved_at.pop(path, None)
        self._saved_at[path], self.latest_checkpoint = time.time(), path
        expired = list(self._expired())
        record(
            os.fsdecode(self.directory),
            self.checkpoints,
            all_model_checkpoint_timestamps=self._saved_at.values(),
            last_preserved_timestamp=self._preserved_at,
        )
        for old in expired:
            # The list of a copied folder may still name the original's files, which are not ours to delete.
            if os.path.realpath(os.path.dirname(old)) == os.path.realpath(os.path.dirname(path)):
                bundles.remove(old)
        return path

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and gives its prefix. If there is none, calls `init_fn`."""
        if self.latest_checkpoint is not None:
            self.checkpoint.restore(self.latest_checkpoint)
            if self.checkpoint_interval is not None:
                self._last_step = _number(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint

    def sync(self) -> None:
        """Waits for saves, which have all finished when they return."""
        self.checkpoint.sync()
