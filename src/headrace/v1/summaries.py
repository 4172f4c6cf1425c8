"""tf.compat.v1.summary: ops that give serialised summaries, gathered in a collection."""

import re
from typing import Any

from headrace.api import creation
from headrace.api.summary import writers
from headrace.core import context, dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import subgraphs
from headrace.core.registry import raw
from headrace.formats import schemas
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys


def _summarised(op_name: str, name: Any, family: str | None, collections: Any, *inputs: Any, **attrs: Any) -> Any:
    """The op, whose tag is its name in the graph. A family comes before the tag's scopes, to group the charts."""
    name, family = (part and re.sub(r"[^-/\w.]", "_", part).lstrip("/") for part in (name, family))
    with graphs.name_scope(f"{family}/{name}" if family else name, op_name) as scope:
        tag = f"{family}/{scope[:-1]}" if family else scope[:-1]
        summary = getattr(raw, op_name)(creation.constant(tag, name="tag"), *inputs, **attrs, name=scope)
    if state.graph is not None:
        graphs.add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, summary)
    return summary


def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Any:
    """A summary of one number."""
    return _summarised("ScalarSummary", name, family, collections, tensor)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Any:
    """A summary of the distribution of finite numbers."""
    return _summarised("HistogramSummary", name, family, collections, values)


def image(name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None) -> Any:
    """A summary of the first images of a batch. Floats are stretched over the range of a byte."""
    return _summarised("ImageSummary", name, family, collections, tensor, max_images=max_outputs)


def audio(
    name: str, tensor: Any, sample_rate: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None
) -> Any:
    """A summary of the first sounds of a batch."""
    return _summarised("AudioSummaryV2", name, family, collections, tensor, sample_rate, max_outputs=max_outputs)


def tensor_summary(
    name: str,
    tensor: Any,
    summary_description: str | None = None,
    collections: Any = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Any:
    """A summary of any tensor, for the TensorBoard plug-in that the metadata names."""
    metadata = schemas.SummaryMetadata.FromString(summary_metadata.SerializeToString() if summary_metadata else b"")
    metadata.MergeFrom(schemas.SummaryMetadata(summary_description=summary_description, display_name=display_name))
    return _summarised("TensorSummaryV2", name, family, collections, tensor, metadata.SerializeToString())


def text(name: str, tensor: Any, collections: Any = None) -> Any:
    """A summary of strings in Markdown."""
    if (tensor := convert_to_tensor(tensor)).dtype is not dtypes.string:
        raise ValueError(f"A text summary takes strings, not {tensor.dtype.name}")
    return tensor_summary(name, tensor, None, collections, schemas.SummaryMetadata(plugin_data={"plugin_name": "text"}))


def _need_graph() -> None:
    if context.executing_eagerly():
        raise RuntimeError("Summaries can be merged only in a graph; when ops run eagerly, use tf.summary")


def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Any:
    """One summary with the values of several."""
    _need_graph()
    with graphs.name_scope(name, "Merge"):
        merged = raw.MergeSummary(list(inputs), name=name)
    graphs.add_to_collections(collections or (), merged)
    return merged


def merge_all(key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None) -> Any:
    """One summary with the values of all in a collection, or None if it is empty."""
    _need_graph()
    found = graphs.get_collection(key, scope)
    return merge(found, name=name) if found else None


def all_v2_summary_ops() -> list[Any] | None:
    """The ops of the default graph that write the summaries of tf.summary; None when ops run eagerly."""

    def writes(op: Any) -> bool:
        inner = [part for body in subgraphs(op.attrs) for part in body.operations]
        return op.type in ("WriteSummary", "WriteRawProtoSummary") or any(map(writes, inner))

    return None if context.executing_eagerly() else list(filter(writes, state.graph.operations))


def initialize(graph: Any = None, session: Any = None) -> None:
    """Gives a graph to the default writer of tf.summary, which is open already."""
    if graph is not None and not context.executing_eagerly():
        with context.eager_mode():
            writers.graph(graph)
