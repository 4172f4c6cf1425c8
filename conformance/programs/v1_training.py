"""TensorFlow 1 training: optimisers, queues and their runners, monitored sessions, summaries and warm starts."""

import glob
import logging
import os
import threading

import numpy as np
import tensorflow as tf
from helpers import failure

v1 = tf.compat.v1
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((8, 3)).astype(np.float32), RNG.standard_normal((8, 2)).astype(np.float32)


def names(variables):
    return [x.name for x in variables]


def drained(session, fetches):
    """Everything that a pipeline of queues gives."""
    session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
    coord, found = tf.train.Coordinator(), []
    threads = v1.train.start_queue_runners(session, coord)
    try:
        while True:
            found.append(session.run(fetches))
    except tf.errors.OutOfRangeError:
        coord.request_stop()
    coord.join(threads)
    return found


def regression():
    w = v1.get_variable("w", initializer=X[:3, :2])
    return w, tf.reduce_mean(tf.square(tf.matmul(X, w) - Y))


def program_v1_update_rules():
    """Every ResourceApply op, the sparse ones with a repeated index."""
    import inspect

    results, numbers = {}, {"lr_power": -0.4, "global_step": 3, "indices": [2, 0, 2], "l1": 0.3}
    for name in sorted(x for x in dir(tf.raw_ops) if x.startswith(("ResourceApply", "ResourceSparseApply"))):
        parameters = inspect.signature(getattr(tf.raw_ops, name)).parameters
        inputs = [x for x, parameter in parameters.items() if parameter.default is parameter.empty]
        count = next(i for i, x in enumerate(inputs) if x in ("lr", "alpha", "grad", "beta1_power"))
        flags = [x for x in ("use_nesterov", "multiply_linear_by_lr", "update_slots") if x in parameters]
        for flag in (False, True)[: 1 + len(flags)]:
            held = [tf.Variable(X[:3] if i == 0 else np.abs(X[i : i + 3]) + i * i - 1) for i in range(count)]
            given = {x: numbers.get(x, 0.1 + 0.1 * i) for i, x in enumerate(inputs[count:])}
            given |= {x: X[5:] for x in ("grad", "delta") if x in inputs} | dict.fromkeys(flags, flag)
            getattr(tf.raw_ops, name)(**dict(zip(inputs, [x.handle for x in held])), **given)
            results[f"{name} {flag}"] = [x.numpy() for x in held]
    return results


def program_v1_more_optimizers():
    class Signed(v1.train.Optimizer):
        def _create_slots(self, var_list):
            for variable in var_list:
                self._zeros_slot(variable, "seen", self._name)

        def _resource_apply_dense(self, grad, var):
            return tf.group(var.assign_sub(0.1 * tf.sign(grad)), self.get_slot(var, "seen").assign_add(grad))

        def _resource_apply_sparse(self, grad, var, indices):
            return var.scatter_sub(tf.IndexedSlices(0.1 * tf.sign(grad), indices))

    train, results = v1.train, []
    scaled = v1.mixed_precision.MixedPrecisionLossScaleOptimizer
    for make in [
        lambda _: train.FtrlOptimizer(0.3, l1_regularization_strength=0.2, l2_regularization_strength=0.1),
        lambda _: train.FtrlOptimizer(0.3, -0.7, accum_name="a", l2_shrinkage_regularization_strength=0.1, beta=0.2),
        lambda _: train.ProximalAdagradOptimizer(0.3, 0.2, 0.1, 0.2),
        lambda _: train.ProximalGradientDescentOptimizer(0.1, 0.3, 0.2),
        lambda step: train.AdagradDAOptimizer(0.3, step, 0.2, 0.01, 0.1),
        lambda _: train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
        lambda _: Signed(False, "Signed"),
        lambda _: scaled(train.AdamOptimizer(0.1), v1.mixed_precision.DynamicLossScale(2.0**126, 2, 16)),
        lambda _: scaled(train.MomentumOptimizer(0.1, 0.9), v1.mixed_precision.FixedLossScale(64)),
    ]:
        with tf.Graph().as_default(), v1.Session() as session:
            step, table = train.get_or_create_global_step(), tf.Variable(Y, name="table")
            loss = regression()[1] + tf.reduce_sum(tf.square(tf.gather(table, [1, 5, 1]))) * 8
            update = make(step).minimize(loss, step)
            session.run(v1.global_variables_initializer())
            for _ in range(4):
                session.run(update)
            results.append(session.run({x.name: x for x in v1.global_variables()}))
    return results


