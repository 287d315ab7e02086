"""Crops, resizes and flips as arithmetic on sizes, for Pillow to carry out where the C extension is not built.

_native/pixels/draw.c draws the same crops from the same seeds. Pairs are (height, width).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._util.arrays import Array
from ..order.permutation import random_fractions
from .operations import CenterCrop, Flip, Interpolation, Operation, Pad, RandomResizedCrop, Resize

_ATTEMPTS = 10
_DRAWS = 2 * _ATTEMPTS + 2  # the most that one operation needs


class Crops:
    """For each image: cut out `box`, resize that to `resized`, cut out `output`, then flip.

    A box or output may reach outside its image; zeros fill it there.
    """

    def __init__(self, sizes: Array) -> None:
        self.box_start, self.output_start = np.zeros_like(sizes), np.zeros_like(sizes)
        self.box = self.resized = self.output = sizes
        self.flipped = np.zeros(sizes.shape, bool)
        self.bicubic = self._is_resized = False

    def crop(self, start: Array, size: Array) -> None:
        start = np.where(self.flipped, self.output - start - size, start)
        self.output = np.broadcast_to(size, start.shape)
        if self._is_resized:
            self.output_start = self.output_start + start
        else:
            self.box_start, self.box, self.resized = self.box_start + start, self.output, self.output

    def resize(self, size: Array, interpolation: Interpolation) -> None:
        self.resized = self.output = np.broadcast_to(size, self.box.shape)
        self.bicubic, self._is_resized = interpolation == Interpolation.BICUBIC, True

    def table(self) -> Array:
        """One row for each image."""
        pairs = [self.box_start, self.box, self.resized, self.output_start, self.output, self.flipped]
        return np.concatenate(pairs, axis=1).clip(-(2**31), 2**31 - 1).astype(np.int32)


def _center_crop(crops: Crops, size: tuple[int, int]) -> None:
    spare = crops.output - size
    crops.crop(np.where(spare < 0, -(-spare // 2), np.rint(spare / 2).astype(np.int64)), np.array(size))


def _resized_sizes(sizes: Array, resize: Resize) -> Array:
    if len(resize.size) == 2:
        return np.array(resize.size)
    short, long = sizes.min(axis=1), sizes.max(axis=1)
    new_short, new_long = np.full_like(short, resize.size[0]), resize.size[0] * long // short
    if resize.max_size is not None:
        shrunk = np.maximum(resize.max_size * new_short // new_long, 1)
        new_short = np.where(new_long > resize.max_size, shrunk, new_short)
        new_long = np.minimum(new_long, resize.max_size)
    upright = sizes[:, 1:] <= sizes[:, :1]
    pair = np.stack([new_long, new_short], axis=1)
    return np.where(upright, pair, pair[:, ::-1])


def _random_resized_crop(crops: Crops, crop: RandomResizedCrop, draws: Array) -> None:
    whole = crops.output
    height, width = whole[:, :1], whole[:, 1:]
    area = height * width * (crop.scale[0] + (crop.scale[1] - crop.scale[0]) * draws[:, :_ATTEMPTS])
    low, high = map(math.log, crop.ratio)
    aspect = np.exp(low + (high - low) * draws[:, _ATTEMPTS : 2 * _ATTEMPTS])
    tries = np.rint(np.sqrt(np.stack([area / aspect, area * aspect], axis=2))).astype(np.int64)
    fits = ((tries > 0) & (tries <= whole[:, None])).all(axis=2)
    size = tries[np.arange(len(whole)), fits.argmax(axis=1)]
    start = (draws[:, -2:] * (whole - size + 1)).astype(np.int64)
    if not (found := fits.any(axis=1, keepdims=True)).all():  # take the middle, at the nearest allowed aspect
        widest = np.concatenate([np.rint(width / min(crop.ratio)), np.rint(height * max(crop.ratio))], axis=1)
        middle = np.clip(widest.astype(np.int64), 1, whole)
        size, start = np.where(found, size, middle), np.where(found, start, (whole - middle) // 2)
    crops.crop(start, size)
    crops.resize(np.array(crop.size), crop.interpolation)


def fits_one_crop(operations: Sequence[Operation]) -> bool:
    """Whether `plan_crops` can take them."""
    is_resized = just_cropped = False
    for operation in operations:
        if isinstance(operation, CenterCrop) and operation.padding == Pad() and not just_cropped:
            just_cropped = True  # a second, larger crop would need padding
        elif isinstance(operation, Resize | RandomResizedCrop) and not is_resized:
            is_resized, just_cropped = True, False
        elif not isinstance(operation, Flip):
            return False
    return True


def plan_crops(sizes: Array, operations: Sequence[Operation], seeds: Array) -> Crops:
    assert fits_one_crop(operations)
    crops = Crops(sizes)
    for step, operation in enumerate(operations):
        draws = random_fractions(seeds[:, None], np.arange(step * _DRAWS, (step + 1) * _DRAWS))
        match operation:
            case Flip(axis, probability):
                crops.flipped[:, axis] ^= draws[:, 0] < probability
            case CenterCrop():
                _center_crop(crops, operation.size)
            case Resize():
                crops.resize(_resized_sizes(crops.output, operation), operation.interpolation)
            case RandomResizedCrop():
                _random_resized_crop(crops, operation, draws)
    return crops
