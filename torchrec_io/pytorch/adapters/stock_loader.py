"""What a stock DataLoader does not tell its dataset, read off the call stack.

All of this rests on the internals of torch, Lightning and Accelerate, and tests fail when they change.
Where nothing is recognised, samples are filled dicts, and a worker that misses `set_epoch` warns of the repeat.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, Subset

_FETCHERS = "torch.utils.data._utils.fetch"


def holds_no_other_dataset(dataset: object) -> bool:
    """Our own classes say so. A subclass of the user's may hold any."""
    return vars(type(dataset)).get("_is_self_contained", False)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _class_names(value: object) -> set[str]:
    return {kind.__name__ for kind in type(value).__mro__}


def collate_fn_behind(caller: FrameType) -> Any:
    """The function that gets a batch of the samples that `caller` asks for, if nothing else can see them first."""
    frame: FrameType | None = caller
    while frame and frame.f_code is Subset.__getitems__.__code__:
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__") != _FETCHERS:
        return None
    fetcher = frame.f_locals.get("self")
    return getattr(fetcher, "collate_fn", None) if getattr(fetcher, "auto_collation", False) else None


def loader_at(caller: FrameType) -> DataLoader[Any] | None:
    """The loader that `caller` is a method of."""
    loader = caller.f_locals.get("self")
    return loader if isinstance(loader, DataLoader) else None


def loader_starting_workers() -> DataLoader[Any] | None:
    """During a fork, or the pickling for a spawn: the loader that it is for."""
    for frame in _frames():
        if frame.f_code.co_name == "__init__" and "_BaseDataLoaderIter" in _class_names(frame.f_locals.get("self")):
            return frame.f_locals.get("loader")
    return None


def accelerate_is_sharding() -> bool:
    """Whether the caller is one of Accelerate's wrappers that keep one part in N. They leave no other sign."""
    for frame in _frames() if "accelerate.data_loader" in sys.modules else ():
        if frame.f_globals.get("__name__") != "accelerate.data_loader":
            continue
        if _class_names(frame.f_locals.get("self")) & {"DataLoaderDispatcher", "IterableDatasetShard"}:
            return True
    return False


def accelerate_is_calling() -> bool:
    return any(frame.f_globals.get("__name__") == "accelerate.data_loader" for frame in _frames())


def lightning_object_behind(caller: FrameType) -> Any:
    """The loop or Fabric loader that is setting a sampler's epoch from `caller`, or None."""
    frame: FrameType | None = caller
    if caller.f_code.co_name != "_set_sampler_epoch":
        return None
    while frame and "self" not in frame.f_locals:
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def lightning_is_fetching() -> bool:
    return any(frame.f_globals.get("__name__", "").endswith(".loops.fetchers") for frame in _frames())
