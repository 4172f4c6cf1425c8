"""`headrace profile`: runs a program and reports where its time went."""

import argparse
import os
import runpy
import sys

from headrace.compat.namespace import claim
from headrace.runtime import profiling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", default="headrace-trace.json", help="the file for Perfetto (default: %(default)s)")
    parser.add_argument("--rows", type=int, default=30, help="how many kernels to list (default: %(default)s)")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def profile(options: argparse.Namespace) -> None:
    trace = os.path.abspath(options.trace)
    for path in (options.script, os.path.dirname(trace)):
        if not os.path.exists(path):
            sys.exit(f"headrace profile: {path} does not exist")
    claim()
    sys.argv = [options.script, *options.arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(options.script)))
    profiling.current = taken = profiling.Profile()
    try:
        runpy.run_path(options.script, run_name="__main__")
    finally:
        profiling.current = None
        taken.write_trace(trace)
        print(f"{taken.table(options.rows)}\nThe trace is in {trace}", file=sys.stderr)
