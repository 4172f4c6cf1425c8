"""Ops with effects or handles have no samples. The programs in `conformance` cover them."""

from samples import HOST_OPS

HOST_OPS.update("Assert Placeholder PrintV2 PyFunc RandomShuffle StringFormat TruncatedNormal".split())
HOST_OPS.update(["TensorListConcatV2", "TensorListSplit"])
