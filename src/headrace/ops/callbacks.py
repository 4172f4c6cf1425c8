"""The op behind tf.py_function."""

from typing import Any

from headrace.ops.declare import X, no_shape, op


@op(
    "EagerPyFunc",
    "input: *Tin -> output: *Tout",
    lambda _, *, token, Tout, **__: [no_shape()] * len(Tout),
    lambda node, *incoming: node.attrs["token"].gradient(node, incoming),
    host=True,
    reenters=True,
    stateful=True,
    effects=True,
    partial=True,
)
def _call_python(inputs: list[X], *, token: Any, Tout: Any, is_async: bool = False) -> list[X]:
    """`token` maps the input arrays to arrays of the types `Tout`, and has the op's gradient as a method."""
    return token(inputs)
