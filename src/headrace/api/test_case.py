"""tf.test.TestCase."""

import contextlib
import functools
import importlib
import math
import os
import random
import re
import tempfile
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from absl.testing import absltest

from headrace.api.build import GRAPH_DEF_VERSION
from headrace.api.devices import DeviceSpec
from headrace.api.random import set_seed
from headrace.api.testing import evaluated
from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.tensor import is_symbolic_tensor, is_tensor

_SEED = 87654321


def _v1() -> Any:
    return importlib.import_module("tensorflow.compat.v1")


def _plain(value: Any) -> Any:
    """With NumPy values for dense tensors, and lists for ragged ones."""

    def plain(x: Any) -> Any:
        if is_symbolic_tensor(x):
            return (_v1().get_default_session() or _v1().Session(graph=x.graph)).run(x)
        if hasattr(x, "to_list"):
            return x.to_list()
        return x.numpy() if is_tensor(x) else x

    return nest.map_structure(plain, value)


def _array(value: Any) -> Any:
    array = np.asarray(_plain(value))
    return array.astype(np.float32) if array.dtype.name.startswith(("bfloat", "float8")) else array


def _paired(a: Any, b: Any, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Matching arrays of two structures, which may hold dicts and rows of different lengths."""
    a, b = (x._asdict() if hasattr(x, "_asdict") else x for x in (a, b))
    if isinstance(a, Mapping) or isinstance(b, Mapping):
        if not (isinstance(a, Mapping) and isinstance(b, Mapping) and a.keys() == b.keys()):
            raise AssertionError(f"a{path} and b{path} do not have the same keys")
        keys = list(a)
    else:
        try:
            arrays = [_array(x) for x in (a, b)]
        except ValueError:
            arrays = []
        if arrays and not any(x.dtype == object and x.ndim and any(map(nest.is_nested, x.flat)) for x in arrays):
            if arrays[0].shape != arrays[1].shape:
                raise AssertionError(f"a{path} has shape {arrays[0].shape}, but b{path} has {arrays[1].shape}")
            yield arrays[0], arrays[1], path
            return
        if len(a) != len(b):
            raise AssertionError(f"a{path} has {len(a)} items, but b{path} has {len(b)}")
        keys = list(range(len(a)))
    for key in keys:
        yield from _paired(a[key], b[key], f"{path}[{key!r}]")


def _comparable(x: Any) -> Any:
    """Text as bytes, as a tensor holds it."""
    return np.char.encode(x).astype(object) if x.dtype.kind == "U" else x


class _CheckedThread(threading.Thread):
    """A thread whose failure fails the test that joins it."""

    failure: BaseException | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.failure = error

    def join(self, timeout: float | None = None) -> None:
        super().join(timeout)
        if self.failure is not None:
            raise AssertionError(f"The thread failed: {self.failure!r}") from self.failure


class TestCase(absltest.TestCase):
    """A unittest case with seeded random numbers, and with assertions that take tensors and structures."""

    def __init__(self, methodName: str = "runTest") -> None:
        super().__init__(methodName)

    def setUp(self) -> None:
        super().setUp()
        for seed in (random.seed, np.random.seed, set_seed):
            seed(_SEED)

    @functools.cached_property
    def _temp_dir(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory())

    def get_temp_dir(self) -> str:
        """An empty folder that lasts as long as this test."""
        return self._temp_dir

    def evaluate(self, tensors: Any) -> Any:
        """The structure with NumPy values for its tensors."""
        if state.graph is None or state.graph.building_function:
            return evaluated(tensors)
        with (
            contextlib.nullcontext(current)
            if (current := _v1().get_default_session())
            else self.cached_session() as session
        ):
            return session.run(tensors)

    def evaluate_if_both_tensors(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Both as NumPy values if both are tensors; else as they are."""
        return evaluated((a, b)) if is_tensor(a) and is_tensor(b) else (a, b)

    def session(self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False) -> Any:
        """A session, as the default one. Without a graph, its `run` only evaluates eager tensors."""
        if graph is None and state.graph is None:
            return contextlib.nullcontext(types.SimpleNamespace(run=evaluated))
        return _v1().Session(graph=graph, config=config)

    @contextlib.contextmanager
    def cached_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """Like `session`, but the same one, with its variables' values, for the whole test."""
        if (graph := graph or state.graph) is None:
            yield types.SimpleNamespace(run=evaluated)
            return
        sessions = vars(self).setdefault("_sessions", {})
        if graph not in sessions:
            sessions[graph] = self.session(graph, config)
            self.addCleanup(sessions[graph].close)
        with graph.as_default(), sessions[graph].as_default():
            yield sessions[graph]

    test_session = cached_session

    def checkedThread(self, target: Callable[..., Any], args: Any = None, kwargs: Any = None) -> threading.Thread:
        """A thread whose `join` fails the test if `target` raised."""
        return _CheckedThread(target=target, args=args or (), kwargs=kwargs)

    @contextlib.contextmanager
    def captureWritesToStream(self, stream: Any) -> Iterator[Any]:
        """Gathers what is written to the stream's file descriptor; `contents()` gives it."""
        descriptor = stream.fileno()
        path = Path(tempfile.mkdtemp(dir=self.get_temp_dir()), "captured")
        stream.flush()
        original = os.dup(descriptor)
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
        try:
            yield types.SimpleNamespace(contents=path.read_text)
        finally:
            stream.flush()
            os.dup2(original, descriptor)
            os.close(original)

    def assertAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        """Fails unless two arrays, or structures of them, agree within the tolerances."""
        for x, y, path in _paired(_plain(a), _plain(b)):
            np.testing.assert_allclose(x, y, rtol, atol, err_msg=f"{path} {msg or ''}")

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        """assertAllClose, with tolerances that suit the dtype."""
        single = float_rtol, float_atol
        by_type = {
            "float32": single,
            "complex64": single,
            "float16": (half_rtol, half_atol),
            "bfloat16": (bfloat16_rtol, bfloat16_atol),
        }
        limits = [by_type.get(np.asarray(_plain(x)).dtype.name, (rtol, atol)) for x in (a, b)]
        rtol, atol = map(max, (rtol, atol), *limits)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertNotAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        """Fails if assertAllClose would pass."""
        with self.assertRaises(AssertionError, msg=f"The values are all close. {msg or ''}"):
            self.assertAllClose(a, b, rtol, atol)

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Fails unless two arrays have the same shape and values."""
        for x, y, path in _paired(_plain(a), _plain(b)):
            np.testing.assert_array_equal(_comparable(x), _comparable(y), f"{path} {msg or ''}")

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Fails if assertAllEqual would pass."""
        with self.assertRaises(AssertionError, msg=f"The values are all equal. {msg or ''}"):
            self.assertAllEqual(a, b)

    def assertDictEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        self.assertAllEqual(dict(a), dict(b), msg)

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        """Fails unless every element is above the target."""
        self.assertGreater(_array(a).min(), _array(comparison_target))

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        """Fails unless every element is at least the target."""
        self.assertGreaterEqual(_array(a).min(), _array(comparison_target))

    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        """Fails unless every element is below the target."""
        self.assertLess(_array(a).max(), _array(comparison_target))

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        """Fails unless every element is at most the target."""
        self.assertLessEqual(_array(a).max(), _array(comparison_target))

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        """Fails unless every element lies between the bounds."""
        (self.assertAllGreater if open_lower_bound else self.assertAllGreaterEqual)(target, lower_bound)
        (self.assertAllLess if open_upper_bound else self.assertAllLessEqual)(target, upper_bound)

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        """Fails unless every element is in the set."""
        self.assertEmpty(np.setdiff1d(_array(target), _array(list(expected_set))), "Some values are outside the set")

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        """Fails unless two numbers are within `err` of each other."""
        self.assertTrue(f1 == f2 or math.fabs(f1 - f2) <= err, f"{f1} is not within {err} of {f2}. {msg or ''}")

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        """assertNear for each pair of numbers in two lists."""
        self.assertAllClose(farray1, farray2, 0, err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        """Fails unless the norm of the difference is below `err`."""
        self.assertLess(np.linalg.norm(_array(ndarray1) - _array(ndarray2)), err, msg)

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        """Fails unless the two have the same shape."""
        self.assertEqual(tuple(input_a.shape), tuple(input_b.shape), msg)

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        """Fails unless the values have this dtype."""
        self.assertEqual(dtypes.as_dtype(np.asarray(_plain(target)).dtype), expected_dtype)

    def assertDeviceEqual(self, device1: Any, device2: Any, msg: Any = None) -> None:
        """Fails unless two names mean the same device."""
        first, second = (x if isinstance(x, DeviceSpec) else DeviceSpec.from_string(x) for x in (device1, device2))
        self.assertEqual(first.to_string(), second.to_string(), msg)

    def assertStartsWith(self, actual: Any, expected_start: Any, msg: Any = None) -> None:
        self.assertTrue(
            actual.startswith(expected_start), f"{actual!r} does not start with {expected_start!r}. {msg or ''}"
        )

    def assertProtoEquals(
        self,
        expected_message_maybe_ascii: Any,
        validate_message: Any,
        msg: Any = None,
        relative_tolerance: float | None = None,
    ) -> None:
        """Fails unless a message equals the expected one, which may be text."""
        from google.protobuf import text_format

        if relative_tolerance is not None:
            raise NotImplementedError("Messages can only be compared exactly")
        expected = expected_message_maybe_ascii
        if isinstance(expected, str | bytes):
            expected = text_format.Parse(expected, type(validate_message)())
        self.assertEqual(expected, validate_message, msg)

    def assertProtoEqualsVersion(
        self, expected: Any, actual: Any, producer: int = GRAPH_DEF_VERSION, min_consumer: int = 0, msg: Any = None
    ) -> None:
        """assertProtoEquals for a GraphDef with these versions."""
        self.assertProtoEquals(
            f"versions {{ producer: {producer} min_consumer: {min_consumer} }} {expected}", actual, msg
        )

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(self, exception_type: Any, expected_err_re_or_predicate: Any) -> Iterator[None]:  # type: ignore[override]
        with self.assertRaises(exception_type) as caught:
            yield
        expected, error = expected_err_re_or_predicate, caught.exception
        fits = expected(error) if callable(expected) else re.search(expected, str(error))
        self.assertTrue(fits, f"The error does not fit {expected!r}: {error}")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        """Fails unless the block raises an OpError that matches."""
        return self.assertRaisesWithPredicateMatch(errors.OpError, expected_err_re_or_predicate)

    def assertRaisesIncompatibleShapesError(self, exception_type: Any = errors.InvalidArgumentError) -> Any:
        """Fails unless the block raises an error about shapes that do not fit."""
        return self.assertRaisesWithPredicateMatch(exception_type, "do not (broadcast|match)")

    assertRaisesRegexp = absltest.TestCase.assertRaisesRegex
    assertItemsEqual = absltest.TestCase.assertCountEqual
