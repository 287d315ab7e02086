"""What both datasets offer: `num_records`, `shards`, `column`, `select` and `collate`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.threads import ordered_map, usable_cores
from ..errors import plural
from ..features.columns import Dense, Pixels, Rules
from ..features.schema import SpecSchema
from ..inspection.survey import first_kind
from ..payloads.dtypes import bfloat16_to_float32, name_of
from ..pipeline.driver import read_records
from ..pipeline.source import Source
from ..records.patterns import Paths
from ..records.reads import in_parts
from ..records.selection import Selection
from ..records.shard_records import ShardRecords
from ..records.shard_set import ShardSet
from ..storage.files import public_url
from .collation import Collating
from .epoch_state import HasEpochStates
from .transforms import Work, specs_in

Self = TypeVar("Self", bound="DatasetBase")


class Shard(NamedTuple):
    """A file, and the numbers of its records in the source."""

    path: str
    records: range


def shallow_copy(original: Any) -> Any:
    """Unlike `copy.copy`, it does not go through the pickling hooks."""
    duplicate = object.__new__(type(original))
    duplicate.__dict__.update(original.__dict__)
    return duplicate


class DatasetBase(Collating, HasEpochStates):
    class_names: Mapping[str, list[str]] = {}  # by feature; from_tfds fills it

    def _open(
        self,
        paths: Paths | ShardSet,
        features: Any,
        transform: Any,
        *,
        seeded: bool,
        **options: Any,
    ) -> None:
        if not isinstance(paths, ShardSet):
            paths = ShardSet.open(paths, hide_bookkeeping=not callable(features), **options)
        self._shard_set = paths
        records = ShardRecords(paths)
        self._work = Work(records, features, transform, seeded=seeded)
        schema, user_code, _ = self._work.division()
        self._source = Source(records, Selection(range(len(records))), schema, user_code)

    def __repr__(self) -> str:
        size = f"{plural(self.num_records, 'record')} in {plural(len(self._shard_set.files), 'shard')}"
        return "\n  ".join([f"{type(self).__name__} of {size}", *self._work.account()])

    def _rules(self) -> Rules:
        return self._source.schema.rules

    @property
    def num_records(self) -> int:
        """The records on all ranks together."""
        return len(self._source.selection)

    @property
    def shards(self) -> list[Shard]:
        """The source's files in order. `select` does not change them."""
        files, edges = self._shard_set.files, offsets_of(self._shard_set.counts).tolist()
        return [Shard(public_url(file.path), range(edges[at], edges[at + 1])) for at, file in enumerate(files)]

    def select(self: Self, records: Any) -> Self:
        """A view of some records, given as numbers within this dataset, a slice, or a mask of booleans."""
        view = shallow_copy(self)
        view._source = dataclasses.replace(self._source, selection=self._source.selection.select(records))
        return view

    def column(self, name: str) -> Array:
        """One feature of every record, untransformed, as a NumPy array. It decodes nothing else.

        Text, bytes and values of differing shapes give an array of objects.
        """
        selection = self._source.selection
        spec = {"/".join(path): spec for path, spec in specs_in(self._work.features).items()}.get(name)
        schema = SpecSchema({(name,): spec or first_kind(self._shard_set, selection.numbers, name)}, {})
        source = Source(self._source.records, selection, schema)

        def read(numbers: Array) -> Array:
            column = read_records(source, numbers, numbers.astype(np.uint64)).by_path[name,]
            if not isinstance(column, Dense):
                rows = (_unmarked(column.row(row)) for row in range(len(numbers)))
                return np.fromiter(rows, object, len(numbers))
            return bfloat16_to_float32(column.array) if name_of(column.array) == "bfloat16" else _unmarked(column.array)

        # In stored order, so that compressed shards are inflated once whatever the selection's order.
        ordered, places = selection.sorted_with_places()
        groups = in_parts(self._shard_set, ordered.numbers) if len(selection) else [np.zeros(0, np.int64)]
        parts = list(ordered_map(read, groups, usable_cores()))
        if len({(part.shape[1:], part.dtype) for part in parts}) > 1:
            parts = [np.fromiter(part, object, len(part)) for part in parts]
        values = np.concatenate(parts) if spec else _simplest(np.concatenate(parts))
        return values if places is None else values[places]


def _unmarked(value: Any) -> Any:
    if type(value) is list:
        return list(map(_unmarked, value))
    return np.asarray(value) if isinstance(value, Pixels) else value


def _simplest(rows: Array) -> Array:
    """Single values as a flat array, and lists of one length as a matrix."""
    if rows.dtype != object or len(lengths := set(map(len, rows))) != 1:
        return rows
    if isinstance(rows[0], list):
        return np.fromiter((row[0] for row in rows), object, len(rows)) if lengths == {1} else rows
    return np.concatenate(list(rows)) if lengths == {1} else np.stack(list(rows))
