"""Boxes and key points."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._util.arrays import Array, offsets_of
from ..._util.checks import check_choice
from ...images.boxes import LARGEST_FRACTION, SHARE_OF_BAD_BOXES, extent_of, from_corners, to_corners
from ...images.recipe import ImagePlan
from ...payloads.stored import Key, Kind
from ..columns import Column, Corners, Objects, Rule, split
from ..decoders import Context, Decoder
from ..encoding import BadValueError, as_array
from ..footprint import Footprint
from ..judging import Judge
from ..parsing import ABSENT, Field, MissingFeatureError, Role, RowError, Stored
from .annotations import Annotation, Canvas
from .base import Spec, Unstated, ValueType

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH", "YXYX")
_IN_WORDS = {2: "two", 4: "four"}


@dataclass(frozen=True, repr=False, kw_only=True)
class Coordinates(Annotation):
    """Rows of x, y pairs."""

    normalized: bool | None = None
    width: ClassVar[int]  # of a row
    noun: ClassVar[str]
    kind: ClassVar[Kind] = Kind.FLOAT

    def __post_init__(self) -> None:
        self._set("key", tuple(self.key) if isinstance(self.key, list) else self.key)
        keys = self.keys("")
        if not all(isinstance(key, str) for key in keys) or len(keys) not in (1, self.width):
            count = _IN_WORDS[self.width]
            raise ValueError(
                f"The key of {type(self).__name__} is one stored name, or a list of {count}; got {self.key!r}."
            )

    def in_order(self, rows: Array) -> Array:
        return rows

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        canvas = self._canvas(name, others)
        assert canvas
        return CoordinatesDecoder(self, name, canvas)

    def _as_stored(self, value: Any) -> Array:
        raise NotImplementedError

    def stored(self, name: str, value: Any, record: dict[Key, Any]) -> list[tuple[Key, Any]]:
        keys = list(map(Key, self.keys(name)))
        if value is None:
            return [(key, None) for key in keys]
        rows = self._as_stored(value).astype(np.float32)
        return list(zip(keys, [rows.ravel()] if len(keys) == 1 else np.ascontiguousarray(rows.T), strict=True))

    def _scaled_for_storing(self, rows: Array, value: Any, kind: str) -> Array:
        if not (self.normalized and rows.size):
            return rows
        if not hasattr(value, "canvas_size"):
            raise BadValueError(f"is to be stored normalized, so give it as tv_tensors.{kind}, which has a canvas")
        return rows / extent_of(value.canvas_size)[: self.width]

    def value_type(self) -> ValueType | None:
        return ValueType("float32", (None, self.width))

    def _judged_rows(self, name: str, judge: Judge) -> tuple[int, Array]:
        """A record's number, and the rows of the sample. Raises where their unit is in doubt."""
        keys = self.keys(name)
        records, *_ = [self._records_with_objects(key, judge) for key in keys]
        found = [(number, _rows_in(features, keys, self.width)) for number, features in records]
        if not (found := [(number, rows) for number, rows in found if len(rows)]):
            return 0, np.zeros((0, self.width))
        rows, number = np.concatenate([own for _, own in found]), found[0][0]
        sizes = np.abs(rows[rows.any(axis=1)]).max(axis=1)  # rows of zeros are padding
        fractions, pixels = np.count_nonzero(sizes <= LARGEST_FRACTION), np.count_nonzero(sizes > LARGEST_FRACTION)
        if self.normalized is None and fractions > pixels and rows.dtype != np.int64:
            advice = "Pass normalized=True, or normalized=False if they are pixels."
            raise judge.refusal(number, keys[0], f"looks like fractions of the image: {rows[0]}. {advice}")
        if self.normalized and pixels and not fractions:
            advice = f"If the {self.noun} are stored in pixels, leave normalized=True out."
            raise judge.refusal(number, keys[0], f"reaches {sizes.max():g} times across its image. {advice}")
        return number, rows


