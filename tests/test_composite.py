"""Ragged, sparse and extension tensors against Python lists, NumPy and hand-worked values."""

import pickle
import sys
from collections.abc import Mapping

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

ROWS = [[1.0, 2.0], [], [3.0, 4.0, 5.0], [6.0]]
NESTED = [[[1, 2], [3]], [], [[], [4, 5, 6]]]
DENSE = np.array([[1.0, 0, 2], [0, 0, 0], [3, 4, 0], [0, 5, 6]], np.float32)
Invalid = tf.errors.InvalidArgumentError


@pytest.mark.parametrize("key", [slice(1, None), slice(None, None, -1), slice(-2, 9), slice(2, 0, -1), slice(0, 9, 2)])
def test_slices_follow_python(key):
    x = tf.ragged.constant(ROWS)
    assert x[key].to_list() == ROWS[key]
    assert x[:, key].to_list() == [row[key] for row in ROWS]
    assert tf.ragged.constant(NESTED)[..., key].to_list() == [[row[key] for row in rows] for rows in NESTED]


def test_uniform_rows_take_an_index_and_keep_their_length_through_a_function():
    x = tf.RaggedTensor.from_uniform_row_length(tf.ragged.constant(ROWS), 2)
    assert tf.function(lambda x: x)(x).shape == [2, 2, None]
    assert tf.function(lambda x: x[:, 1])(x).to_list() == [[], [6.0]]


def test_reductions_and_their_gradient():
    x = tf.ragged.constant(ROWS)
    with tf.GradientTape() as tape:
        tape.watch(x)
        columns = tf.reduce_mean(x, 0)
    assert_allclose(columns, [10 / 3, 3, 5])
    assert_allclose(tape.gradient(columns, x).flat_values, [1 / 3, 1 / 2, 1 / 3, 1 / 2, 1, 1 / 3])
    assert tf.reduce_sum(tf.ragged.constant(NESTED), 1).to_list() == [[4, 2], [], [4, 5, 6]]


def test_variance_and_running_sums_do_not_suffer_from_large_neighbours():
    rows = [[9001.0, 9002.0, 9003.0], [-7000.5, -7001.5], [123.25] * 5]
    assert_allclose(tf.math.reduce_variance(tf.ragged.constant(rows), 1), [np.var(row) for row in rows], rtol=1e-6)
    assert tf.cumsum(tf.ragged.constant([[2.0**40], [1.0, 2.0]]), 1).to_list() == [[2.0**40], [1.0, 3.0]]


def test_broadcasting_joining_and_conversion():
    x = tf.ragged.constant(ROWS)
    assert (DENSE[:, :1] + x).to_list() == [[2, 3], [], [6, 7, 8], [6]]
    assert tf.concat([x, DENSE], 1).to_list() == [a + b for a, b in zip(ROWS, DENSE.tolist())]
    assert_array_equal(x.to_tensor(9.0, shape=[5, 2]), [[1, 2], [9, 9], [3, 4], [6, 9], [9, 9]])
    assert tf.RaggedTensor.from_tensor(x.to_tensor(), padding=0.0).to_list() == ROWS
    assert pickle.loads(pickle.dumps(x)).to_list() == ROWS


def test_a_loop_carries_a_ragged_tensor():
    @tf.function
    def doubled(x):
        for _ in tf.range(2):
            x = tf.concat([x, x], 1)
        return x

    assert doubled(tf.ragged.constant(ROWS)).to_list() == [row * 4 for row in ROWS]


def test_printing(capsys):
    tf.print(tf.ragged.constant([list(range(7)), []]), tf.sparse.from_dense([0, 3]), output_stream=sys.stdout)
    sparse = "'SparseTensor(indices=[[1]], values=[3], shape=[2])'"
    assert capsys.readouterr().out == f"[[0, 1, 2, ..., 4, 5, 6], []] {sparse}\n"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: tf.RaggedTensor.from_row_splits([1, 2], [0, 3]), Invalid),
        (lambda: tf.RaggedTensor.from_value_rowids([1, 2], [1, 0]), Invalid),
        (lambda: tf.ragged.constant([[1], 2]), ValueError),
        (lambda: tf.ragged.constant(ROWS)[:, 0], ValueError),
        (lambda: tf.ragged.constant(ROWS) + tf.ragged.constant(ROWS[::-1]), Invalid),
        (lambda: tf.gather_nd(tf.ragged.constant(ROWS), [[0, 2]]), Invalid),
        (lambda: tf.ragged.range([2**40]), Invalid),
        (lambda: tf.sparse.to_dense(tf.SparseTensor([[1], [0]], [1, 2], [2])), Invalid),
        (lambda: tf.sparse.to_dense(tf.SparseTensor([[-1]], [1], [2])), Invalid),
        (lambda: tf.sparse.reshape(tf.sparse.from_dense(DENSE), [5, -1]), ValueError),
    ],
)
def test_bad_input_is_refused(call, error):
    with pytest.raises(error):
        call()


