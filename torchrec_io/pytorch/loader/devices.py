"""The deliver stage: pinning batches and copying them to a device, one batch ahead of the caller."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from ..._util.trees import map_leaves
from ...pipeline.clock import Clock
from .batching import Batch


def _can(method: str, value: Any) -> bool:
    return not isinstance(value, type) and callable(getattr(value, method, None))


_can_move, _can_pin = functools.partial(_can, "to"), functools.partial(_can, "pin_memory")


def _pinned(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf.pin_memory()
    if not _is_plain(leaf):
        return leaf
    return (leaf.contiguous() if 0 in leaf.stride() else leaf).pin_memory()  # an expanded one cannot be copied into


def pinned(content: Any) -> Any:
    return map_leaves(_pinned, content, _can_pin)


def _is_plain(leaf: Any) -> bool:
    """Whether it is one block of the host's memory. Only for those can torch be told which stream uses the copy."""
    if not isinstance(leaf, torch.Tensor) or leaf.is_cuda:
        return False
    return leaf.is_cpu and leaf.layout == torch.strided and not (leaf.is_nested or leaf.is_quantized)


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One for the process. The allocator keeps memory by stream, so each new one would strand some."""
    return torch.cuda.Stream(device)


class Delivery:
    """For one pass. A thread pins the next batch and copies its plain tensors to CUDA while the GPU is at a step.

    All else is moved by the caller: torch's MPS backend is not safe from two threads, and nothing can tell which
    tensors an object's own `to` has made.
    """

    def __init__(self, device: torch.device | None, pins: bool, clock: Clock) -> None:
        if device and device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self._device, self._pins, self._clock = device, pins, clock
        self._stream = _copy_stream(device) if device and device.type == "cuda" else None

    def one_ahead(self, batches: Iterator[Batch]) -> Generator[Batch, None, None]:
        if not self._pins:
            yield from (self._received(batch, []) for batch in batches) if self._device else batches
            return
        gpu = self._device if self._stream else torch.cuda.current_device()
        torch.get_num_threads()  # fixes the caller's own count, before the other thread sets the default
        pool = ThreadPoolExecutor(1, "torchrec_io-deliver", _start_thread, (gpu,))
        pending: Future[tuple[Batch, list[torch.Tensor]]] | None = None
        try:
            while True:
                try:
                    batch = next(batches, None)
                except Exception:
                    if pending:  # the error belongs to the batch after it
                        yield self._received(*pending.result())
                    raise
                current, pending = pending, batch and pool.submit(self._sent, batch)
                if current:
                    yield self._received(*current.result())
                if not pending:
                    return
        finally:
            with contextlib.suppress(RuntimeError):  # the garbage collector may run this on that thread
                pool.shutdown(cancel_futures=True)

    def _sent(self, batch: Batch) -> tuple[Batch, list[torch.Tensor]]:
        """And the tensors that were made on the copy stream."""
        copies = []

        def copied(leaf: Any) -> Any:
            if not _is_plain(leaf):
                return leaf
            copies.append(leaf.to(self._device, non_blocking=True))
            return copies[-1]

        with self._clock.timing("deliver"):
            content = pinned(batch.content)
            if self._stream:
                with torch.cuda.stream(self._stream):
                    content = map_leaves(copied, content, _can_move)
                self._stream.synchronize()
        return batch._replace(content=content), copies

    def _received(self, batch: Batch, copies: list[torch.Tensor]) -> Batch:
        for tensor in copies:  # or its memory could be reused while the step reads it
            tensor.record_stream(torch.cuda.current_stream(self._device))
        if self._device is None:
            return batch
        sent = set(map(id, copies))
        with self._clock.timing("deliver"):
            content = map_leaves(
                lambda leaf: leaf if id(leaf) in sent else leaf.to(self._device), batch.content, _can_move
            )
        return batch._replace(content=content)


def _start_thread(gpu: torch.device | int | None) -> None:
    torch.set_num_threads(1)  # as in torch's own pinning thread
    torch.cuda.set_device(gpu)  # or it would pin for GPU 0, and so open a context there
