"""One side of one workload: `worker.py NAME MODE`. Without arguments, it lists the workloads.

It answers with one line of JSON after the first call, and again after timing a turn for each line that it reads.
"""

import itertools
import json
import os
import resource
import sys
import time

import numpy as np
import peers
import tensorflow as tf
from workloads import WORKLOADS

TURN_SECONDS = 0.2


def sample(result):
    """A few elements from all over each array of a result."""
    arrays = [np.asarray(x, np.float64).ravel() for x in tf.nest.flatten(result)]
    return [array[:: max(1, array.size // 50)].tolist() for array in arrays]


def main():
    if len(sys.argv) == 1:
        return print(
            json.dumps(
                [{key: value for key, value in workload.items() if key != "build"} for workload in WORKLOADS.values()]
            )
        )
    answers, sys.stdout = sys.stdout, sys.stderr
    workload, mode = WORKLOADS[sys.argv[1]], sys.argv[2]
    if mode in ("default", "xla"):
        call, inputs = workload["build"](jit=mode == "xla")
    else:
        call, inputs = peers.BUILDERS[workload["group"]][mode](*workload["build"].args)
    wait = tf.test.experimental.sync_devices if os.environ.get("HEADRACE_GPU") == "1" else lambda: None
    stream = itertools.cycle(inputs) if isinstance(inputs, list) else inputs
    arguments, began = next(stream), time.perf_counter()
    result = call(*arguments)
    wait()
    first = {"seconds": time.perf_counter() - began, "result": sample(result)}
    print(json.dumps(first | {"device": str(getattr(result, "device", ""))}), file=answers, flush=True)
    for _ in sys.stdin:
        if isinstance(inputs, list):  # the other sides have had the caches and the threads have gone to sleep
            call(*next(stream))
        calls, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < TURN_SECONDS:
            for arguments in itertools.islice(stream, max(1, calls // 4)):
                call(*arguments)
                calls += 1
            wait()
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"seconds": elapsed / calls, "megabytes": megabytes}), file=answers, flush=True)


if __name__ == "__main__":
    main()
