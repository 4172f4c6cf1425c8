"""Diagonals and bands of matrices, and the products that need no contraction."""

import math
from typing import Any, NamedTuple

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.errors import FailedPreconditionError, Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, conj, dimensions, integer, need_choice, need_rank, need_shape, op, zeros_like
from headrace.ops.matrices import extent, least, pad_tail, zero_of

_ALIGNMENTS = ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")


class Band(NamedTuple):
    """The diagonals from `low` to `high`, packed as rows from the highest down.

    `align` says at which end the shorter ones lie: first for those above the main diagonal, then for those below.
    """

    low: int
    high: int
    align: str

    @property
    def axes(self) -> tuple[int, ...]:
        """The packed form's axis of diagonals, which a single one does without."""
        return (self.high - self.low + 1,) if self.high > self.low else ()

    def packed_shape(self, shape: Any) -> Shape:
        *batch, rows, columns = shape
        for k in self.low, self.high:
            if (k < 0 and rows is not None and -k >= rows) or (k > 0 and columns is not None and k >= columns):
                raise Fault(f"a matrix of shape {(rows, columns)} has no diagonal {k}")
        if rows is None or columns is None:
            return (*batch, *self.axes, None)
        return (*batch, *self.axes, least(rows + min(self.high, 0), columns - max(self.low, 0)))

    def length(self, k: X, rows: Any, columns: Any) -> X:
        return a.minimum(a.minimum(k, 0) + rows, a.subtract(columns, a.maximum(k, 0)))

    def start(self, k: X, rows: Any, columns: Any, longest: Any) -> X:
        """Where each diagonal begins in its packed row."""
        above, below = (side == "RIGHT" for side in self.align.split("_"))
        gap = a.subtract(longest, self.length(k, rows, columns))
        return a.select(k > 0, gap * int(above), gap * int(below))


def _band(k: Any, align: str) -> Band:
    ends = k if type(k) is list else [k]
    if len(ends) not in (1, 2) or type(ends[0]) is list or ends[0] > ends[-1]:
        raise Fault(f"k must be one number, or a pair from low to high, but is {k}")
    need_choice(align, "align", *_ALIGNMENTS)
    return Band(int(ends[0]), int(ends[-1]), align)


def _is_unknown(k: Any) -> bool:
    return k is None or (type(k) is list and any(end is None for end in k))


def _unpack(packed: X, band: Band, shape: Any, elsewhere: X) -> X:
    *batch, rows, columns = shape
    longest = packed.shape[-1]
    i, j = a.expand(a.iota(rows), 1), a.iota(columns)
    k = j - i
    if band.axes:
        place = a.minimum(i, j) + band.start(k, rows, columns, longest) + (band.high - k) * longest
    else:  # each column holds one element at most
        place = a.expand(j - max(band.low, 0), 0)
    flat = a.reshape(packed, (*batch, math.prod(band.axes) * longest))
    return a.select((k >= band.low) & (k <= band.high), a.take(flat, place, len(batch)), elsewhere)


def _part_shape(x: X, k: Any = 0, padding: X = None, *, align: str = "LEFT_LEFT") -> Shape:
    need_rank(x, 2, "input", or_more=True)
    if padding is not None:
        need_rank(padding, 0, "padding_value")
    return None if _is_unknown(k) else _band(k, align).packed_shape(x.shape)


def _band_of(node: Any, position: int) -> tuple[X, str]:
    """The op's k, which is its input at `position` unless it is of the first version, and its alignment."""
    return node.inputs[position] if position < len(node.inputs) else 0, node.attrs.get("align", "LEFT_LEFT")


def _total(x: X) -> X:
    return raw.Sum(raw.Reshape(x, [-1]), 0)


def _part_gradient(node: Any, dy: X) -> Any:
    x, (k, align) = node.inputs[0], _band_of(node, 1)
    dx = raw.MatrixDiagV3(dy, k, extent(x, -2), extent(x, -1), zero_of(dy), align=align)
    return dx, None, lambda: _total(dy) - _total(dx)


@op(
    "MatrixDiagPartV3",
    "input: T, k: int32!, padding_value: T -> diagonal: T",
    _part_shape,
    _part_gradient,
    exact=True,
)
def _part(x: X, k: Any, padding: X, *, align: str = "RIGHT_LEFT") -> X:
    band, (*batch, rows, columns) = _band(k, align), x.shape
    longest = (band.packed_shape(x.shape) or ())[-1]
    flat = a.reshape(x, (*batch, rows * columns))
    if not band.axes:
        first = max(band.low, 0) + max(-band.low, 0) * columns
        return a.take(flat, a.iota(longest) * (columns + 1) + first, len(batch))
    k = band.high - a.expand(a.iota(band.axes[0]), 1)
    place = a.iota(longest) - band.start(k, rows, columns, longest)
    taken = a.take(flat, (place + a.maximum(-k, 0)) * columns + place + a.maximum(k, 0), len(batch))
    return a.select((place >= 0) & (place < band.length(k, rows, columns)), taken, padding)


