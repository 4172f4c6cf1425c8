"""The compiler's IR: primitives applied to arrays of known shape, in nested blocks."""

import contextlib
import contextvars
import enum
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.compiler.sizes import Size, Symbols

Dims = tuple[Any, ...]
NumpyType = np.dtype[Any]

# Results up to this size are computed while compiling, if their operands are known.
FOLD_SIZE = 64


class NotCompilable(Exception):
    """This piece of a graph has to run on the host."""


class Kind(enum.Enum):
    ELEMENTWISE = enum.auto()  # operands have the result's shape
    VIEW = enum.auto()  # each element is one of the first operand's, or a fill value
    FOLD = enum.auto()  # each element combines a few of the operand's
    SOURCE = enum.auto()  # has no array operand
    KERNEL = enum.auto()  # always writes its result to memory
    EFFECT = enum.auto()  # has no result
    CONTROL = enum.auto()  # holds blocks


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str
    kind: Kind
    numpy: Callable[..., Any] | None = None
    # For a view: from a position in the result and the node, the operand's position and its bounds.
    locate: Callable[..., Any] | None = None
    on_sizes: bool = False  # `numpy` also works on object arrays of symbolic sizes
    pinned: bool = False  # never merged with an equal node or moved out of a loop


class Value:
    """An array that the program computes. `headrace.compiler.primitives` installs its operators."""

    __slots__ = ("block", "dtype", "known", "node", "shape")
    __array_ufunc__ = None

    def __init__(self, shape: Dims, dtype: NumpyType, block: "Block", node: "Node | None" = None) -> None:
        self.shape, self.dtype, self.block, self.node = shape, dtype, block, node
        self.known: Any = None  # its value, if that is settled while compiling

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def made_by(self, *primitives: Primitive) -> "Node | None":
        return self.node if self.node is not None and self.node.primitive in primitives else None

    def __bool__(self) -> bool:
        raise TypeError("A compiled value has no truth value")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Node:
    __slots__ = ("args", "attrs", "block", "origin", "outs", "primitive")

    def __init__(self, primitive: Primitive, args: Sequence[Value], attrs: dict[str, Any], block: "Block") -> None:
        self.primitive, self.args, self.attrs, self.block = primitive, list(args), attrs, block
        self.outs: list[Value] = []
        self.origin: Any = None  # the name of the op that it comes from, and the user's line

    @property
    def out(self) -> Value:
        return self.outs[0]

    @property
    def blocks(self) -> Sequence["Block"]:
        return self.attrs.get("blocks", ())

    def add_output(self, shape: Dims, dtype: NumpyType) -> Value:
        self.outs.append(Value(shape, dtype, self.block, self))
        return self.outs[-1]


class Block:
    """A sequence of nodes, which may use any value of the blocks around it."""

    def __init__(self, parent: "Block | None" = None, *, is_loop: bool = False) -> None:
        self.parent, self.is_loop = parent, is_loop
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.params: list[Value] = []
        self.nodes: list[Node] = []
        self.results: list[Value] = []
        self.shared: dict[Any, Value] = {}
        self.assumed_equal: list[tuple[Value, Value]] = []  # integers of a loop's body; adding the loop proves it

    def add_param(self, shape: Dims, dtype: NumpyType) -> Value:
        self.params.append(Value(shape, dtype, self))
        return self.params[-1]

    def walk(self) -> Iterator[Node]:
        """Every node, with those of inner blocks before the node that holds them."""
        for node in self.nodes:
            for block in node.blocks:
                yield from block.walk()
            yield node


@dataclass(eq=False)
class Heap:
    """A stack of equal arrays that grows while a loop runs."""

    shape: Dims
    dtype: NumpyType
    only: Value | None = None  # set where every item is this one value, which then needs no memory


