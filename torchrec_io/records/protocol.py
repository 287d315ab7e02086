"""What the pipeline needs of stored data."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

from .._util.arrays import Array
from .payloads import Fetched, PlannedReads
from .shard_set import ShardSet


class Records(abc.ABC):
    """Payloads by number. Safe to share between threads; it pickles small, and reopens itself where it arrives."""

    noun = "record"

    def __init__(self, shards: ShardSet, stored: int = 0) -> None:
        self.shards, self.stored = shards, stored  # as in `before_growth`

    @property
    def stream_bytes(self) -> int:
        """Of all records, once decompressed. With the length, it fixes block order."""
        return self.shards.stream_bytes

    @property
    def has_slow_seeks(self) -> bool:
        """Whether a random read costs far more than the record's own bytes."""
        return self.shards.has_slow_seeks

    @property
    def may_be_sparse(self) -> bool:
        """Whether a payload can stand for far more values than it holds."""
        return False

    @property
    def largest_size(self) -> int | None:
        """Of `sizes`, if it is known."""
        return None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    def in_epoch(self, epoch: int, in_blocks: bool) -> Records:
        """What the numbers stand for then. It differs where samples are drawn or packed anew."""
        return self

    @abc.abstractmethod
    def before_growth(self, stored: int) -> Records:
        """As they were when there were only the shards of the first `stored` records."""

    @abc.abstractmethod
    def sizes(self, numbers: Array) -> Array:
        """The bytes that fetching each record holds."""

    @abc.abstractmethod
    def fetch(self, numbers: Array) -> Fetched:
        """Checked payloads. Damage is noted in them, not raised."""

    @abc.abstractmethod
    def plan_window(self, numbers: Array) -> PlannedReads:
        """`fetch` for many records that lie close together, in parts that can be read ahead."""

    def column_reader(self, numbers: Array) -> Callable[[Array, int, Any], bool] | None:
        """A call that reads, checks and parses in one go, as `_records.read_columns` does. It is optional."""
        return None

    @abc.abstractmethod
    def describe(self, number: int) -> str:
        """Where a record is, for a message."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Tells this data from other data, wherever its files are."""

    def marks(self) -> dict[str, list[str]]:
        """What the fingerprint misses, by subject. Data differs if two know a subject and have no mark in common."""
        return self.shards.marks(self.stored)
