"""The functions of tf.io that read, write and find files."""

import os
from typing import Any

from headrace.api.variables import Variable
from headrace.core import nest
from headrace.core.registry import raw


def as_paths(paths: Any) -> Any:
    """The same structure, with path objects as text."""
    return nest.map_structure(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path, paths)


def read_file(filename: Any, name: str | None = None) -> Any:
    """A file's bytes, as a scalar string."""
    return raw.ReadFile(as_paths(filename), name=name)


def write_file(filename: Any, contents: Any, name: str | None = None) -> Any:
    """Replaces a file atomically, making its folder if need be."""
    return raw.WriteFile(as_paths(filename), contents, name=name)


def matching_files(pattern: Any, name: str | None = None) -> Any:
    """The sorted paths that match one or more patterns."""
    return raw.MatchingFiles(as_paths(pattern), name=name)


def match_filenames_once(pattern: Any, name: str | None = None) -> Any:
    """A variable that holds the paths that match now."""
    return Variable(matching_files(pattern), trainable=False, validate_shape=False, name=name or "matching_filenames")
