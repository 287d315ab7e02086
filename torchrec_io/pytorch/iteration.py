"""What a stream of one source and a mix of several share: epochs, ranks, and iterating under any DataLoader."""

from __future__ import annotations

import logging
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .._util.arrays import Array
from ..errors import CorruptRecordError, RecordError
from ..order.shares import History, Placement, even_part
from ..order.state import Cursor, StateError, load_state, save_state
from . import ranks
from .jobs import Draw, FinishedJob, Loss, Pools, decode_job
from .shared_state import SharedState

if TYPE_CHECKING:
    from .stream import IterableRecordDataset

log = logging.getLogger("torchrec_io")

# A job is large enough that Python's share of its time is small, and small enough to keep the threads level.
_JOB_BYTES, _JOB_RECORDS, _SLOW_JOB_RECORDS = 6 << 20, 8192, 32


def checked_count(name: str, value: Any, lowest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    if value < lowest:
        raise ValueError(f"{name} must be at least {lowest}; got {value}.")
    return operator.index(value)


class _Turns(NamedTuple):
    """A worker's positions: from `start`, `run` of them in every `stride`, below `stop`."""

    start: int
    stop: int | None
    run: int
    stride: int

    def positions(self, first: int, count: int) -> Array:
        rounds, within = np.divmod(np.arange(first, first + count), self.run)
        positions = self.start + rounds * self.stride + within
        return positions if self.stop is None else positions[: positions.searchsorted(self.stop)]

    def include(self, positions: Array) -> Array:
        taken = (positions - self.start) % self.stride < self.run
        return taken if self.stop is None else taken & (positions < self.stop)


class _Progress:
    """How far one worker is."""

    def __init__(self, cursor: Cursor | None = None, done: int = 0) -> None:
        self.cursor, self.done = cursor, done


class Stream(IterableDataset[Any]):
    batch_size: int | None
    _remainder: str
    _mix_settings: Mapping[str, Any] | None = None

    def _start_stream(self, batch_size: int | None, placement: Placement | None) -> None:
        self.batch_size = None if batch_size is None else checked_count("batch_size", batch_size, 1)
        self._given_placement = placement
        self._carried_placement: Placement | None = None
        self._made_for_accelerate = False
        self._shared = SharedState()
        self._progress, self._loaded = _Progress(), _Progress()

    # ---- What subclasses provide ----

    @property
    def _sources(self) -> Sequence[IterableRecordDataset]:
        raise NotImplementedError

    def _length(self, cursor: Cursor, placement: Placement) -> int | None:
        """The rank's positions in the rest of the epoch. None if there is no end."""
        raise NotImplementedError

    def _planner(
        self, cursor: Cursor, placement: Placement, pools: Pools, wanted: Callable[[Array], Array] | None
    ) -> Callable[[Array], list[Draw]]:
        """A function from positions, which must rise from call to call, to their records."""
        raise NotImplementedError

    def _advanced(self, cursor: Cursor, world_size: int, taken: int) -> History:
        raise NotImplementedError

    def collate(self, samples: Sequence[Any]) -> Any:
        raise NotImplementedError

    # ---- Public ----

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and augmentation of the next pass. It reaches persistent workers too."""
        self._shared.set_epoch(checked_count("epoch", epoch, 0))

    @property
    def skipped(self) -> int:
        """The damaged records that this rank has met in the current or last pass."""
        return sum(source._shared.skipped for source in self._distinct_sources())

    def __len__(self) -> int:
        length = self._length(self._cursor_at(0), self._placement())
        if length is None:
            raise TypeError("An endless mix has no length. Pass epoch_size= to give it one.")
        loader = sys._getframe(1).f_locals.get("self")
        if (
            isinstance(loader, DataLoader)
            and loader.num_workers > 1
            and loader.batch_size not in (self.batch_size, None, 1)
        ):
            _warn_of_unknown_batch_size()
        return length

    def __iter__(self) -> Iterator[Any]:
        # Not a generator itself: a loaded state belongs to this iterator, even if it is never started.
        self._progress, self._loaded = self._loaded, _Progress()
        worker = get_worker_info()
        # A worker's seed is the pass's seed plus its id.
        self._start_pass(worker.seed - worker.id if worker else None, worker.id if worker else None)
        return self._iterate(self._progress)

    def state_dict(self) -> dict[str, Any]:
        """One worker's progress, for torchdata's StatefulDataLoader. To save a run yourself, use RecordLoader's."""
        if self._shared.has_workers and not get_worker_info():
            raise RuntimeError(
                "This stream is read by other processes or by a RecordLoader, so it does not know the position. "
                "Call state_dict() on the loader: a RecordLoader, or torchdata's StatefulDataLoader."
            )
        progress = self._loaded if self._loaded.cursor else self._progress
        state = self._save(progress.cursor or self._cursor_at(self._shared.epoch))
        return {"stream": state, "done": progress.done, "place": self._place()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.keys() != {"stream", "done", "place"}:
            raise StateError("This is not a stream's state. A RecordLoader's goes to RecordLoader.load_state_dict().")
        if state["place"] != self._place():
            raise StateError(
                f"This state was saved by {state['place']}, and this is {self._place()}. StatefulDataLoader needs them "
                "unchanged, and each rank's own state. RecordLoader resumes with any of them changed."
            )
        self._loaded = _Progress(self._load(state["stream"]), checked_count("done", state["done"], 0))

    # ---- For RecordLoader too ----

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group and none of its parent's stack.
        carried = ranks.from_process_group() or self._carried_placement
        return self.__dict__ | {"_carried_placement": carried, "_made_for_accelerate": ranks.accelerate_is_sharding()}

    def _placement(self) -> Placement:
        carried = self._carried_placement if get_worker_info() else None
        return self._given_placement or ranks.from_process_group() or carried or ranks.from_environment()

    def _cursor_at(self, epoch: int) -> Cursor:
        return Cursor(epoch, (), tuple(source._order for source in self._sources))

    def _save(self, cursor: Cursor) -> dict[str, Any]:
        return save_state(cursor, [source._identity() for source in self._sources], self._mix_settings)

    def _load(self, state: Any) -> Cursor:
        identities = [source._identity() for source in self._sources]
        return load_state(state, self._cursor_at(0).orders, identities, self._mix_settings)

    def _job_records(self, batch_size: int) -> int:
        slow = any(source._reader.has_images or source._reader.has_user_code for source in self._sources)
        records = min(
            _JOB_BYTES // max(source._record_bytes for source in self._sources),
            _SLOW_JOB_RECORDS if slow else _JOB_RECORDS,
        )
        return max(records // batch_size, 1) * batch_size

    def _distinct_sources(self) -> list[IterableRecordDataset]:
        return list({id(source._shared): source for source in self._sources}.values())

    def _start_pass(self, identity: int | None, worker: int | None) -> None:
        identity = int.from_bytes(os.urandom(7), "little") if identity is None else identity
        for shared in (self._shared, *(source._shared for source in self._sources)):
            shared.start_pass(identity % 2**63, worker)

    def _report(self, losses: Sequence[Loss], worker: int | None) -> None:
        for _, index, message in losses:
            source = self._sources[index]
            source._shared.count_skip(worker)
            if source._max_errors is not None and source._shared.skipped > source._max_errors:
                raise CorruptRecordError(
                    f"More than max_errors={source._max_errors} records of this epoch are damaged. "
                    f"The latest: {message}"
                )
            log.warning("Skipped %s", message.split(". Fetch or write")[0].splitlines()[0])

    # ---- Under a stock DataLoader ----

    def _place(self) -> dict[str, Any]:
        worker = get_worker_info()
        numbers = {"worker": worker.id, "num_workers": worker.num_workers} if worker else {"num_workers": 0}
        return self._placement()._asdict() | numbers | {"batch_size": self.batch_size}

    def _turns(self, length: int | None, worker: int, workers: int) -> _Turns:
        if self.batch_size or length is None:  # DataLoader takes one batch from each worker in turn
            run = self.batch_size or _JOB_RECORDS
            return _Turns(worker * run, length, run, workers * run)
        return _Turns(*even_part(length, workers, worker), 1, 1)

    def _check_loader(self, placement: Placement, worker: int, workers: int, resumed: bool) -> None:
        if placement.world_size > 1 and (
            ranks.accelerate_is_sharding() or (self._made_for_accelerate and get_worker_info())
        ):
            raise RecordError(
                "Accelerate is sharding this stream, which already shards itself over "
                f"{placement.world_size} ranks, so "
                "most records would never be seen. Use a RecordLoader and leave it out of accelerator.prepare(), "
                "or pass rank=0, world_size=1 to the stream and let Accelerate shard it."
            )
        if worker == 0 and workers > 1 and not self.batch_size:
            _warn_of_unknown_batch_size()
        shuffled = any(source._order.shuffle for source in self._sources)
        if worker == 0 and self._shared.start_epoch() and shuffled and not resumed:
            warnings.warn(
                f"Epoch {self._shared.epoch} of a shuffled stream is starting again, in the same order. Call "
                "stream.set_epoch(epoch) before each epoch, or use RecordLoader, which counts epochs itself.",
                stacklevel=3,
            )

    def _iterate(self, progress: _Progress) -> Iterator[Any]:
        info, placement = get_worker_info(), self._placement()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        self._check_loader(placement, worker, workers, resumed=progress.cursor is not None)
        cursor = progress.cursor = progress.cursor or self._cursor_at(self._shared.epoch)
        turns = self._turns(self._length(cursor, placement), worker, workers)
        job_records, pools = self._job_records(self.batch_size or 1), Pools(0)
        try:
            plan = self._planner(cursor, placement, pools, turns.include if workers > 1 else None)
            while len(positions := turns.positions(progress.done, job_records)):
                job = FinishedJob(
                    self._sources, decode_job(self._sources, plan(positions), replace=self._remainder != "exact")
                )
                size, first = len(positions), progress.done
                self._report(job.losses(0, size), worker)
                for row, sample in zip(job.kept_rows(0, size), job.samples(0, size), strict=True):
                    progress.done = first + row + 1
                    yield sample
                progress.done = first + size
        finally:
            pools.close()


def _warn_of_unknown_batch_size() -> None:
    warnings.warn(
        "Several workers are batching a stream that does not know their batch size, so each ends on a short batch "
        "and len(loader) may be too small. Pass the same batch_size= to the stream, or use RecordLoader.",
        stacklevel=3,
    )
