"""Debug dumps, benchmarks, mixed precision, the quantiser and the other tools around the numerical API."""

import unittest

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from headrace.core.settings import settings
from headrace.formats import records, schemas

rng = np.random.default_rng(0)
quantization = tf.quantization.experimental
Method = quantization.QuantizationMethod


@pytest.mark.parametrize(
    "mode, numbers",
    [
        ("CURT_HEALTH", [1]),
        ("CONCISE_HEALTH", [6, 1, 0, 1]),
        ("FULL_HEALTH", [-1, 1, 2, 6, 1, 0, 1, 1, 1, 2]),
        ("SHAPE", [1, 2, 6, 1, 6, 0, 0, 0, 0]),
    ],
)
def test_debug_dumps(tmp_path, mode, numbers):
    def events(name):
        return [*map(schemas.DebugEvent.FromString, records.read_records(next(tmp_path.glob(f"*.{name}"))))]

    x, debugging = tf.constant([[-1.0, 0, 1, 2, 3, 0.5]]), tf.debugging.experimental
    debugging.enable_dump_debug_info(tmp_path, mode, circular_buffer_size=2, op_regex="Log$")
    try:
        with pytest.raises(ValueError, match="already on"):
            debugging.enable_dump_debug_info(tmp_path, "NO_TENSOR")
        for _ in range(3):
            tf.exp(tf.math.log(x))
        tf.function(lambda x: tf.math.log(x) + 1)(x)
    finally:
        debugging.disable_dump_debug_info()
    assert [tf.make_ndarray(e.execution.tensor_protos[0]).tolist() for e in events("execution")] == [[-1, *numbers]] * 2
    (traced,) = events("graph_execution_traces")
    assert tf.make_ndarray(traced.graph_execution_trace.tensor_proto).tolist()[1:] == numbers
    assert __file__ in [e.source_file.file_path for e in events("source_files")]


def test_benchmarks_are_found_run_and_reported(tmp_path, monkeypatch):
    class Sums(tf.test.Benchmark):
        def benchmark_plain(self):
            metric = {"name": "error", "value": 0.5, "max_value": 1.0}
            self.report_benchmark(int(self.evaluate(tf.add(1, 2))), wall_time=0.25, extras={"n": 4}, metrics=[metric])

        def benchmark_session(self):
            with tf.Graph().as_default(), tf.compat.v1.Session(config=tf.test.benchmark_config()) as session:
                assert self.run_op_benchmark(session, tf.add(1, 2), min_iters=3, name="add")["iters"] == 3

    monkeypatch.setenv("TEST_REPORT_FILE_PREFIX", f"{tmp_path}/")
    tf.test.main(["program", "--benchmark_filter=Sums"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Sums.add", "Sums.benchmark_plain"]
    (entry,) = schemas.BenchmarkEntries.FromString((tmp_path / "Sums.benchmark_plain").read_bytes()).entry
    assert (entry.iters, entry.wall_time, entry.extras["n"].double_value) == (3, 0.25, 4)
    assert (entry.metrics[0].max_value.value, Sums.is_abstract(), tf.test.Benchmark.is_abstract()) == (1, False, True)


def test_a_test_case_runs_graphs():
    @tf.test.with_eager_op_as_function
    class Case(tf.test.TestCase):
        def runTest(self):
            with tf.Graph().as_default():
                count = tf.compat.v1.Variable(2)
                self.evaluate(count.initializer)
                with self.test_session() as session:
                    self.assertEqual(session.run(count + 1), 3)
                    self.assertAllEqual(count * 2, 4)
            self.assertProtoEqualsVersion("", schemas.GraphDef(versions={"producer": 7}), producer=7)

    result = unittest.TestResult()
    Case().run(result)
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])


