"""What one feature of a step is made of."""

from __future__ import annotations

from typing import NamedTuple

from ..features.columns import FeaturePath
from ..payloads.cutting import Cut


def pad_path_of(path: FeaturePath) -> FeaturePath:
    return (*path[:-1], f"{path[-1]}_is_pad")


class Clip(NamedTuple):
    """Each of its frames becomes an Example of its own, which an ordinary spec decodes."""

    path: FeaturePath
    cuts: tuple[tuple[Cut, str], ...]  # each with the name that it gets in that Example
    offsets: tuple[int, ...]
    is_stacked: bool  # else it has one offset, and no axis for it
    has_default: bool = False  # so it is marked in the datasets that have it too
    is_absent: bool = False

    @property
    def marks_ends(self) -> bool:
        return self.is_stacked or self.has_default or any(self.offsets)

    @property
    def pad_path(self) -> FeaturePath:
        return pad_path_of(self.path)
