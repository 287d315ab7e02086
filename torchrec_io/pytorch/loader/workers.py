"""A RecordLoader's worker processes. They are those of an inner DataLoader, whose indexes are jobs."""

from __future__ import annotations

import functools
import multiprocessing
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ...features.columns import FeaturePath
from ...pipeline.clock import Clock
from ...pipeline.fetch import FetchingJob
from ..adapters.internals import end_workers
from ..batches.handover import Parcel, forget_ended_workers
from ..transforms.user_code import UserCode
from .batching import Batch, BatchMaker
from .devices import pinned

WORKER_JOB_BYTES = 2 << 20  # several jobs of each worker wait in shared memory, of which containers have little


@dataclass
class _FinishedJob:
    batches: list[Batch]
    seconds: dict[str, float]
    uneven: list[list[FeaturePath]]  # for each transform

    def pin_memory(self) -> _FinishedJob:
        return replace(self, batches=[batch._replace(content=pinned(batch.content)) for batch in self.batches])


class _JobRunner(Dataset[Parcel]):
    _is_self_contained = True

    def __init__(self, maker: BatchMaker, stream: object) -> None:
        self._maker, self.stream = maker, stream

    def _processings(self) -> tuple[()]:
        return ()  # RecordLoader sees to new transforms itself

    def __getitem__(self, job: FetchingJob) -> Parcel:
        clock, transforms = Clock(), _transforms_of(self._maker)
        for transform in transforms:
            transform.warns = False
        batches = list(self._maker.finish(self._maker.prepare(job, clock), clock))
        return Parcel(_FinishedJob(batches, clock.read(), [list(own.uneven) for own in transforms]))


def _transforms_of(maker: BatchMaker) -> list[UserCode]:
    return [source.transform for source in maker.sources if isinstance(source.transform, UserCode)]


class _JobSampler:
    jobs: Iterator[FetchingJob] = iter(())

    def __iter__(self) -> Iterator[FetchingJob]:
        return (job for job in self.jobs)  # late, since DataLoader asks for an iterator more than once


def _unchanged(parcel: Any) -> Any:
    return parcel


def _start_worker(users_function: Callable[[int], None] | None, worker: int) -> None:
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.stream)
    if users_function is not None:
        users_function(worker)


class Workers:
    """`options` are DataLoader's."""

    def __init__(self, maker: BatchMaker, stream: object, options: Mapping[str, Any]) -> None:
        self._sampler, self._transforms = _JobSampler(), _transforms_of(maker)
        # Of its own, so that starting a pass leaves the model's random stream alone.
        self._generator = torch.Generator()
        self._processes: set[multiprocessing.process.BaseProcess] = set()
        self._loader: DataLoader[Any] = DataLoader(
            _JobRunner(maker, stream),
            batch_size=None,
            sampler=self._sampler,
            collate_fn=_unchanged,
            generator=self._generator,
            **{**options, "worker_init_fn": functools.partial(_start_worker, options["worker_init_fn"])},
        )

    def are_alive(self) -> bool:
        return all(process.is_alive() for process in self._processes)

    def run(self, jobs: Generator[Any, None, None], seed: int, clock: Clock) -> Generator[list[Batch], None, None]:
        self._sampler.jobs = jobs
        self._generator.manual_seed(seed)
        others = set(multiprocessing.active_children())
        finished_jobs = iter(self._loader)
        if self._loader.persistent_workers and not self._processes:
            self._processes = set(multiprocessing.active_children()) - others
        try:
            for finished in finished_jobs:
                clock.add(finished.seconds)
                for transform, uneven in zip(self._transforms, finished.uneven, strict=True):
                    for path in uneven:
                        transform.note_uneven(path)
                yield finished.batches
        except Exception:
            # The traceback would keep them alive, and the garbage collector then waits seconds for each.
            end_workers(finished_jobs)
            raise
        finally:
            jobs.close()
            forget_ended_workers()
