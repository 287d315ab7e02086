"""Pinning batches and copying them to a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..features.columns import ViewList


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {name: map_tensors(function, item) for name, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(map_tensors(function, item) for item in value))
    if type(value) in (list, tuple, ViewList):
        return type(value)(map_tensors(function, item) for item in value)
    return value


def pinned(batch: Any) -> Any:
    return batch.pin_memory() if hasattr(batch, "pin_memory") else map_tensors(torch.Tensor.pin_memory, batch)


class DeviceCopier:
    """On CUDA it copies on a stream of its own, while the GPU is still at the step before."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device and device.type == "cuda" else None

    def __call__(self, batch: Any) -> Any:
        if self._device is None:
            return batch
        if self._stream is None:
            return map_tensors(lambda tensor: tensor.to(self._device), batch)
        consumer = torch.cuda.current_stream(self._device)

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            copied = tensor.to(self._device, non_blocking=True)
            copied.record_stream(consumer)  # or its memory could be reused while the step still reads it
            return copied

        with torch.cuda.stream(self._stream):
            batch = map_tensors(copy, batch)
        consumer.wait_stream(self._stream)
        return batch
