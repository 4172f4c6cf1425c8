"""Ragged, sparse and extension tensors.

python conformance/differ.py conformance/programs/composite.py
"""

import tensorflow as tf

RT, ops, ragged, sparse = tf.RaggedTensor, tf.raw_ops, tf.ragged, tf.sparse

# Each case is an expression over the tensors of `operands`.
RAGGED_CLASS = """
r.bounding_shape(); q.bounding_shape(axis=[2, 0]); q.row_lengths(2); v.row_lengths(2); q.nested_value_rowids()
q.merge_dims(0, 1); q.merge_dims(1, 2); q.merge_dims(0, -1); v.merge_dims(1, 2); u.merge_dims(0, 1); u
u.merge_dims(1, 2); r.to_tensor(); q.to_tensor(9); v.to_tensor([7.0, 8.0]); r.to_tensor(shape=[5, 2])
v.to_tensor(9.0, shape=[2, None, 2]); q.to_sparse(); v.to_sparse(); RT.from_sparse(r.to_sparse())
q.with_row_splits_dtype(tf.int32).to_tensor(); RT.from_tensor(d); RT.from_tensor(d, [1, 0, 5, 2])
RT.from_tensor(d, padding=0.0); RT.from_tensor(q.to_tensor(), ragged_rank=2)
RT.from_tensor(q.to_tensor(), q.nested_row_lengths()); RT.from_tensor(v.to_tensor(), padding=[0.0, 0.0])
RT.from_row_starts(r.values, [0, 2, 2]); RT.from_row_limits(r.values, [1, 6]); RT.from_value_rowids(r, [0, 0, 2, 2], 4)
r[0]; r[-1]; r[1:]; r[::-2]; r[:, :2]; r[:, -2:]; r[:, ::-1]; r[:, 2:0:-1]; r[2, 1]; r[None]; r[:, None]; r[..., None]
q[0, 1]; q[:, 1:, :1]; q[..., 1:]; v[:, :, 0]; u[:, :1]; v[0, 1]; r[:0]; -r; abs(-r); r + r; 2 - r; r * d[:, :1]; r / 2
r**2; r > 2; (r > 1) & (r < 5); r == r; q % 2; q // 2; v + [1.0, 2.0]; v * r[..., None]; r[None] + tf.ones([2, 1, 1])
q + tf.constant([[[1]], [[2]], [[3]]]); d[:, :1] - r
"""
RAGGED_FUNCTIONS = """
tf.reduce_sum(r); tf.reduce_sum(r, 0); tf.reduce_sum(r, 1, True); tf.reduce_sum(q, 1); tf.reduce_sum(q, 0)
tf.reduce_sum(q, -1); tf.reduce_sum(q, [0, 2]); tf.reduce_sum(q, [1, 2]); tf.reduce_prod(v, 1); tf.reduce_sum(v, 2)
tf.reduce_min(v, 0); tf.reduce_max(r, 1); tf.reduce_mean(r, 0); tf.reduce_mean(q, 1); tf.reduce_mean(q)
tf.reduce_any(r > 4, 1); tf.reduce_all(r > 1, 0); tf.math.reduce_variance(r, 0); tf.math.reduce_std(v, 0)
tf.reduce_sum(q, 1, True); tf.reduce_sum(u, 1); tf.reduce_sum(q, 0, True)
tf.math.unsorted_segment_sum(r, [1, 0, 1, 3], 4); tf.math.unsorted_segment_max(r, tf.cast(r, tf.int32) % 2, 2)
tf.math.unsorted_segment_mean(r, [1, 0, 1, 0], 2); tf.cumsum(r, 1); tf.cumsum(q, 2, True, True); tf.cumsum(v, 2)
tf.nn.softmax(r); tf.nn.softmax(v); tf.add_n([r, r]); tf.cast(q, tf.float32); tf.clip_by_value(r, 2, 4)
tf.zeros_like(q); tf.maximum(r, 3); tf.sqrt(r); tf.nn.relu(r - 3); tf.identity(r); tf.size(q); tf.rank(v)
tf.one_hot(q, 3); tf.concat([r, r], 0); tf.concat([r, d], 1); tf.concat([d, r], 0); tf.concat([q, q], 1)
tf.concat([q, q], 2); tf.concat([v, v], 2); tf.stack([r, r]); tf.stack([r, r], 1); tf.stack([r, r], 2)
ragged.stack([d, d[:2]]); ragged.stack([d[0], d[0, :1]]); tf.stack([v, v], 2); ragged.stack([d[0], d[1]], 1)
tf.tile(r, [2, 2]); tf.tile(q, [1, 2, 2]); tf.tile(v, [1, 2, 2]); tf.expand_dims(r, 0); tf.expand_dims(q, 1)
tf.expand_dims(q, 2); tf.expand_dims(r, -1); tf.squeeze(r[:, None], [1]); tf.squeeze(r[None], [0])
tf.reverse(q, [0, 2]); tf.split(r, 2); tf.split(r, [1, 3]); tf.split(v, 2, 2); tf.dynamic_partition(r, [0, 1, 0, 1], 2)
tf.gather(r, [3, 0]); tf.gather(r, 2); tf.gather(d, q % 4); tf.gather(r, q % 4); tf.gather(r, [[0, 1], [2, 2]])
tf.gather(v, [1], axis=2); tf.gather(r, tf.cast(r, tf.int32) * 0, batch_dims=1)
tf.gather(d, tf.cast(r, tf.int32) % 3, batch_dims=1); tf.gather(u, [1, 0], axis=1); tf.gather_nd(r, [[0, 1], [2, 2]])
tf.gather_nd(q, [[0, 1]]); tf.gather_nd(r, [[[0], [2]]]); tf.where(r > 2); tf.where(r > 2, r, -r)
tf.where(r > 2, r, 0.0); ragged.boolean_mask(r, r > 2); ragged.boolean_mask(d, d > 2)
ragged.boolean_mask(r, [True, False, True, False]); ragged.boolean_mask(v, r > 2); ragged.range([3, 0, 2])
ragged.range([0.0, 5.0], [1.0, 2.0], [0.3, -2.0]); ragged.map_flat_values(tf.multiply, r, r)
ragged.stack_dynamic_partitions(r, [2, 0, 2, 0], 4); ragged.row_splits_to_segment_ids(r.row_splits)
ragged.segment_ids_to_row_splits([0, 0, 3])
ragged.cross([tf.cast(r, tf.int64), tf.strings.as_string(tf.cast(d, tf.int32))])
ragged.cross_hashed([tf.strings.as_string(r), tf.cast(d, tf.int64)], 100); tf.matmul(v, v, transpose_b=True)
tf.matmul(v, tf.ones([4, 2, 3])); tf.math.bincount(tf.cast(r, tf.int32), axis=-1); tf.nn.embedding_lookup(d, q % 4)
tf.zeros(tf.shape(r)); tf.reshape(r.values, tf.shape(r)); tf.broadcast_to(d[:, :1], tf.shape(r)); tf.shape(v)[2]
tf.map_fn(tf.square, r)
"""
SPARSE = """
sparse.to_dense(s, 9.0); sparse.from_dense(d); sparse.add(s, s); sparse.add(s, t, 2.5); sparse.add(d, s); s * d
s / (d + 1); s * d[0]; sparse.maximum(s, t); sparse.minimum(s, t); sparse.transpose(s); sparse.reshape(s, [2, -1])
sparse.expand_dims(s, 1); sparse.expand_dims(s); sparse.concat(0, [s, t]); sparse.concat(-1, [s, t])
sparse.concat(1, [s, sparse.transpose(t)], True); sparse.slice(s, [1, 1], [9, 1]); sparse.split(s, 3, 0)
sparse.retain(s, s.values > 2); sparse.reset_shape(t); sparse.reset_shape(s, [5, 5]); sparse.fill_empty_rows(s, 7.0)
sparse.reduce_sum(s); sparse.reduce_sum(s, 0); sparse.reduce_sum(s, -1, True); sparse.reduce_sum(s, 1, None, True)
sparse.reduce_max(t, 1); sparse.softmax(s); sparse.eye(2, 3); sparse.map_values(tf.square, s); sparse.to_indicator(i, 8)
tf.cast(s, tf.int32); tf.shape(s); tf.size(s); sparse.sparse_dense_matmul(s, d, True)
sparse.sparse_dense_matmul(s, d, False, True); sparse.sparse_dense_matmul(d, s, True)
sparse.segment_sum(d, [0, 2, 2], [0, 0, 2]); sparse.segment_mean(d, [0, 2, 3], [0, 0, 2], 4)
sparse.segment_sqrt_n(d, [0, 2], [1, 1]); sparse.bincount(i, axis=-1); sparse.bincount(tf.cast(d, tf.int64), d)
sparse.bincount(tf.cast(r, tf.int64), axis=-1, maxlength=4); tf.math.bincount(i, axis=-1)
sparse.bincount(tf.cast(d, tf.int64), minlength=9, binary_output=True); tf.math.bincount(i, s)
sparse.cross([tf.cast(d, tf.int64), i]); sparse.cross([i, i], separator="+")
sparse.cross_hashed([i, tf.strings.as_string(d)]); sparse.cross_hashed([i, i], 10, 5); tf.sets.union(i, j)
tf.sets.intersection(tf.cast(d, tf.int64), j); tf.sets.difference(i, j); tf.sets.difference(i, j, False)
tf.sets.size(j); tf.edit_distance(i, j); tf.edit_distance(j, i, False); tf.io.serialize_sparse(s)
tf.io.deserialize_many_sparse(tf.io.serialize_many_sparse(s), tf.float32)
sparse.segment_sum(d, [0, 2], [0, 1], 3, None, True); sparse.segment_mean(d, [0, 2], [1, 1])
sparse.segment_sqrt_n(d, [0, 2], [1, 1], 3)
ops.RaggedBincount(splits=r.row_splits, values=[1, 1, 0, 2, 9, 1], size=3, weights=tf.zeros([0], tf.int32))
ops.SparseBincount(indices=i.indices, values=i.values, dense_shape=i.dense_shape, size=i.values[3], weights=i.values)
by_row_ids(q); tf.ragged_fill_empty_rows(r.value_rowids(), r.values, 5, 9.0)
tf.ragged_fill_empty_rows_grad(tf.constant([0, 2], tf.int64), d[:, 0] + 1)
"""


