"""Lets ordinary API functions take ragged tensors, and the types that users register.

The namespace hands out each function on tensors inside a `dispatching` wrapper, which also hides headrace's frames
from tracebacks. That costs one test until the first composite tensor is made.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from headrace.api.result_names import result_name, traced_as
from headrace.core import errors
from headrace.core.context import state
from headrace.core.specs import CompositeTensor

Function = Callable[..., Any]


def _names(**by_namespace: str) -> list[str]:
    """In a keyword, `top` is the top level and an underscore is a dot."""
    prefixes = {key: "" if key == "top" else key.replace("_", ".") + "." for key in by_namespace}
    return [prefixes[key] + name for key, names in by_namespace.items() for name in names.split()]


UNARY = _names(
    top="cast clip_by_value ones_like zeros_like",
    bitwise="invert",
    debugging="check_numerics",
    dtypes="saturate_cast",
    image="adjust_brightness adjust_gamma convert_image_dtype random_brightness stateless_random_brightness",
    io="decode_base64 decode_compressed encode_base64",
    math="""abs acos acosh angle asin asinh atan atanh bessel_i0 bessel_i0e bessel_i1 bessel_i1e ceil conj cos cosh
        digamma erf erfc erfcinv erfinv exp expm1 floor imag is_finite is_inf is_nan lgamma log log1p log_sigmoid
        logical_not ndtri negative real reciprocal reciprocal_no_nan rint round rsqrt sigmoid sign sin sinh softplus
        sqrt square tan tanh""",
    math_special="""bessel_j0 bessel_j1 bessel_k0 bessel_k0e bessel_k1 bessel_k1e bessel_y0 bessel_y1 dawsn expint
        fresnel_cos fresnel_sin spence""",
    nn="elu gelu leaky_relu relu relu6 selu silu softsign",
)
# These take ragged tensors by themselves.
UNARY_ON_STRINGS = _names(
    strings="""as_string length lower regex_full_match regex_replace strip substr to_hash_bucket to_hash_bucket_fast
        to_hash_bucket_strong to_number unicode_script unicode_transcode upper"""
)
BINARY = _names(
    top="realdiv truncatediv truncatemod",
    bitwise="bitwise_and bitwise_or bitwise_xor left_shift right_shift",
    dtypes="complex",
    math="""add atan2 divide divide_no_nan equal floordiv floormod greater greater_equal less less_equal logical_and
        logical_or logical_xor maximum minimum multiply multiply_no_nan nextafter not_equal pow scalar_mul
        squared_difference subtract truediv xdivy xlog1py xlogy zeta""",
    nn="sigmoid_cross_entropy_with_logits",
)
ASSERTIONS = _names(
    debugging="""assert_equal assert_greater assert_greater_equal assert_less assert_less_equal assert_near
        assert_none_equal"""
)
# For each module of `api.ragged`, the functions that it has again, by the same name, for composite arguments.
_OWN_VERSIONS = {
    "arrays": _names(
        top="bitcast concat dynamic_partition expand_dims one_hot rank reverse size split squeeze stack tile",
        debugging="assert_type",
    ),
    "text": ["print"],
    "selection": _names(top="gather gather_nd where"),
    "dynamic_shape": _names(top="broadcast_dynamic_shape broadcast_to fill ones reshape shape zeros"),
    "reductions": _names(
        linalg="matmul",
        math="""add_n bincount cumsum reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_std
            reduce_sum reduce_variance unsorted_segment_max unsorted_segment_mean unsorted_segment_min
            unsorted_segment_prod unsorted_segment_sqrt_n unsorted_segment_sum""",
        nn="dropout log_softmax softmax",
        nn_experimental="stateless_dropout",
    ),
}
# The module and the name of each function's version for ragged tensors.
RAGGED = {
    **dict.fromkeys(UNARY, ("elementwise", "unary")),
    **dict.fromkeys(BINARY, ("elementwise", "binary")),
    **dict.fromkeys(ASSERTIONS, ("elementwise", "assertion")),
    **{path: (module, path.rpartition(".")[2]) for module, paths in _OWN_VERSIONS.items() for path in paths},
}
# These keep zeros, so they work on the values of a sparse tensor.
_KEEP_ZEROS = frozenset(
    _names(math="abs asin asinh atan atanh bessel_i1e erf negative sign sin sinh sqrt square tan tanh")
)
_TAKE_LISTS = frozenset({"concat", "stack", "math.add_n", "print"})

_awake = False
wrappers: dict[Function, Function] = {}  # by the plain function
_fallbacks: list[tuple[Function | None, Function]] = []  # a function, or None for all; and what is offered its calls


def wake() -> None:
    """From now on, arguments may be composite."""
    global _awake
    _awake = True


def add_fallback(function: Function | None, handle: Function) -> None:
    """Offers `handle(function, args, kwargs)` the calls with a library's own tensors. It may give NotImplemented."""
    _fallbacks.insert(0 if function else len(_fallbacks), (function, handle))
    wake()


