"""The deliver stage: pinning batches and copying them to a device, one batch ahead of the caller."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from .._util.trees import leaves_in, map_leaves
from ..pipeline.assemble import Batch
from ..pipeline.clock import Clock


def _can(method: str, value: Any) -> bool:
    return not isinstance(value, type) and callable(getattr(value, method, None))


_can_move, _can_pin = functools.partial(_can, "to"), functools.partial(_can, "pin_memory")


def pinned(content: Any) -> Any:
    return map_leaves(lambda leaf: leaf.pin_memory() if getattr(leaf, "is_cpu", True) else leaf, content, _can_pin)


def _tensors_in(content: Any) -> Iterator[torch.Tensor]:
    """Also those in the attributes of objects that move themselves."""
    for leaf in leaves_in(content, _can_move):
        if isinstance(leaf, torch.Tensor):
            yield leaf
        else:
            parts = list(leaf) if isinstance(leaf, tuple) else getattr(leaf, "__dict__", {})
            yield from leaves_in(parts, torch.is_tensor)


class Delivery:
    """For one pass. On CUDA it copies on a stream of its own, while the GPU is still at the step before."""

    def __init__(self, device: torch.device | None, pins: bool, clock: Clock) -> None:
        if device and device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self._device, self._pins, self._clock = device, pins, clock
        self._stream = torch.cuda.Stream(device) if device and device.type == "cuda" else None
        # A new thread would pin for GPU 0, and so open a context there.
        self._pins_for = device if self._stream else torch.cuda.current_device() if pins else None

    def one_ahead(self, batches: Iterator[Batch]) -> Generator[Batch, None, None]:
        if not (self._device or self._pins):
            yield from batches
            return
        pool = ThreadPoolExecutor(1, "torchrec_io-deliver")
        pending: Future[Batch] | None = None
        try:
            while True:
                try:
                    batch = next(batches, None)
                except Exception:
                    if pending:  # the error belongs to the batch after it
                        yield self._received(pending.result())
                    raise
                current, pending = pending, batch and pool.submit(self._sent, batch, self._callers_stream())
                if current:
                    yield self._received(current.result())
                if not pending:
                    return
        finally:
            with contextlib.suppress(RuntimeError):  # the garbage collector may run this on that thread
                pool.shutdown(cancel_futures=True)

    def _callers_stream(self) -> torch.cuda.Stream | None:
        return torch.cuda.current_stream(self._device) if self._stream else None

    def _sent(self, batch: Batch, callers_stream: torch.cuda.Stream | None) -> Batch:
        content = batch.content
        with self._clock.timing("deliver"):
            if self._pins_for is not None:
                torch.cuda.set_device(self._pins_for)
            if self._stream and callers_stream and any(tensor.is_cuda for tensor in _tensors_in(content)):
                self._stream.wait_stream(callers_stream)  # the user's code may still be writing them
            if self._pins:
                content = pinned(content)
            if self._stream:
                with torch.cuda.stream(self._stream):
                    content = map_leaves(self._moved, content, _can_move)
                self._stream.synchronize()
            elif self._device:
                content = map_leaves(self._moved, content, _can_move)
        return batch._replace(content=content)

    def _moved(self, leaf: Any) -> Any:
        if self._stream and isinstance(leaf, torch.Tensor):
            return leaf.to(self._device, non_blocking=True)
        return leaf.to(self._device)

    def _received(self, batch: Batch) -> Batch:
        if callers_stream := self._callers_stream():
            for tensor in _tensors_in(batch.content):
                if tensor.is_cuda:
                    tensor.record_stream(callers_stream)  # or its memory could be reused while the step reads it
        return batch