def by_row_ids(x):
    partitions, kinds = [x.nrows(), *x.nested_value_rowids()], ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
    return ops.RaggedTensorToTensor(
        shape=-1, values=x.flat_values, default_value=9, row_partition_tensors=partitions, row_partition_types=kinds
    )


def operands():
    r = ragged.constant([[1.0, 2.0], [], [3.0, 4.0, 5.0], [6.0]])
    d = tf.constant([[1.0, 0, 2], [0, 0, 0], [3, 4, 0], [0, 5, 6]])
    t = tf.SparseTensor([[0, 0], [1, 1], [2, 1]], [-1.0, 2.0, -3.0], [4, 3])
    return {
        "r": r,
        "q": ragged.constant([[[1, 2], [3]], [], [[], [4, 5, 6], [7]]]),
        "v": r.with_values(tf.reshape(tf.range(12.0), [6, 2])),
        "u": RT.from_uniform_row_length(r, 2),
        "d": d,
        "s": sparse.from_dense(d),
        "t": t,
        "i": sparse.from_dense(tf.cast(d, tf.int64)),
        "j": t.with_values(tf.constant([2, 7, 3], tf.int64)),
    }


def cases(text):
    return [case.strip() for line in text.splitlines() for case in line.split(";") if case.strip()]


def described(x):
    if isinstance(x, list | tuple):
        return [described(item) for item in x]
    if isinstance(x, tf.RaggedTensor):
        return {"values": x.flat_values, "splits": x.nested_row_splits}
    if isinstance(x, tf.SparseTensor):
        return {"indices": x.indices, "values": x.values, "shape": x.dense_shape}
    return tf.convert_to_tensor(x)


