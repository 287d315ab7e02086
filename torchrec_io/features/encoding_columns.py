"""Whole columns to stored values at once, where they are plain numbers or strings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..payloads.stored import Key
from . import specs
from .encoding import BadValueError, as_array, check_shape, is_array, numbers_for, values_by_type


def _parts(name: str, column: Any, spec: Any) -> list[tuple[Key, Any]] | None:
    rows = len(column)
    if isinstance(spec, specs.NumberSpec) and not spec.sequence:
        array = as_array(column)
        parts = list(array.swapaxes(0, 1)) if isinstance(spec.key, tuple) else [array]
        keys = spec.key if isinstance(spec.key, tuple) else [name if spec.key is None else str(spec.key)]
        check_shape(parts[0].shape[1:], spec.shape)
        return [(Key(key), numbers_for(spec, part).reshape(rows, -1)) for key, part in zip(keys, parts, strict=True)]
    if spec not in (None, specs.Bytes(), specs.Text()):
        return None
    if not is_array(column) and not all(isinstance(item, str | bytes | int | float) for item in column):
        return None
    values = values_by_type(column)
    if isinstance(values, list):
        return [(Key(name), values)] if len(values) == rows else None
    return None if values is None or spec else [(Key(name), values.reshape(rows, -1))]


def _with_nulls(values: Any, present: list[bool]) -> Any:
    if isinstance(values, list):
        strings = iter(values)
        return [next(strings) if is_present else None for is_present in present]
    column = np.ma.masked_all((len(present), values.shape[1]), values.dtype)
    column[present] = values
    return column


def stored_columns(columns: Mapping[str, Any], spec_by_name: Mapping[str, Any]) -> dict[Key, Any] | None:
    """Matrices, masked where null, and lists of bytes or None. None if the rows must be written one by one."""
    stored: list[tuple[Key, Any]] = []
    for name, column in columns.items():
        present = [item is not None for item in column] if isinstance(column, list) else [True]
        given = column if all(present) else [item for item in column if item is not None]
        try:
            parts = _parts(name, given, spec_by_name.get(name)) if any(present) else None
        except (BadValueError, ValueError):
            return None  # going row by row finds the record and words the error
        if parts is None:
            return None
        stored += parts if all(present) else [(key, _with_nulls(values, present)) for key, values in parts]
    return dict(stored) if len(dict(stored)) == len(stored) and spec_by_name.keys() <= columns.keys() else None
