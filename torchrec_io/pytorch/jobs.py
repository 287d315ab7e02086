"""A job is a stretch of a rank's positions. It is planned in order, decoded anywhere, and finished by the consumer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._util.arrays import Array
from .._util.threads import REMOTE_THREADS
from ..errors import CorruptRecordError
from ..order.permutation import Use, derive_key, random_bits
from ..records.payloads import Payloads
from .collation import collate_rows, collate_samples
from .reader import Decoded
from .samples import Batch, Rules
from .slots import Slots

if TYPE_CHECKING:
    from .stream import IterableRecordDataset

_REPLACEMENT_TRIES = 1000


class Pools:
    """The threads of one pass over a stream."""

    def __init__(self, threads: int, initializer: Callable[[], None] | None = None) -> None:
        self.compute = ThreadPoolExecutor(threads, "torchrec_io", initializer) if threads else None
        self.network = ThreadPoolExecutor(REMOTE_THREADS, "torchrec_io-network")  # starts threads only when used

    def close(self) -> None:
        pools = [pool for pool in (self.network, self.compute) if pool]
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
        if self.compute:
            try:
                self.compute.shutdown()
            except RuntimeError:  # the garbage collector ran this on one of those threads
                return


class Draw(NamedTuple):
    """Records of one source in one of its epochs."""

    source: int
    epoch: int
    slots: Slots
    rows: Array | None = None  # their places in the job, unless they are all of it

    def with_payloads_read(self) -> Draw:
        """Ready to be sent to a worker."""
        read = self.slots.payloads
        return self._replace(slots=self.slots._replace(payloads=Payloads.join([read()]))) if callable(read) else self


class Loss(NamedTuple):
    row: int
    source: int
    message: str


class _Part(NamedTuple):
    source: int
    decoded: Decoded
    batch_rows: Array | None
    job_rows: Array | None


class DecodedJob(NamedTuple):
    parts: list[_Part]
    losses: list[Loss]
    size: int


def _record_seeds(seed: int, epoch: int, numbers: Array) -> Array:
    return random_bits(derive_key(Use.AUGMENTATION, seed, epoch), numbers)


def _replacement(source: IterableRecordDataset, epoch: int, number: int, error: CorruptRecordError) -> Decoded:
    seeds_of = functools.partial(_record_seeds, source._order.seed, epoch)
    draws = random_bits(derive_key(Use.REPLACEMENT, source._order.seed, epoch, number), np.arange(_REPLACEMENT_TRIES))
    for index in dict.fromkeys((draws % np.uint64(source.num_records)).tolist()):
        decoded = source._reader.decode(source._selection.at(np.array([index])), np.zeros(1, bool), seeds_of)
        if not decoded.damage:
            return decoded
    raise CorruptRecordError(f"No sound record was found to stand in for a damaged one. {error}")


def decode_job(sources: Sequence[IterableRecordDataset], draws: Sequence[Draw], *, replace: bool) -> DecodedJob:
    parts, losses = [], []
    for index, epoch, (numbers, valid, payloads), job_rows in draws:
        source = sources[index]
        seeds_of = functools.partial(_record_seeds, source._order.seed, epoch)
        decoded = source._reader.decode(numbers, valid, seeds_of, payloads() if callable(payloads) else payloads)
        if decoded.rows is None:
            parts.append(_Part(index, decoded, None, job_rows))
            continue
        if not source._skips:
            raise decoded.damage[min(decoded.damage)]
        job_rows = np.arange(len(numbers)) if job_rows is None else job_rows
        damaged = list(decoded.damage)
        parts.append(_Part(index, decoded, np.delete(decoded.rows, damaged), np.delete(job_rows, damaged)))
        for row, error in decoded.damage.items():
            if valid[row]:  # padding repeats a record whose loss is counted at its own turn
                losses.append(Loss(int(job_rows[row]), index, str(error)))
            if replace:
                parts.append(
                    _Part(index, _replacement(source, epoch, int(numbers[row]), error), None, job_rows[row : row + 1])
                )
    return DecodedJob(parts, sorted(losses), sum(len(draw.slots.numbers) for draw in draws))


_LEFT_OUT: Any = object()


class FinishedJob:
    """A job's samples, after the user's transforms."""

    def __init__(self, sources: Sequence[IterableRecordDataset], job: DecodedJob) -> None:
        self._losses, self._parts = job.losses, job.parts
        self._rules: Rules = sources[0]._reader.rules
        self._batch: Batch | None = None
        batches = [sources[part.source]._reader.transform(part.decoded, seeded=True) for part in job.parts]
        if len(batches) == 1 and job.parts[0].job_rows is None:
            self._batch = batches[0]
            return
        self._samples = [_LEFT_OUT] * job.size
        for part, batch in zip(job.parts, batches, strict=True):
            assert part.job_rows is not None
            samples = batch.samples()
            rows = range(batch.size) if part.batch_rows is None else part.batch_rows.tolist()
            for job_row, row in zip(part.job_rows.tolist(), rows, strict=True):
                self._samples[job_row] = samples[row]

    def losses(self, start: int, stop: int) -> list[Loss]:
        return [loss for loss in self._losses if start <= loss.row < stop]

    def seed_at(self, row: int) -> int:
        """The seed of the record in a row."""
        for part in self._parts:
            places = [row] if part.job_rows is None else np.flatnonzero(part.job_rows == row).tolist()
            if places:
                return int(
                    part.decoded.make_seeds()[places[0] if part.batch_rows is None else part.batch_rows[places[0]]]
                )
        raise IndexError(row)

    def kept_rows(self, start: int, stop: int) -> Sequence[int]:
        return (
            range(start, stop)
            if self._batch
            else [row for row in range(start, stop) if self._samples[row] is not _LEFT_OUT]
        )

    def samples(self, start: int, stop: int) -> list[Any]:
        return (
            self._batch.samples(start, stop)
            if self._batch
            else [self._samples[row] for row in self.kept_rows(start, stop)]
        )

    def collated(self, start: int, stop: int) -> Any:
        return (
            collate_rows(self._batch, slice(start, stop))
            if self._batch
            else collate_samples(self.samples(start, stop), self._rules)
        )
