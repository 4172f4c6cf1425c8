"""What converted code calls. Each function does what Python would, unless it meets a tensor while tracing."""

import builtins
import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Sized
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import Tensor, is_tensor, is_variable
from headrace.function import branches, loops
from headrace.function.autograph.conversion import converted
from headrace.function.autograph.jumps import RESULT
from headrace.function.tracing import as_graph_value, tensors_in, with_tensors
from headrace.ops.lists import encoded

UNDEFINED: Any = type("Undefined", (), {"__repr__": lambda self: "<undefined>"})()
Block = Callable[..., Any]


def _is_traced(value: Any) -> bool:
    return state.graph is not None and (isinstance(value, Tensor) or is_variable(value))


def _error(problem: str, fix: str | None = None) -> ValueError:
    return ValueError(errors.describe(problem, errors.user_site(), fix))


class Places:
    """The variables, attributes and items that a statement assigns. Those in `live` are read later."""

    def __init__(self, closure: Any, live: tuple[str, ...], *members: tuple[str, Block, bool]) -> None:
        self._closure, self._members = closure, members
        self.live = [*live, *(name for name, _, _ in members)]

    def _cells(self) -> Iterator[tuple[str, types.CellType]]:
        return zip(self._closure.__code__.co_freevars, self._closure.__closure__ or ())

    def get(self) -> dict[str, Any]:
        values = {}
        for name, cell in self._cells():
            values[name] = UNDEFINED
            with contextlib.suppress(ValueError):  # an empty cell
                values[name] = cell.cell_contents
        for name, locate, is_item in self._members:
            try:
                owner, key = locate()
                values[name] = owner[key] if is_item else getattr(owner, key)
            except (AttributeError, LookupError, NameError):
                values[name] = UNDEFINED
        return values

    def set(self, values: dict[str, Any]) -> None:
        for name, cell in self._cells():
            cell.cell_contents = values[name]
            if values[name] is UNDEFINED and name != RESULT:
                del cell.cell_contents
        for name, locate, is_item in self._members:
            absences = (AttributeError, LookupError, NameError) if values[name] is UNDEFINED else ()
            with contextlib.suppress(*absences):
                owner, key = locate()
                if values[name] is UNDEFINED:
                    owner.__delitem__(key) if is_item else delattr(owner, key)
                else:
                    owner.__setitem__(key, values[name]) if is_item else setattr(owner, key, values[name])


def result(value: Any) -> Any:
    return None if value is UNDEFINED else value


def _condition(value: Any) -> Any:
    condition = convert_to_tensor(value)
    if condition._dims and any(size not in (1, None) for size in condition._dims):
        raise _error(
            f"A condition must be a scalar, but has shape {condition.shape}",
            "reduce it with tf.reduce_all or tf.reduce_any",
        )
    condition = condition if condition._dims == () else raw.Reshape(condition, [])
    return condition if condition.dtype is dtypes.bool else raw.NotEqual(condition, 0)


def _stand_in(value: Any) -> Any:
    """Zeros in the form of a value from another graph, for a path on which it is never read."""

    def blank(x: Any) -> Any:
        if x.dtype is dtypes.variant and x._contents:
            return raw.TensorListReserve(encoded(x._contents[1]), 0, element_dtype=x._contents[0])
        zero = convert_to_tensor("" if x.dtype is dtypes.string else x.dtype.numpy.type(0))
        zeros = raw.Fill([size or 0 for size in x._dims or ()], zero)
        zeros._dims = x._dims  # a size that is unknown there must stay so, for a loop to carry both
        return zeros

    def leaf(item: Any) -> Any:
        return (
            with_tensors(item, [blank(x) for x in tensors_in(item)])
            if isinstance(item, Tensor | CompositeTensor)
            else item
        )

    return nest.map_structure(leaf, value)


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, bool, str) and a == b)


