"""What the results of functions that add several ops are called in a graph, where programs look them up by name."""

import inspect
from collections.abc import Callable
from typing import Any

from headrace.core import context, nest
from headrace.core.context import state
from headrace.core.tensor import SymbolicTensor
from headrace.function.tracing import scope_for

# The part before a slash is the scope of all the function's ops, which its `name` replaces.
_ENTRIES = """
    adjust_brightness/Identity adjust_contrast/Identity adjust_hue/Identity adjust_saturation/Identity argsort/TopKV2
    batch_normalization=batchnorm/add_1 bincount/DenseBincount boolean_mask/GatherV2 categorical/Multinomial
    clip_by_global_norm/Mul clip_by_norm clip_by_value confusion_matrix/ScatterNd conv2d_transpose
    convert_image_dtype=convert_image count_nonzero/Sum crelu=CRelu/Relu depthwise_conv2d=depthwise div divide=truediv
    divide_no_nan=div_no_nan dropout/SelectV2 einsum/Einsum embedding_lookup/Identity eye/diag floordiv gelu=Gelu/mul_2
    global_norm/global_norm grayscale_to_rgb in_top_k/InTopKV2 l2_normalize linspace/Slice log_sigmoid=LogSigmoid
    matrix_transpose/transpose matvec=MatVec/Squeeze moments/Squeeze multinomial/Multinomial multiply_no_nan
    norm/Squeeze normal=random_normal one_hot ones_like per_image_standardization random_crop random_normal
    random_uniform/RandomUniform reduce_logsumexp=ReduceLogSumExp reduce_std/Sqrt reduce_variance/Mean_1
    repeat=Repeat/Reshape_1 resize/ResizeBilinear resize_images=resize/ResizeBilinear rgb_to_grayscale saturate_cast
    scalar_mul sequence_mask=SequenceMask/Less sigmoid_cross_entropy_with_logits=logistic_loss
    softmax_cross_entropy_with_logits/Reshape_2
    softmax_cross_entropy_with_logits_v2=softmax_cross_entropy_with_logits/Reshape_2 sort/sub_1
    sparse_softmax_cross_entropy_with_logits=SparseSoftmaxCrossEntropyWithLogits/SparseSoftmaxCrossEntropyWithLogits
    stateless_normal=stateless_random_normal stateless_truncated_normal stateless_uniform=stateless_random_uniform
    stft/rfft tensordot=Tensordot trace=Trace truediv truncated_normal uniform=random_uniform/RandomUniform xw_plus_b
    zero_fraction/fraction zeros_like
"""
_NAMES = {entry.partition("=")[0].partition("/")[0]: entry.rpartition("=")[2] for entry in _ENTRIES.split()}
_NAMESPACES = ("", "dtypes", "image", "linalg", "math", "nn", "random", "signal")


def result_name(path: str) -> str | None:
    """The entry for the function with this public name, if it has one."""
    namespace, _, name = path.removeprefix("compat.v1.").rpartition(".")
    return _NAMES.get(name) if namespace in _NAMESPACES else None


def traced_as(entry: str, function: Callable[..., Any], given: inspect.BoundArguments) -> Any:
    """Traces a call within its scope, and names the op of its first result."""
    default, _, last = entry.partition("/")
    graph: Any = state.graph
    name, start = given.arguments.pop("name", None) or default, len(graph.operations)
    scope = name if name.endswith("/") else scope_for(name)
    with context.overridden(name_scope=scope):
        result = function(*given.args, **given.kwargs)
        first = next(iter(nest.flatten(result)), None)
        if type(first) is SymbolicTensor and first.op in graph.operations[start:] and first.op.name != scope + last:
            first.op.name = graph.unique_name(last) if last else scope[:-1]
    return result
