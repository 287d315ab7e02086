"""Columns as callers give them (batches, frames, Arrow), in a few forms that can be sliced and gone through by row."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of
from ..errors import FeatureError
from .columns import Jagged, split
from .encoding import BadValueError, as_array, is_array


def is_arrow(value: object, *classes: str) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(value, tuple(getattr(arrow, name) for name in classes))


def as_mapping(columns: Any) -> dict[str, Any]:
    """Arrow's structs become dicts."""
    if is_arrow(columns, "Table", "RecordBatch"):
        pairs = list(zip(columns.schema.names, columns.columns, strict=True))
    elif hasattr(columns, "items"):
        pairs = list(columns.items())
    else:
        raise TypeError(f"write_columns takes a dict of columns by name; got {type(columns).__name__}.")
    if len(dict(pairs)) < len(pairs):
        raise FeatureError(f"Two columns have the same name among {[name for name, _ in pairs]}. Rename one.")
    return {name: _unnested(column) for name, column in pairs}


def _unnested(column: Any) -> Any:
    if is_arrow(column, "Array", "ChunkedArray") and is_arrow(column.type, "StructType"):
        column = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    return as_mapping(column) if isinstance(column, Mapping) else column


def _spec_axis(spec: Any) -> int | None:
    shape = getattr(spec, "shape", ())
    if getattr(spec, "sequence", False):
        return 0
    return shape.index(None) if None in shape else None


def _axes_to_try(spec: Any, dimensions: int) -> Iterable[int]:
    axis = _spec_axis(spec)
    return range(dimensions) if axis is None or axis >= dimensions else [axis]


def _jagged(values: Array, offsets: Array, axis: int) -> Jagged | list[Array]:
    """`values` has its variable axis first, and `axis` is where that belongs."""
    return [np.moveaxis(row, 0, axis) for row in split(values, offsets)] if axis else Jagged(values, offsets)


def _from_ragged(values: Array, offsets: Array, spec: Any) -> Jagged | list[Array]:
    if offsets.ndim == 1 and len(offsets) and offsets[0] == 0 and (np.diff(offsets) >= 0).all():
        for axis in _axes_to_try(spec, values.ndim):
            if values.shape[axis] == offsets[-1]:
                return _jagged(np.moveaxis(values, axis, 0), offsets.astype(np.int64), axis)
    raise BadValueError(f"has values of shape {values.shape}, and its offsets do not rise from 0 to their length")


def _from_padded(values: Array, lengths: Array, axis: int) -> Jagged | list[Array]:
    if lengths.shape == values.shape[:1] and axis + 1 < values.ndim:
        moved = np.moveaxis(values, axis + 1, 1)
        if 0 <= lengths.min(initial=0) <= lengths.max(initial=0) <= moved.shape[1]:
            return _jagged(moved[np.arange(moved.shape[1]) < lengths[:, None]], offsets_of(lengths), axis)
    raise BadValueError(f"has values of shape {values.shape}, which its {lengths.size} lengths do not fit")


def _plain(column: Any, spec: Any) -> Any:
    fields = getattr(column, "_fields", None) if isinstance(column, tuple) else None
    if fields == ("values", "offsets") and getattr(spec, "is_keyed", False):
        lists = split(as_array(column.values), as_array(column.offsets))
        return [lists[row :: len(lists) // len(spec.key)] for row in range(len(lists) // len(spec.key))]
    if fields == ("values", "offsets"):
        return _from_ragged(as_array(column.values), as_array(column.offsets), spec)
    if fields == ("values", "lengths"):
        axis = getattr(column, "axis", 0) or _spec_axis(spec) or 0
        return _from_padded(as_array(column.values), as_array(column.lengths), axis)
    if is_arrow(column, "Array", "ChunkedArray"):
        return column
    if isinstance(column, str | bytes) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
        raise BadValueError(f"is one {type(column).__name__}, and a column needs a value for each record")
    if not is_array(column):
        return column if type(column) is list else list(column)
    if hasattr(column, "detach"):
        return column
    array = np.asanyarray(column)
    if array.ndim == 1 and array.dtype.kind in "OSUT":
        return array.tolist()
    return array


def plain_columns(columns: Mapping[str, Any], spec_by_name: Mapping[str, Any]) -> dict[str, Any]:
    """Each is a list, an array, a tensor, a Jagged or an Arrow array."""
    plain = {}
    for name, column in columns.items():
        try:
            plain[name] = _plain(column, spec_by_name.get(name))
        except BadValueError as error:
            raise FeatureError(f"The column {name!r} {error}.") from None
    return plain


def row_count(column: Any) -> int:
    return len(column.offsets) - 1 if isinstance(column, Jagged) else len(column)


def slice_of(column: Any, rows: slice) -> Any:
    return column.take(rows) if isinstance(column, Jagged) else column[rows]


def rows_of(column: Any) -> Iterator[Any]:
    if isinstance(column, Jagged):
        return map(column.row, range(row_count(column)))
    return iter(column.to_pylist() if is_arrow(column, "Array", "ChunkedArray") else column)
