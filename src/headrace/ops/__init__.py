"""One file for each family of TensorFlow ops. Importing this package registers them all."""

from headrace.ops import (  # noqa: F401
    activations,
    basics,
    convolution,
    debugging,
    decompositions,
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
