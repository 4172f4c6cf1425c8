"""Ways to run an op's sample."""

import contextlib

import numpy as np
import tensorflow as tf

from headrace.core.registry import OPS
from headrace.ops.declare import MissingGradient
from headrace.runtime.executor import executor_for


def has_gradient(op_name):
    return not isinstance(OPS[op_name].gradient, MissingGradient | None)


def split_arguments(op_name, arguments):
    """The tensors that a call feeds, and a function from them to the op's outputs. Static inputs stay fixed."""
    fed = {arg.name: arguments[arg.name] for arg in OPS[op_name].inputs if arg.name in arguments and not arg.static}
    fed = tf.nest.map_structure(tf.constant, fed)

    def call(*tensors):
        return tf.nest.flatten(getattr(tf.raw_ops, op_name)(**arguments | tf.nest.pack_sequence_as(fed, tensors)))

    return tf.nest.flatten(fed), call


def compiled(function, *tensors):
    """Calls the function as compiled code, even where it would stay on NumPy until it is hot."""
    concrete = tf.function(function, autograph=False).get_concrete_function(*tensors)
    executor_for(concrete.subgraph).cold_seconds = 0
    return concrete(*tensors)


def regions_of(concrete):
    """For each region that has run, whether it ends in a host op."""
    regions = executor_for(concrete.subgraph).regions.values()
    return [version.ends_on_host for region in regions for version in region.versions]


def dense(gradient):
    return None if gradient is None else tf.convert_to_tensor(gradient)


def check_gradients(function, tensors, order=2, seed=0):
    """Compares directional derivatives with central differences, in float64, to the given order."""
    rng = np.random.default_rng(seed)
    moving = [i for i, x in enumerate(tensors) if x.dtype == tf.float64]
    weights = [rng.standard_normal(y.shape) for y in function(*tensors) if y.dtype == tf.float64]
    if not moving or not weights:
        return

    def total(*xs):
        return tf.add_n(
            [tf.reduce_sum(y * w) for y, w in zip([y for y in function(*xs) if y.dtype == tf.float64], weights)]
        )

    def gradients(*xs):
        with tf.GradientTape() as tape:
            tape.watch([xs[i] for i in moving])
            y = total(*xs)
        return [dense(g) for g in tape.gradient(y, [xs[i] for i in moving], unconnected_gradients="zero")]

    directions = {i: rng.standard_normal(tensors[i].shape) for i in moving}
    nudged = [
        float(total(*[x + step * directions[i] if i in moving else x for i, x in enumerate(tensors)]))
        for step in (1e-6, -1e-6)
    ]
    found = sum(np.sum(g.numpy() * directions[i]) for i, g in zip(moving, gradients(*tensors)))
    np.testing.assert_allclose(found, (nudged[0] - nudged[1]) / 2e-6, rtol=2e-5, atol=2e-6)
    if order > 1:
        check_gradients(gradients, tensors, order - 1, seed + 1)


@contextlib.contextmanager
def noting(*notes):
    try:
        yield
    except BaseException as error:
        error.add_note(" ".join(map(str, notes)))
        raise
