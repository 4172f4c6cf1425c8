"""Servers, remote devices, sessions with a target, and the parameter server strategy. Answers are worked by hand."""

import types

import numpy as np
import pytest
import tensorflow as tf
from clusters import SILENCE, Job, Network, failure, printed, wait_until

from headrace.distribute.cluster import free_addresses
from headrace.distribute.remote import connecting, server, tasks, wire

grpc = pytest.importorskip("grpc")
v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def disconnected():
    yield
    connecting.disconnect()
    while server._listening:
        server._listening.pop().stop(0)
    tasks.task.cache_clear()  # a later server may get the same port


def local_cluster(workers=2, servers=2):
    return tf.train.ClusterSpec(tf.test.create_local_cluster(workers, servers)[0][0].server_def.cluster)


def coordinator_of(spec, partitioner=None):
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(spec)
    strategy = tf.distribute.ParameterServerStrategy(resolver, partitioner)
    return strategy, tf.distribute.coordinator.ClusterCoordinator(strategy)


@pytest.fixture
def calls(monkeypatch):
    """What the servers of this process are asked to run or hand over."""
    seen, run, receive = [], server.Service.run, server.Service.receive

    def noting_run(self, address, function, *rest):
        seen.append((self.name, {op.type for op in function.function.operations}))
        return run(self, address, function, *rest)

    monkeypatch.setattr(server.Service, "run", noting_run)
    monkeypatch.setattr(server.Service, "receive", lambda self, *args: seen.append(self.name) or receive(self, *args))
    return seen


def test_a_function_is_split_between_tasks(calls):
    tf.config.experimental_connect_to_cluster(local_cluster())
    with tf.device("/job:ps/task:1"), tf.device("CPU:0"):
        weights = tf.Variable(np.eye(40, dtype="float32") * 2)
    assert weights.device == "/job:ps/replica:0/task:1/device:CPU:0"

    @tf.function
    def step(x):
        with tf.device("/job:worker/task:0"):
            y = x @ weights
        for _ in tf.range(3):
            weights.assign_add(tf.eye(40))
        return tf.reduce_sum(y), tf.linalg.trace(weights)

    calls.clear()
    assert [float(y) for y in step(tf.ones([1, 40]))] == [80, 200]
    assert "/job:ps/replica:0/task:1" in calls  # the weights went straight to the worker
    assert ("/job:worker/replica:0/task:0", {"MatMul"}) in calls
    with tf.GradientTape() as tape, tf.device("/job:worker/task:1"):
        loss = tf.reduce_sum(weights * weights)
    assert loss.device == "/job:worker/replica:0/task:1/device:CPU:0"
    np.testing.assert_array_equal(tape.gradient(loss, weights), np.eye(40) * 10)
    with pytest.raises(tf.errors.InvalidArgumentError, match="index"):
        weights.sparse_read([40])
    with tf.device("/job:worker"):
        assert tf.strings.upper(["a"]).numpy().tolist() == [b"A"]
        assert tf.numpy_function(lambda x: x + 1, [1], tf.int32) == 2


def test_sessions_share_variables_and_queues_through_their_servers(tmp_path):
    workers, _ = tf.test.create_local_cluster(2, 2)
    spec, found = tf.train.ClusterSpec(workers[0].server_def.cluster), []
    for index, worker in enumerate(workers):
        with tf.Graph().as_default():
            with v1.device(v1.train.replica_device_setter(cluster=spec, worker_device=f"/job:worker/task:{index}")):
                a, b, x = v1.get_variable("a", initializer=4.0), v1.Variable(0), v1.placeholder(tf.float32)
                loss = a * a * x
                train = v1.train.GradientDescentOptimizer(0.125).minimize(loss, b, [a])
            with v1.device("/job:ps/task:0"):
                queue = tf.queue.FIFOQueue(2, tf.int32, shared_name="done")
            assert [a.device, b.device, loss.device] == [
                "/job:ps/task:0",
                "/job:ps/task:1",
                f"/job:worker/task:{index}",
            ]
            with v1.Session(worker.target) as session:
                if index == 0:
                    with pytest.raises(tf.errors.FailedPreconditionError):
                        session.run(train, {x: 1})
                    session.run([v1.global_variables_initializer(), queue.enqueue(7)])
                else:
                    assert session.run(queue.dequeue()) == 7 and len(session.list_devices()) == 4
                    with pytest.raises(tf.errors.DeadlineExceededError):
                        session.run(queue.dequeue(), options=v1.RunOptions(timeout_in_ms=50))
                session.run(train, {x: 2})
                found.append(session.run([a, b]))
                path = v1.train.Saver().save(session, str(tmp_path / "model"))
    assert found == [[2, 1], [1, 2]] and tf.train.load_variable(path, "a") == 1
    v1.Session.reset(workers[0].target)
    with tf.Graph().as_default(), v1.Session(workers[0].target) as session:
        with v1.device("/job:ps/task:0"):
            assert not session.run(v1.is_variable_initialized(v1.get_variable("a", initializer=4.0)))
        with v1.device("/job:other"), pytest.raises(tf.errors.InvalidArgumentError, match="/job:other"):
            session.run(tf.constant(1))


