"""Profiles a running process on request. The server listens on loopback alone, and writes no file."""

import concurrent.futures
import http.client
import http.server
import re
import threading
import time
import urllib.parse
from typing import Any

from headrace.api import profiler
from headrace.core import errors
from headrace.formats import files, schemas

_LONGEST_MS = 600_000


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        """Answers /trace/MILLISECONDS with an XSpace, and /monitor/MILLISECONDS with a table."""
        kind, _, duration = self.path[1:].partition("/")
        if kind not in ("trace", "monitor") or not duration.isdecimal() or int(duration) > _LONGEST_MS:
            return self.send_error(400)
        try:
            profiler.start("")
        except errors.AlreadyExistsError:
            return self.send_error(409, "A profile is already being taken")
        time.sleep(int(duration) / 1000)
        profile = profiler.finish()[0]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(profiler.xspace(profile) if kind == "trace" else profile.table().encode())
        return None

    def log_message(self, *_: Any) -> None:
        pass


def start(port: int) -> None:
    """Serves `client.trace` and `client.monitor` on this port until the process ends."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", port), _Handler)
    threading.Thread(target=server.serve_forever, name="profiler server", daemon=True).start()


def _ask(address: str, kind: str, duration_ms: int) -> bytes:
    if not 0 < duration_ms <= _LONGEST_MS:
        raise errors.InvalidArgumentError(None, None, f"duration_ms must be from 1 to {_LONGEST_MS}, not {duration_ms}")
    place = urllib.parse.urlsplit("//" + address.strip().removeprefix("grpc://")).netloc
    try:
        connection = http.client.HTTPConnection(place, timeout=duration_ms / 1000 + 60)
        try:
            connection.request("POST", f"/{kind}/{int(duration_ms)}")
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(response.reason)
            return response.read()
        finally:
            connection.close()
    except (OSError, http.client.HTTPException) as error:
        raise errors.UnavailableError(None, None, f"The profiler at {address} gave no profile: {error}") from None


def monitor(service_addr: str, duration_ms: int, level: int = 1) -> str:
    """A table of the kernels that the process ran in that time."""
    return _ask(service_addr, "monitor", duration_ms).decode()


def trace(
    service_addr: str,
    logdir: Any,
    duration_ms: int,
    worker_list: str = "",
    num_tracing_attempts: int = 3,
    options: profiler.ProfilerOptions | None = None,
) -> None:
    """Profiles each of the comma-separated addresses at the same time, and saves the traces under `logdir`."""

    def traced(address: str) -> bytes:
        for _ in range(max(num_tracing_attempts, 1)):
            if (space := _ask(address, "trace", duration_ms)) and schemas.XSpace.FromString(space).planes[0].lines:
                return space
        raise errors.UnavailableError(None, None, f"The process at {address} ran no kernel while it was profiled")

    time.sleep(((options and options.delay_ms) or 0) / 1000)
    addresses = service_addr.split(",")
    with concurrent.futures.ThreadPoolExecutor(len(addresses)) as pool:
        spaces = list(pool.map(traced, addresses))
    folder = profiler.new_run(logdir)
    for address, space in zip(addresses, spaces):
        files.write(files.join(folder, re.sub(r"[^\w.]+", "_", address.removeprefix("grpc://")) + ".xplane.pb"), space)
