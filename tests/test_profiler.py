"""`headrace profile` and tf.profiler.experimental."""

import json
import subprocess
import sys
import threading

import pytest
import tensorflow as tf

from headrace.distribute.cluster import free_addresses, split_address
from headrace.formats import schemas

PROGRAM = """\
import sys, tensorflow as tf
@tf.function
def square(x):
    return tf.nn.relu(tf.matmul(x, x))
for _ in range(3):
    result = square(tf.random.normal([64, 64]))
print(result.shape, sys.argv[1:])
"""


def profile(folder, *arguments):
    command = [sys.executable, "-m", "headrace", "profile", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder)


def test_the_command_names_the_users_line_and_writes_a_trace(tmp_path):
    (tmp_path / "model.py").write_text(PROGRAM)
    done = profile(tmp_path, "model.py", "--rows", "x")
    assert (done.returncode, done.stdout) == (0, "(64, 64) ['--rows', 'x']\n")
    (row,) = [line.split() for line in done.stderr.splitlines() if "model.py:4" in line and "contract" in line]
    assert row[1] == "3"
    events = json.loads((tmp_path / "headrace-trace.json").read_text())["traceEvents"]
    assert sum("MatMul" in event["name"] and event["ph"] == "X" for event in events) >= 3


def test_the_command_refuses_a_missing_script(tmp_path):
    done = profile(tmp_path, "absent.py")
    assert (done.returncode, done.stderr) == (1, "headrace profile: absent.py does not exist\n")


def test_the_interface_records_kernels_and_spans(tmp_path):
    double = tf.function(lambda x: tf.exp(x) * 2)
    with tf.profiler.experimental.Profile(tmp_path), tf.profiler.experimental.Trace("train", step_num=7, _r=1):
        with pytest.raises(tf.errors.AlreadyExistsError):
            tf.profiler.experimental.start(tmp_path)
        assert double(tf.zeros([5000])).numpy().sum() == 10000
    (trace,) = tmp_path.glob("plugins/profile/*/trace.json")
    names = [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
    assert "train step_num=7" in names and any("Mul" in name for name in names)
    with pytest.raises(tf.errors.UnavailableError):
        tf.profiler.experimental.stop()
    assert set(names) == event_names(trace.parent)


def event_names(folder):
    (path,) = folder.rglob("*.xplane.pb")
    (plane,) = schemas.XSpace.FromString(path.read_bytes()).planes
    return {plane.event_metadata[event.metadata_id].name for line in plane.lines for event in line.events}


def test_a_client_profiles_a_running_process(tmp_path):
    _, port = split_address(free_addresses(1)[0])
    profiler, done, step = tf.profiler.experimental, threading.Event(), tf.function(lambda x: tf.tanh(x) + 1)
    profiler.server.start(port)
    with pytest.raises(tf.errors.UnavailableError, match="ran no kernel"):
        profiler.client.trace(f"grpc://127.0.0.1:{port}", tmp_path, 1)

    def work():
        while not done.wait(0.001):
            step(ones)

    step(ones := tf.ones(100))
    (worker := threading.Thread(target=work)).start()
    try:
        profiler.client.trace(f"grpc://127.0.0.1:{port}", tmp_path, 200, num_tracing_attempts=1000)
        table = profiler.client.monitor(f"127.0.0.1:{port}", 200)
    finally:
        done.set()
        worker.join()
    assert any("Add" in name for name in event_names(tmp_path))
    assert table.endswith("kernels and host ops")
