"""Sparse and ragged tensors."""

NAMES = {
    "": {"api.ragged": "RaggedTensor RaggedTensorSpec", "api.sparse": "SparseTensor SparseTensorSpec"},
    "sparse": {"api.sparse": "SparseTensor add from_dense maximum minimum to_dense"},
}
