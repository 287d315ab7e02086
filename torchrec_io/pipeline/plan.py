"""Which records stand at a rank's positions. This file plans one source, and `mix_plan` several."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._util.arrays import Array, split_by_size
from ..features.columns import Rules
from ..order.shares import BlockShare, GlobalShare, Placement
from ..order.state import Cursor, load_state, save_state
from .request import Request, Taken, Window, WindowRows
from .source import MEMORY_BUDGET, Source

Wanted: TypeAlias = Callable[[Array], Array] | None  # marks the positions that will be asked for; None means all


class Planner(Protocol):
    """Plans one pass of one rank."""

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        """Positions must rise, also from call to call. `rows` has each one's row in the job."""


class Plan:
    """The order of a stream. It keeps no position: that is in the cursors that it gives and takes."""

    def __init__(self, sources: Sequence[Source], remainder: str, mix_settings: Mapping[str, Any] | None) -> None:
        self.sources, self.remainder, self._mix_settings = tuple(sources), remainder, mix_settings

    @property
    def rules(self) -> Rules:
        each = [source.rules for source in self.sources]
        return each[0]._replace(
            by_path={path: rule for rules in each for path, rule in rules.by_path.items()},
            has_annotations=any(rules.has_annotations for rules in each),
            on_uneven=next((rules.on_uneven for rules in each if rules.on_uneven), None),
        )

    @property
    def is_a_mix(self) -> bool:
        return self._mix_settings is not None

    @property
    def is_endless(self) -> bool:
        return self.length(self.start(0), Placement(0, 1)) is None

    def with_sources(self, sources: Sequence[Source]) -> Plan:
        """They must have the same records and order."""
        plan = copy.copy(self)
        plan.sources = tuple(sources)
        return plan

    def start(self, epoch: int) -> Cursor:
        return Cursor(epoch, (), tuple(source.order for source in self.sources))

    def save(self, cursor: Cursor) -> dict[str, Any]:
        return save_state(cursor, [source.identity for source in self.sources], self._mix_settings)

    def load(self, state: Any, batch_size: int = 1) -> Cursor:
        identities = [source.identity for source in self.sources]
        return load_state(state, self.start(0).orders, identities, self._mix_settings, batch_size)

    def length(self, cursor: Cursor, placement: Placement) -> int | None:
        """The rank's positions in the rest of the epoch. None if there is no end."""
        raise NotImplementedError

    def advanced(self, cursor: Cursor, world_size: int, taken: Taken) -> Cursor:
        """The cursor after each rank has taken this many more positions."""
        raise NotImplementedError

    def planner(self, cursor: Cursor, placement: Placement, wanted: Wanted) -> Planner:
        raise NotImplementedError


class SinglePlan(Plan):
    def __init__(self, source: Source) -> None:
        super().__init__([source], source.order.remainder, None)

    def length(self, cursor: Cursor, placement: Placement) -> int:
        return cursor.orders[0].share(cursor.epoch, cursor.history, placement).length

    def advanced(self, cursor: Cursor, world_size: int, taken: Taken) -> Cursor:
        return Cursor(cursor.epoch, cursor.orders[0].advanced(cursor.history, world_size, taken), cursor.orders)

    def planner(self, cursor: Cursor, placement: Placement, wanted: Wanted) -> Planner:
        share = cursor.orders[0].share(cursor.epoch, cursor.history, placement)
        return share_planner(self.sources, 0, cursor.epoch, share, wanted)


def share_planner(
    sources: Sequence[Source], index: int, epoch: int, share: GlobalShare | BlockShare, wanted: Wanted
) -> Planner:
    if isinstance(share, GlobalShare):
        return _GlobalPlanner(sources[index], index, epoch, share)
    return _BlockPlanner(sources[index], index, epoch, share, wanted, _share_of_windows_that_fits(sources))


def _share_of_windows_that_fits(sources: Sequence[Source]) -> float:
    """The sources of a mix have one budget between them."""
    in_blocks = [source for source in sources if source.order.block_records]
    needed = sum(min(source.window_budget, source.records.stream_bytes) for source in in_blocks)
    return min(max(MEMORY_BUDGET, *(source.window_budget for source in sources)) / max(needed, 1), 1)


class _GlobalPlanner:
    def __init__(self, source: Source, index: int, epoch: int, share: GlobalShare) -> None:
        self._source, self._index, self._epoch, self._share = source, index, epoch, share

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        indexes, valid = self._share.slots(positions)
        numbers, seeds = self._source.numbers_and_seeds(self._epoch, indexes)
        return [Request(self._index, self._epoch, numbers, valid, seeds, rows)]


class _BlockPlanner:
    def __init__(self, source: Source, index: int, epoch: int, share: BlockShare, wanted: Wanted, fits: float) -> None:
        self._share_that_fits = fits
        self._source, self._index, self._epoch, self._share, self._wanted = source, index, epoch, share, wanted
        self._upcoming: Iterator[Window] | None = None

    def _windows(self, first_position: int) -> Iterator[Window]:
        source, records = self._source, self._source.records.in_epoch(self._epoch, in_blocks=True)
        # The order cuts windows by the mean record size. One that turns out far larger is read in parts.
        usual_bytes = max(source.window_budget // 2, self._share.window_records * source.mean_record_bytes)
        if self._share_that_fits < 1:  # so is each, where the sources of a mix would hold too much together
            usual_bytes = int(min(usual_bytes, records.stream_bytes // 2) * self._share_that_fits)
        for start, indexes, valid in self._share.windows(first_position):
            positions = np.arange(start, start + len(indexes))
            if self._wanted:
                kept = self._wanted(positions)
                positions, indexes = positions[kept], indexes[kept]
            numbers, repeats = source.block_selection.at(indexes), source.block_selection.repeats_at(indexes)
            most_bytes = usual_bytes * 5 // 4
            fits = 0 < len(numbers) * (records.largest_size or 1 << 62) <= most_bytes
            for part in [slice(None)] if fits else split_by_size(records.sizes(numbers), most_bytes):
                own_repeats = None if repeats is None else repeats[part]
                yield Window(self._epoch, positions[part], numbers[part], own_repeats, valid)

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        if self._upcoming is None:
            self._upcoming = self._windows(int(positions[0]))
            self._window, self._following = next(self._upcoming), next(self._upcoming, None)
        requests = []
        while True:
            inside = int(positions.searchsorted(self._window.positions[-1], "right"))
            if inside:
                requests.append(self._request(positions[:inside], rows[:inside]))
            positions, rows = positions[inside:], rows[inside:]
            if not len(positions):
                return requests
            assert self._following
            self._window, self._following = self._following, next(self._upcoming, None)

    def _request(self, positions: Array, rows: Array) -> Request:
        window = self._window
        first, last = window.positions[0], window.positions[-1]
        has_gaps = last - first >= len(window.positions)
        window_rows = window.positions.searchsorted(positions) if has_gaps else positions - first
        numbers = window.numbers[window_rows]
        repeats = None if window.repeats is None else window.repeats[window_rows]
        valid, seeds = np.full(len(numbers), window.valid), self._source.seeds(self._epoch, numbers, repeats)
        in_window = WindowRows(window, window_rows, self._following)
        return Request(self._index, self._epoch, numbers, valid, seeds, rows, in_window, in_blocks=True)
