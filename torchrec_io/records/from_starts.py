"""Records of shards that have no index here yet. Each is read from its start, and indexed by that reading."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from .._util.arrays import Array, groups_of, split_by_size
from .._util.spans import Spans
from ..formats import tfrecord
from ..formats.container import BadFrameError, Content
from ..storage.files import FileChangedError
from .payloads import Payloads, gathered, joined, read_all
from .reads import payload_offsets, read_payloads
from .selection import Selection
from .shard_set import ShardSet
from .walk import Walk

_LONGEST_TAKE, _MOST_READERS = 64 << 20, 64


class ShardReader:
    """It numbers the shard's records from 0. An index serves if there is one, and from anything unusual on."""

    def __init__(self, shards: ShardSet, shard: int, *, walks: bool = True) -> None:
        self._shards, self._shard, self._file = shards, shard, shards.files[shard]
        self._walks = walks and shards.catalog.format in ("auto", tfrecord.NAME)
        self._walk: Walk | None = None
        self._indexed: ShardSet | None = None
        self._position = self.asked_up_to = 0
        self._turns: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    def _start_walk(self) -> Walk:
        shards, catalog = self._shards, self._shards.catalog
        if catalog.has_met(self._file):
            raise BadFrameError("it has an index, or had one that may show it to be cut")
        source = catalog.store(self._file).open(self._file, lambda now: False)
        walk = Walk(source, shards.verify, shards.counts[self._shard] if shards.is_counted else None)
        if catalog.compression not in ("auto", walk.compression):
            raise BadFrameError("it has another compression")
        return walk

    def _walked(self, count: int, most_bytes: int) -> tuple[Payloads, Array] | None:
        if self._walks:
            with contextlib.suppress(BadFrameError, FileChangedError):
                self._walk = self._walk or self._start_walk()
                had_ended, (spans, offsets) = self._walk.has_ended, self._walk.take(count, most_bytes)
                if self._walk.has_ended and not had_ended:
                    self._shards.keep_index(self._shard, *self._walk.layout())
                numbers = np.arange(self._position, self._position + len(offsets))
                self._position += len(numbers)
                return Payloads(spans, numbers, np.full(len(numbers), Content.EXAMPLE, np.uint8), {}), offsets
        self._walks, self._walk = False, None
        return None

    def _with_index(self) -> ShardSet:
        self._indexed = self._indexed or self._shards.alone(self._shard)
        return self._indexed

    def take(self, count: int, most_bytes: int) -> tuple[Payloads, Array]:
        """The next records, with their offsets: at least one, unless the shard has ended."""
        if walked := self._walked(count, most_bytes):
            return walked
        shard = self._with_index()
        numbers = np.arange(self._position, min(self._position + count, shard.num_records))
        payloads = read_payloads(shard, numbers[next(split_by_size(shard.locate(numbers).sizes, most_bytes), slice(0))])
        self._position += len(payloads.numbers)
        return payloads, payload_offsets(shard, payloads)

    def read(self, wanted: Array) -> Payloads:
        """Of distinct numbers that rise, from its position on."""
        parts: list[Payloads] = []
        while len(wanted):
            stop = int(wanted[0] if self._position < wanted[0] else wanted[-1] + 1)
            if not (walked := self._walked(stop - self._position, _LONGEST_TAKE)):
                return joined([*parts, read_payloads(self._with_index(), wanted)])
            payloads, (own, wanted) = walked[0], np.split(wanted, [wanted.searchsorted(self._position)])
            if len(own) == len(payloads.numbers):
                parts.append(payloads)
            elif len(own):
                parts.append(payloads.take(own - payloads.numbers[0]).compacted())
        return joined(parts)

    def in_turn(self, work: Callable[[], None]) -> Callable[[], None]:
        """Gives a call for any thread, which first does what was asked earlier, since a walk cannot go back."""
        self._turns.append(work)

        def run() -> None:
            with self._lock:
                while work in self._turns:
                    self._turns[0]()
                    self._turns.popleft()

        return run


