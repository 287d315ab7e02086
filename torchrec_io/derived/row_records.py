"""Documents as packed rows."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of, runs_of
from ..errors import FeatureError
from ..features.columns import FeaturePath
from ..features.schema import Schema
from ..images.recipe import ImagePlan
from ..order.packing import BestFit, EndToEnd, Segments
from ..order.permutation import Use, derive_key
from ..records.feature_tables import UNREADABLE
from ..records.payloads import Composites
from ..records.reads import plan_reads
from ..records.selection import Selection
from ..records.shard_set import ShardSet
from .common import DerivedRecords, raise_unless_skipped
from .length_tables import LengthTables
from .row_schema import RowFormat, RowSchema

_KEPT_LAYOUTS = 2
_CHECKED_AT_ONCE = 1 << 20
_EVEN_UP_TO_BYTES = 256 << 10  # documents this small cannot make one job far larger than the others


class DocumentLengths:
    """With their end marks. A damaged document counts as one token, whose row is lost when it is read."""

    def __init__(self, tables: LengthTables, selection: Selection, has_eos: bool) -> None:
        self.tables, self._selection, self._has_eos = tables, selection, has_eos
        self.any_damaged = False

    def stored(self, table: int, indexes: Array | slice) -> Array:
        numbers = self._selection.numbers[indexes] if isinstance(indexes, slice) else self._selection.at(indexes)
        if not isinstance(numbers, range):
            return self.tables.counts(table, numbers)
        if numbers.step == 1:
            return self.tables.counts(table, slice(numbers.start, numbers.stop))
        return self.tables.counts(table, np.arange(numbers.start, numbers.stop, numbers.step))

    def __call__(self, indexes: Array | slice) -> Array:
        lengths = self.stored(0, indexes)
        if self.any_damaged:
            lengths[lengths == UNREADABLE] = not self._has_eos
        if self._has_eos:
            lengths += 1
        return lengths


class _RowReads:
    """A sample's parts are its documents. Their facts are the stored length, the tokens to skip, and those to take."""

    def __init__(
        self, shards: ShardSet, numbers: Array, edges: Array, records: Array, facts: Array, is_window: bool
    ) -> None:
        distinct, self._places = np.unique(records, return_inverse=True)
        self._reads = plan_reads(shards, distinct, is_window=is_window)
        self._numbers, self._edges, self._facts, self.runs = numbers, edges, facts, self._reads.runs

    def read(self, run: slice) -> None:
        self._reads.read(run)

    def payloads(self, rows: slice | Array = slice(None)) -> Composites:
        numbers, starts = self._numbers[rows], self._edges[:-1][rows]
        counts = self._edges[1:][rows] - starts
        segments = runs_of(starts, counts)
        parts, damage = self._reads.payloads(self._places[segments]), {}
        if parts.damage:
            for number, record in zip(numbers.repeat(counts).tolist(), parts.numbers.tolist(), strict=True):
                if record in parts.damage:
                    damage[number] = f"the packed row with {parts.damage[record]}"
        return Composites(numbers, parts, offsets_of(counts), self._facts[segments], damage)


