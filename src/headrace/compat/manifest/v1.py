"""What tf.compat.v1 has of its own. `v1_shared` gives the rest."""

_FLAGS = {
    "v1.programs": """FLAGS ArgumentParser DEFINE DEFINE_alias DEFINE_bool DEFINE_boolean DEFINE_enum DEFINE_enum_class
        DEFINE_flag DEFINE_float DEFINE_integer DEFINE_list DEFINE_multi DEFINE_multi_enum DEFINE_multi_enum_class
        DEFINE_multi_float DEFINE_multi_integer DEFINE_multi_string DEFINE_spaceseplist DEFINE_string
        DuplicateFlagError Error Flag FlagValues IllegalFlagValueError UnparsedFlagAccessError UnrecognizedFlagError
        ValidationError adopt_module_key_flags declare_key_flag mark_bool_flags_as_mutual_exclusive
        mark_flag_as_required mark_flags_as_mutual_exclusive mark_flags_as_required multi_flags_validator
        register_multi_flags_validator register_validator validator""",
}

NAMES = {
    "": {"v1.graphs": "Graph"},
    "compat.v1": {
        "api.random": "get_seed",
        "core.dtypes": "QUANTIZED_DTYPES",
        "v1.op_functions": """batch_to_space_nd=BatchToSpaceND conv=Conv
            conv2d_backprop_filter_v2=Conv2DBackpropFilterV2 conv2d_backprop_input_v2=Conv2DBackpropInputV2
            fftnd=FFTND floor_div=FloorDiv ifftnd=IFFTND irfftnd=IRFFTND rfftnd=RFFTND
            sparse_matmul=SparseMatMul""",
        "v1.templates": "make_template",
        "v1.graphs": """GraphKeys add_to_collection add_to_collections disable_eager_execution
            enable_eager_execution
            executing_eagerly_outside_functions get_collection get_collection_ref get_default_graph name_scope
            placeholder_with_default reset_default_graph""",
        "v1.initializers": """constant_initializer=Constant glorot_normal_initializer=GlorotNormal
            glorot_uniform_initializer=GlorotUniform""",
        "v1.operations": """Print add_check_numerics_ops arg_max arg_min batch_gather batch_to_space constant
            clip_by_average_norm cond convert_to_tensor_or_indexed_slices div multinomial py_func quantize_v2 setdiff1d
            string_split to_bfloat16 to_complex128 to_complex64 to_double to_float to_int32 to_int64
            where while_loop""",
        "v1.sessions": "InteractiveSession Session get_default_session",
        "v1.variable_scopes": """AUTO_REUSE VariableScope create_partitioned_variables get_local_variable get_variable
            get_variable_scope no_regularizer variable_op_scope variable_scope""",
        "v1.variables": """Variable all_variables=global_variables assign assign_add assign_sub global_variables
            global_variables_initializer initialize_all_variables=global_variables_initializer
            initialize_local_variables=local_variables_initializer initialize_variables=variables_initializer
            local_variables model_variables moving_average_variables scatter_add scatter_div scatter_max scatter_min
            scatter_mul scatter_nd_add scatter_nd_sub scatter_nd_update scatter_sub scatter_update
            trainable_variables assert_variables_initialized batch_scatter_update count_up_to
            initialize_all_tables=tables_initializer is_variable_initialized report_uninitialized_variables""",
    },
    "compat.v1.app": {"v1.programs": "run"},
    "compat.v1.app.flags": _FLAGS,
    "compat.v1.errors": {"v1.error_codes": "error_code_from_exception_type exception_type_from_error_code"},
    "compat.v1.flags": _FLAGS,
    "python.platform.app": {"v1.programs": "run"},
    "python.platform.flags": _FLAGS,
    "compat.v1.gfile": {
        "v1.files": """Copy DeleteRecursively Exists Glob IsDirectory ListDirectory MakeDirs MkDir Remove Rename
            Stat Walk""",
        "api.gfile": "FastGFile=GFile",
    },
    "compat.v1.image": {
        "v1.images": """ResizeMethod extract_glimpse extract_image_patches resize resize_bicubic resize_bilinear
            resize_image_with_pad resize_nearest_neighbor sample_distorted_bounding_box""",
        "v1.op_functions": "resize_area=ResizeArea",
    },
    "compat.v1.initializers": {
        "v1.initializers": """he_normal he_uniform lecun_normal lecun_uniform ones=Ones random_normal=RandomNormal
            random_uniform=RandomUniform truncated_normal=TruncatedNormal variance_scaling=VarianceScaling
            zeros=Zeros identity=Identity orthogonal=Orthogonal uniform_unit_scaling=UniformUnitScaling""",
        "v1.variables": """local_variables=local_variables_initializer tables_initializer
            variables=variables_initializer""",
    },
    "compat.v1.logging": {
        "v1.logs": """DEBUG ERROR FATAL INFO WARN debug error fatal get_verbosity info log set_verbosity
            warn=warning warning TaskLevelStatusMessage flush log_every_n log_first_n log_if vlog"""
    },
    "compat.v1.lookup": {"v1.tables": "StaticHashTable StaticVocabularyTable"},
    "compat.v1.losses": {
        "v1.losses": """Reduction absolute_difference add_loss compute_weighted_loss get_losses get_regularization_loss
            get_regularization_losses get_total_loss hinge_loss huber_loss log_loss mean_squared_error
            sigmoid_cross_entropy softmax_cross_entropy sparse_softmax_cross_entropy cosine_distance
            mean_pairwise_squared_error"""
    },
    "compat.v1.metrics": {
        "v1.metrics": """accuracy false_negatives false_positives mean mean_absolute_error mean_squared_error precision
            recall root_mean_squared_error true_negatives true_positives"""
    },
    "compat.v1.nn": {
        "v1.operations": """dropout relu_layer softmax_cross_entropy_with_logits
            softmax_cross_entropy_with_logits_v2 xw_plus_b conv2d_backprop_filter conv2d_backprop_input
            ctc_beam_search_decoder ctc_loss depthwise_conv2d_native dilation2d erosion2d space_to_batch""",
        "v1.op_functions": """conv3d_backprop_filter=Conv3DBackpropFilterV2 fractional_avg_pool=FractionalAvgPool
            fractional_max_pool=FractionalMaxPool""",
    },
    "compat.v1.profiler": {
        "formats.schemas": "GraphNodeProto MultiGraphNodeProto",
        "v1.profiles": "ProfileOptionBuilder profile",
    },
    "python.profiler.model_analyzer": {"v1.profiles": "profile"},
    "python.profiler.option_builder": {"v1.profiles": "ProfileOptionBuilder"},
    "compat.v1.test": {
        "v1.testing": "StubOutForTesting assert_equal_graph_def compute_gradient compute_gradient_error get_temp_dir"
    },
    "compat.v1.ragged": {"api.ragged.values": "RaggedTensorValue", "v1.ragged_values": "constant_value placeholder"},
    "compat.v1.random": {"api.random": "set_random_seed=set_seed", "v1.operations": "stateless_multinomial"},
    "compat.v1.resource_loader": {
        "v1.programs": """get_data_files_path get_path_to_datafile get_root_dir_with_all_resources load_resource
            readahead_file_path""",
    },
    "compat.v1.strings": {"v1.operations": "split=split_strings"},
    "compat.v1.sparse": {
        "api.sparse.layout": "merge",
        "api.sparse.tensor": "placeholder",
        "v1.operations": "reduce_max_sparse reduce_sum_sparse split=split_sparse",
    },
    "compat.v1.train": {
        "formats.schemas": "SaverDef",
        "saving.checkpoint_state": "checkpoint_exists",
        "v1.saver": "Saver",
    },
}
