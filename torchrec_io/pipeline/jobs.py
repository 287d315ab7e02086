"""The plan stage: a pass as batches, grouped into jobs by the bytes that they will take."""

from __future__ import annotations

import bisect
import itertools
import logging
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, offsets_of, runs_of, slices_between, split_by_size
from ..errors import plural
from ..order.shares import Placement
from ..order.state import Cursor
from ..records.from_starts import Arrivals
from .plan import Plan, Planner
from .request import BatchPlan, Job, Request
from .source import UNCOUNTED, Source

log = logging.getLogger("torchrec_io")
# A job is large enough that Python's share of its time is small, and small enough to keep the threads level.
JOB_BYTES, JOB_SAMPLES = 64 << 20, 65_536
_JOB_BATCHES = 256  # each batch's tensors take memory of their own
_TRANSFORMED_SAMPLES, _INFLATING_SAMPLES = 32, 8


class WorkerShare(NamedTuple):
    """Of a rank's positions: from `start`, `run` of them in every `stride`, below `stop`."""

    start: int
    stop: int | None
    run: int = 1
    stride: int = 1

    def positions(self, first: int, count: int) -> Array:
        if self.run == self.stride:
            positions = np.arange(self.start + first, self.start + first + count)
        else:
            rounds, within = np.divmod(np.arange(first, first + count), self.run)
            positions = rounds * self.stride + within + self.start
        return positions if self.stop is None else positions[: positions.searchsorted(self.stop)]

    def include(self, positions: Array) -> Array:
        taken = (positions - self.start) % self.stride < self.run
        return taken if self.stop is None else taken & (positions < self.stop)


class Batching(NamedTuple):
    size: int | None  # None where samples are handed out one by one, so that a job is one batch
    job_bytes: int
    threads: int = 0
    drop_last: bool = False

    @property
    def multiple(self) -> int:
        return (self.drop_last and self.size) or 1


