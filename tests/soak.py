"""Trains, serves, saves and forks from several threads while Ctrl-C strikes at random.

    python tests/soak.py --seconds 300 [--empty-cache] [--jobs serve,fork]

It fails on a wrong result, an error, a hang, or memory that grows after the first half of the run.
"""

import argparse
import collections
import ctypes
import faulthandler
import gc
import os
import random
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from pathlib import Path

ROUNDS = 10
HANG_SECONDS = 60
# What the second half may add. Caches have bounds, and by then they are nearly full.
MORE_MEGABYTES, MORE_OBJECTS = 40, 1.1


class Interrupter:
    """Sends this process SIGINT now and then. That raises KeyboardInterrupt once, while `armed`."""

    def __init__(self):
        self.armed, self._process = False, os.getpid()
        signal.signal(signal.SIGINT, self._handle)
        sys.unraisablehook = lambda lost: lost.exc_type is KeyboardInterrupt or sys.__unraisablehook__(lost)
        threading.Thread(target=self._send, daemon=True).start()

    def _handle(self, number, frame):
        # CPython's import machinery loses its own locks if it is interrupted.
        if self.armed and os.getpid() == self._process and "importlib._bootstrap" not in frame.f_code.co_filename:
            self.armed = False
            raise KeyboardInterrupt

    def _send(self):
        while True:
            time.sleep(10 ** random.uniform(-3, -0.7))
            if self.armed:
                os.kill(self._process, signal.SIGINT)


def memory():
    """Megabytes in use, and Python objects."""
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") >> 20, len(gc.get_objects())


class Soak:
    def __init__(self, options, folder):
        from soak_jobs import JOBS, Worker

        self.jobs = options.jobs.split(",") if options.jobs else JOBS
        first = Worker(options.seed, folder)
        self.workers = [first, *(Worker(options.seed + n, folder, first) for n in range(1, options.threads))]
        self.interrupter, self.counts, self.failures = Interrupter(), collections.Counter(), collections.Counter()

    def attempt(self, worker, job, interrupted):
        try:
            try:
                if interrupted:
                    self.interrupter.armed = job != "fork"
                getattr(worker, job)()
            finally:
                if interrupted:
                    self.interrupter.armed = False
            self.counts[job] += 1
        except KeyboardInterrupt:
            self.counts["interrupts"] += 1
        except Exception as error:
            if "KeyboardInterrupt" in (text := traceback.format_exc()):  # a library turned it into another error
                self.counts["interrupts"] += 1
                return
            self.failures[key := f"{job}: {type(error).__name__}"] += 1
            if self.failures[key] == 1:
                print(text, file=sys.stderr, flush=True)

    def work(self, worker, until):
        import tensorflow as tf

        is_main = threading.current_thread() is threading.main_thread()
        while time.monotonic() < until:
            self.attempt(worker, str(worker.rng.choice(self.jobs)), is_main and worker.rng.random() < 0.8)
            assert tf.executing_eagerly(), "an interrupt left the thread tracing"

    def round(self, seconds):
        faulthandler.dump_traceback_later(seconds + HANG_SECONDS, exit=True)
        until = time.monotonic() + seconds
        others = [threading.Thread(target=self.work, args=(x, until), daemon=True) for x in self.workers[1:]]
        for thread in others:
            thread.start()
        self.work(self.workers[0], until)
        for thread in others:
            thread.join()
        faulthandler.cancel_dump_traceback_later()
        assert gc.isenabled(), "an interrupt left the garbage collector off"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", help="a list of the jobs in soak_jobs.py; by default all")
    parser.add_argument("--empty-cache", action="store_true", help="compile every kernel afresh")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
    sys.setswitchinterval(0.0005)
    with tempfile.TemporaryDirectory() as folder:
        if options.empty_cache:
            os.environ["HEADRACE_CACHE_DIR"] = folder
        soak, levels = Soak(options, Path(folder)), []
        if "keras" in soak.jobs:
            import keras  # noqa: F401  (other packages do not survive an interrupted import)
        rounds = ROUNDS if options.seconds >= 60 else 1  # a shorter run only fills the caches
        for _ in range(rounds):
            soak.round(options.seconds / rounds)
            levels.append(memory())
            print("{} MB, {} objects, {} jobs".format(*levels[-1], soak.counts.total()), flush=True)
        for job in soak.jobs:
            soak.attempt(soak.workers[0], job, False)
    print(dict(soak.counts))
    (megabytes, objects), (last_megabytes, last_objects) = levels[len(levels) // 2], levels[-1]
    if last_megabytes > megabytes + MORE_MEGABYTES or last_objects > objects * MORE_OBJECTS:
        soak.failures["memory grew"] += 1
    sys.exit(f"failed: {dict(soak.failures)}" if soak.failures else 0)


if __name__ == "__main__":
    main()
