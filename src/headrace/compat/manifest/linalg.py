"""tf.linalg and tf.signal."""

NAMES = {
    "": {"api.decompositions": "eig eigvals matrix_square_root=sqrtm", "api.linalg": "einsum matmul norm tensordot"},
    "linalg": {
        "api.decompositions": """cholesky det eig eigh eigh_tridiagonal eigvals eigvalsh expm logdet logm lu
            matrix_rank pinv qr slogdet sqrtm svd""",
        "api.linalg": """adjoint band_part cross diag diag_part einsum l2_normalize matmul matrix_transpose matvec norm
            normalize set_diag tensor_diag tensor_diag_part tensordot trace""",
        "api.linear_operators.base": "LinearOperator",
        "api.linear_operators.blocks": "LinearOperatorBlockDiag LinearOperatorBlockLowerTriangular",
        "api.linear_operators.circulant": """LinearOperatorCirculant LinearOperatorCirculant2D LinearOperatorCirculant3D
            LinearOperatorToeplitz""",
        "api.linear_operators.derived": """LinearOperatorAdjoint LinearOperatorComposition LinearOperatorInversion
            LinearOperatorKronecker LinearOperatorLowRankUpdate""",
        "api.linear_operators.simple": """LinearOperatorDiag LinearOperatorFullMatrix LinearOperatorHouseholder
            LinearOperatorIdentity LinearOperatorLowerTriangular LinearOperatorPermutation LinearOperatorScaledIdentity
            LinearOperatorTridiag LinearOperatorZeros""",
        "api.solvers": """banded_triangular_solve cholesky_solve inv lstsq lu_matrix_inverse lu_reconstruct lu_solve
            solve triangular_solve tridiagonal_matmul tridiagonal_solve""",
    },
    "linalg.experimental": {"api.linear_operators.iterative": "conjugate_gradient"},
    "math": {"api.linalg": "l2_normalize"},
    "nn": {"api.linalg": "l2_normalize"},
    "signal": {
        "api.fourier": """dct fft fft2d fft3d fftnd fftshift idct ifft ifft2d ifft3d ifftnd ifftshift irfft irfft2d
            irfft3d irfftnd rfft rfft2d rfft3d rfftnd""",
        "api.signal": """frame hamming_window hann_window inverse_mdct inverse_stft inverse_stft_window_fn
            kaiser_bessel_derived_window kaiser_window linear_to_mel_weight_matrix mdct
            mfccs_from_log_mel_spectrograms overlap_and_add stft vorbis_window""",
    },
}
