"""Programs written for a strategy, within one process."""

import json
import os
from unittest import mock

import numpy as np
import tensorflow as tf

X = np.random.default_rng(0).standard_normal((12, 3)).astype("float32")


def strategies():
    return [tf.distribute.MirroredStrategy(), tf.distribute.OneDeviceStrategy("/cpu:0")]


def program_contexts():
    def where():
        return [tf.distribute.has_strategy(), tf.distribute.in_cross_replica_context()]

    found = [where()]
    for strategy in strategies():
        with strategy.scope():
            found += [where(), tf.distribute.get_strategy() is strategy, strategy.num_replicas_in_sync]
        found += [[bool(truth) for truth in strategy.run(where)], where()]
    return found


def program_fit_in_a_scope():
    found = []
    for strategy in strategies():
        tf.keras.utils.set_random_seed(0)
        with strategy.scope():
            layers = [tf.keras.layers.Dense(4), tf.keras.layers.BatchNormalization(), tf.keras.layers.Dense(1)]
            model = tf.keras.Sequential([tf.keras.Input((3,)), *layers])
            model.compile("sgd", "mse")
        history = model.fit(X, X[:, :1], batch_size=4, epochs=2, shuffle=False, verbose=0)
        found += [history.history["loss"], model.predict(X, verbose=0)]
    return found


def program_custom_distributed_loop():
    strategy = tf.distribute.MirroredStrategy()
    with strategy.scope():
        weights, optimizer = tf.Variable(tf.ones([3, 1])), tf.keras.optimizers.SGD(0.1)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.square(x @ weights)[:, 0])
        optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
        return loss

    run = tf.function(lambda x: strategy.reduce("SUM", strategy.run(step, (x,)), None))
    data = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.from_tensor_slices(X).batch(context.get_per_replica_batch_size(4))
    )
    return [[run(x) for x in data], weights.numpy()]


def replica_id():
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)


