"""FarmHash's Fingerprint64, MurmurHash64A and SipHash-2-4, and a table of strings."""

from headrace.targets.text.language import Halves, Pointer, Words, i64, same_bytes, text_at, u32

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR_FACTOR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE
_SIP_0, _SIP_1, _SIP_2, _SIP_3 = (int.from_bytes(word) for word in (b"somepseu", b"dorandom", b"lygenera", b"tedbytes"))


def _right(x: int, bits: int) -> int:
    """Rotated."""
    return x >> bits | x << 64 - bits


def _folded(x: int) -> int:
    return x ^ x >> 47


def _mix(first: int, second: int, factor: int) -> int:
    return _folded((_folded((first ^ second) * factor) ^ second) * factor) * factor


def _farm_up_to_16(text: Pointer, size: int) -> int:
    factor = 2 * size + _K2
    if size >= 8:
        head, tail = i64(text)[0] + _K2, i64(text + size)[-1]
        return _mix(_right(tail, 37) * factor + head, (_right(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _mix(size + (u32(text)[0] << 3), u32(text + size)[-1], factor)
    if size:
        return _folded((text[0] + (text[size >> 1] << 8)) * _K2 ^ (size + (text[size - 1] << 2)) * _K0) * _K2
    return _K2


def _farm_up_to_64(start: Pointer, end: Pointer, size: int) -> int:
    factor = 2 * size + _K2
    head, tail = start[0] * (_K1 if size <= 32 else _K2), end[-1] * factor
    left = _right(head + start[1], 43) + _right(tail, 30) + end[-2] * _K2
    outer = _mix(left, head + _right(start[1] + _K2, 18) + tail, factor)
    if size <= 32:
        return outer
    third, tail = start[2] * factor, (left + end[-4]) * factor
    left = _right(third + start[3], 43) + _right(tail, 30) + (outer + end[-3]) * factor
    return _mix(left, third + _right(start[3] + head, 18) + tail, factor)


def _farm_32(words: Pointer, a: int, b: int) -> tuple[int, int]:
    first = a + words[0]
    total = first + words[1] + words[2]
    return total + words[3], _right(b + first + words[3], 21) + _right(total, 44) + first


def _farm_long(text: Pointer, size: int) -> int:
    """Blocks of 64 bytes. The last ends where the text does, and is mixed in with other factors."""
    words, y = i64(text), 81 * _K1 + 113
    x, z = 81 * _K2 + words[0], _folded(y * _K2 + 113) * _K2
    v0, v1, w0, w1, factor, weight = 0, 0, 0, 0, _K1, 1
    for done in range(0, size, 64):
        words = i64(text + min(done, size - 64))
        if done + 64 >= size:
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            w0 += size - 1 & 63
            v0 += w0
            w0 += v0
        x = _right(x + y + v0 + words[1], 37) * factor ^ w1 * weight
        y = _right(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _right(z + w0, 33) * factor
        v0, v1 = _farm_32(words, v1 * factor, x + w0)
        w0, w1 = _farm_32(words + 4, z + w1, y + words[2])
        x, z = z, x
    return _mix(_mix(v0, w0, factor) + _folded(y) * _K0 + z, _mix(v1, w1, factor) + x, factor)


def fingerprint(text: Pointer, size: int) -> int:
    if size <= 16:
        return _farm_up_to_16(text, size)
    return _farm_up_to_64(i64(text), i64(text + size), size) if size <= 64 else _farm_long(text, size)


def _last_word(text: Pointer, size: int) -> int:
    """The bytes after the whole words."""
    word = 0
    for at in range(size & -8, size):
        word |= text[at] << 8 * (at & 7)
    return word


def _murmur(text: Pointer, size: int) -> int:
    state = size * _MURMUR_FACTOR ^ _MURMUR_SEED
    for at in range(size >> 3):
        state = (state ^ _folded(i64(text)[at] * _MURMUR_FACTOR) * _MURMUR_FACTOR) * _MURMUR_FACTOR
    if size & 7:
        state = (state ^ _last_word(text, size)) * _MURMUR_FACTOR
    return _folded(_folded(state) * _MURMUR_FACTOR)


def _sip_round(v0: int, v1: int, v2: int, v3: int) -> tuple[int, int, int, int]:
    v0, v2 = v0 + v1, v2 + v3
    v1, v3 = _right(v1, 51) ^ v0, _right(v3, 48) ^ v2
    v0, v2 = _right(v0, 32) + v3, v2 + v1
    return v0, _right(v1, 47) ^ v2, _right(v2, 32), _right(v3, 43) ^ v0


def _sip(text: Pointer, size: int, key0: int, key1: int) -> int:
    v0, v1, v2, v3 = _SIP_0 ^ key0, _SIP_1 ^ key1, _SIP_2 ^ key0, _SIP_3 ^ key1
    for at in range(0, size + 1, 8):
        word = i64(text + at)[0] if at + 8 <= size else _last_word(text, size) | size << 56
        v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3 ^ word)
        v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3)
        v0 ^= word
    v2 ^= 0xFF
    for _ in range(4):
        v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3)
    return v0 ^ v1 ^ v2 ^ v3


def _bucket(hashed: int, buckets: int) -> int:
    return hashed % buckets if buckets else hashed


def farm_hashes(texts: Words, hashes: Words, buckets: int) -> None:
    for at in range(len(texts)):
        text, size = text_at(texts, at)
        hashes[at] = _bucket(fingerprint(text, size), buckets)


def murmur_hashes(texts: Words, hashes: Words, buckets: int) -> None:
    for at in range(len(texts)):
        text, size = text_at(texts, at)
        hashes[at] = _bucket(_murmur(text, size), buckets)


def sip_hashes(texts: Words, hashes: Words, buckets: int, key0: int, key1: int) -> None:
    for at in range(len(texts)):
        text, size = text_at(texts, at)
        hashes[at] = _bucket(_sip(text, size, key0, key1), buckets)


# A table is a power of two of slots, more than it has keys. A slot holds 0, or a key's row plus 1.


def slot_of(keys: Words, slots: Halves, text: Pointer, size: int) -> Pointer:
    """The slot that has this key, or the empty one where it belongs."""
    place = fingerprint(text, size) & len(slots) - 1
    while slots[place]:
        key, key_size = text_at(keys, slots[place] - 1)
        if key_size == size and same_bytes(key, text, size):
            break
        place = place + 1 & len(slots) - 1
    return slots + place


def fill_table(keys: Words, slots: Halves) -> None:
    for row in range(len(keys)):
        key, size = text_at(keys, row)
        slot_of(keys, slots, key, size)[0] = row + 1


def first_rows(texts: Words, slots: Halves, rows: Words) -> None:
    """For each text, the first row that equals it. The table starts empty."""
    for row in range(len(texts)):
        text, size = text_at(texts, row)
        slot = slot_of(texts, slots, text, size)
        if not slot[0]:
            slot[0] = row + 1
        rows[row] = slot[0] - 1
