"""A stream of raw snappy blocks, as TensorFlow and Hadoop frame it.

Each block follows its stored length, a big-endian u32. Hadoop also puts a decoded length before each group of blocks.
Neither has a magic number or a checksum. Every block decodes alone, so each is a seek point.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from .._util.arrays import Buffer
from .._util.limits import INFLATED_BYTES
from .._util.wire import take_varint
from ..storage.files import ByteSource
from .feeds import Fault, PlainFeed
from .pieces import BadPieceError, Codec, Piece, Pieces

WORD = 4
EMPTY_GROUP = bytes(WORD)  # all that Hadoop writes for no data
_BLOCK_START = WORD + 5  # the stored length, and the varint of the decoded one
_BEST_RATIO = 22  # 64 bytes from a copy of three
_MOST_EMPTY_GROUPS = 16  # in a row. More are a stretch that was zeroed.
_SEARCHED_AT_ONCE, _SMALLEST_SOUGHT = 1 << 16, 16
_TRIAL_BYTES = 1 << 12  # what a trial counts as, at least
_CUT = "the file is cut short inside a snappy block"


def _lengths(start: Buffer) -> tuple[int, int] | None:
    """The stored and decoded lengths, if a block can start so."""
    stored, (decoded, _) = int.from_bytes(start[:WORD], "big"), take_varint(start, WORD, _BLOCK_START)
    is_possible = 0 < decoded <= stored * _BEST_RATIO and stored <= 32 + decoded + decoded // 6
    return (stored, decoded) if is_possible else None


def _decoded_start(block: bytes, size: int) -> bytes:
    """Up to `size` bytes of a block that may be cut or damaged further on, which no library decodes."""
    (length, at), out = take_varint(block, 0, _BLOCK_START - WORD), bytearray()
    while len(out) < min(size, length) and at < len(block):
        tag = block[at]
        kind, count = tag & 3, (tag >> 2) + 1
        width = (max(count - 60, 0), 1, 2, 4)[kind]
        number, at = int.from_bytes(block[at + 1 : at + 1 + width], "little"), at + 1 + width
        if not kind:
            count = number + 1 if width else count
            out += block[at : at + min(count, size)]
            at += count
            continue
        count, distance = ((tag >> 2 & 7) + 4, number | tag >> 5 << 8) if kind == 1 else (count, number)
        if not 0 < distance <= len(out):
            break
        out += (out[-distance:] * count)[:count]
    return bytes(out[: min(size, length)])


def possible_starts(head: bytes, size: int) -> Iterator[bytes]:
    """What a file's stream starts with, if it is framed as TensorFlow does it, and if as Hadoop does."""
    yield _decoded_start(head[WORD:], size)
    at = next((at for at in range(0, WORD * _MOST_EMPTY_GROUPS, WORD) if head[at : at + WORD] != EMPTY_GROUP), 0)
    yield _decoded_start(head[at + 2 * WORD :], size)


def first_block(source: ByteSource) -> bytes | None:
    """Decoded; or the second, if only the first one's length is intact."""
    stored = PlainFeed(source)
    for first in (0, WORD):
        after = first + WORD + int.from_bytes(stored.copy(first, WORD), "big")
        for offset in (first, after, after + WORD):
            lengths = _lengths(stored.copy(offset, _BLOCK_START))
            if lengths and lengths[0] >= _SMALLEST_SOUGHT and lengths[1] <= min(INFLATED_BYTES.value, 16 << 20):
                with contextlib.suppress(BadPieceError):
                    return _decode(stored, offset, *lengths)
    return None


def _decode(stored: PlainFeed, offset: int, size: int, decoded: int) -> bytes:
    import cramjam

    if offset + WORD + size > stored.end:
        raise BadPieceError(_CUT)
    try:
        return bytes(cramjam.snappy.decompress_raw(stored.copy(offset + WORD, size)))
    except cramjam.DecompressionError as error:
        raise BadPieceError(f"the snappy data is damaged ({error})") from None


