"""tf.linalg and tf.signal, with their gradients, eagerly and with unknown sizes."""

import numpy as np
import tensorflow as tf
from helpers import failure

L, S = tf.linalg, tf.signal


def normal(*shape, dtype=tf.float64, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return tf.cast(
        rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
        if dtype.is_complex
        else rng.standard_normal(shape),
        dtype,
    )


def definite(*shape, dtype=tf.float64):
    x = normal(*shape, dtype=dtype)
    return L.matmul(x, x, adjoint_b=True) + tf.eye(shape[-1], dtype=dtype)


def parts(value):
    """Complex results as pairs of real ones."""
    return tf.nest.map_structure(
        lambda x: tf.stack([tf.math.real(x), tf.math.imag(x)]) if x.dtype.is_complex else x, value
    )


def differentiated(function, *args):
    """The value and the gradients: eagerly, and in a function that does not know the first size."""

    def run(*xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = parts(function(*xs))
            loss = sum(tf.reduce_sum(tf.sin(part)) for part in tf.nest.flatten(y))
        return y, parts([tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, xs)])

    signature = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in args]
    return run(*args), tf.function(run, signature, autograph=False)(*args)


def program_diagonals():
    x, band = normal(2, 3, 4), normal(2, 3, 3)
    return [
        differentiated(lambda x: (L.trace(x), L.diag_part(x, k=(-1, 2), padding_value=9), L.adjoint(x)), x),
        differentiated(
            lambda b: (L.diag(b), L.diag(b, k=(-1, 1), align="LEFT_RIGHT"), L.diag(b, k=-2, num_cols=4)), band
        ),
        differentiated(lambda x, b: L.set_diag(x, b[:, 0], k=1), x, band),
        L.set_diag(x, band, k=(0, 2)),
        differentiated(L.cross, band, normal(2, 3, 3, seed=1)),
        L.tensor_diag_part(L.tensor_diag(x[0])),
        failure(lambda: L.diag_part(x, k=4)),
        failure(lambda: L.cross(x, x)),
    ]


def program_norms_and_tensordot():
    x = normal(2, 3, 4)
    anywhere = tf.function(tf.tensordot, [tf.TensorSpec(None, tf.float64)] * 2 + [tf.TensorSpec([2, None], tf.int32)])
    return [
        differentiated(lambda x: (tf.norm(x, 2, (2, 1)), tf.norm(x, 2, (0, -1), True), *L.normalize(x, 1, 1)), x),
        anywhere(x, normal(4, 5, 2), [[0, 2], [2, 0]]),
        tf.tensordot(x, x, [[tf.constant(1)], [1]]),
    ]


def program_decompositions():
    def svd(x):
        s, u, v = L.svd(x)
        return s, tf.abs(u), L.matmul(u, v, adjoint_b=True)

    def eigh(x):
        e, v = L.eigh(x)
        return e, tf.abs(v), L.eigvalsh(x)

    def eig(x):
        e, v = L.eig(x)
        return (
            tf.reduce_sum(e**3, -1),
            L.matmul(v * e[..., None, :], v, adjoint_b=True),
            tf.reduce_sum(L.eigvals(x), -1),
        )

    found = []
    for dtype in tf.float64, tf.complex128:
        square, positive = normal(2, 3, 3, dtype=dtype), definite(2, 3, 3, dtype=dtype)
        found += [differentiated(f, normal(2, *shape, dtype=dtype)) for f in (svd, L.qr) for shape in ((4, 2), (2, 4))]
        found += [differentiated(f, positive) for f in (L.cholesky, eigh, L.logdet)]
        found += [differentiated(f, square) for f in (eig, L.inv, L.expm)]
        found += [parts([L.det(square), *L.slogdet(square), L.sqrtm(positive)])]
    return [
        found,
        [differentiated(f, definite(2, 3, 3)) for f in (L.det, lambda x: L.slogdet(x)[1], L.sqrtm)],
        [differentiated(L.pinv, normal(2, 4, 3)), L.pinv(tf.ones([2, 3])), L.matrix_rank(tf.ones([2, 3, 3]))],
        [L.expm(normal(2, 3, 3, dtype=tf.float32) * [[[0.1]], [[4.0]]]), parts(L.logm(square))],
        L.eigh_tridiagonal(normal(5), normal(4)),
        L.eigh_tridiagonal(normal(5), normal(4), select="i", select_range=(1, 2)),
    ]


