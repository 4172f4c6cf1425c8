"""What Keras and other libraries import, and where pickle looks for our classes."""

_MARKS = "compat.internal.deprecation"
_DECORATORS = "compat.internal.decorators"
_DISPATCH = {"compat.internal.dispatchers": "GlobalOpDispatcher OpDispatcher add_dispatch_support dispatch_for_types"}
_EXPORTING = "compat.internal.exporting"
_FRAMEWORK = "compat.internal.framework"
_NESTS = "compat.internal.nests"
_OPERATIONS = "compat.internal.operations"
_SAVING = "compat.internal.saving"
_TRACKING = "compat.internal.tracking"

_ARITHMETIC = "compat.v1.math compat.v1 math"
# Private modules that also have every name of some public namespaces, or of one module of headrace.
BORROWED = {
    "python.data.util.nest": "python.util.nest",
    "python.distribute.cluster_resolver": "distribute.cluster_resolver",
    "python.distribute.input_lib": "distribute",
    "python.client.session": "compat.v1",
    "python.framework.config": "config config.experimental",
    "python.framework.errors": "errors",
    "python.framework.errors_impl": "errors",
    "python.framework.ops": "compat.v1",
    "python.framework.random_seed": "compat.v1",
    "python.keras": "keras",
    "python.keras.utils.np_utils": "keras.utils",
    "python.checkpoint.checkpoint": "train",
    "python.checkpoint.checkpoint_management": "train compat.v1.train",
    "python.data": "data",
    "python.data.experimental": "data.experimental",
    "python.data.ops.dataset_ops": "data",
    "python.data.ops.readers": "data",
    "python.distribute.distribute_lib": "distribute",
    "python.ops.ctc_ops": "compat.v1.nn",
    "python.ops.image_ops_impl": "compat.v1.image",
    "python.ops.losses.losses_impl": "compat.v1.losses",
    "python.ops.metrics": "compat.v1.metrics",
    "python.ops.parsing_ops": "compat.v1.io",
    "python.ops.ragged.ragged_factory_ops": "compat.v1.ragged",
    "python.ops.signal.fft_ops": "signal",
    "python.ops.summary_ops_v2": "summary",
    **{
        f"python.ops.{module}": "compat.v1"
        for module in """array_ops_stack cond confusion_matrix functional_ops logging_ops map_fn script_ops sort_ops
            standard_ops string_ops while_loop""".split()
    },
    "python.keras.backend": "keras.backend",
    "python.keras.saving": "keras.saving",
    "python.keras.saving.saving_utils": "",
    "python.lib.io.tf_record": "io",
    "python.ops.array_ops": "compat.v1 compat.v1.linalg",
    "python.ops.check_ops": "compat.v1 compat.v1.debugging",
    "python.ops.clip_ops": "compat.v1",
    "python.ops.control_flow_ops": "compat.v1",
    "python.ops.embedding_ops": "compat.v1.nn",
    "python.ops.gradients": "compat.v1",
    "python.ops.gradients_impl": "compat.v1",
    "python.ops.image_ops": "compat.v1.image",
    "python.ops.init_ops": "headrace.v1.initializers compat.v1",
    "python.ops.linalg.linear_operator": "linalg",
    "python.ops.linalg_ops": "compat.v1 compat.v1.linalg",
    "python.ops.lookup_ops": "lookup lookup.experimental",
    "python.ops.math_ops": _ARITHMETIC,
    "python.ops.nn": "compat.v1.nn",
    "python.ops.nn_impl": "compat.v1.nn",
    "python.ops.nn_ops": "compat.v1.nn",
    "python.ops.random_ops": "compat.v1",
    "python.ops.sparse_ops": "compat.v1",
    "python.ops.special_math_ops": "math.special compat.v1",
    "python.ops.state_ops": "compat.v1",
    "python.ops.variable_scope": "compat.v1",
    "python.ops.variables": "compat.v1",
    "python.platform.gfile": "compat.v1.gfile",
    "python.platform.test": "compat.v1.test",
    "python.platform.tf_logging": "compat.v1.logging",
    "python.training.server_lib": "train distribute",
    **{
        f"python.training.{module}": "compat.v1.train"
        for module in """adadelta adagrad adam basic_session_run_hooks checkpoint_utils coordinator ftrl
            gradient_descent input learning_rate_decay momentum monitored_session optimizer queue_runner
            queue_runner_impl rmsprop saver session_run_hook supervisor training training_util""".split()
    },
    **{
        f"python.layers.{module}": "compat.v1.layers"
        for module in "base convolutional core normalization pooling".split()
    },
    **{f"python.ops.{module}": "compat.v1" for module in "data_flow_ops io_ops partitioned_variables template".split()},
    "python.feature_column.feature_column_lib": "feature_column compat.v1.feature_column",
    "python.feature_column.feature_column_v2": """feature_column headrace.v1.feature_columns.base
        headrace.v1.feature_columns.categorical headrace.v1.feature_columns.dense""",
    "python.ops.losses.losses": "compat.v1.losses",
    "python.ops.metrics_impl": "compat.v1.metrics",
    "python.ops.rnn": "compat.v1.nn",
    "python.ops.rnn_cell": "compat.v1.nn.rnn_cell",
    "python.ops.rnn_cell_impl": "compat.v1.nn.rnn_cell",
    "python.summary.summary": "compat.v1.summary",
    "python.util.compat": "compat",
    "python.util.nest": f"nest headrace.{_NESTS}",
    "python.util.tf_inspect": f"headrace.{_DECORATORS}",
    "__internal__.nest": f"headrace.{_NESTS}",
    **{
        f"python.ops.gen_{family}_ops": "headrace.compat.internal.generated"
        for family in "array audio image io linalg list math nn random resource_variable sparse string training".split()
    },
}
# Classes for TPUs and DTensor that libraries look up whether or not they use them. `dir` does not list them.
STAND_INS = {
    "compat.v1.distribute.experimental": "ParameterServerStrategy TPUStrategy",
    "distribute.cluster_resolver": "TPUClusterResolver",
    "distribute.experimental": "TPUStrategy",
    "experimental.dtensor": "DTensorDataset DVariable",
    "tpu.experimental.HardwareFeature.EmbeddingFeature": "UNSUPPORTED V1 V2",
    "tpu.experimental.embedding": """Adagrad Adam FTRL FeatureConfig SGD TPUEmbedding TPUEmbeddingForServing
        TPUEmbeddingV0 TableConfig""",
}
# Modules that a library imports for a feature that is outside headrace.
_EMPTY = """python.autograph.converters.break_statements python.autograph.converters.continue_statements
    python.autograph.converters.return_statements python.autograph.core.converter python.autograph.pyct.anno
    python.autograph.pyct.common_transformers.anf python.autograph.pyct.inspect_utils python.autograph.pyct.loader
    python.autograph.pyct.naming python.autograph.pyct.parser python.autograph.pyct.qual_names
    python.autograph.pyct.static_analysis.activity python.autograph.pyct.templates python.distribute.input_ops
    python.ops.linalg.linear_operator_addition"""

