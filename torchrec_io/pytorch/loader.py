"""The DataLoader that knows its stream: equal steps, a true length, epochs, and resuming."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from .._util.threads import usable_cores
from ..order.permutation import Use, derive_key
from ..order.shares import Placement
from ..order.state import Cursor
from . import ranks
from .base import shallow_copy
from .batching import Batcher, Job, JobSampler, Step, run_on_threads, unchanged
from .devices import DeviceCopier
from .iteration import Stream, checked_count
from .jobs import Pools

_MOST_DEFAULT_THREADS = 32
_PREFETCH_BYTES = 1 << 30


@dataclass
class _TransformingCollate:
    """Lets a stock loader that is rebuilt from our attributes give the same batches."""

    collate_fn: Callable[[Any], Any]
    batch_transform: Callable[[Any], Any]

    def __call__(self, samples: Any) -> Any:
        return self.batch_transform(self.collate_fn(samples))


class _EpochSampler:
    """Lightning tells the epoch to `loader.sampler` and to nothing else."""

    def __init__(self, position: _Position) -> None:
        self.set_epoch = position.set_epoch

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class _Position:
    """Where the loader is. A pass that starts where another has already started begins the next epoch."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._epoch_changes = stream, stream._shared.epoch_changes
        self.move_to(stream._cursor_at(stream._shared.epoch))

    def move_to(self, cursor: Cursor) -> None:
        self._start, self.taken, self._world_size = cursor, 0, 1
        self._started = self._epoch_confirmed = False
        self._epoch_changes = self._stream._shared.epoch_changes
        self.current_pass: object = None

    def next_epoch(self) -> None:
        self.move_to(self._start._replace(epoch=self._start.epoch + 1, history=()))

    def set_epoch(self, epoch: int) -> None:
        if (epoch := checked_count("epoch", epoch, 0)) != self._start.epoch:
            self.move_to(self._start._replace(epoch=epoch, history=()))
        self._epoch_confirmed, self._epoch_changes = True, self._stream._shared.epoch_changes

    def _follow_stream(self) -> None:
        if self._epoch_changes != self._stream._shared.epoch_changes:
            self.set_epoch(self._stream._shared.epoch)

    def start_pass(self, world_size: int) -> Cursor:
        self._follow_stream()
        if self._started:
            self.move_to(self._start._replace(epoch=self._start.epoch + (not self._epoch_confirmed), history=()))
        self._started, self._epoch_confirmed, self._world_size = True, False, world_size
        self.current_pass = object()
        return self._start

    def cursor(self) -> Cursor:
        self._follow_stream()
        if not self.taken:
            return self._start
        return self._start._replace(history=self._stream._advanced(self._start, self._world_size, self.taken))


