"""What steps and packed rows have in common."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .._util.arrays import Array
from ..errors import CorruptRecordError, FeatureError
from ..features.columns import FeaturePath
from ..features.schema import Schema
from ..images.recipe import ImagePlan
from ..records.damage import DAMAGE_ADVICE
from ..records.payloads import Fetched, PlannedReads, read_all
from ..records.protocol import Records
from ..records.selection import Selection
from ..records.shard_set import ShardSet


class DerivedRecords(Records):
    """Samples that are made from `selection` of the records of `shards`."""

    def __init__(self, shards: ShardSet, selection: Selection, seed: int | None, skips_damage: bool) -> None:
        super().__init__(shards)
        self.selection, self._seed, self._skips_damage, self._epoch = selection, seed, skips_damage, 0

    @property
    def stream_bytes(self) -> int:
        return self.shards.stream_bytes * len(self.selection) // max(self.shards.num_records, 1)

    @abc.abstractmethod
    def schema(self, specs: Mapping[FeaturePath, Any], fused: Mapping[FeaturePath, ImagePlan]) -> Schema: ...

    def only(self, paths: Collection[FeaturePath]) -> DerivedRecords:
        """The same samples, for a reader of just these features."""
        return self

    def before_growth(self, stored: int) -> DerivedRecords:
        earlier = copy.copy(self)
        earlier.stored, earlier.selection = stored, self.selection.below(stored)
        earlier._number_samples()
        return earlier

    @abc.abstractmethod
    def _number_samples(self) -> None:
        """Works out all that rests on `selection`."""

    @abc.abstractmethod
    def plan_reads(self, numbers: Array, *, is_window: bool) -> PlannedReads: ...

    def plan_window(self, numbers: Array) -> PlannedReads:
        return self.plan_reads(numbers, is_window=True)

    def fetch(self, numbers: Array) -> Fetched:
        return read_all(self.plan_reads(numbers, is_window=False), self.shards.remote)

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
