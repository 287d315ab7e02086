"""Array types, and arithmetic on runs of items that lie end to end."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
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


def slices_between(edges: Iterable[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def slices_of(count: int, size: int) -> list[slice]:
    """`range(count)` in parts of `size`, and a shorter last one."""
    return slices_between([*range(0, count, size), count])


def groups_of(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct label, rising, and where it stands."""
    order = np.argsort(labels, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else ():
        yield int(labels[places[0]]), places


def split_by_size(sizes: Array, most: int) -> Iterator[slice]:
    """Consecutive runs of items. Only a run of one item can exceed `most`."""
    offsets, start = offsets_of(sizes), 0
    while start < len(sizes):
        stop = max(int(offsets.searchsorted(offsets[start] + most, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def sorted_with_places(numbers: Array) -> tuple[Array, Array]:
    """Some numbers from 0 up, sorted, and where each of the given ones went."""
    rows, row_bits = np.arange(len(numbers)), len(numbers).bit_length()
    if int(numbers.max()).bit_length() + row_bits < 64:
        # Sorting them with their rows in the low bits is quicker than argsort.
        in_order = numbers.astype(np.int64)
        in_order <<= row_bits
        in_order |= rows
        in_order.sort()
        origins = in_order & (1 << row_bits) - 1
        in_order >>= row_bits
    else:
        origins = np.argsort(numbers, kind="stable")
        in_order = numbers[origins]
    places = np.empty_like(rows)
    places[origins] = rows
    return in_order, places
