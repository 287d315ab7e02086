"""Reads the options that many transforms share. What we do not reproduce is refused."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping
from typing import Any

from ....images.operations import NO_FILL, Border, Bounds, Fill, Interpolation, Pad, PadMode, Size
from .known import NotFusedError, Subject

_INTERPOLATIONS = {
    **dict.fromkeys(("nearest", 0), Interpolation.NEAREST),  # the numbers are Pillow's
    **dict.fromkeys(("bilinear", 2), Interpolation.BILINEAR),
    **dict.fromkeys(("bicubic", 3), Interpolation.BICUBIC),
}


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotFusedError(otherwise)


def whole_numbers(value: Any, least: int) -> tuple[int, ...]:
    given: Any = [value] if isinstance(value, numbers.Number) else value
    found = tuple(map(operator.index, given))
    require(found and all(least <= number < 2**31 for number in found), f"{value!r} is out of range")
    return found


def size_pair(size: Any) -> Size:
    sizes = whole_numbers(size, 1)
    require(len(sizes) <= 2, f"{size!r} is no size")
    return sizes[0], sizes[-1]


def bounds(pair: Any) -> Bounds:
    low, high = map(float, pair)
    require(low <= high, f"the range {pair!r} is reversed")
    return low, high


def interpolation_of(given: Any) -> Interpolation:
    value = getattr(given, "value", given)
    require(value in _INTERPOLATIONS, f"its interpolation is {getattr(given, 'name', given)}")
    return _INTERPOLATIONS[value]


def resize_interpolation(given: Any) -> Interpolation:
    interpolation = interpolation_of(given)
    require(interpolation != Interpolation.NEAREST, "it resizes by the nearest pixel")
    return interpolation


def antialiased(step: Any, subject: Subject) -> Interpolation:
    require(step.antialias is True or subject.is_pil, "it resizes without antialiasing")
    return resize_interpolation(step.interpolation)


def each_of(value: Any) -> list[Any]:
    """timm takes an interpolation, or several to draw from."""
    return list(value) if isinstance(value, list | tuple) else [value]


def per_channel(value: Any, subject: Subject) -> Fill:
    values = [float(value)] if isinstance(value, numbers.Real) else list(map(float, value))
    require(len(values) in (1, subject.channels), f"{value!r} does not fit {subject.channels} channels")
    first, second, third = (values * 3)[:3]
    return first, second, third


def byte_fill(value: Any, subject: Subject) -> Fill:
    fill = per_channel(0 if value is None else value, subject)
    require(all(0 <= level <= 255 for level in fill), f"it fills with {value!r}")
    return (int(fill[0]), int(fill[1]), int(fill[2])) if subject.is_pil else fill


def given_fill(step: Any, subject: Subject) -> Any:
    by_type = getattr(step, "_fill", None)  # v2's
    return step.fill if by_type is None else by_type.get(type(subject.ramp), by_type.get("others"))


def warp_sampling(step: Any, subject: Subject) -> tuple[Interpolation, bool, Fill]:
    """The first arguments of a Warp."""
    interpolation, fill = interpolation_of(step.interpolation), given_fill(step, subject)
    require(subject.is_pil or interpolation != Interpolation.BICUBIC, "it is bicubic, on a tensor")
    return interpolation, subject.is_pil, NO_FILL if fill is None and not subject.is_pil else byte_fill(fill, subject)


def setting_for(type_name: str, by_type: Mapping[Any, Any], default: Any = None) -> Any:
    """From one of v2's dicts, whose keys are classes and "others"."""
    by_name = {getattr(kind, "__name__", kind): setting for kind, setting in by_type.items()}
    return by_name.get(type_name, by_name.get("others", default))


def border_of(step: Any, subject: Subject) -> Border:
    mask_fill = setting_for("Mask", getattr(step, "_fill", {})) or 0
    mode = PadMode[getattr(step, "padding_mode", "constant").upper()]
    fill = byte_fill(given_fill(step, subject), subject)
    return Border(mode, fill, int(mask_fill) if mask_fill in range(256) else None)


def padding_of(padding: Any, border: Border) -> Pad:
    sides = whole_numbers(padding, 0)
    require(len(sides) in (1, 2, 4), f"{padding!r} is no padding")
    left, top, right, bottom = (sides * 4)[:4]
    return Pad((top, left), (bottom, right), border)
