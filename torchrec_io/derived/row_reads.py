"""Reads what some packed rows need of their documents.

A row's parts are whole documents, or pieces of long ones. A part's facts are the tokens that it stores, those to skip,
those to take, and whether it starts a segment. A document's end mark is one token more than its last part stores.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of, runs_of
from ..features import specs
from ..features.columns import FeaturePath
from ..features.specs import decoder_for
from ..order.packing import Segments
from ..payloads.cutting import Cut
from ..payloads.dtypes import numpy_dtype
from ..records.payloads import Composites, Payloads
from ..records.reads import plan_reads
from ..records.selection import Selection
from ..records.shard_set import ShardSet
from ..records.shard_tables import UNREADABLE
from .clips import Clip
from .step_reads import StepPlaces, StepReads
from .step_tables import StepTables

PIECE_TOKENS = 512


class RowReads:
    """Of whole documents. `segments` names them by their record numbers, and `lengths` has their stored tokens."""

    def __init__(self, shards: ShardSet, numbers: Array, segments: Segments, lengths: Array, is_window: bool) -> None:
        distinct, self._places = np.unique(segments.documents, return_inverse=True)
        self._reads: Any = plan_reads(shards, distinct, is_window=is_window)
        self._facts = np.stack([lengths, segments.skips, segments.takes, np.ones_like(lengths)], axis=1)
        self._numbers, self._edges, self.runs = numbers, segments.edges, self._reads.runs
        unreadable = segments.documents[lengths == UNREADABLE].tolist()  # its record may pass its checksum
        self._known_damage = {number: f"{shards.describe(number)}: it cannot be decoded" for number in unreadable}

    def read(self, run: slice) -> None:
        self._reads.read(run)

    def _parts(self, places: Array) -> Payloads:
        documents = self._reads.payloads(places)
        return documents._replace(damage=self._known_damage | documents.damage)

    def payloads(self, rows: slice | Array = slice(None)) -> Composites:
        numbers, starts = self._numbers[rows], self._edges[:-1][rows]
        counts = self._edges[1:][rows] - starts
        wanted = runs_of(starts, counts)
        parts, damage = self._parts(self._places[wanted]), {}
        if parts.damage:
            for number, record in zip(numbers.repeat(counts).tolist(), parts.numbers.tolist(), strict=True):
                if record in parts.damage:
                    damage[number] = f"the packed row with {parts.damage[record]}"
        return Composites(numbers, parts, offsets_of(counts), self._facts[wanted], damage)


class TokenPieces:
    """Where each run of PIECE_TOKENS tokens is in its shard."""

    def __init__(self, shards: ShardSet, packed: Mapping[FeaturePath, Any], selection: Selection) -> None:
        cuts = []
        for path, spec in packed.items():
            [field] = decoder_for(spec, "/".join(path), {}).fields
            row_bytes = PIECE_TOKENS * numpy_dtype(spec.dtype_name).itemsize if isinstance(spec, specs.Raw) else 0
            cuts.append((Cut(field.key, field.kind, PIECE_TOKENS, True, None, row_bytes, True), field.key.name))
        self.shards, self.clip = shards, Clip(("tokens",), tuple(dict.fromkeys(cuts)), (0,), False)
        self.tables = StepTables(shards, [cut for cut, _ in cuts], selection)

    @staticmethod
    def can_cut(spec: Any) -> bool:
        has_filling = spec.default is not specs.NO_DEFAULT and np.size(spec.default)
        return spec.shape == (None,) and not spec.sequence and not has_filling


class PieceRowReads(RowReads):
    """Of just the pieces that the rows take."""

    def __init__(
        self, pieces: TokenPieces, numbers: Array, segments: Segments, lengths: Array, is_window: bool
    ) -> None:
        edges, records, skips, takes = segments
        is_damaged = lengths == UNREADABLE
        lengths = np.where(is_damaged, 0, lengths)
        last_pieces = np.maximum(lengths - 1, 0) // PIECE_TOKENS
        firsts, lasts = (np.minimum(token // PIECE_TOKENS, last_pieces) for token in (skips, skips + takes - 1))
        counts = lasts - firsts + 1
        owners, steps = np.repeat(np.arange(len(counts)), counts), runs_of(firsts, counts)
        origins, stops = steps * PIECE_TOKENS, (skips + takes)[owners]
        starts = np.maximum(skips[owners], origins)
        stops = np.where(steps == lasts[owners], stops, origins + PIECE_TOKENS)
        stored = np.minimum(lengths[owners] - origins, PIECE_TOKENS)
        self._facts = np.stack([stored, starts - origins, stops - starts, steps == firsts[owners]], axis=1)
        self._places, self._edges, self._numbers = np.arange(len(steps)), offsets_of(counts)[edges], numbers
        places = StepPlaces(records[owners], steps, np.where(is_damaged, -1, -(-lengths // PIECE_TOKENS))[owners])
        self._reads = StepReads(pieces.shards, pieces.tables, [pieces.clip], places.records, places, is_window)
        self.runs = self._reads.runs

    def _parts(self, places: Array) -> Payloads:
        steps = self._reads.payloads(places)
        return steps.parts.take(steps.edges[:-1] + 1)._replace(damage=steps.damage)
