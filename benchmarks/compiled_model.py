"""Times a model that `headrace compile` made, called from C, beside the same model under the JIT.

python benchmarks/compiled_model.py [APPLICATION] [FLAG_OF_COMPILE ...]
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from headrace.runtime.threads import thread_count

CALLER = """
#include "net.h"
static net_threads threads;
static char workspace[NET_WORKSPACE_BYTES];
int start(int count) { return net_threads_start(&threads, count); }
int run(const float *x, float *y) { return net_run(x, y, workspace, &threads); }
"""


def seconds(call):
    call()
    began = time.perf_counter()
    for _ in range(20):
        call()
    return (time.perf_counter() - began) / 20


def main(application="MobileNet", *flags):
    model = getattr(tf.keras.applications, application)(
        weights=None, input_shape=(224, 224, 3), classifier_activation=None
    )
    x = np.random.default_rng(0).standard_normal((1, 224, 224, 3), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "net.keras"))
        Path(folder, "caller.c").write_text(CALLER)
        subprocess.run([sys.executable, "-m", "headrace", "compile", "net.keras", *flags], cwd=folder, check=True)
        subprocess.run("cc -O2 -shared -fPIC caller.c net.o -lm -o net.so".split(), cwd=folder, check=True)
        sections = subprocess.check_output(["size", "-A", "net.o"], cwd=folder, text=True)
        library = ctypes.CDLL(str(Path(folder, "net.so")))
    library.start(thread_count())
    y, tensor, traced = np.empty((1, 1000), np.float32), tf.constant(x), tf.function(model)
    sides = {"compiled": lambda: library.run(x.ctypes, y.ctypes), "JIT": lambda: traced(tensor)}
    turns = [[seconds(call) for call in sides.values()] for _ in range(9)]
    np.testing.assert_allclose(y, traced(tensor), atol=1e-4 * np.abs(y).max())
    print("code", next(line.split()[1] for line in sections.splitlines() if line.startswith(".text")), "bytes")
    for name, times in zip(sides, zip(*turns)):
        print(f"{name} {1e3 * statistics.median(times):.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
