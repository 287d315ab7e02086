"""A stock DataLoader's pass over a map-style dataset, on threads. Its sampler runs on the caller's."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset

from ..._util.threads import ordered_map
from ...order.permutation import Use, derive_key, random_bits
from ...pipeline.clock import Clock
from ...pipeline.run import read_records
from ...pipeline.source import Source
from ...records.selection import checked_indexes
from ..adapters.ranks import default_threads
from ..batches.collation import collate_batches
from .batching import Batch
from .devices import Delivery


def _batch(dataset: Any, source: Source, seed: int, numbered: tuple[int, list[Any]]) -> Batch:
    step, indexes = numbered
    while type(dataset) is Subset:
        indexes, dataset = [dataset.indices[index] for index in indexes], dataset.dataset
    numbers = source.selection.at(checked_indexes(indexes, len(source.selection)))
    key = derive_key(Use.WORKERS, seed, step)
    seeds = random_bits(key, np.arange(len(numbers))) if source.schema.is_random else np.zeros(len(numbers), np.uint64)
    [content] = collate_batches(read_records(source, numbers, seeds, key), [slice(0, len(numbers))], source.rules)
    return Batch(content, len(numbers), 0, 0)


class SampledPass:
    def __init__(self, loader: DataLoader[Any], source: Source) -> None:
        self._loader = loader
        assert loader.batch_sampler is not None
        indexes = iter(loader.batch_sampler)
        # Drawn as torch draws its workers' seed, so that the sampler's draws are the same as ever.
        seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=loader.generator))
        batches = ordered_map(
            functools.partial(_batch, loader.dataset, source, seed), enumerate(map(list, indexes)), default_threads()
        )
        self._batches = Delivery(None, loader.pin_memory and torch.cuda.is_available(), Clock()).one_ahead(batches)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches).content

    def __len__(self) -> int:
        return len(self._loader)
