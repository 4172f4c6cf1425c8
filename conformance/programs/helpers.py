"""What several files of programs share."""

import numpy as np
import tensorflow as tf


def normal(*shape):
    """Random values that depend only on the shape."""
    return tf.constant(np.random.default_rng(shape).standard_normal(shape), tf.float32)


def failure(call, *args, **kwargs):
    """The name of the class of error that the call raises. One that AutoGraph derives counts as its base."""
    try:
        call(*args, **kwargs)
    except Exception as error:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        return next((name for name in kinds if name.endswith("Error")), kinds[0])
    return "no error"
