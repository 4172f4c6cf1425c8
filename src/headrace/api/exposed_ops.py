"""The raw ops that TensorFlow also offers at its top level, where they take positional arguments."""

from collections.abc import Callable
from typing import Any

from headrace.api.raw_ops import raw_op


def _exposed(public: str, op_name: str, doc: str) -> Callable[..., Any]:
    function = raw_op(op_name, positional=True)
    function.__name__ = function.__qualname__ = public
    function.__module__, function.__doc__ = __name__, doc
    return function


conv = _exposed("conv", "Conv", "A convolution over one to three axes, with any number of batch axes.")
conv2d_backprop_input_v2 = _exposed(
    "conv2d_backprop_input_v2", "Conv2DBackpropInputV2", "The gradient of a convolution's input."
)
conv2d_backprop_filter_v2 = _exposed(
    "conv2d_backprop_filter_v2", "Conv2DBackpropFilterV2", "The gradient of a convolution's filter."
)
fftnd = _exposed("fftnd", "FFTND", "The Fourier transform over the given axes.")
ifftnd = _exposed("ifftnd", "IFFTND", "The inverse Fourier transform over the given axes.")
rfftnd = _exposed("rfftnd", "RFFTND", "The Fourier transform of real values over the given axes.")
irfftnd = _exposed("irfftnd", "IRFFTND", "The inverse of rfftnd.")
