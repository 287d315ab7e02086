"""What steps and packed rows have in common."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .._util.arrays import Array
from .._util.threads import REMOTE_THREADS, ordered_map
from ..errors import CorruptRecordError, FeatureError
from ..features.columns import FeaturePath
from ..features.schema import Schema
from ..images.recipe import ImagePlan
from ..records.payloads import Fetched
from ..records.protocol import PlannedReads, Records
from ..records.selection import Selection
from ..records.shard_set import DAMAGE_ADVICE, ShardSet


class DerivedRecords(Records):
    """Samples that are made from `selection` of the records of `shards`."""

    noun: str  # for one sample
    stored: int = 0  # as in `before_growth`

    def __init__(self, shards: ShardSet, selection: Selection) -> None:
        self.shards, self.selection = shards, selection

    @property
    def remote(self) -> bool:
        return self.shards.remote

    @property
    def has_slow_seeks(self) -> bool:
        return self.shards.has_slow_seeks

    @property
    def may_be_sparse(self) -> bool:
        return False

    @property
    def selected_bytes(self) -> int:
        return self.shards.stream_bytes * len(self.selection) // max(self.shards.num_records, 1)

    def schema(self, specs: Mapping[FeaturePath, Any], fused: Mapping[FeaturePath, ImagePlan]) -> Schema:
        raise NotImplementedError

    def only(self, paths: Collection[FeaturePath]) -> DerivedRecords:
        """The same samples, for a reader of just these features."""
        return self

    def before_growth(self, stored: int) -> DerivedRecords:
        earlier = copy.copy(self)
        earlier.stored, earlier.selection = stored, self.selection.below(stored)
        earlier._number_samples()
        return earlier

    def _number_samples(self) -> None:
        """Works out all that rests on `selection`."""
        raise NotImplementedError

    def plan_reads(self, numbers: Array, *, is_window: bool) -> PlannedReads:
        raise NotImplementedError

    def plan_window(self, numbers: Array) -> PlannedReads:
        return self.plan_reads(numbers, is_window=True)

    def fetch(self, numbers: Array) -> Fetched:
        reads = self.plan_reads(numbers, is_window=False)
        for _ in ordered_map(reads.read, reads.runs, REMOTE_THREADS if self.remote else 1):
            pass
        return reads.payloads()

    def fingerprint_with(self, *settings: object) -> str:
        data = self.shards.fingerprint(self.stored)
        return "/".join([data, self.selection.fingerprint(), self.noun, *map(str, settings)])


def raise_unless_skipped(
    shards: ShardSet, unreadable: Array, read: Callable[[int], object], skips_damage: bool
) -> None:
    """For records that a scan could not read. `read` raises what is wrong with one."""
    for number in unreadable.tolist():
        try:
            read(number)
        except CorruptRecordError as error:
            if not skips_damage:
                raise CorruptRecordError(f"{error}. {DAMAGE_ADVICE}") from None
        else:
            raise FeatureError(
                f"{shards.describe(number)}: it could not be read when it was scanned, and now it can. Check this "
                "machine's disk and network, and delete the *.riofeature files in the cache folder."
            )
