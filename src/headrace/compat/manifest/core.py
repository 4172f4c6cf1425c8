"""Types, variables, functions and errors."""

NAMES = {
    "": {
        "api.module": "Module",
        "api.scopes": "control_dependencies device get_current_name_scope name_scope",
        "api.tensor_array": "TensorArray TensorArraySpec",
        "api.variables": "Variable VariableAggregation VariableSynchronization variable_creator_scope",
        "core.context": "executing_eagerly init_scope inside_function",
        "core.convert": "convert_to_tensor register_tensor_conversion_function",
        "core.dtypes": """DType as_dtype bfloat16 bool complex128 complex64 double float16 float32 float64 half int16
            int32 int64 int8 qint16 qint32 qint8 quint16 quint8 resource string uint16 uint32 uint64 uint8 variant""",
        "core.graph": "Operation",
        "core.indexed_slices": "IndexedSlices IndexedSlicesSpec",
        "core.shapes": "TensorShape",
        "core.specs": "TensorSpec TypeSpec type_spec_from_value",
        "core.tensor": "Tensor is_symbolic_tensor is_tensor",
        "function.branches": "cond switch_case",
        "function.loops": "while_loop",
        "function.polymorphic": "function",
    },
    "autograph.experimental": {"function.autograph.conversion": "do_not_convert set_loop_options"},
    "compat.v1": {"core.shapes": "Dimension"},
    "config": {"function.polymorphic": "functions_run_eagerly run_functions_eagerly"},
    "config.threading": {"runtime.threads": "get_intra_op_parallelism_threads set_intra_op_parallelism_threads"},
    "dtypes": {
        "core.dtypes": """DType as_dtype bfloat16 bool complex128 complex64 double float16 float32 float64 half int16
            int32 int64 int8 qint16 qint32 qint8 quint16 quint8 resource string uint16 uint32 uint64 uint8 variant""",
    },
    "dtypes.experimental": {
        "core.dtypes": """float4_e2m1fn float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
            int2 int4 uint2 uint4""",
    },
    "errors": {
        "core.errors": """ABORTED ALREADY_EXISTS AbortedError AlreadyExistsError CANCELLED CancelledError DATA_LOSS
            DEADLINE_EXCEEDED DataLossError DeadlineExceededError FAILED_PRECONDITION FailedPreconditionError INTERNAL
            INVALID_ARGUMENT InaccessibleTensorError InternalError InvalidArgumentError NOT_FOUND NotFoundError OK
            OUT_OF_RANGE OpError OperatorNotAllowedInGraphError OutOfRangeError PERMISSION_DENIED
            PermissionDeniedError RESOURCE_EXHAUSTED ResourceExhaustedError UNAUTHENTICATED UNAVAILABLE UNIMPLEMENTED
            UNKNOWN UnauthenticatedError UnavailableError UnimplementedError UnknownError""",
    },
    "experimental.dtensor": {"compat.absent": "Layout Mesh"},
    "nest": {"core.nest": "assert_same_structure flatten is_nested map_structure pack_sequence_as"},
    "raw_ops": {},  # its names are the op records
    "train": {"core.trackable": "TrackableView"},
    "types.experimental": {
        "function.polymorphic": "ConcreteFunction GenericFunction=Function PolymorphicFunction=Function",
    },
}
