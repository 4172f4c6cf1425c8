"""Sessions, and loading a SavedModel into one."""

import copy
import ctypes
import os
import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace.capi import merging
from headrace.capi.attributes import serialized
from headrace.capi.boundary import allocated, failure, ffi, pointer, shell
from headrace.capi.declare import c_api, eager_api, experimental
from headrace.capi.graph import Graph, Node, Output
from headrace.capi.running import PartialRun, Session
from headrace.core import errors
from headrace.core.static_values import constant_value
from headrace.formats import files, schemas
from headrace.formats.tensors import make_ndarray
from headrace.saving import load, model_files
from headrace.v1.placement import deadline, traced

_FEEDS = "const TF_Output* inputs[ninputs], TF_Tensor* const* input_values[ninputs], int ninputs"
_FETCHES = "const TF_Output* outputs[noutputs], TF_Tensor** >output_values[noutputs], int noutputs"
_TARGETS = "const TF_Operation* const* targets[ntargets], int ntargets"
_NAMED_FEEDS = "const char** inputs[ninputs], TF_Tensor** input_values[ninputs], int ninputs"
_NAMED_FETCHES = "const char** outputs[noutputs], TF_Tensor** >output_values[noutputs], int noutputs"
_NAMED_TARGETS = "const char** targets[ntargets], int ntargets"


@dataclass
class SessionOptions:
    """TF_SessionOptions."""

    target: str = ""
    config: Any = field(default_factory=lambda: schemas.ConfigProto())


c_api.add("TF_SessionOptions* TF_NewSessionOptions()", "The default options.", SessionOptions)
c_api.deleter("TF_DeleteSessionOptions", "TF_SessionOptions")
c_api.setter("void TF_SetTarget(TF_SessionOptions* options, const char* target)", "target", 'Only "" is known.')


@c_api("void TF_SetConfig(TF_SessionOptions* options, const void* proto[size], size_t size, TF_Status* status)")
@eager_api(
    "void TFE_ContextOptionsSetConfig(TFE_ContextOptions* opts, const void* proto[len], size_t len, TF_Status* status)"
)
def set_config(options: Any, proto: bytes) -> None:
    """Takes a serialized ConfigProto."""
    options.config = schemas.ConfigProto.FromString(proto)


@c_api("TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status)")
def new_session(graph: Graph, options: SessionOptions) -> Session:
    """A session of a graph, which may still grow."""
    if options.target:
        raise failure(errors.NOT_FOUND, f'No session can reach the target {options.target!r}; only "" is known')
    return Session(graph, copy.copy(options.config))


for _kind in ("Session", "DeprecatedSession"):
    c_api.add(f"void TF_Close{_kind}(TF_{_kind}* session, TF_Status* status)", "Frees its state.", Session.close)
    c_api.add(
        f"void TF_Delete{_kind}(TF_{_kind}* ~session, TF_Status* status)",
        "Closes the session and gives it up.",
        lambda session: session and session.close(),
    )


@c_api(
    f"""void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, {_FEEDS}, {_FETCHES}, {_TARGETS},
    TF_Buffer* &run_metadata, TF_Status* status)"""
)
def run(session: Session, options: Any, feeds: Any, values: Any, fetches: Any, targets: Any, metadata: int) -> Any:
    """Computes the outputs and runs the targets. The caller deletes the tensors that it gets."""
    if metadata and ctypes.c_void_p.from_address(metadata).value:
        raise ValueError("The TF_Buffer for run_metadata must be empty")
    if not (options or session.timeout_ms):
        return session.run(feeds, values, fetches, targets)
    asked, noted = schemas.RunOptions.FromString(options or b""), schemas.RunMetadata() if metadata else None
    with deadline(asked.timeout_in_ms or session.timeout_ms), traced(asked, noted, session.graph):  # type: ignore[arg-type]
        results = session.run(feeds, values, fetches, targets)
    if noted is not None and (data := serialized(noted)):
        made = shell().c.TF_NewBufferFromString(data, len(data))
        pointer("TF_Buffer*", metadata)[0], made.data_deallocator = made[0], ffi().NULL
        shell().c.TF_DeleteBuffer(made)
    return results


@c_api("void TF_ExtendSession(TF_Session* session, TF_Status* status)")
def extend(session: Session) -> None:
    """Does nothing: a session sees new operations by itself."""


