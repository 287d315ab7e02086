"""Finds the labels, boxes and masks in a flat sample."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array
from ..errors import ImageError, printable
from ..features.encoding import as_array, is_array, is_pil_image
from ..formats.sniffing import image_format
from ..images import pillow
from ..images.boxes import LARGEST_FRACTION, to_corners

LABEL = re.compile(r"(^|/)(label|labels|class|classes|target|category|breed|y|text|kind)$", re.IGNORECASE)
_BOXES = re.compile(r"box(es)?($|/(encoded|raw)$)", re.IGNORECASE)
_MASK = re.compile(r"(mask|masks|segmentation(/class)?)($|/encoded$)", re.IGNORECASE)
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_IGNORED_CLASS = 255


class Outlines(NamedTuple):
    polygons: Array  # four points for each box, as fractions of the picture
    classes: list[Any] | None = None  # where they are stored with the boxes


def is_boxes(name: str, value: Any) -> bool:
    return type(value).__name__ == "BoundingBoxes" or (bool(_BOXES.search(name)) and is_array(value))


def is_mask(name: str, value: Any) -> bool:
    return type(value).__name__ == "Mask" or bool(_MASK.search(name))


def items_of(value: Any) -> list[Any]:
    return np.ravel(as_array(value) if is_array(value) else np.array(value, object)).tolist()


def in_words(items: Sequence[Any], class_names: Sequence[str]) -> list[str]:
    def word(item: Any) -> str:
        if isinstance(item, int | float) and item in range(len(class_names)):
            return str(class_names[int(item)])
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        return f"{item:g}" if isinstance(item, float) else str(item)

    return [printable(word(item)) for item in items]


def _polygons(boxes: Array, format: str) -> Array:
    """For each of torchvision's formats, and "YXYX"."""
    if format == "XYXYXYXY":
        return boxes.reshape(-1, 4, 2)
    if not format.endswith("R"):
        return to_corners(boxes.reshape(-1, 4), format)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    x, y, width, height, degrees = boxes.reshape(-1, 5).T
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    first, across, down = np.stack([x, y]), width * np.stack([cos, -sin]), height * np.stack([sin, cos])
    if format == "CXCYWHR":
        first = first - (across + down) / 2
    return np.stack([first, first + across, first + across + down, first + down]).transpose(2, 0, 1)


def _from_im2rec(value: Any) -> Outlines | None:
    """Its label is the header's width, an object's width, the rest of the header, and then the objects."""
    if not is_array(value) or (label := as_array(value)).dtype.kind != "f" or label.ndim != 1 or len(label) < 7:
        return None
    header, width = label[:2].tolist()
    if header not in range(2, len(label)) or width not in range(5, len(label)) or (len(label) - header) % width:
        return None
    objects = label[int(header) :].reshape(-1, int(width))
    objects = objects[objects[:, 0] >= 0]  # the others are padding
    if (np.abs(objects[:, 1:5]) > LARGEST_FRACTION).any() or (objects[:, 0] % 1).any():
        return None
    return Outlines(_polygons(objects[:, 1:5], "XYXY"), objects[:, 0].tolist())


def outlines_in(sample: Mapping[str, Any], size: tuple[int, int], order: str | None) -> Outlines:
    """`size` is the picture's width and height."""
    polygons = np.zeros((0, 4, 2))
    edges: list[Any] = [
        next((as_array(value) for name, value in sample.items() if name.endswith(edge)), None) for edge in _EDGES
    ]
    if all(edge is not None and edge.size == np.size(edges[0]) for edge in edges):
        polygons = _polygons(np.stack([np.ravel(edge) for edge in edges], axis=1), "XYXY")
    for name, value in sample.items():
        if type(value).__name__ == "BoundingBoxes":
            return Outlines(_polygons(as_array(value).astype(float), value.format.value) / value.canvas_size[::-1])
        if is_boxes(name, value) and (array := as_array(value)).size % 4 == 0:
            polygons = _polygons(array.astype(float), (order or ("yxyx" if name.endswith("bbox") else "xyxy")).upper())
    if not len(polygons) and (packed := _from_im2rec(sample.get("label"))):
        return packed
    return Outlines(polygons / size if polygons.max(initial=0) > LARGEST_FRACTION else polygons)


def box_label_name(sample: Mapping[str, Any], count: int) -> str | None:
    """The feature that has a class for each box. Words are better than numbers."""
    names = [name for name, value in sample.items() if LABEL.search(name) and len(items_of(value)) == count]
    return min(names, key=lambda name: ("object" not in name, is_array(sample[name])), default=None)


def _planes(name: str, value: Any) -> list[Array]:
    if isinstance(value, list):
        return [plane for part in value for plane in _planes(name, part)]
    if isinstance(value, bytes) and image_format(value):
        try:
            return [pillow.class_numbers(value)[..., 0]]
        except pillow.BadImageError as error:
            raise ImageError(f"{name!r} {error}. `torchrec-io verify --images` names the record.") from None
    if is_pil_image(value):
        return [np.atleast_3d(np.asarray(value))[..., 0]]
    if not is_array(value) or (array := as_array(value)).ndim < 2 or array.dtype.kind not in "biu" or not array.size:
        return []
    array = array[..., 0] if array.shape[2:] == (1,) else array
    return list(array.reshape(-1, *array.shape[-2:]))


def regions_in(sample: Mapping[str, Any], picture_name: str) -> Array | None:
    """For each pixel its class, or which object it belongs to. 0 is for those that stay as they are."""
    for name, value in sample.items():
        planes = _planes(name, value) if name != picture_name and is_mask(name, value) else []
        if len(planes) == 1:
            numbers = planes[0].astype(np.int32)
            is_binary = np.isin(numbers, (0, _IGNORED_CLASS)).all()
            return numbers if is_binary else np.where(numbers == _IGNORED_CLASS, 0, numbers)
        if planes and len({plane.shape for plane in planes}) == 1:
            return np.max([(plane != 0) * number for number, plane in enumerate(planes, 1)], axis=0).astype(np.int32)
    return None
