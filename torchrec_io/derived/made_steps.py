"""Features of a step that are not stored: a default, or what the user's code computes from a whole episode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of, runs_of
from .._util.recent import Recent
from ..errors import CorruptRecordError, FeatureError
from ..features.columns import Column, Dense, Objects, Pixels
from ..features.schema import SpecSchema
from ..features.specs import Spec, ValueType
from ..records.damage import DAMAGE_ADVICE
from ..records.payloads import read_all
from ..records.shard_set import ShardSet
from .clips import Clip
from .length_tables import decode_column
from .step_reads import StepPlaces, StepReads
from .step_tables import StepTables


def _column_of(rows: Array) -> Column:
    if rows.dtype.kind not in "biufc":
        return Objects(rows.tolist())
    return Dense(rows.view(Pixels) if rows.dtype == np.uint8 and rows.ndim == 4 else rows)


@dataclass(frozen=True, repr=False, eq=False)
class Made(Spec):
    """This one is `example` in every frame."""

    example: Array

    def value_type(self) -> ValueType:
        if self.example.dtype.kind in "biufc":
            return ValueType(self.example.dtype.name, self.example.shape)
        return ValueType("bytes" if isinstance(self.example.flat[0], bytes) else "text", self.example.shape)

    def frames(self, records: Array, steps: Array, lengths: Array) -> Column:
        return _column_of(self.example[None].repeat(len(steps), axis=0))


@dataclass(eq=False)
class Episodes:
    """Runs `function` on all the steps of some features, and keeps the results for the next steps of the record."""

    shards: ShardSet
    tables: StepTables
    inputs: Sequence[tuple[Clip, Any]]  # with the spec of one step
    function: Callable[[list[Column], int], Array]  # of their columns and the record's number
    recent: Recent = field(default_factory=Recent)

    def _read(self, records: Array, lengths: Array) -> list[Column]:
        places = StepPlaces(records.repeat(lengths), runs_of(np.zeros_like(lengths), lengths), lengths.repeat(lengths))
        reads = StepReads(self.shards, self.tables, [clip for clip, _ in self.inputs], places.records, places, False)
        steps = read_all(reads, self.shards.remote)
        try:
            if steps.damage:
                raise CorruptRecordError(next(iter(steps.damage.values())))
            return [
                decode_column(SpecSchema({clip.path: spec}, {}), steps.parts.take(steps.edges[:-1] + at), self.shards)
                for at, (clip, spec) in enumerate(self.inputs, 1)
            ]
        except CorruptRecordError as error:
            raise CorruptRecordError(f"{error}. {DAMAGE_ADVICE}") from None

    def results(self, records: Array, lengths: Array) -> list[Array]:
        """For distinct records."""
        results = [self.recent.get(record) for record in records.tolist()]
        lacking = [place for place, result in enumerate(results) if result is None]
        columns, edges = self._read(records[lacking], lengths[lacking]) if lacking else [], offsets_of(lengths[lacking])
        for place, start, stop in zip(lacking, edges.tolist(), edges[1:].tolist(), strict=False):
            record = int(records[place])
            rows = results[place] = self.function([column.take(slice(start, stop)) for column in columns], record)
            if rows.shape[:1] != (stop - start,):
                problem = f"compute must give one row for each of its {stop - start} steps; got the shape {rows.shape}"
                raise FeatureError(f"{self.shards.describe(record)}: {problem}.")
            self.recent.put(record, rows, rows.nbytes)
        return results


@dataclass(frozen=True, repr=False, eq=False)
class Computed(Made):
    episodes: Episodes

    def frames(self, records: Array, steps: Array, lengths: Array) -> Column:
        distinct, firsts, owners = np.unique(records, return_index=True, return_inverse=True)
        results = self.episodes.results(distinct, lengths[firsts])
        for record, rows in zip(distinct.tolist(), results, strict=True):
            if (rows.shape[1:], rows.dtype) != (self.example.shape, self.example.dtype):
                raise FeatureError(
                    f"{self.episodes.shards.describe(record)}: compute gives rows of {rows.dtype} {rows.shape[1:]}, "
                    f"and for the first record {self.example.dtype} {self.example.shape}. Make them the same."
                )
        places = offsets_of(lengths[firsts])[owners] + np.minimum(np.maximum(steps, 0), lengths - 1)
        return _column_of(np.concatenate([self.example[None][:0], *results])[places])
