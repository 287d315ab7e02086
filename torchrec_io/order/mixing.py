"""Which source fills each slot of a weighted mix."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .._util.arrays import Array
from .permutation import Use, derive_key, random_bits
from .shares import History, Order, Placement, extend_history

_PERIOD = 262_139  # a prime, so that no world size makes a rank meet the same slots again and again
_GROUP = 20  # slots that are shuffled among themselves: any longer stretch holds the weights to a few records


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


def _shuffled_within_groups(key: int) -> Array:
    slots = np.arange(_PERIOD, dtype=np.uint64)
    # Noise above and the slot below, so that one sort of each group gives its slots. The filler sorts last.
    ranked = np.full(_PERIOD + -_PERIOD % _GROUP, 2**64 - 1, np.uint64)
    ranked[:_PERIOD] = random_bits(key, slots) & np.uint64(0xFFFFFFFF << 32) | slots
    ranked.reshape(-1, _GROUP).sort(axis=1)
    return ranked[:_PERIOD].astype(np.uint32)


class Pattern:
    def __init__(self, quotas: tuple[int, ...], key: int) -> None:
        self._quotas = np.array(quotas)
        self._sources = _evenly_spread(quotas)[_shuffled_within_groups(key)]
        self._turns = np.empty(_PERIOD, np.int32)
        self._turns[np.argsort(self._sources, kind="stable")] = np.concatenate([np.arange(quota) for quota in quotas])

    def at(self, slots: Array) -> tuple[Array, Array]:
        """Each slot's source, and how many earlier slots that source filled."""
        periods, within = np.divmod(slots, _PERIOD)
        sources = self._sources[within]
        return sources, periods * self._quotas[sources] + self._turns[within]

    def turns_before(self, slot: int, source: int) -> int:
        periods, within = divmod(slot, _PERIOD)
        return periods * int(self._quotas[source]) + int(np.count_nonzero(self._sources[:within] == source))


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
