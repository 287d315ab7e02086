"""Documents as packed rows."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of, slices_of
from ..errors import FeatureError
from ..features.columns import FeaturePath
from ..features.schema import Schema
from ..images.recipe import ImagePlan
from ..order.packing import BestFit, EndToEnd, Segments
from ..order.permutation import Use, derive_key
from ..records.selection import Selection
from ..records.shard_set import ShardSet
from ..records.shard_tables import UNREADABLE
from .common import DerivedRecords, raise_unless_skipped
from .length_tables import LengthTables
from .row_reads import PIECE_TOKENS, PieceRowReads, RowReads, TokenPieces
from .row_schema import RowFormat, RowSchema, TokenisedRowSchema

_KEPT_LAYOUTS = 2
_LONG_ROWS = 4  # where the mean token's document fills more rows, reading it whole for each is too slow
_CHECKED_AT_ONCE = 1 << 20
_EVEN_UP_TO_BYTES = 256 << 10  # documents this small cannot make one job far larger than the others


class DocumentLengths:
    """With their end marks. A damaged document counts as one token, whose row is lost when it is read."""

    def __init__(self, tables: LengthTables, selection: Selection, has_eos: bool) -> None:
        self.tables, self._selection, self._has_eos = tables, selection, has_eos
        self.any_damaged = False
        self.longest: int | None = None  # a longer one counts as empty

    def stored(self, table: int, indexes: Array | slice) -> Array:
        if not isinstance(indexes, slice):
            return self.tables.counts(table, self._selection.at(indexes))
        numbers = self._selection.numbers[indexes]
        if isinstance(numbers, range) and numbers.step == 1:
            return self.tables.counts(table, slice(numbers.start, numbers.stop))
        return self.tables.counts(table, self._selection.as_array(indexes))

    def __call__(self, indexes: Array | slice) -> Array:
        lengths = self.stored(0, indexes)
        if self.any_damaged:
            lengths[lengths == UNREADABLE] = not self._has_eos
        if self._has_eos:
            lengths += 1
        if self.longest:
            lengths[lengths > self.longest] = 0
        return lengths


class RowRecords(DerivedRecords):
    """`seed` is None to keep the documents in order, and `too_long` is None to lay them end to end."""

    noun = "row"

    def __init__(
        self,
        shards: ShardSet,
        selection: Selection,
        format: RowFormat,
        tables: LengthTables,
        too_long: str | None,
        seed: int | None,
        skips_damage: bool,
    ) -> None:
        super().__init__(shards, selection, seed, skips_damage)
        self._format, self._tables, self._too_long = format, tables, too_long
        self._number_samples()
        can_cut = not format.tokenise and all(map(TokenPieces.can_cut, format.specs.values()))
        self._pieces = TokenPieces(shards, format.specs, selection) if can_cut and self._has_long_documents else None

    def _number_samples(self) -> None:
        width = self._format.width
        self._lengths = DocumentLengths(self._tables, self.selection, self._format.eos is not None)
        self._check_lengths()
        tokens = self._count_tokens()
        self._best_fit = BestFit(self._lengths, len(self.selection), width) if self._too_long else None
        self._rows = self._best_fit.rows if self._best_fit else -(-tokens // width)
        self._layouts: dict[tuple[int | None, bool], EndToEnd] = {}  # shared by the copies for each epoch
        self._layout: EndToEnd | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_layouts": {}, "_layout": None}

    def _count_tokens(self) -> int:
        """Also settles what becomes of long documents."""
        width, tokens, squares, self.dropped, digest = self._format.width, 0, 0.0, 0, hashlib.sha256()
        for chunk in slices_of(len(self.selection), _CHECKED_AT_ONCE):
            lengths = self._lengths(chunk)
            too_long = np.flatnonzero(lengths > width) if self._too_long in ("drop", "raise") else lengths[:0]
            if len(too_long) and self._too_long == "raise":
                where = self.shards.describe(int(self.selection.at(chunk.start + too_long)[0]))
                raise FeatureError(
                    f"{where}: its {lengths[too_long[0]]:,} tokens do not fit a row of {width:,}. "
                    "Raise the width, or pass too_long='cut' or 'drop'."
                )
            lengths[too_long] = 0
            tokens, squares = tokens + int(lengths.sum()), squares + float(np.square(lengths, dtype=float).sum())
            self.dropped += len(too_long)
            digest.update(lengths.data if self._format.tokenise else b"")
        self._lengths.longest, self._lengths_digest = width if self.dropped else None, digest.hexdigest()[:16]
        self._has_long_documents = squares > tokens * _LONG_ROWS * max(width, PIECE_TOKENS)
        return tokens

    def _check_lengths(self) -> None:
        names = ["/".join(path) for path in self._format.specs]
        for chunk in slices_of(len(self.selection), _CHECKED_AT_ONCE):
            counts = np.stack([self._lengths.stored(table, chunk) for table in range(len(names))])
            if len(unreadable := np.flatnonzero((counts == UNREADABLE).any(axis=0))):
                self._lengths.any_damaged = True
                numbers = self.selection.at(chunk.start + unreadable)
                raise_unless_skipped(self.shards, numbers, self._tables.check_record, self._skips_damage)
            if len(uneven := np.flatnonzero((counts[1:] != counts[0]).any(axis=0))):
                where = self.shards.describe(int(self.selection.at(chunk.start + uneven)[0]))
                found = dict(zip(names, counts[:, uneven[0]].tolist(), strict=True))
                raise FeatureError(
                    f"{where}: its features differ in length: {found}. "
                    "Pack only features of one length, or leave the record out with select() and lengths()."
                )

    @property
    def has_slow_seeks(self) -> bool:
        """A row of a text costs the tokenising of all of it."""
        return self.shards.has_slow_seeks or (self._has_long_documents and self._format.tokenise is not None)

    @property
    def largest_size(self) -> int | None:
        largest = self.shards.located.table.largest_frame
        is_even = self._pieces or (largest and largest <= _EVEN_UP_TO_BYTES)
        return max(self.stream_bytes // max(self._rows, 1), 1) if is_even else None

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
        return (TokenisedRowSchema if self._format.tokenise else RowSchema)(self._format, specs, self.shards)

    def sizes(self, numbers: Array) -> Array:
        """Of each row's documents. One that several of these rows share counts for the first."""
        if self.largest_size:
            return np.full(len(numbers), self.largest_size)
        edges, documents, _, _ = self._segments(numbers)
        distinct, first_uses = np.unique(documents, return_index=True)
        sizes = np.zeros(len(documents), np.int64)
        sizes[first_uses] = self.shards.locate(self.selection.at(distinct)).sizes
        return np.diff(offsets_of(sizes)[edges])

    def plan_reads(self, numbers: Array, *, is_window: bool) -> RowReads:
        segments = self._segments(numbers)
        lengths = self._lengths.stored(0, segments.documents)
        segments = segments._replace(documents=self.selection.at(segments.documents))
        if self._pieces:
            return PieceRowReads(self._pieces, numbers, segments, lengths, is_window)
        return RowReads(self.shards, numbers, segments, lengths, is_window)

    def describe(self, number: int) -> str:
        return f"packed row {number} of the source that starts with {self.shards.files[0].name}"

    def fingerprint(self) -> str:
        settings = self._format.width, self._format.eos is not None, self._best_fit is None
        return self.fingerprint_with(*settings, *["drop"] * bool(self.dropped))

    def marks(self) -> dict[str, list[str]]:
        keys = [str(spec.key or "/".join(path)) for path, spec in self._format.specs.items()]
        marks = super().marks() | {"packed features": keys}
        return marks | ({"numbers of tokens": [self._lengths_digest]} if self._format.tokenise else {})
