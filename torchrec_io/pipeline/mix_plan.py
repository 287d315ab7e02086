"""The plan of several sources, drawn from by weight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._util.arrays import Array
from ..order.mixing import Pattern, pass_epoch, pattern_of, source_progress
from ..order.shares import History, Placement, extend_history, global_indexes, records_seen, share_length
from ..order.state import Cursor
from .plan import Plan, Planner, Wanted, share_planner
from .request import Request, Taken
from .source import Source

_NO_END = 2**62


def _groups(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct label, rising, and where it stands."""
    order = np.argsort(labels, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield int(labels[places[0]]), places


def _mixes_by_rank(cursor: Cursor) -> bool:
    """Whether each rank mixes its own share of every source. Dealing slots in turn would scatter the blocks."""
    return any(order.block_records for order in cursor.orders)


class MixPlan(Plan):
    def __init__(
        self, sources: Sequence[Source], remainder: str, quotas: tuple[int, ...], epoch_size: int | None, seed: int
    ) -> None:
        settings = {"quotas": list(quotas), "epoch_size": epoch_size, "seed": seed, "remainder": remainder}
        super().__init__(sources, remainder, settings)
        self.quotas, self.epoch_size, self.seed = quotas, epoch_size, seed

    def length(self, cursor: Cursor, placement: Placement) -> int | None:
        if self.epoch_size is None:
            return None
        return share_length(max(self.epoch_size - records_seen(cursor.history), 0), placement, self.remainder)

    def advanced(self, cursor: Cursor, world_size: int, taken: Taken) -> Cursor:
        taken = int(taken)  # a mix splits no batch
        if _mixes_by_rank(cursor):
            return cursor._replace(history=extend_history(cursor.history, world_size, taken))
        seen = min(records_seen(cursor.history) + world_size * taken, self.epoch_size or _NO_END)
        return cursor._replace(history=extend_history((), 1, seen))

    def planner(self, cursor: Cursor, placement: Placement, wanted: Wanted) -> Planner:
        return _MixPlanner(self, cursor, placement)


class _MixPlanner:
    def __init__(self, plan: MixPlan, cursor: Cursor, placement: Placement) -> None:
        self._plan, self._cursor, self._placement = plan, cursor, placement
        self._pattern = pattern_of(plan.quotas, plan.seed, cursor.epoch)
        self._by_rank = _mixes_by_rank(cursor)
        self._planners: dict[int, Planner] = {}

    def _planner_of(self, index: int) -> Planner:
        """Its positions are the source's turns in the pattern."""
        if index not in self._planners and self._by_rank:
            self._planners[index] = _OwnShares(self._plan, index, self._cursor, self._pattern, self._placement)
        elif index not in self._planners:
            self._planners[index] = _DealtTurns(self._plan, index, self._cursor)
        return self._planners[index]

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        history, (rank, world_size) = self._cursor.history, self._placement
        slots = positions * world_size + (records_seen(history) + rank)
        own_slots = positions + sum(taken for _, taken in history) if self._by_rank else slots
        indexes, turns = self._pattern.at(own_slots)
        requests = []
        for index, places in _groups(indexes):
            requests += self._planner_of(index).requests(turns[places], rows[places])
        in_epoch = int(slots.searchsorted(self._plan.epoch_size or _NO_END))
        if in_epoch < len(rows):  # the rest only evens out the ranks
            return [request._replace(valid=request.valid & (request.rows < rows[in_epoch])) for request in requests]
        return requests


class _DealtTurns:
    """One source, pass after pass, whose turns all ranks share."""

    def __init__(self, plan: MixPlan, index: int, cursor: Cursor) -> None:
        self._plan, self._index, self._cursor = plan, index, cursor

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        source, order = self._plan.sources[self._index], self._cursor.orders[self._index]
        first, last = (int(turn) // order.size for turn in (positions[0], positions[-1]))
        groups = [(first, slice(None))] if first == last else _groups(positions // order.size)
        requests = []
        for number, group in groups:
            epoch = pass_epoch(self._plan.seed, self._cursor.epoch, self._index, number)
            indexes = global_indexes(order, epoch, positions[group] - number * order.size)
            numbers, seeds = source.numbers_and_seeds(epoch, indexes)
            valid = np.ones(len(numbers), bool)
            requests.append(Request(self._index, epoch, numbers, valid, seeds, rows[group]))
        return requests


class _OwnShares:
    """One rank's share of one source, pass after pass."""

    def __init__(self, plan: MixPlan, index: int, cursor: Cursor, pattern: Pattern, placement: Placement) -> None:
        self._plan, self._index, self._epoch, self._placement = plan, index, cursor.epoch, placement
        # Ranks must finish a source's pass together, or one state could not describe them all.
        self._order = cursor.orders[index]._replace(remainder="pad")
        first_turn = pattern.turns_before(sum(taken for _, taken in cursor.history), index)
        self._open_pass(first_turn, *source_progress(self._order, pattern, index, cursor.history))

    def _open_pass(self, first_turn: int, number: int, history: History) -> None:
        epoch = pass_epoch(self._plan.seed, self._epoch, self._index, number)
        share = self._order.share(epoch, history, self._placement)
        self._number, self._start, self._stop = number, first_turn, first_turn + share.length
        self._planner = share_planner(self._plan.sources, self._index, epoch, share, None)

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        requests = []
        while True:
            inside = int(positions.searchsorted(self._stop))
            if inside:
                requests += self._planner.requests(positions[:inside] - self._start, rows[:inside])
            positions, rows = positions[inside:], rows[inside:]
            if not len(positions):
                return requests
            self._open_pass(self._stop, self._number + 1, ())
