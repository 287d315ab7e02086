"""The engine: takes jobs through fetching and decoding, ahead of the caller and within one memory budget."""

from __future__ import annotations

import contextlib
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from .._util.arrays import Array
from .._util.threads import REMOTE_THREADS, Pool, awaited
from ..features.columns import Columns
from ..features.footprint import array_bytes_in
from .clock import Clock
from .decode import decode_job
from .fetch import Fetcher, FetchingJob
from .request import BatchPlan, Job, Request
from .source import MEMORY_BUDGET, Source

Result = TypeVar("Result")
_FEWEST_JOBS_AHEAD = 2
_NO_MORE: Any = object()


def prefetch_budget(sources: Sequence[Source]) -> int:
    return min(source.options.shuffle_window or MEMORY_BUDGET for source in sources)


def read_records(source: Source, numbers: Array, seeds: Array, epoch: int = 0, threads: int = 1) -> Columns:
    """One job of these records, at once. `threads` may share its images."""
    size, in_blocks = len(numbers), bool(source.order.block_records)
    request = Request(0, epoch, numbers, np.ones(size, bool), seeds, np.arange(size), None, in_blocks)
    job = Job([request], [BatchPlan(slice(0, size), size)], threads=threads)
    [(_, columns)] = decode_job([source], FetchingJob(job, [None]), Clock()).parts
    return source.transform(columns, numbers, seeds) if source.transform else columns


def run(
    sources: Sequence[Source],
    jobs: Iterator[Job | None],
    work: Callable[[FetchingJob], Result],
    threads: int,
    clock: Clock,
    *,
    works_ahead: bool = True,
) -> Generator[Result | None, None, None]:
    """`work` on each job, in order. A None passes through. Closing the generator ends its threads.

    Without `works_ahead`, the threads only read windows, and the caller plans and works.
    """
    compute = Pool(threads, "torchrec_io") if threads else None
    network, planner = Pool(REMOTE_THREADS, "torchrec_io-network"), Pool(1, "torchrec_io-plan")  # they start on use
    upcoming = Fetcher(sources, compute, network, clock).started(jobs)
    try:
        if compute and works_ahead:
            yield from _Prefetch(sources, upcoming, work, compute, threads).results(planner)
        else:
            yield from (job and work(job) for job in upcoming)
    finally:
        network.stop(wait=False)
        for pool in filter(None, (planner, compute)):
            with contextlib.suppress(RuntimeError):  # the garbage collector may run this on one of those threads
                pool.stop()


class _Prefetch:
    """Keeps up to two jobs for each thread under way. The caller only takes results: all else is the planner's."""

    def __init__(
        self,
        sources: Sequence[Source],
        upcoming: Iterator[FetchingJob | None],
        work: Callable[[FetchingJob], Any],
        compute: Pool,
        threads: int,
    ) -> None:
        self._upcoming, self._work, self._compute, self._threads = upcoming, work, compute, threads
        self._most_bytes = prefetch_budget(sources)
        self._is_uncertain = any(source.footprint.inflates or source.footprint.growth for source in sources)
        self._is_known = not any(source.footprint.inflates for source in sources)  # else assume the worst at first
        self._correction = 1.0  # of the plan's sizes, by those of finished jobs
        self._expected: deque[int] = deque()  # the bytes of each job that is under way
        self._ready: queue.SimpleQueue[Future[tuple[Any, float | None]] | BaseException | None] = queue.SimpleQueue()
        self._in_use: deque[Any] = deque(maxlen=1)  # so that freeing a job's tensors falls to the planner

    def results(self, planner: Pool) -> Iterator[Any]:
        planner.submit(self._fill)
        while (future := self._ready.get()) is not None:
            if isinstance(future, BaseException):
                raise future
            result, correction = awaited(future)
            planner.submit(self._replace_oldest, result, correction)
            yield result

    def _replace_oldest(self, result: Any, correction: float | None) -> None:
        self._in_use.append(result)
        self._expected.popleft()
        if correction is not None:
            self._correction = max(correction, self._correction * 0.75)  # quick to rise and slow to fall
            self._is_known = True
        self._fill()

    def _has_room(self) -> bool:
        count, held = len(self._expected), sum(self._expected) * self._correction
        if count < _FEWEST_JOBS_AHEAD:
            return True
        return self._is_known and count <= 2 * self._threads and held + held / count <= self._most_bytes

    def _fill(self) -> None:
        try:
            while self._has_room():
                fetching = next(self._upcoming, _NO_MORE)
                if fetching is _NO_MORE:
                    self._ready.put(None)
                    return
                self._ready.put(self._compute.submit(self._weighed, fetching and self._with_enough_threads(fetching)))
                self._expected.append(fetching.job.expected_bytes if fetching else 0)
        except BaseException as error:
            self._ready.put(error)

    def _with_enough_threads(self, fetching: FetchingJob) -> FetchingJob:
        """A pass's first job gets them all. Where the budget holds fewer jobs than threads, each gets several."""
        fitting = max(self._most_bytes // max(fetching.job.expected_bytes, 1), _FEWEST_JOBS_AHEAD)
        threads = -(-self._threads // fitting) if self._expected else self._threads
        return fetching._replace(job=fetching.job._replace(threads=threads))

    def _weighed(self, fetching: FetchingJob | None) -> tuple[Any, float | None]:
        result = fetching and self._work(fetching)
        if not (fetching and self._is_uncertain):
            return result, None
        # Stored bytes count twice, since text and bytes features are copies of them.
        return result, (2 * fetching.job.stored_bytes + array_bytes_in(result)) / max(fetching.job.expected_bytes, 1)