@c_api(
    f"""void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs[ninputs], int ninputs,
    const TF_Output* outputs[noutputs], int noutputs, {_TARGETS}, const char** &handle, TF_Status* status)"""
)
def start_partial_run(session: Session, feeds: Any, fetches: Any, targets: Any, address: int) -> None:
    """Declares the feeds and fetches of the calls of TF_SessionPRun that share the handle."""
    handle = secrets.token_hex(8)
    session.partial_runs[handle] = PartialRun(session, feeds, fetches, targets)
    ctypes.c_void_p.from_address(address).value = allocated(handle.encode())


@c_api(
    f"""void TF_SessionPRun(TF_Session* session, const char* handle, {_FEEDS}, {_FETCHES}, {_TARGETS},
    TF_Status* status)"""
)
def partial_run(session: Session, handle: str, *step: Any) -> list[Any]:
    """Gives more of the feeds and takes more of the fetches."""
    if handle not in session.partial_runs:
        raise ValueError("The partial run was never set up, or has finished")
    results = session.partial_runs[handle].run(*step)
    if session.partial_runs[handle].finished:
        del session.partial_runs[handle]
    return results


# The older session, which takes names


@c_api("TF_DeprecatedSession* TF_NewDeprecatedSession(const TF_SessionOptions* options, TF_Status* status)")
def new_deprecated_session(options: SessionOptions) -> Session:
    """A session with an empty graph of its own."""
    return new_session(Graph(), options)


@c_api("void TF_ExtendGraph(TF_DeprecatedSession* session, const void* proto[size], size_t size, TF_Status* status)")
def extend_graph(session: Session, proto: bytes) -> None:
    """Adds the nodes of a serialized GraphDef, which may use earlier ones."""
    graph_def, known = schemas.GraphDef.FromString(proto), session.graph.by_name
    keys = [merging.key_of(text) for node in graph_def.node for text in node.input]
    earlier = {key: (known[key[0]], key[1]) for key in keys if key[0] in known}
    merging.merge(session.graph, graph_def, merging.Options(input_map=earlier))


def _outputs(graph: Graph, names: Any) -> tuple[Output, ...]:
    keys = list(map(merging.key_of, names))
    if missing := [name for name, _ in keys if name not in graph.by_name]:
        raise ValueError(f"The graph has no node '{missing[0]}'")
    return tuple((graph.by_name[name], index) for name, index in keys)


def _nodes(graph: Graph, names: Any) -> tuple[Node, ...]:
    return tuple(node for node, _ in _outputs(graph, names))


def _resolved(graph: Graph, feeds: Any, values: Any, fetches: Any, targets: Any) -> tuple[Any, ...]:
    return _outputs(graph, feeds), values, _outputs(graph, fetches), _nodes(graph, targets)


@c_api(
    f"""void TF_Run(TF_DeprecatedSession* session, const TF_Buffer* run_options, {_NAMED_FEEDS}, {_NAMED_FETCHES},
    {_NAMED_TARGETS}, TF_Buffer* &run_metadata, TF_Status* status)"""
)
def run_by_name(session: Session, options: Any, *step: Any) -> Any:
    """TF_SessionRun, with names for tensors and operations."""
    return run(session, options, *_resolved(session.graph, *step[:-1]), step[-1])  # type: ignore[call-arg]


@c_api(
    f"""void TF_PRunSetup(TF_DeprecatedSession* session, const char** inputs[ninputs], int ninputs,
    const char** outputs[noutputs], int noutputs, {_NAMED_TARGETS}, const char** &handle, TF_Status* status)"""
)
def start_partial_run_by_name(session: Session, feeds: Any, fetches: Any, targets: Any, address: int) -> None:
    """TF_SessionPRunSetup, with names."""
    graph = session.graph
    start_partial_run(session, _outputs(graph, feeds), _outputs(graph, fetches), _nodes(graph, targets), address)


@c_api(
    f"""void TF_PRun(TF_DeprecatedSession* session, const char* handle, {_NAMED_FEEDS}, {_NAMED_FETCHES},
    {_NAMED_TARGETS}, TF_Status* status)"""
)
def partial_run_by_name(session: Session, handle: str, *step: Any) -> list[Any]:
    """TF_SessionPRun, with names."""
    return partial_run(session, handle, *_resolved(session.graph, *step))


