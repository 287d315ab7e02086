"""Riegeli's chunks, which ArrayRecord files are made of.

A chunk is a hashed header and hashed data. The data is a codec and two sections: the records' sizes, and their
values end to end. At every 64 KiB of the file, a block header cuts into whatever is there.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from .. import _native
from .._util.arrays import Array, Buffer, offsets_of
from .._util.spans import Spans
from .._util.wire import take_varint
from ..compression.sections import CODECS, Section, decode_sections
from .container import BadFrameError
from .highway import highway_hash

BLOCK_BYTES, BLOCK_HEADER_BYTES, HEADER_BYTES = 1 << 16, 24, 40
SIMPLE, TRANSPOSED = b"rt"
_HEADER = struct.Struct("<5Q")
_LONGEST_VARINT = 9  # of a size or an offset
_NO_SECTION = Section(-1, 0, 0, 0)


class TransposedError(Exception):
    """The chunk is intact, and of a kind that is not read."""


class Header(NamedTuple):
    stored: int
    data_hash: int
    kind: int
    records: int
    decoded: int

    @classmethod
    def of(cls, chunk: Buffer) -> Header:
        if len(chunk) < HEADER_BYTES:
            raise BadFrameError("its chunk is cut short")
        own_hash, stored, data_hash, kind_and_count, decoded = _HEADER.unpack_from(chunk)
        if highway_hash(chunk[8:HEADER_BYTES]) != own_hash:
            raise BadFrameError("its chunk's header fails its hash")
        return cls(stored, data_hash, kind_and_count & 0xFF, kind_and_count >> 8, decoded)

    def end(self, offset: int) -> int:
        """Of a chunk at `offset`. It takes at least a byte for each record, and ends in no block header."""
        size, usable = HEADER_BYTES + self.stored, BLOCK_BYTES - BLOCK_HEADER_BYTES
        block_headers = (size + (offset + usable - 1) % BLOCK_BYTES) // usable
        padded = offset + self.records
        if 0 < padded % BLOCK_BYTES <= BLOCK_HEADER_BYTES:
            padded += BLOCK_HEADER_BYTES + 1 - padded % BLOCK_BYTES
        return max(offset + size + block_headers * BLOCK_HEADER_BYTES, padded)


class Chunks(NamedTuple):
    """What the index says of some chunks."""

    offsets: Array  # in their files
    counts: Array
    decoded: Array


class Unpacked(NamedTuple):
    records: Spans  # all those of each chunk, chunk after chunk. A chunk's lie end to end.
    problems: dict[int, str]  # by chunk. Its records are then of no use.


def without_block_headers(frame: Buffer, offset: int) -> bytes:
    """`frame` is the file's bytes from `offset`."""
    frame, first = memoryview(frame), -offset % BLOCK_BYTES
    blocks = range(first, len(frame), BLOCK_BYTES)
    return b"".join([frame[:first], *(frame[at + BLOCK_HEADER_BYTES : at + BLOCK_BYTES] for at in blocks)])