class ReadsFromStarts:
    """As `Reads`, with a run for each shard. `readers` keeps those that the next window may go on with."""

    def __init__(self, shards: ShardSet, numbers: Array, readers: dict[int, ShardReader]) -> None:
        self._asked, (distinct, self._rows) = numbers, np.unique(numbers, return_inverse=True)
        self._homes = shards.starts.searchsorted(distinct, "right") - 1
        self._results = _Results(len(distinct))
        self.runs = []
        for shard, rows in groups_of(self._homes):
            first = int(shards.starts[shard])
            wanted, reader = distinct[rows] - first, readers.pop(shard, None)
            if reader is None or wanted[0] < reader.asked_up_to:
                # Going back and forth in a shard takes its index.
                reader = ShardReader(shards, shard, walks=reader is None or not wanted[0])
            reader.asked_up_to = int(wanted[-1]) + 1
            if reader.asked_up_to < shards.counts[shard]:
                readers[shard] = reader
            self.runs.append(reader.in_turn(functools.partial(self._results.read, reader, wanted, first, shard, rows)))
        for shard in list(readers)[:-_MOST_READERS]:
            readers.pop(shard, None)

    def read(self, run: Callable[[], None]) -> None:
        run()

    def payloads(self, rows: slice | Array = slice(None)) -> Payloads:
        where, results = self._rows[rows], self._results
        spans = gathered(Spans(b"", results.starts[where], results.sizes[where]), self._homes[where], results.buffers)
        return Payloads(spans, self._asked[rows], results.contents[where], results.damage).take(slice(None))


class _Results:
    def __init__(self, count: int) -> None:
        self.starts, self.sizes = np.empty((2, count), np.int64)
        self.contents = np.empty(count, np.uint8)
        self.buffers: dict[int, Array] = {}  # by shard
        self.damage: dict[int, str] = {}

    def read(self, reader: ShardReader, wanted: Array, first: int, shard: int, rows: Array) -> None:
        payloads = reader.read(wanted).renumbered(first)
        self.buffers[shard], self.starts[rows], self.sizes[rows] = payloads.spans
        self.contents[rows] = payloads.contents
        self.damage.update(payloads.damage)


def read_lightly(shards: ShardSet, numbers: Array) -> Payloads:
    """As `read_payloads`, but it makes no index."""
    if shards.has_index_of(numbers):
        return read_payloads(shards, numbers)
    return read_all(ReadsFromStarts(shards, numbers, {}), is_remote=True)


def first_record(shards: ShardSet, selection: Selection) -> Payloads:
    """Or none."""
    return read_lightly(shards, selection.first()) if shards.is_counted else ShardReader(shards, 0).take(1, 1)[0]


class Arrivals:
    """All records in stored order, counted as they come."""

    def __init__(self, shards: ShardSet) -> None:
        self._shards, self._reader = shards, ShardReader(shards, 0)
        self._counts: list[int] = []  # of the shards that have ended
        self._first = self._taken = 0  # the number of this shard's first record, and of its next

    def take(self, count: int, multiple: int, most_bytes: int) -> Payloads:
        """Fewer at the end. Past `most_bytes`, it stops at the next multiple."""
        parts, taken, size, files = [], 0, 0, len(self._shards.files)
        while taken < count and len(self._counts) < files:
            room = most_bytes - size if size < most_bytes else _LONGEST_TAKE
            payloads = self._reader.take(count - taken, room)[0].renumbered(self._first)
            if len(payloads.numbers):
                parts.append(payloads)
                taken, size = taken + len(payloads.numbers), size + int(payloads.spans.sizes.sum())
                self._taken += len(payloads.numbers)
                count = count if size < most_bytes else taken + -taken % multiple
            else:
                self._next_shard()
        return joined(parts)

    def _next_shard(self) -> None:
        self._counts.append(self._taken - self._first)
        self._first, self._shards.counts_so_far = self._taken, max(self._counts, self._shards.counts_so_far, key=len)
        if len(self._counts) < len(self._shards.files):
            self._reader = ShardReader(self._shards, len(self._counts))
        else:
            self._shards.index()  # of the indexes that this reading has made
