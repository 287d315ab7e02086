"""The map-style dataset."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from .._util.arrays import Array
from ..records.patterns import Paths
from ..records.selection import checked_indexes
from .base import DatasetBase
from .samples import Batch


def _seeds_from_torch(numbers: Array) -> Array:
    """A fused crop draws from the generator that torchvision's own would use."""
    return torch.randint(2**62, (len(numbers),), device="cpu").numpy().astype(np.uint64)


class RecordDataset(DatasetBase, Dataset[Any]):
    """Records by number, for any sampler. It seeds nothing and skips nothing.

    `source` is a path, folder, pattern or URL, or a list of them. `features` is a dict of specs, None for every
    feature as stored, `bytes` for the payload, or a message class or function that parses it. `transform` is a
    callable on the sample, or a dict of callables by feature.
    """

    def __init__(
        self,
        source: Paths,
        features: Any = None,
        *,
        transform: Any = None,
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
            format=format,
            compression=compression,
            verify=verify,
            index_dir=index_dir,
            storage_options=storage_options,
        )

    def __len__(self) -> int:
        return self.num_records

    def __getitem__(self, index: int) -> Any:
        try:
            index = operator.index(index)
        except TypeError:
            raise TypeError(f"A record number must be an integer; got {index!r}. For several, use select().") from None
        return self._read([index]).sample(0)

    def __getitems__(self, indexes: Sequence[int]) -> list[Any]:
        if type(self).__getitem__ is not RecordDataset.__getitem__:
            return [self[index] for index in indexes]
        return self._read(indexes).samples()

    def _read(self, indexes: Sequence[int]) -> Batch:
        numbers = self._selection.at(checked_indexes(indexes, self.num_records))
        decoded = self._reader.decode(numbers, np.ones(len(numbers), bool), _seeds_from_torch)
        if decoded.damage:
            raise decoded.damage[min(decoded.damage)]
        return self._reader.transform(decoded, seeded=False)
