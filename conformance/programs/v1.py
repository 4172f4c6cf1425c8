"""TensorFlow 1 programs: graphs, sessions, variable scopes, optimisers and older arguments."""

import numpy as np
import tensorflow as tf
from helpers import failure

v1 = tf.compat.v1
X = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)


def program_v1_feeds_and_fetches():
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        scale, text = v1.placeholder_with_default(2.0, []), v1.placeholder(tf.string)
        hidden = tf.tanh(x) * scale
        left, right = tf.split(hidden, 2, 1)
        y = v1.reduce_sum(left + right, reduction_indices=1, keep_dims=True, name="y")
        sparse = v1.sparse_placeholder(tf.float32)
        return [
            session.run({"y": y, "more": (hidden, tf.no_op())}, {x: X}),
            session.run("y:0", {"x:0": X[:2], scale: 3}),
            y.eval({hidden: X}),
            y.eval({x: X, left: X[:, :2]}),
            session.run(tf.strings.length(text), {text: ["a", "bcd"]}),
            tuple(session.run(sparse * 2.0, {sparse: ([[0, 1]], [3.0], [2, 2])})),
            session.run(tf.gradients(y, x), {x: X}),
            v1.py_func(np.sinh, [x], tf.float32).eval({x: X}),
            failure(lambda: session.run(y)),
            failure(lambda: session.run(y, {x: X.T})),
            failure(lambda: session.run(None)),
            failure(lambda: session.run("absent:0")),
        ]


def program_v1_variables():
    with tf.Graph().as_default():
        count, other = tf.Variable(1.0, name="count"), v1.Variable([1, 2, 3], False)
        step, update = v1.assign_add(count, 2.0), v1.scatter_add(other, [0, 2], [5, 5])
        branch = tf.cond(count > 4, lambda: count.assign(0.0), lambda: count + 0)
        looped = v1.while_loop(lambda x: x < 50, lambda x: x * count + 1, [1.0])

        @tf.function
        def bump():
            count.assign_add(10.0)
            return tf.constant(0)

        bumped, first, second = bump(), v1.Session(), v1.Session()
        results = [failure(lambda: first.run(count))]
        for session in first, second:
            session.run(v1.global_variables_initializer())
        results += [first.run(x) for x in (step, count, looped, step, branch, count, update, bumped, count)]
        return results, second.run([count, other]), [x.name for x in v1.global_variables() + v1.trainable_variables()]


def program_v1_scopes():
    with tf.Graph().as_default(), v1.Session() as session:
        with v1.variable_scope("a", regularizer=tf.nn.l2_loss) as scope:
            w = v1.get_variable("w", [2], initializer=v1.constant_initializer([1, 2]))
            for _ in range(2):
                with v1.variable_scope(None, "layer"):
                    v1.get_variable("b", [], initializer=v1.ones_initializer)
            again = failure(lambda: v1.get_variable("w", [2]))
        with v1.variable_scope(scope, reuse=True):
            shared, missing = v1.get_variable("w") is w, failure(lambda: v1.get_variable("z", [1]))
        with v1.variable_scope("a", reuse=v1.AUTO_REUSE):
            v1.get_variable("c", initializer=[3.0])
            named = tf.identity(w, name="copy").name
        for index, make in enumerate(
            [
                v1.glorot_uniform_initializer,
                v1.glorot_normal_initializer,
                v1.initializers.he_normal,
                v1.truncated_normal_initializer,
                v1.random_normal_initializer,
                v1.random_uniform_initializer,
            ]
        ):
            v1.get_variable(f"r{index}", [2, 3], initializer=make(seed=index + 1))
        v1.global_variables_initializer().run()
        values = session.run({x.name: x for x in v1.global_variables()})
        return values, again, shared, missing, named, v1.losses.get_regularization_loss().eval()


def program_v1_optimizers():
    results = []
    for make in (
        v1.train.GradientDescentOptimizer,
        v1.train.AdamOptimizer,
        v1.train.AdagradOptimizer,
        v1.train.AdadeltaOptimizer,
        lambda rate: v1.train.MomentumOptimizer(rate, 0.9, use_nesterov=True),
        lambda rate: v1.train.RMSPropOptimizer(rate, momentum=0.5, centered=True),
    ):
        with tf.Graph().as_default(), v1.Session() as session:
            ids, table, w = v1.placeholder(tf.int32, [3]), tf.Variable(X, name="table"), tf.Variable(X[:4], name="w")
            loss = v1.losses.mean_squared_error(X[:3], tf.matmul(v1.nn.embedding_lookup(table, ids), w))
            step = v1.train.get_or_create_global_step()
            train = make(v1.train.exponential_decay(0.1, step, 2, 0.5)).minimize(loss, step)
            session.run(v1.global_variables_initializer())
            losses = [session.run([loss, train], {ids: rows}) for rows in ([0, 1, 1], [2, 3, 0], [5, 5, 2])]
            path = v1.train.Saver().save(session, "./model", step, write_meta_graph=False)
            session.run(v1.global_variables_initializer())
            v1.train.Saver().restore(session, tf.train.latest_checkpoint("."))
            results.append((losses, path, tf.train.list_variables(path), session.run(v1.global_variables())))
    return results


