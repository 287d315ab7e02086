"""All that a loader needs of a stream."""

from __future__ import annotations

import itertools
import logging
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info

from ...errors import CorruptRecordError, RecordError
from ...order.shares import Placement
from ...order.state import Cursor
from ...pipeline.decode import Loss
from ...pipeline.plan import Plan
from ..adapters.group import current_group
from ..adapters.ranks import RankFinder
from ..transforms.processing import Processing
from .agreement import Agreement
from .position import PassProgress, Position
from .worker_link import WorkerLink

log = logging.getLogger("torchrec_io")
all_cores: weakref.WeakSet[StreamCore] = weakref.WeakSet()
_numbers = itertools.count()


class StreamCore:
    """`sources` are the cores of a mix's streams, where it counts its skips."""

    def __init__(
        self,
        plan: Plan,
        ranks: RankFinder,
        processings: Sequence[Processing],
        epoch: int = 0,
        sources: Sequence[StreamCore] = (),
    ) -> None:
        self._plan, self.ranks, self.processings, self._sources = plan, ranks, processings, sources
        self._position, self.link = Position(plan, plan.start(epoch)), WorkerLink()
        self._number = None if ranks.given == Placement(0, 1) else next(_numbers)
        self.device: torch.device | None = None  # of the Accelerator that has prepared its loader
        self.loaders_batch_size: int | None = None  # of the loader whose iterator asks it for samples
        self.is_read_in_batches = False  # in the latest pass
        all_cores.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        all_cores.add(self)

    @property
    def plan(self) -> Plan:
        """The same object, unless a transform has changed."""
        pairs = zip(self.processings, self._plan.sources, strict=True)
        sources = tuple(own.applied_to(source) for own, source in pairs)
        if sources != self._plan.sources:
            self._plan = self._plan.with_sources(sources)
        return self._plan

    @property
    def position(self) -> Position:
        self.link.catch_up(self._position)
        return self._position

    def set_epoch(self, epoch: int) -> None:
        self.position.set_epoch(epoch)
        self.link.announce(epoch)

    def move_to(self, cursor: Cursor) -> None:
        self._position.move_to(cursor)
        self.link.announce(cursor.epoch)

    def start_pass(self, multiple: int = 1) -> tuple[PassProgress, Placement]:
        placement, worker = self.ranks.placement(), get_worker_info()
        if placement.world_size > 1 and self.ranks.is_sharded_again():
            raise RecordError(
                f"Accelerate is sharding this stream, which already shards itself over {placement.world_size} ranks, "
                "so most records would never be seen. Give the stream itself to the DataLoader that you prepare, "
                "or pass rank=0, world_size=1 to the stream and let Accelerate shard it."
            )
        if worker:  # its share rests on the count
            self.plan.counted(self.plan.start(0))
        progress = self.position.start_pass(self.plan, placement.world_size, multiple)
        for core in {self, *self._sources}:
            core.link.reset_skips()
        self.link.note_start(progress.start.epoch)
        progress.has_ended = bool(worker)  # no worker can tell how much of its work was used
        return progress, placement

    def agreement(self, start: Cursor) -> Agreement | None:
        placement, group = self.ranks.placement(), current_group()
        if not group or placement.world_size == 1 or get_worker_info():
            return None
        # Where ranks are given, other groups of them may have other data.
        return Agreement(self._number if placement.world_size == group.world_size else None, self.plan.save(start))

    def expect_workers(self) -> None:
        self.link.catch_up(self._position)
        for core in {self, *self._sources}:
            core.link.open()

    @property
    def skipped(self) -> int:
        return sum(core.link.skipped for core in set(self._sources) or [self])

    def report(self, losses: Sequence[Loss]) -> None:
        for loss in losses:
            core = self._sources[loss.source] if self._sources else self
            max_errors = self._plan.sources[loss.source].errors.max_errors
            core.link.count_skip()
            if max_errors is not None and core.link.skipped > max_errors:
                raise CorruptRecordError(
                    f"More than max_errors={max_errors} records of this epoch are damaged. The latest: {loss.error()}"
                )
            log.warning("Skipped %s", loss.problem)
