"""tf.compat.v1."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v1 as v1

from headrace.compat import old_arguments
from headrace.compat.manifest.v1_shared import OLD_PARAMETERS


def test_the_versions_are_modules():
    import tensorflow.compat.v2 as v2
    from tensorflow.compat.v2.nn import relu

    assert v2 is tf
    assert relu is tf.nn.relu is v1.nn.relu
    assert v1.log is tf.math.log
    assert v1.compat.v1 is v1
    assert v1.where is not tf.where
    assert v1.image.resize is not tf.image.resize  # today's function would give other pixels


def test_every_old_parameter_has_a_meaning_or_is_refused():
    refused = set()
    for path in OLD_PARAMETERS:
        adapted = getattr(old_arguments, path)
        current = inspect.signature(adapted.__wrapped__).parameters
        refused |= {old for old in inspect.signature(adapted).parameters if not old_arguments._new_name(old, current)}
    assert refused - set(old_arguments._HINTS.split()) == set()
    with pytest.raises(TypeError, match="shape"):
        v1.constant(1, shape=[2], verify_shape=True)


def test_a_script_without_eager_execution_fits_a_line():
    script = """if True:
        import tensorflow.compat.v1 as tf
        tf.disable_v2_behavior()
        tf.Variable(0.0)
        tf.reset_default_graph()
        x, w = tf.placeholder(tf.float32, [None]), tf.Variable(0.0)
        train = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.square(w * x - 3 * x)))
        session = tf.InteractiveSession()
        tf.global_variables_initializer().run()
        for _ in range(50):
            train.run({x: [1, 2]})
        print(w.name, round(float(w.eval()), 3), tf.executing_eagerly())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Variable:0 3.0 False\n"


def test_only_fetched_updates_run_and_each_session_has_its_own_values(session):
    count = tf.Variable(0)
    step, other = count.assign_add(1), v1.Session()
    count.assign(100)
    with pytest.raises(tf.errors.FailedPreconditionError, match="Variable:0"):
        session.run(step)
    session.run(count.initializer)
    other.run(count.initializer)
    assert [session.run(step), session.run(step), other.run(count)] == [1, 2, 0]


def test_fed_and_fetched_arrays_are_not_shared(session):
    x, w, fed = v1.placeholder(tf.float32, [2]), tf.Variable([0.0, 0.0]), np.ones(2, np.float32)
    session.run(w.assign(x), {x: fed})[:] = 7
    fed[:] = 9
    assert w.eval().tolist() == [1, 1]


def test_a_loop_is_differentiated_after_it_has_run(session):
    x = v1.placeholder(tf.float32, [])
    y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), [0, 1.0])[1]
    assert y.eval({x: 2}) == 8
    assert session.run([y, *tf.gradients(y, x)], {x: 2}) == [8, 12]
    assert y.eval({x: 3}) == 27


def test_an_imported_graph_runs(session):
    with tf.Graph().as_default() as source:
        tf.multiply(v1.placeholder(tf.float32, [None], "x"), 3.0, name="y")
    v1.import_graph_def(source.as_graph_def(), name="")
    assert session.run("y:0", {"x:0": [1, 2]}).tolist() == [3, 6]


def test_a_saver_keeps_the_newest_and_restores_all_or_nothing(session, tmp_path):
    a, b = tf.Variable(1.0, name="a"), tf.Variable([2.0], name="b")
    saver = v1.train.Saver(max_to_keep=2)
    session.run(v1.global_variables_initializer())
    paths = [saver.save(session, tmp_path / "model", step) for step in range(3)]
    assert sorted(path.name for path in tmp_path.glob("*.index")) == ["model-1.index", "model-2.index"]
    a.load(5.0)
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        v1.train.Saver({"a": a, "absent": b}).restore(session, paths[-1])
    assert a.eval() == 5
    saver.restore(session, paths[-1])
    assert a.eval() == 1


def test_older_file_functions(tmp_path):
    v1.gfile.MakeDirs(tmp_path / "a")
    with v1.gfile.FastGFile(tmp_path / "a/x", "w") as file:
        file.write("text")
    v1.gfile.Copy(tmp_path / "a/x", tmp_path / "a/y")
    v1.gfile.Rename(tmp_path / "a/x", tmp_path / "a/z")
    assert sorted(v1.gfile.ListDirectory(tmp_path / "a")) == ["y", "z"]
    assert v1.gfile.Stat(tmp_path / "a/y").length == 4
    v1.gfile.DeleteRecursively(tmp_path / "a")
    assert not v1.gfile.Exists(tmp_path / "a")


def test_a_session_takes_a_config(run_python):
    done = run_python("""
        import tensorflow.compat.v1 as tf
        tf.disable_v2_behavior()
        config = tf.ConfigProto(allow_soft_placement=True, intra_op_parallelism_threads=3, device_count={"GPU": 0})
        config.gpu_options.allow_growth = True
        print(tf.Session(config=config).run(tf.constant(2) + 1), tf.config.threading.get_intra_op_parallelism_threads())
    """)
    assert done.stdout == "3 3\n"


def test_an_imported_graph_keeps_its_control_edges():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.int32, (), "x")
        with tf.control_dependencies([tf.Assert(x > 0, ["not positive"])]):
            tf.identity(x, "y")
            tf.no_op("check")
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph.as_graph_def(), name="")
        assert session.run("y:0", {"x:0": 2}) == 2
        for fetch in ("y:0", "check"):
            with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
                session.run(fetch, {"x:0": -1})
