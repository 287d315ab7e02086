"""Masks, as image files or as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ..._util.checks import check_choice
from ...errors import LimitError, plural
from ...images import pillow
from ...images.recipe import ImagePlan
from ...payloads.dtypes import DType
from ...payloads.stored import Key, Kind
from ..columns import Column, MaskPixels, Objects, Rule, split
from ..decoders import NO_DEFAULT, Context, Decoder, Grouped
from ..encoding import encoded_mask
from ..judging import Judge
from ..parsing import Field, MissingFeatureError, Role, RowError, Stored
from .annotations import Annotation, Canvas
from .base import Spec, ValueType
from .images import note_bad_images, refuse_drawings
from .raw import Raw, RawDecoder


@dataclass(frozen=True, repr=False, kw_only=True)
class Mask(Annotation):
    """A `tv_tensors.Mask` of class numbers, which torchvision's v2 transforms never interpolate.

    It is uint8 of shape (height, width), or int32 if the file has 16 bits. Palette indexes are kept.

    Args:
        key: The stored name, if it differs from the sample's. It holds a PNG or another image file.
        raw: A dtype, for a mask that is stored as the bytes of a plain array.
        shape: `(None,)` stacks one mask for each object. These batch as a list. With `raw` it is the array's shape, as
            in `Raw`: height and width, after an axis of objects if it is a stack.
        image: The feature that it lies on, and whose size an empty stack has.
        optional: Whether a stack's key may be absent from all records. Else that is taken for a misspelling.

    Example:
        >>> features = {"image": rio.Image(), "mask": rio.Mask(key="image/segmentation/class/encoded")}
    """

    annotates = "mask"
    shape: tuple[int | str | None, ...] | str = ()
    raw: DType | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.key, str | None):
            raise TypeError(f"key must be a string; got {self.key!r}.")
        self._set("shape", tuple(self.shape) if isinstance(self.shape, list) else self.shape)
        if self.raw is None:
            return check_choice("shape", self.shape, ((), (None,)))
        array = Raw(self.raw, self.shape)
        self._set("raw", array.dtype)
        self._set("shape", array.shape)
        if len(array.shape) not in (2, 3) and not (len(array.shape) == 1 and array.size_list):
            raise ValueError(f"A raw mask's shape is (height, width), or (objects, height, width); got {self.shape}.")

    @property
    def is_stack(self) -> bool:
        return bool(self.shape) if self.raw is None else len(self.shape) == 3 and self.shape[-1] != 1

    def as_raw(self, name: str) -> Raw:
        default = [] if self.is_stack and not isinstance(self.shape[0], int) else NO_DEFAULT
        return Raw(str(self.raw), self.shape, key=self.keys(name)[0], default=default)

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return (MaskDecoder if self.raw is None else RawMaskDecoder)(self, name, self._canvas(name, others))

    def stored(self, name: str, value: Any, record: dict[Key, Any]) -> list[tuple[Key, Any]]:
        if self.raw is not None:
            return self.as_raw(name).stored(name, value, record)
        files = None if value is None else list(map(encoded_mask, value if self.shape else [value]))
        return [(Key(self.keys(name)[0]), files)]

    def value_type(self) -> ValueType | None:
        is_widened = self.raw is None or self.raw == "uint16"
        return ValueType("int32" if is_widened else str(self.raw), (None,) * (2 + self.is_stack))

    def judged(self, name: str, judge: Judge) -> Spec:
        [key] = self.keys(name)
        if self.is_stack:
            self._records_with_objects(key, judge)
        if self.raw is not None:
            return self
        advice = "Read it with Image('RGBA'), and make a Mask of channel 3 in a transform."
        refuse_drawings(judge.first_values(Key(key)), key, judge, advice)
        return self


class MaskDecoder(Decoder):
    form = "a mask"

    def __init__(self, spec: Mask, name: str, canvas: Canvas | None) -> None:
        [self._key], self._is_stack = spec.keys(name), spec.is_stack
        self._canvas = canvas if self._is_stack else None
        self._own_fields = self._fields_of(spec, name)
        self.fields = [*self._own_fields, *(self._canvas.fields if self._canvas else ())]
        self.rule = Rule(as_list=self._is_stack)

    def _fields_of(self, spec: Mask, name: str) -> Sequence[Field]:
        return [Field(Key(self._key), Kind.BYTES)]

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        count = len(self._own_fields)
        masks = self._decoded(stored[:count], context)
        empty = [row for row, own in enumerate(masks) if own is not None and not own.size]
        sizes = self._canvas.sizes(stored[count:], context) if empty and self._canvas else None
        for row in empty if sizes is not None else ():
            masks[row] = np.zeros((0, *sizes[row]), masks[row].dtype)  # type: ignore[index]
        return Objects([None if own is None else own.view(MaskPixels) for own in masks])

    def _decoded(self, stored: Sequence[Stored], context: Context) -> list[Any]:
        files_by_row = split(list(stored[0].values.views()), Grouped(stored[0], self.fields[0]).by_record)
        return [self._masks(row, files, stored, context) for row, files in enumerate(files_by_row)]

    def _masks(self, row: int, files: list[memoryview], stored: Sequence[Stored], context: Context) -> Any:
        if not self._is_stack and stored[0].counts[row] < 0:
            raise MissingFeatureError(row, Key(self._key), Role.ANNOTATION)
        if not self._is_stack and len(files) != 1:
            advice = "For one mask for each object, pass shape=(None,)."
            raise RowError(row, f"{self._key!r} has {plural(len(files), 'mask')}", advice)
        if not files:
            return np.zeros((0, 0, 0), np.uint8)
        try:
            masks = [self._plane_of(pillow.class_numbers(file), row) for file in files]
        except (pillow.BadImageError, LimitError) as error:
            note_bad_images({0: error}, np.array([row]), self._key, context)
            return None
        if len(sizes := {mask.shape for mask in masks}) > 1:
            advice = "Read them with Image(None, shape=(None,))."
            raise RowError(row, f"the masks of {self._key!r} differ in size: {sorted(sizes)}", advice)
        return np.stack(masks) if self._is_stack else masks[0]

    def _plane_of(self, numbers: Array, row: int) -> Array:
        if numbers.shape[2] > 2 and (numbers[..., 1:3] != numbers[..., :1]).any():
            spec = "Image(None, shape=(None,))" if self._is_stack else "Image(None)"
            advice = f"Read it with {spec}, and turn its colours into class numbers in a transform."
            raise RowError(row, f"{self._key!r} is a colour image, where a mask has one number for each pixel", advice)
        return np.ascontiguousarray(numbers[..., 0])


class RawMaskDecoder(MaskDecoder):
    def _fields_of(self, spec: Mask, name: str) -> Sequence[Field]:
        self._arrays = RawDecoder(spec.as_raw(name), name)
        return self._arrays.fields

    def _decoded(self, stored: Sequence[Stored], context: Context) -> list[Any]:
        masks = list(map(self._arrays.build(stored, context).row, range(len(context.numbers))))
        for row, mask in enumerate(masks):
            mask = mask[..., 0] if mask.ndim == 3 and mask.shape[2] == 1 and not self._is_stack else mask
            if mask.ndim != 2 + self._is_stack:
                advice = "Give a stack the shape (None, height, width), with numbers or the names of features."
                raise RowError(row, f"{self._key!r} has the shape {mask.shape}", advice)
            masks[row] = mask.astype(np.int32) if mask.dtype == np.uint16 else mask  # torch cannot resize those
        return masks
