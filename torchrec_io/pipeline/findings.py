"""What running the user's transform has shown about it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field

from ..features.columns import FeaturePath


@dataclass(eq=False)
class Findings:
    draws: bool = False  # from a global generator
    uneven: set[FeaturePath] = field(default_factory=set)  # its results there differed in length
    is_quiet: bool = False  # in a RecordLoader's worker, whose parent warns for all

    def note_uneven(self, path: FeaturePath) -> None:
        if not self.uneven and not self.is_quiet:
            name = repr("/".join(path)) if any(path) else "a value"
            warnings.warn(
                f"The transform gives {name} different lengths, so it is a list in this batch, and one tensor "
                "wherever they happen to agree. For the same type in every batch, call torchrec_io.pad() on it in "
                "batch_transform, or give the feature a spec with shape=(None,).",
                stacklevel=2,
            )
        self.uneven.add(path)

    def add(self, other: Findings) -> None:
        self.draws |= other.draws
        for path in other.uneven:
            self.note_uneven(path)
