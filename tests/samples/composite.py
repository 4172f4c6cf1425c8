"""Ops on the parts of ragged and sparse tensors have no samples. The programs in `conformance` cover them."""

from samples import HOST_OPS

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
