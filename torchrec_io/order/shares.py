"""Which records a rank gets in an epoch, and in what order.

A rank's *positions* count its records from 0. An *index* is a place in the dataset.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from .._util.arrays import Array, offsets_of, runs_of
from .permutation import Use, derive_key, permute

Taken: TypeAlias = int | Fraction  # a mean over the ranks, of which the first few may have one more
# How far an epoch got: a (world size, records taken by each rank) pair for each stretch of it.
History: TypeAlias = tuple[tuple[int, Taken], ...]
_Runs: TypeAlias = list[tuple[int, int]]

REMAINDERS = ("auto", "pad", "drop", "exact")
DEFAULT_WINDOW_BYTES = 256 << 20
_BLOCK_BYTES = 2 << 20  # four seek points' worth, so that reaching a block's start adds about an eighth
_FEWEST_BLOCKS = 16
_BOOKKEEPING_BYTES = 96  # what a record in a window costs beside its own bytes
_UNSHUFFLED_WINDOW_BYTES = 32 << 20


class Placement(NamedTuple):
    rank: int
    world_size: int


class Order(NamedTuple):
    size: int
    seed: int
    shuffle: bool
    remainder: str
    block_records: int = 0  # both 0 for global order
    window_records: int = 0
    stored: int = 0  # where shards were added since the epoch began: the records that those before them hold

    def in_blocks(self, record_bytes: int, budget: int, fewest_blocks: int = _FEWEST_BLOCKS) -> Order:
        """Two windows share the budget: one is handed out while the next is read."""
        window = budget // 2 if self.shuffle else min(budget // 2, _UNSHUFFLED_WINDOW_BYTES)
        block = min(_BLOCK_BYTES, window // fewest_blocks)
        weight = record_bytes + _BOOKKEEPING_BYTES
        return self._replace(
            block_records=-(-block // max(record_bytes, 32)) or 1, window_records=max(window // weight, 1)
        )

    def share(self, epoch: int, history: History, placement: Placement) -> GlobalShare | BlockShare:
        return (BlockShare if self.block_records else GlobalShare)(self, epoch, history, placement)

    def advanced(self, history: History, world_size: int, taken: Taken) -> History:
        """The history after each rank has taken `taken` more records."""
        if self.block_records:
            return extend_history(history, world_size, taken)
        return ((1, seen),) if (seen := min(records_seen(history) + int(world_size * taken), self.size)) else ()


def records_seen(history: History) -> int:
    return sum(int(world_size * taken) for world_size, taken in history)


def _goes_on(history: History, world_size: int) -> bool:
    """Whether these ranks carry its last stretch on. Ranks that were left uneven share the rest out anew."""
    return bool(history) and history[-1][0] == world_size and history[-1][1] % 1 == 0


def extend_history(history: History, world_size: int, taken: Taken) -> History:
    if _goes_on(history, world_size):
        history, taken = history[:-1], history[-1][1] + taken
    return (*history, (world_size, taken if taken % 1 else int(taken))) if taken else history


def taken_by(rank: int, world_size: int, taken: Taken) -> int:
    return (int(taken * world_size) + world_size - 1 - rank) // world_size


def share_length(records: int, placement: Placement, remainder: str) -> int:
    each, spare = divmod(records, placement.world_size)
    return each + {"pad": spare > 0, "drop": False}.get(remainder, placement.rank < spare)


def even_part(total: int, parts: int, part: int) -> tuple[int, int]:
    """Of 10 in 4 parts: 0..3, 3..6, 6..8, 8..10."""
    each, spare = divmod(total, parts)
    return part * each + min(part, spare), (part + 1) * each + min(part + 1, spare)


def _even_part_at(total: int, parts: int, at: int) -> tuple[int, int]:
    each, spare = divmod(total, parts)
    return even_part(total, parts, at // (each + 1) if at < spare * (each + 1) else (at - spare) // each)


def global_indexes(order: Order, epoch: int, places: Array) -> Array:
    return permute(places, order.size, derive_key(Use.RECORDS, order.seed, epoch)) if order.shuffle else places


class GlobalShare:
    """One permutation of all records, dealt to the ranks in turn.

    The ranks' progress is then one prefix of it, so one number resumes them all at any world size.
    """

    def __init__(self, order: Order, epoch: int, history: History, placement: Placement) -> None:
        self.order, self.epoch, self._placement = order, epoch, placement
        self._seen = min(records_seen(history), order.size)
        self.length = share_length(order.size - self._seen, placement, order.remainder)

    def slots(self, positions: Array) -> tuple[Array, Array]:
        """The index at each position, and whether it is the record's own turn rather than padding."""
        places = positions * self._placement.world_size + (self._seen + self._placement.rank)
        valid = places < self.order.size
        return global_indexes(self.order, self.epoch, places if valid.all() else places % self.order.size), valid


class WindowIndexes(NamedTuple):
    start: int  # position
    indexes: Array
    valid: bool