class SnappyFeed:
    """Decodes block after block, and notes each as a piece. Offsets must not go back.

    The stream stops at damage, and `fault` says why. `resume` goes on from the next intact block.
    """

    def __init__(self, source: ByteSource, advance: Callable[[int], None]) -> None:
        self._name, self._stored, self._stored_offset = source.name, PlainFeed(source, advance), 0
        self._buffer = b""
        self._start = self.end = 0
        self._pieces = bytearray()
        self._has_groups = not _lengths(self._stored.copy(0, _BLOCK_START))
        self._owed: int | None = 0  # by the current group. Not known after damage.
        self._empty_groups = 0
        self._trial_bytes = 8 * source.size + (1 << 20)  # so that searching takes no more than linear time
        self.fault: Fault | None = None
        self.bad_groups: list[int] = []  # where in the stream a group's length proved wrong, with no loss

    def pieces(self) -> Pieces:
        table = np.frombuffer(self._pieces, np.int64).reshape(-1, len(Piece._fields))
        return Pieces(table, np.zeros(0, np.uint8))

    def at(self, offset: int, size: int) -> memoryview:
        while offset + size > self.end and not self.fault and (self._stored_offset < self._stored.end or self._owed):
            try:
                self._step(offset)
            except BadPieceError as error:
                self.fault = Fault(str(error))
        return memoryview(self._buffer)[offset - self._start :]

    def _step(self, wanted: int) -> None:
        start = self._stored.copy(self._stored_offset, _BLOCK_START)
        if lengths := _lengths(start):
            return self._take_block(*lengths, wanted)
        if len(start) < _BLOCK_START and (any(start) or len(start) % WORD or self._owed):
            raise BadPieceError(_CUT)
        stated = int.from_bytes(start[:WORD], "big")
        self._empty_groups = 0 if stated else self._empty_groups + 1
        following = self._stored.copy(self._stored_offset + WORD, _BLOCK_START)
        is_group = _lengths(following) if stated else self._empty_groups <= _MOST_EMPTY_GROUPS and not self._owed
        if not (self._has_groups and is_group):
            raise BadPieceError("the snappy data is damaged (a block's length is wrong)")
        if self._owed:
            self.bad_groups.append(self.end)
        self._owed = stated
        self._stored_offset += WORD

    def _take_block(self, size: int, decoded: int, wanted: int) -> None:
        offset = self._stored_offset
        if offset + WORD + size <= self._stored.end:
            INFLATED_BYTES.check(decoded, f"{self._name}, the snappy block at byte {offset:,},")
        block = _decode(self._stored, offset, size, decoded)
        kept = self._buffer[min(wanted, self.end) - self._start :]
        self._buffer, self._start = kept + block, self.end - len(kept)
        self._stored_offset = offset + WORD + size
        piece = Piece(self.end, self.end + decoded, offset + WORD, self._stored_offset, Codec.SNAPPY)
        self._pieces += np.array(piece, np.int64).tobytes()
        if self._has_groups and self._owed is not None:
            if decoded > self._owed:
                self.bad_groups.append(self.end)
            self._owed = self._owed - decoded if decoded <= self._owed else None
        self.end += decoded

    def resume(self) -> bool:
        for offset in self._candidates(self._stored_offset + 1):
            if not (lengths := _lengths(self._stored.copy(offset, _BLOCK_START))):
                continue
            self._trial_bytes -= max(lengths[0], _TRIAL_BYTES)
            if self._trial_bytes < 0:
                break
            if lengths[1] <= INFLATED_BYTES.value and self._is_block(offset, *lengths):
                # Damage to the first length makes a stream without groups look like one with them, and the reverse.
                self._has_groups |= not self._pieces
                self._stored_offset, self._owed, self.fault = offset, None, None
                return True
        return False

    def _is_block(self, offset: int, size: int, decoded: int) -> bool:
        """What follows is looked at first, since that costs little."""
        after = self._stored.copy(offset + WORD + size, WORD + _BLOCK_START)
        if not (len(after) <= WORD or _lengths(after) or _lengths(after[WORD:]) or after[:WORD] == EMPTY_GROUP):
            self._trial_bytes += max(size - _TRIAL_BYTES, 0)
            return False
        with contextlib.suppress(BadPieceError):
            return bool(_decode(self._stored, offset, size, decoded))
        return False

    def _candidates(self, first: int) -> Iterator[int]:
        """Places of a length that fits the file, and of a block that starts with a literal, as all do."""
        for start in range(first, self._stored.end, _SEARCHED_AT_ONCE):
            stretch = self._stored.copy(start, _SEARCHED_AT_ONCE + _BLOCK_START).ljust(_BLOCK_START + 1, b"\0")
            sizes = np.ndarray(min(len(stretch) - _BLOCK_START, _SEARCHED_AT_ONCE), ">u4", stretch, strides=(1,))
            room = min(self._stored.end - start, 16 << 20)
            for at in np.flatnonzero((sizes >= _SMALLEST_SOUGHT) & (sizes <= room)).tolist():
                first_tag = take_varint(stretch, at + WORD, at + _BLOCK_START)[1] or at + WORD
                if not stretch[first_tag] & 3 and at + WORD + int(sizes[at]) <= self._stored.end - start:
                    yield start + at
