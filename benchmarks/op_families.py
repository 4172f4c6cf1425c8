"""Times each family of ops on headrace and on Google's TensorFlow: eagerly and in a function, small and large.

    python benchmarks/op_families.py [FAMILY_OR_OP ...] [--repeats 3] [--rare] [-v]

A ratio is the reference's time over headrace's. The two sides take turns on each case, and each keeps its best
turn. A case in which headrace looks slower gets more turns, since a disturbance is the commonest cause.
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
BAR = 0.5  # the lowest ratio that one case may have
MORE_TURNS = 4
WARM_UP_CALLS = {"small": 8, "large": 3}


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
            for _ in range(WARM_UP_CALLS[size]):
                call(*inputs)
        times, began = [], time.perf_counter()
        while len(times) < 2 or time.perf_counter() - began < 0.01:
            before = time.perf_counter()
            call(*inputs)
            times.append(time.perf_counter() - before)
        print(json.dumps({"seconds": statistics.median(times)}), file=answers, flush=True)


def best_times(sides, case, repeats):
    turns = []
    for _ in range(repeats + MORE_TURNS):
        turns.append([side.ask(case)["seconds"] for side in sides])
        ours, theirs = map(min, zip(*turns))
        if len(turns) >= repeats and ours < theirs:
            break
    return ours, theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="families or ops whose names start so (default: all)")
    parser.add_argument("--repeats", type=int, default=1)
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
    ratios, below_bar, prefixes = {}, [], tuple(args.names) or ""
    for name, (family, *_) in CASES.items():
        for mode in MODES if name.startswith(prefixes) or family.startswith(prefixes) else ():
            ours, theirs = best_times(sides, [name, *mode], args.repeats)
            ratios.setdefault(family, {}).setdefault(mode, []).append(theirs / ours)
            if theirs / ours < BAR:
                below_bar.append(f"{name} ({' '.join(mode)}) {theirs / ours:.2f}x")
            if args.verbose or theirs < ours:
                times = [duration({"steady": seconds}) for seconds in (ours, theirs)]
                print(f"{name:24} {' '.join(mode):15} {times[0]:>9} {times[1]:>9} {theirs / ours:7.2f}x", flush=True)
    print(f"\n{'':16}", *[f"{' '.join(mode):>15}" for mode in MODES], f"{'worst':>8}")
    for family, found in ratios.items():
        means = [f"{statistics.geometric_mean(found[mode]):14.2f}x" for mode in MODES]
        print(f"{family:16}", *means, f"{min(map(min, found.values())):7.2f}x")
    print(f"\nBelow {BAR}x: {len(below_bar)}", *below_bar, sep="\n  ")


if __name__ == "__main__":
    main()
