"""What can be checked of the GPU target on a machine without a card."""

import ctypes.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
emulating = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it links a stand-in libcuda")


@emulating
@pytest.mark.timeout(600)
@pytest.mark.parametrize("path", ["gpu/test_gpu_kernels.py", "gpu/test_gpu_programs.py"])
def test_on_the_emulated_driver(path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--gpu=emulated", TESTS / path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-4000:] + done.stderr[-4000:]


EMULATED = f"""
        import sys
        sys.path.append({str(TESTS)!r})
        from gpu.emulated_driver import EmulatedDriver
        driver = EmulatedDriver().install()
        import tensorflow as tf
"""


@emulating
def test_no_card_is_listed_or_opened_by_default(run_python):
    program = """
        assert not tf.config.list_physical_devices("GPU") and "CPU" in tf.square([2.0]).device and not driver.calls
    """
    run_python(EMULATED + program, HEADRACE_GPU="")


@emulating
def test_cards_are_hidden_and_divided(run_python):
    program = """
        gpu = tf.config.list_physical_devices("GPU")[1]
        tf.config.set_visible_devices(gpu, "GPU")
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(1)] * 3)
        assert len(tf.config.list_logical_devices("GPU")) == 3 and not driver.calls["cuDevicePrimaryCtxRetain"]
        with tf.device("/GPU:2"):
            assert tf.fill([1000], 1.0).device.endswith("GPU:2")
            assert {card for *_, card in driver.blocks.values()} == {2}
            tf.fill([300_000], 1.0)
    """
    done = run_python(EMULATED + program, check=False, HEADRACE_GPU="1")
    assert "GPU:2 has no room for 1,200,000 bytes" in done.stderr


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="this machine has the driver")
def test_without_a_driver_only_info_says_so(run_python, monkeypatch):
    done = run_python("import tensorflow as tf; assert 'CPU' in tf.square([2.0]).device", HEADRACE_GPU="1")
    assert not done.stdout + done.stderr
    monkeypatch.setenv("HEADRACE_GPU", "1")
    done = subprocess.run([sys.executable, "-m", "headrace", "info"], capture_output=True, text=True)
    assert "driver is not installed" in done.stdout
