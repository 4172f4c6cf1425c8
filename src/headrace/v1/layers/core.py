"""Dense layers, dropout, flattening and batch normalisation."""

import math
from collections.abc import Callable
from typing import Any

from headrace.api import nn, normalization, shaping
from headrace.api.arithmetic import cast
from headrace.api.sparse.arithmetic import sparse_dense_matmul
from headrace.api.sparse.tensor import SparseTensor
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor
from headrace.function.branches import cond
from headrace.v1.initializers import Ones, Zeros
from headrace.v1.layers.base import BuiltIn, Layer, activation_of, as_function
from headrace.v1.optimizer_base import as_type

ZEROS, _ONES = Zeros(), Ones()


def last_size(shape: Any, axis: int = -1) -> int:
    """The size of the axis of features, which the variables need."""
    if shape.rank is None or shape.as_list()[axis] is None:
        raise ValueError(f"The size of axis {axis} of the input must be known, but its shape is {shape}")
    return shape.as_list()[axis]


def _known(training: Any) -> bool | None:
    value = constant_value(training) if is_tensor(training) else training or False
    return None if value is None else bool(value)


def _by_mode(training: Any, when_training: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    known = _known(training)
    if known is None:
        return cond(cast(training, dtypes.bool), when_training, otherwise)
    return when_training() if known else otherwise()


class Weighted(BuiltIn):
    """A layer that keeps its arguments as attributes, and ends with a bias and an activation."""

    use_bias: bool
    activation: Any

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Takes the `locals()` of a constructor."""
        given = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        options = {name: given.pop(name) for name in ("trainable", "name", "activity_regularizer") if name in given}
        Layer.__init__(self, **options, **given.pop("kwargs"))
        vars(self).update(given)

    def _weight(self, name: str, shape: Any, kind: str | None = None, **options: Any) -> Any:
        roles = {
            role: vars(self).get(f"{kind or name}_{role}") for role in ("initializer", "regularizer", "constraint")
        }
        return self.add_weight(name, shape, **roles | options)

    def _make_bias(self, size: int) -> None:
        self.bias = self._weight("bias", [size]) if self.use_bias else None

    def _finish(self, y: Any, data_format: str = "NHWC") -> Any:
        y = y if self.bias is None else raw.BiasAdd(y, self.bias, data_format=data_format)
        return y if (activation := activation_of(self.activation)) is None else activation(y)


class Dense(Weighted):
    """A product with a matrix along the last axis, a bias and an activation."""

    units: int

    def __init__(
        self,
        units: int,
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
        self.kernel = self._weight("kernel", [last_size(input_shape.with_rank_at_least(2)), int(self.units)])
        self._make_bias(int(self.units))

    def call(self, inputs: Any) -> Any:
        if isinstance(inputs, SparseTensor):
            return self._finish(sparse_dense_matmul(inputs, self.kernel))
        multiply = raw.MatMul if inputs.ndim == 2 else raw.BatchMatMulV2
        return self._finish(multiply(inputs, self.kernel))


class Dropout(Layer):
    """While training, zeroes a share of the values and scales up the rest."""

    def __init__(
        self, rate: Any = 0.5, noise_shape: Any = None, seed: int | None = None, name: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.rate, self.noise_shape, self.seed = rate, noise_shape, seed

    def call(self, inputs: Any, training: Any = False) -> Any:
        shape = self.noise_shape
        if isinstance(shape, list | tuple):
            shape = [raw.Shape(inputs)[axis] if size is None else size for axis, size in enumerate(shape)]
        return _by_mode(training, lambda: nn.dropout(inputs, self.rate, shape, self.seed), lambda: raw.Identity(inputs))


class Flatten(Layer):
    """Joins all axes but the first, with the channels last."""

    def __init__(self, name: Any = None, data_format: str = "channels_last", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.data_format = data_format

    def call(self, inputs: Any) -> Any:
        if self.data_format == "channels_first" and inputs.ndim > 1:
            inputs = raw.Transpose(inputs, [0, *range(2, inputs.ndim), 1])
        if inputs.shape[1:].is_fully_defined():
            return raw.Reshape(inputs, [-1, inputs.shape[1:].num_elements()])
        return raw.Reshape(inputs, [inputs.shape[0] or raw.Shape(inputs)[0], -1])


class BatchNormalization(Weighted):
    """Normalises by the batch's moments while training, else by their moving means, which UPDATE_OPS update."""

    axis: Any
    momentum: Any
    epsilon: float
    center: bool
    scale: bool
    fused: bool | None
    _spread: list[int]  # the shape in which its variables broadcast
    _reduced: list[int]

    def __init__(
        self,
        axis: Any = -1,
        momentum: Any = 0.99,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = ZEROS,
        gamma_initializer: Any = _ONES,
        moving_mean_initializer: Any = ZEROS,
        moving_variance_initializer: Any = _ONES,
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        trainable: bool = True,
        name: Any = None,
        renorm: bool = False,
        renorm_clipping: Any = None,
        renorm_momentum: float = 0.99,
        fused: bool | None = None,
        virtual_batch_size: int | None = None,
        adjustment: Any = None,
        **kwargs: Any,
    ) -> None:
        if renorm or virtual_batch_size is not None or adjustment is not None:
            raise NotImplementedError("renorm, virtual_batch_size and adjustment are not implemented in headrace")
        self._keep(locals())

    def _add_variables(self, input_shape: Any) -> None:
        given = [self.axis] if isinstance(self.axis, int) else self.axis
        last_size(input_shape, given[0])  # refuses an unknown rank
        axes = [axis % input_shape.rank for axis in given]
        spread = [last_size(input_shape, axis) if axis in axes else 1 for axis in range(input_shape.rank)]
        vars(self).update(_spread=spread, _reduced=[axis for axis in range(len(spread)) if axis not in axes])
        self.fused = self.fused is not False and len(spread) == 4 and axes in ([1], [3])
        shape = [math.prod(spread)] if len(axes) == 1 else spread
        dtype = dtypes.float32 if self._dtype in dtypes.HALVES else self._dtype
        self.gamma = self._weight("gamma", shape, dtype=dtype) if self.scale else None
        self.beta = self._weight("beta", shape, dtype=dtype) if self.center else None
        self.moving_mean, self.moving_variance = (
            self._weight(name, shape, dtype=dtype, trainable=False) for name in ("moving_mean", "moving_variance")
        )

    def call(self, inputs: Any, training: Any = False) -> Any:
        x, moving = cast(inputs, self.moving_mean.dtype), (self.moving_mean, self.moving_variance)

        def spread(values: Any) -> Any:
            return None if values is None else raw.Reshape(values, self._spread)

        mean, variance = _by_mode(
            training,
            lambda: tuple(normalization.moments(x, self._reduced, keepdims=True)),
            lambda: tuple(map(spread, moving)),
        )
        epsilon = max(self.epsilon, 1.001e-5) if self.fused else self.epsilon
        y = normalization.batch_normalization(x, mean, variance, spread(self.beta), spread(self.gamma), epsilon)
        if self.trainable and _known(training) is not False:
            if self.fused:  # which keeps the unbiased variance
                count = cast(raw.Size(x) // math.prod(self._spread), x.dtype)
                variance *= count / raw.Maximum(count - 1, 1)
            rate = as_type(1.0 - self.momentum, x.dtype) * cast(training, x.dtype)
            for average, now in zip(moving, (mean, variance)):
                change = (average - raw.Reshape(now, average.shape.as_list())) * rate
                self.add_update(average.assign_sub(change))
        return shaping.ensure_shape(cast(y, inputs.dtype), inputs.shape)


dense, dropout, flatten = as_function(Dense), as_function(Dropout, "seed"), as_function(Flatten)
batch_normalization = as_function(BatchNormalization, "gamma_constraint")
