"""A stock DataLoader's pass over a map-style dataset, on threads. Its sampler runs on the caller's."""

from __future__ import annotations

import array
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, Subset

from ..._util.arrays import Array, offsets_of, slices_between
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

_GROUP_BYTES, _GROUP_BATCHES = 16 << 20, 16  # the sampler runs this far ahead for each job


def _index_batches(batches: Any) -> Iterator[Array]:
    sampler: Any = getattr(batches, "sampler", None)
    is_usual = type(batches) is BatchSampler and type(sampler) is RandomSampler and sampler.generator is None
    if not (is_usual and not sampler.replacement and len(sampler) == len(sampler.data_source)):
        yield from (np.frombuffer(array.array("q", batch), np.int64) for batch in batches)
        return
    # The draws of `shuffle=True`, with no Python object for each index. Those would take longer than a table's rows.
    generator = torch.Generator().manual_seed(_drawn_seed(None))
    order = torch.randperm(len(sampler), generator=generator, device="cpu").numpy()
    yield from (order[step * batches.batch_size :][: batches.batch_size] for step in range(len(batches)))


def _drawn_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def _groups(indexes: Iterator[Any], source: Source) -> Iterator[list[Array]]:
    """Small batches are decoded together."""
    size = source.footprint.bytes_for(source.mean_record_bytes)
    most_samples = 0 if source.footprint.inflates or not source.is_even else _GROUP_BYTES // size
    group, samples = [], 0
    for batch in indexes:
        group.append(batch)
        samples += len(group[-1])
        if samples >= most_samples or len(group) == _GROUP_BATCHES:
            yield group
            group, samples = [], 0
    yield from [group] if group else ()


def _batches(dataset: Any, source: Source, seed: int, numbered: tuple[int, list[Array]]) -> list[Batch]:
    place, group = numbered
    indexes, edges = np.concatenate(group), offsets_of(list(map(len, group))).tolist()
    while type(dataset) is Subset:
        indexes, dataset = np.array([dataset.indices[index] for index in indexes.tolist()]), dataset.dataset
    numbers = source.selection.at(checked_indexes(indexes, len(source.selection)))
    key = derive_key(Use.WORKERS, seed, place)
    columns = read_records(source, numbers, random_bits(key, np.arange(len(numbers))), key)
    contents = collate_batches(columns, slices_between(edges), source.rules)
    return [Batch(content, len(own), 0, 0) for content, own in zip(contents, group, strict=True)]


class SampledPass:
    def __init__(self, loader: DataLoader[Any], source: Source) -> None:
        self._loader = loader
        indexes = _index_batches(loader.batch_sampler)
        seed = _drawn_seed(loader.generator)  # as torch draws its workers' seed, so that later draws are as ever
        work = functools.partial(_batches, loader.dataset, source, seed)
        by_group = ordered_map(work, enumerate(_groups(indexes, source)), default_threads())
        batches = itertools.chain.from_iterable(by_group)
        self._batches = Delivery(None, loader.pin_memory and torch.cuda.is_available(), Clock()).one_ahead(batches)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches).content

    def __len__(self) -> int:
        return len(self._loader)
