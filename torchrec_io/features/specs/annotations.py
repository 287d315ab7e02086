"""Masks and boxes, which lie on an image."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array, offsets_of
from ...errors import LimitError, plural
from ...images import pillow
from ...images.boxes import LARGEST_FRACTION, SHARE_OF_BAD_BOXES, extent_of, from_corners, to_corners
from ...images.recipe import ImagePlan
from ...payloads.stored import Key, Kind, describe_record
from ..columns import Column, Corners, MaskPixels, Objects, Rule, split
from ..decoders import Context, Decoder
from ..encoding import (
    BadValueError,
    as_array,
    encoded_mask,
)
from ..footprint import Footprint
from ..judging import Judge, SampledRecords
from ..parsing import ABSENT, Field, MissingFeatureError, Role, RowError, Stored
from .base import Spec, Unstated, ValueType
from .images import Image, note_bad_images, refuse_drawings
from .raw import ListShapedRaw, Raw, RawDecoder

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH", "YXYX")


@dataclass(frozen=True, repr=False, kw_only=True)
class Annotation(Spec):
    """It belongs to an image, and a record with no objects may leave it out."""

    key: str | Sequence[str] | None = None
    image: str = "image"
    optional: bool = False

    def keys(self, name: str) -> tuple[str, ...]:
        keys: Any = name if self.key is None else self.key
        return keys if isinstance(keys, tuple) else (keys,)

    @property
    def is_required(self) -> bool:
        return True

    def _canvas(self, name: str, others: Mapping[str, Any]) -> Canvas | None:
        image = image_of(self, name, others)
        return None if image is None else Canvas(others[image], image)

    def _records_with_objects(self, key: str, judge: Judge) -> SampledRecords:
        """Records with no objects may lack an annotation, so a misspelt key shows nowhere else."""
        records = judge.records_with(key)
        if records == [] and not self.optional:
            number, features = judge.sample[0]
            advice = "Correct key=, or pass optional=True if these records have no objects."
            problem = f"is in none of the records that were looked at. {advice}\n{describe_record(features)}"
            raise judge.refusal(number, key, problem)
        return records or []


@dataclass(frozen=True, repr=False, kw_only=True)
class Mask(Annotation):
    """A `tv_tensors.Mask` of class numbers, which torchvision's v2 transforms never interpolate.

    It is uint8 of shape (height, width), or int32 if the file has 16 bits. Palette indexes are kept.

    Args:
        key: The stored name, if it differs from the sample's. It holds a PNG, or another image file.
        shape: `(None,)` stacks one mask for each object. These batch as a list.
        image: The feature that it lies on, and whose size an empty stack has.
        optional: Whether a stack's key may be absent from all records. Else that is taken for a misspelling.

    Example:
        >>> features = {"image": rio.Image(), "mask": rio.Mask(key="image/segmentation/class/encoded")}
    """

    annotates = "mask"
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.key, str | None):
            raise TypeError(f"key must be a string; got {self.key!r}.")
        self._set("shape", tuple(self.shape) if isinstance(self.shape, list) else self.shape)
        self._require("shape", ((), (None,)))

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return MaskDecoder(self, name, self._canvas(name, others))

    def stored(self, name: str, value: Any, record: dict[Key, Any]) -> list[tuple[Key, Any]]:
        files = None if value is None else list(map(encoded_mask, value if self.shape else [value]))
        return [(Key(self.keys(name)[0]), files)]

    def value_type(self) -> ValueType | None:
        return ValueType("int32", (*self.shape, None, None))

    def judged(self, name: str, judge: Judge) -> Spec:
        [key] = self.keys(name)
        if self.shape:
            self._records_with_objects(key, judge)
        advice = "Read it with Image('RGBA'), and make a Mask of channel 3 in a transform."
        refuse_drawings(judge.first_values(Key(key)), key, judge, advice)
        return self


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


def image_of(spec: Annotation, name: str, by_name: Mapping[str, Any]) -> str | None:
    """The name of the feature that it lies on. A mask can do without."""
    image: Any = by_name.get(spec.image)
    is_encoded = isinstance(image, Image) and not image.shape
    is_raw = isinstance(image, ListShapedRaw) or (isinstance(image, Raw) and len(image.shape) in (2, 3))
    if (is_encoded or is_raw) and not image.sequence:
        return spec.image
    images = [own for own, other in by_name.items() if isinstance(other, Image) and not other.shape]
    if spec.image == Annotation.image and len(images) == 1:
        return images[0]
    if isinstance(spec, Mask) and spec.image == Annotation.image:
        return None
    raise ValueError(
        f"{name!r} lies on the feature {spec.image!r}, and there is no single Image or Raw image of that name among "
        f"{list(by_name)}. Add it to the features, or name it with image=."
    )


class Canvas:
    """Finds the stored size of a record's image, without decoding it."""

    def __init__(self, spec: Image | Raw, name: str) -> None:
        self._raw = RawDecoder(spec, name) if isinstance(spec, Raw) else None
        self.fields = self._raw.fields if self._raw else [Field(Key(str(spec.key or name)), Kind.BYTES, 1)]

    def prepared(self, stored: Sequence[Stored]) -> Sequence[Stored]:
        return self._raw.joined(stored) if self._raw else stored

    def size(self, row: int, stored: Sequence[Stored], context: Context) -> tuple[int, int]:
        """`stored` is from `prepared`."""
        key = self.fields[0].key
        if stored[0].counts[row] < 0:
            raise MissingFeatureError(row, key, Role.ANNOTATION)
        data = stored[0].values.view(row)
        if self._raw:
            shape = self._raw.shape_of(row, len(data), stored)
            if len(shape) < 2:
                raise RowError(row, f"{key.name!r} has shape {shape}, so it is no image", "Correct image=.")
            is_planar = len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] not in (1, 3, 4)
            return (shape[1], shape[2]) if is_planar else (shape[0], shape[1])
        try:
            return pillow.open_image(data).size[::-1]
        except (pillow.BadImageError, LimitError) as error:
            note_bad_images({0: error}, np.array([row]), key.name, context)
            return 0, 0


