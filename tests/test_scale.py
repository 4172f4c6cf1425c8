"""Large graphs take work in proportion to their size, and deep structures work or are refused at once."""

import functools
import gc
import itertools
import runpy
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf

v1 = tf.compat.v1
ONES = np.ones((2, 2), np.float32)


def lines_run(work):
    """Counts each turn of a loop or a comprehension too."""
    count = itertools.count()

    def note(*_):
        next(count)
        return note

    before = sys.gettrace()
    sys.settrace(note)
    try:
        work()
    finally:
        sys.settrace(before)
    return next(count)


def chain(x, length):
    return functools.reduce(lambda y, _: tf.tanh(y), range(length), x)


def gradients_and_graph_defs(size, folder):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 2])
        tf.gradients(chain(x, size), x)
    with tf.Graph().as_default():
        tf.import_graph_def(graph.as_graph_def())


def lookups(size, folder):
    with tf.Graph().as_default() as graph:
        x = tf.constant(1.0)
        made = [graph.get_tensor_by_name((x := tf.tanh(x)).name) for _ in range(4 * size)]
        assert all(x.consumers() == [y.op] for x, y in itertools.pairwise(made))


def saved_model(size, folder):
    module = tf.Module()
    module.f = tf.function(lambda x: chain(x, size), [tf.TensorSpec([2, 2])], autograph=False)
    tf.saved_model.save(module, folder)
    tf.function(tf.saved_model.load(folder).f).get_concrete_function(ONES)


def late_restore(size, folder):
    old, new = tf.Module(), tf.Module()
    old.items, new.items = [tf.Variable(n) for n in range(2 * size)], []
    status = tf.train.Checkpoint(new).read(tf.train.Checkpoint(old).write(folder / "ckpt"))
    for _ in old.items:
        new.items.append(tf.Variable(0))
    status.assert_consumed()
    assert new.items[-1] == 2 * size - 1


def variable_arguments(size, folder):
    variables = [tf.Variable(1.0) for _ in range(2 * size)]
    total = tf.function(tf.add_n, autograph=False)
    for _ in range(10):
        assert total(variables) == 2 * size


def long_source(size, folder):
    (path := folder / f"long_{size}.py").write_text("def f(x):\n" + "    x = x + 1\n" * size + "    return x\n")
    tf.function(runpy.run_path(str(path))["f"]).get_concrete_function(ONES)


def maps(size, folder):
    data = functools.reduce(lambda data, _: data.map(tf.negative), range(size), tf.data.Dataset.range(3))
    assert list(data.as_numpy_iterator()) == [0, 1, 2]


def concatenations(size, folder):
    data = functools.reduce(tf.data.Dataset.concatenate, [tf.data.Dataset.range(n, n + 1) for n in range(3 * size)])
    assert list(data.as_numpy_iterator()) == list(range(3 * size))


@pytest.mark.parametrize(
    "work",
    [
        gradients_and_graph_defs,
        lookups,
        saved_model,
        late_restore,
        variable_arguments,
        long_source,
        maps,
        concatenations,
    ],
)
def test_work_is_proportional_to_size(work, tmp_path):
    work(10, tmp_path)
    small, large = (lines_run(functools.partial(work, size, tmp_path)) for size in (50, 200))
    assert large < 4.6 * small


def nested(depth, leaf):
    return functools.reduce(lambda x, n: [[x], {"a": x}, (x,)][n % 3], range(depth), leaf)


def test_deep_structures_work():
    deep = nested(850, 1)
    tf.nest.assert_same_structure(deep, doubled := tf.nest.map_structure(lambda x: 2 * x, deep))
    assert tf.nest.flatten(tf.nest.pack_sequence_as(deep, tf.nest.flatten(doubled))) == [2]
    assert tf.nest.flatten(tf.function(lambda x: x)(nested(300, tf.constant(3)))) == [3]


