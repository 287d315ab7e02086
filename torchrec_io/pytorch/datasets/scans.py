"""`column`, `lengths` and `to_arrow`: something about every record of a dataset."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ...derived.common import DerivedRecords, raise_unless_skipped
from ...derived.length_tables import LengthTables
from ...derived.step_tables import StepTables
from ...errors import FeatureError, printable
from ...export.whole_columns import read_whole_columns, simplest
from ...features.columns import FeaturePath
from ...features.schema import Schema, SpecSchema
from ...features.specs import Bytes, Image
from ...inspection.survey import first_kind
from ...pipeline.source import Source
from ...records.feature_tables import UNREADABLE
from ...records.shard_set import ShardSet
from ...tfds.description import Leaf
from ...tfds.leaf_decoders import LeafDecoder, StepsDecoder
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
        feature = self._known.get(name) or first_kind(self._shards, self._source.selection.numbers, name)
        return LeafDecoder(feature) if isinstance(feature, Leaf) else feature

    def columns(self, names: Sequence[str]) -> dict[str, Array]:
        records, selection = self._source.records, self._source.selection
        if isinstance(records, DerivedRecords):
            paths = {"/".join(path): path for path in self._specs}
            if unknown := [name for name in names if name not in paths]:
                raise FeatureError(f"These {records.noun}s have no feature {unknown[0]!r}. They have {list(paths)}.")
            records = records.only([paths[name] for name in names])
            schema = records.schema({paths[name]: self._specs[paths[name]] for name in names}, {})
            return read_whole_columns(Source(records, selection, schema, None, self._source.options))
        wanted: dict[FeaturePath, Any] = {(name,): self._reader_of(name) for name in names}
        columns = read_whole_columns(Source(records, selection, SpecSchema(wanted, {}, self._specs)))
        return {name: values if name in self._known else simplest(values) for name, values in columns.items()}

    def _bare(self, **changes: Any) -> Source:
        return dataclasses.replace(self._source, transform=None, as_tuple=(), **changes)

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

        records = self._source.records
        by_name = {name: self._features_under(name) for name in names or ()}
        unknown = [name for name, found in by_name.items() if not found]
        if unknown and isinstance(records, DerivedRecords):
            known = list(map("/".join, self._specs))
            raise FeatureError(f"These {records.noun}s have no feature {unknown[0]!r}. They have {known}.")
        stored = survey_stored(self._bare()) if unknown or names is None else {}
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
        if isinstance(records, DerivedRecords):
            records = records.only(wanted)
            schema = records.schema(wanted, {})
        else:
            schema = SpecSchema(wanted, {}, self._specs)
        single = {name for name in unknown if stored[name].is_single}
        return record_batch_reader(self._bare(records=records, schema=schema), wanted, self._specs, single)

    def arrow_reader_of_payloads(self) -> Any:
        from ...export.arrow_reader import record_batch_reader

        return record_batch_reader(self._bare(schema=Schema()), {(): Bytes()}, {}, ())

    def lengths(self, name: str) -> Array:
        shards, source, known = self._shards, self._source, self._known
        if isinstance(source.records, DerivedRecords):
            noun = source.records.noun
            raise TypeError(
                f"lengths() counts within records, and these are {noun}s. Ask the dataset that they come from."
            )
        numbers = source.selection.at(np.arange(len(source.selection)))
        inside = (key for key, leaf in known.items() if isinstance(leaf, Leaf) and "/".join(leaf.steps or ()) == name)
        name = next(inside, name)
        if name in known and surely_has_steps(name, known[name]):
            cut = in_steps(name, known[name]).cuts[0][0]
            step_tables = StepTables(shards, [cut], numbers[:1])
            counts = step_tables.counts(cut, numbers)
            raise_unless_skipped(shards, numbers[counts == UNREADABLE], step_tables.cut_record, source.errors.skips)
        else:
            tables = LengthTables(shards, {name: self._reader_of(name)}, numbers[:1], self._specs)
            counts = tables.counts(0, numbers)
            raise_unless_skipped(shards, numbers[counts == UNREADABLE], tables.check_record, source.errors.skips)
        return np.where(counts == UNREADABLE, 0, counts)
