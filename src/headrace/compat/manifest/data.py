"""tf.data."""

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
}
