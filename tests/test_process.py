"""What needs a process of its own: imports, the command, the cache, signals, forks and narrower CPUs."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tensorflow as tf

from headrace.compat import manifest, namespace
from headrace.runtime.cache import KernelCache
from headrace.runtime.cache_fillers import filling
from headrace.targets.llvm.backend import Backend
from headrace.targets.llvm.machine import host

COMPILES = """
    import tensorflow as tf
    from headrace.runtime.jit import jit
    print(float(tf.function(lambda x: tf.reduce_sum(x * x))(tf.range(4.0))), jit().compiled)
"""


def test_import_and_a_first_op_are_silent_and_light(run_python):
    done = run_python("""
        import sys, tensorflow as tf
        assert (tf.constant(2.0) + 1).numpy() == 3 and tf.__version__ == "2.21.0"
        assert not {"llvmlite", "scipy", "keras", "ml_dtypes"} & sys.modules.keys()
    """)
    assert done.stdout == done.stderr == ""


def test_every_name_in_the_manifest_resolves():
    for name in manifest.TABLES:
        module = __import__(".".join(filter(None, ["tensorflow", name])), fromlist=["_"])
        for public in namespace.definitions(name):
            assert getattr(module, public) is not None or public == "newaxis"


@pytest.mark.parametrize("package", ["keras", "keras.layers", "python.keras", "compat.v2.nn"])
def test_a_missing_module_is_reported_under_the_name_that_was_asked_for(package):
    with pytest.raises(ModuleNotFoundError, match=f"'tensorflow.{package}.nothing'"):
        __import__(f"tensorflow.{package}.nothing")
    with pytest.raises(ImportError, match="cannot import name 'nothing'"):
        exec(f"from tensorflow.{package} import nothing")


def test_a_missing_name_says_so():
    with pytest.raises(AttributeError, match=r"tf\.nn\.nothing is not implemented in headrace"):
        tf.nn.nothing  # noqa: B018


def test_keras_is_the_real_one():
    import keras
    from tensorflow.keras.layers import Dense

    assert Dense is keras.layers.Dense is tf.keras.layers.Dense


@pytest.fixture
def other_tensorflow(tmp_path):
    """A package that comes before the alias on the path, as Google's does where both are installed."""
    (tmp_path / "other" / "tensorflow").mkdir(parents=True)
    (tmp_path / "other" / "tensorflow" / "__init__.py").write_text("__version__ = 'other'")
    return str(tmp_path / "other")


def test_run_chooses_headrace_for_children_too(other_tensorflow, tmp_path):
    (tmp_path / "parent.py").write_text("""
import subprocess, sys, tensorflow as tf
print(tf.__version__, sys.argv[1:], flush=True)
subprocess.run([sys.executable, "-c", "import tensorflow as tf; print(tf.__version__)"])
sys.exit(3)
""")
    for program in (["parent.py"], ["-m", "parent"]):
        command = [sys.executable, "-m", "headrace", "run", *program, "--help"]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": other_tensorflow}
        )
        assert (done.returncode, done.stdout) == (3, "2.21.0 ['--help']\n2.21.0\n")


def test_importing_tf_from_headrace_claims_the_name(other_tensorflow, run_python):
    done = run_python(
        "from headrace import tf\nimport tensorflow\nprint(tensorflow is tf, tf.__version__)",
        PYTHONPATH=other_tensorflow,
    )
    assert done.stdout == "True 2.21.0\n"
    assert (
        "already loaded"
        in run_python("import tensorflow\nfrom headrace import tf", check=False, PYTHONPATH=other_tensorflow).stderr
    )


def test_info():
    shown = subprocess.run(
        [sys.executable, "-m", "headrace", "info"], capture_output=True, text=True, check=True
    ).stdout
    assert all(word in shown for word in ("2.21.0", "/device:CPU:0", "vector width", "threads", "kernel cache"))


def test_a_damaged_cache_only_costs_a_compile(run_python, tmp_path):
    cache = tmp_path / "cache ü[1]"
    assert [run_python(COMPILES, HEADRACE_CACHE_DIR=str(cache)).stdout for _ in range(2)] == ["14.0 2\n", "14.0 0\n"]
    *others, last = (cache / "kernels").iterdir()
    assert not (cache / "kernels").stat().st_mode & 0o077
    for path in others:
        path.write_bytes(last.read_bytes())
    last.write_bytes(last.read_bytes()[:-9])
    assert [run_python(COMPILES, HEADRACE_CACHE_DIR=str(cache)).stdout for _ in range(2)] == ["14.0 2\n", "14.0 0\n"]
    for path in (cache / "kernels").iterdir():
        path.unlink()
        assert run_python(COMPILES, HEADRACE_CACHE_DIR=str(cache)).stdout.startswith("14.0 ")


