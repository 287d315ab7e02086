"""How a batch crosses from a worker.

torch gives each tensor new shared memory and passes its descriptor, which takes milliseconds. So small batches
travel inside the message, and middling ones through shared memory that the worker keeps. The receiver copies them
out, so the tensors that it hands on own their memory.
"""

from __future__ import annotations

import copy
import os
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .._util.arrays import Array, offsets_of
from .._util.recycling import copy_of_rows
from .samples import act_as_dict_in_pytrees, as_bits

_LARGEST_PIPED, _LARGEST_COPIED = 32 << 10, 4 << 20
_ARENA_BYTES, _MOST_SLOTS = 8 << 20, 32
_ONLY_ROW = np.zeros(1, np.int64)
_FLAG_BYTES = 64  # one for each slot that is in use, and the last for "the receiver has this arena"


class WorkerBatch(dict[str, Any]):
    """A batch in a worker. It arrives as a plain dict."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __copy__(self) -> WorkerBatch:
        return WorkerBatch(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return copy.deepcopy(dict(self), memo)


def ready_to_send(batch: Any) -> Any:
    return WorkerBatch(batch) if type(batch) is dict and get_worker_info() else batch


class _Packed(NamedTuple):
    """Stands for a tensor."""

    number: int
    dtype: torch.dtype
    shape: tuple[int, ...]


def _replace(value: Any, kind: type, function: Any) -> Any:
    if type(value) is kind:
        return function(value)
    if type(value) is dict:
        return {name: _replace(item, kind, function) for name, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_replace(item, kind, function) for item in value))
    return value


class _Arena:
    def __init__(self, slot_bytes: int) -> None:
        self.pid, self.slot_bytes = os.getpid(), slot_bytes
        self.slots = min(max(_ARENA_BYTES // slot_bytes, 3), _MOST_SLOTS)
        self.tensor = torch.empty(_FLAG_BYTES + self.slots * slot_bytes, dtype=torch.uint8, device="cpu")
        self.bytes = self.tensor.share_memory_().numpy()
        self.bytes[:_FLAG_BYTES] = 0


_own_arena: _Arena | None = None
_workers_arenas: dict[int, Array] = {}


def _send(batch: WorkerBatch) -> tuple[Any, ...]:
    global _own_arena
    parts: list[Array] = []

    def pack(tensor: torch.Tensor) -> Any:
        if not (tensor.is_cpu and tensor.layout == torch.strided and 0 < tensor.nbytes <= _LARGEST_COPIED):
            return tensor
        if tensor.requires_grad or tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
            return tensor
        parts.append(np.ascontiguousarray(as_bits(tensor)).reshape(-1).view(np.uint8))
        return _Packed(len(parts) - 1, tensor.dtype, tuple(tensor.shape))

    outline = _replace(dict(batch), torch.Tensor, pack)
    offsets = offsets_of([len(part) for part in parts]).tolist()
    if offsets[-1] <= _LARGEST_PIPED:
        return _unpack, (outline, offsets, b"".join(part.data for part in parts))
    if offsets[-1] > _LARGEST_COPIED:
        return dict, (dict(batch),)
    arena = _own_arena
    if arena is None or arena.pid != os.getpid() or arena.slot_bytes < offsets[-1]:
        arena = _own_arena = _Arena(offsets[-1] * 5 // 4)
    slot = int(arena.bytes[: arena.slots].argmin())
    if arena.bytes[slot]:
        return dict, (dict(batch),)
    arena.bytes[slot], start = 1, _FLAG_BYTES + slot * arena.slot_bytes
    np.concatenate(parts, out=arena.bytes[start : start + offsets[-1]])
    return _receive, (outline, offsets, arena.pid, None if arena.bytes[_FLAG_BYTES - 1] else arena.tensor, slot, start)


def _unpack(outline: Any, offsets: list[int], data: Any) -> Any:
    def unpack(packed: _Packed) -> torch.Tensor:
        part = np.frombuffer(data, np.uint8)[offsets[packed.number] : offsets[packed.number + 1]]
        return torch.from_numpy(copy_of_rows(part[None], _ONLY_ROW)[0]).view(packed.dtype).reshape(packed.shape)

    return _replace(outline, _Packed, unpack)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _receive(outline: Any, offsets: list[int], pid: int, new_arena: torch.Tensor | None, slot: int, start: int) -> Any:
    if new_arena is not None:  # a worker's messages come in order, so none still needs its last arena
        for gone in [other for other in list(_workers_arenas) if not _is_running(other)]:
            _workers_arenas.pop(gone, None)
        _workers_arenas[pid] = new_arena.numpy()
    arena = _workers_arenas[pid]
    batch = _unpack(outline, offsets, arena[start:])
    arena[slot], arena[_FLAG_BYTES - 1] = 0, 1
    return batch


ForkingPickler.register(WorkerBatch, _send)
act_as_dict_in_pytrees(WorkerBatch)
