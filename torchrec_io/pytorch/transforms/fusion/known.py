"""Telling the classes of torchvision and timm, without importing either."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

from ....images.operations import Operation
from ..views import Views

V1, V2, TIMM, OTHER = "v1", "v2", "timm", "other"
_LIBRARIES = {"torchvision.transforms.v2.": V2, "torchvision.transforms.": V1, "timm.data.": TIMM}


class NotFusedError(Exception):
    """Holds the reason, worded to follow the step's name."""


class StepClass(NamedTuple):
    library: str
    name: str


class Subject(NamedTuple):
    """What a step is given, as a row of the 256 levels that has been through all conversions so far."""

    ramp: Any  # a PIL image, or a CHW tensor
    channels: int
    has_boxes: bool = False

    @property
    def is_pil(self) -> bool:
        return not isinstance(self.ramp, torch.Tensor)

    @property
    def is_float(self) -> bool:
        return not self.is_pil and self.ramp.is_floating_point()


Translator: TypeAlias = Callable[[Any, Subject], Operation]


def class_of(step: object) -> StepClass | None:
    """Only for exactly a library's own class: a subclass may do anything."""
    return _class_of(type(step))  # type: ignore[arg-type]


@functools.lru_cache(256)
def _class_of(kind: type) -> StepClass | None:
    if kind in (Views, torch.nn.Identity, torch.nn.Sequential):
        return StepClass(OTHER, kind.__name__)
    if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is not kind:
        return None
    library = next((name for prefix, name in _LIBRARIES.items() if kind.__module__.startswith(prefix)), None)
    return StepClass(library, kind.__name__) if library else None


def is_altered(step: Any) -> bool:
    """By a hook, or by a method that was set on the object."""
    settings = getattr(step, "__dict__", {})
    has_hooks = settings.get("_forward_hooks") or settings.get("_forward_pre_hooks")
    return bool(has_hooks) or any(callable(getattr(type(step), name, None)) for name in settings)


def steps_of(transform: Any) -> list[Any]:
    """With each Compose taken apart."""
    found = class_of(transform)
    if found is None or found.name not in ("Compose", "Sequential") or is_altered(transform):
        return [transform]
    parts = transform.transforms if found.name == "Compose" else transform
    return [step for part in parts for step in steps_of(part)]
