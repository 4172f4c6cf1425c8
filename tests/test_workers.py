"""MultiWorkerMirroredStrategy, with real processes. Answers are worked by hand, or come from one process alone."""

import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf
from clusters import SILENCE, Job, Network, failure, printed

from headrace.distribute.cluster import free_addresses, split_address
from headrace.distribute.joining import process_mapping

pytest.importorskip("mpi4py")

COLLECTIVES = """
    import json
    import numpy as np
    import tensorflow as tf

    options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=1000)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    rank, found = strategy.cluster_resolver.task_id, {}
    with strategy.scope():
        weights = [tf.Variable(tf.fill([20, 20], rank + 1.0) / 20) for _ in range(4)]
        on_read = tf.VariableSynchronization.ON_READ
        seen = tf.Variable(0, synchronization=on_read, aggregation=tf.VariableAggregation.SUM)

    def step():
        seen.assign_add(rank + 1)
        with tf.GradientTape() as tape:
            y = tf.fill([1, 20], rank + 1.0)
            for w in weights:
                y = y @ w
        return tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(y, weights))

    traced = tf.function(lambda: strategy.run(step)).get_concrete_function()
    found["gradients"] = [np.unique(np.round(g, 4)).tolist() for g in traced()]
    order = [op.type for op in traced.graph.get_operations()]
    found["overlaps"] = "MatMul" in order[order.index("WorkersSumStart") :]
    many = [tf.ones([300])] * 9
    found["many"] = float(tf.reduce_sum(tf.distribute.MultiWorkerMirroredStrategy().reduce("SUM", many, None)))
    found["seen"] = int(seen)
    for dtype in ("float16", "bfloat16", "int64", "complex64"):
        sums = [strategy.reduce("SUM", tf.cast([rank + 1] * n, dtype), None) for n in (2, 500)]
        found[dtype] = [abs(complex(total[-1])) for total in sums]
    found["mean"] = float(strategy.reduce("MEAN", tf.range(rank + 1.0), 0))
    gathered = [strategy.gather(tf.fill([2, n * (rank + 1)], rank), 1) for n in (1, 99)]
    found["gathered"] = [x.numpy().sum(1).tolist() for x in gathered]
    found["text"] = [x.decode() for x in strategy.gather(tf.constant(["ab"[rank]] * (2 - rank)), 0).numpy()]
    slices = tf.IndexedSlices(tf.ones([rank + 1]), tf.range(rank + 1), tf.constant([3]))
    found["slices"] = tf.convert_to_tensor(strategy.reduce("SUM", slices, None)).numpy().tolist()
    try:
        strategy.reduce("SUM", tf.zeros([rank + 1]), None)
    except tf.errors.InvalidArgumentError as error:
        found["mismatch"] = f"/task:{1 - rank}" in str(error)

    def pieces(data, policy="AUTO"):
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy[policy]
        data = strategy.experimental_distribute_dataset(data.with_options(options))
        return [x.values[0].numpy().tolist() for x in data]

    def numbers(lines):
        return lines.map(lambda line: tf.strings.to_number(line, tf.int32)).batch(2)

    files, by_name = numbers(tf.data.TextLineDataset(["0.txt", "1.txt"])), tf.data.Dataset.list_files("?.txt")
    found["inputs"] = [
        pieces(tf.data.Dataset.range(5).batch(4)),
        pieces(files),
        pieces(numbers(by_name.interleave(tf.data.TextLineDataset))),
        pieces(files, "DATA"),
        pieces(tf.data.Dataset.range(2).batch(2), "OFF"),
    ]
    with open(f"found{rank}.json", "w") as file:
        json.dump(found, file)
"""