def test_cached_steps_serve_other_values_and_keep_their_guards(run_python, tmp_path):
    program = """
        import sys, numpy as np, tensorflow as tf
        table = np.arange(100.0) + {shift}

        @tf.function(input_signature=[tf.TensorSpec([None, None], tf.float64)])
        def f(x):
            for i in tf.range(3):
                x = tf.pow(x, 1.5) / (tf.gather(table, tf.shape(x)[0] + i) + {scale})
            return x @ tf.transpose(x)

        for n in (2, 3, 4, 5, 40, 17, 64):
            x = want = np.linspace(1, 2, n * (n + 1)).reshape(n, -1)
            for i in range(3):
                want = want**1.5 / (table[n + i] + {scale})
            np.testing.assert_allclose(f(x), want @ want.T)
        try:
            f(np.ones((99, 100)))
        except tf.errors.InvalidArgumentError as error:
            print("100" in error.message, "headrace.targets.cpu.target" in sys.modules)
    """
    settings = {"HEADRACE_CACHE_DIR": str(tmp_path), "HEADRACE_DEBUG": ""}
    runs = [run_python(program.format(shift=a, scale=b), **settings).stdout for a, b in ((1, 2), (7, 2), (7, 3))]
    assert runs == ["True True\n", "True False\n", "True True\n"]


def test_other_processes_fill_the_cache_for_a_large_program(tmp_path):
    kernel = "define i64 @k0() {\nret i64 7\n}" + "\n; padding" * 20_000
    cache = KernelCache(tmp_path)
    with filling(cache, host(), {}, [("seven", kernel, 2)], idle_cores=3):
        while cache.load("seven") is None:
            time.sleep(0.01)
    assert cache.load("seven") == Backend(host(), 2).object_code(kernel)


def test_llvms_linker_runs_the_same_code(run_python):
    general = "from headrace.runtime import linking; linking.ElfLinker.suits_host = lambda: False"
    assert run_python("\n    " + general + COMPILES).stdout.startswith("14.0 ")


def test_an_unwritable_or_shared_cache_is_not_used(run_python, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    for folder in (tmp_path / "file", tmp_path):
        done = run_python(COMPILES, HEADRACE_CACHE_DIR=str(folder))
        assert (done.stdout, done.stderr) == ("14.0 2\n", "")
    assert not list((tmp_path / "kernels").iterdir())


def test_the_cache_is_bounded(tmp_path):
    cache = KernelCache(tmp_path, limit=200_000)
    for number in range(200):
        cache.save(f"k{number}", bytes(5000))
    assert sum(size for _, size, _ in cache.entries()) <= 200_000
    assert cache.load("k199") == bytes(5000)


def test_debug_shows_each_stage(run_python):
    shown = run_python(COMPILES, HEADRACE_DEBUG="all").stderr
    assert all(f"[headrace {stage}]" in shown for stage in ("graph", "regions", "ir", "loops", "plan", "llvm", "asm"))


def test_ctrl_c_stops_a_native_loop(run_python):
    done = run_python("""
        import signal, tensorflow as tf

        @tf.function
        def spin(x):
            while x > 0:
                x = tf.exp(tf.sin(x))
            return x

        spin(tf.constant(-1.0))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1, 60)  # again, since Python drops one that strikes a finaliser
            spin(tf.constant(1.0))
        except KeyboardInterrupt:
            print(float(spin(tf.constant(-2.0))))
    """)
    assert done.stdout == "-2.0\n"


def test_a_forked_child_runs_kernels_and_draws_its_own_numbers(run_python):
    done = run_python("""
        import multiprocessing, tensorflow as tf
        total = tf.function(lambda x: tf.reduce_sum(x @ x))

        def work(n):
            return float(total(tf.ones([n, n]))), float(tf.random.uniform([]))

        work(128)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            there, here = pool.apply(work, [256]), work(256)
        print(there[0] == here[0] == 256**3, there[1] != here[1])
    """)
    assert done.stdout == "True True\n"


def test_kernels_are_right_with_256_bit_vectors_and_three_threads():
    tests = [Path(__file__).with_name(name) for name in ("test_kernels.py", "test_random_graphs.py")]
    environment = os.environ | {"HEADRACE_VECTOR_BITS": "256", "TF_NUM_INTRAOP_THREADS": "3"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", *tests], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stdout[-3000:]


def test_type_specs_pass_through_keras_json():
    from keras.src.legacy.saving import json_utils

    specs = [tf.TensorSpec([None, 3], tf.int8), tf.RaggedTensorSpec([2, None], tf.string)]
    assert json_utils.decode(json_utils.Encoder().encode(specs)) == specs