def program_solvers():
    found = []
    for dtype in tf.float64, tf.complex128:
        matrix, rhs = definite(2, 4, 4, dtype=dtype) + normal(4, 4, dtype=dtype) / 4, normal(2, 4, 3, dtype=dtype)
        solvers = [
            L.solve,
            lambda m, b: L.solve(m, b, adjoint=True),
            lambda m, b: L.triangular_solve(m, b[0], lower=False, adjoint=True),
            L.cholesky_solve,
            lambda m, b: L.banded_triangular_solve(L.diag_part(m, k=(-2, 0), align="LEFT_RIGHT"), b),
            lambda m, b: L.tridiagonal_matmul(m, b, "matrix"),
        ]
        found += [differentiated(solve, matrix, rhs) for solve in solvers]
        factors = L.lu(matrix[:, ::-1])
        found += parts([L.lu_solve(*factors, rhs[0]), L.lu_reconstruct(*factors), L.lu_matrix_inverse(*factors)])
        found += parts([L.lstsq(matrix[..., :2], rhs), L.lstsq(tf.ones_like(matrix), rhs, fast=False)])
    matrix, rhs = definite(2, 4, 4), normal(2, 4, 3)
    return [
        found,
        L.lu(matrix[:, ::-1]),
        differentiated(lambda m, b: (L.lstsq(m[..., :2], b), L.lstsq(m[:, :3], b[:, :3], 0.5)), matrix, rhs),
        differentiated(lambda m, b: L.tridiagonal_solve(m, b, "matrix"), matrix, rhs),
        L.tridiagonal_solve([normal(2, 3), 5 + normal(2, 4), normal(2, 3, seed=1)], rhs[..., 0], "sequence"),
        L.tridiagonal_solve(matrix, L.matrix_transpose(rhs), "matrix", transpose_rhs=True),
        failure(lambda: L.solve(tf.ones([2, 2]), tf.ones([2, 1]))),
    ]


def program_fourier_transforms():
    x, z = normal(2, 3, 4, 6), normal(2, 3, 4, 5, dtype=tf.complex128)
    return [
        [differentiated(f, z) for f in (S.fft, S.ifft, S.fft2d, S.ifft2d, S.fft3d, S.ifft3d)],
        [differentiated(f, x) for f in (S.rfft, S.rfft2d, lambda x: S.rfft(x, [9]), S.fftshift)],
        [differentiated(f, z) for f in (S.irfft, lambda z: S.irfft(z, [9]))],
        parts(
            [S.rfft3d(x, [2, 5, 3]), S.irfft2d(z), S.irfft3d(z, [4, 3, 11]), S.ifftshift(x, (1, -1)), S.fft([1.0, 2])]
        ),
        [differentiated(lambda x, t=t, n=n: S.dct(x, t, norm=n), x[0, 0]) for t in (2, 3, 4) for n in (None, "ortho")],
        [S.dct(x, 1), S.dct(x, n=4), S.dct(x, 3, n=9), S.idct(x), S.idct(x, 3, norm="ortho")],
        [failure(call) for call in (lambda: S.dct(x, 5), lambda: S.dct(x, axis=0), lambda: S.rfft(z))],
    ]


def program_windows():
    return [
        [[f(n), f(n, False, tf.float64)] for f in (S.hann_window, S.hamming_window) for n in (1, 2, 7, 8)],
        [[f(n), f(n, 3.0)] for f in (S.kaiser_window, S.kaiser_bessel_derived_window) for n in (2, 7, 8)],
        [S.kaiser_window(1), S.vorbis_window(8), tf.function(S.hann_window, [tf.TensorSpec([], tf.int32)])(6)],
    ]


def program_spectrograms():
    x = normal(2, 50)
    synthesis = S.inverse_stft_window_fn(4)
    mel = S.linear_to_mel_weight_matrix(5, 9, 8000, 100.0, 3500.0, tf.float64)
    static = tf.function(lambda x: S.inverse_stft(S.stft(x, 12, 4), 12, 4)).get_concrete_function(
        tf.TensorSpec([None, 50])
    )
    return [
        [differentiated(lambda x, a=a: S.frame(x, *a), x) for a in ((8, 4), (7, 3, True, 1.5), (3, 9, True))],
        [S.frame(x, 60, 2), S.frame(tf.reshape(tf.range(30), [2, 5, 3]), 2, 2, True, axis=1)],
        [differentiated(lambda x, s=s: S.overlap_and_add(x, s), normal(2, 4, 6)) for s in (2, 4, 6)],
        differentiated(lambda x: (S.stft(x, 12, 5), S.stft(x, 8, 4, 8, None, True)), x),
        differentiated(lambda x: S.inverse_stft(S.stft(x, 12, 4), 12, 4, window_fn=synthesis), x),
        differentiated(lambda x: S.mfccs_from_log_mel_spectrograms(tf.math.log(tf.abs(S.stft(x, 16, 8)) @ mel)), x),
        [differentiated(lambda x, n=n: S.inverse_mdct(S.mdct(x, 8, norm=n) ** 2, norm=n), x) for n in (None, "ortho")],
        [S.mdct(x, 12, None, True), S.linear_to_mel_weight_matrix(), str(static.structured_outputs.shape)],
    ]


