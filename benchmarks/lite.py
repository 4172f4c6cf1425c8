"""Times TFLite's converter and interpreter on headrace and on Google's TensorFlow (XNNPACK), for Keras applications.

    python benchmarks/lite.py [MobileNetV2 ...] [--threads 1 2]

Both interpreters run the files that the reference wrote, in turns. A ratio is the reference's time over headrace's.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from run import Side, common

MODES = "float32", "int8"
TURNS, CALLS = 7, 20


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def serve():
    """Answers each line of requests with the seconds that it took."""
    sys.path.insert(0, str(Path(common.__file__).parent))
    import keras
    import tensorflow as tf
    from lite import converted

    images, models, interpreters = np.random.default_rng(0).random((20, 1, 224, 224, 3), np.float32), {}, {}

    def convert(name, mode, path):
        if name not in models:
            models[name] = getattr(keras.applications, name)(weights=None, input_shape=images.shape[2:])
        return timed(lambda: Path(path).write_bytes(converted(models[name], mode, images)))

    def invoke(path, threads):
        if (path, threads) not in interpreters:
            interpreter = interpreters[path, threads] = tf.lite.Interpreter(path, num_threads=threads)
            interpreter.allocate_tensors()
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], images[0])
        return statistics.median(timed(interpreters[path, threads].invoke) for _ in range(CALLS))

    print("{}", flush=True)
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        print({"convert": convert, "invoke": invoke}[action](*arguments), flush=True)


def report(title, ours, theirs, unit, scale):
    print(f"{title:38} {ours * scale:8.2f} {unit:2} {theirs * scale:8.2f} {unit:2} {theirs / ours:6.2f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["MobileNet", "MobileNetV2"])
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, len(os.sched_getaffinity(0))}))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"HEADRACE_CACHE_DIR": folder, "TF_NUM_INTRAOP_THREADS": str(max(args.threads))}
        sides = [
            Side(python, [__file__, "serve"], **settings) for python in (sys.executable, common.reference_python())
        ]
        print(f"{'':38} {'headrace':>11} {'reference':>11}")
        for name, mode in ((name, mode) for name in args.models for mode in MODES):
            path = f"{folder}/{name}-{mode}.tflite"
            report(f"{name} {mode}, convert", *[side.ask(["convert", name, mode, path]) for side in sides], "s", 1)
            for threads in args.threads:
                turns = [[side.ask(["invoke", path, threads]) for side in sides] for _ in range(TURNS)]
                report(f"{name} {mode}, invoke, {threads} threads", *map(min, zip(*turns)), "ms", 1e3)
        for side in sides:
            side.process.communicate()


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
