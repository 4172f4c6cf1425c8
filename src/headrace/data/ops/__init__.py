"""Datasets and iterators as ops, so that traced functions can make and read them."""

from headrace.data.ops import reading, session_iterators, sources, transformations  # noqa: F401
