"""Some of a source's records, in a given order."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from .._util.arrays import Array, slices_of


def checked_indexes(given: Any, size: int) -> Array:
    """Integers from any sequence, array or tensor, with negative ones counted from the end."""
    indexes = np.asarray(given if hasattr(given, "__array__") else list(given))
    if indexes.ndim != 1 or (indexes.dtype.kind not in "iu" and len(indexes)):
        if indexes.dtype == object and all(isinstance(index, int) for index in indexes):
            raise IndexError(f"A record number is out of range: the dataset has {size:,} records.")
        raise TypeError(
            f"Record numbers must be a flat list of integers; got {indexes.dtype} of shape {indexes.shape}."
        )
    low, high = (int(indexes.min()), int(indexes.max())) if len(indexes) else (0, -1)
    if low < -size or high >= size:
        raise IndexError(f"Record {low if low < -size else high:,} is out of range: the dataset has {size:,} records.")
    indexes = indexes.astype(np.int64)
    return np.where(indexes < 0, indexes + size, indexes) if low < 0 else indexes


class Selection:
    def __init__(self, numbers: range | Array) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, indexes: Array) -> Array:
        numbers = self.numbers
        if not isinstance(numbers, range):
            return numbers[indexes]
        return indexes if (numbers.start, numbers.step) == (0, 1) else indexes * numbers.step + numbers.start

    def as_array(self, part: slice = slice(None)) -> Array:
        numbers = self.numbers[part]
        return np.arange(numbers.start, numbers.stop, numbers.step) if isinstance(numbers, range) else numbers

    def in_parts(self, size: int) -> Iterator[Array]:
        return map(self.as_array, slices_of(len(self), size))

    @functools.cached_property
    def _repeats(self) -> Array | None:
        if isinstance(self.numbers, range) or (self.numbers[1:] > self.numbers[:-1]).all():
            return None
        order = np.argsort(self.numbers, kind="stable")
        ordered = self.numbers[order]
        earlier = np.arange(len(ordered)) - ordered.searchsorted(ordered)
        repeats = np.empty(len(ordered), np.min_scalar_type(earlier.max()))
        repeats[order] = earlier
        return repeats if earlier.any() else None

    def repeats_at(self, indexes: Array) -> Array | None:
        """How often each one's record comes before it. None if no record comes twice."""
        return None if self._repeats is None else self._repeats[indexes]

    def first(self) -> Array:
        """One number, or none."""
        return self.as_array(slice(1))

    def count_below(self, stops: Array) -> Array:
        """Of a selection in stored order."""
        if not isinstance(self.numbers, range):
            return self.numbers.searchsorted(stops)
        return (-((self.numbers.start - stops) // self.numbers.step)).clip(0, len(self))

    def are_below(self, stop: int) -> Array:
        return self.as_array() < stop

    def below(self, stop: int) -> Selection:
        numbers = self.numbers
        if isinstance(numbers, range) and numbers.step > 0:
            return Selection(range(numbers.start, min(numbers.stop, stop), numbers.step))
        return Selection(self.at(np.flatnonzero(self.are_below(stop))))

    def select(self, records: Any) -> Selection:
        is_rising = isinstance(records, range) and records.step > 0
        if is_rising and (not records or 0 <= records[0] <= records[-1] < len(self)):
            records = slice(records.start, records.start + len(records) * records.step, records.step)
        if isinstance(records, slice):
            return Selection(self.numbers[records])
        given = np.asarray(records if hasattr(records, "__array__") else list(records))
        if given.dtype == bool:
            if given.shape != (len(self),):
                raise IndexError(
                    f"A mask needs one entry for each of the {len(self):,} records; got shape {given.shape}."
                )
            given = np.flatnonzero(given)
        elif given.shape == (len(self),) and len(self) > 2 and np.isin(given, (0, 1)).all():
            raise ValueError(
                "select() was given a 0 or a 1 for each record. If they are flags, pass `flags == 1`. "
                "If they are record numbers, select(slice(2)) first."
            )
        return Selection(self.at(checked_indexes(given, len(self))))

    def sorted_with_places(self) -> tuple[Selection, Array | None]:
        """The same records in stored order, and where each went; None if they already were."""
        if isinstance(self.numbers, range) and self.numbers.step < 0:
            return Selection(self.numbers[::-1]), np.arange(len(self))[::-1]
        if isinstance(self.numbers, range) or (self.numbers[1:] >= self.numbers[:-1]).all():
            return self, None
        ordered = np.sort(self.numbers)
        return Selection(ordered), ordered.searchsorted(self.numbers)

    def fingerprint(self) -> str:
        numbers = self.numbers
        first = int(numbers[0]) if len(numbers) else 0
        step = int(numbers[1] - numbers[0]) if len(numbers) > 1 else 1
        if isinstance(numbers, range) or (np.diff(numbers) == step).all():
            return f"{first}:{step}"
        return hashlib.sha256(np.ascontiguousarray(numbers, "<i8").data).hexdigest()[:32]


class Everything(Selection):
    """It asks for the number of records only when that is needed, since counting them may take a scan."""

    def __init__(self, records: Sized) -> None:
        self._records = records

    @functools.cached_property
    def numbers(self) -> range:  # type: ignore[override]
        return range(len(self._records))
