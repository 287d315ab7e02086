"""Which records stand at a rank's positions. This file plans one source, and `mix_plan` several."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._util.arrays import Array, offsets_of, runs_of, split_by_size
from ..features.columns import Rules
from ..order.shares import BlockShare, GlobalShare, History, Placement, Taken, records_seen
from ..order.state import Cursor, load_state, refusal, save_state
from .request import Request, Window, WindowRows
from .source import UNCOUNTED, Source

log = logging.getLogger("torchrec_io")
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

    @property
    def drawn_sources(self) -> dict[int, Source]:
        return dict(enumerate(self.sources))

    @property
    def is_bucketed(self) -> bool:
        return self.sources[0].is_bucketed

    def start(self, epoch: int) -> Cursor:
        return self.start_of(Cursor(-2, (), tuple(source.order for source in self.sources)), epoch)

    def counted(self, cursor: Cursor) -> Cursor:
        """With the number of samples, which may take a scan."""
        return cursor

    def save(self, cursor: Cursor) -> dict[str, Any]:
        cursor = self.counted(cursor)
        pairs = zip(self.sources, cursor.orders, strict=True)
        identities = [source.under(order).identity(order) for source, order in pairs]
        return save_state(cursor, identities, self._mix_settings)

    def load(self, state: Any, batch_size: int = 1) -> Cursor:
        return load_state(state, self._fit, batch_size)

    def _fit(self, state: Mapping[str, Any], epoch: int, history: History) -> Cursor:
        raise NotImplementedError

    def start_of(self, cursor: Cursor, epoch: int) -> Cursor:
        """Of an epoch that is chosen when the stream stands at `cursor`."""
        raise NotImplementedError

    def settled(self, cursor: Cursor, world_size: int, multiple: int) -> Cursor:
        """With all that rests on the ranks that start there. Each takes a `multiple` of positions, under drop_last."""
        raise NotImplementedError

    def after_epoch(self, cursor: Cursor, world_size: int, multiple: int) -> Cursor:
        return self.start_of(cursor, cursor.epoch + 1)

    def length(self, cursor: Cursor, placement: Placement) -> int | None:
        """The rank's positions in the rest of the epoch. None if there is no end."""
        raise NotImplementedError

    def advanced(self, cursor: Cursor, world_size: int, taken: Taken) -> Cursor:
        """The cursor after each rank has taken this many more positions."""
        raise NotImplementedError

    def planner(self, cursor: Cursor, placement: Placement, wanted: Wanted) -> Planner:
        raise NotImplementedError

    def share_planner(self, index: int, share: GlobalShare | BlockShare, wanted: Wanted, fits: float = 1) -> Planner:
        """`fits` is the part of a window that may be held at once."""
        source = self.sources[index].under(share.order)
        source.index(share.order)
        if isinstance(share, GlobalShare):
            return _GlobalPlanner(source, index, share)
        return _BlockPlanner(source, index, share, wanted, fits)


