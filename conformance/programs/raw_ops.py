"""Raw ops that take handles or variants, and so have no samples.

python conformance/differ.py conformance/programs/raw_ops.py
"""

import numpy as np
import tensorflow as tf

ops, F32 = tf.raw_ops, tf.float32


def both_ways(function, x):
    """The results and the gradient of their squares, eagerly and in a function with an unknown batch size."""

    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = tf.nest.flatten(function(x))
            total = tf.add_n([tf.reduce_sum(y * y) for y in results if y.dtype == F32])
        return results, tf.convert_to_tensor(tape.gradient(total, x))

    return run(x), tf.function(run, [tf.TensorSpec([None, *x.shape[1:]])])(x)


def program_raw_lists():
    def function(x):
        first = ops.TensorListScatter(tensor=x, indices=[2, 0, 1], element_shape=[2])
        second = ops.TensorListScatterV2(tensor=x * 2, indices=[4, 0, 1], element_shape=[2], num_elements=5)
        third = ops.TensorListScatterIntoExistingList(input_handle=second, tensor=x[:2] * 3, indices=[2, 3])
        return [
            ops.TensorListGather(input_handle=third, indices=[4, 2, 0], element_shape=[2], element_dtype=F32),
            ops.TensorListConcat(input_handle=first, element_dtype=F32, element_shape=[2]),
            ops.TensorListElementShape(input_handle=first, shape_type=tf.int32),
        ]

    return both_ways(function, tf.constant([[1.0, 2], [3, 4], [5, 6]]))


def program_raw_ragged_variants():
    splits = [tf.constant([0, 2, 2, 3], tf.int64), tf.constant([0, 1, 4, 5], tf.int64)]

    def function(x):
        results = []
        for nested in splits, splits[1:]:
            rank = len(nested)
            for batched in False, True:
                boxes = ops.RaggedTensorToVariant(rt_nested_splits=nested, rt_dense_values=x, batched_input=batched)
                ranks = {"input_ragged_rank": rank - batched, "output_ragged_rank": rank}
                results.append(ops.RaggedTensorFromVariant(encoded_ragged=boxes, Tvalues=F32, **ranks))
            rows = ops.TensorListFromTensor(tensor=boxes, element_shape=tf.constant([], tf.int32))
            row = ops.TensorListGetItem(input_handle=rows, index=2, element_shape=-1, element_dtype=tf.variant)
            ranks = {"input_ragged_rank": rank - 1, "output_ragged_rank": rank - 1}
            results.append(tf.stop_gradient(ops.RaggedTensorFromVariant(encoded_ragged=row, Tvalues=F32, **ranks)[1]))
        return results

    return both_ways(function, tf.reshape(tf.range(10.0), [5, 2]))


def program_raw_sparse_variants():
    x = tf.sparse.from_dense([[[0, 1.0], [2, 0]], [[0, 0], [3, 4]]])
    results = []
    for kind in tf.string, tf.variant:
        for serialize in tf.io.serialize_sparse, tf.io.serialize_many_sparse:
            results.append(ops.DeserializeSparse(serialized_sparse=serialize(x, out_type=kind), dtype=F32))
    first = ops.SparseTensorToCSRSparseMatrix(indices=x.indices, values=x.values, dense_shape=x.dense_shape)
    second = ops.DenseToCSRSparseMatrix(dense_input=tf.sparse.to_dense(x) * 2, indices=x.indices)
    product = ops.SparseMatrixSparseMatMul(a=first, b=second, type=F32, transpose_b=True)
    results.append(ops.CSRSparseMatrixToDense(sparse_input=product, type=F32))
    flipped = ops.SparseMatrixTranspose(input=first, type=F32)
    return results, ops.CSRSparseMatrixToSparseTensor(sparse_matrix=flipped, type=F32)


def program_raw_ragged_cross():
    inputs = {
        "ragged_values": [tf.constant(["a", "b", "c"])],
        "ragged_row_splits": [tf.constant([0, 2, 3], tf.int64)],
        "dense_inputs": [tf.constant([[1, 2], [3, 4]], tf.int64)],
        **{f"sparse_{part}": [] for part in ("indices", "values", "shape")},
    }
    options = {"input_order": "DR", "num_buckets": 100, "hash_key": 7, "out_row_splits_type": tf.int64}
    return [
        ops.RaggedCross(**inputs, **options, hashed_output=kind == tf.int64, out_values_type=kind)
        for kind in (tf.string, tf.int64)
    ]


def program_raw_variables():
    v = tf.Variable(np.arange(1, 13, dtype=np.float32).reshape(4, 3))
    ops.DisableCopyOnRead(resource=v.handle)
    ops.ResourceScatterDiv(resource=v.handle, indices=[1, 3, 1], updates=tf.fill([3, 3], 2.0))
    ops.ResourceStridedSliceAssign(ref=v.handle, begin=[0, 1], end=[1, 3], strides=[1, 1], value=[[-1.0, -2.0]])
    return v.numpy(), ops.ResourceGatherNd(resource=v.handle, indices=[[1, 2], [0, 1]], dtype=F32)


def program_raw_generator_states():
    state = tf.Variable([1, 2, 3], dtype=tf.int64)
    given = {"resource": state.handle, "algorithm": tf.constant(1, tf.int64), "shape": [5]}
    draws = ops.StatefulStandardNormalV2, ops.StatefulUniform, ops.StatefulUniformFullInt, ops.StatefulTruncatedNormal
    results = [draw(**given) for draw in draws]
    ops.RngSkip(resource=state.handle, algorithm=given["algorithm"], delta=3)
    results.append(ops.StatefulUniformInt(**given, minval=np.int64(2), maxval=np.int64(9)))
    unseeded = [ops.NonDeterministicInts(shape=[4]).numpy() for _ in range(2)]
    return results, state.numpy(), unseeded[0].shape, (unseeded[0] != unseeded[1]).all()


def program_raw_older_parsers():
    example = tf.train.Example()
    example.features.feature["a"].int64_list.value.extend([1, 2])
    example.features.feature["b"].float_list.value.append(0.5)
    text = example.SerializeToString()
    options = {"sparse_keys": ["a"], "dense_keys": ["b"], "dense_defaults": [tf.zeros([1])], "dense_shapes": [[1]]}
    return [
        ops.ParseExample(serialized=[text, b""], names=tf.zeros([0], tf.string), sparse_types=[tf.int64], **options),
        ops.ParseSingleExample(serialized=text, num_sparse=1, sparse_types=[tf.int64], **options),
    ]


def program_raw_odds_and_ends():
    tf.random.set_seed(0)
    box = {"image_size": [20, 30, 3], "bounding_boxes": [[[0.1, 0.1, 0.6, 0.7]]], "seed": 1, "seed2": 2}
    boxed = ops.CompositeTensorVariantFromComponents(components=[tf.ones(2), tf.range(3)], metadata="")
    return [
        ops.SampleDistortedBoundingBox(**box),
        ops.DeviceIndex(device_names=["GPU", "CPU"]),
        ops.FakeParam(dtype=F32, shape=[2]).dtype.name,
        ops.CompositeTensorVariantToComponents(encoded=boxed, metadata="", Tcomponents=[F32, tf.int32]),
    ]
