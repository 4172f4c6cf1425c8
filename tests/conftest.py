import os
import subprocess
import sys
import textwrap

import pytest

os.environ.setdefault("HEADRACE_DEBUG", "verify")
os.environ["KERAS_BACKEND"] = "tensorflow"


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=["real", "emulated"], help="run the tests with a GPU as the default device")


def pytest_configure(config):
    config.emulated_driver = None
    if config.getoption("gpu"):
        os.environ["HEADRACE_GPU"] = "1"
    if config.getoption("gpu") == "emulated":
        from gpu.emulated_driver import EmulatedDriver

        config.emulated_driver = EmulatedDriver().install()
    import tensorflow as tf

    dir(tf.raw_ops)  # registers every op
    if config.getoption("gpu"):
        assert tf.config.list_physical_devices("GPU"), "there is no GPU; `HEADRACE_GPU=1 headrace info` says why"
        tf.config.experimental.enable_tensor_float_32_execution(False)


@pytest.fixture
def eager_on_cpu(monkeypatch):
    """With --gpu, only functions run there, so that eager ops are an independent answer."""
    from headrace.core.context import overridden
    from headrace.runtime.accelerators import placement

    if placement:
        monkeypatch.setattr(placement, "run_op", overridden(device="/CPU:0")(placement.run_op))


@pytest.fixture
def session():
    """A default session of a new default graph."""
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as opened:
        yield opened


@pytest.fixture
def run_python(tmp_path):
    """Runs source text as a file in a new interpreter, and gives the finished process."""

    def run(source, *, check=True, **environment):
        script = tmp_path / "program.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script], capture_output=True, text=True, env=os.environ | environment, cwd=tmp_path
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run