def program_v1_losses_and_schedules():
    labels, weights, losses, train = np.float32(X > 0), [[1.0], [0], [2], [1], [1], [3]], v1.losses, v1.train
    names = "absolute_difference mean_squared_error hinge_loss huber_loss log_loss sigmoid_cross_entropy".split()
    return (
        [getattr(losses, name)(labels, tf.sigmoid(X), weights) for name in names],
        [losses.compute_weighted_loss(X, weights, reduction=kind) for kind in losses.Reduction.all()],
        losses.softmax_cross_entropy(labels, X, label_smoothing=0.1),
        losses.sparse_softmax_cross_entropy([0, 1, 2, 3, 0, 1], X, weights),
        [decay(0.1, 7, 3, 0.5, True)() for decay in (train.natural_exp_decay, train.inverse_time_decay)],
        [train.cosine_decay(0.1, 2, 5, 0.1)(), train.polynomial_decay(0.1, 7, 5, cycle=True)()],
        [train.piecewise_constant(step, [2, 4], [1.0, 0.5, 0.1])() for step in (2, 3, 5)],
    )


def program_v1_older_arguments():
    image, kernel = X.reshape(1, 3, 4, 2), X.reshape(2, 2, 2, 3)
    return [
        v1.argmax(X, dimension=1),
        v1.expand_dims(X, dim=1),
        v1.squeeze(image, squeeze_dims=[0]),
        v1.where(X[:, 0] > 0, X, -X),
        v1.div([7, -7], 2),
        v1.to_int32(v1.log(v1.abs(X)) * 3),
        v1.gather(X, [1], None, "rows", 1),
        v1.count_nonzero(X > 0, 0),
        v1.reduce_join([["a", "b"]], 1, separator="-"),
        v1.string_to_number(["1.5"]),
        v1.nn.in_top_k(X, [0, 1, 2, 3, 0, 1], 2),
        v1.nn.conv2d(image, filter=kernel, strides=[1, 1, 1, 1], padding="SAME"),
        v1.nn.max_pool(image, [1, 2, 2, 1], [1, 1, 1, 1], "VALID"),
        v1.nn.moments(tf.constant(X), [0], keep_dims=True),
        v1.nn.dropout(X, keep_prob=1.0),
        v1.nn.relu_layer(X, X[:4], X[0]),
        v1.nn.softmax_cross_entropy_with_logits(labels=v1.nn.softmax(X, dim=0), logits=X, dim=0),
        v1.image.resize_bilinear(image, [4, 5]),
        v1.image.resize_nearest_neighbor(image, [4, 5], True),
        v1.cond(tf.constant(True), lambda: [tf.ones(2)], lambda: [tf.zeros(2)]),
        failure(lambda: v1.reduce_sum(X, 0, reduction_indices=1)),
    ]


def program_v1_metrics_templates_and_averages():
    with tf.Graph().as_default(), v1.Session() as session:
        x, names = (
            v1.placeholder(tf.float32, [None]),
            "accuracy precision recall true_negatives false_positives".split(),
        )
        names += ["mean_absolute_error", "root_mean_squared_error"]
        pairs = [getattr(v1.metrics, name)(x, [1.0, 0, 1], [1.0, 2, 3]) for name in names] + [v1.metrics.mean(x)]
        scale = v1.make_template("scale", lambda y: y * v1.get_variable("w", initializer=2.0))
        twice, (w,) = scale(scale(x)), v1.trainable_variables()
        averages = v1.train.ExponentialMovingAverage(0.5)
        update = averages.apply([w])
        session.run([v1.local_variables_initializer(), v1.global_variables_initializer()])
        running = [session.run([pair[1] for pair in pairs], {x: batch}) for batch in ([1, 0, 0], [0, 1, 1])]
        w.load(4.0)
        session.run(update)
        values = session.run({each.name: each for each in v1.global_variables()})
        return running, session.run([pair[0] for pair in pairs]), twice.eval({x: [1]}), values


def program_v1_inputs():
    with tf.Graph().as_default(), v1.Session() as session:
        rows = v1.placeholder(tf.float32, [None, 4])
        once = v1.data.make_one_shot_iterator(v1.data.Dataset.range(3).map(lambda x: x * 2).batch(2)).get_next()
        iterator = v1.data.make_initializable_iterator(v1.data.Dataset.from_tensor_slices({"x": rows}).batch(4))
        total = tf.reduce_sum(iterator.get_next()["x"])
        results = [once.eval(), once.eval(), failure(once.eval), failure(total.eval)]
        for fed in X, -X[:5]:
            session.run(iterator.initializer, {rows: fed})
            results += [total.eval(), total.eval(), failure(total.eval)]
        table = v1.lookup.StaticHashTable(v1.lookup.KeyValueTensorInitializer(tf.constant(["a"]), [1]), -1)
        session.run(v1.tables_initializer())
        return results, table.lookup(tf.constant(["a", "b"])).eval()


program_v1_variables.about_tracing = True
