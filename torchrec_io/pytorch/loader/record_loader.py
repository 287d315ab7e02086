"""The DataLoader that knows its stream: equal steps, a true length, epochs, and resuming."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, SequentialSampler, default_collate, default_convert

from ..._util.checks import checked_count, optional_count
from ...errors import plural
from ...order.state import Cursor
from ...pipeline.jobs import JOB_BYTES, Batching, following, steps_of
from ...pipeline.run import prefetch_budget
from ..adapters.internals import fabric_is_calling, lightning_is_fetching
from ..adapters.ranks import default_threads
from ..batches.collation import TransformingCollate, takes_rows
from .devices import Delivery
from .passes import Engine, PassSettings
from .position import PassProgress
from .stats import LoaderStats, PassMeter, before_any_pass
from .stream import Stream, check_batch_size, core_of
from .workers import WORKER_JOB_BYTES, Workers

_FEWEST_JOBS_IN_BUDGET = 8
_SECONDS_BETWEEN_CHECKS = 0.1
_WAITS_FOR_PYTHON = (
    "This loop waits for Python code that runs on the training thread: a transform, collate_fn or "
    "batch_transform. Pass num_workers= to the loader, to run it in other processes."
)
WORKER_OPTIONS = (
    "num_workers",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class _EpochSampler(SequentialSampler):
    """Scripts and Lightning tell the epoch to `loader.sampler`. To overfit, Lightning rebuilds any other kind."""

    def __init__(self, stream: Any) -> None:
        self.data_source = stream

    def set_epoch(self, epoch: int) -> None:
        if not fabric_is_calling():  # it counts passes from 0, whatever was loaded
            self.data_source.set_epoch(epoch)  # type: ignore[attr-defined]

    def __iter__(self) -> Iterator[Any]:
        return itertools.repeat(None)


class RecordLoader(DataLoader[Any]):
    """A `DataLoader` of a stream, which decodes on threads, prefetches, and can be resumed.

    A stock `DataLoader` gives the same batches. This one adds `state_dict`, `peek`, `stats` and the arguments below.

    Args:
        stream: An `IterableRecordDataset`, or what `mix`, `steps`, `pack` or `bucket` make of one.
        batch_size: For each rank. `None` for a stream of buckets.
        num_threads: That read, parse and decode; they never run your code. By default this rank's share of the cores,
            at most 32.
        batch_transform: Runs on each collated batch, seeded, before any copy to a device. MixUp goes here.
        device: Delivers batches there: tensors and any object with `.to`, inside containers and dataclasses, which keep
            their types. For CUDA, plain tensors are pinned and copied on a side stream, one batch ahead.
        **kwargs: DataLoader's, such as `drop_last`. Add `num_workers` when a Python transform is the bottleneck.

    Example:
        >>> for batch in rio.RecordLoader(stream, 32):
        ...     print(batch["image"].shape)
        torch.Size([32, 3, 48, 64])
        torch.Size([32, 3, 48, 64])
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
        batch_size = stream.batch_size if batch_size is None else batch_size
        check_batch_size(stream, batch_size)
        collate_fn = kwargs.pop("collate_fn", None)
        if core_of(stream).plan.is_bucketed:
            collate_fn = collate_fn or default_convert
        else:
            batch_size = checked_count("batch_size", batch_size, 1)
            collate_fn = stream.collate if collate_fn in (None, default_collate) else collate_fn
        self.num_threads = optional_count("num_threads", num_threads, 0)
        self.device = None if device is None else torch.device(device)
        if self.device and self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but torch finds no CUDA device. Leave device= out.")
        super().__init__(stream, batch_size, collate_fn=collate_fn, **kwargs)
        if batch_transform is not None:
            self.batch_transform = batch_transform
        self._batch_size, self._core = batch_size or 1, core_of(stream)
        object.__setattr__(self, "sampler", _EpochSampler(stream))  # DataLoader forbids setting it
        self._progress: PassProgress | None = None  # of its pass, while that is under way
        self.may_skip_workers = False  # where threads can do all their work
        self._persistent: tuple[PassSettings, Workers] | None = None
        self._engine: Engine | None = None  # between passes, if it has run on into the next epoch
        self._whole_passes = 0
        self._meter: PassMeter | None = None
        self._last_pass: weakref.ref[_Pass] | None = None
        self._advised: set[str] = set()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "generator" and value is not None:
            raise ValueError("A RecordLoader draws from no generator. Pass seed= to the stream instead.")
        if name == "collate_fn" and self.batch_transform is not None:
            raise ValueError("This collate_fn includes the batch_transform. Set that to None first, and again after.")
        super().__setattr__(name, value)

    @property
    def stream(self) -> Stream:
        """As it was given."""
        return self.dataset  # type: ignore[return-value]

    @property
    def batch_transform(self) -> Callable[[Any], Any] | None:
        """A new one takes effect from the next pass."""
        collate_fn = vars(self).get("collate_fn")
        return collate_fn.batch_transform if isinstance(collate_fn, TransformingCollate) else None

    @batch_transform.setter
    def batch_transform(self, transform: Callable[[Any], Any] | None) -> None:
        collate_fn = self._plain_collate_fn()
        vars(self)["collate_fn"] = collate_fn if transform is None else TransformingCollate(collate_fn, transform)

    def _plain_collate_fn(self) -> Any:
        return self.collate_fn.collate_fn if isinstance(self.collate_fn, TransformingCollate) else self.collate_fn

    def __len__(self) -> int:
        """The batches of a whole epoch, also after resuming in the middle of one."""
        if self._core.plan.is_endless and lightning_is_fetching():
            return sys.maxsize  # or it reads a batch ahead, and a checkpoint counts that one as seen
        plan, batching = self._core.plan, Batching(self._batch_size, 0, drop_last=self.drop_last)
        steps = steps_of(plan, plan.counted(plan.start(0)), self._core.ranks.placement(), batching)
        count = steps.batches(self._batch_size)
        return len(self.stream) if count is None else count  # which raises

    def __repr__(self) -> str:
        hands = f"{plural(self.num_workers, 'worker')}" if self.num_workers else plural(self._threads(), "thread")
        place = f", to {self.device}" if self.device else ""
        epoch = self._cursor().epoch
        batches = f"batches of {self.batch_size:,}" if self.batch_size else "buckets"
        head = f"RecordLoader of {batches} on {hands}{place}, at epoch {epoch}"
        return "\n  ".join([head, *repr(self.stream).split("\n")])

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded position is kept if it is in that epoch.

        Args:
            epoch: Counted from 0.

        Example:
            >>> loader.set_epoch(3)
        """
        self._progress = None
        self.stream.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as JSON data. It is the same on every rank.

        Example:
            >>> torch.save({"loader": loader.state_dict()}, "checkpoint.pt")
        """
        return self._core.plan.save(self._cursor())

    def _cursor(self) -> Cursor:
        """Another loader may have made a pass over the stream in the middle of ours."""
        position = self._core.position
        return self._progress.cursor() if self._progress and position.latest else position.cursor()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass deliver the rest of the saved epoch.

        Args:
            state: From `state_dict`, on any rank. The world size and batch size may have changed since.

        Raises:
            StateError: If the state is damaged, or comes from other data, another seed or other shuffle settings.

        Example:
            >>> loader.load_state_dict(loader.state_dict())
        """
        self._core.move_to(self._core.plan.load(state, self._batch_size))
        self._progress = None

    def peek(self) -> Any:
        """The batch that the next pass starts with. It moves nothing, so one rank may call it alone.

        If a loaded state has no batch left in its epoch, this is the first of the following epoch.

        Example:
            >>> loader.peek()["label"].shape
            torch.Size([16])
        """
        plan, placement, batching, *_ = settings = self._settings()
        start = plan.settled(self._core.position.next_start(), placement.world_size, batching.multiple)
        one_by_one = settings._replace(batching=settings.batching._replace(job_bytes=1), threads=0)
        workers = None
        if self.num_workers:
            workers = self._new_workers(settings, num_workers=1, prefetch_factor=1, persistent_workers=False)
        for cursor in (start, following(plan, start, placement, batching)):
            with contextlib.closing(Engine(one_by_one, cursor, workers)) as engine:
                if batch := next((batch for batch in engine.one_epoch() if batch.is_kept), None):
                    [delivered] = Delivery(self.device, self._pins(), engine.clock).one_ahead(iter([batch]))
                    return delivered.content
        rank = settings.placement.rank
        raise ValueError(f"There is no batch to peek at: rank {rank} gets none in an epoch of this stream.")

    def stats(self) -> LoaderStats:
        """Of the current or last pass: what was delivered, how long the caller waited, and where the time went.

        Example:
            >>> batches = list(loader)
            >>> loader.stats().samples
            64
        """
        return self._meter.stats() if self._meter else before_any_pass()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # The first next() fixes the position, since Lightning calls iter() before set_epoch().
        self.device = self.device or self._core.device
        return _Pass(self, self._pass())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {
            "_persistent": None,
            "_engine": None,
            "_meter": None,
            "_last_pass": None,
            "_progress": None,
        }

    def _settings(self) -> PassSettings:
        plan, collate_fn, batch_transform = self._core.plan, self._plain_collate_fn(), self.batch_transform
        if plan.is_bucketed:  # as under torch, a loader with no batch size gives each sample to its collate_fn
            collate_fn, batch_transform = self.stream.collate, self.collate_fn
            batch_transform = None if batch_transform is default_convert else batch_transform
        collate_fn = self.stream.collate if collate_fn is default_collate else collate_fn
        users = None if takes_rows(collate_fn) else collate_fn
        are_native = all(own.schema.is_native and not own.transform for own in plan.sources)
        runs_python = users or self.worker_init_fn or not are_native
        workers = 0 if self.may_skip_workers and not (runs_python or batch_transform) else self.num_workers
        most_job_bytes = prefetch_budget(plan.sources) // _FEWEST_JOBS_IN_BUDGET
        job_bytes = min(WORKER_JOB_BYTES if workers else JOB_BYTES, most_job_bytes)
        batching = Batching(self._batch_size, job_bytes, workers or self._threads(), self.drop_last)
        placement = self._core.ranks.placement()
        return PassSettings(plan, placement, batching, self._threads(), workers, users, batch_transform)

    def _engine_from(self, settings: PassSettings, cursor: Cursor) -> Engine:
        engine, self._engine = self._engine, None
        if engine and (engine.settings, engine.next_start, engine.pid) == (settings, cursor, os.getpid()):
            return engine
        # Reading ahead is wasted on a loader's last pass, so it must first have shown that it is used again.
        is_remote = any(source.records.shards.remote for source in settings.plan.sources)
        return Engine(settings, cursor, self._workers(settings), runs_on=self._whole_passes > is_remote)

    def _pass(self) -> Generator[Any, None, None]:
        core, settings = self._core, self._settings()
        progress = self._progress = core.start_pass(settings.batching.multiple)[0]
        core.is_read_in_batches, agreement = True, core.agreement(progress.start)
        engine = self._engine_from(settings, progress.start)
        accounts = list(dict.fromkeys(line for own in core.processings for line in own.account()))
        sources = settings.plan.sources
        meter = self._meter = PassMeter(sources, settings.threads, settings.workers, engine.clock, accounts)
        batches = engine.one_epoch()
        delivery = Delivery(self.device, self._pins(), engine.clock).one_ahead(batches)
        next_check = 0.0
        try:
            for batch in delivery if self.device or self.pin_memory else batches:
                if batch.losses:
                    core.report(batch.losses)
                progress.taken = batch.taken
                if batch.is_kept:
                    if agreement and progress.batches.bit_count() == 1:  # ever more rarely
                        agreement.check()
                    progress.batches += 1
                    if (now := meter.answered(batch.size)) > next_check:
                        next_check = now + _SECONDS_BETWEEN_CHECKS
                        self._advise(meter)
                    yield batch.content
                    meter.asked()
            progress.has_ended = True
            if agreement:
                agreement.check()
            self._whole_passes += 1
            self._engine = engine if engine.next_start else None
        except Exception:
            self._persistent = None  # their queues may be in any state
            raise
        finally:
            meter.stop()
            self._progress = None if self._progress is progress else self._progress
            delivery.close()
            if self._engine is not engine:
                engine.close()

    def _advise(self, meter: PassMeter) -> None:
        advice = None
        if not meter.workers and meter.waits_for_user_code():
            advice = "\n  ".join([_WAITS_FOR_PYTHON, *meter.accounts])
        elif meter.waits_for_random_reads():
            advice = 'This loop waits for random reads. Pass order="block" to the stream, which reads long ranges.'
        if advice and advice not in self._advised:
            self._advised.add(advice)
            warnings.warn(advice, stacklevel=4)

    def _workers(self, settings: PassSettings) -> Workers | None:
        if not (settings.workers and self.persistent_workers):
            return self._new_workers(settings) if settings.workers else None
        if not (self._persistent and self._persistent[0] == settings and self._persistent[1].are_alive()):
            self._persistent = settings, self._new_workers(settings)
        return self._persistent[1]

    def _new_workers(self, settings: PassSettings, **changed: Any) -> Workers:
        options = {name: getattr(self, name) for name in WORKER_OPTIONS}
        return Workers(settings.maker(), self.stream, {**options, "pin_memory": self._pins(), **changed})

    def _threads(self) -> int:
        return default_threads() if self.num_threads is None else self.num_threads

    def _pins(self) -> bool:
        if self.pin_memory and not torch.cuda.is_available():
            warnings.warn("pin_memory is set, but there is no CUDA device to pin for.", stacklevel=2)
            return False
        return self.pin_memory or (self.device is not None and self.device.type == "cuda")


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
            self._take_over_workers()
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

    def _take_over_workers(self) -> None:
        earlier = self._loader._last_pass() if self._loader._last_pass else None
        if earlier is not None:
            earlier.problem = "A newer pass over this loader has taken over its persistent workers."
        self._loader._last_pass = weakref.ref(self)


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
