"""Record numbers to checked payloads, where records lie in ArrayRecord chunks, which are read and decoded whole."""

from __future__ import annotations

import numpy as np

from .._util.arrays import Array, offsets_of, slices_between
from .._util.limits import INFLATED_BYTES, RECORD_BYTES
from .._util.recycling import empty_array, returnable
from .._util.spans import Spans
from ..formats.array_record import check_limits, transposed_error
from ..formats.container import Content
from ..formats.riegeli import Chunks, TransposedError, Unpacked, unpack
from .payloads import Payloads, gathered
from .shard_set import LONGEST_READ, WIDEST_GAP, ChunkPlaces, ShardSet

_LOCAL_RUN_BYTES = 4 << 20  # stored and decoded
_LARGEST_RECYCLED = 16 << 20  # by `empty_array`
_BYTE = np.dtype(np.uint8)


def _read_frames(shards: ShardSet, places: ChunkPlaces, *, fresh: bool = False) -> Spans:
    """Of local files, or else neighbours in one file."""
    files, offsets, sizes = places.shards, places.offsets, places.sizes
    is_local = shards.located.direct[files[0]]
    starts = offsets_of(sizes)[:-1] if is_local else offsets - offsets[0]
    frames = Spans(empty_array((int(starts[-1] + sizes[-1]),), _BYTE), starts, sizes)
    if is_local:
        shards.read_plain(places.numbers, files, offsets, frames)
    else:
        shards.read_into(int(places.numbers[0]), int(files[0]), int(offsets[0]), frames.data.data, fresh=fresh)
    return frames


def _chunks(places: ChunkPlaces) -> Chunks:
    return Chunks(places.offsets, places.counts, places.decoded)


def _check_limits(shards: ShardSet, places: ChunkPlaces) -> None:
    for row in np.flatnonzero(places.decoded > min(RECORD_BYTES.value, INFLATED_BYTES.value)).tolist():
        check_limits(_chunks(places), row, shards.describe(int(places.numbers[row])))


def _unpack_with_care(shards: ShardSet, places: ChunkPlaces, out: Array) -> Unpacked:
    """Reads a second time where it finds damage: one bad read must not be taken for that."""
    try:
        first = unpack(_read_frames(shards, places), _chunks(places), out, verify=shards.verify)
        if not first.problems:
            return first
        frames = _read_frames(shards, places, fresh=True)
        second = unpack(frames, _chunks(places), out, verify=shards.verify, natively=False)
    except TransposedError:
        names = dict.fromkeys(shards.files[shard].name for shard in places.shards.tolist())
        raise transposed_error(" or ".join(names)) from None
    for row in first.problems.keys() - second.problems.keys():
        shards.warn_of_bad_read(int(places.numbers[row]))
    return second


def _unpack_aside(shards: ShardSet, places: ChunkPlaces) -> Unpacked:
    """For chunks of which a part is wanted. A lone one is kept, since the next read is likely to want more of it."""
    key = (int(places.shards[0]), int(places.offsets[0])) if len(places.shards) == 1 else None
    for kept_key, kept in list(shards.kept_chunks):
        if key == kept_key:
            return kept
    unpacked = _unpack_with_care(shards, places, np.empty(places.decoded.sum(), np.uint8))
    if key and not unpacked.problems:
        shards.kept_chunks.append((key, unpacked))
    return unpacked


def _first_of_each_chunk(places: ChunkPlaces) -> Array:
    """Of records in stored order."""
    is_first = np.ones(len(places.shards), bool)
    is_first[1:] = (places.offsets[1:] != places.offsets[:-1]) | (places.shards[1:] != places.shards[:-1])
    return np.flatnonzero(is_first)


