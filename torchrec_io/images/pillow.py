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
from ..errors import LimitError
from ..formats.sniffing import image_format
from . import jpeg_checks
from .results import out_of_memory

if TYPE_CHECKING:
    from PIL.Image import Image

_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "WEBP": "WebP", "BMP": "Bmp"}
# Pillow keeps the high byte of 16-bit colour. These raw modes get the other bytes from the same file.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}


class BadImageError(Exception):
    """Holds the cause alone, worded to follow the feature's name."""


@contextlib.contextmanager
def decoding(image: Image | None = None) -> Iterator[None]:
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
    except MemoryError:
        if image is None:  # a WebP's decoder makes its canvas with the header
            raise LimitError("an image states a size that does not fit in memory. Store smaller images") from None
        raise out_of_memory(image.size[::-1]) from None


def open_image(data: Buffer) -> Image:
    """Reads the header only. Going to the plugin directly puts our pixel limit in place of Pillow's."""
    if not (kind := image_format(data)):
        raise BadImageError(
            f"is not a JPEG, PNG, WebP, BMP or GIF: its {len(data):,} bytes start with {bytes(data[:8])!r}. "
            "If they are plain pixels, read them with Raw(dtype, shape)"
        )
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    data = bytes(data)
    with decoding():
        image = getattr(plugin, f"{_PLUGINS[kind]}ImageFile")(io.BytesIO(data))
    IMAGE_PIXELS.check(image.width * image.height, f"an image of {image.width}×{image.height}")
    if kind == "JPEG":
        jpeg_checks.check_scans(data)
        if not jpeg_checks.can_hold(data, image.width * image.height):
            size = f"{image.width}×{image.height}"
            raise BadImageError(f"is a damaged image (it states {size}, which {len(data):,} bytes cannot hold)")
    return image


def in_mode(image: Image, mode: str | None) -> Image:
    from PIL.Image import fromarray

    with decoding(image):
        image.load()
        if mode is not None and image.mode.startswith("I"):  # Pillow would clip it; TensorFlow keeps the high byte
            image = fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if mode is not None and "transparency" in image.info and image.mode == "P":
            image = image.convert("RGBA")
        mode = mode or {"1": "L", "CMYK": "RGB"}.get(image.mode, image.mode)
        return image if image.mode == mode else image.convert(mode)


def detached(image: Image, mode: str | None) -> Image:
    """A plain image, which holds no file."""
    with decoding(image):
        return in_mode(image, mode).copy()


def shrink_for(box: int, resized: int) -> int:
    """Along one axis, by the rule of _native/render.c."""
    return next((shrink for shrink in (8, 4, 2) if box // shrink >= max(2 * resized, 128)), 1)


def draft(image: Image, shrink: int) -> int:
    """Has a JPEG decoded this many times smaller, if it can be. Returns what it will be."""
    # Scaling would coarsen colours that are subsampled more than twice.
    if not 1 < shrink <= min(image.size) or any(max(layer[1:3]) > 2 for layer in getattr(image, "layer", ())):
        return 1
    width = image.width
    drafted = image.draft(None, (width // shrink, image.height // shrink))
    return round(width / drafted[1][2]) if drafted else 1


def planes_of(image: Image, mode: str) -> Array:
    """A CHW view of its pixels."""
    return np.atleast_3d(np.asarray(in_mode(image, mode))).transpose(2, 0, 1)


def channels_first(image: Image) -> Array:
    with decoding(image):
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
    scale = 1 / draft(image, min(shrink_for(height, new_height), shrink_for(width, new_width)))
    box = [edge * scale for edge in (left, top, left + width, top + height)]
    outer = (math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3]))
    inner = (box[0] - outer[0], box[1] - outer[1], box[2] - outer[0], box[3] - outer[1])
    with decoding(image):
        image = in_mode(image, mode).crop(outer)  # first, so that the filter sees nothing outside the box
        image = image.resize((new_width, new_height), Resampling.BICUBIC if bicubic else Resampling.BILINEAR, inner)
        image = image.crop((window_left, window_top, window_left + columns, window_top + rows))
    image = image.transpose(Transpose.FLIP_TOP_BOTTOM) if flip_rows else image
    return image.transpose(Transpose.FLIP_LEFT_RIGHT) if flip_columns else image


def class_numbers(data: Buffer) -> Array:
    """An HWC array of the numbers that the file holds."""
    image: Any = open_image(data)
    raw_mode = image.tile[0][3] if image.format == "PNG" and image.tile else image.mode
    # Pillow stretches gray of fewer than 8 bits to 255.
    stretch = {"1": 255, "L;2": 85, "L;4": 17}.get(raw_mode, 1)
    numbers = as_stored(data).transpose(1, 2, 0)
    return numbers.astype(np.int32) if numbers.dtype == np.uint16 else numbers // stretch
