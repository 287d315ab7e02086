"""`column` and `lengths`: something about every record of a dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import FeatureError
from ..features.columns import FeaturePath
from ..features.schema import SpecSchema
from ..inspection.survey import first_kind
from ..inspection.whole_columns import read_whole_columns, simplest
from ..pipeline.derived.common import DerivedRecords, raise_unless_skipped
from ..pipeline.derived.length_tables import LengthTables
from ..pipeline.derived.step_tables import StepTables
from ..pipeline.source import Source
from ..records.feature_tables import UNREADABLE
from ..records.shard_set import ShardSet
from ..tfds.description import Leaf
from ..tfds.leaf_decoders import LeafDecoder
from .step_features import features_by_name, in_steps, surely_has_steps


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
