"""The names that a native loop may use besides `len`, `min`, `max` and `range`.

Every value is 64 bits and wraps around. Comparisons are signed; `>>`, `//` and `%` are unsigned. A pointer is indexed
and moved in units of its items, and nothing checks its bounds. A call of a Python function is inlined.

A float literal, an item of an array of floats and a result of `real` are float64. Floats and ints do not mix.
The one wider value is a vector of LANES float32, which has `+`, `-` and `*` with others of its kind.
"""

import math
from typing import Any, NamedTuple

Pointer = Any


class View(NamedTuple):
    """`u8(address)` is a pointer to unsigned bytes, and so on."""

    bits: int  # negative for floats

    def __call__(self, address: Any) -> Pointer:
        raise TypeError("Only translated code has pointers")


LANES = 16
u8, u32, i64, f32, f64, lanes = View(8), View(32), View(64), View(-32), View(-64), View(-32 * LANES)

# The parameters of a loop are ints, or these. Arrays must be contiguous; `len` gives their first size.
Text = Any  # a bytes object, as a pointer to its bytes
Object = Any  # the address of any object
Bytes = Any  # an array of one-byte items
Halves = Any  # an array of 32-bit items
Words = Any  # an array of 64-bit items, or of the addresses of objects
Floats = Any  # an array of float32
Doubles = Any  # an array of float64
ARRAYS = {"Bytes": u8, "Halves": u32, "Words": i64, "Floats": f32, "Doubles": f64}

# Functions of floats, with `abs`. `real` converts an integer, and `single` rounds to float32.
sqrt, exp, log = math.sqrt, math.exp, math.log
real = single = float

# `splat` fills a vector with a float. The others take these lanes from two vectors, one after the other.
splat: Any = object()
SHUFFLES = {
    "zip_low": [at // 2 + at % 2 * LANES for at in range(LANES)],
    "zip_high": [at // 2 + at % 2 * LANES for at in range(LANES, 2 * LANES)],
    "evens": list(range(0, 2 * LANES, 2)),
    "odds": list(range(1, 2 * LANES, 2)),
}
zip_low = zip_high = evens = odds = splat

# `c.name(...)` calls a function of CPython or the C library, and `c.name` is the address of one of their variables.
c: Any = object()
call: Any = object()  # `call(address, ...)` calls any function of 64-bit integers and pointers

HEAD = object.__basicsize__  # an object's own fields start here, and its type is the word before
BYTES_START = bytes.__basicsize__ - 1


def text_at(texts: Words, index: int) -> tuple[Pointer, int]:
    """The bytes of one string of an array, and their number. Another object counts as empty, and raises TypeError."""
    text = texts[index]
    if not text:  # NumPy's other way to write None
        text = c._Py_NoneStruct
    if i64(text + HEAD)[-1] != c.PyBytes_Type and c.PyBytes_Size(text) < 0:
        return u8(text), 0
    return u8(text + BYTES_START), i64(text + HEAD)[0]


def new_text(start: Pointer, size: int) -> int:
    """A new bytes object; 0 if there is no memory, which raises MemoryError when the loop returns."""
    return c.PyBytes_FromStringAndSize(start, size)


def shared(item: int) -> int:
    """An object, with one more reference counted."""
    c.Py_IncRef(item)
    return item


def same_bytes(a: Pointer, b: Pointer, size: int) -> bool:
    if size > 16:
        return c.memcmp(a, b, size) & 0xFFFFFFFF == 0
    if size >= 8:
        return i64(a)[0] == i64(b)[0] and i64(a + size)[-1] == i64(b + size)[-1]
    if size >= 4:
        return u32(a)[0] == u32(b)[0] and u32(a + size)[-1] == u32(b + size)[-1]
    return size == 0 or (a[0] == b[0] and a[size >> 1] == b[size >> 1] and a[size - 1] == b[size - 1])


def copy(target: Pointer, source: Pointer, size: int) -> Pointer:
    """Gives the end of what it wrote."""
    if size == 1:
        target[0] = source[0]
    elif size:
        c.memcpy(target, source, size)
    return target + size
