"""How much memory records take once they are decoded and batched."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._util.trees import leaves_in


class Footprint(NamedTuple):
    """What can be said before decoding."""

    fixed_bytes: int = 0  # of each record, whatever is stored
    growth: int = 0  # the most bytes that one stored byte becomes
    pads: bool = False  # a batch is as wide as its longest record
    inflates: bool = False  # the stored size sets no bound, as with images

    @classmethod
    def of_all(cls, footprints: Iterable[Footprint]) -> Footprint:
        fixed_bytes, growth, pads, inflates = zip(*footprints, strict=True)
        return cls(sum(fixed_bytes), max(growth), any(pads), any(inflates))

    def bytes_for(self, stored_bytes: Any) -> Any:
        """Of a record, or of each of an array of them: as stored and as decoded together."""
        return stored_bytes * (1 + self.growth) + self.fixed_bytes


def _has_size(value: Any) -> bool:
    """Lists of strings count as leaves, only so that they are not walked."""
    is_strings = type(value) is list and bool(value) and isinstance(value[0], str | bytes)
    return is_strings or hasattr(value, "nbytes") or hasattr(value, "getbands")


def array_bytes_in(value: Any) -> int:
    """The bytes of the arrays, tensors and PIL images in nested data."""
    return sum(
        4 * leaf.width * leaf.height if hasattr(leaf, "getbands") else int(getattr(leaf, "nbytes", 0))
        for leaf in leaves_in(value, _has_size)
    )
