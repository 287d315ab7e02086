"""TFRecord: length, its checksum, payload, its checksum. GZIP, ZLIB or snappy may wrap the whole stream."""

from __future__ import annotations

import functools
import re
import struct
from collections import deque
from collections.abc import Callable

import numpy as np

from .. import _native
from .._util.arrays import Array, Buffer, offsets_of
from .._util.limits import RECORD_BYTES
from .._util.spans import Spans, crc32c
from ..compression.deflating import SeekableDeflater
from ..compression.feeds import Feed, InflatingFeed, PlainFeed
from ..compression.pieces import BadPieceError, PackedStream
from ..compression.snappy import SnappyFeed
from ..storage.files import ByteSource, read
from .container import (
    BadFrameError,
    Damage,
    DamageKind,
    DataChecksumError,
    Framing,
    Layout,
    OffsetList,
    Scan,
    walk,
)

NAME = "tfrecord"
FRAMING = Framing.TFRECORD
COMPRESSIONS: tuple[str, ...] = ("gzip", "zlib")
READ_COMPRESSIONS = (*COMPRESSIONS, "snappy")

_HEADER = struct.Struct("<QI")
_OVERHEAD, _MASK_OFFSET = 16, 0xA282EAD8
_BEST_DEFLATE_RATIO, _DEFLATE_HISTORY = 1032, 32 << 10
_POSSIBLE_HEADER = re.compile(rb"(?=.{4}\0{4}(?!\0{4}).{4})", re.DOTALL)


def _mask(crc: int | Array) -> int | Array:
    return ((crc >> 15 | crc << 17) + _MASK_OFFSET) & 0xFFFFFFFF


def _unmask(masked: int) -> int:
    rotated = (masked - _MASK_OFFSET) & 0xFFFFFFFF
    return (rotated << 15 | rotated >> 17) & 0xFFFFFFFF


def _masked_crc(data: Buffer) -> int:
    return int(_mask(crc32c(data)))


def _stated_length(data: Buffer, offset: int = 0) -> int | None:
    if offset + _HEADER.size > len(data):
        return None
    length, crc = _HEADER.unpack_from(data, offset)
    return length if _masked_crc(data[offset : offset + 8]) == crc else None


def _measure(data: memoryview, offset: int) -> int | None:
    length = _stated_length(data, offset)
    return None if length is None or length > RECORD_BYTES.value else length + _OVERHEAD


@functools.cache
def _errors_by_effect() -> dict[int, int]:
    """A CRC is linear, so each change to one byte of a length changes its CRC in one way, whatever the length."""
    errors = [value << 8 * place for place in range(8) for value in range(1, 256)]
    checksums = Spans.of([error.to_bytes(8, "little") for error in errors]).checksums()
    return dict(zip((checksums ^ crc32c(bytes(8))).tolist(), errors, strict=True))


def _mended_length(header: bytes) -> int | None:
    """The length in a header of which a single byte is wrong."""
    (length, stated), found = _HEADER.unpack_from(header), crc32c(header[:8])
    if int(_mask(found) ^ stated).to_bytes(4, "little").count(0) >= 3:
        return length
    error = _errors_by_effect().get(found ^ _unmask(stated))
    return None if error is None else length ^ error


def sniff(head: bytes) -> bool:
    return not head or _stated_length(head) is not None


def resembles(head: bytes) -> bool:
    """Whether this is a TFRecord file whose first header is damaged or cut."""
    if len(head) < _HEADER.size:
        return head[4:8] == b"\0\0\0\0"
    return _mended_length(head[: _HEADER.size]) is not None or _find_header(head) is not None


def holds_header(data: Buffer) -> bool:
    return _find_header(data) is not None


def _find_header(data: Buffer) -> int | None:
    if _native.records:
        found = _native.records.find_tfrecord_header(data)
        return found if found < len(data) else None
    starts = (match.start() for match in _POSSIBLE_HEADER.finditer(data))
    return next((start for start in starts if _stated_length(data, start) is not None), None)


def _next_record(feed: Feed, offset: int, header: bytes, longest: int) -> int:
    # Mending comes first: a search could stop at a TFRecord that is stored inside this record's payload.
    length = _mended_length(header) if _stated_length(header) is None else None
    if length is not None and length <= longest:
        return offset + length + _OVERHEAD
    return _next_header(feed, offset + 1)


