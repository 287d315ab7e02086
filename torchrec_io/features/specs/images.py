"""Encoded images."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ... import _native
from ..._util.arrays import Array
from ..._util.checks import check_choice
from ..._util.spans import Spans
from ..._util.trees import map_leaves
from ...errors import ImageError, RecordError
from ...formats.sniffing import image_format
from ...images.decoding import CHANNELS, DecodedImages, ImageMaker, stated_sizes
from ...images.layouts import PixelLayout, image_facts, is_drawn_in_alpha, is_lost_in_8_bits
from ...images.pillow import UnfitImageError
from ...images.recipe import Form, ImagePlan, Recipe
from ...images.rendering import NO_BOXES, ImageBoxes
from ...payloads.stored import Key, Values
from ..columns import Column, Dense, FeaturePath, Objects, Pixels, Zipped
from ..decoders import Context, Decoder, StringsDecoder
from ..encoding import (
    check_shape,
    encoded_image,
)
from ..following import Following
from ..footprint import Footprint
from ..judging import Judge
from ..parsing import RowError, Stored
from .base import Spec, StoredSpec, Unstated, ValueType

IMAGE_MODES = ("RGB", "L", "RGBA", None)
_DEEP_LAYOUTS = (PixelLayout.DEEP_GRAY, PixelLayout.OTHER)
_DECODED_IMAGES = 3


def note_bad_images(failures: dict[int, Exception], rows: Array, key: str, context: Context) -> None:
    for image, error in sorted(failures.items()):
        if isinstance(error, RecordError):  # no damage, so it may not be skipped
            raise RowError(rows[image], f"{key!r}: {error}".rstrip("."), kind=type(error))
        if isinstance(error, UnfitImageError):
            raise RowError(rows[image], f"{key!r} {error}")
        context.damage.setdefault(int(rows[image]), (ImageError, f"{key!r} {error}"))


def _as_pixels(images: Any) -> Any:
    return map_leaves(lambda array: array.view(Pixels), images, lambda value: isinstance(value, np.ndarray))


def column_of(decoded: DecodedImages, plan: ImagePlan) -> Column:
    columns: list[Column] = []
    for images, recipe in zip(decoded.views, plan.recipes, strict=True):
        marked = _as_pixels(images) if recipe.form is Form.IMAGE else images
        columns.append(Objects(marked) if isinstance(marked, list) else Dense(marked))
    return Zipped(tuple(columns)) if plan.gives_views else columns[0]


def footprint_of(plan: ImagePlan, channels: int) -> Footprint:
    sizes = [recipe.result_bytes(channels) for recipe in plan.recipes]
    return Footprint(sum(filter(None, sizes)), inflates=None in sizes)


class ImageDecoder(StringsDecoder):
    """Images as they are stored: one in each record, or frames."""

    footprint = Footprint(inflates=True)

    def __init__(self, spec: Image, name: str) -> None:
        super().__init__(spec, name, spec.shape)
        as_pil = spec.output == "pil"
        self._maker = ImageMaker(spec.mode, ImagePlan((Recipe(form=Form.PIL if as_pil else Form.IMAGE),)))
        self.form = "a PIL image" if as_pil else None
        self._default = _as_pixels(self._default)

    def _decode_all(self, strings: Spans, rows: Array, stored: Sequence[Stored], context: Context) -> list[Any] | Array:
        [images], failures = self._maker.decode(strings, threads=context.threads)
        note_bad_images(failures, rows, self.fields[0].key.name, context)
        return _as_pixels(images)


class FusedImageDecoder(StringsDecoder):
    """One image in each record, transformed as it is decoded."""

    def __init__(self, spec: Image, name: str, plan: ImagePlan) -> None:
        super().__init__(spec, name)
        self._plan, self._maker, self.is_native = plan, ImageMaker(spec.mode, plan), bool(_native.jpeg)
        self.form = "a PIL image" if plan.recipes[0].form is Form.PIL and not plan.gives_views else None
        self.footprint, self.is_random = footprint_of(plan, CHANNELS[spec.mode or "RGBA"]), plan.is_random

    def build(self, stored: Sequence[Stored], context: Context, boxes: ImageBoxes = NO_BOXES) -> Column:
        column, field = stored[0], self.fields[0]
        self._rows_to_fill(column, field)  # raises, since there is no default
        decoded = self._maker.decode(column.values, context.seeds_for(self.name), context.threads, boxes)
        note_bad_images(decoded.failures, np.arange(len(column.counts)), field.key.name, context)
        return column_of(decoded, self._plan)

    def build_with_followers(
        self, path: FeaturePath, stored: Sequence[Stored], context: Context, others: Mapping[FeaturePath, Column]
    ) -> dict[FeaturePath, Column]:
        following = Following(self._plan, others, stated_sizes(stored[0].values)[0], context.seeds_for(self.name))
        return {path: self.build(stored, context, following.boxes), **following.moved(context.damage.keys())}


def refuse_drawings(files: list[tuple[int, bytes]], key: str, judge: Judge, advice: str) -> None:
    verdicts = ((number, is_drawn_in_alpha(data)) for number, data in files[:_DECODED_IMAGES])
    number, is_drawn = next((pair for pair in verdicts if pair[1] is not None), (0, False))
    if is_drawn:
        raise judge.refusal(number, key, f"has one colour, and is drawn in its alpha channel. {advice}")


@dataclass(frozen=True, repr=False)
class Image(StoredSpec):
    """A JPEG, PNG, WebP, BMP, GIF, TIFF or JPEG 2000 file as a uint8 CHW `tv_tensors.Image`, or as a PIL image.

    The format is told from the bytes. EXIF rotation is ignored, as in TensorFlow.

    Args:
        mode: "RGB", "L" or "RGBA", which keep the high byte of 16 bits. `None` keeps the stored channels, palette
            indexes and type of number, and is the only mode for floats, signed and 32-bit values. Where it is not
            given, deep scans and drawings in the alpha channel are refused.
        first_frame: Whether the first page of a TIFF stack or frame of an animation is enough. Else they are refused.
        output: "tensor", or "pil" for timm's and torchvision's v1 transforms.
        fuse: False runs its transform in Python, as written.
        shape: `(None,)` is a list of frames, each a file of its own.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> rio.RecordDataset("train/*", {"image": rio.Image("L")})[0]["image"].shape
        torch.Size([1, 48, 64])
    """

    mode: str | None = Unstated("RGB")
    _: KW_ONLY
    first_frame: bool = False
    output: str = "tensor"
    fuse: bool = True
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        check_choice("mode", self.mode, IMAGE_MODES)
        check_choice("output", self.output, ("tensor", "pil"))
        if len(self.shape) > 1:
            raise ValueError("An Image's shape counts frames, as in (None,), not pixels. Resize with a transform.")
        super().__post_init__()

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return FusedImageDecoder(self, name, plan) if plan else ImageDecoder(self, name)

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        check_shape((len(value),) if self.shape else (), self.shape)
        return list(map(encoded_image, value if self.shape else [value]))

    def value_type(self) -> ValueType | None:
        return ValueType("uint8" if self.mode else "int32", (*self.whole_shape, None, None, None))

    def judged(self, name: str, judge: Judge) -> Spec:
        key, is_mode_stated = str(self.key or name), not isinstance(self.mode, Unstated)
        files = [] if self.first_frame and is_mode_stated else judge.first_values(Key(key, self.sequence))
        others = [(number, data) for number, data in files if image_format(data) != "JPEG"]
        layouts = [(number, data, image_facts(data).layout) for number, data in others]
        several = [(number, data) for number, data, layout in layouts if layout is PixelLayout.FRAMES]
        for number, data in several if not self.first_frame else ():
            if 2 * len(several) > len(files) or image_format(data) == "TIFF":  # a stray GIF is a photo like the others
                advice = "Read it with Bytes and decode it in a transform, or pass first_frame=True."
                raise judge.refusal(number, key, f"has several frames, and Image gives one. {advice}")
        if is_mode_stated:
            return self
        deep = [(number, data) for number, data, layout in layouts if layout in _DEEP_LAYOUTS]
        if deep and is_lost_in_8_bits(deep[0][1]):
            advice = "Pass mode=None to keep them, or mode='RGB' to keep the high byte."
            raise judge.refusal(deep[0][0], key, f"has 16-bit values, of which 8 bits keep little. {advice}")
        refuse_drawings(others, key, judge, "Pass mode='RGBA' to keep it, or mode='RGB' to drop it.")
        return self