class RecordLoader(DataLoader[Any]):
    """Batches of a stream, decoded on `num_threads` threads, by default this rank's share of the cores.

    Each pass is a new epoch. `batch_transform` runs on each collated batch. `device` is where batches are delivered.
    Other arguments are DataLoader's: `num_workers` adds processes, which slow Python transforms need.
    """

    def __init__(
        self,
        stream: Stream | None = None,
        batch_size: int | None = None,
        *,
        num_threads: int | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
        device: torch.device | str | None = None,
        **kwargs: Any,
    ) -> None:
        dataset = kwargs.pop("dataset", None)
        stream = _checked_stream(dataset if stream is None else stream, kwargs)
        batch_size = checked_count("batch_size", stream.batch_size if batch_size is None else batch_size, 1)
        collate_fn = kwargs.pop("collate_fn", None)
        if isinstance(collate_fn, _TransformingCollate):
            batch_transform, collate_fn = collate_fn.batch_transform, collate_fn.collate_fn
        is_ours = collate_fn in (None, default_collate, stream.collate)
        self._own_collate_fn = None if is_ours else collate_fn
        collate_fn = stream.collate if is_ours else collate_fn
        self.stream, self.batch_transform = stream, batch_transform
        self.num_threads = None if num_threads is None else checked_count("num_threads", num_threads, 0)
        self.device = None if device is None else torch.device(device)
        if self.device and self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but torch finds no CUDA device. Leave device= out.")
        if stream.batch_size != batch_size:
            stream = shallow_copy(stream)
            stream.batch_size = batch_size
        collate_fn = collate_fn if batch_transform is None else _TransformingCollate(collate_fn, batch_transform)
        super().__init__(stream, batch_size, collate_fn=collate_fn, **kwargs)
        self._batch_size, self._position = batch_size, _Position(stream)
        object.__setattr__(self, "sampler", _EpochSampler(self._position))  # DataLoader forbids setting it
        self._workers: DataLoader[Any] | None = None
        self._last_pass: Callable[[], _Pass | None] = _no_pass

    def __len__(self) -> int:
        """The batches of a whole epoch, also after resuming in the middle of one."""
        records = len(self.dataset)  # type: ignore[arg-type]
        return records // self._batch_size if self.drop_last else -(-records // self._batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded position is kept if it is in that epoch."""
        self._position.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as JSON data. It is the same on every rank."""
        return self.stream._save(self._position.cursor())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass deliver the rest of the saved epoch."""
        self._position.move_to(self.stream._load(state))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # The first next() fixes the position, since Lightning calls iter() before set_epoch().
        return _Pass(self, self._pass())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_workers": None, "_last_pass": _no_pass}

    def _pass(self) -> Generator[Any, None, None]:
        placement, position = self.stream._placement(), self._position
        cursor = position.start_pass(placement.world_size)
        this_pass = position.current_pass
        self.stream._start_pass(None, 0)
        copy = DeviceCopier(self.device) if self.device else None
        pools = self._pools()
        try:
            for step in self._steps(cursor, placement, pools):
                self.stream._report(step.losses, 0)
                if position.current_pass is this_pass:
                    position.taken += self._batch_size  # for a short batch too, since ranks' last ones may differ
                if not step.empty:
                    yield copy(step.batch) if copy else step.batch
        finally:
            pools.close()
        if position.current_pass is this_pass:
            position.next_epoch()

    def _pins(self) -> bool:
        if self.pin_memory and not torch.cuda.is_available():
            warnings.warn("pin_memory is set, but there is no CUDA device to pin for.", stacklevel=2)
        return (torch.cuda.is_available() and self.pin_memory) or (
            self.device is not None and self.device.type == "cuda"
        )

    def _threads(self) -> int:
        if self.num_threads is not None:
            return self.num_threads
        return min(max(usable_cores() // ranks.ranks_on_this_machine(), 1), _MOST_DEFAULT_THREADS)

    def _pools(self) -> Pools:
        if not self._pins():
            return Pools(self._threads())
        # A new thread would pin for GPU 0, and so open a context there.
        index = self.device.index if self.device and self.device.index is not None else torch.cuda.current_device()
        return Pools(self._threads(), lambda: torch.cuda.set_device(index))

    def _jobs(self, cursor: Cursor, placement: Placement, pools: Pools) -> Iterator[Job]:
        length = self.stream._length(cursor, placement)
        if length is not None and self.drop_last:
            length -= length % self._batch_size
        plan, size = self.stream._planner(cursor, placement, pools, None), self.stream._job_records(self._batch_size)
        for start in itertools.count(0, size) if length is None else range(0, length, size):
            yield plan(np.arange(start, start + size if length is None else min(start + size, length)))

    def _steps(self, cursor: Cursor, placement: Placement, pools: Pools) -> Iterator[Step]:
        jobs, pin = self._jobs(cursor, placement, pools), self._pins()
        batcher = Batcher(
            self.stream, self._batch_size, self._own_collate_fn, self.batch_transform, pin and not self.num_workers
        )
        if not self.num_workers:
            return run_on_threads(batcher, jobs, pools.compute, self._jobs_ahead())
        if self._workers is None:
            self._workers = self._worker_loader(batcher, pin)
        assert isinstance(self._workers.sampler, JobSampler) and self._workers.generator
        self._workers.sampler.jobs = jobs
        self._workers.generator.manual_seed(
            derive_key(Use.WORKERS, cursor.orders[0].seed, cursor.epoch, placement.rank)
        )
        return itertools.chain.from_iterable(self._workers)

    def _jobs_ahead(self) -> int:
        """Two for each thread where memory allows, and else one for each, within `shuffle_window` if that was given."""
        sources, threads = self.stream._sources, self._threads()
        job_bytes = self.stream._job_records(self._batch_size) * max(source._record_bytes for source in sources)
        affordable = min(source._asked_window or _PREFETCH_BYTES for source in sources) // job_bytes
        return max(min(2 * threads + 1, affordable // 4), min(threads + 1, affordable), 2)

    def _worker_loader(self, batcher: Batcher, pin: bool) -> DataLoader[Any]:
        return DataLoader(
            batcher,
            batch_size=None,
            sampler=JobSampler(),
            collate_fn=unchanged,
            pin_memory=pin,
            generator=torch.Generator(),  # of its own, so that starting a pass leaves the model's random stream alone
            **{name: getattr(self, name) for name in _WORKER_OPTIONS},
        )


_WORKER_OPTIONS = (
    "num_workers",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


def _no_pass() -> None:
    return None


class _Pass:
    """An iterator that fails loudly when it cannot go on, where a generator would look finished."""

    def __init__(self, loader: RecordLoader, batches: Generator[Any, None, None]) -> None:
        self._loader, self._batches = loader, batches
        self._started = False
        self.problem: str | None = None

    def __iter__(self) -> _Pass:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self.problem:
            raise RuntimeError(self.problem)
        if not self._started and self._loader.persistent_workers:
            if earlier := self._loader._last_pass():
                earlier.problem = "A newer pass over this RecordLoader has taken over its persistent workers."
            self._loader._last_pass = weakref.ref(self)
        self._started = True
        try:
            return next(self._batches)
        except StopIteration:
            raise
        except BaseException:
            self.problem = (
                "This pass ended with an error. To go on from there, load the loader's state_dict() and iterate again."
            )
            raise


def _checked_stream(stream: Any, options: Mapping[str, Any]) -> Stream:
    if not isinstance(stream, Stream):
        raise TypeError(
            f"RecordLoader needs an IterableRecordDataset or a mix; got {type(stream).__name__}. "
            "A RecordDataset goes in torch.utils.data.DataLoader."
        )
    if type(stream).__iter__ is not Stream.__iter__:
        raise TypeError(
            f"RecordLoader would bypass {type(stream).__name__}.__iter__. Use transform= or a stock DataLoader."
        )
    if options.get("shuffle") or options.get("sampler") is not None or options.get("batch_sampler") is not None:
        raise ValueError(
            "The stream decides the order, so RecordLoader takes no shuffle or sampler. "
            "Pass shuffle=True to IterableRecordDataset, or use its select()."
        )
    return stream
