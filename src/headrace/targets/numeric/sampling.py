"""Random words and their uses, for the ops that draw on the host."""

from headrace.compiler.primitives import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from headrace.targets.text.language import Bytes, Halves, Words

_LOW_WORD = 0xFFFFFFFF
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = PHILOX_MULTIPLIERS
_FIRST_STEP, _SECOND_STEP = PHILOX_KEY_STEPS
_SIGN = 1 << 63


def philox(key: int, counter: Words, offsets: Words, words: Halves) -> None:
    """Four words for each of these offsets from a counter of 128 bits."""
    for block in range(len(offsets)):
        low = counter[0] + offsets[block]
        high = counter[1] + (low ^ _SIGN < counter[0] ^ _SIGN)
        a, b, c, d, first, second = low & _LOW_WORD, low >> 32, high & _LOW_WORD, high >> 32, key, key >> 32
        for _ in range(PHILOX_ROUNDS):
            a, c = a * _FIRST_MULTIPLIER, c * _SECOND_MULTIPLIER
            a, b, c, d = ((c >> 32) ^ b ^ first) & _LOW_WORD, c, ((a >> 32) ^ d ^ second) & _LOW_WORD, a
            first, second = first + _FIRST_STEP, second + _SECOND_STEP
        words[4 * block], words[4 * block + 1], words[4 * block + 2], words[4 * block + 3] = a, b, c, d


def shuffle(rows: Words, words: Halves) -> None:
    """Fisher and Yates's swaps, with one random word for each."""
    for at in range(len(rows) - 1):
        other = at + words[at] % (len(rows) - at)
        rows[at], rows[other] = rows[other], rows[at]


def accept(drawn: Halves, passed: Bytes, width: int, waiting: Words, filled: Bytes, values: Halves, words: int) -> int:
    """Moves the draws that passed, `width` for each waiting group, into the groups of `values`, which have four words.

    A draw takes `words`. Leaves the groups that are still not full at the start of `waiting`, and gives their number.
    """
    left = 0
    for row in range(len(waiting)):
        group = waiting[row]
        count = filled[group]
        for at in range(row * width, (row + 1) * width):
            if passed[at] and count < 4:
                values[4 * group + count] = drawn[at * words]
                count += words
                values[4 * group + count - 1] = drawn[at * words + words - 1]
        filled[group], waiting[left] = count, group
        left += count < 4
    return left