class Program:
    """A top-level block under construction, and what surrounds it."""

    def __init__(
        self, expansions: dict[Primitive, Callable[..., Value]] | None = None, *, has_cheap_products: bool = False
    ) -> None:
        self.has_cheap_products = has_cheap_products  # beside memory, so that saving some of them gains nothing
        self.top = self.current = Block()
        self.symbols = Symbols()
        self.expansions = expansions or {}  # the target's own forms of primitives
        self.overwrites: dict[int, Value] = {}  # results that may take a parameter's memory
        self.variable_states: list[Value] = []  # values that a variable holds at some point
        self.kept_heaps: list[Heap] = []  # those that the caller reads
        self.products: dict[Value, tuple[Value, Value, int, int]] = {}  # what each contraction was, unexpanded
        self.steady: set[Value] = set()  # large constants, parameters that seldom change, and what follows from them
        self.origin: Any = None  # of the nodes being added

    @contextlib.contextmanager
    def building(self, block: Block | None = None) -> Iterator[None]:
        """Makes primitives add nodes to `block` instead of running on NumPy."""
        before, token = self.current, BUILDING.set(self)
        self.current = block or self.top
        try:
            yield
        finally:
            self.current = before
            BUILDING.reset(token)

    def constant(self, array: Any, dtype: NumpyType | None = None) -> Value:
        """A known array; with `dtype`, one whose elements may be symbolic sizes."""
        array = np.asarray(array, order="C")
        symbolic = dtype is not None and array.dtype == object and any(type(x) is Size for x in array.flat)
        if dtype is not None and not symbolic:
            array = array.astype(dtype, copy=False)
        dtype = array.dtype if dtype is None else dtype
        check_dtype(dtype)
        content = str(array.tolist()) if symbolic else array.tobytes() if array.size <= FOLD_SIZE else id(array)
        key = (CONSTANT, array.shape, dtype, content)
        if key not in self.top.shared:
            value = self.top.shared[key] = self.append(CONSTANT, (), {}, self.top).add_output(array.shape, dtype)
            value.known = array
            if array.size > FOLD_SIZE and not symbolic:
                self.steady.add(value)
        return self.top.shared[key]

    def append(
        self, primitive: Primitive, args: Sequence[Value], attrs: dict[str, Any], block: Block | None = None
    ) -> Node:
        node = Node(primitive, args, attrs, block or self.current)
        node.origin = self.origin
        node.block.nodes.append(node)
        return node

    def apply(
        self, primitive: Primitive, args: Sequence[Value], shape: Dims, dtype: NumpyType, /, **attrs: Any
    ) -> Value:
        """Adds a node, unless it can be folded or exists already. It goes outside every loop that it can."""
        check_dtype(dtype)
        folded = self._fold(primitive, args, shape, dtype, attrs)
        if folded is not None:
            return folded
        if primitive in self.expansions:
            return self.expansions[primitive](self, *args, **attrs)
        if primitive.pinned:
            return self.append(primitive, args, attrs).add_output(shape, dtype)
        key = (primitive, *map(id, args), *attrs.values())
        home = self.current
        depth = max([arg.block.depth for arg in args], default=0)
        while home.is_loop and home.depth > depth and home.parent:
            home = home.parent
        visible: Block | None = home
        while visible is not None:
            if key in visible.shared:
                return visible.shared[key]
            visible = visible.parent
        value = home.shared[key] = self.append(primitive, args, attrs, home).add_output(shape, dtype)
        if home is self.top and not _mentions_size((*shape, *attrs.values())) and any(map(self.is_steady, args)):
            if all(self.is_steady(arg) or _is_literal(arg) for arg in args):
                self.steady.add(value)
        return value

    def is_steady(self, value: Value) -> bool:
        return value in self.steady

    def _fold(
        self, primitive: Primitive, args: Sequence[Value], shape: Dims, dtype: NumpyType, attrs: dict[str, Any]
    ) -> Value | None:
        size = math.prod(shape)
        if size == 0:
            return self.constant(np.empty([int(extent) for extent in shape], dtype))
        if primitive.numpy is None or type(size) is Size or size > FOLD_SIZE:
            return None
        arrays = [arg.known for arg in args]
        if any(array is None for array in arrays) or _mentions_size(tuple(attrs.values())):
            return None
        if any(array.dtype == object for array in arrays):
            if not primitive.on_sizes or dtype.kind not in "ib":
                return None
            arrays = [array.astype(object) if array.dtype.kind == "i" else array for array in arrays]
        with np.errstate(all="ignore"):
            result = primitive.numpy(*arrays, **attrs)
        return self.constant(np.array(result, object) if type(result) is Size else result, dtype)


def is_table(constant: Value) -> bool:
    """Whether a constant is read from memory, as opposed to being one number in the code."""
    known = constant.known
    if known.dtype == object:
        return known.size != 1
    bits = known.reshape(-1).view(f"u{known.itemsize}")
    return bool((bits[:FOLD_SIZE] != bits[:1]).any() or (bits != bits[:1]).any())


def _is_literal(value: Value) -> bool:
    """Whether it is a constant, or a view of one."""
    while value.known is None and value.node is not None and value.node.primitive.kind is Kind.VIEW:
        if any(arg.known is None for arg in value.node.args[1:]) or _mentions_size(tuple(value.node.attrs.values())):
            return False
        value = value.node.args[0]
    return value.known is not None and value.known.dtype != object


def _mentions_size(attribute: Any) -> bool:
    return type(attribute) is Size or (type(attribute) is tuple and any(map(_mentions_size, attribute)))


def check_dtype(dtype: NumpyType) -> None:
    if dtype.char not in "?bBhHiIlLqQefdF" and dtype.name != "bfloat16":
        raise NotCompilable(f"{dtype} has no native form")


CONSTANT = Primitive("constant", Kind.SOURCE)
BUILDING: contextvars.ContextVar[Program | None] = contextvars.ContextVar("building", default=None)