@c_api("void TF_Reset(const TF_SessionOptions* options, const char** containers[count], int count, TF_Status* status)")
def reset(options: SessionOptions, containers: Any) -> None:
    """Only checks the target: sessions share no containers, and each frees its own state when it is closed."""
    new_session(Graph(), options)


def _named_node(session: Session, name: str) -> Node:
    if name not in session.graph.by_name:
        raise failure(errors.INTERNAL, f"The session's graph has no node '{name}'")
    return session.graph.by_name[name]


@experimental("TF_Tensor* TF_DequeueNamedTensor(TF_Session* session, int id, TF_Status* status)")
def dequeue(session: Session, number: int) -> Any:
    """Runs the node fifo_queue_dequeue_ID."""
    return session.run((), (), ((_named_node(session, f"fifo_queue_dequeue_{number}"), 0),), ())[0]


@experimental("void TF_EnqueueNamedTensor(TF_Session* session, int id, TF_Tensor* tensor, TF_Status* status)")
def enqueue(session: Session, number: int, value: Any) -> None:
    """Runs the node fifo_queue_enqueue_ID, with the tensor fed to arg_tensor_enqueue_ID."""
    target, feed = (_named_node(session, f"{name}_enqueue_{number}") for name in ("fifo_queue", "arg_tensor"))
    session.run(((feed, 0),), (value,), (), (target,))


# SavedModels


def _meta_graph(export_dir: str, tags: Any) -> Any:
    if not model_files.contains_saved_model(export_dir):
        raise failure(errors.NOT_FOUND, f"{export_dir} is not a SavedModel: it has no saved_model.pb")
    meta_graphs = model_files.read_meta_graphs(export_dir)
    try:
        return load.choose(meta_graphs, list(tags))
    except (ValueError, RuntimeError) as error:
        raise failure(errors.NOT_FOUND, str(error)) from None


@c_api(
    """TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* run_options,
    const char* export_dir, const char* const* tags[count], int count, TF_Graph* graph, TF_Buffer* >meta_graph_def,
    TF_Status* status)"""
)
def load_session(options: SessionOptions, _: Any, export_dir: str, tags: Any, graph: Graph) -> tuple[Session, bytes]:
    """Fills an empty graph from a SavedModel, and gives a session in which its variables and tables are ready."""
    if graph.nodes:
        raise ValueError("The graph for a SavedModel must be empty")
    meta_graph, session = _meta_graph(export_dir, tags), new_session(graph, options)

    def start(names: list[str], paths: dict[str, str]) -> None:
        values = tuple(np.array(os.fsencode(path), object) for path in paths.values())
        session.run(_outputs(graph, paths), values, (), _nodes(graph, names))

    with graph.transaction(), load.writing_no_file(session.library):
        merging.merge(graph, meta_graph.graph_def, merging.Options(checked=False))
        assets = load.asset_paths(meta_graph, export_dir)
        saver, prefix = meta_graph.saver_def, model_files.variables_prefix(export_dir)
        if saver.restore_op_name and files.exists(f"{prefix}.index"):
            start([saver.restore_op_name], {**assets, saver.filename_tensor_name: prefix})
        if initializers := load.initializers(meta_graph):
            start(initializers, assets)
    return session, serialized(meta_graph)


@c_api(
    """unsigned char TF_TryEvaluateConstant(TF_Graph* graph, TF_Output output, TF_Tensor** >result,
    TF_Status* status)"""
)
def evaluate_constant(graph: Graph, output: Output) -> tuple[bool, Any]:
    """Whether a tensor depends on no placeholder and no state, and then its value."""
    if (value := constant_value(graph.tensor(output))) is None:
        session = Session(graph, schemas.ConfigProto(allow_soft_placement=True))
        nodes = session.needed((), [output], ())
        if not any(x.op_def.is_stateful or x.definition.op.startswith("Placeholder") for x in nodes):
            (value,) = session.run((), (), (output,), ())
    return value is not None, value if value is None else np.asarray(value)


@c_api("void TF_TensorFromProto(const TF_Buffer* from, TF_Tensor* >to, TF_Status* status)")
def tensor_from_proto(proto: bytes) -> Any:
    """Gives a tensor the type, shape and value of a serialized TensorProto."""
    return make_ndarray(schemas.TensorProto.FromString(proto))
