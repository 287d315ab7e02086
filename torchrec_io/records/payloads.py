"""The payloads of some records, checked and ready to parse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._util.arrays import Array, Buffer, groups_of, offsets_of, runs_of, slices_between
from .._util.spans import Spans
from .._util.threads import REMOTE_THREADS, for_each


def merged(count: int, parts: Sequence[tuple[Array | slice, Spans]]) -> Spans:
    """Strings of several buffers in one. Each part comes with its rows among all."""
    if len(parts) == 1:
        return parts[0][1]
    data, used = np.empty(sum(int(spans.sizes.sum()) for _, spans in parts), np.uint8), 0
    starts, sizes = np.empty((2, count), np.int64)
    for rows, spans in parts:
        offsets = used + offsets_of(spans.sizes)
        spans.joined(data[used : offsets[-1]])
        starts[rows], sizes[rows], used = offsets[:-1], spans.sizes, int(offsets[-1])
    return Spans(data, starts, sizes)


def gathered(spans: Spans, homes: Array, buffers: Mapping[int, Buffer]) -> Spans:
    """The same, where each string has a key in `buffers`."""
    parts = [(rows, spans.take(rows)._replace(data=buffers[home])) for home, rows in groups_of(homes)]
    return merged(len(homes), parts)


class Payloads(NamedTuple):
    spans: Spans
    numbers: Array
    contents: Array  # a Content for each
    damage: dict[int, str]  # by record number: where and what. Such a record's span is empty.

    def take(self, rows: Array | slice) -> Payloads:
        numbers = self.numbers[rows]
        damage = {n: self.damage[n] for n in numbers.tolist() if n in self.damage} if self.damage else {}
        return Payloads(self.spans.take(rows), numbers, self.contents[rows], damage)

    def intact(self) -> Payloads:
        return self.take(~np.isin(self.numbers, list(self.damage)))

    def renumbered(self, first: int) -> Payloads:
        damage = {number + first: problem for number, problem in self.damage.items()}
        return self._replace(numbers=self.numbers + first, damage=damage)

    def compacted(self) -> Payloads:
        """A copy that holds nothing else alive."""
        return self._replace(spans=Spans(self.spans.joined(), offsets_of(self.spans.sizes)[:-1], self.spans.sizes))


def joined(parts: Sequence[Payloads]) -> Payloads:
    edges = offsets_of([len(part.numbers) for part in parts]).tolist()
    spans = merged(edges[-1], list(zip(slices_between(edges), (part.spans for part in parts), strict=True)))
    numbers = np.concatenate([np.zeros(0, np.int64), *(part.numbers for part in parts)])
    contents = np.concatenate([np.zeros(0, np.uint8), *(part.contents for part in parts)])
    return Payloads(spans, numbers, contents, {number: text for part in parts for number, text in part.damage.items()})


class Composites(NamedTuple):
    """Samples that are each made of some parts of records."""

    numbers: Array
    parts: Payloads  # numbered by the records that they come from
    edges: Array  # sample i has the parts from edges[i] to edges[i + 1]
    facts: Array  # a row for each part
    damage: dict[int, str]  # by sample number

    def take(self, rows: Array | slice) -> Composites:
        numbers, counts = self.numbers[rows], np.diff(self.edges)[rows]
        parts = runs_of(self.edges[:-1][rows], counts)
        damage = {n: self.damage[n] for n in numbers.tolist() if n in self.damage} if self.damage else {}
        return Composites(numbers, self.parts.take(parts), offsets_of(counts), self.facts[parts], damage)

    def compacted(self) -> Composites:
        """Parts that are the same bytes stay so."""
        spans = self.parts.spans
        _, distinct, places = np.unique(2 * spans.starts + (spans.sizes > 0), return_index=True, return_inverse=True)
        copies = self.parts.take(distinct).compacted().spans
        return self._replace(parts=self.parts._replace(spans=copies.take(places)))


Fetched: TypeAlias = Payloads | Composites


class PlannedReads(Protocol):
    """Each of `runs` must go through `read`, on any thread and in any order, before `payloads` is called."""

    @property
    def runs(self) -> Sequence[Any]: ...

    def read(self, run: Any) -> None: ...

    def payloads(self, rows: slice | Array = ...) -> Fetched: ...


def read_all(reads: PlannedReads, is_remote: bool) -> Any:
    """Returns their payloads."""
    for_each(reads.read, reads.runs, REMOTE_THREADS if is_remote else 1)
    return reads.payloads()