def operators(dtype):
    """One of each class, of 4 by 4, most with a batch."""
    full = L.LinearOperatorFullMatrix(definite(2, 4, 4, dtype=dtype), is_self_adjoint=True, is_positive_definite=True)
    small = L.LinearOperatorFullMatrix(normal(2, 2, dtype=dtype))
    diag = L.LinearOperatorDiag(normal(2, 2, dtype=dtype), is_non_singular=True)
    tril = L.LinearOperatorLowerTriangular(normal(4, 4, dtype=dtype), is_non_singular=True)
    vectors = normal(2, 4, dtype=dtype)
    spectrum = tf.cast(vectors, tf.complex128)
    return [
        full,
        tril,
        L.LinearOperatorDiag(vectors),
        L.LinearOperatorIdentity(4, [2], dtype),
        L.LinearOperatorScaledIdentity(4, vectors[:, 0]),
        L.LinearOperatorHouseholder(tf.cast(normal(2, 4), dtype)),
        L.LinearOperatorPermutation([[1, 2, 0, 3], [3, 1, 2, 0]], dtype),
        L.LinearOperatorTridiag(normal(2, 3, 4, dtype=dtype)),
        L.LinearOperatorToeplitz(vectors, tf.concat([vectors[:, :1], normal(2, 3, dtype=dtype)], 1)),
        L.LinearOperatorCirculant(S.fft(spectrum), dtype),
        L.LinearOperatorCirculant2D(S.fft2d(tf.reshape(spectrum, [2, 2, 2])), dtype),
        L.LinearOperatorCirculant3D(S.fft3d(tf.reshape(spectrum, [2, 2, 1, 2])), dtype),
        L.LinearOperatorAdjoint(tril),
        L.LinearOperatorInversion(full),
        L.LinearOperatorComposition([full, tril]),
        L.LinearOperatorKronecker([diag, small]),
        L.LinearOperatorLowRankUpdate(full, normal(4, 2, dtype=dtype), diag.diag, normal(2, 4, 2, dtype=dtype)),
        L.LinearOperatorLowRankUpdate(full, normal(4, 2, dtype=dtype)),
        L.LinearOperatorBlockDiag([small, diag]),
        L.LinearOperatorBlockLowerTriangular([[small], [diag, diag]]),
    ]


def program_operator_values():
    def values(operator):
        x = normal(2, 4, 4, dtype=operator.dtype)
        products = [f(x, *flags) for f in (operator.matmul, operator.solve) for flags in ((False, True), (True, False))]
        tensors = [operator.to_dense(), operator.diag_part(), operator.trace(), operator.determinant()]
        vectors = [operator.matvec(x[:, 0]), operator.solvevec(x[:, 0], True), operator.add_to_tensor(x)]
        reals = [] if operator.dtype.is_complex else [operator.log_abs_determinant(), operator.cond()]
        return parts([products, tensors, vectors, reals, operator.shape_tensor()])

    return {
        f"{dtype.name} {n}": values(x) for dtype in (tf.float64, tf.complex128) for n, x in enumerate(operators(dtype))
    }


def program_operator_algebra():
    def described(operator):
        hints = operator.is_non_singular, operator.is_self_adjoint, operator.is_positive_definite, operator.is_square
        return str((type(operator).__name__, str(operator.shape), hints)), operator.to_dense()

    full, tril, diag, identity, scaled, *_, circulant = (found := operators(tf.float64))[:10]
    pairs = [(full, tril), (diag, diag), (diag, tril), (scaled, scaled), (identity, full)]
    pairs += [(found[-2], found[-2]), (tril, tril.H)]
    zeros, blocks = L.LinearOperatorZeros(2, batch_shape=[3]), found[-1]
    positive = L.LinearOperatorDiag([1.0, 4.0], is_positive_definite=True)
    return [
        {x.name: described(x) for x in found},
        [described(x @ y) for x, y in pairs],
        [[tf.math.real(y.to_dense()) for y in (x.H, x.inverse())] for x in found[:9] + found[12:]],
        [described(x.cholesky()) for x in (full, positive, L.LinearOperatorKronecker([positive, positive]))],
        [full.solve(tril).to_dense(), full.eigvals(), diag.eigvals(), circulant.convolution_kernel()],
        [described(zeros), zeros.matmul(tf.ones([2, 5])), zeros.determinant(), zeros.diag_part()],
        [blocks.matmul([normal(2, 2, 3)] * 2), blocks.solvevec([normal(2, 2)] * 2, adjoint=True)],
        list(L.experimental.conjugate_gradient(full, normal(4), max_iter=3)),
        tf.function(lambda x: x.inverse())(found[-2]).to_dense(),
        [failure(call) for call in (tril.cholesky, tril.eigvals, zeros.inverse, lambda: diag.matvec(normal(3)))],
        [[failure(x.assert_non_singular), failure(x.assert_self_adjoint)] for x in (full, tril, diag, zeros)],
        [failure(x.assert_positive_definite) for x in (full, diag, positive)],
    ]
