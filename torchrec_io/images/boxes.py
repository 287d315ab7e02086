"""The ways that four numbers describe a box."""

from __future__ import annotations

import numpy as np

from .._util.arrays import Array

LARGEST_FRACTION = 1.5  # boxes may reach a little outside their image
SHARE_OF_BAD_BOXES = 0.2  # that real annotations may have
_SWAPPED = [1, 0, 3, 2]


def to_corners(boxes: Array, format: str) -> Array:
    """Rows of left, top, right and bottom."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if format == "XYWH":
        return np.hstack([first, first + second])
    if format == "CXCYWH":
        return np.hstack([first - second / 2, first + second / 2])
    return boxes[:, _SWAPPED] if format == "YXYX" else boxes


def from_corners(corners: Array, format: str) -> Array:
    low, high = corners[:, :2], corners[:, 2:]
    if format == "XYWH":
        return np.hstack([low, high - low])
    if format == "CXCYWH":
        return np.hstack([(low + high) / 2, high - low])
    return corners[:, _SWAPPED] if format == "YXYX" else corners


def extent_of(canvas: tuple[int, int]) -> Array:
    """What turns corners in fractions into pixels."""
    height, width = canvas
    return np.array([width, height, width, height])