def has_fallbacks() -> bool:
    """Whether a library has asked for the calls with its own tensors."""
    return bool(_fallbacks)


def is_foreign(value: Any) -> bool:
    """Whether `value` is a library's symbolic tensor, such as Keras 2's."""
    return hasattr(type(value), "is_tensor_like")


def fall_back(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of the first library that takes this call, or NotImplemented."""
    for owner, handle in _fallbacks:
        if owner in (None, function) and (result := handle(function, args, kwargs)) is not NotImplemented:
            return result
    return NotImplemented


def foreign_call(path: str, *args: Any) -> Any:
    """What an operator gives for a library's symbolic tensor: its call of the function with this public name."""
    namespace, _, name = f"tensorflow.{path}".rpartition(".")
    return fall_back(getattr(importlib.import_module(namespace), name), args, {})


class Dispatcher:
    """Chooses among the versions of one API function."""

    def __init__(self, function: Function, path: str) -> None:
        self.function, self.path = function, path
        self.handlers: list[tuple[Function, Callable[[dict[str, Any]], bool], Function]] = []  # owner, test, call

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def _built_in(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return self.path in _TAKE_LISTS and any(map(self._built_in, value))
        if not isinstance(value, CompositeTensor):
            return False
        module = RAGGED[self.path][0]
        is_shape = module == "dynamic_shape" and hasattr(value, "row_partitions")
        is_sparse = self.path in (*_KEEP_ZEROS, "math.bincount", "print") and hasattr(value, "_at_entries")
        return is_shape or is_sparse or hasattr(value, "_row_partition")

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.handlers:
            given = self.signature.bind(*args, **kwargs).arguments
            for _, accepts, call in reversed(self.handlers):
                if accepts(given) and (result := call(*args, **kwargs)) is not NotImplemented:
                    return result
        if self.path not in RAGGED or not any(map(self._built_in, (*args, *kwargs.values()))):
            return self.function(*args, **kwargs)
        module, name = RAGGED[self.path]
        version = getattr(importlib.import_module(f"headrace.api.ragged.{module}"), name)
        if module != "elementwise":
            return version(*args, **kwargs)
        return version(self.function, self.signature.bind(*args, **kwargs).arguments)


def dispatching(function: Function, path: str) -> Function:
    """The one wrapper of an API function, whose public name is `path`."""
    if function in wrappers:
        return wrappers[function]
    dispatcher = Dispatcher(function, path)
    handlers = dispatcher.handlers
    suspects = (CompositeTensor, list, tuple) if path in _TAKE_LISTS else CompositeTensor

    entry = result_name(path)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            if _awake:
                for value in (*args, *kwargs.values()) if kwargs else args:
                    if _fallbacks and is_foreign(value):
                        if (result := fall_back(wrapper, args, kwargs)) is not NotImplemented:
                            return result
                    if handlers or isinstance(value, suspects):
                        return dispatcher(args, kwargs)
            if entry and state.graph is not None:
                return traced_as(entry, function, dispatcher.signature.bind(*args, **kwargs))
            return function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, TypeError | ValueError | AttributeError):  # there may be a foreign tensor in a list
                if (result := fall_back(wrapper, args, kwargs)) is not NotImplemented:
                    return result
            errors.hide_frames(error)
            raise

    if path:  # where pickle finds it
        wrapper.__module__, _, wrapper.__qualname__ = f"tensorflow.{path}".rpartition(".")
    vars(wrapper).update(_dispatcher=dispatcher, __signature__=dispatcher.signature)
    return wrappers.setdefault(function, wrapper)
