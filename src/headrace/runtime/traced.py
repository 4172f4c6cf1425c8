"""Variables and tensor lists while a program is built, and how such values pass through control flow."""

from collections.abc import Iterator, Sequence
from typing import Any

from headrace.compiler import arrays
from headrace.compiler import primitives as p
from headrace.compiler.arrays import INT32
from headrace.compiler.ir import BUILDING, Heap, NotCompilable, Value, check_dtype
from headrace.compiler.sizes import same
from headrace.core import dtypes, shapes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.core.shapes import Shape
from headrace.core.tensor import Contents, Handle
from headrace.runtime.variants import ListBase, OptionalValue, zeros


def _program() -> Any:
    return BUILDING.get()


class TracedVariable(Handle):
    """A variable's value at the current point of the program. It has VariableStorage's methods."""

    def __init__(self, slot: int, held: Contents, initial: Value) -> None:
        self.slot, self.held, self.initial, self.value = slot, held, initial, initial

    def contents(self) -> Contents:
        return self.held

    def read(self) -> Value:
        return self.value

    def write(self, value: Value) -> None:
        self.value = value
        _program().variable_states.append(value)

    def update(self, change: Any, *, in_place: bool = False) -> None:
        self.write(change(self.value))


class _TracedList(ListBase):
    def __getattr__(self, name: str) -> Any:
        raise NotCompilable(f"a {type(self).__name__} has no compiled {name}")


class DenseList(_TracedList):
    """A list of fixed capacity: one array, which exists once the shape of an element is known."""

    def __init__(
        self, dtype: DType, element_shape: Shape, capacity: Any, buffer: Any = None, popped: Any = None
    ) -> None:
        check_dtype(dtype.numpy)
        self.dtype, self.element_shape, self.capacity, self.buffer = dtype, element_shape, capacity, buffer
        self.popped = popped  # the length, once elements have been popped

    def holding(self, buffer: Any, popped: Any = None) -> "DenseList":
        return DenseList(self.dtype, self.element_shape, self.capacity, buffer, popped)

    def stack(self, hint: Shape = None) -> Any:
        if self.popped is not None:
            raise NotCompilable("the list's length is only known at run time")
        if self.buffer is not None:
            if hint is not None and not shapes.compatible(hint, self.buffer.shape[1:]):
                raise NotCompilable("the list's elements differ in shape")
            return self.buffer
        shape = shapes.merge(self.element_shape, hint)
        if shape is None or not shapes.is_known(shape):
            raise NotCompilable("the shape of the list's elements is unknown")
        return zeros((self.capacity, *shape), self.dtype)

    def size(self) -> Any:
        return arrays.constant(self.capacity, INT32) if self.popped is None else self.popped

    def _holding_index(self, index: Value, hint: Shape) -> Any:
        """The array of all elements, once `index` is checked."""
        if self.popped is not None:
            arrays.require(index < self.popped, index, lambda at: Fault(f"index {at} is beyond the list's end"))
        arrays.require_in_range(index, self.capacity)
        return self.holding(self.buffer).stack(hint)

    def get(self, index: Value, hint: Shape = None) -> Any:
        return arrays.take(self._holding_index(index, hint), index)

    def set(self, index: Value, item: Value, grow: bool = False) -> Any:
        if grow:
            if (stack := self.for_growing()) is self:
                raise NotCompilable("the list may grow")
            return stack.set(index, item, grow)
        self.check_item(item)
        buffer = self._holding_index(index, item.shape)
        return self.holding(arrays.scatter(buffer, arrays.reshape(index, (1,)), arrays.expand(item, 0)), self.popped)

    def for_growing(self) -> Any:
        """The list as a stack, if it is empty."""
        is_empty = same(self.capacity, 0) and self.buffer is None
        return Stack(self.dtype, self.element_shape, arrays.constant(0, INT32)) if is_empty else self

    def resized(self, length: Any) -> "DenseList":
        node = length.made_by(p.ELEMENTWISE["minimum"]) if type(length) is Value else None
        if node is None or not any(arg is self.size() for arg in node.args):
            raise NotCompilable("the list may grow")
        arrays.require(length >= 0, length, lambda size: Fault(f"the list's size cannot be {size}"))
        return self.holding(self.buffer, length)

    def pop(self, hint: Shape = None) -> tuple["DenseList", Any]:
        buffer = self.stack(hint) if self.buffer is None else self.buffer
        length = self.size() - 1
        return self.holding(buffer, length), arrays.take(buffer, length)

    def zeros_like(self) -> Any:
        if self.popped is not None:
            raise NotCompilable("the list's length is only known at run time")
        return self.holding(None if self.buffer is None else zeros(self.buffer.shape, self.dtype))

    def add(self, other: Any) -> "DenseList":
        if type(other) is not DenseList or other.capacity != self.capacity:
            raise NotCompilable("the lists differ in form")
        if self.buffer is None or other.buffer is None:
            return other if self.buffer is None else self
        return self.holding(self.stack() + other.stack(self.buffer.shape[1:]))


Heaps = tuple[Heap, ...]


