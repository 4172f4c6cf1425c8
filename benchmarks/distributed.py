"""Times MultiWorkerMirroredStrategy between two local one-core workers, on headrace and on Google's TensorFlow.

    python benchmarks/distributed.py [--seconds 1] [--skip-reference]

Each figure is a median. A sum is timed through `strategy.reduce`, and through `all_reduce` in a tf.function; the
faster counts, on both sides. Scaling compares two workers with one that has the same batch per worker.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "conformance"))
import common

BATCH_PER_WORKER = 64
PORTS = (23451, 23452)  # in a network namespace of its own
BARS = {"sum of 16 MB": 5, "sum of 4 numbers": 5, "dense step": 2, "convolutional step": 2}
SCALING_BAR = 0.85


def worker(seconds):
    import tensorflow as tf

    strategy, layers = tf.distribute.MultiWorkerMirroredStrategy(), tf.keras.layers

    def per_replica(make):
        return strategy.experimental_distribute_values_from_function(lambda _: make())

    def median_time(work):
        """The workers agree on the number of calls, which a first few estimate."""

        def times(count):
            marks = [time.perf_counter()] + [(work(), time.perf_counter())[1] for _ in range(count)]
            return statistics.median(b - a for a, b in zip(marks, marks[1:]))

        estimate = times(5)
        estimate = float(strategy.reduce("MEAN", per_replica(lambda: tf.constant(estimate)), None))
        return times(max(7, int(seconds / estimate)))

    def all_reduce(x):
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(x))

    def summing(count):
        x = per_replica(lambda: tf.ones([count]))
        traced = tf.function(lambda x: strategy.run(all_reduce, (x,)))
        assert strategy.reduce("SUM", x, None)[-1] == traced(x)[-1] == strategy.num_replicas_in_sync
        return min(median_time(lambda: strategy.reduce("SUM", x, None)), median_time(lambda: traced(x)))

    def training(shape, stack):
        with strategy.scope():
            model = tf.keras.Sequential([tf.keras.Input(shape), *stack(), layers.Dense(10)])
            optimizer = tf.keras.optimizers.Adam()
            optimizer.build(model.trainable_variables)
        x = per_replica(lambda: tf.random.normal([BATCH_PER_WORKER, *shape]))
        y = per_replica(lambda: tf.range(BATCH_PER_WORKER) % 10)

        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.nn.compute_average_loss(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
            optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
            return loss

        traced = tf.function(lambda x, y: strategy.reduce("SUM", strategy.run(step, (x, y)), None))
        return median_time(lambda: float(traced(x, y)))

    def convolutions():
        for width in (32, 64, 128):
            yield from [layers.Conv2D(width, 3, padding="same", activation="relu") for _ in range(2)]
            yield layers.MaxPooling2D()
        yield layers.Flatten()

    found = {"convolutional step": training((32, 32, 3), convolutions)}
    if strategy.num_replicas_in_sync > 1:
        found["dense step"] = training((784,), lambda: [layers.Dense(512, "relu") for _ in range(2)])
        found |= {"sum of 16 MB": summing(4 << 20), "sum of 4 numbers": summing(4)}
    print(json.dumps(found))


def job(python, count, seconds):
    """The first worker's times. Each worker has a core to itself."""
    cores, cluster, workers = sorted(os.sched_getaffinity(0)), [f"localhost:{port}" for port in PORTS[:count]], []
    for index in range(count):
        config = json.dumps({"cluster": {"worker": cluster}, "task": {"type": "worker", "index": index}})
        environment = os.environ | {"TF_CONFIG": config, "TF_CPP_MIN_LOG_LEVEL": "3"}
        command = [
            "taskset",
            "-c",
            str(cores[index % len(cores)]),
            python,
            __file__,
            "--worker",
            "--seconds",
            str(seconds),
        ]
        workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
    try:
        return [json.loads(process.communicate(timeout=300)[0].splitlines()[-1]) for process in workers][0]
    finally:
        for process in workers:
            process.kill()


def report(reference, seconds):
    ours, alone = job(sys.executable, 2, seconds), job(sys.executable, 1, seconds)
    theirs = job(reference, 2, seconds) if reference else None
    for name, bar in BARS.items():
        beside = (
            f"  reference {theirs[name] * 1e3:8.3f} ms  {theirs[name] / ours[name]:6.1f}x (bar {bar}x)"
            if theirs
            else ""
        )
        print(f"{name:20}{ours[name] * 1e3:8.3f} ms{beside}")
    scaling = alone["convolutional step"] / ours["convolutional step"]
    print(f"two workers reach {scaling:.0%} of twice one worker's throughput (bar {SCALING_BAR:.0%})")
    return scaling >= SCALING_BAR and (
        not theirs or all(theirs[name] / ours[name] >= bar for name, bar in BARS.items())
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=1, help="how long each figure is measured")
    parser.add_argument("--skip-reference", action="store_true")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--offline-with", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return worker(args.seconds)
    if args.offline_with is not None:
        return int(not report(args.offline_with, args.seconds))
    reference = "" if args.skip_reference else common.reference_python()
    return subprocess.call([*common.offline(), sys.executable, __file__, *sys.argv[1:], "--offline-with", reference])


if __name__ == "__main__":
    sys.exit(main())
