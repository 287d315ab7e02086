"""A labelled grid of images, with their boxes and masks."""

from __future__ import annotations

import itertools
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .._util.arrays import Array

_CAPTION_HEIGHT, _GAP = 16, 4
_HUE_STEP = 97  # of 256: near the golden angle, so that neighbouring classes look unlike


class Tile(NamedTuple):
    image: Image.Image
    caption: str
    boxes: Array  # four points for each, as fractions
    box_names: Sequence[str]
    regions: Array | None  # a number for each pixel, and 0 for no colour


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


def _tinted(image: Image.Image, regions: Array) -> Image.Image:
    numbers = np.asarray(Image.fromarray(regions).resize(image.size, Image.Resampling.NEAREST))
    full = np.full(numbers.shape, 255)
    hues = np.dstack([numbers * _HUE_STEP % 256, full, full]).astype(np.uint8)
    colours = Image.frombytes("HSV", image.size, hues.tobytes()).convert("RGB")
    return Image.composite(colours, image, Image.fromarray((numbers != 0).astype(np.uint8) * 128))


def _draw_boxes(image: Image.Image, boxes: Array, names: Sequence[str]) -> None:
    pen = ImageDraw.Draw(image)
    for points, name in itertools.zip_longest(np.nan_to_num(boxes).clip(0, 1) * (np.array(image.size) - 1), names):
        if not np.ptp(points, axis=0).any():  # rows of zeros are padding
            continue
        pen.polygon(list(map(tuple, points.tolist())), outline="lime", width=2)
        if name:
            corner, text = tuple(points.min(axis=0).tolist()), _in_ascii(name[:30])
            pen.rectangle(pen.textbbox(corner, text), "lime")
            pen.text(corner, text, "black")


def draw_grid(tiles: Sequence[Tile], columns: int | None, side: int) -> Image.Image:
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    step_x, step_y = side + _GAP, side + _CAPTION_HEIGHT + _GAP
    grid = Image.new("RGB", (columns * step_x + _GAP, math.ceil(len(tiles) / columns) * step_y + _GAP), "white")
    for place, (image, caption, boxes, box_names, regions) in enumerate(tiles):
        scale = side / max(image.size)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        cell = Image.new("RGB", (side, side + _CAPTION_HEIGHT), "white")
        scaled = image.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC)
        scaled = scaled if regions is None else _tinted(scaled, regions)
        _draw_boxes(scaled, boxes, box_names)
        cell.paste(scaled, (0, side - size[1]))
        pen = ImageDraw.Draw(cell)
        pen.text((0, side + 2), _in_ascii(caption[:100]), "black")
        grid.paste(cell, (_GAP + place % columns * step_x, _GAP + place // columns * step_y))
    return grid
