"""ArrayRecord: Riegeli chunks, a footer that lists them, and a postscript that points to the footer.

The footer is a ready index. Only a file that has lost it is scanned.
"""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._util.arrays import Buffer, offsets_of, runs_of
from .._util.limits import INFLATED_BYTES, RECORD_BYTES
from .._util.spans import Spans
from .._util.wire import delimited_fields, take_varint
from ..compression.deflate import fast_zlib
from ..compression.feeds import PlainFeed
from ..compression.sections import CODECS
from ..errors import RecordError
from ..storage.files import ByteSource, read
from .container import BadFrameError, Damage, Layout, Scan, digest_of_bytes
from .highway import highway_hash
from .riegeli import (
    BLOCK_BYTES,
    BLOCK_HEADER_BYTES,
    HEADER_BYTES,
    SIMPLE,
    TRANSPOSED,
    Chunks,
    Header,
    TransposedError,
    unpack,
    varints,
    without_block_headers,
)

NAME = "array_record"
SIGNATURE = bytes.fromhex(
    "83af70d10d884a3f 0000000000000000 4000000000000000 91bac23c9287e1a9"
    "0000000000000000 e19f13c0e9b1c372 7300000000000000 0000000000000000"
)
ROW_SHIFT = 32  # an entry of `Layout.chunks` has a record's row in its chunk above the chunk's count

_BLOCK_HEADER = struct.Struct("<3Q")
_VARINT = rb"([\x80-\xff]{0,8}[\0-\x7f])"
# Protobuf messages with fixed fields: the footer's offset and a magic number; the version, chunks and records.
_POSTSCRIPT = re.compile(rb"\x08%s\x10\xde\xc0\xeb\xfe\x84\xce\xc3\xc9\x71" % _VARINT)
_SUMMARY = re.compile(rb"\x08%s\x10%s\x18%s" % (_VARINT, _VARINT, _VARINT))
_ENTRY_TAGS = (0x08, 0x10, 0x18)  # a chunk's offset, decoded size and records
_MOST_IN_CHUNK, _MOST_DECODED = 2**31 - 1, 2**62
_LONGEST_ENTRY, _LONGEST_SUMMARY = 30, 1 << 16
_CHECKED_AT_ONCE = 8 << 20
_LARGEST_DIGESTED = 1 << 20  # reading this much of a local file takes no longer than finding its footer
_CUT = "the file is cut short inside this record's chunk"
_NO_POSTSCRIPT = "the file has no ArrayRecord postscript: it is cut short, was never closed, or is plain Riegeli"


class _Listing(NamedTuple):
    chunks: Chunks
    end: int  # of the last chunk
    compression: str | None


def sniff(head: bytes) -> bool:
    """By either of the signature's hashes, so that damage to one is reported as damage."""
    return head[:8] == SIGNATURE[:8] or head[24:32] == SIGNATURE[24:32]


def transposed_error(name: str) -> RecordError:
    return RecordError(
        f"{name} is an ArrayRecord file with transposed chunks, which are not read. "
        "Copy it with the array_record package, without the writer's option 'transpose'."
    )


def check_limits(chunks: Chunks, row: int, where: str) -> None:
    decoded = int(chunks.decoded[row])
    if chunks.counts[row] == 1:
        RECORD_BYTES.check(decoded, where)
    else:
        INFLATED_BYTES.check(decoded, f"The chunk of {where}")


def _number(varint: Buffer) -> int:
    return take_varint(varint, 0, len(varint))[0]


def _start_of_chunk(source: ByteSource, offset: int) -> bytes:
    """Its header and its codec."""
    return without_block_headers(read(source, offset, HEADER_BYTES + 1 + BLOCK_HEADER_BYTES), offset)


def _own_chunk(source: ByteSource, offset: int) -> tuple[Spans, int]:
    """The records of the footer or the postscript, and where it ends."""
    header = Header.of(_start_of_chunk(source, offset))
    end = header.end(offset)
    # The footer has an entry for each chunk before it, which bounds what it can decode to.
    is_possible = 0 < header.records <= offset // HEADER_BYTES + 3
    is_possible &= header.decoded <= header.records * _LONGEST_ENTRY + _LONGEST_SUMMARY
    if header.kind != SIMPLE or end > source.size or not is_possible:
        raise BadFrameError("it is another chunk")
    frames = Spans(read(source, offset, end - offset), np.zeros(1, np.int64), np.array([end - offset]))
    chunks = Chunks(np.array([offset]), np.array([header.records]), np.array([header.decoded]))
    records, problems = unpack(frames, chunks, np.empty(header.decoded, np.uint8), verify=True, natively=False)
    if problems:
        raise BadFrameError(problems[0])
    return records, end


