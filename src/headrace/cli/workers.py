"""`headrace run --workers N`: starts the workers of a MultiWorkerMirroredStrategy on this machine."""

import json
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from headrace.distribute.cluster import TOKEN_VARIABLE, free_addresses
from headrace.runtime import numa

MOST_WORKERS = 1024
_SECONDS_TO_REPORT, _SECONDS_TO_STOP = 5, 5


def _wait(workers: Sequence[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and None in [worker.poll() for worker in workers]:
        time.sleep(0.02)


def _first_failure(workers: Sequence[subprocess.Popen[bytes]]) -> int:
    """Waits until all have ended well, or one has not. Gives an exit status."""
    while True:
        codes = [worker.poll() for worker in workers]
        for index, code in enumerate(codes):
            if code:
                how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
                print(f"headrace: worker {index} {how}", file=sys.stderr)
                return code if code > 0 else 128 - code
        if None not in codes:
            return 0
        time.sleep(0.02)


def run(count: int, command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Gives each worker its TF_CONFIG and its own cores. When one fails, the others are stopped."""
    cluster = {"worker": free_addresses(count)}
    workers: list[subprocess.Popen[bytes]] = []
    shared = {TOKEN_VARIABLE: secrets.token_hex(16), **environment}

    def forward(number: int, frame: object) -> None:
        for worker in workers:
            worker.send_signal(number)

    signal.signal(signal.SIGTERM, forward)
    try:
        for index, cpus in enumerate(numa.shares(numa.nodes(), count)):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            with numa.confined(cpus):
                stdin = subprocess.DEVNULL if index else None
                workers.append(subprocess.Popen(command, stdin=stdin, env=shared | {"TF_CONFIG": config}))
        return _first_failure(workers)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        _wait(workers, _SECONDS_TO_REPORT)
        forward(signal.SIGTERM, None)
        _wait(workers, _SECONDS_TO_STOP)
        for worker in workers:
            worker.kill()


def main(arguments: Sequence[str], environment: Mapping[str, str]) -> int | str:
    """`arguments` begin with --workers. Gives an exit status, or what is wrong with them."""
    words = [*arguments[0].split("=", 1)[1:], *arguments[1:]]
    if len(words) < 2 or not words[0].isdecimal() or not 1 <= int(words[0]) <= MOST_WORKERS:
        return f"headrace: --workers takes a number from 1 to {MOST_WORKERS}, and then the program"
    return run(int(words[0]), [sys.executable, *words[1:]], environment)
