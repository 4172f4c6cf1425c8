"""String hashes. They equal TensorFlow's bit for bit, since trained models depend on them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.core.shapes import Shape
from headrace.ops import text_loops
from headrace.ops.declare import X, need_choice, need_rank, op
from headrace.ops.strings import HOST


def _hashed(loop: Any, texts: Any, buckets: int = 0, *key: int) -> X:
    texts = np.asarray(texts, object)
    hashes = np.empty(texts.shape, np.int64 if buckets else np.uint64)
    loop(texts.ravel(), hashes.ravel(), buckets, *key)
    return hashes


def fingerprints(texts: Any) -> X:
    """FarmHash's Fingerprint64."""
    return _hashed(text_loops.hashes.farm_hashes, texts)


def murmur_hashes(texts: Any) -> X:
    """MurmurHash64A."""
    return _hashed(text_loops.hashes.murmur_hashes, texts)


def _bucket_shape(x: X, *, num_buckets: int, key: Sequence[int] = (0, 0)) -> Shape:
    if not 0 < num_buckets < 2**63:
        raise Fault(f"num_buckets must be a positive int64, but is {num_buckets}")
    if len(key) != 2:
        raise Fault(f"key must be two integers, but is {list(key)}")
    return x.shape


@op("StringToHashBucketFast", "input: string -> output: int64", _bucket_shape, **HOST)
def _fast_bucket(x: X, *, num_buckets: int) -> X:
    return _hashed(text_loops.hashes.farm_hashes, x, num_buckets)


@op("StringToHashBucket", "string_tensor: string -> output: int64", _bucket_shape, **HOST)
def _bucket(x: X, *, num_buckets: int) -> X:
    return _hashed(text_loops.hashes.murmur_hashes, x, num_buckets)


@op("StringToHashBucketStrong", "input: string -> output: int64", _bucket_shape, **HOST)
def _strong_bucket(x: X, *, num_buckets: int, key: Sequence[int]) -> X:
    return _hashed(text_loops.hashes.sip_hashes, x, num_buckets, *key)


def _fingerprint_shape(data: X, method: X) -> Shape:
    need_rank(data, 1, "data", or_more=True)
    need_rank(method, 0, "method")
    return data.shape and data.shape[0], 8


@op("Fingerprint", "data: T, method: string -> fingerprint: uint8", _fingerprint_shape, **HOST)
def _fingerprint(data: X, method: X) -> Any:
    need_choice(method[()], "method", b"farmhash64")
    rows = data.reshape(len(data), math.prod(data.shape[1:]))
    if data.dtype == object:
        rows = fingerprints(rows)
    if data.dtype != object or rows.shape[1] != 1:
        rows = fingerprints(list(map(np.ndarray.tobytes, rows)))
    return rows.astype("<u8").view(np.uint8).reshape(-1, 8)
