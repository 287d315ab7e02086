"""The plan of several sources, drawn from by weight."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array, groups_of
from ..errors import printable
from ..order.mixing import MixPlace, SourcePlace, pattern_of
from ..order.permutation import Use, derive_key
from ..order.shares import (
    History,
    Order,
    Placement,
    Taken,
    extend_history,
    global_indexes,
    records_seen,
    share_length,
    taken_by,
)
from ..order.state import Cursor, StateError, load_mix_place, load_source_place, place_fields, refusal, saved_order
from .plan import Plan, Planner, Wanted, log
from .request import Request
from .source import Source

_NO_END = 2**62
_WHOLE_WINDOWS, _MOST_READ_IN_PARTS = 4, 16  # sources
_MOST_SKIPPED = 2**44  # samples. An epoch that lies further on gets a schedule of its own.


def _mixes_by_rank(orders: Sequence[Order]) -> bool:
    """Whether each rank mixes its own share of every source. Dealing slots in turn would scatter the blocks."""
    return any(order.block_records for order in orders)


def _reached(cursor: Cursor, epoch_size: int | None) -> MixPlace:
    """The cursor's place, moved on by its history. What only evened out the ranks does not count."""
    place = cursor.place
    assert place
    for ranks, taken in cursor.history:
        samples = max(min(int(ranks * taken), (epoch_size or _NO_END) - place.done), 0)
        place = place.after(ranks, samples)._replace(done=place.done + samples)
    return place


def _window_bytes(source: Source, order: Order) -> int:
    return min(2 * order.window_records * source.mean_record_bytes, source.records.stream_bytes)


def _window_budget(sources: Sequence[Source]) -> int:
    largest = sorted(_window_bytes(source, source.order) for source in sources)[-_WHOLE_WINDOWS:]
    return max(sum(largest), *(source.window_budget for source in sources))


def _with_windows_within(budget: int, sources: Sequence[Source]) -> list[Source]:
    """A few windows that are too large are read in parts. So many parts would read each block too often."""
    needs = [need for source in sources if (need := _window_bytes(source, source.order))]
    if len(needs) <= _MOST_READ_IN_PARTS or sum(needs) <= budget:
        return list(sources)
    share = budget // len(needs)
    options = [own.options._replace(share_of_window=None if own.options.shuffle_window else share) for own in sources]
    return [replace(source, options=own) for source, own in zip(sources, options, strict=True)]


