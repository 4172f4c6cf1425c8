"""Dtypes, shapes, tensors, graphs, the op record and errors."""
