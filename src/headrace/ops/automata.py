"""Deterministic automata for RE2 patterns, which native loops run over whole batches.

RE2 itself says which characters each class holds. Invalid UTF-8 leads to the state UNSURE, as do characters beyond
ASCII where Unicode's tables would decide, and such a text goes to RE2. So do patterns with inner
flags or too many states.
"""

import bisect
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.targets.text.strings import (
    AFTER_WORD,
    DEAD,
    INSIDE,
    LATER,
    MATCHED,
    MATCHES,
    MATCHES_AT_END,
    UNSURE,
)

_MOST_NODES, _MOST_STATES, _LONGEST_PATTERN, _DEEPEST = 600, 400, 1000, 20
_TOKEN = re.compile(
    r"""(?P<open>\((?:\?:|\?P?<\w+>)?(?!\?)) | (?P<mark>[|)^$]|\\b)
    | (?P<repeat>(?:[*+?]|\{(?:0|[1-9][0-9]*)(?:,(?:0|[1-9][0-9]*)?)?\})\??)
    | (?P<atom>\[\^?+\]?+(?:\\[^Q]|\[:\^?\w+:\]|\[(?!:)|[^\\\[\]])*\] | \\[dswDSWnrtfv] | \\[pP](?:\{\^?\w+\}|\w)
        | \\x(?:\{\w+\}|\w\w) | \\[^0-9A-Za-z] | [^\\(\[{])""",
    re.VERBOSE | re.DOTALL,
)
_BOUNDARY = r"\b"
Tree = tuple[Any, ...]


class Automaton(NamedTuple):
    moves: Any  # the next state, by state and byte
    flags: Any
    is_one_group: bool  # group 1 is the whole match


class _Unsupported(Exception):
    pass


def _need(condition: Any) -> None:
    if not condition:
        raise _Unsupported


def _tokens(pattern: str) -> list[tuple[Any, str]]:
    found = list(_TOKEN.finditer(pattern))
    _need(sum(len(token[0]) for token in found) == len(pattern))
    return [(token.lastgroup, token[0]) for token in found]


def _may_be_empty(tree: Tree) -> bool:
    kind, *parts = tree
    if kind in ("or", "and"):
        return (any if kind == "or" else all)(map(_may_be_empty, parts))
    return _may_be_empty(parts[0]) or not parts[1] if kind == "repeat" else kind != "atom"


def _parsed(tokens: list[tuple[Any, str]], depth: int = 0) -> Tree:
    """Takes tokens from the end of the list, up to a closing bracket."""
    _need(depth < _DEEPEST)
    choices: list[list[Tree]] = [[]]
    while tokens and (token := tokens.pop()) != ("mark", ")"):
        kind, text = token
        if token == ("mark", "|"):
            choices.append([])
        elif kind == "repeat":
            _need(choices[-1] and not _may_be_empty(choices[-1][-1]))
            lazy = len(text) > 1 and text[-1] == "?"
            counts = {"*": "0,", "+": "1,", "?": "0,1"}.get(text[0], text.strip("{}?")).split(",")
            choices[-1][-1] = ("repeat", choices[-1][-1], int(counts[0]), counts[-1] and int(counts[-1]), lazy)
        else:
            choices[-1].append(_parsed(tokens, depth + 1) if kind == "open" else (kind, text))
    return ("or", *[("and", *choice) for choice in choices])


class _Nodes(list[Any]):
    """A nondeterministic automaton. A node is its kind, its text, and the nodes after it, the preferred one first."""

    def _add(self, kind: str, text: str, following: list[int]) -> int:
        _need(len(self) < _MOST_NODES)
        self.append((kind, text, following))
        return len(self) - 1

    def before(self, tree: Tree, after: int) -> int:
        """The first node of `tree`, which leads on to `after`."""
        kind, *parts = tree
        if kind == "or":
            return self._add("fork", "", [self.before(part, after) for part in parts])
        if kind == "and":
            for part in reversed(parts):
                after = self.before(part, after)
            return after
        if kind != "repeat":
            return self._add(kind, parts[0], [after])
        (body, least, most, lazy), first = parts, after
        order = -1 if lazy else 1
        if most == "":
            first = self._add("fork", "", [])
            self[first][2].extend([self.before(body, first), after][::order])
        for _ in range(0 if most == "" else most - least):
            first = self._add("fork", "", [self.before(body, first), after][::order])
        return self.before(("and", *[body] * least), first)

    def reached(self, starts: Sequence[int], marks: Sequence[str], dropped: Sequence[str] = ("^",)) -> list[int]:
        """In order of preference, the nodes that wait for what comes next, given the marks that hold and that fail."""
        seen, waiting, stack = set(), [], list(reversed(starts))
        while stack:
            if (at := stack.pop()) not in seen:
                seen.add(at)
                kind, text, following = self[at]
                if kind == "fork" or (kind == "mark" and text in marks):
                    stack += reversed(following)
                elif kind != "mark" or text not in dropped:
                    waiting.append(at)
        return waiting


class _State(NamedTuple):
    waiting: tuple[int, ...] = ()
    after_word: bool = False
    matched: bool = False  # before the last character
    is_first: bool = False