def program_v1_moving_averages_and_schedules():
    with tf.Graph().as_default(), v1.Session() as session:
        (w, loss), step = regression(), v1.train.get_or_create_global_step()
        average = v1.train.ExponentialMovingAverage(0.9, step, zero_debias=True)
        with tf.control_dependencies([v1.train.GradientDescentOptimizer(0.1).minimize(loss, step)]):
            update = average.apply([w, loss])
        rates = [
            v1.train.cosine_decay_restarts(0.5, step, 2, 2.0, 0.7, 0.1),
            v1.train.cosine_decay_restarts(0.5, step, 3, 1.0),
            v1.train.linear_cosine_decay(0.5, step, 3, 0.7, 0.1),
            v1.train.noisy_linear_cosine_decay(0.5, step, 3, 0.0),
        ]
        session.run(v1.global_variables_initializer())
        seen = [
            (session.run(update), session.run([average.average(w), average.average(loss), rates])) for _ in range(5)
        ]
        restored = [name for name, x in average.variables_to_restore().items() if x is w or x is step]
        return seen, sorted(restored), names(v1.moving_average_variables())


def program_v1_queues():
    queue = tf.queue.FIFOQueue(5, [tf.int32, tf.string], [[2], []], ["numbers", "text"])
    queue.enqueue({"numbers": [1, 2], "text": "a"})
    queue.enqueue_many({"numbers": [[3, 4], [5, 6], [7, 8]], "text": ["b", "c", "d"]})
    results = [queue.size(), tf.function(queue.dequeue)(), queue.dequeue_many(2), queue.dequeue_many(0)]
    results += [failure(lambda: queue.enqueue([[1, 2], "a"])), queue.is_closed()]
    queue.close()
    results += [failure(lambda: queue.dequeue_many(2)), queue.dequeue_up_to(2), failure(queue.dequeue)]
    results += [failure(lambda: queue.enqueue({"numbers": [1, 2], "text": "a"})), queue.is_closed()]
    padding = tf.queue.PaddingFIFOQueue(5, [tf.float32, tf.string], [[None, 2], [None]])
    for rows in 1, 3, 2:
        padding.enqueue([Y[:rows], ["x"] * (3 - rows)])
    ranked = tf.queue.PriorityQueue(5, [tf.string], [[]])
    ranked.enqueue_many([np.array([5, -1, 3]), ["late", "first", "second"]])
    shuffled = tf.queue.RandomShuffleQueue(20, 4, tf.int32, (), seed=7)
    shuffled.enqueue_many([tf.range(12)])
    results += [padding.dequeue_many(3), ranked.dequeue(), ranked.dequeue_many(2), shuffled.dequeue_many(5)]
    narrow = tf.queue.FIFOQueue(2, tf.int32, ())
    writer = threading.Thread(target=lambda: narrow.enqueue_many([tf.range(7)]))
    writer.start()
    results += [shuffled.dequeue(), narrow.dequeue_many(7), failure(lambda: tf.queue.FIFOQueue(1, tf.int32, [[None]]))]
    writer.join()
    return results


def program_v1_queues_in_sessions():
    with tf.Graph().as_default():
        queues = [v1.FIFOQueue(3, tf.float32, ()) for _ in range(2)]
        which = v1.placeholder(tf.int32, [])
        put = v1.QueueBase.from_list(which, queues).enqueue(2.0)
        sizes, take = [queue.size() for queue in queues], queues[0].dequeue()
        runner = v1.train.QueueRunner(queues[0], [queues[0].enqueue(1.0)])
        first, second = v1.Session(), v1.Session(config=v1.ConfigProto(operation_timeout_in_ms=50))
        first.run(put, {which: 1})
        again = v1.train.QueueRunner.from_proto(runner.to_proto())
        return first.run(sizes), second.run(sizes), failure(lambda: second.run(take)), again.name, runner.name


