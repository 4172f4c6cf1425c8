"""Paths and files: local ones through `os`, and every other scheme through fsspec."""

import contextlib
import errno
import fnmatch
import os
import posixpath
import re
import shutil
import stat as modes
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from headrace.core import errors
from headrace.formats import object_stores
from headrace.formats.object_stores import ObjectStore

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.]*)://")
_WILDCARD = re.compile(r"[*?\[\\]")
_ERRORS: dict[Any, Any] = {
    **dict.fromkeys([errno.EINVAL, errno.ENAMETOOLONG], errors.InvalidArgumentError),
    **dict.fromkeys([errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.EFBIG], errors.ResourceExhaustedError),
    **dict.fromkeys([errno.ENOTEMPTY, errno.EBUSY], errors.FailedPreconditionError),
    errno.EROFS: errors.PermissionDeniedError,
    errno.EHOSTUNREACH: errors.UnavailableError,
    errno.ESTALE: errors.AbortedError,
    object_stores.NO_CREDENTIALS: errors.UnauthenticatedError,
    FileNotFoundError: errors.NotFoundError,
    FileExistsError: errors.AlreadyExistsError,
    PermissionError: errors.PermissionDeniedError,
    IsADirectoryError: errors.FailedPreconditionError,
    NotADirectoryError: errors.FailedPreconditionError,
}


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


def failure(path: Any, error: OSError) -> Exception:
    """TensorFlow's error for one of the system's, naming `path`."""
    kind = _ERRORS.get(type(error)) or _ERRORS.get(error.errno, errors.UnknownError)
    reason = error.strerror or ("No such file or folder" if type(error) is FileNotFoundError else repr(error))
    return kind(None, None, f"{os.fsdecode(path)}: {reason}")


@contextlib.contextmanager
def reported(path: Any) -> Iterator[None]:
    """Turns the system's errors into TensorFlow's, naming `path`."""
    try:
        yield
    except OSError as error:
        raise failure(path, error) from None


def _locate(path: Any) -> tuple[Any, str]:
    """The fsspec file system of a path, or None for a local one, and the path there."""
    text = os.fsdecode(path)
    if "\0" in text:
        raise errors.InvalidArgumentError(None, None, f"The path {text[:80]!r} holds a zero byte")
    scheme = _SCHEME.match(text)
    if scheme is None or scheme[1] == "file":
        return None, text.removeprefix("file://")
    import fsspec

    try:
        if scheme[1] in object_stores.SCHEMES:
            return ObjectStore(scheme[1]), re.sub("//+", "/", text[scheme.end() :])
        return fsspec.url_to_fs("memory" + text[3:] if scheme[1] == "ram" else text)
    except (ImportError, ValueError) as error:
        fix = 'pip install "headrace[cloud]"' if scheme[1] in object_stores.SCHEMES else None
        message = errors.describe(f"No file system serves {text}: {error}", None, fix)
        raise errors.UnimplementedError(None, None, message) from None


def is_in_object_store(path: Any) -> bool:
    """Whether each flush of this file uploads all of it."""
    return isinstance(_locate(path)[0], ObjectStore)


def _split(path: str) -> tuple[str, str]:
    """A path's folder, which keeps a scheme whole, and its last name."""
    scheme = _SCHEME.match(path)
    folder, name = posixpath.split(path[scheme.end() :]) if scheme else os.path.split(path)
    return scheme[0] + folder if scheme else folder, name


def open_file(path: Any, mode: str = "rb") -> IO[bytes]:
    """A buffered binary file."""
    system, name = _locate(path)
    with reported(path):
        return system.open(name, mode) if system else open(name, mode)


