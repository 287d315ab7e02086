"""Gets a new transform to the persistent workers of a stock DataLoader, by having them started again.

This rests on DataLoader's private `_iterator`, `_get_iterator` and `_reset`.
"""

from __future__ import annotations

import os
import weakref
from typing import Any

from torch.utils.data import Subset

from .stock_loader import holds_no_other_dataset, loader_starting_workers

_all_copies: weakref.WeakSet[WorkerCopies] = weakref.WeakSet()


class WorkerCopies:
    """Knows the loaders whose workers may hold a copy of its owner."""

    def __init__(self) -> None:
        self._loaders: weakref.WeakSet[Any] = weakref.WeakSet()
        _all_copies.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if (loader := _persistent_loader()) is not None:
            self._loaders.add(loader)
        return WorkerCopies, ()

    def outdate(self) -> None:
        """A pass that is under way goes on as it was."""
        while self._loaders:
            loader = self._loaders.pop()
            if loader._iterator is not None:
                loader._iterator._reset = _start_anew


def _start_anew(loader: Any, *_: Any, **__: Any) -> None:
    """What `iter(loader)` then calls, in place of rewinding its workers."""
    loader._iterator = None
    loader._iterator = loader._get_iterator()


def _persistent_loader() -> Any:
    loader = loader_starting_workers()
    return loader if loader is not None and loader.persistent_workers else None


def _before_fork() -> None:
    loader = _persistent_loader() if _all_copies else None
    if loader is None:
        return
    dataset = loader.dataset
    while type(dataset) is Subset:
        dataset = dataset.dataset
    is_ours = holds_no_other_dataset(dataset)
    # The user's own dataset may hold any of them.
    for copies in [processing.copies for processing in dataset._processings()] if is_ours else list(_all_copies):
        copies._loaders.add(loader)


os.register_at_fork(before=_before_fork)