def test_sparse_functions_equal_dense_ones():
    x, dense = tf.sparse.from_dense(DENSE), tf.sparse.to_dense
    assert_array_equal(dense(tf.sparse.transpose(x)), DENSE.T)
    assert_array_equal(dense(tf.sparse.reshape(x, [2, -1])), DENSE.reshape(2, -1))
    assert_array_equal(dense(tf.sparse.concat(1, [x, tf.square(x)])), np.hstack([DENSE, DENSE**2]))
    assert_array_equal(tf.sparse.reduce_sum(x, 0), DENSE.sum(0))
    assert_array_equal(tf.sparse.sparse_dense_matmul(x, DENSE, adjoint_a=True), DENSE.T @ DENSE)
    assert_array_equal(dense(tf.keras.ops.matmul(x, tf.sparse.transpose(x))), DENSE @ DENSE.T)
    sampled = tf.sparse.sampled_addmm(x.indices, x.values, [4, 4], DENSE, DENSE.T, 0.5, 2.0)[1]
    assert_allclose(sampled, (2 * (DENSE @ DENSE.T)[:, :3] + DENSE / 2)[DENSE != 0])


def test_sparse_shapes_may_be_too_large_to_number():
    x = tf.SparseTensor([[2**40, 1], [2**40, 2**50]], [1, 2], [2**41, 2**51])
    assert tf.sparse.add(x, x).values.numpy().tolist() == [2, 4]


def test_sets_crosses_and_edit_distance():
    a, b = (tf.ragged.constant(rows).to_sparse() for rows in ([[3, 1, 3], [7]], [[1, 2], []]))
    assert tf.RaggedTensor.from_sparse(tf.sets.union(a, b)).to_list() == [[1, 2, 3], [7]]
    assert tf.sets.size(a).numpy().tolist() == [2, 1]
    assert tf.edit_distance(a, b, normalize=False).numpy().tolist() == [2, 1]
    assert tf.ragged.cross([tf.ragged.constant([["a", "b"], []]), [[1], [2]]]).to_list() == [[b"a_X_1", b"b_X_1"], []]


class Masked(tf.experimental.BatchableExtensionType):
    values: tf.Tensor
    mask: tf.Tensor
    notes: Mapping[str, int | tf.Tensor] = {}

    def __validate__(self):
        self.values.shape.assert_is_compatible_with(self.mask.shape)


def test_an_extension_type_passes_through_functions_loops_and_datasets():
    x = Masked([1.0, 2.0], [True, False], {"version": 3})

    @tf.function
    def doubled(x):
        for _ in tf.range(3):
            x = Masked(x.values * 2, x.mask, x.notes)
        return x

    assert doubled(x) == Masked([8.0, 16.0], x.mask, x.notes) != x
    assert next(iter(tf.data.Dataset.from_tensor_slices(x).batch(2))) == x
    assert pickle.loads(pickle.dumps(x._type_spec)).is_compatible_with(x)
    with pytest.raises(AttributeError):
        x.values = 1
    with pytest.raises(ValueError):
        Masked([1.0], [True, False])


def test_dispatch_to_an_extension_type():
    @tf.experimental.dispatch_for_api(tf.transpose)
    def transpose(a: Masked, perm=None, conjugate=False):
        return Masked(tf.transpose(a.values), tf.transpose(a.mask))

    @tf.experimental.dispatch_for_unary_elementwise_apis(Masked)
    def unary(function, x):
        return Masked(function(x.values), x.mask)

    @tf.experimental.dispatch_for_binary_elementwise_apis(Masked, Masked)
    def binary(function, x, y):
        return Masked(function(x.values, y.values), x.mask & y.mask)

    x = Masked([[-1.0, 2.0]], [[True, False]])
    assert tf.transpose(tf.add(tf.abs(x), x), name="turned") == Masked([[0.0], [4.0]], [[True], [False]])
    for handler in (transpose, unary, binary):
        tf.experimental.unregister_dispatch_for(handler)
    with pytest.raises(ValueError):
        tf.abs(x)


def test_a_wrapped_function_is_one_object_that_pickles():
    assert tf.add is tf.math.add is pickle.loads(pickle.dumps(tf.add))


def test_structured_tensors():
    records = [[{"a": 1, "b": {"c": [1, 2]}}, {"a": 2, "b": {"c": []}}], []]
    x = tf.experimental.StructuredTensor.from_pyval(records)
    assert tf.function(lambda x: x)(x).to_pyval() == records
    assert x.merge_dims(0, 1).to_pyval() == x[0].to_pyval() == records[0]
    assert x.with_updates({"a": lambda a: a * 2})[:, :, "a"].to_list() == [[2, 4], []]
