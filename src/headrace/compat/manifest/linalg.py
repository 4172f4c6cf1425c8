"""tf.linalg."""

NAMES = {
    "": {"api.linalg": "einsum matmul norm tensordot"},
    "linalg": {
        "api.linalg": "band_part diag_part einsum l2_normalize matmul matrix_transpose matvec norm qr tensordot",
    },
    "math": {"api.linalg": "l2_normalize"},
    "nn": {"api.linalg": "l2_normalize"},
}
