"""A stream under a stock DataLoader: a RecordLoader with the same settings makes the batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from ...order.shares import Placement
from ..adapters.internals import ACCELERATE_MARK, accelerator_that_prepares
from ..adapters.stock_loader import ServesLoaders
from .record_loader import WORKER_OPTIONS, RecordLoader
from .stream import Stream, core_of


def record_loader_of(loader: Any) -> RecordLoader | None:
    """The loader itself, or the one that stands in for it. None where torch's own iterator asks for samples."""
    if isinstance(loader, RecordLoader):
        return loader
    stream = getattr(loader, "dataset", None)
    is_plain = isinstance(stream, Stream) and type(stream).__iter__ is Stream.__iter__
    if not (is_plain and isinstance(loader, DataLoader)):
        return None
    if not (loader.batch_size or core_of(loader.dataset).plan.is_bucketed):  # type: ignore[arg-type]
        return None
    if "_record_loader" not in vars(loader):
        vars(loader)["_record_loader"] = RecordLoader(stream, loader.batch_size, drop_last=loader.drop_last)
    inner: RecordLoader = vars(loader)["_record_loader"]
    for name in (*WORKER_OPTIONS, "pin_memory", "collate_fn"):
        object.__setattr__(inner, name, getattr(loader, name))
    inner.may_skip_workers = True
    return inner


def runs_its_passes(loader: Any) -> RecordLoader | None:
    """The same, unless the loader's class may iterate in a way of its own."""
    return record_loader_of(loader) if type(loader).__iter__ in (DataLoader.__iter__, RecordLoader.__iter__) else None


class ServingStream(ServesLoaders, Stream):
    def _pass_of(self, loader: DataLoader[Any]) -> Iterator[Any] | None:
        inner = record_loader_of(loader)
        return None if inner is None else iter(inner)

    def _length_of(self, loader: DataLoader[Any]) -> int | None:
        inner = runs_its_passes(loader)
        return None if inner is None else len(inner)

    def _attribute_of(self, loader: DataLoader[Any], name: str) -> Any:
        if name != ACCELERATE_MARK:
            return self.set_epoch
        accelerator = accelerator_that_prepares()
        if not accelerator or runs_its_passes(loader) is None:
            return None
        if self._core.ranks.given == Placement(0, 1) and accelerator.num_processes > 1:
            return None  # Accelerate is to shard it
        if accelerator.split_batches:
            raise ValueError("A stream shards itself, so leave split_batches out, and give each rank's batch size.")
        shares_a_model = getattr(getattr(accelerator, "parallelism_config", None), "non_data_parallel_size", 1) > 1
        if shares_a_model and not self._core.ranks.given:
            raise ValueError("These ranks share a model. Give the stream the data-parallel rank= and world_size=.")
        self._core.device = accelerator.device if accelerator.device_placement else None
        return True
