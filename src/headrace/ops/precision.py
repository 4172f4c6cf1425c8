"""Automatic mixed precision: the products of traced functions round their float32 operands to bfloat16."""

import dataclasses
import functools
from typing import Any

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.registry import OpDef

_PRODUCTS = ("MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D")  # and the gradients of the convolutions


def _rounded(x: Any) -> Any:
    if type(x) is list:
        return list(map(_rounded, x))
    return a.cast(a.cast(x, dtypes.bfloat16.numpy), a.FLOAT32) if getattr(x, "dtype", None) == a.FLOAT32 else x


@functools.cache
def lowered(op_def: OpDef) -> OpDef:
    """The record with a body of lower precision. It keeps its name, so a saved graph is the same either way."""
    if not op_def.name.startswith(_PRODUCTS) or hasattr(op_def.body, "exact_body"):
        return op_def

    def body(*inputs: Any, **attrs: Any) -> Any:
        return op_def.body(*map(_rounded, inputs), **attrs)

    vars(body)["exact_body"] = op_def.body
    return dataclasses.replace(op_def, body=body)
