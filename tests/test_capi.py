"""The C API. tests/capi/expected holds what Google's library prints; conformance/capi.py records it."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap

import capi_programs
import pytest
import tensorflow as tf

from headrace.capi import boundary

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["gcc", "g++", "pkg-config"])) or not sysconfig.get_config_var("Py_ENABLE_SHARED"),
    reason="needs compilers, pkg-config and libpython",
)


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capi") / "a folder"
    subprocess.run([sys.executable, "-m", "headrace", "build-capi", folder], check=True)
    environment = os.environ | {"PKG_CONFIG_PATH": str(folder / "lib/pkgconfig")}
    flags = subprocess.check_output(["pkg-config", "--libs", "tensorflow"], env=environment, text=True)
    return capi_programs.Toolchain(folder / "include", shlex.split(flags), folder)


@pytest.mark.parametrize("name", capi_programs.PROGRAMS)
def test_program_prints_what_googles_library_does(tools, name):
    assert tools.output(name).splitlines() == capi_programs.recorded(name).read_text().splitlines()


def test_headers_stand_alone_in_strict_c(tools):
    headers = sorted((tools.folder / "include").rglob("*.h"))
    command = ["gcc", "-std=c11", "-Wall", "-Werror", "-pedantic", "-fsyntax-only", "-xc", *tools.flags]
    text = "".join(f'#include "{header}"\n' for header in reversed(headers))
    done = subprocess.run([*command, "-"], input=text, capture_output=True, text=True)
    assert (len(headers), done.stderr) == (21, "")


def test_saved_model_is_served(tools, tmp_path):
    model = tf.Module()
    model.a, model.b = tf.Variable(0.5), tf.Variable(2.0)
    serve = tf.function(lambda x: model.a * x + model.b, input_signature=[tf.TensorSpec([None, 1], name="x")])
    tf.saved_model.save(model, tmp_path, serve)
    printed = tools.run(tools.compile("saved_model.c"), tmp_path, "serving_default_x", "StatefulPartitionedCall")
    assert printed.splitlines()[:7] == [
        "a missing model: code 5",
        "other tags: code 5",
        "has a MetaGraphDef 1",
        "a used graph: code 3",
        "x: rank 2 -1 1",
        "y: rank 2 -1 1",
        "y: type 1 [4 1] 2 2.5 3 3.5",
    ]


def test_one_function_under_two_tapes_eagerly_and_in_each_engine(tools):
    lines = tools.run(tools.compile("tracing.c", "-DONLY_HEADRACE")).splitlines()
    values = [line for line in lines if "type 1" in line]
    assert values == ["eager: type 1 [2] 12 36", "traced: type 1 [2] 12 36", "traced: type 1 [2] 12 36"]


def test_kernel_sends_itself_a_tensor(tools):
    printed = tools.run(tools.compile("custom_ops.c", "-DONLY_HEADRACE"), tools.library("op_library.c"))
    assert printed.count("received code 0, first value 8") == 4


def test_plugin_loads_once_and_kernels_use_variables_and_the_rendezvous(tools):
    printed = tools.run(tools.compile("devices.c", "-DONLY_HEADRACE"), tools.library(capi_programs.PLUGIN))
    assert "the same handle again 1" in printed
    assert printed.splitlines()[-5:] == [
        "assigning",
        "received 3 at another address 1",
        "reading",
        "the variable: type 1 [] 5",
        "a change of another shape: code 3",
    ]


def test_gradient_through_a_loop(tools):
    assert "the loop's gradient: type 1 [] 8" in tools.run(tools.compile("sessions.c", "-DONLY_HEADRACE"))


def test_gradients_of_loops_and_functions_never_draw_random_numbers_again(tools):
    lines = tools.run(tools.compile("building.c", "-DONLY_HEADRACE")).splitlines()
    assert [line.removeprefix("own: ") for line in lines if line.startswith("own: ")] == [
        "through nested loops: type 1 [] 64",
        "through a random loop: code 12",
        "beside a random loop, the gradient is the loop's result 1",
        "through a random function: code 12",
        "by the library's gradient function: type 1 [] 5",
    ]


def test_bad_arguments_threads_and_leaks(tools):
    lines = tools.run(tools.compile("stress.c"), "30000").splitlines()
    assert [line for line in lines if not line.endswith("code 3")] == [
        "the result is cleared 1",
        "impossible shapes 1 1",
        "more memory than there is: code 8",
        "in and out without a copy 1",
        "a variable keeps what it was given: type 1 [2] 1 2",
        "right answers in four threads 200",
        "the program keeps Ctrl-C 1 and its locale C",
        "memory is flat 1",
    ]


def run_python(tools, code, *arguments, **environment):
    """Libraries cannot be unloaded, so each test has a process."""
    header = "import sys, ctypes, numpy as np, pytest, tensorflow as tf\n"
    assert tools.run(sys.executable, "-c", header + textwrap.dedent(code), *arguments, **environment) == ""


def test_op_library_in_python(tools, tmp_path):
    code = """
        import subprocess
        flags = [*tf.sysconfig.get_compile_flags()[:1], *tf.sysconfig.get_link_flags()]
        subprocess.run(["gcc", "-shared", "-fPIC", sys.argv[1], "-o", "ops.so", *flags], check=True)
        ops = tf.load_op_library("./ops.so")
        assert tf.load_op_library("./ops.so") is ops
        x = tf.constant([[1.0, 2.0]])
        assert [ops.scale_rows(x, 3).calls.numpy() for _ in range(5)] == [1, 2, 3, 4, 5]
        assert b"exact, 1 sizes from 9" in ops.describe_inputs([1, 2], "exact", sizes=[9]).numpy()
        for error, call in [
            (tf.errors.OutOfRangeError, lambda: ops.scale_rows(x, 0)),
            (tf.errors.InvalidArgumentError, lambda: ops.scale_rows([1.0])),
            (tf.errors.InvalidArgumentError, lambda: ops.describe_inputs([1, 2], "other")),
            (tf.errors.NotFoundError, lambda: ops.scale_rows(tf.cast(x, tf.float64))),
            (ValueError, lambda: tf.function(ops.scale_rows)(x[0])),
        ]:
            pytest.raises(error, call)

        def slope(f):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = f(x)
            return tape.gradient(y, x).numpy().tolist()

        pytest.raises(LookupError, slope, lambda x: ops.scale_rows(x).y)
        tf.RegisterGradient("ScaleRows")(lambda op, dy, _: dy * op.get_attr("factor"))
        model = tf.Module()

        @tf.function(input_signature=[tf.TensorSpec([None, 2])])
        def f(x):
            y = ops.scale_rows(x + 1, factor=3).y
            assert y.shape.as_list() == [None, 2]
            return y * y

        model.f, model.g = f, tf.function(lambda: ops.describe_inputs([1, 2], like=[2, None]), input_signature=[])
        tf.saved_model.save(model, sys.argv[2])
        loaded = tf.saved_model.load(sys.argv[2])
        assert loaded.g() == model.g()
        for each in (f, loaded.f):
            assert each(x).numpy().tolist() == [[36, 81]] and slope(each) == [[36, 54]]
    """
    run_python(tools, code, capi_programs.SOURCES / "op_library.c", tmp_path)


def test_libraries_that_cannot_be_loaded(tools, tmp_path):
    source = tmp_path / "classes.cc"
    source.write_text("namespace tensorflow { struct OpKernel { OpKernel(); }; } static tensorflow::OpKernel kernel;")
    code = r"""
        pytest.raises(tf.errors.UnimplementedError, tf.load_op_library, sys.argv[1]).match(r"C\+\+")
        pytest.raises(tf.errors.NotFoundError, tf.load_op_library, "none.so")
        pytest.raises(tf.errors.NotFoundError, tf.load_library, sys.argv[2])
        pytest.raises(FileNotFoundError, tf.load_library, "none.so")
    """
    run_python(tools, code, tools.library(source), source)


def test_model_runs_on_the_example_device(tools, tmp_path):
    folder = tmp_path / "site-packages/tensorflow-plugins"
    folder.mkdir(parents=True)
    plugin = shutil.copy(tools.library(capi_programs.PLUGIN), folder)
    code = """
        def count(name):
            return ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[1]), f"host_device_{name}").value

        assert [each.device_type for each in tf.config.list_logical_devices()] == ["CPU", *["HOST_DEVICE"] * 2]
        rng = np.random.default_rng(0)
        x, w, b = (rng.normal(size=shape).astype("float32") for shape in [(5, 3), (3, 4), (4,)])
        inputs, weights, bias = tf.constant(x), tf.Variable(w), tf.Variable(b)
        expected = np.maximum(x @ w + b, 0)

        def model(x):
            return tf.nn.relu(tf.nn.bias_add(x @ weights, bias))

        compiled = tf.function(model)
        for device, call, launches in [
            ("/device:HOST_DEVICE:1", model, 3),
            ("/CPU:0", model, 0),
            ("/CPU:0", compiled, 0),
            ("/device:HOST_DEVICE:0", compiled, 3),
            ("/CPU:0", compiled, 0),
        ]:
            for _ in range(5):
                before = count("launches"), count("uploads")
                with tf.device(device):
                    y = call(inputs)
                np.testing.assert_allclose(y, expected, 1e-5, 1e-6)
                assert count("launches") == before[0] + launches, (device, call)
            assert count("uploads") == before[1]
            assert y.device.endswith(device.removeprefix("/"))

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(inputs))
            weights.assign_sub(0.1 * tape.gradient(loss, weights))

        with tf.device("HOST_DEVICE:0"):
            for _ in range(3):
                step()
                w = w - 0.1 * x.T @ (x @ w + b > 0)
                np.testing.assert_allclose(weights, w, 1e-5, 1e-6)
            held = count("allocations")
            for _ in range(20):
                step()
            assert count("allocations") == held
            assert tf.identity(inputs).device.endswith("HOST_DEVICE:0") and inputs.device.endswith("CPU:0")
            assert tf.exp(inputs).device.endswith("CPU:0")
            tf.config.set_soft_device_placement(False)
            pytest.raises(tf.errors.InvalidArgumentError, tf.exp, inputs)
    """
    run_python(tools, code, plugin, PYTHONPATH=str(folder.parent))


def test_a_shape_whose_sizes_are_null_is_refused():
    assert (boundary.read_shape(0, -1), boundary.read_shape(0, 0)) == (None, ())
    with pytest.raises(ValueError, match="NULL"):
        boundary.read_shape(0, 2)