def program_v1_readers():
    with open("a.csv", "wb") as file:
        file.write(b"x,y\r\n1,2.5\r\n3,4.5\n5,6.5")
    with open("b.bin", "wb") as file:
        file.write(b"HHabcdefghijF")
    with tf.io.TFRecordWriter("c.rec", "GZIP") as writer:
        for record in b"one", b"", b"three":
            writer.write(record)
    gzip, results = v1.io.TFRecordOptions(v1.io.TFRecordCompressionType.GZIP), []
    for name, make in [
        ("a.csv", lambda: v1.TextLineReader(skip_header_lines=1)),
        ("b.bin", lambda: v1.FixedLengthRecordReader(3, 2, 1, 2)),
        ("b.bin", v1.WholeFileReader),
        ("b.bin", v1.IdentityReader),
        ("c.rec", lambda: v1.TFRecordReader(options=gzip)),
    ]:
        with tf.Graph().as_default(), v1.Session() as session:
            reader, files = make(), v1.train.string_input_producer([name], num_epochs=2)
            results += [drained(session, list(reader.read(files)))]
            results += session.run([reader.num_records_produced(), reader.num_work_units_completed()])
            if reader.supports_serialize:
                state = session.run(reader.serialize_state())
                session.run(reader.reset())
                session.run(reader.restore_state(state))
                results.append(session.run(reader.num_records_produced()))
    with tf.Graph().as_default(), v1.Session() as session:
        files = v1.train.string_input_producer(tf.identity(v1.train.match_filenames_once("*.csv")), 1)
        results += [drained(session, v1.TextLineReader().read_up_to(files, 3)[1]), names(v1.local_variables())]
    with tf.Graph().as_default(), v1.Session() as session:
        read = v1.WholeFileReader().read(v1.train.string_input_producer(["absent"], 1))
        session.run(v1.local_variables_initializer())
        coord = tf.train.Coordinator()
        v1.train.start_queue_runners(session, coord)
        results.append(failure(lambda: session.run(read)))
        coord.request_stop()
        coord.join()
    return results


def program_v1_batching():
    train, results = v1.train, []

    def row():
        return train.slice_input_producer([np.arange(8), X], 1, False)

    def counter():
        return train.range_input_producer(7, 1, False).dequeue()

    def sparse(n):
        return tf.sparse.from_dense(tf.one_hot(n % 3, 3))

    for build in [
        lambda: train.batch(row(), 3),
        lambda: train.batch(dict(zip("ab", row())), 3, allow_smaller_final_batch=True),
        lambda: train.batch([tf.range(counter())], 3, dynamic_pad=True),
        lambda: train.batch([train.limit_epochs(X, 2)], 5, enqueue_many=True),
        lambda: tf.sparse.to_dense(train.batch([sparse(counter())], 3)),
        lambda: train.maybe_batch([n := counter()], n % 3 > 0, 2),
        lambda: train.maybe_batch_join([[train.limit_epochs(X, 1)]], X[:, 0] > 0, 2, enqueue_many=True),
        lambda: tf.sort(train.batch_join([[counter()], [counter()]], 14)),
        lambda: train.shuffle_batch([counter()], 3, 20, 10, seed=3),
        lambda: train.shuffle_batch_join([row()], 4, 20, 10, seed=4),
        lambda: train.maybe_shuffle_batch([n := counter()], 2, 20, 10, n > 2, seed=5),
        lambda: train.maybe_shuffle_batch_join([[n := counter()]], 2, 20, 10, n < 4, seed=5),
        lambda: train.input_producer(Y, num_epochs=2, seed=1).dequeue_many(8),
    ]:
        with tf.Graph().as_default(), v1.Session() as session:
            batch = build()
            results.append([[str(x.shape) for x in tf.nest.flatten(batch)], drained(session, batch)])
    return results


def program_v1_accumulators():
    with tf.Graph().as_default(), v1.Session() as session:
        dense, sparse = v1.ConditionalAccumulator(tf.float32, [2]), v1.SparseConditionalAccumulator(tf.float32, [8, 2])
        session.run(dense.set_global_step(2))
        for step in range(4):
            session.run(dense.apply_grad(Y[step], step))
            session.run(sparse.apply_indexed_slices_grad(tf.IndexedSlices(Y[step : step + 2], [0, step % 2 + 1])))
        results = [session.run(x) for x in (dense.num_accumulated(), dense.take_grad(2), dense.num_accumulated())]
        return results, tuple(session.run(sparse.take_indexed_slices_grad(3)))


def program_v1_synchronous_replicas():
    with tf.Graph().as_default():
        (w, loss), step = regression(), v1.train.get_or_create_global_step()
        optimizer = v1.train.SyncReplicasOptimizer(v1.train.GradientDescentOptimizer(0.1), 1)
        update = optimizer.minimize(loss, step)
        hook = optimizer.make_session_run_hook(True, 0)
        with v1.train.MonitoredTrainingSession(hooks=[hook], stop_grace_period_secs=1) as session:
            for _ in range(3):
                session.run(update)
            return session.run([w, step])


def events(folder):
    found = [event for path in sorted(glob.glob(f"{folder}/events*")) for event in v1.train.summary_iterator(path)]
    return [(event.step, x.tag, x.simple_value) for event in found for x in event.summary.value if "sec" not in x.tag]