@dataclass(frozen=True, repr=False, kw_only=True)
class Boxes(Coordinates):
    """`tv_tensors.BoundingBoxes`: float32 rows of left, top, right and bottom, in pixels. They batch as a list.

    Args:
        key: One stored list with four numbers for each box, or four lists, in the order of `format`.
        format: How they are stored: "XYXY", "XYWH", "CXCYWH", or TFDS's "YXYX". Where it is not given, boxes that end
            before they start are refused.
        normalized: Whether they are stored as fractions of the image's size. Where it is not given they are pixels,
            and are refused if they look like fractions.
        image: The feature that they lie on.
        optional: Whether the key may be absent from all records. Else that is taken for a misspelling.

    Example:
        >>> edges = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
        >>> features = {"image": rio.Image(key="image/encoded"), "boxes": rio.Boxes(key=edges, normalized=True)}
    """

    annotates, width, noun = "boxes", 4, "boxes"
    format: str = Unstated("XYXY")

    def __post_init__(self) -> None:
        if not isinstance(self.format, Unstated):
            self._set("format", str(getattr(self.format, "value", self.format)).upper())
        check_choice("format", self.format, BOX_FORMATS)
        super().__post_init__()

    def in_order(self, rows: Array) -> Array:
        return to_corners(rows, self.format)

    def _as_stored(self, value: Any) -> Array:
        """`value` is as reading gives it, or BoundingBoxes of another format."""
        given, format = as_array(value), getattr(getattr(value, "format", None), "value", "XYXY")
        if given.dtype.kind not in "iuf" or (given.size and given.shape[1:] != (4,)) or format not in BOX_FORMATS:
            raise BadValueError(
                f"is {given.dtype} of shape {given.shape}. Boxes are rows of left, top, right and bottom"
            )
        corners = to_corners(given.reshape(-1, 4).astype(np.float64), format)
        return from_corners(self._scaled_for_storing(corners, value, "BoundingBoxes"), self.format)

    def judged(self, name: str, judge: Judge) -> Spec:
        number, boxes = self._judged_rows(name, judge)
        inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum()
        if isinstance(self.format, Unstated) and inverted > SHARE_OF_BAD_BOXES * len(boxes):
            advice = "Pass format='XYWH' or 'CXCYWH' if they hold sizes, or format='XYXY'."
            raise judge.refusal(number, self.keys(name)[0], f"has boxes that end before they start. {advice}")
        return IntegerBoxes(**vars(self)) if boxes.dtype == np.int64 else self


@dataclass(frozen=True, repr=False, kw_only=True)
class KeyPoints(Coordinates):
    """`tv_tensors.KeyPoints`: float32 rows of x and y, in pixels. They batch as a list, and need torchvision 0.23.

    Args:
        key: One stored list of x, y pairs, or a list of the x and a list of the y.
        normalized: As in `Boxes`.
        image: The feature that they lie on.
        optional: As in `Boxes`.

    Example:
        >>> features = {"image": rio.Image(), "points": rio.KeyPoints(key=["points/x", "points/y"], normalized=True)}
    """

    annotates, width, noun = "points", 2, "points"

    def _as_stored(self, value: Any) -> Array:
        given = as_array(value)
        if given.dtype.kind not in "iuf" or (given.size and given.shape[-1:] != (2,)):
            raise BadValueError(f"is {given.dtype} of shape {given.shape}. Key points are rows of x and y")
        return self._scaled_for_storing(given.reshape(-1, 2).astype(np.float64), value, "KeyPoints")

    def judged(self, name: str, judge: Judge) -> Spec:
        return IntegerKeyPoints(**vars(self)) if self._judged_rows(name, judge)[1].dtype == np.int64 else self


class IntegerBoxes(Boxes):
    """Boxes that turned out to be stored as int64."""

    kind = Kind.INT64


class IntegerKeyPoints(KeyPoints):
    kind = Kind.INT64


def _rows_in(features: Mapping[Key, Any], keys: tuple[str, ...], width: int) -> Array:
    """Reading reports lists that make no rows."""
    lists: list[Any] = [features.get(Key(key)) for key in keys]
    if all(isinstance(values, np.ndarray) for values in lists):
        with contextlib.suppress(ValueError):
            return np.stack(lists, axis=1).reshape(-1, width)
    return np.zeros((0, width))


class CoordinatesDecoder(Decoder):
    footprint, rule, is_native = Footprint(growth=4), Rule(as_list=True), True

    def __init__(self, spec: Coordinates, name: str, canvas: Canvas) -> None:
        self._spec, self._keys, self._canvas, self.form = spec, spec.keys(name), canvas, spec.noun
        self.fields = [*(Field(Key(key), spec.kind) for key in self._keys), *canvas.fields]

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        own, width = stored[: len(self._keys)], self._spec.width
        counts = self._counts(own)
        as_stored = np.stack([part.values for part in own], axis=1).reshape(-1, width)
        rows = self._spec.in_order(as_stored.astype(np.float64))
        sizes = self._canvas.sizes(stored[len(own) :], context)
        if self._spec.normalized:
            rows = rows * np.tile(sizes[:, ::-1], width // 2).repeat(counts, axis=0)
        by_record = split(np.ascontiguousarray(rows, np.float32), offsets_of(counts))
        return Objects([Corners(own.copy(), tuple(size)) for own, size in zip(by_record, sizes.tolist(), strict=True)])

    def _counts(self, stored: Sequence[Stored]) -> Array:
        """Of each record's rows."""
        lengths, width = np.maximum([part.counts for part in stored], 0), self._spec.width
        for row in np.flatnonzero((lengths != lengths[0]).any(axis=0) | (lengths.sum(axis=0) % width > 0)).tolist():
            for key, part in zip(self._keys, stored, strict=True):
                if part.counts[row] == ABSENT:
                    raise MissingFeatureError(row, Key(key), Role.ANNOTATION)
            found = dict(zip(self._keys, lengths[:, row].tolist(), strict=True))
            problem = f"its {self._spec.noun} do not have {_IN_WORDS[width]} numbers each: the lengths are {found}"
            raise RowError(row, problem, "Correct key=.")
        return lengths.sum(axis=0) // width
