"""Declaring ops, and the pieces that their shape rules and gradients share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from headrace.core import dtypes, errors, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Fault
from headrace.core.registry import OPS, REQUIRED, Arg, OpDef, raw
from headrace.core.shapes import Shape
from headrace.core.static_values import constant_value
from headrace.ops.dispatch import caller

Body = TypeVar("Body")
X = Any  # an op's input: an array in a body, its description in a rule, a tensor in a gradient


def no_work(*args: Any, **attrs: Any) -> int:
    """For ops that NumPy does without touching the elements."""
    return 0


# These have derivatives that nobody has written. Passing no gradient through them would silently leave a part out.
_UNDERIVED = frozenset(
    """AdjustHue AdjustSaturation AudioSpectrogram CropAndResizeGradBoxes CropAndResizeGradImage
    Dilation2DBackpropFilter Dilation2DBackpropInput ExtractGlimpseV2 FractionalAvgPoolGrad FractionalMaxPoolGrad
    LRNGrad Mfcc RandomGammaGrad ResizeArea StatelessShuffle""".split()
)


class MissingGradient:
    """Stands for the gradient of an op until the user registers one."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, node: Any, *incoming: Any) -> Any:
        fix = f"put tf.stop_gradient around its result, or add tf.RegisterGradient({self._name!r})"
        raise LookupError(errors.describe(f"{self._name} has no gradient", errors.user_site(), fix))


def op(
    name: str, signature: str, shape: Callable[..., Any], gradient: Any = None, **options: Any
) -> Callable[[Body], Body]:
    """Registers the decorated body as an op.

    `signature` reads like "x: T, axis: Tidx! -> y: T"; see `Arg.parse`. The body's keyword-only
    parameters are the op's attributes; a body that takes `**attrs` lists them in the option `attrs`.
    Other options are OpDef's fields, or the allowed dtypes of a type attribute, which are any by default.
    """
    inputs, outputs = ([Arg.parse(text) for text in side.split(",") if text.strip()] for side in signature.split("->"))
    type_attrs = [arg.type_attr for arg in inputs + outputs if arg.type_attr]
    type_attrs += [key for key, value in options.items() if isinstance(value, frozenset)]
    types = {attr: options.pop(attr, dtypes.ANY) for attr in dict.fromkeys(type_attrs)}
    listed = options.pop("attrs", {})
    gradient = MissingGradient(name) if name in _UNDERIVED else gradient

    def register(body: Body) -> Body:
        given: Any = body
        function = given.func if isinstance(given, functools.partial) else given
        code = function.__code__
        names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        taken = {attr: (function.__kwdefaults__ or {}).get(attr, REQUIRED) for attr in names} | listed
        attrs = {attr: default for attr, default in taken.items() if not any(arg.type_attr == attr for arg in inputs)}
        OPS[name] = OpDef(
            name, tuple(inputs), tuple(outputs), attrs, tuple(taken), types, shape, given, gradient, **options
        )
        setattr(raw, name, caller(OPS[name]))
        return body

    return register


def composed(name: str, signature: str, **options: Any) -> Callable[[Body], Body]:
    """Registers an op whose body takes tensors and applies other ops, which give its shapes and its gradient."""
    return op(name, signature, no_shape, composed=True, **options)


def static(x: X, name: str) -> Any:
    """An input of a composed op as Python numbers."""
    if (value := constant_value(x)) is None:
        raise Fault(f"{name} must be a constant", tracing=NotImplementedError)
    return value.tolist()


# Shape rules


def same_shape(x: X, *_: Any, **__: Any) -> Shape:
    return x.shape


def broadcast_shape(*operands: X, **_: Any) -> Shape:
    return functools.reduce(shapes.broadcast, [x.shape for x in operands])


def scalar_shape(*_: Any, **__: Any) -> Shape:
    return ()


def no_shape(*_: Any, **__: Any) -> Shape:
    return None


def need_rank(x: X, rank: int, name: str, *, or_more: bool = False) -> None:
    if x.shape is not None and (len(x.shape) < rank or (len(x.shape) > rank and not or_more)):
        raise Fault(f"{name} must have rank {rank}{' or more' * or_more}, but has shape {x.shape}")


