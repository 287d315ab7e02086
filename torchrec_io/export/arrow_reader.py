"""A dataset's samples as a stream of Arrow batches. Importing this needs pyarrow."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._util.arrays import Array
from .._util.threads import ordered_map, usable_cores
from ..derived.clips import pad_path_of
from ..derived.step_schema import IsPad
from ..errors import CorruptRecordError, FeatureError, printable
from ..features import specs
from ..features.columns import Columns, FeaturePath, Jagged, Objects
from ..pipeline.run import read_records
from ..pipeline.source import ErrorPolicy, Source
from .arrow_arrays import NoArrowTypeError, as_arrow, nested, single_values, type_of_spec, type_of_value

log = logging.getLogger("torchrec_io")
_BATCH_BYTES = 2 << 20  # as stored
_MOST_ROWS = 1 << 16
_MOST_ROWS_THAT_INFLATE = 64
_MOST_THREADS = 4


def _decoded(source: Source, report: Callable[..., None] = log.warning) -> Iterator[tuple[Array, Columns]]:
    """In the dataset's order. Damage that may be skipped is left out, since a table has no slot to fill."""
    strict, damaged = dataclasses.replace(source, errors=ErrorPolicy()), 0

    def read(numbers: Array) -> list[tuple[Array, Columns | CorruptRecordError]]:
        try:
            return [(numbers, read_records(strict, numbers, numbers.astype(np.uint64)))]
        except CorruptRecordError as error:
            if not source.errors.skips:
                raise
            if len(numbers) == 1:
                return [(numbers, error)]
        return read(numbers[: len(numbers) // 2]) + read(numbers[len(numbers) // 2 :])

    most_rows = _MOST_ROWS_THAT_INFLATE if source.schema.footprint.inflates else _MOST_ROWS
    groups = source.in_groups(source.selection, most_rows, _BATCH_BYTES)
    for parts in ordered_map(read, groups, 1 if source.transform else min(usable_cores(), _MOST_THREADS)):
        for numbers, result in parts:
            if isinstance(result, Columns):
                yield numbers, result
                continue
            damaged, most = damaged + 1, source.errors.max_errors
            if most is not None and damaged > most:
                raise CorruptRecordError(f"More than max_errors={most} records are damaged. The last: {result}")
            report("Left out %s", str(result).partition("\n")[0])


@dataclasses.dataclass
class StoredFeature:
    """A feature with no spec, over all records."""

    dtypes: set[str] = dataclasses.field(default_factory=set)
    is_sequence: bool = False
    is_single: bool = True  # no record has more than one value
    is_plain: bool = False

    def add(self, value: Any) -> None:
        is_sequence = isinstance(value, list) and bool(value) and not isinstance(value[0], bytes)
        self.is_sequence |= is_sequence
        self.is_plain |= not is_sequence and len(value) > 0
        self.is_single &= not is_sequence and getattr(value, "size", len(value)) <= 1
        for values in value if is_sequence else [value]:
            if isinstance(values, np.ndarray):
                self.dtypes.add(values.dtype.str)
            elif values:
                self.dtypes.add("bytes")

    def spec(self, name: str) -> specs.Spec:
        if len(self.dtypes) > 1 or (self.is_sequence and self.is_plain):
            raise FeatureError(
                f"Records differ in what {name!r} holds, so it has no one Arrow type. Leave it out of names=, or "
                "select() the records of one kind."
            )
        dtype = next(iter(self.dtypes), "bytes")
        options: dict[str, Any] = {"shape": (None,), "sequence": self.is_sequence, "default": []}
        if self.is_sequence:
            options["key"] = name.removeprefix("feature_lists/")
        if dtype == "bytes":
            return specs.Bytes(**options)
        return specs.Float(dtype=np.dtype(dtype).name, **options) if "f" in dtype else specs.Int64(**options)


def survey_stored(source: Source) -> dict[str, StoredFeature]:
    """Reads every record, since a schema cannot grow. `source` gives them as they are stored."""
    found: dict[str, StoredFeature] = collections.defaultdict(StoredFeature)
    for _, columns in _decoded(source, log.debug):
        for path, column in columns.by_path.items():
            if isinstance(column, Jagged):
                longest = column.row(int(np.diff(column.offsets).argmax()))
                found[path[0]].add(longest)
                continue
            assert isinstance(column, Objects)
            records = [{path[0]: max(column.items, key=len)}] if path else column.items
            for name, value in (pair for record in records for pair in record.items()):
                found[name].add(value)
    return dict(sorted(found.items()))


@contextlib.contextmanager
def _naming(name: str, place: str = "") -> Iterator[None]:
    try:
        yield
    except NoArrowTypeError as error:
        advice = "Leave it out of names=, or read it with another spec, such as Bytes()"
        raise FeatureError(f"{place}{name!r} {printable(str(error))}. {advice}.") from None


def reader_of_nothing() -> Any:
    return pa.RecordBatchReader.from_batches(pa.schema([]), [])


def record_batch_reader(
    source: Source, wanted: Mapping[FeaturePath, Any], all_specs: Mapping[FeaturePath, Any], single: Collection[str]
) -> Any:
    """`source` decodes `wanted`. Those in `single` are read as lists, and given as a value or a null."""
    names = {path: "/".join(path) if path else "payload" for path in wanted}
    first: list[Columns] | None = None
    kinds = {}
    for path, spec in wanted.items():
        with _naming(names[path]):
            kinds[path] = type_of_spec(spec)
            if kinds[path] is None:
                if first is None:
                    first = [columns for _, columns in itertools.islice(_decoded(source, log.debug), 1)]
                values = (columns.by_path[path].row(row) for columns in first for row in range(columns.size))
                kinds[path] = type_of_value(next((value for value in values if value is not None), None))
            elif path and isinstance(all_specs.get(pad_path_of(path)), IsPad):
                kinds[path] = nested(kinds[path], (None,))
    given_kinds = {names[path]: kind.value_type if names[path] in single else kind for path, kind in kinds.items()}
    schema = pa.schema(given_kinds)

    def batches() -> Iterator[Any]:
        for numbers, columns in _decoded(source):
            arrays, place = [], f"In the batch that starts at {source.records.describe(int(numbers[0]))}: "
            for path, name in names.items():
                with _naming(name, place):
                    array = as_arrow(columns.by_path[path], columns.size, kinds[path])
                arrays.append(single_values(array) if name in single else array)
            yield pa.record_batch(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())
