"""Ops on the parts of ragged and sparse tensors. The programs in `conformance` cover those that have no samples."""

import numpy as np

from samples import HOST_OPS, ints, samples
from samples.composed import AT, OTHER, SHAPE, sparse

SPLITS = np.array([0, 2, 2, 5])

HOST_OPS.update(
    """DeserializeManySparse EditDistance RaggedRange SerializeManySparse SerializeSparse SparseCross SparseCrossV2
    SparseFillEmptyRows SparseReorder SparseReshape SparseTensorDenseMatMul SparseToDense
    SparseToSparseSetOperation RaggedBincount RaggedGather RaggedTensorToSparse RaggedTensorToTensor
    SparseBincount SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN
    SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumWithNumSegments""".split()
)
HOST_OPS.update(
    """AudioSpectrogram DeserializeSparse Mfcc RaggedTensorFromVariant RaggedTensorToVariant
    RaggedTensorToVariantGradient""".split()
)
HOST_OPS.update("GenerateBoundingBoxProposals SparseAdd SparseReduceSum SparseSlice SparseSoftmax".split())


@samples("GenerateBoundingBoxProposals")
def _(draw):
    """The reference runs it only on a GPU; tests/test_tools.py has a worked example."""
    corners = draw.rng.random((12, 2), np.float32) * 20
    yield {
        "scores": draw.rng.random((2, 2, 3, 2), np.float32),
        "bbox_deltas": draw.rng.random((2, 2, 3, 8), np.float32),
        "image_info": np.float32([[30, 30, 1, 0, 0]] * 2),
        "anchors": np.hstack([corners, corners + 8]),
        **{
            "nms_threshold": np.float32(0.5),
            "pre_nms_topn": np.int32(9),
            "min_size": np.float32(2),
            "post_nms_topn": 5,
        },
    }


@samples("SparseToDense")
def _(draw):
    yield {"sparse_indices": AT, "output_shape": SHAPE, "sparse_values": draw(5), "default_value": draw()}


@samples("SparseReorder")
def _(draw):
    yield sparse("input_", draw(5), AT[[3, 0, 4, 2, 1]])


@samples("SparseReshape")
def _(draw):
    yield {"input_indices": AT, "input_shape": SHAPE, "new_shape": np.array([2, -1, 3])}


@samples("SparseFillEmptyRows")
def _(draw):
    yield sparse("", draw(5), shape="dense_shape") | {"default_value": draw()}


@samples("SparseTensorDenseMatMul")
def _(draw):
    yield sparse("a_", draw(5)) | {"b": draw(2, 3), "adjoint_a": True, "adjoint_b": True}


@samples("SparseToSparseSetOperation")
def _(draw):
    yield sparse("set1_", draw(5)) | sparse("set2_", draw(3), OTHER) | {"set_operation": "union"}


@samples("EditDistance")
def _(draw):
    yield sparse("hypothesis_", draw(5)) | sparse("truth_", draw(3), OTHER)


@samples("SparseCrossV2")
def _(draw):
    columns = {
        "indices": [AT],
        "values": [np.arange(5)],
        "shapes": [SHAPE],
        "dense_inputs": [np.arange(6).reshape(3, 2)],
    }
    yield columns | {"sep": np.array(b"-", object)}


@samples(*[f"SparseSegment{kind}{suffix}" for kind in ("Sum", "Mean", "SqrtN") for suffix in ("", "WithNumSegments")])
def _(draw):
    count = {"num_segments": np.int32(4)} if "With" in draw.op_name else {}
    yield {"data": draw(5, 2), "indices": ints(4, 0, 4, 1), "segment_ids": ints(0, 0, 0, 2), **count}


@samples("SparseBincount", "RaggedBincount")
def _(draw):
    rows = {"splits": SPLITS} if "Ragged" in draw.op_name else {"indices": AT, "dense_shape": SHAPE}
    yield rows | {"values": ints(1, 1, 4, 0, 4), "size": np.int32(5), "weights": draw(5)}


@samples("RaggedRange")
def _(draw):
    yield {"starts": draw.array([0, 5]), "limits": draw.array([3, 1]), "deltas": draw.array([1, -2])}


@samples("RaggedGather")
def _(draw):
    yield {
        "params_nested_splits": [SPLITS],
        "params_dense_values": draw(5),
        "indices": ints(2, 0),
        "OUTPUT_RAGGED_RANK": 1,
    }


@samples("RaggedTensorToSparse")
def _(draw):
    yield {"rt_nested_splits": [SPLITS], "rt_dense_values": draw(5, 2)}


@samples("RaggedTensorToTensor")
def _(draw):
    for shape in np.int64(-1), np.array([4, 2]):
        rows = {"row_partition_tensors": [SPLITS], "row_partition_types": ["ROW_SPLITS"]}
        yield {"shape": shape, "values": draw(5), "default_value": draw(), **rows}
