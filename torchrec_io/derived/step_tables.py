"""How many steps each record has, and where each step's bytes are."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.spans import Spans
from ..errors import FeatureError, LimitError
from ..payloads.cutting import Cut, cut_up
from ..payloads.messages import BadPayloadError
from ..records.feature_tables import FeatureTables
from ..records.from_starts import first_record
from ..records.payloads import Payloads
from ..records.reads import NOWHERE, read_intact
from ..records.selection import Selection
from ..records.shard_set import ShardSet
from ..records.shard_tables import UNREADABLE, TableRecipe


def _entries(payload: memoryview, content: int, offset: int, cuts: Sequence[Cut]) -> list[Array | None]:
    """For each cut, a row for each piece: its offset, and its size above its checksum. None if it does not fit."""
    try:
        data, pieces = cut_up(payload, content, cuts)
    except (BadPayloadError, LimitError):  # a table must not depend on the others that were built with it
        return [None] if len(cuts) == 1 else [_entries(payload, content, offset, [cut])[0] for cut in cuts]
    entries: list[Array | None] = []
    for starts, stops in (np.ascontiguousarray(own.T) for own in pieces):
        offsets = offset + starts if data is payload and offset != NOWHERE else np.full(len(starts), NOWHERE)
        checksums = Spans(data, starts, stops - starts).checksums()
        entries.append(np.stack([offsets, (stops - starts) << 32 | checksums], axis=1))
    return entries


def _scan(all_cuts: Sequence[Cut], payloads: Payloads, offsets: Array, wanted: Sequence[int]) -> list[dict[str, Array]]:
    cuts, numbers = [all_cuts[table] for table in wanted], payloads.numbers
    counts = np.full((len(cuts), len(numbers)), UNREADABLE, np.uint32)
    pieces: list[list[Array]] = [[np.zeros((0, 2), np.int64)] for _ in cuts]
    for row, offset in enumerate(offsets.tolist()):
        if int(numbers[row]) in payloads.damage:
            continue
        for table, entries in enumerate(_entries(payloads.spans.view(row), int(payloads.contents[row]), offset, cuts)):
            if entries is not None:
                counts[table, row] = len(entries)
                pieces[table].append(entries)
    return [{"counts": own, "pieces": np.concatenate(entries)} for own, entries in zip(counts, pieces, strict=True)]


class StepTables:
    def __init__(self, shards: ShardSet, cuts: Sequence[Cut], selection: Selection) -> None:
        self._shards, self.cuts = shards, list(dict.fromkeys(cuts))
        first = first_record(shards, selection)
        if len(first.numbers) and not first.damage:  # so that a wrong spec fails before the scan
            self._cut(first)
        # Version 1 names a table by the first five fields of its cut.
        subjects = [["steps", *(cut if cut.may_end_short else cut[: 6 if cut.row_bytes else 5])] for cut in self.cuts]
        scan = functools.partial(_scan, self.cuts)
        self._tables = FeatureTables(shards, selection, TableRecipe(subjects, scan, "Finding steps (once)"))

    def counts(self, cut: Cut, numbers: Array | slice) -> Array:
        return self._tables.of_records(self.cuts.index(cut), "counts", numbers).astype(np.int64)

    def first_entries(self, cut: Cut, numbers: Array) -> Array:
        return self._tables.of_records(self.cuts.index(cut), "firsts", numbers)

    def pieces(self, cut: Cut, entries: Array) -> tuple[Array, Array, Array]:
        """Their offsets, sizes and checksums."""
        offsets, rest = (self._tables.read(self.cuts.index(cut), "pieces", 2 * entries + half) for half in (0, 1))
        return offsets, rest >> 32, rest.astype(np.uint32)

    def largest_piece(self, cut: Cut) -> int:
        return int(self._tables.read(self.cuts.index(cut), "pieces", slice(None))[1::2].max(initial=0)) >> 32

    def cut_record(self, number: int) -> tuple[Buffer, list[Array]]:
        """Reads it whole, and raises what is wrong with it."""
        return self._cut(read_intact(self._shards, number))

    def _cut(self, payloads: Payloads) -> tuple[Buffer, list[Array]]:
        try:
            return cut_up(payloads.spans.view(0), int(payloads.contents[0]), self.cuts)
        except (BadPayloadError, LimitError) as error:
            kind = LimitError if isinstance(error, LimitError) else FeatureError
            raise kind(f"{self._shards.describe(int(payloads.numbers[0]))}: {str(error).rstrip('.')}.") from None
