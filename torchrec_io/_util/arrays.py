"""Array types, and arithmetic on runs of items that lie end to end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Buffer: TypeAlias = Any  # bytes, bytearray, memoryview or a uint8 array


def offsets_of(sizes: Array | Sequence[int]) -> Array:
    """Where items of these sizes start when laid end to end, and where the last one stops."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def runs_of(starts: Array, counts: Array) -> Array:
    """The ranges of `counts` numbers from `starts`, end to end."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


def split_by_size(sizes: Array, most: int) -> Iterator[slice]:
    """Consecutive runs of items. Only a run of one item can exceed `most`."""
    offsets, start = offsets_of(sizes), 0
    while start < len(sizes):
        stop = max(int(offsets.searchsorted(offsets[start] + most, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop
