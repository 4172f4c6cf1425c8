"""Every name of the `tensorflow` namespace, and where it is defined.

Each namespace maps modules of headrace to names. `public=own` gives a name that differs.
"""

_SHARED_MATH = """abs acos acosh add_n asin asinh atan atan2 atanh cos cosh divide equal exp floor greater
    greater_equal less less_equal logical_and logical_not logical_or maximum minimum multiply negative not_equal pow
    round scalar_mul sigmoid sign sin sinh sqrt square subtract tan tanh"""
_SHARED_REDUCTIONS = """argmax argmin cumsum reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min
    reduce_prod reduce_sum"""
_DTYPES = """DType as_dtype bfloat16 bool complex128 complex64 double float16 float32 float64 half int16 int32 int64
    int8 qint16 qint32 qint8 quint16 quint8 resource string uint16 uint32 uint64 uint8 variant"""
_CARDINALITY = "AUTOTUNE INFINITE_CARDINALITY=INFINITE UNKNOWN_CARDINALITY=UNKNOWN"
_TRACKING = "AutoTrackable Trackable no_automatic_dependency_tracking"

PUBLIC: dict[str, dict[str, str]] = {
    "": {
        "api.arithmetic": f"{_SHARED_MATH} bitcast cast complex realdiv truncatediv truncatemod",
        "api.config": "__version__",
        "api.creation": """broadcast_dynamic_shape broadcast_static_shape constant eye fill linspace newaxis ones
            ones_like range rank shape size zeros zeros_like""",
        "api.debugging": "Assert assert_equal assert_greater assert_less print",
        "api.functional": "map_fn numpy_function scan",
        "api.indexing": """argsort boolean_mask gather gather_nd one_hot scatter_nd sequence_mask slice sort
            strided_slice tensor_scatter_nd_add tensor_scatter_nd_max tensor_scatter_nd_min tensor_scatter_nd_sub
            tensor_scatter_nd_update unique where""",
        "api.linalg": "einsum matmul norm tensordot",
        "api.module": "Module",
        "api.operators": "add truediv",
        "api.ragged": "RaggedTensor RaggedTensorSpec",
        "api.reductions": f"{_SHARED_REDUCTIONS} clip_by_global_norm clip_by_norm clip_by_value",
        "api.scopes": "control_dependencies device get_current_name_scope name_scope",
        "api.shaping": """broadcast_to concat ensure_shape expand_dims identity identity_n meshgrid pad repeat reshape
            reverse roll split squeeze stack stop_gradient tile transpose unstack""",
        "api.sparse": "SparseTensor SparseTensorSpec",
        "api.tensor_array": "TensorArray TensorArraySpec",
        "api.variables": "Variable VariableAggregation VariableSynchronization variable_creator_scope",
        "autodiff.custom": "custom_gradient",
        "autodiff.tape": "GradientTape UnconnectedGradients",
        "core.context": "executing_eagerly init_scope inside_function",
        "core.convert": "convert_to_tensor register_tensor_conversion_function",
        "core.dtypes": _DTYPES,
        "core.graph": "Graph Operation",
        "core.indexed_slices": "IndexedSlices IndexedSlicesSpec",
        "core.shapes": "TensorShape",
        "core.specs": "TensorSpec TypeSpec type_spec_from_value",
        "core.static_values": "get_static_value=constant_value",
        "core.tensor": "Tensor is_symbolic_tensor is_tensor",
        "data.elements": "OptionalSpec",
        "function.branches": "cond switch_case",
        "function.loops": "while_loop",
        "function.polymorphic": "function",
    },
    "autodiff": {"autodiff.tape": "GradientTape"},
    "autograph": {"function.autograph.conversion": "to_code"},
    "autograph.experimental": {"function.autograph.conversion": "do_not_convert set_loop_options"},
    "bitwise": {"api.arithmetic": "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"},
    "compat.v1": {"api.creation": "placeholder", "core.shapes": "Dimension"},
    "config": {
        "api.config": """LogicalDevice PhysicalDevice get_soft_device_placement get_visible_devices
            list_logical_devices list_physical_devices""",
        "function.polymorphic": "functions_run_eagerly run_functions_eagerly",
    },
    "config.experimental": {"api.config": "get_visible_devices list_logical_devices list_physical_devices"},
    "config.threading": {"runtime.threads": "get_intra_op_parallelism_threads set_intra_op_parallelism_threads"},
    "data": {
        "data.dataset": "Dataset=DatasetV2 DatasetSpec",
        "data.elements": "Iterator IteratorSpec",
        "data.options": "Options",
        "data.sources": _CARDINALITY,
    },
    "data.experimental": {
        "data.elements": "Optional",
        "data.options": "AutoShardPolicy ExternalStatePolicy",
        "data.sources": _CARDINALITY,
    },
    "debugging": {
        "api.debugging": """Assert assert_equal assert_greater assert_greater_equal assert_less assert_less_equal
            assert_none_equal check_numerics""",
    },
    "distribute": {
        "compat.absent": "MultiWorkerMirroredStrategy TPUStrategy",
        "distribute.strategy": """DistributedDataset DistributedIterator DistributedValues ReduceOp ReplicaContext
            Strategy StrategyExtended get_replica_context get_strategy has_strategy in_cross_replica_context""",
    },
    "dtypes": {"api.arithmetic": "cast complex", "core.dtypes": _DTYPES},
    "dtypes.experimental": {
        "core.dtypes": """float4_e2m1fn float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
            int2 int4 uint2 uint4""",
    },
    "errors": {
        "core.errors": """ABORTED ALREADY_EXISTS CANCELLED DATA_LOSS DEADLINE_EXCEEDED FAILED_PRECONDITION INTERNAL
            INVALID_ARGUMENT NOT_FOUND OK OUT_OF_RANGE PERMISSION_DENIED RESOURCE_EXHAUSTED UNAUTHENTICATED
            UNAVAILABLE UNIMPLEMENTED UNKNOWN AbortedError AlreadyExistsError CancelledError DataLossError
            DeadlineExceededError FailedPreconditionError InaccessibleTensorError InternalError InvalidArgumentError
            NotFoundError OpError OperatorNotAllowedInGraphError OutOfRangeError PermissionDeniedError
            ResourceExhaustedError UnauthenticatedError UnavailableError UnimplementedError UnknownError""",
    },
    "experimental": {"data.elements": "Optional"},
    "experimental.dtensor": {"compat.absent": "Layout Mesh"},
    "linalg": {
        "api.creation": "eye",
        "api.linalg": "band_part diag_part einsum l2_normalize matmul matrix_transpose matvec norm qr tensordot",
        "api.reductions": "global_norm",
    },
    "math": {
        "api.arithmetic": f"""{_SHARED_MATH} ceil conj divide_no_nan erf erfc expm1 floordiv floormod imag is_finite
            is_inf is_nan log log1p log_sigmoid logical_xor mod=floormod multiply_no_nan real reciprocal rint rsqrt
            softplus softsign squared_difference""",
        "api.indexing": "in_top_k invert_permutation top_k",
        "api.linalg": "l2_normalize",
        "api.nn": "log_softmax softmax",
        "api.operators": "add truediv",
        "api.reductions": f"""{_SHARED_REDUCTIONS} count_nonzero cumprod reduce_std reduce_variance
            unsorted_segment_max unsorted_segment_min unsorted_segment_sum""",
    },
    "nest": {"core.nest": "assert_same_structure flatten is_nested map_structure pack_sequence_as"},
    "nn": {
        "api.arithmetic": "sigmoid softplus softsign tanh",
        "api.convolution": """avg_pool avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv2d_transpose conv3d
            conv_transpose convolution depthwise_conv2d max_pool max_pool1d max_pool2d max_pool3d separable_conv2d""",
        "api.indexing": "in_top_k top_k",
        "api.linalg": "l2_normalize",
        "api.nn": """batch_normalization bias_add dropout elu embedding_lookup gelu l2_loss leaky_relu log_softmax
            moments relu relu6 selu sigmoid_cross_entropy_with_logits silu softmax softmax_cross_entropy_with_logits
            sparse_softmax_cross_entropy_with_logits swish=silu""",
    },
    "nn.experimental": {"api.nn": "stateless_dropout"},
    "random": {
        "api.random": """normal set_seed shuffle stateless_normal stateless_truncated_normal stateless_uniform
            truncated_normal uniform""",
    },
    "random.experimental": {"api.random": "stateless_shuffle"},
    "raw_ops": {},  # its names are the op records
    "sparse": {"api.sparse": "SparseTensor add from_dense maximum minimum to_dense"},
    "sysconfig": {"api.config": "get_build_info"},
    "test": {"api.config": "is_built_with_cuda"},
    "train": {"core.trackable": "TrackableView"},
    "types.experimental": {
        "function.polymorphic": "ConcreteFunction GenericFunction=Function PolymorphicFunction=Function",
    },
    "version": {"api.config": "VERSION=__version__"},
}

