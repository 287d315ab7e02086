"""Between a stream and its copies in workers that iterate it themselves, as inside a dataset of the user's."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import get_worker_info

from .position import Position

_MOST_WORKERS = 256


class _Numbers(ctypes.Structure):
    _fields_ = (
        ("choices", ctypes.c_int64),  # how often the stream's own process has chosen an epoch
        ("chosen_epoch", ctypes.c_int64),
        ("started_epoch", ctypes.c_int64),  # by the workers since then, or -1
        ("skips", ctypes.c_int64 * _MOST_WORKERS),
    )


def worker_and_count() -> tuple[int, int]:
    return (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)


class WorkerLink:
    """It takes shared memory only once a loader starts workers. Any other child process, such as a rank, has none."""

    def __init__(self) -> None:
        self._shared: Any = None
        self._pid = self._seen_choices = 0
        self._own_skips = [0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if get_spawning_popen() else vars(WorkerLink())

    @property
    def _numbers(self) -> Any:
        return self._shared if self._pid == os.getpid() or get_worker_info() else None

    def open(self) -> None:
        if not self._numbers:
            self._shared, self._pid, self._seen_choices = multiprocessing.RawValue(_Numbers, 0, 0, -1), os.getpid(), 0
            self._shared.skips[0] = self._own_skips[0]

    def announce(self, epoch: int) -> None:
        if (numbers := self._numbers) and not get_worker_info():
            self._seen_choices += 1
            numbers.choices, numbers.chosen_epoch, numbers.started_epoch = self._seen_choices, epoch, -1

    def catch_up(self, position: Position) -> None:
        """With what the other side has done."""
        if not (numbers := self._numbers):
            return
        if numbers.choices != self._seen_choices:
            self._seen_choices = numbers.choices
            position.set_epoch(numbers.chosen_epoch)
        elif numbers.started_epoch >= position.next_start().epoch and not get_worker_info():
            position.set_epoch(numbers.started_epoch + 1)

    def note_start(self, epoch: int) -> None:
        if not get_worker_info():
            self.announce(epoch + 1)
        elif numbers := self._numbers:
            numbers.started_epoch = epoch

    @property
    def has_started(self) -> bool:
        """Whether the latest pass was the workers'."""
        return bool(self._numbers) and self._numbers.started_epoch >= 0

    def _skips(self) -> Any:
        return self._numbers.skips if self._numbers else self._own_skips

    def reset_skips(self) -> None:
        """Each worker clears its own count, and those that no worker of this pass has."""
        skips, (worker, workers) = self._skips(), worker_and_count()
        for slot in (worker % len(skips), *range(workers, len(skips))):
            skips[slot] = 0

    def count_skip(self) -> None:
        skips = self._skips()
        skips[worker_and_count()[0] % len(skips)] += 1

    @property
    def skipped(self) -> int:
        return sum(self._skips())
