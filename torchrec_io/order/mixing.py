"""Which source fills each slot of a weighted mix."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .._util.arrays import Array, offsets_of
from .permutation import Use, derive_key, random_bits
from .shares import History, Order, Placement, extend_history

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
        self._is_made = np.zeros(-(-_PERIOD // _CHUNK), bool)

    def _make(self, chunk: int) -> None:
        start, stop = chunk * _CHUNK, min((chunk + 1) * _CHUNK, _PERIOD)
        slots = np.arange(start, stop, dtype=np.uint64)
        # Noise above and the slot below, so that one sort of each group gives its slots. The filler sorts last.
        ranked = np.full(_CHUNK, 2**64 - 1, np.uint64)
        ranked[: len(slots)] = random_bits(self._key, slots) & np.uint64(0xFFFFFFFF << 32) | slots
        ranked.reshape(-1, _GROUP).sort(axis=1)
        sources = self._sources[start:stop] = self._unshuffled[ranked[: len(slots)].astype(np.uint32)]
        before, counts = _turns_by_chunk(tuple(self._quotas.tolist()))[chunk]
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

    def turns_before(self, slot: int, source: int) -> int:
        periods, within = divmod(slot, _PERIOD)
        self._make_those_of(np.array([within]))
        start = within - within % _CHUNK  # shuffling moves no slot out of its chunk
        earlier = np.concatenate([self._unshuffled[:start], self._sources[start:within]])
        return periods * int(self._quotas[source]) + int(np.count_nonzero(earlier == source))


@functools.lru_cache(4)
def pattern_of(quotas: tuple[int, ...], seed: int, epoch: int) -> Pattern:
    return Pattern(quotas, derive_key(Use.MIX_PATTERN, seed, epoch))


def pass_epoch(seed: int, epoch: int, source: int, number: int) -> int:
    """The epoch that a source is read with on its `number`th pass."""
    return derive_key(Use.MIX_PASS, seed, epoch, source, number)


def source_progress(order: Order, pattern: Pattern, source: int, history: History) -> tuple[int, History]:
    """The pass that a source is in, and its history there, when each rank mixes its own share of every source."""
    number, slot = 0, 0
    own: History = ()
    for world_size, taken in history:
        turns = pattern.turns_before(slot + taken, source) - pattern.turns_before(slot, source)
        slot += taken
        left = order.share(0, own, Placement(0, world_size)).length
        if turns and turns >= left:
            passes, turns = divmod(turns - left, order.share(0, (), Placement(0, world_size)).length)
            number, own = number + 1 + passes, ()
        own = extend_history(own, world_size, turns)
    return number, own
