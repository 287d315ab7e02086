"""The decode stage: from payloads to columns and damage. Any thread may run it, but for `with_users_decoders`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import CorruptRecordError, ImageError
from ..features.columns import Columns
from ..features.decoders import BadValues, Context
from ..features.parsing import DirectRead
from ..features.schema import Schema
from ..order.permutation import Use, derive_key, random_bits
from ..records.damage import DAMAGE_ADVICE
from ..records.payloads import Fetched
from .clock import USER_CODE, Clock
from .fetch import FetchingJob
from .request import Job, Request
from .source import Source

_REPLACEMENT_TRIES = 1000
_LONG_SECONDS = 0.02  # for a job that is in the page cache. Asking the system after each would slow the others down.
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
    unsettled: list[tuple[Loss, Request]] | None = None  # the damage so far, while the user's decoders have yet to run


def decode_job(sources: Sequence[Source], fetching: FetchingJob, clock: Clock) -> DecodedJob:
    job = fetching.job
    with clock.timing("fetch"):
        fetched = fetching.wait()
    if len(fetched) > 1 and not any(fetched) and (together := _read_together(sources, job, clock)):
        return DecodedJob(job, [together], [], frozenset())
    parts, damaged = [], []
    for request, payloads in zip(job.requests, fetched, strict=True):
        part, losses = _decode_request(sources[request.source], request, payloads, clock, job.threads)
        parts.append(part)
        damaged += _with_their_records(sources[request.source], request, losses)
    if any(sources[request.source].schema.users_paths for request in job.requests):
        return DecodedJob(job, parts, [], frozenset(), damaged)
    return _settled(sources, job, parts, damaged, clock)


def with_users_decoders(sources: Sequence[Source], decoded: DecodedJob, clock: Clock) -> DecodedJob:
    """Finishes a job where the user's code may run."""
    if decoded.unsettled is None:
        return decoded
    parts, damaged = [], list(decoded.unsettled)
    for given in decoded.parts:
        part, losses = _by_the_user(sources[given.request.source], given, clock)
        parts.append(part)
        damaged += _with_their_records(sources[given.request.source], given.request, losses)
    return _settled(sources, decoded.job, parts, damaged, clock)


def _by_the_user(source: Source, part: DecodedRequest, clock: Clock) -> tuple[DecodedRequest, list[Loss]]:
    if not (source.transform and source.schema.users_paths):
        return part, []
    with clock.timing(USER_CODE):
        columns, damage = source.transform.decode(part.columns, part.request.numbers, part.request.seeds)
    return _without(damage, source, DecodedRequest(part.request, columns))


def _with_their_records(source: Source, request: Request, losses: list[Loss]) -> list[tuple[Loss, Request]]:
    if losses and not source.errors.skips:
        raise min(losses, key=lambda loss: loss.row).error()
    return [(loss, request.between(loss.row, loss.row + 1)) for loss in losses]


def _settled(
    sources: Sequence[Source], job: Job, parts: list[DecodedRequest], damaged: list[tuple[Loss, Request]], clock: Clock
) -> DecodedJob:
    lost_batches = _starts_of_lost_batches(job, {loss.row for loss, _ in damaged})
    for loss, record in damaged:
        if loss.row in lost_batches or not job.leaves_out_damaged:
            parts.append(_replacement(sources[loss.source].before_growth(record.stored), record, loss, clock))
    # Padding repeats a record whose loss is counted at its own turn.
    counted = sorted((loss for loss, record in damaged if record.valid[0]), key=lambda loss: loss.row)
    return DecodedJob(job, parts, counted, lost_batches if job.keeps_empty_batches else frozenset())


def _starts_of_lost_batches(job: Job, lost_rows: set[int]) -> frozenset[int]:
    if not (lost_rows and (job.keeps_empty_batches or job.refills_lost_batches)):
        return frozenset()
    return frozenset(rows.start for rows, _ in job.batches if lost_rows.issuperset(range(rows.start, rows.stop)))