def _summary(record: memoryview) -> tuple[list[int], bytes] | None:
    """Of a footer's first record: the version, chunks and records; and the writer's options."""
    fields = dict(delimited_fields(record))
    match = _SUMMARY.match(bytes(fields.get(1, b"")))
    return match and (list(map(_number, match.groups())), match.string[match.end() :])


def _entries(records: Spans) -> Chunks:
    numbers, stops = varints(records.joined())
    is_regular = len(numbers) == 6 * len(records.sizes) and np.array_equal(stops[5::6], np.cumsum(records.sizes))
    if not is_regular or (numbers[::2].reshape(-1, 3) != _ENTRY_TAGS).any():
        raise BadFrameError("its entries are malformed")
    offsets, decoded, counts = numbers[1::2].reshape(-1, 3).T
    return Chunks(offsets, counts, decoded)


def _footer_offset(source: ByteSource) -> int | None:
    if source.size % BLOCK_BYTES or source.size <= BLOCK_BYTES:
        return None
    with contextlib.suppress(BadFrameError):
        if match := _POSTSCRIPT.fullmatch(_own_chunk(source, source.size - BLOCK_BYTES)[0].view(0)):
            return _number(match[1])
    return None


def _read_footer(source: ByteSource, offset: int) -> _Listing:
    records, end = _own_chunk(source, offset)
    # Padding takes the footer to the next block that has room for its header. Files that were joined have more.
    if source.size - BLOCK_BYTES - end > BLOCK_BYTES + HEADER_BYTES or not (summary := _summary(records.view(0))):
        raise BadFrameError("it is another chunk")
    (version, chunk_count, record_count), options = summary
    if version != 1:
        raise RecordError(f"{source.name} is of ArrayRecord version {version}, and only version 1 is read.")
    if record_count and b"transpose:true" in options:
        raise TransposedError
    chunks = _entries(records.take(slice(1, None)))
    room = np.diff(chunks.offsets, append=offset)
    fits = (room >= np.maximum(chunks.counts, HEADER_BYTES)) & (chunks.counts <= _MOST_IN_CHUNK)
    if not fits.all() or (len(room), chunks.counts.sum()) != (chunk_count, record_count):
        raise BadFrameError("its entries do not fit the file")
    compression = CODECS[_start_of_chunk(source, offset)[HEADER_BYTES]]  # the writer has one codec for all
    return _Listing(Chunks(*(column[chunks.counts > 0] for column in chunks)), offset, compression)


def _block_header(data: Buffer) -> tuple[int, int] | None:
    """The distances back to the start of the chunk that it cuts, and on to its end."""
    if len(data) < BLOCK_HEADER_BYTES:
        return None
    own_hash, back, on = _BLOCK_HEADER.unpack_from(data)
    return (back, on) if highway_hash(data[8:BLOCK_HEADER_BYTES]) == own_hash else None


class _Walk:
    """Goes from chunk to chunk of a file that has no intact footer."""

    def __init__(self, source: ByteSource, footer: int | None) -> None:
        self._source, self._stop, self._footer = source, source.size, footer
        self._feed = PlainFeed(source)
        self._entries = bytearray()
        self._compression: str | None = None
        self.records, self.ends_with_footer = 0, False
        self.damage: list[Damage] = []

    def listing(self) -> _Listing:
        offset = len(SIGNATURE)
        while offset < self._stop:
            offset = self._step(offset)
        ends_with_loss = bool(self.damage) and self.damage[-1].record + 1 == self.records
        if self._footer is None and not (self.ends_with_footer or ends_with_loss):
            self._lose(self._stop, _NO_POSTSCRIPT)  # nothing says how many records followed
        return _Listing(Chunks(*np.frombuffer(self._entries, "<i8").reshape(-1, 3).T), self._stop, self._compression)

    def _start(self, offset: int) -> bytes:
        return without_block_headers(self._feed.copy(offset, HEADER_BYTES + 1 + BLOCK_HEADER_BYTES), offset)

    def _add(self, offset: int, count: int, decoded: int) -> None:
        self._entries += struct.pack("<3q", offset, count, decoded)
        self.records, self.ends_with_footer = self.records + count, False

    def _lose(self, offset: int, cause: str) -> None:
        self.damage.append(Damage(self.records, 1, offset, cause))
        self._add(offset, 1, 0)

    def _step(self, offset: int) -> int:
        start = self._start(offset)
        try:
            header = Header.of(start)
        except BadFrameError as error:
            if offset != self._footer:
                self._lose(offset, str(error) if len(start) >= HEADER_BYTES else _CUT)
            return self._next_chunk(offset)
        end = header.end(offset)
        if header.kind == TRANSPOSED:
            raise TransposedError
        if header.kind != SIMPLE or not header.records:
            return end
        if end > self._stop:
            self._lose(offset, _CUT)
        elif header.records > _MOST_IN_CHUNK or header.decoded > _MOST_DECODED or not header.stored:
            self._lose(offset, "its chunk states an impossible size")
        elif self._may_end_the_records(end) and self._holds_no_samples(offset):
            self.ends_with_footer = True
        else:
            self._add(offset, header.records, header.decoded)
            self._compression = self._compression or CODECS.get(start[HEADER_BYTES])
        return end

    def _may_end_the_records(self, end: int) -> bool:
        try:
            return not end % BLOCK_BYTES or Header.of(self._start(end)).kind != SIMPLE
        except BadFrameError:
            return True

    def _holds_no_samples(self, offset: int) -> bool:
        """Whether it is a footer or a postscript."""
        try:
            first = _own_chunk(self._source, offset)[0].view(0)
        except BadFrameError:
            return offset == self._footer
        return bool(_summary(first) or _POSTSCRIPT.fullmatch(first))

    def _next_chunk(self, offset: int) -> int:
        for block in range(offset - offset % BLOCK_BYTES + BLOCK_BYTES, self._stop, BLOCK_BYTES):
            if distances := _block_header(self._feed.copy(block, BLOCK_HEADER_BYTES)):
                back, on = distances
                return block - back if block - back > offset else block + on
        return self._stop


