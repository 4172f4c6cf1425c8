"""Checkpoints, SavedModel and GraphDef."""

_CONSTANTS = """ASSETS_DIRECTORY ASSETS_KEY CLASSIFY_INPUTS CLASSIFY_METHOD_NAME CLASSIFY_OUTPUT_CLASSES
    CLASSIFY_OUTPUT_SCORES DEBUG_DIRECTORY DEBUG_INFO_FILENAME_PB DEFAULT_SERVING_SIGNATURE_DEF_KEY GPU PREDICT_INPUTS
    PREDICT_METHOD_NAME PREDICT_OUTPUTS REGRESS_INPUTS REGRESS_METHOD_NAME REGRESS_OUTPUTS SAVED_MODEL_FILENAME_PB
    SAVED_MODEL_FILENAME_PBTXT SAVED_MODEL_SCHEMA_VERSION SERVING TPU TRAINING VARIABLES_DIRECTORY VARIABLES_FILENAME"""
_SAVED_MODEL = {
    "core.trackable": "Asset",
    "saving.model_files": f"{_CONSTANTS} contains_saved_model",
    "saving.options": "SaveOptions",
    "saving.save": "save",
}
_TRAIN = {
    "api.training": "Coordinator",
    "v1.moving_averages": "ExponentialMovingAverage",
    "saving.checkpoint": "Checkpoint CheckpointOptions list_variables load_checkpoint load_variable",
    "saving.checkpoint_state": "CheckpointManager checkpoints_iterator get_checkpoint_state latest_checkpoint",
}

NAMES = {
    "": {"saving.graph_defs": "import_graph_def"},
    "compat.v1": {"saving.graph_defs": "import_graph_def", "v1.wrapping": "wrap_function"},
    "compat.v1.saved_model": _SAVED_MODEL | {"saving.load": "load_v2=load"},
    "compat.v1.saved_model.constants": {"saving.model_files": "LEGACY_INIT_OP_KEY MAIN_OP_KEY"},
    "compat.v1.train": _TRAIN
    | {"saving.checkpoint": _TRAIN["saving.checkpoint"] + " Checkpoint=SessionCheckpoint"}
    | {"formats.bundles": "NewCheckpointReader=open_checkpoint", "saving.graph_defs": "write_graph"},
    "graph_util": {"saving.graph_defs": "import_graph_def"},
    "io": {"saving.graph_defs": "write_graph"},
    "python.saved_model.signature_constants": {"saving.model_files": _CONSTANTS},
    "python.saved_model.tag_constants": {"saving.model_files": "GPU SERVING TPU TRAINING"},
    "python.trackable.autotrackable": {"core.trackable": "AutoTrackable"},
    "python.trackable.base": {"core.trackable": "Trackable no_automatic_dependency_tracking"},
    "saved_model": _SAVED_MODEL | {"saving.load": "load", "saving.options": "LoadOptions SaveOptions"},
    "saved_model.experimental": {
        "core.trackable": "TrackableResource",
        "saving.options": "VariablePolicy",
        "saving.fingerprints": "Fingerprint read_fingerprint",
    },
    "train": _TRAIN | {"saving.checkpoint": _TRAIN["saving.checkpoint"] + " CheckpointView"},
    "train.experimental": {
        "saving.checkpoint": "PythonState",
        "saving.sharding": "MaxShardSizePolicy ShardByTaskPolicy ShardableTensor ShardingCallback",
    },
}
