"""The assemble stage: from a decoded job, through the user's code, to batches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._util.arrays import Array
from ...features.columns import Columns, Dense, Final, Objects, concat
from ...order.permutation import Use, derive_key
from ...order.shares import Taken
from ...pipeline.clock import USER_CODE, Clock
from ...pipeline.decode import DecodedJob, Loss, decode_job, with_users_decoders
from ...pipeline.fetch import FetchingJob
from ...pipeline.plan import Plan
from ...pipeline.request import BatchPlan, Job
from ...pipeline.source import Source
from ..batches.collation import collate_batches, collate_nothing
from ..batches.samples import sample_at, samples_of, to_torch
from ..transforms.randomness import generators_preserved, seed_generators
from ..transforms.user_code import with_place
from .likeness import refuse_unlike_samples


class Batch(NamedTuple):
    content: Any
    size: int  # 0 if all its records were damaged
    taken: Taken  # as in its plan
    seed: int
    losses: Sequence[Loss] = ()
    is_kept: bool = True  # else it only moves the position on


def assemble(sources: Sequence[Source], decoded: DecodedJob, clock: Clock) -> tuple[Columns, Array, Array]:
    """The transformed samples of all sources in order, with their rows in the job and their seeds."""
    parts = [part for part in decoded.parts if part.columns.size] or decoded.parts[:1]
    transformed = []
    with clock.timing(USER_CODE):
        for request, columns in parts:
            transform = sources[request.source].transform
            transformed.append(transform(columns, request.numbers, request.seeds) if transform else columns)
    with clock.timing("assemble"):
        columns, rows, seeds = transformed[0], parts[0].request.rows, parts[0].request.seeds
        if len(parts) > 1:
            is_there, seeds = np.zeros(decoded.job.size, bool), np.zeros(decoded.job.size, np.uint64)
            for request, _ in parts:
                is_there[request.rows], seeds[request.rows] = True, request.seeds
            rows, places = np.flatnonzero(is_there), np.cumsum(is_there) - 1
            columns, seeds = concat(transformed, [places[part.request.rows] for part in parts]), seeds[rows]
        if name := sources[0].place_name:
            columns = _with_places(columns, name, decoded.job, rows)
        return columns, rows, seeds


def _with_places(columns: Columns, name: str, job: Job, rows: Array) -> Columns:
    places = np.empty(job.size, np.int64)
    for request in job.requests:
        places[request.rows] = request.source
    if () not in columns.by_path:
        return Columns(columns.by_path | {(name,): Dense(places[rows])}, columns.size)
    samples = (to_torch(columns.row(row)) for row in range(columns.size))
    marked = map(functools.partial(with_place, name), places[rows].tolist(), samples)
    return Columns({(): Objects(list(map(Final, marked)))}, columns.size)


class BatchMaker:
    """In two halves: what any thread may run, and what runs the user's code. `collate_fn` is None for ours."""

    def __init__(
        self,
        plan: Plan,
        collate_fn: Callable[[list[Any]], Any] | None,
        batch_transform: Callable[[Any], Any] | None,
    ) -> None:
        self.sources, self._rules = plan.sources, plan.rules
        if batch_transform is not None:  # it may well pad them
            self._rules = self._rules._replace(on_uneven=None)
        self._collate_fn, self._batch_transform = collate_fn, batch_transform
        self._transforms_samples = any(source.transform for source in plan.sources)
        self._transforms_batches = collate_fn is not None or batch_transform is not None
        shares_batches = collate_fn is None and not plan.is_bucketed and len(plan.drawn_sources) > 1
        self._unchecked = plan.drawn_sources if shares_batches else {}

    def prepare(self, job: FetchingJob, clock: Clock) -> DecodedJob | list[Batch]:
        decoded = decode_job(self.sources, job, clock)
        return decoded if self._transforms_samples else self._batches(decoded, clock)

    def finish(self, prepared: DecodedJob | list[Batch], clock: Clock) -> Iterable[Batch]:
        batches = prepared if isinstance(prepared, list) else self._batches(prepared, clock)
        return (self._through_user_code(batch, clock) for batch in batches) if self._transforms_batches else batches

    def _batches(self, decoded: DecodedJob, clock: Clock) -> list[Batch]:
        if self._unchecked:  # here, since a transform may work only in a worker
            refuse_unlike_samples(self._unchecked)
            self._unchecked = {}
        decoded = with_users_decoders(self.sources, decoded, clock)
        columns, rows, seeds = assemble(self.sources, decoded, clock)
        with clock.timing("assemble"):
            plans = decoded.job.batches
            if decoded.losses or decoded.placeholders or len(rows) < decoded.job.size:
                return [self._despite_damage(plan, decoded, columns, rows, seeds) for plan in plans]
            return self._collated(columns, seeds, plans)

    def _collated(self, columns: Columns, seeds: Array, plans: Sequence[BatchPlan]) -> list[Batch]:
        slices = [plan.rows for plan in plans]
        contents = map(columns.take, slices) if self._collate_fn else collate_batches(columns, slices, self._rules)
        first_seeds = seeds[[rows.start for rows in slices]].tolist()  # a resumed run knows a batch's first record too
        batches = zip(contents, plans, first_seeds, strict=True)
        return [Batch(content, rows.stop - rows.start, taken, seed) for content, (rows, taken), seed in batches]

    def _despite_damage(
        self, plan: BatchPlan, decoded: DecodedJob, columns: Columns, rows: Array, seeds: Array
    ) -> Batch:
        losses = [loss for loss in decoded.losses if plan.rows.start <= loss.row < plan.rows.stop]
        start, stop = rows.searchsorted([plan.rows.start, plan.rows.stop]).tolist()
        if start == stop:
            return Batch(None, 0, plan.taken, 0, losses, is_kept=False)
        if plan.rows.start in decoded.placeholders:
            nothing = None if self._collate_fn else collate_nothing(sample_at(columns, start, self._rules), self._rules)
            return Batch(nothing, 0, plan.taken, int(seeds[start]), losses)
        return self._collated(columns, seeds, [plan._replace(rows=slice(start, stop))])[0]._replace(losses=losses)

    def _through_user_code(self, batch: Batch, clock: Clock) -> Batch:
        if not batch.is_kept:
            return batch
        content = batch.content
        with clock.timing(USER_CODE), generators_preserved():
            seed_generators(derive_key(Use.BATCH, batch.seed))
            if self._collate_fn is not None:
                content = self._collate_fn(samples_of(content, self._rules) if batch.size else [])
            if self._batch_transform is not None:
                content = self._batch_transform(content)
        return batch._replace(content=content)
