"""Making, rearranging and computing with dense tensors; debugging and configuration."""

NAMES = {
    "": {
        "api.arithmetic": """abs acos acosh add_n asin asinh atan atan2 atanh bitcast cast complex cos cosh divide
            equal exp floor greater greater_equal less less_equal logical_and logical_not logical_or maximum minimum
            multiply negative not_equal pow realdiv round scalar_mul sigmoid sign sin sinh sqrt square subtract tan
            tanh truncatediv truncatemod saturate_cast""",
        "api.devices": "DeviceSpec",
        "data.elements": "NoneTensorSpec",
        "api.exposed_ops": "conv conv2d_backprop_filter_v2 conv2d_backprop_input_v2 fftnd ifftnd irfftnd rfftnd",
        "api.logs": "get_logger",
        "api.build": "__version__ __git_version__=GIT_VERSION __compiler_version__=COMPILER_VERSION",
        "api.creation": """broadcast_dynamic_shape broadcast_static_shape constant eye fill linspace newaxis ones
            get_static_value ones_like range rank shape shape_n size timestamp zeros zeros_like""",
        "api.debugging": "Assert assert_equal assert_greater assert_less print",
        "api.indexing": """argsort boolean_mask gather gather_nd one_hot scatter_nd sequence_mask slice sort
            strided_slice tensor_scatter_nd_add tensor_scatter_nd_max tensor_scatter_nd_min tensor_scatter_nd_sub
            tensor_scatter_nd_update unique where approx_top_k searchsorted unique_with_counts unravel_index""",
        "api.initializers": """constant_initializer=Constant ones_initializer=Ones zeros_initializer=Zeros
            random_normal_initializer=RandomNormal random_uniform_initializer=RandomUniform""",
        "api.scopes": "group no_op tuple=gated",
        "api.segments": "dynamic_partition dynamic_stitch histogram_fixed_width histogram_fixed_width_bins",
        "api.shape_assertions": "assert_rank",
        "api.operators": "add truediv",
        "api.reductions": """argmax argmin clip_by_global_norm clip_by_norm clip_by_value cumsum reduce_all reduce_any
            reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum""",
        "api.shaping": """broadcast_to concat ensure_shape expand_dims identity identity_n meshgrid pad repeat reshape
            reverse roll split squeeze stack stop_gradient tile transpose unstack guarantee_const parallel_stack
            reverse_sequence""",
    },
    "bitwise": {"api.arithmetic": "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"},
    "compat": {
        "compat.helpers": """as_bytes as_str=as_text as_str_any as_text bytes_or_text_types complex_types
            dimension_at_index dimension_value forward_compatibility_horizon forward_compatible integral_types
            path_to_str real_types""",
    },
    "compat.v1": {"api.creation": "placeholder"},
    "config": {
        "api.config": "get_soft_device_placement set_soft_device_placement",
        "api.devices": """LogicalDevice LogicalDeviceConfiguration PhysicalDevice get_logical_device_configuration
            get_visible_devices list_logical_devices list_physical_devices set_logical_device_configuration
            set_visible_devices""",
        "function.polymorphic": """experimental_functions_run_eagerly=functions_run_eagerly
            experimental_run_functions_eagerly=run_functions_eagerly""",
    },
    "config.experimental": {
        "api.config": """enable_op_determinism enable_tensor_float_32_execution get_device_policy
            get_synchronous_execution set_device_policy set_synchronous_execution tensor_float_32_execution_enabled""",
        "api.devices": """VirtualDeviceConfiguration=LogicalDeviceConfiguration get_device_details get_memory_growth
            get_memory_info get_memory_usage get_virtual_device_configuration=get_logical_device_configuration
            get_visible_devices list_logical_devices list_physical_devices reset_memory_stats set_memory_growth
            set_virtual_device_configuration=set_logical_device_configuration set_visible_devices""",
    },
    "config.optimizer": {"api.config": "get_experimental_options get_jit set_experimental_options set_jit"},
    "config.threading": {"api.config": "get_inter_op_parallelism_threads set_inter_op_parallelism_threads"},
    "debugging": {
        "api.config": "disable_traceback_filtering enable_traceback_filtering is_traceback_filtering_enabled",
        "api.debugging": """Assert assert_equal assert_greater assert_greater_equal assert_less assert_less_equal
            assert_none_equal check_numerics assert_all_finite assert_integer assert_near assert_negative
            assert_non_negative assert_non_positive assert_positive assert_proper_iterable assert_same_float_dtype
            assert_type is_numeric_tensor""",
        "api.shape_assertions": "assert_rank assert_rank_at_least assert_rank_in assert_scalar assert_shapes",
        "api.observers": """disable_check_numerics enable_check_numerics get_log_device_placement
            set_log_device_placement""",
    },
    "dtypes": {"api.arithmetic": "cast complex saturate_cast", "core.dtypes": "QUANTIZED_DTYPES"},
    "linalg": {"api.creation": "eye", "api.reductions": "global_norm"},
    "math": {
        "api.arithmetic": """abs acos acosh add_n asin asinh atan atan2 atanh ceil conj cos cosh divide divide_no_nan
            equal erf erfc exp expm1 floor floordiv floormod greater greater_equal imag is_finite is_inf is_nan less
            less_equal log log1p log_sigmoid logical_and logical_not logical_or logical_xor maximum minimum
            mod=floormod multiply multiply_no_nan negative not_equal pow real reciprocal rint round rsqrt scalar_mul
            sigmoid sign sin sinh softplus softsign sqrt square squared_difference subtract tan tanh accumulate_n angle
            nextafter reciprocal_no_nan xdivy xlog1py xlogy""",
        "api.indexing": "approx_max_k approx_min_k in_top_k invert_permutation top_k",
        "api.operators": "add truediv",
        "api.reductions": """argmax argmin count_nonzero cumprod cumsum reduce_all reduce_any reduce_logsumexp
            reduce_max reduce_mean reduce_min reduce_prod reduce_std reduce_sum reduce_variance unsorted_segment_max
            unsorted_segment_min unsorted_segment_sum cumulative_logsumexp is_non_decreasing is_strictly_increasing
            reduce_euclidean_norm unsorted_segment_prod""",
        "api.segments": """bincount confusion_matrix segment_max segment_mean segment_min segment_prod segment_sum
            unsorted_segment_mean unsorted_segment_sqrt_n""",
        "api.special": """bessel_i0 bessel_i0e bessel_i1 bessel_i1e betainc digamma erfcinv erfinv igamma igammac lbeta
            lgamma ndtri polygamma polyval sobol_sample zeta""",
    },
    "math.special": {
        "api.special": """bessel_i0 bessel_i0e bessel_i1 bessel_i1e bessel_j0 bessel_j1 bessel_k0 bessel_k0e bessel_k1
            bessel_k1e bessel_y0 bessel_y1 dawsn expint fresnel_cos fresnel_sin spence""",
    },
    "nn": {
        "api.arithmetic": "sigmoid softplus softsign tanh",
        "api.indexing": "approx_max_k approx_min_k in_top_k top_k",
    },
    "python.eager.context": {"api.eager_context": "_reset_context=reset_context context"},
    "python.framework.config": {"api.config": "disable_op_determinism enable_op_determinism is_op_determinism_enabled"},
    "sysconfig": {"api.build": "get_build_info"},
    "test": {
        "api.devices": "gpu_device_name is_gpu_available",
        "api.test_case": "TestCase",
        "api.testing": "assert_equal_graph_def disable_with_predicate main",
        "api.build": """is_built_with_cuda is_built_with_gpu_support is_built_with_rocm is_built_with_xla
            is_cpu_target_available""",
    },
    "test.experimental": {"api.devices": "sync_devices"},
    "version": {
        "api.build": """COMPILER_VERSION GIT_VERSION GRAPH_DEF_VERSION GRAPH_DEF_VERSION_MIN_CONSUMER
            GRAPH_DEF_VERSION_MIN_PRODUCER VERSION=__version__""",
    },
}
