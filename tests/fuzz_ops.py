"""Calls ops with spoiled samples, under a memory cap, and prints each call that is not answered or refused cleanly.

python tests/fuzz_ops.py [OP ...] [--calls 200] [--seed 0] [--compiled 0.02]
"""

import argparse
import faulthandler
import os
import resource
import signal
import sys
import traceback
import warnings
import zlib

import numpy as np
import tensorflow as tf
from op_checks import compiled, split_arguments
from samples import SAMPLERS, cases

from headrace.core.registry import OPS, REQUIRED

MEMORY, SECONDS = 3 << 29, 10  # beyond what the process has at the start; of CPU for one call
INTEGERS = [-(2**63), -(2**31), -7, -2, -1, 0, 0, 1, 2, 65, 2**31 - 1, 2**40, 2**63 - 1]
FLOATS = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1e-30, 1e30, -1e30]


def spoiled_array(x, rng):
    choice = rng.integers(8)
    if choice < 3 and x.size and x.dtype.kind in "iuf":
        x, value = x.copy(), np.array(rng.choice(FLOATS if x.dtype.kind == "f" else INTEGERS)).astype(x.dtype)
        x.reshape(-1)[rng.integers(x.size) if choice else slice(None)] = value
        return x
    if choice == 3 or not x.ndim:
        return x[None] if rng.random() < 0.5 or not x.ndim else np.resize(x, x.shape[1:]) if x.size else x[None]
    shape = list(x.shape)
    axis = rng.integers(x.ndim)
    shape[axis] = rng.choice([0, 0, 1, shape[axis] + 1, max(shape[axis] - 1, 0)])
    return np.resize(x, () if choice == 4 else shape) if x.size else x[None]


def spoiled(value, rng):
    if isinstance(value, np.ndarray | np.generic):
        return spoiled_array(np.asarray(value), rng)
    if isinstance(value, list | tuple):
        items, place = list(value), rng.integers(len(value) + 1)
        if place == len(items):
            return items[:-1] if rng.random() < 0.5 else items + items[-1:]
        items[place] = spoiled(items[place], rng)
        return items
    choices = (
        {bool: [not value], int: INTEGERS, float: FLOATS, str: ["", "?"]}
        if type(value) in (bool, int, float, str)
        else {}
    )
    return (found := choices.get(type(value), [value]))[rng.integers(len(found))]


def calls(op_def, count, seed):
    rng = np.random.default_rng([zlib.crc32(op_def.name.encode()), seed])
    samples = [arguments for _, arguments in cases(op_def, seed)]
    defaults = {name: value for name, value in op_def.attrs.items() if value is not REQUIRED and name[0] != "_"}
    for _ in range(count):
        arguments = defaults | samples[rng.integers(len(samples))]
        for name in rng.choice(list(arguments), rng.choice([1, 1, 2])) if arguments else ():
            arguments[name] = spoiled(arguments[name], rng)
        yield arguments, rng.random()


def fault_of(op_name, arguments, also_compiled):
    """TypeError and ValueError are clean only as headrace raises them, and not as NumPy does from deep inside."""
    try:
        tensors, call = split_arguments(op_name, arguments)
        results = call(*tensors)
        if also_compiled and all(np.prod(y.shape) < 1 << 20 for y in results):
            compiled(call, *tensors)
    except tf.errors.OpError:
        pass
    except Exception as error:
        if not (isinstance(error, TypeError | ValueError | NotImplementedError) and is_deliberate(error)):
            return f"{type(error).__name__}: {str(error)[:100]}"
    return None


def is_deliberate(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{os.sep}headrace{os.sep}" in frame.filename and frame.line.startswith("raise")


class TooSlow(BaseException):
    pass


def stop(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ops", nargs="*", help="ops whose names start so (default: all that have samples)")
    parser.add_argument("--calls", type=int, default=200, help="for each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compiled", type=float, default=0.02, help="the share of calls that are also compiled")
    args = parser.parse_args()
    dir(tf.raw_ops)
    tf.debugging.disable_traceback_filtering()
    warnings.simplefilter("ignore")
    faulthandler.enable()
    with open("/proc/self/statm") as status:
        limit = int(status.read().split()[0]) * resource.getpagesize() + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGPROF, stop)
    faults = set()
    for name in sorted(name for name in SAMPLERS if name.startswith(tuple(args.ops) or "")):
        print(name, file=sys.stderr, flush=True)
        for arguments, chance in calls(OPS[name], args.calls, args.seed):
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            try:
                fault = fault_of(name, arguments, chance < args.compiled)
            except TooSlow:
                fault = "too slow"
            if fault and (name, fault[:20]) not in faults:
                faults.add((name, fault[:20]))
                shown = {key: x.shape if type(x) is np.ndarray and x.size > 6 else x for key, x in arguments.items()}
                print(name, fault, " ".join(str(shown).split()), flush=True)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
