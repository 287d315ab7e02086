"""Random access into compressed data, as a list of pieces that each decode alone."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.recycling import empty_array
from ..storage.files import ByteSource
from . import deflate

_CACHED_PIECE_BYTES = 64 << 20


class Codec(enum.IntEnum):
    COPY = 0
    SNAPPY = 1
    DEFLATE = 2


class Piece(NamedTuple):
    """A row of an index file: the order of the fields is fixed."""

    start: int
    stop: int
    stored_start: int
    stored_stop: int
    codec: int
    used_bits: int = 0  # of the first stored byte, by the deflate block before this piece
    history_start: int = 0
    history_stop: int = 0


class Pieces(NamedTuple):
    table: Array  # one Piece in each row
    histories: Any  # sliced for each piece's 32 KiB of history, compressed

    @classmethod
    def of(cls, pieces: list[Piece], histories: Buffer = b"") -> Pieces:
        return cls(np.array(pieces, np.int64).reshape(-1, len(Piece._fields)), np.frombuffer(histories, np.uint8))


class BadPieceError(Exception):
    """Holds the cause alone."""


def decode_piece(piece: Piece, stored: memoryview, histories: Any, skip: int, out: memoryview) -> None:
    """Fill `out` with the piece's bytes from `skip` on."""
    if piece.codec == Codec.DEFLATE:
        history = histories[piece.history_start : piece.history_stop]
        if cause := deflate.inflate_range(stored, piece.used_bits, history, skip, out):
            raise BadPieceError(f"the compressed data is damaged ({cause})")
        return
    if piece.codec == Codec.SNAPPY:
        import cramjam

        try:
            if cramjam.snappy.decompress_raw_len(stored) != piece.stop - piece.start:
                raise BadPieceError("a snappy block has the wrong length")
            if len(out) == piece.stop - piece.start:
                cramjam.snappy.decompress_raw_into(stored, out)
                return
            stored = memoryview(cramjam.snappy.decompress_raw(stored))
        except cramjam.DecompressionError as error:
            raise BadPieceError(f"the compressed data is damaged ({error})") from None
    if skip + len(out) > len(stored):
        raise BadPieceError("a block is shorter than the index says")
    out[:] = stored[skip : skip + len(out)]


def _in_runs(pieces: list[Piece]) -> list[Piece]:
    """A deflate piece that has a history goes on from the one before it, so one call inflates both."""
    runs = pieces[:1]
    for piece in pieces[1:]:
        if piece.history_stop > piece.history_start:
            runs[-1] = runs[-1]._replace(stop=piece.stop, stored_stop=piece.stored_stop)
        else:
            runs.append(piece)
    return runs


class PackedStream:
    """A ByteSource of the decompressed bytes. Raises BadPieceError."""

    def __init__(self, source: ByteSource, pieces: Pieces) -> None:
        self._source, self._pieces = source, pieces
        self._stops = np.ascontiguousarray(pieces.table[:, 1])
        self.size = int(self._stops[-1]) if len(self._stops) else 0
        self.name, self.remote = source.name, source.remote
        self._last_piece = -1
        self._kept: tuple[int, memoryview] = (-1, memoryview(b""))

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        if not len(out):
            return
        if offset + len(out) > self.size:
            raise BadPieceError("the compressed data ends early")
        first, last = np.searchsorted(self._stops, [offset, offset + len(out) - 1], "right").tolist()
        pieces = [Piece(*row) for row in self._pieces.table[first : last + 1].tolist()]
        if fresh:
            self._kept = (-1, memoryview(b""))
        elif first == last and (whole := self._whole_piece(first, pieces[0])):
            out[:] = whole[offset - pieces[0].start :][: len(out)]
            return
        self._decode(pieces, offset, out, fresh)

    def _whole_piece(self, number: int, piece: Piece) -> memoryview | None:
        """Keeps a piece that is asked for twice running, so that reading record by record inflates it once."""
        kept_number, kept = self._kept
        if kept_number == number:
            return kept
        repeated, self._last_piece = self._last_piece == number, number
        if not repeated or piece.codec == Codec.COPY or piece.stop - piece.start > _CACHED_PIECE_BYTES:
            return None
        kept = memoryview(bytearray(piece.stop - piece.start))
        try:
            self._decode([piece], piece.start, kept, fresh=False)
        except BadPieceError:
            return None  # the damage may lie past the wanted range
        self._kept = (number, kept)
        return kept

    def _decode(self, pieces: list[Piece], offset: int, out: memoryview, fresh: bool) -> None:
        last, stop = pieces[-1], offset + len(out)
        if last.codec != Codec.SNAPPY:
            # Fetch only about as much of the last piece as is wanted, and the rest if that falls short.
            share = (stop - last.start) / (last.stop - last.start)
            guess = last.stored_start + int((last.stored_stop - last.stored_start) * share * 1.05) + 8192
            if guess < last.stored_stop:
                try:
                    return self._fetch_and_decode([*pieces[:-1], last._replace(stored_stop=guess)], offset, out, fresh)
                except BadPieceError:
                    pass
        self._fetch_and_decode(pieces, offset, out, fresh)

    def _fetch_and_decode(self, pieces: list[Piece], offset: int, out: memoryview, fresh: bool) -> None:
        base = pieces[0].stored_start
        stored = empty_array((pieces[-1].stored_stop - base,), np.dtype(np.uint8)).data
        self._source.read_into(base, stored, fresh=fresh)
        for piece in _in_runs(pieces):
            start = max(piece.start, offset)
            part = stored[piece.stored_start - base : piece.stored_stop - base]
            own_out = out[start - offset : piece.stop - offset]
            decode_piece(piece, part, self._pieces.histories, start - piece.start, own_out)
