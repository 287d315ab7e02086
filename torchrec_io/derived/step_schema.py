"""Decodes the frames of steps, and stacks each clip's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..features.columns import Column, Columns, Dense, FeaturePath, Objects, Rule, Rules, Zipped
from ..features.decoders import Context
from ..features.footprint import Footprint
from ..features.schema import Schema, SpecSchema
from ..features.specs import Spec, ValueType
from ..images.recipe import ImagePlan
from ..records.payloads import Composites
from ..records.shard_set import ShardSet
from .clips import Clip
from .made_steps import Computed, Made


@dataclass(frozen=True, repr=False)
class IsPad(Spec):
    """Stands for the marks of a clip's repeated end steps."""

    is_stacked: bool

    def value_type(self) -> ValueType:
        return ValueType("bool", (None,) * self.is_stacked)


def _stacked(column: Column, samples: int, frames: int, may_vary: bool) -> Column:
    """Values that `may_vary` in length stay a list, so that their type does not change from step to step."""
    if isinstance(column, Zipped):
        return Zipped(tuple(_stacked(view, samples, frames, may_vary) for view in column.views))
    if isinstance(column, Dense):
        return Dense(column.array.reshape(samples, frames, *column.array.shape[1:]))
    clips: list[Any] = []
    for sample in range(samples):
        values = [column.row(sample * frames + frame) for frame in range(frames)]
        is_even = all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values)
        clips.append(np.stack(values).view(type(values[0])) if is_even and not may_vary else values)
    return Objects(clips)


class StepSchema(Schema):
    def __init__(
        self,
        clips: Sequence[Clip],
        specs: Mapping[FeaturePath, Any],
        fused: Mapping[FeaturePath, ImagePlan],
        shards: ShardSet,
        is_drawn: bool,
        whole_bytes: Mapping[FeaturePath, int],
    ) -> None:
        """`whole_bytes` has what a feature stores once for a record, and each step gets a copy of."""
        self._clips, self._paths, self._shards = clips, list(specs), shards
        decoded = {path: spec for path, spec in specs.items() if not isinstance(spec, IsPad | Made)}
        self._schemas = {path: SpecSchema({path: spec}, fused) for path, spec in decoded.items()}
        self._made = {path: spec for path, spec in specs.items() if isinstance(spec, Made)}
        if any(isinstance(spec, Computed) for spec in self._made.values()):
            self.finish = self._compute
        frames = {clip.path: len(clip.offsets) for clip in clips if clip.is_stacked}
        rules = {path: Rule() if path in frames else own.rules.at(path) for path, own in self._schemas.items()}
        self.rules = Rules(dict.fromkeys(specs, Rule()) | rules)
        forms = {path: own.forms[path] for path, own in self._schemas.items()}
        self.forms = forms | {path: f"{frames[path]} of {forms[path]}" for path in frames if forms.get(path)}
        each = [(own.footprint, frames.get(path, 1)) for path, own in self._schemas.items()]
        scaled = (one._replace(fixed_bytes=one.fixed_bytes * count, growth=one.growth * count) for one, count in each)
        # A stored step is held once for each frame.
        repeats = Footprint(growth=max(frames.values(), default=1) - 1)
        wholes = [(own.footprint, whole_bytes.get(path, 0)) for path, own in self._schemas.items()]
        copies = (Footprint(one.bytes_for(2 * size) - one.fixed_bytes) for one, size in wholes)
        made = (Footprint(spec.example.nbytes * frames.get(path, 1)) for path, spec in self._made.items())
        self.footprint = Footprint.of_all([*scaled, repeats, *copies, *made])
        self.users_paths = [path for path, own in self._schemas.items() if own.users_paths]
        self.is_native = all(own.is_native for own in self._schemas.values())
        self.is_random = is_drawn or any(own.is_random for own in self._schemas.values())

    def decode(self, context: Context, describe: Callable[[int], str]) -> Columns:
        steps = context.payloads
        assert isinstance(steps, Composites)
        firsts, start = steps.edges[:-1, None], 1
        columns: dict[FeaturePath, Column] = {}
        for clip in self._clips:
            parts = firsts + np.arange(start, start + len(clip.offsets))
            start += len(clip.offsets)
            numbers, lengths = np.moveaxis(steps.facts[parts], -1, 0)
            if clip.marks_ends:
                is_pad = (numbers < 0) | (numbers >= lengths) | clip.is_absent
                columns[clip.pad_path] = Dense(is_pad if clip.is_stacked else is_pad[:, 0])
            if made := self._made.get(clip.path):
                places = Dense(np.stack([steps.parts.numbers[parts], numbers, lengths], axis=-1))
                columns[clip.path] = places if isinstance(made, Computed) else self._make(clip, places)
            if schema := self._schemas.get(clip.path):
                column = self._decode_frames(clip.path, parts, context)
                may_vary = schema.rules.at(clip.path).variable_axis is not None
                if clip.is_stacked:
                    column = _stacked(column, len(parts), len(clip.offsets), may_vary)
                columns[clip.path] = column
        for path in self._paths:
            if path not in columns:  # it is not stored
                columns[path] = self._decode_frames(path, firsts, context)
        return Columns({path: columns[path] for path in self._paths}, len(firsts))

    def _make(self, clip: Clip, places: Any) -> Column:
        """`places` has each frame's record, its step, and the steps of that record."""
        column = self._made[clip.path].frames(*places.array.reshape(-1, 3).T)
        return _stacked(column, len(places.array), len(clip.offsets), False) if clip.is_stacked else column

    def _compute(self, columns: Columns) -> Columns:
        clips = (clip for clip in self._clips if isinstance(self._made.get(clip.path), Computed))
        computed = {clip.path: self._make(clip, columns.by_path[clip.path]) for clip in clips}
        return Columns(columns.by_path | computed, columns.size)

    def _decode_frames(self, path: FeaturePath, parts: Array, context: Context) -> Column:
        assert isinstance(context.payloads, Composites)
        payloads, frames = context.payloads.parts.take(parts.ravel()), parts.shape[1]
        # With one seed, a clip's frames share their draws.
        valid, seeds = context.valid.repeat(frames), context.seeds.repeat(frames)
        own = Context(payloads.numbers, valid, seeds, payloads, {}, context.threads, context.is_shuffled)
        column = self._schemas[path].decode(own, self._shards.describe).by_path[path]
        for frame, problem in own.damage.items():
            context.damage.setdefault(frame // frames, problem)
        return column
