"""tf.data and tf.io."""

NAMES = {
    "": {"data.elements": "OptionalSpec"},
    "data": {
        "data.dataset": "Dataset=DatasetV2 DatasetSpec",
        "data.elements": "Iterator IteratorSpec",
        "data.options": "Options",
        "data.sources": "AUTOTUNE INFINITE_CARDINALITY=INFINITE UNKNOWN_CARDINALITY=UNKNOWN",
    },
    "data.experimental": {
        "data.elements": "Optional",
        "data.options": "AutoShardPolicy ExternalStatePolicy",
        "data.sources": "AUTOTUNE INFINITE_CARDINALITY=INFINITE UNKNOWN_CARDINALITY=UNKNOWN",
    },
    "experimental": {"data.elements": "Optional"},
    "io": {
        "api.files": "match_filenames_once matching_files read_file write_file",
        "formats.records": "TFRecordOptions TFRecordWriter",
    },
    "io.gfile": {
        "api.gfile": "GFile",
        "formats.files": """copy exists get_registered_schemes glob isdir join listdir makedirs mkdir remove rename
            rmtree stat walk""",
    },
}