class MixPlan(Plan):
    def __init__(
        self,
        sources: Sequence[Source],
        remainder: str,
        quotas: tuple[int, ...],
        epoch_size: int | None,
        seed: int,
        names: Sequence[str] | None,
    ) -> None:
        settings: dict[str, Any] = {
            "quotas": list(quotas),
            "epoch_size": epoch_size,
            "seed": seed,
            "remainder": remainder,
        }
        self._window_budget = _window_budget(sources)
        settings |= {"names": list(names)} if names else {}
        super().__init__(_with_windows_within(self._window_budget, sources), remainder, settings)
        self.quotas, self.epoch_size, self.seed, self._names = quotas, epoch_size, seed, names

    @property
    def drawn_sources(self) -> dict[int, Source]:
        return {index: source for index, source in enumerate(self.sources) if self.quotas[index]}

    def _left(self, cursor: Cursor) -> int:
        return max((self.epoch_size or _NO_END) - _reached(cursor, self.epoch_size).done, 0)

    def length(self, cursor: Cursor, placement: Placement) -> int | None:
        return None if self.epoch_size is None else share_length(self._left(cursor), placement, self.remainder)

    def advanced(self, cursor: Cursor, world_size: int, taken: Taken) -> Cursor:
        left = self._left(cursor)
        taken = min(taken, share_length(left, Placement(0, world_size), self.remainder))
        if _mixes_by_rank(cursor.orders):
            return cursor._replace(history=extend_history(cursor.history, world_size, taken))
        return cursor._replace(history=extend_history(cursor.history, 1, min(world_size * taken, left)))

    def start_of(self, cursor: Cursor, epoch: int) -> Cursor:
        """The next epoch goes on from the cursor. Any other lies where whole epochs from the start would put it."""
        if epoch == cursor.epoch:
            return cursor._replace(history=())
        if epoch == cursor.epoch + 1 and (place := _reached(cursor, self.epoch_size)).done:
            return Cursor(epoch, (), cursor.orders, place._replace(done=0))
        skipped = epoch if epoch * (self.epoch_size or _NO_END) < _MOST_SKIPPED else 0
        sources = tuple(map(SourcePlace, range(len(self.sources))))
        return Cursor(epoch, (), cursor.orders, MixPlace(epoch - skipped, sources, epochs_to_skip=skipped))

    def _to_the_end(self, cursor: Cursor, world_size: int, multiple: int) -> Cursor:
        length = self.length(cursor, Placement(0, world_size)) or 0
        return self.advanced(cursor, world_size, length - length % multiple)

    def after_epoch(self, cursor: Cursor, world_size: int, multiple: int) -> Cursor:
        return self.start_of(self._to_the_end(cursor, world_size, multiple), cursor.epoch + 1)

    def settled(self, cursor: Cursor, world_size: int, multiple: int) -> Cursor:
        place = cursor.place
        assert place
        if not place.epochs_to_skip:
            return cursor
        samples = _reached(self._to_the_end(cursor, world_size, multiple), self.epoch_size).done
        place = place.after(world_size if _mixes_by_rank(cursor.orders) else 1, samples * place.epochs_to_skip)
        return cursor._replace(place=place._replace(epochs_to_skip=0))

    def planner(self, cursor: Cursor, placement: Placement, wanted: Wanted) -> Planner:
        fits = self._window_budget / (sum(map(_window_bytes, self.sources, cursor.orders)) or 1)
        return _MixPlanner(self, cursor, placement, self._left(cursor), fits)

    def _fit(self, state: Mapping[str, Any], epoch: int, history: History) -> Cursor:
        saved, entries = state["mix"], state["sources"]
        if saved is None or (saved["seed"], saved["remainder"]) != (self.seed, self.remainder):
            raise refusal(f"for another mix: {saved!r}, and this stream has {self._mix_settings!r}")
        # In earlier releases each epoch started every source afresh.
        place = MixPlace(epoch, tuple(map(SourcePlace, range(len(entries)))))
        place = load_mix_place(state["mix_place"]) if "mix_place" in state else place
        then = Cursor(epoch, history, tuple(map(saved_order, entries)), place)
        if saved == self._mix_settings:
            orders = tuple(map(self._order_of, range(len(entries)), entries))
            if not any(order.stored for order in orders):
                return then._replace(orders=orders)
        quotas = tuple(saved["quotas"])
        place = _reached(then, saved["epoch_size"]).folded(pattern_of(quotas, self.seed, place.origin), then.orders)
        return self._changed(epoch, saved, entries, place)

    def _order_of(self, index: int, entry: Mapping[str, Any]) -> Order:
        try:
            return self.sources[index].order_saved_as(entry)
        except StateError as error:
            raise StateError(f"Source {self._names[index] if self._names else index!r} of the mix: {error}") from None

    def _changed(self, epoch: int, saved: Mapping[str, Any], entries: Sequence[Any], place: MixPlace) -> Cursor:
        """Each source goes on from a folded place, whatever has become of the others."""
        by_name = bool(self._names and "names" in saved)
        old_names = saved["names"] if by_name else range(len(entries))
        names: Sequence[Any] = self._names if self._names and by_name else range(len(self.sources))
        if set(names).isdisjoint(old_names) or (not by_name and len(names) != len(old_names)):
            sources = f"{list(old_names)}, and this one has {list(names)}"
            raise refusal(f"for another mix: of the sources {sources} (only named ones may come and go)")
        known = {name: (entry, load_source_place(own)) for name, entry, own in map(json.loads, place.absent)}
        known |= dict(zip(old_names, zip(entries, place.sources, strict=True), strict=True))
        changes = [f"{name!r} was taken out" for name in old_names if name not in names]
        changes += [f"{name!r} was added" for name in names if name not in old_names]
        orders, places = [], []
        for index, (name, source) in enumerate(zip(names, self.sources, strict=True)):
            entry, own = known.pop(name, (None, SourcePlace(name)))
            order = source.order if entry is None else self._order_of(index, entry)
            changes += [f"{name!r} has new shards, which its next pass reads"] * bool(order.stored)
            if order.stored and not own.stored:
                own = own._replace(size=order.size, stored=order.stored)
            orders.append(source.renewed(order))
            places.append(own if own.history else own.following(0))
        if saved["quotas"] != list(self.quotas):
            changes.append(
                f"the weights were {_shares(old_names, saved['quotas'])} and are {_shares(names, self.quotas)}"
            )
        if saved["epoch_size"] != self.epoch_size:
            changes.append(f"epoch_size was {saved['epoch_size']} and is {self.epoch_size}")
        if changes:
            log.warning("The mix has changed since this state was saved: %s.", printable("; ".join(changes)))
        absent = tuple(json.dumps([name, entry, place_fields(own)]) for name, (entry, own) in known.items())
        return Cursor(epoch, (), tuple(orders), place._replace(sources=tuple(places), absent=absent))


