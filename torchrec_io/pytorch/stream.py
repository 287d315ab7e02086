"""The iterable dataset."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._util.arrays import Array
from ..order.shares import DEFAULT_WINDOW_BYTES, REMAINDERS, GlobalShare, History, Order, Placement
from ..order.state import Cursor, SourceIdentity
from ..records.patterns import Paths
from ..records.selection import Selection
from ..records.shard_set import describe_damage
from .base import DatasetBase
from .iteration import Stream, checked_count, log
from .jobs import Draw, Pools
from .ranks import checked_placement
from .slots import BlockFeed, GlobalFeed


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")


class IterableRecordDataset(DatasetBase, Stream):
    """Records in a reproducible order, shared out over ranks and workers so that each comes once an epoch.

    The first arguments are RecordDataset's. `batch_size` is needed only under a stock DataLoader with workers.
    `order` is "global" (a full shuffle), "block" (for compressed or remote shards) or "auto". `shuffle_window` is the
    bytes of records that block order holds. `remainder` evens the ranks out: "pad", "drop" or "exact".
    `on_error="skip"` reads past up to `max_errors` damaged records for each rank and epoch.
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
        shuffle: bool = False,
        seed: int = 0,
        batch_size: int | None = None,
        order: str = "auto",
        shuffle_window: int | None = None,
        remainder: str = "pad",
        on_error: str = "raise",
        max_errors: int | None = 100,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        check_choice("order", order, ("auto", "global", "block"))
        check_choice("remainder", remainder, REMAINDERS)
        check_choice("on_error", on_error, ("raise", "skip"))
        self._start_stream(batch_size, checked_placement(rank, world_size))
        self._remainder, self._skips, self._asked_order = remainder, on_error == "skip", order
        self._max_errors = None if max_errors is None else checked_count("max_errors", max_errors, 0)
        self._asked_window = None if shuffle_window is None else checked_count("shuffle_window", shuffle_window, 1)
        self._order = Order(0, checked_count("seed", seed, -(2**64)), bool(shuffle), remainder)
        self._open(
            source,
            features,
            transform,
            format=format,
            compression=compression,
            verify=verify,
            index_dir=index_dir,
            storage_options=storage_options,
            allow_damage=self._skips,
        )
        self._settle_order()
        if self._skips:
            self._log_harmless_damage()

    def _settle_order(self) -> None:
        shards = self._reader.shards
        self._record_bytes = max(shards.stream_bytes // max(shards.num_records, 1), 1)
        self._budget = self._asked_window or DEFAULT_WINDOW_BYTES
        self._order = self._order._replace(size=self.num_records, block_records=0, window_records=0)
        if self._asked_order == "block" or (self._asked_order == "auto" and shards.dear):
            self._order = self._order.in_blocks(self._record_bytes, self._budget)
        self._known_identity: SourceIdentity | None = None
        self._stored_order: Selection | None = None

    def _log_harmless_damage(self) -> None:
        shards = self._reader.shards
        for file, facts in zip(shards.files, shards.facts, strict=True):
            for damage in facts.damage:
                if not damage.lost:
                    log.warning("%s. No record is lost.", describe_damage(file, facts, damage))

    def select(self, records: Any) -> IterableRecordDataset:
        view = super().select(records)
        view._start_stream(self.batch_size, self._given_placement)
        view._shared.set_epoch(self._shared.epoch)
        view._settle_order()
        return view

    select.__doc__ = DatasetBase.select.__doc__

    @property
    def _sources(self) -> Sequence[IterableRecordDataset]:
        return (self,)

    def _identity(self) -> SourceIdentity:
        if self._known_identity is None:
            fingerprint = f"{self._reader.shards.fingerprint()}/{self._selection.fingerprint()}"
            self._known_identity = SourceIdentity(
                fingerprint, self._asked_order != "auto", self._asked_window is not None
            )
        return self._known_identity

    def _length(self, cursor: Cursor, placement: Placement) -> int:
        return cursor.orders[0].share(cursor.epoch, cursor.history, placement).length

    def _advanced(self, cursor: Cursor, world_size: int, taken: int) -> History:
        return cursor.orders[0].advanced(cursor.history, world_size, taken)

    def _feed(
        self, cursor: Cursor, placement: Placement, pools: Pools, wanted: Callable[[Array], Array] | None = None
    ) -> GlobalFeed | BlockFeed:
        order, shards = cursor.orders[0], self._reader.shards
        share = order.share(cursor.epoch, cursor.history, placement)
        if isinstance(share, GlobalShare):
            return GlobalFeed(share, self._selection)
        if self._stored_order is None:  # a block must be neighbours in the files, whatever order they were selected in
            self._stored_order = self._selection.sorted_with_places()[0] if order.shuffle else self._selection
        window_bytes = max(self._budget // 2, order.window_records * self._record_bytes)
        return BlockFeed(
            share, self._stored_order, shards, window_bytes, pools.network if shards.remote else pools.compute, wanted
        )

    def _planner(
        self, cursor: Cursor, placement: Placement, pools: Pools, wanted: Callable[[Array], Array] | None
    ) -> Callable[[Array], list[Draw]]:
        feed = self._feed(cursor, placement, pools, wanted)
        return lambda positions: [Draw(0, cursor.epoch, feed.take(positions))]