def read(path: Any) -> bytes:
    """All the bytes of a file."""
    system, name = _locate(path)
    try:  # `reported` takes half as long as reading a small file
        if system:
            return bytes(system.cat_file(name))
        with open(name, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise failure(path, error) from None


@contextlib.contextmanager
def replacing(path: Any) -> Iterator[IO[bytes]]:
    """A file to write that takes the place of `path` only once it is whole. Makes its folder."""
    system, name = _locate(path)
    if isinstance(system, ObjectStore):
        with reported(path), system.replacing(name) as file:
            yield file
        return
    if system is None and os.path.exists(name) and not os.path.isfile(name):  # a pipe or a device
        with reported(path), open_file(name, "wb") as file:
            yield file
        return
    target = os.fsdecode(path) if system else os.path.realpath(name)
    folder = _split(target)[0]
    partial = join(folder, f".partial-{os.urandom(8).hex()}")
    makedirs(folder)
    try:
        with reported(path):
            with open_file(partial, "wb") as file:
                yield file
            if system is None and os.path.exists(target):
                shutil.copymode(target, partial)
        rename(partial, target, overwrite=True)
    except BaseException:
        with contextlib.suppress(errors.OpError):
            remove(partial)
        raise


def write(path: Any, contents: bytes) -> None:
    """Replaces a file, atomically."""
    with replacing(path) as file:
        file.write(contents)


def exists(path: Any) -> bool:
    """Whether a file or folder has this path."""
    system, name = _locate(path)
    with reported(path):
        return bool((system or os.path).exists(name))


def isdir(path: Any) -> bool:
    """Whether the path names a folder."""
    system, name = _locate(path)
    with reported(path):
        return bool((system or os.path).isdir(name))


def join(path: Any, *paths: Any) -> str:
    """Joins parts of a path, with slashes where it has a scheme."""
    parts = [os.fsdecode(part) for part in (path, *paths)]
    return (posixpath if _SCHEME.match(parts[0]) else os.path).join(*parts)


def stat(path: Any) -> FileStatistics:
    """The size, time of last change and kind of a file."""
    system, name = _locate(path)
    with reported(path):
        if system is None:
            found = os.stat(name)
            return FileStatistics(found.st_size, found.st_mtime_ns, modes.S_ISDIR(found.st_mode))
        info = system.info(name)
        is_folder = info["type"] == "directory"
        return FileStatistics(info["size"], 0 if is_folder else int(system.modified(name).timestamp() * 1e9), is_folder)


def _entries(path: Any) -> dict[str, bool]:
    """The names in a folder, and whether each is a folder."""
    if not isdir(path):
        raise errors.NotFoundError(None, None, f"{os.fsdecode(path)}: No such folder")
    system, name = _locate(path)
    with reported(path):
        if system is None:
            with os.scandir(name) as found:
                return {entry.name: entry.is_dir() for entry in found}
        listed = {entry["name"].rstrip("/"): entry["type"] == "directory" for entry in system.ls(name, detail=True)}
        return {posixpath.basename(entry): kind for entry, kind in listed.items() if entry != name.rstrip("/")}


def listdir(path: Any) -> list[str]:
    """The names in a folder, in no particular order."""
    return list(_entries(path))


def walk(top: Any, topdown: bool = True, onerror: Callable[[Exception], Any] | None = None) -> Iterator[Any]:
    """Each folder under `top`, with the names of its folders and of its files."""
    top = os.fsdecode(top)
    try:
        entries = _entries(top)
    except errors.OpError as error:
        if onerror:
            onerror(error)
        return
    folders, others = ([name for name in entries if entries[name] == kind] for kind in (True, False))
    if topdown:
        yield top, folders, others
    for folder in folders:
        yield from walk(join(top, folder), topdown, onerror)
    if not topdown:
        yield top, folders, others


def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern, or any of a list of patterns. No wildcard crosses a slash."""
    if not isinstance(pattern, str | bytes | os.PathLike):
        return [path for each in pattern for path in glob(each)]
    pattern = os.fsdecode(pattern)
    if not _WILDCARD.search(pattern):
        return [pattern] if exists(pattern) else []
    head, last = _split(pattern.rstrip("/"))
    # A folder whose own name has brackets is meant literally, if there is one.
    folders = [head] if isdir(head or ".") else [path for path in glob(head) if isdir(path)]
    wanted = re.sub(r"\\(.)|\[\^", lambda found: f"[{found[1]}]" if found[1] else "[!", last)
    return [
        join(folder, name)
        for folder in folders
        for name in sorted(listdir(folder or "."))
        if name == last or fnmatch.fnmatchcase(name, wanted)
    ]


def mkdir(path: Any) -> None:
    """Makes a folder inside one that exists. It may be there already."""
    system, name = _locate(path)
    with reported(path), contextlib.suppress(FileExistsError):
        (system or os).mkdir(name)


def makedirs(path: Any) -> None:
    """Makes a folder and those above it. It may be there already."""
    system, name = _locate(path)
    with reported(path):
        try:
            (system or os).makedirs(name or ".", exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, "Not a folder") from None


def remove(path: Any) -> None:
    """Deletes a file."""
    system, name = _locate(path)
    with reported(path):
        (system.rm_file if system else os.remove)(name)


def rmtree(path: Any) -> None:
    """Deletes a file, or a folder with all that it holds."""
    system, name = _locate(path)
    with reported(path):
        if system:
            system.rm(name, recursive=True)
        else:
            _remove_local(name)


def _remove_local(name: str) -> None:
    # Not shutil.rmtree: Ctrl-C can make that close a descriptor twice, and with it another thread's file.
    if os.path.islink(name) or not os.path.isdir(name):
        return os.remove(name)
    for entry in os.listdir(name):
        _remove_local(os.path.join(name, entry))
    os.rmdir(name)


def _need_vacant(path: Any, overwrite: bool) -> None:
    if not overwrite and exists(path):
        raise errors.AlreadyExistsError(None, None, f"{os.fsdecode(path)} exists; pass overwrite=True to replace it")


def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Copies a file, also from one file system to another."""
    _need_vacant(dst, overwrite)
    with open_file(src) as source, replacing(dst) as target:
        while True:
            with reported(src):
                block = source.read(1 << 20)
            if not block:
                break
            target.write(block)


def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Moves a file or folder within one file system."""
    _need_vacant(dst, overwrite)
    (system, old), (other, new) = _locate(src), _locate(dst)
    if system != other:
        raise errors.UnimplementedError(None, None, f"Cannot rename {src} to {dst}, which is on another file system")
    with reported(src):
        if system:
            system.mv(old, new, recursive=system.isdir(old))
        else:
            os.replace(old, new)


def get_registered_schemes() -> list[str]:
    """The schemes that paths may have. Some need their fsspec package installed."""
    import fsspec

    return ["", "ram", *fsspec.available_protocols()]
