"""Ops on the parts of ragged and sparse tensors have no samples. The programs in `conformance` cover them."""

import numpy as np

from samples import HOST_OPS, samples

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
