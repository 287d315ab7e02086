"""Keys, counter-based random numbers, and a permutation that needs no table."""

from __future__ import annotations

import enum
import functools
import hashlib
import math

import numpy as np

from .. import _native
from .._util.arrays import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 6
_LARGEST_SORTED = 1024  # a Feistel network on a smaller domain is visibly not uniform


class Use(enum.IntEnum):
    """Keeps the random streams of one seed apart."""

    RECORDS = 1
    BLOCKS = 2
    ROTATION = 3
    WINDOW = 4
    AUGMENTATION = 5
    REPLACEMENT = 6
    MIX_PATTERN = 7
    MIX_PASS = 8
    BATCH = 9
    WORKERS = 10
    FEATURE = 11
    PACKING = 12
    CLIPS = 13
    DRAWS = 14
    BUCKETS = 15


def derive_key(use: Use, *parts: int | str) -> int:
    text = ",".join(map(str, (int(use), *parts)))
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")


def _mix(x: Array) -> Array:
    """SplitMix64's finalizer."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def random_bits(key: int | Array, counters: Array) -> Array:
    """64 bits for each counter. Keys and counters broadcast."""
    return _mix(np.asarray(key, np.uint64) + (counters.astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def random_fractions(key: int | Array, counters: Array) -> Array:
    return (random_bits(key, counters) >> np.uint64(11)) * 2.0**-53


@functools.lru_cache(1024)  # each source of a mix has its own
def _round_keys(key: int) -> Array:
    return random_bits(key, np.arange(_ROUNDS))


def _feistel(values: Array, high: int, low: int, keys: Array) -> Array:
    left, right = np.divmod(values.astype(np.uint64), np.uint64(low))
    half = np.uint64(32)
    for first, second in keys.reshape(-1, 2):
        left = (left + ((_mix(right + first) >> half) * np.uint64(high) >> half)) % np.uint64(high)
        right = (right + ((_mix(left + second) >> half) * np.uint64(low) >> half)) % np.uint64(low)
    return (left * np.uint64(low) + right).astype(np.int64)


def permute(positions: Array, size: int, key: int) -> Array:
    """Where the permutation of range(size) that `key` picks sends `positions`."""
    if size <= _LARGEST_SORTED:
        return np.argsort(random_bits(key, np.arange(size)), kind="stable")[positions]
    high = math.isqrt(size - 1) + 1
    low = -(-size // high)
    values = positions.astype(np.int64)
    if _native.records:
        _native.records.feistel(values, size, high, low, _round_keys(key))
        return values
    # The network permutes range(high * low). A value that lands past `size` goes round again.
    pending = np.arange(len(values))
    while len(pending):
        values[pending] = _feistel(values[pending], high, low, _round_keys(key))
        pending = pending[values[pending] >= size]
    return values


def permute_each(positions: Array, sizes: Array, keys: Array) -> Array:
    """As `permute`, with a size and a key for each position. It is quicker than it is uniform."""
    widths = np.frexp(sizes - 1)[1].astype(np.uint64)
    values, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):  # the rounds permute a power of two. A value that lands past its size goes round again.
        own, width, key = values[pending], widths[pending], keys[pending]
        mask, half = (np.uint64(1) << width) - np.uint64(1), (width >> np.uint64(1)) + np.uint64(1)
        for bits in (key, key >> np.uint64(21), key >> np.uint64(42)):
            own = (own + bits) * (bits >> np.uint64(10) | np.uint64(1)) & mask
            own ^= own >> half
        values[pending] = own
        pending = pending[own.view(np.int64) >= sizes[pending]]
    return values.view(np.int64)
