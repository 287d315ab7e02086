"""The table from each known class to its operation."""

from __future__ import annotations

import math
import os
from typing import Any

from ....images.operations import InOrder, Operation, Pick, any_of, sometimes
from .detection_steps import DETECTION_STEPS
from .known import OTHER, TIMM, V1, V2, NotFusedError, Subject, Translator, class_of, is_altered, steps_of
from .options import require
from .timm_steps import TIMM_STEPS
from .torchvision_policies import POLICIES
from .torchvision_steps import V1_STEPS, V2_STEPS


def _in_order(transforms: Any, subject: Subject) -> Operation:
    parts = []
    for step in (step for transform in transforms for step in steps_of(transform)):
        try:
            parts.append(translate(step, subject))
        except NotFusedError as error:
            raise NotFusedError(f"it holds {name_of_step(step)}, and {error}") from None
    return InOrder(tuple(parts))


def _random_choice(step: Any, subject: Subject) -> Operation:
    choices = tuple(_in_order([transform], subject) for transform in step.transforms)
    weights = (1.0,) * len(choices) if step.p is None else tuple(map(float, step.p))
    require(len(weights) == len(choices) and any(weights) and min(weights) >= 0, "its p does not fit")
    return Pick(choices, weights)


def _random_order(step: Any, subject: Subject) -> Operation:
    choices = [_in_order([transform], subject) for transform in step.transforms]
    require(len(choices) <= Pick.MOST_WITHOUT_REPEATS, "it holds too many transforms")
    return any_of(choices, len(choices), may_repeat=False)


_CONTAINERS: dict[str, Translator] = {
    "RandomApply": lambda step, subject: sometimes(step.p, _in_order(step.transforms, subject)),
    "RandomChoice": _random_choice,
    "RandomOrder": _random_order,
}
_TRANSLATORS: dict[str, dict[str, Translator]] = {
    V1: V1_STEPS | POLICIES | _CONTAINERS,
    V2: V2_STEPS | DETECTION_STEPS | POLICIES | _CONTAINERS | {"Identity": lambda *_: InOrder()},
    TIMM: TIMM_STEPS,
    OTHER: {"Identity": lambda *_: InOrder()},
}


def name_of_step(step: Any) -> str:
    name, code = str(getattr(step, "__name__", type(step).__name__)), getattr(step, "__code__", None)
    return (
        f"<lambda at {os.path.basename(code.co_filename)}:{code.co_firstlineno}>"
        if code and name == "<lambda>"
        else name
    )


def translate(step: Any, subject: Subject) -> Operation:
    """Raises NotFusedError."""
    found = class_of(step)
    if found is None:
        is_subclass = any(base.__module__.startswith(("torchvision.", "timm.")) for base in type(step).__mro__)
        raise NotFusedError("it is a subclass, which may do anything" if is_subclass else "it is not a known class")
    require(found.name in _TRANSLATORS[found.library], "it has no native version")
    require(not is_altered(step), "it has a hook or a replaced method")
    try:
        operation = _TRANSLATORS[found.library][found.name](step, subject)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise NotFusedError(f"its settings are not as expected ({error!r})") from None
    require(all(map(math.isfinite, operation.encode())), "a setting of its is not finite")
    return operation
