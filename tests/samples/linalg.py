import numpy as np

from samples import HOST_OPS, Bad, Departs, Rough, ints, samples

_RANKS = {"": 1, "2D": 2, "3D": 3}
HOST_OPS.update(kind + suffix for kind in ("FFT", "IFFT", "RFFT", "IRFFT") for suffix in _RANKS)
HOST_OPS.update(
    """BandedTriangularSolve Cholesky Eig LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixLogarithm
    MatrixSolve MatrixSolveLs MatrixSquareRoot MatrixTriangularSolve Qr SelfAdjointEigV2 Svd TridiagonalSolve""".split()
)


def dominant(draw, *shape):
    """Well conditioned matrices."""
    return (draw(*shape, low=-0.5, high=0.5) + 3 * np.eye(*shape[-2:])).astype(draw.dtype)


def bands(draw):
    """For a matrix of 4 by 5: k, the shape of the packed diagonals, and the alignment where the op has one."""
    if draw.op_name[-2:] not in ("V2", "V3"):
        return [({}, (4,))]
    found = [(dict(k=np.int32(2)), (3,)), (dict(k=ints(-1, -1)), (3,)), (dict(k=ints(-2, 3)), (6, 4))]
    if draw.op_name.endswith("V3"):
        found += [(dict(k=ints(-3, 2), align="LEFT_RIGHT"), (6, 4)), (dict(k=ints(2, 3), align="RIGHT_RIGHT"), (2, 3))]
    return found


