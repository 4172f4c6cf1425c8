"""Cloud Storage and S3 as file systems, over gcsfs and s3fs, which also retry failed requests.

An object store has no folders, no appending and no renaming, but each upload appears whole or not at all. As in
TensorFlow, an empty folder is an object whose name ends with a slash.
"""

import contextlib
import dataclasses
import errno
import functools
import io
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import IO, Any

SCHEMES = frozenset(("gs", "gcs", "s3", "s3a"))
BLOCK = 8 << 20  # bytes in one range request
NO_CREDENTIALS = -401  # in the place of an errno
_PARALLEL_REQUESTS = 16


def _as_os_error(error: Exception) -> OSError:
    """The libraries raise classes of their own, of aiohttp and of botocore."""
    kind, text = type(error).__name__, str(error)[:300]
    code = getattr(error, "code", None) if kind == "HttpError" else None
    if code == 401 or "Credentials" in kind:
        return OSError(NO_CREDENTIALS, text)
    if text.startswith("Forbidden"):
        return PermissionError(errno.EACCES, text)
    if isinstance(error, OSError) and type(error).__module__ == "builtins":
        return error
    return OSError(errno.EINVAL if isinstance(error, ValueError) else errno.EHOSTUNREACH, f"{kind}: {text}")


def _system(scheme: str) -> Any:
    """fsspec keeps one instance for each process. Listings are not cached, since other processes write too."""
    import fsspec

    is_emulated = scheme in ("gs", "gcs") and os.environ.get("STORAGE_EMULATOR_HOST")
    return fsspec.filesystem(scheme, use_listings_cache=False, **{"token": "anon"} if is_emulated else {})


def _for_each(work: Callable[[str], Any], names: Iterable[str]) -> None:
    with futures.ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        list(pool.map(work, names))


