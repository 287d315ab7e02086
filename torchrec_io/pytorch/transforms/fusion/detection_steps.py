"""The transforms of torchvision's detection and segmentation references, as operations."""

from __future__ import annotations

from typing import Any

from ....images import operations as ops
from ....images.operations import Adjust, Between, Code, InOrder, OneOf, Operation, ScaleRule, sometimes
from .known import Subject, Translator
from .options import antialiased, border_of, bounds, require, size_pair, whole_numbers


def _random_resize(step: Any, subject: Subject) -> Operation:
    least, stop = whole_numbers((step.min_size, step.max_size), 1)
    require(least < stop, "its range is empty")
    return ops.Scale(ScaleRule.SHORTER_SIDE, Between(least, stop), (0, 0), antialiased(step, subject))


def _shortest_size(step: Any, subject: Subject) -> Operation:
    sizes, [most] = OneOf(whole_numbers(step.min_size, 1)), whole_numbers(step.max_size or 0, 0)
    return ops.Scale(ScaleRule.SHORTER_SIDE_BY_RATIO, sizes, (most, most), antialiased(step, subject))


def _scale_jitter(step: Any, subject: Subject) -> Operation:
    width, height = size_pair(step.target_size)  # as torchvision reads it, whatever its manual says
    amount = Between(*bounds(step.scale_range))
    return ops.Scale(ScaleRule.WITHIN_FRAME, amount, (height, width), antialiased(step, subject))


def _zoom_out(step: Any, subject: Subject) -> Operation:
    return sometimes(step.p, ops.ZoomOut(Between(*bounds(step.side_range)), ops.Pad(border=border_of(step, subject))))


def _iou_crop(step: Any, subject: Subject) -> Operation:
    require(subject.has_boxes, "the sample has no boxes")
    scale, ratio = bounds((step.min_scale, step.max_scale)), bounds((step.min_aspect_ratio, step.max_aspect_ratio))
    require(scale[0] > 0 and scale[1] <= 1 and step.options, "its scale or its options are out of range")
    return ops.IoUCrop(scale, ratio, whole_numbers(step.trials, 0)[0], OneOf(tuple(map(float, step.options))))


def _photometric(step: Any, subject: Subject) -> Operation:
    def adjustment(code: Code, pair: Any) -> Operation:
        return sometimes(step.p, Adjust(code, subject.is_pil, Between(*bounds(pair))))

    contrast = adjustment(Code.CONTRAST, step.contrast)
    colours = adjustment(Code.SATURATION, step.saturation), adjustment(Code.HUE, step.hue)
    either_order = ops.any_of([InOrder((contrast, *colours)), InOrder((*colours, contrast))])
    permutation = sometimes(step.p, Adjust(Code.PERMUTE, subject.is_pil, OneOf(tuple(range(6)))))
    return InOrder((adjustment(Code.BRIGHTNESS, step.brightness), either_order, permutation))


def _sanitize(step: Any, subject: Subject) -> Operation:
    require(subject.has_boxes, "the sample has no boxes")
    return ops.SanitizeBoxes(float(step.min_size), float(getattr(step, "min_area", 0)))


DETECTION_STEPS: dict[str, Translator] = {
    "RandomResize": _random_resize,
    "RandomShortestSize": _shortest_size,
    "ScaleJitter": _scale_jitter,
    "RandomZoomOut": _zoom_out,
    "RandomIoUCrop": _iou_crop,
    "RandomPhotometricDistort": _photometric,
    "ClampBoundingBoxes": lambda step, _: ops.ClampBoxes() if getattr(step, "clamping_mode", True) else InOrder(),
    "SanitizeBoundingBoxes": _sanitize,
}