def test_the_coordinator_trains_sharded_variables(tmp_path):
    strategy, coordinator = coordinator_of(
        local_cluster(), tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
    )
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [0, 4]), 1)
    with strategy.scope():
        model, optimizer = tf.Module(), tf.keras.optimizers.SGD(0.5)
        model.rows, seen = tf.Variable(tf.ones([5, 2])), tf.Variable(0)
    assert [(v.shape[0], v.device[:24]) for v in model.variables] == [
        (3, "/job:ps/replica:0/task:0"),
        (2, "/job:ps/replica:0/task:1"),
    ]

    def replica_step(words):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.nn.embedding_lookup(model.rows, table.lookup(words)))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.variables), model.variables))
        seen.assign_add(1)
        return tf.distribute.coordinator.experimental_get_current_worker_index()

    step = tf.function(lambda iterator: strategy.run(replica_step, (next(iterator),)))
    words = tf.data.Dataset.from_tensors(["a", "b", "b"]).repeat()
    iterator = iter(
        coordinator.create_per_worker_dataset(lambda: strategy.distribute_datasets_from_function(lambda _: words))
    )
    indices = [coordinator.schedule(step, (iterator,)) for _ in range(6)]
    coordinator.join()
    assert coordinator.done() and set(coordinator.fetch(indices)) <= {0, 1} and seen.numpy() == 6
    assert model.rows.numpy()[:, 0].tolist() == [-2, 1, 1, 1, -5]
    whole = tf.Variable(tf.zeros([5, 2]))
    tf.train.Checkpoint(rows=whole).read(tf.train.Checkpoint(rows=model.rows).write(tmp_path / "sharded"))
    whole.assign_add(tf.ones([5, 2]))
    tf.train.Checkpoint(rows=model.rows).read(tf.train.Checkpoint(rows=whole).write(tmp_path / "whole"))
    assert model.rows.numpy()[:, 0].tolist() == [-1, 2, 2, 2, -4]
    each = tf.distribute.coordinator.PerWorkerValue([3, 3])
    assert coordinator.schedule(tf.function(lambda x: x + 1), (each,)).fetch() == 4


@pytest.mark.parametrize("shards", [1, 2])
def test_a_keras_model_on_parameter_servers_trains_as_it_does_alone(shards):
    x = np.random.default_rng(0).standard_normal((8, 3)).astype("float32")

    def trained(strategy, call):
        tf.keras.utils.set_random_seed(0)
        with strategy.scope():
            model = tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(2, "tanh")])
            model.compile("adam", "mse")
            model.optimizer.build(model.trainable_variables)
        step = tf.function(lambda: strategy.run(model.train_step, ((tf.constant(x), tf.constant(x[:, :2])),)))
        return [call(step)["loss"] for _ in range(3)], model.get_weights()[0]

    alone = trained(tf.distribute.get_strategy(), lambda step: step())
    partitioner = tf.distribute.experimental.partitioners.FixedShardsPartitioner(shards)
    strategy, coordinator = coordinator_of(local_cluster(1), partitioner)
    for found, expected in zip(trained(strategy, lambda step: coordinator.schedule(step).fetch()), alone):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_failure_is_raised_once_and_cancels_what_waits():
    _, coordinator = coordinator_of(local_cluster(1, 1))
    iterator = iter(coordinator.create_per_worker_dataset(tf.data.Dataset.range(1)))
    read = tf.function(lambda: next(iterator))
    results = []
    with pytest.raises(tf.errors.OutOfRangeError):
        for _ in range(4):
            results.append(coordinator.schedule(read))
        coordinator.join()
    coordinator.join()
    assert results[0].fetch() == 0
    for result in results[2:]:
        with pytest.raises(tf.errors.CancelledError):
            result.fetch()
    local = tf.Variable(2.0)
    assert coordinator.schedule(tf.function(lambda: local * 2)).fetch() == 4
    with pytest.raises(ValueError, match="strategy's scope"):
        coordinator.schedule(tf.function(lambda: local.assign(1.0)))
    with pytest.raises(ValueError, match="strategy's scope"):
        coordinator.schedule(tf.function(lambda variable: variable.assign(1.0)), (local,))
    with pytest.raises(TypeError):
        coordinator.schedule(lambda: 1)
    with pytest.raises(ValueError, match="Python code"):
        coordinator.schedule(tf.function(lambda: tf.numpy_function(lambda: 1, [], tf.int64))).fetch()


