"""NumPy's products of arrays."""

from typing import Any

from headrace.api import linalg
from headrace.api.tnp.promotion import X, asarray, cast, common_type, promoted, rank, reshaped, sizes, with_rank
from headrace.api.tnp.shaping import moveaxis, ravel
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.ops.declare import conj


def _in_product_type(multiply: Any, *values: Any) -> X:
    """Products of small integers and bools are made in 64 bits."""
    dtype = common_type(*values)
    wide = dtype if dtype in dtypes.INEXACT | dtypes.INDICES else dtypes.int64
    return cast(multiply(*[asarray(x, wide) for x in values]), dtype)


def tensordot(a: Any, b: Any, axes: Any = 2) -> X:
    """The sum of products over pairs of axes."""
    return _in_product_type(lambda a, b: linalg.tensordot(a, b, axes), a, b)


def matmul(x1: Any, x2: Any) -> X:
    """The matrix product, with vectors as rows on the left and columns on the right."""

    def multiply(a: X, b: X) -> X:
        if a.ndim == 0 or b.ndim == 0:
            raise ValueError("matmul takes no scalars")
        result = linalg.matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
        added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
        return raw.Squeeze(result, axis=added) if added else result

    return _in_product_type(multiply, x1, x2)


def dot(a: Any, b: Any) -> X:
    """The sum of products over the last axis of `a` and the second to last of `b`."""
    a, b = promoted(a, b)
    return tensordot(a, b, [[rank(a) - 1], [max(rank(b) - 2, 0)]]) if rank(a) and rank(b) else a * b


def inner(a: Any, b: Any) -> X:
    """The sum of products over both last axes."""
    a, b = promoted(a, b)
    return tensordot(a, b, [[rank(a) - 1], [rank(b) - 1]]) if rank(a) and rank(b) else a * b


def vdot(a: Any, b: Any) -> X:
    """The dot product of the flattened arrays, with the first conjugated."""
    return dot(conj(ravel(a)), ravel(b))


def outer(a: Any, b: Any) -> X:
    """The product of each element of `a` with each of `b`."""
    return _in_product_type(lambda a, b: ravel(a)[:, None] * ravel(b), a, b)


def kron(a: Any, b: Any) -> X:
    """The Kronecker product."""
    a, b = promoted(a, b)
    a, b = with_rank(a, rank(b)), with_rank(b, rank(a))
    spread = reshaped(a, [n for size in sizes(a) for n in (size, 1)])
    blocks = spread * reshaped(b, [n for size in sizes(b) for n in (1, size)])
    return reshaped(blocks, [m * n for m, n in zip(sizes(a), sizes(b))])


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> X:
    """The cross product of vectors of length 2 or 3."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = (moveaxis(x, own, 0) for x, own in zip(promoted(a, b), (axisa, axisb)))
    if not {a.shape[0], b.shape[0]} <= {2, 3}:
        raise ValueError(f"The vectors must have length 2 or 3, not {a.shape[0]} and {b.shape[0]}")
    u, v = ([*x, raw.ZerosLike(x[0])][:3] for x in (a, b))
    parts = [u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]
    return parts[2] if a.shape[0] == b.shape[0] == 2 else raw.Pack(parts, axis=axisc)


def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> X:
    """An Einstein sum. Takes `dtype`, `casting` and `optimize`."""
    if kwargs.keys() - {"dtype", "casting", "optimize"}:
        raise TypeError(f"einsum takes dtype, casting and optimize, not {list(kwargs)}")
    if kwargs.get("dtype") is not None:
        operands = tuple([asarray(x, kwargs["dtype"]) for x in operands])
    if kwargs.get("casting") == "no" and len({common_type(x) for x in operands}) > 1:
        raise TypeError("The operands have different dtypes, but casting is 'no'")
    return _in_product_type(lambda *xs: linalg.einsum(subscripts, *xs), *operands)
