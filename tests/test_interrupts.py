"""Ctrl-C, forks and other threads leave functions and variables usable and right."""

import itertools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def interrupted(work, moment):
    """Raises KeyboardInterrupt at one of the places where Python looks for signals. False if `work` ends before it."""
    moments = itertools.count()

    def strike(frame, event, arg):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return False


@pytest.mark.parametrize("traced", [False, True])
def test_an_interrupted_update_leaves_no_lock_garbage_or_stale_weights(traced):
    weights, x = tf.Variable(tf.ones([128, 128])), tf.eye(40, 128)
    product = tf.function(lambda: x @ weights)

    def update():
        weights.scatter_add(tf.IndexedSlices(tf.ones([128, 128]) * 0.5, tf.range(128)))

    update = tf.function(update) if traced else update
    for _ in range(4):
        update()
    for moment in itertools.count():
        before = weights.value()  # so that the update must copy it
        product()
        stopped = interrupted(update, moment)
        assert not weights.handle._value.lock.locked()
        assert np.unique(weights - before).tolist() in ([0], [0.5])
        np.testing.assert_array_equal(product(), weights[:40])
        if not stopped:
            break


def test_an_interrupted_trace_leaves_the_thread_eager():
    def body(x):
        return tf.cond(x > 0, lambda: x + 1, lambda: x)

    x = tf.constant(1)
    tf.function(body, autograph=False)(x)
    for moment in itertools.count():
        function = tf.function(body, autograph=False)
        stopped = interrupted(lambda: function.get_concrete_function(x), moment)  # noqa: B023
        assert tf.executing_eagerly()
        if moment % 20 == 0:
            assert function(x) == 2
        if not stopped:
            break
    assert moment > 100


def test_a_first_trace_that_failed_may_make_its_variables_again():
    made, failures = [], [KeyboardInterrupt]

    @tf.function(autograph=False)
    def function():
        if failures:
            raise failures.pop()
        made.extend([] if made else [tf.Variable(3.0)])
        return made[0] * 2

    with pytest.raises(KeyboardInterrupt):
        function()
    assert function() == 6


def test_a_variable_may_be_resized_while_another_thread_uses_it():
    variable, done = tf.Variable([1.0], shape=[None]), threading.Event()
    total = tf.function(lambda: tf.reduce_sum(variable * 2))

    def resize():
        for size in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle([2, 64, 4096])):
            variable.assign(np.full(size, 1 / size, np.float32))

    thread, interval = threading.Thread(target=resize), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    thread.start()
    try:
        assert {float(total()) for _ in range(2000)} == {2}
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")
def test_each_job_of_the_soak(monkeypatch):
    """Without the threads and signals of `make soak`, whose timing no seed fixes."""
    monkeypatch.delenv("HEADRACE_DEBUG")
    command = [sys.executable, Path(__file__).with_name("soak.py"), "--seconds=0", "--threads=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_child_traces_although_another_thread_was_reading_a_signature(run_python):
    run_python("""
        import os, signal, threading, tensorflow as tf
        inside = threading.Event()

        class Slow:
            __name__, __call__ = "slow", lambda self: None

            @property
            def __signature__(self):
                inside.set()
                threading.Event().wait()

        threading.Thread(target=tf.function(Slow()), daemon=True).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(200)
            os._exit(int(tf.function(lambda x: x - 1)(1)))
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_an_interrupted_removal_closes_no_descriptor_twice(tmp_path):
    """The second time, the number may stand for another thread's file."""
    folder, remove, strikes = tmp_path / "old", tf.io.gfile.rmtree, []
    for moment in range(300):
        (folder / "variables").mkdir(parents=True, exist_ok=True)
        (folder / "variables" / "data").touch()
        strikes.append(interrupted(lambda: remove(folder), moment))  # a second close would raise another error
    assert strikes[0] and not strikes[-1] and not folder.exists()


def test_removal_follows_no_link(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "data").touch()
    (tmp_path / "old" / "inner").mkdir(parents=True)
    (tmp_path / "old" / "inner" / "link").symlink_to(tmp_path / "kept")
    tf.io.gfile.rmtree(tmp_path / "old")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "kept"]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize("name, call", [("matmul", "tf.matmul(z, z)"), ("linalg.inv", "tf.linalg.inv(z)")])
def test_a_fork_waits_for_blas_and_lapack(run_python, name, call):
    """The call ends only once the fork has begun, and the fork's patience with other locks is over at once."""
    run_python(f"""
        import os, signal, threading, numpy as np, tensorflow as tf
        from headrace.core import locks
        z = tf.eye(3, batch_shape=[2], dtype="complex64")
        {call}
        inside, given_up, ended = threading.Event(), threading.Event(), threading.Event()
        plain, release = np.{name}, locks._release

        def slow(*args):
            inside.set()
            given_up.wait()
            ended.set()
            return plain(*args)

        np.{name}, locks._PATIENCE_SECONDS = slow, 0.01
        locks._release = lambda: (release(), given_up.set())
        threading.Thread(target=lambda: {call}, daemon=True).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(120)
            os._exit(0 if ended.is_set() and np.array_equal({call}, z) else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)
