"""What a stream of one source and a mix of several share: epochs, and iterating under any DataLoader."""

from __future__ import annotations

import contextlib
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ..._util.checks import checked_count
from ...errors import RecordError
from ...features.columns import Rules
from ...order.shares import Placement, even_part
from ...order.state import Cursor, StateError, check_checksum, with_checksum
from ...pipeline.clock import Clock
from ...pipeline.decode import decode_job
from ...pipeline.jobs import Batching, WorkerShare, plan_jobs
from ...pipeline.run import run
from ..adapters.ranks import cores_of_this_rank
from ..adapters.stock_loader import accelerate_is_calling, collate_fn_behind, loader_at
from ..batches.collation import Collating, samples_for, takes_rows
from ..transforms.processing import Processing
from .batching import assemble
from .epoch_state import EpochState, HasEpochStates
from .stream_core import StreamCore

_JOB_BYTES = 4 << 20  # in a worker, the caller waits for each job whole
_ENDLESS_RUN = 8192  # how workers share a mix that has no end and no batch size. Saved states rest on it.


@dataclass
class _WorkerProgress:
    cursor: Cursor | None = None
    done: int = 0


class Stream(Collating, HasEpochStates, IterableDataset[Any]):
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

    def _epoch_states(self) -> Sequence[EpochState]:
        return self._core.state, *self._core.source_states

    def _processings(self) -> Sequence[Processing]:
        return self._core.processings

    def _variant(self, change: Callable[[Processing], Processing], placement: Placement | None = None) -> Stream:
        """A stream of the same records with an epoch of its own. `placement` counts unless one was given."""
        raise NotImplementedError

    def _first_samples(self, count: int) -> list[Any]:
        return list(itertools.islice(self._variant(Processing.copy), count))

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and augmentation of the next pass. It reaches persistent workers too.

        Args:
            epoch: Counted from 0.

        Example:
            >>> stream.set_epoch(3)
        """
        if self._core.state.loader_has_position and accelerate_is_calling():
            raise RecordError(
                "accelerator.prepare() made a new loader, which would drop the position that load_state_dict() gave "
                "the RecordLoader. Leave the RecordLoader out of prepare(), and pass it device=accelerator.device."
            )
        self._core.state.set_epoch(checked_count("epoch", epoch, 0))

    @property
    def skipped(self) -> int:
        """The damaged records that this rank has met in the current or last pass."""
        return self._core.skipped

    def __len__(self) -> int:
        plan = self._core.plan
        length = plan.length(plan.start(0), self._core.ranks.placement())
        if length is None:
            raise TypeError("An endless mix has no length. Pass epoch_size= to give it one.")
        loader = loader_at(sys._getframe(1))
        if loader is not None and loader.num_workers > 1 and loader.batch_size not in (self.batch_size, None, 1):
            _warn_of_unknown_batch_size()
        return length

    def __iter__(self) -> Iterator[Any]:
        # Not a generator itself: a loaded state belongs to this iterator, even if it is never started.
        self._progress, self._loaded = self._loaded, _WorkerProgress()
        self._core = self._core.up_to_date()
        if worker := get_worker_info():
            self._core.start_pass(worker.id, worker.seed - worker.id)  # a worker's seed is the pass's plus its id
        else:
            self._core.start_pass(None)
        # What a transform of the whole sample returns may be torch's to collate.
        rebuilt = any(source.transform and source.transform.may_change(()) for source in self._core.plan.sources)
        return self._iterate(self._progress, as_rows=not rebuilt and takes_rows(collate_fn_behind(sys._getframe(1))))

    def state_dict(self) -> dict[str, Any]:
        """One worker's progress, for torchdata's StatefulDataLoader. To save a run yourself, use RecordLoader's.

        Example:
            >>> state = stream.state_dict()
        """
        plan, state = self._core.plan, self._core.state
        if state.has_workers and not get_worker_info():
            raise RuntimeError(
                "This stream is read by other processes or by a RecordLoader, so it does not know the position. "
                "Call state_dict() on the loader: a RecordLoader, or torchdata's StatefulDataLoader."
            )
        progress = self._loaded if self._loaded.cursor else self._progress
        saved = plan.save(progress.cursor or plan.start(state.epoch))
        return with_checksum({"stream": saved, "done": progress.done, "place": self._place()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make this worker's next pass go on from a saved state. StatefulDataLoader calls it.

        Args:
            state: From `state_dict`.

        Example:
            >>> stream.load_state_dict(stream.state_dict())
        """
        if not isinstance(state, Mapping) or state.keys() - {"checksum"} != {"stream", "done", "place"}:
            raise StateError("This is not a stream's state. A RecordLoader's goes to RecordLoader.load_state_dict().")
        if state["place"] != self._place():
            raise StateError(
                f"This state was saved by {state['place']}, and this is {self._place()}. StatefulDataLoader needs them "
                "unchanged, and each rank's own state. RecordLoader resumes with any of them changed."
            )
        cursor = self._core.plan.load(state["stream"])
        check_checksum(state, state["stream"]["version"])
        self._loaded = _WorkerProgress(cursor, checked_count("done", state["done"], 0))

    def _place(self) -> dict[str, Any]:
        worker = get_worker_info()
        numbers = {"worker": worker.id, "num_workers": worker.num_workers} if worker else {"num_workers": 0}
        return self._core.ranks.placement()._asdict() | numbers | {"batch_size": self.batch_size}

    def _share(self, length: int | None, worker: int, workers: int) -> WorkerShare | None:
        if workers == 1:
            return None
        if self.batch_size or length is None:  # DataLoader takes one batch from each worker in turn
            run = self.batch_size or _ENDLESS_RUN
            return WorkerShare(worker * run, length, run, workers * run)
        return WorkerShare(*even_part(length, workers, worker))

    def _check_loader(self, placement: Placement, worker: int, workers: int, resumed: bool) -> None:
        core = self._core
        if placement.world_size > 1 and core.ranks.is_sharded_again():
            raise RecordError(
                f"Accelerate is sharding this stream, which already shards itself over {placement.world_size} ranks, "
                "so most records would never be seen. Use a RecordLoader and leave it out of accelerator.prepare(), "
                "or pass rank=0, world_size=1 to the stream and let Accelerate shard it."
            )
        if worker == 0 and workers > 1 and not self.batch_size:
            _warn_of_unknown_batch_size()
        if worker == 0:
            core.warn_of_unconfirmed_rank()
        is_random = any(source.is_random for source in core.plan.sources)
        if worker == 0 and core.state.start_epoch() and is_random and not resumed:
            warnings.warn(
                f"Epoch {core.state.epoch} of this stream is starting again, in the same order and with the same "
                "augmentation. Call stream.set_epoch(epoch) before each epoch, or use RecordLoader, which counts "
                "epochs itself.",
                stacklevel=3,
            )

    def _iterate(self, progress: _WorkerProgress, as_rows: bool) -> Iterator[Any]:
        core, info = self._core, get_worker_info()
        plan, placement, clock, rules = core.plan, core.ranks.placement(), Clock(), self._rules()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        self._check_loader(placement, worker, workers, resumed=progress.cursor is not None)
        cursor = progress.cursor = progress.cursor or plan.start(core.state.epoch)
        share, threads = (
            self._share(plan.length(cursor, placement), worker, workers),
            0 if info else cores_of_this_rank(),
        )
        jobs = plan_jobs(plan, cursor, placement, Batching(None, _JOB_BYTES, threads), share, progress.done)
        with contextlib.closing(
            run(plan.sources, jobs, lambda job: decode_job(plan.sources, job, clock), threads, clock)
        ) as results:
            for decoded in filter(None, results):
                columns, rows, _ = assemble(plan.sources, decoded, clock)
                core.report(decoded.losses, worker)
                first = progress.done
                for done, sample in zip((rows + first + 1).tolist(), samples_for(columns, rules, as_rows), strict=True):
                    progress.done = done
                    yield sample
                progress.done = first + decoded.job.size


def core_of(stream: Stream) -> StreamCore:
    return stream._core


def _warn_of_unknown_batch_size() -> None:
    warnings.warn(
        "Several workers are batching a stream that does not know their batch size, so each ends on a short batch "
        "and len(loader) may be too small. Pass the same batch_size= to the stream, or use RecordLoader.",
        stacklevel=3,
    )
