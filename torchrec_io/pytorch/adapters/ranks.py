"""Which rank this process is, and how many cores are its own."""

from __future__ import annotations

import operator
import os
import re
from typing import Any

import torch.distributed
from torch.utils.data import get_worker_info

from ..._util.threads import allowed_cores, core_quota
from ...order.shares import Placement
from .internals import accelerate_is_sharding

_MOST_DEFAULT_THREADS = 32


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
    if "LOCAL_RANK" not in os.environ:  # launchers set it. A cluster sets the other two for every process of a pod.
        raise ValueError(
            f"RANK is {rank} and WORLD_SIZE is {world_size}, but there is no process group and no LOCAL_RANK. To read "
            "all the data here, pass rank=0, world_size=1. To read this rank's share, start the process group first, "
            f"or pass rank={rank}, world_size={world_size}."
        )
    return Placement(int(rank), int(world_size))


class RankFinder:
    """It looks each time that it is asked, so a stream can be made before the process group."""

    def __init__(self, given: Placement | None) -> None:
        self.given = given
        self._of_parent: Placement | None = None
        self._made_for_accelerate = False

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group and none of its parent's stack.
        of_parent = from_process_group() or self._of_parent
        return self.__dict__ | {"_of_parent": of_parent, "_made_for_accelerate": accelerate_is_sharding()}

    def placement(self) -> Placement:
        of_parent = self._of_parent if get_worker_info() else None
        return self.given or from_process_group() or of_parent or from_environment()

    def is_sharded_again(self) -> bool:
        return accelerate_is_sharding() or (self._made_for_accelerate and get_worker_info() is not None)


def _count_in(*variables: str) -> int:
    """The number that the first of them starts with, as in SLURM's "8(x2)". 0 if none is set."""
    matches = (re.match(r"\d+", os.environ.get(variable, "")) for variable in variables)
    return next((int(match[0]) for match in matches if match), 0)


def _ranks_and_their_cores() -> tuple[int, int]:
    """The ranks on this machine, and the cores that they have together."""
    tasks = _count_in("OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE")
    if tasks > 1:  # these launchers may have bound each task to cores of its own
        cores = tasks * _count_in("SLURM_CPUS_PER_TASK") or _count_in("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1
        return max(tasks, _count_in("LOCAL_WORLD_SIZE")), cores
    ranks, placement = _count_in("LOCAL_WORLD_SIZE"), from_process_group()
    if not ranks and placement:
        ranks = min(placement.world_size, torch.cuda.device_count() or placement.world_size)
    return ranks or 1, allowed_cores(os.getppid())


def cores_of_this_rank() -> int:
    own = allowed_cores()
    ranks, together = _ranks_and_their_cores()
    together = min(max(together, own), core_quota() or 1 << 20)
    return max(min(own, together // ranks), 1)


def default_threads() -> int:
    return min(cores_of_this_rank(), _MOST_DEFAULT_THREADS)
