"""The C functions that hand each call to its implementation in Python; shell/bridge.c has their parts."""

import re

from headrace.capi.declare import Declaration, Parameter

# For each C type, the name of its reader and writer.
_KINDS = {
    name: kind
    for kind, names in {
        "flag": "unsignedchar bool TF_Bool",
        "int": "int unsignedint int32_t TF_DataType TF_AttrType TF_Code TFE_ContextDevicePlacementPolicy",
        "int64": "int64_t TFE_CancellationToken",
        "size": "size_t uint64_t",
        "float": "float",
        "double": "double",
        "text": "char*",
        "tensor": "TF_Tensor*",
        "buffer": "TF_Buffer*",
        "port": "TF_Output TF_Input",
        "struct": """TF_AttrMetadata TF_Buffer TF_FileStatistics TF_RendezvousThunk TF_Shape TF_StringView
            TF_ThreadOptions TF_WhileParams""",
    }.items()
    for name in names.split()
}
_FILLED = {"TF_Buffer*": "into_buffer", "TF_Tensor*": "into_tensor"}
_FAILURES = {"int": "-1", "int64_t": "-1"}


def _bare(c_type: str) -> str:
    return re.sub(r"\bconst\b|[ &]", "", c_type)


class Stubs:
    """Writes the functions, given which opaque types are Python objects."""

    def __init__(self, object_types: dict[str, str]) -> None:
        self._kinds = _KINDS | {f"{name}*": kind for name, kind in object_types.items()}

    def _kind(self, c_type: str) -> str:
        return self._kinds.get(_bare(c_type), "address")

    def _elements(self, action: str, parameter: Parameter) -> tuple[str, str]:
        """The reader or writer of an array's elements, and their size."""
        element = _bare(parameter.type)[:-1]
        if element in ("void", "char"):
            return "NULL", "1"
        bare = parameter.mark == "&" or (parameter.mark, element) == (">", "char*")
        return f"{action}_{'address' if bare else self._kind(element)}", f"sizeof *{parameter.name}"

    def _argument(self, parameter: Parameter) -> str:
        name, kind = parameter.name, self._kind(parameter.type)
        if parameter.length:
            reader, size = self._elements("read", parameter)
            return f"read_many({reader}, {name}, {size}, {parameter.length})"
        if kind == "struct":
            return f"PyLong_FromVoidPtr(&{name})"
        return f"read_{'address' if parameter.mark == '&' else kind}(&{name})"

    def _store(self, parameter: Parameter, value: str) -> str:
        name, c_type = parameter.name, _bare(parameter.type)
        if not parameter.length:
            return f"if ({name}) write_{_FILLED.get(c_type) or self._kind(c_type[:-1])}({value}, {name});"
        writer, size = self._elements("write", parameter)
        stored = f"write_many({writer}, {value}, {name}, {size}, {parameter.length});"
        return f"{parameter.length} = {stored}" if parameter.length.startswith("*") else stored

    def function(self, declaration: Declaration) -> str:
        """The definition of one function."""
        result, name, parameters = declaration.parts()
        releases = "".join(f" release({each.name});" for each in parameters if each.mark == "~")
        if declaration.implementation is None:
            return f"{declaration.prototype()} {{{releases} }}\n"
        status = next((each.name for each in parameters if each.type == "TF_Status*" and not each.mark), "NULL")
        outputs = [each for each in parameters if each.mark == ">"]
        unseen = {status, *(each.length for each in parameters if each.mark != ">")}
        in_out = {each.length[1:]: each.length for each in outputs if each.length and each.length.startswith("*")}
        arguments = [
            f"read_int({each.name})" if each.name in in_out else self._argument(each)
            for each in parameters
            if each.name not in unseen and each.mark != ">"
        ]
        returns = result != "void"
        values = [f"PyTuple_GET_ITEM(made_, {index})" for index in range(returns + len(outputs))]
        values = ["made_"] if len(values) == 1 else values
        kind = self._kind(result)
        if result.startswith("&"):  # it stays its owner's
            kind = "lent" if kind == "owned" else "address"
        stores = [f"write_{kind}({values.pop(0)}, &result_);"] if returns else []
        stores += [self._store(each, value) for each, value in zip(outputs, values)]
        cleared = [
            f"write_many_nulls({each.name}, {each.length or 1});"
            for each in outputs
            if _bare(each.type) == "TF_Tensor**"
        ]
        lines = [
            "static PyObject* function_;",
            "PyGILState_STATE lock_;",
            *([f"{result.lstrip('&')} result_ = {{{_FAILURES.get(result, '0')}}};"] if returns else []),
            *cleared,
            f"if (enter(&lock_, {status})) {{",
            f"  PyObject* args_[] = {{{', '.join([*arguments, 'NULL'])}}};",
            f'  PyObject* made_ = call(&function_, "{name}", args_, {len(arguments)});',
            f"  if (made_) {{ {' '.join(stores)} }}",
            f'  leave(lock_, made_, "{name}", {status});',
            f"}}{releases}",
            *(["return result_;"] if returns else []),
        ]
        return f"{declaration.prototype()} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