def _find_chunks(source: ByteSource, run: Scan) -> tuple[_Listing, list[Damage]]:
    footer = _footer_offset(source)
    if footer is None:
        cause = _NO_POSTSCRIPT
    else:
        with contextlib.suppress(BadFrameError):
            return _read_footer(source, footer), []
        cause = "the file's footer is damaged, or several files were joined into this one"
    offset = source.size if footer is None else footer
    run.stop_if_far(Damage(0, 0, offset, cause), source.size)
    walk = _Walk(source, footer)
    listing = walk.listing()
    if footer is None and not walk.ends_with_footer:
        return listing, walk.damage
    return listing, [*walk.damage, Damage(walk.records, 0, offset, cause)]


def _layout(name: str, listing: _Listing, damage: list[Damage]) -> Layout:
    offsets, counts, decoded = chunks = listing.chunks
    for candidates in (counts == 1, counts > 1):
        if candidates.any():
            row = int((decoded * candidates).argmax())
            check_limits(chunks, row, f"{name}, record {counts[:row].sum()} (byte {offsets[row]:,})")
    if decoded.sum(dtype=float) > _MOST_DECODED:
        raise RecordError(f"{name} states more bytes than any file holds. Fetch or write it again.")
    rows, own_counts = runs_of(np.zeros_like(counts), counts), counts.repeat(counts)
    # Only a chunk knows its records' sizes, so each is given an equal share.
    shares, spare = (part.repeat(counts) for part in np.divmod(decoded, counts))
    entries = np.zeros((len(rows) + 1, 2), np.int64)
    entries[:, 0] = np.append(offsets.repeat(counts), listing.end)
    entries[:-1, 1] = rows << ROW_SHIFT | own_counts
    return Layout(offsets_of(shares + (rows < spare)), listing.compression, damage=damage, chunks=entries)


def scan(source: ByteSource, run: Scan) -> Layout:
    try:
        listing, damage = _find_chunks(source, run)
    except TransposedError:
        raise transposed_error(source.name) from None
    if read(source, 0, len(SIGNATURE)) != SIGNATURE:
        damage.insert(0, Damage(0, 0, 0, "the file's signature is damaged"))
    run.advance(source.size)
    layout = _layout(source.name, listing, damage)
    if source.size <= _LARGEST_DIGESTED and not source.remote:
        layout.digest = digest_of_bytes(fast_zlib.crc32(read(source)))
    return layout


def damaged_block_headers(source: ByteSource) -> Iterator[int]:
    """Their offsets. Reading has no use for them, but other readers do."""
    step = _CHECKED_AT_ONCE if source.remote else BLOCK_BYTES
    for start in range(BLOCK_BYTES, source.size - BLOCK_HEADER_BYTES, step):
        data = memoryview(read(source, start, step - BLOCK_BYTES + BLOCK_HEADER_BYTES))
        places = range(0, len(data) - BLOCK_HEADER_BYTES + 1, BLOCK_BYTES)
        yield from (start + place for place in places if not _block_header(data[place:]))