class SinglePlan(Plan):
    def __init__(self, source: Source) -> None:
        super().__init__([source], source.uncounted_order.remainder, None)

    def _fit(self, state: Mapping[str, Any], epoch: int, history: History) -> Cursor:
        if state["mix"] is not None:
            raise refusal("for a mix, and this is one stream")
        [order] = map(self.sources[0].order_saved_as, state["sources"])
        cursor = Cursor(epoch, history, (order,))
        if order.stored:
            log.warning("Shards were added since this state was saved. They are read from the next epoch's start.")
        return cursor if history else self.start_of(cursor, epoch)

    def start(self, epoch: int) -> Cursor:
        return self.start_of(Cursor(-2, (), (self.sources[0].uncounted_order,)), epoch)

    def counted(self, cursor: Cursor) -> Cursor:
        if cursor.orders[0].size != UNCOUNTED:
            return cursor
        order = self.sources[0].order
        return Cursor(cursor.epoch, order.advanced((), 1, records_seen(cursor.history)), (order,))

    def start_of(self, cursor: Cursor, epoch: int) -> Cursor:
        source = self.sources[0]
        if not source.is_counted:
            return Cursor(epoch, (), cursor.orders)
        return Cursor(epoch, (), (source.renewed(self.counted(cursor).orders[0]),))

    def settled(self, cursor: Cursor, world_size: int, multiple: int) -> Cursor:
        """Where nothing is to repeat, some buckets are split until the ranks have as many each."""
        source = self.sources[0]
        if world_size > 1 or source.options.shuffle or source.is_counted:  # else records are counted as they come
            cursor = self.counted(cursor)
        order = cursor.orders[0]
        if not source.is_bucketed or order.remainder != "auto" or cursor.history:
            return cursor
        wanted = order._replace(size=-(-source.renewed(order).size // world_size) * world_size)
        return cursor._replace(orders=(order._replace(size=source.under(wanted).size),))

    def length(self, cursor: Cursor, placement: Placement) -> int:
        return cursor.orders[0].share(cursor.epoch, cursor.history, placement).length

    def advanced(self, cursor: Cursor, world_size: int, taken: Taken) -> Cursor:
        return Cursor(cursor.epoch, cursor.orders[0].advanced(cursor.history, world_size, taken), cursor.orders)

    def planner(self, cursor: Cursor, placement: Placement, wanted: Wanted) -> Planner:
        share = cursor.orders[0].share(cursor.epoch, cursor.history, placement)
        return self.share_planner(0, share, wanted)


class _GlobalPlanner:
    def __init__(self, source: Source, index: int, share: GlobalShare) -> None:
        self._source, self._index, self._share = source, index, share

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        share = self._share
        return [self._source.request(self._index, share.epoch, share.order, *share.slots(positions), rows)]


class _BlockPlanner:
    def __init__(self, source: Source, index: int, share: BlockShare, wanted: Wanted, fits: float) -> None:
        self._share_that_fits = fits
        self._source, self._index, self._epoch, self._share, self._wanted = source, index, share.epoch, share, wanted
        self._upcoming: Iterator[Window] | None = None

    def _windows(self, first_position: int) -> Iterator[Window]:
        source, records = self._source, self._source.records.in_epoch(self._epoch, in_blocks=True)
        # The order cuts windows by the mean record size. One that turns out far larger is read in parts.
        usual_bytes = max(source.window_budget // 2, self._share.order.window_records * source.mean_record_bytes)
        if self._share_that_fits < 1:  # so is each, where the sources of a mix would hold too much together
            usual_bytes = int(min(usual_bytes, records.stream_bytes // 2) * self._share_that_fits)
        for start, indexes, valid in self._share.windows(first_position, source.blocks(self._share.order)):
            positions = np.arange(start, start + len(indexes))
            if self._wanted:
                kept = self._wanted(positions)
                positions, indexes = positions[kept], indexes[kept]
            numbers, repeats, counts = source.members(self._epoch, indexes, in_blocks=True)
            edges = None if counts is None else offsets_of(counts)
            whole = Window(self._epoch, self._share.order.stored, positions, numbers, repeats, valid, edges)
            most_bytes = usual_bytes * 5 // 4
            if 0 < len(numbers) * (records.largest_size or 1 << 62) <= most_bytes:
                yield whole
                continue
            sizes = records.sizes(numbers)
            by_sample = sizes if edges is None else np.diff(offsets_of(sizes)[edges])
            yield from map(whole.take, split_by_size(by_sample, most_bytes))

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
        if window.edges is not None:
            counts = window.edges[window_rows + 1] - window.edges[window_rows]
            window_rows, rows = runs_of(window.edges[window_rows], counts), rows.repeat(counts)
        numbers = window.numbers[window_rows]
        repeats = None if window.repeats is None else window.repeats[window_rows]
        valid, seeds = np.full(len(numbers), window.valid), self._source.seeds(self._epoch, numbers, repeats)
        in_window = WindowRows(window, window_rows, self._following)
        return Request(self._index, self._epoch, numbers, valid, seeds, rows, in_window, True, window.stored)
