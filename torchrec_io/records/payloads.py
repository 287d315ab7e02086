"""The payloads of some records, checked and ready to parse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.spans import Spans


class Payloads(NamedTuple):
    spans: Spans
    numbers: Array
    contents: Array  # a Content for each
    damage: dict[int, str]  # by record number: where and what. Such a record's span is empty.

    def take(self, rows: Array | slice) -> Payloads:
        numbers = self.numbers[rows]
        damage = {n: self.damage[n] for n in numbers.tolist() if n in self.damage} if self.damage else {}
        return Payloads(self.spans.take(rows), numbers, self.contents[rows], damage)

    @classmethod
    def join(cls, parts: Sequence[Payloads]) -> Payloads:
        """A copy that holds nothing else alive."""
        sizes = np.concatenate([part.spans.sizes for part in parts])
        joined = [part.spans.joined() for part in parts]
        return cls(
            Spans(joined[0] if len(parts) == 1 else np.concatenate(joined), offsets_of(sizes)[:-1], sizes),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.contents for part in parts]),
            {number: cause for part in parts for number, cause in part.damage.items()},
        )
