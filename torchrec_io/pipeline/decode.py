"""The decode stage: from payloads to columns and damage. It runs our code only, so any thread may run it."""

from __future__ import annotations

import resource
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import CorruptRecordError, ImageError
from ..features.columns import Columns
from ..features.decoders import Context
from ..order.permutation import Use, derive_key, random_bits
from ..records.payloads import Payloads
from ..records.shard_set import DAMAGE_ADVICE
from .clock import Clock
from .fetch import FetchingJob
from .request import Job, Request
from .source import Source

_REPLACEMENT_TRIES = 1000
_IMAGE_ADVICE = (
    "If the image is damaged, `torchrec-io verify --images` lists all such, "
    "and IterableRecordDataset(on_error='skip') reads past them."
)


class Loss(NamedTuple):
    """A damaged record."""

    source: int
    row: int  # in the job
    kind: type[CorruptRecordError]
    problem: str

    def error(self) -> CorruptRecordError:
        if self.kind is ImageError:
            return ImageError(f"{self.problem}.\n{_IMAGE_ADVICE}")
        return self.kind(f"{self.problem}. {DAMAGE_ADVICE}")


class DecodedRequest(NamedTuple):
    request: Request  # without its damaged records
    columns: Columns


class DecodedJob(NamedTuple):
    job: Job
    parts: list[DecodedRequest]
    losses: list[Loss]
    placeholders: frozenset[int]  # rows that only show what an empty batch would have held


def decode_job(sources: Sequence[Source], fetching: FetchingJob, clock: Clock) -> DecodedJob:
    job = fetching.job
    with clock.timing("fetch"):
        fetched = fetching.wait()
    parts, damaged = [], []
    for request, payloads in zip(job.requests, fetched, strict=True):
        part, losses = _decode_request(sources[request.source], request, payloads, clock)
        if losses and not sources[request.source].errors.skips:
            raise min(losses).error()
        parts.append(part)
        damaged += [(loss, request.between(loss.row, loss.row + 1)) for loss in losses]
    placeholders = _starts_of_lost_batches(job, {loss.row for loss, _ in damaged})
    for loss, record in damaged:
        if loss.row in placeholders or not job.leaves_out_damaged:
            parts.append(_replacement(sources[loss.source], record, loss, clock))
    # Padding repeats a record whose loss is counted at its own turn.
    counted = sorted((loss for loss, record in damaged if record.valid[0]), key=lambda loss: loss.row)
    return DecodedJob(job, parts, counted, placeholders)


def _starts_of_lost_batches(job: Job, lost_rows: set[int]) -> frozenset[int]:
    if not (lost_rows and job.keeps_empty_batches):
        return frozenset()
    batches = (range(job.size)[start : start + job.batch_size] for start in range(0, job.size, job.batch_size))
    return frozenset(rows.start for rows in batches if lost_rows.issuperset(rows))


def _replacement(source: Source, record: Request, loss: Loss, clock: Clock) -> DecodedRequest:
    key = derive_key(Use.REPLACEMENT, source.options.seed, record.epoch, int(record.numbers[0]))
    draws = random_bits(key, np.arange(_REPLACEMENT_TRIES)) % np.uint64(len(source.selection))
    for index in dict.fromkeys(draws.tolist()):
        numbers = source.selection.at(np.array([index]))
        seeds = source.seeds(record.epoch, numbers)
        request = Request(record.source, record.epoch, numbers, np.zeros(1, bool), seeds, np.array([loss.row]))
        part, losses = _decode_request(source, request, None, clock)
        if not losses:
            return part
    raise CorruptRecordError(f"No sound record was found to stand in for a damaged one. {loss.error()}")


def _decode_request(
    source: Source, request: Request, payloads: Payloads | None, clock: Clock
) -> tuple[DecodedRequest, list[Loss]]:
    if payloads is None and (columns := _read_and_decode(source, request, clock)):
        return DecodedRequest(request, columns), []
    if payloads is None:
        with clock.timing("fetch"):
            payloads = source.records.fetch(request.numbers)
    with clock.timing("decode"):
        return _decode_payloads(source, request, payloads)


def _blocks_read() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt


def _read_and_decode(source: Source, request: Request, clock: Clock) -> Columns | None:
    """Both stages in one native call. If the disk was busy meanwhile, its idle time counts as fetching."""
    if not source.schema.can_read_directly:
        return None
    start, processor_start, blocks = time.perf_counter(), time.thread_time(), _blocks_read()
    columns = source.schema.read_directly(source.records, Context(request.numbers, request.valid, request.seeds))
    seconds = time.perf_counter() - start
    idle = max(seconds - (time.thread_time() - processor_start), 0) if _blocks_read() > blocks else 0
    clock.add({"fetch": idle, "decode": seconds - idle})
    return columns


def _decode_payloads(source: Source, request: Request, payloads: Payloads) -> tuple[DecodedRequest, list[Loss]]:
    losses = []
    if payloads.damage:
        is_damaged = np.isin(request.numbers, list(payloads.damage))
        for row, number in zip(request.rows[is_damaged].tolist(), request.numbers[is_damaged].tolist(), strict=True):
            losses.append(Loss(request.source, row, CorruptRecordError, payloads.damage[number]))
        request, payloads = request.take(~is_damaged), payloads.take(~is_damaged)
    context = Context(request.numbers, request.valid, request.seeds, payloads)
    columns = source.schema.decode(context, source.records.describe)
    if context.bad_images:
        for row, problem in context.bad_images.items():
            where = source.records.describe(int(request.numbers[row]))
            losses.append(Loss(request.source, int(request.rows[row]), ImageError, f"{where}: {problem}"))
        sound = np.delete(np.arange(columns.size), list(context.bad_images))
        request, columns = request.take(sound), columns.take(sound)
    return DecodedRequest(request, columns), losses
