"""Operators that are convolutions, and so multiply through Fourier transforms."""

import math
from typing import Any

import numpy as np

from headrace.api import arithmetic, creation, linalg, shaping
from headrace.api.decompositions import complex_type
from headrace.api.linear_operators.base import Hint, check, rows_of
from headrace.api.linear_operators.simple import Normal
from headrace.api.linear_operators.structured import Layout, Structured, common_dtype, held, joined, parts
from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops.fourier import SUFFIXES
from headrace.ops.matrices import as_type, extent, fit_tail, with_tail


class _Circulant(Normal):
    _parts = property(lambda self: {"spectrum": self.block_depth})
    block_depth: int
    spectrum = property(lambda self: self._spectrum)
    block_shape = property(lambda self: self._spectrum.shape[-self.block_depth :])

    def _set_up(self, spectrum: Any, dtype: Any, hints: tuple[Hint, ...], name: str) -> None:
        self._spectrum = held(spectrum, "spectrum", self.block_depth)
        real = not self._spectrum.dtype.is_complex or None
        self._start(dtype, hints, name, is_self_adjoint=real, is_square=True)

    def block_shape_tensor(self) -> Any:
        """The sizes of the nested blocks, as a tensor."""
        return creation.shape(self._spectrum)[-self.block_depth :]

    def _block_sizes(self) -> list[Any]:
        return [extent(self._spectrum, axis) for axis in range(-self.block_depth, 0)]

    def _layout(self) -> Layout:
        size = math.prod(self._block_sizes())
        return [(self._spectrum, self.block_depth)], size, size

    def _transform(self, kind: str, x: Any) -> Any:
        return getattr(raw, kind + SUFFIXES[self.block_depth])(as_type(x, complex_type(self.dtype)))

    def _flat(self, blocks: Any) -> Any:
        return shaping.reshape(blocks, with_tail(blocks, self.block_depth, rows_of(self)))

    def _eigvals(self) -> Any:
        return self._flat(convert_to_tensor(self._spectrum))

    def _filter(self, x: Any, response: Any, adjoint: bool) -> Any:
        response = as_type(arithmetic.conj(response) if adjoint else response, complex_type(self.dtype))[..., None, :]
        signals, response = (
            shaping.reshape(rows, with_tail(rows, 1, *self._block_sizes()))
            for rows in (linalg.matrix_transpose(x), response)
        )
        filtered = self._transform("IFFT", response * self._transform("FFT", signals))
        return linalg.matrix_transpose(as_type(self._flat(filtered), self.dtype))

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        return self._filter(x, self._eigvals(), adjoint)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return self._filter(rhs, 1 / self._eigvals(), adjoint)

    def _trace(self) -> Any:
        return as_type(raw.Sum(self._eigvals(), -1), self.dtype)

    def _diag_part(self) -> Any:
        return self._trace()[..., None] / creation.fill([rows_of(self)], as_type(rows_of(self), self.dtype))

    def convolution_kernel(self, name: str = "convolution_kernel") -> Any:
        """The kernel with which the operator convolves: the inverse transform of the spectrum."""
        return as_type(self._transform("IFFT", self._spectrum), self.dtype)

    def assert_hermitian_spectrum(self, name: str = "assert_hermitian_spectrum") -> Any:
        """Raises InvalidArgumentError unless the kernel is real, up to rounding."""
        stray = abs(arithmetic.imag(self._transform("IFFT", self._spectrum)))
        rounding = as_type(rows_of(self), stray.dtype) * float(np.finfo(stray.dtype.numpy).eps)
        return check(stray < rounding, "The spectrum is not Hermitian")

    def _with_spectrum(self, spectrum: Any, hints: dict[str, Any]) -> Any:
        return type(self)(spectrum, self.dtype, **hints)

    def _linop_adjoint(self) -> Any:
        return self._with_spectrum(arithmetic.conj(self._spectrum), self._hints())

    def _linop_inverse(self) -> Any:
        return self._with_spectrum(1 / self._spectrum, self._hints())

    def _times(self, right: Any) -> Any:
        if type(right) is not type(self) or right.block_shape != self.block_shape:
            return None
        left_spectrum, right_spectrum = (as_type(x.spectrum, complex_type(self.dtype)) for x in (self, right))
        return self._with_spectrum(left_spectrum * right_spectrum, self._product_hints(right, True))


class LinearOperatorCirculant(_Circulant):
    """A circulant matrix, given by its eigenvalues: the Fourier transform of its first column."""

    block_depth = 1

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant",
    ) -> None:
        self._set_up(
            spectrum, input_output_dtype, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name
        )


class LinearOperatorCirculant2D(_Circulant):
    """A circular convolution over two axes, given by its spectrum."""

    block_depth = 2

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant2D",
    ) -> None:
        self._set_up(
            spectrum, input_output_dtype, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name
        )


class LinearOperatorCirculant3D(_Circulant):
    """A circular convolution over three axes, given by its spectrum."""

    block_depth = 3

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant3D",
    ) -> None:
        self._set_up(
            spectrum, input_output_dtype, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name
        )


class LinearOperatorToeplitz(Structured):
    """A matrix that is constant along each diagonal, given by its first column and its first row."""

    _parts = parts(col=1, row=1)
    col = property(lambda self: self._col)
    row = property(lambda self: self._row)

    def __init__(
        self,
        col: Any,
        row: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorToeplitz",
    ) -> None:
        self._col, self._row = held(col, "col", 1), held(row, "row", 1)
        if shapes.differ(self._col.shape[-1], self._row.shape[-1]):
            raise ValueError(
                f"col and row must be equally long, but have shapes {self._col.shape} and {self._row.shape}"
            )
        self._start(
            common_dtype([self._col, self._row]),
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_square=True,
        )

    def _layout(self) -> Layout:
        return [(self._col, 1), (self._row, 1)], extent(self._col, -1), extent(self._col, -1)

    def _wrapped(self) -> Any:
        """The first column of the circulant matrix that has this one in its top left corner."""
        return joined([convert_to_tensor(self._col), self._row[..., :0:-1]], -1, 1)

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        size = rows_of(self)
        spectrum = raw.FFT(as_type(self._wrapped(), complex_type(self.dtype)))
        padded = fit_tail(x, 2 * size - 1, extent(x, -1))
        return LinearOperatorCirculant(spectrum, self.dtype).matmul(padded, adjoint)[..., :size, :]

    def _to_dense(self) -> Any:
        places = creation.range(rows_of(self))
        return raw.GatherV2(self._wrapped(), (places[:, None] - places) % (2 * rows_of(self) - 1), -1)

    def _diag_part(self) -> Any:
        return self._over_batch(self._col[..., :1] * creation.ones([rows_of(self)], self.dtype), 1)
