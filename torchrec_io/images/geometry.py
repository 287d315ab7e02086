"""Crops, resizes and flips as arithmetic on sizes, so that only the wanted pixels need decoding.

Each operation follows the torchvision transform of the same name. Pairs are (height, width).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .._util.arrays import Array
from ..order.permutation import random_fractions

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

    def resize(self, size: Array, bicubic: bool) -> None:
        self.resized = self.output = np.broadcast_to(size, self.box.shape)
        self.bicubic, self._is_resized = bicubic, True

    def table(self) -> Array:
        """One row for each image, laid out as the View of _native/pixels.h."""
        pairs = [self.box_start, self.box, self.resized, self.output_start, self.output, self.flipped]
        return np.concatenate(pairs, axis=1).clip(-(2**31), 2**31 - 1).astype(np.int32)


class Operation(Protocol):
    @property
    def random(self) -> bool: ...
    def apply(self, crops: Crops, draws: Array) -> None: ...


class Flip(NamedTuple):
    axis: int
    probability: float
    random: bool = True

    def apply(self, crops: Crops, draws: Array) -> None:
        crops.flipped[:, self.axis] ^= draws[:, 0] < self.probability


class CenterCrop(NamedTuple):
    size: tuple[int, int]
    random: bool = False

    def apply(self, crops: Crops, draws: Array) -> None:
        spare = crops.output - self.size
        crops.crop(np.where(spare < 0, -(-spare // 2), np.rint(spare / 2).astype(np.int64)), np.array(self.size))


class Resize(NamedTuple):
    size: tuple[int, ...]  # a pair, or the shorter side alone
    max_size: int | None
    bicubic: bool
    random: bool = False

    def apply(self, crops: Crops, draws: Array) -> None:
        if len(self.size) == 2:
            return crops.resize(np.array(self.size), self.bicubic)
        short, long = crops.output.min(axis=1), crops.output.max(axis=1)
        new_short, new_long = np.full_like(short, self.size[0]), self.size[0] * long // short
        if self.max_size is not None:
            new_short = np.where(
                new_long > self.max_size, np.maximum(self.max_size * new_short // new_long, 1), new_short
            )
            new_long = np.minimum(new_long, self.max_size)
        upright = crops.output[:, 1:] <= crops.output[:, :1]
        pair = np.stack([new_long, new_short], axis=1)
        crops.resize(np.where(upright, pair, pair[:, ::-1]), self.bicubic)


class RandomResizedCrop(NamedTuple):
    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    bicubic: bool
    random: bool = True

    def apply(self, crops: Crops, draws: Array) -> None:
        whole = crops.output
        height, width = whole[:, :1], whole[:, 1:]
        area = height * width * (self.scale[0] + (self.scale[1] - self.scale[0]) * draws[:, :_ATTEMPTS])
        low, high = map(math.log, self.ratio)
        aspect = np.exp(low + (high - low) * draws[:, _ATTEMPTS : 2 * _ATTEMPTS])
        tries = np.rint(np.sqrt(np.stack([area / aspect, area * aspect], axis=2))).astype(np.int64)
        fits = ((tries > 0) & (tries <= whole[:, None])).all(axis=2)
        size = tries[np.arange(len(whole)), fits.argmax(axis=1)]
        start = (draws[:, -2:] * (whole - size + 1)).astype(np.int64)
        if not (found := fits.any(axis=1, keepdims=True)).all():  # take the middle, at the nearest allowed aspect
            widest = np.concatenate([np.rint(width / min(self.ratio)), np.rint(height * max(self.ratio))], axis=1)
            middle = np.clip(widest.astype(np.int64), 1, whole)
            size, start = np.where(found, size, middle), np.where(found, start, (whole - middle) // 2)
        crops.crop(start, size)
        crops.resize(np.array(self.size), self.bicubic)


def plan_crops(sizes: Array, operations: Sequence[Operation], seeds: Array | None) -> Crops:
    crops = Crops(sizes)
    for step, operation in enumerate(operations):
        counters = np.arange(step * _DRAWS, (step + 1) * _DRAWS)
        operation.apply(
            crops, random_fractions(seeds[:, None], counters) if operation.random and seeds is not None else counters
        )
    return crops


def output_size(operations: Sequence[Operation]) -> tuple[int, ...] | None:
    """None where it depends on the image."""
    sizes = [operation.size for operation in operations if hasattr(operation, "size")]
    return sizes[-1] if sizes and len(sizes[-1]) == 2 else None
