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

NAMES = {
    **{
        f"{file}_pb2": {"formats.schemas": f"DESCRIPTOR={file.rpartition('.')[2]}_proto {names}"}
        for file, names in _SCHEMAS.items()
    },
    "core.protobuf.config_pb2": {
        "formats.schemas": f"{_OPTIONS} CallableOptions SessionMetadata ThreadPoolOptionProto"
    },
    "compat.v1": {"formats.schemas": _OPTIONS},
}
