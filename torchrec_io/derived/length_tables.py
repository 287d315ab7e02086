"""How many values each record has of some features."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import CorruptRecordError, FeatureError, LimitError
from ..features import specs
from ..features.columns import Column, Corners, Dense, Jagged, Objects
from ..features.decoders import Context
from ..features.schema import SpecSchema
from ..records.feature_tables import UNREADABLE, FeatureTables
from ..records.payloads import Payloads
from ..records.reads import read_payloads
from ..records.shard_set import ShardSet


def decode_column(schema: SpecSchema, payloads: Payloads, shards: ShardSet) -> Column:
    """Of a schema with one feature."""
    count = len(payloads.numbers)
    context = Context(payloads.numbers, np.ones(count, bool), np.zeros(count, np.uint64), payloads)
    [column] = schema.decode(context, shards.describe).by_path.values()
    return column


def lengths_of(column: Column) -> Array:
    """Along the first axis. A single value counts as one."""
    if isinstance(column, Jagged):
        return np.diff(column.offsets)
    if isinstance(column, Dense):
        return np.full(len(column.array), (*column.array.shape, 1)[1])
    assert isinstance(column, Objects)
    items = (item.values if isinstance(item, Corners) else item for item in column.items)
    return np.array([len(item) if isinstance(item, list) or np.ndim(item) else 1 for item in items], np.int64)


def _counted_as(spec: Any, name: str) -> Any:
    """A spec that gives the same lengths with less work, and says all that they depend on."""
    if isinstance(spec, specs.WordSpec | specs.Bytes | specs.Image):
        given: Any = spec.default
        default = given if given is specs.NO_DEFAULT else np.zeros(np.shape(given), int).tolist()
        spec = specs.Hashed(1, key=spec.key, shape=spec.shape, default=default, sequence=spec.sequence)
    if isinstance(spec, specs.ArraySpec):
        spec = dataclasses.replace(spec, pad_value=0, max_length=None, ragged="pad")
    has_key = isinstance(spec, specs.StoredSpec | specs.Annotation)
    return dataclasses.replace(spec, key=spec.key or name) if has_key else spec


def _counts(schema: SpecSchema, payloads: Payloads, shards: ShardSet) -> Array:
    try:
        return lengths_of(decode_column(schema, payloads, shards))
    except (FeatureError, LimitError):  # it matters only if the record is selected
        if len(payloads.numbers) == 1:
            return np.array([UNREADABLE])
    middle = len(payloads.numbers) // 2
    halves = payloads.take(slice(middle)), payloads.take(slice(middle, None))
    return np.concatenate([_counts(schema, half, shards) for half in halves])


def _scan(
    shards: ShardSet, schemas: Sequence[SpecSchema], numbers: Array, wanted: Sequence[int]
) -> list[dict[str, Array]]:
    payloads = read_payloads(shards, numbers)
    is_intact = ~np.isin(numbers, list(payloads.damage))
    counts = np.full((len(wanted), len(numbers)), UNREADABLE, np.uint32)
    for own, table in zip(counts, wanted, strict=True):
        own[is_intact] = _counts(schemas[table], payloads.take(is_intact), shards)
    return [{"counts": own} for own in counts]


class LengthTables:
    def __init__(
        self,
        shards: ShardSet,
        spec_by_name: Mapping[str, Any],
        first: Array,
        all_specs: Mapping[Any, Any] | None = None,
    ) -> None:
        """`first` has a record that is tried before the scan, so that a wrong spec fails at once."""
        counted = {name: _counted_as(spec, name) for name, spec in spec_by_name.items()}
        self._shards = shards
        self._schemas = [SpecSchema({(name,): spec}, {}, all_specs) for name, spec in counted.items()]
        with contextlib.suppress(CorruptRecordError):
            for number in first.tolist():
                self.check_record(number)
        subjects = [["lengths", repr(spec)] for spec in counted.values()]
        scan = functools.partial(_scan, shards, self._schemas)
        self._tables = FeatureTables(shards, subjects, scan, "Counting values (once)")

    def counts(self, table: int, numbers: Array | slice) -> Array:
        return self._tables.read(table, "counts", numbers).astype(np.int64)

    def check_record(self, number: int) -> None:
        """Raises what is wrong with it."""
        payloads = read_payloads(self._shards, np.array([number]))
        if payloads.damage:
            raise CorruptRecordError(payloads.damage[number])
        for schema in self._schemas:
            decode_column(schema, payloads, self._shards)
