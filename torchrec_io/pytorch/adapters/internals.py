"""All that rests on the call stack or the private fields of torch, Lightning and Accelerate. Tests watch each."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch.distributed
from torch.utils._pytree import register_pytree_node as register_pytree_node
from torch.utils.data import DataLoader, Subset
from torch.utils.data._utils.collate import default_collate_fn_map as default_collate_fn_map
from torch.utils.data.dataloader import _BaseDataLoaderIter

ACCELERATE_MARK = "_is_accelerate_prepared"  # `prepare` returns a loader that has it as it is


def _callers() -> Iterator[tuple[str, FrameType]]:
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:
        yield frame.f_globals.get("__name__", ""), frame


def collate_fn_of_caller() -> Any:
    """Called by a dataset's method: the function that gets its samples, if nothing else can see them first."""
    frame: Any = sys._getframe(2)
    while frame.f_code is Subset.__getitems__.__code__:
        frame = frame.f_back
    fetcher = frame.f_locals.get("self") if frame.f_globals.get("__name__") == "torch.utils.data._utils.fetch" else None
    return getattr(fetcher, "collate_fn", None) if getattr(fetcher, "auto_collation", False) else None


def call_before_iterating(listener: Callable[[DataLoader[Any]], None]) -> None:
    """With each loader that makes an iterator of torch's, before it starts any worker."""
    initialise = _BaseDataLoaderIter.__init__

    @functools.wraps(initialise)
    def announced(iterator: Any, loader: DataLoader[Any], *others: Any, **options: Any) -> None:
        iterator._shutdown = True  # for its __del__, if the listener raises
        listener(loader)
        initialise(iterator, loader, *others, **options)

    _BaseDataLoaderIter.__init__ = announced  # type: ignore[assignment, method-assign]


def restart_persistent_workers(loader: Any) -> None:
    def start_anew(loader: Any, *_: Any, **__: Any) -> None:
        loader._iterator = None
        loader._iterator = loader._get_iterator()

    if loader._iterator is not None:
        loader._iterator._reset = start_anew


def end_workers(iterator: Any) -> None:
    iterator._shutdown_workers()


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def collectives_so_far() -> int:
    return getattr(torch.distributed.group.WORLD, "_get_sequence_number_for_group", int)()


def accelerator_that_prepares() -> Any:
    callers = (frame for module, frame in _callers() if module == "accelerate.accelerator")
    return next((frame.f_locals["self"] for frame in callers if frame.f_code.co_name == "prepare_data_loader"), None)


def accelerate_is_sharding() -> bool:
    """Whether the caller is one of Accelerate's wrappers that keep one part in N. They leave no other sign."""
    owners = (frame.f_locals.get("self") for module, frame in _callers() if module == "accelerate.data_loader")
    kinds = {kind.__name__ for owner in owners for kind in type(owner).__mro__}
    return not kinds.isdisjoint({"DataLoaderDispatcher", "IterableDatasetShard"})


def fabric_is_calling() -> bool:
    frames = (frame for module, frame in _callers() if module.endswith("fabric.wrappers"))
    return any(frame.f_code.co_name == "__iter__" for frame in frames)


def lightning_is_fetching() -> bool:
    return any(module.endswith(".loops.fetchers") for module, _ in _callers())


def count_in_floats(trainer: Any) -> None:
    """Lightning takes the ranks' mean count of samples as an integer, which skews a mean where they differ."""
    for metric in (own for own in trainer._results.values() if hasattr(own, "cumulated_batch_size")):
        metric.cumulated_batch_size = metric.cumulated_batch_size.float()
