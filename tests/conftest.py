import os
import subprocess
import sys
import textwrap

import pytest

os.environ.setdefault("HEADRACE_DEBUG", "verify")
os.environ["KERAS_BACKEND"] = "tensorflow"


def pytest_configure():
    import tensorflow as tf

    dir(tf.raw_ops)  # registers every op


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
