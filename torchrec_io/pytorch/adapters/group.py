"""The process group's store, through which the ranks compare their passes and share their scans."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed

from ...records.index.sharing import RankGroup, find_groups_with
from .internals import default_store
from .ranks import from_process_group

_inherited: list[Any] = []  # a forked child must not speak on its parent's connection


def _note_inherited_group() -> None:
    _inherited.extend([torch.distributed.group.WORLD] if from_process_group() else [])


def current_group() -> RankGroup | None:
    placement = from_process_group()
    if not placement or placement.world_size == 1 or torch.distributed.group.WORLD in _inherited:
        return None
    prefix = f"torchrec_io/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    return RankGroup(torch.distributed.PrefixStore(prefix, default_store()), *placement)


os.register_at_fork(after_in_child=_note_inherited_group)
find_groups_with(current_group)
