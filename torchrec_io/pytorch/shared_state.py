"""The few numbers that a stream and its workers' copies have in common."""

from __future__ import annotations

from typing import Any

import torch

_EPOCH, _EPOCH_CHANGES, _STARTED, _HAS_WORKERS, _CURRENT_PASS, _FIRST_COUNTER = range(6)
_COUNTERS = 250


class SharedState:
    """In shared memory, because persistent workers keep their copy of the dataset. Each number has one writer."""

    def __init__(self) -> None:
        self.__setstate__({"tensor": torch.zeros(_FIRST_COUNTER + 2 * _COUNTERS, dtype=torch.int64, device="cpu")})

    def __getstate__(self) -> dict[str, Any]:
        return {"tensor": self._tensor}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._tensor = state["tensor"].share_memory_()
        self._numbers = self._tensor.numpy()
        self._counters = self._numbers[_FIRST_COUNTER:].reshape(-1, 2)  # for each worker: its pass, and its skips

    @property
    def epoch(self) -> int:
        return int(self._numbers[_EPOCH])

    @property
    def epoch_changes(self) -> int:
        return int(self._numbers[_EPOCH_CHANGES])

    def set_epoch(self, epoch: int) -> None:
        self._numbers[_EPOCH], self._numbers[_STARTED] = epoch, False
        self._numbers[_EPOCH_CHANGES] += 1

    def start_epoch(self) -> bool:
        """Whether it was started before, with no `set_epoch` since."""
        started, self._numbers[_STARTED] = bool(self._numbers[_STARTED]), True
        return started

    @property
    def has_workers(self) -> bool:
        return bool(self._numbers[_HAS_WORKERS])

    def start_pass(self, identity: int, worker: int | None) -> None:
        """The workers of one pass give the same `identity`, which tells their counts from those of earlier passes."""
        self._numbers[_HAS_WORKERS], self._numbers[_CURRENT_PASS] = worker is not None, identity
        self._counters[(worker or 0) % _COUNTERS] = identity, 0

    def count_skip(self, worker: int | None) -> None:
        self._counters[(worker or 0) % _COUNTERS, 1] += 1

    @property
    def skipped(self) -> int:
        return int(self._counters[self._counters[:, 0] == self._numbers[_CURRENT_PASS], 1].sum())
