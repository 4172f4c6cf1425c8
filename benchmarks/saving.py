"""Times checkpoints, SavedModels and sessions on headrace and on Google's TensorFlow.

    python benchmarks/saving.py [checkpoint] [one_tensor] [model] [session]

Each figure is the best of a few runs. Both sides load the same SavedModel, which the reference writes.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "conformance"))
import common

GIGABYTE = 1 << 30


def best(action, repeats=3):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def megabytes(field):
    return next(int(line.split()[1]) for line in Path("/proc/self/status").open() if line.startswith(field)) / 1024


def checkpoint(tf, count=64):
    saved = tf.train.Checkpoint(v=[tf.Variable(tf.fill([GIGABYTE // 4 // count], n + 0.5)) for n in range(count)])
    figures = {}
    for name, action in ("save", lambda: saved.write("large")), ("restore", lambda: saved.read("large")):
        Path("/proc/self/clear_refs").write_text("5")  # which forgets the peak so far
        before = megabytes("VmRSS")
        figures[f"{name}, s"] = best(action)
        figures[f"{name}, extra MB"] = megabytes("VmHWM") - before
    return figures


def one_tensor(tf):
    return checkpoint(tf, 1)


def model(tf):
    live, images = tf.keras.applications.MobileNetV2(weights=None), tf.constant(np.ones((8, 224, 224, 3), "float32"))
    if not Path("model").exists():
        live.export("model", verbose=False)
    figures = {"load, s": best(lambda: tf.saved_model.load("model"), 2)}
    served = (loaded := tf.saved_model.load("model")).serve
    figures["first call, s"] = best(lambda: loaded.serve(images), 1)
    (traced := tf.function(live))(images)
    return figures | {
        "call, ms": best(lambda: served(images), 8) * 1e3,
        "live, ms": best(lambda: traced(images), 8) * 1e3,
    }


def session(tf, calls=2000):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as runner:
        x, w = v1.placeholder(tf.float32, [None, 8]), tf.Variable(tf.ones([8, 4]))
        y, feeds = tf.nn.softmax(tf.matmul(x, w) + 1), {x: np.ones((2, 8), "float32")}
        train = v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y * y))
        runner.run(w.initializer)
        return {
            f"{name}, µs": best(lambda fetches=fetches: [runner.run(fetches, feeds) for _ in range(calls)])
            / calls
            * 1e6
            for name, fetches in (("run", y), ("training step", [train, y]))
        }


CASES = {case.__name__: case for case in (checkpoint, one_tensor, model, session)}


def main(names):
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for python in common.reference_python(), sys.executable:
            done = common.run(python, Path(__file__).resolve(), "--work", *names, timeout=600, cwd=folder)
            if done.returncode:
                sys.exit(common.last_line(done))
            results.append(json.loads(done.stdout.splitlines()[-1]))
    print(f"{'':32}{'reference':>10}{'headrace':>10}{'ratio':>8}")
    for name, theirs in results[0].items():
        ours = results[1][name]
        print(f"{name:32}{theirs:10.2f}{ours:10.2f}" + ("" if "MB" in name else f"{theirs / ours:8.1f}"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        import tensorflow

        found = {name: CASES[name](tensorflow) for name in sys.argv[2:]}
        print(json.dumps({f"{name}: {what}": x for name, figures in found.items() for what, x in figures.items()}))
    else:
        main(sys.argv[1:] or list(CASES))
