"""All that is to be done to a feature's images: operations, and then the output's type."""

from __future__ import annotations

import enum
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array
from ..payloads.dtypes import numpy_dtype
from .operations import InOrder, Size

OUTPUT_DTYPES = ("uint8", "float32", "float16", "bfloat16")  # in the order of OutputType in _native/pixels/pixels.h


class Form(enum.Enum):
    """What a sample holds."""

    PIL = enum.auto()
    IMAGE = enum.auto()  # a tv_tensors.Image
    TENSOR = enum.auto()


@dataclass(frozen=True)
class Recipe:
    operations: InOrder = InOrder()  # noqa: RUF009
    form: Form = Form.IMAGE
    dtype: str = "uint8"
    values: bytes = b""  # for each channel, the floats that its 256 levels become

    @functools.cached_property
    def program(self) -> Array:
        return np.array(self.operations.encode(), np.float64)

    @functools.cached_property
    def size(self) -> Size | None:
        """Of every result, if they have the same."""
        return self.operations.size_after(None)

    def result_bytes(self, channels: int) -> int | None:
        pixel_bytes = 4 if self.form is Form.PIL else channels * numpy_dtype(self.dtype).itemsize
        return self.size and math.prod(self.size) * pixel_bytes


class Followers(NamedTuple):
    """The features that move with an image, by their paths."""

    masks: tuple[tuple[str, ...], ...] = ()
    points: tuple[tuple[str, ...], ...] = ()
    boxes: tuple[str, ...] | None = None
    are_fractions: bool = False  # the boxes, as TFDS has them
    by_box: tuple[tuple[str, ...], ...] = ()  # labels and stacks of masks, which lose the rows of dropped boxes
    mask_dtype: str = ""  # if they are converted
    are_plain: bool = False  # they end as plain tensors

    @property
    def paths(self) -> list[tuple[str, ...]]:
        return [*self.masks, *self.points, *self.by_box, *filter(None, [self.boxes])]


class ImagePlan(NamedTuple):
    recipes: tuple[Recipe, ...]
    gives_views: bool = False  # else there is one recipe, and its result is the feature
    followers: Followers | None = None

    @property
    def is_random(self) -> bool:
        return any(recipe.operations.is_random for recipe in self.recipes)
