"""Matrix decompositions, from LAPACK."""

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.ops.declare import X, need_rank, op

_LAPACK_TYPES = dtypes.COMPLEX | {dtypes.float32, dtypes.float64}


def _qr_shape(x: X, *, full_matrices: bool) -> Any:
    need_rank(x, 2, "input", or_more=True)
    *batch, rows, columns = x.shape
    inner = rows if full_matrices else None if rows is None or columns is None else min(rows, columns)
    return (*batch, rows, inner), (*batch, inner, columns)


def _qr_gradient(node: Any, dq: X, dr: X) -> Any:
    raise NotImplementedError("The gradient of tf.linalg.qr is not implemented")


@op("Qr", "input: T -> q: T, r: T", _qr_shape, _qr_gradient, T=_LAPACK_TYPES, host=True)
def _qr(x: X, *, full_matrices: bool = False) -> Any:
    return np.linalg.qr(x, "complete" if full_matrices else "reduced")
