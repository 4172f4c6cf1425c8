"""tf.linalg: products, diagonals and norms."""

import string
from typing import Any

import numpy as np

from headrace.api import arithmetic, creation, indexing, reductions, shaping
from headrace.api.operators import same_type
from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops import matrices


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Any:
    """The product of two matrices, or of two batches of them."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("An operand can be transposed or adjointed, but not both")
    a, b = same_type(a, b)
    if output_type is not None:
        a, b = arithmetic.cast(a, output_type), arithmetic.cast(b, output_type)
    if a.ndim == b.ndim == 2:
        a, b = arithmetic.conj(a) if adjoint_a else a, arithmetic.conj(b) if adjoint_b else b
        return raw.MatMul(
            a, b, transpose_a=bool(transpose_a or adjoint_a), transpose_b=bool(transpose_b or adjoint_b), name=name
        )
    a, b = arithmetic.conj(a) if transpose_a else a, arithmetic.conj(b) if transpose_b else b
    return raw.BatchMatMulV2(
        a, b, adj_x=bool(transpose_a or adjoint_a), adj_y=bool(transpose_b or adjoint_b), name=name or "MatMul"
    )


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """The product of a matrix and a vector, or of batches of them."""
    return raw.Squeeze(matmul(a, raw.ExpandDims(b, -1), transpose_a, adjoint_a=adjoint_a), axis=[-1], name=name)


def matrix_transpose(a: Any, name: str = "matrix_transpose", conjugate: bool = False) -> Any:
    """Swaps the last two axes."""
    x = convert_to_tensor(a)
    rank = x.shape.with_rank_at_least(2).rank or raw.Rank(x)
    return shaping.transpose(x, shaping.concat([creation.range(rank - 2), [rank - 1, rank - 2]], 0), conjugate, name)


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Any:
    """Keeps this many diagonals below and above the main one; a negative number keeps all."""
    return raw.MatrixBandPart(input, num_lower, num_upper, name=name)


def adjoint(matrix: Any, name: str | None = None) -> Any:
    """The conjugate transpose of each matrix."""
    return matrix_transpose(matrix, name or "adjoint", conjugate=True)


def _padding(value: Any, x: Any) -> Any:
    return matrices.zero_of(x) if type(value) is int and value == 0 else value


def diag(
    diagonal: Any,
    name: str = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Any:
    """Matrices with these values on diagonal `k`, or on the band between a pair of diagonals."""
    x = convert_to_tensor(diagonal)
    return raw.MatrixDiagV3(x, k, num_rows, num_cols, _padding(padding_value, x), align=align, name=name)


def diag_part(
    input: Any, name: str = "diag_part", k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Any:
    """Diagonal `k` of each matrix, or the band between a pair of diagonals."""
    x = convert_to_tensor(input)
    return raw.MatrixDiagPartV3(x, k, _padding(padding_value, x), align=align, name=name)


def set_diag(input: Any, diagonal: Any, name: str = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT") -> Any:
    """The matrices with new values on diagonal `k`, or on the band between a pair of diagonals."""
    return raw.MatrixSetDiagV3(input, diagonal, k, align=align, name=name)


def tensor_diag(diagonal: Any, name: str | None = None) -> Any:
    """A tensor of twice the rank, which is zero except where the two halves of its index are equal."""
    return raw.Diag(diagonal, name=name)


def tensor_diag_part(input: Any, name: str | None = None) -> Any:
    """The elements at which the two halves of the index are equal."""
    return raw.DiagPart(input, name=name)


def trace(x: Any, name: str | None = None) -> Any:
    """The sum of each matrix's main diagonal."""
    return raw.Sum(diag_part(x), -1, name=name)


def cross(a: Any, b: Any, name: str | None = None) -> Any:
    """The cross products of vectors of three elements along the last axis."""
    return raw.Cross(a, b, name=name)


