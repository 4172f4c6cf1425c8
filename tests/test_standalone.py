"""`headrace compile`: C programs linked to compiled models, natively and for AArch64 under QEMU."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from headrace.cli.main import main
from headrace.targets.llvm.machine import host

RNG = np.random.default_rng(0)
ARM = ["--target", "aarch64-linux-gnu"]
TARGETS = {"host": [], "avx2": ["--target", "x86_64-linux-gnu"], "neon": ARM, "dotprod": [*ARM, "--cpu", "dotprod"]}
CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "net.h"

int main(void) {
    net_threads threads;
    char *workspace = malloc(NET_WORKSPACE_BYTES + 1);
    %(buffers)s
    if (net_threads_start(&threads, 3) != 3) return 9;
    for (int turn = 0; turn < 3; turn++) {
        int status = net_run(%(names)s, workspace + 1, turn ? &threads : NULL);
        if (status) return fputs(net_message(status), stderr), 1;
        %(writes)s
    }
    net_threads_stop(&threads);
    return fputs(NET_INPUT_0_NAME, stderr) < 0;
}
"""


@pytest.fixture
def compile_model(tmp_path, monkeypatch):
    def run(path, *flags):
        monkeypatch.setattr(sys, "argv", ["headrace", "compile", str(path), "-o", str(tmp_path / "out"), *flags])
        main()
        return tmp_path / "out"

    return run


@pytest.fixture
def run_compiled(compile_model):
    """Compiles a model for a target, links a C program to it, and gives the finished process."""

    def run(path, target, inputs, expected, *flags):
        foreign = target in ("neon", "dotprod") and not host().is_arm
        compiler, runner = ("aarch64-linux-gnu-gcc", ["qemu-aarch64"]) if foreign else ("cc", [])
        if not all(map(shutil.which, [compiler, *runner])) or (target == "avx2" and host().vector_bytes < 32):
            pytest.skip(f"nothing here can run {target}")
        folder = compile_model(path, "--name", "net", *TARGETS[target], *flags)
        arrays = [*inputs, *expected]
        buffers = [f"void *a{n} = malloc({x.nbytes});" for n, x in enumerate(arrays)]
        buffers += [f"if (!fread(a{n}, {x.nbytes}, 1, stdin)) return 8;" for n, x in enumerate(inputs)]
        writes = [f"fwrite(a{n}, {x.nbytes}, 1, stdout);" for n, x in enumerate(arrays) if n >= len(inputs)]
        names = ", ".join(f"a{n}" for n in range(len(arrays)))
        parts = {"buffers": "\n".join(buffers), "names": names, "writes": "\n".join(writes)}
        (folder / "main.c").write_text(CALLER % parts)
        link = [compiler, "-std=c99", "-Wall", "-Werror", "main.c", "net.o", "-lm", *["-static"] * foreign]
        subprocess.run(link, cwd=folder, check=True)
        given = b"".join(x.tobytes() for x in inputs)
        done = subprocess.run([*runner, "./a.out"], cwd=folder, input=given, capture_output=True)
        offset = 0
        for want in expected * 3 if done.returncode == 0 else ():
            got = np.frombuffer(done.stdout, want.dtype, want.size, offset).reshape(want.shape)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
            offset += want.nbytes
        return done

    return run


def saved(function, folder, *specs):
    module = tf.Module()
    module.state = getattr(function, "state", None)
    tf.saved_model.save(module, str(folder), tf.function(function).get_concrete_function(*specs))
    return folder


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    image, words = tf.keras.Input((21, 19, 3), name="image"), tf.keras.Input((7,), dtype="int32", name="words")
    x = layers.BatchNormalization()(layers.Conv2D(48, 3, padding="same", activation="relu")(image))
    x = layers.DepthwiseConv2D(3, 2)(layers.Conv2D(50, 3, activation="swish")(x))
    y = layers.Embedding(30, 10)(words)
    y = layers.LSTM(13)(layers.LayerNormalization()(layers.MultiHeadAttention(2, 5)(y, y)))
    joined = layers.Concatenate()([layers.GlobalMaxPooling2D()(x), y])
    model = tf.keras.Model([image, words], [layers.Dense(5, "softmax")(joined), y])
    model.save(path := tmp_path_factory.mktemp("models") / "my model ü.keras")
    inputs = [RNG.standard_normal((3, 21, 19, 3), np.float32), RNG.integers(0, 30, (3, 7), np.int32)]
    return path, inputs, [y.numpy() for y in model(inputs)]


@pytest.mark.parametrize("target", ["host", "avx2", "neon"])
def test_a_keras_model_gives_pythons_outputs(network, run_compiled, target):
    done = run_compiled(network[0], target, *network[1:], "--batch", "3")
    assert (done.returncode, done.stderr) == (0, b"image")


def test_a_bad_index_is_a_status(network, run_compiled):
    path, (image, words), expected = network
    done = run_compiled(path, "host", [image, words + 30], expected, "--batch", "3")
    assert (done.returncode, done.stderr) == (1, b"GatherV2: a value is out of range")


