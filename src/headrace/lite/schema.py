"""The numbers of the `.tflite` format.

A table lists its fields in the order of their slots, as `name:kind` or `name:kind=default`; `-` skips a slot. A kind is
a NumPy type code, `text`, an enum, a table, or `[kind]` for a vector. `Table*` is the value of a union, whose tag is
the field before it. An option that a TensorFlow op also has takes that op's name for it.
"""

IDENTIFIER = b"TFL3"
VERSION = 3

ENUMS = {
    "Type": """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource
        variant uint32 uint16 int4 bfloat16 int2 uint4""".split(),
    "Padding": ["SAME", "VALID"],
    "Activation": ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"],
    "Mirror": ["REFLECT", "SYMMETRIC"],
}

BUILTINS = """ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP
    FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF
    TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR
    ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND
    COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
    BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT""".split()
COMPOSITE, COMPOSITE_CODE = "STABLEHLO_COMPOSITE", 206

_ACTIVATION = "activation:Activation"
_STRIDES = "padding:Padding stride_w:i4 stride_h:i4"
_DILATIONS = "dilation_w:i4=1 dilation_h:i4=1"
_CLIPS = f"{_ACTIVATION} cell_clip:f4 projection_clip:f4"

# For each tag of an operator's options: the operators that take them, and the fields.
_OPTIONS = {
    1: ("CONV_2D", f"{_STRIDES} {_ACTIVATION} {_DILATIONS} bias_type:Type"),
    2: ("DEPTHWISE_CONV_2D", f"{_STRIDES} multiplier:i4 {_ACTIVATION} {_DILATIONS}"),
    5: ("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", f"{_STRIDES} width:i4 height:i4 {_ACTIVATION}"),
    6: ("SVDF", f"rank:i4 {_ACTIVATION}"),
    7: ("RNN", _ACTIVATION),
    8: ("FULLY_CONNECTED", f"{_ACTIVATION} shuffled:i1 keep_dims:? asymmetric:? bias_type:Type"),
    9: ("SOFTMAX", "beta:f4"),
    10: ("CONCATENATION", f"axis:i4 {_ACTIVATION}"),
    11: ("ADD", f"{_ACTIVATION} power_of_two:?=1"),
    12: ("L2_NORMALIZATION", _ACTIVATION),
    13: ("LOCAL_RESPONSE_NORMALIZATION", "depth_radius:i4 bias:f4 alpha:f4 beta:f4"),
    14: ("LSTM", f"{_CLIPS} basic:i1"),
    15: ("RESIZE_BILINEAR", "- - align_corners:? half_pixel_centers:?"),
    17: ("RESHAPE", "new_shape:[i4]"),
    19: ("SPACE_TO_DEPTH", "block_size:i4"),
    21: ("MUL", _ACTIVATION),
    23: ("GATHER", "axis:i4 batch_dims:i4"),
    27: ("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", "keep_dims:?"),
    28: ("SUB", f"{_ACTIVATION} power_of_two:?=1"),
    29: ("DIV", _ACTIVATION),
    30: ("SQUEEZE", "axis:[i4]"),
    31: ("UNIDIRECTIONAL_SEQUENCE_RNN", f"time_major:? {_ACTIVATION}"),
    32: ("STRIDED_SLICE", "begin_mask:i4 end_mask:i4 ellipsis_mask:i4 new_axis_mask:i4 shrink_axis_mask:i4 offset:?"),
    35: ("SPLIT", "num_split:i4"),
    40: ("ARG_MAX", "output_type:Type"),
    49: ("TRANSPOSE_CONV", f"{_STRIDES} {_ACTIVATION} bias_type:Type"),
    50: ("SPARSE_TO_DENSE", "validate_indices:?"),
    55: ("SHAPE", "out_type:Type"),
    57: ("ARG_MIN", "output_type:Type"),
    58: ("FAKE_QUANT", "min:f4 max:f4 num_bits:i4 narrow_range:?"),
    59: ("PACK", "N:i4 axis:i4"),
    61: ("ONE_HOT", "axis:i4"),
    64: ("UNPACK", "num:i4 axis:i4"),
    69: ("BIDIRECTIONAL_SEQUENCE_LSTM", f"{_CLIPS} merge:? time_major:?=1"),
    70: ("BIDIRECTIONAL_SEQUENCE_RNN", f"time_major:? {_ACTIVATION} merge:?"),
    71: ("UNIDIRECTIONAL_SEQUENCE_LSTM", f"{_CLIPS} time_major:? - diagonal:?"),
    74: ("RESIZE_NEAREST_NEIGHBOR", "align_corners:? half_pixel_centers:?"),
    75: ("LEAKY_RELU", "alpha:f4"),
    77: ("MIRROR_PAD", "mode:Mirror"),
    79: ("SPLIT_V", "num_split:i4"),
    80: ("UNIQUE", "out_idx:Type=2"),
    87: ("REVERSE_SEQUENCE", "seq_dim:i4 batch_dim:i4"),
    92: ("IF", "then_branch:i4 else_branch:i4"),
    93: ("WHILE", "cond:i4 body:i4"),
    94: ("DEPTH_TO_SPACE", "block_size:i4"),
    101: ("BATCH_MATMUL", "adj_x:? adj_y:? asymmetric:?"),
    102: ("CUMSUM", "exclusive:? reverse:?"),
    103: ("CALL_ONCE", "body:i4"),
    106: (
        "CONV_3D CONV_3D_TRANSPOSE",
        f"padding:Padding stride_d:i4 stride_w:i4 stride_h:i4 {_ACTIVATION} dilation_d:i4=1 {_DILATIONS}",
    ),
    107: ("HASHTABLE", "table:i4 key_dtype:Type value_dtype:Type"),
    111: ("VAR_HANDLE", "container:text shared_name:text"),
    114: ("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL", "seed:i8 seed2:i8"),
    115: ("BUCKETIZE", "boundaries:[f4]"),
    116: ("GELU", "approximate:?"),
}
OPTION_TAGS = {name: tag for tag, (names, _) in _OPTIONS.items() for name in names.split()}

