"""tf.profiler.experimental: records what `headrace profile` does."""

import os
import socket
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from headrace.core import errors
from headrace.formats import files, schemas
from headrace.runtime import profiling

_logdir: str | None = None


class ProfilerOptions(NamedTuple):
    """The levels choose among Google's tracers. headrace has one, which always records kernels and host ops."""

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: int | None = None


def start(logdir: Any, options: ProfilerOptions | None = None) -> None:
    """Starts timing every kernel and host op."""
    global _logdir
    if profiling.current is not None:
        raise errors.AlreadyExistsError(None, None, "A profile is already being taken")
    _logdir, profiling.current = os.fsdecode(logdir), profiling.Profile()


def finish() -> tuple[profiling.Profile, str]:
    global _logdir
    profile, logdir = profiling.current, _logdir
    if profile is None or logdir is None:
        raise errors.UnavailableError(None, None, "No profile has been started")
    profiling.current = _logdir = None
    return profile, logdir


def new_run(logdir: Any) -> str:
    return files.join(logdir, "plugins", "profile", f"{time.strftime('%Y_%m_%d_%H_%M_%S')}_{time.time_ns() % 10**9:09}")


def xspace(profile: profiling.Profile) -> bytes:
    """The events in the format of TensorBoard's profiler, with a line for each thread."""
    space = schemas.XSpace(hostnames=[socket.gethostname()])
    plane, lines = space.planes.add(name="/host:CPU"), dict[int, Any]()
    numbers = {activity: number for number, activity in enumerate(list(profile.totals), 1)}
    for activity, number in numbers.items():
        plane.event_metadata[number].MergeFrom(schemas.XEventMetadata(id=number, name=activity.ops))
    events = list(profile._events)
    origin = min((began for _, began, _, _ in events), default=0)
    for activity, began, seconds, thread in events:
        if thread not in lines:
            lines[thread] = plane.lines.add(id=thread, name=f"thread {thread}")
        times = {"offset_ps": int((began - origin) * 1e12), "duration_ps": int(seconds * 1e12)}
        lines[thread].events.add(metadata_id=numbers.get(activity, 0), **times)
    return bytes(space.SerializeToString())


def stop(save: bool = True) -> None:
    """Writes an `.xplane.pb` for TensorBoard, `trace.json` for Perfetto and `kernels.txt` under `logdir/plugins`."""
    profile, logdir = finish()
    if save:
        folder = new_run(logdir)
        with tempfile.TemporaryDirectory() as local:  # the folder may be remote
            profile.write_trace(Path(local, "trace.json"))
            files.copy(Path(local, "trace.json"), files.join(folder, "trace.json"))
        files.write(files.join(folder, "kernels.txt"), f"{profile.table(len(profile.totals))}\n".encode())
        files.write(files.join(folder, f"{socket.gethostname()}.xplane.pb"), xspace(profile))


class Profile:
    """Takes a profile for the length of a `with` block."""

    def __init__(self, logdir: Any, options: ProfilerOptions | None = None) -> None:
        self._arguments = logdir, options

    def __enter__(self) -> None:
        start(*self._arguments)

    def __exit__(self, *exception: object) -> None:
        stop()


class Trace:
    """Shows a `with` block as a span of the trace. Keywords join its name."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._metadata = name, kwargs

    def set_metadata(self, **kwargs: Any) -> None:
        """Adds details to the event."""
        self._metadata |= kwargs

    def __enter__(self) -> "Trace":
        self._began = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        if profiling.current is not None:
            details = [f"{key}={value}" for key, value in self._metadata.items() if not key.startswith("_")]
            profiling.current.add(profiling.Activity(" ".join([self._name, *details])), self._began)
