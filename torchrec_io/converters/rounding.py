"""A table's float64 columns are stored as float32, unless that would change what they say."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import FeatureError

_SHARE_OF_SPREAD = 1e-4
_NOISE = 1e-12  # a column that varies by less than this share of its values is constant


@dataclass
class _Spread:
    low: float = math.inf
    high: float = -math.inf
    worst_error: float = 0.0
    worst: str = ""


class Rounding:
    """The spread is known only after a column's last part, so `finish` may refuse too."""

    def __init__(self, has_spec: Collection[str], types: Mapping[str, str] | None) -> None:
        """`types` is None for a table that takes none."""
        self._has_spec, self._types = has_spec, types
        self._spreads: dict[str, _Spread] = {}

    def _refusal(self, name: str, wide: Array, item: int, place: str, is_list: bool) -> str:
        shape = "(None,)" if is_list else "()"
        types = f" In types= (--type), {name!r} may be 'float' to round it, or 'text'."
        types = "" if self._types is None else types
        return (
            f"{place}: column {name!r} holds {wide.flat[item].item()!r}, which float32 cannot hold well enough. Pass "
            f"features={{{name!r}: Raw('float64', {shape})}} to keep it, or Float({shape}) to round it.{types}"
        )

    def narrowed(self, name: str, wide: Array, place_of: Callable[[int], str], is_list: bool = False) -> Array:
        """`place_of` takes a value's flat number."""
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = wide.astype(np.float32)
            errors = np.nan_to_num(np.abs(narrow - wide), nan=0.0)
        is_asked = self._types and self._types.get(name) == "float"
        if is_asked and np.array_equal(np.isinf(narrow), np.isinf(wide)):
            return narrow
        changed = np.flatnonzero(errors)
        before, after = wide.ravel()[changed], narrow.ravel()[changed]
        is_lost = (before == np.floor(before)) | (after == 0)
        is_a_magnitude = np.abs(before) > 2**53  # such as 1e20, which reads the same afterwards
        is_lost[is_a_magnitude] = after[is_a_magnitude].astype(str).astype(np.float64) != before[is_a_magnitude]
        if is_lost.any():
            item = int(changed[is_lost.argmax()])
            raise FeatureError(self._refusal(name, wide, item, place_of(item), is_list))
        own, is_finite = self._spreads.setdefault(name, _Spread()), np.isfinite(wide)
        own.low, own.high = wide.min(initial=own.low, where=is_finite), wide.max(initial=own.high, where=is_finite)
        errors.flat[changed[is_a_magnitude]] = 0
        if errors.max(initial=0) > own.worst_error:
            item = int(errors.argmax())
            own.worst_error, own.worst = errors.max(), self._refusal(name, wide, item, place_of(item), is_list)
        return narrow

    def column(self, name: str, rows: Any, place_of: Callable[[int], str], is_list: bool = False) -> Any:
        """Any array or list, with its floats narrowed. `place_of` takes a row."""
        if name in self._has_spec or np.ma.isMaskedArray(rows):
            return rows
        if str(getattr(rows, "dtype", "")).endswith("float64"):
            wide = np.asarray(rows)
            width = math.prod(wide.shape[1:])
            return self.narrowed(name, wide, lambda item: place_of(item // width), is_list or wide.ndim > 1)
        if not (isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.dtype(object)):
            return rows
        kinds = set(map(type, rows)) - {type(None)}
        if kinds and kinds <= {float, np.float64}:
            narrow = self.narrowed(name, np.array(rows, np.float64), place_of, is_list).tolist()
            return [None if row is None else value for row, value in zip(rows, narrow, strict=True)]
        if kinds.isdisjoint({list, tuple, np.ndarray}):
            return rows
        return [self.column(name, row, lambda _, at=at: place_of(at), True) for at, row in enumerate(rows)]  # type: ignore[misc]

    def finish(self) -> None:
        for own in self._spreads.values():
            is_constant = own.high - own.low <= _NOISE * abs(own.high)
            if own.worst_error > (0.5 if is_constant else _SHARE_OF_SPREAD * (own.high - own.low)):
                raise FeatureError(own.worst)
