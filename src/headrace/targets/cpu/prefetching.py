"""Asks for the lines of large arrays before a nest reaches them. The CPU's own guesses come too late."""

import math
from typing import Any

from headrace.compiler.indexing import Index
from headrace.compiler.ir import Value
from headrace.compiler.loops import Access, loaded_in
from headrace.compiler.sizes import hint, same
from headrace.targets.cpu.emitter import Emitter, Span
from headrace.targets.llvm.code import Operand

LINE = 64
_UNCACHED_BYTES = 384 * 1024  # arrays this large have seldom stayed in a core's own caches
_AHEAD_BYTES = 4096  # of a stream that is read in order
_AHEAD_IN_ROW_BYTES = 512  # of each of many rows that are read side by side
_BLOCK_BYTES = 256 * 1024  # the most that is asked for a whole block ahead
_MAX_STREAMS = 12


def fits_cache(code: Emitter, array: Any) -> bool:
    return array in code.cached or hint(math.prod(array.shape)) * array.dtype.itemsize < _UNCACHED_BYTES


def prefetch(
    code: Emitter, pointer: str, offset: Operand = 0, nbytes: int = 1, *, to_write: bool = False, soon: bool = True
) -> None:
    """Asks for `nbytes` at an offset, which need not exist. What is needed `soon` goes to the nearest cache."""
    for line in range(0, nbytes, LINE):
        place = code.offset(pointer, "i8", code.add(offset, line))
        code.call("void", "llvm.prefetch.p0", ("ptr", place), ("i32", int(to_write)), ("i32", 2 + soon), ("i32", 1))


def streams(code: Emitter, accesses: list[Access]) -> list[tuple[Any, Index]]:
    """The accesses of whole vectors in large arrays, without those that closely follow another."""
    found: list[tuple[Any, Index]] = []
    for array, index, _ in accesses:
        if code.vector_loop and type(array) is Value and not fits_cache(code, array) and not any(loaded_in(index)):
            gaps = [index - other for seen, other in found if seen is array]
            near = any(not gap.strides and abs(hint(gap.offset)) * array.dtype.itemsize < _AHEAD_BYTES for gap in gaps)
            if same(index.stride(code.vector_loop), 1) and not near:
                found.append((array, index))
    return found[:_MAX_STREAMS]


def prefetch_stream(code: Emitter, array: Any, index: Index, innermost: Span) -> None:
    """Emits, for one turn of the innermost loop, its share of the requests for what is touched later."""
    (loop, start, stop), vector, itemsize = innermost, code.vector_loop, array.dtype.itemsize
    assert vector is not None
    step, nbytes = index.stride(loop), code.lanes * itemsize
    if step is not None and hint(step) <= 0:
        return
    if loop is vector or step is None:
        return prefetch(code, code.address(array, index), _AHEAD_BYTES, nbytes)
    if hint(step) * itemsize > _AHEAD_BYTES:
        if hint(vector.extent) * itemsize > 2 * _AHEAD_IN_ROW_BYTES:
            prefetch(code, code.address(array, index), _AHEAD_IN_ROW_BYTES, nbytes)
        return
    # Each vector goes down a block of short rows. Meanwhile the next block is asked for in the order of memory.
    rows, gaps = code.subtract(stop, start), min(4, max(1, hint(step) // hint(vector.extent)))
    block = code.multiply(code.minimum(rows, _BLOCK_BYTES // (hint(step) * itemsize)), code.size(step))
    row, column = code.subtract(code.counters[loop], start), code.counters[vector]
    behind = code.add(code.multiply(row, code.size(step)), column)
    done = code.multiply(code.add(code.multiply(column, rows), code.multiply(row, code.lanes)), gaps)
    if hint(vector.extent) <= code.lanes:
        block, done = 0, behind
    ahead = code.multiply(code.add(code.subtract(done, behind), block), itemsize)
    prefetch(code, code.address(array, index), code.add(ahead, _AHEAD_BYTES), nbytes * gaps)