def if_statement(test: Any, places: Places, is_skip: bool, then: Block, otherwise: Block) -> None:
    """`is_skip` marks a test for an earlier jump, after which nothing reads what the block would assign."""
    if not _is_traced(test):
        then() if test else otherwise()
        return
    before = places.get()

    def run(block: Block) -> dict[str, Any]:
        places.set(before)
        block()
        return places.get()

    choice = _condition(test)
    graphs, outcomes = branches.trace_branches([functools.partial(run, block) for block in (then, otherwise)], "cond")
    names = [name for name in places.live if not _same(outcomes[0][name], outcomes[1][name])]
    for name in names:
        for side, (graph, outcome) in enumerate(zip(graphs, outcomes)):
            other = outcomes[1 - side][name]
            with graph.as_default():
                if outcome[name] is UNDEFINED:
                    jumped = any(
                        flag.endswith("_ag__") and flag != RESULT and value is True for flag, value in outcome.items()
                    )
                    if not (is_skip or jumped or name.endswith("_ag__")):
                        raise _error(
                            f"{name!r} is assigned in only one branch of a condition on a tensor",
                            "assign it before the `if` too",
                        )
                    outcome[name] = _stand_in(other)
                elif isinstance(other, Tensor) and type(outcome[name]) in (int, float):
                    outcome[name] = convert_to_tensor(outcome[name], dtype_hint=other.dtype)
    labels = ["the return value" if name == RESULT else name for name in names]
    joined = branches.join_branches(
        choice, graphs, [[outcome[name] for name in names] for outcome in outcomes], names=labels
    )
    places.set(before | {name: outcomes[0][name] for name in places.live} | dict(zip(names, joined)))


def if_expression(test: Any, then: Block, otherwise: Block) -> Any:
    if _is_traced(test):
        return branches.cond(_condition(test), then, otherwise)
    return then() if test else otherwise()


def _logical(is_and: bool, value: Any, *rest: Block) -> Any:
    if not rest:
        return value
    sides = (lambda: _logical(is_and, rest[0](), *rest[1:]), lambda: value)
    return if_expression(value, *(sides if is_and else sides[::-1]))


logical_and, logical_or = functools.partial(_logical, True), functools.partial(_logical, False)


def compare(left: Any, test: Block, right: Block, *rest: Block) -> Any:
    """A chain such as `a < b <= c`: tests and right operands in turn."""
    middle = right()
    return logical_and(test(left, middle), lambda: compare(middle, *rest)) if rest else test(left, middle)


def logical_not(value: Any) -> Any:
    return raw.LogicalNot(value) if _is_traced(value) else not value


def assert_statement(test: Any, message: Block | None) -> None:
    if _is_traced(test):
        raw.Assert(_condition(test), ["Assertion error" if message is None else message()])
    elif not test:
        raise AssertionError(*([] if message is None else [message()]))


def loop_options(
    parallel_iterations: Any = None, swap_memory: Any = None, maximum_iterations: Any = None, shape_invariants: Any = ()
) -> tuple[Any, Any]:
    return maximum_iterations, shape_invariants


def _traced_loop(places: Places, options: Block | None, extra: Any, test: Block, body: Block) -> None:
    """Adds a loop that carries the live places and `extra`. `body` maps `extra` to its next value."""
    limit, invariants = options() if options else (None, ())
    before = places.get()
    names = [name for name in places.live if before[name] is not UNDEFINED and before[name] is not None]
    if unset := [name for name in places.live if name not in names]:
        with FuncGraph("while_probe").as_default():  # shows what the body would make of them
            body(extra)
            probed = places.get()
            probed = {
                name: nest.map_structure(as_graph_value, probed[name])
                for name in unset
                if probed[name] is not UNDEFINED and probed[name] is not None
            }
        places.set(before)
        if needed := [name for name in probed if not name.endswith("_ag__")]:
            raw.Assert(
                _condition(test(extra)), [f"the loop must run at least once to give {', '.join(needed)} a value"]
            )
        before |= {name: _stand_in(value) for name, value in probed.items()}
        names += probed
    outline = [extra, *[before[name] for name in names]]
    shown = ["the loop's counter", *["the return value" if name == RESULT else name for name in names]]
    labels = [name for name, value in zip(shown, outline) for _ in nest.flatten(value)]

    def enter(flat: list[Any]) -> Any:
        carried, *values = nest.pack_sequence_as(outline, flat)
        places.set(before | dict(zip(names, values)))
        return carried

    def turn(flat: list[Any]) -> list[Any]:
        carried, after = body(enter(flat)), places.get()
        for name in names:
            try:
                nest.assert_same_structure(before[name], after[name], check_types=False)
            except ValueError as error:
                raise TypeError(
                    errors.describe(f"{name!r} changes its structure in the loop. {error}", errors.user_site())
                ) from None
        return nest.flatten([carried, *[after[name] for name in names]])

    flat = nest.flatten(outline)
    kept = [next((shape for value, shape in invariants if value is leaf), None) for leaf in flat]
    limit = None if limit is None else convert_to_tensor(limit)
    enter(loops.trace_loop(lambda values: _condition(test(enter(values))), turn, flat, kept, limit, labels))


