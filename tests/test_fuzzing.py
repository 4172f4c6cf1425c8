"""No spoiled argument crashes the process, hangs it, or gets an error from the depths of NumPy."""

import subprocess
import sys
from pathlib import Path

import pytest

FUZZER = Path(__file__).with_name("fuzz_ops.py")


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_spoiled_arguments_are_answered_or_refused():
    done = subprocess.run([sys.executable, FUZZER, "--calls=40", "--compiled=0.005"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
