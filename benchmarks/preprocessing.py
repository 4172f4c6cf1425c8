"""Times everyday preprocessing on headrace and on Google's TensorFlow, and checks that they agree.

    python benchmarks/preprocessing.py [NAME ...]

Times are milliseconds for one pass, by the clock: the first, and the best of those that follow. The sides take turns.
"""

import contextlib
import json
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from run import Side, common

PASSES = 3


def digest(results):
    """Two sums that depend on every value and on its place."""
    import tensorflow as tf

    sums = np.zeros(2)
    for x in map(np.ravel, tf.nest.flatten(results, expand_composites=True)):
        x = np.array([zlib.crc32(tf.compat.as_bytes(text)) for text in x]) if x.dtype.kind in "OSU" else x
        x = np.abs(x.astype(np.float64))
        sums += x.sum(), x @ (np.arange(len(x)) % 7)
    return sums.tolist()


def one_pass(work):
    began = np.array([time.perf_counter(), time.process_time()])
    results = work() if callable(work) else list(work)
    return {"times": (([time.perf_counter(), time.process_time()] - began) * 1e3).tolist(), "sums": digest(results)}


def serve():
    """Answers each line, which names a case, with the times and the sums of one pass; and null with the names."""
    from preprocessing_cases import CASES

    answers, sys.stdout, current = sys.stdout, sys.stderr, None
    print("null", file=answers, flush=True)
    for name in map(json.loads, sys.stdin):
        if name and name != current:
            current, work = name, CASES[name]()
        print(json.dumps(one_pass(work) if name else {"names": list(CASES)}), file=answers, flush=True)


def main(names):
    command = [Path(__file__).resolve(), "--serve"]
    sides = [Side(python, command) for python in (sys.executable, common.reference_python())]
    print(f"{'':22}{'headrace':>10}{'reference':>10}{'ratio':>8}{'by CPU':>8}{'first':>8}")
    for name in names or sides[0].ask(None)["names"]:
        ours, theirs = zip(*[[side.ask(name) for side in sides] for _ in range(1 + PASSES)])
        best, their_best = (np.min([turn["times"] for turn in turns[1:]], 0) for turns in (ours, theirs))
        ratios = [*their_best / best, theirs[0]["times"][0] / ours[0]["times"][0]]
        note = "" if np.allclose(ours[0]["sums"], theirs[0]["sums"], rtol=1e-4) else "  the results differ"
        print(f"{name:22}{best[0]:10.1f}{their_best[0]:10.1f}{''.join(f'{x:8.1f}' for x in ratios)}{note}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            serve()
    else:
        main(sys.argv[1:])