# What Keras and other libraries import, and where pickle looks for our classes.
PRIVATE: dict[str, dict[str, str]] = {
    "__internal__": {"core.graph": "FuncGraph", "core.specs": "CompositeTensor", "core.tensor": "EagerTensor"},
    "__internal__.distribute": {"distribute.strategy": "strategy_supports_no_merge_call"},
    "__internal__.distribute.interim": {"distribute.strategy": "maybe_merge_call"},
    "__internal__.eager_context": {"core.context": "eager_mode"},
    "__internal__.smart_cond": {"function.branches": "smart_cond"},
    "__internal__.tf2": {"api.config": "enabled=tf2_enabled"},
    "__internal__.tracking": {"core.trackable": _TRACKING},
    "__internal__.types": {"core.tensor": "Tensor=TensorLike"},
    "compiler.tf2xla.python.xla": {"api.indexing": "dynamic_update_slice"},
    "python.data.ops.dataset_ops": {"data.dataset": "DatasetV2"},
    "python.data.ops.iterator_ops": {"data.elements": "Iterator"},
    "python.data.ops.optional_ops": {"data.elements": "Optional"},
    "python.eager.backprop": {"autodiff.tape": "GradientTape"},
    "python.eager.context": {"core.context": "async_wait eager_mode executing_eagerly"},
    "python.eager.polymorphic_function.concrete_function": {"function.polymorphic": "ConcreteFunction"},
    "python.eager.polymorphic_function.polymorphic_function": {"function.polymorphic": "Function"},
    "python.framework.dtypes": {"core.dtypes": _DTYPES},
    "python.framework.func_graph": {"core.graph": "FuncGraph"},
    "python.framework.indexed_slices": {"core.indexed_slices": "IndexedSlices"},
    "python.framework.ops": {
        "api.scopes": "name_scope",
        "core.graph": "Graph Operation",
        "core.tensor": "EagerTensor SymbolicTensor",
    },
    "python.framework.sparse_tensor": {"api.sparse": "SparseTensor"},
    "python.framework.tensor": {"core.specs": "TensorSpec", "core.tensor": "Tensor"},
    "python.framework.tensor_shape": {"core.shapes": "TensorShape"},
    "python.framework.tensor_util": {"core.static_values": "constant_value"},
    "python.framework.type_spec": {"core.specs": "TypeSpec"},
    "python.module.module": {"api.module": "Module"},
    "python.ops.linalg.sparse.sparse_csr_matrix_ops": {},  # Keras imports it at start
    "python.ops.math_ops": {"api.arithmetic": "is_nan"},
    "python.ops.ragged.ragged_tensor": {"api.ragged": "RaggedTensor"},
    "python.ops.tensor_array_ops": {"api.tensor_array": "TensorArray"},
    "python.ops.variables": {"api.variables": "Variable"},
    "python.trackable.data_structures": {"core.trackable": "ListWrapper _DictWrapper"},
}

# Namespaces that are Keras's own modules.
KERAS = {
    "keras": "keras._tf_keras.keras",
    **{name: f"keras._tf_keras.keras.{name}" for name in ("initializers", "losses", "metrics", "optimizers")},
}