def two_replicas(*more):
    """The reference's own collectives can hang on devices that have not been configured."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", *more], tf.distribute.ReductionToOneDevice())


def parts(strategy, value):
    return [tf.nest.map_structure(tf.convert_to_tensor, part) for part in strategy.experimental_local_results(value)]


def failure_of(work):
    try:
        work()
    except Exception as error:
        return type(error).__name__


def program_mirrored_and_sync_on_read_variables():
    strategy, how = two_replicas(), tf.VariableAggregation
    with strategy.scope():
        kinds = (how.NONE, how.SUM, how.MEAN, how.ONLY_FIRST_REPLICA)
        mirrored = [tf.Variable([1.0, 2.0], aggregation=kind, name="v") for kind in kinds]
        on_read = [
            tf.Variable([1.0, 2.0], synchronization=tf.VariableSynchronization.ON_READ, aggregation=kind)
            for kind in kinds[1:]
        ]

    def change():
        for variable in mirrored + on_read:
            variable.assign_add(tf.stack([replica_id() + 1, 3.0]))
        mirrored[1].scatter_add(tf.IndexedSlices(replica_id()[None] + 5, tf.constant([1])))

    strategy.run(change)
    tf.function(lambda: strategy.run(change))()
    found = [repr(mirrored[0]), [parts(strategy, v) for v in mirrored + on_read], [v.numpy() for v in on_read]]
    path = tf.train.Checkpoint(v=mirrored[1:] + on_read).write("state")
    for variable in mirrored + on_read:
        variable.assign(tf.constant([8.0, 4.0]))
    found += [[parts(strategy, v) for v in mirrored + on_read], failure_of(lambda: on_read[0].assign_add([1.0, 1.0]))]
    tf.train.Checkpoint(v=mirrored[1:] + on_read).read(path)
    return [*found, [parts(strategy, v) for v in mirrored + on_read]]


def program_replica_collectives_and_their_gradients():
    strategy = two_replicas()

    def step():
        context, x = tf.distribute.get_replica_context(), tf.constant([[1.0, 2.0]]) + replica_id()
        with tf.GradientTape() as tape:
            tape.watch(x)
            mean, joined = context.all_reduce("MEAN", {"x": x * x})["x"], context.all_gather(x, 0)
            loss = tf.reduce_sum(mean * (replica_id() + 2)) + tf.reduce_sum(joined * [[1.0], [7.0]])
        merged = context.merge_call(lambda strategy, y: strategy.reduce("SUM", y, None), (x,))
        rows = context.all_reduce(
            "SUM", tf.IndexedSlices(x, context.replica_id_in_sync_group[None], tf.constant([3, 2]))
        )
        return mean, joined, tape.gradient(loss, x), merged, tf.convert_to_tensor(rows)

    x = strategy.experimental_distribute_values_from_function(
        lambda c: tf.constant(X[: c.replica_id_in_sync_group + 1])
    )
    return [
        parts(strategy, strategy.run(step)),
        parts(strategy, strategy.run(tf.function(step))),
        [strategy.reduce(kind, x, 0) for kind in ("SUM", "MEAN")],
        strategy.gather(x, 0),
        parts(strategy, strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", x.values[0]))),
        failure_of(lambda: strategy.reduce("SUM", 3.0, None)),
        failure_of(lambda: strategy.run(lambda: strategy.run(lambda: 1))),
        failure_of(lambda: strategy.run(lambda: 1 / int(replica_id()))),
    ]


def program_uneven_distributed_batches():
    strategy, found = two_replicas("CPU:2"), []
    for count, size in ((11, 4), (16, 7), (6, 3)):
        batches = tf.data.Dataset.range(count).map(lambda n: {"n": n, "text": tf.strings.as_string([n])}).batch(size)
        for data in (
            strategy.experimental_distribute_dataset(batches),
            strategy.distribute_datasets_from_function(lambda _, batches=batches: batches),
        ):

            @tf.function
            def total(data):
                result = tf.constant(0, tf.int64)
                for batch in data:
                    result += strategy.reduce("SUM", batch["n"], 0)
                return result

            iterator = iter(data)
            first = tf.function(lambda iterator: next(iterator))(iterator)
            found += [[parts(strategy, x) for x in data], str(data.element_spec), total(data), parts(strategy, first)]
            found.append(data.reduce(tf.constant(0, tf.int64), lambda n, x: n + strategy.reduce("SUM", x["n"], 0)))
    return found


def program_sparse_and_ragged_batches():
    strategy, rows = two_replicas(), tf.ragged.constant([[1], [2, 3], [], [4], [5, 6], [7]])
    data = tf.data.Dataset.from_tensor_slices((rows, rows.to_sparse())).batch(4)
    return [
        [(ragged.to_list(), tf.sparse.to_dense(sparse)) for ragged, sparse in strategy.experimental_local_results(x)]
        for x in strategy.experimental_distribute_dataset(data)
    ]


def program_generator_streams_of_replicas():
    strategy = two_replicas()
    with strategy.scope():
        generator = tf.random.Generator.from_seed(3)
    return [parts(strategy, strategy.run(lambda: generator.normal([3]))), generator.uniform([2])]


def program_fit_on_two_replicas():
    strategy, layers = two_replicas(), tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    with strategy.scope():
        stack = [layers.Embedding(5, 2), layers.Flatten(), layers.BatchNormalization()]
        model = tf.keras.Sequential([tf.keras.Input((3,), dtype="int32"), *stack, layers.Dense(1)])
        model.compile(tf.keras.optimizers.SGD(0.05, 0.5, weight_decay=0.01), "mse", metrics=["mae"])
    ids = (abs(X) * 2).astype("int32") % 5
    history = model.fit(ids[:10], X[:10, :1], batch_size=4, epochs=2, shuffle=False, verbose=0)
    model.export("exported", verbose=False)
    exported = tf.saved_model.load("exported")
    served = exported.serve(ids)
    return [history.history, model.get_weights(), model.predict(ids[:9], batch_size=4, verbose=0), served]


def program_saved_model_of_mirrored_variables():
    module, strategy = tf.Module(), two_replicas()
    with strategy.scope():
        module.count = tf.Variable(1.0)
    module.add = tf.function(lambda x: module.count.assign_add(x) + 0.0)
    module.add.get_concrete_function(tf.TensorSpec([]))
    tf.saved_model.save(module, "counter")
    with strategy.scope():
        loaded = tf.saved_model.load("counter")
    step = strategy.run(loaded.add, (tf.constant(2.0),))
    plain = tf.saved_model.load("counter")
    return [plain.add(tf.constant(2.0)), parts(strategy, step), parts(strategy, loaded.count)]


program_saved_model_of_mirrored_variables.about_tracing = True


def program_central_storage():
    strategy = tf.distribute.experimental.CentralStorageStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        summed, plain = tf.Variable(1.0, aggregation=tf.VariableAggregation.SUM), tf.Variable(1.0)
    strategy.run(lambda: summed.assign_add(replica_id() + 1))
    return [repr(summed), failure_of(lambda: strategy.run(lambda: plain.assign(replica_id())))]


def program_cluster_specs_and_resolvers():
    resolvers = tf.distribute.cluster_resolver
    spec = tf.train.ClusterSpec({"worker": ["a:1", "b:2"], "ps": {1: "c:3"}})
    config = {"cluster": {"worker": ["d:4", "e:5"]}, "task": {"type": "worker", "index": "1"}, "rpc_layer": "grpc"}
    simple = resolvers.SimpleClusterResolver(spec, "m:9", rpc_layer="grpc")
    with mock.patch.dict(os.environ, TF_CONFIG=json.dumps(config)):
        given = resolvers.TFConfigClusterResolver()
        union = resolvers.UnionResolver(simple, given)
        found = [given.task_type, given.task_id, given.master(), repr(union.cluster_spec()), union.master("worker", 2)]
    found += [simple.master(), simple.master("ps", 1, "grpc"), str(spec.job_tasks("ps")), str(spec.as_cluster_def())]
    return [*found, tf.train.ClusterSpec(spec.as_cluster_def()) == spec, failure_of(lambda: spec.task_address("ps", 0))]


def program_partitioners():
    kinds = tf.distribute.experimental.partitioners
    made = [kinds.FixedShardsPartitioner(3), kinds.MinSizePartitioner(40, 5), kinds.MaxSizePartitioner(50, 6)]
    shapes = map(tf.TensorShape, ([2], [7, 1], [9, 3], [100, 40]))
    return [each(shape, dtype) for shape in shapes for each in made for dtype in (tf.float32, tf.string)]


def program_replica_device_setter():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.device(v1.train.replica_device_setter(2, worker_device="/job:worker/task:3")):
        variables = [v1.Variable(1.0) for _ in range(3)]
        with v1.device("/cpu:0"):
            variables.append(v1.get_variable("v", [2]))
        return [x.device for x in (*variables, variables[0] * 2)]


def program_older_methods_of_strategies():
    strategy = tf.compat.v1.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())
    ids, extended = strategy.run(replica_id), strategy.extended
    with strategy.scope():
        variable = tf.Variable(2.0)
        total = extended.reduce_to(tf.distribute.ReduceOp.SUM, ids, variable)
        extended.update(variable, lambda copy, change: copy.assign_add(change), (total,))
        found = [parts(strategy, total), extended.read_var(variable), extended.update(variable, tf.square, group=False)]
    return [*found, strategy.reduce("MEAN", ids), extended.value_container(variable.values[1]) is variable]
