"""How a converter stores an image file: as it is, resized with its own channels and depth, or as RGB pixels."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..errors import ImageError, LimitError
from ..formats.sniffing import image_format
from ..images import pillow
from ..images.headers import ORIENTATION
from ..images.layouts import PixelLayout, image_facts, is_drawn_in_alpha, is_lost_in_8_bits
from .image_sources import LabelledImage

_JPEG_QUALITY = 95
_RUN_OTHER_PROGRAMS = ("EPS", "WMF")


def _saved(image: Image.Image, format: str, **options: Any) -> bytes:
    out = io.BytesIO()
    image.save(out, format, **options)
    return out.getvalue()


def _with_plain_channels(image: Image.Image) -> Image.Image:
    is_gray = Image.getmodebase(image.mode) == "L"
    has_alpha = image.mode in ("LA", "PA", "RGBA") or "transparency" in image.info
    return image.convert(("L" if is_gray else "RGB") + ("A" if has_alpha else ""))


def _as_png(data: bytes) -> bytes:
    """For what Pillow opens and `Image()` does not, such as PPM."""
    Image.init()
    with pillow.decoding():
        try:
            image: Any = Image.open(io.BytesIO(data), formats=[k for k in Image.OPEN if k not in _RUN_OTHER_PROGRAMS])
        except Image.UnidentifiedImageError:
            raise pillow.BadImageError("is no image that Pillow opens") from None
        is_rescaled_colour = image.mode == "RGB" and image.format == "PPM" and image.tile[0][0] != "raw"
        if image.mode == "F" or (is_rescaled_colour and image.tile[0][3][-1] > 255):
            raise pillow.BadImageError("has values that Pillow would cut")
        if image.mode.startswith("I"):
            return _saved(Image.fromarray(np.asarray(image).astype(np.uint16)), "PNG")
        return _saved(_with_plain_channels(image), "PNG", exif=_orientation(image))


def _orientation(image: Image.Image) -> Image.Exif:
    """The other tags may be wrong for a resized image, and say where it was taken."""
    exif = Image.Exif()
    with contextlib.suppress(pillow.BadImageError), pillow.decoding():
        if (turn := getattr(image, "stored_orientation", None) or image.getexif().get(ORIENTATION)) in range(2, 9):
            exif[ORIENTATION] = turn
    return exif


class ImageStorage:
    def __init__(self, size: int | Sequence[int] | None, raw: bool) -> None:
        self._sides = [] if size is None else [size] if isinstance(size, int) else list(size)
        if len(self._sides) > 2 or not all(isinstance(side, int) and side > 0 for side in self._sides):
            raise ValueError(f"size must be the shorter side, or (height, width); got {size!r}.")
        self._raw = raw

    def features(self, image: LabelledImage) -> dict[str, Any]:
        data = image.path.read_bytes()
        try:
            data = data if image_format(data) else _as_png(data)
            if self._raw:
                return self._rgb_pixels(data)
            if self._sides:
                return {"image": self._resized_file(data)}
            with contextlib.suppress(pillow.UnfitImageError):
                pillow.in_mode(pillow.open_image(data), None)  # damage is better found now than hours into training
            return {"image": data}
        except pillow.UnfitImageError:
            option = "raw" if self._raw else "size"
            problem = f"has channels, depth or pages that {option}= would lose. Leave {option}= (--{option}) out"
            raise ImageError(f"{image.where} {problem}.") from None
        except pillow.BadImageError as error:
            raise ImageError(f"{image.where} {error}. Replace or remove it.") from None
        except LimitError as error:
            raise LimitError(f"{image.where}: {error}") from None

    def _resized(self, image: Image.Image) -> Image.Image:
        if not self._sides:
            return image
        shorter = min(image.size)
        size = self._sides[::-1] if len(self._sides) == 2 else [self._sides[0] * side // shorter for side in image.size]
        if image.mode in ("LA", "RGBA"):  # Pillow would blacken the colours under transparent pixels
            return Image.merge(image.mode, [band.resize(size, Image.Resampling.BICUBIC) for band in image.split()])
        return image.resize(size, Image.Resampling.BICUBIC)

    def _opened(self, data: bytes) -> Image.Image:
        if image_format(data) == "TIFF" and image_facts(data).layout is PixelLayout.FRAMES:
            raise pillow.UnfitImageError
        return pillow.open_image(data)

    def _resized_file(self, data: bytes) -> bytes:
        opened = self._opened(data)
        bits, kind = pillow.depth_of(opened)
        if bits > 8 or kind != "uint":
            return self._resized_deep(pillow.as_stored(data), _orientation(opened))
        image = self._resized(_with_plain_channels(pillow.in_mode(opened, None)))
        profile = None if opened.mode == "CMYK" else opened.info.get("icc_profile")
        format = "JPEG" if opened.format == "JPEG" else "PNG"
        return _saved(image, format, quality=_JPEG_QUALITY, exif=_orientation(opened), icc_profile=profile)

    def _resized_deep(self, planes: Any, exif: Image.Exif) -> bytes:
        if len(planes) > 1:  # Pillow writes no such file
            raise pillow.UnfitImageError
        resized = np.asarray(self._resized(Image.fromarray(planes[0].astype(np.float32))))
        if planes.dtype.kind != "f":  # the filter overshoots at edges
            resized = resized.round().clip(planes.min(), planes.max())
            resized = resized.astype(np.uint16 if planes.dtype == np.uint16 else np.int32)
        return _saved(Image.fromarray(resized), "PNG" if planes.dtype == np.uint16 else "TIFF", exif=exif)

    def _rgb_pixels(self, data: bytes) -> dict[str, Any]:
        opened = self._opened(data)
        if (pillow.depth_of(opened).bits > 8 and is_lost_in_8_bits(data)) or is_drawn_in_alpha(data):
            raise pillow.UnfitImageError
        image = pillow.detached(opened, "RGB")
        image.info = {"exif": _orientation(opened).tobytes()}
        image = self._resized(ImageOps.exif_transpose(image))  # plain pixels have no tag to say which way is up
        return {"image": image.tobytes(), "height": image.height, "width": image.width}