@dataclasses.dataclass(frozen=True)
class ObjectStore:
    """The methods of an fsspec file system that `files` uses. Names are never patterns, and failures are OSErrors."""

    scheme: str

    def __post_init__(self) -> None:
        _system(self.scheme)  # fails now if its package is missing

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        try:
            return getattr(_system(self.scheme), method)(*args, **options)
        except MemoryError:
            raise
        except Exception as error:
            raise _as_os_error(error) from None

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self._call, method)

    def _kind(self, name: str) -> str | None:
        try:
            return self.info(name.rstrip("/"))["type"]
        except FileNotFoundError:
            return None

    def exists(self, name: str) -> bool:
        return self._kind(name) is not None

    def isdir(self, name: str) -> bool:
        return self._kind(name) == "directory"

    def open(self, name: str, mode: str) -> IO[bytes]:
        return io.BufferedReader(_Download(self, name)) if mode == "rb" else Upload(self, name, mode == "ab")  # type: ignore[return-value]

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[IO[bytes]]:
        """A file that is uploaded only if the block ends without an exception."""
        with Upload(self, name, False) as upload:
            upload.held = True
            yield upload  # type: ignore[misc]
            upload.held = False

    def makedirs(self, name: str, exist_ok: bool = True) -> None:
        if (kind := self._kind(name)) == "file":
            raise FileExistsError(name)
        if kind is None and "/" not in name.strip("/"):
            raise FileNotFoundError(errno.ENOENT, "No such bucket")
        if kind is None:
            self.pipe_file(name.rstrip("/") + "/", b"")

    mkdir = makedirs

    def _objects(self, name: str) -> list[str]:
        """The object of this name, or those in the folder."""
        if self.info(name)["type"] != "directory":
            return [name]
        return [found for found in self.find(name) if found.startswith(name + "/")]

    def _delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("rm_file", name)

    def rm_file(self, name: str) -> None:
        if self.info(name)["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, "Is a folder")
        self._call("rm_file", name)

    def rm(self, name: str, recursive: bool = True) -> None:
        name = name.rstrip("/")
        _for_each(self._delete, {*self._objects(name), name + "/"})

    def mv(self, old: str, new: str, recursive: bool = True) -> None:
        """Deletes nothing until everything is copied."""
        old, new = old.rstrip("/"), new.rstrip("/")
        if new.startswith(old + "/"):
            raise OSError(errno.EINVAL, "A folder cannot be moved into itself")

        def copy(name: str) -> None:
            target = new + name.removeprefix(old)
            self.pipe_file(target, b"") if name.endswith("/") else self.cp_file(name, target)

        names = self._objects(old)
        if old != new:
            _for_each(copy, names)
            _for_each(self._delete, {*names, old + "/"})


def _version(info: dict[str, Any]) -> Any:
    return info["size"], info.get("generation"), info.get("ETag")


class _Download(io.RawIOBase):
    """Reads an object a block at a time. While the blocks are read in order, the next is fetched ahead."""

    _pool: Any = None

    def __init__(self, store: ObjectStore, name: str) -> None:
        info = store.info(name)
        if info["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, "Is a folder")
        self._fetch, self._size = functools.partial(_block, store, name, info), info["size"]
        self._position, self._number, self._data, self._process = 0, -2, memoryview(b""), os.getpid()
        self._ahead: futures.Future[bytes] | None = None

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start")
        self._position = position
        return position

    def _load(self, number: int) -> None:
        in_order = number == self._number + 1 and self._process == os.getpid()
        ahead, self._ahead = self._ahead, None
        self._data, self._number = memoryview(ahead.result() if ahead and in_order else self._fetch(number)), number
        if in_order and (number + 1) * BLOCK < self._size:
            self._pool = self._pool or futures.ThreadPoolExecutor(1, "headrace-download")
            self._ahead = self._pool.submit(self._fetch, number + 1)

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, BLOCK)
        if number != self._number:
            self._load(number)
        part = self._data[start : start + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        self._data, self._ahead, self._pool = memoryview(b""), None, None
        super().close()


def _block(store: ObjectStore, name: str, info: dict[str, Any], number: int) -> bytes:
    """One block of the object that `info` describes, never of one that has replaced it."""
    start, end = number * BLOCK, min((number + 1) * BLOCK, info["size"])
    data = store.cat_file(name, start=start, end=end)
    if len(data) != end - start or (info["size"] > BLOCK and _version(store.info(name)) != _version(info)):
        raise OSError(errno.ESTALE, "The object was replaced while it was read")
    return data


class Upload(io.BufferedIOBase):
    """Collects an object in a local temporary file. `flush` and `close` upload all of it, unless it is `held`."""

    held = _changed = False
    _spool: Any = None

    def __init__(self, store: ObjectStore, name: str, appends: bool) -> None:
        self._store, self._name, self._process = store, name, os.getpid()
        handle, self._path = tempfile.mkstemp(prefix="headrace-upload-")
        self._spool = open(handle, "wb")  # noqa: SIM115
        if appends and store.exists(name):
            with store.open(name, "rb") as old:
                shutil.copyfileobj(old, self._spool)
        self._changed = True
        _open_uploads().add(self)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._changed = True
        return self._spool.write(data)

    def tell(self) -> int:
        return self._spool.tell()

    def flush(self) -> None:
        if self._changed and not self.held and self._process == os.getpid():
            self._spool.flush()
            self._store.put_file(self._path, self._name)
            self._changed = False

    def close(self) -> None:
        if not self.closed and self._spool is not None:
            try:
                super().close()
            finally:
                self._spool.close()
                if self._process == os.getpid():
                    os.remove(self._path)


@functools.cache
def _open_uploads() -> weakref.WeakSet[Upload]:
    """These are flushed at exit. `atexit` would be too late: by then asyncio can no longer look up a host."""
    uploads: weakref.WeakSet[Upload] = weakref.WeakSet()

    def flush_all() -> None:
        for upload in list(uploads):
            if not upload.closed:
                upload.flush()

    threading._register_atexit(flush_all)  # type: ignore[attr-defined]
    return uploads
