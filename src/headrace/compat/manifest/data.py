"""tf.data and tf.io."""

_CONSTANTS = "AUTOTUNE INFINITE_CARDINALITY=INFINITE UNKNOWN_CARDINALITY=UNKNOWN"

NAMES = {
    "": {"data.iterators": "OptionalSpec"},
    "data": {
        "data.dataset": "Dataset=DatasetV2 DatasetSpec",
        "data.file_datasets": """FixedLengthRecordDataset=FixedLengthRecordDatasetV2 TFRecordDataset=TFRecordDatasetV2
            TextLineDataset=TextLineDatasetV2""",
        "data.iterators": "Iterator IteratorSpec NumpyIterator",
        "data.options": "Options ThreadingOptions",
        "data.reader": _CONSTANTS,
    },
    "data.experimental": {
        "data.dataset": "from_list",
        "data.experimental": """Counter=counter RandomDataset=RandomDatasetV2 load from_variant to_variant
            choose_from_datasets sample_from_datasets rejection_resample shuffle_and_repeat parallel_interleave
            map_and_batch unbatch dense_to_ragged_batch dense_to_sparse_batch bucket_by_sequence_length
            group_by_window group_by_reducer Reducer scan take_while unique enumerate_dataset ignore_errors
            parse_example_dataset snapshot copy_to_device prefetch_to_device cardinality assert_cardinality
            pad_to_cardinality at get_structure get_single_element get_next_as_optional DatasetInitializer
            table_from_dataset index_table_from_dataset""",
        "data.file_datasets": "CsvDataset=CsvDatasetV2 SqlDataset=SqlDatasetV2 TFRecordWriter",
        "data.iterators": "Optional",
        "data.legacy_iterators": "make_saveable_from_iterator",
        "data.options": """AutoShardPolicy AutotuneAlgorithm AutotuneOptions DistributeOptions ExternalStatePolicy
            OptimizationOptions SHARD_HINT ServiceOptions ThreadingOptions enable_debug_mode""",
        "data.reader": _CONSTANTS,
        "data.recipes": "make_batched_features_dataset make_csv_dataset",
        "data.storage": "save",
    },
    "compat.v1.data": {
        "data.legacy_datasets": """Dataset=DatasetV1 FixedLengthRecordDataset=FixedLengthRecordDatasetV1
            TFRecordDataset=TFRecordDatasetV1 TextLineDataset=TextLineDatasetV1""",
        "data.legacy_iterators": "Iterator make_initializable_iterator make_one_shot_iterator",
        "data.legacy_structures": "get_output_classes get_output_shapes get_output_types",
    },
    "compat.v1.data.experimental": {
        "data.experimental": "map_and_batch_with_legacy_function=map_and_batch",
        "data.legacy_datasets": """Counter=counter CsvDataset=CsvDatasetV1 RandomDataset=RandomDatasetV1
            SqlDataset=SqlDatasetV1 choose_from_datasets make_batched_features_dataset make_csv_dataset
            sample_from_datasets""",
        "data.legacy_structures": """RaggedTensorStructure=ragged_structure SparseTensorStructure=sparse_structure
            TensorArrayStructure=tensor_array_structure TensorStructure=tensor_structure""",
    },
    "experimental": {"data.iterators": "Optional"},
    "python.data.experimental.ops.distribute": {"data.batching": "compute_batch_size"},
    "io": {
        "api.decoding": """decode_base64 decode_compressed decode_csv decode_json_example decode_proto decode_raw
            encode_base64 encode_proto parse_tensor serialize_tensor""",
        "api.files": "match_filenames_once matching_files read_file write_file",
        "api.parsing": """FixedLenFeature FixedLenSequenceFeature RaggedFeature SparseFeature VarLenFeature
            parse_example parse_sequence_example parse_single_example parse_single_sequence_example""",
        "formats.records": "TFRecordOptions TFRecordWriter",
    },
    "io.gfile": {
        "api.gfile": "GFile",
        "formats.files": """copy exists get_registered_schemes glob isdir join listdir makedirs mkdir remove rename
            rmtree stat walk""",
    },
}
