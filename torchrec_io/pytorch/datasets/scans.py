"""`column`, `lengths` and `to_arrow`: something about every record of a dataset."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ...derived.common import DerivedRecords, raise_unless_skipped
from ...derived.length_tables import LengthTables, image_measures, length_measure
from ...derived.step_tables import StepTables
from ...errors import FeatureError, printable
from ...export.whole_columns import read_whole_columns, simplest
from ...features.columns import FeaturePath
from ...features.schema import OpenSchema, Schema, SpecSchema
from ...features.specs import Bytes, Decoded, Image, decoder_for
from ...inspection.survey import first_kind
from ...payloads.stored import Key
from ...pipeline.source import ErrorPolicy, Source
from ...records.protocol import Records
from ...records.shard_set import ShardSet
from ...records.shard_tables import UNREADABLE
from ...tfds.description import Leaf
from ...tfds.leaf_decoders import LeafDecoder, StepsDecoder
from ..transforms.user_code import user_code_for
from .step_features import features_by_name, in_steps, surely_has_steps


def _as_pixels(spec: Any) -> Any:
    return dataclasses.replace(spec, output="tensor") if isinstance(spec, Image) else spec


class Scans:
    def __init__(
        self, shards: ShardSet, source: Source, specs: Mapping[FeaturePath, Any], described: Mapping[str, Leaf]
    ) -> None:
        self._shards, self._source, self._specs = shards, source, specs
        self._known = features_by_name(specs, described) | {"/".join(path): spec for path, spec in specs.items()}

    def _reader_of(self, name: str) -> Any:
        """A name that is not known is read as it is stored."""
        if (feature := self._known.get(name)) is None:
            self._source.index()
            feature = first_kind(self._shards, self._source.selection.numbers, name)
        return LeafDecoder(feature) if isinstance(feature, Leaf) else feature

    def _source_of(self, wanted: Mapping[FeaturePath, Any]) -> Source:
        """It decodes just these features."""
        records = self._source.records
        if not isinstance(records, DerivedRecords):
            return self._bare(records, SpecSchema(wanted, {}, self._specs))
        records = records.only(wanted)
        return self._bare(records, records.schema(wanted, {}))

    def _bare(self, records: Records, schema: Schema) -> Source:
        user_code = user_code_for([], records, schema, seeded=False)
        options = self._source.options._replace(shuffle=False)  # or sounds would be cropped at random
        return Source(records, self._source.selection, schema, user_code, options, self._source.errors)

    def _refuse_unknown(self, unknown: Sequence[str]) -> None:
        """Steps and rows have no stored features to fall back on."""
        if unknown and isinstance(records := self._source.records, DerivedRecords):
            known = list(map("/".join, self._specs))
            raise FeatureError(f"These {records.noun}s have no feature {unknown[0]!r}. They have {known}.")

    def columns(self, names: Sequence[str]) -> dict[str, Array]:
        paths = {"/".join(path): path for path in self._specs}
        self._refuse_unknown([name for name in names if name not in paths])
        source = self._source_of({paths.get(name, (name,)): self._reader_of(name) for name in names})
        source.index()
        columns = read_whole_columns(dataclasses.replace(source, errors=ErrorPolicy()))
        return {name: values if name in self._known else simplest(values) for name, values in columns.items()}

    def _features_under(self, name: str) -> dict[FeaturePath, Any]:
        """The feature of that name, or all of a group. Episodes give a feature for each part of a step."""
        found: dict[FeaturePath, Any] = {}
        for path, spec in self._specs.items():
            is_episode = isinstance(spec, StepsDecoder)
            parts = {leaf.path: LeafDecoder(leaf) for leaf in spec.leaves} if is_episode else {path: spec}
            inside = {at: part for at, part in parts.items() if f"{'/'.join(at)}/".startswith(f"{name}/")}
            if inside and is_episode and not spec.is_whole:
                raise ValueError("to_arrow() gives whole episodes. Leave steps= and window= out, or use steps().")
            found |= inside
        if name in self._known and (not found or name in map("/".join, found)):
            return {at: part for at, part in found.items() if "/".join(at) == name} or {(name,): self._reader_of(name)}
        return found

    def arrow_reader(self, names: Sequence[str] | None) -> Any:
        """With no `names`, all features as they are stored."""
        from ...export.arrow_reader import reader_of_nothing, record_batch_reader, survey_stored

        self._source.index()
        by_name = {name: self._features_under(name) for name in names or ()}
        unknown = [name for name, found in by_name.items() if not found]
        self._refuse_unknown(unknown)
        stored = survey_stored(self._bare(self._source.records, OpenSchema())) if unknown or names is None else {}
        if names is None:
            unknown = list(stored)
        for name in unknown:
            if name not in stored:
                raise FeatureError(f"No record has a feature {name!r}. They have {printable(list(stored))}.")
            by_name[name] = {(name,): stored[name].spec(name)}
        wanted = {path: _as_pixels(spec) for found in by_name.values() for path, spec in found.items()}
        if not (wanted or len(self._source.selection)):
            return reader_of_nothing()
        if not wanted:
            raise FeatureError("No record has a feature, so the columns are not known. Give the dataset features=.")
        source = self._source_of(wanted)
        if paths := source.schema.users_paths:
            raise TypeError(f"to_arrow() runs no decoder of yours. Read {'/'.join(paths[0])!r} with Bytes().")
        single = {name for name in unknown if stored[name].is_single}
        return record_batch_reader(source, wanted, self._specs, single)

    def arrow_reader_of_payloads(self) -> Any:
        from ...export.arrow_reader import record_batch_reader

        self._source.index()
        return record_batch_reader(self._bare(self._source.records, Schema()), {(): Bytes()}, {}, ())

    def _refuse_derived(self, function: str) -> None:
        if isinstance(records := self._source.records, DerivedRecords):
            raise TypeError(
                f"{function}() looks within records, and these are {records.noun}s. Ask the dataset they come from."
            )

    def lengths(self, name: str) -> Array:
        self._refuse_derived("lengths")
        shards, selection, skips, known = self._shards, self._source.selection, self._source.errors.skips, self._known
        inside = (key for key, leaf in known.items() if isinstance(leaf, Leaf) and "/".join(leaf.steps or ()) == name)
        name = next(inside, name)
        if isinstance(known.get(name), Decoded) and not known[name].sequence:
            raise TypeError(f"lengths() runs no decoder of yours. Measure the values of column({name!r}) instead.")
        if not (name in known and surely_has_steps(name, known[name])):
            measure = length_measure(shards, name, self._reader_of(name), self._specs)
            return LengthTables(shards, [measure], selection).checked_counts(0, selection, skips)
        cut = in_steps(name, known[name]).cuts[0][0]
        step_tables, numbers = StepTables(shards, [cut], selection), selection.as_array()
        counts = step_tables.counts(cut, numbers)
        raise_unless_skipped(shards, numbers[counts == UNREADABLE], step_tables.cut_record, skips)
        return np.where(counts == UNREADABLE, 0, counts)

    def image_sizes(self, name: str) -> Array:
        self._refuse_derived("image_sizes")
        selection, skips = self._source.selection, self._source.errors.skips
        fields = decoder_for(self._reader_of(name), name, self._known).fields if name in self._known else ()
        key = fields[0].key if fields else Key(name)
        tables = LengthTables(self._shards, image_measures(self._shards, *key), selection)
        return np.stack([tables.checked_counts(side, selection, skips, 1) for side in (0, 1)], axis=1)
