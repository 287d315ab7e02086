"""The map-style dataset."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ...errors import FeatureError
from ...features.columns import Columns
from ...pipeline.run import read_records
from ...records.patterns import Paths
from ...records.selection import checked_indexes
from ..adapters.internals import collate_fn_of_caller
from ..adapters.ranks import default_threads
from ..adapters.stock_loader import ServesLoaders
from ..batches.collation import samples_for, takes_rows
from ..batches.samples import sample_at
from ..loader.sampled_pass import SampledPass
from ..transforms.randomness import generators_preserved
from .argument_types import Features, SampleTransform
from .base import DatasetBase


class RecordDataset(DatasetBase, ServesLoaders, Dataset[Any]):
    """Records by number, for any sampler. It has `len` and `[i]`, seeds nothing and skips nothing.

    A random read of a gzip shard inflates about 256 KiB, so shuffle such shards with an `IterableRecordDataset`.

    Args:
        source: As in `IterableRecordDataset`.
        features: As in `IterableRecordDataset`.
        transform: As in `IterableRecordDataset`.
        as_tuple: As in `IterableRecordDataset`.
        format: As in `IterableRecordDataset`.
        compression: As in `IterableRecordDataset`.
        verify: As in `IterableRecordDataset`.
        index_dir: As in `IterableRecordDataset`.
        storage_options: As in `IterableRecordDataset`.

    Example:
        >>> dataset = rio.RecordDataset("train/*", {"label": rio.Int64()})
        >>> len(dataset), dataset[17]
        (64, {'label': tensor(7)})
    """

    _is_self_contained = True

    def __init__(
        self,
        source: Paths,
        features: Features = None,
        *,
        transform: SampleTransform = None,
        as_tuple: Sequence[str] | None = None,
        format: str = "auto",
        compression: str | None = "auto",
        verify: bool = True,
        index_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._open(
            source,
            features,
            transform,
            as_tuple,
            seeded=False,
            format=format,
            compression=compression,
            verify=verify,
            index_dir=index_dir,
            storage_options=storage_options,
        )

    @functools.cached_property
    def classes(self) -> list[str]:
        """The class names by label, as in `ImageFolder`."""
        if self._label_name() not in self.class_names:
            raise AttributeError("These shards have no classes. List their names in a classes.json beside them.")
        return self.class_names[self._label_name()]

    @functools.cached_property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each class name, as in `ImageFolder`."""
        return {name: label for label, name in enumerate(self.classes)}

    @functools.cached_property
    def targets(self) -> list[Any]:
        """Each record's label, as in `ImageFolder`. The first use reads all records."""
        try:
            return self.column(self._label_name()).tolist()
        except FeatureError as error:
            raise AttributeError(f"targets are the feature 'label', which cannot be read. {error}") from None

    def _plain_class(self) -> type:
        return RecordDataset

    def __len__(self) -> int:
        return self.num_records

    def __getitem__(self, index: int) -> Any:
        try:
            index = operator.index(index)
        except TypeError:
            raise TypeError(f"A record number must be an integer; got {index!r}. For several, use select().") from None
        return sample_at(self._read([index]), 0, self._rules())

    def __getitems__(self, indexes: Sequence[int]) -> list[Any]:
        if type(self).__getitem__ is not RecordDataset.__getitem__:
            return [self[index] for index in indexes]
        as_rows = takes_rows(collate_fn_of_caller())
        return list(samples_for(self._read(indexes), self._rules(), as_rows))

    def _read(self, indexes: Sequence[int]) -> Columns:
        self._source = self._processing.applied_to(self._source)
        self._source.index()
        numbers = self._source.selection.at(checked_indexes(indexes, self.num_records))
        seeds = np.zeros(len(numbers), np.uint64)
        if self._source.schema.is_random:  # a fused crop draws from the generator that torchvision's own would use
            seeds[:] = torch.randint(2**62, (len(numbers),), device="cpu").numpy()
        threads = 1 if len(numbers) < 2 or get_worker_info() else default_threads()
        return read_records(self._source, numbers, seeds, int(seeds[0]) if len(seeds) else 0, threads)

    def _pass_of(self, loader: DataLoader[Any]) -> Iterator[Any] | None:
        """Where its workers would run no Python of the user's, threads do their work and spare the copies."""
        source = self._source = self._processing.applied_to(self._source)
        source.index()  # here, where the ranks can share the work
        is_native = source.schema.is_native and not source.transform and not self._makes_its_own_samples()
        has_plain_workers = loader.num_workers and not (loader.worker_init_fn or loader.timeout)
        makes_our_batches = loader.batch_sampler is not None and takes_rows(loader.collate_fn)
        is_served = is_native and has_plain_workers and makes_our_batches
        return SampledPass(loader, source) if is_served else None

    def _first_samples(self, count: int) -> list[Any]:
        with generators_preserved():
            return [self[index] for index in range(min(count, len(self)))]