def _next_header(feed: Feed, offset: int) -> int:
    while len(view := feed.at(offset, _HEADER.size)) >= _HEADER.size:
        if (found := _find_header(view)) is not None:
            return offset + found
        offset += len(view) - _HEADER.size + 1
    return feed.end


def _stored_checksums(frames: Buffer, stops: Array) -> bytes:
    """Of the frames that stop there."""
    words_at_each_byte = np.ndarray(max(len(frames) - 3, 0), "<u4", frames, strides=1)
    return words_at_each_byte[stops - 4].tobytes()


def whole_frames(data: Buffer, verify: bool) -> tuple[Array, bytes, int]:
    """Of the frames that `data` starts with: their edges, their checksums, and the bytes that the next one lacks.

    Raises BadFrameError.
    """
    starts, stop = [], 0
    while len(data) - stop >= _HEADER.size:
        offsets, step = walk(FRAMING, data[stop:], _measure)
        if not step:
            raise BadFrameError("its length fails its checksum")
        starts.append(offsets + stop)
        stop += step
    edges = np.concatenate([*starts, [stop]])[: -1 if stop > len(data) else None]
    checksums = _stored_checksums(data, edges[1:])
    if verify and _mask(payloads_between(data, edges).checksums()).tobytes() != checksums:  # type: ignore[union-attr]
        raise DataChecksumError
    return edges, checksums, max(stop - len(data), 0)


def payloads_between(data: Buffer, edges: Array) -> Spans:
    return Spans(data, edges[:-1] + _HEADER.size, np.diff(edges) - _OVERHEAD)


def _scan_to_end(feed: Feed, offset: int, found: OffsetList, name: str, longest: int) -> None:
    while len(view := feed.at(offset, _HEADER.size)) >= _HEADER.size:
        offsets, step = walk(FRAMING, view, _measure)
        if step:
            found.extend(offsets + offset)
            offset += step
            found.checksums += _stored_checksums(view, offsets[1:])
            found.checksums += feed.at(offset - 4, 4)[:4]  # the last frame may reach past the view
            continue
        length = _stated_length(view)
        if length is None:
            found.add_damage(offset, "its length fails its checksum")
        elif length > longest:
            found.add_damage(offset, f"it claims {length:,} bytes, more than the file can hold")
        else:
            RECORD_BYTES.check(length, f"{name}, record {found.count} (byte {offset:,})")
        offset = _next_record(feed, offset, bytes(view[: _HEADER.size]), longest)
    if offset < feed.end:
        found.add_damage(offset, "the file is cut short inside this record's header", kind=DamageKind.CUT)
    elif offset > feed.end and not found.ends_with_damage:
        cause = f"the file is cut short: this record lacks {offset - feed.end:,} bytes"
        found.add_damage(found.pop(), cause, kind=DamageKind.CUT)


def _scan_past_faults(feed: InflatingFeed | SnappyFeed, found: OffsetList, source: ByteSource) -> bool:
    """Whether there were any."""
    offset, had_fault = 0, False
    while True:
        _scan_to_end(feed, offset, found, source.name, source.size * _BEST_DEFLATE_RATIO)
        if not (fault := feed.fault):
            return had_fault
        kind = DamageKind.STREAM_CHECKSUM if fault.is_checksum else DamageKind.BROKEN
        if not (found.ends_with_damage and found.damage[-1].lost):
            found.add_damage(feed.end, fault.cause, lost=int(fault.hides_data), kind=kind)
        elif found.damage[-1].kind == DamageKind.CUT:  # the stream's fault is why the record looked cut
            found.damage[-1] = found.damage[-1]._replace(cause=fault.cause, kind=kind)
        if not feed.resume():
            return True
        had_fault = True
        # A snappy block starts anywhere in a record.
        offset = _next_header(feed, feed.end) if isinstance(feed, SnappyFeed) else feed.end


def scan(source: ByteSource, compression: str | None, run: Scan) -> Layout:
    found = run.found
    if compression is None:
        _scan_to_end(PlainFeed(source, run.advance), 0, found, source.name, source.size)
        return found.layout(source.size)
    if compression == "snappy":
        return _scan_snappy(source, run)
    feed = InflatingFeed(source, compression, run.advance)
    had_fault = _scan_past_faults(feed, found, source)
    layout = found.layout(feed.end, compression, feed.pieces())
    has_records_after_damage = any(damage.record + damage.lost < found.count for damage in found.damage)
    if feed.failed_checksum or (has_records_after_damage and had_fault):
        _blame_records(PackedStream(source, feed.pieces()), layout)
    return layout


