"""Batches of records that have one group and like lengths.

Records are sorted by group and by length, which is rounded to a *grade*, and that line is cut into batches once.
Each epoch shuffles the records of every grade among themselves, so the batches are new and their sizes stay.
Under block order, this is done within *pools* of neighbouring records.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import hashlib
import itertools
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, runs_of, slices_of
from ..errors import LimitError
from ..order.permutation import Use, derive_key, permute_each, random_bits
from ..order.shares import Order
from ..pipeline.source import Members, SampleMap

_CHUNK = 1 << 20
_GRADE_BITS, _DROPPED_BITS = 13, 18  # of a float32. The lengths of a grade differ by 3% at most, and to 64 not at all.
_LAST_GRADE = (1 << _GRADE_BITS) - 1
_POOL_BATCHES = 512


def _grades(lengths: Array) -> Array:
    """The longest come first."""
    return _LAST_GRADE - (lengths.astype(np.float32).view(np.int32) >> _DROPPED_BITS)


class _Layout(NamedTuple):
    line: Array  # each record's group, grade and number, in the bits of one integer
    runs: Array  # the edges of the stretches of one grade
    batches: Array  # their edges
    pools: Array  # likewise


@dataclasses.dataclass(eq=False)
class Buckets(SampleMap):
    """`seed` is None to keep the records of a grade in order."""

    count: int
    lengths: Array | None
    groups: Array | None  # numbered from 0
    batch_size: int | None
    max_tokens: float | None
    seed: int | None
    pool_records: int = 0  # 0 makes one pool

    are_batches = True

    def in_pools(self, window_records: int) -> Buckets:
        most = self.batch_size or window_records
        if self.max_tokens and self.lengths is not None and self.lengths.any():
            most = min(most, max(int(self.max_tokens / self.lengths.mean()), 1))
        return dataclasses.replace(self, pool_records=max(min(most * _POOL_BATCHES, window_records), most))

    @property
    def _number_bits(self) -> int:
        return self.count.bit_length()

    def _sort_keys(self) -> tuple[Array, Array]:
        """Also the longest length of each grade."""
        if self.groups is not None and int(self.groups.max(initial=0)) >> 63 - _GRADE_BITS - self._number_bits:
            raise LimitError(f"bucket() cannot keep this many groups of {self.count:,} records apart. Join some.")
        keys, longest = np.arange(self.count), np.zeros(_LAST_GRADE + 1, np.float64)
        for chunk in slices_of(self.count, _CHUNK):
            if self.lengths is not None:
                grades = _grades(self.lengths[chunk]).astype(np.int64)
                np.maximum.at(longest, grades, self.lengths[chunk].astype(np.float64))
                keys[chunk] |= grades << self._number_bits
            if self.groups is not None:
                keys[chunk] |= self.groups[chunk].astype(np.int64) << self._number_bits + _GRADE_BITS
        return keys, longest

    @functools.cached_property
    def _layout(self) -> _Layout:
        line, longest = self._sort_keys()
        pool_count = -(-self.count // (self.pool_records or self.count or 1))
        pools = np.arange(pool_count + 1) * self.count // max(pool_count, 1)
        for start, stop in itertools.pairwise(pools.tolist()):
            line[start:stop].sort()
        changes = (
            start + 1 + np.flatnonzero(np.diff(line[start : start + _CHUNK + 1] >> self._number_bits))
            for start in range(0, self.count, _CHUNK)
        )
        runs = np.unique(np.concatenate([pools, *changes]))
        groups, grades = np.divmod(line[runs[:-1]] >> self._number_bits, _LAST_GRADE + 1)
        starts_afresh = np.isin(runs[:-1], pools) | (np.diff(groups, prepend=-1) != 0)
        return _Layout(line, runs, _cut(runs, starts_afresh, self._capacities(longest)[grades]), pools)

    def _capacities(self, longest: Array) -> Array:
        most = min(self.batch_size or self.count, self.count)
        if not self.max_tokens:
            return np.full(len(longest), max(most, 1))
        fitting = self.max_tokens // np.where(longest > 0, longest, 1)
        return np.minimum(fitting, most).astype(np.int64).clip(1)

    @property
    def size(self) -> int:
        return len(self._layout.batches) - 1

    @property
    def blocks(self) -> Array:
        return self._layout.batches.searchsorted(self._layout.pools)

    def members(self, epoch: int, indexes: Array) -> Members:
        line, runs, batches, _ = self._layout
        counts = batches[indexes + 1] - batches[indexes]
        places = runs_of(batches[indexes], counts)
        if self.seed is not None:
            run = runs.searchsorted(places, "right") - 1
            starts, keys = runs[run], random_bits(derive_key(Use.BUCKETS, self.seed, epoch), run)
            places = starts + permute_each(places - starts, runs[run + 1] - starts, keys)
        return Members(line[places] & (1 << self._number_bits) - 1, None, counts)

    def fingerprint(self) -> str:
        line, runs, batches, _ = self._layout
        digest = hashlib.sha256(np.concatenate([runs, batches]).data)
        for start in range(0, self.count, _CHUNK):
            digest.update((line[start : start + _CHUNK] & (1 << self._number_bits) - 1).data)
        return f"buckets/{digest.hexdigest()[:32]}"

    def among(self, kept: Array) -> Buckets:
        lengths, groups = (None if own is None else own[kept] for own in (self.lengths, self.groups))
        return dataclasses.replace(self, count=int(kept.sum()), lengths=lengths, groups=groups)

    def fitted(self, order: Order) -> Order:
        return order._replace(size=self.size, block_records=self.pool_records, blocks="")

    @functools.cached_property
    def _variants(self) -> dict[tuple[int, int], Buckets]:
        return {}

    def laid_out(self, order: Order) -> Buckets:
        key = order.block_records, order.size
        if order.block_records == self.pool_records and order.size <= self.size:
            return self
        if key not in self._variants and order.block_records != self.pool_records:
            pooled = self._variants.setdefault((key[0], 0), dataclasses.replace(self, pool_records=key[0]))
            self._variants[key] = pooled.laid_out(order)
        elif key not in self._variants:
            split = self._variants[key] = copy.copy(self)
            split._layout = self._layout._replace(batches=_split(self._layout.batches, min(order.size, self.count)))
        return self._variants[key]


def _cut(runs: Array, starts_afresh: Array, capacities: Array) -> Array:
    """The batches' edges. A batch's first record is its longest, so that one's grade says how many it holds."""
    firsts, counts, reached = [], [], 0
    each_run = zip(runs.tolist(), runs[1:].tolist(), starts_afresh.tolist(), capacities.tolist(), strict=False)
    for start, stop, is_afresh, capacity in each_run:
        reached = start if is_afresh else reached
        firsts.append(reached)
        counts.append(max(-(-(stop - reached) // capacity), 0))
        reached += counts[-1] * capacity
    sizes = np.array(counts, np.int64)
    turns = runs_of(np.zeros_like(sizes), sizes)
    return np.append(np.array(firsts, np.int64).repeat(sizes) + turns * capacities.repeat(sizes), runs[-1])


def _split(edges: Array, wanted: int) -> Array:
    """Halves the fullest batches until there are as many as are wanted."""
    while (lacking := wanted + 1 - len(edges)) > 0:
        counts = np.diff(edges)
        fullest = np.argsort(-counts, kind="stable")[:lacking]
        edges = np.union1d(edges, edges[fullest] + counts[fullest] // 2)
    return edges
