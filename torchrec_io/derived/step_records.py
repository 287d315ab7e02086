"""The steps of some records, numbered record by record."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of
from ..errors import FeatureError
from ..features.columns import FeaturePath
from ..features.schema import Schema
from ..images.recipe import ImagePlan
from ..order.permutation import Use, derive_key, random_bits
from ..records.selection import Selection
from ..records.shard_set import ShardSet
from ..records.shard_tables import UNREADABLE
from .clips import Clip
from .common import DerivedRecords, raise_unless_skipped
from .step_reads import StepPlaces, StepReads
from .step_schema import StepSchema
from .step_tables import StepTables

_BOOKKEEPING_BYTES = 200  # of a step in a shuffle window. Block order rests on it.


class StepRecords(DerivedRecords):
    """A damaged record counts as one step, which is lost when it is read. With no `seed`, draws are evenly spaced."""

    noun = "step"

    def __init__(
        self,
        shards: ShardSet,
        selection: Selection,
        clips: Sequence[Clip],
        tables: StepTables,
        stride: int,
        per_record: int | None,
        seed: int | None,
        skips_damage: bool,
    ) -> None:
        super().__init__(shards, selection, seed, skips_damage)
        self._clips, self._tables, self._stride, self._per_record = clips, tables, stride, per_record
        offsets = [0, *(offset for clip in clips for offset in clip.offsets)]
        self._before, self._after = -min(offsets), max(offsets)
        self._number_samples()

    def _number_samples(self) -> None:
        self._lengths = self._checked_lengths()
        counts = -(-np.abs(self._lengths) // self._stride)
        self._starts = offsets_of(counts if self._per_record is None else np.full(len(counts), self._per_record))

    def _checked_lengths(self) -> Array:
        """-1 for a damaged record."""
        numbers, cuts = self.selection.as_array(), self._tables.cuts
        lengths = self._tables.counts(next(cut for cut in cuts if cut.has_steps), numbers)
        is_unreadable, differs = np.zeros((2, len(numbers)), bool)
        for cut in cuts:
            counts = self._tables.counts(cut, numbers)
            is_unreadable |= counts == UNREADABLE
            differs |= cut.has_steps and counts != lengths
        raise_unless_skipped(self.shards, numbers[is_unreadable], self._tables.cut_record, self._skips_damage)
        if len(uneven := numbers[differs & ~is_unreadable][:1]):
            found = {cut.key.name: int(self._tables.counts(cut, uneven)[0]) for cut in cuts if cut.has_steps}
            raise FeatureError(
                f"{self.shards.describe(int(uneven[0]))}: its features disagree on the number of steps: {found}. "
                "Correct their shapes, or leave the record out with select() and lengths()."
            )
        if self._per_record and (lengths == 0).any():
            raise FeatureError(
                f"{self.shards.describe(int(numbers[lengths.argmin()]))}: it has no steps to draw from. "
                "Leave it out with dataset.select(dataset.lengths(name) > 0)."
            )
        return np.where(is_unreadable, -1, lengths)

    @property
    def has_slow_seeks(self) -> bool:
        """A step of an ArrayRecord file costs its whole chunk."""
        return self.shards.has_slow_seeks or self.shards.located.any_in_chunks

    @property
    def stream_bytes(self) -> int:
        return super().stream_bytes + _BOOKKEEPING_BYTES * len(self)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def first_episode(self) -> tuple[Array, Array]:
        """The number and the length of the first record that has steps, or of none."""
        index = np.flatnonzero(self._lengths > 0)[:1]
        return self.selection.at(index), self._lengths[index]

    def in_epoch(self, epoch: int, in_blocks: bool) -> StepRecords:
        if self._per_record is None:
            return self
        drawn = copy.copy(self)
        drawn._epoch = epoch
        return drawn

    def only(self, paths: Collection[FeaturePath]) -> StepRecords:
        narrowed = copy.copy(self)
        wanted = (clip for clip in self._clips if clip.path in paths or clip.pad_path in paths)
        narrowed._clips = [clip if clip.path in paths else clip._replace(cuts=()) for clip in wanted]
        return narrowed

    def schema(self, specs: Mapping[FeaturePath, Any], fused: Mapping[FeaturePath, ImagePlan]) -> Schema:
        wholes = {clip.path: [cut for cut, _ in clip.cuts if not cut.has_steps] for clip in self._clips}
        whole_bytes = {path: sum(map(self._tables.largest_piece, cuts)) for path, cuts in wholes.items()}
        return StepSchema(self._clips, specs, fused, self.shards, self._per_record is not None, whole_bytes)

    def _places(self, numbers: Array) -> StepPlaces:
        indexes = self._starts.searchsorted(numbers, "right") - 1
        lengths, turns = self._lengths[indexes], numbers - self._starts[indexes]
        steps = turns * self._stride if self._per_record is None else self._drawn(indexes, turns, np.abs(lengths))
        return StepPlaces(self.selection.at(indexes), steps, lengths)

    def _drawn(self, indexes: Array, turns: Array, lengths: Array) -> Array:
        """A record's draws fall in separate parts of its possible steps, which rotate so that all are as likely."""
        assert self._per_record
        first, last = -(-self._before // self._stride), (lengths - 1 - self._after) // self._stride
        lowest = np.minimum(first, (lengths - 1) // self._stride)  # a clip that cannot fit starts with the record
        choices = np.maximum(last - first + 1, 1)
        if self._seed is None:
            return (lowest + (2 * turns + 1) * choices // (2 * self._per_record)) * self._stride
        keys = random_bits(derive_key(Use.CLIPS, self._seed, self._epoch), indexes)
        rotation = (random_bits(keys, np.zeros_like(turns)) >> np.uint64(2)).astype(np.int64)
        draw = (random_bits(keys, turns + 1) >> np.uint64(2)).astype(np.int64)
        low, high = turns * choices // self._per_record, (turns + 1) * choices // self._per_record
        return (lowest + (low + draw % np.maximum(high - low, 1) + rotation) % choices) * self._stride

    def sizes(self, numbers: Array) -> Array:
        """Each step's share of its record."""
        indexes = self._starts.searchsorted(numbers, "right") - 1
        frames = self.shards.locate(self.selection.at(indexes)).sizes
        return frames // np.maximum(self._lengths[indexes], 1) + _BOOKKEEPING_BYTES

    def plan_reads(self, numbers: Array, *, is_window: bool) -> StepReads:
        return StepReads(self.shards, self._tables, self._clips, numbers, self._places(numbers), is_window)

    def describe(self, number: int) -> str:
        records, steps, _ = self._places(np.array([number]))
        return self.shards.describe(int(records[0])) + ("" if self._per_record else f", step {steps[0]}")

    def fingerprint(self) -> str:
        return self.fingerprint_with(self._stride, self._per_record)

    def marks(self) -> dict[str, list[str]]:
        steps = hashlib.sha256(self._starts.data).hexdigest()[:16]
        return super().marks() | {"numbers of steps": [steps]}
