"""These ops take a handle. conformance/programs/summaries.py covers them."""

from samples import HOST_OPS

HOST_OPS.update(
    """CloseSummaryWriter CreateSummaryFileWriter FlushSummaryWriter SummaryWriter WriteGraphSummary
    WriteRawProtoSummary WriteSummary""".split()
)
