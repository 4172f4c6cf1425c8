"""The base of the layers, and their forms as functions."""

import importlib
import inspect
import re
from collections.abc import Callable
from typing import Any

from headrace.api.reductions import reduce_sum
from headrace.core import dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.tensor import is_tensor, is_variable
from headrace.core.trackable import AutoTrackable
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.variable_scopes import VariableScope, get_variable, sharing, variable_scope

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")
_PENALTIES: dict[str, Callable[[Any], Any]] = {"l1": abs, "l2": lambda x: x * x, "l1_l2": lambda x: abs(x) + x * x}


class Layer(AutoTrackable):
    """Opens a variable scope and calls `build` when it is first called, and `call` in that scope each time."""

    _scope: Any
    _weights: list[Any]
    updates: list[Any]
    losses: list[Any]

    def __init__(self, trainable: bool = True, name: Any = None, dtype: Any = None, **kwargs: Any) -> None:
        if unknown := kwargs.keys() - {"_scope", "_reuse", "activity_regularizer", "autocast"}:
            raise TypeError(f"{type(self).__name__} takes no argument {sorted(unknown)[0]}")
        default_name = _WORD_BOUNDARY.sub("_", type(self).__name__).lower()
        self.name = self._base_name = getattr(name, "name", name) or default_name
        self.trainable, self.built = trainable, False
        self.activity_regularizer, self._reuse = kwargs.get("activity_regularizer"), kwargs.get("_reuse")
        self._dtype = dtype and dtypes.as_dtype(dtype)
        self._wanted_scope = name if isinstance(name, VariableScope) else kwargs.get("_scope")
        vars(self).update(_scope=None, _weights=[], updates=[], losses=[])  # none of these is for checkpoints

    @property
    def dtype(self) -> Any:
        return self._dtype and self._dtype.name

    @property
    def scope_name(self) -> str:
        if self._scope is None:
            raise ValueError(f"The layer {self.name} gets its scope when it is first called")
        return self._scope.name

    def _inner_layers(self) -> list["Layer"]:
        return [x for value in vars(self).values() for x in _flat(value) if isinstance(x, Layer)]

    @property
    def weights(self) -> list[Any]:
        found = self._weights + [x for layer in self._inner_layers() for x in layer.weights]
        return sorted({id(x): x for x in found}.values(), key=lambda x: not x.trainable)

    @property
    def trainable_weights(self) -> list[Any]:
        return [x for x in self.weights if x.trainable and self.trainable]

    @property
    def non_trainable_weights(self) -> list[Any]:
        return [x for x in self.weights if not (x.trainable and self.trainable)]

    variables, trainable_variables, non_trainable_variables = weights, trainable_weights, non_trainable_weights

    def _entered(self, scope: Any = None, reuse: Any = None) -> Any:
        if self._scope is None:
            wanted = self._wanted_scope or scope or (self._base_name if self._reuse else None)
            with variable_scope(wanted, self._base_name, auxiliary_name_scope=False) as opened:
                self._scope, self.name = opened, opened.name.rpartition("/")[2]
        return variable_scope(self._scope, reuse=reuse or self._reuse, auxiliary_name_scope=False)

    def add_weight(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: Any = None,
        **options: Any,
    ) -> Any:
        """Makes a variable in the layer's scope, or finds it if that reuses."""
        if isinstance(initializer, str):
            initializer = _public("initializers", initializer)()
        if isinstance(regularizer, str):
            regularizer = _named_regularizer(regularizer)
        trainable = self.trainable and trainable is not False
        before = len(graphs.get_collection_ref(GraphKeys.REGULARIZATION_LOSSES))
        with self._entered():
            variable = get_variable(
                name, shape, dtype or self._dtype, initializer, regularizer, trainable, constraint=constraint, **options
            )
        self.losses.extend(graphs.get_collection_ref(GraphKeys.REGULARIZATION_LOSSES)[before:])
        self._weights.extend(variable if hasattr(variable, "_get_variable_list") else [variable])
        if is_variable(variable):
            self._track_trackable(variable, name, overwrite=True)
        return variable

    add_variable = add_weight

    def add_loss(self, losses: Any, inputs: Any = None) -> None:
        """Adds to the graph's regularization losses."""
        self._collect(GraphKeys.REGULARIZATION_LOSSES, self.losses, losses)

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        """Adds to the graph's update ops."""
        self._collect(GraphKeys.UPDATE_OPS, self.updates, updates)

    def _collect(self, key: str, own: list[Any], items: Any) -> None:
        if not graphs.building():
            return
        for item in nest.flatten(items):
            own.append(item)
            graphs.add_to_collection(key, item)

    def build(self, input_shape: Any) -> None:
        """Makes the variables. The first call of the layer does that, unless it has been done."""
        self.built = True

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Computes the outputs."""
        return inputs

    def __call__(self, inputs: Any, *args: Any, scope: Any = None, **kwargs: Any) -> Any:
        if all(isinstance(x, int | float) for x in nest.flatten(inputs)):  # a nested list of numbers is one tensor
            inputs = convert_to_tensor(inputs)
        inputs = nest.map_structure(lambda x: x if is_tensor(x) else convert_to_tensor(x), inputs)
        shares = self.built and sharing()
        with self._entered(scope, shares), graphs.name_scope(self._scope.name.rpartition("/")[2]):
            if not self.built:
                first = nest.flatten(inputs)[0].dtype
                self._dtype = self._dtype or (first if first.is_floating else dtypes.float32)
                self.build(nest.map_structure(lambda x: x.shape, inputs))
            outputs = self.call(inputs, *args, **kwargs)
            self.built = True
            if self.activity_regularizer and state.graph is not None:
                for y in nest.flatten(outputs):
                    self.add_loss(self.activity_regularizer(y) / raw.Cast(raw.Shape(y)[0], DstT=y.dtype))
        return outputs

    def apply(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Calls it."""
        return self(inputs, *args, **kwargs)