def program_v1_monitored_training():
    results, calls, train = [], [], v1.train

    class Hook(train.SessionRunHook):
        def after_create_session(self, session, coord):
            calls.append("created")

        def before_run(self, run_context):
            return train.SessionRunArgs({"loss": loss})

        def after_run(self, run_context, run_values):
            calls.append(run_values.results)

        def end(self, session):
            calls.append("end")

    class Listener(train.CheckpointSaverListener):
        def after_save(self, session, global_step_value):
            calls.append(int(global_step_value))

    class Lines(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("scale"):
                calls.append(record.getMessage().split(" (")[0])

    logger, handler = tf.get_logger(), Lines()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    for _ in range(2):
        with tf.Graph().as_default() as graph:
            (w, loss), step, scale = regression(), train.get_or_create_global_step(), v1.placeholder(tf.float32, [])
            v1.summary.scalar("scale", scale)
            update, final = train.AdamOptimizer(0.1).minimize(loss * scale, step), train.FinalOpsHook(w)
            hooks = [Hook(), final, train.StopAtStepHook(num_steps=4), train.FeedFnHook({scale: 2.0}.copy)]
            hooks += [train.LoggingTensorHook({"scale": scale}, 3), train.GlobalStepWaiterHook(0)]
            hooks += [train.CheckpointSaverHook("b", save_steps=3, listeners=[Listener()]), train.NanTensorHook(loss)]
            options = {"save_checkpoint_steps": 2, "save_summaries_steps": 1, "log_step_count_steps": 2}
            with train.MonitoredTrainingSession(checkpoint_dir="a", hooks=hooks, **options) as session:
                results.append(failure(lambda: tf.constant(1)))
                while not session.should_stop():
                    session.run(update)
            results += [final.final_ops_values, graph.finalized, tf.train.latest_checkpoint("a")]
    logger.removeHandler(handler)
    logger.setLevel(level)
    v1.summary.FileWriterCache.clear()
    return results, calls, list(tf.train.get_checkpoint_state("a").all_model_checkpoint_paths), len(events("a"))


def program_v1_monitored_endings():
    results, train = [], v1.train
    with tf.Graph().as_default():
        batch = train.batch([train.range_input_producer(5, 1, False).dequeue()], 2)
        with train.SingularMonitoredSession() as session:
            while not session.should_stop():
                results.append(session.run(batch))
    with tf.Graph().as_default():
        x, bad = tf.Variable(1.0), tf.constant(np.nan)
        scaffold = train.Scaffold(init_fn=lambda _, session: x.load(5.0, session))
        with train.MonitoredSession(train.ChiefSessionCreator(scaffold)) as session:
            results.append(session.run_step_fn(lambda step_context: step_context.run_with_hooks(x)))
        with train.MonitoredSession(hooks=[train.NanTensorHook(bad)]) as session:
            results.append(failure(lambda: session.run(x)))
        with train.MonitoredSession(hooks=[train.NanTensorHook(bad, False)]) as session:
            results += [session.run(x), session.should_stop(), failure(lambda: session.run(x))]
        results += [failure(session.close), failure(lambda: train.MonitoredSession(hooks=[train.StopAtStepHook(1)]))]
        manager = train.SessionManager(ready_op=v1.report_uninitialized_variables(), recovery_wait_secs=0.01)
        results += [manager.recover_session("")[1], failure(lambda: manager.wait_for_session("", max_wait_secs=0.02))]
        results += [failure(lambda: manager.prepare_session("", tf.no_op()))]
    return results


def program_v1_supervisor():
    results = []
    for _ in range(2):
        with tf.Graph().as_default():
            (w, loss), step = regression(), v1.train.get_or_create_global_step()
            update, summary = v1.train.AdagradOptimizer(0.1).minimize(loss, step), v1.summary.scalar("loss", loss)
            supervisor = v1.train.Supervisor(logdir="logs", summary_op=None, save_model_secs=0, save_summaries_secs=0)

            def advance(session, supervisor=supervisor, update=update, summary=summary, step=step, w=w):
                session.run(update)
                supervisor.summary_computed(session, session.run(summary))
                if session.run(step) % 2 == 0:
                    results.extend(
                        [supervisor.saver.save(session, supervisor.save_path, session.run(step)), session.run(w)]
                    )
                    supervisor.request_stop()

            v1.train.basic_train_loop(supervisor, advance)
    return results, sorted(events("logs"))[-2:], os.path.exists("logs/graph.pbtxt")


def program_v1_summary_ops():
    with tf.Graph().as_default(), v1.Session() as session:
        with tf.name_scope("outer"):
            v1.summary.scalar("a b", 2), v1.summary.scalar("a b", 0.5, family="f")
        v1.summary.histogram("h", X), v1.summary.histogram("h", [0, 0, 7]), v1.summary.text("t", tf.constant("*hi*"))
        pictures = np.stack([X, np.abs(X), np.where(X > 1, np.nan, X)])[..., None]
        v1.summary.image("i", pictures), v1.summary.audio("s", Y.T / 3, 8000, 1)
        v1.summary.tensor_summary("x", Y, "about", display_name="shown")
        left_out = v1.summary.scalar("other", 1, ["elsewhere"])
        values, results = v1.Summary.FromString(session.run(v1.summary.merge_all())).value, []
        for x in values:
            h, kind = x.histo, x.WhichOneof("value")
            results.append([x.tag, kind, x.simple_value, x.metadata.SerializeToString(), x.audio.encoded_audio_string])
            results.append([h.min, h.max, h.num, h.sum, h.sum_squares, list(h.bucket), list(h.bucket_limit)])
            if kind in ("image", "tensor"):
                results.append(
                    tf.make_ndarray(x.tensor)
                    if kind == "tensor"
                    else tf.io.decode_png(x.image.encoded_image_string).eval()
                )
        twice, bad = v1.summary.merge([left_out, left_out]), v1.summary.histogram("bad", [np.nan])
        return results, failure(twice.eval), failure(bad.eval), v1.summary.merge_all("none"), left_out.name


def program_v1_warm_starts():
    for name, words in ("old", "a\nb\nc\n"), ("new", "c\nz\na\n"):
        with open(name, "w") as file:
            file.write(words)
    with tf.Graph().as_default(), v1.Session() as session:
        v1.get_variable("net/w", initializer=X), v1.get_variable("net/table", initializer=Y[:3])
        session.run(v1.global_variables_initializer())
        os.mkdir("saved")
        v1.train.Saver().save(session, "saved/model")
    results = []
    vocabulary = v1.train.VocabInfo("new", 3, 1, "old", backup_initializer=v1.ones_initializer())
    for start in [
        lambda: v1.train.init_from_checkpoint("saved", {"net/w": "copy/w"}),
        lambda: v1.train.init_from_checkpoint("saved/model", {"net/": "copy/"}),
        lambda: v1.train.init_from_checkpoint("saved", {"net/table": "net/w"}),
        lambda: v1.train.init_from_checkpoint("saved", {"/": "net/"}),
        lambda: v1.train.warm_start("saved", "net/w"),
        lambda: v1.train.warm_start("saved", ["copy"], var_name_to_prev_var_name={"copy/w": "net/w"}),
        lambda: v1.train.warm_start("saved", None, {"net/table": vocabulary}),
    ]:
        with tf.Graph().as_default(), v1.Session() as session:
            with v1.variable_scope("", initializer=v1.zeros_initializer()):
                v1.get_variable("copy/w", [8, 3], partitioner=v1.fixed_size_partitioner(3))
                v1.get_variable("net/w", [8, 3]), v1.get_variable("net/table", [4, 2])
            average = v1.train.ExponentialMovingAverage(0.5)
            average.apply(v1.trainable_variables("net"))
            results.append(failure(start))
            session.run(v1.global_variables_initializer())
            results.append(session.run(v1.trainable_variables()))
    return results


def program_v1_optimizer_in_a_checkpoint():
    def stepped(scale, path=None):
        x, optimizer = tf.Variable([1.0, 2.0]), v1.train.AdamOptimizer(0.1)
        checkpoint = tf.train.Checkpoint(x=x, optimizer=optimizer)
        checkpoint.restore(path)
        optimizer.minimize(lambda: tf.reduce_sum(scale * x * x), var_list=[x])
        return x, checkpoint.save("saved/step")

    path = stepped(1.0)[1]
    return sorted(name for name, _ in tf.train.list_variables(path)), stepped(3.0, path)


def program_v1_optimizer_on_replicas():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())
    with strategy.scope():
        x, optimizer = tf.Variable([1.0, 2.0]), v1.train.MomentumOptimizer(0.1, 0.9)

    def step():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        optimizer.apply_gradients([(x * tf.cast(replica + 1, tf.float32), x)])

    strategy.run(step)
    tf.function(lambda: strategy.run(step))()
    return strategy.experimental_local_results(x)
