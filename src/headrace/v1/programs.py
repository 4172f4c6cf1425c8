"""For scripts: flags, running `main`, and files beside the script."""

import os
import sys
from typing import Any

from absl import app as absl_app
from absl import flags as absl_flags

from headrace.v1.logs import callers_line

_OLD_KEYWORDS = {"flag_name": "name", "default_value": "default", "docstring": "help"}


class _ParsedOnUse:
    """absl's FLAGS, which parse the command line when one is first read."""

    def __getattr__(self, name: str) -> Any:
        if not absl_flags.FLAGS.is_parsed() and name in absl_flags.FLAGS:
            absl_flags.FLAGS(sys.argv, known_only=True)
        return getattr(absl_flags.FLAGS, name)


def _forwarded(method: str) -> Any:
    return lambda _, *args, **kwargs: getattr(absl_flags.FLAGS, method)(*args, **kwargs)


for _method in "call contains delattr dir getitem iter len setattr setitem str".split():
    setattr(_ParsedOnUse, f"__{_method}__", _forwarded(f"__{_method}__"))
FLAGS = _ParsedOnUse()


def __getattr__(name: str) -> Any:
    """The rest of absl.flags, whose DEFINE functions also take their oldest keywords."""
    found = getattr(absl_flags, name) if not name.startswith("__") else object.__getattribute__(FLAGS, name)
    if not name.startswith("DEFINE_"):
        return found

    def define(*args: Any, **kwargs: Any) -> Any:
        """Defines a flag as absl does, also from the older keywords."""
        return found(*args, **{_OLD_KEYWORDS.get(key, key): value for key, value in kwargs.items()})

    return define


absl_flags.disclaim_key_flags()  # so that --help lists each flag under the script that defines it


def run(main: Any = None, argv: Any = None) -> None:
    """Parses the flags that are defined, calls `main` with the other arguments, and exits with its result."""
    main = main or sys.modules["__main__"].main
    absl_app.run(main, argv, flags_parser=lambda given: absl_flags.FLAGS(given, known_only=True))


def _callers_folder() -> str:
    return os.path.dirname(callers_line()[0])


def get_data_files_path() -> str:
    """The folder of the caller's file."""
    return _callers_folder()


def get_path_to_datafile(path: str) -> str:
    """A path from the folder of the caller's file."""
    return os.path.join(_callers_folder(), path)


def get_root_dir_with_all_resources() -> str:
    """The `.runfiles` folder that holds the caller's file, as under Bazel, or else that file's folder."""
    folder = _callers_folder()
    root, marker, _ = f"{folder}{os.sep}".rpartition(f".runfiles{os.sep}")
    return root + marker[:-1] if marker else folder


def load_resource(path: str) -> bytes:
    """The contents of the file at a path from the folder of the caller's file."""
    with open(os.path.join(_callers_folder(), path), "rb") as file:
        return file.read()


def readahead_file_path(path: str, readahead: str = "128M") -> str:
    """The path itself, since the operating system reads ahead."""
    return path
