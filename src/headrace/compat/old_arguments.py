"""Functions of tf.compat.v1 that are today's under older parameters. Each is made on first use, by its path."""

import ast
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from headrace.api import embeddings
from headrace.compat.manifest.v1_shared import OLD_PARAMETERS
from headrace.core import dtypes

_RENAMED = {
    "axis": "concat_dim dim dimension reduction_axes reduction_indices squeeze_dims",
    "batch_axis": "batch_dim",
    "box_indices": "box_ind",
    "device_name": "device_name_or_function",
    "dilations": "dilation_rate rate",
    "dtype_hint": "preferred_dtype",
    "expand_nonconcat_dims": "expand_nonconcat_dim",
    "filters": "filter",
    "input": "input_tensor string_tensor t tensor value",
    "input_bytes": "bytes",
    "keepdims": "keep_dims",
    "labels": "targets",
    "mean": "m",
    "message": "msg",
    "output_dtype": "Targmax",
    "seq_axis": "seq_dim",
    "threshold": "thresh",
    "variance": "v",
    "x": "t",
}
# These change no result.
_HINTS = """arg_types arg_values colocate_gradients_with_ops data indentation optimize partition_strategy summarize
    use_cudnn_on_gpu validate_indices"""
_TABLES = "params", "weights", "biases", "embedding_weights"


def _parameter(text: str) -> inspect.Parameter:
    name, optional, default = text.partition("=")
    value = (
        (getattr(dtypes, default, None) or ast.literal_eval(default or "None")) if optional else inspect.Parameter.empty
    )
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=value)


def _new_name(old: str, current: Any) -> str | None:
    return next(
        (new for new in (old, *(new for new in _RENAMED if old in _RENAMED[new].split())) if new in current), None
    )


def _dealt(table: Any, strategy: str) -> Any:
    if strategy not in ("div", "mod"):
        raise ValueError(f"partition_strategy must be 'div' or 'mod', not {strategy!r}")
    return embeddings.Dealt(table) if strategy == "mod" and embeddings.has_parts(table) else table


@functools.cache
def __getattr__(path: str) -> Callable[..., Any]:
    if path not in OLD_PARAMETERS:
        raise AttributeError(path)
    function: Any = functools.reduce(getattr, path.split("."), importlib.import_module("tensorflow"))
    signature = inspect.Signature(list(map(_parameter, OLD_PARAMETERS[path].split())))
    current = inspect.signature(function).parameters
    targets = {old: _new_name(old, current) for old in signature.parameters}
    defaults = {old: p.default for old, p in signature.parameters.items() if p.default is not p.empty}
    base = {name: None for name, p in current.items() if p.default is p.empty and name in targets.values()}
    base |= {new: value for old, value in defaults.items() if (new := targets[old]) and value is not None}

    @functools.wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        given: dict[str, Any] = {}
        arguments = signature.bind(*args, **kwargs).arguments
        for old, value in arguments.items():
            new = targets[old]
            if value is None:
                continue
            if new in given:
                raise ValueError(f"{path} got {new} under both its old and its new name")
            if new is not None:
                given[new] = value
            elif old not in _HINTS.split() and value != defaults[old]:
                raise NotImplementedError(f"tf.compat.v1.{path} with {old}={value!r} is not implemented in headrace")
        if "partition_strategy" in targets:
            strategy = arguments.get("partition_strategy", defaults["partition_strategy"])
            given |= {name: _dealt(given[name], strategy) for name in _TABLES if name in given}
        return function(**base | given)

    adapted.__signature__ = signature  # type: ignore[attr-defined]
    return adapted
