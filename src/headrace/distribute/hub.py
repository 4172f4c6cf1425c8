"""Where the workers of a job meet. It tells MPI who is there (by PMI-1), and then watches for workers that are lost.

The chief runs this file as a process of its own, because starting MPI holds the chief's interpreter. So it imports
the standard library only. Every message is one short line of text.
"""

import collections
import contextlib
import hmac
import json
import secrets
import socket
import sys
import threading
import time
from typing import Any

LONGEST_LINE = 4096
BEATS_PER_LIMIT = 5
_GREETING_SECONDS, _LAST_WORDS_SECONDS = 10, 5


def proof(secret: str, challenge: str) -> str:
    """Shows that the sender has the cluster's spec and token, without sending either."""
    return hmac.new(secret.encode(), challenge.encode(), "sha256").hexdigest()


class Line:
    """A connection that carries lines. It reads no further than a line's end, so MPI can take it over."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, text: str) -> None:
        with contextlib.suppress(OSError):  # its reader notices
            self.socket.sendall(f"{text}\n".encode())

    def receive(self) -> list[str]:
        """The words of the next line. Raises OSError if there is none."""
        data = b""
        while not data.endswith(b"\n"):
            ahead = self.socket.recv(LONGEST_LINE, socket.MSG_PEEK)
            if not ahead or len(data) > LONGEST_LINE:
                raise ConnectionError("its connection closed")
            data += self.socket.recv(ahead.find(b"\n") + 1 or len(ahead))
        return data.decode(errors="replace").split()


class Hub:
    """Serves one job, from the arrival of its workers until the chief ends."""

    def __init__(self, size: int, secret: str, silence_limit: float, mapping: str) -> None:
        self._size, self._secret, self._limit = size, secret, silence_limit
        self._job = secrets.token_hex(16)  # MPI names its shared memory after it
        self._lock = threading.Lock()
        self._members: dict[int, Line] = {}
        self._started = self._failed = False
        self._reports: dict[int, tuple[int, bool]] = {}  # each worker's count of exchanges, and whether it is in one
        self._last_progress, self._last_heard = time.monotonic(), [0.0] * size
        self._values = collections.defaultdict(str, PMI_process_mapping=mapping)
        self._barrier = threading.Barrier(size)
        self._speakers: dict[int, threading.Thread] = {}

    def serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, ValueError, KeyError, threading.BrokenBarrierError):
            line, challenge = Line(connection), secrets.token_hex(16)
            connection.settimeout(_GREETING_SECONDS)
            line.send(f"headrace {challenge}")
            purpose, rank, answer = line.receive()
            if not hmac.compare_digest(answer.encode(), proof(self._secret, challenge).encode()):
                return line.send("refused")
            connection.settimeout(None)
            if 0 <= int(rank) < self._size:
                (self._speak_pmi if purpose == "pmi" else self._watch)(int(rank), line)

    def _tell_all(self, text: str) -> None:
        for line in self._members.values():
            line.send(text)

    def _watch(self, rank: int, line: Line) -> None:
        with self._lock:
            if self._started or rank in self._members:
                return line.send("taken")
            line.send("welcome")
            self._members[rank] = line
            self._announce()
        try:
            while True:
                count, waiting = map(int, line.receive())
                line.socket.settimeout(self._limit)
                self._heard(rank, count, bool(waiting))
        except OSError as error:
            with self._lock:
                del self._members[rank]
                if self._started:
                    self._fail("silent" if isinstance(error, TimeoutError) else "gone", [rank])
                else:
                    self._announce()

    def _announce(self) -> None:
        missing = [rank for rank in range(self._size) if rank not in self._members]
        self._started = not missing
        self._tell_all(f"missing {' '.join(map(str, missing[:8]))}" if missing else "start")

    def _fail(self, how: str, ranks: list[int]) -> None:
        if not self._failed:
            self._failed = True
            self._tell_all(f"{how} {' '.join(map(str, ranks[:8]))}")
            self._barrier.abort()

    def _heard(self, rank: int, count: int, waiting: bool) -> None:
        """Workers that all wait and get no further have lost each other, though they reach the hub."""
        with self._lock:
            self._members[rank].send("beat")
            if not waiting or self._reports.get(rank) != (count, waiting):
                self._last_progress = time.monotonic()
            self._reports[rank], self._last_heard[rank] = (count, waiting), time.monotonic()
            if min(self._last_heard) - self._last_progress > self._limit:  # one that is silent is reported as that
                least = min(self._reports.values())
                self._fail("split", sorted(rank for rank, report in self._reports.items() if report == least))

    def _speak_pmi(self, rank: int, line: Line) -> None:
        if self._speakers.setdefault(rank, threading.current_thread()) is not threading.current_thread():
            return line.send("taken")
        line.send("welcome")
        while True:
            line.send(self._answer(dict(word.partition("=")[::2] for word in line.receive())))

    def _answer(self, request: dict[str, str]) -> str:
        match request["cmd"]:
            case "put":
                self._values[request["key"]] = request["value"]
                return "cmd=put_result rc=0 msg=success"
            case "get":
                value = self._values[request["key"]]
                return f"cmd=get_result rc=0 msg=success value={value}" if value else "cmd=get_result rc=-1 msg=absent"
            case "barrier_in":
                self._barrier.wait()
                return "cmd=barrier_out"
        return {
            "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
            "get_maxes": "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
            "get_appnum": "cmd=appnum appnum=0",
            "get_my_kvsname": f"cmd=my_kvsname kvsname={self._job}",
            "get_universe_size": f"cmd=universe_size size={self._size}",
            "finalize": "cmd=finalize_ack",
        }[request["cmd"]]

    def run(self, listener: socket.socket) -> None:
        """Returns soon after the chief has closed this process's input, as it does by ending."""

        def accept() -> None:
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=self.serve, args=listener.accept()[:1], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        sys.stdin.read()
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)  # which frees the port for a job that starts again
        deadline = time.monotonic() + _LAST_WORDS_SECONDS
        for speaker in list(self._speakers.values()):
            speaker.join(max(0, deadline - time.monotonic()))


if __name__ == "__main__":
    _settings: Any = json.loads(sys.stdin.readline())
    Hub(**_settings).run(socket.socket(fileno=int(sys.argv[1])))
