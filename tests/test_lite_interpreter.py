"""tf.lite.Interpreter, on files built operator by operator, against NumPy."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from lite_models import RNG, levels, one_operator, run, seeded, tensor, weights  # noqa: F401
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from headrace.lite import codec, flatbuffer, reading
from headrace.lite.model import Model, Operator, Subgraph, Tensor

constant = Tensor.constant


def normal(*shape):
    return np.float32(RNG.normal(size=shape))


def real(x):
    return np.float64(x.quantization.real(x.data))


def dense_file():
    w, b = weights(4, 3), weights(4)
    return one_operator("FULLY_CONNECTED", [tensor((None, 3)), w, b], [tensor((None, 4))], activation="RELU"), w, b


def test_details_resizing_and_views():
    data, w, b = dense_file()
    interpreter = tf.lite.Interpreter(model_content=data, num_threads=1)
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (x["shape"].tolist(), x["shape_signature"].tolist(), x["dtype"]) == ([1, 3], [-1, 3], np.float32)
    for batch in 1, 5, 2, 7, 9, 0, 5:  # the later ones share one trace
        interpreter.resize_tensor_input(x["index"], [batch, 3], strict=True)
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[0]["shape"].tolist() == [batch, 4]
        interpreter.tensor(x["index"])()[...] = rows = normal(batch, 3)
        interpreter.invoke()
        np.testing.assert_allclose(
            interpreter.get_tensor(y["index"]), np.maximum(rows @ w.data.T + b.data, 0), atol=1e-5
        )


def test_misuse_is_refused():
    interpreter = tf.lite.Interpreter(model_content=dense_file()[0])
    with pytest.raises(RuntimeError, match="not ready"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    for index, value, message in (0, np.ones((1, 3)), "FLOAT64"), (0, normal(2, 3), "Got 2"), (9, 0, "index 9"):
        with pytest.raises(ValueError, match=message):
            interpreter.set_tensor(index, value)
    with pytest.raises(RuntimeError, match="strict"):
        interpreter.resize_tensor_input(0, [1, 4], strict=True)
    interpreter.resize_tensor_input(0, [1, 4])
    with pytest.raises(RuntimeError, match=r"Node number 0 \(FULLY_CONNECTED\)"):
        interpreter.allocate_tensors()
    with pytest.raises(ValueError, match="Could not open"):
        tf.lite.Interpreter("no such file")
    with pytest.raises(RuntimeError, match="Unheard"):
        run(one_operator("Unheard", [tensor((1,))], [tensor((1,))], {"size": 1}))


def test_tensors_between_operators_can_be_read():
    x, between, y = tensor((3,)), tensor((3,)), tensor((3,))
    data = codec.encode(
        Model([Subgraph("main", [x], [y], [Operator("NEG", [x], [between]), Operator("EXP", [between], [y])])])
    )
    for preserve in False, True:
        interpreter = tf.lite.Interpreter(model_content=data, experimental_preserve_all_tensors=preserve)
        run(interpreter, np.float32([1, 2, 3]))
        assert interpreter.get_tensor(1).tolist() == [-1, -2, -3]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name, channels", [("CONV_2D", 3), ("CONV_2D", 8), ("DEPTHWISE_CONV_2D", 8)])
def test_integer_convolutions_round_once(name, channels, dtype):
    step, zero = {"int8": (0.05, -7), "uint8": (0.05, 120), "int16": (0.0002, 0)}[dtype]
    shape, axis = ((6, 3, 3, channels), 0) if name == "CONV_2D" else ((1, 3, 3, channels), 3)
    scales = 0.01 if dtype == "uint8" else RNG.uniform(0.005, 0.02, shape[axis])
    w = levels(shape, "u1", scales, 119) if dtype == "uint8" else levels(shape, "i1", scales, 0, axis)
    b = levels(shape[axis], "i4", np.float32(scales) * np.float32(step), limit=3000)
    source, result = tensor((2, 7, 7, channels), dtype, step, zero), tensor((2, 4, 4, 1), dtype, 4 * step, zero)
    data = one_operator(name, [source, w, b], [result], stride_w=2, stride_h=2, activation="RELU")
    x = RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, source.shape, dtype)
    padded = np.pad((np.float64(x) - zero) * step, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    sums = np.einsum("nyxchw,ohwc->nyxo" if name == "CONV_2D" else "nyxchw,ohwc->nyxc", windows, real(w)) + real(b)
    exact = np.clip(sums / (4 * step) + zero, zero, np.iinfo(dtype).max)
    assert np.abs(run(data, x)[0] - exact).max() < 0.51


@pytest.mark.parametrize(
    "name, function, options",
    [
        ("ADD", np.add, {}),
        ("SUB", np.subtract, {}),
        ("MUL", np.multiply, {}),
        ("CONCATENATION", lambda *xs: np.concatenate(xs), {}),
        ("LEAKY_RELU", lambda x: np.maximum(x, x / 4), {"alpha": 0.25}),
        ("LOGISTIC", expit, {}),
        ("QUANTIZE", lambda x: x, {}),
    ],
)
def test_quantised_builtins_are_within_a_step(name, function, options):
    sources = [tensor((200,), "int8", 0.03, 5), tensor((200,), "int8", 0.02, -9)][
        : 1 if options or name in ("LOGISTIC", "QUANTIZE") else 2
    ]
    inputs = [RNG.integers(-128, 128, 200, "i1") for _ in sources]
    exact = function(*[x.quantization.real(values) for x, values in zip(sources, inputs)]) / 0.05 + 3
    (got,) = run(one_operator(name, sources, [tensor((200,), "int8", 0.05, 3)], **options), *inputs)
    assert np.abs(got - np.clip(exact, -128, 127)).max() < 0.8


def test_fused_lstm_keeps_its_state_until_it_is_reset():
    w, r, b = ([weights(*shape) for _ in range(4)] for shape in ((5, 3), (5, 5), (5,)))
    states = [tensor((2, 5), is_variable=True) for _ in range(2)]
    inputs = [tensor((2, 4, 3)), *w, *r, None, None, None, *b, None, None, *states]
    data = one_operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [tensor((2, 4, 5))], activation="TANH")
    x, h, c, want = normal(2, 8, 3), np.zeros((2, 5)), 0, []
    for step in x.swapaxes(0, 1):
        i, f, g, o = (step @ w[n].data.T + h @ r[n].data.T + b[n].data for n in range(4))
        c = expit(f) * c + expit(i) * np.tanh(g)
        want.append(h := expit(o) * np.tanh(c))
    interpreter = tf.lite.Interpreter(model_content=data)
    halves = [run(interpreter, half)[0] for half in np.split(x, 2, 1)]
    np.testing.assert_allclose(np.concatenate(halves, 1), np.stack(want, 1), atol=1e-5)
    interpreter.reset_all_variables()
    np.testing.assert_array_equal(run(interpreter, x[:, :4])[0], halves[0])


def test_bidirectional_rnn():
    cells = [[weights(4, 3), weights(4, 4), weights(4), tensor((1, 4), is_variable=True)] for _ in range(2)]
    inputs = [tensor((5, 1, 3)), *cells[0], *cells[1]]
    options = {"activation": "TANH", "time_major": True, "merge": True}
    x, want = normal(5, 1, 3), np.zeros((5, 1, 2, 4))
    for side, (w, r, b, _) in enumerate(cells):
        h = np.zeros((1, 4))
        for step in range(5)[:: -1 if side else 1]:
            want[step, :, side] = h = np.tanh(x[step] @ w.data.T + h @ r.data.T + b.data)
    (got,) = run(one_operator("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [tensor((5, 1, 8))], **options), x)
    np.testing.assert_allclose(got, want.reshape(5, 1, 8), atol=1e-5)


@pytest.mark.parametrize("regular", [False, True])
def test_detections(regular):
    anchors = constant(np.float32([[0.5, 0.5, 0.2, 0.2], [0.5, 0.51, 0.2, 0.2], [0.1, 0.1, 0.2, 0.2]]))
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "use_regular_nms": regular}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5} | {f"{name}_scale": 10.0 for name in "yxhw"}
    inputs, outputs = [tensor((1, 3, 4)), tensor((1, 3, 3)), anchors], [tensor(()) for _ in range(4)]
    offsets = np.float32([[[0, 0, 0, 0], [0, 0, 0, 0], [5, 0, 0, 0]]])
    scores = np.float32([[[1, 0.1, 0.9], [1, 0.1, 0.8], [1, 0.5, 0.2]]])
    boxes, classes, best, count = run(
        one_operator("TFLite_Detection_PostProcess", inputs, outputs, options), offsets, scores
    )
    np.testing.assert_allclose(boxes, [[[0.4, 0.4, 0.6, 0.6], [0.1, 0, 0.3, 0.2], [0, 0, 0, 0]]], atol=1e-6)
    np.testing.assert_allclose([classes[0], best[0]], [[1, 0, 0], [0.9, 0.5, 0]])
    assert count.tolist() == [2]


def test_a_row_set_by_slices_keeps_its_shape():
    items, row, index = tensor((3, 2)), tensor((1, 2)), tensor((), "int32")
    following, low, high, size, start = (tensor(shape, "int32") for shape in [(), (1,), (1,), (2,), (2,)])
    head, tail, y = (tensor((None, 2)) for _ in range(3))
    operators = [
        Operator("ADD", [index, constant(1)], [following]),
        Operator("RESHAPE", [index, constant([1])], [low]),
        Operator("RESHAPE", [following, constant([1])], [high]),
        Operator("CONCATENATION", [low, constant([-1])], [size]),
        Operator("CONCATENATION", [high, constant([0])], [start]),
        Operator("SLICE", [items, constant([0, 0]), size], [head]),
        Operator("SLICE", [items, start, constant([-1, -1])], [tail]),
        Operator("CONCATENATION", [head, row, tail], [y]),
    ]
    function = reading.concrete_function(codec.encode(Model([Subgraph("main", [items, row, index], [y], operators)])))
    assert function.outputs[0].shape == (3, 2)
    assert function(tf.zeros((3, 2)), tf.ones((1, 2)), tf.constant(1))["x"].numpy().tolist() == [[0, 0], [1, 1], [0, 0]]


def edited(data, change):
    fields = flatbuffer.decode(data)
    change(fields)
    return flatbuffer.encode(fields)


def test_packed_and_sparse_constants():
    data = one_operator("DENSIFY", [constant(np.int8([[0] * 4] * 2))], [tensor((2, 4), "int8")])

    def stored(values, **tensor_fields):
        def change(fields):
            fields["buffers"][1]["data"] = values
            fields["subgraphs"][0]["tensors"][0] |= tensor_fields

        return run(edited(data, change))[0].tolist()

    assert stored([0x21, 0xF8, 0, 0x70], type="int4") == [[1, 2, -8, -1], [0, 0, 0, 7]]
    rows = {
        "format": 1,
        "segments_tag": 3,
        "segments": {"values": [0, 1, 2]},
        "indices_tag": 3,
        "indices": {"values": [1, 0]},
    }
    sparsity = {
        "traversal_order": [0, 1, 2],
        "block_map": [1],
        "dimensions": [{"dense_size": 2}, rows, {"dense_size": 2}],
    }
    assert stored([1, 2, 3, 4], sparsity=sparsity) == [[0, 0, 1, 2], [3, 4, 0, 0]]
    with pytest.raises(ValueError, match="times its size"):
        stored([1], sparsity=sparsity, shape=[2**20, 2**20])
    repeated = rows | {"segments": {"values": [0, 200]}, "indices": {"values": [0] * 200}}
    with pytest.raises(ValueError, match="indices do not fit"):
        stored([1], sparsity={"traversal_order": [0, 1], "dimensions": [repeated, {"dense_size": 500}]}, shape=[1, 500])


def test_subgraphs_that_call_themselves_are_refused():
    x, y = tensor((), "bool"), tensor((), "bool")
    branch = Operator("IF", [x, x], [y], {"then_branch": 0, "else_branch": 0})
    with pytest.raises(RuntimeError, match="deep"):
        run(codec.encode(Model([Subgraph("main", [x], [y], [branch])])))


def test_huge_tensors_and_files_are_refused(tmp_path):
    with pytest.raises(RuntimeError, match="too many elements"):
        run(one_operator("FILL", [constant([2**20, 2**20]), constant(1.0)], [tensor((1, 1))]))
    write = tf.function(lambda: tf.io.write_file(str(tmp_path / "written"), "text"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([write.get_concrete_function()])
    converter.allow_custom_ops = True
    with pytest.raises(RuntimeError, match="may not run WriteFile"):
        run(converter.convert())
    assert not list(tmp_path.iterdir())


def test_damaged_files_are_refused_within_a_memory_cap():
    script = """
        import resource, numpy as np, tensorflow as tf
        from lite_models import *
        kernel, bias = levels((4, 3, 3, 2), "i1", [0.1] * 4), levels(4, "i4", [0.01] * 4)
        ends = tensor((1, 5, 5, 2), "int8", 0.1), tensor((1, 5, 5, 4), "int8", 0.1)
        spec = tf.TensorSpec([2, 3])
        grow = lambda x: tf.cond(x[0, 0] > 0, lambda: tf.tile(x, [2, 1]), lambda: tf.pad(x, [[1, 1], [0, 0]]))
        traced = tf.function(grow, autograph=False).get_concrete_function(spec)
        files = [
            one_operator("CONV_2D", [ends[0], kernel, bias], [ends[1]], stride_w=1, stride_h=1),
            tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module()).convert(),
        ]
        for data in files:
            run(data)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        refused = 0
        for turn in range(TURNS):
            data = bytearray(files[turn % 2])
            for at in RNG.integers(0, len(data), RNG.integers(1, 4)):
                data[at] = RNG.choice([0, 1, 127, 255, RNG.integers(256)])
            try:
                run(bytes(data[: RNG.integers(len(data))] if turn % 10 == 0 else data))
            except (ValueError, RuntimeError):
                refused += 1
        assert TURNS // 4 < refused < TURNS
    """
    command = [sys.executable, "-c", "TURNS = 300\n" + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


def test_inspect_and_analyzer(tmp_path, capsys):
    from headrace.cli.inspection import inspect

    (path := tmp_path / "model").write_bytes(data := dense_file()[0])
    inspect(str(path))
    tf.lite.experimental.Analyzer.analyze(model_content=data)
    printed = capsys.readouterr().out
    assert "input x: float32 (None, 3)" in printed and "ops (1 nodes): FULLY_CONNECTED 1" in printed
    assert "Op#0 FULLY_CONNECTED(T#0, T#1, T#2) -> [T#3]" in printed
    path.write_bytes(data[:100])
    with pytest.raises(SystemExit, match="outside"):
        inspect(str(path))
