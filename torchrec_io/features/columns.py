"""One feature of many records."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._util.arrays import Array

FeaturePath: TypeAlias = tuple[str, ...]  # of a feature in a nested sample; () is the sample itself


class Pixels(np.ndarray):
    """Marks an array as an image where no rule can, inside a nested value."""


class Dense(NamedTuple):
    array: Array  # one row for each record

    def row(self, row: int) -> Any:
        return self.array[row, ...].copy()


class Jagged(NamedTuple):
    values: Array
    offsets: Array

    def row(self, row: int) -> Any:
        return self.values[self.offsets[row] : self.offsets[row + 1]].copy()


class Objects(NamedTuple):
    items: list[Any]

    def row(self, row: int) -> Any:
        return self.items[row]


Column: TypeAlias = Dense | Jagged | Objects


class Rule(NamedTuple):
    """How a feature's values become tensors and batches."""

    variable_axis: int | None = None
    pad_value: float = 0
    max_length: int | None = None
    ragged: str = "pad"
    image: bool = False
    inferred: bool = False  # no spec said whether lengths vary: stack equal ones, pad the others


def split(items: Any, offsets: Array) -> list[Any]:
    return [items[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def nest(values: dict[FeaturePath, Any]) -> Any:
    if () in values:
        return values[()]
    root: dict[str, Any] = {}
    for path, value in values.items():
        node = root
        for name in path[:-1]:
            node = node.setdefault(name, {})
        node[path[-1]] = value
    return root