def _summed_axes_last(x: Any, axes: Any) -> tuple[Any, Any]:
    """`x` as a matrix with a column for each position along `axes`, and the sizes of the other axes."""
    shape, every = creation.shape(x), creation.range(creation.rank(x))
    summed = shaping.reshape(arithmetic.cast(axes, dtypes.int32), [-1]) % creation.rank(x)
    free = indexing.boolean_mask(every, reductions.reduce_all(raw.NotEqual(every[:, None], summed), 1))
    sizes = [raw.GatherV2(shape, group, 0) for group in (free, summed)]
    moved = shaping.transpose(x, shaping.concat([free, summed], 0))
    return shaping.reshape(moved, [raw.Prod(group, 0) for group in sizes]), sizes[0]


def _tensordot_at_run_time(a: Any, b: Any, axes: Any, name: str | None) -> Any:
    if not isinstance(axes, list | tuple) and convert_to_tensor(axes).ndim == 0:
        axes = creation.range(-axes, 0), creation.range(axes)
    (left, rows), (right, columns) = _summed_axes_last(a, axes[0]), _summed_axes_last(b, axes[1])
    return shaping.reshape(matmul(left, right, transpose_b=True), shaping.concat([rows, columns], 0), name)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
    """Sums products over pairs of axes: the last `axes` of `a` and the first of `b`, or two lists."""
    a, b = same_type(a, b)
    if a.ndim is None or b.ndim is None or any(constant_value(part) is None for part in nest.flatten(axes)):
        return _tensordot_at_run_time(a, b, axes, name)
    axes = [constant_value(side) for side in axes] if isinstance(axes, list | tuple) else constant_value(axes)
    if isinstance(axes, int | np.integer):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise ValueError(f"Cannot sum over {axes} axes of shapes {a.shape} and {b.shape}")
        axes = [range(a.ndim - axes, a.ndim), range(axes)]
    of_a, of_b = (np.atleast_1d(np.asarray(side, int)).tolist() for side in axes)
    if len(of_a) != len(of_b):
        raise ValueError(f"The axes {of_a} and {of_b} must be equally many")
    left, right = list(string.ascii_letters[: a.ndim]), list(string.ascii_letters[a.ndim : a.ndim + b.ndim])
    for i, j in zip(of_a, of_b):
        right[j] = left[i]
    result = [label for label in left + right if (label in left) != (label in right)]
    return raw.Einsum([a, b], equation=f"{''.join(left)},{''.join(right)}->{''.join(result)}", name=name)


def einsum(equation: str, *inputs: Any, **kwargs: Any) -> Any:
    """Sums products of tensors as an equation such as "ij,jk->ik" says."""
    name, _ = kwargs.pop("name", None), kwargs.pop("optimize", None)
    if kwargs:
        raise TypeError(f"einsum takes no argument {next(iter(kwargs))!r}")
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, operands = left.split(","), list(inputs)
    if len(terms) != len(operands):
        raise ValueError(f"The equation {equation!r} has {len(terms)} operands, but {len(operands)} were given")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        result = ("..." if "..." in left else "") + "".join(once)
    while len(terms) > 2:  # pair by pair, taking the pair with the smallest result first
        dims = [convert_to_tensor(x)._dims or () for x in operands]
        sizes = {
            label: size or 64 for term, shape in zip(terms, dims) for label, size in zip(term.split("...")[0], shape)
        }
        pairs = [(i, j) for j in range(len(terms)) for i in range(j)]
        i, j = min(
            pairs, key=lambda pair: np.prod([sizes.get(label, 1) for label in _kept(terms, pair, result)], dtype=float)
        )
        kept = _kept(terms, (i, j), result)
        operands.append(
            raw.Einsum([operands.pop(i), operands.pop(j - 1)], equation=f"{terms.pop(i)},{terms.pop(j - 1)}->{kept}")
        )
        terms.append(kept)
    return raw.Einsum(operands, equation=f"{','.join(terms)}->{result}", name=name)