def _select(runs: _Runs, wanted: _Runs) -> _Runs:
    """Lay `runs` end to end and keep the `wanted` ranges of the result."""
    offsets = [0, *itertools.accumulate(stop - start for start, stop in runs)]
    kept = []
    for start, stop in wanted:
        run = bisect.bisect_right(offsets, start) - 1
        while start < stop:
            end = min(stop, offsets[run + 1])
            kept.append((runs[run][0] + start - offsets[run], runs[run][0] + end - offsets[run]))
            start, run = end, run + 1
    return kept


def _total(runs: _Runs) -> int:
    return sum(stop - start for start, stop in runs)


class BlockShare:
    """Blocks of neighbouring records are shuffled, each rank takes a stretch of them, and shuffles it window by window.

    The ranks' orders, end to end, make one *line* of all records, which the epoch's first world size fixes. After a
    change of world size, the new ranks share out what is left of that line.
    """

    def __init__(self, order: Order, epoch: int, history: History, placement: Placement) -> None:
        self.order, self.epoch = order, epoch
        self._first_world = history[0][0] if history else placement.world_size
        taken = 0
        if _goes_on(history, placement.world_size):
            history, taken = history[:-1], int(history[-1][1])
        rest = [(0, order.size)]
        for world_size, seen in history:
            total = _total(rest)
            parts = enumerate(even_part(total, world_size, rank) for rank in range(min(world_size, total)))
            rest = _select(rest, [(start + taken_by(rank, world_size, seen), stop) for rank, (start, stop) in parts])
        total = _total(rest)
        self.length = max(share_length(total, placement, order.remainder) - taken, 0)
        start, stop = even_part(total, placement.world_size, placement.rank)
        self._runs = _select(rest, [(start + taken, min(stop, start + taken + self.length))])
        filler = stop - 1 if stop > start else placement.rank % max(total, 1)
        self._padding = _select(rest, [(filler, filler + 1)]) if _total(self._runs) < self.length else []

    def windows(self, first_position: int = 0, blocks: Array | None = None) -> Iterator[WindowIndexes]:
        """The rank's records from a position on, in groups that lie in few blocks. `blocks` gives those their edges."""
        position = 0
        rest_of_window = self._rest_of_window if blocks is None else self._windows_of_whole(blocks)
        for runs, valid in ((self._runs, True), (self._padding, False)):
            for start, stop in runs:
                skipped = min(max(first_position - position, 0), stop - start)
                start, position = start + skipped, position + skipped
                while start < stop:
                    indexes = rest_of_window(start, stop)
                    yield WindowIndexes(position, indexes, valid)
                    start, position = start + len(indexes), position + len(indexes)

    def _windows_of_whole(self, blocks: Array) -> Callable[[int, int], Array]:
        size, seed, shuffle, _, block_records, window_records, _ = self.order
        each, sizes, line = max(window_records // block_records, 1), np.diff(blocks), np.arange(len(blocks) - 1)
        if shuffle:
            line = permute(line, len(line), derive_key(Use.BLOCKS, seed, self.epoch))
        edges = offsets_of(sizes[line])

        def rest_of_window(start: int, stop: int) -> Array:
            first = (int(edges.searchsorted(start, "right")) - 1) // each * each
            own, (base, end) = line[first : first + each], _even_part_at(size, self._first_world, start)
            low, high = max(int(edges[first]), base), min(int(edges[first + len(own)]), end)
            places = np.arange(start, min(stop, high)) - low
            if shuffle:
                places = permute(places, high - low, derive_key(Use.WINDOW, seed, self.epoch, low))
            return runs_of(blocks[own], sizes[own])[places + (low - edges[first])]

        return rest_of_window

    def _rest_of_window(self, start: int, stop: int) -> Array:
        size, seed, shuffle, _, block, window_records, _ = self.order
        base, end = _even_part_at(size, self._first_world, start)
        low, high = _even_part_at(end - base, -(-(end - base) // window_records), start - base)
        low, high = base + low, base + high
        places = np.arange(start, min(stop, high))
        if not shuffle:
            return places
        # Find the window's records in order first: that takes a few operations for each block, not for each record.
        blocks, whole_blocks = np.arange(low // block, (high - 1) // block + 1), size // block
        movable = blocks < whole_blocks
        blocks[movable] = permute(blocks[movable], whole_blocks, derive_key(Use.BLOCKS, seed, self.epoch))
        # Rotating moves the block edges, and the short last block, from epoch to epoch.
        starts = blocks * block + derive_key(Use.ROTATION, seed, self.epoch) % size
        indexes = (starts[:, None] + np.arange(min(block, size))).ravel()[low % block :]
        indexes = indexes[permute(places - low, high - low, derive_key(Use.WINDOW, seed, self.epoch, low))]
        return np.subtract(indexes, size, out=indexes, where=indexes >= size)
