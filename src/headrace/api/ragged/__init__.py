"""Ragged tensors: the class, its type, and the functions that work on them."""

from headrace.api.ragged.partition import RowPartition
from headrace.api.ragged.tensor import RaggedTensor, RaggedTensorSpec, as_ragged_or_dense, map_flat_values

from headrace.api.ragged.literals import constant  # isort: skip

__all__ = ["RaggedTensor", "RaggedTensorSpec", "RowPartition", "as_ragged_or_dense", "constant", "map_flat_values"]
