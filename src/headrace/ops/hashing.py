"""String hashes. They equal TensorFlow's bit for bit, since trained models depend on them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.core.shapes import Shape
from headrace.ops.declare import X, need_rank, op
from headrace.ops.strings import HOST, items, need_choice

_MURMUR_FACTOR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE
_FARM_1, _FARM_2 = 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MANY = 3000  # texts, from which arithmetic on arrays is quicker than a call for each
_SIP_START = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()


def _rotated(x: X, bits: int) -> X:
    return (x << bits) | (x >> (64 - bits))


def _farm_mix(first: X, second: X, factor: X) -> X:
    for _ in range(2):
        first = (first ^ second) * factor
        first ^= first >> 47
    return first * factor


def _farm_4_to_7(data: bytes, starts: X, ends: X, lengths: X) -> X:
    head, tail = (_words_at(data, places) & 0xFFFFFFFF for places in (starts, ends - 4))
    return _farm_mix(lengths + (head << 3), tail, 2 * lengths + _FARM_2)


def _farm_8_to_16(data: bytes, starts: X, ends: X, lengths: X) -> X:
    head, tail, factor = _words_at(data, starts) + _FARM_2, _words_at(data, ends - 8), 2 * lengths + _FARM_2
    return _farm_mix(_rotated(tail, 27) * factor + head, (_rotated(head, 39) + tail) * factor, factor)


def _farm_17_to_32(data: bytes, starts: X, ends: X, lengths: X) -> X:
    factor, second = 2 * lengths + _FARM_2, _words_at(data, starts + 8)
    head, tail = _words_at(data, starts) * _FARM_1, _words_at(data, ends - 8) * factor
    left = _rotated(head + second, 21) + _rotated(tail, 34) + _words_at(data, ends - 16) * _FARM_2
    return _farm_mix(left, head + _rotated(second + _FARM_2, 46) + tail, factor)


def _words_at(data: bytes, places: X) -> X:
    """The 8 bytes from each place on."""
    return np.ndarray(len(data) - 7, "<u8", data, strides=(1,))[places]


def _one_by_one(texts: Sequence[bytes]) -> X:
    import farmhash

    return np.fromiter(map(farmhash.fingerprint64, texts), np.uint64, len(texts))


def fingerprints(texts: Sequence[bytes]) -> X:
    """FarmHash's Fingerprint64. Many words are hashed together, which saves a call for each."""
    if len(texts) < _MANY or sum(map(len, sample := texts[:: len(texts) // 16])) > 32 * len(sample):
        return _one_by_one(texts)
    data = b"\0".join(texts) + bytes(8)
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)[:-7]
    if len(ends) != len(texts):  # some hold the separator
        return _one_by_one(texts)
    lengths, hashes = np.diff(ends, prepend=-1) - 1, np.empty(len(texts), np.uint64)
    for least, most, hash_texts in (4, 7, _farm_4_to_7), (8, 16, _farm_8_to_16), (17, 32, _farm_17_to_32):
        if len(rows := np.flatnonzero((lengths >= least) & (lengths <= most))):
            last, sizes = ends[rows], lengths[rows]
            hashes[rows] = hash_texts(data, last - sizes, last, sizes.astype(np.uint64))
    others = np.flatnonzero((lengths < 4) | (lengths > 32))
    hashes[others] = _one_by_one(list(map(texts.__getitem__, others.tolist())))
    return hashes


def _by_words(hash_words: Callable[[X, X], X], texts: Sequence[bytes]) -> X:
    """Hashes together the texts with as many whole 8-byte words. A last word holds the bytes that are left."""
    boxed, lengths = np.array(texts, object), np.fromiter(map(len, texts), np.uint64, len(texts))
    hashes, counts = np.empty(len(texts), np.uint64), lengths // 8 + 1
    for count in set(counts.tolist()):
        rows = counts == count
        hashes[rows] = hash_words(boxed[rows].astype(f"S{8 * count}").view("<u8").reshape(-1, count).T, lengths[rows])
    return hashes


def _murmur(words: X, lengths: X) -> X:
    """MurmurHash64A."""
    state = (lengths * _MURMUR_FACTOR) ^ _MURMUR_SEED
    for word in words[:-1] * _MURMUR_FACTOR:
        state = (state ^ ((word ^ (word >> 47)) * _MURMUR_FACTOR)) * _MURMUR_FACTOR
    state = np.where(lengths % 8, (state ^ words[-1]) * _MURMUR_FACTOR, state)
    state = (state ^ (state >> 47)) * _MURMUR_FACTOR
    return state ^ (state >> 47)


murmur_hashes = functools.partial(_by_words, _murmur)


def _sip_rounds(count: int, v0: X, v1: X, v2: X, v3: X) -> tuple[X, X, X, X]:
    for first, second in [(13, 16), (17, 21)] * count:
        v0, v2 = v0 + v1, v2 + v3
        v0, v1, v2, v3 = v2, _rotated(v1, first) ^ v0, _rotated(v0, 32), _rotated(v3, second) ^ v2
    return v0, v1, v2, v3


def _sip(key: Sequence[int], words: X, lengths: X) -> X:
    """SipHash-2-4."""
    v0, v1, v2, v3 = (np.full_like(lengths, start ^ (half % 2**64)) for start, half in zip(_SIP_START, [*key, *key]))
    for word in [*words[:-1], words[-1] | (lengths << 56)]:
        v0, v1, v2, v3 = _sip_rounds(2, v0, v1, v2, v3 ^ word)
        v0 = v0 ^ word
    return np.bitwise_xor.reduce(_sip_rounds(4, v0, v1, v2 ^ 0xFF, v3))


def _bucket_shape(x: X, *, num_buckets: int, key: Sequence[int] = (0, 0)) -> Shape:
    if not 0 < num_buckets < 2**63:
        raise Fault(f"num_buckets must be a positive int64, but is {num_buckets}")
    if len(key) != 2:
        raise Fault(f"key must be two integers, but is {list(key)}")
    return x.shape


def _buckets(hashes: X, count: int, shape: Sequence[int]) -> X:
    """NumPy vectorises a division by one number, but not its remainder."""
    return (hashes % count if len(hashes) < _MANY else hashes - hashes // count * count).view(np.int64).reshape(shape)


@op("StringToHashBucketFast", "input: string -> output: int64", _bucket_shape, **HOST)
def _fast_bucket(x: X, *, num_buckets: int) -> X:
    return _buckets(fingerprints(items(x)), num_buckets, x.shape)


@op("StringToHashBucket", "string_tensor: string -> output: int64", _bucket_shape, **HOST)
def _bucket(x: X, *, num_buckets: int) -> X:
    return _buckets(murmur_hashes(items(x)), num_buckets, x.shape)


@op("StringToHashBucketStrong", "input: string -> output: int64", _bucket_shape, **HOST)
def _strong_bucket(x: X, *, num_buckets: int, key: Sequence[int]) -> X:
    return _buckets(_by_words(functools.partial(_sip, key), items(x)), num_buckets, x.shape)


def _fingerprint_shape(data: X, method: X) -> Shape:
    need_rank(data, 1, "data", or_more=True)
    need_rank(method, 0, "method")
    return data.shape and data.shape[0], 8


@op("Fingerprint", "data: T, method: string -> fingerprint: uint8", _fingerprint_shape, **HOST)
def _fingerprint(data: X, method: X) -> Any:
    need_choice(method[()], "method", b"farmhash64")
    rows = data.reshape(len(data), math.prod(data.shape[1:]))
    if data.dtype == object:
        rows = fingerprints(items(data)).reshape(rows.shape)
    if data.dtype != object or rows.shape[1] != 1:
        rows = fingerprints(list(map(np.ndarray.tobytes, rows)))
    return rows.astype("<u8").view(np.uint8).reshape(-1, 8)