def check_collectives(folder, command):
    (folder / "0.txt").write_text("1\n2\n3\n")
    (folder / "1.txt").write_text("7\n")
    (folder / "job.py").write_text(textwrap.dedent(COLLECTIVES))
    done = subprocess.run([*command, "job.py"], cwd=folder, capture_output=True, text=True, timeout=250)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((folder / f"found{rank}.json").read_text()) for rank in range(2))
    assert first.pop("inputs") == [[[0, 1], [4]], [[1], [2], [3], []], [[1], [2], [3], []], [[1], [3]], [[0], [1]]]
    assert second.pop("inputs") == [[[2, 3], []], [[7], [], [], []], [[7], [], [], []], [[2], [7]], [[0], [1]]]
    sums = dict.fromkeys(("float16", "bfloat16", "int64", "complex64"), [3, 3])  # noqa: RUF024
    assert first == second
    assert first == sums | {
        "gradients": [[3.0]] * 4,
        "overlaps": True,
        "seen": 3,
        "many": 5400,
        "mean": pytest.approx(1 / 3),
        "gathered": [[2, 2], [198, 198]],
        "text": ["a", "a", "b"],
        "slices": [2, 1, 0],
        "mismatch": True,
    }


def test_collectives_and_inputs_under_headrace_run(tmp_path):
    check_collectives(tmp_path, [sys.executable, "-m", "headrace", "run", "--workers", "2"])