def _replacement(source: Source, record: Request, loss: Loss, clock: Clock) -> DecodedRequest:
    key = derive_key(Use.REPLACEMENT, source.options.seed, record.epoch, int(record.numbers[0]))
    draws = random_bits(key, np.arange(_REPLACEMENT_TRIES)) % np.uint64(source.size)
    for index in dict.fromkeys(draws.tolist()):
        numbers, repeats, _ = source.members(record.epoch, np.array([index]))
        seeds = source.seeds(record.epoch, numbers, repeats)
        valid, rows = np.zeros(1, bool), np.array([loss.row])
        request = record._replace(numbers=numbers[:1], valid=valid, seeds=seeds[:1], rows=rows)
        part, losses = _decode_request(source, request, None, clock)
        part, users_losses = _by_the_user(source, part, clock)
        if not (losses or users_losses):
            return part
    raise CorruptRecordError(f"No intact record was found to stand in for a damaged one. {loss.error()}")


def _decode_request(
    source: Source, request: Request, payloads: Fetched | None, clock: Clock, threads: int = 1
) -> tuple[DecodedRequest, list[Loss]]:
    alone = DirectRead(source.records, request.numbers, np.arange(len(request.numbers)))
    if payloads is None and (columns := _read_directly(source.schema, [alone], request, clock)):
        return DecodedRequest(request, columns), []
    if payloads is None:
        with clock.timing("fetch"):
            payloads = source.records_for(request).fetch(request.numbers)
    with clock.timing("decode"):
        return _decode_payloads(source, request, payloads, threads)


def _read_together(sources: Sequence[Source], job: Job, clock: Clock) -> DecodedRequest | None:
    """Like tables of a mix go straight to their rows of the same columns, which saves putting them together."""
    first, *others = (sources[request.source] for request in job.requests)
    if not first.schema.can_read_directly or first.transform:
        return None
    if any(other.transform or not other.schema.decodes_like(first.schema) for other in others):
        return None
    numbers, valid, seeds = np.empty(job.size, np.int64), np.empty(job.size, bool), np.empty(job.size, np.uint64)
    for request in job.requests:
        numbers[request.rows], valid[request.rows], seeds[request.rows] = request.numbers, request.valid, request.seeds
    whole = job.requests[0]._replace(numbers=numbers, valid=valid, seeds=seeds, rows=np.arange(job.size))
    reads = [DirectRead(sources[request.source].records, request.numbers, request.rows) for request in job.requests]
    columns = _read_directly(first.schema, reads, whole, clock)
    return columns and DecodedRequest(whole, columns)


def _read_directly(schema: Schema, reads: list[DirectRead], request: Request, clock: Clock) -> Columns | None:
    """Fetches and decodes in one native call."""
    if not schema.can_read_directly:
        return None
    start = time.perf_counter()
    columns = schema.read_directly(reads, Context(request.numbers, request.valid, request.seeds))
    seconds = time.perf_counter() - start
    clock.add({"fetch" if seconds > _LONG_SECONDS and clock.disk_was_read() else "decode": seconds})
    return columns


def _decode_payloads(
    source: Source, request: Request, payloads: Fetched, threads: int
) -> tuple[DecodedRequest, list[Loss]]:
    losses = []
    if payloads.damage:
        is_damaged = np.isin(request.numbers, list(payloads.damage))
        for row, number in zip(request.rows[is_damaged].tolist(), request.numbers[is_damaged].tolist(), strict=True):
            losses.append(Loss(request.source, row, CorruptRecordError, payloads.damage[number]))
        request, payloads = request.take(~is_damaged), payloads.take(~is_damaged)
    context = Context(request.numbers, request.valid, request.seeds, payloads, {}, threads, source.options.shuffle)
    columns = source.schema.decode(context, source.records.describe)
    part, bad_values = _without(context.damage, source, DecodedRequest(request, columns))
    return part, losses + bad_values


def _without(damage: BadValues, source: Source, part: DecodedRequest) -> tuple[DecodedRequest, list[Loss]]:
    if not damage:
        return part, []
    (request, columns), losses = part, []
    for row, (kind, problem) in damage.items():
        where = source.records.describe(int(request.numbers[row]))
        losses.append(Loss(request.source, int(request.rows[row]), kind, f"{where}: {problem}"))
    intact = np.delete(np.arange(columns.size), list(damage))
    return DecodedRequest(request.take(intact), columns.take(intact)), losses