class BuiltIn(Layer):
    """A layer of one input, whose `build` takes that input's shape in any form."""

    def build(self, input_shape: Any) -> None:
        self._add_variables(TensorShape(input_shape))
        super().build(input_shape)

    def _add_variables(self, input_shape: Any) -> None:
        """Only layers that have variables need this."""


def _named_regularizer(name: str) -> Callable[[Any], Any]:
    """As Keras reads these names."""
    if name not in _PENALTIES:
        raise ValueError(f"A regularizer must be a function or one of {', '.join(_PENALTIES)}, not {name!r}")
    return lambda weights: 0.01 * reduce_sum(_PENALTIES[name](weights))


def activation_of(given: Any) -> Any:
    """An activation, which may be given by its name in tf.nn."""
    if not isinstance(given, str):
        return given
    return None if given == "linear" else _public("nn", given)


def _public(namespace: str, name: str) -> Any:
    found = getattr(importlib.import_module(f"tensorflow.compat.v1.{namespace}"), name, None)
    if found is None:
        raise ValueError(f"There is no {name!r} in tf.compat.v1.{namespace}")
    return found


def _flat(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def as_function(kind: type, training_after: str | None = None) -> Callable[..., Any]:
    """A function that makes a layer and calls it once. It takes `inputs`, the class's parameters and `reuse`."""

    def parameter(name: str, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)

    parameters = [parameter("inputs")]
    for own in inspect.signature(kind).parameters.values():
        if own.kind is own.POSITIONAL_OR_KEYWORD:
            parameters.append(own)
        if own.name == training_after:
            parameters.append(parameter("training", False))
        if own.name == "name":
            parameters.append(parameter("reuse", None))
    signature = inspect.Signature(parameters)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        inputs, reuse = given.pop("inputs"), given.pop("reuse", None)
        mode = {"training": given.pop("training", False)} if training_after else {}
        return kind(**given, _scope=given.get("name"), _reuse=reuse)(inputs, **mode)

    function.__doc__, function.__signature__ = kind.__doc__, signature  # type: ignore[attr-defined]
    return function
