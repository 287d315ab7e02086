"""Some features of all of a dataset's records, as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._util.arrays import Array
from .._util.threads import ordered_map, usable_cores
from .._util.trees import map_leaves
from ..derived.common import DerivedRecords
from ..features.columns import Column, Corners, Dense, Final
from ..payloads.dtypes import as_numpy_numbers
from ..pipeline.run import read_records
from ..pipeline.source import Source
from ..records.shard_set import LONGEST_READ

_MOST_IN_GROUP = 1 << 16


def read_whole_columns(source: Source) -> dict[str, Array]:
    selection = source.selection

    def read(numbers: Array) -> dict[str, Array]:
        columns = read_records(source, numbers, numbers.astype(np.uint64))
        return {"/".join(path): as_array(column, len(numbers)) for path, column in columns.by_path.items()}

    # In stored order, so that compressed shards are inflated once whatever the selection's order.
    ordered, places = selection.sorted_with_places()
    # A step's size counts its frames, which a column of actions does not read.
    most_bytes = LONGEST_READ * (8 if isinstance(source.records, DerivedRecords) else 1)
    groups = source.in_groups(ordered, _MOST_IN_GROUP, most_bytes) if len(selection) else [np.zeros(0, np.int64)]
    parts = list(ordered_map(read, groups, 1 if source.transform else usable_cores()))
    columns = {name: _joined([part.pop(name) for part in parts]) for name in list(parts[0])}
    return {name: values if places is None else values[places] for name, values in columns.items()}


def as_array(column: Column, size: int) -> Array:
    if not isinstance(column, Dense):
        return np.fromiter((_unmarked(column.row(row)) for row in range(size)), object, size)
    return as_numpy_numbers(column.array)


def _joined(parts: list[Array]) -> Array:
    if len({(part.shape[1:], part.dtype) for part in parts}) > 1:
        parts = [np.fromiter(part, object, len(part)) for part in parts]
    return np.concatenate(parts)


def _unmarked(value: Any) -> Any:
    def plain(leaf: Array | Corners | Final) -> Any:
        return np.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf[0]

    return map_leaves(plain, value, lambda part: isinstance(part, np.ndarray | Corners | Final))


def simplest(rows: Array) -> Array:
    """Single values as a flat array, and lists of one length as a matrix."""
    if rows.dtype != object or len(lengths := set(map(len, rows))) != 1:
        return rows
    if isinstance(rows[0], list):
        return np.fromiter((row[0] for row in rows), object, len(rows)) if lengths == {1} else rows
    return np.concatenate(list(rows)) if lengths == {1} else np.stack(list(rows))