def _kept(terms: list[str], pair: tuple[int, int], result: str) -> str:
    """The labels of a pair of terms that the other terms or the result still need."""
    both = terms[pair[0]] + terms[pair[1]]
    elsewhere = result + "".join(term for position, term in enumerate(terms) if position not in pair)
    needed = [label for label in dict.fromkeys(both) if label.isalpha() and label in elsewhere]
    return ("..." if "..." in both else "") + "".join(needed)


def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None) -> Any:
    """Scales to length 1 along `axis`."""
    x = convert_to_tensor(x)
    squares = reductions.reduce_sum(arithmetic.real(x * arithmetic.conj(x)), dim if axis is None else axis, True)
    return raw.Mul(x, arithmetic.cast(raw.Rsqrt(raw.Maximum(squares, epsilon)), x.dtype), name=name)


def _spectral_norm(x: Any, axes: Any) -> Any:
    """The largest singular values over a pair of axes, which stay with size 1."""
    every = creation.range(creation.rank(x))
    pair = convert_to_tensor(axes) % creation.rank(x)
    places = creation.range(creation.rank(x) - 2)
    places += arithmetic.cast(places >= raw.Min(pair, 0), dtypes.int32)
    places += arithmetic.cast(places >= raw.Max(pair, 0), dtypes.int32)
    values = raw.Svd(shaping.transpose(x, shaping.concat([places, pair], 0)), compute_uv=False)[0]
    kept = raw.SelectV2(raw.Equal(every, pair[0]) | raw.Equal(every, pair[1]), 1, creation.shape(x))
    return shaping.reshape(raw.Max(arithmetic.real(values), -1), kept)


def norm(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None, name: str | None = None
) -> Any:
    """A vector norm over one axis or all, or a matrix norm over a pair."""
    x = convert_to_tensor(tensor)
    of_matrices = isinstance(axis, tuple | list) and len(axis) == 2
    allowed = (
        ord in ("euclidean", "fro", 1, 2, np.inf)
        if of_matrices
        else ord == "euclidean" or (not isinstance(ord, str) and ord > 0)
    )
    if not allowed:
        raise ValueError(f"ord={ord!r} is no {'matrix' if of_matrices else 'vector'} norm")
    if isinstance(axis, tuple | list) and (len(axis) > 2 or len(set(axis)) < len(axis)):
        raise ValueError(f"axis must be one axis or two different ones, not {axis}")
    sizes = arithmetic.abs(x)
    if of_matrices and ord == 2:
        result = reductions.reduce_sum(_spectral_norm(x, axis), axis, bool(keepdims))
    elif of_matrices and ord in (1, np.inf):
        result = reductions.reduce_max(reductions.reduce_sum(sizes, axis[ord != 1], True), axis, bool(keepdims))
    elif ord in (1, np.inf):
        result = (reductions.reduce_sum if ord == 1 else reductions.reduce_max)(sizes, axis, bool(keepdims))
    else:  # relative to the largest element, so that its powers neither overflow nor vanish
        scale = raw.StopGradient(reductions.reduce_max(sizes, axis, True))
        scale = raw.SelectV2((scale > 0) & raw.IsFinite(scale), scale, 1)
        relative = (sizes if x.dtype.is_complex or ord not in ("euclidean", "fro", 2) else x) / scale
        power = 2 if isinstance(ord, str) else ord
        total = reductions.reduce_sum(raw.Square(relative) if power == 2 else relative**power, axis, True)
        result = reductions.reduce_sum(
            (raw.Sqrt(total) if power == 2 else total ** (1 / power)) * scale, axis, bool(keepdims)
        )
    return arithmetic.cast(result, x.dtype, name)


def normalize(tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None) -> tuple[Any, Any]:
    """The tensor divided by its norm, and that norm."""
    x = convert_to_tensor(tensor)
    length = norm(x, ord, axis, keepdims=True)
    return raw.RealDiv(x, length, name=name), length
