"""The Python path for images. It decodes whatever the C path declines."""

from __future__ import annotations

import contextlib
import importlib
import io
import math
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.limits import IMAGE_PIXELS
from ..formats.sniffing import image_format

if TYPE_CHECKING:
    from PIL.Image import Image

_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "WEBP": "WebP", "BMP": "Bmp"}
# Pillow keeps the high byte of 16-bit colour. These raw modes get the other bytes from the same file.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}


class BadImageError(Exception):
    """Holds the cause alone, worded to follow the feature's name."""


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    from PIL.Image import DecompressionBombError

    try:
        yield
    except (
        OSError,
        SyntaxError,
        ValueError,
        EOFError,
        LookupError,
        TypeError,
        struct.error,
        DecompressionBombError,
    ) as error:
        raise BadImageError(f"is a damaged image ({error})") from None


def open_image(data: Buffer) -> Image:
    """Reads the header only. Going to the plugin directly puts our pixel limit in place of Pillow's."""
    if not (kind := image_format(data)):
        raise BadImageError(
            f"is not a JPEG, PNG, WebP, BMP or GIF: its {len(data):,} bytes start with {bytes(data[:8])!r}. "
            "If they are plain pixels, read them with Raw(dtype, shape)"
        )
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    with decoding():
        image = getattr(plugin, f"{_PLUGINS[kind]}ImageFile")(io.BytesIO(data))
    IMAGE_PIXELS.check(image.width * image.height, f"an image of {image.width}×{image.height}")
    return image


def in_mode(image: Image, mode: str | None) -> Image:
    from PIL.Image import fromarray

    with decoding():
        image.load()
        if mode is not None and image.mode.startswith("I"):  # Pillow would clip it; TensorFlow keeps the high byte
            image = fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if mode is not None and "transparency" in image.info and image.mode == "P":
            image = image.convert("RGBA")
        mode = mode or {"1": "L", "CMYK": "RGB"}.get(image.mode, image.mode)
        return image if image.mode == mode else image.convert(mode)


def channels_first(image: Image) -> Array:
    pixels = np.asarray(image, np.uint16 if image.mode.startswith("I") else np.uint8)
    return np.array(np.atleast_3d(pixels).transpose(2, 0, 1), order="C")


def as_stored(data: Buffer) -> Array:
    """With the file's own channels and depth."""
    image: Any = open_image(data)
    raw_mode = image.tile[0][3] if image.format == "PNG" and image.tile else None
    high = channels_first(in_mode(image, None))
    if raw_mode not in _LOW_BYTES:
        return high
    image = open_image(data)
    tile = image.tile[0]
    image.tile = [
        tile._replace(args=_LOW_BYTES[raw_mode]) if hasattr(tile, "_replace") else (*tile[:3], _LOW_BYTES[raw_mode])
    ]
    low = channels_first(in_mode(image, None))
    if raw_mode == "LA;16B":
        high, low = low[0::2], low[1::2]
    return high.astype(np.uint16) << 8 | low


def render(image: Image, mode: str | None, view: list[int], bicubic: bool) -> Image:
    """Apply a row of `Crops.table`."""
    from PIL.Image import Resampling, Transpose

    top, left, height, width, new_height, new_width, window_top, window_left, rows, columns, flip_rows, flip_columns = (
        view
    )
    IMAGE_PIXELS.check(new_height * new_width, f"an image resized to {new_width}×{new_height}")
    full_width, shrink = image.width, min(height // new_height, width // new_width, 8)
    scale = 1.0
    if (
        shrink > 1
        and min(image.size) >= shrink
        and (drafted := image.draft(None, (image.width // shrink, image.height // shrink)))
    ):
        scale = drafted[1][2] / full_width
    box = [edge * scale for edge in (left, top, left + width, top + height)]
    outer = (math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3]))
    inner = (box[0] - outer[0], box[1] - outer[1], box[2] - outer[0], box[3] - outer[1])
    with decoding():
        image = in_mode(image, mode).crop(outer)  # first, so that the filter sees nothing outside the box
        image = image.resize((new_width, new_height), Resampling.BICUBIC if bicubic else Resampling.BILINEAR, inner)
        image = image.crop((window_left, window_top, window_left + columns, window_top + rows))
    image = image.transpose(Transpose.FLIP_TOP_BOTTOM) if flip_rows else image
    return image.transpose(Transpose.FLIP_LEFT_RIGHT) if flip_columns else image
