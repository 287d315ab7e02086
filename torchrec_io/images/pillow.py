"""The Python path for images. It decodes whatever the C path declines."""

from __future__ import annotations

import contextlib
import importlib
import io
import math
import struct
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.limits import IMAGE_PIXELS
from ..errors import LimitError
from ..formats.sniffing import image_format
from . import headers, jpeg_checks
from .results import out_of_memory
from .tiles import raw_mode_of, with_raw_mode

if TYPE_CHECKING:
    from PIL.Image import Image

_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "WEBP": "WebP", "BMP": "Bmp", "JPEG2000": "Jpeg2K"}
# Pillow keeps the high byte of 16-bit colour. These raw modes get the other bytes from the same file.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {"LA;16B": "RGBA"} | {
    f"{mode};16{order}": f"{mode};16{other}" for mode in ("RGB", "RGBA") for order, other in _OTHER_ORDER.items()
}
_USE_BYTES = "Read it with Bytes in place of Image, and decode it in a transform"


class BadImageError(Exception):
    """Holds the cause alone, worded to follow the feature's name."""


class UnfitImageError(BadImageError):
    """The file is intact, but cannot be given in the form that was asked for."""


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
        OverflowError,
        AssertionError,
        struct.error,
        DecompressionBombError,
    ) as error:
        raise BadImageError(f"is a damaged image ({error})") from None
    except MemoryError:
        if image is None:  # a WebP's decoder makes its canvas with the header
            raise LimitError("an image states a size that does not fit in memory. Store smaller images") from None
        raise out_of_memory(image.size[::-1]) from None


def _open_with_plugin(kind: str, data: bytes) -> Any:
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    return getattr(plugin, f"{_PLUGINS[kind]}ImageFile")(io.BytesIO(data))


def _open_tiff(data: bytes) -> Image:
    from .tiff_plugin import StoredTiff

    headers.check_tiff_directory(data)
    try:
        image: Any = StoredTiff(io.BytesIO(data))
    except SyntaxError as error:
        raise UnfitImageError(f"is a TIFF that Pillow does not decode ({error}). {_USE_BYTES}") from None
    IMAGE_PIXELS.check(image.width * image.height, f"an image of {image.width}×{image.height}")
    tags = image.tag_v2
    headers.check_tiff_pixels(tags, image.size, len(data))
    image.stored_depth = headers.tiff_depth(tags)
    has_deep_planes = tags.get(headers.PLANAR) == 2 and image.stored_depth.bits > 8
    is_plain, channels = tags.get(headers.COMPRESSION, 1) == 1, len(image.getbands())
    # Pillow takes the planes of a plain file for 8 bits deep, and leaves out the bands that it has no name for.
    if (has_deep_planes and (is_plain or channels > 1)) or tags.get(headers.CHANNEL_COUNT, 1) > channels:
        raise UnfitImageError(f"is a TIFF whose bands Pillow does not decode whole. {_USE_BYTES}")
    return image


def _open_jpeg2000(data: bytes) -> Image:
    size, depths = headers.check_jpeg2000(data)
    is_deep_gray = len(depths) == 1 and depths[0].bits <= 16
    if not (is_deep_gray or (len(depths) <= 4 and set(depths) == {headers.Depth(8)})):
        raise UnfitImageError(f"is a JPEG 2000 file whose channels Pillow does not decode whole. {_USE_BYTES}")
    image = _open_with_plugin("JPEG2000", data)
    if image.size != size:
        raise ValueError("it states two sizes")
    if depths[0].bits > 8 and not image.mode.startswith("I"):  # it takes 9 bits for 8
        raise UnfitImageError(f"is a JPEG 2000 file of {depths[0].bits} bits, which Pillow cuts. {_USE_BYTES}")
    image.stored_depth = depths[0]
    return image


def depth_of(image: Image) -> headers.Depth:
    """Of an image that is not loaded yet, unless it is a TIFF or JPEG 2000."""
    if hasattr(image, "stored_depth"):
        return image.stored_depth
    raw_mode = raw_mode_of(image)
    is_deep = image.mode.startswith("I") or raw_mode in _LOW_BYTES
    return headers.Depth(16 if is_deep else {"1": 1, "L;2": 2, "L;4": 4}.get(raw_mode, 8))


