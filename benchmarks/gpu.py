"""Times headrace on a GPU beside Keras on JAX, which is XLA, on the training and inference workloads of run.py.

    python benchmarks/gpu.py --jax PYTHON [NAME ...] [--repeats 5] [--held-out | --large]

PYTHON is an interpreter with headrace and a JAX that uses the card. The two sides take turns, as in run.py.
"""

import argparse
import statistics
import sys
import tempfile

from run import HERE, PEERS, Side, chosen_workloads, duration


def measure(name, args, cache):
    shared = {"HEADRACE_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    sides = [
        Side(sys.executable, [HERE / "worker.py", name, "default"], HEADRACE_GPU="1", **shared),
        Side(args.jax, [HERE / "worker.py", name, "jax"], HEADRACE_GPU="0", KERAS_BACKEND="jax", **shared),
    ]
    for side in sides * args.repeats:
        side.take_turn()
    return [side.finish() | {"device": side.first["device"]} for side in sides]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads or groups whose names start so (default: all)")
    parser.add_argument("--jax", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--large", action="store_const", const=None, dest="held_out", help="two large training steps")
    args, ratios = parser.parse_args(), {"steady": [], "first": []}
    for workload in chosen_workloads(args):
        if workload["group"] in PEERS:
            with tempfile.TemporaryDirectory() as cache:
                ours, theirs = measure(workload["name"], args, cache)
            print(f"{workload['name']:26} on {ours['device'][-5:]} and {theirs['device']}", end="")
            for key, found in ratios.items():
                found.append(theirs[key] / ours[key])
                print(f" | {key} {duration(ours, key):>9} {duration(theirs, key):>9} {found[-1]:5.2f}x", end="")
            print(flush=True)
    print("geometric means:", *[f"{key} {statistics.geometric_mean(found):.2f}x" for key, found in ratios.items()])


if __name__ == "__main__":
    main()
