"""The documentation of ops, from which bindings generate their functions."""

from typing import Any

from headrace.capi.attributes import serialized
from headrace.capi.declare import c_api
from headrace.formats import schemas

c_api.deleter("TF_DeleteApiDefMap", "TF_ApiDefMap")


@c_api("TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list, TF_Status* status)")
def new_api_defs(op_list: bytes) -> dict[str, Any]:
    """An ApiDef for each op of a serialized OpList."""
    found = {}
    for op in schemas.OpList.FromString(op_list).op:
        made = schemas.ApiDef(graph_op_name=op.name, visibility="VISIBLE", endpoint=[{"name": op.name}])
        made.summary, made.description, made.arg_order[:] = op.summary, op.description, [x.name for x in op.input_arg]
        for parts, declared in (made.in_arg, op.input_arg), (made.out_arg, op.output_arg), (made.attr, op.attr):
            for each in declared:
                part = parts.add(name=each.name, rename_to=each.name, description=each.description)
                if parts is made.attr and each.HasField("default_value"):
                    part.default_value.CopyFrom(each.default_value)
        found[op.name] = made
    return found


@c_api("void TF_ApiDefMapPut(TF_ApiDefMap* map, const char* text[size], size_t size, TF_Status* status)")
def put_api_defs(found: dict[str, Any], text: bytes) -> None:
    """Overrides fields from an ApiDefs in text form."""
    from google.protobuf import text_format

    for change in text_format.Parse(text, schemas.ApiDefs()).op:
        api_def = found.get(change.graph_op_name, schemas.ApiDef())
        for name in ("in_arg", "out_arg", "attr"):
            for part in getattr(change, name):
                for own in [x for x in getattr(api_def, name) if x.name == part.name]:
                    own.MergeFrom(part)
            change.ClearField(name)
        for name in [name for name in ("endpoint", "arg_order") if getattr(change, name)]:
            api_def.ClearField(name)
        texts = change.description_prefix, change.description or api_def.description, change.description_suffix
        change.description = "\n".join(filter(None, texts))
        change.description_prefix = change.description_suffix = ""
        api_def.MergeFrom(change)


@c_api("TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap* map, const char* name[size], size_t size, TF_Status* status)")
def get_api_def(found: dict[str, Any], name: bytes) -> bytes | None:
    """An op's serialized ApiDef, or NULL."""
    return serialized(found[name.decode()]) if name.decode() in found else None
