"""From a record's number to its entry in the index."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._util.arrays import Array, offsets_of
from ..formats.container import Framing
from ..formats.registry import CONTAINERS
from ..storage.files import FileInfo, is_url
from .index.table import Table, TableByShard


class Located:
    """The table, and the arrays that lead from a record's number into it."""

    def __init__(
        self, table: Table | TableByShard, files: Sequence[FileInfo], hide_bookkeeping: bool, shards: Sequence[int]
    ) -> None:
        """`shards` are those that the table has."""
        self.table, self.facts, self.shards, self.is_whole = table, table.shards, set(shards), len(shards) == len(files)
        runs, entry = [], 0  # runs of records that are numbered in a row: shard, first record, count, first entry
        for shard, facts in enumerate(table.shards):
            edges = [0, *(edge for pair in facts.bookkeeping if hide_bookkeeping for edge in pair), facts.records]
            runs += [(shard, a, b - a, entry + a) for a, b in zip(edges[::2], edges[1::2], strict=True)]
            entry += facts.records + 1
        self.run_shards, self.run_records, counts, entries = np.array(runs, np.int64).T.copy()
        self.run_starts = offsets_of(counts)
        self.run_stops = self.run_starts[1:].copy()
        self.entry_shifts = entries - self.run_starts[:-1]
        self.counts = np.zeros(len(files), np.int64)
        np.add.at(self.counts, self.run_shards, counts)
        self.in_chunks = np.array([facts.in_chunks for facts in table.shards], bool)
        self.any_in_chunks = bool(self.in_chunks.any())
        self.all_in_chunks = self.any_in_chunks and bool(self.in_chunks[self.counts > 0].all())
        # Records in chunks have no frames, and their entry here is not used.
        framings = [Framing.TFRECORD if facts.in_chunks else CONTAINERS[facts.format].FRAMING for facts in table.shards]
        self.framings, self.c_can_unframe = np.array(framings, np.uint8), Framing.OTHER not in framings
        self.contents = np.array([facts.content for facts in table.shards], np.uint8)
        self.one_content = len(set(self.contents.tolist())) == 1
        self.direct = np.array([not (a.packed or is_url(b.path)) for a, b in zip(table.shards, files, strict=True)])
        # Records whose own checksums may pass: damaged deflate data made them as copies of others.
        lost = [
            first + damage.record
            for first, facts in zip(offsets_of(self.counts).tolist(), table.shards, strict=False)
            for damage in facts.damage
            if facts.is_compressed_stream and damage.lost and not damage.is_only_a_checksum
        ]
        self.known_lost = np.array(lost, np.int64)
        self.all_direct = bool(self.direct[self.counts > 0].all())

    def covers(self, numbers: Array) -> bool:
        if self.is_whole:
            return True
        runs = self.run_stops.searchsorted(numbers, "right")
        return self.shards.issuperset(np.unique(self.run_shards[runs]).tolist())
