"""Byte ranges inside records, each with a checksum of its own, in few reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, offsets_of, slices_between
from .._util.recycling import empty_array, returnable
from .._util.spans import Spans, crc32c
from ..compression.pieces import BadPieceError
from .reads import read_payloads
from .shard_set import LONGEST_READ, WIDEST_GAP, ShardSet

_KEPT_GAP = 64  # bytes between two pieces that are read along with them


class Extents(NamedTuple):
    """Where pieces are."""

    numbers: Array  # of their records
    offsets: Array  # in their shards, once decompressed; in their records, where those lie in chunks
    sizes: Array
    checksums: Array


def _breaks(files: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    """Of pieces in stored order: which start a range of pieces that touch, and which start a run of ranges."""
    starts_range, starts_run = np.ones((2, len(files)), bool)
    gaps, parts = starts[1:] - stops[:-1], starts // LONGEST_READ
    starts_run[1:] = (files[1:] != files[:-1]) | ((files[1:] >= 0) & ((parts[1:] != parts[:-1]) | (gaps > WIDEST_GAP)))
    starts_range[1:] = starts_run[1:] | (gaps > _KEPT_GAP)
    return starts_range, starts_run


class PieceReads:
    """Each of `runs` must go through `read`, on any thread. `spans` then has the pieces, and `damage` the bad ones."""

    def __init__(self, shards: ShardSet, extents: Extents, *, is_window: bool) -> None:
        self._shard_set, self._extents = shards, extents
        # A record in a chunk is read whole, so it stands for a file of its own, with a negative number.
        own_shards = shards.locate(extents.numbers).shards
        self._file_of = np.where(shards.located.in_chunks[own_shards], ~extents.numbers, own_shards)
        self._order = order = np.lexsort((extents.offsets, self._file_of))
        files, starts = self._file_of[order], extents.offsets[order]
        stops = starts + extents.sizes[order]
        starts_range, starts_run = _breaks(files, starts, stops)
        firsts = np.flatnonzero(starts_range)
        self._edges, self._files, self._offsets = np.append(firsts, len(order)), files[firsts], starts[firsts]
        self._numbers = extents.numbers[order[firsts]]
        sizes = np.maximum.reduceat(stops, firsts) - self._offsets if len(firsts) else firsts
        places = offsets_of(sizes)
        data = returnable(int(places[-1])) if is_window else empty_array((int(places[-1]),), np.dtype(np.uint8))
        self._ranges = Spans(data, places[:-1], sizes)
        self.spans = Spans(data, np.empty_like(starts), extents.sizes)
        self.spans.starts[order] = starts + np.repeat(places[:-1] - self._offsets, np.diff(self._edges))
        self.damage: dict[int, str] = {}  # by piece
        run_starts = np.flatnonzero(starts_run[firsts]).tolist()
        if shards.located.all_direct and not shards.located.any_in_chunks and not is_window:
            run_starts = run_starts[:1]
        self.runs = slices_between([*run_starts, len(firsts)])

    def read(self, run: slice) -> None:
        shards, pieces = self._shard_set, self._order[self._edges[run.start] : self._edges[run.stop]]
        files, offsets, ranges = self._files[run], self._offsets[run], self._ranges.take(run)
        try:
            if files[0] >= 0 and shards.located.direct[files[0]]:
                shards.read_plain(self._numbers[run], files, offsets, ranges)
            else:
                self._read_through(int(pieces[0]), offsets, ranges)
        except BadPieceError:
            suspects, was_read = pieces, False
        else:
            is_bad = shards.verify and self.spans.take(pieces).checksums() != self._extents.checksums[pieces]
            suspects, was_read = pieces[np.flatnonzero(is_bad)], True
        for piece in suspects.tolist():
            self._read_again(piece, warns=was_read)

    def _read_from(self, piece: int, out: memoryview, *, fresh: bool = False) -> None:
        shards, number, offset = self._shard_set, int(self._extents.numbers[piece]), int(self._extents.offsets[piece])
        if self._file_of[piece] >= 0:
            return shards.read_into(number, int(self._file_of[piece]), offset, out, fresh=fresh)
        record = read_payloads(shards, np.array([number]))
        if record.damage:
            raise BadPieceError(record.damage[number].removeprefix(f"{shards.describe(number)}: "))
        out[:] = record.spans.view(0)[offset : offset + len(out)]

    def _read_through(self, first_piece: int, offsets: Array, ranges: Spans) -> None:
        out = ranges.data[ranges.starts[0] :][: ranges.sizes.sum()]
        if len(offsets) == 1:
            return self._read_from(first_piece, out.data)
        starts = offsets - offsets[0]
        whole = np.empty((starts + ranges.sizes).max(), np.uint8)
        self._read_from(first_piece, whole.data)
        Spans(whole, starts, ranges.sizes).joined(out)

    def _read_again(self, piece: int, warns: bool) -> None:
        shards, out = self._shard_set, self.spans.view(piece)
        where = shards.describe(int(self._extents.numbers[piece]))
        try:
            self._read_from(piece, out, fresh=True)
        except BadPieceError as error:
            self.damage[piece] = f"{where}: {error}"
            return
        if shards.verify and crc32c(out) != self._extents.checksums[piece]:
            self.damage[piece] = f"{where}: a step of it fails its checksum"
        elif warns:
            shards.warn_of_bad_read(int(self._extents.numbers[piece]))
