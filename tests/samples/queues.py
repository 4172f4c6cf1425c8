"""These ops take a handle. conformance/programs/v1_training.py covers them."""

from samples import HOST_OPS

HOST_OPS.update(
    """AudioSummaryV2 FIFOQueueV2 FixedLengthRecordReaderV2 HistogramSummary IdentityReaderV2 ImageSummary
    MergeSummary PaddingFIFOQueueV2 Print PriorityQueueV2 QueueCloseV2 QueueDequeueManyV2 QueueDequeueUpToV2
    QueueDequeueV2 QueueEnqueueManyV2 QueueEnqueueV2 QueueIsClosedV2 QueueSizeV2 RandomShuffleQueueV2
    ReaderNumRecordsProducedV2 ReaderNumWorkUnitsCompletedV2 ReaderReadUpToV2 ReaderReadV2 ReaderResetV2
    ReaderRestoreStateV2 ReaderSerializeStateV2 ResourceAccumulatorApplyGradient ResourceAccumulatorNumAccumulated
    ResourceAccumulatorSetGlobalStep ResourceAccumulatorTakeGradient ResourceConditionalAccumulator ResourceCountUpTo
    ScalarSummary SparseAccumulatorApplyGradient SparseAccumulatorTakeGradient SparseConditionalAccumulator
    TFRecordReaderV2 TensorSummaryV2 TextLineReaderV2 VarIsInitializedOp WholeFileReaderV2""".split()
)
