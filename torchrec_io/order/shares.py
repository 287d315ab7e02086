"""Which records a rank gets in an epoch, and in what order.

A rank's *positions* count its records from 0. An *index* is a place in the dataset.
"""

from __future__ import annotations

import bisect
import functools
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
_LANES = 16  # the shards that a rank reads at once under shard order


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
    blocks: str = ""  # "dealt" to the ranks in turn, or each a whole "shard". Else each rank takes a stretch of them.

    @property
    def name(self) -> str:
        return "shard" if self.blocks == "shard" else "block" if self.block_records else "global"

    def in_blocks(self, record_bytes: int, budget: int, fewest_blocks: int = _FEWEST_BLOCKS) -> Order:
        """Two windows share the budget: one is handed out while the next is read."""
        window = budget // 2 if self.shuffle else min(budget // 2, _UNSHUFFLED_WINDOW_BYTES)
        block = min(_BLOCK_BYTES, window // fewest_blocks)
        weight = record_bytes + _BOOKKEEPING_BYTES
        block_records = -(-block // max(record_bytes, 32)) or 1
        return self._replace(block_records=block_records, window_records=max(window // weight, 1))

    def share(self, epoch: int, history: History, placement: Placement) -> GlobalShare | BlockShare:
        in_blocks = {"": BlockShare, "dealt": DealtShare, "shard": ShardShare}[self.blocks]
        return (in_blocks if self.block_records else GlobalShare)(self, epoch, history, placement)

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
        self.order, self.epoch, self._placement = order, epoch, placement
        self._first_world = history[0][0] if history else placement.world_size
        taken = 0
        if _goes_on(history, placement.world_size):
            history, taken = history[:-1], int(history[-1][1])
        self._rest = [(0, order.size)]
        for world_size, seen in history:
            self._rest = _select(self._rest, self._not_taken(_total(self._rest), world_size, seen))
        total = _total(self._rest)
        self.length = max(share_length(total, placement, order.remainder) - taken, 0)
        start, stop = even_part(total, placement.world_size, placement.rank)
        self._runs = self._in_line([(start + taken, min(stop, start + taken + self.length))])
        filler = stop - 1 if stop > start else placement.rank % max(total, 1)
        self._padding = self._in_line([(filler, filler + 1)]) if _total(self._runs) < self.length else []

    def _not_taken(self, total: int, world_size: int, seen: Taken) -> _Runs:
        parts = enumerate(even_part(total, world_size, rank) for rank in range(min(world_size, total)))
        return [(start + taken_by(rank, world_size, seen), stop) for rank, (start, stop) in parts]

    def _in_line(self, runs: _Runs) -> _Runs:
        return _select(self._rest, runs)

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
        size, seed, shuffle, _, block_records, window_records, *_ = self.order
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
        size, seed, shuffle, _, block, window_records, *_ = self.order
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


class DealtShare(BlockShare):
    """Unshuffled blocks are dealt to the ranks in turn, so that they go through the stored order together.

    What is too little for a whole round is shared evenly. New ranks deal what is left in the same way.
    """

    def _not_taken(self, total: int, world_size: int, seen: Taken) -> _Runs:
        block = self.order.block_records
        rounds = min(int(seen) // block, total // (block * world_size))
        start = rounds * block * world_size
        size = min(block * world_size, total - start)
        parts = super()._not_taken(size, world_size, seen - rounds * block)
        return [*((start + first, start + stop) for first, stop in parts), (start + size, total)]

    def _in_line(self, runs: _Runs) -> _Runs:
        """Its line is the ranks' shares end to end, which `_rest_of_window` maps to records."""
        return [(start, stop) for start, stop in runs if start < stop]

    def _rest_of_window(self, start: int, stop: int) -> Array:
        block, total, world_size = self.order.block_records, _total(self._rest), self._placement.world_size
        base = _even_part_at(total, world_size, start)[0]
        rank = bisect.bisect(range(world_size), base, key=lambda rank: even_part(total, world_size, rank)[0]) - 1
        window = max(self.order.window_records // block, 1) * block
        window_end = ((start - base) // window + 1) * window
        rounds, within = np.divmod(np.arange(start - base, min(stop - base, window_end)), block)
        whole_rounds, spare = divmod(total, block * world_size)
        in_round = np.where(rounds < whole_rounds, rank * block, even_part(spare, world_size, rank)[0])
        places = rounds * block * world_size + in_round + within
        starts, stops = np.array(self._rest).T
        edges = offsets_of(stops - starts)
        runs = edges.searchsorted(places, "right") - 1
        return places + (starts - edges[:-1])[runs]


class ShardShare(BlockShare):
    """Whole shards are shuffled, or else dealt in turn, and each rank takes a stretch of them.

    A shuffled stretch is cut into *lanes*, and each window takes the next records of every lane. So each shard is read
    from its start to its end.
    """

    def windows(self, first_position: int = 0, blocks: Array | None = None) -> Iterator[WindowIndexes]:
        assert blocks is not None
        for start, indexes, valid in super().windows(first_position, blocks):
            # Padding repeats a shard's first record, which is the quickest to reach.
            yield WindowIndexes(start, indexes if valid else blocks[blocks.searchsorted(indexes, "right") - 1], valid)

    def _windows_of_whole(self, blocks: Array) -> Callable[[int, int], Array]:
        size, seed, shuffle, _, _, window_records, *_ = self.order
        line = np.arange(len(blocks) - 1)
        if shuffle:
            line = permute(line, len(line), derive_key(Use.BLOCKS, seed, self.epoch))
        else:
            line = np.argsort(line % self._first_world, kind="stable")
        shards = list(zip(blocks[line].tolist(), blocks[line + 1].tolist(), strict=True))

        @functools.lru_cache(1)
        def lanes_of(base: int, end: int) -> list[_Runs]:
            own = _select(shards, [(base, end)])
            count = min(_LANES, len(own))
            if not shuffle:
                return [sorted(own)]
            return [own[slice(*even_part(len(own), count, lane))] for lane in range(count)]

        def rest_of_window(start: int, stop: int) -> Array:
            base, end = _even_part_at(size, self._first_world, start)
            lanes, windows = lanes_of(base, end), -(-(end - base) // window_records)
            lengths = list(map(_total, lanes))

            def reached(window: int) -> list[int]:
                return [length * window // windows for length in lengths]

            window = bisect.bisect(range(windows), start - base, key=lambda window: sum(reached(window))) - 1
            stretches = zip(lanes, reached(window), reached(window + 1), strict=True)
            runs = [run for lane, first, last in stretches for run in _select(lane, [(first, last)])]
            starts, stops = np.array(runs).T
            indexes, low = runs_of(starts, stops - starts), base + sum(reached(window))
            places = np.arange(start, min(stop, low + len(indexes))) - low
            key = derive_key(Use.WINDOW, seed, self.epoch, low)
            return indexes[permute(places, len(indexes), key) if shuffle else places]

        return rest_of_window
