"""Whole TensorFlow 1 programs, written as its tutorials wrote them."""

import contextlib
import functools

import numpy as np
import tensorflow.compat.v1 as tf
from v1_models import old_layers

RNG = np.random.default_rng(0)
PICTURES, DIGITS = RNG.random((16, 64), np.float32), RNG.integers(0, 4, 16)
WORDS = RNG.integers(0, 12, 200).astype(np.int32)


def classic(program):
    """Runs it with TensorFlow 1's behaviour, in a graph of its own."""

    @functools.wraps(program)
    def run():
        with contextlib.ExitStack() as undo, tf.Graph().as_default():
            for switch in "v2_tensorshape", "tensor_equality", "control_flow_v2", "resource_variables":
                getattr(tf, f"disable_{switch}")()
                undo.callback(getattr(tf, f"enable_{switch}"))
            tf.set_random_seed(1)
            return program()

    return run


@classic
def program_v1_classic_digits():
    def weight(shape, seed):
        variable = tf.Variable(tf.truncated_normal(shape, stddev=0.1, seed=seed))
        with tf.name_scope("summaries"):
            tf.summary.scalar("mean", tf.reduce_mean(variable))
            tf.summary.histogram("histogram", variable)
        return variable

    x, labels, keep = tf.placeholder("float", [None, 64]), tf.placeholder(tf.int64, [None]), tf.placeholder("float")
    image = tf.reshape(x, [-1, 8, 8, 1])
    tf.summary.image("input", image, 2)
    hidden = tf.nn.relu(tf.nn.conv2d(image, weight([3, 3, 1, 4], 1), strides=[1, 1, 1, 1], padding="SAME") + 0.1)
    pooled = tf.nn.lrn(tf.nn.max_pool(hidden, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME"), 2)
    flat = tf.reshape(pooled, [-1, np.prod([size.value for size in pooled.get_shape()[1:]])])
    logits = tf.nn.xw_plus_b(tf.nn.dropout(flat, keep), weight([flat.get_shape()[1].value, 4], 2), tf.zeros(4))
    loss = tf.losses.sparse_softmax_cross_entropy(labels=labels, logits=logits)
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), "float"))
    train, merged = tf.train.AdamOptimizer(0.01).minimize(loss), tf.summary.merge_all()
    session = tf.InteractiveSession()
    writer, feeds = tf.summary.FileWriter("logs", session.graph), {x: PICTURES, labels: DIGITS, keep: 1.0}
    tf.global_variables_initializer().run()
    for step in range(5):
        train.run(feed_dict=feeds)
        writer.add_summary(merged.eval(feeds), step)
    writer.close()
    results = loss.eval(feeds), accuracy.eval(feeds), [x.tag for x in tf.Summary.FromString(merged.eval(feeds)).value]
    session.close()
    return results


@classic
def program_v1_classic_language_model():
    _, cells = old_layers()

    def model(training):
        data = tf.reshape(tf.convert_to_tensor(WORDS), [4, 50])
        i = tf.train.range_input_producer(9, shuffle=False).dequeue()
        x, y = (tf.strided_slice(data, [0, i * 5 + shift], [4, (i + 1) * 5 + shift]) for shift in (0, 1))
        x.set_shape([4, 5])
        cell = cells.MultiRNNCell([cells.BasicLSTMCell(6, forget_bias=0.0, reuse=not training) for _ in range(2)])
        first = cell.zero_state(4, tf.float32)
        with tf.device("/cpu:0"):
            inputs = tf.nn.embedding_lookup(tf.get_variable("embedding", [12, 6]), x)
        outputs, last = tf.nn.dynamic_rnn(cell, inputs, initial_state=first)
        logits = tf.matmul(tf.reshape(outputs, [-1, 6]), tf.get_variable("softmax_w", [6, 12]))
        cost = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=tf.reshape(y, [-1]), logits=logits))
        return first, last, cost

    initializer = tf.random_uniform_initializer(-0.5, 0.5, seed=3)
    with tf.name_scope("Train"), tf.variable_scope("Model", initializer=initializer):
        first, last, cost = model(True)
        rate, new_rate = tf.Variable(0.0, trainable=False), tf.placeholder(tf.float32, [])
        slopes, _ = tf.clip_by_global_norm(tf.gradients(cost, tf.trainable_variables()), 0.3)
        step = tf.train.get_or_create_global_step()
        train = tf.train.GradientDescentOptimizer(rate).apply_gradients(zip(slopes, tf.trainable_variables()), step)
    with tf.name_scope("Valid"), tf.variable_scope("Model", reuse=True):
        valid = model(False)[2]
    set_rate, costs = tf.assign(rate, new_rate), []
    with tf.train.MonitoredTrainingSession() as session:
        session.run(set_rate, {new_rate: 1.0})
        state = session.run(first)
        for _ in range(4):
            before = session.run(cost, {first: state})
            state = session.run({"state": last, "train": train}, {first: state})["state"]
            costs.append(before)
        return costs, session.run(valid), [x.op.name for x in tf.global_variables()]


