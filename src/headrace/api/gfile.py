"""tf.io.gfile.GFile."""

import codecs
import os
from collections.abc import Callable
from typing import Any

from headrace.core import errors
from headrace.formats import files


class GFile:
    """A file on any file system, opened on first use. Text is UTF-8, and line ends are kept as they are."""

    def __init__(self, name: Any, mode: str = "r") -> None:
        self._access = mode.replace("b", "")
        if self._access not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.InvalidArgumentError(None, None, f"The mode must be r, w, a, r+, w+ or a+, not {mode!r}")
        self._name, self._mode = os.fspath(name), mode
        self._reader: Any = None
        self._writer: Any = None

    name = property(lambda self: self._name)
    mode = property(lambda self: self._mode)

    def _refuse(self, use: str) -> Exception:
        return errors.PermissionDeniedError(None, None, f"{self.name} has mode {self.mode!r}, so it cannot be {use}")

    def _reading(self, action: Callable[[Any], Any]) -> Any:
        if self._access in ("w", "a"):
            raise self._refuse("read")
        self.flush()
        self._reader = self._reader or files.open_file(self.name)
        with files.reported(self.name):
            return action(self._reader)

    def _decoded(self, data: bytes) -> Any:
        if "b" in self.mode:
            return data
        decoder = codecs.getincrementaldecoder("utf-8")()
        text = decoder.decode(data)
        while decoder.getstate()[0]:  # the read stopped inside a character
            byte = self._reader.read(1)
            text += decoder.decode(byte, final=not byte)
        return text

    def read(self, n: int = -1) -> Any:
        """The next `n` bytes, or all the rest."""
        return self._decoded(self._reading(lambda file: file.read(n)))

    def readline(self) -> Any:
        """The next line with its end, or nothing at the end of the file."""
        return self._decoded(self._reading(lambda file: file.readline()))

    def readlines(self) -> list[Any]:
        """The remaining lines."""
        return [self._decoded(line) for line in self._reading(lambda file: file.readlines())]

    def write(self, file_content: Any) -> None:
        """Appends text or bytes."""
        if self._access == "r":
            raise self._refuse("written")
        self._writer = self._writer or files.open_file(self.name, "ab" if "a" in self._access else "wb")
        with files.reported(self.name):
            self._writer.write(file_content.encode() if isinstance(file_content, str) else file_content)

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Moves the place of the next read."""
        if (offset is None) == (position is None):
            raise TypeError("seek takes one offset")
        self._reading(lambda file: file.seek(position if offset is None else offset, whence))

    def seekable(self) -> bool:
        """Whether `seek` can be used."""
        return True

    def tell(self) -> int:
        """The place of the next read, or of the next write in a file that cannot be read."""
        if self._access not in ("w", "a"):
            return self._reading(lambda file: file.tell())
        self.write(b"")
        return self._writer.tell()

    def size(self) -> int:
        """The file's length in bytes."""
        self.flush()
        return files.stat(self.name).length

    def flush(self) -> None:
        """Passes on what has been written so far."""
        if self._writer is not None:
            with files.reported(self.name):
                self._writer.flush()

    def close(self) -> None:
        """Finishes any writing, and releases the file."""
        opened, self._reader, self._writer = (self._reader, self._writer), None, None
        with files.reported(self.name):
            for file in filter(None, opened):
                file.close()

    def __enter__(self) -> "GFile":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def __iter__(self) -> "GFile":
        return self

    def __next__(self) -> Any:
        if not (line := self.readline()):
            raise StopIteration
        return line

    next = __next__
