"""Finds the scripts and notebooks under a path, and parses them without running them."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAX_SCRIPT_BYTES = 16 << 20
MAX_NOTEBOOK_BYTES = 512 << 20  # its outputs may hold pictures
_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
_PYTHON_MAGICS = "time|timeit|capture|prun|debug|python3?|writefile|file"
_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
_PYTHON_LINE_MAGIC = re.compile(
    r"(\s*+(?:[\w.,\s]++=\s*)?)%(?:time|timeit|prun)\s+(?:-[nrp]\s*\d+\s+|-[a-z]+\s+)*(\S.*)"
)
_HELP = re.compile(r"(\s*)\?{0,2}([\w.]+)\?{0,2}\s*")
_ESCAPE = re.compile(
    r"(\s*+(?:[\w.,\s]++=\s*)?)(?:[!%?]|(?:pip|conda|cd|ls|cat|mkdir|rm|cp|mv|run|env)\s)|(\s*+).*\?\s*$"
)


class Unreadable(Exception):
    """Why a file or a cell cannot be parsed."""


def files_under(path: Path) -> Iterator[Path]:
    """The path itself if it is a file, or else its scripts and notebooks, outside hidden folders and environments."""
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(folder, name)))
        wanted = [name for name in names if name.lower().endswith((".py", ".pyw", ".ipynb"))]
        yield from (Path(folder, name) for name in sorted(wanted) if not name.startswith("."))


def _is_skipped(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
    return folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS or is_environment


def parts_of(file: Path) -> Iterator[tuple[str, ast.AST | Unreadable]]:
    """A script's syntax, or that of each code cell, with the place to which its line numbers are added."""
    is_notebook = file.suffix.lower() == ".ipynb"
    try:
        content = _read(file, MAX_NOTEBOOK_BYTES if is_notebook else MAX_SCRIPT_BYTES)
        cells = _code_cells(content) if is_notebook else None
    except Unreadable as problem:
        yield str(file), problem
        return
    if cells is None:
        yield str(file), _parsed(content)
    for number, source in cells or ():
        yield f"{file}:cell {number}", _parsed_cell(source)


def _read(file: Path, limit: int) -> bytes:
    try:
        if file.exists() and not file.is_file():
            raise Unreadable("it is not an ordinary file")
        if file.stat().st_size > limit:
            raise Unreadable(f"it is larger than {limit >> 20} MB")
        content = file.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from None
    is_utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    return content.decode("utf-16", "replace").encode() if is_utf16 else content


def _code_cells(content: bytes) -> list[tuple[int, str]]:
    try:
        notebook = json.loads(content.decode("utf-8-sig", "replace"), strict=False)
        sheets = notebook.get("worksheets") or [notebook]  # format 3 has worksheets
        cells = [cell for sheet in sheets for cell in sheet["cells"]]
        return [
            (number, "".join(cell.get("source") or cell.get("input") or ""))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise Unreadable("it is not a Jupyter notebook") from None


def _syntax(source: str | bytes) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def _parsed(source: str | bytes) -> ast.AST | Unreadable:
    try:
        return _syntax(source)
    except SyntaxError as error:
        if isinstance(source, bytes):  # a comment or a string may be in an encoding that is not declared
            return _parsed(source.decode("utf-8-sig", "replace"))
        return Unreadable(f"line {error.lineno}: {error.msg}" if error.lineno else error.msg)
    except (ValueError, RecursionError, MemoryError):
        return Unreadable("it is nested too deeply, or is not text")


def _parsed_cell(source: str) -> ast.AST | Unreadable:
    """IPython's own syntax is replaced, but only on lines where Python's parser stops."""
    lines = re.split(r"\r\n?|\n", source)
    first = next((number for number, line in enumerate(lines) if line.strip()), 0)
    if magic := _CELL_MAGIC.match(lines[first]):
        lines = [""] * (first + 1) + (lines[first + 1 :] if re.fullmatch(_PYTHON_MAGICS, magic[1]) else [])
    elif indent := lines[first][: -len(lines[first].lstrip())]:
        lines = [line.removeprefix(indent) for line in lines]
    for _ in range(min(len(lines), 1000)):
        try:
            return _syntax("\n".join(lines))
        except SyntaxError as error:
            if not _replace_escape(lines, (error.lineno or 1) - 1):
                break
        except (ValueError, RecursionError, MemoryError):
            break
    return _parsed("\n".join(lines))


def _replace_escape(lines: list[str], stop: int) -> bool:
    """Makes Python of the magic, shell or help line at `stop`, or else of the first one. Says if there was one."""
    for at in [min(stop, len(lines) - 1), *range(len(lines))]:
        line = lines[at][:10_000]
        if found := _PYTHON_LINE_MAGIC.fullmatch(line) or ("?" in line and _HELP.fullmatch(line)):
            lines[at] = found[1] + found[2]
            return True
        if found := _ESCAPE.match(line):
            end = next((n for n in range(at, len(lines)) if not lines[n].endswith("\\")), len(lines) - 1)
            lines[at : end + 1] = [f"{found[1] or found[2] or ''}None"] + [""] * (end - at)
            return True
    return False