def _plan_runs(shards: ShardSet, chunks: ChunkPlaces) -> list[slice]:
    costs, most = chunks.sizes + chunks.decoded, _LOCAL_RUN_BYTES
    breaks = np.zeros(len(costs), bool)
    if shards.remote:
        is_remote, most = ~shards.located.direct[chunks.shards], LONGEST_READ
        gaps = np.diff(chunks.offsets) - chunks.sizes[:-1]
        is_apart = (chunks.shards[1:] != chunks.shards[:-1]) | (gaps > WIDEST_GAP)
        breaks[1:] = is_apart & (is_remote[1:] | is_remote[:-1])
        costs = np.maximum(chunks.sizes, chunks.decoded)
        costs[:-1] += gaps * (is_remote[1:] & ~is_apart)
    parts = offsets_of(costs)[:-1] // most
    breaks[1:] |= (parts[1:] != parts[:-1]) | (costs[1:] > most)
    breaks[:1] = True
    return slices_between([*np.flatnonzero(breaks).tolist(), len(breaks)])


class ChunkReads:
    """Each of `runs` must go through `read`, on any thread, in any order.

    A run of chunks that are wanted whole is decoded into one shared buffer. Of other runs only a copy of the wanted
    records is kept, whose size is not known beforehand.
    """

    def __init__(self, shards: ShardSet, numbers: Array, *, is_window: bool = False) -> None:
        self._shards, self._asked = shards, numbers
        distinct, self._rows = np.unique(numbers, return_inverse=True)
        self._places = places = shards.locate_chunks(distinct)
        firsts = _first_of_each_chunk(places)
        self._chunks = places if len(firsts) == len(distinct) else places.take(firsts)
        self._edges = np.append(firsts, len(distinct))  # of each chunk's wanted records
        _check_limits(shards, self._chunks)
        self.runs = _plan_runs(shards, self._chunks)
        self._rooms: dict[int, slice] = {}  # by the start of a run
        total = 0
        for run in self.runs:
            if self._chunks.counts[run].sum() == self._edges[run.stop] - self._edges[run.start]:
                self._rooms[run.start] = slice(total, total := total + int(self._chunks.decoded[run].sum()))
        self._data = returnable(total) if is_window or total > _LARGEST_RECYCLED else empty_array((total,), _BYTE)
        self._buffers = {-1: self._data}
        self._homes = np.full(len(distinct), -1)  # each record's key in `_buffers`
        self._starts, self._sizes = np.empty((2, len(distinct)), np.int64)
        self._damage: dict[int, str] = {}

    def read(self, run: slice) -> None:
        chunks, edges = self._chunks.take(run), self._edges[run.start : run.stop + 1]
        own, room = slice(edges[0], edges[-1]), self._rooms.get(run.start)
        if room is None:
            records, problems = _unpack_aside(self._shards, chunks)
        else:
            records, problems = _unpack_with_care(self._shards, chunks, self._data[room])
        if len(records.sizes) > len(chunks.counts):
            firsts = offsets_of(chunks.counts)[:-1].repeat(np.diff(edges))
            wanted = firsts + self._places.rows[own]
            records = records.take(wanted)
            self._check_record_limit(own, records.sizes)
        self._sizes[own] = records.sizes
        if room is None:
            self._buffers[run.start], self._homes[own] = records.joined(), run.start
            self._starts[own] = offsets_of(records.sizes)[:-1]
        else:
            self._starts[own] = records.starts + room.start
        for chunk, cause in problems.items():
            lost = slice(edges[chunk], edges[chunk + 1])
            self._starts[lost] = self._sizes[lost] = 0
            for number in self._places.numbers[lost].tolist():
                self._damage[number] = self._shards.known_damage(number) or f"{self._shards.describe(number)}: {cause}"

    def _check_record_limit(self, own: slice, sizes: Array) -> None:
        if sizes.max() > RECORD_BYTES.value:
            RECORD_BYTES.check(int(sizes.max()), self._shards.describe(int(self._places.numbers[own][sizes.argmax()])))

    def payloads(self, rows: slice | Array = slice(None)) -> Payloads:
        where, numbers = self._rows[rows], self._asked[rows]
        spans = Spans(self._data, self._starts[where], self._sizes[where])
        if len(self._buffers) > 1:
            spans = gathered(spans, self._homes[where], self._buffers)
        payloads = Payloads(spans, numbers, np.full(len(numbers), Content.EXAMPLE, np.uint8), self._damage)
        return payloads.take(slice(None)) if self._damage else payloads
