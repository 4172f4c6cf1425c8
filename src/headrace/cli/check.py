"""`headrace check`: lists the TensorFlow names that a program uses and headrace lacks."""

import argparse
import ast
import functools
import importlib
import sys
import types
from collections import defaultdict
from pathlib import Path
from typing import Any

from headrace.cli import sources
from headrace.cli.uses import UseFinder
from headrace.compat import absent, namespace

_PLACES_SHOWN = 3
_MISSING: Any = object()


def _member(owner: Any, name: str) -> Any:
    try:
        found = getattr(owner, name, _MISSING)
    except ImportError:  # the name is there, and says what to install when it is used
        return None
    if found is _MISSING and getattr(owner, "__name__", "").startswith(("keras.", "tf_keras.")):
        try:
            return importlib.import_module(f"{owner.__name__}.{name}")
        except ImportError:
            pass
    return found


@functools.cache
def _resolve(path: str) -> tuple[str, Any]:
    """The longest start of a path that goes through modules and classes, and its value."""
    first, *rest = path.split(".")
    value: Any = namespace.claim()
    for name in rest:
        if not isinstance(value, types.ModuleType | type) or absent.is_absent(value):
            break
        first, value = f"{first}.{name}", _member(value, name)
    return first, value


def _names_in(module: str) -> list[str]:
    return [name for name in dir(_resolve(module)[1]) if not name.startswith("_")]


def _lack(path: str) -> str | None:
    """What to say about a name, if it will not work."""
    start, value = _resolve(path)
    if absent.is_absent(value):
        return f"{_short(start)} ({value.__doc__})"
    if value is not _MISSING:
        return None
    old = path.replace(namespace.ROOT, f"{namespace.ROOT}.compat.v1", 1)
    if ".compat." not in path and _resolve(old)[1] is not _MISSING:
        return f"{_short(path)} (not in TensorFlow 2 either; use {_short(old)})"
    return f"{_short(path)} (not in Keras)" if ".keras." in start and ".python." not in start else _short(path)


def _short(path: str) -> str:
    return "tf" + path.removeprefix(namespace.ROOT)


class _Report:
    def __init__(self) -> None:
        self.file_count = 0
        self.names: set[str] = set()
        self.lacking: dict[str, list[str]] = defaultdict(list)
        self.guarded: dict[str, list[str]] = defaultdict(list)
        self.unreadable: list[str] = []

    def read(self, file: Path) -> None:
        self.file_count += 1
        finder = UseFinder(_names_in)
        for place, tree in sources.parts_of(file):
            if not isinstance(tree, ast.AST):
                self.unreadable.append(f"{place} was not checked: {tree}")
                continue
            try:
                finder.visit(tree)
            except RecursionError:
                self.unreadable.append(f"{place} was not checked to its end: it is nested too deeply")
            for use in finder.uses:
                self.names.add(use.path)
                if lack := _lack(use.path):
                    (self.guarded if use.guarded else self.lacking)[lack].append(f"{place}:{use.line}")
            finder.uses.clear()

    def show(self) -> None:
        _show(self.lacking)
        if self.guarded:
            print("These are missing too, but the program tests for them or catches the error:")
            _show(self.guarded)
        for problem in self.unreadable:
            print(f"headrace check: {problem}", file=sys.stderr)
        used = f"{_count(len(self.names - {namespace.ROOT}), 'TensorFlow name')} in {_count(self.file_count, 'file')}"
        unread = f"; {len(self.unreadable)} could not be read" if self.unreadable else ""
        print(f"{used}: {len(self.lacking) or 'none'} missing{unread}")


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _show(found: dict[str, list[str]]) -> None:
    for name, repeated in sorted(found.items()):
        places = list(dict.fromkeys(repeated))
        more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
        print(f"{name}\n    {', '.join(places[:_PLACES_SHOWN])}{more}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a script, a notebook, or a folder of them")


def check(options: argparse.Namespace) -> None:
    """Exits with 1 if a name is missing, or else with 2 if something could not be read."""
    report = _Report()
    for path in options.paths:
        for file in sources.files_under(path):
            report.read(file)
    if not report.file_count:
        report.unreadable.append(f"{options.paths[0]} holds no script or notebook")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    report.show()
    if report.lacking:
        sys.exit(1)
    sys.exit(2 if report.unreadable else 0)
