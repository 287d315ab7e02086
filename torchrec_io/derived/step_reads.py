"""Reads the pieces that some steps need, each once, and makes an Example of every frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.recycling import empty_array
from .._util.spans import Spans
from ..errors import CorruptRecordError
from ..formats.container import Content
from ..payloads.cutting import Cut, headers_for
from ..records.payloads import Composites, Payloads
from ..records.piece_reads import Extents, PieceReads
from ..records.reads import NOWHERE
from ..records.shard_set import ShardSet
from ..storage.files import FileChangedError
from .clips import Clip
from .step_tables import StepTables

_ABSENT = -1  # in place of an entry of a table
_BYTE = np.dtype(np.uint8)


class StepPlaces(NamedTuple):
    records: Array
    steps: Array
    lengths: Array  # -1 for a record that was damaged when it was scanned


class _Needed(NamedTuple):
    """Of one cut: its entries, rising, and each one's piece among the reads, or NOWHERE."""

    entries: Array
    pieces: Array


class StepReads:
    """A sample's parts are a first one that only names its record, and then the frames of each clip.

    A frame's facts are its step, which may lie past either end, and the steps of its record.
    """

    def __init__(
        self,
        shards: ShardSet,
        tables: StepTables,
        clips: Sequence[Clip],
        numbers: Array,
        places: StepPlaces,
        is_window: bool,
    ) -> None:
        self._tables, self._clips, self._numbers, self._places = tables, clips, numbers, places
        self._needed: dict[Cut, _Needed] = {}
        nothing = np.zeros(0, np.int64)
        parts, count = [Extents(nothing, nothing, nothing, nothing.astype(np.uint32))], 0
        for cut in dict.fromkeys(cut for clip in clips for cut, _ in clip.cuts):
            offsets = {offset for clip in clips if cut in dict(clip.cuts) for offset in clip.offsets}
            entries, first_uses = np.unique(self._entries(cut, places, sorted(offsets)), return_index=True)
            entries, first_uses = entries[entries != _ABSENT], first_uses[entries != _ABSENT]
            extents = Extents(places.records[first_uses // len(offsets)], *tables.pieces(cut, entries))
            is_there = extents.offsets != NOWHERE
            self._needed[cut] = _Needed(entries, np.where(is_there, count + np.cumsum(is_there) - 1, NOWHERE))
            parts.append(Extents(*(column[is_there] for column in extents)))
            count += int(is_there.sum())
        self._reads = PieceReads(shards, Extents(*map(np.concatenate, zip(*parts, strict=True))), is_window=is_window)
        self.runs = self._reads.runs

    def read(self, run: slice) -> None:
        self._reads.read(run)

    def _entries(self, cut: Cut, places: StepPlaces, offsets: Sequence[int]) -> Array:
        """For each sample and offset."""
        steps, lengths = places.steps[:, None], places.lengths[:, None]
        firsts = self._tables.first_entries(cut, places.records)[:, None]
        if cut.has_steps:
            return np.where(lengths > 0, firsts + np.minimum(np.maximum(steps + offsets, 0), lengths - 1), _ABSENT)
        is_there = (lengths > 0) & (self._tables.counts(cut, places.records)[:, None] > 0)
        return np.where(is_there, firsts, _ABSENT).repeat(len(offsets), axis=1)

    def payloads(self, rows: slice | Array = slice(None)) -> Composites:
        numbers, places = self._numbers[rows], StepPlaces(*(column[rows] for column in self._places))
        damage: dict[int, str] = {}  # by row
        for row in np.flatnonzero(places.lengths < 0).tolist():
            self._whole_record(row, places, damage)
        frames = [self._frames(clip, places, damage) for clip in self._clips]
        sizes = [np.zeros((len(numbers), 1), np.int64), *(own_sizes for _, own_sizes in frames)]
        starts, total = [sizes[0]], 0
        data = empty_array((sum(int(own.sum()) for own in sizes),), _BYTE)
        for chunks, own_sizes in frames:
            offsets = total + offsets_of(own_sizes.ravel())
            chunks.joined(data[total : offsets[-1]])
            starts.append(offsets[:-1].reshape(own_sizes.shape))
            total = int(offsets[-1])
        steps = np.add.outer(places.steps, [0, *(offset for clip in self._clips for offset in clip.offsets)])
        facts = np.stack([steps.ravel(), places.lengths.repeat(steps.shape[1])], axis=1)
        spans, each = Spans(data, np.hstack(starts).ravel(), np.hstack(sizes).ravel()), steps.shape[1]
        parts = Payloads(spans, places.records.repeat(each), np.full(steps.size, Content.EXAMPLE, np.uint8), {})
        by_number = {int(numbers[row]): problem for row, problem in damage.items()}
        return Composites(numbers, parts, np.arange(len(numbers) + 1) * each, facts, by_number)

    def _frames(self, clip: Clip, places: StepPlaces, damage: dict[int, str]) -> tuple[Spans, Array]:
        """Chunks that make the Examples when they are joined, and the size of each Example."""
        shape = len(places.records), len(clip.offsets)
        starts, sizes = np.zeros((2, shape[0] * shape[1], 2 * len(clip.cuts)), np.int64)
        sources: list[tuple[Array, Spans]] = []
        total = 0
        for column, (cut, name) in enumerate(clip.cuts):
            entries = self._entries(cut, places, clip.offsets).ravel()
            frames = np.flatnonzero(entries != _ABSENT)
            pieces = self._pieces(cut, entries[frames], frames // shape[1], places, damage)
            headers, offsets = headers_for(cut, name, pieces.sizes), offsets_of(pieces.sizes)
            starts[frames, 2 * column] = total + np.arange(len(frames)) * headers.shape[1]
            sizes[frames, 2 * column] = headers.shape[1]
            starts[frames, 2 * column + 1] = total + headers.size + offsets[:-1]
            sizes[frames, 2 * column + 1] = pieces.sizes
            sources.append((headers.ravel(), pieces))
            total += headers.size + int(offsets[-1])
        data = rest = empty_array((total,), _BYTE)
        for headers, pieces in sources:
            rest[: len(headers)] = headers
            rest = rest[len(headers) :]
            rest = rest[len(pieces.joined(rest[: pieces.sizes.sum()])) :]
        return Spans(data, starts.ravel(), sizes.ravel()), sizes.sum(axis=1).reshape(shape)

    def _pieces(self, cut: Cut, entries: Array, rows: Array, places: StepPlaces, damage: dict[int, str]) -> Spans:
        """`rows` has the sample that each is for."""
        needed = self._needed[cut]
        pieces = needed.pieces[needed.entries.searchsorted(entries)]
        if self._reads.damage:
            for at in np.flatnonzero(np.isin(pieces, list(self._reads.damage))).tolist():
                damage[int(rows[at])] = self._reads.damage[int(pieces[at])]
        if (pieces != NOWHERE).all():
            return self._reads.spans.take(pieces)
        strings: list[bytes] = []
        last_row, record, table = None, None, self._tables.cuts.index(cut)
        steps = entries - self._tables.first_entries(cut, places.records[rows])
        for piece, row, step in zip(pieces.tolist(), rows.tolist(), steps.tolist(), strict=True):
            if piece != NOWHERE:
                strings.append(bytes(self._reads.spans.view(piece)))
                continue
            if row != last_row:
                last_row, record = row, self._whole_record(row, places, damage)
            strings.append(bytes(record[0][slice(*record[1][table][step])]) if record else b"")
        return Spans.of(strings)

    def _whole_record(
        self, row: int, places: StepPlaces, damage: dict[int, str]
    ) -> tuple[memoryview, list[Array]] | None:
        try:
            return self._tables.cut_record(int(places.records[row]))
        except FileChangedError:
            raise
        except CorruptRecordError as error:
            damage[row] = str(error)
            return None
