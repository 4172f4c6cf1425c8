"""How the ops of tf.data differ in files, where each one states the types of its elements."""

from typing import Any

from headrace.core.graph import Operation
from headrace.core.registry import REQUIRED
from headrace.formats.tensors import shape_to_proto

# These ops take other inputs here than in TensorFlow.
_UNWRITABLE = ("BigQuery", "Generator", "List", "ParallelInterleave", "Random", "Snapshot")
_UNTYPED = """DatasetCardinality DatasetFingerprint DatasetToTFRecord DeserializeIterator FixedLengthRecordDatasetV2
    IteratorToStringHandle MakeIterator SerializeIterator TFRecordDataset TextLineDataset""".split()
# Attributes of headrace's own. The first kind changes no result or follows from the types; the second must be unused.
_DERIVED, _LAYOUTS = ("batch_size", "output_type", "tuning", "width"), ("layout", "row_layout", "widths")


def is_data_op(op_name: str) -> bool:
    return "Dataset" in op_name or "Iterator" in op_name


def is_own_attribute(op: Operation, name: str) -> bool:
    return name in (*_DERIVED, *_LAYOUTS) and is_data_op(op.type)


def element_attributes(op: Operation, *, strict: bool) -> dict[str, Any]:
    """The attributes that only a file has. If `strict`, raises for an op that TensorFlow could not run."""
    element = op.attrs.get("_element")
    is_typed = op.type not in _UNTYPED and "output_shapes" not in op.attrs
    has_layout = any(op.attrs.get(name, REQUIRED) != op.op_def.attrs.get(name, REQUIRED) for name in _LAYOUTS)
    if strict and (op.type.startswith(_UNWRITABLE) or has_layout or (is_typed and element is None)):
        cause = "with sparse, ragged or nested elements" if has_layout else "of this kind"
        raise NotImplementedError(f"A function that uses a dataset {cause} ({op.type}) cannot be saved")
    if element is None or not is_typed:
        return {}
    return {
        "output_types": {"list": {"type": [int(dtype) for dtype, _ in element]}},
        "output_shapes": {"list": {"shape": [shape_to_proto(dims) for _, dims in element]}},
    }


def derived_attributes(op_name: str, output_types: Any) -> dict[str, Any]:
    """Those of headrace's own attributes that follow from a node's element types."""
    if op_name == "RangeDataset" and output_types:
        return {"output_type": output_types[0].numpy}
    return {"width": len(output_types)} if op_name == "CacheDataset" else {}
