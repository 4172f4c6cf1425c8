"""RE2's own matcher for native loops, where its Python package exports the C++ functions that they need."""

import ctypes
import functools
import sys
from typing import Any

# These names fix the arguments' layout too: libstdc++'s string_view is a size and then an address.
_VIEW = "St17basic_string_viewIcSt11char_traitsIcEE"
_WORD = ctypes.c_void_p
_FUNCTIONS: dict[str, tuple[str, list[Any]]] = {
    "options": ("_ZN3re23RE27OptionsC1ENS0_13CannedOptionsE", [_WORD, ctypes.c_int]),
    "construct": (f"_ZN3re23RE2C1E{_VIEW}RKNS0_7OptionsE", [_WORD, ctypes.c_size_t, ctypes.c_char_p, _WORD]),
    "destroy": ("_ZN3re23RE2D1Ev", [_WORD]),
    "match": (f"_ZNK3re23RE25MatchE{_VIEW}mmNS0_6AnchorEPS4_i", []),
}
_QUIET = 3
_Storage = ctypes.c_uint64 * 256  # many times what an RE2 or its options take


@functools.cache
def _functions() -> dict[str, Any] | None:
    from re2 import _re2

    if sys.platform != "linux" or ctypes.sizeof(_WORD) != 8:
        return None
    library = ctypes.CDLL(_re2.__file__)
    if not all(hasattr(library, symbol) for symbol, _ in _FUNCTIONS.values()):
        return None
    return {name: ctypes.CFUNCTYPE(None, *args)((symbol, library)) for name, (symbol, args) in _FUNCTIONS.items()}


class Matcher:
    """`addresses` are those of RE2::Match and of a compiled pattern, which lives as long as this does."""

    def __init__(self, pattern: bytes, functions: dict[str, Any]) -> None:
        self._compiled, self._destroy, options = _Storage(), functions["destroy"], _Storage()
        functions["options"](options, _QUIET)
        functions["construct"](self._compiled, len(pattern), pattern, options)
        self.addresses = ctypes.cast(functions["match"], _WORD).value, ctypes.addressof(self._compiled)

    def __del__(self) -> None:
        self._destroy(self._compiled)


@functools.lru_cache(256)
def matcher(pattern: bytes) -> Matcher | None:
    """For a pattern that is known to be valid."""
    functions = _functions()
    return None if functions is None else Matcher(pattern, functions)