def _diag_shape(
    packed: X, k: Any = 0, rows: Any = -1, columns: Any = -1, padding: X = None, *, align: str = "LEFT_LEFT"
) -> Shape:
    if padding is not None:
        need_rank(padding, 0, "padding_value")
    if packed.shape is None or _is_unknown(k):
        return None
    band, rows, columns = _band(k, align), integer(rows, "num_rows"), integer(columns, "num_cols")
    need_rank(packed, 1 + len(band.axes), "diagonal", or_more=True)
    batch, longest = packed.shape[: -1 - len(band.axes)], packed.shape[-1]
    need_shape(packed, (*batch, *band.axes, longest), "diagonal")
    if longest is None or rows is None or columns is None:
        return (*batch, *[None if size == -1 else size for size in (rows, columns)])
    fewest = longest - min(band.high, 0), longest + max(band.low, 0)
    if rows == -1 and columns == -1:
        rows = columns = max(fewest)
    rows, columns = (needed if size == -1 else size for size, needed in zip((rows, columns), fewest))
    if rows < fewest[0] or columns < fewest[1] or (rows != fewest[0] and columns != fewest[1]):
        raise Fault(f"diagonals {k} of a matrix of shape {(rows, columns)} do not have the length {longest}")
    return dimensions([*batch, rows, columns])


def _diag_gradient(node: Any, dy: X) -> Any:
    k, align = _band_of(node, 1)
    dx = raw.MatrixDiagPartV3(dy, k, zero_of(dy), align=align)
    return dx, None, None, None, lambda: _total(dy) - _total(dx)


_DIAG = "diagonal: T, k: int32!, num_rows: int32!, num_cols: int32!, padding_value: T -> output: T"


@op("MatrixDiagV3", _DIAG, _diag_shape, _diag_gradient, exact=True, partial=True)
def _diag(packed: X, k: Any, rows: Any, columns: Any, padding: X, *, align: str = "RIGHT_LEFT") -> X:
    return _unpack(packed, _band(k, align), _diag_shape(packed, k, rows, columns), padding)


def _set_shape(x: X, packed: X, k: Any = 0, *, align: str = "LEFT_LEFT") -> Shape:
    if x.shape is not None:
        need_shape(packed, _part_shape(x, k, align=align), "diagonal")
    return x.shape


def _set_gradient(node: Any, dy: X) -> Any:
    packed, (k, align) = node.inputs[1], _band_of(node, 2)
    return (
        lambda: raw.MatrixSetDiagV3(dy, zeros_like(packed), k, align=align),
        lambda: raw.MatrixDiagPartV3(dy, k, zero_of(dy), align=align),
    )


_SET = "input: T, diagonal: T, k: int32! -> output: T"


@op("MatrixSetDiagV3", _SET, _set_shape, _set_gradient, exact=True, partial=True)
def _set(x: X, packed: X, k: Any, *, align: str = "RIGHT_LEFT") -> X:
    return _unpack(packed, _band(k, align), x.shape, x)


# The earlier versions, which saved graphs hold.


def _zero(x: X) -> X:
    return a.constant(b"" if x.dtype == object else 0, x.dtype)


op("MatrixDiagV2", _DIAG, _diag_shape, _diag_gradient, exact=True)(lambda *args: _diag(*args, align="LEFT_LEFT"))
op("MatrixSetDiagV2", _SET, _set_shape, _set_gradient, exact=True)(lambda *args: _set(*args, align="LEFT_LEFT"))
op("MatrixDiagPartV2", "input: T, k: int32!, padding_value: T -> diagonal: T", _part_shape, _part_gradient, exact=True)(
    lambda *args: _part(*args, align="LEFT_LEFT")
)
op("MatrixDiag", "diagonal: T -> output: T", _diag_shape, _diag_gradient, exact=True)(
    lambda x: _diag(x, 0, -1, -1, _zero(x))
)
op("MatrixSetDiag", "input: T, diagonal: T -> output: T", _set_shape, _set_gradient, exact=True)(
    lambda x, diagonal: _set(x, diagonal, 0)
)
op("MatrixDiagPart", "input: T -> diagonal: T", _part_shape, _part_gradient, exact=True)(lambda x: _part(x, 0, None))

