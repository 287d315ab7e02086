"""torchvision's single transforms, v1 and v2, as operations.

This rests on their attributes, of which `_fill` and `_log_ratio` are private. Without one, the step is not fused.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from ....images import operations as ops
from ....images.operations import Adjust, Between, Code, EraseMode, Operation, exactly, sometimes
from . import options
from .known import Subject, Translator
from .options import bounds, require, size_pair


def resized_crop(step: Any, interpolation: ops.Interpolation) -> Operation:
    scale, ratio = bounds(step.scale), bounds(step.ratio)
    require(scale[0] >= 0 and ratio[0] > 0, "its scale or ratio is negative")
    return ops.RandomResizedCrop(size_pair(step.size), scale, ratio, interpolation)


def _resize(step: Any, subject: Subject) -> Operation:
    require(step.size is not None, "it has no size")
    size = options.whole_numbers(step.size, 1)
    if step.max_size is not None:
        require(len(size) == 1 and options.whole_numbers(step.max_size, 1) > size, "its max_size does not fit its size")
    return ops.Resize(size, step.max_size, options.antialiased(step, subject))


def _pad(step: Any, subject: Subject) -> Operation:
    return options.padding_of(step.padding, options.border_of(step, subject))


def _random_crop_v1(step: Any, subject: Subject) -> Operation:
    """It pads twice, which shows in a mirrored border."""
    crop = ops.RandomCrop(size_pair(step.size), step.pad_if_needed, ops.Pad(border=options.border_of(step, subject)))
    return crop if step.padding is None else ops.InOrder((_pad(step, subject), crop))


def _random_crop_v2(step: Any, subject: Subject) -> Operation:
    left, right, top, bottom = step.padding or (0, 0, 0, 0)
    padding = options.padding_of((left, top, right, bottom), options.border_of(step, subject))
    return ops.RandomCrop(size_pair(step.size), step.pad_if_needed, padding)


def _centre(step: Any) -> tuple[float, ...]:
    return () if step.center is None else (float(step.center[0]), float(step.center[1]))


def _rotation(step: Any, subject: Subject) -> Operation:
    require(not step.expand, "it has expand=True")
    least, most = bounds(step.degrees)
    return ops.Warp(*options.warp_sampling(step, subject), degrees=Between(-most, -least), centre=_centre(step))


def _affine(step: Any, subject: Subject) -> Operation:
    shift_x, shift_y = map(float, step.translate or (0, 0))
    shear = [*(step.shear or ()), 0, 0, 0, 0]
    return ops.Warp(
        *options.warp_sampling(step, subject),
        degrees=Between(*bounds(step.degrees)),
        shift_x=Between(-shift_x, shift_x),
        shift_y=Between(-shift_y, shift_y),
        scale=Between(*bounds(step.scale or (1, 1))),
        shear_x=Between(*bounds(shear[:2])),
        shear_y=Between(*bounds(shear[2:4])),
        shifts_are_shares=True,
        rounding=ops.Rounding.ROUNDED,
        centre=_centre(step),
    )


def _colour_jitter(step: Any, subject: Subject) -> Operation:
    ranges = {
        Code.BRIGHTNESS: step.brightness,
        Code.CONTRAST: step.contrast,
        Code.SATURATION: step.saturation,
        Code.HUE: step.hue,
    }
    parts = [Adjust(code, subject.is_pil, Between(*bounds(pair))) for code, pair in ranges.items() if pair is not None]
    return ops.any_of(parts, len(parts), may_repeat=False) if parts else ops.InOrder()


def _grayscale(step: Any, subject: Subject) -> Operation:
    require(step.num_output_channels == subject.channels, "it changes the number of channels")
    return Adjust(Code.GRAYSCALE, subject.is_pil)


def _blur(step: Any, subject: Subject) -> Operation:
    columns, rows = size_pair(step.kernel_size)
    require(rows % 2 and columns % 2 and max(rows, columns) < ops.Blur.MOST_TAPS, "its kernel is even or too large")
    return ops.Blur(Between(*bounds(step.sigma)), (rows, columns))


def _adjustment(code: Code, attribute: str | None, step: Any, subject: Subject) -> Operation:
    amount = float(getattr(step, attribute)) if attribute else 0
    most = {Code.POSTERIZE: 8, Code.SOLARIZE: 255}.get(code, math.inf)
    require(0 <= amount <= most, f"its {attribute} is out of range")
    return sometimes(step.p, Adjust(code, subject.is_pil, exactly(amount)))


def erasing(area: ops.Bounds, log_ratio: Any, value: Any, subject: Subject) -> Operation:
    """`value` is a number, one for each channel, or a mode of noise."""
    if isinstance(value, EraseMode):
        require(subject.is_float, "it fills bytes with noise")
        return ops.Erase(area, bounds(log_ratio), value)
    if subject.is_float:
        return ops.Erase(area, bounds(log_ratio), EraseMode.FLOATS, options.per_channel(value, subject))
    return ops.Erase(area, bounds(log_ratio), EraseMode.BYTES, options.byte_fill(value, subject))


def _erasing_v1(step: Any, subject: Subject) -> Operation:
    require(not subject.is_pil, "it is given a PIL image")
    value = EraseMode.NOISE_BY_PIXEL if isinstance(step.value, str) else step.value
    return sometimes(step.p, erasing(bounds(step.scale), list(map(math.log, step.ratio)), value, subject))


def _erasing_v2(step: Any, subject: Subject) -> Operation:
    value = EraseMode.NOISE_BY_PIXEL if step.value is None else step.value
    return sometimes(step.p, erasing(bounds(step.scale), step._log_ratio.tolist(), value, subject))


_IN_BOTH: dict[str, Translator] = {
    "RandomResizedCrop": lambda step, subject: resized_crop(step, options.antialiased(step, subject)),
    "Resize": _resize,
    "CenterCrop": lambda step, _: ops.CenterCrop(size_pair(step.size)),
    "RandomVerticalFlip": lambda step, _: ops.Flip(0, float(step.p)),
    "RandomHorizontalFlip": lambda step, _: ops.Flip(1, float(step.p)),
    "Pad": _pad,
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "ColorJitter": _colour_jitter,
    "Grayscale": _grayscale,
    "GaussianBlur": _blur,
    "RandomGrayscale": functools.partial(_adjustment, Code.GRAYSCALE, None),
    "RandomSolarize": functools.partial(_adjustment, Code.SOLARIZE, "threshold"),
    "RandomPosterize": functools.partial(_adjustment, Code.POSTERIZE, "bits"),
    "RandomAdjustSharpness": functools.partial(_adjustment, Code.SHARPNESS, "sharpness_factor"),
    "RandomInvert": functools.partial(_adjustment, Code.INVERT, None),
    "RandomAutocontrast": functools.partial(_adjustment, Code.AUTOCONTRAST, None),
    "RandomEqualize": functools.partial(_adjustment, Code.EQUALIZE, None),
}
V1_STEPS = _IN_BOTH | {"RandomCrop": _random_crop_v1, "RandomErasing": _erasing_v1}
V2_STEPS = _IN_BOTH | {"RandomCrop": _random_crop_v2, "RandomErasing": _erasing_v2}
