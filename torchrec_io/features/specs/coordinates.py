"""Boxes and key points."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ...images.boxes import LARGEST_FRACTION, SHARE_OF_BAD_BOXES, extent_of, from_corners, to_corners
from ...images.recipe import ImagePlan
from ...payloads.stored import Key, Kind
from ..columns import Column, Corners, Objects, Rule, split
from ..decoders import Context, Decoder
from ..encoding import (
    BadValueError,
    as_array,
)
from ..footprint import Footprint
from ..judging import Judge
from ..parsing import ABSENT, Field, MissingFeatureError, Role, RowError, Stored
from .annotations import Annotation, Canvas, edges_of
from .base import Spec, Unstated, ValueType

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH", "YXYX")


@dataclass(frozen=True, repr=False, kw_only=True)
class Boxes(Annotation):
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

    annotates = "boxes"
    format: str = Unstated("XYXY")
    normalized: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.format, Unstated):
            self._set("format", str(getattr(self.format, "value", self.format)).upper())
        self._require("format", BOX_FORMATS)
        self._set("key", tuple(self.key) if isinstance(self.key, list) else self.key)
        keys = self.keys("")
        if not all(isinstance(key, str) for key in keys) or len(keys) not in (1, 4):
            raise ValueError(f"The key of Boxes is one stored name, or a list of four; got {self.key!r}.")

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        canvas = self._canvas(name, others)
        assert canvas
        return BoxesDecoder(self, name, canvas)

    def stored(self, name: str, value: Any, record: dict[Key, Any]) -> list[tuple[Key, Any]]:
        keys = self.keys(name)
        lists = [None] * len(keys) if value is None else _box_lists(self, value, len(keys))
        return list(zip(map(Key, keys), lists, strict=True))

    def value_type(self) -> ValueType | None:
        return ValueType("float32", (None, 4))

    def judged(self, name: str, judge: Judge) -> Spec:
        keys = self.keys(name)
        records, *_ = [self._records_with_objects(key, judge) for key in keys]
        found = [(number, boxes) for number, features in records if (boxes := _boxes_in(features, keys)) is not None]
        if not found:
            return self
        boxes, number = np.concatenate([own for _, own in found]), found[0][0]
        sizes = np.abs(boxes[boxes.any(axis=1)]).max(axis=1)  # rows of zeros are padding
        fractions, pixels = np.count_nonzero(sizes <= LARGEST_FRACTION), np.count_nonzero(sizes > LARGEST_FRACTION)
        if self.normalized is None and fractions > pixels and boxes.dtype != np.int64:
            advice = "Pass normalized=True, or normalized=False if they are pixels."
            raise judge.refusal(number, keys[0], f"looks like fractions of the image: {boxes[0]}. {advice}")
        if self.normalized and pixels and not fractions:
            advice = "If the boxes are stored in pixels, leave normalized=True out."
            raise judge.refusal(number, keys[0], f"reaches {sizes.max():g} times across its image. {advice}")
        is_inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
        if isinstance(self.format, Unstated) and is_inverted.mean() > SHARE_OF_BAD_BOXES:
            advice = "Pass format='XYWH' or 'CXCYWH' if they hold sizes, or format='XYXY'."
            raise judge.refusal(number, keys[0], f"has boxes that end before they start. {advice}")
        return IntegerBoxes(**vars(self)) if boxes.dtype == np.int64 else self


@dataclass(frozen=True, repr=False, kw_only=True)
class IntegerBoxes(Boxes):
    """Boxes that turned out to be stored as int64."""


def _boxes_in(features: Mapping[Key, Any], keys: tuple[str, ...]) -> Array | None:
    """None if it has none. Reading reports lists that make no boxes."""
    lists: list[Any] = [features.get(Key(key)) for key in keys]
    if not all(isinstance(values, np.ndarray) and values.size for values in lists):
        return None
    with contextlib.suppress(ValueError):
        return np.stack(lists, axis=1).reshape(-1, 4)
    return None


def _box_lists(spec: Boxes, value: Any, count: int) -> list[Array]:
    """`value` is as reading gives it, or BoundingBoxes of another format."""
    given, format = as_array(value), getattr(getattr(value, "format", None), "value", "XYXY")
    if given.dtype.kind not in "iuf" or (given.size and given.shape[1:] != (4,)) or format not in BOX_FORMATS:
        raise BadValueError(f"is {given.dtype} of shape {given.shape}. Boxes are rows of left, top, right and bottom")
    corners = to_corners(given.reshape(-1, 4).astype(np.float64), format)
    if spec.normalized and given.size:
        if not hasattr(value, "canvas_size"):
            raise BadValueError(
                "is to be stored normalized, so give it as tv_tensors.BoundingBoxes, which has a canvas"
            )
        corners = corners / extent_of(value.canvas_size)
    boxes = from_corners(corners, spec.format).astype(np.float32)
    return [boxes.ravel()] if count == 1 else list(np.ascontiguousarray(boxes.T))


class BoxesDecoder(Decoder):
    footprint, form, rule = Footprint(growth=4), "boxes", Rule(as_list=True)

    def __init__(self, spec: Boxes, name: str, canvas: Canvas) -> None:
        self._spec, self._keys, self._canvas = spec, spec.keys(name), canvas
        kind = Kind.INT64 if isinstance(spec, IntegerBoxes) else Kind.FLOAT
        self.fields = [*(Field(Key(key), kind) for key in self._keys), *canvas.fields]

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        own, of_image = stored[: len(self._keys)], self._canvas.prepared(stored[len(self._keys) :])
        boxes = []
        for row, lists in enumerate(zip(*(split(part.values, edges_of(part)) for part in own), strict=True)):
            corners = to_corners(self._rows_of_four(row, lists, own).astype(np.float64), self._spec.format)
            size = self._canvas.size(row, of_image, context)
            corners = corners * extent_of(size) if self._spec.normalized else corners
            boxes.append(Corners(np.ascontiguousarray(corners, np.float32), size))
        return Objects(boxes)

    def _rows_of_four(self, row: int, lists: Sequence[Array], stored: Sequence[Stored]) -> Array:
        lengths = [len(values) for values in lists]
        if len(lists) == 1 and lengths[0] % 4 == 0:
            return lists[0].reshape(-1, 4)
        if len(lists) == 4 and len(set(lengths)) == 1:
            return np.stack(lists, axis=1)
        for key, part in zip(self._keys, stored, strict=True):
            if part.counts[row] == ABSENT:
                raise MissingFeatureError(row, Key(key), Role.ANNOTATION)
        counts = dict(zip(self._keys, lengths, strict=True))
        raise RowError(row, f"its boxes do not have four numbers each: the lengths are {counts}", "Correct key=.")
