"""Times plain TensorFlow programs on headrace and on Google's TensorFlow, and checks that they agree.

    python benchmarks/run.py [NAME_OR_GROUP ...] [--repeats 5] [--held-out] [--avx2] [--peers PYTHON] [--json FILE]

Each side of a workload is a process of its own. They take turns, so that drift in the machine's
speed falls on all alike. A ratio is the faster of the reference's two modes over headrace.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "conformance"))
import common  # noqa: E402

PEERS = {"inference": ("jax", "onnx", "openvino"), "training": ("jax",)}


class Side:
    """A worker process that answers in lines of JSON."""

    def __init__(self, python, arguments, **environment):
        command = [*common.offline(), python, *arguments]
        quiet = {"TF_CPP_MIN_LOG_LEVEL": "3"}
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            env=os.environ | quiet | environment,
        )
        self.first = self._answer()
        self.times = []

    def _answer(self):
        line = self.process.stdout.readline()
        if not line:
            self.log.seek(0)
            raise RuntimeError(self.log.read()[-2000:])
        return json.loads(line)

    def ask(self, question):
        print(json.dumps(question), file=self.process.stdin, flush=True)
        return self._answer()

    def take_turn(self):
        self.last = self.ask("a turn")
        self.times.append(self.last["seconds"])

    def finish(self):
        self.process.communicate()
        return {
            "steady": statistics.median(self.times),
            "first": self.first["seconds"],
            "megabytes": self.last["megabytes"],
        }


def agrees(got, want):
    return len(got) == len(want) and all(
        np.allclose(a, b, rtol=0, atol=2e-3 * np.abs(b).max() + 1e-6) for a, b in zip(got, want)
    )


def measure(workload, args, cache):
    def start(python, mode, **environment):
        environment |= {"HEADRACE_CACHE_DIR": cache, "KERAS_BACKEND": "jax" if mode == "jax" else "tensorflow"}
        return Side(python, [HERE / "worker.py", workload["name"], mode], **environment)

    sides = {"headrace": start(sys.executable, "default")}
    warm = start(sys.executable, "default")
    warm.process.communicate()
    if args.avx2:
        sides["avx2"] = start(sys.executable, "default", HEADRACE_VECTOR_BITS="256")
    for mode in ("default", "xla") if workload["has_xla"] else ("default",):
        sides[mode] = start(common.reference_python(), mode)
    for mode in PEERS.get(workload["group"], ()) if args.peers else ():
        try:
            sides[mode] = start(args.peers, mode)
        except RuntimeError as error:
            print(f"{mode} cannot run {workload['name']}: {str(error).strip().splitlines()[-1][:150]}", file=sys.stderr)
    for _ in range(args.repeats):
        for side in sides.values():
            side.take_turn()
    row = {mode: side.finish() for mode, side in sides.items()}
    ours, default = row["headrace"], row["default"]
    ours["warm"] = warm.first["seconds"]
    best = min(row[mode]["steady"] for mode in ("default", "xla") if mode in row)
    ratios = {
        "steady": best / ours["steady"],
        "first": default["first"] / ours["first"],
        "warm": default["first"] / ours["warm"],
        "memory": default["megabytes"] / ours["megabytes"],
    }
    return (
        workload
        | row
        | {"ratios": ratios, "agrees": agrees(sides["headrace"].first["result"], sides["default"].first["result"])}
    )


def duration(side, key="steady"):
    if side is None:
        return "-"
    scale, unit = next((scale, unit) for scale, unit in ((1, "s"), (1e-3, "ms"), (0, "µs")) if side[key] >= scale)
    return f"{side[key] / (scale or 1e-6):.3g} {unit}"


def geometric_mean(rows, key):
    return statistics.geometric_mean(row["ratios"][key] for row in rows)


def chosen_workloads(args):
    listed = json.loads(subprocess.run([sys.executable, HERE / "worker.py"], capture_output=True, check=True).stdout)
    prefixes = tuple(args.names) or ""
    return [
        w
        for w in listed
        if w["held_out"] == args.held_out and (w["name"].startswith(prefixes) or w["group"].startswith(prefixes))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads or groups whose names start so (default: all)")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--held-out", action="store_true", help="the set that is only measured, never tuned for")
    parser.add_argument("--avx2", action="store_true", help="also time headrace limited to AVX2")
    parser.add_argument(
        "--peers", metavar="PYTHON", help="an interpreter with tensorflow, jax, onnxruntime, openvino, tf2onnx"
    )
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    args = parser.parse_args()
    line = "{:26} {:>9} {:>9} {:>9} {:>7} | {:>9} {:>9} {:>9} | {:>6} {:>6} {}"
    print(line.format("", "headrace", "default", "XLA", "ratio", "first", "warm", "default", "MB", "default", ""))
    rows = []
    for workload in chosen_workloads(args):
        with tempfile.TemporaryDirectory() as cache:
            rows.append(row := measure(workload, args, cache))
        ours, default = row["headrace"], row["default"]
        steady = [*map(duration, (ours, default, row.get("xla"))), f"{row['ratios']['steady']:.2f}x"]
        others = [
            duration(ours, "first"),
            duration(ours, "warm"),
            duration(default, "first"),
            round(ours["megabytes"]),
            round(default["megabytes"]),
        ]
        notes = [f"{mode} {duration(row[mode])}" for mode in ("avx2", *PEERS["inference"]) if mode in row]
        notes += [] if row["agrees"] else ["RESULTS DIFFER"]
        print(line.format(row["name"], *steady, *others, ", ".join(notes)), flush=True)
    groups = {row["group"]: [other for other in rows if other["group"] == row["group"]] for row in rows}
    print("\nGeometric means of the ratios")
    for name, members in (groups | {"all workloads": rows}).items():
        print(f"{name:26}", *[f"{key} {geometric_mean(members, key):6.2f}x  " for key in rows[0]["ratios"]])
    overall = statistics.geometric_mean(geometric_mean(members, "steady") for members in groups.values())
    print(f"{'all groups':26} steady {overall:6.2f}x")
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return 0 if all(row["agrees"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
