"""What both datasets offer: `num_records`, `column`, `select` and `collate`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.threads import ordered_map, usable_cores
from ..features.columns import Dense
from ..inspection.survey import first_kind
from ..payloads.dtypes import bfloat16_to_float32, name_of
from ..records.patterns import Paths
from ..records.reads import in_parts
from ..records.selection import Selection
from ..records.shard_set import ShardSet
from ..storage.files import public_url
from .collation import collate_samples
from .handover import ready_to_send
from .reader import Reader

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


class DatasetBase:
    class_names: Mapping[str, list[str]] = {}  # by feature; from_tfds fills it

    def _open(
        self,
        source: Paths | ShardSet,
        features: Any,
        transform: Any,
        *,
        format: str,
        compression: str | None,
        verify: bool,
        index_dir: str | os.PathLike[str] | None,
        storage_options: Mapping[str, Any] | None,
        allow_damage: bool = False,
    ) -> None:
        if not isinstance(source, ShardSet):
            source = ShardSet.open(
                source,
                format=format,
                compression=compression,
                index_dir=index_dir,
                storage_options=storage_options,
                verify=verify,
                allow_damage=allow_damage,
                hide_bookkeeping=not callable(features),
            )
        self._reader = Reader(source, features, transform)
        self._selection = Selection(range(source.num_records))

    @property
    def num_records(self) -> int:
        """The records on all ranks together."""
        return len(self._selection)

    @property
    def shards(self) -> list[Shard]:
        """The source's files in order. `select` does not change them."""
        shards = self._reader.shards
        edges = offsets_of(shards.counts).tolist()
        return [Shard(public_url(file.path), range(edges[at], edges[at + 1])) for at, file in enumerate(shards.files)]

    def collate(self, samples: Sequence[Any]) -> Any:
        """A `collate_fn`. It pads variable lengths, and leaves as a list whatever cannot be stacked."""
        return ready_to_send(collate_samples(samples, self._reader.rules))

    def select(self: Self, records: Any) -> Self:
        """A view of some records, given as numbers within this dataset, a slice, or a mask of booleans."""
        view = shallow_copy(self)
        view._selection = self._selection.select(records)
        return view

    def column(self, name: str) -> Array:
        """One feature of every record, untransformed, as a NumPy array. It decodes nothing else.

        Text, bytes and values of differing shapes give an array of objects.
        """
        shards = self._reader.shards
        spec = {"/".join(path): spec for path, spec in self._reader.specs.items()}.get(name)
        reader = Reader(shards, {name: spec or first_kind(shards, self._selection.numbers, name)}, None)

        def read(numbers: Array) -> Array:
            decoded = reader.decode(numbers, np.ones(len(numbers), bool), lambda numbers: numbers.astype(np.uint64))
            if decoded.damage:
                raise decoded.damage[min(decoded.damage)]
            column = decoded.batch.columns[name,]
            if isinstance(column, Dense):
                return bfloat16_to_float32(column.array) if name_of(column.array) == "bfloat16" else column.array
            return np.fromiter(map(column.row, range(len(numbers))), object, len(numbers))

        # In stored order, so that compressed shards are inflated once whatever the selection's order.
        ordered, places = self._selection.sorted_with_places()
        parts = list(ordered_map(read, in_parts(shards, ordered.numbers), usable_cores())) or [
            read(np.zeros(0, np.int64))
        ]
        if len({(part.shape[1:], part.dtype) for part in parts}) > 1:
            parts = [np.fromiter(part, object, len(part)) for part in parts]
        values = np.concatenate(parts) if spec else _simplest(np.concatenate(parts))
        return values if places is None else values[places]


def _simplest(rows: Array) -> Array:
    """Single values as a flat array, and lists of one length as a matrix."""
    if rows.dtype != object or len(lengths := set(map(len, rows))) != 1:
        return rows
    if isinstance(rows[0], list):
        return np.fromiter((row[0] for row in rows), object, len(rows)) if lengths == {1} else rows
    return np.concatenate(list(rows)) if lengths == {1} else np.stack(list(rows))
