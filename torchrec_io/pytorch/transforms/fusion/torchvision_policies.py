"""torchvision's RandAugment, TrivialAugmentWide and AutoAugment, as operations.

The magnitudes come from each object's private table. Without it, the step is not fused.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ....images import operations as ops
from ....images.operations import Adjust, Code, OneOf, Operation, any_of, sometimes
from . import options
from .known import V2, NotFusedError, Subject, Translator, class_of

_AUTOAUGMENT_BINS = 10
_FACTORS = {
    "Brightness": Code.BRIGHTNESS,
    "Color": Code.SATURATION,
    "Contrast": Code.CONTRAST,
    "Sharpness": Code.SHARPNESS,
}
_WITHOUT_MAGNITUDE = {"AutoContrast": Code.AUTOCONTRAST, "Equalize": Code.EQUALIZE, "Invert": Code.INVERT}


class _Magnitudes(NamedTuple):
    by_bin: list[float]
    is_signed: bool


def _space(step: Any, bins: int, side: int) -> dict[str, _Magnitudes]:
    """For a square image."""
    found = class_of(step)
    if found and found.library == V2:
        tables = {name: (make(bins, side, side), signed) for name, (make, signed) in step._AUGMENTATION_SPACE.items()}
        if "Solarize" in tables:  # a share of the largest value, where v1 has the value
            tables["Solarize"] = tables["Solarize"][0].double() * 255, tables["Solarize"][1]
    elif found and found.name == "TrivialAugmentWide":
        tables = step._augmentation_space(bins)
    else:
        tables = step._augmentation_space(bins, (side, side))
    return {
        name: _Magnitudes(table.tolist() if table is not None and table.ndim else [0] * bins, signed)
        for name, (table, signed) in tables.items()
    }


class _Policy:
    def __init__(self, step: Any, subject: Subject, bins: int) -> None:
        self._sampling, self._like_pillow = options.warp_sampling(step, subject), subject.is_pil
        self._at_one, self._at_two = _space(step, bins, 1), _space(step, bins, 2)
        self.names = list(self._at_one)

    def operation(self, name: str, magnitude_bin: int | None) -> Operation:
        """Without a bin, any is drawn."""
        by_bin, is_signed = self._at_one[name]
        values = by_bin if magnitude_bin is None else [by_bin[magnitude_bin]]
        if is_signed:
            values = [*values, *(-value for value in values)]
        if name.startswith("Translate"):
            return self._shift(name, OneOf(tuple(values)))
        options.require(self._at_two[name].by_bin == by_bin, f"its {name} depends on the image's size")
        return self._of_magnitudes(name, values)

    def _shift(self, name: str, shifts: OneOf) -> Operation:
        small, large = self._at_one[name].by_bin, self._at_two[name].by_bin
        are_shares = large == [2 * shift for shift in small]
        options.require(are_shares or large == small, f"its {name} is neither in pixels nor a share of the size")
        x, y = (shifts, ops.exactly(0)) if name == "TranslateX" else (ops.exactly(0), shifts)
        rounding = ops.Rounding.TRUNCATED
        return ops.Warp(*self._sampling, shift_x=x, shift_y=y, shifts_are_shares=are_shares, rounding=rounding)

    def _of_magnitudes(self, name: str, values: list[float]) -> Operation:
        if name in _FACTORS:
            return Adjust(_FACTORS[name], self._like_pillow, OneOf(tuple(1 + value for value in values)))
        if name in _WITHOUT_MAGNITUDE:
            return Adjust(_WITHOUT_MAGNITUDE[name], self._like_pillow)
        slants = OneOf(tuple(math.degrees(math.atan(value)) for value in values))
        match name:
            case "Identity":
                return ops.InOrder()
            case "ShearX":
                return ops.Warp(*self._sampling, shear_x=slants, centre=(0, 0))
            case "ShearY":
                return ops.Warp(*self._sampling, shear_y=slants, centre=(0, 0))
            case "Rotate":
                return ops.Warp(*self._sampling, degrees=OneOf(tuple(-value for value in values)))
            case "Posterize":
                return Adjust(Code.POSTERIZE, self._like_pillow, OneOf(tuple(values)))
            case "Solarize":
                return Adjust(Code.SOLARIZE, self._like_pillow, OneOf(tuple(values)))
        raise NotFusedError(f"its operation {name!r} is unknown")


def _rand_augment(step: Any, subject: Subject) -> Operation:
    policy = _Policy(step, subject, step.num_magnitude_bins)
    [count] = options.whole_numbers(step.num_ops, 0)
    return any_of([policy.operation(name, step.magnitude) for name in policy.names], count)


def _trivial_augment(step: Any, subject: Subject) -> Operation:
    policy = _Policy(step, subject, step.num_magnitude_bins)
    return any_of([policy.operation(name, None) for name in policy.names])


def _auto_augment(step: Any, subject: Subject) -> Operation:
    policy = _Policy(step, subject, _AUTOAUGMENT_BINS)
    choices = []
    for entries in step._policies if hasattr(step, "_policies") else step.policies:
        parts = (sometimes(chance, policy.operation(name, magnitude or 0)) for name, chance, magnitude in entries)
        choices.append(ops.InOrder(tuple(parts)))
    return any_of(choices)


POLICIES: dict[str, Translator] = {
    "RandAugment": _rand_augment,
    "TrivialAugmentWide": _trivial_augment,
    "AutoAugment": _auto_augment,
}