def _guarded(guard: Block | None, test: Block) -> Any:
    return test() if guard is None else logical_and(guard(), test)


def while_statement(guard: Block | None, places: Places, options: Block | None, test: Block, body: Block) -> None:
    while True:
        added = len(state.graph.operations) if state.graph else 0
        holds = _guarded(guard, test)
        if _is_traced(holds):  # the traced loop tests for itself, so this test must leave no effects
            state.graph.operations[added:] = [op for op in state.graph.operations[added:] if not op.has_effects]
            _traced_loop(places, options, (), lambda _: _guarded(guard, test), lambda _: body() or ())
        if _is_traced(holds) or not holds:
            return
        body()


def for_statement(items: Any, guard: Block | None, places: Places, options: Block | None, body: Block) -> None:
    if _is_traced(items):
        _over_tensor(convert_to_tensor(items), guard, places, options, body)
    elif state.graph is not None and hasattr(items, "ragged_rank") and is_tensor(items):
        rows = raw.Range(0, raw.Cast(items.nrows(), DstT=dtypes.int32), 1)
        _over_tensor(rows, guard, places, options, lambda index: body(items[index]))
    elif state.graph is not None and hasattr(items, "element_spec") and hasattr(items, "__iter__"):
        _over_iterator(iter(items), guard, places, options, body)
    else:
        holds: Any = True
        for item in items:
            if_statement(holds, places, True, functools.partial(body, item), lambda: None)
            holds = True if guard is None else guard()
            if _is_traced(holds) and not isinstance(items, Sized):
                raise _error(
                    "A loop over a Python iterator cannot end on a tensor's value", "loop over tf.range instead"
                )
            if not _is_traced(holds) and not holds:
                return


def _over_tensor(items: Any, guard: Block | None, places: Places, options: Block | None, body: Block) -> None:
    if items._dims == ():
        raise TypeError(errors.describe("Cannot iterate over a scalar tensor", errors.user_site()))
    counts = hasattr(items, "op") and items.op.type == "Range" and items.dtype.is_integer
    start, limit, step = (
        items.op.inputs if counts else (convert_to_tensor(0), raw.Shape(items)[0], convert_to_tensor(1))
    )

    def test(position: Any) -> Any:
        inside = raw.SelectV2(step > 0, position < limit, position > limit)
        return inside if guard is None else raw.LogicalAnd(inside, guard())

    def turn(position: Any) -> Any:
        body(position if counts else items[position])
        return position + step

    _traced_loop(places, options, start, test, turn)


def _over_iterator(iterator: Any, guard: Block | None, places: Places, options: Block | None, body: Block) -> None:
    def turn(_: Any) -> Any:
        item = iterator.get_next_as_optional()
        if_statement(item.has_value(), places, True, lambda: body(item.get_value()), lambda: None)
        return item.has_value()

    _traced_loop(places, options, convert_to_tensor(True), lambda more: _guarded(guard, lambda: more), turn)


# Built-in functions that take tensors in converted code


