"""Runs a RecordLoader's jobs, on threads or in workers, and hands their batches on in order."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeAlias

from torch.utils.data import Dataset

from ..order.permutation import Use, derive_key
from .devices import pinned
from .handover import ready_to_send
from .iteration import Stream
from .jobs import DecodedJob, Draw, FinishedJob, Loss, decode_job
from .randomness import generators_preserved, seed_generators

Job: TypeAlias = list[Draw]


class Step(NamedTuple):
    batch: Any
    losses: list[Loss]
    empty: bool  # every record was damaged and left out


class Batcher(Dataset[list[Step]]):
    """As a Dataset, it is what a worker runs: a job is its index."""

    def __init__(
        self,
        stream: Stream,
        batch_size: int,
        collate_fn: Callable[[list[Any]], Any] | None,
        batch_transform: Callable[[Any], Any] | None,
        pin: bool,
    ) -> None:
        self._stream, self._batch_size, self._pin = stream, batch_size, pin
        self._collate_fn, self._batch_transform = collate_fn, batch_transform
        self._user_batching = collate_fn is not None or batch_transform is not None
        self.has_user_code = self._user_batching or any(source._reader.has_user_code for source in stream._sources)

    def __getitem__(self, job: Job) -> list[Step]:
        return [step._replace(batch=ready_to_send(step.batch)) for step in self.finish(self.decode(job))]

    def decode(self, job: Job) -> DecodedJob:
        return decode_job(self._stream._sources, job, replace=self._stream._remainder != "exact")

    def finish(self, decoded: DecodedJob) -> Iterator[Step]:
        job = FinishedJob(self._stream._sources, decoded)
        for start in range(0, decoded.size, self._batch_size):
            stop = min(start + self._batch_size, decoded.size)
            batch, rows = None, job.kept_rows(start, stop)
            if rows and self._user_batching:
                with generators_preserved():  # seeded by the batch's first record, which a resumed run knows too
                    seed_generators(derive_key(Use.BATCH, job.seed_at(rows[0])))
                    batch = (
                        job.collated(start, stop)
                        if self._collate_fn is None
                        else self._collate_fn(job.samples(start, stop))
                    )
                    batch = batch if self._batch_transform is None else self._batch_transform(batch)
            elif rows:
                batch = job.collated(start, stop)
            yield Step(pinned(batch) if self._pin else batch, job.losses(start, stop), not rows)


def run_on_threads(batcher: Batcher, jobs: Iterator[Job], pool: Executor | None, ahead: int) -> Iterator[Step]:
    """The user's code stays on the calling thread: it draws from generators that the whole process shares."""

    def work(job: Job) -> Iterator[Step]:
        steps = batcher.finish(batcher.decode(job))
        return steps if batcher.has_user_code else iter(list(steps))

    if pool is None:
        yield from itertools.chain.from_iterable(map(work, jobs))
        return
    pending: deque[Future[Iterator[Step]]] = deque()
    while True:
        pending.extend(pool.submit(work, job) for job in itertools.islice(jobs, ahead - len(pending)))
        if not pending:
            return
        yield from pending.popleft().result()


class JobSampler:
    """Feeds jobs to the workers of an ordinary DataLoader."""

    jobs: Iterator[Job] = iter(())

    def __iter__(self) -> Iterator[Job]:
        return ([draw.with_payloads_read() for draw in job] for job in self.jobs)


def unchanged(steps: Any) -> Any:
    return steps
