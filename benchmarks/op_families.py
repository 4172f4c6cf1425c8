"""Times each family of ops on headrace and on Google's TensorFlow: eagerly and in a function, small and large.

    python benchmarks/op_families.py [FAMILY_OR_OP ...] [--repeats 3] [--rare] [-v]

A ratio is the reference's time over headrace's. The two sides take turns on each case.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

from op_cases import CASES, SIZES
from run import Side, common, duration

MODES = [(mode, size) for mode in ("eager", "function") for size in SIZES]


def serve():
    """Answers each line, which names a case, with its time."""
    import tensorflow as tf

    answers, sys.stdout = sys.stdout, sys.stderr
    print("null", file=answers, flush=True)
    current = None
    for line in sys.stdin:
        name, mode, size = json.loads(line)
        if current != line:
            _, function, makers = CASES[name]
            current, inputs = line, [make(SIZES[size]) for make in makers]
            call = tf.function(function) if mode == "function" else function
            for _ in range(4):
                call(*inputs)
        times, began = [], time.perf_counter()
        while len(times) < 2 or time.perf_counter() - began < 0.01:
            before = time.perf_counter()
            call(*inputs)
            times.append(time.perf_counter() - before)
        print(json.dumps({"seconds": statistics.median(times)}), file=answers, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="families or ops whose names start so (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="every case, not only those where headrace is slower"
    )
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--rare", action="store_true", help="also the less common ops")
    args = parser.parse_args()
    if args.rare or args.serve:
        import rare_op_cases  # noqa: F401
    if args.serve:
        return serve()
    sides = [
        Side(python, [Path(__file__).resolve(), "--serve"]) for python in (sys.executable, common.reference_python())
    ]
    ratios, prefixes = {}, tuple(args.names) or ""
    for name, (family, *_) in CASES.items():
        for mode in MODES if name.startswith(prefixes) or family.startswith(prefixes) else ():
            turns = [[side.ask([name, *mode])["seconds"] for side in sides] for _ in range(args.repeats)]
            ours, theirs = map(statistics.median, zip(*turns))
            ratios.setdefault(family, {}).setdefault(mode, []).append(theirs / ours)
            if args.verbose or theirs < ours:
                times = [duration({"steady": seconds}) for seconds in (ours, theirs)]
                print(f"{name:24} {' '.join(mode):15} {times[0]:>9} {times[1]:>9} {theirs / ours:7.2f}x", flush=True)
    print(f"\n{'':16}", *[f"{' '.join(mode):>15}" for mode in MODES], f"{'worst':>8}")
    for family, found in ratios.items():
        means = [f"{statistics.geometric_mean(found[mode]):14.2f}x" for mode in MODES]
        print(f"{family:16}", *means, f"{min(map(min, found.values())):7.2f}x")


if __name__ == "__main__":
    main()
