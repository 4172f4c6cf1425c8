"""tf.compat.v1.profiler: counts of a graph's parameters and floating-point operations."""

import collections
import copy
import re
from collections.abc import Iterator
from typing import Any

from headrace.formats import files, schemas
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.op_costs import float_ops

_TRAINABLE = "_trainable_variables"
_FIELDS = {"params": "parameters", "float_ops": "float_ops"}


def _defaults(**changes: Any) -> dict[str, Any]:
    options: dict[str, Any] = {f"min_{x}": 0 for x in ("bytes", "micros", "params", "float_ops", "occurrence")}
    options |= {f"{x}_regexes": [".*"] for x in ("account_type", "start_name", "show_name")}
    options |= {"trim_name_regexes": [], "hide_name_regexes": [], "step": -1, "output": "stdout", "order_by": "name"}
    return options | {"max_depth": 10000, "account_displayed_op_only": True} | changes


class ProfileOptionBuilder:
    """Builds the dict of options for `profile`. Each method but `build` gives the builder back."""

    def __init__(self, options: Any = None) -> None:
        usual = _defaults(max_depth=100, account_displayed_op_only=False, select=["micros"])
        self._options = copy.deepcopy(usual if options is None else options)

    @staticmethod
    def trainable_variables_parameter() -> dict[str, Any]:
        """Options that count the elements of the trainable variables."""
        return _defaults(account_type_regexes=[_TRAINABLE], select=["params"])

    @staticmethod
    def float_operation() -> dict[str, Any]:
        """Options that count floating-point operations."""
        return _defaults(min_float_ops=1, order_by="float_ops", select=["float_ops"])

    def build(self) -> dict[str, Any]:
        """The options."""
        return copy.deepcopy(self._options)

    def _with(self, **options: Any) -> "ProfileOptionBuilder":
        self._options |= {name: copy.copy(value) for name, value in options.items() if value is not None}
        return self

    def with_max_depth(self, max_depth: int) -> "ProfileOptionBuilder":
        return self._with(max_depth=max_depth)

    def with_min_parameters(self, min_params: int) -> "ProfileOptionBuilder":
        return self._with(min_params=min_params)

    def with_min_float_operations(self, min_float_ops: int) -> "ProfileOptionBuilder":
        return self._with(min_float_ops=min_float_ops)

    def with_min_occurrence(self, min_occurrence: int) -> "ProfileOptionBuilder":
        return self._with(min_occurrence=min_occurrence)

    def with_accounted_types(self, account_type_regexes: Any) -> "ProfileOptionBuilder":
        return self._with(account_type_regexes=account_type_regexes)

    def with_node_names(
        self,
        start_name_regexes: Any = None,
        show_name_regexes: Any = None,
        hide_name_regexes: Any = None,
        trim_name_regexes: Any = None,
    ) -> "ProfileOptionBuilder":
        self._with(start_name_regexes=start_name_regexes, show_name_regexes=show_name_regexes)
        return self._with(hide_name_regexes=hide_name_regexes, trim_name_regexes=trim_name_regexes)

    def account_displayed_op_only(self, is_true: bool) -> "ProfileOptionBuilder":
        return self._with(account_displayed_op_only=is_true)

    def with_empty_output(self) -> "ProfileOptionBuilder":
        return self._with(output="none")

    def with_stdout_output(self) -> "ProfileOptionBuilder":
        return self._with(output="stdout")

    def with_file_output(self, outfile: Any) -> "ProfileOptionBuilder":
        return self._with(output=f"file:outfile={outfile}")

    def order_by(self, attribute: str) -> "ProfileOptionBuilder":
        return self._with(order_by=attribute)

    def select(self, attributes: Any) -> "ProfileOptionBuilder":
        return self._with(select=attributes)


def _matches(options: dict[str, Any], kind: str, *names: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in options[f"{kind}_regexes"] for name in names)


