"""The payloads of some records, checked and ready to parse."""

from __future__ import annotations

from typing import NamedTuple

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

    def compacted(self) -> Payloads:
        """A copy that holds nothing else alive."""
        return self._replace(spans=Spans(self.spans.joined(), offsets_of(self.spans.sizes)[:-1], self.spans.sizes))
