"""Whole columns to stored values at once, where they are numbers, strings or flat lists of them."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of
from ..payloads.serializing import PLAIN_TYPES, StoredColumn
from ..payloads.stored import Key, Kind, kind_of
from . import specs
from .columns import Jagged
from .encoding import (
    BadValueError,
    as_array,
    as_float32,
    check_shape,
    is_feature_list,
    values_by_type,
)
from .given_columns import is_arrow
from .kinds import as_exact_floats

_DTYPES = {Kind.BYTES: np.uint8, Kind.FLOAT: np.float32, Kind.INT64: np.int64}


class _NotPlainError(Exception):
    """The column must be written row by row."""


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlainError


def _numbers(array: Array, spec: Any, *, are_scalars: bool) -> Array:
    """Flat. A float64 that stands alone is a Python float, and may be rounded like one."""
    _require(array.dtype.kind in "biuf" and getattr(spec, "plain_kind", None) != Kind.BYTES)
    if spec:
        return spec.as_stored_kind(array).ravel()
    if are_scalars and array.dtype == np.float64:
        return as_float32(array.ravel(), "fractions")
    return np.asarray(values_by_type(array))


def _of_numbers(values: Array, offsets: Array, nulls: Array | None = None) -> StoredColumn:
    nulls = np.zeros(len(offsets) - 1, bool) if nulls is None else nulls
    return StoredColumn(kind_of(values), np.ascontiguousarray(values), offsets, nulls)


def _of_strings(strings: list[bytes], offsets: Array, nulls: Array) -> StoredColumn:
    data = np.frombuffer(b"".join(strings), np.uint8)
    return StoredColumn(Kind.BYTES, data, offsets, nulls, offsets_of(list(map(len, strings))))


def _from_array(array: Array, spec: Any, *, are_scalars: bool) -> StoredColumn:
    if spec:
        check_shape(array.shape[1:], spec.shape)
    offsets = np.arange(len(array) + 1) * math.prod(array.shape[1:])
    return _of_numbers(_numbers(array, spec, are_scalars=are_scalars), offsets)


def _from_jagged(column: Jagged, spec: Any) -> StoredColumn:
    inner = column.values.shape[1:]
    for length in np.unique(np.diff(column.offsets)).tolist() if spec else ():
        check_shape((length, *inner), spec.shape)
    return _of_numbers(_numbers(column.values, spec, are_scalars=False), column.offsets * math.prod(inner))


def _gathered(items: list[Any], spec: Any) -> StoredColumn | None:
    """The C path, for what is plainly of one kind."""
    offsets, nulls = np.empty(len(items) + 1, np.int64), np.empty(len(items), bool)
    stated = getattr(spec, "plain_kind", None)
    for kind in [stated] if stated else [Kind.INT64, Kind.FLOAT, Kind.BYTES]:
        if _native.records and (found := _native.records.gather_values(items, kind, PLAIN_TYPES, offsets, nulls)):
            values, edges = np.frombuffer(found[0], _DTYPES[kind]), np.frombuffer(found[1], np.int64)
            return StoredColumn(kind, values, offsets, nulls, edges if kind == Kind.BYTES else None)
    return None


def _from_list(items: list[Any], spec: Any) -> StoredColumn:
    column = _gathered(items, spec)
    if column and spec:  # which gives an empty list a kind
        empty = np.flatnonzero(column.nulls).tolist()
        column.nulls[empty] = [items[row] is None for row in empty]
    if column:
        return column
    nulls = np.array([item is None for item in items])
    present = [item for item in items if item is not None]
    if all(isinstance(item, int | float) for item in present) and getattr(spec, "plain_kind", None) != Kind.BYTES:
        values = spec.as_stored_kind(as_array(present)) if spec else values_by_type(present or np.zeros(0, np.int64))
        return _of_numbers(np.asarray(values), offsets_of(~nulls), nulls)
    _require(not spec and not any(map(is_feature_list, present)))
    rows: list[Any] = list(map(values_by_type, items))
    nulls = np.array([row is None for row in rows])
    offsets = offsets_of([0 if row is None else len(row) for row in rows])
    filled = [row for row in rows if row is not None and len(row)]
    kinds = set(map(kind_of, filled))
    if kinds == {Kind.BYTES}:
        return _of_strings(list(itertools.chain.from_iterable(filled)), offsets, nulls)
    _require(kinds and Kind.BYTES not in kinds)
    if len(kinds) > 1:
        filled = [row if kind_of(row) == Kind.FLOAT else as_exact_floats(row) for row in filled]
        _require(all(row is not None for row in filled))
    return _of_numbers(np.concatenate(filled), offsets, nulls)


def _from_arrow(column: Any, spec: Any) -> StoredColumn:
    arrow = sys.modules["pyarrow"]
    column = column.combine_chunks() if is_arrow(column, "ChunkedArray") else column
    nulls = column.is_null().to_numpy(zero_copy_only=False)
    if is_arrow(column.type, "ListType", "LargeListType", "FixedSizeListType"):
        offsets, items = offsets_of(column.value_lengths().fill_null(0).to_numpy()), column.flatten()
    else:
        offsets, items = offsets_of(~nulls), column.drop_null()
    items = items.dictionary_decode() if is_arrow(items.type, "DictionaryType") else items
    _require(not items.null_count)
    if any(check(items.type) for check in (arrow.types.is_integer, arrow.types.is_floating, arrow.types.is_boolean)):
        return _of_numbers(_numbers(items.to_numpy(zero_copy_only=False), spec, are_scalars=True), offsets, nulls)
    if "string" not in str(items.type).partition("<")[0] and "binary" not in str(items.type).partition("<")[0]:
        _require(not len(items) and not spec)
        return _of_numbers(np.zeros(0, np.int64), offsets, np.ones(len(nulls), bool))
    _require(getattr(spec, "plain_kind", None) in (None, Kind.BYTES))
    if not len(items):
        return _of_strings([], offsets, nulls)
    strings = items.cast(arrow.large_binary())
    _, edges, data = strings.buffers()
    edges = np.frombuffer(edges, np.int64, len(strings) + 1, 8 * strings.offset)
    return StoredColumn(Kind.BYTES, np.frombuffer(data or b"", np.uint8), offsets, nulls, edges)


def _stored(column: Any, spec: Any) -> StoredColumn:
    if isinstance(column, Jagged):
        return _from_jagged(column, spec)
    if isinstance(column, list):
        stored = _from_list(column, spec)
    elif is_arrow(column, "Array", "ChunkedArray"):
        stored = _from_arrow(column, spec)
    else:
        array = as_array(column)
        return _from_array(array, spec, are_scalars=array.ndim == 1 and isinstance(column, np.ndarray))
    for length in np.unique(np.diff(stored.offsets)[~stored.nulls]).tolist() if spec else ():
        check_shape((length,), spec.shape)
    return stored


def _entries(name: str, column: Any, spec: Any) -> list[tuple[Key, StoredColumn]]:
    if isinstance(spec, specs.RecordNumber | specs.Valid):
        return []
    if spec is None:
        return [(Key(name), _stored(column, None))]
    _require(getattr(spec, "plain_kind", None))
    if not isinstance(spec.key, tuple):
        return [(Key(name if spec.key is None else str(spec.key)), _stored(column, spec))]
    _require(not spec.is_keyed and not isinstance(column, Jagged) and not is_arrow(column, "Array", "ChunkedArray"))
    parts = as_array(column).swapaxes(0, 1)
    return [(Key(key), _from_array(part, spec, are_scalars=False)) for key, part in zip(spec.key, parts, strict=True)]


def _of_kind(column: StoredColumn, kind: Kind | None) -> StoredColumn:
    if kind is None or kind == column.kind:
        return column
    if not column.offsets[-1]:
        edges = np.zeros(1, np.int64) if kind == Kind.BYTES else None
        return column._replace(kind=kind, values=np.zeros(0, _DTYPES[kind]), edges=edges)
    _require((column.kind, kind) == (Kind.INT64, Kind.FLOAT))
    floats = as_exact_floats(column.values)
    _require(floats is not None)
    return column._replace(kind=Kind.FLOAT, values=floats)


def stored_columns(
    columns: Mapping[str, Any], spec_by_name: Mapping[str, Any], kinds: Mapping[Key, Kind]
) -> tuple[dict[Key, StoredColumn], bool]:
    """The plain ones among `columns`, and whether that is all. If not, going row by row does it, or words the error."""
    stored: list[tuple[Key, StoredColumn]] = []
    done = 0
    for name, column in columns.items():
        with contextlib.suppress(_NotPlainError, BadValueError, ValueError):
            entries = _entries(name, column, spec_by_name.get(name))
            stored += [(key, _of_kind(values, kinds.get(key))) for key, values in entries]
            done += 1
    lacking = (spec for name, spec in spec_by_name.items() if name not in columns)
    is_complete = not any(spec.is_required for spec in lacking)
    return dict(stored), done == len(columns) and len(dict(stored)) == len(stored) and is_complete
