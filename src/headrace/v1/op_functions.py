"""Ops that version 1 also offers as functions with positional arguments. The manifest names them by their op."""

from typing import Any

from headrace.api.raw_ops import raw_op


def __getattr__(op_name: str) -> Any:
    return raw_op(op_name, positional=True)
