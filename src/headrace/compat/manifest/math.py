"""Making, rearranging and computing with dense tensors; debugging and configuration."""

NAMES = {
    "": {
        "api.arithmetic": """abs acos acosh add_n asin asinh atan atan2 atanh bitcast cast complex cos cosh divide
            equal exp floor greater greater_equal less less_equal logical_and logical_not logical_or maximum minimum
            multiply negative not_equal pow realdiv round scalar_mul sigmoid sign sin sinh sqrt square subtract tan
            tanh truncatediv truncatemod""",
        "api.config": "__version__",
        "api.creation": """broadcast_dynamic_shape broadcast_static_shape constant eye fill linspace newaxis ones
            ones_like range rank shape size zeros zeros_like""",
        "api.debugging": "Assert assert_equal assert_greater assert_less print",
        "api.indexing": """argsort boolean_mask gather gather_nd one_hot scatter_nd sequence_mask slice sort
            strided_slice tensor_scatter_nd_add tensor_scatter_nd_max tensor_scatter_nd_min tensor_scatter_nd_sub
            tensor_scatter_nd_update unique where""",
        "api.operators": "add truediv",
        "api.reductions": """argmax argmin clip_by_global_norm clip_by_norm clip_by_value cumsum reduce_all reduce_any
            reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum""",
        "api.shaping": """broadcast_to concat ensure_shape expand_dims identity identity_n meshgrid pad repeat reshape
            reverse roll split squeeze stack stop_gradient tile transpose unstack""",
    },
    "bitwise": {"api.arithmetic": "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"},
    "compat.v1": {"api.creation": "placeholder"},
    "config": {
        "api.config": """LogicalDevice PhysicalDevice get_soft_device_placement get_visible_devices
            list_logical_devices list_physical_devices""",
    },
    "config.experimental": {"api.config": "get_visible_devices list_logical_devices list_physical_devices"},
    "debugging": {
        "api.debugging": """Assert assert_equal assert_greater assert_greater_equal assert_less assert_less_equal
            assert_none_equal check_numerics""",
    },
    "dtypes": {"api.arithmetic": "cast complex"},
    "linalg": {"api.creation": "eye", "api.reductions": "global_norm"},
    "math": {
        "api.arithmetic": """abs acos acosh add_n asin asinh atan atan2 atanh ceil conj cos cosh divide divide_no_nan
            equal erf erfc exp expm1 floor floordiv floormod greater greater_equal imag is_finite is_inf is_nan less
            less_equal log log1p log_sigmoid logical_and logical_not logical_or logical_xor maximum minimum
            mod=floormod multiply multiply_no_nan negative not_equal pow real reciprocal rint round rsqrt scalar_mul
            sigmoid sign sin sinh softplus softsign sqrt square squared_difference subtract tan tanh""",
        "api.indexing": "in_top_k invert_permutation top_k",
        "api.operators": "add truediv",
        "api.reductions": """argmax argmin count_nonzero cumprod cumsum reduce_all reduce_any reduce_logsumexp
            reduce_max reduce_mean reduce_min reduce_prod reduce_std reduce_sum reduce_variance unsorted_segment_max
            unsorted_segment_min unsorted_segment_sum""",
    },
    "nn": {"api.arithmetic": "sigmoid softplus softsign tanh", "api.indexing": "in_top_k top_k"},
    "sysconfig": {"api.config": "get_build_info"},
    "test": {"api.config": "is_built_with_cuda"},
    "version": {"api.config": "VERSION=__version__"},
}
