"""Sparse and ragged tensors."""

NAMES = {
    "": {"api.ragged": "RaggedTensor RaggedTensorSpec", "api.sparse": "SparseTensor SparseTensorSpec"},
    "compat.v1": {
        "api.sparse.layout": "sparse_merge=merge sparse_to_dense",
        "api.sparse.tensor": "SparseTensorValue convert_to_tensor_or_sparse_tensor sparse_placeholder=placeholder",
    },
    "experimental": {"api.ragged": "RowPartition"},
    "ragged": {"api.ragged": "constant map_flat_values"},
    "sparse": {
        "api.sparse.arithmetic": """add maximum minimum reduce_max reduce_sum sampled_addmm segment_mean segment_sqrt_n
            segment_sum softmax sparse_dense_matmul""",
        "api.sparse.layout": """concat expand_dims eye fill_empty_rows mask reorder reset_shape reshape retain slice
            split to_indicator transpose""",
        "api.sparse.tensor": "SparseTensor from_dense map_values to_dense",
    },
}
