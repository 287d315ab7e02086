"""A number for each record: how many values it has of a feature, or a size of its image."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array, slices_of
from .._util.spans import Spans
from ..errors import CorruptRecordError, ImageError, RecordError
from ..features import specs
from ..features.columns import Column, Columns, Corners, Dense, Jagged, Zipped
from ..features.decoders import Context
from ..features.schema import Schema, SpecSchema
from ..features.specs.audio import AudioLengths
from ..images.decoding import stated_sizes
from ..records.feature_tables import FeatureTables
from ..records.from_starts import first_record
from ..records.payloads import Payloads
from ..records.reads import read_intact
from ..records.selection import Selection
from ..records.shard_set import ShardSet
from ..records.shard_tables import UNREADABLE, TableRecipe
from .common import raise_unless_skipped

_CHUNK = 1 << 20


def decode_intact(schema: Schema, payloads: Payloads, shards: ShardSet, seeds: Array) -> Columns:
    """For records that are read outside an epoch. Raises for a value that cannot be decoded."""
    context = Context(payloads.numbers, np.ones(len(seeds), bool), seeds, payloads)
    columns = schema.decode(context, shards.describe)
    for row, (kind, problem) in context.damage.items():
        raise kind(f"{shards.describe(int(payloads.numbers[row]))}: {problem}")
    return columns


def decode_column(schema: SpecSchema, payloads: Payloads, shards: ShardSet) -> Column:
    """Of a schema with one feature."""
    [column] = decode_intact(schema, payloads, shards, np.zeros(len(payloads.numbers), np.uint64)).by_path.values()
    return column


def lengths_of(column: Column) -> Array:
    """Along the first axis. A single value counts as one."""
    if isinstance(column, Jagged):
        return np.diff(column.offsets)
    if isinstance(column, Dense):
        return np.full(len(column.array), (*column.array.shape, 1)[1])
    if isinstance(column, Zipped):
        return np.full(len(lengths_of(column.views[0])), len(column.views))
    items = (item.values if isinstance(item, Corners) else item for item in column.items)
    return np.array([len(item) if isinstance(item, list) or np.ndim(item) else 1 for item in items], np.int64)


def _counted_as(spec: Any, name: str) -> Any:
    """A spec that gives the same lengths with less work, and says all that they depend on."""
    if isinstance(spec, specs.Audio) and not spec.sequence:
        spec = AudioLengths(**vars(spec))
    if isinstance(spec, specs.WordSpec | specs.Bytes | specs.Image):
        given: Any = spec.default
        default = given if given is specs.NO_DEFAULT else np.zeros(np.shape(given), int).tolist()
        stored: Any = {"key": spec.key, "shape": spec.shape, "sequence": spec.sequence}
        spec = specs.Hashed(1, default=default, ragged="offsets", **stored)
    if isinstance(spec, specs.ArraySpec) and not spec.is_keyed:
        spec = dataclasses.replace(spec, pad_value=0, max_length=None, ragged="pad")
    has_key = isinstance(spec, specs.StoredSpec | specs.Annotation)
    return dataclasses.replace(spec, key=spec.key or name) if has_key else spec


class Measure(NamedTuple):
    subject: list[Any]  # names its table
    of: Callable[[Payloads], Array]


def _counts(measure: Measure, payloads: Payloads, errors: type[Exception]) -> Array:
    try:
        return measure.of(payloads)
    except errors:  # it matters only if the record is selected
        if len(payloads.numbers) <= 1:
            return np.full(len(payloads.numbers), UNREADABLE)
    middle = len(payloads.numbers) // 2
    halves = payloads.take(slice(middle)), payloads.take(slice(middle, None))
    return np.concatenate([_counts(measure, half, errors) for half in halves])


def _scan(
    measures: Sequence[Measure], errors: type[Exception], payloads: Payloads, _: Array, wanted: Sequence[int]
) -> list[dict[str, Array]]:
    numbers = payloads.numbers
    is_intact = ~np.isin(numbers, list(payloads.damage))
    counts = np.full((len(wanted), len(numbers)), UNREADABLE, np.uint32)
    for own, table in zip(counts, wanted if is_intact.any() else (), strict=False):
        own[is_intact] = _counts(measures[table], payloads.take(is_intact), errors)
    return [{"counts": own} for own in counts]


class LengthTables:
    def __init__(
        self, shards: ShardSet, measures: Sequence[Measure], selection: Selection, has_user_code: bool = False
    ) -> None:
        self._shards, self._measures = shards, measures
        first = first_record(shards, selection)
        with contextlib.suppress(CorruptRecordError):  # so that a wrong spec fails before the scan
            for measure in measures if len(first.numbers) and not first.damage else ():
                measure.of(first)
        scan = functools.partial(_scan, measures, Exception if has_user_code else RecordError)
        recipe = TableRecipe([measure.subject for measure in measures], scan, "Measuring records (once)", has_user_code)
        self._tables = FeatureTables(shards, selection, recipe)

    def counts(self, table: int, numbers: Array | slice) -> Array:
        return self._tables.of_records(table, "counts", numbers).astype(np.int64)

    def checked_counts(self, table: int, selection: Selection, skips_damage: bool, if_damaged: int = 0) -> Array:
        result = np.empty(len(selection), np.int64)
        for chunk in slices_of(len(selection), _CHUNK):
            numbers = selection.as_array(chunk)
            counts = self.counts(table, numbers)
            raise_unless_skipped(self._shards, numbers[counts == UNREADABLE], self.check_record, skips_damage)
            result[chunk] = np.where(counts == UNREADABLE, if_damaged, counts)
        return result

    def check_record(self, number: int) -> None:
        """Raises what is wrong with it."""
        payloads = read_intact(self._shards, number)
        for measure in self._measures:
            measure.of(payloads)


def _lengths(schema: SpecSchema, shards: ShardSet, payloads: Payloads) -> Array:
    return lengths_of(decode_column(schema, payloads, shards))


def length_measure(shards: ShardSet, name: str, spec: Any, all_specs: Mapping[Any, Any] | None = None) -> Measure:
    counted = _counted_as(spec, name)
    schema = SpecSchema({(name,): counted}, {}, all_specs)
    return Measure(["lengths", repr(counted)], functools.partial(_lengths, schema, shards))


def _image_sizes(schema: SpecSchema, shards: ShardSet, axis: int, payloads: Payloads) -> Array:
    column = decode_column(schema, payloads, shards)
    files = [b"".join(column.row(row)[:1]) for row in range(len(payloads.numbers))]
    sizes, failures = stated_sizes(Spans.of(files))
    for row, error in failures.items():
        raise ImageError(f"{shards.describe(int(payloads.numbers[row]))}: its image {error}")
    return sizes[:, axis]


def image_measures(shards: ShardSet, key: str, is_sequence: bool) -> list[Measure]:
    """Height and width. Of several frames, the first counts."""
    spec = specs.Bytes(() if is_sequence else (None,), key=key, sequence=is_sequence)
    schema = SpecSchema({(key,): spec}, {})
    sizes = functools.partial(_image_sizes, schema, shards)
    return [Measure([side, repr(spec)], functools.partial(sizes, at)) for at, side in enumerate(("heights", "widths"))]
