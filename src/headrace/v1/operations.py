"""Functions whose meaning in version 1 differs from today's, or that only it has."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import convolution, creation, scopes, strings
from headrace.api.arithmetic import cast
from headrace.api.callbacks import numpy_function
from headrace.api.distributions import categorical, stateless_categorical
from headrace.api.indexing import gather
from headrace.api.losses import softmax_cross_entropy_with_logits as cross_entropy
from headrace.api.nn import dropout as drop
from headrace.api.quantization import quantize
from headrace.api.ragged import RaggedTensor
from headrace.api.raw_ops import raw_op
from headrace.api.reductions import clip_by_norm
from headrace.api.sparse import SparseTensor, arithmetic, layout
from headrace.core import context, dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.function import branches, loops


def _either(old: Any, new: Any, names: str) -> Any:
    if old is not None and new is not None:
        raise ValueError(f"Give only one of {names}")
    return new if old is None else old


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str = "Const", verify_shape: bool = False) -> Any:
    """tf.constant. Where the values are too few for the shape, the last one is repeated."""
    if shape is not None:
        with context.eager_mode():
            given = creation.constant(value, dtype)
            wanted = TensorShape([shape] if type(shape) is int else shape)
        if verify_shape and given.shape != wanted:
            raise TypeError(f"The value has the shape {given.shape}, not {wanted}")
        missing = (wanted.num_elements() or 0) - given._value.size
        if given.ndim and missing < 0:
            raise ValueError(f"{given._value.size} values are too many for the shape {wanted}")
        if given._value.size > 1 and missing:
            value, dtype = np.pad(given._value.ravel(), (0, missing), "edge"), given.dtype
    return creation.constant(value, dtype, shape, name)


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


def stateless_multinomial(
    logits: Any, num_samples: Any, seed: Any, output_dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """tf.random.stateless_categorical."""
    return stateless_categorical(logits, num_samples, seed, output_dtype, name)


def Print(
    input_: Any,
    data: Any,
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """`input_`, after writing the message and the first values of `data` to the standard error."""
    options = {"message": message, "first_n": first_n, "summarize": summarize, "_runs": itertools.count()}
    return raw.Print(input_, list(data), **options, name=name)


def add_check_numerics_ops() -> Any:
    """An operation that checks every floating-point tensor of the default graph for NaN and infinity."""
    if state.graph is None:
        raise RuntimeError("add_check_numerics_ops needs a graph; use tf.debugging.enable_check_numerics")
    floats = [y for op in state.graph.get_operations() for y in op.outputs if y.dtype.is_floating]
    return scopes.group([raw.CheckNumerics(y, message=y.name) for y in floats])


def batch_gather(params: Any, indices: Any, name: str | None = None) -> Any:
    """tf.gather, where all axes of `indices` but the last are shared with `params`."""
    if (indices := convert_to_tensor(indices)).ndim is None:
        raise ValueError("The rank of the indices must be known")
    return gather(params, indices, batch_dims=indices.ndim - 1, name=name)


def batch_to_space(input: Any, crops: Any, block_size: Any, name: str | None = None, block_shape: Any = None) -> Any:
    """tf.batch_to_space for images and square blocks."""
    size = _either(block_size, block_shape, "block_size and block_shape")
    return raw.BatchToSpaceND(input, [size, size], crops, name=name)


def space_to_batch(
    input: Any, paddings: Any, block_size: Any = None, name: str | None = None, block_shape: Any = None
) -> Any:
    """tf.space_to_batch for images and square blocks."""
    size = _either(block_size, block_shape, "block_size and block_shape")
    return raw.SpaceToBatchND(input, [size, size], paddings, name=name)


def clip_by_average_norm(t: Any, clip_norm: Any, name: str | None = None) -> Any:
    """Scales a tensor down until its norm over its number of elements is at most `clip_norm`."""
    t = convert_to_tensor(t)
    return clip_by_norm(t, clip_norm * cast(raw.Size(t), t.dtype), name=name)


def convert_to_tensor_or_indexed_slices(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """convert_to_tensor, which leaves IndexedSlices as they are."""
    if not isinstance(value, IndexedSlices):
        return convert_to_tensor(value, dtype, name=name)
    if dtype is not None and value.dtype != dtype:
        raise ValueError(f"The slices are {value.dtype.name}, not {dtypes.as_dtype(dtype).name}")
    return value


def setdiff1d(x: Any, y: Any, index_dtype: Any = dtypes.int32, name: str | None = None) -> Any:
    """The elements of `x` that are not in `y`, and their places."""
    return raw_op("ListDiff")(x=x, y=y, out_idx=index_dtype, name=name)


def _split_as(result_type: str, pieces: Any) -> Any:
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError(f"result_type must be 'SparseTensor' or 'RaggedTensor', not {result_type!r}")
    return pieces.to_sparse() if result_type == "SparseTensor" else pieces


def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> Any:
    """Splits each string of a vector at any of the bytes of `sep`, which by default is a space."""
    sep = _either(delimiter, sep, "delimiter and sep")
    pieces = SparseTensor(*raw.StringSplit(source, " " if sep is None else sep, skip_empty=skip_empty, name=name))
    return pieces if result_type == "SparseTensor" else _split_as(result_type, RaggedTensor.from_sparse(pieces))


def split_strings(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: Any = None,
    name: str | None = None,
) -> Any:
    """tf.strings.split, by default as a SparseTensor. A scalar counts as a vector of one."""
    texts = _either(source, input, "source and input")
    texts = texts if isinstance(texts, RaggedTensor) else convert_to_tensor(texts, dtypes.string)
    return _split_as(result_type, strings.split(texts[None] if texts.shape.rank == 0 else texts, sep, maxsplit, name))


def split_sparse(
    keyword_required: Any = None,
    sp_input: Any = None,
    num_split: Any = None,
    axis: Any = None,
    name: str | None = None,
    split_dim: Any = None,
) -> Any:
    """tf.sparse.split, whose arguments must be given by keyword."""
    if keyword_required is not None:
        raise ValueError("The arguments of sparse_split must be given by keyword")
    return layout.split(sp_input, num_split, _either(split_dim, axis, "split_dim and axis"), name)


def _to_sparse(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def reduce_sparse(
        sp_input: Any, axis: Any = None, keepdims: Any = None, reduction_axes: Any = None, keep_dims: Any = None
    ) -> Any:
        """The reduction of a SparseTensor as a SparseTensor."""
        axis, keepdims = _either(reduction_axes, axis, "reduction_axes and axis"), keep_dims or keepdims
        return reduce(sp_input, axis, keepdims, output_is_sparse=True)

    return reduce_sparse


reduce_sum_sparse, reduce_max_sparse = map(_to_sparse, (arithmetic.reduce_sum, arithmetic.reduce_max))


def ctc_loss(
    labels: Any,
    inputs: Any = None,
    sequence_length: Any = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: Any = None,
) -> Any:
    """The CTC loss for sparse labels, where the last class is the blank."""
    if not isinstance(labels, SparseTensor):
        raise TypeError(f"labels must be a SparseTensor, not {type(labels).__name__}")
    logits = _either(inputs, logits, "inputs and logits")
    return raw.CTCLoss(
        logits if time_major else raw.Transpose(logits, [1, 0, 2]),
        labels.indices,
        labels.values,
        sequence_length,
        preprocess_collapse_repeated=preprocess_collapse_repeated,
        ctc_merge_repeated=ctc_merge_repeated,
        ignore_longer_outputs_than_inputs=ignore_longer_outputs_than_inputs,
    )[0]


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1, merge_repeated: bool = True
) -> Any:
    """tf.nn.ctc_beam_search_decoder, which by default also joins equal neighbours in its results."""
    options = {"beam_width": beam_width, "top_paths": top_paths, "merge_repeated": merge_repeated}
    *parts, scores = raw.CTCBeamSearchDecoder(inputs, sequence_length, **options)
    return [SparseTensor(*parts[rank::top_paths]) for rank in range(top_paths)], scores


def conv2d_backprop_input(
    input_sizes: Any,
    filter: Any = None,
    out_backprop: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Any:
    """The gradient of conv2d by its input."""
    inputs = input_sizes, _either(filter, filters, "filter and filters"), out_backprop
    return raw.Conv2DBackpropInput(*inputs, **_window(strides, padding, data_format, dilations), name=name)


def conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Any:
    """The gradient of conv2d by its filter."""
    inputs = input, filter_sizes, out_backprop
    return raw.Conv2DBackpropFilter(*inputs, **_window(strides, padding, data_format, dilations), name=name)


def depthwise_conv2d_native(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Any:
    """Convolves each channel alone."""
    return raw.DepthwiseConv2dNative(input, filter, **_window(strides, padding, data_format, dilations), name=name)


def _window(strides: Any, padding: Any, data_format: str, dilations: Any) -> dict[str, Any]:
    margins = {} if isinstance(padding, str) else {"padding": "EXPLICIT", "explicit_paddings": nest.flatten(padding)}
    return {"strides": strides, "padding": padding, "data_format": data_format, "dilations": dilations} | margins


def dilation2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    filters: Any = None,
    dilations: Any = None,
) -> Any:
    """tf.nn.dilation2d for channels that come last."""
    filters, rates = _either(filter, filters, "filter and filters"), _either(rates, dilations, "rates and dilations")
    return convolution.dilation2d(input, filters, strides, padding, "NHWC", rates, name)


def erosion2d(value: Any, kernel: Any, strides: Any, rates: Any, padding: str, name: str | None = None) -> Any:
    """tf.nn.erosion2d for channels that come last."""
    return convolution.erosion2d(value, kernel, strides, padding, "NHWC", rates, name)


def quantize_v2(
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
) -> Any:
    """tf.quantization.quantize with `name` before `round_mode`."""
    return quantize(input, min_range, max_range, T, mode, round_mode, name, narrow_range, axis, ensure_minimum_range)
