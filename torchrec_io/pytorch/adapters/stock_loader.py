"""Lets our datasets run the passes of a stock DataLoader, which tells a dataset nothing of its batches or epochs.

Importing this wraps `DataLoader.__iter__` and `__len__`. For every other dataset they stay torch's own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, Subset, get_worker_info

from .internals import ACCELERATE_MARK


class ServesLoaders:
    """Each method gives None where it leaves the matter to torch."""

    def _pass_of(self, loader: DataLoader[Any]) -> Iterator[Any] | None:
        return None

    def _length_of(self, loader: DataLoader[Any]) -> int | None:
        return None

    def _attribute_of(self, loader: DataLoader[Any], name: str) -> Any:
        return None


def holds_no_other_dataset(dataset: object) -> bool:
    """Our own classes say so. A subclass of the user's may hold any."""
    return vars(type(dataset)).get("_is_self_contained", False)


def innermost(dataset: Any) -> Any:
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return dataset


def _server_of(loader: Any) -> ServesLoaders:
    dataset = innermost(getattr(loader, "__dict__", {}).get("dataset"))
    return dataset if isinstance(dataset, ServesLoaders) and not get_worker_info() else ServesLoaders()


def _wrap(name: str, method: str) -> None:
    own: Callable[[Any], Any] = getattr(DataLoader, name)

    @functools.wraps(own)
    def wrapper(loader: DataLoader[Any]) -> Any:
        served = getattr(_server_of(loader), method)(loader)
        return own(loader) if served is None else served

    setattr(DataLoader, name, wrapper)


class _Attribute:
    """One that only the loaders of our streams have."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, loader: Any, kind: type | None = None) -> Any:
        if (value := _server_of(loader)._attribute_of(loader, self._name)) is None:
            raise AttributeError(f"{type(loader).__name__!r} object has no attribute {self._name!r}")
        return value


_wrap("__iter__", "_pass_of")
_wrap("__len__", "_length_of")
for _name in ("set_epoch", ACCELERATE_MARK):
    setattr(DataLoader, _name, _Attribute(_name))
