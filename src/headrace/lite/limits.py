"""The types and ranks that Google's runtime takes for each builtin, so that no file is written that it refuses."""

from headrace.lite.model import Operator, present

_FLOAT = "float32"
_INT32 = f"{_FLOAT} int32"
_NUMBERS = f"{_INT32} int64"
_BYTES = f"{_NUMBERS} int8 uint8"
_PLAIN = f"{_BYTES} int16 bool"

# The builtins that take each set of types in their main input. Those that are not listed take float32.
_TAKERS = {
    _INT32: """ABS DIV FLOOR_DIV POW SEGMENT_SUM SIGN SQUARED_DIFFERENCE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN
        UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM ARG_MAX ARG_MIN""",
    _NUMBERS: """ADD BUCKETIZE CUMSUM DEPTH_TO_SPACE FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MEAN
        MINIMUM MIRROR_PAD NEG RANGE REDUCE_MAX REDUCE_MIN REDUCE_PROD SPACE_TO_DEPTH SUB SUM ZEROS_LIKE PAD PADV2
        SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND MATRIX_DIAG MATRIX_SET_DIAG REVERSE_SEQUENCE SPARSE_TO_DENSE UNIQUE
        TOPK_V2 SPLIT SPLIT_V SCATTER_ND BROADCAST_ARGS""",
    f"{_NUMBERS} complex64": "MUL",
    f"{_NUMBERS} bool": "DYNAMIC_UPDATE_SLICE ONE_HOT WHERE",
    f"{_INT32} bool int8 uint8 int16": "UNPACK",
    f"{_BYTES} int16": "PACK",
    f"{_NUMBERS} bool string": "EQUAL FILL NOT_EQUAL",
    _PLAIN: "BROADCAST_TO CONCATENATION REVERSE_V2 SELECT SELECT_V2 TRANSPOSE",
    f"{_PLAIN} string": "GATHER GATHER_ND SLICE STRIDED_SLICE",
    f"{_BYTES} bool string": "TILE",
    f"{_PLAIN} uint16 uint32 float16 float64 complex64": "BITCAST CAST",
    f"{_PLAIN} uint16 uint32 float64 complex64 string": "EXPAND_DIMS RANK RESHAPE SHAPE SQUEEZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
    "complex64": "COMPLEX_ABS IMAG REAL",
    "int8 uint8 int16 uint16 int32 uint32": "BITWISE_XOR RIGHT_SHIFT",
    "int32": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
}
_TYPES = {name: types.split() for types, names in _TAKERS.items() for name in names.split()}
_MAIN_INPUT = {
    **dict.fromkeys(["FILL", "SCATTER_ND", "SELECT", "SELECT_V2", "SPLIT", "TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"], 1),
    **dict.fromkeys(["ONE_HOT", "SPARSE_TO_DENSE"], 2),
}
_COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
_RANKS = {
    **dict.fromkeys(f"{_COMPARISONS} ATAN2 FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR POW".split(), 4),
    **dict.fromkeys("BATCH_MATMUL DIV MAXIMUM MINIMUM PAD PADV2 SELECT_V2 SLICE STRIDED_SLICE".split(), 5),
    **dict.fromkeys("ADD MUL SUB SQUARED_DIFFERENCE".split(), 6),
}


def main_input(name: str) -> int:
    """The position of the input whose type chooses the builtin's kernel."""
    return _MAIN_INPUT.get(name, 0)


def takes(name: str, type_name: str) -> bool:
    return type_name in _TYPES.get(name, [_FLOAT])


def refusal(operator: Operator) -> str | None:
    """Why the runtime would refuse the operator, if it would."""
    name, type_name = operator.name, operator.inputs[main_input(operator.name)].dtype.name
    if not takes(name, type_name):
        return f"{name} does not take {type_name}"
    if name in ("CAST", "BITCAST") and not takes(name, operator.outputs[0].dtype.name):
        return f"{name} does not give {operator.outputs[0].dtype.name}"
    if (name, type_name) == ("GATHER", "string") and len(operator.inputs[0].dims or ()) != 1:
        return "GATHER takes only a vector of strings"
    forms = {x.dims or () for x in present(operator.inputs)}
    if len(forms) > 1 and max(map(len, forms)) > _RANKS.get(name, 32):
        return f"{name} takes up to {_RANKS[name]} axes"
    return None
