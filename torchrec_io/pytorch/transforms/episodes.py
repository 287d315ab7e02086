"""Runs a Step's `compute` on an episode."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ...features.columns import Column, Dense, Jagged, split
from ...order.permutation import Use, derive_key
from ...records.shard_set import ShardSet
from ..batches.samples import to_torch
from .randomness import generators_preserved, seed_generators
from .user_code import call_noting_record


def as_values(given: Any) -> Array:
    """A copy. Doubles become float32, as stored floats are."""
    values = np.asarray(given).copy()
    if values.dtype.kind in "SU":
        return np.array(given, object)
    return values.astype(np.float32) if values.dtype == np.float64 else values


def _rows_of(column: Any) -> list[Any]:
    return split(*column) if isinstance(column, Jagged) else column.items


def _takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    except ValueError:  # it is built in
        return False
    return len(kinds) == 1 and kinds[0] is not inspect.Parameter.VAR_POSITIONAL


@dataclass(frozen=True)
class Computation:
    """A function of one parameter gets several keys as a list."""

    function: Callable[..., object]
    has_steps: Sequence[bool]  # of each key
    shards: ShardSet
    seed: int

    def __call__(self, columns: list[Column], record: int) -> Array:
        values = []
        for column, has_steps in zip(columns, self.has_steps, strict=True):
            steps = column.array if isinstance(column, Dense) else _rows_of(column)
            values.append(to_torch(steps if has_steps else column.row(0)))
        arguments = [values] if len(values) > 1 and _takes_one_argument(self.function) else values
        with generators_preserved():
            seed_generators(derive_key(Use.AUGMENTATION, self.seed, "episode", record))
            return as_values(call_noting_record(self.function, arguments, lambda: self.shards.describe(record)))