def test_ways_to_run_a_function():
    assert [int(y) for y in tf.xla.experimental.compile(lambda a, b: (a + b, a * b), [2, 3])] == [5, 6]
    assert int(tf.xla.experimental.compile(lambda a: {"sum": a[0] + a[1]}, [[2, 3]])["sum"]) == 5

    @tf.function
    def scoped(x):
        with tf.xla.experimental.jit_scope():
            return x + 1

    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"), tf.experimental.async_scope():
        assert (int(scoped(tf.constant(1))), tf.config.experimental.get_synchronous_execution()) == (2, False)
    assert tf.config.experimental.get_synchronous_execution()
    with pytest.raises(RuntimeError):
        scoped.python_function(1)
    with pytest.raises(tf.errors.FailedPreconditionError):
        tf.check_pinned([1.0])
    x = tf.constant([1.0, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.nondifferentiable_batch_function(1, 8, 100)(tf.square)(x)
    assert (y.numpy().tolist(), tape.gradient(y, x)) == ([1, 4], None)


def test_automatic_mixed_precision_rounds_the_operands_of_traced_products(monkeypatch):
    monkeypatch.setattr(settings, "optimizer", dict(settings.optimizer))
    monkeypatch.setattr(settings, "mixed_precision", False)
    x = rng.standard_normal((40, 40), np.float32)
    rounded = x.astype(ml_dtypes.bfloat16).astype(np.float64)
    tf.config.optimizer.set_experimental_options({"auto_mixed_precision_onednn_bfloat16": True})
    np.testing.assert_allclose(tf.function(lambda x: x @ x + 1)(x), rounded @ rounded + 1, atol=1e-4)
    np.testing.assert_allclose(tf.matmul(x, x), x @ x, atol=1e-4)
    tf.config.optimizer.set_experimental_options({"auto_mixed_precision_onednn_bfloat16": False})
    np.testing.assert_allclose(tf.function(lambda x: x @ x)(x), x @ x, atol=1e-4)


def test_box_proposals():
    anchors = [[0, 0, 10, 10], [0, 1, 10, 11], [20, 20, 30, 30], [5, 5, 6, 6]]
    moves = [0, 0, 0, 0] * 2 + [0.5, 0, 0, np.log(2)] + [0, 0, 0, 0]
    inputs = [[[[0.6, 0.7, 0.8, 0.9]]]], [[[moves]]], [[32, 40, 1, 0, 0]], anchors
    boxes, scores = tf.image.generate_bounding_box_proposals(*map(np.float32, inputs), min_size=2, post_nms_topn=3)
    np.testing.assert_allclose(boxes[0], [[25, 15, 32, 35], [0, 1, 10, 11], [0, 0, 0, 0]], atol=1e-5)
    np.testing.assert_allclose(scores[0], [0.8, 0.7, 0])


WEIGHTS, SAMPLE = rng.standard_normal((256, 64), np.float32), rng.uniform(-1, 1, (8, 256)).astype(np.float32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, folder = tf.Module(), tmp_path_factory.mktemp("floats")
    model.weights, model.bias = tf.Variable(WEIGHTS), tf.Variable(1.0)
    serve = tf.function(lambda x: {"y": x @ model.weights + model.bias}, [tf.TensorSpec([None, 256], name="x")])
    tf.saved_model.save(model, folder, serve)
    return folder


def on_grid(x, step):
    return np.round(x / step) * step


@pytest.mark.parametrize("method", ["STATIC_RANGE_WEIGHT_ONLY_INT8", "DYNAMIC_RANGE_INT8", "STATIC_RANGE_INT8"])
def test_quantised_models(saved, tmp_path, method):
    options = {"quantization_method": {"preset_method": f"METHOD_{method}"}, "enable_per_channel_quantization": True}
    saver = quantization.TfRecordRepresentativeDatasetSaver({"serving_default": tmp_path / "samples"})
    files = saver.save({"serving_default": [{"x": SAMPLE * 0 - 1.27}, {"x": SAMPLE * 0 + 1.28}]})
    options = quantization.QuantizationOptions(representative_datasets=files, **options)
    model = quantization.quantize_saved_model(saved, tmp_path / "bytes", options)
    step = {"DYNAMIC_RANGE_INT8": abs(SAMPLE).max() / 127, "STATIC_RANGE_INT8": 0.01}.get(method, 1e-9)
    want = on_grid(SAMPLE, step) @ on_grid(WEIGHTS, abs(WEIGHTS).max(0) / 127) + 1
    np.testing.assert_allclose(model.signatures["serving_default"](x=tf.constant(SAMPLE))["y"], want, atol=1e-4)
    assert sum(path.stat().st_size for path in (tmp_path / "bytes").rglob("*.*")) < WEIGHTS.nbytes / 2
    with pytest.raises(FileExistsError):
        quantization.quantize_saved_model(saved, tmp_path / "bytes", options)


def test_an_op_can_be_left_out_and_static_ranges_need_samples(saved, tmp_path):
    with pytest.raises(ValueError, match="representative_dataset"):
        quantization.quantize_saved_model(saved, tmp_path)
    spared = quantization.UnitWiseQuantizationSpec(
        unit=[{"op_type": "MatMul"}], quantization_method=Method(preset_method=Method.METHOD_NO_QUANTIZE)
    )
    options = quantization.QuantizationOptions(unit_wise_quantization_specs=[spared])
    serve = quantization.quantize_saved_model(saved, tmp_path, options).signatures["serving_default"]
    np.testing.assert_allclose(serve(x=tf.constant(SAMPLE))["y"], SAMPLE @ WEIGHTS + 1, atol=1e-4)