def _length(x: Any) -> Any:
    if hasattr(x, "_flow"):
        return x.size()
    if hasattr(x, "cardinality"):
        return x.cardinality()
    if x.shape.rank == 0:
        raise TypeError(errors.describe("A scalar tensor has no len()", errors.user_site()))
    return raw.Shape(x)[0] if x.shape[0] is None else x.shape[0]


def _range(*bounds: Any) -> Any:
    dtype = next(bound.dtype for bound in bounds if is_tensor(bound))
    start, limit, step = (
        convert_to_tensor(x, dtype_hint=dtype)
        for x in ((0, *bounds) if len(bounds) == 1 else bounds) + (1,) * (len(bounds) < 3)
    )
    return raw.Range(start, raw.SelectV2(step > 0, raw.Maximum(start, limit), raw.Minimum(start, limit)), step)


def _number(dtype: dtypes.DType, x: Any) -> Any:
    return raw.StringToNumber(x, out_type=dtype) if x.dtype is dtypes.string else raw.Cast(x, DstT=dtype)


def _extreme(pair: Block, whole: Block, *values: Any) -> Any:
    return whole(values[0], 0) if len(values) == 1 else functools.reduce(pair, values)


_ON_TENSORS: dict[Any, Block] = {
    builtins.len: _length,
    builtins.range: _range,
    builtins.int: functools.partial(_number, dtypes.int32),
    builtins.float: functools.partial(_number, dtypes.float32),
    builtins.max: functools.partial(_extreme, raw.Maximum, raw.Max),
    builtins.min: functools.partial(_extreme, raw.Minimum, raw.Min),
}
_ON_DATASETS: dict[Any, Block] = {
    builtins.len: _length,
    builtins.enumerate: lambda dataset, start=0: dataset.enumerate(start),
    builtins.zip: lambda *datasets: type(datasets[0]).zip(datasets),
    builtins.any: lambda dataset: dataset.reduce(False, raw.LogicalOr),
    builtins.all: lambda dataset: dataset.reduce(True, raw.LogicalAnd),
}
_OVER_DATASETS: dict[Any, Block] = {
    builtins.map: lambda function, first, *rest: type(first).zip((first, *rest)).map(function),
    builtins.filter: lambda function, dataset: dataset.filter(function),
}


def _is_dataset(value: Any) -> bool:
    return isinstance(value, CompositeTensor) and hasattr(value, "cardinality")


def _next_or(iterator: Any, default: Any) -> Any:
    item = iterator.get_next_as_optional()
    return branches.cond(item.has_value(), item.get_value, lambda: default)


def _builtin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if state.graph is not None and args:
        if function in _ON_TENSORS and not kwargs and (any(map(_is_traced, args)) or hasattr(args[0], "_flow")):
            return _ON_TENSORS[function](*args)
        if function in _ON_DATASETS and _is_dataset(args[0]):
            return _ON_DATASETS[function](*args, **kwargs)
        if function in _OVER_DATASETS and len(args) > 1 and _is_dataset(args[1]):
            return _OVER_DATASETS[function](*args)
        if function is next and len(args) == 2 and hasattr(args[0], "get_next_as_optional"):
            return _next_or(*args)
    return function(*args, **kwargs)


_BUILTINS = {
    id(function): functools.partial(_builtin, function)
    for function in (*_ON_TENSORS, *_ON_DATASETS, *_OVER_DATASETS, next)
}


def plain_callee(function: Any) -> Any:
    """What a call calls where conversion is not recursive."""
    return _BUILTINS.get(id(function), function)


def callee(function: Any) -> Any:
    """What a call in converted code calls."""
    return _BUILTINS.get(id(function)) or (converted(function) if state.graph is not None else function)


def function_from(code: Any, scope: dict[str, Any], defaults: Any, keyword_defaults: Any, cells: Any) -> Any:
    """A nested function of one that had no source. It is converted in turn when it is called."""
    function = types.FunctionType(code, scope, None, defaults, cells)
    function.__kwdefaults__ = keyword_defaults
    return function
