"""Placement, memory, errors and whole programs on a GPU."""

import gc
import os
import threading

import numpy as np
import pytest
import tensorflow as tf

X = np.random.default_rng(0).standard_normal((40, 24)).astype(np.float32)


def where(x):
    return x.device.rpartition("device:")[2]


def in_use():
    gc.collect()
    return tf.config.experimental.get_memory_info("GPU:0")["current"]


def test_the_gpu_is_listed():
    gpu = tf.config.list_physical_devices("GPU")[0]
    tf.config.experimental.set_memory_growth(gpu, True)
    assert tf.config.experimental.get_memory_growth(gpu)
    assert tf.config.experimental.get_device_details(gpu)["compute_capability"] >= (7, 5)
    assert tf.test.gpu_device_name() == "/device:GPU:0" and tf.test.is_built_with_cuda()
    assert not tf.test.is_gpu_available(min_cuda_compute_capability=(99, 0))


def test_ops_run_on_the_gpu_unless_they_ask_otherwise():
    y = tf.square(X)
    with tf.device("/CPU:0"):
        z = y + 1
    with tf.device("/GPU:99"):
        assert where(z * 2) == "GPU:0"
    assert [where(x) for x in (y, z, z.gpu(), y.cpu(), tf.shape(y)[0] * 2)] == ["GPU:0", "CPU:0"] * 2 + ["CPU:0"]
    np.testing.assert_array_equal(z, X * X + 1)
    assert tf.strings.as_string(tf.cast(y[0, 0] * 0, tf.int32)) == b"0"


def test_gpus_cannot_be_hidden_once_they_are_in_use():
    tf.square(X)
    with pytest.raises(RuntimeError, match="in use"):
        tf.config.set_visible_devices([], "GPU")
    assert tf.config.get_visible_devices("GPU")


def test_a_function_moves_between_devices_and_host_ops():
    @tf.function
    def function(x):
        y = x * 2
        with tf.device("/CPU:0"):
            z = y + 1
        return y, z, tf.numpy_function(np.sort, [z], tf.float32) * 3

    y, z, w = function(X)
    assert [where(y), where(z), where(w)] == ["GPU:0", "CPU:0", "GPU:0"]
    np.testing.assert_allclose(w, np.sort(X * 2 + 1) * 3, 1e-6)


def test_a_variable_that_was_made_for_the_cpu_stays_there():
    with tf.device("/CPU:0"):
        table = tf.Variable(np.ones((10000, 8), np.float32))
    before = in_use()
    rows = tf.function(lambda ids: tf.gather(table, ids) * 2)([1, 2])
    table.assign_add(np.ones((10000, 8), np.float32))
    assert (where(table), where(rows)) == ("CPU:0", "GPU:0") and in_use() - before < 1000
    assert table.numpy().min() == 2


def test_a_tensor_keeps_its_value_when_its_variable_changes_on_either_device():
    variable = tf.Variable(X)
    seen = [variable.value()]
    for device in ("/GPU:0", "/GPU:0", "/CPU:0", "/CPU:0", "/GPU:0"):
        with tf.device(device):
            variable.assign_add(tf.ones_like(X))
        seen.append(tf.reshape(variable, [24, 40]))
    for step, value in enumerate(seen):
        np.testing.assert_allclose(np.reshape(value, X.shape), X + step, atol=1e-5)


def test_a_training_step_is_one_graph_and_copies_nothing_back(driver):
    weights, x = tf.Variable(X.T), tf.constant(X)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.tanh(x @ weights)))
        weights.assign_sub(tape.gradient(loss, weights))
        return loss

    traced = tf.function(step)
    losses = [function() for function in (step, traced) for _ in range(4)]
    assert driver.downloaded_bytes == 0
    driver.calls.clear()
    losses.append(traced())
    assert (driver.calls["cuGraphLaunch"], driver.calls["cuLaunchKernel"], driver.calls["cuStreamSynchronize"]) == (
        1,
        0,
        0,
    )
    assert (np.diff(losses) < 0).all()


def test_a_bad_index_is_reported_and_changes_nothing():
    total = tf.Variable(0.0)

    @tf.function
    def add(rows):
        for row in rows:
            total.assign_add(tf.reduce_sum(tf.gather(X, row)))

    for _ in range(4):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"1000000 is not in \[0, 40\)"):
            add(tf.constant([1_000_000, 0]))
        assert total.numpy() == 0
    add(tf.constant([1, 2]))
    np.testing.assert_allclose(total, X[1:3].sum(), 1e-5)


def test_running_out_of_memory_names_the_sizes_and_the_program_goes_on():
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"GPU:0 has no room for 4,000,000,000,000 bytes"):
        tf.fill([10**6, 10**6], 1.0)
    assert tf.reduce_sum(tf.fill([10], 1.0)) == 10


def test_the_driver_may_run_out_first(driver):
    with pytest.raises(tf.errors.ResourceExhaustedError, match="no room for 1,200,000,000 bytes"):
        tf.fill([300, 10**6], 1.0)


def test_memory_is_given_back():
    before = in_use()
    tf.config.experimental.reset_memory_stats("GPU:0")
    y = tf.fill([1000, 250], 2.0) * 3
    assert 10**6 <= in_use() - before < 1.01e6
    del y
    assert in_use() - before < 1000
    assert tf.config.experimental.get_memory_info("GPU:0")["peak"] - before >= 2 * 10**6


@pytest.mark.parametrize("inside", [False, True])
def test_the_gradient_of_a_long_loop(inside):
    def gradient(x, count):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = repeated(x, count)
        return tape.gradient(y, x)

    @tf.function
    def repeated(x, count):
        for _ in tf.range(count):
            x = tf.sin(x)
        return x

    x, want = X[0].astype(np.float64), 1
    for _ in range(300):
        x, want = np.sin(x), want * np.cos(x)
    got = (tf.function(gradient) if inside else gradient)(tf.constant(X[0]), tf.constant(300))
    np.testing.assert_allclose(got, want, 1e-3)


