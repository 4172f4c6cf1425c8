"""tf.gradients and tf.hessians, which differentiate the graph being traced and need no tape."""

from typing import Any

from headrace.autodiff.backprop import Record, backpropagate, records_of, zero_gradient
from headrace.autodiff.jacobians import jacobians
from headrace.autodiff.tape import UnconnectedGradients, seed_for, watchable
from headrace.core import context, errors
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph
from headrace.core.registry import raw
from headrace.core.tensor import SymbolicTensor
from headrace.ops.declare import shape_of


class AggregationMethod:
    """Ways to add up a tensor's gradients. The compiler fuses the sum whichever is chosen."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _traced_graph(name: str) -> Graph:
    if state.graph is None:
        problem = f"{name} works only inside a tf.function"
        raise RuntimeError(errors.describe(problem, errors.user_site(), "use tf.GradientTape"))
    return state.graph


def _records(graph: Graph) -> list[Record]:
    """The graph's ops, after a link from each tensor that it captures to the stand-in."""
    links = [Record(_unchanged, [outside], [inside], None) for outside, inside in graph.captured.values()]
    return links + records_of(graph.operations)


def _unchanged(node: Any, dy: Any) -> Any:
    return (dy,)


_unchanged.takes_slices = True  # type: ignore[attr-defined]


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    """The gradient of the sum of `ys` by each of `xs`, taking `stop_gradients` for constants."""
    graph = _traced_graph("tf.gradients")
    zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
    targets = [convert_to_tensor(y) for y in _listed(ys)]
    given = [None] * len(targets) if grad_ys is None else _listed(grad_ys)
    if len(given) != len(targets):
        raise ValueError(f"There are {len(given)} grad_ys for {len(targets)} ys")
    sources = [watchable(getattr(x, "_named_variable", x), "differentiate by") for x in _listed(xs)]
    stops = {id(x) for x in _listed(stop_gradients)}
    with context.overridden(name_scope=graph.unique_name(name or "gradients") + "/"):
        found = backpropagate(_records(graph), targets, list(map(seed_for, targets, given)), sources, stops)
        return [zero_gradient(x) if dx is None and zeros else dx for x, dx in zip(sources, found)]


def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: Any = None, name: str = "hessians"
) -> list[Any]:
    """The second derivatives of the sum of `ys` by each of `xs`, with that one's axes twice."""
    graph = _traced_graph("tf.hessians")

    def hessian(x: Any, gradient: SymbolicTensor | None) -> Any:
        if gradient is None:
            raise ValueError(f"ys does not depend on {x}, so it has no Hessian")
        slope, records = convert_to_tensor(gradient), _records(graph)

        (found,) = jacobians(lambda seed: backpropagate(records, [slope], [seed], [x]), slope)
        twice = raw.ConcatV2([shape_of(slope)] * 2, 0)
        return raw.Fill(twice, convert_to_tensor(0, slope.dtype)) if found is None else found

    return list(map(hessian, [watchable(x, "differentiate by") for x in _listed(xs)], gradients(ys, xs)))