def _offsets(stored: Stored) -> Array:
    return offsets_of(np.maximum(stored.counts, 0))


class MaskDecoder(Decoder):
    form = "a mask"

    def __init__(self, spec: Mask, name: str, canvas: Canvas | None) -> None:
        [self._key], self._is_stack = spec.keys(name), bool(spec.shape)
        self._canvas = canvas if self._is_stack else None
        self.fields = [Field(Key(self._key), Kind.BYTES), *(self._canvas.fields if self._canvas else ())]
        self.rule = Rule(as_list=self._is_stack)

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        files_by_row = split(list(stored[0].values.views()), _offsets(stored[0]))
        stored = [stored[0], *(self._canvas.prepared(stored[1:]) if self._canvas else ())]
        return Objects([self._masks(row, files, stored, context) for row, files in enumerate(files_by_row)])

    def _masks(self, row: int, files: list[memoryview], stored: Sequence[Stored], context: Context) -> Any:
        if not self._is_stack and stored[0].counts[row] < 0:
            raise MissingFeatureError(row, Key(self._key), Role.ANNOTATION)
        if not self._is_stack and len(files) != 1:
            advice = "For one mask for each object, pass shape=(None,)."
            raise RowError(row, f"{self._key!r} has {plural(len(files), 'mask')}", advice)
        if not files:
            size = self._canvas.size(row, stored[1:], context) if self._canvas else (0, 0)
            return np.zeros((0, *size), np.uint8).view(MaskPixels)
        try:
            masks = [self._plane_of(pillow.class_numbers(file), row) for file in files]
        except (pillow.BadImageError, LimitError) as error:
            note_bad_images({0: error}, np.array([row]), self._key, context)
            return None
        if len(sizes := {mask.shape for mask in masks}) > 1:
            advice = "Read them with Image(None, shape=(None,))."
            raise RowError(row, f"the masks of {self._key!r} differ in size: {sorted(sizes)}", advice)
        return (np.stack(masks) if self._is_stack else masks[0]).view(MaskPixels)

    def _plane_of(self, numbers: Array, row: int) -> Array:
        if numbers.shape[2] > 2 and (numbers[..., 1:3] != numbers[..., :1]).any():
            spec = "Image(None, shape=(None,))" if self._is_stack else "Image(None)"
            advice = f"Read it with {spec}, and turn its colours into class numbers in a transform."
            raise RowError(row, f"{self._key!r} is a colour image, where a mask has one number for each pixel", advice)
        return np.ascontiguousarray(numbers[..., 0])


class BoxesDecoder(Decoder):
    footprint, form, rule = Footprint(growth=4), "boxes", Rule(as_list=True)

    def __init__(self, spec: Boxes, name: str, canvas: Canvas) -> None:
        self._spec, self._keys, self._canvas = spec, spec.keys(name), canvas
        kind = Kind.INT64 if isinstance(spec, IntegerBoxes) else Kind.FLOAT
        self.fields = [*(Field(Key(key), kind) for key in self._keys), *canvas.fields]

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        own, of_image = stored[: len(self._keys)], self._canvas.prepared(stored[len(self._keys) :])
        boxes = []
        for row, lists in enumerate(zip(*(split(part.values, _offsets(part)) for part in own), strict=True)):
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