def test_a_loop_with_a_host_op_keeps_its_arrays_on_the_gpu(driver):
    @tf.function
    def function(x):
        for i in tf.range(3):
            x = x * tf.strings.to_number(tf.strings.as_string(i + 1))
        return x

    y = function(X)
    assert driver.downloaded_bytes < X.nbytes
    np.testing.assert_allclose(y, X * 6, 1e-6)


def test_threads_share_the_gpu():
    counter = tf.Variable(tf.zeros([50]))
    step = tf.function(lambda: counter.assign_add(tf.ones([50])))
    threads = [threading.Thread(target=lambda: [step() for _ in range(50)]) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    np.testing.assert_array_equal(counter, np.full(50, 200))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    y = tf.square(X)
    if not (child := os.fork()):
        try:
            y.numpy()
        except tf.errors.FailedPreconditionError as error:
            os._exit(0 if "spawn" in error.message else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_dlpack_shares_memory_and_no_variable_writes_to_it(dtype):
    y = tf.cast(tf.square(X), dtype)
    before, want = in_use(), np.asarray(X * X, dtype.as_numpy_dtype)
    z = tf.experimental.dlpack.from_dlpack(tf.experimental.dlpack.to_dlpack(y))
    assert where(z) == "GPU:0" and in_use() == before
    variable = tf.Variable(z, shape=tf.TensorShape(None))
    variable.assign(z[:1])
    variable.assign_add(z[:1])
    del y
    np.testing.assert_array_equal(z, want)


def test_checkpoints_and_saved_models_come_from_the_device(tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(X.T)
    module.apply = tf.function(lambda x: x @ module.weights, [tf.TensorSpec([None, 24])])
    module.weights.assign(module.weights * 2)
    path = tf.train.Checkpoint(module).save(tmp_path / "checkpoint")
    tf.saved_model.save(module, tmp_path / "model")
    module.weights.assign(module.weights * 0)
    module.apply(X)
    tf.train.Checkpoint(module).restore(path)
    for model in (module, tf.saved_model.load(tmp_path / "model")):
        np.testing.assert_allclose(model.apply(X), 2 * X @ X.T, atol=1e-4)


def test_a_session_runs_on_the_gpu():
    v1, before = tf.compat.v1, in_use()
    with tf.Graph().as_default(), v1.Session() as session:
        variable = v1.Variable(X)
        session.run(variable.initializer)
        session.run(variable.assign_add(X))
        assert in_use() - before >= X.nbytes
        np.testing.assert_array_equal(session.run(variable), 2 * X)


def test_replicas_on_every_gpu():
    strategy = tf.distribute.MirroredStrategy()
    count = strategy.num_replicas_in_sync
    assert count == len(tf.config.list_logical_devices("GPU"))
    with strategy.scope():
        weights = tf.Variable(X)

    def scaled():
        return weights * tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group + 1, tf.float32)

    for run in (strategy.run, tf.function(strategy.run)):
        results = run(scaled)
        assert list(map(where, strategy.experimental_local_results(results))) == [f"GPU:{n}" for n in range(count)]
        np.testing.assert_allclose(strategy.reduce("SUM", results, None), X * count * (count + 1) / 2, 1e-6)


def fitted(layers, x, device):
    with tf.device(device):
        tf.keras.utils.set_random_seed(0)
        model = tf.keras.Sequential(
            [tf.keras.Input(x.shape[1:], dtype=x.dtype.name), *layers(), tf.keras.layers.Dense(4)]
        )
        model.compile("sgd", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        history = model.fit(x, np.arange(len(x)) % 4, batch_size=8, epochs=2, shuffle=False, verbose=0).history
        return history["loss"], model.predict(x, batch_size=8, verbose=0)


@pytest.mark.parametrize("kind", ["convolution", "LSTM", "GRU"])
def test_keras_fits_as_on_the_cpu(kind):
    """Keras gives recurrent layers to CudnnRNNV3 unless it is told not to."""
    layers = tf.keras.layers

    def stack(use_cudnn):
        if kind == "convolution":
            return [layers.Conv2D(8, 3), layers.BatchNormalization(), layers.ReLU(), layers.GlobalAveragePooling2D()]
        return [layers.Embedding(9, 6, mask_zero=True), getattr(layers, kind)(8, use_cudnn=use_cudnn)]

    tokens = (np.arange(80).reshape(16, 5) % 8 + 1) * (np.arange(5) <= np.arange(16)[:, None] % 5)
    x = X.reshape(16, 5, 4, 3) if kind == "convolution" else tokens
    for got, want in zip(fitted(lambda: stack(True), x, "/GPU:0"), fitted(lambda: stack(False), x, "/CPU:0")):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_tape_keeps_only_what_its_gradients_read():
    x = tf.fill([100_000], 1.0)
    before = in_use()
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(-tf.exp(-(x + 1)))
    assert 400_000 <= in_use() - before < 500_000
    np.testing.assert_allclose(tape.gradient(y, x), np.exp(-2), 1e-6)


def test_a_loop_waits_once_if_it_takes_as_many_turns_as_before(driver):
    @tf.function
    def halvings(x):
        count = 0
        while tf.reduce_max(x) > 1:
            x, count = x / 2, count + 1
        return count

    for turns in (0, 70, 3, 100, 0, 1, 70):
        assert halvings(tf.fill([8], 2.0**turns)) == turns
    x = tf.fill([8], 2.0**70)
    driver.calls.clear()
    count = halvings(x)
    assert driver.calls["cuStreamSynchronize"] == 1 and count == 70
