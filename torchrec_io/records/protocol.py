"""What the pipeline needs of stored data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from .._util.arrays import Array
from .payloads import Fetched
from .shard_set import ShardSet


class PlannedReads(Protocol):
    """Each of `runs` must go through `read`, on any thread and in any order, before `payloads` is called."""

    runs: list[slice]

    def read(self, run: slice) -> None: ...
    def payloads(self, rows: slice | Array = ...) -> Fetched: ...


class Records(Protocol):
    """Payloads by number. Safe to share between threads; it pickles small, and reopens itself where it arrives."""

    shards: ShardSet

    @property
    def stream_bytes(self) -> int:
        """Of all records, once decompressed. With the length, it fixes block order."""

    @property
    def remote(self) -> bool: ...

    @property
    def has_slow_seeks(self) -> bool:
        """Whether a random read costs far more than the record's own bytes."""

    @property
    def may_be_sparse(self) -> bool:
        """Whether a payload can stand for far more values than it holds."""

    @property
    def largest_size(self) -> int | None:
        """Of `sizes`, if it is known."""

    def __len__(self) -> int: ...

    def in_epoch(self, epoch: int, in_blocks: bool) -> Records:
        """What the numbers stand for then. It differs where samples are drawn or packed anew."""
        return self

    def before_growth(self, stored: int) -> Records:
        """As they were when there were only the shards of the first `stored` records."""

    def sizes(self, numbers: Array) -> Array:
        """The bytes that fetching each record holds."""

    def fetch(self, numbers: Array) -> Fetched:
        """Checked payloads. Damage is noted in them, not raised."""

    def plan_window(self, numbers: Array) -> PlannedReads:
        """`fetch` for many records that lie close together, in parts that can be read ahead."""

    def column_reader(self, numbers: Array) -> Callable[[Array, int, Any], bool] | None:
        """A call that reads, checks and parses in one go, as `_records.read_columns` does. It is optional."""
        return None

    def describe(self, number: int) -> str:
        """Where a record is, for a message."""

    def fingerprint(self) -> str:
        """Tells this data from other data, wherever its files are."""

    def marks(self) -> dict[str, list[str]]:
        """What the fingerprint misses, by subject. Data differs if two know a subject and have no mark in common."""
