"""Record numbers to checked payloads, in few large reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of, slices_between, sorted_with_places, split_by_size
from .._util.limits import RECORD_BYTES
from .._util.recycling import empty_array, returnable
from .._util.spans import Spans
from ..compression.pieces import BadPieceError
from ..errors import CorruptRecordError
from ..formats.container import BadFrameError, Framing
from ..formats.registry import CONTAINERS
from .chunk_reads import ChunkReads
from .payloads import Payloads, joined, read_all
from .selection import Selection
from .shard_set import LONGEST_READ, WIDEST_GAP, Places, ShardSet

NOWHERE = -1  # in place of an offset: the bytes are not in the file as they stand, so their whole record must be read
_HEADER_BYTES = {Framing.TFRECORD: 12, Framing.MXNET: 8, Framing.CHUNKED: 4}
_FRAME_SLACK = 32
_BYTE = np.dtype(np.uint8)


class Reads:
    """Plans the reads for some records. Each of `runs` must then go through `read`, on any thread, in any order.

    A shuffle window is read in stored order even from plain files.
    """

    def __init__(self, shards: ShardSet, numbers: Array, *, is_window: bool = False) -> None:
        self._shards, self._asked, located = shards, numbers, shards.located
        self._rows: Array | None = None  # where each record is, if they were sorted
        if (is_window or not located.all_direct) and len(numbers) > 1:
            numbers, self._rows = sorted_with_places(numbers)
        self._numbers, self._places = numbers, shards.locate(numbers)
        sizes = self._places.sizes
        self._starts = offsets_of(sizes)
        if self._starts[-1] > RECORD_BYTES.value:
            largest = int(sizes.argmax())
            RECORD_BYTES.check(int(sizes[largest]) - _FRAME_SLACK, shards.describe(int(numbers[largest])))
        self._data = returnable(int(self._starts[-1])) if is_window else empty_array((int(self._starts[-1]),), _BYTE)
        self._spans = Spans(self._data, np.empty_like(sizes), np.empty_like(sizes))
        self._damage: dict[int, str] = {}
        self.runs = self._plan_runs() if self._rows is not None else [slice(0, len(numbers))] * bool(len(numbers))

    def _plan_runs(self) -> list[slice]:
        shards, offsets, sizes, _ = self._places
        breaks = np.ones(len(shards), bool)
        breaks[1:] = (shards[1:] != shards[:-1]) | (offsets[1:] - offsets[:-1] - sizes[:-1] > WIDEST_GAP)
        run_offsets = offsets[np.maximum.accumulate(np.where(breaks, np.arange(len(breaks)), 0))]
        parts = (offsets - run_offsets) // LONGEST_READ
        breaks[1:] |= parts[1:] != parts[:-1]
        return slices_between([*np.flatnonzero(breaks).tolist(), len(breaks)])

    def payloads(self, rows: slice | Array = slice(None)) -> Payloads:
        where = rows if self._rows is None else self._rows[rows]
        numbers, located = self._asked[rows], self._shards.located
        if located.one_content:
            contents = np.full(len(numbers), located.contents[0])
        else:
            contents = located.contents[self._places.shards[where]]
        payloads = Payloads(self._spans.take(where), numbers, contents, self._damage)
        return payloads.take(slice(None)) if self._damage else payloads

    def read(self, run: slice) -> None:
        places = Places(*(column[run] for column in self._places))
        frames = Spans(self._data, self._starts[run], places.sizes)
        first_shard = int(places.shards[0])
        if self._shards.located.all_direct or self._shards.located.direct[first_shard]:
            self._shards.read_plain(self._numbers[run], places.shards, places.offsets, frames)
        elif not self._read_range(run, places):
            return
        declined: range | list[int] = range(run.start, run.stop)
        if _native.records and self._shards.located.c_can_unframe:
            framings = self._shards.located.framings[places.shards]
            starts, sizes = self._spans.starts[run], self._spans.sizes[run]
            checks = framings, places.checksums, self._shards.verify
            any_declined = _native.records.unframe(*frames, *checks, starts, sizes)
            declined = (np.flatnonzero(sizes < 0) + run.start).tolist() if any_declined else []
        for row in declined:
            try:
                self._unframe(row)
            except BadFrameError:
                self._read_again(row)
        if len(known_lost := self._shards.located.known_lost):
            for row in np.flatnonzero(np.isin(self._numbers[run], known_lost)).tolist():
                self._read_again(run.start + row)

    def _frame(self, row: int) -> memoryview:
        return self._data[self._starts[row] : self._starts[row + 1]].data

    def _read_stream(self, row: int, out: memoryview, *, fresh: bool = False) -> None:
        shard, offset = int(self._places.shards[row]), int(self._places.offsets[row])
        self._shards.read_into(int(self._numbers[row]), shard, offset, out, fresh=fresh)

    def _read_range(self, run: slice, places: Places) -> bool:
        """False if it met damage, and has then finished the run by itself."""
        out = self._data[self._starts[run.start] : self._starts[run.stop]]
        starts = places.offsets - places.offsets[0]
        try:
            if np.array_equal(starts, self._starts[run] - self._starts[run.start]):
                self._read_stream(run.start, out.data)
            else:
                whole = np.empty(starts[-1] + places.sizes[-1], np.uint8)
                self._read_stream(run.start, whole.data)
                Spans(whole, starts, places.sizes).joined(out)
            return True
        except BadPieceError:
            middle = (run.start + run.stop) // 2
            if middle == run.start:
                self._read_again(run.start)
                return False
            damaged = len(self._damage)
            self.read(slice(run.start, middle))
            self.read(slice(middle, run.stop))
            if len(self._damage) == damaged:
                self._shards.warn_of_bad_read(int(self._numbers[run.start]))
            return False

    def _unframe(self, row: int) -> None:
        container = CONTAINERS[self._shards.located.facts[self._places.shards[row]].format]
        checksum = int(self._places.checksums[row]) if len(self._places.checksums) else 0
        frame = self._frame(row)
        payload = container.payload(frame, self._shards.verify, checksum)
        frame[: len(payload)] = payload
        self._spans.starts[row], self._spans.sizes[row] = self._starts[row], len(payload)

    def _read_again(self, row: int) -> None:
        number = int(self._numbers[row])
        problem = self._shards.known_damage(number)
        if problem is None:
            try:
                self._read_stream(row, self._frame(row), fresh=True)
                self._unframe(row)
                return self._shards.warn_of_bad_read(number)
            except (BadFrameError, BadPieceError) as error:
                problem = f"{self._shards.describe(number)}: {error}"
        self._spans.starts[row] = self._spans.sizes[row] = 0
        self._damage[number] = problem


class MixedReads:
    """For records of which some are in chunks and some in frames."""

    def __init__(self, shards: ShardSet, numbers: Array, *, is_window: bool) -> None:
        self._in_chunks = shards.located.in_chunks[shards.locate(numbers).shards]
        self._framed = Reads(shards, numbers[~self._in_chunks], is_window=is_window)
        self._chunked = ChunkReads(shards, numbers[self._in_chunks], is_window=is_window)
        self._own_rows = np.where(self._in_chunks, np.cumsum(self._in_chunks), np.cumsum(~self._in_chunks)) - 1
        self.runs = [functools.partial(own.read, run) for own in (self._framed, self._chunked) for run in own.runs]

    def read(self, run: Callable[[], None]) -> None:
        run()

    def payloads(self, rows: slice | Array = slice(None)) -> Payloads:
        in_chunks, own_rows = self._in_chunks[rows], self._own_rows[rows]
        both = joined([self._framed.payloads(own_rows[~in_chunks]), self._chunked.payloads(own_rows[in_chunks])])
        return both.take(np.argsort(np.argsort(in_chunks, kind="stable")))


def plan_reads(shards: ShardSet, numbers: Array, *, is_window: bool = False) -> Reads | ChunkReads | MixedReads:
    if shards.located_for(numbers).all_in_chunks:
        return ChunkReads(shards, numbers, is_window=is_window)
    if shards.located.any_in_chunks:
        return MixedReads(shards, numbers, is_window=is_window)
    return Reads(shards, numbers, is_window=is_window)


def read_payloads(shards: ShardSet, numbers: Array) -> Payloads:
    return read_all(plan_reads(shards, numbers), shards.remote)


def read_intact(shards: ShardSet, number: int) -> Payloads:
    payloads = read_payloads(shards, np.array([number]))
    if payloads.damage:
        raise CorruptRecordError(payloads.damage[number])
    return payloads


def payload_offsets(shards: ShardSet, payloads: Payloads) -> Array:
    """In their shards, once decompressed. 0 for one in a chunk."""
    places, sizes = shards.locate(payloads.numbers), payloads.spans.sizes
    framings = shards.located.framings[places.shards]
    headers = np.array([_HEADER_BYTES.get(framing, 0) for framing in Framing])[framings]
    is_in_parts = (framings == Framing.MXNET) & (places.sizes != headers + sizes + -sizes % 4)
    offsets = np.where(is_in_parts | (framings == Framing.OTHER), NOWHERE, places.offsets + headers)
    return np.where(shards.located.in_chunks[places.shards], 0, offsets)


def in_parts(shards: ShardSet, numbers: range | Array, *, part_bytes: int = LONGEST_READ) -> Iterator[Array]:
    """`numbers` in parts of a size that suits `read_payloads`."""
    for group in Selection(numbers).in_parts(1 << 16):
        yield from (group[part] for part in split_by_size(shards.locate(group).sizes, part_bytes))