NAMES = {
    **{module: {} for module in (*BORROWED, *STAND_INS, *_EMPTY.split())},
    "__operators__": {"compat.internal.operators": "add eq getitem ne ragged_getitem"},
    "__internal__": {
        "api.scopes": "get_name_scope=get_current_name_scope",
        _FRAMEWORK: """execute_fn_for_device load_context register_call_context_function=ignore_registration
            register_clear_session_function=ignore_registration register_get_session_function=ignore_registration
            register_load_model_function=ignore_registration""",
        "core.graph": "FuncGraph",
        "core.specs": "CompositeTensor",
        "core.tensor": "EagerTensor SymbolicTensor",
    },
    "__internal__.autograph": {_FRAMEWORK: "control_status_ctx tf_convert"},
    "__internal__.decorator": {_DECORATORS: "make_decorator unwrap"},
    "__internal__.dispatch": _DISPATCH,
    "__internal__.function": {"function.polymorphic": "Function"},
    "__internal__.mixed_precision": {_FRAMEWORK: "register_loss_scale_wrapper=nothing_to_do"},
    "__internal__.monitoring": {_FRAMEWORK: "BoolGauge=Gauge"},
    "__internal__.ops": {_OPERATIONS: "broadcast_weights", "core.tensor": "is_resource_variable=is_variable"},
    "__internal__.saved_model": {_SAVING: "load_partial parse_saved_model", "saving.structures": "decode_proto=decode"},
    "__internal__.saved_model.load": {
        "saving.revived_types": "VersionedTypeRegistration get_setter register_revived_type registered_identifiers",
    },
    "__internal__.train": {
        _FRAMEWORK: "is_mixed_precision_graph_rewrite_enabled=is_off set_using_mixed_precision_policy=nothing_to_do",
        "v1.moving_averages": "assign_moving_average",
        _SAVING: "update_checkpoint_state",
    },
    "__internal__.distribute": {
        _FRAMEWORK: "variable_sync_on_read_context",
        "distribute.strategy": "strategy_supports_no_merge_call",
    },
    "__internal__.distribute.interim": {"distribute.strategy": "maybe_merge_call"},
    "__internal__.eager_context": {"core.context": "eager_mode"},
    "__internal__.smart_cond": {"function.branches": "smart_cond"},
    "__internal__.tf2": {"api.config": "enabled=tf2_enabled"},
    "__internal__.tracking": {
        "compat.absent": "CheckpointInitialValue=InitialValue CheckpointInitialValueCallable=InitialValue",
        _FRAMEWORK: "register_session_provider=ignore_registration streaming_restore=nothing_to_do",
        _TRACKING: """DelegatingTrackableMixin ObjectGraphView saveable_objects_from_trackable
            sticky_attribute_assignment wrap""",
        "core.trackable": """AutoTrackable Trackable TrackableDataStructure TrackableReference
            no_automatic_dependency_tracking""",
    },
    "__internal__.types": {"core.tensor": "Tensor=TensorLike"},
    "compiler.tf2xla.python.xla": {"api.indexing": "dynamic_slice dynamic_update_slice"},
    "": {"v1.behavior": "enable_v2_behavior"},  # of tensorflow.compat.v2, which is the same module
    "python.framework.c_api_util": {_EXPORTING: "ApiDefMap"},
    "python.framework.function_def_to_graph": {_EXPORTING: "function_def_to_graph"},
    "python.keras.saving.saving_utils": {_EXPORTING: "trace_model_call"},
    "python.grappler.tf_optimizer": {_EXPORTING: "OptimizeGraph"},
    "python.ops.clustering_ops": {_OPERATIONS: "kmeans_plus_plus_initialization"},
    "python.ops.linalg.sparse.sparse": {"compat.internal.sparse_matrices": "CSRSparseMatrix matmul"},
    "python.data.ops.dataset_ops": {"data.dataset": "DatasetV2"},
    "python.data.ops.from_generator_op": {"compat.absent": "_GeneratorDataset=DatasetClass"},
    "python.data.ops.from_sparse_tensor_slices_op": {"compat.absent": "_SparseTensorSliceDataset=DatasetClass"},
    "python.data.ops.from_tensor_slices_op": {"compat.absent": "_TensorSliceDataset=DatasetClass"},
    "python.data.ops.from_tensors_op": {"compat.absent": "_TensorDataset=DatasetClass"},
    "python.data.ops.iterator_ops": {"data.iterators": "Iterator OwnedIterator=Iterator"},
    "python.data.ops.range_op": {"compat.absent": "_RangeDataset=DatasetClass"},
    "python.data.util.structure": {"data.elements": "NoneTensorSpec"},
    "python.autograph.pyct.transformer": {"compat.absent": "Base=AutoGraphPass"},
    "python.distribute.distribute_utils": {_FRAMEWORK: "cache_variable_reads=NullContextmanager"},
    "python.data.ops.optional_ops": {"data.iterators": "Optional"},
    "python.saved_model.model_utils.mode_keys": {_FRAMEWORK: "KerasModeKeys"},
    "python.ops.variable_scope": {"v1.variable_scopes": "_get_default_variable_store=_store with_variable_store"},
    "python.eager.backprop": {"autodiff.tape": "GradientTape", _FRAMEWORK: "record_gradient=nothing_to_do"},
    "python.eager.execute": {_FRAMEWORK: "record_gradient=nothing_to_do"},
    "python.keras.backend": {"v1.graphs": "get_graph=get_default_graph"},
    "python.ops.gradients_util": {"autodiff.symbolic": "AggregationMethod"},
    "python.eager.context": {
        _FRAMEWORK: "ensure_initialized=nothing_to_do get_config get_device_name graph_mode",
        "core.context": "eager_mode executing_eagerly",
        "api.devices": "async_wait=sync_devices",
    },
    "python.eager.def_function": {"function.polymorphic": "Function function"},
    "python.eager.monitoring": {_FRAMEWORK: "BoolGauge=Gauge"},
    "python.framework.composite_tensor": {"core.specs": "CompositeTensor"},
    "python.framework.constant_op": {"api.creation": "constant"},
    "python.eager.polymorphic_function.concrete_function": {"function.polymorphic": "ConcreteFunction"},
    "python.eager.polymorphic_function.polymorphic_function": {"function.polymorphic": "Function"},
    "python.framework.dtypes": {
        "core.dtypes": """DType as_dtype bfloat16 bool complex128 complex64 double float16 float32 float64 half int16
            int32 int64 int8 qint16 qint32 qint8 quint16 quint8 resource string uint16 uint32 uint64 uint8 variant""",
    },
    "python.framework.func_graph": {"core.graph": "FuncGraph"},
    "python.framework.indexed_slices": {"core.indexed_slices": "IndexedSlices"},
    "python.framework.ops": {
        "api.scopes": "name_scope",
        "autodiff.registration": "_gradient_registry=GRADIENTS",
        _FRAMEWORK: "NullContextmanager convert_to_tensor_or_composite name_from_scope_name uid",
        "core.graph": "Graph Operation",
        "v1.graphs": "name_scope_v1=name_scope",
        "core.tensor": "EagerTensor SymbolicTensor",
    },
    "python.framework.smart_cond": {"function.branches": "smart_cond"},
    "python.framework.sparse_tensor": {"api.sparse.tensor": "SparseTensor SparseTensorSpec SparseTensorValue"},
    "python.framework.tensor": {"core.specs": "TensorSpec", "core.tensor": "Tensor"},
    "python.framework.tensor_shape": {
        "compat.helpers": "dimension_at_index dimension_value",
        _FRAMEWORK: "as_shape",
        "core.shapes": "Dimension TensorShape",
    },
    "python.framework.tensor_spec": {
        "compat.internal.specs": "BoundedTensorSpec DenseSpec",
        "core.specs": "TensorSpec",
    },
    "python.framework.tensor_util": {
        _FRAMEWORK: "constant_value_as_shape",
        "core.static_values": "constant_value try_evaluate_constant=constant_value",
        "core.tensor": "is_tensor is_tf_type=is_tensor",
    },
    "python.framework.test_util": {_MARKS: "disable_cudnn_autotune=unmarked"},
    "python.framework.type_spec": {"core.specs": "BatchableTypeSpec TypeSpec type_spec_from_value"},
    "python.framework.type_spec_registry": {
        "compat.internal.spec_names": "_NAME_TO_TYPE_SPEC _TYPE_SPEC_TO_NAME get_name lookup register",
    },
    "python.lib.io.file_io": {
        "api.gfile": "FileIO=GFile",
        "formats.files": """copy delete_file=remove delete_recursively=rmtree file_exists=exists
            get_matching_files=glob is_directory=isdir list_directory=listdir recursive_create_dir=makedirs rename
            stat""",
    },
    "python.layers.utils": {"function.branches": "smart_cond"},
    "python.module.module": {"api.module": "Module"},
    "python.ops.array_ops": {_OPERATIONS: "prevent_gradient"},
    "python.ops.control_flow_case": {_OPERATIONS: "_case_helper=case_with"},
    "python.ops.control_flow_ops": {_FRAMEWORK: "get_enclosing_xla_context=no_xla_context"},
    "python.ops.control_flow_util": {_FRAMEWORK: "ENABLE_CONTROL_FLOW_V2 GraphOrParentsInXlaContext=no_xla_context"},
    "python.ops.custom_gradient": {"autodiff.custom": "custom_gradient recompute_grad"},
    "python.ops.linalg.linear_operator": {_MARKS: "make_composite_tensor=unmarked"},
    "python.ops.linalg.sparse.sparse_csr_matrix_ops": {
        "api.sparse.products": """csr_sparse_matrix_to_sparse_tensor sparse_matrix_sparse_mat_mul
            sparse_tensor_to_csr_sparse_matrix""",
    },
    "python.ops.lookup_ops": {"core.trackable": "LookupInterface=TrackableResource"},
    "python.ops.random_ops": {_OPERATIONS: "parameterized_truncated_normal"},
    "python.ops.nn_ops": {_OPERATIONS: "Convolution"},
    "python.ops.parallel_for.control_flow_ops": {_OPERATIONS: "pfor", "api.functional": "vectorized_map"},
    "python.ops.ragged.ragged_map_ops": {"api.functional": "map_fn"},
    "python.ops.ragged.ragged_util": {_OPERATIONS: "assert_splits_match"},
    "python.ops.resource_variable_ops": {
        "api.variables": "BaseResourceVariable=Variable ResourceVariable=Variable",
        "compat.internal.specs": "VariableSpec",
        "core.tensor": "is_resource_variable=is_variable",
    },
    "python.ops.ragged.ragged_tensor": {"api.ragged": "RaggedTensor RaggedTensorSpec"},
    "python.ops.ragged.row_partition": {"api.ragged.partition": "RowPartition RowPartitionSpec"},
    "python.ops.tensor_array_ops": {"api.tensor_array": "TensorArray"},
    "python.ops.variables": {"api.variables": "Variable"},
    "python.ops.weights_broadcast_ops": {_OPERATIONS: "broadcast_weights"},
    "python.pywrap_tfe": {_FRAMEWORK: "TF_ListPluggablePhysicalDevices=pluggable_devices"},
    "python.saved_model.load_context": {_FRAMEWORK: "get_load_options load_context"},
    "python.saved_model.nested_structure_coder": {
        _SAVING: "encode_structure",
        "saving.structures": "decode_proto=decode",
    },
    "python.saved_model.save": {"saving.save": "save save_and_return_nodes"},
    "python.tf2": {"api.config": "enabled=tf2_enabled"},
    "python.trackable.autotrackable": {"core.trackable": "AutoTrackable"},
    "python.trackable.base": {
        "compat.absent": "CheckpointInitialValue=InitialValue",
        _TRACKING: "no_automatic_dependency_tracking_scope",
        "core.trackable": "Trackable TrackableReference no_automatic_dependency_tracking",
    },
    "python.trackable.data_structures": {
        _TRACKING: "sticky_attribute_assignment wrap_or_unwrap=wrap",
        "core.trackable": "ListWrapper NoDependency TrackableDataStructure _DictWrapper",
    },
    "python.trackable.resource": {"core.trackable": "TrackableResource", "saving.functions": "RestoredResource"},
    "python.util.deprecation": {
        _MARKS: """deprecated deprecated_alias deprecated_arg_values=deprecated deprecated_args=deprecated
            deprecated_argument_lookup deprecated_endpoints=deprecated silence""",
    },
    "python.util.dispatch": _DISPATCH,
    "python.util.nest": {
        _NESTS: """_is_namedtuple=is_namedtuple _sequence_like=sequence_like _yield_sorted_items=sorted_items
            _yield_value=sorted_values""",
    },
    "python.util.object_identity": {"core.tensor": "Reference"},
    "python.util.tf_contextlib": {_DECORATORS: "contextmanager"},
    "python.util.tf_decorator": {_DECORATORS: "TFDecorator make_decorator unwrap"},
    "python.util.tf_export": {
        "compat.internal.exports": """api_export get_canonical_name_for_symbol get_symbol_from_name keras_export
            tf_export""",
    },
    "python.util.variable_utils": {_OPERATIONS: "convert_variables_to_tensors"},
    "tools.docs.doc_controls": {
        _MARKS: """do_not_doc_in_subclasses=unmarked do_not_doc_inheritable=unmarked do_not_generate_docs=unmarked
            doc_in_current_and_subclasses=unmarked doc_private=unmarked for_subclass_implementers=unmarked""",
    },
}
