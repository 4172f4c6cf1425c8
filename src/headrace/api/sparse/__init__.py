"""Sparse tensors: the class, its type, and the functions that work on them."""

from headrace.api.sparse.tensor import SparseTensor, SparseTensorSpec, from_dense, to_dense

__all__ = ["SparseTensor", "SparseTensorSpec", "from_dense", "to_dense"]
