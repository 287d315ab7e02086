"""The classes of timm's `create_transform`, as operations.

This rests on their attributes and on the names of timm's functions. Without one, the step is not fused.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import random
import statistics
from typing import Any

from ....images import operations as ops
from ....images.operations import Adjust, Code, EraseMode, OneOf, Operation, any_of, sometimes
from . import options
from .known import TIMM, NotFusedError, StepClass, Subject, Translator, class_of, is_altered
from .options import each_of, require, resize_interpolation, size_pair
from .torchvision_steps import erasing, resized_crop

_QUANTILES = 128  # that stand for a continuous magnitude
_HIGHEST_MAGNITUDE = 10
_SEEDS_OF_EITHER_SIGN = (0, 1)  # `random.random()` starts above a half after one, and below after the other
_ADJUSTMENTS = {
    "auto_contrast": Code.AUTOCONTRAST,
    "equalize": Code.EQUALIZE,
    "invert": Code.INVERT,
    "posterize": Code.POSTERIZE,
    "solarize": Code.SOLARIZE,
    "solarize_add": Code.SOLARIZE_ADD,
    "color": Code.SATURATION,
    "contrast": Code.CONTRAST,
    "brightness": Code.BRIGHTNESS,
    "sharpness": Code.SHARPNESS,
}


def _resized_crop(step: Any, subject: Subject) -> Operation:
    return any_of([resized_crop(step, resize_interpolation(given)) for given in each_of(step.interpolation)])


def _keep_ratio(step: Any, subject: Subject) -> Operation:
    require(not (step.random_scale_prob or step.random_aspect_prob), "it has a random scale or aspect")
    frame, longest = size_pair(step.size), float(step.longest)
    return any_of([ops.Fit(frame, longest, resize_interpolation(given)) for given in each_of(step.interpolation)])


def _centre_crop_or_pad(step: Any, subject: Subject) -> Operation:
    return ops.CenterCrop(size_pair(step.size), ops.Pad(border=options.border_of(step, subject)))


def _own_name(function: Any) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    require(getattr(function, "__module__", None) == "timm.data.auto_augment", "a function of its was replaced")
    return str(function.__name__)


def _magnitudes(step: Any) -> list[float]:
    shares = [(quantile + 0.5) / _QUANTILES for quantile in range(_QUANTILES)]
    magnitudes = [step.magnitude]
    if step.magnitude_std == math.inf:
        magnitudes = [share * step.magnitude for share in shares]
    elif step.magnitude_std > 0:
        magnitudes = list(map(statistics.NormalDist(step.magnitude, step.magnitude_std).inv_cdf, shares))
    return [max(0.0, min(magnitude, step.magnitude_max or _HIGHEST_MAGNITUDE)) for magnitude in magnitudes]


def _arguments(step: Any) -> list[float]:
    """What timm's own function makes of the magnitudes. Each is as likely as the others."""
    if step.level_fn is None:
        return [0]
    _own_name(step.level_fn)
    arguments, state = [], random.getstate()
    try:
        for magnitude in _magnitudes(step):
            for seed in _SEEDS_OF_EITHER_SIGN:
                random.seed(seed)
                [argument] = step.level_fn(magnitude, step.hparams)
                arguments.append(float(argument))
    finally:
        random.setstate(state)
    return arguments


def _warp(name: str, arguments: list[float], plain: ops.Warp) -> Operation:
    # Pillow's matrices map the result to the source.
    backwards = OneOf(tuple(-argument for argument in arguments))
    slants = OneOf(tuple(math.degrees(math.atan(argument)) for argument in arguments))
    match name:
        case "rotate":
            return dataclasses.replace(plain, degrees=backwards)
        case "shear_x":
            return dataclasses.replace(plain, shear_x=slants, centre=(0, 0))
        case "shear_y":
            return dataclasses.replace(plain, shear_y=slants, centre=(0, 0))
        case "translate_x_abs" | "translate_x_rel":
            return dataclasses.replace(plain, shift_x=backwards, shifts_are_shares=name.endswith("rel"))
        case "translate_y_abs" | "translate_y_rel":
            return dataclasses.replace(plain, shift_y=backwards, shifts_are_shares=name.endswith("rel"))
    raise NotFusedError(f"its operation {name!r} has no native version")


def _augment_op(step: Any, subject: Subject) -> Operation:
    require(class_of(step) == StepClass(TIMM, "AugmentOp") and not is_altered(step), "an operation of its is custom")
    require(subject.is_pil, 'it needs a PIL image; pass Image(output="pil")')
    require(step.kwargs.keys() == {"fillcolor", "resample"}, "it has unknown options")
    name, arguments = _own_name(step.aug_fn), _arguments(step)
    if name in _ADJUSTMENTS:
        return sometimes(step.prob, Adjust(_ADJUSTMENTS[name], True, OneOf(tuple(arguments))))
    colour = step.kwargs["fillcolor"]
    require(isinstance(colour, tuple) or subject.channels == 1, "its fill is no tuple")  # Pillow unpacks a number
    fill = options.byte_fill(colour, subject)
    plain = [ops.Warp(options.interpolation_of(given), True, fill) for given in each_of(step.kwargs["resample"])]
    return sometimes(step.prob, any_of([_warp(name, arguments, warp) for warp in plain]))


def _rand_augment(step: Any, subject: Subject) -> Operation:
    choices = tuple(_augment_op(choice, subject) for choice in step.ops)
    [count] = options.whole_numbers(step.num_layers, 0)
    require(choices, "it has no operations")
    if step.choice_weights is None:
        return any_of(choices, count)
    weights = tuple(map(float, step.choice_weights))
    are_enough = sum(weight > 0 for weight in weights) >= count
    require(are_enough and len(choices) == len(weights) <= ops.Pick.MOST_WITHOUT_REPEATS, "its weights do not fit")
    return ops.Pick(choices, weights, count, may_repeat=False)


def _auto_augment(step: Any, subject: Subject) -> Operation:
    require(step.policy, "it has no operations")
    return any_of([ops.InOrder(tuple(_augment_op(part, subject) for part in parts)) for parts in step.policy])


def _erasing(step: Any, subject: Subject) -> Operation:
    require(not subject.is_pil, "it is given a PIL image")
    require(step.device == "cpu", f"its device is {step.device!r}")
    require(1 <= step.min_count <= step.max_count, "its counts do not fit")
    value: Any = 0
    if step.per_pixel or step.rand_color:
        value = EraseMode.NOISE_BY_PIXEL if step.per_pixel else EraseMode.NOISE_BY_CHANNEL
    by_count = []
    for count in range(step.min_count, step.max_count + 1):
        area = options.bounds((step.min_area / count, step.max_area / count))
        by_count.append(ops.InOrder((erasing(area, step.log_aspect_ratio, value, subject),) * count))
    return sometimes(step.probability, any_of(by_count))


TIMM_STEPS: dict[str, Translator] = {
    "RandomResizedCropAndInterpolation": _resized_crop,
    "ResizeKeepRatio": _keep_ratio,
    "CenterCropOrPad": _centre_crop_or_pad,
    "AugmentOp": _augment_op,
    "RandAugment": _rand_augment,
    "AutoAugment": _auto_augment,
    "RandomErasing": _erasing,
}
