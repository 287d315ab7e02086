"""Which tokens of which documents make each packed row. A seed keeps its rows, in every release.

Documents fall into small groups. A table says where each group's rows start, and the rest is worked out for the rows
that are asked for. Every epoch has the same number of rows.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of, runs_of
from .._util.threads import ordered_map, usable_cores
from .permutation import random_bits

Lengths: TypeAlias = Callable[[Array | slice], Array]  # of documents, as int64

_GROUP_DOCUMENTS = 32
_GROUP_ROWS = 128
_CHUNK = 1 << 19  # documents whose lengths are in memory at once
_SWAP_PASSES, _SWAP_REACH = 2, 8
_MOST_THREADS = 4


class Segments(NamedTuple):
    """Of some rows, in order: `takes` tokens of each of `documents`, from `skips` on."""

    edges: Array  # row i has the segments from edges[i] to edges[i + 1]
    documents: Array
    skips: Array
    takes: Array


def _chunks(start: int, stop: int) -> Iterator[slice]:
    return (slice(at, min(at + _CHUNK, stop)) for at in range(start, stop, _CHUNK))


class EndToEnd:
    """Documents in one line, which is cut at every `width` tokens. Without a `key`, the line is in their order.

    With one, each group's documents are in a random order. If they are `scattered`, a group takes one from each of 32
    stripes of the data, which are rotated at random; else it is 32 neighbours, so that nearby rows read nearby records.
    """

    def __init__(self, lengths: Lengths, count: int, width: int, key: int | None, scattered: bool) -> None:
        self._lengths, self._count, self._width, self._key = lengths, count, width, key
        self._groups = max(-(-count // _GROUP_DOCUMENTS), 1)
        self._rotations: Array | None = None
        self._starts = np.zeros(self._groups + 1, np.int64)  # in tokens
        if key is not None and scattered:
            rotations = random_bits(key, np.arange(_GROUP_DOCUMENTS)) % np.uint64(self._groups)
            self._rotations = rotations.astype(np.int64)
            self._add_up_stripes(self._starts[1:], rotations.tolist())
        else:
            for chunk in _chunks(0, count):
                sums = np.add.reduceat(lengths(chunk), np.arange(0, chunk.stop - chunk.start, _GROUP_DOCUMENTS))
                self._starts[1 + chunk.start // _GROUP_DOCUMENTS :][: len(sums)] = sums
        np.cumsum(self._starts, out=self._starts)

    def _add_up_stripes(self, sums: Array, rotations: list[int]) -> None:
        for stripe, rotation in enumerate(rotations):
            first = stripe * self._groups
            parts = [(first, first + rotation, self._groups - rotation), (first + rotation, first + self._groups, 0)]
            for start, stop, group in parts:
                for chunk in _chunks(start, min(stop, self._count)):
                    sums[group + chunk.start - start :][: chunk.stop - chunk.start] += self._lengths(chunk)

    def _members(self, groups: Array) -> Array:
        """A row of documents for each. Those past the last one do not exist."""
        slots = np.arange(_GROUP_DOCUMENTS)
        if self._key is not None:
            bits = (random_bits(self._key, groups + _GROUP_DOCUMENTS) >> np.uint64(32)).astype(np.int64)[:, None]
            slots = (slots * (bits | 1) + (bits >> 8)) & (_GROUP_DOCUMENTS - 1)
            slots = ((slots ^ slots >> 2) * (bits >> 16 | 1) + (bits >> 24)) & (_GROUP_DOCUMENTS - 1)
        if self._rotations is None:
            return groups[:, None] * _GROUP_DOCUMENTS + slots
        within = groups[:, None] + self._rotations[slots]
        return slots * self._groups + within - self._groups * (within >= self._groups)

    def segments(self, rows: Array) -> Segments:
        row_starts = rows * self._width
        row_stops = np.minimum(row_starts + self._width, self._starts[-1])
        first_groups = self._starts.searchsorted(row_starts, "right") - 1
        group_counts = self._starts.searchsorted(row_stops) - first_groups
        groups, owners = runs_of(first_groups, group_counts), np.repeat(np.arange(len(rows)), group_counts)
        documents = self._members(groups)
        lengths = self._lengths(np.minimum(documents, self._count - 1).ravel()).reshape(documents.shape)
        lengths *= documents < self._count
        stops = np.cumsum(lengths, axis=1) + (self._starts[groups] - row_starts[owners])[:, None]  # within the row
        kept = np.flatnonzero((stops > 0) & (stops - lengths < self._width) & (lengths > 0))
        stops = stops.ravel()[kept]
        starts = stops - lengths.ravel()[kept]
        edges = owners[kept // _GROUP_DOCUMENTS].searchsorted(np.arange(len(rows) + 1))
        takes = np.minimum(stops, self._width) - np.maximum(starts, 0)
        return Segments(edges, documents.ravel()[kept], np.maximum(-starts, 0), takes)


def _best_fit(sizes: list[int], capacity: int) -> tuple[list[int], int]:
    """Each goes where it leaves the least room; among equals, to the row that was used last."""
    shelves: list[tuple[int, int, int]] = []
    rows = []
    for turn, size in enumerate(sizes):
        place = bisect.bisect_left(shelves, (size,))
        room, _, row = shelves.pop(place) if place < len(shelves) else (capacity, 0, len(shelves))
        bisect.insort(shelves, (max(room - size, 0), -turn, row))
        rows.append(row)
    return rows, len(shelves)


def _fit_group(sizes: list[int], width: int, key: int | None) -> tuple[list[int], int]:
    """`sizes` fall. A little room is left in each row if that is cheap, so that unequal documents can swap."""
    tight, loose = _best_fit(sizes, width), _best_fit(sizes, width - width // 200)
    rows, count = loose if loose[1] <= tight[1] + tight[1] // 64 else tight
    if key is None:
        return rows, count
    loads = np.bincount(np.array(rows, np.int64), sizes).astype(np.int64).tolist()
    reaches = random_bits(key, np.arange(_SWAP_PASSES * len(sizes))) % np.uint64(_SWAP_REACH + 1)
    for item, reach in zip(itertools.cycle(range(len(sizes))), reaches.tolist()):
        other = item + reach
        if other < len(sizes) and loads[rows[other]] + (gain := sizes[item] - sizes[other]) <= width:
            loads[rows[other]] += gain
            loads[rows[item]] -= gain
            rows[item], rows[other] = rows[other], rows[item]
    return rows, count


def fit_rows(sizes: Array, edges: Array, width: int, keys: Array | None) -> tuple[Array, Array]:
    """For groups of items below `width`: each item's row within its group, and each group's number of rows."""
    rows, counts = np.zeros(len(sizes), np.int32), np.zeros(len(edges) - 1, np.int64)
    if _native.records:
        _native.records.fit_rows(sizes.astype(np.int32), edges, width, b"" if keys is None else keys, rows, counts)
        return rows, counts
    for group, (start, stop) in enumerate(itertools.pairwise(edges.tolist())):
        items = start + np.argsort(-sizes[start:stop], kind="stable")[: np.count_nonzero(sizes[start:stop])]
        key = None if keys is None else int(keys[group])
        rows[items], counts[group] = _fit_group(sizes[items].tolist(), width, key)
    return rows, counts


class BestFit:
    """Whole documents in rows. A longer one fills rows of its own, and what is left of it counts as a document.

    A group is neighbours with about 128 rows of tokens. Each key swaps documents of about one length between its rows.
    """

    def __init__(self, lengths: Lengths, count: int, width: int) -> None:
        self._lengths, self._width = lengths, width
        parts = list(ordered_map(self._groups_of, _chunks(0, count), min(usable_cores(), _MOST_THREADS)))
        self._firsts = np.concatenate([*(firsts for firsts, _ in parts), [count]])
        self._row_starts = offsets_of(np.concatenate([np.zeros(0, np.int64), *(rows for _, rows in parts)]))
        self.rows = int(self._row_starts[-1])

    def _groups_of(self, chunk: slice) -> tuple[Array, Array]:
        """Each one's first document and number of rows."""
        lengths = self._lengths(chunk)
        full_rows = lengths // self._width
        rests = lengths - full_rows * self._width
        tokens = offsets_of(rests)
        groups = max(int(tokens[-1]) // (_GROUP_ROWS * self._width), 1)
        edges = np.unique(np.append(tokens.searchsorted(np.arange(groups) * (tokens[-1] // groups)), len(lengths)))
        shared_rows = fit_rows(rests, edges, self._width, None)[1]
        return chunk.start + edges[:-1], shared_rows + np.add.reduceat(full_rows, edges[:-1])

    def segments(self, rows: Array, key: int | None) -> Segments:
        groups, group_places = np.unique(self._row_starts.searchsorted(rows, "right") - 1, return_inverse=True)
        sizes = self._firsts[groups + 1] - self._firsts[groups]
        documents, edges = runs_of(self._firsts[groups], sizes), offsets_of(sizes)
        full_rows, rests = np.divmod(self._lengths(documents), self._width)
        shared, shared_counts = fit_rows(rests, edges, self._width, None if key is None else random_bits(key, groups))
        shared = shared + np.repeat(offsets_of(shared_counts)[:-1], sizes)

        # Each document brings its full rows, and then the shared row that it is the first member of.
        members = np.flatnonzero(rests)
        founders = np.full(shared_counts.sum(), len(documents))
        np.minimum.at(founders, shared[members], members)
        brought = full_rows.copy()
        brought[founders] += 1
        starts = offsets_of(brought)
        places = starts[edges[group_places]] + rows - self._row_starts[groups[group_places]]
        owners = starts.searchsorted(places, "right") - 1
        is_full = places - starts[owners] < full_rows[owners]

        # The members of the shared rows that were asked for, row by row.
        is_wanted = np.zeros(len(founders), bool)
        is_wanted[shared[owners[~is_full]]] = True
        members = members[is_wanted[shared[members]]]
        within_row = members if key is None else random_bits(key, documents[members] + len(self._firsts))
        members = members[np.lexsort((within_row, shared[members]))]
        first, stop = shared[members].searchsorted([shared[owners], shared[owners] + 1])

        counts = np.where(is_full, 1, stop - first)
        first = np.where(is_full, len(members) + np.arange(len(rows)), first)
        chosen = np.append(members, owners)[runs_of(first, counts)]
        is_full, own_row = np.repeat(is_full, counts), np.repeat(places - starts[owners], counts)
        skips = np.where(is_full, own_row, full_rows[chosen]) * self._width
        return Segments(offsets_of(counts), documents[chosen], skips, np.where(is_full, self._width, rests[chosen]))
