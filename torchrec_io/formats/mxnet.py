"""MXNet RecordIO, which SageMaker uses too: a magic word, a length, the payload, padding. It has no checksum."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.limits import RECORD_BYTES
from .._util.spans import Spans
from .._util.wire import delimited_fields
from ..compression.deflate import fast_zlib
from ..compression.feeds import PlainFeed
from ..errors import LimitError
from ..storage.files import ByteSource, read
from .container import BadFrameError, Content, Framing, Layout, OffsetList, Scan, digest_of_bytes, walk
from .sniffing import IMAGE_HEADER, have_mxnet_headers, image_format, is_sagemaker_record

NAME = "mxnet"
FRAMING = Framing.MXNET
COMPRESSIONS: tuple[str, ...] = ()

_MAGIC = b"\x0a\x23\xd7\xce"
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_MAX_PART = (1 << 29) - 1
_BOOKKEEPING_FRAME = 8 + IMAGE_HEADER.size + 8
_SNIFFED_RECORDS = 8
_LONGEST_DIGESTED = 1 << 20  # of a remote record. The scan hops over longer ones.


def _part(data: Buffer, offset: int = 0) -> tuple[int, int, int] | None:
    """The flag, length and padded size of the part at `offset`."""
    if offset + 8 > len(data) or data[offset : offset + 4] != _MAGIC:
        return None
    flag, length = divmod(struct.unpack_from("<I", data, offset + 4)[0], _MAX_PART + 1)
    return flag, length, 8 + (length + 3) // 4 * 4


def _measure(data: memoryview, offset: int) -> int | None:
    part = _part(data, offset)
    return part[2] if part and part[0] == _WHOLE and part[1] <= RECORD_BYTES.value else None


def sniff(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def _record_end(feed: PlainFeed, offset: int) -> int | None:
    expected = (_WHOLE, _FIRST)
    while (part := _part(feed.at(offset, 8))) and part[0] in expected:
        offset += part[2]
        if part[0] in (_WHOLE, _LAST):
            return offset
        expected = (_MIDDLE, _LAST)
    return None


def _next_record(feed: PlainFeed, offset: int) -> int:
    while (offset := feed.find(_MAGIC, offset + 4, alignment=4)) < feed.end:
        if (part := _part(feed.at(offset, 8))) and part[0] in (_WHOLE, _FIRST):
            break
    return offset


def _lacks_only_its_magic(feed: PlainFeed, offset: int, header: bytes) -> bool:
    if not (part := _part(_MAGIC + header[4:])):
        return False
    stop = offset + part[2]
    # The look at `stop` comes first, since the search may have far to go.
    return feed.copy(stop, 4) in (_MAGIC, b"") and stop == _next_record(feed, offset)


def _note_damage(feed: PlainFeed, offset: int, found: OffsetList) -> int:
    """Returns where the next record starts."""
    header = bytes(feed.at(offset, 8)[:8])
    if header and _MAGIC.startswith(header[:4]):
        is_last = _next_record(feed, offset) == feed.end
        cause = "the file is cut short inside this record" if is_last else "its parts do not join"
    elif not found.count or _lacks_only_its_magic(feed, offset, header):
        cause = "it does not start with RecordIO's magic word"
    else:  # nothing starts here, so the length that led here is wrong
        missing, offset = offset - feed.end, found.pop()
        cut = missing > 0 and _next_record(feed, offset) == feed.end
        cause = f"the file is cut short: this record lacks {missing:,} bytes" if cut else "its length is wrong"
    found.add_damage(offset, cause)
    return _next_record(feed, offset)


def _add_to_crc(crc: int, feed: PlainFeed, start: int, stop: int) -> int:
    while start < stop and len(part := feed.at(start, 1)[: stop - start]):
        crc, start = fast_zlib.crc32(part, crc), start + len(part)
    return crc


def scan(source: ByteSource, compression: str | None, run: Scan) -> Layout:
    feed, found, offset = PlainFeed(source, run.advance), run.found, 0
    crc, has_hopped = 0, False  # records have no checksums, so the digest is of all the bytes
    while offset != feed.end:
        start, view = offset, feed.at(offset, 8)
        offsets, step = walk(FRAMING, view, _measure)
        has_hopped |= source.remote and step - len(view) > _LONGEST_DIGESTED
        if step:
            found.extend(offsets + offset)
            offset += step
        elif end := _record_end(feed, offset):
            if end <= feed.end:
                RECORD_BYTES.check(end - offset - 8, f"{source.name}, record {found.count} (byte {offset:,})")
            found.extend([offset])
            offset = end
        else:
            offset = _note_damage(feed, offset, found)
        crc = crc if has_hopped else _add_to_crc(crc, feed, start, offset)
    layout = adopt(source, found.finish(source.size))
    layout.damage, layout.digest = found.damage, "" if has_hopped else digest_of_bytes(crc)
    return layout


def _read_payload(source: ByteSource, offsets: Array, record: int) -> Buffer:
    start, stop = offsets[record : record + 2].tolist()
    try:
        return payload(memoryview(read(source, start, min(stop - start, RECORD_BYTES.value))), False, 0)
    except BadFrameError:
        return b""


def _content_of(data: Buffer) -> Content | None:
    if len(data) >= IMAGE_HEADER.size:
        image_start = IMAGE_HEADER.size + 4 * IMAGE_HEADER.unpack_from(data)[0]
        if image_format(data[image_start:]) or len(data) == image_start > IMAGE_HEADER.size:
            return Content.MXNET_IMAGE
    return Content.SAGEMAKER if is_sagemaker_record(data) else None


def _content_among(payloads: Iterable[Buffer]) -> Content:
    unknown = []
    for data in payloads:
        if content := _content_of(data):
            return content
        unknown.append(data)
    intact = [data for data in unknown if len(data)]  # a damaged record comes empty
    return Content.MXNET_IMAGE if have_mxnet_headers(intact) else Content.EXAMPLE


def adopt(source: ByteSource, offsets: Array) -> Layout:
    first_records = range(min(len(offsets) - 1, _SNIFFED_RECORDS))
    layout = Layout(offsets, content=_content_among(_read_payload(source, offsets, record) for record in first_records))
    if layout.content == Content.MXNET_IMAGE:
        layout.bookkeeping = _bookkeeping(source, offsets)
        layout.content = Content.INSIGHTFACE if layout.bookkeeping else layout.content
    return layout


def _bookkeeping(source: ByteSource, offsets: Array) -> list[tuple[int, int]]:
    """InsightFace's header and identity records: two labels, and no image."""
    sized = np.diff(offsets) == _BOOKKEEPING_FRAME
    ranges = []
    for start, stop in np.flatnonzero(np.diff(sized, prepend=False, append=False)).reshape(-1, 2).tolist():
        frames = read(source, int(offsets[start]), (stop - start) * _BOOKKEEPING_FRAME)
        if (np.frombuffer(frames, "<u4").reshape(stop - start, -1)[:, 2] == 2).all():
            ranges.append((start, stop))
    return ranges if not sized.all() else []