@classic
def program_v1_classic_records():
    with tf.python_io.TFRecordWriter("train.tfrecords") as writer:
        for picture, digit in zip(PICTURES, DIGITS):
            image = tf.train.Feature(bytes_list=tf.train.BytesList(value=[(picture * 255).astype(np.uint8).tobytes()]))
            label = tf.train.Feature(int64_list=tf.train.Int64List(value=[digit]))
            example = tf.train.Example(features=tf.train.Features(feature={"image": image, "label": label}))
            writer.write(example.SerializeToString())
    _, record = tf.TFRecordReader().read(tf.train.string_input_producer(["train.tfrecords"], num_epochs=2))
    kinds = {"image": tf.FixedLenFeature([], tf.string), "label": tf.FixedLenFeature([], tf.int64)}
    features = tf.parse_single_example(record, features=kinds)
    image = tf.reshape(tf.decode_raw(features["image"], tf.uint8), [8, 8, 1])
    image = tf.image.per_image_standardization(tf.image.resize_images(image, [4, 4]))
    images, labels = tf.train.batch([image, features["label"]], batch_size=8)
    step = tf.Variable(0, name="global_step", trainable=False)
    w = tf.get_variable("w", [16, 4], initializer=tf.zeros_initializer)
    logits = tf.matmul(tf.reshape(images, [8, -1]), w)
    tf.add_to_collection("losses", tf.multiply(tf.nn.l2_loss(w), 0.01))
    tf.losses.softmax_cross_entropy(tf.one_hot(labels, 4), logits)
    rate = tf.train.exponential_decay(0.1, step, 100, 0.5, staircase=True)
    with tf.control_dependencies([tf.train.MomentumOptimizer(rate, 0.9).minimize(tf.losses.get_total_loss(), step)]):
        averages = tf.train.ExponentialMovingAverage(0.5)
        train = tf.group(averages.apply(tf.trainable_variables()))
    saver = tf.train.Saver()
    with tf.Session() as session:
        session.run(tf.group(tf.global_variables_initializer(), tf.local_variables_initializer()))
        coord = tf.train.Coordinator()
        threads = tf.train.start_queue_runners(sess=session, coord=coord)
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while not coord.should_stop():
                session.run(train)
        coord.request_stop()
        coord.join(threads)
        path, trained = saver.save(session, "./model", global_step=step), session.run(w)
    with tf.Graph().as_default(), tf.Session() as session:  # the pipeline comes back with the graph
        tf.train.import_meta_graph(f"{path}.meta").restore(session, path)
        session.run(tf.local_variables_initializer())
        coord = tf.train.Coordinator()
        threads = tf.train.start_queue_runners(sess=session, coord=coord)
        again = session.run([logits.name, tf.summary.merge_all()])[0]
        coord.request_stop()
        coord.join(threads)
    return path, trained, again


