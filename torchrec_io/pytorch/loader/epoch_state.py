"""The few numbers that a stream and its workers' copies have in common.

They are private memory until a DataLoader starts workers, whose copies outlive an epoch if they are persistent. Any
other child process, such as a forked rank, gets numbers of its own.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import weakref
from collections.abc import Sequence
from multiprocessing import sharedctypes
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ..adapters.stock_loader import holds_no_other_dataset, loader_starting_workers

_EPOCH, _EPOCH_CHANGES, _STARTED, _HAS_WORKERS, _CURRENT_PASS, _WARNED_OF_RANK, _FIRST_COUNTER = range(7)
_COUNTERS = 250

_all_states: weakref.WeakSet[EpochState] = weakref.WeakSet()


class EpochState:
    """Each number has one writer."""

    # What the stream's RecordLoaders did, which workers need not know.
    loader_has_position = False
    epoch_that_a_loader_gave: int | None = None  # the first of its own accord, since the last `set_epoch`

    def __init__(self, *, counts_skips: bool, epoch: int = 0) -> None:
        self._adopt(np.zeros(_FIRST_COUNTER + 2 * _COUNTERS * counts_skips, np.int64))
        self._numbers[_EPOCH] = epoch

    def _adopt(self, numbers: Any) -> None:
        """A NumPy array, or a RawArray in shared memory."""
        self._shared = None if isinstance(numbers, np.ndarray) else numbers
        self._numbers = np.frombuffer(numbers, np.int64)
        self._counters = self._numbers[_FIRST_COUNTER:].reshape(-1, 2)  # for each worker: its pass, and its skips
        _all_states.add(self)

    def __getstate__(self) -> dict[str, Any]:
        if loader_starting_workers() is None:
            return {"numbers": self._numbers.copy()}
        _share([self])
        return {"numbers": self._shared}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._adopt(state["numbers"])

    @property
    def epoch(self) -> int:
        return int(self._numbers[_EPOCH])

    @property
    def epoch_changes(self) -> int:
        return int(self._numbers[_EPOCH_CHANGES])

    def set_epoch(self, epoch: int) -> None:
        self._numbers[_EPOCH], self._numbers[_STARTED] = epoch, False
        self._numbers[_EPOCH_CHANGES] += 1
        self.epoch_that_a_loader_gave = None

    def start_epoch(self) -> bool:
        """Whether it was started before, with no `set_epoch` since."""
        started, self._numbers[_STARTED] = bool(self._numbers[_STARTED]), True
        return started

    def first_rank_warning(self) -> bool:
        warned, self._numbers[_WARNED_OF_RANK] = bool(self._numbers[_WARNED_OF_RANK]), True
        return not warned

    @property
    def has_workers(self) -> bool:
        return bool(self._numbers[_HAS_WORKERS])

    def start_pass(self, identity: int, worker: int | None) -> None:
        """The workers of one pass give the same `identity`, which tells their counts from those of earlier passes."""
        self._numbers[_HAS_WORKERS], self._numbers[_CURRENT_PASS] = worker is not None, identity
        if len(self._counters):
            self._counters[(worker or 0) % _COUNTERS] = identity, 0

    def count_skip(self, worker: int) -> None:
        self._counters[worker % _COUNTERS, 1] += 1

    @property
    def skipped(self) -> int:
        return int(self._counters[self._counters[:, 0] == self._numbers[_CURRENT_PASS], 1].sum())


class HasEpochStates:
    """A dataset that can say which states its workers need."""

    def _epoch_states(self) -> Sequence[EpochState]:
        return ()


def _share(states: Sequence[EpochState]) -> None:
    for state in states:
        if state._shared is None:
            state._adopt(multiprocessing.RawArray(ctypes.c_int64, state._numbers.tolist()))


_copies_for_child: dict[EpochState, Array] = {}


def _before_fork() -> None:
    states = list(_all_states)
    loader = loader_starting_workers() if states else None
    if loader is None:
        _copies_for_child.update({state: state._numbers.copy() for state in states if state._shared is not None})
    elif holds_no_other_dataset(loader.dataset):
        _share(loader.dataset._epoch_states())  # type: ignore[attr-defined]
    else:  # the user's own dataset may hold any of them
        _share(states)


def _in_child() -> None:
    while _copies_for_child:
        state, numbers = _copies_for_child.popitem()
        state._adopt(numbers)


os.register_at_fork(before=_before_fork, after_in_parent=_copies_for_child.clear, after_in_child=_in_child)
for _size in (_FIRST_COUNTER, _FIRST_COUNTER + 2 * _COUNTERS):  # RawArray would do it too late for a pickler at work
    ForkingPickler.register(ctypes.c_int64 * _size, sharedctypes.reduce_ctype)
