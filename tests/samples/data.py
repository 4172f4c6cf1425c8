"""Ops on files and encoded strings have no samples. The programs in `conformance` cover them."""

from samples import HOST_OPS

HOST_OPS.update(
    """DecodeBase64 DecodeCSV DecodeCompressed DecodeJSONExample DecodePaddedRaw DecodeProtoV2 DecodeRaw EncodeBase64
    EncodeProto GetElementAtIndex MatchingFiles ParseExampleV2 ParseSequenceExampleV2 ParseTensor ReadFile
    SerializeTensor WriteFile""".split()
)