@classic
def program_v1_classic_word_vectors():
    inputs, labels = tf.placeholder(tf.int32, [8]), tf.placeholder(tf.int32, [8, 1])
    table = tf.Variable(tf.random_uniform([12, 4], -1.0, 1.0, seed=1))
    weights, biases = tf.Variable(tf.truncated_normal([12, 4], seed=2)), tf.Variable(tf.zeros([12]))
    sampled = tf.nn.log_uniform_candidate_sampler(tf.to_int64(labels), 1, 3, True, 12, seed=5)
    vectors = tf.nn.embedding_lookup(table, inputs)
    loss = tf.reduce_mean(tf.nn.nce_loss(weights, biases, labels, vectors, 3, 12, sampled_values=sampled))
    train = tf.train.AdagradOptimizer(1.0).minimize(loss)
    unit = table / tf.sqrt(tf.reduce_sum(tf.square(table), 1, keep_dims=True))
    with tf.Session() as session:
        tf.initialize_all_variables().run()
        for start in range(0, 32, 8):
            session.run(train, feed_dict={inputs: WORDS[start : start + 8], labels: WORDS[start + 1 : start + 9, None]})
        return unit.eval()


@classic
def program_v1_classic_adversaries():
    layers, _ = old_layers()
    start = tf.random_normal_initializer(stddev=0.3, seed=4)

    def critic(x):
        with tf.variable_scope("critic", reuse=tf.AUTO_REUSE, initializer=start):
            return layers.dense(layers.dense(x, 5, tf.nn.leaky_relu), 1)

    with tf.variable_scope("maker", initializer=start):
        fake = layers.dense(tf.constant(PICTURES[:, :3]), 64, tf.tanh)
    mixed = 0.3 * fake + 0.7 * PICTURES
    penalty = tf.reduce_mean((tf.norm(tf.gradients(critic(mixed), [mixed])[0], axis=1) - 1) ** 2)
    losses = {"critic": tf.reduce_mean(critic(fake) - critic(tf.constant(PICTURES))) + penalty}
    losses["maker"] = -tf.reduce_mean(critic(fake))
    steps = [
        tf.train.RMSPropOptimizer(0.05).minimize(loss, var_list=tf.get_collection("trainable_variables", scope))
        for scope, loss in losses.items()
    ]
    steps.append([x.assign(tf.clip_by_value(x, -0.5, 0.5)) for x in tf.trainable_variables("critic")])
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for step in steps * 3:
            session.run(step)
        return session.run(losses), [x.name for x in tf.global_variables()]


@classic
def program_v1_classic_assignments():
    grown, count = tf.Variable([1.0, 2.0]), tf.Variable(1.0)
    total = count
    total += 2
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), -1)
    steps = [total, tf.assign_add(tf.assign(count, 3.0), 2.0), tf.assign(grown, [1.0, 2.0, 3.0], validate_shape=False)]
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), table.initializer])
        return [session.run(step) for step in (*steps, grown, table.lookup(tf.constant(["a", "b"])))]


@classic
def program_v1_classic_vocabularies():
    from tensorflow.python.ops import lookup_ops

    with open("words", "w") as file:
        file.write("the\ncat\nsat\n")
    words, ids = tf.string_split(["the dog sat"]).values, tf.constant([2, 7], tf.int64)
    found = [
        lookup_ops.index_table_from_file("words", default_value=0).lookup(words),
        lookup_ops.index_table_from_tensor(["sat", "the"], 3).lookup(words),
        lookup_ops.index_to_string_table_from_file("words").lookup(ids),
        lookup_ops.index_to_string_table_from_tensor(["a", "b", "c"], "?").lookup(ids),
    ]
    with tf.Session() as session:
        session.run(tf.tables_initializer())
        return session.run(found)


@classic
def program_v1_classic_ops_outside_their_graph():
    with tf.Graph().as_default() as graph:
        scope = tf.variable_scope("shared", reuse=tf.AUTO_REUSE, initializer=tf.ones_initializer())
        for _ in range(2):
            with scope:
                w = tf.get_variable("w", [2])
        x, start = tf.placeholder(tf.float32, [2], "x"), tf.global_variables_initializer()
    y, change = tf.nn.softmax(graph.get_tensor_by_name("x:0") * w + 1), w.assign([3, 4])
    session = tf.Session(graph=graph)
    session.run(start)
    return session.run(y, {x: [1, 2]}), session.run(change), len(graph.get_collection("variables"))
