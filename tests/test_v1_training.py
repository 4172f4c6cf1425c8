"""Queues, update rules, layers, metrics and feature columns against hand-worked and NumPy answers."""

import json
import subprocess
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import expit

v1 = tf.compat.v1
RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 3, 2, 2)).astype(np.float32)


def initialized(session):
    session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
    return session


def test_the_moving_average_that_libraries_use_keeps_its_state_under_the_variables_name(session):
    average, value = v1.get_variable("v", initializer=5.0), v1.placeholder(tf.float32, [])
    update = tf.__internal__.train.assign_moving_average(average, value, 0.5)
    assert [x.name for x in v1.global_variables()] == ["v:0", "v/biased:0", "v/local_step:0"]
    initialized(session)
    assert_allclose([session.run(update, {value: x}) for x in (1.0, 4.0)], [1.0, 3.0], 1e-6)


def test_layers_take_an_early_build_sparse_inputs_named_regularizers_and_causal_padding(session):
    ones, steps = v1.ones_initializer(), np.arange(1.0, 5.0, dtype=np.float32).reshape(1, 4, 1)
    dense = v1.layers.Dense(1, kernel_initializer=ones, kernel_regularizer="l2")
    dense.build((None, 3))
    sums = dense(tf.sparse.from_dense([[1.0, 0.0, 2.0]]))
    causal = v1.layers.conv1d(steps, 1, 2, padding="causal", dilation_rate=2, kernel_initializer=ones)
    found = initialized(session).run([sums, causal[0, :, 0], v1.losses.get_regularization_loss()])
    assert_allclose(np.concatenate(found, None), [3, 1, 2, 4, 6, 0.03], 1e-6)


def in_thread(call):
    """Starts a call. The result joins it, and gives its value or its error."""
    outcome = []

    def run():
        try:
            outcome.append(call())
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return lambda: thread.join() or outcome[0]


def wait_for_size(queue, size):
    while queue.size() < size:
        threading.Event().wait(0.001)