def _take_length(data: Buffer, at: int, stop: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    length, end = take_varint(data, at, min(at + _LONGEST_VARINT, stop))
    if not end:
        raise BadFrameError("its chunk has a malformed length")
    return length, end


def varints(data: Array) -> tuple[Array, Array]:
    """The values of bytes that hold nothing else, and where each ends."""
    stops = np.flatnonzero(data < 0x80) + 1
    widths = np.diff(stops, prepend=0)
    if widths.sum() != len(data) or widths.max(initial=0) > _LONGEST_VARINT:
        raise BadFrameError("its chunk has a malformed length")
    values, longer = data[stops - 1].astype(np.int64), np.flatnonzero(widths > 1)
    for back in range(2, int(widths.max(initial=0)) + 1):
        longer = longer[widths[longer] >= back]
        values[longer] = values[longer] << 7 | data[stops[longer] - back] & 0x7F
    return values, stops


def _section(chunk: Buffer, codec: int, start: int, stop: int) -> Section:
    decoded, start = _take_length(chunk, start, stop) if codec else (stop - start, start)
    return Section(codec, start, stop - start, decoded)


def _open_chunk(chunk: memoryview, count: int, decoded: int, verify: bool) -> tuple[Section, Section]:
    header = Header.of(chunk)
    if header.kind == TRANSPOSED:
        raise TransposedError
    if (header.kind, header.records, header.decoded) != (SIMPLE, count, decoded):
        raise BadFrameError("its chunk is not the one that the file's footer lists")
    stop = HEADER_BYTES + header.stored
    if not HEADER_BYTES < stop <= len(chunk):
        raise BadFrameError("its chunk is cut short")
    if verify and highway_hash(chunk[HEADER_BYTES:stop]) != header.data_hash:
        raise BadFrameError("its chunk fails its hash")
    codec = chunk[HEADER_BYTES]
    if codec not in CODECS:
        raise BadFrameError(f"its chunk has the unknown codec {codec}")
    sizes_bytes, start = _take_length(chunk, HEADER_BYTES + 1, stop)
    if start + sizes_bytes > stop:
        raise BadFrameError("its chunk has a malformed length")
    sizes = _section(chunk, codec, start, start + sizes_bytes)
    values = _section(chunk, codec, start + sizes_bytes, stop)
    if values.decoded != decoded or not count <= sizes.decoded <= count * _LONGEST_VARINT:
        raise BadFrameError("its chunk's data disagrees with its header")
    return sizes, values


def _open_chunks(frames: Spans, chunks: Chunks, verify: bool, natively: bool) -> tuple[Array, Array, dict[int, str]]:
    """The sections of sizes and of values, and the problems."""
    sizes, values = np.empty((2, len(chunks.offsets), len(_NO_SECTION)), np.int64)
    if natively and _native.records:
        any_declined = _native.records.open_chunks(*frames, *chunks, verify, sizes, values)
        declined = np.flatnonzero(values[:, 0] < 0).tolist() if any_declined else []
        return sizes, values, dict.fromkeys(declined, "its chunk is damaged")
    problems = {}
    for row, (offset, count, decoded) in enumerate(zip(*(column.tolist() for column in chunks), strict=True)):
        frame = frames.view(row)
        chunk = without_block_headers(frame, offset)
        frame[: len(chunk)] = chunk
        try:
            sizes[row], values[row] = _open_chunk(frame[: len(chunk)], count, decoded, verify)
        except BadFrameError as error:
            sizes[row] = values[row] = _NO_SECTION
            problems[row] = str(error)
    sizes[:, 1] += frames.starts
    values[:, 1] += frames.starts
    return sizes, values, problems


def _record_sizes(stored: Spans, counts: Array, decoded: Array) -> Array:
    """From the decoded sizes section of each of some chunks."""
    sizes, stops = varints(stored.joined())
    edges = offsets_of(counts)
    is_whole = len(sizes) == edges[-1] and np.array_equal(stops[edges[1:] - 1], np.cumsum(stored.sizes))
    if not is_whole or sizes.max() > decoded.max() or (np.add.reduceat(sizes, edges[:-1]) != decoded).any():
        raise BadFrameError("its records do not fill its chunk")
    return sizes


def _sizes_in_groups(
    data: Buffer, sections: Array, counts: Array, decoded: Array, natively: bool
) -> tuple[Array, dict[int, str]]:
    out = np.empty(int(sections[:, 3].sum()), np.uint8)
    starts, problems = decode_sections(data, sections, out, natively)
    stored = Spans(out, starts, sections[:, 3].copy())
    try:
        return _record_sizes(stored, counts, decoded), problems
    except BadFrameError:
        sizes, edges = np.zeros(counts.sum(), np.int64), offsets_of(counts)
    for row in range(len(counts)):
        own = slice(row, row + 1)
        try:
            sizes[edges[row] : edges[row + 1]] = _record_sizes(stored.take(own), counts[own], decoded[own])
        except BadFrameError as error:
            problems.setdefault(row, str(error))
    return sizes, problems


def unpack(frames: Spans, chunks: Chunks, out: Array, *, verify: bool, natively: bool = True) -> Unpacked:
    """Check chunks and decode them into `out`, which has just the room. It overwrites `frames`.

    Only without `natively` does it tell why a chunk is bad, and raise TransposedError.
    """
    size_sections, value_sections, problems = _open_chunks(frames, chunks, verify, natively)
    starts, bad_values = decode_sections(frames.data, value_sections, out, natively)
    problems = bad_values | problems
    counts, is_intact = chunks.counts, np.ones(len(starts), bool)
    is_intact[list(problems)] = False
    # A record that is alone in its chunk is all of the values.
    sizes, is_group = chunks.decoded * is_intact, counts > 1
    if not is_group.any():
        return Unpacked(Spans(out, starts, sizes), problems)
    sizes, groups = sizes.repeat(counts), np.flatnonzero(is_group & is_intact)
    if len(groups):
        sections, decoded = size_sections[groups], chunks.decoded[groups]
        found, bad_sizes = _sizes_in_groups(frames.data, sections, counts[groups], decoded, natively)
        sizes[(is_group & is_intact).repeat(counts)] = found
        problems |= {int(groups[row]): problem for row, problem in bad_sizes.items()}
    ends_to_ends = offsets_of(sizes)
    shifts = starts - ends_to_ends[offsets_of(counts)[:-1]]
    return Unpacked(Spans(out, ends_to_ends[:-1] + shifts.repeat(counts), sizes), problems)
