"""Chunked RecordIO (ElasticDL, Paddle): checksummed, maybe compressed chunks of length-prefixed records.

A chunk's checksum covers up to 32 MiB, too much to check for one record. So the scan checks it, and puts a
checksum of each record in the index.
"""

from __future__ import annotations

import functools
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.limits import INFLATED_BYTES, RECORD_BYTES
from .._util.spans import Spans, crc32c
from .._util.threads import OrderedWork
from ..compression.deflate import fast_zlib, thorough_zlib
from ..compression.feeds import InflatingFeed, PlainFeed
from ..compression.pieces import BadPieceError, Codec, PackedStream, Piece, Pieces, decode_piece
from ..storage.files import ByteSource, MemorySource, read
from .container import (
    BadFrameError,
    Damage,
    DataChecksumError,
    Framing,
    Layout,
    OffsetList,
    Scan,
    walk,
)

NAME = "chunked"
FRAMING = Framing.CHUNKED
COMPRESSIONS: tuple[str, ...] = ("snappy", "gzip")

_MAGIC = b"\x04\x03\x02\x01"
_HEADER = struct.Struct("<4sIIII")
_COMPRESSORS = (None, "snappy", "gzip")
_SNAPPY_STREAM = b"\xff\x06\0\0sNaPpY"
_BEST_SNAPPY_RATIO = 32
_WRITTEN_CHUNK_BYTES, _USUAL_CHUNK_BYTES = 4 << 20, 64 << 20

_Unpacked = tuple[memoryview, list[Piece], Buffer]  # a chunk's body, with its pieces and their histories


class _Chunk(NamedTuple):
    checksum: int
    compressor: int
    size: int
    records: int
    crc: Callable[[Buffer], int]


def _readings(header: Buffer) -> list[_Chunk]:
    """The header as ElasticDL, Paddle Fluid and the pure-Python pyrecordio mean it."""
    _, a, b, c, d = _HEADER.unpack(header)
    chunks = [_Chunk(a, b, c, d, fast_zlib.crc32), _Chunk(b, c, d, a, fast_zlib.crc32), _Chunk(b, c - 1, d, a, crc32c)]
    return [chunk for chunk in chunks if 0 <= chunk.compressor < len(_COMPRESSORS)]