@pytest.mark.parametrize(
    "use",
    [
        tf.nest.flatten,
        tf.function(lambda x: x),
        lambda x: tf.nest.assert_same_structure(x, x),
    ],
)
def test_deeper_ones_and_cycles_are_refused(use):
    cycle = {}
    cycle["a"] = cycle
    for structure in {"a": nested(20_000, 1)}, cycle:
        with pytest.raises(RecursionError, match="contains itself, or is nested too deeply"):
            use(structure)


def test_a_chain_of_modules_is_saved_up_to_the_limit(tmp_path):
    def above(module, _):
        (outer := tf.Module()).m = module
        return outer

    root = functools.reduce(above, range(3000), variable := tf.Variable(1.0))
    assert root.variables[0] is variable
    path = tf.train.Checkpoint(root).write(tmp_path / "ckpt")
    variable.assign(2)
    tf.train.Checkpoint(root).read(path)
    assert variable == 1
    with pytest.raises(ValueError, match="more than 5000 deep"):
        tf.train.Checkpoint(functools.reduce(above, range(2010), root)).write(path)


def test_a_deep_pipeline_runs_up_to_the_limit():
    data = functools.reduce(lambda data, _: data.take(5), range(9_990), tf.data.Dataset.range(3))
    assert list(data.as_numpy_iterator()) == [0, 1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 10000 stages"):
        functools.reduce(lambda data, _: data.take(5), range(20), data)


def test_code_too_deep_for_autograph_is_traced_as_it_is(tmp_path, caplog):
    cases = "".join(f"    if n == {n}:\n        return x + {n}\n" for n in range(400))
    (path := tmp_path / "cases.py").write_text(f"def f(x, n):\n{cases}")
    assert tf.function(runpy.run_path(str(path))["f"])(tf.constant(1), 399) == 400
    assert "nested too deeply" in caplog.text


def test_variable_arguments_may_be_swapped_and_repeated():
    @tf.function
    def bump(a, b):
        a.assign_add(1.0)
        return b + 0

    x, y = tf.Variable(0.0), tf.Variable(10.0)
    assert [float(bump(*pair)) for pair in [(x, y), (y, x), (x, x), (x, y)]] == [10, 1, 2, 11]


def test_a_trace_goes_with_the_object_that_it_was_made_for():
    def model(value):
        (made := tf.Module()).scale = tf.Variable(value)
        return made

    scaled, first = tf.function(lambda x, model: x * model.scale), model(2.0)
    assert [scaled(tf.ones([n]), first)[0] for n in (1, 2, 1)] == [2, 2, 2]
    assert scaled.experimental_get_tracing_count() == 2
    references = [weakref.ref(first), weakref.ref(first.scale)]
    concrete = scaled.get_concrete_function(tf.ones([1]), model(3.0))
    del first
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert concrete(tf.ones([1])) == 3


@pytest.mark.parametrize("segments", [2, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
def test_wide_segments(name, dtype, segments):
    rng = np.random.default_rng(0)
    data, ids = rng.uniform(0.9, 1.1, (700, 3, 17)).astype(dtype), np.sort(rng.integers(0, segments, 700)) * 2
    if dtype is np.float64:
        data[ids == 0, 0, :3] = np.inf, -np.inf, np.nan
    want = np.full((ids[-1] + 1, 3, 17), name == "prod", dtype)
    for segment in set(ids):
        want[segment] = getattr(np, name)(data[ids == segment].astype(np.float64), 0)
    np.testing.assert_allclose(getattr(tf.math, f"segment_{name}")(data, ids), want, rtol=1e-5, strict=True)


@pytest.mark.parametrize("shape", [(131, 97), (9001,), (700, 4, 3)])
def test_large_rolls_by_any_shift(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1
    rolled = tf.function(lambda x, shift: tf.roll(x, [shift, 2], [-1, 0]) * 2)
    for shift in 0, 1, -5, 96, 97, 20_000:
        np.testing.assert_array_equal(rolled(x, tf.constant(shift)), np.roll(x, [shift, 2], [-1, 0]) * 2)
        np.testing.assert_array_equal(tf.roll(x, shift, -1), np.roll(x, shift, -1))
