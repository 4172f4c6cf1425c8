"""Adds the nodes of a GraphDef to a graph."""

import heapq
import re
from dataclasses import dataclass, field
from typing import Any

from headrace.capi import op_defs
from headrace.capi.graph import Graph, Node, Output, add_function, type_of, unique
from headrace.capi.memory import let_go_of
from headrace.formats import schemas
from headrace.formats.graphs import VERSIONS
from headrace.saving import importing, node_defs

Key = tuple[str, int]  # a node's name in the GraphDef, and its output or CONTROL
CONTROL = -1
_NAME = re.compile(r"[A-Za-z0-9._][A-Za-z0-9_./>-]*")


@dataclass
class Options:
    """TF_ImportGraphDefOptions."""

    prefix: str = ""
    device: str = ""
    uniquify_names: bool = False
    uniquify_prefix: bool = False
    validate_colocation: bool = True
    checked: bool = True  # else a node is first looked at when it is used
    input_map: dict[Key, Output] = field(default_factory=dict)
    controls: list[Node] = field(default_factory=list)
    outputs: list[Key] = field(default_factory=list)
    operations: list[str] = field(default_factory=list)


@dataclass
class Results:
    """TF_ImportGraphDefResults."""

    outputs: list[Output]
    operations: list[Node]
    unused_mappings: list[Key]


def key_of(text: str) -> Key:
    name, output = node_defs.port(text)
    if output == "^":
        return name, CONTROL
    return (name, int(output)) if output.isdigit() else (text, 0)


def _in_order(definitions: Any, mapped: Any) -> list[Any]:
    """Each node after its inputs, but for the edges that close loops, and otherwise as listed."""
    position = {node.name: index for index, node in enumerate(definitions)}
    if len(position) < len(definitions):
        repeated = next(node.name for index, node in enumerate(definitions) if position[node.name] != index)
        raise ValueError(f"The GraphDef has two nodes named '{repeated}'")
    waiting = [0] * len(definitions)  # for how many inputs
    followers: list[list[int]] = [[] for _ in definitions]
    for index, node in enumerate(definitions):
        for key in [key for key in map(key_of, node.input) if key not in mapped]:
            if key[0] not in position:
                raise ValueError(f"'{node.name}' takes '{key[0]}', which the GraphDef lacks")
            if not definitions[position[key[0]]].op.endswith("NextIteration"):
                waiting[index] += 1
                followers[position[key[0]]].append(index)
    ready, ordered = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(definitions[index])
        for follower in followers[index]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    if len(ordered) < len(definitions):
        raise ValueError(f"{len(definitions) - len(ordered)} nodes are in a cycle, or follow one")
    return ordered


def _new_names(graph: Graph, definitions: Any, options: Options) -> dict[str, str]:
    taken, prefix = graph.scopes(), options.prefix.removesuffix("/")
    prefix = prefix and f"{unique(prefix, taken) if options.uniquify_prefix else prefix}/"
    names = {node.name: prefix + node.name for node in definitions}
    if invalid := [name for name in names.values() if options.checked and not _NAME.fullmatch(name)]:
        raise ValueError(f"'{invalid[0]}' is not a valid name for a node")
    if prefix.startswith("_") and options.checked:
        raise ValueError(f"A prefix cannot start with an underscore, as '{prefix}' does")
    if options.uniquify_names:
        clashing = [name for name in names if names[name] in taken]
        taken.update(names.values())
        for name in clashing:
            names[name] = unique(names[name], taken)
            taken.add(names[name])
    return names


def _renamed(original: Any, names: dict[str, str], options: Options, producer: int) -> Any:
    definition = schemas.NodeDef()
    definition.CopyFrom(original)
    definition.name, definition.device = names[original.name], original.device or options.device
    groups = definition.attr["_class"].list.s if "_class" in definition.attr else []
    for index, group in enumerate(groups):
        if (other := group.decode().removeprefix("loc:@")) in names:
            groups[index] = f"loc:@{names[other]}".encode()
        elif options.validate_colocation and options.checked:
            raise ValueError(f"'{original.name}' is to share a device with '{other}', which the GraphDef lacks")
    if (
        original.op == "Placeholder"
        and producer <= node_defs.LAST_WITH_AMBIGUOUS_SCALARS
        and "shape" in definition.attr
    ):
        definition.attr["shape"].shape.unknown_rank = not definition.attr["shape"].shape.dim
    return definition


def _add_defaults(node: Node) -> None:
    """Also the types of inputs, which files leave out where they are the op's default and records have none."""
    op_def = op_defs.lookup(node.definition.op, node.graph.functions)
    attrs = node.definition.attr
    if op_def is None:
        return
    for each in op_def.attr:
        if each.name not in attrs and each.HasField("default_value"):
            attrs[each.name].CopyFrom(each.default_value)
    position = 0
    for arg in op_def.input_arg:
        if arg.type_attr and arg.type_attr not in attrs and position < len(node.inputs):
            attrs[arg.type_attr].type = type_of(node.inputs[position]) % op_defs.REFERENCE
        if arg.type_list_attr not in ("", *attrs) or arg.number_attr not in ("", *attrs):
            return
        position += len(op_defs.arg_types(arg, attrs)) if op_defs.is_list(arg) else 1


def merge(graph: Graph, graph_def: Any, options: Options) -> Results:
    """Adds every node and function, or none."""
    if graph_def.versions.min_consumer > VERSIONS["producer"]:
        raise ValueError(
            f"The GraphDef needs version {graph_def.versions.min_consumer} of the format, which is too new"
        )
    let_go_of(graph_def.ByteSize())  # earlier graphs were likely as large
    with graph.transaction():
        for function in graph_def.library.function:
            add_function(graph.functions, function)
        was_empty, names = not graph.nodes, _new_names(graph, graph_def.node, options)
        originals, mapped, used = _in_order(graph_def.node, options.input_map), options.input_map, set()
        added = {x.name: graph.insert(_renamed(x, names, options, graph_def.versions.producer)) for x in originals}

        def resolve(key: Key) -> Output:
            used.add(key)
            if key not in mapped and key[0] not in added:
                raise ValueError(f"The GraphDef has no node '{key[0]}'")
            return mapped.get(key) or (added[key[0]], key[1])

        for original in originals:
            keys, node = list(map(key_of, original.input)), added[original.name]
            edges = list(map(resolve, keys))
            waits = options.controls if all(key in mapped for key in keys) else []
            node.connect([x for x in edges if x[1] != CONTROL], [x for x, i in edges if i == CONTROL] + waits)
            _add_defaults(node)
        if options.checked:
            for node in added.values():
                op = node.definition.op
                if op_defs.lookup(op, graph.functions) or not importing.implements(op):
                    graph.check(node)
                graph.tensors(node)
        outputs = list(map(resolve, options.outputs))
        for node, index in outputs:
            if index != CONTROL and not 0 <= index < len(node.types):
                raise ValueError(f"Node '{node.name}' has no output {index}")
        if missing := [name for name in options.operations if name not in added]:
            raise ValueError(f"The GraphDef has no node '{missing[0]}'")
        unused = [key for key in mapped if key not in used]
        unused = sorted(key for key in unused if key[0] not in added or key[1] >= len(added[key[0]].types))
        graph.gradients |= {each.function_name: each.gradient_func for each in graph_def.library.gradient}
        theirs, ours = graph_def.versions, graph.versions
        ours.producer = theirs.producer if was_empty and not options.checked else min(ours.producer, theirs.producer)
        ours.min_consumer = max(ours.min_consumer, theirs.min_consumer)
        return Results(outputs, [added[name] for name in options.operations], unused)