TABLES = {
    "Model": """version:u4 codes:[Code] subgraphs:[Subgraph] description:text buffers:[Buffer] - metadata:[Metadata]
        signatures:[Signature]""",
    "Code": "old_code:i1 custom:text version:i4=1 code:i4",
    "Subgraph": "tensors:[Tensor] inputs:[i4] outputs:[i4] operators:[Operator] name:text",
    "Tensor": """shape:[i4] type:Type buffer:u4 name:text quantization:Quantization is_variable:? sparsity:Sparsity
        signature:[i4] has_rank:? - external:u4""",
    "Quantization": "- - scales:[f4] zero_points:[i8] details:u1 - axis:i4",
    "Sparsity": "traversal_order:[i4] block_map:[i4] dimensions:[Dimension]",
    "Dimension": "format:i1 dense_size:i4 segments_tag:u1 segments:Indices* indices_tag:u1 indices:Indices*",
    "Indices1": "values:[i4]",
    "Indices2": "values:[u2]",
    "Indices3": "values:[u1]",
    "Operator": """code:u4 inputs:[i4] outputs:[i4] tag:u1 options:Options* custom:[u1] - - - - -
        later_tag:u1 later_options:Later*""",
    "Later21": "name:text body:i4",
    "Buffer": "data:[u1] offset:u8 size:u8",
    "Metadata": "name:text buffer:u4",
    "Signature": "inputs:[Port] outputs:[Port] key:text - subgraph:u4",
    "Port": "name:text tensor:u4",
    **{f"Options{tag}": fields for tag, (_, fields) in _OPTIONS.items()},
}


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


