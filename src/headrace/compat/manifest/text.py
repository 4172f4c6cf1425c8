"""Strings and lookup tables."""

NAMES = {
    "": {"api.strings": "as_string fingerprint"},
    "lookup": {
        "api.lookup": """KeyValueTensorInitializer StaticHashTable StaticVocabularyTable TextFileIndex
            TextFileInitializer""",
    },
    "lookup.experimental": {"api.lookup": "DenseHashTable MutableHashTable"},
    "strings": {
        "api.strings": """as_string bytes_split format join length lower ngrams reduce_join regex_full_match
            regex_replace split strip substr to_hash_bucket to_hash_bucket_fast to_hash_bucket_strong to_number
            unicode_decode unicode_decode_with_offsets unicode_encode unicode_script unicode_split
            unicode_split_with_offsets unicode_transcode unsorted_segment_join upper""",
    },
}