SERVER = """
    import json, pathlib, sys
    import tensorflow as tf

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if sys.argv[1:] == ["client"]:
        tf.config.experimental_connect_to_cluster(resolver.cluster_spec())
        with tf.device("/job:ps"):
            count = tf.Variable(1)
        pathlib.Path("connected").touch()
        while True:
            count.assign_add(1)
    server = tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id)
    pathlib.Path("serving").touch()
    server.join()
"""


def test_a_lost_workers_steps_go_to_another_and_a_lost_parameter_server_is_named(tmp_path):
    addresses = free_addresses(3)
    with Job(tmp_path, SERVER, {"worker": addresses[:2], "ps": addresses[2:]}) as job:
        doomed, ps = job.start(0), job.start(0, job="ps")
        strategy, coordinator = coordinator_of(tf.train.ClusterSpec(job.cluster))
        with strategy.scope():
            arrived, go = tf.Variable(0), tf.Variable(False)

        @tf.function
        def step(iterator):
            arrived.assign_add(1)
            while not go:
                arrived.assign_add(0)
            return tf.distribute.coordinator.experimental_get_current_worker_index(), next(iterator)

        iterator = iter(coordinator.create_per_worker_dataset(lambda: tf.data.Dataset.range(9)))
        results = [coordinator.schedule(step, (iterator,)) for _ in range(2)]
        wait_until(lambda: coordinator.done() or arrived.numpy() == 1)
        doomed.kill()
        doomed.wait()
        go.assign(True)
        tf.distribute.Server(job.cluster, "worker", 1)
        assert sorted(coordinator.fetch(results)) == [(1, 0), (1, 1)]
        ps.kill()
        ps.wait()
        with pytest.raises(tf.errors.UnavailableError, match="/job:ps/replica:0/task:0"):
            coordinator.schedule(step, (iterator,))
            coordinator.join()
        tf.distribute.Server(job.cluster, "ps", 0)
        wait_until(tasks.task(addresses[2]).is_up)
        with pytest.raises(tf.errors.UnavailableError, match="restarted"):
            go.numpy()


def test_beyond_loopback_a_server_needs_a_token_and_its_loss_is_noticed(tmp_path):
    with Network(2) as network, Job(tmp_path, SERVER, {"ps": [f"{network.hosts[0]}:2222"]}) as job:
        assert "set HEADRACE_CLUSTER_TOKEN" in failure(job.start(0, job="ps", prefix=network.on(0)))
        job.environment = {"HEADRACE_CLUSTER_TOKEN": "sécret", "HEADRACE_WORKER_TIMEOUT": SILENCE}
        ps = job.start(0, job="ps", prefix=network.on(0))
        stranger = job.start(0, "client", prefix=network.on(1), HEADRACE_CLUSTER_TOKEN="")
        client = job.start(0, "client", prefix=network.on(1))
        job.wait_for("connected", ps, client)
        assert network.listening_hosts(0) == {network.hosts[0]} and "UnauthenticatedError" in failure(stranger)
        network.unplug(0)
        assert "UnavailableError: /job:ps/replica:0/task:0 at 10.77.0.1:2222 cannot be reached" in failure(client)


