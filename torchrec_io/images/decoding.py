"""Many encoded images at once: JPEGs by the C path, and the rest by Pillow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _native
from .._util.arrays import Array
from .._util.limits import IMAGE_PIXELS
from .._util.recycling import Recycler
from .._util.spans import Spans
from ..errors import LimitError
from . import pillow
from .geometry import Operation, plan_crops

_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


def decode_images(
    encoded: Spans,
    mode: str | None,
    as_pil: bool,
    operations: Sequence[Operation] = (),
    seeds: Array | None = None,
    recycler: Recycler | None = None,
) -> tuple[list[Any] | Array, dict[int, Exception]]:
    """CHW arrays, as one array if they are of one size, or PIL images; and the failures, by image."""
    failures: dict[int, Exception] = {}
    if mode is None or (as_pil and not operations):
        images: list[Any] = [None] * len(encoded.starts)
        for index, data in enumerate(encoded.views()):
            try:
                images[index] = (
                    pillow.in_mode(pillow.open_image(data), mode).copy() if as_pil else pillow.as_stored(data)
                )
            except (pillow.BadImageError, LimitError) as error:
                failures[index] = error
        return images, failures
    pixels = _decode_crops(encoded, mode, operations, seeds, failures, recycler or Recycler())
    if as_pil:
        from PIL.Image import fromarray

        return [fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)) for image in pixels], failures
    return pixels, failures


def _decode_crops(
    encoded: Spans,
    mode: str,
    operations: Sequence[Operation],
    seeds: Array | None,
    failures: dict[int, Exception],
    recycler: Recycler,
) -> list[Array] | Array:
    sizes = np.zeros((len(encoded.starts), 2), np.int64)
    if _native.jpeg and mode == "RGB":
        _native.jpeg.read_sizes(*encoded, sizes)
    is_native = (sizes > 0).all(axis=1) & (sizes.prod(axis=1) <= IMAGE_PIXELS.value)
    for index in np.flatnonzero(~is_native).tolist():
        try:
            sizes[index] = pillow.open_image(encoded.view(index)).size[::-1]
        except (pillow.BadImageError, LimitError) as error:
            sizes[index], failures[index] = 1, error
    crops = plan_crops(sizes, operations, seeds)
    table = crops.table()
    if len(sizes) and (crops.output == crops.output[0]).all() and crops.output[0].prod() <= IMAGE_PIXELS.value:
        shape = (len(sizes), _CHANNELS[mode], *crops.output[0].tolist())
        pixels: list[Array] | Array = recycler.empty(math.prod(shape), np.dtype(np.uint8)).reshape(shape)
    else:
        fits = crops.resized.prod(axis=1) <= IMAGE_PIXELS.value  # `render` refuses the others
        pixels = [np.empty((_CHANNELS[mode], *size), np.uint8) for size in np.where(fits[:, None], crops.output, 1)]
        is_native &= fits
    if is_native.any():  # clears the flag of each image that it declines
        _native.jpeg.decode(*encoded, table, crops.bicubic, list(pixels), is_native)
    for index in np.flatnonzero(~is_native).tolist():
        if index in failures:
            continue
        try:
            image = pillow.open_image(encoded.view(index))
            if image.size[::-1] != tuple(sizes[index]):
                raise pillow.BadImageError("is a damaged image (it states two sizes)")
            image = (
                pillow.render(image, mode, table[index].tolist(), crops.bicubic)
                if operations
                else pillow.in_mode(image, mode)
            )
            pixels[index][...] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        except (pillow.BadImageError, LimitError) as error:
            failures[index] = error
    return pixels