class RowRecords(DerivedRecords):
    """`seed` is None to keep the documents in order."""

    noun = "row"

    def __init__(
        self,
        shards: ShardSet,
        selection: Selection,
        format: RowFormat,
        splits: bool,
        seed: int | None,
        skips_damage: bool,
    ) -> None:
        super().__init__(shards, selection)
        self._format, self._seed, self._epoch = format, seed, 0
        tables = LengthTables(shards, {"/".join(path): spec for path, spec in format.specs.items()}, selection.first())
        self._lengths = DocumentLengths(tables, selection, format.eos is not None)
        tokens = self._check_lengths(skips_damage)
        self._best_fit = None if splits else BestFit(self._lengths, len(selection), format.width)
        self._rows = self._best_fit.rows if self._best_fit else -(-tokens // format.width)
        self._layouts: dict[tuple[int | None, bool], EndToEnd] = {}  # shared by the copies for each epoch
        self._layout: EndToEnd | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_layouts": {}, "_layout": None}

    def _check_lengths(self, skips_damage: bool) -> int:
        """Returns the tokens of all documents."""
        names, tokens = ["/".join(path) for path in self._format.specs], 0
        for start in range(0, len(self.selection), _CHECKED_AT_ONCE):
            chunk = slice(start, start + _CHECKED_AT_ONCE)
            counts = np.stack([self._lengths.stored(table, chunk) for table in range(len(names))])
            if len(unreadable := np.flatnonzero((counts == UNREADABLE).any(axis=0))):
                self._lengths.any_damaged = True
                numbers = self.selection.at(start + unreadable)
                raise_unless_skipped(self.shards, numbers, self._lengths.tables.check_record, skips_damage)
            if len(uneven := np.flatnonzero((counts[1:] != counts[0]).any(axis=0))):
                where = self.shards.describe(int(self.selection.at(start + uneven)[0]))
                found = dict(zip(names, counts[:, uneven[0]].tolist(), strict=True))
                raise FeatureError(
                    f"{where}: its features differ in length: {found}. "
                    "Pack only features of one length, or leave the record out with select() and lengths()."
                )
            tokens += int(self._lengths(chunk).sum())
        return tokens

    @property
    def stream_bytes(self) -> int:
        return self.selected_bytes

    @property
    def largest_size(self) -> int | None:
        largest = self.shards.located.table.largest_frame
        return max(self.stream_bytes // max(self._rows, 1), 1) if largest and largest <= _EVEN_UP_TO_BYTES else None

    def __len__(self) -> int:
        return self._rows

    def _key(self) -> int | None:
        return None if self._seed is None else derive_key(Use.PACKING, self._seed, self._epoch)

    def in_epoch(self, epoch: int, in_blocks: bool) -> RowRecords:
        packed = copy.copy(self)
        packed._epoch, packed._layouts = epoch, self._layouts
        if self._best_fit is None:
            settings = packed._key(), not in_blocks
            layout = self._layouts.get(settings)
            if layout is None:
                for old in list(self._layouts)[: 1 - _KEPT_LAYOUTS]:
                    self._layouts.pop(old, None)
                layout = EndToEnd(self._lengths, len(self.selection), self._format.width, *settings)
            packed._layout = self._layouts[settings] = layout
        return packed

    def _segments(self, numbers: Array) -> Segments:
        if self._best_fit:
            return self._best_fit.segments(numbers, self._key())
        assert self._layout
        return self._layout.segments(numbers)

    def schema(self, specs: Mapping[FeaturePath, Any], fused: Mapping[FeaturePath, ImagePlan]) -> Schema:
        return RowSchema(self._format, specs, self.shards)

    def sizes(self, numbers: Array) -> Array:
        """Of each row's documents. One that several of these rows share counts for the first."""
        if self.largest_size:
            return np.full(len(numbers), self.largest_size)
        edges, documents, _, _ = self._segments(numbers)
        distinct, first_uses = np.unique(documents, return_index=True)
        sizes = np.zeros(len(documents), np.int64)
        sizes[first_uses] = self.shards.locate(self.selection.at(distinct)).sizes
        return np.diff(offsets_of(sizes)[edges])

    def plan_reads(self, numbers: Array, *, is_window: bool) -> _RowReads:
        edges, documents, skips, takes = self._segments(numbers)
        facts = np.stack([self._lengths.stored(0, documents), skips, takes], axis=1)
        return _RowReads(self.shards, numbers, edges, self.selection.at(documents), facts, is_window)

    def describe(self, number: int) -> str:
        return f"packed row {number} of the source that starts with {self.shards.files[0].name}"

    def fingerprint(self) -> str:
        return self.fingerprint_with(self._format.width, self._format.eos is not None, self._best_fit is None)

    def marks(self) -> dict[str, list[str]]:
        keys = [str(spec.key or "/".join(path)) for path, spec in self._format.specs.items()]
        return self.shards.marks() | {"packed features": keys}
