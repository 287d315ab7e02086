"""One stream from several, by weight."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..order.mixing import Pattern, pass_epoch, pattern_of, quotas_of, source_progress
from ..order.shares import History, Order, Placement, extend_history, global_indexes, records_seen, share_length
from ..order.state import Cursor
from .iteration import Stream, checked_count
from .jobs import Draw, Pools
from .slots import Slots
from .stream import IterableRecordDataset


def _groups(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct label, rising, and where it stands."""
    order = np.argsort(labels, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield int(labels[places[0]]), places


def _by_rank(cursor: Cursor) -> bool:
    """Whether each rank mixes its own share of every source. Dealing slots in turn would scatter the blocks."""
    return any(order.block_records for order in cursor.orders)


def _padded(order: Order) -> Order:
    """Ranks must finish a source's pass together, or one state could not describe them all."""
    return order._replace(remainder="pad")


class _Lane:
    """One rank's share of one source, pass after pass."""

    def __init__(
        self, mixture: Mixture, source: int, cursor: Cursor, pattern: Pattern, placement: Placement, pools: Pools
    ) -> None:
        self._stream, self._source, self._placement, self._pools = mixture._streams[source], source, placement, pools
        self._order = _padded(cursor.orders[source])
        self._epoch_of = lambda number: pass_epoch(mixture._seed, cursor.epoch, source, number)
        self._start = pattern.turns_before(sum(taken for _, taken in cursor.history), source)
        self._open(*source_progress(self._order, pattern, source, cursor.history))

    def _open(self, number: int, history: History) -> None:
        self._number, self._cursor = number, Cursor(self._epoch_of(number), history, (self._order,))
        self._stop = self._start + self._stream._length(self._cursor, self._placement)
        self._feed = self._stream._feed(self._cursor, self._placement, self._pools)

    def draws(self, turns: Array, rows: Array) -> Iterator[Draw]:
        while True:
            if inside := int(turns.searchsorted(self._stop)):
                yield Draw(
                    self._source, self._cursor.epoch, self._feed.take(turns[:inside] - self._start), rows[:inside]
                )
            turns, rows = turns[inside:], rows[inside:]
            if not len(turns):
                return
            self._start = self._stop
            self._open(self._number + 1, ())


class Mixture(Stream):
    def __init__(
        self, streams: Sequence[IterableRecordDataset], weights: Sequence[float], epoch_size: int | None, seed: int
    ) -> None:
        self._streams, self._quotas, self._epoch_size, self._seed = tuple(streams), quotas_of(weights), epoch_size, seed
        self._remainder = _agreed(streams, "_remainder", "remainder")
        self._start_stream(
            _agreed(streams, "batch_size", "batch_size"), _agreed(streams, "_given_placement", "rank and world_size")
        )
        self._mix_settings = {
            "quotas": list(self._quotas),
            "epoch_size": epoch_size,
            "seed": seed,
            "remainder": self._remainder,
        }

    @property
    def num_records(self) -> int | None:
        """The records of an epoch on all ranks together. None if the mix is endless."""
        return self._epoch_size

    def collate(self, samples: Sequence[Any]) -> Any:
        """A `collate_fn`, by the first stream's specs."""
        return self._streams[0].collate(samples)

    @property
    def _sources(self) -> Sequence[IterableRecordDataset]:
        return self._streams

    def _length(self, cursor: Cursor, placement: Placement) -> int | None:
        if self._epoch_size is None:
            return None
        return share_length(max(self._epoch_size - records_seen(cursor.history), 0), placement, self._remainder)

    def _advanced(self, cursor: Cursor, world_size: int, taken: int) -> History:
        if _by_rank(cursor):
            return extend_history(cursor.history, world_size, taken)
        return extend_history((), 1, min(records_seen(cursor.history) + world_size * taken, self._epoch_size or 2**62))

    def _planner(
        self, cursor: Cursor, placement: Placement, pools: Pools, wanted: Callable[[Array], Array] | None
    ) -> Callable[[Array], list[Draw]]:
        pattern, seen = pattern_of(self._quotas, self._seed, cursor.epoch), records_seen(cursor.history)
        lanes = {
            source: _Lane(self, source, cursor, pattern, placement, pools)
            for source, quota in enumerate(self._quotas)
            if quota and _by_rank(cursor)
        }

        def plan(positions: Array) -> list[Draw]:
            slots = positions * placement.world_size + (seen + placement.rank)
            sources, turns = pattern.at(positions + sum(taken for _, taken in cursor.history) if lanes else slots)
            draws: list[Draw] = []
            for source, rows in _groups(sources):
                draws += (
                    lanes[source].draws(turns[rows], rows) if lanes else self._dealt(cursor, source, turns[rows], rows)
                )
            valid = slots < (self._epoch_size or 2**62)
            return [
                draw._replace(slots=draw.slots._replace(valid=draw.slots.valid & valid[draw.rows])) for draw in draws
            ]

        return plan

    def _dealt(self, cursor: Cursor, source: int, turns: Array, rows: Array) -> Iterator[Draw]:
        order = cursor.orders[source]
        for number, places in _groups(turns // order.size):
            epoch = pass_epoch(self._seed, cursor.epoch, source, number)
            numbers = self._streams[source]._selection.at(global_indexes(order, epoch, turns[places] % order.size))
            yield Draw(source, epoch, Slots(numbers, np.ones(len(places), bool)), rows[places])


def _agreed(streams: Sequence[IterableRecordDataset], attribute: str, name: str) -> Any:
    values = {getattr(stream, attribute) for stream in streams} - {None}
    if len(values) > 1:
        raise ValueError(f"The streams of a mix must agree on {name}; got {sorted(values)}.")
    return values.pop() if values else None


def mix(
    streams: Sequence[IterableRecordDataset], weights: Sequence[float], *, epoch_size: int | None = None, seed: int = 0
) -> Mixture:
    """One stream that draws records from `streams` in proportion to `weights`.

    An epoch has `epoch_size` records over all ranks; None makes it endless. A source is used up before any of its
    records comes again. Batch size, remainder and rank are taken from the streams.
    """
    streams, weights = list(streams), [float(weight) for weight in weights]
    if not all(isinstance(stream, IterableRecordDataset) for stream in streams):
        raise TypeError("mix takes IterableRecordDatasets. To mix mixes, list their streams and multiply the weights.")
    if len(weights) != len(streams) or not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(
            f"mix needs a finite weight of 0 or more for each of its {len(streams)} streams, not all 0; got {weights}."
        )
    for index, (stream, weight) in enumerate(zip(streams, weights, strict=True)):
        if weight and not stream.num_records:
            raise ValueError(f"Stream {index} of the mix has no records. Leave it out, or give it a weight of 0.")
    size = None if epoch_size is None else checked_count("epoch_size", epoch_size, 1)
    return Mixture(streams, weights, size, checked_count("seed", seed, -(2**64)))
