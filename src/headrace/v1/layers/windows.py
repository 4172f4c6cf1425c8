"""Convolution and pooling layers."""

from typing import Any

from headrace.api import convolution
from headrace.core.registry import raw
from headrace.v1.layers.base import as_function
from headrace.v1.layers.core import ZEROS, Weighted, last_size


class _Windowed(Weighted):
    rank: int
    padding: str
    data_format: str
    _paddings: tuple[str, ...] = ("valid", "same")

    def _keep(self, arguments: dict[str, Any]) -> None:
        super()._keep(arguments)
        self.padding = self.padding.lower()
        if self.padding not in self._paddings or self.data_format not in ("channels_last", "channels_first"):
            raise ValueError(f"Unknown padding or data format: {self.padding!r} and {self.data_format!r}")
        for name in vars(self).keys() & {"kernel_size", "pool_size", "strides", "dilation_rate"}:
            given = vars(self)[name]
            sizes = vars(self)[name] = tuple(map(int, given if hasattr(given, "__len__") else [given] * self.rank))
            if len(sizes) != self.rank:
                raise ValueError(f"{name} must be one integer or {self.rank}, not {given!r}")

    def _channels(self, shape: Any) -> int:
        return last_size(shape.with_rank(self.rank + 2), -1 if self.data_format == "channels_last" else 1)

    def _slide(self, x: Any) -> Any:
        """The result for channels that come last."""
        raise NotImplementedError

    def call(self, inputs: Any) -> Any:
        if self.data_format == "channels_last":
            return self._finish(self._slide(inputs))
        y = self._slide(raw.Transpose(inputs, [0, *range(2, self.rank + 2), 1]))
        return self._finish(raw.Transpose(y, [0, self.rank + 1, *range(1, self.rank + 1)]), "NCHW")


class _Conv(_Windowed):
    """A convolution, a bias and an activation."""

    filters: int
    kernel_size: Any
    strides: Any
    dilation_rate: Any

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = ZEROS,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        trainable: bool = True,
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        self._keep(locals())

    def _add_variables(self, input_shape: Any) -> None:
        self.kernel = self._weight("kernel", [*self.kernel_size, self._channels(input_shape), int(self.filters)])
        self._make_bias(int(self.filters))

    def _padded(self, x: Any) -> tuple[Any, str]:
        """The input and the op's padding. Causal padding puts all of its zeros before the first step."""
        if self.padding != "causal":
            return x, self.padding.upper()
        return raw.Pad(x, [[0, 0], [self.dilation_rate[0] * (self.kernel_size[0] - 1), 0], [0, 0]]), "VALID"

    def _slide(self, x: Any) -> Any:
        x, padding = self._padded(x)
        return convolution.convolution(x, self.kernel, self.strides, padding, dilations=self.dilation_rate)


class _ConvTranspose(_Conv):
    """The transpose of a convolution, a bias and an activation."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = ZEROS,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        trainable: bool = True,
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        self._keep(locals())

    def _add_variables(self, input_shape: Any) -> None:
        self.kernel = self._weight("kernel", [*self.kernel_size, int(self.filters), self._channels(input_shape)])
        self._make_bias(int(self.filters))

    def _slide(self, x: Any) -> Any:
        batch, *sizes = (size or raw.Shape(x)[axis] for axis, size in enumerate(x.shape.as_list()[:-1]))
        overhang = self.padding == "valid"
        sizes = [n * step + max(k - step, 0) * overhang for n, step, k in zip(sizes, self.strides, self.kernel_size)]
        shape = [batch, *sizes, int(self.filters)]
        y = convolution.conv_transpose(x, self.kernel, raw.Pack(shape), self.strides, self.padding.upper())
        y.set_shape([size if isinstance(size, int) else None for size in shape])
        return y


class _SeparableConv(_Conv):
    """A convolution of each channel alone, then one that mixes the channels, a bias and an activation."""

    depth_multiplier: int

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = None,
        pointwise_initializer: Any = None,
        bias_initializer: Any = ZEROS,
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        trainable: bool = True,
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        self._keep(locals())

    def _add_variables(self, input_shape: Any) -> None:
        channels, copies = self._channels(input_shape), self.depth_multiplier
        self.depthwise_kernel = self._weight("depthwise_kernel", [*self.kernel_size, channels, copies], "depthwise")
        mixing = [*[1] * self.rank, channels * copies, int(self.filters)]
        self.pointwise_kernel = self._weight("pointwise_kernel", mixing, "pointwise")
        self._make_bias(int(self.filters))

    def _slide(self, x: Any) -> Any:
        kernels, strides, rates = (self.depthwise_kernel, self.pointwise_kernel), self.strides, self.dilation_rate
        x, padding = self._padded(x)
        if self.rank == 1:
            x = x[:, None]
            kernels = (kernels[0][None], kernels[1][None])
            strides = strides * 2
            rates = (1, *rates)
        y = convolution.separable_conv2d(x, *kernels, (1, *strides, 1), padding, dilations=rates)
        return y[:, 0] if self.rank == 1 else y


class _Pooling(_Windowed):
    """The largest value or the mean of each window."""

    pool: Any
    pool_size: Any
    strides: Any
    bias = activation = None

    def __init__(
        self,
        pool_size: Any,
        strides: Any,
        padding: str = "valid",
        data_format: str = "channels_last",
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        strides = pool_size if strides is None else strides
        self._keep(locals())

    def _slide(self, x: Any) -> Any:
        return self.pool(x, self.pool_size, self.strides, self.padding.upper())


def _of_ranks(name: str, base: type, *ranks: int, **members: Any) -> list[Any]:
    members |= {"__doc__": base.__doc__, "__module__": __name__}
    return [type(name.format(rank), (base,), {"rank": rank, **members}) for rank in ranks]


Conv1D, Conv2D, Conv3D = _of_ranks("Conv{}D", _Conv, 1, 2, 3)
Conv2DTranspose, Conv3DTranspose = _of_ranks("Conv{}DTranspose", _ConvTranspose, 2, 3)
SeparableConv1D, SeparableConv2D = _of_ranks("SeparableConv{}D", _SeparableConv, 1, 2)
Conv1D._paddings = SeparableConv1D._paddings = ("valid", "same", "causal")
MaxPooling1D, MaxPooling2D, MaxPooling3D = _of_ranks(
    "MaxPooling{}D", _Pooling, 1, 2, 3, pool=staticmethod(convolution.max_pool)
)
AveragePooling1D, AveragePooling2D, AveragePooling3D = _of_ranks(
    "AveragePooling{}D", _Pooling, 1, 2, 3, pool=staticmethod(convolution.avg_pool)
)
conv1d, conv2d, conv3d = map(as_function, (Conv1D, Conv2D, Conv3D))
conv2d_transpose, conv3d_transpose = map(as_function, (Conv2DTranspose, Conv3DTranspose))
separable_conv1d, separable_conv2d = map(as_function, (SeparableConv1D, SeparableConv2D))
max_pooling1d, max_pooling2d, max_pooling3d = map(as_function, (MaxPooling1D, MaxPooling2D, MaxPooling3D))
average_pooling1d, average_pooling2d, average_pooling3d = map(
    as_function, (AveragePooling1D, AveragePooling2D, AveragePooling3D)
)
