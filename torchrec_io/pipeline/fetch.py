"""The fetch stage: from requests to payloads.

Under block order, whole windows are read ahead. Scattered records are left for the thread that decodes them to read,
so that their bytes are still in the processor's cache.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

from .._util.arrays import Array
from ..records.payloads import Fetched, PlannedReads
from .clock import Clock
from .request import Job, Request, Window
from .source import Source

_READ_AHEAD = 1.5  # the next window is asked for at this many times the pace at which the current one is used


class _WindowReader:
    def __init__(self, reads: PlannedReads, pool: Executor | None, clock: Clock) -> None:
        self._reads, self._pool, self._clock = reads, pool, clock
        self._unasked = deque(reads.runs)
        self._asked: list[Future[None]] = []

    def ask(self, share: float) -> None:
        """Have this share of the window under way."""
        runs = len(self._reads.runs)
        while self._pool and len(self._unasked) > max(runs - math.ceil(share * runs), 0):
            self._asked.append(self._pool.submit(self._read, self._unasked.popleft()))

    def _read(self, run: Any) -> None:
        with self._clock.timing("fetch"):
            self._reads.read(run)

    def payloads(self, rows: Array) -> Fetched:
        # Pools work in order and these reads were asked for first, so a thread of the same pool may wait for them.
        for read in self._asked:
            read.result()
        self._asked = []
        while self._unasked:
            self._reads.read(self._unasked.popleft())
        return self._reads.payloads(rows)


class _Coming(NamedTuple):
    reader: _WindowReader
    rows: Array


class FetchingJob(NamedTuple):
    job: Job
    payloads: list[Fetched | _Coming | None]  # for each request; None where its decoder is to read them

    def wait(self) -> list[Fetched | None]:
        return [part.reader.payloads(part.rows) if isinstance(part, _Coming) else part for part in self.payloads]

    def ready_to_send(self, clock: Clock) -> FetchingJob:
        """With copies of just the bytes that it needs."""
        with clock.timing("fetch"):
            return FetchingJob(self.job, [part and part.compacted() for part in self.wait()])


class Fetcher:
    """Holds each source's current window and the next."""

    def __init__(self, sources: Sequence[Source], local: Executor | None, remote: Executor, clock: Clock) -> None:
        self._sources, self._local, self._remote, self._clock = sources, local, remote, clock
        self._readers: list[dict[Window, _WindowReader]] = [{} for _ in sources]

    def started(self, jobs: Iterator[Job | None]) -> Iterator[FetchingJob | None]:
        """Plans each job when it is asked for, and starts its reads."""
        start = time.perf_counter()
        for job in jobs:
            fetching = job and self._start(job)
            self._clock.add({"plan": time.perf_counter() - start})
            yield fetching
            start = time.perf_counter()

    def _start(self, job: Job) -> FetchingJob:
        coming = [request.fetched or self._start_request(request) for request in job.requests]
        requests = [request._replace(in_window=None, fetched=None) for request in job.requests]
        return FetchingJob(job._replace(requests=requests), [*coming])

    def _start_request(self, request: Request) -> _Coming | None:
        # Also where nothing is read here, so that the threads do not each lay an epoch out.
        records = self._sources[request.source].records_for(request)
        if request.in_window is None:
            return None
        window, rows, following = request.in_window
        readers = self._readers[request.source]
        for finished in readers.keys() - {window, following}:
            del readers[finished]
        pool = self._remote if records.shards.remote else self._local
        # The waits for remote reads are counted in place of the reads, which overlap.
        clock = Clock() if records.shards.remote else self._clock
        shares = {window: 1.0}
        if pool and following:
            shares[following] = _READ_AHEAD * rows[-1] / len(window.numbers)
        for wanted, share in shares.items():
            if wanted not in readers:
                then = self._sources[request.source].before_growth(wanted.stored).records
                reads = then.in_epoch(wanted.epoch, in_blocks=True).plan_window(wanted.numbers)
                readers[wanted] = _WindowReader(reads, pool, clock)
            readers[wanted].ask(share)
        return _Coming(readers[window], rows)