@pytest.mark.parametrize("target", ["host", "neon"])
def test_a_saved_model_with_control_flow_and_constants(run_compiled, tmp_path, target):
    w = RNG.standard_normal((40, 40)).astype(np.float32) / 8

    def function(x):
        square = tf.matmul(w, w)
        while tf.reduce_max(x) < 50:
            x = tf.abs(x @ square) + 2 * x if x[0, 0] > 5 else x + 1
        return {"b": tf.sin(tf.cast(x, tf.float64) / 99), "a": tf.argmax(x, 1), "c": x > 40}

    x = RNG.random((2, 40), np.float32)
    expected = [y.numpy() for y in tf.nest.flatten(function(tf.constant(x)))]
    path = saved(function, tmp_path / "model", tf.TensorSpec([None, None]))
    assert run_compiled(path, target, [x], expected, "--shape", "x=2,40").returncode == 0


@pytest.mark.parametrize("target", TARGETS)
def test_an_int8_tflite_model_gives_the_interpreters_outputs(run_compiled, tmp_path, target):
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    stack = [layers.Conv2D(8, 3), layers.DepthwiseConv2D(3), layers.Conv2D(20, 3, activation="relu"), layers.Flatten()]
    converter = tf.lite.TFLiteConverter.from_keras_model(
        tf.keras.Sequential([tf.keras.Input((15, 15, 3)), *stack, layers.Dense(9)])
    )
    x = RNG.standard_normal((1, 15, 15, 3), np.float32)
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[x]]
    (path := tmp_path / "model.tflite").write_bytes(converter.convert())
    runner = tf.lite.Interpreter(str(path)).get_signature_runner()
    expected = list(runner(**dict.fromkeys(runner.get_input_details(), x)).values())
    assert run_compiled(path, target, [x], expected).returncode == 0


def test_the_android_object_needs_only_the_c_library(network, compile_model):
    folder = compile_model(network[0], "--target", "aarch64-linux-android")
    assert (folder / "my_model__.o").read_bytes()[18:20] == (183).to_bytes(2, "little")  # ELF's number for AArch64
    if shutil.which("aarch64-linux-gnu-nm"):
        listed = subprocess.check_output(["aarch64-linux-gnu-nm", "-gP", folder / "my_model__.o"], text=True)
        names = {kind: set(re.findall(rf"^(\S+) {kind}", listed, re.MULTILINE)) for kind in "TU"}
        assert names["T"] == {f"my_model___{name}" for name in ("run", "threads_start", "threads_stop")}
        assert all(name.startswith(("mem", "sem_", "pthread_", "sched_")) for name in names["U"])


def test_names_from_a_model_stay_data(run_compiled, tmp_path):
    words = tf.keras.Input((2,), name='"; #include <x> ??) \\ é\n')
    model = tf.keras.Model(words, words * 2)
    model.save(tmp_path / "model.keras")
    done = run_compiled(
        tmp_path / "model.keras", "host", [np.ones((1, 2), np.float32)], [np.full((1, 2), 2, np.float32)]
    )
    assert (done.returncode, done.stderr.decode()) == (0, words.name)


def test_one_error_lists_every_op_that_cannot_be_compiled(compile_model, tmp_path):
    def function(x):
        with tf.name_scope("spectrum"):
            x = tf.linalg.sqrtm(x)
        with tf.name_scope("counter"):
            function.state.assign_add(1.0)
        return tf.boolean_mask(x, x > 0)

    function.state = tf.Variable(0.0)
    with pytest.raises(SystemExit) as refusal:
        compile_model(saved(function, tmp_path / "model", tf.TensorSpec([3, 3])))
    for part in ("MatrixSquareRoot in .*spectrum", "AssignAddVariableOp in .*counter.*changes a variable", "Where in"):
        refusal.match(part)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give sizes that fit it with --shape"),
        (["--shape", "y=1,2"], "there is no input 'y'"),
        (["--shape", "x=1,-2"], "positive sizes"),
        (["--target", "riscv64-linux-gnu"], "must be x86_64 or aarch64"),
        ([*ARM, "--cpu", "avx2"], "one of neon, dotprod"),
        (["--name", "a b"], "C identifier"),
        (["--signature", "other"], "serving_default"),
    ],
)
def test_bad_options_are_named(compile_model, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        compile_model(saved(lambda x: x + 1, tmp_path / "model", tf.TensorSpec([None, None])), *flags)


@pytest.mark.parametrize("target", ["host", "neon"])
def test_kernels_that_take_turns_on_a_large_array(run_compiled, tmp_path, target):
    def attend(x):
        return tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x

    x = RNG.standard_normal((16, 260, 4), np.float32)
    path = saved(attend, tmp_path / "model", tf.TensorSpec(x.shape))
    assert run_compiled(path, target, [x], [attend(x).numpy()]).returncode == 0
