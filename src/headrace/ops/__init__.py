"""One file for each family of TensorFlow ops. Importing this package registers them all."""

from headrace.ops import (
    activations,
    basics,
    convolution,
    debugging,
    elementwise,
    gather_scatter,
    layout,
    lists,
    losses,
    pooling,
    products,
    random,
    reductions,
    searching,
    slicing,
    variables,
)

__all__ = [
    *["activations", "basics", "convolution", "debugging", "elementwise", "gather_scatter", "layout", "lists"],
    *["losses", "pooling", "products", "random", "reductions", "searching", "slicing", "variables"],
]
