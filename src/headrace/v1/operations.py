"""Functions whose meaning in version 1 differs from today's, or that only it has."""

from collections.abc import Callable
from typing import Any

from headrace.api.arithmetic import cast
from headrace.api.callbacks import numpy_function
from headrace.api.distributions import categorical
from headrace.api.losses import softmax_cross_entropy_with_logits as cross_entropy
from headrace.api.nn import dropout as drop
from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.function import branches, loops


def _either(old: Any, new: Any, names: str) -> Any:
    if old is not None and new is not None:
        raise ValueError(f"Give only one of {names}")
    return new if old is None else old


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """Chooses elements, or rows if `condition` is a vector; without `x` and `y`, the places where it holds."""
    if (x is None) != (y is None):
        raise ValueError("Give both x and y, or neither")
    return raw.Where(condition, name=name) if x is None else raw.Select(condition, x, y, name=name)


def cond(
    pred: Any,
    true_fn: Any = None,
    false_fn: Any = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Any = None,
    fn2: Any = None,
) -> Any:
    """tf.cond. Unless `strict`, a list of one result gives that result."""
    result = branches.cond(
        pred, _either(fn1, true_fn, "fn1 and true_fn"), _either(fn2, false_fn, "fn2 and false_fn"), name
    )
    return result if strict else _unpacked(result)


def _unpacked(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """tf.while_loop. Unless `return_same_structure`, a loop over one tensor gives that tensor."""
    result = loops.while_loop(
        cond, body, loop_vars, shape_invariants, parallel_iterations, back_prop, swap_memory, maximum_iterations, name
    )
    return result if return_same_structure or len(nest.flatten(result)) != 1 else _unpacked(result)


def div(x: Any, y: Any, name: str | None = None) -> Any:
    """Divides, rounding down if the operands are integers."""
    x = convert_to_tensor(x, dtype_hint=getattr(y, "dtype", None))
    return (raw.FloorDiv if x.dtype.is_integer else raw.RealDiv)(x, y, name=name)


def arg_max(input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """The place of the largest element along an axis."""
    return raw.ArgMax(input, dimension, output_type=output_type, name=name)


def arg_min(input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """The place of the smallest element along an axis."""
    return raw.ArgMin(input, dimension, output_type=output_type, name=name)


def _caster(dtype: dtypes.DType, default_name: str) -> Callable[..., Any]:
    def to_dtype(x: Any, name: str = default_name) -> Any:
        """tf.cast to one dtype."""
        return cast(x, dtype, name)

    return to_dtype


to_float, to_double = _caster(dtypes.float32, "ToFloat"), _caster(dtypes.float64, "ToDouble")
to_int32, to_int64 = _caster(dtypes.int32, "ToInt32"), _caster(dtypes.int64, "ToInt64")
to_complex64, to_complex128 = _caster(dtypes.complex64, "ToComplex64"), _caster(dtypes.complex128, "ToComplex128")
to_bfloat16 = _caster(dtypes.bfloat16, "ToBFloat16")


def multinomial(
    logits: Any, num_samples: Any, seed: int | None = None, name: str | None = None, output_dtype: Any = None
) -> Any:
    """tf.random.categorical."""
    return categorical(logits, num_samples, output_dtype, seed, name)


def py_func(func: Any, inp: Any, Tout: Any, stateful: bool = True, name: str | None = None) -> Any:
    """tf.numpy_function."""
    return numpy_function(func, inp, Tout, stateful, name)


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Any:
    """tf.nn.dropout, given the share to keep or the share to drop."""
    rate = _either(None if keep_prob is None else 1.0 - keep_prob, rate, "keep_prob and rate")
    if rate is None:
        raise ValueError("dropout needs keep_prob or rate")
    return drop(x, rate, noise_shape, seed, name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Any:
    """A matrix product plus a bias."""
    return raw.BiasAdd(raw.MatMul(x, weights), biases, name=name)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Any:
    """The positive part of a matrix product plus a bias."""
    return raw.Relu(xw_plus_b(x, weights, biases), name=name)


def softmax_cross_entropy_with_logits_v2(
    labels: Any, logits: Any, axis: Any = None, name: str | None = None, dim: Any = None
) -> Any:
    """tf.nn.softmax_cross_entropy_with_logits."""
    axis = _either(dim, axis, "dim and axis")
    return cross_entropy(labels, logits, -1 if axis is None else axis, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: str | None = None, axis: Any = None
) -> Any:
    """The same, without a gradient for the labels."""
    logits = convert_to_tensor(logits)
    labels = raw.StopGradient(convert_to_tensor(labels, dtype_hint=logits.dtype))
    return cross_entropy(labels, logits, dim if axis is None else axis, name)


def _resizer(op_name: str) -> Callable[..., Any]:
    def resize(
        images: Any, size: Any, align_corners: bool = False, name: str | None = None, half_pixel_centers: bool = False
    ) -> Any:
        """Resizes a batch of images, by default with the pixels' corners as their positions."""
        return getattr(raw, op_name)(
            images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers, name=name
        )

    return resize


resize_bilinear, resize_nearest_neighbor = _resizer("ResizeBilinear"), _resizer("ResizeNearestNeighbor")