def sniff(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def _measure(data: memoryview, offset: int) -> int | None:
    length = int.from_bytes(data[offset : offset + 4], "little")
    return 4 + length if offset + 4 <= len(data) and length <= RECORD_BYTES.value else None


def _snappy_pieces(stored: memoryview) -> list[Piece]:
    import cramjam

    blocks = [] if stored[: len(_SNAPPY_STREAM)] == _SNAPPY_STREAM else [(Codec.SNAPPY, 0, len(stored))]
    at = len(stored) if blocks else 0
    while at < len(stored):
        kind, stop = stored[at], at + 4 + int.from_bytes(stored[at + 1 : at + 4], "little")
        if stop > len(stored) or 1 < kind < 0x80 or (kind <= 1 and stop < at + 8):
            raise BadPieceError("its snappy framing is damaged")
        if kind <= 1:
            blocks.append((Codec.COPY if kind else Codec.SNAPPY, at + 8, stop))
        at = stop
    pieces, size = [], 0
    for codec, start, stop in blocks:
        try:
            length = stop - start if codec == Codec.COPY else cramjam.snappy.decompress_raw_len(stored[start:stop])
        except cramjam.DecompressionError as error:
            raise BadPieceError(f"its snappy data is damaged ({error})") from None
        if length > (stop - start) * _BEST_SNAPPY_RATIO:
            raise BadPieceError("its snappy data claims an impossible length")
        if length:
            pieces.append(Piece(size, size + length, start, stop, codec))
        size += length
    return pieces


def _unpack(stored: bytearray, compression: str | None, where: str) -> _Unpacked:
    if compression is None or not stored:
        return memoryview(stored), [Piece(0, len(stored), 0, len(stored), Codec.COPY)] if stored else [], b""
    if compression == "snappy":
        pieces = _snappy_pieces(memoryview(stored))
        size = pieces[-1].stop if pieces else 0
        INFLATED_BYTES.check(size, where)
        out = np.empty(size, np.uint8).data
        for piece in pieces:
            block = memoryview(stored)[piece.stored_start : piece.stored_stop]
            decode_piece(piece, block, b"", 0, out[piece.start : piece.stop])
        return out, pieces, b""
    feed, body, size = InflatingFeed(MemorySource(stored), "gzip"), bytearray(), 0
    while len(view := feed.at(size, 1)):
        INFLATED_BYTES.check(size := size + len(view), where)
        if size <= _USUAL_CHUNK_BYTES:  # a larger one gets its memory only once it is known to be within the limit
            body += view
    if feed.fault:
        raise BadPieceError(feed.fault.cause)
    if len(body) < size:
        body = read(PackedStream(MemorySource(stored), feed.pieces()))
    table, histories = feed.pieces()
    return memoryview(body), [Piece(*row) for row in table.tolist()], histories.data


class _Indexer:
    def __init__(self, name: str, found: OffsetList) -> None:
        self._name, self._found = name, found
        self._pieces: list[Piece] = []
        self._histories = bytearray()
        self._size = 0
        self._compression: str | None = None

    def where(self, offset: int) -> str:
        return f"{self._name}, the chunk at record {self._found.count} (byte {offset:,})"

    def add_damage(self, offset: int, cause: str, lost: int) -> None:
        self._found.damage.append(Damage(self._found.count, lost, offset, cause))
        self._found.extend(np.full(lost, self._size))
        self._found.checksums += bytes(4 * lost)

    def add_chunk(self, offset: int, chunk: _Chunk, unpacked: _Unpacked) -> None:
        compression = _COMPRESSORS[chunk.compressor]
        body, pieces, histories = unpacked
        frames, at = OffsetList(), 0
        while at < len(body):
            offsets, step = walk(FRAMING, body[at:], _measure)
            if not step and (length := int.from_bytes(body[at : at + 4], "little")) < len(body):
                RECORD_BYTES.check(length, f"A record in {self.where(offset)}")
            frames.extend(offsets + at)
            at += step or len(body) + 1
        if at != len(body):
            raise BadPieceError("its records do not fill it")
        if frames.count != chunk.records:
            self.add_damage(offset, f"its chunk claims {chunk.records:,} records and holds {frames.count:,}", lost=0)
        offsets = frames.finish(at)
        self._found.extend(offsets[:-1] + self._size)
        self._found.checksums += Spans(body, offsets[:-1], np.diff(offsets)).checksums().tobytes()
        start, history = offset + _HEADER.size, len(self._histories)
        shift = Piece(self._size, self._size, start, start, 0, 0, history, history)
        self._pieces += [Piece(*map(sum, zip(piece, shift, strict=True))) for piece in pieces]
        self._histories += histories
        self._size += len(body)
        self._compression = self._compression or compression

    def finish(self) -> Layout:
        pieces = Pieces.of(self._pieces, self._histories)
        layout = self._found.layout(self._size, self._compression, pieces)
        layout.checksums = np.frombuffer(self._found.checksums, np.uint32)
        starts, _, stored_starts, stored_stops = pieces.table.T[:4]
        back_to_back = len(starts) and (stored_starts[1:] - stored_stops[:-1] == _HEADER.size).all()
        if back_to_back and not (self._compression or layout.damage):
            # Read it as a plain file. The last frame of each chunk then ends with the next chunk's header.
            layout.offsets += (stored_starts - starts)[np.searchsorted(starts, layout.offsets, "right") - 1]
            layout.pieces = None
        return layout


def _scan_chunk(feed: PlainFeed, offset: int, indexer: _Indexer) -> int:
    """Returns where the next chunk starts."""
    header, start = feed.copy(offset, _HEADER.size), offset + _HEADER.size
    readings = _readings(header) if len(header) == _HEADER.size else []
    has_magic = sniff(bytes(header))
    # Zeros would pass for an empty chunk, checksum and all.
    fitting = [chunk for chunk in readings if start + chunk.size <= feed.end and (chunk.size or has_magic)]
    cause = "its chunk fails its checksum" if fitting else "its chunk's header is damaged"
    for chunk in fitting:
        INFLATED_BYTES.check(chunk.size, indexer.where(offset))
        stored = feed.copy(start, chunk.size)
        if chunk.crc(stored) == chunk.checksum:
            try:
                if not has_magic:
                    indexer.add_damage(offset, "its chunk does not start with the magic word", lost=0)
                indexer.add_chunk(offset, chunk, _unpack(stored, _COMPRESSORS[chunk.compressor], indexer.where(offset)))
                return start + chunk.size
            except BadPieceError as error:
                cause = f"its chunk cannot be unpacked: {error}"
    whole = [chunk for chunk in fitting if feed.copy(start + chunk.size, 4) in (_MAGIC, b"")]
    stop = start + whole[0].size if whole else feed.find(_MAGIC, offset + 1)
    most_records, lost = (stop - offset) * _BEST_SNAPPY_RATIO // 4, 1
    if not fitting and stop == feed.end and ((readings and has_magic) or len(header) < _HEADER.size):
        cause = "the file is cut short inside this record's chunk"
        lost = min(readings[0].records, most_records) if readings else 1
    elif has_magic and whole and whole[0].records <= most_records:  # else the count may be damaged too
        lost = whole[0].records
    indexer.add_damage(offset, cause, lost=max(lost, 1))
    return stop


def scan(source: ByteSource, compression: str | None, run: Scan) -> Layout:
    feed, indexer, offset = PlainFeed(source), _Indexer(source.name, run.found), 0
    while offset < source.size:
        start, offset = offset, _scan_chunk(feed, offset, indexer)
        run.advance(offset - start)
    return indexer.finish()


def adopt(source: ByteSource, offsets: Array) -> Layout | None:
    return None


def payload(frame: memoryview, verify: bool, checksum: int) -> Buffer:
    stop = 4 + int.from_bytes(frame[:4], "little")
    if stop != len(frame) and (stop + _HEADER.size != len(frame) or frame[stop : stop + 4] != _MAGIC):
        raise BadFrameError("its length disagrees with the index")
    if verify and crc32c(frame[:stop]) != checksum:
        raise DataChecksumError
    return frame[4:stop]


def _packed(body: bytearray, records: int, compression: str | None) -> tuple[_Chunk, bytearray, _Unpacked]:
    stored = body
    if compression == "snappy":
        import cramjam

        stored = bytearray(cramjam.snappy.compress(body))
    elif compression == "gzip":
        deflater = thorough_zlib.compressobj(6, zlib.DEFLATED, 31)
        stored = bytearray(deflater.compress(body) + deflater.flush())
    chunk = _Chunk(fast_zlib.crc32(stored), _COMPRESSORS.index(compression), len(stored), records, fast_zlib.crc32)
    return chunk, stored, _unpack(stored, compression, "a chunk of the new shard")  # unpacking finds its seek points


class _ChunkEncoder:
    """Writes ElasticDL's dialect."""

    def __init__(self, write: Callable[[Buffer], object], compression: str | None) -> None:
        self._write, self._compression = write, compression
        self._body, self._records = bytearray(), 0
        self._indexer, self._size = _Indexer("the new shard", OffsetList()), 0
        self._work = OrderedWork(self._write_chunk)

    def add(self, payloads: Spans) -> None:
        for data in payloads.views():
            self._body += len(data).to_bytes(4, "little")
            self._body += data
            self._records += 1
            if len(self._body) >= _WRITTEN_CHUNK_BYTES:
                self._flush()

    def _flush(self) -> None:
        self._work.submit(functools.partial(_packed, self._body, self._records, self._compression))
        self._body, self._records = bytearray(), 0

    def _write_chunk(self, packed: tuple[_Chunk, bytearray, _Unpacked]) -> None:
        chunk, stored, unpacked = packed
        self._write(_HEADER.pack(_MAGIC, *chunk[:4]))
        self._write(stored)
        self._indexer.add_chunk(self._size, chunk, unpacked)
        self._size += _HEADER.size + len(stored)

    def finish(self) -> Layout:
        if self._records:
            self._flush()
        self._work.finish()
        return self._indexer.finish()


encoder = _ChunkEncoder