class Stack(_TracedList):
    """A list that one loop pushes onto and later ones pop. Its elements are in a heap, outside the arena.

    A list of optionals, which a branch inside a loop needs, has a heap for their presence and one for each part.
    """

    def __init__(self, dtype: DType, element_shape: Shape, length: Any, heaps: Heaps = (), phase: str = "new") -> None:
        if dtype is not dtypes.variant:
            check_dtype(dtype.numpy)
        self.dtype, self.element_shape, self.length, self.heaps = dtype, element_shape, length, heaps
        self.phase = phase  # "new", "filling" in the loop that pushes, or "filled"
        self.home = _program().current  # the block whose next push would continue it; None once one has

    def holding(self, length: Any, heaps: Heaps, phase: str) -> "Stack":
        return Stack(self.dtype, self.element_shape, length, heaps, phase)

    def size(self) -> Value:
        return self.length

    def set(self, index: Value, item: Value, grow: bool = False) -> "Stack":
        """A write just past the end. Inside a loop, the loop has yet to prove that it always is."""
        program = _program()
        if not grow or type(item) is not Value or not (index is self.length or program.current.is_loop):
            raise NotCompilable("the list may grow by more than one element")
        self.check_item(item)
        if index is not self.length:
            program.current.assumed_equal.append((index, self.length))
        if self.home is program.current.parent and not program.current.is_loop:
            self.home = program.current  # the first branch that writes may
        return self._pushed(item, self.heaps or (Heap(item.shape, item.dtype),))

    def push(self, item: Any) -> "Stack":
        if not _program().current.is_loop:
            raise NotCompilable("a list is pushed onto outside a loop")
        return self._pushed(item, self.heaps)

    def _pushed(self, item: Any, heaps: Heaps) -> "Stack":
        program = _program()
        if self.phase == "filled" or self.home is not program.current:
            raise NotCompilable("a list is pushed onto other than once in each turn of a loop")
        parts = [item.present, *item.values] if type(item) is OptionalValue and item.values else [item]
        if any(type(part) is not Value for part in parts):
            raise NotCompilable("a list holds other lists")
        heaps = heaps or tuple([Heap(x.shape, x.dtype, x if x.block.depth == 0 else None) for x in parts])
        self.home = None
        for heap, part in zip(heaps, parts, strict=True):
            if heap.shape != part.shape or heap.only not in (None, part):
                raise NotCompilable("the list's elements differ in shape")
            if heap.only is None and part.size != 0:
                program.append(p.PUSH, (self.length, part), {"heap": heap})
        return self.holding(self.length + 1, heaps, "filling")

    def pop(self, hint: Shape = None) -> tuple["Stack", Any]:
        if self.phase != "filled" or not self.heaps:
            raise NotCompilable("a list is popped before the loop that fills it has ended")
        length = self.length - 1
        first, *rest = [
            _program().apply(p.PEEK, [length], heap.shape, heap.dtype, heap=heap) if heap.only is None else heap.only
            for heap in self.heaps
        ]
        return self.holding(length, self.heaps, "filled"), OptionalValue(first, rest) if rest else first


def leaves(value: Any) -> list[Value]:
    """The arrays of a value that a loop or a branch has to carry."""
    if type(value) is Value:
        return [value]
    if type(value) is DenseList:
        return [part for part in (value.buffer, value.popped) if part is not None]
    if type(value) is Stack:
        return [value.length]
    if type(value) is OptionalValue:
        return [value.present, *(leaf for part in value.values or () for leaf in leaves(part))]
    raise NotCompilable(f"control flow cannot carry a {type(value).__name__}")


def with_leaves(like: Any, new: Iterator[Value]) -> Any:
    if type(like) is DenseList:
        return like.holding(*[None if part is None else next(new) for part in (like.buffer, like.popped)])
    if type(like) is Stack:
        return like.holding(next(new), like.heaps, like.phase)
    if type(like) is OptionalValue:
        return OptionalValue(
            next(new), None if like.values is None else [with_leaves(part, new) for part in like.values]
        )
    return next(new)


def widened(value: Any, other: Any) -> Any:
    """`value` in a form that can hold `other` too. It is the same object if it already can."""
    if type(value) is not type(other):
        raise NotCompilable("a value changes its form in control flow")
    if type(value) is Value:
        if value.shape != other.shape:
            raise NotCompilable(f"a shape changes in control flow, from {value.shape} to {other.shape}")
    elif type(value) is DenseList:
        if value.capacity != other.capacity:
            raise NotCompilable("a list changes its length in control flow")
        if other.buffer is not None:
            buffer = (
                value.stack(other.buffer.shape[1:]) if value.buffer is None else widened(value.buffer, other.buffer)
            )
            popped = value.size() if other.popped is not None else value.popped
            if buffer is not value.buffer or popped is not value.popped:
                return value.holding(buffer, popped)
    elif type(value) is Stack:
        if other.heaps and not value.heaps:
            return value.holding(value.length, other.heaps, value.phase)
        if other.heaps not in ((), value.heaps):
            raise NotCompilable("control flow chooses between lists")
    elif type(value) is OptionalValue and other.values is not None:
        parts = [_blank_like(part) for part in other.values] if value.values is None else value.values
        return _with_parts(value, [widened(part, model) for part, model in zip(parts, other.values, strict=True)])
    return value


def _with_parts(optional: OptionalValue, parts: Sequence[Any]) -> OptionalValue:
    unchanged = optional.values is not None and all(a is b for a, b in zip(optional.values, parts))
    return optional if unchanged else OptionalValue(optional.present, parts)


def _blank_like(value: Any) -> Any:
    return with_leaves(value, (arrays.full(leaf.shape, 0, leaf.dtype) for leaf in leaves(value)))
