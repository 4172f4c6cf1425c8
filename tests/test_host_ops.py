from headrace.core.registry import OPS

HOST_OPS = """Assert Complex ComplexAbs Imag Placeholder PrintV2 PyFunc Qr RandomShuffle Real StatelessShuffle
    StatelessTruncatedNormalV2 StringFormat TensorListConcatV2 TensorListSplit TopKV2 TruncatedNormal Unique Where"""


def test_only_the_listed_ops_lack_a_compiled_form():
    host = {name for name, op in OPS.items() if op.host and "Dataset" not in name and "Iterator" not in name}
    assert host == set(HOST_OPS.split())
