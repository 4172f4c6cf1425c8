"""Primitives, passes and the loop IR. Nothing here knows a TensorFlow op by name."""
