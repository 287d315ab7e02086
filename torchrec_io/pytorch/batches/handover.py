"""How a batch crosses from a worker.

torch gives each tensor new shared memory and passes its descriptor, which takes milliseconds. So small batches
travel inside the message, and middling ones through slots of shared memory that the worker keeps. The receiver copies
them out, so the tensors that it hands on own their memory.

A worker's queue pickles on a thread that prints an error and drops the message, which leaves the loader waiting for
ever. So nothing here raises in the worker: a failure is sent on, to be raised where the batch would have arrived.
"""

from __future__ import annotations

import copy
import io
import itertools
import os
import threading
import warnings
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ..._util.arrays import Array, offsets_of
from ..._util.recycling import empty_array
from .samples import act_as_dict_in_pytrees, act_as_tuple_in_pytrees, as_bits

_LARGEST_PIPED, _LARGEST_COPIED_TENSOR = 32 << 10, 4 << 20
_HEADER_BYTES = 64  # of a slot. Its first byte says whether the slot is in use.


@dataclass
class Parcel:
    """Anything in a worker. It arrives as its content."""

    content: Any


class WorkerBatch(dict[str, Any]):
    """A batch in a stock DataLoader's worker, where a `collate_fn` may still use it. It arrives as a plain dict."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __copy__(self) -> WorkerBatch:
        return WorkerBatch(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return copy.deepcopy(dict(self), memo)


class WorkerTuple(tuple[Any, ...]):
    """The same, under `as_tuple`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def ready_to_send(batch: Any) -> Any:
    if type(batch) not in (dict, tuple) or not get_worker_info():
        return batch
    return WorkerBatch(batch) if type(batch) is dict else WorkerTuple(batch)


def _in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_contiguous():
        return tensor
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def _is_small_and_plain(tensor: torch.Tensor) -> bool:
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return False
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        return False
    return 0 < tensor.nbytes <= _LARGEST_COPIED_TENSOR and _in_memory_order(tensor).is_contiguous()


_arriving = threading.local()  # the memory of the tensors of the message that this thread is unpacking


def _arrived_tensor(index: int, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(_arriving.parts[index]).view(dtype).as_strided(shape, strides)


class _Packer(ForkingPickler):
    """Sets small tensors aside. Read their memory only at the end: torch may move it, to share a larger view."""

    def __init__(self, out: io.BytesIO, may_share: bool) -> None:
        super().__init__(out)
        self.tensors: list[torch.Tensor] = []
        if not may_share:
            self.dispatch_table = {}  # torch's entries there put tensors in shared memory

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (WorkerBatch, WorkerTuple):
            return value.__reduce__()
        if type(value) is not torch.Tensor or not _is_small_and_plain(value):
            return NotImplemented
        self.tensors.append(value)
        return _arrived_tensor, (len(self.tensors) - 1, value.dtype, tuple(value.shape), value.stride())


class _Sender:
    """One worker's end. It has as many slots as it ever had messages waiting."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._slots: list[Array] = []
        self._may_share = True

    def send(self, content: Any) -> tuple[Any, ...]:
        try:
            return self._pack(content)
        except (OSError, RuntimeError):
            if not self._may_share:
                raise
            self._may_share = False
        return _warn_and_unpack, self._pack(content)

    def _pack(self, content: Any) -> tuple[Any, ...]:
        outline = io.BytesIO()
        packer = _Packer(outline, self._may_share)
        packer.dump(content)
        parts = [as_bits(_in_memory_order(tensor)).reshape(-1).view(np.uint8) for tensor in packer.tensors]
        offsets = offsets_of([len(part) for part in parts]).tolist()
        index, new_memory = self._claim_slot(offsets[-1]) if offsets[-1] > _LARGEST_PIPED else (None, None)
        if index is None:
            return _unpack, (outline.getvalue(), offsets, b"".join(part.data for part in parts))
        np.concatenate(parts, out=self._slots[index][_HEADER_BYTES:][: offsets[-1]])
        self._slots[index][0] = True
        return _unpack_slot, (outline.getvalue(), offsets, self.pid, index, new_memory)

    def _claim_slot(self, size: int) -> tuple[int | None, torch.Tensor | None]:
        """A free slot's index, and its memory if the receiver does not have that yet."""
        free = [index for index, slot in enumerate(self._slots) if not slot[0]]
        for index in free:
            if len(self._slots[index]) >= _HEADER_BYTES + size:
                return index, None
        if not self._may_share:
            return None, None
        memory = torch.empty(_HEADER_BYTES + size * 9 // 8, dtype=torch.uint8, device="cpu").share_memory_()
        index = free[0] if free else len(self._slots)
        self._slots[index : index + 1] = [memory.numpy()]
        return index, memory


_sender = _Sender()
_workers_slots: dict[tuple[int, int], Array] = {}


def _send(content: Any) -> tuple[Any, ...]:
    global _sender
    if _sender.pid != os.getpid():
        _sender = _Sender()
    try:
        return _sender.send(content)
    except Exception as error:
        return _raise_failure, (f"{type(error).__name__}: {error}",)


def _raise_failure(cause: str) -> None:
    raise RuntimeError(
        f"A worker could not hand its batch over ({cause}). All that a batch holds must pickle; "
        "with num_workers=0 it need not."
    )


def _warn_and_unpack(unpack: Any, arguments: tuple[Any, ...]) -> Any:
    warnings.warn(
        "A worker could get no more shared memory, so its batches take a slower way. "
        "Give /dev/shm more room, as with Docker's --shm-size, or use fewer workers.",
        stacklevel=1,
    )
    return unpack(*arguments)


def _unpack(outline: bytes, offsets: list[int], data: Any) -> Any:
    memory, copies = np.frombuffer(data, np.uint8), []
    for start, stop in itertools.pairwise(offsets):
        copies.append(empty_array((stop - start,), memory.dtype))
        copies[-1][:] = memory[start:stop]
    _arriving.parts = copies
    try:
        return ForkingPickler.loads(outline)
    finally:
        _arriving.parts = None


def _unpack_slot(outline: bytes, offsets: list[int], pid: int, index: int, new_memory: torch.Tensor | None) -> Any:
    if new_memory is not None:
        forget_ended_workers()
        _workers_slots[pid, index] = new_memory.numpy()
    slot = _workers_slots[pid, index]
    content = _unpack(outline, offsets, slot[_HEADER_BYTES:])
    slot[0] = False
    return content


def forget_ended_workers() -> None:
    for pid, index in list(_workers_slots):
        try:
            os.kill(pid, 0)
        except OSError:
            _workers_slots.pop((pid, index), None)


ForkingPickler.register(Parcel, lambda parcel: _send(parcel.content))
ForkingPickler.register(WorkerBatch, _send)
ForkingPickler.register(WorkerTuple, _send)
act_as_dict_in_pytrees(WorkerBatch)
act_as_tuple_in_pytrees(WorkerTuple)
os.register_at_fork(after_in_child=_workers_slots.clear)
