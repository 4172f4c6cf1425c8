"""Ops that read, write and find files."""

import numpy as np

from headrace.core.shapes import Shape
from headrace.formats import files
from headrace.ops.declare import X, need_shape, op


def _one_name(filename: X, *others: X) -> Shape:
    for x in others:
        need_shape(x, (), "contents")
    return need_shape(filename, (), "filename")


@op("ReadFile", "filename: string -> contents: string", _one_name, host=True, partial=True, stateful=True)
def _read(filename: X) -> X:
    return np.array(files.read(filename.item()), object)


@op("WriteFile", "filename: string, contents: string ->", _one_name, host=True, stateful=True, effects=True)
def _write(filename: X, contents: X) -> None:
    files.write(filename.item(), contents.item())


@op("MatchingFiles", "pattern: string -> filenames: string", lambda _: (None,), host=True, partial=True, stateful=True)
def _matching(pattern: X) -> X:
    return np.array(sorted(path.encode(errors="surrogateescape") for path in files.glob(pattern.flat)), object)