def _shares(names: Sequence[Any], quotas: Sequence[int]) -> str:
    return ", ".join(f"{name!r} {quota / sum(quotas):.1%}" for name, quota in zip(names, quotas, strict=True))


class _MixPlanner:
    def __init__(self, plan: MixPlan, cursor: Cursor, placement: Placement, left: int, fits: float) -> None:
        self._fits = fits
        self._plan, self._orders, self._placement, self._left = plan, cursor.orders, placement, left
        self._by_rank, (rank, world_size) = _mixes_by_rank(cursor.orders), placement
        place = _reached(cursor, plan.epoch_size)
        if self._by_rank and place.dealt and place.dealt[-1][0] == world_size:
            # These ranks go on in turn, so rank 0 takes over the share whose turn it is.
            *earlier, (_, samples) = place.dealt
            rank = (rank + samples) % world_size
            own = taken_by(rank, world_size, Fraction(samples, world_size))
            place = place._replace(dealt=(*earlier, (world_size, own * world_size)))
        self._pattern, self._share = pattern_of(plan.quotas, plan.seed, place.origin), Placement(rank, world_size)
        self._place = place.folded(self._pattern, cursor.orders)
        self._first_turns = self._pattern.turns_before(self._place.slot)
        self._planners: dict[int, Planner] = {}

    def _planner_of(self, index: int) -> Planner:
        """Its positions are the source's turns from here on."""
        if index not in self._planners:
            passes = _Passes(self._plan, index, self._orders[index], self._place.origin, self._place.sources[index])
            planner = _OwnShares(passes, self._share, self._fits) if self._by_rank else _DealtTurns(passes)
            self._planners[index] = planner
        return self._planners[index]

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        slots = positions * self._placement.world_size + self._placement.rank
        indexes, turns = self._pattern.at(self._place.slot + (positions if self._by_rank else slots))
        turns -= self._first_turns[indexes]
        requests = []
        for index, places in groups_of(indexes):
            requests += self._planner_of(index).requests(turns[places], rows[places])
        in_epoch = int(slots.searchsorted(self._left))
        if in_epoch < len(rows):  # the rest only evens out the ranks
            return [request._replace(valid=request.valid & (request.rows < rows[in_epoch])) for request in requests]
        return requests


class _Passes(NamedTuple):
    """Of one source, counted from the one that it is in."""

    plan: MixPlan
    source: int
    whole: Order
    origin: int
    first: SourcePlace

    def at(self, number: int) -> tuple[Order, int, History]:
        """Its order, the epoch that it is read with, and its history."""
        place = self.first.following(number) if number else self.first
        epoch = derive_key(Use.MIX_PASS, self.plan.seed, self.origin, place.key, place.number)
        return place.order(self.whole), epoch, place.history


class _DealtTurns:
    """One source, pass after pass, whose turns all ranks share."""

    def __init__(self, passes: _Passes) -> None:
        self._passes, self._at = passes, functools.lru_cache(1)(passes.at)
        order, _, history = self._at(0)
        self._seen, self._left = records_seen(history), order.size - records_seen(history)

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        plan, index, whole, *_ = self._passes
        if positions[-1] < self._left:
            parts = [(0, positions + self._seen, rows)]
        else:
            later, places = np.divmod(positions - self._left, whole.size)
            numbers = np.where(later < 0, 0, later + 1)
            places = np.where(later < 0, positions + self._seen, places)
            parts = [(number, places[group], rows[group]) for number, group in groups_of(numbers)]
        requests = []
        for number, own_places, own_rows in parts:
            order, epoch, _ = self._at(number)
            indexes, valid = global_indexes(order, epoch, own_places), np.ones(len(own_rows), bool)
            requests.append(plan.sources[index].under(order).request(index, epoch, order, indexes, valid, own_rows))
        return requests


class _OwnShares:
    """One rank's share of one source, pass after pass."""

    def __init__(self, passes: _Passes, placement: Placement, fits: float) -> None:
        self._passes, self._placement, self._fits = passes, placement, fits
        self._open_pass(0, 0)

    def _open_pass(self, first_turn: int, number: int) -> None:
        order, epoch, history = self._passes.at(number)
        share = order.share(epoch, history, self._placement)
        self._number, self._start, self._stop = number, first_turn, first_turn + share.length
        self._planner = self._passes.plan.share_planner(self._passes.source, share, None, self._fits)

    def requests(self, positions: Array, rows: Array) -> list[Request]:
        requests = []
        while True:
            inside = int(positions.searchsorted(self._stop))
            if inside:
                requests += self._planner.requests(positions[:inside] - self._start, rows[:inside])
            positions, rows = positions[inside:], rows[inside:]
            if not len(positions):
                return requests
            self._open_pass(self._stop, self._number + 1)