# Builtins that are a TensorFlow op with the same inputs and options.
SAME_AS = _pairs("""ABS=Abs ADD=AddV2 ARG_MAX=ArgMax ARG_MIN=ArgMin ATAN2=Atan2 BATCH_TO_SPACE_ND=BatchToSpaceND
    BITWISE_XOR=BitwiseXor BROADCAST_ARGS=BroadcastArgs BROADCAST_TO=BroadcastTo BUCKETIZE=Bucketize CEIL=Ceil
    COMPLEX_ABS=ComplexAbs COS=Cos CUMSUM=Cumsum DEPTH_TO_SPACE=DepthToSpace DIV=Div
    DYNAMIC_UPDATE_SLICE=XlaDynamicUpdateSlice ELU=Elu EQUAL=Equal EXP=Exp EXPAND_DIMS=ExpandDims FILL=Fill FLOOR=Floor
    FLOOR_DIV=FloorDiv FLOOR_MOD=FloorMod GATHER_ND=GatherNd GREATER=Greater GREATER_EQUAL=GreaterEqual IMAG=Imag
    LEAKY_RELU=LeakyRelu LESS=Less LESS_EQUAL=LessEqual LOCAL_RESPONSE_NORMALIZATION=LRN LOG=Log
    LOGICAL_AND=LogicalAnd LOGICAL_NOT=LogicalNot LOGICAL_OR=LogicalOr LOGISTIC=Sigmoid LOG_SOFTMAX=LogSoftmax
    MATRIX_DIAG=MatrixDiag MATRIX_SET_DIAG=MatrixSetDiag MAXIMUM=Maximum MEAN=Mean MINIMUM=Minimum MIRROR_PAD=MirrorPad
    MUL=Mul NEG=Neg NOT_EQUAL=NotEqual ONE_HOT=OneHot PAD=Pad PADV2=PadV2 POW=Pow RANGE=Range RANK=Rank REAL=Real
    REDUCE_ALL=All REDUCE_ANY=Any REDUCE_MAX=Max REDUCE_MIN=Min REDUCE_PROD=Prod RELU=Relu RELU6=Relu6
    RESIZE_BILINEAR=ResizeBilinear RESIZE_NEAREST_NEIGHBOR=ResizeNearestNeighbor REVERSE_SEQUENCE=ReverseSequence
    REVERSE_V2=ReverseV2 RFFT2D=RFFT2D RIGHT_SHIFT=RightShift ROUND=Round RSQRT=Rsqrt SCATTER_ND=ScatterNd
    SEGMENT_SUM=SegmentSum SELECT=Select SELECT_V2=SelectV2 SHAPE=Shape SIGN=Sign SIN=Sin SLICE=Slice
    SPACE_TO_BATCH_ND=SpaceToBatchND SPACE_TO_DEPTH=SpaceToDepth SPARSE_TO_DENSE=SparseToDense SPLIT=Split
    SPLIT_V=SplitV SQRT=Sqrt SQUARE=Square SQUARED_DIFFERENCE=SquaredDifference SQUEEZE=Squeeze SUB=Sub SUM=Sum
    TANH=Tanh TILE=Tile TOPK_V2=TopKV2 TRANSPOSE=Transpose UNIQUE=Unique UNPACK=Unpack
    UNSORTED_SEGMENT_MAX=UnsortedSegmentMax UNSORTED_SEGMENT_MIN=UnsortedSegmentMin
    UNSORTED_SEGMENT_PROD=UnsortedSegmentProd UNSORTED_SEGMENT_SUM=UnsortedSegmentSum WHERE=Where
    ZEROS_LIKE=ZerosLike""")

# Builtins whose results are elements of their inputs, so that quantised values keep their scale.
MOVERS = frozenset(
    """BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MAXIMUM MAX_POOL_2D
    MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2
    SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK""".split()
)

# Builtins with weights as their second input: where the data and the bias are, and the weights' axis of outputs.
LAYERS = {
    "CONV_2D": (0, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 2, 3),
    "FULLY_CONNECTED": (0, 2, 0),
    "TRANSPOSE_CONV": (2, 3, 0),
}

# The range that each fused activation clips to.
CLIPS = {"RELU": (0.0, float("inf")), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
