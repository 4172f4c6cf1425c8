"""An op's record as an OpDef message."""

import re
from typing import Any

from headrace.core import dtypes
from headrace.core.registry import REQUIRED, OpDef
from headrace.formats import attributes, schemas

# The kinds of attributes that neither a default nor an annotation gives away.
_KINDS_BY_NAME = {
    r"f|.*_func|predicate|body|cond|.*_branch": "func",
    r"branches": "list(func)",
    r".*shapes": "list(shape)",
    r"(.*_)?shape": "shape",
    r"row_partition_types|.*_names|.*_keys": "list(string)",
    r".*types|T(in|out)\w*": "list(type)",
    r".*type": "type",
    r"value|bad_color": "tensor",
    r"boundaries|pooling_ratio|unigrams": "list(float)",
    r"explicit_paddings|ksizes?|rates|strides|key|ngram_widths|select_cols": "list(int)",
    r"padding|token|message|metadata|mode": "string",
    r"unique": "bool",
}
# Records use the argument names of tf.raw_ops. These inputs have another name in an OpDef.
_ARGS_IN_FILES = {
    **{(op, "axis"): "reduction_indices" for op in "All Any EuclideanNorm Max Mean Min Prod Sum".split()},
    **{(op, "axis"): "split_dim" for op in ("Split", "SplitV")},
    ("ExpandDims", "axis"): "dim",
    ("Select", "x"): "t",
    ("Select", "y"): "e",
    ("Where", "condition"): "input",
}
_KINDS_BY_CLASS = {bool: "bool", int: "int", float: "float", str: "string", bytes: "string", dtypes.DType: "type"}


def _kind(record: OpDef, name: str) -> str:
    if name in record.kinds:
        return record.kinds[name]
    default = record.attrs[name]
    if type(default) is int and name in ("min", "max"):
        return "float"
    if type(default) in _KINDS_BY_CLASS:
        return _KINDS_BY_CLASS[type(default)]
    annotation = getattr(getattr(record.body, "func", record.body), "__annotations__", {}).get(name)
    if annotation in _KINDS_BY_CLASS:
        return _KINDS_BY_CLASS[annotation]
    if named := [kind for pattern, kind in _KINDS_BY_NAME.items() if re.fullmatch(pattern, name)]:
        return named[0]
    is_list = isinstance(default, tuple | list)
    return f"list({_KINDS_BY_CLASS.get(type(default[0]), 'int') if default else 'int'})" if is_list else "int"


def op_def_proto(record: OpDef) -> Any:
    """The op's name, inputs, outputs and attributes."""
    made = schemas.OpDef(name=record.name, is_stateful=record.stateful and "Placeholder" not in record.name)
    kinds: dict[str, str] = {}
    for args, declared in (made.input_arg, record.inputs), (made.output_arg, record.outputs):
        for arg in [arg for arg in declared if not arg.name.startswith("_")]:
            mixed = arg.is_list and not arg.count_attr
            typed = {"type_list_attr" if mixed else "type_attr": arg.type_attr}
            args.add(
                name=_ARGS_IN_FILES.get((record.name, arg.name), arg.name),
                type=int(arg.dtype or 0),
                number_attr=arg.count_attr,
                **typed,
            )
            kinds |= {arg.count_attr: "int", arg.type_attr: "list(type)" if mixed else "type"}
    for name in [name for name in dict.fromkeys([*record.attrs, *kinds]) if name[:1] not in "_"]:
        attr = made.attr.add(name=attributes.name_in_files(record, name), type=kinds.get(name) or _kind(record, name))
        if record.types.get(name, dtypes.ANY) != dtypes.ANY:
            attr.allowed_values.list.type.extend(sorted(map(int, record.types[name])))
        default = record.attrs.get(name, REQUIRED)
        if default is not REQUIRED and (default is not None or attr.type == "shape"):
            attr.default_value.CopyFrom(schemas.AttrValue(**attributes.encode(record, name, default, str)))
    return made