def with_unknown_rows(x):
    spec = tf.type_spec_from_value(x)
    return type(spec)([None, *spec.shape[1:]], *spec._serialize()[1:])


def run(case):
    """The result, eagerly and in a function that does not know the number of rows, and its gradient."""
    code = compile(case, "case", "eval")
    given = {name: x for name, x in operands().items() if name in code.co_names}

    def call(tensors):
        return eval(code, globals(), tensors)

    floats = [x for x in tf.nest.flatten(given, True) if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        result = call(given)
        parts = [tf.reduce_sum(tf.sin(x)) for x in tf.nest.flatten(result, True) if x.dtype == tf.float32]
    gradients = []
    if parts and floats and not any(name in case for name in WITHOUT_REFERENCE_GRADIENT):
        gradients = tape.gradient(parts, floats, unconnected_gradients="zero")
    signature = [{name: with_unknown_rows(x) for name, x in given.items()}]
    return described([result, tf.function(call, signature, autograph=False)(given), gradients])


WITHOUT_REFERENCE_GRADIENT = (
    "sparse.m",
    "sparse.concat",
    "rows_grad",
    "sparse.reduce_max",
    "sparse.split",
    "bincount",
    "serialize",
    "None, True)",
)


def program_ragged_class():
    return {case: run(case) for case in cases(RAGGED_CLASS)}


def program_ragged_functions():
    return {case: run(case) for case in cases(RAGGED_FUNCTIONS)}


def program_sparse():
    return {case: run(case) for case in cases(SPARSE)}


# The reference's results are kept by a program's source and attributes, so the cases must be among those.
program_ragged_class.cases, program_ragged_functions.cases = RAGGED_CLASS, RAGGED_FUNCTIONS
program_sparse.cases = SPARSE
