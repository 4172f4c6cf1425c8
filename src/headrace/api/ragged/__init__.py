"""Ragged tensors: the class, its type, and the functions that work on them."""

from headrace.api.ragged.literals import constant
from headrace.api.ragged.partition import RowPartition
from headrace.api.ragged.spec import RaggedTensorSpec
from headrace.api.ragged.tensor import RaggedTensor, map_flat_values

__all__ = ["RaggedTensor", "RaggedTensorSpec", "RowPartition", "constant", "map_flat_values"]
