"""What an image file's pixels are, from its header, so that a spec can be chosen that keeps them."""

from __future__ import annotations

import contextlib
import enum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._util.arrays import Buffer
from ..errors import LimitError
from . import pillow

if TYPE_CHECKING:
    from PIL.Image import Image

_FEWEST_LEVELS = 64


class PixelLayout(enum.Enum):
    COLOUR = enum.auto()
    COLOUR_ALPHA = enum.auto()
    GRAY = enum.auto()
    GRAY_ALPHA = enum.auto()
    PALETTE = enum.auto()
    PALETTE_ALPHA = enum.auto()
    DEEP_GRAY = enum.auto()  # one integer that is no uint8
    OTHER = enum.auto()  # only mode=None keeps it
    FRAMES = enum.auto()
    UNSUPPORTED = enum.auto()
    DAMAGED = enum.auto()


_LAYOUT_OF_MODE = {
    "1": PixelLayout.GRAY,
    "L": PixelLayout.GRAY,
    "LA": PixelLayout.GRAY_ALPHA,
    "P": PixelLayout.PALETTE,
    "RGB": PixelLayout.COLOUR,
    "RGBA": PixelLayout.COLOUR_ALPHA,
}


class ImageFacts(NamedTuple):
    layout: PixelLayout
    size: tuple[int, int] | None = None
    palette: bytes = b""


def _has_only_previews(image: Image) -> bool:
    """Whether its further pages are a TIFF's thumbnail or pyramid."""
    if image.format != "TIFF":
        return False
    size = image.size
    image.seek(1)
    is_smaller = image.width < size[0]
    image.seek(0)
    return is_smaller


def is_drawn_in_alpha(data: Buffer) -> bool | None:
    """None if it is blank or unreadable, and so tells nothing."""
    with contextlib.suppress(pillow.BadImageError, LimitError):
        image = pillow.open_image(data)
        if not (image.mode in ("RGBA", "LA") or "transparency" in image.info):
            return False
        varies = [low != high for low, high in pillow.in_mode(image, "RGBA").getextrema()]  # type: ignore[misc]
        return not any(varies[:3]) if any(varies) else None
    return None


def is_lost_in_8_bits(data: Buffer) -> bool:
    """A photograph fills its 16 bits, so that their high byte is the picture. A scan or a depth map does not."""
    with contextlib.suppress(pillow.BadImageError, LimitError):
        if (pixels := pillow.as_stored(data)).dtype == np.uint16:
            values = np.flatnonzero(np.bincount(pixels[: 3 if len(pixels) > 2 else 1].ravel()))
            levels = len(np.unique(values >> 8))
            return bool(values[-1] >> 8 < _FEWEST_LEVELS or (levels < _FEWEST_LEVELS and len(values) >= 2 * levels))
    return False


def _layout_of(image: Image) -> PixelLayout:
    bits, kind = pillow.depth_of(image)
    if pillow.loses_low_bytes(image):
        return PixelLayout.UNSUPPORTED
    if image.format != "JPEG" and getattr(image, "is_animated", False) and not _has_only_previews(image):
        return PixelLayout.FRAMES
    if bits > 8 or kind != "uint":
        return PixelLayout.DEEP_GRAY if len(image.getbands()) == 1 and kind != "float" else PixelLayout.OTHER
    if image.mode == "P" and "transparency" in image.info:
        return PixelLayout.PALETTE_ALPHA
    if image.mode == "CMYK" and image.format == "JPEG":  # no mode gives its inks
        return PixelLayout.COLOUR
    return _LAYOUT_OF_MODE.get(image.mode, PixelLayout.OTHER)


def image_facts(data: Buffer) -> ImageFacts:
    try:
        image = pillow.open_image(data)
        with pillow.decoding():
            palette = bytes(image.palette.palette) if image.palette else b""
            return ImageFacts(_layout_of(image), image.size, palette)
    except pillow.UnfitImageError:
        return ImageFacts(PixelLayout.UNSUPPORTED)
    except (pillow.BadImageError, LimitError):
        return ImageFacts(PixelLayout.DAMAGED)
