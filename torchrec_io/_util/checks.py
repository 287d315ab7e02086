"""Checks of the arguments that public functions take."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array


def checked_count(name: str, value: Any, lowest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    if value < lowest:
        raise ValueError(f"{name} must be at least {lowest}; got {value}.")
    return operator.index(value)


def optional_count(name: str, value: Any, lowest: int) -> int | None:
    return None if value is None else checked_count(name, value, lowest)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")


def checked_numbers(name: str, given: Any, count: int) -> Array:
    """One that is finite and not negative for each of `count` records."""
    values = np.asarray(given)
    if values.shape != (count,) or values.dtype.kind not in "biuf":
        raise ValueError(f"{name} needs one number for each of {count:,} records; got {values.dtype} {values.shape}.")
    if count and not 0 <= values.min() <= values.max() < np.inf:
        record = int(np.argmin((values >= 0) & (values < np.inf)))
        raise ValueError(f"{name} must be finite, and 0 or more; record {record:,} has {values[record]}.")
    return values
