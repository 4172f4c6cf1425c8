"""The functions that a SavedModel offers to servers: tensors by keyword in, a dict of tensors out."""

import inspect
from collections.abc import Mapping
from typing import Any

from headrace.core import nest
from headrace.core.specs import TensorSpec
from headrace.core.tensor import is_tensor
from headrace.core.trackable import children_of, is_function
from headrace.function.polymorphic import ConcreteFunction, Function, function
from headrace.saving.functions import _SignatureMap
from headrace.saving.model_files import DEFAULT_SERVING_SIGNATURE_DEF_KEY


def _only_trace(given: Any) -> Any:
    if isinstance(given, Function) and given.input_signature is not None:
        return given._list_all_concrete_functions()[0]
    return given if isinstance(given, ConcreteFunction) else None


def _default(root: Any, children: Mapping[str, Any]) -> Any:
    """What is served when no signature is given: the object's own choice, or its only function."""
    if existing := getattr(root, "signatures", None):
        return existing
    own: Any = children.get("_default_save_signature") or getattr(root, "_default_save_signature", None)
    if isinstance(own, ConcreteFunction):
        return own
    if own is not None and own.input_signature is None:  # Keras 2's has been traced once
        return _only_trace(own) or {}
    if own is not None and len(own.input_signature) == len(own._parameters.positional):  # Keras's may not fit
        return own
    functions = list(filter(is_function, children.values()))
    trace = _only_trace(functions[0]) if len(functions) == 1 else None
    try:
        return _wrapped(trace) if trace else {}
    except ValueError:
        return {}


def _named_outputs(result: Any) -> dict[str, Any]:
    if result is None:
        return {}
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if not isinstance(result, Mapping):
        listed = result if isinstance(result, list | tuple) else [result]
        result = {f"output_{position}": value for position, value in enumerate(listed)}
    for key, value in result.items():
        if not isinstance(key, str) or not is_tensor(value):
            raise ValueError(f"A signature must return one tensor for each name, but {key!r} is {value!r}")
    return dict(result)


def _wrapped(trace: Any) -> Any:
    params = trace.inputs[: len(trace.inputs) - len(trace.captured_inputs)]
    if any(x.dtype.name == "resource" for x in params):
        raise ValueError(f"A signature cannot take a variable as an argument, as {trace.name} does")
    specs = {x.op.name: TensorSpec.from_tensor(x) for x in params}

    def signature_wrapper(**given: Any) -> dict[str, Any]:
        return _named_outputs(trace.call([given[name] for name in specs]))

    if all(name.isidentifier() for name in specs):
        keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in sorted(specs)]
        vars(signature_wrapper)["__signature__"] = inspect.Signature(keywords)
    return function(signature_wrapper, autograph=False).get_concrete_function(**specs)


def signature_map(root: Any, signatures: Any, children: Mapping[str, Any]) -> _SignatureMap:
    """The signatures to save, from what the user gave."""
    if nest.flatten(own := children_of(root).get("signatures", ())) and not isinstance(own, _SignatureMap):
        raise ValueError("The attribute `signatures` is reserved for the loaded model; rename or delete it")
    signatures = _default(root, children) if signatures is None else signatures
    given = signatures if isinstance(signatures, Mapping) else {DEFAULT_SERVING_SIGNATURE_DEF_KEY: signatures}
    traces = {key: _only_trace(value) for key, value in given.items()}
    for key, trace in traces.items():
        if trace is None:
            raise ValueError(
                f"The signature {key!r} must be a concrete function or a tf.function with an input_signature, "
                f"not {given[key]!r}"
            )
    wrapped = {trace: _wrapped(trace) for trace in set(traces.values())}
    return _SignatureMap({key: wrapped[trace] for key, trace in traces.items()})
