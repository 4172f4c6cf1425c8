"""What every distribution offers, in terms of the underscore methods that a subclass defines."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace.api import creation, indexing
from headrace.api.parts import cast, join, with_shape
from headrace.api.scopes import control_dependencies
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.static_values import constant_value
from headrace.ops.declare import X, shape_of

_DIVERGENCES: dict[tuple[type, type], Callable[..., X]] = {}
# For a method that a subclass leaves out: the one that it follows from, and how.
_FOLLOWS: dict[str, tuple[str, Callable[[X], X]]] = {
    "prob": ("log_prob", lambda y: raw.Exp(y)),
    "log_prob": ("prob", lambda y: raw.Log(y)),
    "cdf": ("log_cdf", lambda y: raw.Exp(y)),
    "log_cdf": ("cdf", lambda y: raw.Log(y)),
    "survival_function": ("cdf", lambda y: 1 - y),
    "log_survival_function": ("cdf", lambda y: raw.Log1p(-y)),
    "stddev": ("variance", lambda y: raw.Sqrt(y)),
    "variance": ("stddev", lambda y: y * y),
}


@dataclass(frozen=True, eq=False, repr=False)
class ReparameterizationType:
    """Whether gradients reach a distribution's parameters from its samples."""

    rep_type: str

    def __repr__(self) -> str:
        return f"<Reparameterization Type: {self.rep_type}>"


FULLY_REPARAMETERIZED = ReparameterizationType("FULLY_REPARAMETERIZED")
NOT_REPARAMETERIZED = ReparameterizationType("NOT_REPARAMETERIZED")


def of_one_dtype(*values: Any) -> list[X]:
    """Tensors of the dtype of the first value that has one."""
    dtype = next((x.dtype for x in values if hasattr(x, "dtype")), None)
    return [convert_to_tensor(x, dtype) for x in values]


def _summary(method: str, doc: str) -> Any:
    def summary(self: "Distribution", name: str = method) -> X:
        return self._computed(method)

    summary.__name__, summary.__doc__ = method, doc
    return summary


def _at_value(method: str, doc: str) -> Any:
    def at_value(self: "Distribution", value: Any, name: str = method) -> X:
        return self._computed(method, convert_to_tensor(value, dtype_hint=self.dtype))

    at_value.__name__, at_value.__doc__ = method, doc
    return at_value


