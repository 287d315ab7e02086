"""Some features of all of a dataset's records, as NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._util.arrays import Array
from .._util.threads import ordered_map, usable_cores
from .._util.trees import map_leaves
from ..features.columns import Column, Corners, Dense, FeaturePath
from ..features.schema import SpecSchema
from ..payloads.dtypes import bfloat16_to_float32, name_of
from ..pipeline.driver import read_records
from ..pipeline.source import Source
from ..records.reads import in_parts
from ..records.shard_set import ShardSet
from .survey import first_kind


def read_whole_columns(
    shards: ShardSet, source: Source, specs: Mapping[FeaturePath, Any], names: Sequence[str]
) -> dict[str, Array]:
    """A name that `specs` lacks is read as it is stored."""
    if not names:
        return {}
    selection, given = source.selection, {"/".join(path): spec for path, spec in specs.items()}
    wanted: dict[FeaturePath, Any] = {
        (name,): given.get(name) or first_kind(shards, selection.numbers, name) for name in names
    }
    plain = Source(source.records, selection, SpecSchema(wanted, {}, specs))

    def read(numbers: Array) -> dict[str, Array]:
        columns = read_records(plain, numbers, numbers.astype(np.uint64))
        return {name: as_array(columns.by_path[name,], len(numbers)) for name in names}

    # In stored order, so that compressed shards are inflated once whatever the selection's order.
    ordered, places = selection.sorted_with_places()
    groups = in_parts(shards, ordered.numbers) if len(selection) else [np.zeros(0, np.int64)]
    parts = list(ordered_map(read, groups, usable_cores()))
    columns = {}
    for name in dict.fromkeys(names):
        values = joined([part.pop(name) for part in parts])
        values = values if name in given else _simplest(values)
        columns[name] = values if places is None else values[places]
    return columns


def as_array(column: Column, size: int) -> Array:
    if not isinstance(column, Dense):
        return np.fromiter((_unmarked(column.row(row)) for row in range(size)), object, size)
    return bfloat16_to_float32(column.array) if name_of(column.array) == "bfloat16" else np.asarray(column.array)


def joined(parts: list[Array]) -> Array:
    if len({(part.shape[1:], part.dtype) for part in parts}) > 1:
        parts = [np.fromiter(part, object, len(part)) for part in parts]
    return np.concatenate(parts)


def _unmarked(value: Any) -> Any:
    def plain(leaf: Array | Corners) -> Array:
        return leaf.values if isinstance(leaf, Corners) else np.asarray(leaf)

    return map_leaves(plain, value, lambda part: isinstance(part, np.ndarray | Corners))


def _simplest(rows: Array) -> Array:
    """Single values as a flat array, and lists of one length as a matrix."""
    if rows.dtype != object or len(lengths := set(map(len, rows))) != 1:
        return rows
    if isinstance(rows[0], list):
        return np.fromiter((row[0] for row in rows), object, len(rows)) if lengths == {1} else rows
    return np.concatenate(list(rows)) if lengths == {1} else np.stack(list(rows))