def payload(frame: memoryview, verify: bool, checksum: int) -> Buffer:
    parts, flags, offset = [], [], 0
    while offset < len(frame):
        if not (part := _part(frame, offset)):
            raise BadFrameError("it does not start with RecordIO's magic word")
        flags.append(part[0])
        parts.append(frame[offset + 8 : offset + 8 + part[1]])
        offset += part[2]
    if offset != len(frame) or flags not in ([_WHOLE], [_FIRST, *[_MIDDLE] * (len(flags) - 2), _LAST]):
        raise BadFrameError("its length disagrees with the index")
    if len(parts) == 1:
        return parts[0]
    # MXNet cuts a payload at each aligned magic word and drops the word. ml-io cuts anywhere and drops nothing.
    restored, joined = _MAGIC.join(parts), b"".join(parts)
    if any(len(part) % 4 for part in parts[:-1]) or (is_sagemaker_record(joined) and not delimited_fields(restored)):
        return joined
    return restored


class _MxnetEncoder:
    def __init__(self, write: Callable[[Buffer], object], compression: str | None) -> None:
        self._write = write
        self._offsets, self._size, self._crc = OffsetList(), 0, 0

    def add(self, payloads: Spans) -> None:
        out, offsets = bytearray(), []
        for data in payloads.strings():
            if len(data) > _MAX_PART:
                raise LimitError(f"MXNet RecordIO holds records of under 512 MiB; this one has {len(data):,} bytes.")
            offsets.append(self._size + len(out))
            start, at = 0, -1
            while (at := data.find(_MAGIC, at + 1)) >= 0:
                if at % 4 == 0:
                    out += _frame_part(_MIDDLE if start else _FIRST, data[start:at])
                    start = at + 4
            out += _frame_part(_LAST if start else _WHOLE, data[start:])
        self._write(out)
        self._offsets.extend(offsets)
        self._size, self._crc = self._size + len(out), fast_zlib.crc32(out, self._crc)

    def finish(self) -> Layout:
        return Layout(self._offsets.finish(self._size), digest=digest_of_bytes(self._crc))


def _frame_part(flag: int, data: bytes) -> bytes:
    return _MAGIC + struct.pack("<I", flag << 29 | len(data)) + data + bytes(-len(data) % 4)


encoder = _MxnetEncoder
