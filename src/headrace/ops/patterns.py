"""Matching and replacing with RE2 patterns."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.core.shapes import Shape
from headrace.ops import automata, native_re2, text_loops
from headrace.ops.declare import X, need_rank, op, same_shape
from headrace.ops.strings import CHARACTER, HOST, as_bytes, each, made_by, shown

WORTH_AN_AUTOMATON = 256  # texts that a pattern has met


@functools.lru_cache(256)
def regex(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise Fault(f"the pattern {shown(pattern)} is not valid RE2: {reason[:100]}") from None


@functools.lru_cache(256)
def _whole_matcher(pattern: bytes) -> Callable[[bytes], Any]:
    """Gives something true for a full match. A set of one pattern finds no groups, and builds no match object."""
    import re2

    compiled = regex(pattern)
    patterns = re2.Set.FullMatchSet(compiled.options)
    try:
        patterns.Add(pattern)
        patterns.Compile()
    except re2.error:  # too large for a set's automaton
        return compiled.fullmatch
    return patterns.Match


class _Uses:
    """Builds a pattern's automaton once that has proved worth it."""

    def __init__(self, pattern: bytes, whole: bool) -> None:
        self._count, self._build = 0, functools.cache(lambda: automata.automaton(pattern, whole, _whole_matcher))

    def automaton(self, texts: X) -> automata.Automaton | None:
        self._count += texts.size
        return self._build() if self._count >= WORTH_AN_AUTOMATON else None


_uses = functools.lru_cache(256)(_Uses)


def _matched_by_re2(x: X, pattern: bytes) -> X:
    if (native := native_re2.matcher(pattern)) is None:
        return each(_whole_matcher(pattern), x, bool)
    results = np.empty(x.size, bool)
    text_loops.strings.re2_full_match(x.ravel(), *native.addresses, np.empty(0, np.int64), results)
    return results.reshape(x.shape)


def _matches(x: X, pattern: bytes) -> X:
    regex(pattern)
    if (machine := _uses(pattern, True).automaton(x)) is None:
        return _matched_by_re2(x, pattern)
    texts, results = x.ravel(), np.empty(x.size, np.uint8)
    if text_loops.strings.full_match(texts, machine.moves, machine.flags, results):
        unsure = results > 1
        results[unsure] = _matched_by_re2(texts[unsure], pattern)
    return results.view(bool).reshape(x.shape)


@functools.lru_cache(256)
def _rewrite_parts(rewrite: bytes, groups: int) -> list[bytes | int]:
    """The rewrite as literal text and group numbers."""
    parts: list[Any] = re.split(rb"(?s)\\(.?)", rewrite)
    for place in range(1, len(parts), 2):
        if parts[place].isdigit() and int(parts[place]) <= groups:
            parts[place] = int(parts[place])
        elif parts[place] != b"\\":
            problem = f"the rewrite {shown(rewrite)} has an escape that names no group of the pattern"
            raise Fault(problem, f"use \\0 to \\{groups} for groups, and \\\\ for a backslash")
    return parts


def _replaced_in_python(x: X, pattern: bytes, parts: list[Any], everywhere: bool) -> X:
    search = regex(pattern).search

    def replaced(text: bytes) -> bytes:
        pieces, position, last_end = [], 0, -1
        while match := search(text, position):
            start, end = match.span()
            if end == last_end:  # an empty match right after a match does not count
                if end == len(text):
                    break
                character: Any = CHARACTER.match(text, position)
                pieces.append(character[0])
                position = character.end()
                continue
            pieces += [text[position:start], *[match[part] or b"" if type(part) is int else part for part in parts]]
            position = last_end = end
            if not everywhere:
                break
        return b"".join([*pieces, text[position:]])

    return each(replaced, x)


def _replaced_by_re2(x: X, pattern: bytes, parts: list[Any], everywhere: bool) -> X:
    if (native := native_re2.matcher(pattern)) is None:
        return _replaced_in_python(x, pattern, parts, everywhere)
    literals, groups = [b""], []
    for part in parts:
        if type(part) is int:
            literals.append(b"")
            groups.append(part)
        else:
            literals[-1] += part
    form = np.array(literals, object), np.array(groups, np.int64), -1 if everywhere else 1
    room = np.zeros(2 * max(groups, default=0) + 2, np.int64), np.zeros(3, np.int64)
    return made_by(text_loops.strings.re2_replace, x, *native.addresses, *form, *room)


def _replace(x: X, pattern: bytes, rewrite: bytes, everywhere: bool) -> X:
    parts = _rewrite_parts(rewrite, regex(pattern).groups)
    machine = _uses(pattern, False).automaton(x)
    groups = [part for part in parts if type(part) is int]
    if machine is None or groups not in ([], [0], [machine.is_one_group]):
        return _replaced_by_re2(x, pattern, parts, everywhere)
    place = parts.index(groups[0]) if groups else len(parts)
    form = b"".join(parts[:place]), len(groups), b"".join(parts[place + 1 :]), -1 if everywhere else 1  # type: ignore[arg-type]
    texts, results = x.ravel(), np.empty(x.size, object)
    room = np.empty(4 * text_loops.strings.longest(texts) + 16 * len(rewrite) + 4096, np.uint8)
    if text_loops.strings.replace(texts, machine.moves, machine.flags, *form, room, results):
        left = np.equal(results, None)  # type: ignore[call-overload]
        results[left] = _replaced_by_re2(texts[left], pattern, parts, everywhere)
    return results.reshape(x.shape)


def _pattern_shape(x: X, *scalars: X, **_: Any) -> Shape:
    for scalar in scalars:
        need_rank(scalar, 0, "a pattern or a rewrite")
    return x.shape


@op("RegexReplace", "input: string, pattern: string, rewrite: string -> output: string", _pattern_shape, **HOST)
def _regex_replace(x: X, pattern: X, rewrite: X, *, replace_global: bool = True) -> X:
    return _replace(x, pattern[()], rewrite[()], replace_global)


@op("StaticRegexReplace", "input: string -> output: string", same_shape, **HOST)
def _static_regex_replace(x: X, *, pattern: str, rewrite: str, replace_global: bool = True) -> X:
    return _replace(x, as_bytes(pattern), as_bytes(rewrite), replace_global)


@op("RegexFullMatch", "input: string, pattern: string -> output: bool", _pattern_shape, **HOST)
def _full_match(x: X, pattern: X) -> X:
    return _matches(x, pattern[()])


@op("StaticRegexFullMatch", "input: string -> output: bool", same_shape, **HOST)
def _static_full_match(x: X, *, pattern: str) -> X:
    return _matches(x, as_bytes(pattern))