def test_damaged_messages_and_taken_ports_are_refused():
    address = tf.distribute.Server.create_local_server().target.decode().removeprefix("grpc://")
    send, good = tasks.task(address)._call, wire.encode([[], "keep", np.arange(4)])
    deep = b"[" * 100_000
    for message in (b"", good[:-3], good.replace(b"array", b"arrow"), len(deep).to_bytes(8, "little") + deep):
        assert wire.decode(send(message))[0][0] == "ValueError"
    assert wire.decode(send(wire.encode([[], "answer"])))[0][0] == "NotImplementedError"
    with pytest.raises(tf.errors.UnknownError, match="in use"):
        tf.distribute.Server({"worker": [address]})
    with pytest.raises(ValueError, match="task_index"):
        tf.distribute.Server({"worker": [address, address]})


def test_a_server_forgets_what_its_caller_has_dropped():
    service = server.Service("task", {})
    listener, port = server.listen("localhost:0", service.answer)
    listener.start()
    task = tasks.task(f"localhost:{port}")
    kept = task.call("keep", np.zeros(3))
    assert len(service._kept) == 1
    del kept
    assert task.is_up() and not service._kept


def test_a_server_frees_what_a_silent_caller_left(monkeypatch):
    monkeypatch.setenv("HEADRACE_CLIENT_TIMEOUT", "3")
    monkeypatch.setattr(server, "time", clock := types.SimpleNamespace(monotonic=lambda: 0))
    service = server.Service("task", {})
    listener, port = server.listen("localhost:0", service.answer)
    listener.start()
    service.answer(wire.encode([[], "keep", np.zeros(3)]), "", "a caller that is then killed")
    task = tasks.task(f"localhost:{port}")
    kept = task.call("keep", np.arange(3))
    clock.monotonic = lambda: 2
    wait_until(lambda: service._last_heard[task._caller] == 2)  # the caller renews its lease by itself
    assert len(service._kept) == 2
    clock.monotonic = lambda: 4
    wait_until(lambda: len(service._kept) == 1)
    assert task.call("receive", kept)[0].tolist() == [0, 1, 2]


def test_containers_keep_variables_apart_and_are_reset_alone():
    target, sessions = tf.distribute.Server.create_local_server().target, []
    for container, value in ("a", 1), ("b", 2), ("", 3):
        with tf.Graph().as_default(), v1.container(container):
            weight = v1.Variable(value, name="weight")
            v1.Session(target).run(weight.initializer)
            sessions.append((weight, v1.is_variable_initialized(weight)))
    assert [v1.Session(target, weight.graph).run(weight) for weight, _ in sessions] == [1, 2, 3]
    for containers, expected in (["a"], [False, True, True]), (None, [False, True, False]):
        v1.Session.reset(target, containers)
        assert [v1.Session(target, known.graph).run(known) for _, known in sessions] == expected


def test_rpc_methods():
    rpc, total, (address,) = tf.distribute.experimental.rpc, tf.Variable(1.0), free_addresses(1)
    served = rpc.Server.create("grpc", address)
    served.register("add", tf.function(lambda x: {"total": total.assign_add(x)}, [tf.TensorSpec([])]))
    served.start()
    client = rpc.Client.create("grpc", address)
    assert client.add_blocking(2)["total"] == 3 and client.add(1).is_ok()
    assert client.call("add", [1.0], tf.TensorSpec([])).get_value() == 5
    assert client.call("add", ["text"]).get_error()[0] == tf.errors.INVALID_ARGUMENT
    assert client.call("other").get_error()[0] == tf.errors.UNIMPLEMENTED
    with pytest.raises(NotImplementedError):
        tasks.task(address).call("keep", 1)


PREEMPTED = """
    import json, os, signal, sys
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        total = tf.Variable(0, aggregation=tf.VariableAggregation.SUM)
        checkpoint = tf.train.Checkpoint(total=total)
        handler = tf.distribute.experimental.PreemptionCheckpointHandler(strategy.cluster_resolver, checkpoint, "saved")
    first = handler.total_run_calls
    for step in range(first, 6):
        if step == 3 and sys.argv[1:]:
            os.kill(os.getpid(), signal.SIGTERM)
        handler.run(strategy.run, lambda: total.assign_add(step))
    print(json.dumps([first, int(total)]))
"""


def test_workers_save_at_one_step_when_one_is_preempted(tmp_path):
    pytest.importorskip("mpi4py")
    with Job(tmp_path, PREEMPTED, {"worker": free_addresses(2)}) as job:
        assert [worker.wait(200) for worker in (job.start(0), job.start(1, "warned"))] == [42, 42]
        assert list(map(printed, [job.start(0), job.start(1)])) == [[3, 30]] * 2
