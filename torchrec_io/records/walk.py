"""An intact TFRecord shard from its start, with no index. Its index falls out at the end."""

from __future__ import annotations

import numpy as np

from .._util.arrays import Array
from .._util.spans import Spans
from .._util.threads import REMOTE_THREADS, in_slices
from ..compression.feeds import InflatingFeed
from ..formats import tfrecord
from ..formats.container import BadFrameError, Layout, OffsetList
from ..formats.registry import outer_compression
from ..storage.files import ByteSource, content_sample, read, sampled_places

_FIRST_READ, _SMALLEST_READ, _REQUEST_BYTES = 4096, 64 << 10, 6 << 20


class _Download:
    """A ByteSource that splits long reads into parallel requests, and keeps what a content sample needs of them."""

    def __init__(self, source: ByteSource) -> None:
        self._source, self.size, self.name, self.remote = source, source.size, source.name, source.remote
        self._sampled: dict[range, bytes] = {}

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        stop = offset + len(out)
        if kept := self._sampled.get(range(offset, stop)):
            out[:] = kept
            return
        requests = min(len(out) // _REQUEST_BYTES + 1, REMOTE_THREADS) if self.remote else 1
        in_slices(lambda part: self._source.read_into(offset + part.start, out[part]), len(out), requests)
        for place in sampled_places(self.size):
            if offset <= place.start and place.stop <= stop:
                self._sampled[place] = bytes(out[place.start - offset : place.stop - offset])


class Walk:
    """Raises BadFrameError at anything unusual, which a scan can then tell the cause of."""

    def __init__(self, source: ByteSource, verify: bool, count: int | None) -> None:
        """`count` is the number of records that it should have."""
        self._source, self._verify, self._count = _Download(source), verify, count
        head = bytes(read(self._source, 0, _FIRST_READ))
        self.compression = None if tfrecord.sniff(head) else outer_compression(head)
        self._feed = InflatingFeed(self._source, self.compression) if self.compression else None
        self._found = OffsetList()
        self._start, self._lacking = 0, 0  # where `_data` starts in the stream; and of the frame that it ends in
        self._data, self._edges = np.frombuffer(b"" if self._feed else head, np.uint8), np.zeros(1, np.int64)
        self._is_read = False
        self._find_frames()

    @property
    def has_ended(self) -> bool:
        return self._is_read and not len(self._data)

    def take(self, count: int, most_bytes: int) -> tuple[Spans, Array]:
        """The next payloads and their offsets: at least one, unless it has ended."""
        while not self._is_read and len(self._edges) <= count and self._edges[-1] < most_bytes:
            self._read(min(self._bytes_of(count + 1 - len(self._edges)), most_bytes))
        if self._found.count == self._count:
            self._read(1)
        found, stated = self._found.count, self._count
        if stated is not None and (found > stated or (self._is_read and found < stated)):
            raise BadFrameError("it has another number of records")
        count = min(count, len(self._edges) - 1)
        spans, stop = tfrecord.payloads_between(self._data, self._edges[: count + 1]), int(self._edges[count])
        offsets, rest = spans.starts + self._start, self._data[stop:]
        self._data = rest.copy() if len(rest) < stop else rest
        self._start, self._edges = self._start + stop, self._edges[count:] - stop
        return spans, offsets

    def _bytes_of(self, count: int) -> int:
        """A little more than is likely, which saves a second request."""
        if self._count and not self._feed:
            return self._source.size * count // self._count * 17 // 16
        return int(self._start + self._edges[-1]) * count // max(self._found.count, 1) * 17 // 16

    def _read(self, size: int) -> None:
        end, size = self._start + len(self._data), max(size, self._lacking, _SMALLEST_READ)
        size = size if self._feed else min(size, self._source.size - end)
        data, filled = np.empty(len(self._data) + size, np.uint8), len(self._data)
        data[:filled] = self._data
        if self._feed:
            while filled < len(data) and len(view := self._feed.at(self._start + filled, 1)[: len(data) - filled]):
                data[filled : (filled := filled + len(view))] = view
            self._data, self._is_read = data[:filled], filled < len(data)
        else:
            self._source.read_into(end, data[filled:].data)
            self._data, self._is_read = data, end + size == self._source.size
        self._find_frames()
        if (self._feed and self._feed.fault) or (self._is_read and self._edges[-1] < len(self._data)):
            raise BadFrameError("it is cut short, or its compressed data is damaged")

    def _find_frames(self) -> None:
        known = int(self._edges[-1])
        edges, checksums, self._lacking = tfrecord.whole_frames(self._data[known:].data, self._verify)
        self._found.extend(edges[:-1] + known + self._start)
        self._found.checksums += checksums
        self._edges = np.concatenate([self._edges[:-1], edges + known])

    def layout(self) -> tuple[Layout, str]:
        """And the content sample, once it has ended."""
        pieces = self._feed.pieces() if self._feed else None
        return self._found.layout(self._start, self.compression, pieces), content_sample(self._source)
