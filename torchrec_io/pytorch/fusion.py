"""Splits a torchvision transform into what image decoding can do and the rest."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..features.specs import NO_DEFAULT, Image
from ..images import geometry


def _is(transform: object, name: str) -> bool:
    """Exactly that class, in v1 or v2: a subclass may do anything."""
    modules = (sys.modules.get(f"torchvision.transforms{version}") for version in ("", ".v2"))
    return any(type(transform) is getattr(module, name, None) for module in modules)


def _steps(transform: Any) -> list[Any]:
    return (
        [step for part in transform.transforms for step in _steps(part)] if _is(transform, "Compose") else [transform]
    )


def _sizes(size: Any) -> tuple[int, ...]:
    return (size,) if isinstance(size, int) else tuple(map(int, size))


def _pair(size: Any) -> tuple[int, int]:
    return _sizes(size)[0], _sizes(size)[-1]


def _resampling(step: Any, as_pil: bool) -> geometry.Operation | None:
    if not (_is(step, "RandomResizedCrop") or _is(step, "Resize")) or step.size is None:
        return None
    method = getattr(step.interpolation, "value", step.interpolation)
    if method not in ("bilinear", "bicubic") or not (step.antialias is True or as_pil):
        return None
    if _is(step, "RandomResizedCrop"):
        return geometry.RandomResizedCrop(_pair(step.size), tuple(step.scale), tuple(step.ratio), method == "bicubic")
    size = _sizes(step.size)
    if step.max_size is not None and (len(size) > 1 or step.max_size <= size[0]):
        return None  # torchvision's error to raise
    return geometry.Resize(size, step.max_size, method == "bicubic")


class _Chain:
    def __init__(self, steps: list[Callable[[Any], Any]]) -> None:
        self._steps = steps

    def __call__(self, value: Any) -> Any:
        for step in self._steps:
            value = step(value)
        return value


def fuse(spec: object, transform: Callable[[Any], Any]) -> tuple[list[geometry.Operation], Callable[[Any], Any] | None]:
    if not isinstance(spec, Image) or not spec.fuse or spec.mode not in ("RGB", "L"):
        return [], transform
    if spec.shape or spec.sequence or spec.default is not NO_DEFAULT:  # frames share one draw; a default is not decoded
        return [], transform
    steps, operations = _steps(transform), list[geometry.Operation]()
    resized = just_cropped = False
    for step in steps:
        if _is(step, "RandomHorizontalFlip") or _is(step, "RandomVerticalFlip"):
            operations.append(geometry.Flip(int(_is(step, "RandomHorizontalFlip")), step.p))
        elif _is(step, "CenterCrop") and not just_cropped:  # a second, larger crop would need padding
            operations.append(geometry.CenterCrop(_pair(step.size)))
            just_cropped = True
        elif not resized and (operation := _resampling(step, spec.output == "pil")):
            operations.append(operation)
            resized, just_cropped = True, False
        else:
            break
    rest = steps[len(operations) :]
    return operations, (_Chain(rest) if operations else transform) if rest else None
