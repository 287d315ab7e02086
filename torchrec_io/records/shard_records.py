"""A set of shards as `Records`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from .._util.arrays import Array
from .._util.limits import RECORD_BYTES
from ..formats.container import Content
from .from_starts import ReadsFromStarts, read_lightly
from .payloads import Payloads, PlannedReads
from .protocol import Records
from .reads import plan_reads
from .shard_set import LONGEST_READ


class ShardRecords(Records):
    @property
    def may_be_sparse(self) -> bool:
        return self.shards.opened is not None and Content.SAGEMAKER in self.shards.opened.contents

    @property
    def largest_size(self) -> int | None:
        return self.shards.opened.table.largest_frame if self.shards.opened else None

    def __len__(self) -> int:
        return self.stored or self.shards.num_records

    def before_growth(self, stored: int) -> ShardRecords:
        return ShardRecords(self.shards, stored)

    def sizes(self, numbers: Array) -> Array:
        """Without an index, each is its shard's mean."""
        if (shards := self.shards).has_index_of(numbers):
            return shards.locate(numbers).sizes
        means = np.array([file.size for file in shards.files]) // np.maximum(shards.counts, 1)
        return means[shards.starts.searchsorted(numbers, "right") - 1]

    def fetch(self, numbers: Array) -> Payloads:
        return read_lightly(self.shards, numbers)

    def plan_window(self, numbers: Array) -> PlannedReads:
        if self.shards.has_index_of(numbers):
            return plan_reads(self.shards, numbers, is_window=True)
        return ReadsFromStarts(self.shards, numbers, self.shards.readers)

    def column_reader(self, numbers: Array) -> Callable[[Array, int, Any], bool] | None:
        if not self.shards.has_index_of(numbers):
            return None
        shards, located = self.shards, self.shards.located
        are_plain_frames = located.c_can_unframe and located.all_direct and not located.any_in_chunks
        if not (_native.records and are_plain_frames and len(numbers)):
            return None
        places = shards.locate(numbers)
        if not 0 <= places.sizes.min() <= places.sizes.max() < min(RECORD_BYTES.value, LONGEST_READ):
            return None
        kinds = located.framings[places.shards], located.contents[places.shards]
        return functools.partial(_native.records.read_columns, *shards.pool().arguments, *places, *kinds, shards.verify)

    def describe(self, number: int) -> str:
        return self.shards.describe(number)

    def fingerprint(self) -> str:
        return self.shards.fingerprint(self.stored)
