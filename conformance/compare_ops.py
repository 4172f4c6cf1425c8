"""Runs every op's samples on Google's TensorFlow and here, eagerly and compiled, and compares.

    python conformance/compare_ops.py [OP ...] [--seeds 2] [-v]

Ops that take handles (variables, lists, control flow, datasets) have no samples; `programs` covers them.
"""

import argparse
import pickle
import re
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
NO_KERNEL = ("NotFoundError", "UnimplementedError")


def outcome(call):
    """The outputs as arrays, or the name of the exception's class."""
    try:
        result = call()
    except Exception as error:
        unsupported = re.search(
            "Could not find device|not in the list of allowed values|do not yet support", str(error)
        )
        return NO_KERNEL[0] if unsupported else type(error).__name__
    return [np.asarray(x.numpy() if getattr(x, "dtype", None) == "bfloat16" else x) for x in tf.nest.flatten(result)]


def run_as_reference(path):
    def run(op_name, arguments):
        tensors = tf.nest.map_structure(
            lambda x: tf.constant(x) if isinstance(x, np.ndarray | np.generic) else x, arguments
        )
        return outcome(lambda: getattr(tf.raw_ops, op_name)(**tensors))

    path.write_bytes(pickle.dumps([run(*case) for case in pickle.loads(path.read_bytes())]))


def difference(op_name, arguments, want):
    from op_checks import compiled, split_arguments
    from samples import assert_close

    tensors, call = split_arguments(op_name, arguments)
    got = outcome(lambda: call(*tensors))
    if isinstance(got, str) or isinstance(want, str):
        names = [found if isinstance(found, str) else "a result" for found in (got, want)]
        return None if names[0] == names[1] else "{}, expected {}".format(*names)
    for mode, outputs in ("eager", got), ("compiled", compiled(call, *tensors)):
        try:
            for found, expected in zip(outputs, want, strict=True):
                assert_close(found, expected)
        except AssertionError as error:
            return f"{mode}: {' '.join(str(error).split())[:300]}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ops", nargs="*", help="ops whose names start so (default: all)")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("-v", "--verbose", action="store_true", help="every difference, with its arguments")
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.reference:
        return run_as_reference(args.reference)
    from samples import SAMPLERS, Departs, cases

    from headrace.core.registry import OPS

    names = [name for name in dir(tf.raw_ops) if name in SAMPLERS and name.startswith(tuple(args.ops) or "")]
    found = [(name, *case) for name in names for seed in range(args.seeds) for case in cases(OPS[name], seed)]
    compared = [case for case in found if not isinstance(case[2], Departs)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases")
        path.write_bytes(pickle.dumps([(name, dict(arguments)) for name, _, arguments in compared]))
        done = common.run(common.reference_python(), Path(__file__).resolve(), "--reference", path, timeout=3000)
        if done.returncode:
            sys.exit(f"the reference failed: {common.last_line(done)}")
        expected = pickle.loads(path.read_bytes())
    faults, answered = {}, set()
    for (name, dtype, arguments), want in zip(compared, expected):
        if not (isinstance(want, str) and want in NO_KERNEL):
            answered.add(name)
            if fault := difference(name, arguments, want):
                if args.verbose or name not in faults:
                    print(f"FAIL {name} {dtype}: {fault}", arguments if args.verbose else "", flush=True)
                faults[name] = faults.get(name, 0) + 1
    skipped = sum(isinstance(want, str) and want in NO_KERNEL for want in expected)
    print(f"{len(compared) - skipped - sum(faults.values())} of {len(compared) - skipped} cases agree", end="; ")
    print(f"{skipped} more have no kernel in the reference, and {len(found) - len(compared)} depart from it on purpose")
    print(f"{len(answered - faults.keys())} of {len(answered)} ops agree; the reference ran none of:", end=" ")
    print(*sorted(set(names) - answered))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