class Steps(NamedTuple):
    """How a rank goes through the rest of an epoch."""

    cursor: Cursor  # with the remainder that holds for this batch size
    length: int | None
    ending: tuple[BatchPlan, ...] = ()  # the last two batches, where they are cut to keep the ranks' steps equal
    repeats: int = 0  # where that cannot be done

    def batches(self, batch_size: int) -> int | None:
        if self.ending:
            return self.ending[0].rows.start // batch_size + len(self.ending)
        return self.length and -(-self.length // batch_size)


def steps_of(plan: Plan, cursor: Cursor, placement: Placement, batching: Batching) -> Steps:
    """Under the remainder "auto", nothing repeats: a rank that would be a step short splits its last batch."""
    size, world_size, order = batching.size or 1, placement.world_size, cursor.orders[0]
    if plan.is_a_mix or order.remainder != "auto":
        length = plan.length(cursor, placement)
        return Steps(cursor, length and length - length % size * batching.drop_last)

    def length_of(rank: int) -> int:
        return order.share(cursor.epoch, cursor.history, Placement(rank, world_size)).length

    longest, own, shortest = map(length_of, (0, placement.rank, world_size - 1))
    if batching.drop_last:
        return Steps(cursor, shortest - shortest % size)
    if longest == shortest or shortest % size:
        return Steps(cursor, own)
    short_ranks = bisect.bisect(range(world_size)[::-1], shortest, key=length_of)
    if size == 1 or not shortest:
        return Steps(cursor._replace(orders=(order._replace(remainder="pad"),)), longest, repeats=short_ranks)
    # A state counts one number for all ranks. Under global order a mean will do; under block order all cut alike.
    taken = shortest - 1 if order.block_records else shortest - Fraction(short_ranks, world_size)
    edge = shortest if own > shortest and not order.block_records else shortest - 1
    return Steps(cursor, own, (BatchPlan(slice(shortest - size, edge), taken), BatchPlan(slice(edge, own), longest)))


def plan_jobs(
    plan: Plan,
    cursor: Cursor,
    placement: Placement,
    batching: Batching,
    share: WorkerShare | None = None,
    done: int = 0,
) -> Iterator[Job]:
    """The rest of the epoch. With a `share`, of a worker that has already been through `done` of its positions."""
    unit, (cursor, length, ending, repeats) = batching.size or 1, steps_of(plan, cursor, placement, batching)
    if repeats and not (placement.rank or done or (share and share.start)):
        log.warning("No batch can be split to give the ranks equal steps, so %s come twice.", plural(repeats, "sample"))
    if cursor.orders[0].size == UNCOUNTED:
        requested = _arriving(plan.sources[0], cursor.epoch, batching)
    else:
        planner = plan.planner(cursor, placement, share.include if share else None)
        share = share or WorkerShare(0, ending[0].rows.start if ending else length)
        requested = _planned(plan.sources, planner, share, done, batching)
    is_exact = plan.remainder == "exact"
    # Ranks must count their batches alike, or one rank's state could not describe the others.
    keeps_empty = is_exact and placement.world_size > 1 and batching.size is not None
    # A record from elsewhere would not fit a bucket.
    on_damage = is_exact or plan.is_bucketed, keeps_empty, plan.is_bucketed and not is_exact
    for requests, size in requested:
        edges = np.append(np.arange(0, size, unit), size)
        taken = done + unit + edges[:-1]  # a short batch counts in full, since the ranks' last ones may differ
        if plan.is_bucketed:
            requests, edges = _with_a_row_each(requests, size)
        stored, expected = _bytes_by_batch(plan.sources, requests, edges)
        fits = expected.sum() <= batching.job_bytes * 3 // 2
        for part in [slice(0, len(expected))] if fits else split_by_size(expected, batching.job_bytes):
            start, stop = int(edges[part.start]), int(edges[part.stop])
            own = requests if fits else [request.between(start, stop) for request in requests]
            if batching.size is None:
                batches = [BatchPlan(slice(0, stop - start), done + stop)]
            else:
                slices = slices_between((edges[part.start : part.stop + 1] - start).tolist())
                batches = list(map(BatchPlan, slices, taken[part].tolist()))
            sizes = int(stored[part].sum()), int(expected[part].sum())
            yield Job([request for request in own if len(request.rows)], batches, *sizes, *on_damage)
        done += size
    for rows, taken in ending:
        positions = np.arange(rows.start, rows.stop)
        requests = planner.requests(positions, positions - rows.start)
        stored, expected = _bytes_by_batch(plan.sources, requests, np.array([0, len(positions)]))
        yield Job(requests, [BatchPlan(slice(0, len(positions)), taken)], int(stored[0]), int(expected[0]))


def _planned(
    sources: Sequence[Source], planner: Planner, share: WorkerShare, done: int, batching: Batching
) -> Iterator[tuple[list[Request], int]]:
    """Each job's requests, and its number of samples."""
    usual_size = _usual_size(sources, [source.mean_record_bytes for source in sources], batching)
    unit = batching.size or 1
    half_size = max(usual_size // unit // 2, 1) * unit
    while True:
        # Halves at both ends of a pass, so that its first batch comes soon and its threads finish together.
        to_an_end = done if share.stop is None else min(done, share.stop - done)
        positions = share.positions(done, half_size if to_an_end < batching.threads * half_size else usual_size)
        if not (size := len(positions)):
            return
        yield planner.requests(positions, np.arange(size)), size
        done += size


def _arriving(source: Source, epoch: int, batching: Batching) -> Iterator[tuple[list[Request], int]]:
    """The same for records that nobody has counted, in stored order. They are read here, to find where they end."""
    arrivals, unit = Arrivals(source.records.shards), batching.size or 1
    wanted = unit
    while True:
        payloads = arrivals.take(wanted, unit, batching.job_bytes)
        if not (size := len(payloads.numbers) // batching.multiple * batching.multiple):
            return
        payloads = payloads.take(slice(size))
        numbers, seeds = payloads.numbers, source.seeds(epoch, payloads.numbers, None)
        yield [Request(0, epoch, numbers, np.ones(size, bool), seeds, np.arange(size), fetched=payloads)], size
        wanted = min(_usual_size([source], [int(payloads.spans.sizes.mean()) + 1], batching), 4 * size)


def following(plan: Plan, cursor: Cursor, placement: Placement, batching: Batching) -> Cursor:
    """Where the same loader starts after the whole epoch."""
    ranks = placement.world_size, batching.multiple
    return plan.settled(plan.after_epoch(cursor, *ranks), *ranks)


def plan_epochs(plan: Plan, cursor: Cursor, placement: Placement, batching: Batching) -> Iterator[Job | None]:
    """The rest of the epoch and all later ones. None stands at the end of each."""
    jobs = plan_jobs(plan, cursor, placement, batching)
    batching = batching._replace(threads=0)  # the threads stay busy across the ends
    while True:
        cursor = following(plan, cursor, placement, batching)
        upcoming, first_jobs = plan_jobs(plan, cursor, placement, batching), None
        for job in jobs:
            last = job.requests[-1].in_window
            if last and len(plan.sources) == 1 and not (last.following and last.following.valid):
                # The next epoch's first window is read while this one's last is handed out.
                first_jobs = first_jobs or [next(upcoming)]
                first = first_jobs[0].requests[0].in_window
                job.requests[-1] = job.requests[-1]._replace(in_window=last._replace(following=first and first.window))
            yield job
        yield None
        jobs = itertools.chain(first_jobs or (), upcoming)


def _with_a_row_each(requests: list[Request], batches: int) -> tuple[list[Request], Array]:
    """For records that share their batch's row. Also gives the batches' edges."""
    edges = offsets_of(np.bincount(np.concatenate([request.rows for request in requests]), minlength=batches))

    def spread(rows: Array) -> Array:
        counts = np.bincount(rows, minlength=batches)
        return runs_of(edges[:-1], counts)

    return [request._replace(rows=spread(request.rows)) for request in requests], edges


def _usual_size(sources: Sequence[Source], mean_bytes: Sequence[int], batching: Batching) -> int:
    """The samples of a job, if its records are of the mean size."""
    if any(source.footprint.inflates for source in sources):
        return batching.size or _INFLATING_SAMPLES
    record_bytes = max(source.footprint.bytes_for(own) for source, own in zip(sources, mean_bytes, strict=True))
    if not all(source.schema.is_native for source in sources):  # Python's share is large whatever the job's size
        record_bytes *= 2
    most_samples = _TRANSFORMED_SAMPLES if any(source.transform for source in sources) else JOB_SAMPLES
    samples = max(min(batching.job_bytes // record_bytes, most_samples), 1)
    if sources[0].is_bucketed:
        samples //= max(len(source.selection) // max(source.order.size, 1) for source in sources) or 1
    if batching.size is None:
        return samples
    return min(max(samples // batching.size, 1), _JOB_BATCHES) * batching.size


def _bytes_by_batch(sources: Sequence[Source], requests: Sequence[Request], edges: Array) -> tuple[Array, Array]:
    """What each batch has stored, and what it is expected to take in all."""
    size, counts = int(edges[-1]), np.diff(edges)
    if all(sources[request.source].is_even for request in requests):
        shares = [(len(request.rows), sources[request.source]) for request in requests]
        mean_stored = sum(count * source.mean_record_bytes for count, source in shares) // size
        mean = sum(count * source.footprint.bytes_for(source.mean_record_bytes) for count, source in shares) // size
        return counts * mean_stored, counts * mean
    stored, expected = np.zeros((2, size), np.int64)
    for request in requests:
        source = sources[request.source]
        rows = slice(size) if len(requests) == 1 else request.rows
        sizes = request.fetched.spans.sizes if request.fetched else source.records_for(request).sizes(request.numbers)
        stored[rows], expected[rows] = sizes, source.footprint.bytes_for(sizes)
    if any(source.footprint.pads for source in sources):
        return np.add.reduceat(stored, edges[:-1]), np.maximum.reduceat(expected, edges[:-1]) * counts
    return np.add.reduceat(stored, edges[:-1]), np.add.reduceat(expected, edges[:-1])
