"""A job's way to a RecordLoader's batches, in two halves: what any thread may run, and what runs the user's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...features.columns import Columns
from ...order.permutation import Use, derive_key
from ...pipeline.assemble import Batch, assemble, cut_into_batches
from ...pipeline.clock import USER_CODE, Clock
from ...pipeline.decode import DecodedJob, decode_job
from ...pipeline.fetch import FetchingJob
from ...pipeline.findings import Findings
from ...pipeline.plan import Plan
from ..batches.collation import collate_columns, collate_nothing
from ..batches.samples import sample_at, samples_of
from ..transforms.randomness import generators_preserved, seed_generators


class BatchMaker:
    """`collate_fn` is None for our own collation."""

    def __init__(
        self,
        plan: Plan,
        collate_fn: Callable[[list[Any]], Any] | None,
        batch_transform: Callable[[Any], Any] | None,
    ) -> None:
        self._sources, self._rules = plan.sources, plan.rules
        if batch_transform is not None:  # it may well pad them
            self._rules = self._rules._replace(on_uneven=None)
        self._collate_fn, self._batch_transform = collate_fn, batch_transform
        self._transforms_samples = any(source.transform for source in plan.sources)
        self._transforms_batches = collate_fn is not None or batch_transform is not None
        self.runs_user_code = self._transforms_samples or self._transforms_batches

    def prepare(self, job: FetchingJob, clock: Clock) -> DecodedJob | list[Batch]:
        """As far as the job can go without the user's code."""
        decoded = decode_job(self._sources, job, clock)
        return decoded if self._transforms_samples else self._assemble(decoded, clock)

    def finish(self, prepared: DecodedJob | list[Batch], clock: Clock) -> Iterator[Batch]:
        batches = prepared if isinstance(prepared, list) else self._assemble(prepared, clock)
        for batch in batches:
            yield self._through_user_code(batch, clock) if self._transforms_batches and batch.is_kept else batch

    def _assemble(self, decoded: DecodedJob, clock: Clock) -> list[Batch]:
        samples = assemble(self._sources, decoded, clock)
        with clock.timing("assemble"):
            batches = cut_into_batches(samples, decoded)
            if self._collate_fn is None:
                batches = [self._collated(batch) if batch.is_kept else batch for batch in batches]
        return batches

    def _collated(self, batch: Batch) -> Batch:
        if batch.size:
            return batch._replace(content=collate_columns(batch.content, self._rules))
        return batch._replace(content=collate_nothing(sample_at(batch.content, 0, self._rules), self._rules))

    def _through_user_code(self, batch: Batch, clock: Clock) -> Batch:
        content = batch.content
        with clock.timing(USER_CODE), generators_preserved():
            seed_generators(derive_key(Use.BATCH, batch.seed))
            if self._collate_fn is not None:
                assert isinstance(content, Columns)
                content = self._collate_fn(samples_of(content, self._rules) if batch.size else [])
            if self._batch_transform is not None:
                content = self._batch_transform(content)
        return batch._replace(content=content)

    def findings(self) -> list[Findings]:
        return [source.transform.findings for source in self._sources if source.transform]
