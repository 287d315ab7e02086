"""A labelled grid of images, with their boxes."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .._util.arrays import Array

_CAPTION_HEIGHT, _GAP = 16, 4


class Tile(NamedTuple):
    image: Image.Image
    caption: str
    boxes: Array  # rows of left, top, right, bottom, as fractions


def picture_of(pixels: Array) -> Image.Image:
    """From HW, HWC or CHW values of any range."""
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    pixels = np.atleast_3d(pixels)
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float32))
        low, high = min(values.min(), 0), max(values.max(), 1)
        pixels = ((values - low) * (255 / (high - low))).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0])).convert(
        "RGB"
    )


def _in_ascii(text: str) -> str:
    """Pillow's own font has no other letters."""
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return bare.encode("ascii", "backslashreplace").decode()


def draw_grid(tiles: Sequence[Tile], columns: int | None, side: int) -> Image.Image:
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    step_x, step_y = side + _GAP, side + _CAPTION_HEIGHT + _GAP
    grid = Image.new("RGB", (columns * step_x + _GAP, math.ceil(len(tiles) / columns) * step_y + _GAP), "white")
    for place, (image, caption, boxes) in enumerate(tiles):
        scale = side / max(image.size)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        cell = Image.new("RGB", (side, side + _CAPTION_HEIGHT), "white")
        cell.paste(
            image.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC), (0, side - size[1])
        )
        pen = ImageDraw.Draw(cell)
        for corners in np.nan_to_num(boxes).clip(0, 1).reshape(-1, 2, 2):
            (left, top), (right, bottom) = np.sort(corners, axis=0) * (np.array(size) - 1) + (0, side - size[1])
            if right > left or bottom > top:  # rows of zeros are padding
                pen.rectangle((left, top, right, bottom), outline="lime", width=2)
        pen.text((0, side + 2), _in_ascii(caption[:100]), "black")
        grid.paste(cell, (_GAP + place % columns * step_x, _GAP + place // columns * step_y))
    return grid