@samples("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(draw):
    for band, packed in bands(draw):
        sizes = band and dict(num_rows=np.int32(4), num_cols=np.int32(5), padding_value=draw())
        yield dict(diagonal=draw(2, *packed), **band, **sizes)
    if band:
        free = dict(num_rows=np.int32(-1), num_cols=np.int32(-1), padding_value=draw())
        yield dict(diagonal=draw(3), k=np.int32(-1), **free)
        yield Bad(diagonal=draw(3, 3), k=ints(0, 1), **free)
        yield Bad(diagonal=draw(2), k=np.int32(0), **sizes)


@samples("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(draw):
    for band, _ in bands(draw):
        yield dict(input=draw(2, 4, 5), **band, **band and dict(padding_value=draw()))
    if band:
        yield Bad(input=draw(2, 2), k=np.int32(2), padding_value=draw())


@samples("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(draw):
    for band, packed in bands(draw):
        yield dict(input=draw(2, 4, 5), diagonal=draw(2, *packed), **band)
    yield Bad(input=draw(4, 5), diagonal=draw(5), **band)


@samples("Diag")
def diag(draw):
    yield dict(diagonal=draw(2, 3))
    yield Bad(diagonal=draw())


@samples("DiagPart")
def diag_part(draw):
    yield dict(input=draw(2, 3, 2, 3))
    yield Bad(input=draw(2, 3))


@samples("Cross")
def cross(draw):
    yield dict(a=draw(4, 3), b=draw(4, 3))
    yield Bad(a=draw(3), b=draw(2, 3))


@samples("TridiagonalMatMul")
def tridiagonal_matmul(draw):
    for size in 1, 5:
        yield dict(rhs=draw(2, size, 3), **{name: draw(2, 1, size) for name in ("superdiag", "maindiag", "subdiag")})


@samples("TridiagonalSolve")
def tridiagonal_solve(draw):
    for size in 1, 5:
        diagonals = draw(2, 3, size, low=-1, high=1) + draw.array([[0], [4], [0]])
        yield dict(diagonals=diagonals, rhs=draw(2, size, 2), partial_pivoting=size == 5)
    yield Bad(diagonals=draw(2, 4), rhs=draw(4, 1))


@samples("MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", "MatrixSquareRoot", "MatrixLogarithm", "Lu")
def of_square_matrices(draw):
    yield dict(input=dominant(draw, 2, 3, 3))
    yield Bad(input=draw(2, 3))
    if draw.op_name == "MatrixInverse":
        yield dict(input=dominant(draw, 3, 3), adjoint=True)
    if draw.op_name in ("Lu", "LogMatrixDeterminant"):
        yield dict(input=dominant(draw, 2, 4, 4)[:, [2, 0, 3, 1]])
    if draw.op_name in ("Lu", "MatrixInverse"):
        yield Bad(input=draw.array([[1, 2], [2, 4]]))


@samples("Cholesky")
def cholesky(draw):
    x = dominant(draw, 2, 3, 3)
    yield Rough(input=x + x.conj().swapaxes(1, 2))  # its gradient is for inputs that stay symmetric
    yield Bad(input=draw(2, 3))


@samples("Qr")
def qr(draw):
    yield dict(input=dominant(draw, 2, 5, 3))
    yield dict(input=dominant(draw, 3, 5))
    yield dict(input=dominant(draw, 4, 3), full_matrices=True)
    yield Bad(input=draw(3))


@samples("Svd")
def svd(draw):
    yield Departs(input=draw(2, 4, 3))  # in the signs of the vectors
    yield Departs(input=draw(2, 3), compute_uv=False)  # the reference leaves u and v uninitialised
    yield Bad(input=draw(3))


@samples("SelfAdjointEigV2", "Eig")
def eigenvalues(draw):
    wide = {"Tout": "complex128" if draw.dtype.name in ("float64", "complex128") else "complex64"}
    options = wide if draw.op_name == "Eig" else {}
    if options and draw.dtype.itemsize == 2:
        return
    yield Departs(input=draw(2, 3, 3), **options)  # in the signs of the vectors
    yield Bad(input=draw(2, 3), **options)
    yield Bad(input=draw.array(np.full((2, 2), np.nan)), **options)


@samples("MatrixSolve")
def solve(draw):
    for adjoint in False, True:
        yield dict(matrix=dominant(draw, 2, 3, 3), rhs=draw(2, 3, 2), adjoint=adjoint)
    yield Bad(matrix=draw(3, 3), rhs=draw(2, 2))
    yield Bad(matrix=draw.array([[1, 2], [2, 4]]), rhs=draw(2, 2))


@samples("MatrixTriangularSolve", "BandedTriangularSolve")
def triangular_solve(draw):
    for lower, adjoint, batch in (True, False, 17), (True, True, 2), (False, False, 2), (False, True, 17):
        matrix = draw(batch, 2 + adjoint, 4, low=1, high=2) if "Banded" in draw.op_name else dominant(draw, batch, 4, 4)
        yield dict(matrix=matrix, rhs=draw(4, 2), lower=lower, adjoint=adjoint)
    yield Bad(matrix=draw(3, 3), rhs=draw(2, 2))


@samples("MatrixSolveLs")
def least_squares(draw):
    for rows, columns in (5, 3), (3, 5):
        system = dict(matrix=dominant(draw, 2, rows, columns), rhs=draw(2, rows, 2))
        if draw.dtype != np.float32:  # whose rounding would show in the regulariser's float64 gradient
            yield dict(**system, l2_regularizer=np.float64(0.5))
        yield dict(**system, l2_regularizer=np.float64(0.5), fast=False)


@samples(*(kind + suffix for kind in ("FFT", "IFFT") for suffix in _RANKS))
def complex_transform(draw):
    yield dict(input=draw(2, 3, 4, 5))
    yield Bad(input=draw())


@samples(*(kind + suffix for kind in ("RFFT", "IRFFT") for suffix in _RANKS))
def real_transform(draw):
    rank, double = _RANKS[draw.op_name.split("FFT")[1]], draw.dtype.name in ("float64", "complex128")
    result = {"Treal": f"float{32 << double}"} if draw.dtype.kind == "c" else {"Tcomplex": f"complex{64 << double}"}
    for last in 5, 6:
        yield dict(input=draw(2, 3, 4, 6), fft_length=ints(3, 4, last)[-rank:], **result)
    yield Bad(input=draw(2, 3, 4), fft_length=ints(2, 3, 9)[-rank:], **result)
