"""Masks, as image files or as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ...errors import LimitError, plural
from ...images import pillow
from ...images.recipe import ImagePlan
from ...payloads.stored import Key, Kind
from ..columns import Column, MaskPixels, Objects, Rule, split
from ..decoders import Context, Decoder
from ..encoding import (
    encoded_mask,
)
from ..judging import Judge
from ..parsing import Field, MissingFeatureError, Role, RowError, Stored
from .annotations import Annotation, Canvas, edges_of
from .base import Spec, ValueType
from .images import note_bad_images, refuse_drawings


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


class MaskDecoder(Decoder):
    form = "a mask"

    def __init__(self, spec: Mask, name: str, canvas: Canvas | None) -> None:
        [self._key], self._is_stack = spec.keys(name), bool(spec.shape)
        self._canvas = canvas if self._is_stack else None
        self.fields = [Field(Key(self._key), Kind.BYTES), *(self._canvas.fields if self._canvas else ())]
        self.rule = Rule(as_list=self._is_stack)

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        files_by_row = split(list(stored[0].values.views()), edges_of(stored[0]))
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
