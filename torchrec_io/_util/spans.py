"""Many byte strings in one buffer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .. import _native
from .arrays import Array, Buffer, offsets_of


def crc32c(data: Buffer) -> int:
    if _native.records:
        return int(Spans(data, np.zeros(1, np.int64), np.array([len(data)], np.int64)).checksums()[0])
    import crc32c as library  # slow to import

    return library.crc32c(data)


class Spans(NamedTuple):
    data: Buffer
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, strings: Sequence[Buffer]) -> Spans:
        sizes = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls(b"".join(strings), offsets_of(sizes)[:-1], sizes)

    def view(self, row: int) -> memoryview:
        start = int(self.starts[row])
        return memoryview(self.data)[start : start + int(self.sizes[row])]

    def views(self) -> Iterator[memoryview]:
        data = memoryview(self.data)
        pairs = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return (data[start : start + size] for start, size in pairs)

    def strings(self) -> list[bytes]:
        return list(map(bytes, self.views()))

    def take(self, rows: Array | slice) -> Spans:
        return Spans(self.data, self.starts[rows], self.sizes[rows])

    def joined(self, out: Array | None = None) -> Array:
        """A copy of the strings, end to end."""
        if out is None:
            out = np.empty(int(self.sizes.sum()), np.uint8)
        if _native.records:
            _native.records.gather(*self, out)
        else:
            out[:] = np.frombuffer(b"".join(self.views()), np.uint8)
        return out

    def checksums(self) -> Array:
        if not _native.records:
            return np.fromiter(map(crc32c, self.views()), np.uint32, len(self.starts))
        out = np.empty(len(self.starts), np.uint32)
        _native.records.checksums(*self, out)
        return out