def _counted(graph: Any, options: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The type and the counts of each variable and op that has any."""
    trainable = set(map(id, graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)))
    for x in graph.get_collection(GraphKeys.GLOBAL_VARIABLES):
        kinds = [_TRAINABLE] if id(x) in trainable else []
        if _matches(options, "account_type", "VarHandleOp", "VariableV2", *kinds):
            yield "VarHandleOp", schemas.GraphNodeProto(name=x._shared_name, parameters=x.shape.num_elements() or 0)
    for op in graph.get_operations():
        if _matches(options, "account_type", op.type) and (count := float_ops(op)):
            yield op.type, schemas.GraphNodeProto(name=op.name, float_ops=count)


def _passes(options: dict[str, Any], path: list[str]) -> bool:
    """Whether the patterns of names show the last of these nested names."""
    started = any(_matches(options, "start_name", name) for name in path)
    hidden = _matches(options, "trim_name", *path) or _matches(options, "hide_name", path[-1])
    return started and not hidden and _matches(options, "show_name", path[-1])


def _large(options: dict[str, Any], parameters: int, count: int) -> bool:
    return parameters >= options["min_params"] and count >= options["min_float_ops"]


def _add(total: Any, node: Any) -> None:
    total.total_parameters += node.parameters
    total.total_float_ops += node.float_ops


def _in_order(nodes: Any, options: dict[str, Any]) -> list[Any]:
    field = _FIELDS.get(options["order_by"])
    return sorted(nodes, key=lambda x: (-getattr(x, field) if field else 0, x.name))


def _by_scope(counted: Any, options: dict[str, Any]) -> Any:
    nodes: dict[str, Any] = {"": schemas.GraphNodeProto(name="_TFProfRoot")}
    for _, node in counted:
        parts = node.name.split("/")
        path = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        shown = _passes(options, path) and _large(options, node.parameters, node.float_ops)
        if shown or not options["account_displayed_op_only"]:
            for name in ("", *path):
                _add(nodes.setdefault(name, schemas.GraphNodeProto(name=name)), node)
            nodes[node.name].MergeFrom(node)
    kept = {name for name, x in nodes.items() if not name or _large(options, x.parameters, x.float_ops)}
    children = collections.defaultdict(list)
    for name in kept - {""}:
        parent = name.rpartition("/")[0]
        while parent not in kept:
            parent = parent.rpartition("/")[0]
        if name.count("/") < options["max_depth"]:
            children[parent].append(nodes[name])
    for name in sorted(children, reverse=True):  # the deepest first, since a message copies its children
        nodes[name].children.extend(_in_order(children[name], options))
    return nodes[""]


def _by_type(counted: Any, options: dict[str, Any]) -> Any:
    """A chain, in which each type's child is the next type."""
    types: dict[str, Any] = {}
    for kind, node in counted:
        group = types.setdefault(kind, schemas.MultiGraphNodeProto(name=kind))
        group.parameters, group.float_ops = group.parameters + node.parameters, group.float_ops + node.float_ops
        _add(node, node)
        group.graph_nodes.append(node)
    chain = [schemas.MultiGraphNodeProto(name="_TFProfRoot")]
    for group in _in_order(types.values(), options):
        shown = _passes(options, [group.name]) and len(group.graph_nodes) >= options["min_occurrence"]
        shown = shown and _large(options, group.parameters, group.float_ops) and len(chain) <= options["max_depth"]
        if shown:
            chain.append(chain[-1].children.add())
            chain[-1].CopyFrom(group)
        if shown or not options["account_displayed_op_only"]:
            for link in chain:
                _add(link, group)
    return chain[0]


def _lines(node: Any, fields: list[str], indent: str, step: str) -> Iterator[str]:
    counts = [f"{getattr(node, _FIELDS[x])}/{getattr(node, f'total_{_FIELDS[x]}')} {x}" for x in fields]
    yield f"{indent}{node.name} ({', '.join(counts)})\n"
    for child in node.children:
        yield from _lines(child, fields, indent + step, step)


def profile(graph: Any = None, run_meta: Any = None, op_log: Any = None, cmd: str = "scope", options: Any = 0) -> Any:
    """Reports parameters or floating-point operations by name ("scope" or "graph") or by type ("op")."""
    options = _defaults(select=["params"]) | (options or ProfileOptionBuilder.trainable_variables_parameter())
    if cmd not in ("scope", "graph", "op") or op_log is not None or not _FIELDS.keys() >= {*options["select"]}:
        raise NotImplementedError("profile counts only params and float_ops; for times, use `headrace profile`")
    root = (_by_type if cmd == "op" else _by_scope)(_counted(graph or graphs.get_default_graph(), options), options)
    report = "".join(_lines(root, options["select"], "", "" if cmd == "op" else "  "))
    if options["output"].startswith("file:outfile="):
        files.write(options["output"].removeprefix("file:outfile="), report.encode())
    elif options["output"] == "stdout":
        print(report, end="")
    return root
