"""A program's steps as bytes for the cache, so that a later process need not fuse and generate them again."""

import hashlib
import io
import pickle
from typing import Any

from headrace.compiler.ir import CONSTANT, Block, Heap, Node, Program, Value, is_table
from headrace.compiler.passes import behind_reshapes
from headrace.compiler.sizes import Size
from headrace.compiler.steps import Step

_UNREAD = ("blocks", "dtype", "explain")  # attributes that are described elsewhere, or that no step depends on


class Outline:
    """Everything about a program that its steps depend on. Stored steps refer to its parts by number."""

    def __init__(self, program: Program) -> None:
        self._symbols = program.symbols
        self._numbers: dict[Any, int] = {}
        facts = [
            self._block(program.top),
            [(position, self._numbers[param]) for position, param in program.overwrites.items()],
            [self._numbers.get(behind_reshapes(state), -1) for state in program.variable_states],
            [self._array(heap) for heap in program.kept_heaps],
            program.symbols.hints,
        ]
        self.name = "p" + hashlib.sha256(repr(facts).encode()).hexdigest()[:40]

    def _array(self, array: Value | Heap) -> Any:
        return self._numbers.setdefault(array, len(self._numbers)), array.shape, array.dtype.char

    def _block(self, block: Block) -> Any:
        numbers, facts = self._numbers, [*map(self._array, block.params)]
        for node in block.nodes:
            numbers[node] = len(numbers)
            facts += node.primitive.name, [numbers[arg] for arg in node.args], [*map(self._array, node.outs)]
            for name, value in node.attrs.items():
                if name not in _UNREAD:
                    facts.append(self._array(value) if name == "heap" else value)
            if node.primitive is CONSTANT and not is_table(node.out):
                first = node.out.known.flat[:1]
                facts.append(first.tolist() if first.dtype == object else first.tobytes())
            facts += map(self._block, node.blocks)
        return facts, [numbers[result] for result in block.results]

    def dump(self, steps: list[Step]) -> bytes:
        numbers, file = self._numbers, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: Any) -> Any:
                return (
                    numbers[item] if type(item) in (Value, Node, Heap) else item.terms if type(item) is Size else None
                )

        pickle.dump((self._symbols.hints, self._symbols.guards), file)
        Pickler(file).dump(steps)
        return file.getvalue()

    def load(self, stored: bytes) -> list[Step]:
        """`stored` is trusted as the cache's machine code is."""
        parts, symbols, file = list(self._numbers), self._symbols, io.BytesIO(stored)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: Any) -> Any:
                return parts[key] if type(key) is int else Size(key, symbols)

        hints, guards = pickle.load(file)
        symbols.hints |= hints
        symbols.guards |= guards
        return Unpickler(file).load()