class Distribution:
    """A batch of distributions of one family."""

    _event_rank = 0  # how many of the last axes of `_template` are those of one draw
    _template: X  # has the shape of the batch, followed by that of a draw
    _PARAMETERS: tuple[str, ...] = ()  # those that each have the shape of a sample

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        distribution = super().__new__(cls)
        distribution._arguments = args, kwargs  # type: ignore[attr-defined]
        return distribution

    def __init__(
        self,
        dtype: Any,
        reparameterization_type: Any,
        validate_args: bool,
        allow_nan_stats: bool,
        parameters: Any = None,
        graph_parents: Any = None,
        name: str | None = None,
    ) -> None:
        self.dtype, self.reparameterization_type = dtype and dtypes.as_dtype(dtype), reparameterization_type
        self.validate_args, self.allow_nan_stats = validate_args, allow_nan_stats
        self.name, self._parameters = name or type(self).__name__, parameters

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments that it was made with."""
        if self._parameters is not None:
            return {key: value for key, value in self._parameters.items() if key not in ("self", "__class__")}
        args, kwargs = vars(self)["_arguments"]
        bound = inspect.signature(type(self).__init__).bind(self, *args, **kwargs)
        bound.apply_defaults()
        return dict(list(bound.arguments.items())[1:])

    def copy(self, **override_parameters_kwargs: Any) -> Any:
        """Another of its class, with some arguments changed."""
        return type(self)(**self.parameters | override_parameters_kwargs)

    @classmethod
    def param_shapes(cls, sample_shape: Any, name: str = "DistributionParamShapes") -> dict[str, X]:
        """The shape of each parameter for which one sample has this shape."""
        if not cls._PARAMETERS:
            raise NotImplementedError(f"{cls.__name__} has no param_shapes")
        return dict.fromkeys(cls._PARAMETERS, convert_to_tensor(sample_shape, dtypes.int32))

    @classmethod
    def param_static_shapes(cls, sample_shape: Any) -> dict[str, TensorShape]:
        """Like `param_shapes`, for a shape that is known."""
        if not (shape := TensorShape(sample_shape)).is_fully_defined():
            raise ValueError(f"sample_shape must be known, but is {shape}")
        return dict.fromkeys(cls.param_shapes(shape.as_list()), shape)

    def _checked(self, x: X, holds: Callable[[X], X], problem: str) -> X:
        """`x`, which is checked first under `validate_args`."""
        return _after_check(x, holds(x), problem) if self.validate_args else x

    def _positive(self, x: X, name: str) -> X:
        return self._checked(x, lambda x: x > 0, f"{name} must be positive")

    def _where_defined(self, is_defined: X, statistic: X) -> X:
        if self.allow_nan_stats:
            return indexing.where(is_defined, statistic, cast(float("nan"), statistic.dtype))
        return _after_check(statistic, is_defined, "The statistic is undefined, and allow_nan_stats is False")

    def _spread(self, x: X) -> X:
        return raw.BroadcastTo(x, shape_of(self._template))

    def _draws_shape(self, n: X) -> X:
        return join([[n], shape_of(self._template)])

    def _batch_shape(self) -> TensorShape:
        return self._template.shape[: -self._event_rank or None] if hasattr(self, "_template") else TensorShape(None)

    def _event_shape(self) -> TensorShape:
        if not hasattr(self, "_template"):
            return TensorShape(None)
        return TensorShape((self._template._dims or [None])[-1:] * self._event_rank)

    def _batch_shape_tensor(self) -> X:
        return shape_of(self._template)[: -self._event_rank or None]

    def _event_shape_tensor(self) -> X:
        return shape_of(self._template)[-1:]

    @property
    def batch_shape(self) -> TensorShape:
        """The shape of the batch of independent distributions."""
        return TensorShape(self._batch_shape())

    @property
    def event_shape(self) -> TensorShape:
        """The shape of one draw from one of them."""
        return TensorShape(self._event_shape())

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> X:
        """`batch_shape` as a tensor."""
        return _known_or(self.batch_shape, self._batch_shape_tensor)

    def event_shape_tensor(self, name: str = "event_shape_tensor") -> X:
        """`event_shape` as a tensor."""
        return _known_or(self.event_shape, self._event_shape_tensor)

    def is_scalar_batch(self, name: str = "is_scalar_batch") -> X:
        """Whether it is one distribution."""
        return raw.Equal(raw.Size(self.batch_shape_tensor()), 0)

    def is_scalar_event(self, name: str = "is_scalar_event") -> X:
        """Whether a draw is one number."""
        return raw.Equal(raw.Size(self.event_shape_tensor()), 0)

    def sample(self, sample_shape: Any = (), seed: int | None = None, name: str = "sample") -> X:
        """Draws whose shape is `sample_shape`, then the batch's, then an event's."""
        given = creation.as_shape_tensor(sample_shape)
        front = cast(given if given.ndim == 1 else raw.Reshape(given, [-1]), dtypes.int32)
        draws = self._computed("sample_n", raw.Prod(front, 0), seed)
        draws = raw.Reshape(draws, join([front, shape_of(draws)[1:]]), name=name)
        known = constant_value(front)
        outer = TensorShape(None if known is None else known.tolist())
        return with_shape(draws, outer.concatenate(self.batch_shape).concatenate(self.event_shape))

    def _computed(self, method: str, *args: Any) -> X:
        if hasattr(self, f"_{method}"):
            return getattr(self, f"_{method}")(*args)
        if method in _FOLLOWS and hasattr(self, f"_{_FOLLOWS[method][0]}"):
            source, finish = _FOLLOWS[method]
            return finish(self._computed(source, *args))
        raise NotImplementedError(f"{type(self).__name__} has no {method}")

    log_prob = _at_value("log_prob", "The logarithm of the density or the mass.")
    prob = _at_value("prob", "The density or the mass.")
    cdf = _at_value("cdf", "The chance of a draw up to `value`.")
    log_cdf = _at_value("log_cdf", "The logarithm of `cdf`.")
    survival_function = _at_value("survival_function", "The chance of a draw above `value`.")
    log_survival_function = _at_value("log_survival_function", "The logarithm of `survival_function`.")
    quantile = _at_value("quantile", "The inverse of `cdf`.")
    entropy = _summary("entropy", "The entropy in nats.")
    mean = _summary("mean", "The mean.")
    mode = _summary("mode", "The likeliest value.")
    variance = _summary("variance", "The variance.")
    stddev = _summary("stddev", "The standard deviation.")
    covariance = _summary("covariance", "The covariance matrix of a draw that is a vector.")

    def kl_divergence(self, other: Any, name: str = "kl_divergence") -> X:
        """The Kullback-Leibler divergence of `other` from this one."""
        return kl_divergence(self, other, self.allow_nan_stats)

    def cross_entropy(self, other: Any, name: str = "cross_entropy") -> X:
        """The mean over this one of `-other.log_prob`."""
        return self.entropy() + self.kl_divergence(other)

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape} event_shape={self.event_shape}"
        dtype = getattr(self.dtype, "name", None)
        return f"<tfp.distributions.{type(self).__name__} {self.name!r} {shapes} dtype={dtype}>"


def _known_or(shape: TensorShape, computed: Callable[[], X]) -> X:
    return convert_to_tensor(shape.as_list(), dtypes.int32) if shape.is_fully_defined() else computed()


def _after_check(x: X, holds: X, problem: str) -> X:
    with control_dependencies([raw.Assert(raw.All(raw.Reshape(holds, [-1]), 0), [problem])]):
        return raw.Identity(x)


class RegisterKL:
    """A decorator for a function `(a, b, name)` that gives the divergence between two classes."""

    def __init__(self, dist_cls_a: type, dist_cls_b: type) -> None:
        self._key = dist_cls_a, dist_cls_b

    def __call__(self, kl_fn: Any) -> Any:
        if not callable(kl_fn):
            raise TypeError(f"A divergence must be callable, not {kl_fn!r}")
        if self._key in _DIVERGENCES:
            raise ValueError("A divergence of {1.__name__} from {0.__name__} is registered".format(*self._key))
        _DIVERGENCES[self._key] = kl_fn
        return kl_fn


def kl_divergence(distribution_a: Any, distribution_b: Any, allow_nan_stats: bool = True, name: Any = None) -> X:
    """The Kullback-Leibler divergence, by the function that is registered for the nearest base classes."""
    first, second = type(distribution_a).__mro__, type(distribution_b).__mro__
    pairs = [(a, b) for a in first for b in second if (a, b) in _DIVERGENCES]
    if not pairs:
        raise NotImplementedError(f"No divergence of {second[0].__name__} from {first[0].__name__} is registered")
    nearest = min(pairs, key=lambda pair: first.index(pair[0]) + second.index(pair[1]))
    found = _DIVERGENCES[nearest](distribution_a, distribution_b, name=name)
    return found if allow_nan_stats else _after_check(found, ~raw.IsNan(found), "The divergence is NaN")
