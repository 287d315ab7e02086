"""Which source fills each slot of a weighted mix, and how far each source has got."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, offsets_of
from .permutation import Use, derive_key, random_bits
from .shares import History, Order, Placement, Taken

_PERIOD = 262_139  # a prime, so that no world size makes a rank meet the same slots again and again
_GROUP = 20  # slots that are shuffled among themselves: any longer stretch holds the weights to a few records
_CHUNK = 820 * _GROUP


def quotas_of(weights: Sequence[float]) -> tuple[int, ...]:
    """Each source's slots in a period. A weight above zero gets at least one."""
    total = sum(map(Fraction, weights))
    quotas = [max(round(Fraction(weight) / total * _PERIOD), int(weight > 0)) for weight in weights]
    quotas[quotas.index(max(quotas))] += _PERIOD - sum(quotas)
    return tuple(quotas)


@functools.lru_cache(4)
def _evenly_spread(quotas: tuple[int, ...]) -> Array:
    """Each slot's source, before the groups are shuffled."""
    times = np.concatenate([((2 * np.arange(quota) + 1) << 40) // max(2 * quota, 1) for quota in quotas])
    sources = np.arange(len(quotas), dtype=np.min_scalar_type(len(quotas)))  # narrow types sort by radix
    return np.repeat(sources, quotas)[np.argsort(times, kind="stable")]


@functools.lru_cache(4)
def _turns_by_chunk(quotas: tuple[int, ...]) -> Array:
    """For each chunk: every source's turns before it, and in it."""
    chunks = np.split(_evenly_spread(quotas), range(_CHUNK, _PERIOD, _CHUNK))
    counts = np.array([np.bincount(chunk, minlength=len(quotas)) for chunk in chunks])
    return np.stack([counts.cumsum(axis=0) - counts, counts], axis=1)


class Pattern:
    """A period's slots. It works out a chunk of them when that is first asked for, so that an epoch starts at once."""

    def __init__(self, quotas: tuple[int, ...], key: int) -> None:
        self._quotas, self._key, self._unshuffled = np.array(quotas), key, _evenly_spread(quotas)
        self._sources, self._turns = np.empty_like(self._unshuffled), np.empty(_PERIOD, np.int32)
        self._is_made, self._turns_by_chunk = np.zeros(-(-_PERIOD // _CHUNK), bool), _turns_by_chunk(quotas)

    def _make(self, chunk: int) -> None:
        start, stop = chunk * _CHUNK, min((chunk + 1) * _CHUNK, _PERIOD)
        slots = np.arange(start, stop, dtype=np.uint64)
        # Noise above and the slot below, so that one sort of each group gives its slots. The filler sorts last.
        ranked = np.full(_CHUNK, 2**64 - 1, np.uint64)
        ranked[: len(slots)] = random_bits(self._key, slots) & np.uint64(0xFFFFFFFF << 32) | slots
        ranked.reshape(-1, _GROUP).sort(axis=1)
        sources = self._sources[start:stop] = self._unshuffled[ranked[: len(slots)].astype(np.uint32)]
        before, counts = self._turns_by_chunk[chunk]
        turns = np.arange(len(slots)) + np.repeat(before - offsets_of(counts)[:-1], counts)
        self._turns[start:stop][np.argsort(sources, kind="stable")] = turns
        self._is_made[chunk] = True

    def _make_those_of(self, slots: Array) -> None:
        if not self._is_made.all():
            is_wanted = np.bincount(slots // _CHUNK, minlength=len(self._is_made)) > 0
            for chunk in np.flatnonzero(is_wanted & ~self._is_made).tolist():
                self._make(chunk)

    def at(self, slots: Array) -> tuple[Array, Array]:
        """Each slot's source, and how many earlier slots that source filled."""
        periods = slots // _PERIOD
        within = slots - periods * _PERIOD
        self._make_those_of(within)
        sources = self._sources[within]
        return sources, periods * self._quotas.take(sources) + self._turns[within]

    def turns_before(self, slot: int) -> Array:
        """Of each source."""
        periods, within = divmod(slot, _PERIOD)
        self._make_those_of(np.array([within]))
        in_chunk = np.bincount(self._sources[within - within % _CHUNK : within], minlength=len(self._quotas))
        return periods * self._quotas + self._turns_by_chunk[within // _CHUNK, 0] + in_chunk


@functools.lru_cache(4)
def pattern_of(quotas: tuple[int, ...], seed: int, epoch: int) -> Pattern:
    return Pattern(quotas, derive_key(Use.MIX_PATTERN, seed, epoch))


class SourcePlace(NamedTuple):
    """The pass that a source is in, and its history there."""

    key: int | str  # keeps its passes' orders apart from other sources'
    number: int = 0
    history: History = ()
    size: int = 0  # this and `stored` are the pass's own, where the source has grown since it began
    stored: int = 0

    def order(self, whole: Order) -> Order:
        """Ranks must finish a pass together, or one state could not describe them all."""
        return whole._replace(remainder="pad", size=self.size or whole.size, stored=self.stored)

    def following(self, passes: int = 1) -> SourcePlace:
        return SourcePlace(self.key, self.number + passes)

    def advanced(self, whole: Order, world_size: int, turns: Taken) -> SourcePlace:
        if not turns:
            return self
        left = self.order(whole).share(0, self.history, Placement(0, world_size)).length
        if turns < left:
            return self._replace(history=self.order(whole).advanced(self.history, world_size, turns))
        passes, turns = divmod(turns - left, -(-whole.size // world_size))
        return self.following(1 + passes)._replace(history=whole.advanced((), world_size, turns))


class MixPlace(NamedTuple):
    """Where a mix's epoch starts. A mix is one schedule without end, and its epochs are stretches of it."""

    origin: int  # the epoch that the schedule is drawn for
    sources: tuple[SourcePlace, ...]  # at `slot`, where the weights last changed
    slot: int = 0
    dealt: tuple[tuple[int, int], ...] = ()  # since then: a (ranks, samples of them all) pair for each stretch
    done: int = 0  # of this epoch's samples, before the weights changed
    epochs_to_skip: int = 0  # whole ones, whose length is known only with the ranks and the batch size
    absent: tuple[str, ...] = ()  # sources that were taken out, as JSON, so that they go on if they come back

    def after(self, ranks: int, samples: int) -> MixPlace:
        dealt = self.dealt
        if dealt and dealt[-1][0] == ranks:
            dealt, samples = dealt[:-1], dealt[-1][1] + samples
        return self._replace(dealt=(*dealt, (ranks, samples))) if samples else self

    def folded(self, pattern: Pattern, orders: Sequence[Order]) -> MixPlace:
        """The same place, with all that was dealt counted in its sources."""
        slot, sources = self.slot, self.sources
        for ranks, samples in self.dealt:
            each, spare = divmod(samples, ranks)
            turns: list[Taken] = (pattern.turns_before(slot + each) - pattern.turns_before(slot)).tolist()
            if spare:
                turns[int(pattern.at(np.array([slot + each]))[0][0])] += Fraction(spare, ranks)
            slot += each + (spare > 0)
            each_source = zip(sources, orders, turns, strict=True)
            sources = tuple(source.advanced(order, ranks, own) for source, order, own in each_source)
        return self._replace(sources=sources, slot=slot, dealt=())
