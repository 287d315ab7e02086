"""Takes jobs through the stages: on the calling thread, or ahead of it on a pool."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from .._util.arrays import Array
from .._util.threads import REMOTE_THREADS, Pool
from ..features.columns import Columns
from ..features.footprint import array_bytes_in
from .assemble import assemble
from .clock import Clock
from .decode import decode_job
from .fetch import Fetcher, FetchingJob
from .request import Job
from .source import Source

Result = TypeVar("Result")

_PREFETCH_BYTES = 1 << 30
_FEWEST_JOBS_AHEAD = 2


def prefetch_budget(sources: Sequence[Source]) -> int:
    return min(source.options.shuffle_window or _PREFETCH_BYTES for source in sources)


def read_records(source: Source, numbers: Array, seeds: Array, epoch: int = 0) -> Columns:
    """All the stages for some records, outside any pass."""
    clock = Clock()
    job = Job.of_records(numbers, seeds, epoch, bool(source.order.block_records))
    decoded = decode_job([source], FetchingJob(job, [None]), clock)
    return assemble([source], decoded, clock).columns


class Driver:
    """The threads of one pass. Use it in a `with` block, which ends them."""

    def __init__(self, sources: Sequence[Source], threads: int, clock: Clock) -> None:
        self._sources, self._threads, self._clock = sources, threads, clock
        self._compute = Pool(threads, "torchrec_io") if threads else None
        self._network = Pool(REMOTE_THREADS, "torchrec_io-network")  # starts threads only when used

    def __enter__(self) -> Driver:
        return self

    def __exit__(self, *error: object) -> None:
        self._network.stop(wait=False)
        if self._compute:
            with contextlib.suppress(RuntimeError):  # the garbage collector may run this on one of those threads
                self._compute.stop()

    def fetching(self, jobs: Iterator[Job]) -> Iterator[FetchingJob]:
        """Plans each job when it is asked for, and starts its reads."""
        fetcher = Fetcher(self._sources, self._compute, self._network, self._clock)
        while True:
            with self._clock.timing("plan"):
                job = next(jobs, None)
                fetching = job and fetcher.start(job)
            if not fetching:
                return
            yield fetching

    def run(self, jobs: Iterator[Job], work: Callable[[FetchingJob], Result]) -> Iterator[Result]:
        """`work` on each job, in order. Up to two for each thread are under way, within the prefetch budget."""
        if self._compute is None:
            yield from map(work, self.fetching(jobs))
            return

        is_uncertain = any(source.footprint.inflates or source.footprint.growth for source in self._sources)

        def work_and_weigh(fetching: FetchingJob) -> tuple[Result, int | None]:
            result = work(fetching)
            return result, array_bytes_in(result) if is_uncertain else None

        upcoming, budget = self.fetching(jobs), _Budget(self._sources, 2 * self._threads + 1)
        pending: deque[Future[tuple[Result, int | None]]] = deque()
        while True:
            while budget.has_room() and (fetching := next(upcoming, None)):
                budget.add(fetching.job)
                fetching = self._with_enough_threads(fetching, is_awaited=not pending)
                pending.append(self._compute.submit(work_and_weigh, fetching))
            if not pending:
                return
            result, decoded_bytes = pending.popleft().result()
            budget.remove_oldest(decoded_bytes)
            yield result
            del result  # or it would be held through the wait for the next

    def _with_enough_threads(self, fetching: FetchingJob, is_awaited: bool) -> FetchingJob:
        """A pass's first job gets them all. Where the budget holds fewer jobs than threads, each gets several."""
        jobs_ahead = max(prefetch_budget(self._sources) // max(fetching.job.expected_bytes, 1), _FEWEST_JOBS_AHEAD)
        if is_awaited:
            jobs_ahead = 1
        if jobs_ahead >= self._threads:
            return fetching
        return fetching._replace(job=fetching.job._replace(threads=-(-self._threads // jobs_ahead)))


class _Budget:
    """The memory of the jobs that are under way, as the plan expects it and the finished ones correct it."""

    def __init__(self, sources: Sequence[Source], most_jobs: int) -> None:
        self._most_bytes, self._most_jobs = prefetch_budget(sources), most_jobs
        self._jobs: deque[Job] = deque()
        # Until a job has shown what it inflates to, assume the worst.
        self._is_known = not any(source.footprint.inflates for source in sources)
        self._correction = 1.0

    def has_room(self) -> bool:
        count = len(self._jobs)
        if count < _FEWEST_JOBS_AHEAD:
            return True
        if count >= self._most_jobs or not self._is_known:
            return False
        held = sum(job.expected_bytes for job in self._jobs) * self._correction
        return held + held / count <= self._most_bytes

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def remove_oldest(self, decoded_bytes: int | None) -> None:
        job = self._jobs.popleft()
        if decoded_bytes is None:
            return
        # Stored bytes count twice, since text and bytes features are copies of them.
        found = (2 * job.stored_bytes + decoded_bytes) / max(job.expected_bytes, 1)
        self._correction = max(found, self._correction * 0.75)  # quick to rise and slow to fall
        self._is_known = True
