"""TensorFlow 1 graphs for interchange.py. The reference writes them with loop frames and reference variables.

Each function takes `tf.compat.v1` and an input of shape (batch, 5, 3), and gives an output that depends on variables.
"""

import contextlib

import numpy as np


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def weights(tf, name, *shape, resource=False):
    return tf.get_variable(name, initializer=values(*shape) / 2, use_resource=resource)


def dense(tf, x):
    hidden = tf.nn.relu(tf.matmul(tf.reshape(x, [-1, 15]), weights(tf, "w", 15, 4)) + weights(tf, "b", 4))
    rows = tf.nn.embedding_lookup(weights(tf, "table", 6, 4, resource=True), tf.argmax(hidden, 1))
    return hidden * tf.placeholder_with_default(2.0, (), "scale") + rows


def recurrent(tf, x, resource=False):
    """As dynamic_rnn writes it, with the lengths of the sequences."""
    w, steps = weights(tf, "w", 7, 4, resource=resource), tf.shape(x)[1]
    inputs = tf.TensorArray(tf.float32, steps).unstack(tf.transpose(x * weights(tf, "gain", 3), [1, 0, 2]))
    lengths = tf.range(tf.shape(x)[0]) + 3

    def step(t, outputs, state):
        new = tf.tanh(tf.matmul(tf.concat([inputs.read(t), state], 1), w))
        return t + 1, outputs.write(t, new), tf.where(t < lengths, new, state)

    first = 0, tf.TensorArray(tf.float32, steps), tf.zeros([tf.shape(x)[0], 4])
    _, outputs, state = tf.while_loop(lambda t, *_: t < steps, step, first)
    return tf.reduce_sum(outputs.stack(), 0) + state


def resources(tf, x):
    return recurrent(tf, x, resource=True)


def nested(tf, x):
    w = weights(tf, "w", 3)
    return tf.map_fn(lambda rows: tf.scan(lambda total, row: tf.sin(total * w + row), rows), x * w)


def branches(tf, x):
    w, flag = weights(tf, "w", 3), tf.reduce_sum(x) > 0

    def inner():
        return tf.cond(x[0, 0, 0] > 0, lambda: tf.exp(x * w), lambda: tf.sin(x + w))

    a, b = tf.cond(flag, lambda: (inner() * w, tf.cos(w)), lambda: (tf.tanh(x * w), w))
    return tf.cond(~flag, lambda: tf.map_fn(lambda row: tf.sin(row * w), a), lambda: a) + b


def branch_in_loop(tf, x):
    w = weights(tf, "w", 3)

    def step(n, y):
        return n + 1, tf.cond(tf.equal(n % 2, 0), lambda: tf.sin(y * w), lambda: tf.tanh(y + w) * y)

    return tf.while_loop(lambda n, _: n < 4, step, (0, x))[1]


def growing(tf, x):
    w = weights(tf, "w", 3)
    first = 0, x[0, :1], tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    _, rows, parts = tf.while_loop(
        lambda n, *_: n < 3,
        lambda n, rows, parts: (n + 1, tf.concat([rows, rows[-1:] * w], 0), parts.write(n, rows)),
        first,
        (tf.TensorShape([]), tf.TensorShape([None, 3]), tf.TensorShape(None)),
    )
    return tf.concat([rows, tf.stop_gradient(parts.concat())], 0)


def normalization(tf, x):
    """Updates inside a branch, which must run once though the gradient needs the branch too."""
    mean = tf.get_variable("mean", initializer=np.zeros(3, "float32"), trainable=False)
    scale, offset, images = weights(tf, "scale", 3), weights(tf, "offset", 3), x[:, None]

    def training():
        y, batch_mean, _ = tf.nn.fused_batch_norm(images, scale, offset)
        with tf.control_dependencies([tf.assign_add(mean, batch_mean)]):
            return y * tf.sin(y)

    return tf.cond(tf.placeholder_with_default(True, ()), training, lambda: (images - mean) * scale)


GRAPHS = {
    f.__name__: f for f in (dense, recurrent, resources, nested, branches, branch_in_loop, growing, normalization)
}


@contextlib.contextmanager
def version_1(tf):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2(), v1.disable_resource_variables()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            yield v1, session
    finally:
        v1.enable_control_flow_v2(), v1.enable_resource_variables()


def write(tf, name):
    with version_1(tf) as (tf, session):
        x = tf.placeholder(tf.float32, (None, 5, 3), "x")
        y = tf.identity(GRAPHS[name](tf, x), "y")
        step = tf.train.get_or_create_global_step()
        tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(tf.square(y)), step, name="train")
        session.run(tf.global_variables_initializer())
        tf.train.Saver(sharded=name == "dense").save(session, "./model", 7)
        tf.saved_model.simple_save(session, "export", {"x": x}, {"y": y})
        if name != "normalization":
            frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
            tf.io.write_graph(frozen, ".", "frozen.pb", as_text=False)


def read(tf, name):
    results, batches = {}, [values(2, 5, 3), -values(2, 5, 3), values(3, 5, 3)]
    with version_1(tf) as (v1, session):
        saver = v1.train.import_meta_graph("model-7.meta")
        saver.restore(session, v1.train.latest_checkpoint("."))
        for number, batch in enumerate(batches):
            results[f"step {number}"] = session.run("y:0", {"x:0": batch})
            session.run(v1.get_collection("train_op"), {"x:0": batch})
        results["variables"] = session.run({v.name: v for v in v1.global_variables()})
        results["trainable"] = [v.name for v in v1.trainable_variables()]
        results["saved again"] = tf.train.list_variables(saver.save(session, "./again"))
    with version_1(tf) as (v1, session):
        signature = v1.saved_model.load(session, ["serve"], "export").signature_def["serving_default"]
        results["served"] = session.run(signature.outputs["y"].name, {signature.inputs["x"].name: batches[0]})
    if name != "normalization":
        with open("frozen.pb", "rb") as file:
            graph_def = tf.compat.v1.GraphDef.FromString(file.read())
        wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
        results["frozen"] = wrapped.prune("x:0", "y:0")(tf.constant(batches[2]))
        results["loaded"] = tf.saved_model.load("export").signatures["serving_default"](tf.constant(batches[1]))
    return results
