"""Many images at once, through their recipes: JPEGs by the C path, and the rest after Pillow has decoded them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._native.diagnosis import warn_of_slow_jpegs
from .._util.arrays import Array
from .._util.limits import IMAGE_PIXELS, JPEG_SCANS
from .._util.recycling import Recycler
from .._util.spans import Spans
from .._util.threads import in_slices
from ..errors import LimitError
from ..formats.sniffing import image_format
from . import pillow
from .geometry import plan_crops
from .recipe import Form, ImagePlan, Recipe
from .rendering import NO_BOXES, ImageBoxes, Rendering
from .results import allocate, in_form, out_of_memory

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


class DecodedImages(NamedTuple):
    views: list[list[Any] | Array]  # for each recipe: CHW arrays, as one array if they are of one size, or PIL images
    failures: dict[int, Exception]  # by image


@contextlib.contextmanager
def _noting(failures: dict[int, Exception], index: int, size: Any = None) -> Iterator[None]:
    try:
        yield
    except (pillow.BadImageError, LimitError) as error:
        failures[index] = error
    except MemoryError:
        if size is None:
            raise
        failures[index] = out_of_memory(size)


def _open_again(encoded: Spans, index: int, sizes: Array) -> Any:
    image = pillow.open_image(encoded.view(index))
    if image.size[::-1] != tuple(sizes[index]):
        raise pillow.BadImageError("is a damaged image (it states two sizes)")
    return image


class ImageMaker:
    """Decodes one feature's images. `mode` is an Image spec's."""

    def __init__(self, mode: str | None, plan: ImagePlan) -> None:
        self._mode, self._recipes = mode, plan.recipes
        self._recyclers = [Recycler() for _ in plan.recipes]

    def decode(
        self, encoded: Spans, seeds: Array | None = None, threads: int = 1, boxes: ImageBoxes = NO_BOXES
    ) -> DecodedImages:
        if self._mode is None or self._recipes == (Recipe(form=Form.PIL),):
            return self._as_pillow_gives_them(encoded)
        if seeds is None:
            seeds = np.zeros(len(encoded.starts), np.uint64)
        failures: dict[int, Exception] = {}
        if _native.pixels and self._mode != "RGBA":
            views = self._natively(encoded, self._mode, seeds, failures, threads, boxes)
        else:
            views = [self._by_pillow(encoded, self._mode, seeds, failures)]
        return DecodedImages(list(map(in_form, views, self._recipes)), failures)

    def transform(self, images: list[Array] | Array, channels: int, seeds: Array, threads: int = 1) -> DecodedImages:
        """For uint8 CHW pixels."""
        failures: dict[int, Exception] = {}
        sizes = np.array([image.shape[1:] for image in images], np.int64).reshape(-1, 2)
        rendering = Rendering(self._recipes, self._recyclers, channels, sizes, seeds, failures)

        def render(part: slice) -> None:
            if not isinstance(images, list):
                return rendering.from_pixels(part.start, images[part])
            for index in range(part.start, part.stop):
                with _noting(failures, index, sizes[index]):
                    rendering.from_pixels(index, images[index][None])

        if not failures:
            in_slices(render, len(images), threads)
        return DecodedImages(list(map(in_form, rendering.results, self._recipes)), failures)

    def _as_pillow_gives_them(self, encoded: Spans) -> DecodedImages:
        images: list[Any] = [None] * len(encoded.starts)
        failures: dict[int, Exception] = {}
        for index, data in enumerate(encoded.views()):
            with _noting(failures, index):
                if self._recipes[0].form is Form.PIL:
                    images[index] = pillow.detached(pillow.open_image(data), self._mode)
                else:
                    images[index] = pillow.as_stored(data)
        return DecodedImages([images], failures)

    def _natively(
        self, encoded: Spans, mode: str, seeds: Array, failures: dict[int, Exception], threads: int, boxes: ImageBoxes
    ) -> list[list[Array] | Array]:
        sizes = np.zeros((len(seeds), 2), np.int64)
        if _native.jpeg and mode == "RGB":
            _native.jpeg.read_sizes(*encoded, JPEG_SCANS.value, sizes)
        elif mode == "RGB" and any(image_format(data) == "JPEG" for data in encoded.views()):
            warn_of_slow_jpegs()
        is_jpeg = (sizes > 0).all(axis=1) & (sizes.prod(axis=1) <= IMAGE_PIXELS.value)
        opened = _ask_pillow_for_sizes(encoded, np.flatnonzero(~is_jpeg), sizes, failures)
        rendering = Rendering(self._recipes, self._recyclers, CHANNELS[mode], sizes, seeds, failures, boxes)
        is_jpeg[list(failures)] = False

        def render(part: slice) -> None:
            if is_jpeg[part].any():
                rendering.from_jpegs(part, encoded, is_jpeg)
            for index in (np.flatnonzero(~is_jpeg[part]) + part.start).tolist():
                if index in failures:
                    continue
                with _noting(failures, index, sizes[index]):
                    image = opened.pop(index, None) or _open_again(encoded, index, sizes)
                    shrink = pillow.draft(image, int(rendering.shrinks[index]))
                    rendering.from_pixels(index, pillow.planes_of(image, mode)[None], shrink)

        in_slices(render, len(seeds), threads)
        return rendering.results

    def _by_pillow(
        self, encoded: Spans, mode: str, seeds: Array, failures: dict[int, Exception]
    ) -> list[Array] | Array:
        """Without the C extension, only geometry is fused."""
        [recipe] = self._recipes
        sizes = np.zeros((len(seeds), 2), np.int64)
        opened = _ask_pillow_for_sizes(encoded, np.arange(len(seeds)), sizes, failures)
        crops = plan_crops(sizes, recipe.operations.parts, seeds)
        for index, (height, width) in enumerate(np.maximum(crops.resized, crops.output).tolist()):
            with _noting(failures, index):
                IMAGE_PIXELS.check(height * width, f"an image transformed to {width}×{height}")
        results = allocate(recipe, CHANNELS[mode], crops.output, failures, self._recyclers[0])
        for index, crop in enumerate(crops.table().tolist()):
            if index in failures:
                continue
            with _noting(failures, index, sizes[index]):
                image = opened.pop(index, None) or _open_again(encoded, index, sizes)
                if recipe.operations.parts:
                    image = pillow.render(image, mode, crop, crops.bicubic)
                results[index][...] = pillow.planes_of(image, mode)
        return results


def _ask_pillow_for_sizes(
    encoded: Spans, indexes: Array, sizes: Array, failures: dict[int, Exception]
) -> dict[int, Any]:
    """Returns the JPEGs, still open. Other kinds may take their pixels' memory on opening, so they are not kept."""
    opened = {}
    sizes[indexes] = 1
    for index in indexes.tolist():
        with _noting(failures, index):
            image = pillow.open_image(encoded.view(index))
            sizes[index] = image.size[::-1]
            if image.format == "JPEG":
                opened[index] = image
    return opened


def stated_sizes(encoded: Spans) -> tuple[Array, dict[int, Exception]]:
    """Each image's height and width, from its header, and the failures."""
    sizes = np.zeros((len(encoded.starts), 2), np.int64)
    failures: dict[int, Exception] = {}
    if _native.jpeg:
        _native.jpeg.read_sizes(*encoded, JPEG_SCANS.value, sizes)
    _ask_pillow_for_sizes(encoded, np.flatnonzero(~sizes.all(axis=1)), sizes, failures)
    return sizes, failures


def decode_images(encoded: Spans, mode: str | None) -> tuple[list[Any] | Array, dict[int, Exception]]:
    """Untransformed arrays, and the failures."""
    [images], failures = ImageMaker(mode, ImagePlan((Recipe(),))).decode(encoded)
    return images, failures
