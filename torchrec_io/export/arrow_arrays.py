"""The Arrow type of each feature, and decoded columns as arrays of it. Importing this needs pyarrow."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._util.arrays import Array, offsets_of
from ..features import specs
from ..features.columns import Column, Corners, Dense, Jagged
from ..features.decoders import Decoder
from ..payloads.dtypes import as_numpy_numbers, name_of


class NoArrowTypeError(Exception):
    """Holds the cause alone, worded to follow the feature's name."""


def nested(item: Any, shape: Sequence[Any]) -> Any:
    for size in reversed(shape):
        item = pa.list_(item, size) if isinstance(size, int) and size else pa.list_(item)
    return item


def _number_type(dtype: str) -> Any:
    if dtype.startswith(("complex", "float8")):
        raise NoArrowTypeError(f"is {dtype}, which Arrow lacks")
    return pa.from_numpy_dtype(np.dtype("float32" if dtype == "bfloat16" else dtype))


def type_of_spec(spec: Any) -> Any:
    """None where only the values can tell."""
    stated = spec.value_type()
    if stated is None and isinstance(spec, specs.Spec) and not isinstance(spec, Decoder):
        return None
    if stated is None:
        raise NoArrowTypeError("is of a type that has no Arrow form")
    item = {"text": pa.string(), "bytes": pa.binary()}.get(stated.dtype) or _number_type(stated.dtype)
    return nested(item, stated.shape)


def type_of_value(value: Any) -> Any:
    """Sizes are left open, since the next record's may differ."""
    if isinstance(value, np.ndarray):
        return nested(_number_type(name_of(value)), (None,) * value.ndim)
    if isinstance(value, list):
        return pa.list_(type_of_value(value[0] if value else None))
    return pa.binary()


def _lists(values: Any, offsets: Array, kind: Any, is_null: Any = None) -> Any:
    if not pa.types.is_fixed_size_list(kind):
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, mask=is_null)
    if (np.diff(offsets) != kind.list_size).any():
        raise NoArrowTypeError(f"has a value, or a default, that is no list of {kind.list_size}")
    return pa.FixedSizeListArray.from_arrays(values, kind.list_size, mask=is_null)


def _from_numpy(array: Array, kind: Any) -> Any:
    if pa.types.is_nested(kind) != (array.ndim > 1):
        raise NoArrowTypeError("has values with different numbers of axes")
    if array.ndim > 1:
        rows, size = array.shape[:2]
        values = _from_numpy(array.reshape(rows * size, *array.shape[2:]), kind.value_type)
        return _lists(values, np.arange(rows + 1) * size, kind)
    array = as_numpy_numbers(array)
    return pa.array(array).cast(kind)  # which raises if a value would change


def _from_items(items: list[Any], kind: Any) -> Any:
    items = [item.values if isinstance(item, Corners) else item for item in items]
    are_arrays = bool(items) and all(isinstance(item, np.ndarray) for item in items)
    if not pa.types.is_nested(kind):
        if are_arrays and len({item.dtype for item in items}) == 1:
            return _from_numpy(np.stack(items).view(items[0].dtype), kind)
        if any(isinstance(item, np.ndarray | np.generic) for item in items):
            each = (pa.nulls(1, kind) if item is None else _from_numpy(np.asarray(item)[None], kind) for item in items)
            return pa.concat_arrays(list(each))
        return pa.array(items, kind)
    if any(isinstance(item, str | bytes) or getattr(item, "ndim", 1) == 0 for item in items):
        raise NoArrowTypeError("has a single value, or default, among lists")
    is_null = [item is None for item in items]
    filler = [None] * getattr(kind, "list_size", 0)
    rows: list[Any] = [filler if item is None else item for item in items]
    if are_arrays and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        values = _from_numpy(np.concatenate(rows).view(rows[0].dtype), kind.value_type)
    elif are_arrays:
        values = pa.concat_arrays([_from_numpy(row, kind.value_type) for row in rows])
    else:
        values = _from_items(list(itertools.chain.from_iterable(rows)), kind.value_type)
    return _lists(values, offsets_of(list(map(len, rows))), kind, pa.array(is_null) if any(is_null) else None)


def as_arrow(column: Column, size: int, kind: Any) -> Any:
    try:
        if isinstance(column, Dense):
            return _from_numpy(column.array, kind)
        if isinstance(column, Jagged):
            return _lists(_from_numpy(column.values, kind.value_type), column.offsets, kind)
        return _from_items([column.row(row) for row in range(size)], kind)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise NoArrowTypeError(f"has a value that is no {kind} ({error})") from None


def single_values(lists: Any) -> Any:
    """Of lists that hold one value or none."""
    offsets = lists.offsets.to_numpy()
    return lists.values.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))