# Diagonals of tensors, whose first half of axes stands for rows.

_TENSOR_TYPES = dtypes.INEXACT | dtypes.INDICES


def _tensor_diag_shape(x: X) -> Shape:
    need_rank(x, 1, "diagonal", or_more=True)
    return dimensions([*x.shape, *x.shape])


@op("Diag", "diagonal: T -> output: T", _tensor_diag_shape, lambda node, dy: (raw.DiagPart(dy),), T=_TENSOR_TYPES)
def _tensor_diag(x: X) -> X:
    return a.reshape(_diag(a.reshape(x, (x.size,)), 0, -1, -1, _zero(x)), x.shape * 2)


def _tensor_part_shape(x: X) -> Shape:
    half, odd = divmod(len(x.shape), 2)
    if odd or not half or not shapes.compatible(x.shape[:half], x.shape[half:]):
        raise Fault(f"the two halves of the shape {x.shape} must be equal")
    return shapes.merge(x.shape[:half], x.shape[half:])


@op("DiagPart", "input: T -> diagonal: T", _tensor_part_shape, lambda node, dy: (raw.Diag(dy),), T=_TENSOR_TYPES)
def _tensor_part(x: X) -> X:
    half = x.shape[: x.ndim // 2]
    return a.reshape(_part(a.reshape(x, (math.prod(half),) * 2), 0, None), half)


# Products


def _cross_shape(x: X, y: X) -> Shape:
    need_rank(x, 1, "a", or_more=True)
    if shapes.differ(x.shape[-1], 3):
        raise Fault(f"the vectors must have 3 elements, but the shape is {x.shape}", running=FailedPreconditionError)
    return need_shape(y, (*x.shape[:-1], 3), "b")


def _cross_gradient(node: Any, dz: X) -> Any:
    return lambda: raw.Cross(node.inputs[1], dz), lambda: raw.Cross(dz, node.inputs[0])


@op("Cross", "a: T, b: T -> product: T", _cross_shape, _cross_gradient, T=dtypes.REALS, widen=True)
def _cross(x: X, y: X) -> X:
    def turned(vectors: X, by: int) -> X:
        return a.take(vectors, (a.iota(3) + by) % 3, x.ndim - 1)

    return turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1)


def _tridiagonal_shape(above: X, main: X, below: X, rhs: X) -> Shape:
    need_rank(rhs, 2, "rhs", or_more=True)
    for name, diagonal in ("superdiag", above), ("maindiag", main), ("subdiag", below):
        need_shape(diagonal, (*rhs.shape[:-2], 1, rhs.shape[-2]), name)
    return rhs.shape


def adjoint_diagonals(above: X, main: X, below: X) -> list[X]:
    """Those of a tridiagonal matrix's adjoint."""
    return [conj(x) for x in (pad_tail(below, [0, 1])[..., 1:], main, pad_tail(above, [1, 0])[..., :-1])]


def outer_diagonals(x: X, y: X) -> list[X]:
    """The three diagonals of `x` times the adjoint of `y`, each as a row."""
    padded = pad_tail(conj(y), [1, 1], [0, 0])
    return [raw.ExpandDims(raw.Sum(x * padded[..., start : start - 2 or None, :], -1), -2) for start in (2, 1, 0)]


def _tridiagonal_gradient(node: Any, dy: X) -> Any:
    *diagonals, rhs = node.inputs
    return *outer_diagonals(dy, rhs), lambda: raw.TridiagonalMatMul(*adjoint_diagonals(*diagonals), dy)


@op(
    "TridiagonalMatMul",
    "superdiag: T, maindiag: T, subdiag: T, rhs: T -> output: T",
    _tridiagonal_shape,
    _tridiagonal_gradient,
    T=dtypes.INEXACT - dtypes.HALVES,
)
def _tridiagonal_matmul(above: X, main: X, below: X, rhs: X) -> X:
    axis, size = rhs.ndim - 2, rhs.shape[-2]
    result = a.move_axis(main, -1, -2) * rhs
    if not size > 1:
        return result
    for diagonal, row in ((above, 0), (below, 1)):
        term = a.narrow(a.move_axis(diagonal, -1, -2), axis, row, size - 1) * a.narrow(rhs, axis, 1 - row, size - 1)
        result = result + a.pad(term, a.replaced((0,) * rhs.ndim, axis, row), rhs.shape)
    return result
