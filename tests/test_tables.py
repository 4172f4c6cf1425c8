"""Hash tables agree with a dict through any series of changes."""

import copy
import sys

import numpy as np
import pytest
import tensorflow as tf

MAKERS = {
    "string": lambda n: np.array([b"k\0%d" % x * (x % 4) for x in n.ravel().tolist()], object).reshape(n.shape),
    "int64": lambda n: (n - 50) << 40,
    "int32": lambda n: (n - 50).astype(np.int32),
    "float32": lambda n: (n / 4).astype(np.float32),
    "bool": lambda n: n % 2 == 0,
}


@pytest.mark.parametrize("keys", ["string", "int64", "int32", "float32"])
@pytest.mark.parametrize("values, shape", [("string", ()), ("string", (2,)), ("bool", ()), ("float32", (3,))])
def test_a_mutable_table_is_a_dict(keys, values, shape):
    rng, model, default = np.random.default_rng(0), {}, MAKERS[values](np.full(shape, 7))
    table = tf.lookup.experimental.MutableHashTable(keys, values, np.asarray(default))
    for size in rng.integers(0, 90, 30):
        added, dropped, wanted = MAKERS[keys](rng.integers(0, 300, (3, size)))
        given = MAKERS[values](rng.integers(0, 99, (size, *shape)))
        table.insert(added, given)
        table.remove(dropped)
        model.update(zip(added.tolist(), given.tolist()))
        model = {key: value for key, value in model.items() if key not in dropped.tolist()}
        assert table[wanted].numpy().tolist() == [model.get(key, default.tolist()) for key in wanted.tolist()]
        assert table.size() == len(model)
    assert list(zip(*[x.numpy().tolist() for x in table.export()])) == list(model.items())


def test_replaced_strings_are_let_go():
    table, text = tf.lookup.experimental.MutableHashTable(tf.int64, tf.string, ""), bytes(range(99))
    before = sys.getrefcount(text)
    for value in text, text, b"other":
        table.insert([1, 2, 1], np.array([value] * 3, object))
    assert sys.getrefcount(text) == before


def test_a_copy_of_entries_is_apart():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["a", "b"], [1, 2])
    other = copy.deepcopy(table.resource_handle._value.entries)
    table.remove(["a"])
    assert [x.tolist() for x in other.arrays()] == [[b"a", b"b"], [1, 2]]


@pytest.mark.parametrize("keys, values", [([1, 3], [5, 6]), ([1, 2], [5, 7]), ([1], [5]), ([1, 2, 3], [5, 6, 7])])
def test_a_static_table_is_filled_again_only_alike(keys, values):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2, 1], [5, 6, 5]), -1)
    tf.lookup.KeyValueTensorInitializer([2, 1], [6, 5]).initialize(table)
    with pytest.raises(tf.errors.FailedPreconditionError, match="other entries"):
        tf.lookup.KeyValueTensorInitializer(keys, values).initialize(table)
    assert table[tf.constant([1, 2, 3])].numpy().tolist() == [5, 6, -1]