def loses_low_bytes(image: Image) -> bool:
    return depth_of(image).bits > 8 and len(image.getbands()) > 1 and raw_mode_of(image) not in _LOW_BYTES


def open_image(data: Buffer) -> Image:
    """Reads the header only. Going to the plugin directly puts our pixel limit in place of Pillow's."""
    if not (kind := image_format(data)):
        raise BadImageError(
            f"is not a JPEG, PNG, WebP, BMP, GIF, TIFF or JPEG 2000 file: its {len(data):,} bytes start with "
            f"{bytes(data[:8])!r}. If they are plain pixels, read them with Raw(dtype, shape)"
        )
    data = bytes(data)
    with decoding():
        if kind == "TIFF":
            return _open_tiff(data)
        image: Any = _open_jpeg2000(data) if kind == "JPEG2000" else _open_with_plugin(kind, data)
    IMAGE_PIXELS.check(image.width * image.height, f"an image of {image.width}×{image.height}")
    if kind == "JPEG":
        image.stored_jpeg = data
        image.decodermaxblock = len(data)  # one call decodes it, so the GIL is taken back once
        jpeg_checks.check_scans(data)
        if not jpeg_checks.can_hold(data, image.width * image.height):
            size = f"{image.width}×{image.height}"
            raise BadImageError(f"is a damaged image (it states {size}, which {len(data):,} bytes cannot hold)")
    return image


def check_whole(data: bytes) -> None:
    """For a JPEG. It takes decoding it twice."""
    with decoding():
        if len({_open_with_plugin("JPEG", own).tobytes() for own in (data, jpeg_checks.with_filler(data))}) > 1:
            raise ValueError("its data ends before its pixels do")


def _load(image: Any) -> None:
    image.load()
    if data := vars(image).pop("stored_jpeg", None):
        last_pixel = np.ravel(image.getpixel((image.width - 1, image.height - 1)))[:3]
        is_made_up = set(last_pixel.tolist()) <= {127, 128}  # libjpeg's gray
        if is_made_up or ("progressive" in image.info and jpeg_checks.lacks_scans(data, image.layers)):
            check_whole(data)


def in_mode(image: Image, mode: str | None) -> Image:
    from PIL.Image import fromarray

    bits, kind = depth_of(image)
    if mode is not None and (kind != "uint" or bits > 16):
        raise UnfitImageError(f"holds {kind}{bits} values, which mode {mode!r} cannot. Pass mode=None")
    with decoding(image):
        _load(image)
        if mode is not None and image.mode.startswith("I"):  # Pillow would clip it; TensorFlow keeps the high byte
            low_bits = bits - 8 if image.format == "TIFF" else 8
            image = fromarray((np.asarray(image) >> low_bits).astype(np.uint8))
        if mode is not None and "transparency" in image.info and image.mode == "P":
            image = image.convert("RGBA")
        if mode is None and image.mode == "CMYK" and image.format == "JPEG":
            mode = "RGB"
        mode = mode or {"1": "L"}.get(image.mode, image.mode)
        return image if image.mode == mode else image.convert(mode)


def detached(image: Image, mode: str | None) -> Image:
    """A plain image, which holds no file."""
    with decoding(image):
        return in_mode(image, mode).copy()


