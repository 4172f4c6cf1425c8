"""The generated modules of TensorFlow's protobuf schemas, and the messages that have public names."""

_FILES = {
    "core.example.example": "Example SequenceExample",
    "core.example.feature": "BytesList FloatList Int64List Feature Features FeatureList FeatureLists",
    "core.framework.attr_value": "AttrValue NameAttrList",
    "core.framework.function": "FunctionDefLibrary FunctionDef GradientDef RegisteredGradient",
    "core.framework.graph": "GraphDef",
    "core.framework.graph_debug_info": "GraphDebugInfo",
    "core.framework.node_def": "NodeDef",
    "core.framework.op_def": "OpDef OpDeprecation OpList",
    "core.framework.resource_handle": "ResourceHandleProto",
    "core.framework.summary": """SummaryDescription SummaryMetadata Summary DataClass DATA_CLASS_UNKNOWN
        DATA_CLASS_SCALAR DATA_CLASS_TENSOR DATA_CLASS_BLOB_SEQUENCE HistogramProto""",
    "core.framework.tensor": "TensorProto VariantTensorDataProto",
    "core.framework.tensor_shape": "TensorShapeProto",
    "core.framework.tensor_slice": "TensorSliceProto",
    "core.framework.types": """SerializedDType DataType DT_INVALID DT_FLOAT DT_DOUBLE DT_INT32 DT_UINT8 DT_INT16 DT_INT8
        DT_STRING DT_COMPLEX64 DT_INT64 DT_BOOL DT_QINT8 DT_QUINT8 DT_QINT32 DT_BFLOAT16 DT_QINT16 DT_QUINT16 DT_UINT16
        DT_COMPLEX128 DT_HALF DT_RESOURCE DT_VARIANT DT_UINT32 DT_UINT64 DT_FLOAT8_E5M2 DT_FLOAT8_E4M3FN
        DT_FLOAT8_E4M3FNUZ DT_FLOAT8_E4M3B11FNUZ DT_FLOAT8_E5M2FNUZ DT_INT4 DT_UINT4 DT_INT2 DT_UINT2 DT_FLOAT4_E2M1FN
        DT_FLOAT_REF DT_DOUBLE_REF DT_INT32_REF DT_UINT8_REF DT_INT16_REF DT_INT8_REF DT_STRING_REF DT_COMPLEX64_REF
        DT_INT64_REF DT_BOOL_REF DT_QINT8_REF DT_QUINT8_REF DT_QINT32_REF DT_BFLOAT16_REF DT_QINT16_REF DT_QUINT16_REF
        DT_UINT16_REF DT_COMPLEX128_REF DT_HALF_REF DT_RESOURCE_REF DT_VARIANT_REF DT_UINT32_REF DT_UINT64_REF
        DT_FLOAT8_E5M2_REF DT_FLOAT8_E4M3FN_REF DT_FLOAT8_E4M3FNUZ_REF DT_FLOAT8_E4M3B11FNUZ_REF DT_FLOAT8_E5M2FNUZ_REF
        DT_INT4_REF DT_UINT4_REF DT_INT2_REF DT_UINT2_REF DT_FLOAT4_E2M1FN_REF""",
    "core.framework.variable": """VariableDef SaveSliceInfoDef VariableSynchronization VariableAggregation
        VARIABLE_SYNCHRONIZATION_AUTO VARIABLE_SYNCHRONIZATION_NONE VARIABLE_SYNCHRONIZATION_ON_WRITE
        VARIABLE_SYNCHRONIZATION_ON_READ VARIABLE_AGGREGATION_NONE VARIABLE_AGGREGATION_SUM VARIABLE_AGGREGATION_MEAN
        VARIABLE_AGGREGATION_ONLY_FIRST_REPLICA""",
    "core.framework.versions": "VersionDef",
    "core.protobuf.config": "ConfigProto GPUOptions",
    "core.protobuf.meta_graph": "MetaGraphDef CollectionDef TensorInfo SignatureDef AssetFileDef",
    "core.protobuf.saved_model": "SavedModel",
    "core.protobuf.saved_object_graph": """SavedObjectGraph SavedObject SavedUserObject SavedAsset SavedFunction
        CapturedTensor SavedConcreteFunction SavedBareConcreteFunction SavedConstant SavedVariable FunctionSpec
        SavedResource SaveableObject""",
    "core.protobuf.saver": "SaverDef",
    "core.protobuf.struct": """StructuredValue NoneValue ListValue TupleValue DictValue PairValue NamedTupleValue
        TensorSpecProto BoundedTensorSpecProto TypeSpecProto""",
    "core.protobuf.tensor_bundle": "BundleHeaderProto BundleEntryProto",
    "core.protobuf.trackable_object_graph": "TrackableObjectGraph RegisteredSaver",
    "core.util.event": """Event SourceMetadata LogMessage SessionLog TaggedRunMetadata WatchdogConfig RequestedExitCode
        WorkerHeartbeatRequest WorkerHeartbeatResponse WorkerHealth WorkerShutdownMode OK RECEIVED_SHUTDOWN_SIGNAL
        INTERNAL_ERROR SHUTTING_DOWN DEFAULT NOT_CONFIGURED WAIT_FOR_COORDINATOR SHUTDOWN_AFTER_TIMEOUT""",
    "python.training.checkpoint_state": "CheckpointState",
}

NAMES = {
    **{
        f"{file}_pb2": {"formats.schemas": f"DESCRIPTOR={file.rpartition('.')[2]}_proto {names}"}
        for file, names in _FILES.items()
    },
    "": {"formats.tensors": "make_ndarray make_tensor_proto"},
    "compat.v1": {
        "formats.schemas": """AttrValue ConfigProto Event GPUOptions GraphDef HistogramProto LogMessage MetaGraphDef
            NameAttrList NodeDef SessionLog Summary SummaryMetadata TensorInfo""",
        "formats.tensors": "make_ndarray make_tensor_proto",
    },
    "python.framework.tensor_util": {"formats.tensors": "MakeNdarray=make_ndarray make_tensor_proto"},
    "train": {
        "formats.schemas": """BytesList Example Feature FeatureList FeatureLists Features FloatList Int64List
            SequenceExample""",
    },
}
