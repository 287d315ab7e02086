"""Runs recipes in C, on JPEGs or on pixels that are decoded already."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._util.arrays import Array
from .._util.limits import IMAGE_PIXELS
from .._util.recycling import Recycler
from .._util.spans import Spans
from ..errors import CropError
from .recipe import OUTPUT_DTYPES, Recipe
from .results import allocate


class _Outcome(enum.IntEnum):
    DRAWN = 0
    TOO_SMALL = 1
    TOO_LARGE = 2


class ImageBoxes(NamedTuple):
    """Image i has the float32 rows from edges[i] to edges[i + 1]. Both are empty if no image has any."""

    corners: Array = np.zeros((0, 4), np.float32)
    edges: Array = np.zeros(0, np.int64)

    def take(self, images: slice) -> ImageBoxes:
        return ImageBoxes(self.corners, self.edges[images.start : None if images.stop is None else images.stop + 1])

    def of(self, image: int) -> Array:
        return self.corners[self.edges[image] : self.edges[image + 1]] if len(self.edges) else self.corners


NO_BOXES = ImageBoxes()


def _failure(outcome: int, height: int, width: int) -> Exception:
    if outcome == _Outcome.TOO_LARGE:
        return IMAGE_PIXELS.error(height * width, f"an image transformed to {width}×{height}")
    return CropError(
        f"an image of {width}×{height} is too small for its transform. "
        "Resize it first, or give RandomCrop pad_if_needed=True"
    )


class Rendering:
    """Makes every random choice for some images, and has room for their `results`, by recipe.

    Threads may fill in different images at once. An image that cannot be rendered is added to `failures`.
    """

    def __init__(
        self,
        recipes: Sequence[Recipe],
        recyclers: Sequence[Recycler],
        channels: int,
        sizes: Array,
        seeds: Array,
        failures: dict[int, Exception],
        boxes: ImageBoxes = NO_BOXES,
    ) -> None:
        self._recipes, self._sizes, self._seeds, self._boxes = recipes, sizes, seeds, boxes
        measures = np.empty((len(recipes), len(sizes), 4), np.int64)
        most_pixels = IMAGE_PIXELS.value
        for recipe, out in zip(recipes, measures, strict=True):
            _native.pixels.measure(recipe.program, sizes, seeds, most_pixels, out, *boxes)
        for view, index in np.argwhere(measures[..., 0] != _Outcome.DRAWN).tolist():
            failures.setdefault(index, _failure(*measures[view, index, :3].tolist()))
        self.shrinks = measures[..., 3].min(axis=0)  # how many times smaller each image may be decoded
        self.results = [
            allocate(recipe, channels, measured[:, 1:3], failures, recycler)
            for recipe, measured, recycler in zip(recipes, measures, recyclers, strict=True)
        ]

    def _views(self, images: slice) -> list[Any]:
        return [
            (recipe.program, OUTPUT_DTYPES.index(recipe.dtype), recipe.values, list(results[images]))
            for recipe, results in zip(self._recipes, self.results, strict=True)
        ]

    def from_jpegs(self, images: slice, encoded: Spans, wanted: Array, *, portable: bool = False) -> None:
        """Clears `wanted` for each image that the decoder declines."""
        assert _native.jpeg
        files, sizes, seeds = encoded.take(images), self._sizes[images], self._seeds[images]
        views, boxes = self._views(images), self._boxes.take(images)
        _native.pixels.render_jpegs(_native.jpeg.DECODER, *files, sizes, seeds, views, wanted[images], portable, *boxes)

    def from_pixels(self, first: int, pixels: Array, shrink: int = 1, *, portable: bool = False) -> None:
        """`pixels` is NCHW with any strides, for the images from `first` on."""
        images, size = slice(first, first + len(pixels)), tuple(self._sizes[first].tolist())
        views, boxes = self._views(images), self._boxes.take(images)
        _native.pixels.render_arrays(pixels, size, shrink, self._seeds[images], views, portable, *boxes)