def test_every_element_leaves_a_busy_queue_once_and_in_its_writers_order():
    queue = tf.queue.FIFOQueue(3, tf.int32, ())
    writers = [in_thread(lambda k=k: [queue.enqueue(100 * k + i) for i in range(30)]) for k in range(3)]
    readers = [in_thread(lambda: np.concatenate([queue.dequeue_many(5) for _ in range(9)])) for _ in range(2)]
    taken = [join() for join in readers]
    assert all(isinstance(join(), list) for join in writers)
    assert sorted(np.concatenate(taken)) == [100 * k + i for k in range(3) for i in range(30)]
    assert all((np.diff(own[own // 100 == k]) > 0).all() for own in taken for k in range(3))


@pytest.mark.parametrize("cancel", [False, True])
def test_closing_lets_a_waiting_writer_finish_unless_it_is_cancelled(cancel):
    queue = tf.queue.FIFOQueue(2, tf.int32, ())
    writer = in_thread(lambda: queue.enqueue_many([[1, 2, 3]]))
    wait_for_size(queue, 2)
    queue.close(cancel)
    assert queue.dequeue_up_to(5).numpy().tolist() == [1, 2, 3][: 3 - cancel]
    assert isinstance(writer(), tf.errors.CancelledError) == cancel


def test_closing_a_session_wakes_its_waiting_ops(session):
    queue = v1.FIFOQueue(1, tf.int32, ())
    fill, size = queue.enqueue_many([[1, 2]]), queue.size()
    writer = in_thread(lambda: session.run(fill))
    while not session.run(size):
        threading.Event().wait(0.001)
    session.close()
    assert isinstance(writer(), tf.errors.CancelledError)


def test_a_batch_that_times_out_loses_no_element(session):
    queue = v1.FIFOQueue(5, tf.int32, ())
    session.run(queue.enqueue_many([[1, 2]]))
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(queue.dequeue_many(3), options=v1.RunOptions(timeout_in_ms=10))
    assert session.run(queue.dequeue_many(2)).tolist() == [1, 2]


def test_a_queued_value_does_not_follow_its_variable():
    x, queue = tf.Variable(np.zeros((2, 3), np.float32)), tf.queue.FIFOQueue(2, tf.float32)
    queue.enqueue_many([x])
    x.scatter_nd_add([[0, 0]], [1.0])
    assert queue.dequeue().numpy().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "bad",
    [
        lambda q: tf.raw_ops.QueueEnqueueV2(handle=q, components=[[1.0, 2.0, 3.0]]),
        lambda q: tf.raw_ops.QueueEnqueueV2(handle=q, components=[[1, 2]]),
        lambda q: tf.raw_ops.QueueEnqueueManyV2(handle=q, components=[1.0]),
        lambda q: tf.raw_ops.QueueDequeueV2(handle=q, component_types=[tf.float32] * 2),
        lambda q: tf.raw_ops.QueueDequeueManyV2(handle=q, n=-1, component_types=[tf.float32]),
        lambda q: tf.raw_ops.ReaderResetV2(reader_handle=q),
        lambda q: tf.raw_ops.QueueSizeV2(handle=tf.Variable(1).handle),
        lambda q: tf.queue.RandomShuffleQueue(2, 2, tf.int32),
        lambda q: tf.raw_ops.ResourceApplyGradientDescent(var=q, alpha=1.0, delta=1.0),
        lambda q: tf.raw_ops.ResourceApplyGradientDescent(var=tf.Variable([1.0]).handle, alpha=1.0, delta=[1.0, 2.0]),
        lambda q: tf.raw_ops.ResourceApplyGradientDescent(var=tf.Variable([1.0]).handle, alpha=[1.0], delta=[1.0]),
        lambda q: tf.raw_ops.ResourceSparseApplyAdagrad(
            var=tf.Variable([1.0]).handle, accum=tf.Variable([1.0]).handle, lr=1.0, grad=[1.0], indices=[1]
        ),
        lambda q: tf.raw_ops.ResourceCountUpTo(resource=q, limit=3, T=tf.int32),
    ],
)
def test_bad_arguments_of_resource_ops_are_refused(bad):
    with pytest.raises(tf.errors.InvalidArgumentError):
        bad(tf.queue.FIFOQueue(2, tf.float32, [2]).queue_ref)


def test_a_failed_reader_shows_as_its_own_error_in_a_monitored_session(tmp_path):
    (tmp_path / "damaged").write_bytes(b"not a record file")
    with tf.Graph().as_default():
        record = v1.TFRecordReader().read(v1.train.string_input_producer([str(tmp_path / "damaged")]))[1]
        batch = v1.train.batch([record], 2)
        with pytest.raises(tf.errors.DataLossError, match="damaged"), v1.train.MonitoredSession() as session:
            session.run(batch)


def test_fixed_length_records_span_the_blocks_of_a_file(session, tmp_path):
    data = RNG.bytes(700_000)
    (tmp_path / "data").write_bytes(data)
    names = v1.FIFOQueue(1, tf.string)
    session.run(names.enqueue(str(tmp_path / "data")))
    read = v1.FixedLengthRecordReader(1000, 300_000, 5, 3000).read_up_to(names, 999)[1]
    assert session.run(read).tolist() == [data[at : at + 1000] for at in range(300_000, 698_996, 3000)]


def test_a_monitored_session_resumes_from_its_checkpoint_after_a_lost_worker(tmp_path):
    class Unreliable(v1.train.SessionRunHook):
        runs = 0

        def before_run(self, run_context):
            self.runs += 1
            if self.runs == 4:
                raise tf.errors.AbortedError(None, None, "lost")

    with tf.Graph().as_default():
        advance = v1.train.get_or_create_global_step().assign_add(1)
        hooks = [Unreliable(), v1.train.ProfilerHook(2, output_dir=str(tmp_path))]
        options = {"checkpoint_dir": str(tmp_path), "save_checkpoint_steps": 2}
        with v1.train.MonitoredTrainingSession(hooks=hooks, **options) as session:
            assert [session.run(advance) for _ in range(5)] == [1, 2, 3, 3, 4]
    v1.summary.FileWriterCache.clear()
    assert "traceEvents" in json.loads((tmp_path / "timeline-3.json").read_text())


def test_a_supervisor_saves_from_its_threads(tmp_path):
    with tf.Graph().as_default():
        v1.summary.scalar("step", v1.train.get_or_create_global_step())
        supervisor = v1.train.Supervisor(logdir=str(tmp_path), save_model_secs=0.01, save_summaries_secs=0.01)
    with supervisor.managed_session():
        while not (tf.train.latest_checkpoint(tmp_path) or supervisor.coord.wait_for_stop(0.01)):
            pass
    assert tf.train.load_variable(str(tmp_path), "global_step") == 0


def test_ftrl_follows_the_paper():
    x, total, squares, slopes = np.array([1.0, -0.1]), np.zeros(2), np.full(2, 0.1), RNG.standard_normal((3, 2))
    variable, optimizer = tf.Variable(x), v1.train.FtrlOptimizer(0.5, l1_regularization_strength=0.3, beta=0.2)
    for g in slopes:
        optimizer.apply_gradients([(tf.constant(g), variable)])
        total, squares = total + g - (np.sqrt(squares + g * g) - np.sqrt(squares)) / 0.5 * x, squares + g * g
        x = np.where(abs(total) <= 0.3, 0, (np.sign(total) * 0.3 - total) * 0.5 / (0.2 + np.sqrt(squares)))
        assert_allclose(variable, x, 1e-6)


@pytest.mark.parametrize("fused", [True, False])
def test_batch_normalization_updates_its_moments_only_through_update_ops(session, fused):
    training = v1.placeholder(tf.bool, [])
    y = v1.layers.batch_normalization(tf.constant(X), momentum=0.75, training=training, fused=fused, name="bn")
    updates, moving = v1.get_collection(v1.GraphKeys.UPDATE_OPS), v1.global_variables("bn/moving")
    mean, variance = X.mean((0, 1, 2)), X.var((0, 1, 2))
    assert_allclose(initialized(session).run(y, {training: True}), (X - mean) / np.sqrt(variance + 1e-3), atol=1e-5)
    session.run(updates, {training: False})
    session.run(updates, {training: True})
    mean, variance = mean / 4, 0.75 + X.var((0, 1, 2), ddof=fused) / 4
    assert_allclose(session.run(moving), [mean, variance], 1e-5)
    assert_allclose(session.run(y, {training: False}), (X - mean) / np.sqrt(variance + 1e-3), atol=1e-5)
    assert [x.name for x in v1.trainable_variables()] == ["bn/gamma:0", "bn/beta:0"]


def test_layers_with_channels_first_are_the_transposed_ones(session):
    def network(x, data_format, reuse):
        y = v1.layers.conv2d(x, 3, 2, padding="same", data_format=data_format, name="conv", reuse=reuse)
        return v1.layers.flatten(v1.layers.max_pooling2d(y, 2, 1, data_format=data_format), data_format=data_format)

    both = network(X, "channels_last", None), network(X.transpose(0, 3, 1, 2), "channels_first", True)
    assert_allclose(*initialized(session).run(both), atol=1e-6)


def test_dynamic_rnn_of_an_lstm_stops_at_each_length(session):
    inputs, lengths, cell = X[..., 0], np.array([3, 1, 0, 2]), v1.nn.rnn_cell.BasicLSTMCell(2)
    outputs, last = v1.nn.dynamic_rnn(cell, inputs, lengths, dtype=tf.float32)
    outputs, last, (kernel, bias) = initialized(session).run([outputs, last, cell.weights])
    c = h = np.zeros((4, 2))
    for time in range(3):
        i, j, f, o = np.split(np.hstack([inputs[:, time], h]) @ kernel + bias, 4, 1)
        running = (time < lengths)[:, None]
        c = np.where(running, c * expit(f + 1) + expit(i) * np.tanh(j), c)
        h = np.where(running, expit(o) * np.tanh(c), h)
        assert_allclose(outputs[:, time], h * running, atol=1e-6)
    assert_allclose(last, [c, h], atol=1e-6)


def test_variational_dropout_drops_the_same_outputs_at_each_step(session):
    cells = v1.nn.rnn_cell
    cell = cells.DropoutWrapper(cells.GRUCell(32), 1.0, 0.5, variational_recurrent=True, dtype=tf.float32, seed=1)
    outputs = v1.nn.dynamic_rnn(cell, X[..., 0], dtype=tf.float32)[0]
    dropped = initialized(session).run(outputs) == 0
    assert (dropped == dropped[0, 0]).all()
    assert 0 < dropped[0, 0].sum() < 32


def test_auc_with_fine_thresholds_is_the_share_of_rightly_ordered_pairs(session):
    scores, labels = RNG.permutation(40) / 40 + 0.01, RNG.random(40) < 0.4
    update = v1.metrics.auc(labels, scores)[1]
    assert initialized(session).run(update) == pytest.approx((scores[labels, None] > scores[~labels]).mean(), 1e-5)


def test_input_layer_and_linear_model_by_hand(session):
    fc = v1.feature_column
    age, town = fc.numeric_column("age"), fc.categorical_column_with_vocabulary_list("town", ["a", "b"])
    features, owners = {"age": [10.0, 40.0], "town": [["b", "b"], ["a", "zz"]]}, {}
    inputs = fc.input_layer(features, [fc.indicator_column(town), fc.bucketized_column(age, [18]), age])
    prediction = fc.linear_model(features, [age, town], cols_to_vars=owners)
    for key, value in {age: [[0.5]], town: [[1], [100]], "bias": [0.25]}.items():
        owners[key][0].load(value, session)
    session.run(v1.tables_initializer())
    assert session.run(inputs).tolist() == [[10, 1, 0, 0, 2], [40, 0, 1, 1, 0]]
    assert session.run(prediction).tolist() == [[205.25], [21.25]]


def test_a_partitioned_table_trains_and_is_saved_whole(session, tmp_path):
    table = v1.get_variable("t", [5, 1], initializer=v1.zeros_initializer(), partitioner=v1.fixed_size_partitioner(2))
    step = v1.train.MomentumOptimizer(1.0, 0.5).minimize(-tf.reduce_sum(tf.nn.embedding_lookup(table, [4, 0, 4])))
    initialized(session).run(step)
    path = v1.train.Saver().save(session, str(tmp_path / "model"))
    assert tf.train.load_variable(path, "t").ravel().tolist() == [1, 0, 0, 0, 2]
    assert tf.train.load_variable(path, "t/Momentum").ravel().tolist() == [-1, 0, 0, 0, -2]


def test_print_shows_the_first_values_the_first_times(session, capsys):
    y = v1.Print(1, [[[1, 2], [3, 4]], [0.5], "a"], "seen ", first_n=2)
    assert [session.run(y) for _ in range(3)] == [1, 1, 1]
    assert capsys.readouterr().err == "seen [[1 2][3...]...][0.5][a]\n" * 2


def test_a_script_with_flags(tmp_path):
    (tmp_path / "beside").write_text("data")
    (script := tmp_path / "train.py").write_text(
        """
import tensorflow.compat.v1 as tf
tf.app.flags.DEFINE_integer("steps", 1, "How many")
tf.flags.DEFINE_string(flag_name="name", default_value="a", docstring="Which")
FLAGS = tf.app.flags.FLAGS
early = FLAGS.steps
def main(argv):
    FLAGS.name += "b"
    print(early, FLAGS.name, "steps" in FLAGS, argv[1:], tf.resource_loader.load_resource("beside"))
    return 3
tf.app.run()
"""
    )
    done = subprocess.run([sys.executable, script, "--steps=7", "--other", "x"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "7 ab True ['--other', 'x'] b'data'\n"), done.stderr


def test_occasional_logging(caplog):
    for number in range(5):
        v1.logging.log_every_n(v1.logging.ERROR, "every %d", 3, number)
        v1.logging.log_first_n(v1.logging.ERROR, "first %d", 2, number)
    assert caplog.messages == ["every 0", "first 0", "first 1", "every 3"]


def test_stubs_are_undone():
    with v1.test.StubOutForTesting() as stubs:
        stubs.Set(json, "dumps", 1)
        stubs.SmartSet(json.JSONEncoder(), "encode", 2)
        assert (json.dumps, json.JSONEncoder.encode) == (1, 2)
    assert json.dumps([1], indent=0) == "[\n1\n]"


def test_the_users_threads_build_the_default_graph_too():
    script = """
import threading
import tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
numbers = tf.data.Dataset.range(9).map(lambda n: n * 2, num_parallel_calls=2).prefetch(2)
x, session = numbers.skip(3).make_one_shot_iterator().get_next(), tf.Session()
thread = threading.Thread(target=lambda: print(tf.executing_eagerly(), session.run(x + 1)))
thread.start()
thread.join()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False 7\n"


def test_summaries_of_version_2_in_a_session(session, tmp_path):
    writer = tf.summary.create_file_writer(tmp_path)
    with writer.as_default():
        tf.summary.scalar("a", 2.0, step=3)
        v1.summary.initialize(session.graph)
    session.run([writer.init(), v1.summary.all_v2_summary_ops()])
    _, graph, scalar = v1.train.summary_iterator(next(tmp_path.iterdir()))
    assert graph.graph_def
    assert (scalar.step, tf.make_ndarray(scalar.summary.value[0].tensor)) == (3, 2)


def test_ops_that_the_reference_has_no_kernel_for():
    assert_allclose(v1.fftnd(X + 0j, [2, 2], [2, 3]), np.fft.fft2(X), atol=1e-5)
    assert_allclose(v1.irfftnd(v1.rfftnd(X, [2, 2], [2, 3]), [2, 2], [2, 3]), X, atol=1e-5)
    kernel, arguments = np.full((1, 1, 2, 2), 3, np.float32), ([1, 1, 1, 1], "VALID")
    assert_allclose(v1.conv2d_backprop_input_v2(X, kernel, X, *arguments), X @ kernel[0, 0], atol=1e-5)
    by_filter = v1.conv2d_backprop_filter_v2(X, kernel, X, *arguments)
    assert_allclose(by_filter[0, 0], np.einsum("nhwi,nhwo->io", X, X), atol=1e-5)


def test_layers_take_activations_and_initializers_by_name():
    layer = v1.layers.Dense(1, "relu", kernel_initializer="ones")
    assert layer([[1.0, 2.0], [-5.0, 1.0]]).numpy().tolist() == [[3], [0]]
    assert [x.shape for x in layer.trainable_variables] == [(2, 1), (1,)]


def test_replicas_share_the_variables_of_their_scopes():
    def model():
        with tf.compat.v1.variable_scope(None, "layer"):
            first = tf.compat.v1.get_variable("a", initializer=2.0)
            total = tf.distribute.get_replica_context().all_reduce("SUM", first * 1)
            return total * tf.compat.v1.get_variable("b", initializer=3.0)

    strategy = tf.distribute.MirroredStrategy(["CPU:0", "GPU:0"])
    with tf.Graph().as_default(), strategy.scope():
        with tf.compat.v1.variable_scope("model"):
            results = strategy.experimental_local_results(strategy.run(model))
        with tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(allow_soft_placement=True)) as session:
            session.run(tf.compat.v1.global_variables_initializer())
            assert session.run(results) == (12, 12)
        assert [x.name for x in tf.compat.v1.global_variables() if "replica" not in x.name] == [
            "model/layer/a:0",
            "model/layer/b:0",
        ]
