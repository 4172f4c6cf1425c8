"""Tracing, AutoGraph and control flow. Importing this package registers the control-flow ops."""

from headrace.function import branches, loops

__all__ = ["branches", "loops"]
