"""From a rank's positions to record numbers, and under block order to payloads that were read ahead."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array
from ..order.shares import BlockShare, GlobalShare
from ..records.payloads import Payloads
from ..records.reads import Reads, WindowTooLargeError, split_by_bytes
from ..records.selection import Selection
from ..records.shard_set import ShardSet

_READ_AHEAD = 1.5  # the next window is asked for at this many times the pace at which the current one is used


class Slots(NamedTuple):
    numbers: Array
    valid: Array
    payloads: Callable[[], Payloads] | Payloads | None = None  # None: to be read by whoever decodes them


class GlobalFeed:
    def __init__(self, share: GlobalShare, selection: Selection) -> None:
        self._share, self._selection = share, selection

    def take(self, positions: Array) -> Slots:
        indexes, valid = self._share.slots(positions)
        return Slots(self._selection.at(indexes), valid)


class _Window:
    def __init__(self, fetch: Reads, positions: Array, numbers: Array, valid: bool, pool: Executor | None) -> None:
        self.positions, self.numbers, self.valid = positions, numbers, valid
        self._fetch, self._pool = fetch, pool
        self._unasked = deque(self._fetch.runs)
        self._reads: list[Future[None]] = []

    def rows_of(self, positions: Array) -> Array:
        first = self.positions[0]
        has_gaps = self.positions[-1] - first >= len(self.positions)
        return self.positions.searchsorted(positions) if has_gaps else positions - first

    def ask(self, share: float) -> None:
        while self._pool and self._unasked and len(self._reads) < math.ceil(share * len(self._fetch.runs)):
            self._reads.append(self._pool.submit(self._fetch.read, self._unasked.popleft()))

    def payloads(self, rows: slice | Array) -> Payloads:
        # Pools work in order and these reads were asked for first, so a thread of the same pool may wait for them.
        for read in self._reads:
            read.result()
        self._reads = []
        while self._unasked:
            self._fetch.read(self._unasked.popleft())
        return self._fetch.payloads(rows)


class BlockFeed:
    """Positions must rise from call to call. `wanted` marks those that will be taken, so that no others are kept."""

    def __init__(
        self,
        share: BlockShare,
        selection: Selection,
        shards: ShardSet,
        window_bytes: int,
        pool: Executor | None,
        wanted: Callable[[Array], Array] | None,
    ) -> None:
        self._share, self._selection, self._shards = share, selection, shards
        self._window_bytes, self._pool, self._wanted = window_bytes, pool, wanted
        self._upcoming: Iterator[_Window] | None = None
        self._windows: deque[_Window] = deque()

    def _plan_windows(self, first_position: int) -> Iterator[_Window]:
        for start, indexes, valid in self._share.windows(first_position):
            positions = np.arange(start, start + len(indexes))
            if self._wanted:
                kept = self._wanted(positions)
                positions, indexes = positions[kept], indexes[kept]
            numbers = self._selection.at(indexes)
            for part, fetch in self._fetches(numbers):
                yield _Window(fetch, positions[part], numbers[part], valid, self._pool)

    def _fetches(self, numbers: Array) -> Iterable[tuple[slice, Reads]]:
        """Windows are cut by the mean record size. One that turns out far larger is read in parts."""
        most_bytes = self._window_bytes * 5 // 4
        try:
            return [(slice(None), Reads(self._shards, numbers, window_bytes=most_bytes))] if len(numbers) else []
        except WindowTooLargeError:
            parts = split_by_bytes(self._shards, numbers, most_bytes)
            return ((part, Reads(self._shards, numbers[part], window_bytes=most_bytes)) for part in parts)

    def _window(self, place: int) -> _Window | None:
        assert self._upcoming
        if place >= len(self._windows) and (window := next(self._upcoming, None)):
            self._windows.append(window)
        return self._windows[place] if place < len(self._windows) else None

    def take(self, positions: Array) -> Slots:
        self._upcoming = self._upcoming or self._plan_windows(int(positions[0]))
        parts: list[tuple[_Window, Array]] = []
        while len(positions):
            window = self._window(0)
            assert window
            inside = int(positions.searchsorted(window.positions[-1], "right"))
            if inside:
                parts.append((window, window.rows_of(positions[:inside])))
                window.ask(1)
            if len(positions := positions[inside:]):
                self._windows.popleft()
        window, rows = parts[-1]
        if self._pool and (following := self._window(1)):
            following.ask(min(_READ_AHEAD * rows[-1] / len(window.positions), 1))

        def payloads() -> Payloads:
            taken = [window.payloads(rows) for window, rows in parts]
            return taken[0] if len(taken) == 1 else Payloads.join(taken)

        numbers = np.concatenate([window.numbers[rows] for window, rows in parts])
        return Slots(numbers, np.concatenate([np.full(len(rows), window.valid) for window, rows in parts]), payloads)
