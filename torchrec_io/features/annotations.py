"""The decoders of masks and boxes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of
from ..errors import LimitError, plural
from ..images import pillow
from ..images.boxes import extent_of, to_corners
from ..payloads.stored import Key, Kind
from . import specs
from .columns import Column, Corners, MaskPixels, Objects, Rule, split
from .decoders import Context, Decoder
from .footprint import Footprint
from .image_decoders import note_bad_images
from .parsing import ABSENT, Field, MissingFeatureError, Role, RowError, Stored
from .raw_arrays import ListShapedRaw, RawDecoder


@dataclass(frozen=True, repr=False, kw_only=True)
class IntegerBoxes(specs.Boxes):
    """Boxes that turned out to be stored as int64."""


def image_of(spec: specs.Annotation, name: str, by_name: Mapping[str, Any]) -> str | None:
    """The name of the feature that it lies on. A mask can do without."""
    image: Any = by_name.get(spec.image)
    is_encoded = isinstance(image, specs.Image) and not image.shape
    is_raw = isinstance(image, ListShapedRaw) or (isinstance(image, specs.Raw) and len(image.shape) in (2, 3))
    if (is_encoded or is_raw) and not image.sequence:
        return spec.image
    images = [own for own, other in by_name.items() if isinstance(other, specs.Image) and not other.shape]
    if spec.image == specs.Annotation.image and len(images) == 1:
        return images[0]
    if isinstance(spec, specs.Mask) and spec.image == specs.Annotation.image:
        return None
    raise ValueError(
        f"{name!r} lies on the feature {spec.image!r}, and there is no single Image or Raw image of that name among "
        f"{list(by_name)}. Add it to the features, or name it with image=."
    )


class Canvas:
    """Finds the stored size of a record's image, without decoding it."""

    def __init__(self, spec: specs.Image | specs.Raw, name: str) -> None:
        self._raw = RawDecoder(spec, name) if isinstance(spec, specs.Raw) else None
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

    def __init__(self, spec: specs.Mask, name: str, canvas: Canvas | None) -> None:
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

    def __init__(self, spec: specs.Boxes, name: str, canvas: Canvas) -> None:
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


def annotation_decoder(spec: specs.Annotation, name: str, by_name: Mapping[str, Any]) -> Decoder:
    image = image_of(spec, name, by_name)
    canvas = None if image is None else Canvas(by_name[image], image)
    if isinstance(spec, specs.Mask):
        return MaskDecoder(spec, name, canvas)
    assert isinstance(spec, specs.Boxes) and canvas
    return BoxesDecoder(spec, name, canvas)