def need_shape(x: X, expected: Shape, name: str) -> Shape:
    if not shapes.compatible(x.shape, expected):
        raise Fault(f"{name} has shape {x.shape}, but must have {expected}")
    return shapes.merge(x.shape, expected)


def need_choice(value: Any, name: str, *choices: Any) -> None:
    if value not in choices:
        raise Fault(f"{name} must be one of {', '.join(map(repr, choices))}; not {value!r}")


def integers(value: Any, name: str, length: int | None = None) -> list[Any]:
    """A static input that must be a vector."""
    if type(value) is not list or any(type(item) is list for item in value) or length not in (None, len(value)):
        raise Fault(f"{name} must be a vector{'' if length is None else f' of length {length}'}, but is {value}")
    return value


def integer(value: Any, name: str) -> Any:
    """A static input that must be one number."""
    if type(value) is list:
        if len(value) != 1:
            raise Fault(f"{name} must be a scalar, but is {value}")
        return integer(value[0], name)
    return value


def dimensions(value: Any, name: str = "shape") -> Shape:
    """A static input that gives a shape."""
    if any(size is not None and size < 0 for size in integers(value, name)):
        raise Fault(f"{name} {value} has a negative size")
    if (shapes.product(value) or 0) >= 2**56:
        raise Fault(f"{name} {value} has too many elements")
    return tuple(value)


def axes_of(axes: Any, rank: int, *, repeats: bool = False) -> list[int]:
    listed = [
        shapes.normalize_axis(int(axis), rank) for axis in integers(axes if type(axes) is list else [axes], "axes")
    ]
    if not repeats and len(set(listed)) < len(listed):
        raise Fault(f"axes {axes} name one axis twice")
    return list(dict.fromkeys(listed))


# Gradients


def shape_of(x: X, dtype: Any = dtypes.int32) -> Any:
    """The shape as a constant where it is known, which keeps `x` itself out of the gradient."""
    return convert_to_tensor(x._dims, dtype) if shapes.is_known(x._dims) else raw.Shape(x, out_type=dtype)


def size_along(x: X, axis: Any) -> Any:
    return raw.GatherV2(shape_of(x), axis % rank_of(x), 0)


def rank_of(x: X) -> Any:
    return raw.Rank(x) if x._dims is None else len(x._dims)


def known(x: X) -> Any:
    """A small input as Python numbers where its value is known, else the tensor itself."""
    value = constant_value(x)
    return x if value is None else value.tolist()


def zeros_like(x: X) -> Any:
    if shapes.is_known(x._dims) and x.dtype.is_numeric:
        return raw.Fill(list(x._dims), convert_to_tensor(0, x.dtype))
    return raw.ZerosLike(x)


def filled(gradients: Sequence[Any], outputs: Sequence[X]) -> list[Any]:
    """The gradients, with zeros for those that are missing."""
    return [zeros_like(y) if dy is None else dy for dy, y in zip(gradients, outputs)]


def conj(x: X) -> Any:
    return raw.Conj(x) if x.dtype.is_complex else x


def unbroadcast(gradient: X, x: X) -> Any:
    """Sums a gradient over the axes along which `x` was broadcast."""
    wide, narrow = gradient._dims, x._dims
    if narrow == ():
        return gradient if wide == () else raw.Sum(gradient, raw.Range(0, rank_of(gradient), 1))
    if wide is None or not shapes.is_known(narrow):
        axes = raw.BroadcastGradientArgs(shape_of(x), shape_of(gradient))[0]
        return raw.Reshape(raw.Sum(gradient, axes), shape_of(x))
    if wide == narrow:
        return gradient
    extra = len(wide) - len(narrow)
    summed = raw.Sum(gradient, [axis for axis in range(len(wide)) if axis < extra or narrow[axis - extra] == 1])
    return summed if summed._dims == narrow else raw.Reshape(summed, list(narrow))


def where(condition: X, x: Any, y: Any = 0) -> Any:
    return raw.SelectV2(condition, x, y)
