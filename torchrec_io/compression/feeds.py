"""A shard's stream, front to back, for scanning."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..storage.files import ByteSource, read
from .deflate import fast_zlib
from .pieces import Codec, Piece, Pieces
from .zstream import ZStream

# The most that a random read inflates in vain. A seek point costs up to 32 KiB of index.
SEEK_POINT_SPACING = 512 << 10
GZIP_MAGIC = b"\x1f\x8b\x08"
_LOCAL_READ, _REMOTE_READ, _SMALL_READ = 2 << 20, 16 << 20, 4096
_LOCAL_HOP, _REMOTE_HOP, _FIRST_REMOTE_READ = 64 << 10, 1 << 20, 128 << 10


class Fault(NamedTuple):
    """Why a compressed stream stops."""

    cause: str
    hides_data: bool = True
    is_checksum: bool = False


class Feed(Protocol):
    @property
    def end(self) -> int:
        """Where the stream stops. Known once `at` has come up short."""

    def at(self, offset: int, size: int) -> memoryview:
        """At least `size` bytes, unless the stream stops first. Valid until the next call."""


class PlainFeed:
    def __init__(self, source: ByteSource, advance: Callable[[int], None] = lambda _: None) -> None:
        self._source, self._advance = source, advance
        self.end = source.size
        self._buffer = np.empty(min(_REMOTE_READ if source.remote else _LOCAL_READ, source.size), np.uint8).data
        self._start = self._stop = self._reported = 0

    def at(self, offset: int, size: int) -> memoryview:
        if offset >= self.end:
            return self._buffer[:0]
        if offset < self._start or min(offset + size, self.end) > self._stop:
            count = min(max(self._next_read(offset - self._stop), size), len(self._buffer), self.end - offset)
            self._source.read_into(offset, self._buffer[:count])
            self._start, self._stop = offset, offset + count
            self._advance(max(self._stop - self._reported, 0))
            self._reported = max(self._stop, self._reported)
        return self._buffer[offset - self._start : self._stop - self._start]

    def _next_read(self, skipped: int) -> int:
        """After a large record, expect another: hop from header to header and read nothing between."""
        if not self._source.remote:
            return _SMALL_READ if skipped > _LOCAL_HOP else len(self._buffer)
        # A request takes as long as megabytes do, so only larger records are hopped over. Reads grow until one shows.
        return _SMALL_READ if skipped > _REMOTE_HOP else max(_FIRST_REMOTE_READ, 16 * (self._stop - self._start))

    def copy(self, offset: int, size: int) -> bytearray:
        """Up to `size` bytes: fewer only where the file ends."""
        data = bytearray(self.at(offset, 1)[:size])
        data += read(self._source, offset + len(data), size - len(data))
        return data

    def find(self, word: bytes, offset: int, alignment: int = 1) -> int:
        """The next place of `word`, or the end."""
        while len(view := self.at(offset, 64)[:_SMALL_READ]) >= len(word):
            found = bytes(view).find(word)
            if found >= 0 and (offset + found) % alignment == 0:
                return offset + found
            offset += found + 1 if found >= 0 else len(view) - len(word) + 1
        return self.end


class InflatingFeed:
    """Inflates gzip members or zlib streams, and notes seek points on the way. Offsets must not go back.

    The stream stops at damage, and `fault` says why. `resume` goes on from the next gzip member.
    """

    def __init__(self, source: ByteSource, compression: str, advance: Callable[[int], None] = lambda _: None) -> None:
        self._source, self._compression = source, compression
        self._stored = PlainFeed(source, advance)
        self._stored_offset = self._member_offset = 0
        self._member: ZStream | None = None
        self._buffer = np.empty(SEEK_POINT_SPACING, np.uint8)
        self._start = self.end = 0
        self._pieces: list[Piece] = []
        self._open_piece: Piece | None = None
        self._histories = bytearray()
        self.fault: Fault | None = None
        self.failed_checksum = False

    def pieces(self) -> Pieces:
        return Pieces.of(self._pieces, self._histories)

    def at(self, offset: int, size: int) -> memoryview:
        while offset + size > self.end and not self.fault and (self._member or self._start_member()):
            kept = self._buffer[min(offset, self.end) - self._start : self.end - self._start]
            self._buffer[: len(kept)] = kept
            self._start = self.end - len(kept)
            self._inflate_some()
        return self._buffer[offset - self._start : self.end - self._start].data

    def resume(self) -> bool:
        if self._compression != "gzip":
            return False
        # The inflater may have run on into the next member before it noticed.
        candidate = self._member_offset
        while (candidate := self._stored.find(GZIP_MAGIC, candidate + 1)) < self._source.size:
            trial = np.frombuffer(read(self._source, candidate, 1 << 16), np.uint8)
            step = ZStream("gzip").step(trial, np.empty(1 << 16, np.uint8), stop_at_block=False)
            if step.produced and not step.error:
                self._stored_offset, self.fault = candidate, None
                return True
        return False

    def _start_member(self) -> bool:
        while len(view := self._stored.at(self._stored_offset, 1)) and not view[0]:  # tools pad with zeros
            padding = bytes(view[:_SMALL_READ])
            self._stored_offset += len(padding) - len(padding.lstrip(b"\0"))
        if len(view):
            self._member, self._member_offset = ZStream(self._compression), self._stored_offset
        return self._member is not None

    def _inflate_some(self) -> None:
        assert self._member
        piece = self._open_piece
        point_is_due = piece is None or self.end - piece.start >= SEEK_POINT_SPACING
        out = self._buffer[self.end - self._start :]
        if piece and not point_is_due:
            out = out[: piece.start + SEEK_POINT_SPACING - self.end]
        stored = np.frombuffer(self._stored.at(self._stored_offset, 1), np.uint8)
        step = self._member.step(stored, out, stop_at_block=point_is_due)
        self._stored_offset += step.consumed
        self.end += step.produced
        # zlib has one error code for all damage, so only its fixed messages tell a checksum from the rest.
        if step.error in ("incorrect data check", "incorrect length check"):
            self.failed_checksum = True
            # A gzip trailer's length follows its checksum. If neither ends the member, damage made it end early.
            unread = 4 * (self._compression == "gzip" and step.error == "incorrect data check")
            after = bytes(self._stored.copy(self._stored_offset + unread, 8))
            ended_early = any(after) and not after.startswith(GZIP_MAGIC)
            self._stop_member(Fault(f"the {self._compression} stream fails its checksum", ended_early, True))
        elif step.error:
            self._stop_member(Fault(f"the {self._compression} data is damaged ({step.error})"))
        elif step.ended:
            self._stop_member(None)
        elif not len(stored) and not step.produced:
            self._stop_member(Fault(f"the file is cut short: its {self._compression} stream has no end"))
        elif step.unused_bits is not None:
            self._close_piece()
            history_start = len(self._histories)
            if piece:
                self._histories += fast_zlib.compress(self._member.history(), 1)
            first_byte, used_bits = divmod(8 * self._stored_offset - step.unused_bits, 8)
            history = history_start, len(self._histories)
            self._open_piece = Piece(self.end, 0, first_byte, 0, Codec.DEFLATE, used_bits, *history)

    def _close_piece(self) -> None:
        if self._open_piece and self.end > self._open_piece.start:
            self._pieces.append(self._open_piece._replace(stop=self.end, stored_stop=self._stored_offset))
        self._open_piece = None

    def _stop_member(self, fault: Fault | None) -> None:
        self._close_piece()
        self._member, self.fault = None, fault