def shrink_for(box: int, resized: int) -> int:
    """Along one axis, by the rule of _native/pixels/render.c."""
    return next((shrink for shrink in (8, 4, 2) if box // shrink >= max(2 * resized, 128)), 1)


def draft(image: Image, shrink: int) -> int:
    """Has a JPEG decoded this many times smaller, if it can be. Returns what it will be."""
    # Scaling would coarsen colours that are subsampled more than twice.
    if not 1 < shrink <= min(image.size) or any(max(layer[1:3]) > 2 for layer in getattr(image, "layer", ())):
        return 1
    width = image.width
    drafted = image.draft(None, (width // shrink, image.height // shrink))
    return round(width / drafted[1][2]) if drafted else 1


def _decoded_in_place(image: Image) -> Array | None:
    """Has an RGB JPEG decoded into an array of ours, which saves two copies. None if Pillow chose other memory."""
    from PIL.Image import frombuffer

    with decoding(image):
        pixels = np.zeros((image.height, image.width, 4), np.uint8)
        image.im = memory = frombuffer("RGBX", image.size, pixels, "raw", "RGBX", 0, 1).im
        _load(image)
    return pixels[..., :3] if image.im is memory else None


def planes_of(image: Image, mode: str) -> Array:
    """A CHW view of its pixels. `image` is of no further use."""
    is_unread_jpeg = image.format == "JPEG" and getattr(image, "tile", None)
    if is_unread_jpeg and image.mode == mode == "RGB" and (pixels := _decoded_in_place(image)) is not None:
        return pixels.transpose(2, 0, 1)
    return np.atleast_3d(np.asarray(in_mode(image, mode))).transpose(2, 0, 1)


def channels_first(image: Image) -> Array:
    """Of an image of unsigned values of up to 16 bits."""
    with decoding(image):
        pixels = np.asarray(image, np.uint16 if image.mode.startswith("I") else np.uint8)
        return np.array(np.atleast_3d(pixels).transpose(2, 0, 1), order="C")


def _stored_numbers(image: Image) -> Array:
    """CHW. Of 16-bit colour, one byte of each value."""
    bits, kind = depth_of(image)
    width = 8 if bits <= 8 or len(image.getbands()) > 1 else 16 if bits <= 16 else 32
    loaded = in_mode(image, None)
    if not hasattr(image, "stored_depth"):
        return channels_first(loaded)
    with decoding(image):
        pixels = np.atleast_3d(np.asarray(loaded)).transpose(2, 0, 1)
        if image.format == "JPEG2000" and (bits, kind) != (width, "uint") and image.mode != "P":
            # Pillow stretches them over all of its own bits, from zero.
            pixels = (pixels.astype(np.int32) >> width - bits) - (1 << bits - 1 if kind == "int" else 0)
        return np.array(pixels.astype(f"{kind}{width}", copy=False), order="C")


def as_stored(data: Buffer) -> Array:
    """With the file's own channels and type of number."""
    image: Any = open_image(data)
    raw_mode = raw_mode_of(image)
    if loses_low_bytes(image):
        raise UnfitImageError(f"has 16-bit channels, which Pillow would cut to 8. {_USE_BYTES}")
    high = _stored_numbers(image)
    if raw_mode not in _LOW_BYTES:
        return high
    image = open_image(data)
    image.tile = [with_raw_mode(tile, _LOW_BYTES[raw_mode]) for tile in image.tile]
    low = _stored_numbers(image)
    if raw_mode == "LA;16B":
        high, low = low[0::2], low[1::2]
    return high.astype(np.uint16) << 8 | low


def render(image: Image, mode: str | None, view: list[int], bicubic: bool) -> Image:
    """Apply a row of `Crops.table`."""
    from PIL.Image import Resampling, Transpose

    top, left, height, width, new_height, new_width, crop_top, crop_left, rows, columns, flip_rows, flip_columns = view
    scale = 1 / draft(image, min(shrink_for(height, new_height), shrink_for(width, new_width)))
    box = [edge * scale for edge in (left, top, left + width, top + height)]
    outer = (math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3]))
    inner = (box[0] - outer[0], box[1] - outer[1], box[2] - outer[0], box[3] - outer[1])
    with decoding(image):
        image = in_mode(image, mode).crop(outer)  # first, so that the filter sees nothing outside the box
        image = image.resize((new_width, new_height), Resampling.BICUBIC if bicubic else Resampling.BILINEAR, inner)
        image = image.crop((crop_left, crop_top, crop_left + columns, crop_top + rows))
    image = image.transpose(Transpose.FLIP_TOP_BOTTOM) if flip_rows else image
    return image.transpose(Transpose.FLIP_LEFT_RIGHT) if flip_columns else image


def class_numbers(data: Buffer) -> Array:
    """An HWC array of the numbers that the file holds."""
    image = open_image(data)
    bits, kind = depth_of(image)
    if kind == "float":
        raise UnfitImageError("holds floats, which are no class numbers. Read it with Image(None) in place of Mask")
    numbers = as_stored(data).transpose(1, 2, 0)
    if numbers.dtype != np.uint8:
        return numbers.astype(np.int64 if numbers.dtype == np.uint32 else np.int32)
    is_stretched = bits < 8 and image.mode in ("1", "L") and image.format != "JPEG2000"  # to 255, by Pillow
    return numbers // (255 // (2**bits - 1) if is_stretched else 1)
