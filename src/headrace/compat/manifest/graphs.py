"""Graphs and sessions: their options, their files, and freezing."""

_SCHEMAS = {
    "core.framework.device_attributes": "DeviceAttributes DeviceLocality",
    "core.framework.step_stats": "DeviceStepStats NodeExecStats StepStats",
    "core.protobuf.cluster": "ClusterDef JobDef",
    "core.protobuf.control_flow": "CondContextDef ControlFlowContextDef ValuesDef WhileContextDef",
    "core.protobuf.debug": "DebugOptions DebugTensorWatch",
    "core.protobuf.fingerprint": "FingerprintDef",
    "core.protobuf.queue_runner": "QueueRunnerDef",
    "core.protobuf.rewriter_config": "AutoParallelOptions RewriterConfig ScopedAllocatorOptions",
}
_OPTIONS = "GraphOptions OptimizerOptions RunMetadata RunOptions"
_SIGNATURES = """build_signature_def classification_signature_def is_valid_signature predict_signature_def
    regression_signature_def"""
_INFOS = "build_tensor_info get_tensor_from_tensor_info"
_GRAPH_UTIL = """convert_variables_to_constants extract_sub_graph must_run_on_cpu remove_training_nodes
    tensor_shape_from_node_def_name"""

NAMES = {
    **{
        f"{file}_pb2": {"formats.schemas": f"DESCRIPTOR={file.rpartition('.')[2]}_proto {names}"}
        for file, names in _SCHEMAS.items()
    },
    "core.protobuf.config_pb2": {
        "formats.schemas": f"{_OPTIONS} CallableOptions SessionMetadata ThreadPoolOptionProto"
    },
    "compat.v1": {
        "formats.schemas": _OPTIONS,
        "v1.handles": "delete_session_tensor get_session_handle get_session_tensor",
        "v1.graphs": "colocate_with container device op_scope",
        "v1.behavior": """control_flow_v2_enabled disable_control_flow_v2 disable_resource_variables
            disable_tensor_equality disable_v2_behavior disable_v2_tensorshape enable_control_flow_v2
            enable_resource_variables enable_tensor_equality enable_v2_behavior enable_v2_tensorshape
            resource_variables_enabled""",
    },
    "compat.v1.distributions": {
        "v1.distributions.base": """Distribution FULLY_REPARAMETERIZED NOT_REPARAMETERIZED RegisterKL
            ReparameterizationType kl_divergence""",
        "v1.distributions.continuous": "Beta Dirichlet Exponential Gamma Laplace Normal StudentT Uniform",
        "v1.distributions.discrete": "Bernoulli Categorical DirichletMultinomial Multinomial",
    },
    "compat.v1.graph_util": {"saving.freezing": _GRAPH_UTIL},
    "compat.v1.saved_model": {
        "saving.model_files": "LEGACY_INIT_OP_KEY MAIN_OP_KEY",
        "v1.saved_models": "Builder=SavedModelBuilder load main_op_with_restore simple_save",
        "v1.signature_defs": f"{_SIGNATURES} {_INFOS}",
    },
    "compat.v1.saved_model.builder": {"v1.saved_models": "SavedModelBuilder"},
    "compat.v1.saved_model.loader": {"v1.saved_models": "load"},
    "compat.v1.saved_model.main_op": {"v1.saved_models": "main_op main_op_with_restore"},
    "compat.v1.saved_model.signature_def_utils": {"v1.signature_defs": f"{_SIGNATURES} MethodNameUpdater"},
    "compat.v1.saved_model.utils": {"v1.signature_defs": _INFOS},
    "compat.v1.train": {
        "saving.checkpoint_state": "generate_checkpoint_state_proto update_checkpoint_state",
        "v1.meta_graphs": "export_meta_graph import_meta_graph",
        "v1.saver": "get_checkpoint_mtimes remove_checkpoint",
    },
    "python.framework.convert_to_constants": {
        "saving.freezing": """convert_variables_to_constants convert_variables_to_constants_v2
            convert_variables_to_constants_v2_as_graph"""
    },
    "python.client.device_lib": {"v1.tools": "list_local_devices"},
    "python.client.timeline": {"v1.tools": "Timeline"},
    "python.eager.wrap_function": {"v1.wrapping": "WrappedFunction wrap_function"},
    "python.framework.graph_io": {"saving.graph_defs": "write_graph"},
    "python.framework.importer": {"saving.graph_defs": "import_graph_def"},
    "python.saved_model.builder": {"v1.saved_models": "SavedModelBuilder"},
    "python.saved_model.loader": {"v1.saved_models": "load"},
    "python.saved_model.signature_def_utils": {"v1.signature_defs": _SIGNATURES},
    "python.saved_model.utils": {"v1.signature_defs": _INFOS},
    "python.tools.freeze_graph": {"v1.tools": "freeze_graph"},
    "python.tools.inspect_checkpoint": {"v1.tools": "print_tensors_in_checkpoint_file"},
    "python.tools.optimize_for_inference_lib": {"v1.tools": "optimize_for_inference"},
    "python.tools.strip_unused_lib": {"v1.tools": "strip_unused"},
    "python.training.py_checkpoint_reader": {"formats.bundles": "CheckpointReader NewCheckpointReader=open_checkpoint"},
    "python.training.saver": {"v1.meta_graphs": "export_meta_graph import_meta_graph", "v1.saver": "Saver"},
    "python.framework.graph_util": {"saving.freezing": _GRAPH_UTIL},
    "python.framework.graph_util_impl": {"saving.freezing": _GRAPH_UTIL},
}
