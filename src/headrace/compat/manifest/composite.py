"""Sparse and ragged tensors."""

NAMES = {
    "": {
        "api.ragged": "RaggedTensor RaggedTensorSpec",
        "api.sparse": "SparseTensor SparseTensorSpec",
        "api.ragged.arrays": "ragged_fill_empty_rows ragged_fill_empty_rows_grad",
        "api.sparse.rows": "edit_distance",
    },
    "compat.v1": {
        "api.sparse.layout": "sparse_merge=merge sparse_to_dense",
        "api.sparse.tensor": "SparseTensorValue convert_to_tensor_or_sparse_tensor sparse_placeholder=placeholder",
    },
    "experimental": {
        "api.ragged": "RowPartition",
        "api.ragged.structured": "StructuredTensor",
        "api.ragged.dynamic_shape": "DynamicRaggedShape",
        "api.extension_dispatch": """dispatch_for_api dispatch_for_binary_elementwise_apis
            dispatch_for_binary_elementwise_assert_apis dispatch_for_unary_elementwise_apis unregister_dispatch_for""",
        "api.extension_types": "BatchableExtensionType ExtensionType ExtensionTypeBatchEncoder ExtensionTypeSpec",
    },
    "experimental.extension_type": {"api.extension_types": "as_dict"},
    "io": {"api.sparse.serialization": "deserialize_many_sparse serialize_many_sparse serialize_sparse"},
    "ragged": {
        "api.ragged": "constant map_flat_values",
        "api.ragged.arrays": "range row_splits_to_segment_ids segment_ids_to_row_splits stack stack_dynamic_partitions",
        "api.ragged.selection": "boolean_mask",
        "api.sparse.rows": "cross=ragged_cross cross_hashed=ragged_cross_hashed",
    },
    "sets": {"api.sparse.rows": "difference intersection size union"},
    "sparse": {
        "api.sparse.arithmetic": """add maximum minimum reduce_max reduce_sum sampled_addmm segment_mean segment_sqrt_n
            segment_sum softmax sparse_dense_matmul""",
        "api.sparse.layout": """concat expand_dims eye fill_empty_rows mask reorder reset_shape reshape retain slice
            split to_indicator transpose""",
        "api.sparse.counting": "bincount",
        "api.sparse.rows": "cross cross_hashed",
        "api.sparse.tensor": "SparseTensor from_dense map_values to_dense",
    },
}
