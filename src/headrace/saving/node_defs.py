"""Reading a NodeDef's inputs and attributes."""

from typing import Any

from headrace.formats import attributes

Port = tuple[str, str]  # a node's name, and one of its outputs: "0", "output:0", or "^" for a control input
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LAST_WITH_AMBIGUOUS_SCALARS = 21  # up to this producer, a placeholder of unknown shape was written as a scalar


def port(text: str) -> Port:
    if text.startswith("^"):
        return text[1:], "^"
    node, _, output = text.partition(":")
    return node, output or "0"


def attr(node: Any, name: str, default: Any = None) -> Any:
    return attributes.decode(node.attr[name]) if name in node.attr else default


def function_attributes(node: Any) -> list[Any]:
    """The NameAttrList messages of a node."""
    values = node.attr.values()
    return [value.func for value in values if value.HasField("func")] + [f for value in values for f in value.list.func]
