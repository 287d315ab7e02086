"""The end of the plan stage: a pass, cut into jobs by the bytes that they will take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, split_by_size
from ..order.shares import Placement
from ..order.state import Cursor
from .plan import Plan
from .request import Job, Request
from .source import Source

# A job is large enough that Python's share of its time is small, and small enough to keep the threads level.
JOB_BYTES, JOB_SAMPLES = 32 << 20, 16_384
_JOB_BATCHES = 256  # each batch's tensors take memory of their own
_TRANSFORMED_SAMPLES, _INFLATING_SAMPLES = 32, 8


class Turns(NamedTuple):
    """The positions of one reader of a rank: from `start`, `run` of them in every `stride`, below `stop`."""

    start: int
    stop: int | None
    run: int = 1
    stride: int = 1

    def positions(self, first: int, count: int) -> Array:
        positions = np.arange(first, first + count)
        if self.run != self.stride:
            rounds, within = np.divmod(positions, self.run)
            positions = rounds * self.stride + within
        positions += self.start
        return positions if self.stop is None else positions[: positions.searchsorted(self.stop)]

    def include(self, positions: Array) -> Array:
        taken = (positions - self.start) % self.stride < self.run
        return taken if self.stop is None else taken & (positions < self.stop)


class Sizing(NamedTuple):
    batch_size: int | None  # None where samples are handed out one by one
    job_bytes: int
    threads: int = 0


def plan_jobs(
    plan: Plan, cursor: Cursor, placement: Placement, turns: Turns, sizing: Sizing, done: int = 0
) -> Iterator[Job]:
    """The jobs of a reader that has already been through `done` of its turns."""
    takes_all = turns == Turns(0, plan.length(cursor, placement))
    planner = plan.planner(cursor, placement, None if takes_all else turns.include)
    batch_size, usual_size = sizing.batch_size or 1, _usual_size(plan.sources, sizing)
    half_size = max(usual_size // batch_size // 2, 1) * batch_size
    exact = plan.remainder == "exact"
    # Ranks must count their batches alike, or one rank's state could not describe the others.
    keeps_empty = exact and placement.world_size > 1 and sizing.batch_size is not None
    while True:
        # Halves at both ends of a pass, so that its first batch comes soon and its threads finish together.
        to_an_end = done if turns.stop is None else min(done, turns.stop - done)
        count = half_size if to_an_end < sizing.threads * half_size else usual_size
        if not len(positions := turns.positions(done, count)):
            return
        size = len(positions)
        requests = planner.requests(positions, np.arange(size))
        stored, expected = _bytes_by_batch(plan.sources, requests, size, batch_size)
        whole = Job(requests, size, batch_size, int(stored.sum()), int(expected.sum()), exact, keeps_empty)
        if whole.expected_bytes <= sizing.job_bytes * 3 // 2:
            yield whole
        else:
            yield from (_part_of(whole, part, stored, expected) for part in split_by_size(expected, sizing.job_bytes))
        done += size


def with_cursors(jobs: Iterator[Job], plan: Plan, cursor: Cursor, world_size: int) -> Iterator[Job]:
    """For jobs that take every position from `cursor` on."""
    done = 0
    for job in jobs:
        # A short batch counts in full, since the ranks' last ones may differ.
        ends = range(done + job.batch_size, done + job.size + job.batch_size, job.batch_size)
        yield job._replace(cursors=tuple(plan.advanced(cursor, world_size, end) for end in ends))
        done += job.size


def _usual_size(sources: Sequence[Source], sizing: Sizing) -> int:
    """The samples of a job, if its records are of the mean size."""
    if any(source.footprint.inflates for source in sources):
        return sizing.batch_size or _INFLATING_SAMPLES
    record_bytes = max(source.footprint.bytes_for(source.mean_record_bytes) for source in sources)
    most_samples = _TRANSFORMED_SAMPLES if any(source.transform for source in sources) else JOB_SAMPLES
    samples = max(min(sizing.job_bytes // record_bytes, most_samples), 1)
    if sizing.batch_size is None:
        return samples
    return min(max(samples // sizing.batch_size, 1), _JOB_BATCHES) * sizing.batch_size


def _bytes_by_batch(
    sources: Sequence[Source], requests: Sequence[Request], size: int, batch_size: int
) -> tuple[Array, Array]:
    """What each batch has stored, and what it is expected to take in all."""
    if all(source.is_even for source in sources):
        return _bytes_of_even_batches(sources, requests, -(-size // batch_size))
    stored, expected = np.zeros((2, size + -size % batch_size), np.int64)
    for request in requests:
        source = sources[request.source]
        rows = slice(size) if len(requests) == 1 else request.rows
        stored[rows] = sizes = source.records_for(request).sizes(request.numbers)
        expected[rows] = source.footprint.bytes_for(sizes)
    stored, expected = stored.reshape(-1, batch_size), expected.reshape(-1, batch_size)
    if any(source.footprint.pads for source in sources):
        return stored.sum(axis=1), expected.max(axis=1) * batch_size
    return stored.sum(axis=1), expected.sum(axis=1)


def _bytes_of_even_batches(sources: Sequence[Source], requests: Sequence[Request], count: int) -> tuple[Array, Array]:
    stored = expected = 0
    for request in requests:
        source = sources[request.source]
        stored += len(request.rows) * source.mean_record_bytes
        expected += len(request.rows) * source.footprint.bytes_for(source.mean_record_bytes)
    return np.full(count, stored // count), np.full(count, expected // count)


def _part_of(whole: Job, batches: slice, stored: Array, expected: Array) -> Job:
    start, stop = batches.start * whole.batch_size, min(batches.stop * whole.batch_size, whole.size)
    shares = (request.between(start, stop) for request in whole.requests)
    return whole._replace(
        requests=[share for share in shares if len(share.rows)],
        size=stop - start,
        stored_bytes=int(stored[batches].sum()),
        expected_bytes=int(expected[batches].sum()),
    )