def test_collectives_and_inputs_under_mpiexec(tmp_path):
    mpiexec = shutil.which("mpiexec.hydra", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if mpiexec is None:
        pytest.skip("needs MPICH's mpiexec")
    with Network(1) as network:  # mpiexec itself listens on every address
        check_collectives(tmp_path, [*network.on(0), mpiexec, "-n", "2", sys.executable])


TRAINING = """
    import json, os, pathlib, sys, time
    import numpy as np
    import tensorflow as tf

    def train(strategy, callbacks=()):
        x = np.random.default_rng(0).standard_normal((24, 4, 4, 1)).astype("float32")
        tf.keras.utils.set_random_seed(strategy.cluster_resolver.task_id if strategy.cluster_resolver else 0)
        with strategy.scope():
            layers = tf.keras.layers
            stack = [layers.Conv2D(3, 2, activation="tanh"), layers.Flatten(), layers.Dense(1)]
            model = tf.keras.Sequential([tf.keras.Input((4, 4, 1)), *stack])
            model.compile(tf.keras.optimizers.Adam(0.01), "mse")
        model.fit(x, x.sum((1, 2)), batch_size=8, epochs=3, shuffle=False, verbose=0, callbacks=list(callbacks))
        return [w.tolist() for w in [*model.get_weights(), model.predict(x[:7], batch_size=4, verbose=0)]]

    class Pause(tf.keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch
            pathlib.Path(f"{sys.argv[1]}-epoch{epoch}").touch()

        def on_train_batch_end(self, batch, logs=None):
            if sys.argv[1] == "doomed" and self.epoch == 1:
                pathlib.Path("paused").touch()
                time.sleep(300)

    if __name__ == "__main__":
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        backup = tf.keras.callbacks.BackupAndRestore(f"backup{strategy.cluster_resolver.task_id}")
        print(json.dumps(train(strategy, [backup, Pause()])))
"""


def test_a_job_that_is_killed_and_started_again_ends_with_the_weights_of_one_process(tmp_path):
    with Network(2) as network, Job(tmp_path, TRAINING, {"worker": [f"{x}:2222" for x in network.hosts]}) as job:
        survivor, doomed = (job.start(n, role, prefix=network.on(n)) for n, role in enumerate(["survivor", "doomed"]))
        job.wait_for("paused", survivor, doomed)
        assert [network.listening_hosts(n) for n in range(2)] == [{host} for host in network.hosts]
        doomed.kill()
        problem = failure(survivor)
        assert "UnavailableError" in problem and "/job:worker/replica:0/task:1 (10.77.0.2:2222) has stopped" in problem
        results = list(map(printed, [job.start(n, "again", prefix=network.on(n)) for n in range(2)]))
    assert results[0] == results[1] and not (tmp_path / "again-epoch0").exists()
    for found, alone in zip(results[0], runpy.run_path(job.script)["train"](tf.distribute.get_strategy()), strict=True):
        np.testing.assert_allclose(found, alone, atol=2e-5)


ENDLESS = """
    import pathlib, sys
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    while True:
        strategy.reduce("SUM", tf.ones([50_000]), None)
        pathlib.Path("running").touch()
        if sys.argv[1:]:
            break
"""


@pytest.mark.parametrize("fault", ["unplugged", "separated"])
def test_a_split_network_stops_every_worker(tmp_path, fault):
    with Network(3) as network:
        cluster = {"chief": [f"{network.hosts[0]}:2222"], "worker": [f"{x}:2222" for x in network.hosts[1:]]}
        with Job(tmp_path, ENDLESS, cluster, HEADRACE_WORKER_TIMEOUT=SILENCE) as job:
            tasks = [job.start(0, job="chief", prefix=network.on(0))]
            tasks += [job.start(n, prefix=network.on(n + 1)) for n in range(2)]
            job.wait_for("running", *tasks)
            network.unplug(2) if fault == "unplugged" else network.separate(1, 2)
            problems = list(map(failure, tasks))
    assert all("UnavailableError" in problem for problem in problems)
    if fault == "unplugged":
        lost = ["worker/replica:0/task:1 (10.77.0.3:2222)"] * 2 + ["chief/replica:0/task:0 (10.77.0.1:2222)"]
        assert all(
            f"{name} has not been heard from for {SILENCE} s" in problem for name, problem in zip(lost, problems)
        )
    else:
        assert all("exchanged nothing" in problem for problem in problems)


@pytest.mark.parametrize("fault", ["frozen", "ended", "chief killed"])
def test_a_lost_local_worker_is_named(tmp_path, fault):
    with Job(tmp_path, ENDLESS, {"worker": free_addresses(2)}, HEADRACE_WORKER_TIMEOUT=SILENCE) as job:
        workers = [job.start(0), job.start(1, *["once"] * (fault == "ended"))]
        job.wait_for("running", *workers)
        lost = int(fault != "chief killed")
        if fault != "ended":
            workers[lost].send_signal(signal.SIGSTOP if fault == "frozen" else signal.SIGKILL)
        problem = failure(workers[1 - lost])
    assert "UnavailableError" in problem and f"/task:{lost} (" in problem


def test_a_worker_with_another_token_is_refused_and_the_chief_gives_up(tmp_path):
    with Job(tmp_path, ENDLESS, {"worker": free_addresses(2)}) as job:
        stranger, _ = job.start(1, HEADRACE_CLUSTER_TOKEN="other"), job.start(0)
        assert "UnauthenticatedError" in failure(stranger)
    with Job(tmp_path, ENDLESS, {"worker": free_addresses(2)}) as job:
        chief = job.start(0, HEADRACE_JOIN_TIMEOUT="0.1")
        assert f"/task:1 ({job.cluster['worker'][1]}) did not join" in failure(chief)


def test_headrace_run_ends_with_the_status_of_the_worker_that_fails():
    command = [sys.executable, "-m", "headrace", "run"]
    program = "import json, os; exit(3 * json.loads(os.environ['TF_CONFIG'])['task']['index'])"
    done = subprocess.run([*command, "--workers=2", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "headrace: worker 1 ended with status 3\n")
    assert (
        "takes a number" in subprocess.run([*command, "--workers", "0", "x.py"], capture_output=True, text=True).stderr
    )


def test_the_mapping_of_ranks_to_machines():
    assert process_mapping(list("aabbc")) == "(vector,(0,2,2),(2,1,1))"
    assert process_mapping(list("aba")) == "(vector,(0,2,1),(0,1,1))"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems cannot reserve a port")
def test_a_free_address_is_kept_for_its_server():
    place = split_address(free_addresses(1)[0])
    for _ in range(2):
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(place)
        socket.create_server(place).close()
