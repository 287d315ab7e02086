"""Writing gzip and zlib streams that can be read from the middle."""

from __future__ import annotations

import functools
import struct
import zlib
from collections.abc import Callable

from .._util.arrays import Buffer
from .._util.threads import OrderedWork
from .deflate import fast_zlib, thorough_zlib
from .feeds import SEEK_POINT_SPACING
from .pieces import Codec, Piece, Pieces

_HEADERS = {"gzip": b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "zlib": b"\x78\x9c"}


def _deflated(data: Buffer, flush: int) -> tuple[int, bytes]:
    """And the size that it had."""
    deflater = thorough_zlib.compressobj(6, zlib.DEFLATED, -15)
    return len(data), deflater.compress(data) + deflater.flush(flush)


class SeekableDeflater:
    """One ordinary stream that forgets its history at each seek point.

    So the index needs no histories, and the pieces between seek points can be compressed side by side.
    """

    def __init__(self, write: Callable[[Buffer], object], compression: str) -> None:
        self._write, self._is_gzip = write, compression == "gzip"
        self._update_checksum = fast_zlib.crc32 if self._is_gzip else fast_zlib.adler32
        self._checksum = self._update_checksum(b"")
        self._unfinished = bytearray()
        self._pieces: list[Piece] = []
        self._work = OrderedWork(self._write_piece)
        self._size, self._stored_size = 0, len(_HEADERS[compression])
        write(_HEADERS[compression])

    def _write_piece(self, deflated: tuple[int, bytes]) -> None:
        size, stored = deflated
        self._write(stored)
        stop, stored_stop = self._size + size, self._stored_size + len(stored)
        if size:
            self._pieces.append(Piece(self._size, stop, self._stored_size, stored_stop, Codec.DEFLATE))
        self._size, self._stored_size = stop, stored_stop

    def write(self, data: memoryview) -> None:
        self._checksum = self._update_checksum(data, self._checksum)
        while len(data):
            room = SEEK_POINT_SPACING - len(self._unfinished)
            self._unfinished += data[:room]
            data = data[room:]
            if len(self._unfinished) == SEEK_POINT_SPACING:
                piece, self._unfinished = self._unfinished, bytearray()
                self._work.submit(functools.partial(_deflated, piece, zlib.Z_FULL_FLUSH))

    def finish(self) -> Pieces:
        last = _deflated(self._unfinished, zlib.Z_FINISH)
        self._work.finish()
        self._write_piece(last)
        if self._is_gzip:
            self._write(struct.pack("<II", self._checksum, self._size & 0xFFFFFFFF))
        else:
            self._write(struct.pack(">I", self._checksum))
        return Pieces.of(self._pieces)
