"""The features of many records, as columns with one row for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._util.arrays import Array, offsets_of, runs_of
from .._util.recycling import empty_array

FeaturePath: TypeAlias = tuple[str, ...]  # of a feature in a nested sample; () is the sample itself
Rows: TypeAlias = slice | Array  # a slice has a start and a stop, and what it takes shares the column's memory


class Pixels(np.ndarray):
    """Marks an array as an image, or with a fourth axis as a video."""


class MaskPixels(np.ndarray):
    """Marks an array as class numbers."""


class Corners(NamedTuple):
    """Boxes as rows of left, top, right and bottom, or points as rows of x and y, in pixels."""

    values: Array
    canvas: tuple[int, int]


class ViewList(list[Any]):
    """The views of one image. Unlike other lists, it batches view by view."""


class Final(NamedTuple):
    """A result of the user's code, to be handed on as it is."""

    value: Any
    lost_record: str = ""  # where the record is, if the code turned it into None


class Encoded(NamedTuple):
    """A value that waits for the user's decoder."""

    data: bytes
    function: Callable[[bytes], Any]
    errors: tuple[type[Exception], ...]  # that mean damage


class Dense(NamedTuple):
    array: Array

    def row(self, row: int) -> Any:
        return self.array[row, ...].copy()

    def take(self, rows: Rows) -> Dense:
        return Dense(self.array[rows])


class Jagged(NamedTuple):
    values: Array
    offsets: Array  # from 0 to len(values)

    def row(self, row: int) -> Any:
        return self.values[self.offsets[row] : self.offsets[row + 1]].copy()

    def take(self, rows: Rows) -> Jagged:
        if isinstance(rows, slice):
            edges = self.offsets[rows.start : rows.stop + 1]
            return Jagged(self.values[edges[0] : edges[-1]], edges - edges[0])
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Jagged(self.values[runs_of(starts, lengths)], offsets_of(lengths))


class Objects(NamedTuple):
    items: list[Any]

    def row(self, row: int) -> Any:
        return self.items[row]

    def take(self, rows: Rows) -> Objects:
        if isinstance(rows, slice):
            return Objects(self.items[rows])
        return Objects([self.items[row] for row in rows.tolist()])


class Zipped(NamedTuple):
    """A column for each view."""

    views: tuple[Column, ...]

    def row(self, row: int) -> Any:
        return ViewList(view.row(row) for view in self.views)

    def take(self, rows: Rows) -> Zipped:
        return Zipped(tuple(view.take(rows) for view in self.views))


Column: TypeAlias = Dense | Jagged | Objects | Zipped


class Columns(NamedTuple):
    by_path: dict[FeaturePath, Column]
    size: int

    def row(self, row: int) -> Any:
        return nest({path: column.row(row) for path, column in self.by_path.items()})

    def take(self, rows: Rows) -> Columns:
        if isinstance(rows, slice) and (rows.start, rows.stop) == (0, self.size):
            return self
        size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        return Columns({path: column.take(rows) for path, column in self.by_path.items()}, size)


def concat(parts: Sequence[Columns], places: Sequence[Array] | None = None) -> Columns:
    """The rows of all parts: end to end, or each at its place in `places`, which together fill the result."""
    if len(parts) == 1 and places is None:
        return parts[0]
    edges = offsets_of([part.size for part in parts]).tolist()
    places = places or [np.arange(start, stop) for start, stop in itertools.pairwise(edges)]
    size, paths = edges[-1], parts[0].by_path.keys()
    if any(part.by_path.keys() != paths for part in parts):
        return Columns({(): _concat_objects(parts, places, size)}, size)
    return Columns({path: _concat_column([part.by_path[path] for part in parts], places, size) for path in paths}, size)


def _have_like_rows(arrays: Iterable[Array]) -> bool:
    return len({(type(array), array.dtype, array.shape[1:]) for array in arrays}) == 1


def _concat_column(parts: list[Any], places: Sequence[Array], size: int) -> Column:
    kinds = set(map(type, parts))
    if kinds == {Dense} and _have_like_rows(part.array for part in parts):
        first = parts[0].array
        array = empty_array((size, *first.shape[1:]), first.dtype)
        for part, rows in zip(parts, places, strict=True):
            array[rows] = part.array
        return Dense(array.view(type(first)))
    if kinds == {Jagged} and _have_like_rows(part.values for part in parts):
        values = np.concatenate([part.values for part in parts]).view(parts[0].values.dtype)
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return Jagged(values, offsets_of(lengths)).take(np.argsort(np.concatenate(places)))
    if kinds == {Zipped} and len({len(part.views) for part in parts}) == 1:
        by_view = zip(*(part.views for part in parts), strict=True)
        return Zipped(tuple(_concat_column(list(views), places, size) for views in by_view))
    return _concat_objects(parts, places, size)


def _concat_objects(parts: Sequence[Column | Columns], places: Sequence[Array], size: int) -> Objects:
    items: list[Any] = [None] * size
    for part, rows in zip(parts, places, strict=True):
        for row, place in enumerate(rows.tolist()):
            items[place] = part.row(row)
    return Objects(items)


class Rule(NamedTuple):
    """How a feature's values become a batch."""

    variable_axis: int | None = None
    pad_value: float = 0
    max_length: int | None = None
    ragged: str = "pad"
    inferred: bool = False  # no spec said whether lengths vary: stack equal ones, pad the others
    as_list: bool = False
    keeps_lists: bool = False  # a sample that is a list is one value, such as a tensor of strings
    has_channels: bool = False  # a mask's further axes are no list of objects
    sizes: tuple[int, ...] = ()  # the spec's shape, with -1 for a size that varies
    seen: set[Any] | None = None  # the first shapes that were padded, which show the axis that varies
    is_keyed: bool = False  # a sample is a list for each of several keys


class Rules(NamedTuple):
    by_path: Mapping[FeaturePath, Rule] = {}
    other: Rule = Rule()
    as_tuple: tuple[FeaturePath, ...] = ()
    has_annotations: bool = False  # so masks and boxes keep their types, wherever a transform puts them
    on_uneven: Callable[[FeaturePath], None] | None = None  # is told of tensors that could not be stacked

    def at(self, path: FeaturePath) -> Rule:
        return self.by_path.get(path, self.other)


def split(items: Any, offsets: Array) -> list[Any]:
    return [items[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def nest(values: dict[FeaturePath, Any]) -> Any:
    if () in values:
        return values[()]
    if max(map(len, values), default=1) == 1:
        return {path[0]: value for path, value in values.items()}
    root: dict[str, Any] = {}
    for path, value in values.items():
        node = root
        for name in path[:-1]:
            node = node.setdefault(name, {})
        node[path[-1]] = value
    return root
