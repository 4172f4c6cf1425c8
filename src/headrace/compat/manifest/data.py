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
        "data.experimental": """Counter=counter DatasetInitializer RandomDataset=RandomDatasetV2 Reducer
            assert_cardinality at bucket_by_sequence_length cardinality choose_from_datasets copy_to_device
            dense_to_ragged_batch dense_to_sparse_batch enumerate_dataset from_variant get_next_as_optional
            get_single_element get_structure group_by_reducer group_by_window ignore_errors index_table_from_dataset
            load map_and_batch pad_to_cardinality parallel_interleave parse_example_dataset prefetch_to_device
            rejection_resample sample_from_datasets scan shuffle_and_repeat snapshot table_from_dataset take_while
            to_variant unbatch unique""",
        "data.file_datasets": "CsvDataset=CsvDatasetV2 SqlDataset=SqlDatasetV2 TFRecordWriter",
        "data.iterators": "Optional",
        "data.options": """AutoShardPolicy AutotuneAlgorithm AutotuneOptions DistributeOptions ExternalStatePolicy
            OptimizationOptions SHARD_HINT ServiceOptions ThreadingOptions enable_debug_mode""",
        "data.reader": _CONSTANTS,
        "data.recipes": "make_batched_features_dataset make_csv_dataset",
        "data.storage": "save",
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