class _Utf8:
    """Adds the states that read the rest of a character. Those from one of `starts` to the next are all alike."""

    def __init__(self, starts: list[int], rows: list[Any]) -> None:
        self._starts, self._rows, self._known = starts, rows, dict[Any, Any]()

    def _state(self, targets: tuple[int, ...], first: int, left: int, least: int) -> int:
        """Where `left` bytes are to come, of a code point from `first` on. Below `least` it is overlong."""
        kind = bisect.bisect(self._starts, first) - 1
        is_even = kind == bisect.bisect(self._starts, first + 64**left - 1) - 1
        target = targets[kind] if first >= least else UNSURE
        if is_even and (not left or target <= UNSURE):
            return target
        key = (target, left) if is_even else (targets, first, left, least)
        if key not in self._known:
            row = np.full(256, UNSURE, np.uint32)
            row[0x80:0xC0] = [self._state(targets, first + at * 64 ** (left - 1), left - 1, least) for at in range(64)]
            _need(len(self._rows) < 8 * _MOST_STATES)
            self._known[key] = len(self._rows)
            self._rows.append(row)
        return self._known[key]

    def leads(self, targets: tuple[int, ...]) -> list[int]:
        """The states after the bytes from 0xC0 to 0xF7, given the state after each kind of character."""
        if targets not in self._known:
            self._known[targets] = [
                self._state(targets, lead * 64**left, left, least)
                for left, least in ((1, 0x80), (2, 0x800), (3, 0x10000))
                for lead in range(64 >> left)
            ]
        return self._known[targets]


def _kinds_of_characters(pattern: str) -> list[int]:
    """The first code point of each stretch whose characters no part of the pattern can tell apart."""
    named = {
        *map(ord, pattern),
        *(int(x, 16) for x in re.findall(r"(?<=\\x\{)[0-9a-fA-F]+|(?<=\\x)[0-9a-fA-F]{2}", pattern)),
    }
    starts = {*range(129), 0x800, 0xD800, 0xE000, 0x10000, 0x110000, *named, *(code + 1 for code in named)}
    _need(len(starts) < 400)
    return sorted(starts)


def _built(pattern: str, whole: bool, matcher: Callable[[bytes], Any]) -> Automaton:
    _need(len(pattern) <= _LONGEST_PATTERN)
    options = "".join(re.findall(r"\A\(\?[is]+\)", pattern))
    tokens = _tokens(pattern[len(options) :])
    tree = _parsed(tokens[::-1])
    _need(whole or not _may_be_empty(tree))
    nodes = _Nodes([("match", "", [])])
    first = nodes.before(tree, 0)
    atoms = {text: matcher((options + text).encode()) for kind, text in tokens if kind == "atom"}
    by_tables = {text for text in atoms if "i" in options or re.search(r"\\[pP2-7]", text)}
    has_boundaries, starts = ("mark", _BOUNDARY) in tokens, _kinds_of_characters(pattern)
    kinds: dict[Any, list[int]] = {(frozenset(), False): []}  # of those, which the same atoms match; first a stray byte
    for at, code in enumerate(starts):
        if not 0xD800 <= code < 0xE000 and code < 0x110000:
            matching = frozenset(text for text in atoms if atoms[text](chr(code).encode()))
            kinds.setdefault((matching, has_boundaries and bool(re.match(r"(?a)\w", chr(code)))), []).append(at)

    def preferred(waiting: list[int]) -> tuple[int, ...]:
        return tuple(waiting[: waiting.index(0) + 1] if 0 in waiting and not whole else waiting)

    def marks_at(state: _State, before_word: bool) -> list[str]:
        return ["^"] * state.is_first + [_BOUNDARY] * (state.after_word != before_word)

    def number_after(state: _State, matching: frozenset[str], is_word: bool) -> int:
        ready = preferred(nodes.reached(state.waiting, marks_at(state, is_word), ("^", "$", _BOUNDARY)))
        moved = [nodes[at][2][0] for at in ready if nodes[at][1] in matching]
        matched = has_boundaries and not whole and 0 in ready
        following = _State(preferred(nodes.reached(moved, ())), is_word and bool(moved), matched)
        if following not in numbers:
            _need(len(states) < _MOST_STATES)
            numbers[following] = len(states)
            states.append(following)
        return numbers[following]

    later = preferred(nodes.reached([first], ()))
    states = [
        _State(),
        _State(),
        _State(preferred(nodes.reached([first], "^")), is_first=True),
        _State(later),
        _State(later, has_boundaries),
    ]
    numbers = {states[AFTER_WORD]: AFTER_WORD, states[LATER]: LATER, _State(): DEAD}
    targets, strays, flags = [], [], []
    for state in states:
        row = np.full(len(starts), UNSURE if state.waiting else DEAD)
        found = [number_after(state, *kind) for kind in kinds]
        for members, number in zip(kinds.values(), found):
            row[members] = number
        if any(nodes[at][1] in by_tables for at in nodes.reached(state.waiting, ("^", _BOUNDARY))):
            row[128:] = UNSURE
        targets.append(tuple(row.tolist()))
        strays.append(found[0])
        at_end = 0 in nodes.reached(state.waiting, ["$", *marks_at(state, False)])
        flags.append(MATCHES * (0 in state.waiting) | MATCHES_AT_END * at_end | MATCHED * state.matched)
    moves = [np.full(256, stray, np.uint32) for stray in strays]
    utf8 = _Utf8(starts, moves)
    for row, target in zip(moves, targets):
        row[:128], row[0xC0:0xF8] = target[:128], utf8.leads(target)
    is_one_group = tokens[:1] == [("open", "(")] and len(tree) == 2 and len(tree[1]) == 2 and tree[1][1][0] == "or"
    return Automaton(
        np.concatenate(moves), np.array(flags + [INSIDE] * (len(moves) - len(flags)), np.uint8), is_one_group
    )


def automaton(pattern: bytes, whole: bool, matcher: Callable[[bytes], Any]) -> Automaton | None:
    """For `whole` texts, or else for the match that RE2 prefers. `matcher` gives RE2's test for a full match."""
    try:
        return _built(pattern.decode(), whole, matcher)
    except (_Unsupported, UnicodeDecodeError):
        return None
