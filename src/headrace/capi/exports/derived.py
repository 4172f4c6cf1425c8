"""Gradients and while loops in a graph."""

from typing import Any

from headrace.capi import derived
from headrace.capi.boundary import ffi, hold, let_go, object_at, packed, pointer
from headrace.capi.declare import c_api
from headrace.capi.graph import Graph, Output

_GRADIENTS = """TF_Output* y[ny], int ny, TF_Output* x[nx], int nx, TF_Output* dx[ny], TF_Status* status,
    TF_Output* >dy[nx]"""


@c_api(f"void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix, {_GRADIENTS})")
def add_gradients_with_prefix(graph: Graph, prefix: str | None, ys: Any, xs: Any, seeds: Any) -> list[Output]:
    """TF_AddGradients, with the new nodes under a prefix that is not yet in use."""
    with graph.lock:
        return derived.add_gradients(graph, prefix, ys, xs, seeds)


@c_api(f"void TF_AddGradients(TF_Graph* graph, {_GRADIENTS})")
def add_gradients(graph: Graph, ys: Any, xs: Any, seeds: Any) -> list[Output]:
    """Gives in `dy` the gradient of the sum of `y` by each `x`. `dx` has the gradient of each `y`, or is NULL."""
    return add_gradients_with_prefix(graph, None, ys, xs, seeds)


@c_api("TF_WhileParams TF_NewWhile(TF_Graph* graph, TF_Output* inputs[count], int count, TF_Status* status)")
def new_while(graph: Graph, inputs: Any) -> bytes:
    """Starts a loop. Build its condition and body, set the outputs and the name, then finish or abort it."""
    loop = derived.Loop(graph, inputs)
    params = [ffi().new("TF_Output[]", [(pointer("TF_Operation*", id(x)), i) for x, i in each]) for each in loop.params]
    results = ffi().new("TF_Output[]", len(inputs))
    vars(loop.parts[0]).update(loop=loop, arrays=(params, results))
    condition, body = (pointer("TF_Graph*", hold(part)) for part in loop.parts)
    return packed("TF_WhileParams", len(inputs), condition, params[0], (ffi().NULL, -1), body, params[1], results)


@c_api("void TF_FinishWhile(const TF_WhileParams* params, TF_Status* status, TF_Output* >outputs[params->ninputs])")
def finish_while(address: int) -> list[Output]:
    """Adds the loop to the graph, and frees what TF_NewWhile made."""
    params = pointer("TF_WhileParams*", address)
    holds, *following = [
        (object_at(x.oper), x.index) for x in (params.cond_output, *params.body_outputs[0 : params.ninputs])
    ]
    try:
        name = ffi().string(params.name).decode() if params.name else None
        return object_at(params.cond_graph).loop.finish(name, holds, following)
    finally:
        abort_while(address)


@c_api("void TF_AbortWhile(const TF_WhileParams* params)")
def abort_while(address: int) -> None:
    """Frees what TF_NewWhile made."""
    condition = object_at(pointer("TF_WhileParams*", address).cond_graph)
    if condition:
        for part in vars(condition).pop("loop").parts:
            let_go(part)
