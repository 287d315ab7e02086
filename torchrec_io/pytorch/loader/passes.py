"""The batches of a loader's passes, from threads or from worker processes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

from ...order.permutation import Use, derive_key
from ...order.shares import Placement
from ...order.state import Cursor
from ...pipeline.clock import Clock
from ...pipeline.jobs import Batching, following, plan_epochs, plan_jobs
from ...pipeline.plan import Plan
from ...pipeline.run import run
from .batching import Batch, BatchMaker
from .workers import Workers


class PassSettings(NamedTuple):
    """All that a pass's batches depend on, but for where it starts."""

    plan: Plan
    placement: Placement
    batching: Batching
    threads: int
    workers: int
    collate_fn: Any  # None for ours
    batch_transform: Any

    def maker(self) -> BatchMaker:
        return BatchMaker(self.plan, self.collate_fn, self.batch_transform)


class Engine:
    """It runs from a cursor. If it `runs_on`, the next epoch's first batches are ready when one ends."""

    def __init__(self, settings: PassSettings, cursor: Cursor, workers: Workers | None, runs_on: bool = False) -> None:
        plan, placement, batching, threads, *_ = self.settings = settings
        self.clock = clock = Clock()
        self.pid = os.getpid()  # a forked child has none of its threads
        self._maker = maker = settings.maker()
        self.next_start: Cursor | None = cursor  # None during a pass, and where it cannot go on
        self._has_workers, self._runs_on = bool(workers), runs_on and not workers
        jobs = (plan_epochs if self._runs_on else plan_jobs)(plan, cursor, placement, batching)
        self._results: Generator[Any, None, None]
        if workers:
            to_send = run(plan.sources, jobs, lambda job: job.ready_to_send(clock), threads, clock, works_ahead=False)
            seed = derive_key(Use.WORKERS, cursor.orders[0].seed, cursor.epoch, placement.rank)
            self._results = workers.run(to_send, seed, clock)
        else:
            self._results = run(plan.sources, jobs, lambda job: maker.prepare(job, clock), threads, clock)

    def one_epoch(self) -> Iterator[Batch]:
        return itertools.chain.from_iterable(self._jobs_of_one_epoch())

    def _jobs_of_one_epoch(self) -> Iterator[Iterable[Batch]]:
        plan, placement, batching, *_ = self.settings
        start, self.next_start = self.next_start, None
        for result in self._results:
            if result is None:
                self.next_start = start and following(plan, start, placement, batching)
                return
            yield result if self._has_workers else self._maker.finish(result, self.clock)

    def close(self) -> None:
        self._results.close()