def _scan_snappy(source: ByteSource, run: Scan) -> Layout:
    feed, cause = SnappyFeed(source, run.advance), "a group of snappy blocks states the wrong length"
    _scan_past_faults(feed, run.found, source)
    layout = run.found.layout(feed.end, "snappy", feed.pieces())
    notes = [Damage(int(layout.offsets[:-1].searchsorted(at)), 0, at, cause) for at in feed.bad_groups]
    layout.damage = sorted(layout.damage + notes, key=lambda damage: damage[:2])
    return layout


def _blame_records(stream: ByteSource, layout: Layout) -> None:
    """A stream's checksum says only that something in it is wrong. The records' own say which.

    Damaged deflate data also copies from what came before it, so an intact record after it may be a false repeat.
    """
    known = {damage.record for damage in layout.damage if damage.lost}
    blamed = []
    first_starts: dict[bytes, int] = {}  # of the frames that such a copy could be of, by their lengths and checksums
    recent: deque[tuple[bytes, int]] = deque()
    is_after_damage = False
    for record in range(len(layout.offsets) - 1):
        start, stop = layout.offsets[record : record + 2].tolist()
        while recent and recent[0][1] < start - _DEFLATE_HISTORY:
            recent.popleft()
        try:
            frame = None if record in known else read(stream, start, stop - start)
            if frame is not None:
                payload(memoryview(frame), True, 0)
        except BadFrameError as error:
            frame = None
            blamed.append(Damage(record, 1, start, str(error), error.kind))
        except BadPieceError as error:
            frame = None
            blamed.append(Damage(record, 1, start, str(error)))
        if frame is None:
            first_starts.update(() if is_after_damage else recent)
            is_after_damage = True
            continue
        mark = bytes(frame[:8] + frame[-4:])
        if not is_after_damage:
            recent.append((mark, start))
        elif first_starts.setdefault(mark, start) != start:
            blamed.append(Damage(record, 1, start, "it repeats an earlier record, as damaged compressed data makes it"))
    if blamed:
        layout.damage = sorted(blamed + [damage for damage in layout.damage if damage.lost])


def adopt(source: ByteSource, offsets: Array) -> Layout | None:
    return Layout(offsets)


def payload(frame: memoryview, verify: bool, checksum: int) -> Buffer:
    length = _stated_length(frame)
    if length is None:
        raise BadFrameError("its length fails its checksum")
    if length + _OVERHEAD != len(frame):
        raise BadFrameError(f"it claims {length:,} bytes where the index has {len(frame) - _OVERHEAD:,}")
    data = frame[_HEADER.size : -4]
    if verify and _masked_crc(data) != int.from_bytes(frame[-4:], "little"):
        raise DataChecksumError
    return data


def _frames(payloads: Spans) -> Buffer:
    if _native.records:
        out = np.empty(int(payloads.sizes.sum()) + _OVERHEAD * len(payloads.sizes), np.uint8)
        _native.records.frame_tfrecords(*payloads, out)
        return out.data
    parts: list[Buffer] = []
    for data in payloads.views():
        length = struct.pack("<Q", len(data))
        parts += [length, struct.pack("<I", _masked_crc(length)), data, struct.pack("<I", _masked_crc(data))]
    return memoryview(b"".join(parts))


class _TfRecordEncoder:
    def __init__(self, write: Callable[[Buffer], object], compression: str | None) -> None:
        self._compression = compression
        self._deflater = SeekableDeflater(write, compression) if compression else None
        self._write = self._deflater.write if self._deflater else write
        self._offsets, self._size = OffsetList(), 0

    def add(self, payloads: Spans) -> None:
        frames, offsets = _frames(payloads), offsets_of(payloads.sizes + _OVERHEAD)
        self._write(frames)
        self._offsets.extend(offsets[:-1] + self._size)
        self._offsets.checksums += _stored_checksums(frames, offsets[1:])
        self._size += int(offsets[-1])

    def finish(self) -> Layout:
        pieces = self._deflater.finish() if self._deflater else None
        return self._offsets.layout(self._size, self._compression, pieces)


encoder = _TfRecordEncoder
