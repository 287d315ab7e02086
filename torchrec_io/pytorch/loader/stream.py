"""What a stream of one source and a mix of several share: epochs, and giving samples one by one."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ..._util.checks import checked_count
from ...features.columns import Rules
from ...order.shares import Placement, even_part
from ...order.state import Cursor, StateError, check_checksum, with_checksum
from ...pipeline.clock import Clock
from ...pipeline.decode import DecodedJob, decode_job, with_users_decoders
from ...pipeline.jobs import Batching, WorkerShare, plan_jobs, steps_of
from ...pipeline.plan import Plan
from ...pipeline.run import run
from ..adapters.internals import call_before_iterating, collate_fn_of_caller
from ..adapters.ranks import default_threads
from ..adapters.stock_loader import holds_no_other_dataset, innermost
from ..batches.collation import Collating, samples_for, takes_rows
from ..transforms.processing import Processing
from .batching import BatchMaker, assemble
from .position import PassProgress
from .stream_core import StreamCore, all_cores
from .worker_link import worker_and_count

_JOB_BYTES = 4 << 20  # in a worker, the caller waits for each job whole
_ENDLESS_RUN = 8192  # how workers share a mix that has no end and no batch size. Saved states rest on it.
_DEEPEST_WRAPPING = 4


@dataclass
class _WorkerProgress:
    cursor: Cursor | None = None
    batch_size: int | None = None
    done: int = 0


class Stream(Collating, IterableDataset[Any]):
    """What a `RecordLoader` takes: the base of `IterableRecordDataset` and `Mixture`. It is not for subclassing.

    Example:
        >>> isinstance(stream, rio.Stream)
        True
    """

    batch_size: int | None

    def _start_stream(self, core: StreamCore, batch_size: int | None) -> None:
        self._core, self.batch_size = core, batch_size
        self._progress, self._loaded = _WorkerProgress(), _WorkerProgress()

    def _rules(self) -> Rules:
        return self._core.plan.rules

    def _processings(self) -> Sequence[Processing]:
        return self._core.processings

    def _variant(
        self, change: Callable[[Processing], Processing], placement: Placement | None = None, evaluates: bool = False
    ) -> Stream:
        """A stream of the same records with an epoch of its own. `placement` counts unless one was given."""
        raise NotImplementedError

    def _first_samples(self, count: int) -> list[Any]:
        return list(itertools.islice(self._variant(Processing.copy), count))

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and augmentation of the next pass. Without it, each pass is the next epoch.

        Args:
            epoch: Counted from 0.

        Example:
            >>> stream.set_epoch(3)
        """
        self._core.set_epoch(checked_count("epoch", epoch, 0))

    @property
    def skipped(self) -> int:
        """The damaged records that this rank has met in the current or last pass. Rank 0 adds those `pack` drops."""
        dropped = sum(getattr(source.records, "dropped", 0) for source in self._core.plan.sources)
        return self._core.skipped + (dropped if dropped and not self._core.ranks.placement().rank else 0)

    def __len__(self) -> int:
        plan = self._core.plan
        length = steps_of(plan, plan.counted(plan.start(0)), self._core.ranks.placement(), Batching(None, 0)).length
        if length is None:
            raise TypeError("An endless mix has no length. Pass epoch_size= to give it one.")
        return length

    def __iter__(self) -> Iterator[Any]:
        # Not a generator itself: a loaded state belongs to this iterator, even if it is never started.
        own, self._progress, self._loaded = self._loaded, self._loaded, _WorkerProgress()
        self._core.is_read_in_batches = False
        if own.cursor is None:
            own.batch_size = self._batch_size()
        else:
            self._core.move_to(own.cursor)
        # What a transform of the whole sample returns may be torch's to collate.
        rebuilt = any(source.may_change(()) for source in self._core.plan.sources)
        started = self._core.start_pass() if get_worker_info() else None  # so that all workers count alike
        return self._iterate(own, started, as_rows=not rebuilt and takes_rows(collate_fn_of_caller()))

    def _batch_size(self) -> int | None:
        return 1 if self._core.plan.is_bucketed else self._core.loaders_batch_size or self.batch_size

    def state_dict(self) -> dict[str, Any]:
        """One worker's progress, for torchdata's StatefulDataLoader. To save a run yourself, use RecordLoader's.

        Example:
            >>> state = stream.state_dict()
        """
        core, own = self._core, self._loaded if self._loaded.cursor else self._progress
        if (core.link.has_started or core.is_read_in_batches) and not get_worker_info():
            raise RuntimeError(
                "This stream is read by a loader, so it does not know each worker's position. "
                "Call state_dict() on the loader: a RecordLoader, or torchdata's StatefulDataLoader."
            )
        latest = core.position.latest if get_worker_info() else None
        saved = core.plan.save(own.cursor or (latest.start if latest else core.position.next_start()))
        place = self._place(own.batch_size if own.cursor else self._batch_size())
        return with_checksum({"stream": saved, "done": own.done, "place": place})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make this worker's next pass go on from a saved state. StatefulDataLoader calls it.

        Args:
            state: From `state_dict`.

        Example:
            >>> stream.load_state_dict(stream.state_dict())
        """
        if not isinstance(state, Mapping) or state.keys() - {"checksum"} != {"stream", "done", "place"}:
            raise StateError("This is not a stream's state. A RecordLoader's goes to RecordLoader.load_state_dict().")
        place = state["place"]
        if place not in (self._place(self._batch_size()), self._place(None)):  # earlier releases did not know it
            raise StateError(
                f"This state was saved by {place}, and this is {self._place(self._batch_size())}. "
                "StatefulDataLoader needs them unchanged, and each rank's own state. RecordLoader needs neither."
            )
        cursor = self._core.plan.load(state["stream"])
        check_checksum(state, state["stream"]["version"])
        if state["done"] and cursor.place and self._core.plan.save(cursor)["mix"] != state["stream"]["mix"]:
            raise StateError("This state was saved for another mix. Only a RecordLoader's state loads after a change.")
        self._loaded = _WorkerProgress(cursor, place["batch_size"], checked_count("done", state["done"], 0))

    def _place(self, batch_size: int | None) -> dict[str, Any]:
        worker = get_worker_info()
        numbers = {"worker": worker.id, "num_workers": worker.num_workers} if worker else {"num_workers": 0}
        return self._core.ranks.placement()._asdict() | numbers | {"batch_size": batch_size}

    def _iterate(
        self, own: _WorkerProgress, started: tuple[PassProgress, Placement] | None, as_rows: bool
    ) -> Iterator[Any]:
        core, clock = self._core, Clock()
        progress, placement = started or core.start_pass()
        plan, own.cursor = progress.plan, progress.start
        batching = Batching(1 if plan.is_bucketed else None, _JOB_BYTES, 0 if started else default_threads())
        share = _share_of_this_worker(steps_of(plan, own.cursor, placement, batching).length, own.batch_size)
        jobs = plan_jobs(plan, own.cursor, placement, batching, share, own.done)
        look, agreement = own.done + (own.batch_size or 1), core.agreement(own.cursor)
        results = run(plan.sources, jobs, lambda job: decode_job(plan.sources, job, clock), batching.threads, clock)
        with contextlib.closing(results):
            for prepared in filter(None, results):
                decoded = with_users_decoders(plan.sources, prepared, clock)
                core.report(decoded.losses)
                first = own.done
                for place, sample in self._samples_of(plan, decoded, clock, as_rows):
                    own.done = first + place + 1
                    if progress.batches < 2 and own.done > look:
                        progress.batches = 2
                        if agreement:
                            agreement.check()
                    progress.taken = own.done
                    yield sample
                own.done = first + (len(decoded.job.batches) if plan.is_bucketed else decoded.job.size)
        progress.has_ended = True
        if agreement:
            agreement.check()

    def _samples_of(self, plan: Plan, decoded: DecodedJob, clock: Clock, as_rows: bool) -> Iterable[tuple[int, Any]]:
        """With their places in the job."""
        if plan.is_bucketed:
            batches = BatchMaker(plan, None if takes_rows(self.collate) else self.collate, None).finish(decoded, clock)
            return ((place, batch.content) for place, batch in enumerate(batches) if batch.is_kept)
        columns, rows, _ = assemble(plan.sources, decoded, clock)
        return zip(rows.tolist(), samples_for(columns, plan.rules, as_rows), strict=True)


def check_batch_size(stream: Stream, batch_size: int | None) -> None:
    if batch_size is not None and stream._core.plan.is_bucketed:
        raise ValueError(f"bucket() makes whole batches, so pass batch_size=None to the loader; got {batch_size}.")


def _share_of_this_worker(length: int | None, batch_size: int | None) -> WorkerShare | None:
    worker, workers = worker_and_count()
    if workers == 1:
        return None
    if batch_size or length is None:  # DataLoader takes one batch from each worker in turn
        run = batch_size or _ENDLESS_RUN
        return WorkerShare(worker * run, length, run, workers * run)
    return WorkerShare(*even_part(length, workers, worker))


def core_of(stream: Stream) -> StreamCore:
    return stream._core


def _streams_in(value: Any, depth: int = _DEEPEST_WRAPPING) -> Iterator[Stream]:
    """Those that a dataset of the user's plainly holds."""
    if isinstance(value, Stream):
        yield value
    elif depth and isinstance(value, IterableDataset | dict | list | tuple):
        parts = getattr(value, "__dict__", {}) if isinstance(value, IterableDataset) else value
        for part in itertools.islice(parts.values() if isinstance(parts, dict) else parts, 1000):
            yield from _streams_in(part, depth - 1)


def _before_a_loader_iterates(loader: DataLoader[Any]) -> None:
    """For the passes that we do not run ourselves."""
    dataset = innermost(loader.dataset)
    known = [stream._core for stream in _streams_in(dataset)] if isinstance(dataset, IterableDataset) else []
    if isinstance(dataset, Stream):
        check_batch_size(dataset, loader.batch_size)
    for core in known:
        core.loaders_batch_size = loader.batch_size
    if loader.num_workers and isinstance(dataset, IterableDataset):
        for core in known if holds_no_other_dataset(dataset) else list(all_cores):
            core.expect_workers()
        for core in known:
            if agreement := core.agreement(core.position.next_start()):
                agreement.check()


call_before_iterating(_before_a_loader_iterates)
