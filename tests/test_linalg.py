"""tf.linalg against NumPy and SciPy in double precision."""

import functools

import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf
from numpy.testing import assert_allclose
from op_checks import check_gradients

L = tf.linalg
close = functools.partial(assert_allclose, rtol=1e-8, atol=1e-9)


@pytest.fixture(params=["float64", "complex128"])
def draw(request):
    rng = np.random.default_rng(0)
    return lambda *shape: (
        rng.standard_normal(shape) + (request.param == "complex128" and 1j * rng.standard_normal(shape))
    )


def real(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def adjoint(x):
    return np.conj(x).swapaxes(-1, -2)


def definite(x):
    return x @ adjoint(x) + np.eye(x.shape[-1])


def test_bands_by_hand():
    x = np.arange(1, 13).reshape(3, 4)
    band = [[0, 3, 8], [2, 7, 12], [1, 6, 11], [5, 10, 0]]
    assert L.diag_part(x, k=(-1, 2)).numpy().tolist() == band
    assert L.diag_part(x, k=(-1, 2), align="LEFT_RIGHT", padding_value=-1).numpy()[[0, 3]].tolist() == [
        [3, 8, -1],
        [-1, 5, 10],
    ]
    close(L.diag(band, k=(-1, 2), num_rows=3, num_cols=4), np.triu(np.tril(x, 2), -1))
    close(L.set_diag(x, [0, 0], k=-1), x - np.eye(3, 4, -1) * x)
    close(L.diag([1, 2], k=-2), np.diag([1, 2], -2))
    close(L.tensor_diag_part(L.tensor_diag(x)), x)
    assert L.trace(x) == 18
    assert L.diag_part(L.diag(["a", "b"]), k=1).numpy().tolist() == [b""]


def test_products_and_norms():
    x, y = real(2, 4, 3), real(2, 4, 3)[::-1]
    close(L.cross(x, y), np.cross(x, y))
    close(tf.norm(x, 2, (2, 0)), np.linalg.norm(x, 2, (2, 0)))
    close(L.normalize(x, axis=1)[0], x / np.linalg.norm(x, axis=1, keepdims=True))
    anywhere = tf.function(tf.tensordot, [tf.TensorSpec(None, tf.float64)] * 2 + [tf.TensorSpec([], tf.int32)])
    close(anywhere(x, y[0], 2), np.tensordot(x, y[0], 2))


@pytest.mark.parametrize("shape", [(4, 2), (2, 4), (3, 4, 2), (3, 2, 4), (40, 33), (0, 3, 3), (3, 0)])
@pytest.mark.parametrize("full", [False, True])
def test_qr_and_svd_multiply_back(draw, shape, full):
    x, count = draw(*shape), min(shape[-2:])
    q, r = (part.numpy() for part in L.qr(x, full))
    s, u, v = (part.numpy() for part in L.svd(x, full))
    close(q @ np.triu(r), x)
    close((u[..., :count] * s[..., None, :]) @ adjoint(v[..., :count]), x)
    close(L.svd(x, compute_uv=False), np.linalg.svdvals(x))
    for basis in q, u, v:
        close(adjoint(basis) @ basis - np.eye(basis.shape[-1]), 0)


def test_eigenvalues(draw):
    x = draw(2, 4, 4)
    for function, matrix in (L.eig, x), (L.eigh, definite(x)):
        e, v = (part.numpy() for part in function(matrix))
        close(matrix @ v, v * e[:, None])
    close(np.prod(L.eigvals(x), -1), np.linalg.det(x))
    close(L.eigvalsh(np.tril(definite(x))), np.linalg.eigvalsh(definite(x)))


@pytest.mark.parametrize("select, limits", [("a", None), ("i", (1, 3)), ("v", (0.0, 9.0))])
def test_tridiagonal_eigenvalues(select, limits):
    values, vectors = scipy.linalg.eigh_tridiagonal(real(6), real(5), select=select, select_range=limits)
    found = L.eigh_tridiagonal(real(6), real(5), False, select, limits)
    close(found[0], values)
    close(abs(found[1]), abs(vectors))


def test_determinants_inverses_and_functions(draw):
    x = draw(2, 4, 4)
    positive = definite(x)
    close(L.det(x), np.linalg.det(x))
    close(L.slogdet(x), np.linalg.slogdet(x))
    close(L.logdet(positive), np.linalg.slogdet(positive)[1])
    close(L.inv(x, adjoint=True) @ adjoint(x) - np.eye(4), 0)
    close(L.expm(x * [[[0.01]], [[5]]]), scipy.linalg.expm(x * [[[0.01]], [[5]]]))
    close(L.sqrtm(positive @ positive), positive)
    close(L.expm(L.logm(x.astype(complex))), x)


def test_rank_and_pseudo_inverse():
    x = real(3, 5, 2) @ real(3, 2, 4)
    assert L.matrix_rank(x).numpy().tolist() == [2, 2, 2]
    close(L.pinv(x), np.linalg.pinv(x, 1e-10))


@pytest.mark.parametrize("batch, size", [((), 4), ((3, 7), 3), ((2,), 40)])
def test_solvers(draw, batch, size):
    x, rhs = draw(*batch, size, size) + 4 * np.eye(size), draw(*batch, size, 2)
    factors, three = L.lu(x), np.triu(np.tril(x, 1), -1)
    close(L.lu_reconstruct(*factors), x)
    close(L.lu_matrix_inverse(*factors), np.linalg.inv(x))
    close(L.tridiagonal_matmul(x, rhs, "matrix"), three @ rhs)
    for matrix, solution in [
        (adjoint(x), L.solve(x, rhs, adjoint=True)),
        (x, L.lu_solve(*factors, rhs)),
        (np.tril(x), L.triangular_solve(x, rhs)),
        (adjoint(np.triu(x)), L.triangular_solve(x, rhs, lower=False, adjoint=True)),
        (definite(x), L.cholesky_solve(L.cholesky(definite(x)), rhs)),
        (three, L.tridiagonal_solve([np.diagonal(x, k, -2, -1) for k in (1, 0, -1)], rhs, "sequence")),
        (np.triu(three), L.banded_triangular_solve(L.diag_part(x, k=(0, 1), align="LEFT_RIGHT"), rhs, lower=False)),
    ]:
        close(matrix @ solution.numpy(), rhs)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_least_squares(draw, shape):
    x, rhs = draw(*shape), draw(shape[0], 2)
    for fast in True, False:
        close(L.lstsq(x, rhs, fast=fast), np.linalg.lstsq(x, rhs)[0])
    close(L.lstsq(x, rhs, 0.3), np.linalg.solve(adjoint(x) @ x + 0.3 * np.eye(shape[1]), adjoint(x) @ rhs))


def test_one_bad_matrix_does_not_spoil_its_batch():
    good, rhs = np.eye(3) * 4, np.ones((3, 3, 1))
    batch = np.stack([good, 0 * good, good + np.nan])
    results = L.cholesky(batch), L.tridiagonal_solve(batch, rhs, "matrix"), L.svd(batch)[0], L.expm(batch)
    for result, first in zip(results, (2, 0.25, 4, np.exp(4))):
        close(result.numpy()[0].flat[0], first)
        assert np.isnan(result.numpy()[2].flat[0])
    assert np.isnan(results[0][1, 0, 0]) and np.isnan(results[1][1]).all()
    assert np.isfinite(L.tridiagonal_solve(np.ones((2, 2)), rhs[0, :2], "matrix", perturb_singular=True)).all()


def _singular_vectors(x, full=False):
    s, u, v = L.svd(x, full)
    return s, abs(u), abs(v), L.matmul(u[:, : s.shape[0]], v[:, : s.shape[0]], adjoint_b=True)


_DIFFERENTIATED = {
    "cholesky": (lambda x: [L.cholesky(L.matmul(x, x, adjoint_b=True))], (3, 5)),
    "qr": (L.qr, (2, 4)),
    "full qr": (lambda x: [L.qr(x, True).r], (5, 2)),
    "tall svd": (_singular_vectors, (4, 2)),
    "wide svd": (lambda x: _singular_vectors(x, True), (2, 3)),
    "singular values": (lambda x: [L.svd(x, compute_uv=False)], (3, 3)),
    "eigh": (lambda x: [abs(part) for part in L.eigh(x)] + [L.eigvalsh(x)], (3, 3)),
    "eig": (lambda x: [abs(part) for part in L.eig(x)] + [abs(L.eigvals(x))], (3, 3)),
    "determinants": (lambda x: [L.det(x), *L.slogdet(x)], (3, 3)),
    "lu": (lambda x: [L.lu(x).lu], (3, 3)),
    "expm": (lambda x: [L.expm(3 * x)], (3, 3)),
    "logm": (lambda x: [L.logm(tf.cast(x, tf.complex128) + 4 * np.eye(3))], (3, 3)),
    "lstsq": (lambda x: [L.lstsq(x[:, :2], x[:, 2:]), L.lstsq(x[:2], x[2:], fast=False)], (4, 4)),
    "tridiagonal": (lambda x: [L.tridiagonal_solve(x, x[:, :2] ** 2, "matrix")], (4, 4)),
}


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("name", _DIFFERENTIATED)
def test_gradients(name, is_complex):
    function, shape = _DIFFERENTIATED[name]

    def on_parts(parts):
        results = function(tf.complex(parts[0], parts[1]) if is_complex else parts[0])
        return [part(y) for y in results for part in (tf.math.real, tf.math.imag)]

    check_gradients(on_parts, [tf.constant(real(2, *shape))], order=1)


def operators(draw):
    """Each class, beside its matrix."""
    x, vector, small, u, v = draw(4, 4), draw(4), draw(2, 2), draw(4, 2), draw(4, 2)
    full, block, dtype = L.LinearOperatorFullMatrix(x), L.LinearOperatorFullMatrix(small), x.dtype
    pair, row = L.LinearOperatorDiag(vector[:2]), np.r_[vector[0], draw(3)]
    nested = np.block([[scipy.linalg.circulant(vector.reshape(2, 2)[i ^ j]) for j in (0, 1)] for i in (0, 1)])
    return [
        (full, x),
        (L.LinearOperatorFullMatrix(definite(x), None, True, True), definite(x)),
        (L.LinearOperatorLowerTriangular(x), np.tril(x)),
        (L.LinearOperatorDiag(vector), np.diag(vector)),
        (L.LinearOperatorIdentity(4, [2], dtype), np.stack([np.eye(4)] * 2)),
        (L.LinearOperatorScaledIdentity(4, vector[:2]), vector[:2, None, None] * np.eye(4)),
        (
            L.LinearOperatorHouseholder(vector),
            np.eye(4) - 2 * np.outer(vector, vector.conj()) / np.vdot(vector, vector),
        ),
        (L.LinearOperatorPermutation([1, 2, 3, 0], dtype), np.eye(4)[[1, 2, 3, 0]]),
        (L.LinearOperatorTridiag(x, "matrix"), np.triu(np.tril(x, 1), -1)),
        (L.LinearOperatorToeplitz(vector, row), scipy.linalg.toeplitz(vector, row)),
        (L.LinearOperatorCirculant(np.fft.fft(vector), dtype), scipy.linalg.circulant(vector)),
        (L.LinearOperatorCirculant2D(np.fft.fft2(vector.reshape(2, 2)), dtype), nested),
        (L.LinearOperatorCirculant3D(np.fft.fftn(vector.reshape(2, 1, 2)), dtype), nested),
        (L.LinearOperatorAdjoint(full), adjoint(x)),
        (L.LinearOperatorInversion(full), np.linalg.inv(x)),
        (L.LinearOperatorComposition([full, L.LinearOperatorDiag(vector)]), x * vector),
        (L.LinearOperatorKronecker([block, pair]), np.kron(small, np.diag(vector[:2]))),
        (L.LinearOperatorLowRankUpdate(full, u, vector[:2], v), x + (u * vector[:2]) @ adjoint(v)),
        (L.LinearOperatorBlockDiag([block, pair]), scipy.linalg.block_diag(small, np.diag(vector[:2]))),
        (L.LinearOperatorBlockLowerTriangular([[block], [block, block]]), np.kron(np.tri(2), small)),
    ]


def test_operators_act_as_their_matrices(draw):
    x = draw(3, 1, 4, 2)
    for operator, matrix in operators(draw):
        pairs = {
            "to_dense": matrix,
            "diag_part": np.diagonal(matrix, 0, -2, -1),
            "trace": np.trace(matrix, 0, -2, -1),
            "determinant": np.linalg.det(matrix),
            "log_abs_determinant": np.linalg.slogdet(matrix)[1],
            "cond": np.linalg.cond(matrix),
            "shape_tensor": matrix.shape,
        }
        for method, expected in pairs.items():
            close(getattr(operator, method)(), expected, err_msg=f"{operator.name}.{method}")
        for flag, acting in (False, matrix), (True, adjoint(matrix)):
            close(operator.matmul(x, flag), acting @ x, err_msg=operator.name)
            close(operator.solve(adjoint(x), flag, True), np.linalg.solve(acting, x), err_msg=operator.name)
        close((operator @ operator.H @ operator.inverse()).to_dense(), matrix @ adjoint(matrix) @ np.linalg.inv(matrix))


def test_operators_pass_through_functions_with_unknown_sizes():
    def blurred(spec):
        if isinstance(spec, tf.TensorSpec):
            return tf.TensorSpec([None] * spec.shape.rank, spec.dtype)
        kind, specs, fixed = spec._serialize()
        return type(spec)(kind, tf.nest.map_structure(blurred, specs), fixed)

    x = real(4, 4)
    for operator, matrix in operators(real):
        use = tf.function(
            lambda op: (op.solve(x), op.to_dense(), op.determinant(), op.H),
            [blurred(operator._type_spec)],
            autograph=False,
        )
        *tensors, returned = use(operator)
        expected = np.linalg.solve(matrix, x), matrix, np.linalg.det(matrix), adjoint(matrix)
        for got, want in zip([*tensors, returned.to_dense()], expected):
            close(got, want, err_msg=operator.name)


def test_slicing_an_operator_slices_its_batch():
    scale = L.LinearOperatorScaledIdentity(4, real(3, 2))
    for operator, matrix in operators(real):
        sliced = L.LinearOperatorComposition([scale, operator])[1:, None, 0]
        close(sliced.to_dense(), (real(3, 2)[..., None, None] * matrix)[1:, None, 0], err_msg=operator.name)


def test_oblong_operators():
    a, b, x = real(2, 3), real(3, 1), real(3, 2)
    blocks = [L.LinearOperatorFullMatrix(a), L.LinearOperatorFullMatrix(b)]
    close(L.LinearOperatorKronecker(blocks).matmul(x), np.kron(a, b) @ x)
    close(L.LinearOperatorBlockDiag(blocks, is_square=False).to_dense(), scipy.linalg.block_diag(a, b))
    close(
        L.LinearOperatorZeros(2, 3, [4], tf.float64, is_self_adjoint=False, is_square=False).matmul(x),
        np.zeros((4, 2, 2)),
    )
    with pytest.raises(NotImplementedError, match="square"):
        blocks[0].solve(x)
    with pytest.raises(ValueError, match="is_square"):
        L.LinearOperatorFullMatrix(a, is_non_singular=True)


def test_an_operator_follows_its_variables():
    scales = tf.Variable([1.0, 2.0])
    operator = L.LinearOperatorKronecker([L.LinearOperatorDiag(scales), L.LinearOperatorIdentity(2)])
    scales.assign([2.0, 4.0])
    for log_determinant in L.LinearOperator.log_abs_determinant, tf.function(lambda op: op.log_abs_determinant()):
        with tf.GradientTape() as tape:
            y = log_determinant(operator)
        close(tape.gradient(y, operator.trainable_variables), [[1, 0.5]])


def test_a_subclass_needs_only_a_shape_and_a_product():
    matrix = definite(real(5, 5))

    class Own(L.LinearOperator):
        def _shape(self):
            return tf.TensorShape([5, 5])

        def _matmul(self, x, adjoint=False, adjoint_arg=False):
            return tf.matmul(matrix, x, adjoint_b=adjoint_arg)

    operator = Own(tf.float64, is_self_adjoint=True, is_positive_definite=True)
    close(operator.cholesky().to_dense(), np.linalg.cholesky(matrix))
    close(operator.eigvals(), np.linalg.eigvalsh(matrix))
    close(L.experimental.conjugate_gradient(operator, real(5), tol=1e-12).x, np.linalg.solve(matrix, real(5)))
    operator.assert_positive_definite()
    with pytest.raises(tf.errors.InvalidArgumentError, match="singular"):
        L.LinearOperatorFullMatrix(tf.ones([2, 2])).assert_non_singular()
