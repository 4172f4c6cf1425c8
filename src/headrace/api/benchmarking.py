"""tf.test.Benchmark."""

import inspect
import numbers
import os
import re
import statistics
import time
from typing import Any

from headrace.api.testing import evaluated
from headrace.formats import files, schemas


def benchmark_config() -> Any:
    """A session's configuration that keeps ops whose results nothing uses."""
    return schemas.ConfigProto(graph_options={"rewrite_options": {"dependency_optimization": "OFF"}})


def _extra(value: Any) -> dict[str, Any]:
    return {"double_value": float(value)} if isinstance(value, numbers.Real) else {"string_value": str(value)}


def _metric(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict) or not given.keys() >= {"name", "value"}:
        raise TypeError(f"Each metric must be a dict with a name and a value, not {given!r}")
    return given | {key: {"value": given[key]} for key in ("min_value", "max_value") if key in given}


class Benchmark:
    """Subclasses have methods named `benchmark...`, which `tf.test.main` runs under `--benchmark_filter=REGEX`."""

    def __init__(self) -> None:
        pass

    @classmethod
    def is_abstract(cls) -> bool:
        """Whether this is the base class, which has nothing to run."""
        return cls is Benchmark

    def evaluate(self, tensors: Any) -> Any:
        """The structure with NumPy values for its tensors."""
        return evaluated(tensors)

    def _outermost_method(self) -> str:
        return [each.function for each in inspect.stack(0) if each.frame.f_locals.get("self") is self][-1]

    def report_benchmark(
        self,
        iters: Any = None,
        cpu_time: Any = None,
        wall_time: Any = None,
        throughput: Any = None,
        extras: Any = None,
        name: str | None = None,
        metrics: Any = None,
    ) -> None:
        """Prints an entry, or writes it to a new file whose name starts with $TEST_REPORT_FILE_PREFIX."""
        if not isinstance(extras, dict | None) or not isinstance(metrics, list | None):
            raise TypeError("extras must be a dict, and metrics a list")
        name = f"{type(self).__name__}.{name or self._outermost_method()}"
        entry = {"name": name, "iters": iters, "cpu_time": cpu_time, "wall_time": wall_time, "throughput": throughput}
        entry["extras"] = {key: _extra(value) for key, value in (extras or {}).items()}
        entries = schemas.BenchmarkEntries(entry=[entry | {"metrics": list(map(_metric, metrics or ()))}])
        if (prefix := os.environ.get("TEST_REPORT_FILE_PREFIX")) is None:
            print(entries)
        elif files.exists(path := prefix + name.replace("/", "__")):
            raise OSError(f"The report {path} exists already")
        else:
            files.write(path, entries.SerializeToString())

    def run_op_benchmark(
        self,
        sess: Any,
        op_or_tensor: Any,
        feed_dict: Any = None,
        burn_iters: int = 2,
        min_iters: int = 10,
        store_trace: bool = False,
        store_memory_usage: bool = True,
        name: str | None = None,
        extras: Any = None,
        mbs: float = 0,
    ) -> dict[str, Any]:
        """Reports and gives the median time that a session takes to run an op."""
        if store_trace:
            raise NotImplementedError("store_trace is not implemented; use tf.profiler.experimental.Profile")
        seconds = []
        for _ in range(burn_iters + min_iters):
            began = time.perf_counter()
            sess.run(op_or_tensor, feed_dict=feed_dict)
            seconds.append(time.perf_counter() - began)
        seconds = seconds[burn_iters:]
        median = statistics.median(seconds)
        spread = {"wall_time_mean": statistics.fmean(seconds), "wall_time_stdev": statistics.pstdev(seconds)}
        report = {"iters": min_iters, "wall_time": median, "extras": extras, "name": name, "throughput": mbs / median}
        self.report_benchmark(**report)
        return report | {"extras": (extras or {}) | spread}


def run_benchmarks(pattern: str, base: Any = Benchmark) -> None:
    """Runs each benchmark method whose name, after its module's and its class's, matches."""
    for kind in base.__subclasses__():
        for method in filter(lambda name: name.startswith("benchmark"), dir(kind)):
            if pattern == "all" or re.search(pattern, f"{kind.__module__}.{kind.__name__}.{method}"):
                getattr(kind(), method)()
        run_benchmarks(pattern, kind)
