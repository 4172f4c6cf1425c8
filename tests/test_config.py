"""tf.config, tf.debugging's switches and tf.test."""

import copy
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from op_checks import regions_of

from headrace.api import devices
from headrace.core.settings import settings


@pytest.fixture(autouse=True)
def restored_settings():
    before = copy.deepcopy(vars(settings))
    yield
    vars(settings).update(before)
    devices.reset()
    tf.debugging.disable_check_numerics()
    tf.debugging.set_log_device_placement(False)


def test_the_cpu_divides_into_logical_devices():
    (cpu,) = tf.config.list_physical_devices()
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    assert [device.name for device in tf.config.list_logical_devices()] == ["/device:CPU:0", "/device:CPU:1"]
    assert tf.config.get_visible_devices() == [cpu]
    with pytest.raises(ValueError, match="no limit"):
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration(memory_limit=1)])


def test_an_absent_device_needs_soft_placement():
    with tf.device("/GPU:0"):
        assert tf.constant(1) + 1 == 2
    tf.config.set_soft_device_placement(False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no device /GPU:0"):
        tf.device("/GPU:0")


def test_memory_is_counted_under_tracemalloc():
    tf.zeros([1])
    tracemalloc.start()
    try:
        tf.constant(np.zeros(2**20, np.uint8))
        assert tf.config.experimental.get_memory_info("CPU:0")["peak"] >= 2**20
        tf.config.experimental.reset_memory_stats("CPU:0")
        assert tf.config.experimental.get_memory_info("CPU:0")["peak"] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("disabled", [False, True])
def test_without_the_optimiser_a_function_runs_op_by_op(disabled):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": disabled})
    concrete = tf.function(lambda x: x * x + 1).get_concrete_function(tf.TensorSpec([]))
    assert concrete(tf.constant(3.0)) == 10
    assert len(regions_of(concrete)) == (not disabled)


def test_the_compilers_ir_is_shown_without_running():
    calls = tf.Variable(0.0)
    function = tf.function(lambda x: tf.tanh(x) * calls.assign_add(1.0), jit_compile=True)
    text = function.experimental_get_compiler_ir(tf.ones([8]))
    assert "Tanh" in text("hlo")
    assert "tanh" in text("optimized_hlo")
    assert calls == 0


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_checking_numerics_names_the_first_bad_op(wrap):
    tf.debugging.enable_check_numerics()
    function = wrap(lambda x: tf.exp(tf.math.log(x)))
    assert function(tf.constant(1.0)) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"result of Log.*Inf"):
        function(tf.constant(0.0))


def test_placements_are_logged(capsys):
    tf.debugging.set_log_device_placement(True)
    tf.constant(1.0) * tf.constant(2.0)
    assert "Executing op Mul in device" in capsys.readouterr().err


def test_shapes_that_tracing_does_not_know_are_checked_when_the_function_runs():
    @tf.function(input_signature=[tf.TensorSpec(None)] * 2)
    def check(x, y):
        tf.debugging.assert_rank_at_least(x, 1)
        tf.debugging.assert_shapes([(x, (..., "N")), (y, ("N", 2))])

    check(tf.ones([4, 3]), tf.ones([3, 2]))
    for x, y in [([], [1, 2]), ([4], [3, 2]), ([3], [3, 2, 1])]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="must have"):
            check(tf.ones(x), tf.ones(y))


def test_errors_survive_pickling():
    for error in tf.errors.NotFoundError(None, None, "gone"), tf.errors.OpError(None, None, "gone", 5):
        copied = pickle.loads(pickle.dumps(error))
        assert (type(copied), copied.message, copied.error_code) == (type(error), "gone", 5)


PAIR = tf.constant([1.0, 2.0])


class TestTheTestCase(tf.test.TestCase):
    def test_each_assertion_accepts_and_refuses(self):
        ragged = tf.ragged.constant([[1], [2, 3]])
        for name, subject, good, bad in [
            ("assertAllClose", {"a": PAIR}, [{"a": [1, 2 + 1e-7]}], [{"a": [1, 2.1]}]),
            ("assertAllClose", PAIR * 0, [[0, 0]], [0]),
            ("assertAllCloseAccordingToType", tf.cast(PAIR, tf.float16), [[1, 2.001]], [[1, 2.1]]),
            ("assertNotAllClose", PAIR, [[1, 3]], [[1, 2]]),
            ("assertAllEqual", ragged, [[[1], [2, 3]]], [[[1], [2, 4]]]),
            ("assertAllEqual", tf.constant(["a"]), [["a"]], [[b"b"]]),
            ("assertNotAllEqual", PAIR, [[1, 3]], [[1, 2]]),
            ("assertDictEqual", {"a": PAIR}, [{"a": [1, 2]}], [{"b": [1, 2]}]),
            ("assertAllGreater", PAIR, [0], [1]),
            ("assertAllLess", PAIR, [3], [2]),
            ("assertAllInRange", PAIR, [1, 2], [1, 2, True]),
            ("assertAllInSet", PAIR, [{1, 2, 3}], [{1, 3}]),
            ("assertNear", 1.0, [1.1, 0.2], [1.1, 0.05]),
            ("assertArrayNear", PAIR, [[1, 2.1], 0.2], [[1, 2.1], 0.05]),
            ("assertNDArrayNear", PAIR, [[4, 6], 5.1], [[4, 6], 4.9]),
            ("assertShapeEqual", PAIR, [np.ones(2)], [np.ones(3)]),
            ("assertDTypeEqual", PAIR, [np.float32], [np.float64]),
            ("assertDeviceEqual", "/cpu:0", ["/device:CPU:0"], ["/cpu:1"]),
            ("assertStartsWith", "abc", ["ab"], ["b"]),
            ("assertProtoEquals", "dim { size: 2 }", [PAIR.shape.as_proto()], [tf.TensorShape(3).as_proto()]),
        ]:
            getattr(self, name)(subject, *good)
            with pytest.raises(AssertionError):
                getattr(self, name)(subject, *bad)

    def test_errors_threads_and_streams(self):
        with self.assertRaisesIncompatibleShapesError():
            PAIR + tf.ones([3])
        thread = self.checkedThread(lambda: 1 / 0)
        thread.start()
        with pytest.raises(AssertionError, match="ZeroDivisionError"):
            thread.join()
        with self.captureWritesToStream(sys.stderr) as captured, self.cached_session() as session:
            tf.print(PAIR)
            assert session.run({"a": PAIR})["a"].tolist() == [1, 2]
        assert captured.contents() == "[1 2]\n"


def test_graph_defs_are_compared_node_by_node():
    def graph_def(function):
        return tf.function(function).get_concrete_function(PAIR).graph.as_graph_def()

    shuffled = graph_def(lambda x: x + 1)
    shuffled.node.reverse()
    tf.test.assert_equal_graph_def(graph_def(lambda x: x + 1), shuffled)
    with pytest.raises(AssertionError, match="differ"):
        tf.test.assert_equal_graph_def(graph_def(lambda x: x + 2), shuffled)
