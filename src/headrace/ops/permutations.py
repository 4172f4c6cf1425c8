"""Random permutations of ranges too long to hold: the Simon cipher, applied until its result is in range."""

import functools
import math
from typing import Any

import numpy as np

from headrace.core import shapes
from headrace.core.errors import Fault
from headrace.ops.declare import X, broadcast_shape, need_rank, op
from headrace.ops.random import WORDS

_SMALLEST_BLOCK = 16  # bits
_MOST_ROUNDS = 256
_CONSTANTS = "10101111011100000011010010011000101000010001111110010110110011"  # z2 of Beaulieu et al., 2013


def _encrypted(values: X, seed: tuple[int, ...], rounds: int, bits: int) -> X:
    half = bits // 2
    mask = (1 << half) - 1

    def rotated(word: X, turn: int) -> X:
        return (word << turn | word >> half - turn) & mask

    keys = [word & mask for word in seed]
    for turn in range(rounds - len(seed)):
        constant = mask ^ 3 ^ int(_CONSTANTS[turn % len(_CONSTANTS)])
        keys.append(constant ^ keys[-3] ^ rotated(keys[-1], half - 3) ^ rotated(keys[-1], half - 4))
    left, right = values >> half, values & mask
    for key in keys:
        left, right = right, left ^ (rotated(right, 1) & rotated(right, 8)) ^ rotated(right, 2) ^ key
    return left << half | right


@functools.lru_cache(maxsize=8)
def _short_permutation(seed: tuple[int, ...], largest: int, rounds: int) -> X:
    """Walks back into a short range are long, so they are all made at once, by doubling."""
    every = np.arange(1 << _SMALLEST_BLOCK)
    following = _encrypted(every, seed, rounds, _SMALLEST_BLOCK)
    stops = np.where(every <= largest, every, following)
    for _ in range(_SMALLEST_BLOCK):
        stops = stops[stops]
    return stops[following[: largest + 1]]


def _permuted(places: X, seed: tuple[int, ...], largest: int, rounds: int) -> X:
    bits = 2 * math.ceil(largest.bit_length() / 2)
    if bits <= _SMALLEST_BLOCK:
        return _short_permutation(seed, largest, rounds)[places]
    waiting = np.arange(len(places))
    while len(waiting):
        places[waiting] = _encrypted(places[waiting], seed, rounds, bits)
        waiting = waiting[places[waiting] > largest]
    return places


def _index_shuffle_shape(index: X, seed: X, largest: X, *, rounds: int) -> Any:
    if not 4 <= rounds <= _MOST_ROUNDS or rounds % 2:
        raise Fault(f"rounds must be even and in [4, {_MOST_ROUNDS}], not {rounds}")
    need_rank(seed, 1, "seed", or_more=True)
    if shapes.differ(seed.shape[-1], 3):
        raise Fault(f"seed must have three numbers along its last axis, but has shape {seed.shape}")
    return shapes.broadcast(broadcast_shape(index, largest), seed.shape[:-1])


@op(
    "RandomIndexShuffle",
    "index: dtype, seed: Tseed, max_index: dtype -> output: dtype",
    _index_shuffle_shape,
    dtype=WORDS,
    Tseed=WORDS,
    host=True,
)
def _index_shuffle(index: X, seed: X, largest: X, *, rounds: int = 4) -> X:
    if ((index < 0) | (index > largest)).any():
        raise Fault("each index must be in [0, max_index]")
    parts = np.broadcast_arrays(*np.moveaxis(seed.astype(np.uint32), -1, 0), largest)
    choices, chosen = np.unique(
        np.stack(parts, -1, dtype=np.uint64, casting="unsafe").reshape(-1, 4), axis=0, return_inverse=True
    )
    index, chosen = np.broadcast_arrays(index, chosen.reshape(parts[0].shape))
    places = index.astype(np.uint64)
    for number, (*words, limit) in enumerate(choices.tolist()):
        places[chosen == number] = _permuted(places[chosen == number], tuple(words), limit, rounds)
    return places
