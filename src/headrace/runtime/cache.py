"""Compiled kernels on disk. Whatever goes wrong here only costs a compile."""

import contextlib
import hashlib
import os
from pathlib import Path

LIMIT_BYTES = 256 << 20
_PART_BYTES = 16 << 20  # trimmed at a time, so that no call waits long
_BLOCK = 4096  # the least that a file takes up
_DIGEST = hashlib.sha256().digest_size
_SUFFIX = ".kernel"


def default_folder() -> Path:
    chosen = os.environ.get("HEADRACE_CACHE_DIR")
    return (
        Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "headrace")
    )


class KernelCache:
    """One file for each kernel or list of steps: a checksum of its name and content, then the content."""

    def __init__(self, folder: Path, limit: int = LIMIT_BYTES) -> None:
        self.folder, self.limit = folder / "kernels", limit
        self._parts = max(1, limit // _PART_BYTES)
        # Bytes that may be written before the next look at the folder's size. It starts at a random
        # point of that cycle, so that many short processes look as often as one long one.
        self._room = int.from_bytes(os.urandom(8)) % (limit // self._parts // 8)
        self.usable = False
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self.usable = _is_private(self.folder.stat())

    def load(self, name: str) -> bytes | None:
        if self.usable:
            with contextlib.suppress(OSError), open(self.folder / (name + _SUFFIX), "rb") as file:
                # The open file is checked too, in case the folder was swapped for another user's.
                content = file.read() if _is_private(os.fstat(file.fileno())) else b""
                if content[:_DIGEST] == _checksum(name, content[_DIGEST:]):
                    return content[_DIGEST:]
        return None

    def save(self, name: str, code: bytes) -> None:
        if not self.usable:
            return
        with contextlib.suppress(OSError):
            self._room -= len(code) + _BLOCK
            if self._room < 0:
                self._trim()
            partial = self.folder / f"partial-{os.urandom(8).hex()}{_SUFFIX}"
            with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(_checksum(name, code) + code)
            os.replace(partial, self.folder / (name + _SUFFIX))

    def entries(self, part: int | None = None) -> list[tuple[float, int, Path]]:
        """When each kernel was last used, the room that it takes, and its file."""
        found = []
        for path in self.folder.glob("*" + _SUFFIX):
            with contextlib.suppress(OSError):
                if part is None or sum(path.name.encode()) % self._parts == part:
                    status = path.stat()
                    found.append((max(status.st_atime, status.st_mtime), status.st_size + _BLOCK, path))
        return found

    def _trim(self) -> None:
        entries = sorted(self.entries(os.urandom(1)[0] % self._parts), reverse=True)
        total = sum(size for _, size, _ in entries)
        while total > 0.75 * self.limit / self._parts:
            _, size, path = entries.pop()
            path.unlink(missing_ok=True)
            total -= size
        self._room = self.limit // self._parts // 8


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Cached code is run, so nobody else may have been able to write it."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
