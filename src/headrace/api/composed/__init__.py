"""Ops that TensorFlow's Python API writes into graphs, made here from headrace's own ops and functions.

Such an op never becomes a node: applying it applies the ops that it is made of, which give its shapes and gradients.
"""
