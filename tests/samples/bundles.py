"""Checkpoint ops use files, so conformance/programs/saving.py covers them."""

from samples import HOST_OPS

HOST_OPS.update(["SaveV2", "RestoreV2", "ShardedFilename", "MergeV2Checkpoints"])
HOST_OPS.update(["VarHandleOp", "GetSessionHandle", "GetSessionTensor", "DeleteSessionTensor"])
