"""Which rank this process is."""

from __future__ import annotations

import operator
import os
import sys
from types import FrameType

import torch.distributed

from ..order.shares import Placement


def checked_placement(rank: int | None, world_size: int | None) -> Placement | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= operator.index(rank) < operator.index(world_size):
        raise ValueError(
            f"Pass rank and world_size together, with 0 <= rank < world_size; got {rank} and {world_size}."
        )
    return Placement(int(rank), int(world_size))


def from_process_group() -> Placement | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Placement(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return None


def from_environment() -> Placement:
    world_size, rank = os.environ.get("WORLD_SIZE") or "1", os.environ.get("RANK")
    if world_size == "1":
        return Placement(0, 1)
    if not (rank and rank.isdigit() and world_size.isdigit() and int(rank) < int(world_size)):
        raise ValueError(
            f"WORLD_SIZE is {world_size!r} and RANK is {rank!r}, which names no rank. "
            "Start the process group first, or pass rank= and world_size=."
        )
    return Placement(int(rank), int(world_size))


def ranks_on_this_machine() -> int:
    for variable in ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if (count := os.environ.get(variable, "")).isdigit() and int(count):
            return int(count)
    placement = from_process_group()
    return min(placement.world_size, torch.cuda.device_count() or placement.world_size) if placement else 1


def accelerate_is_sharding() -> bool:
    """Whether the caller is one of Accelerate's wrappers that keep one part in N. They leave no other sign."""
    frame: FrameType | None = sys._getframe() if "accelerate.data_loader" in sys.modules else None
    while frame:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            kinds = {kind.__name__ for kind in type(frame.f_locals.get("self")).__mro__}
            if kinds & {"DataLoaderDispatcher", "IterableDatasetShard"}:
                return True
        frame = frame.f_back
    return False
