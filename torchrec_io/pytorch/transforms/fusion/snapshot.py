"""Notices that a transform was changed in place, as schedules do, since its fused part is a copy."""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .known import class_of

_SCALARS = frozenset((bool, int, float, str, type(None), types.FunctionType))
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"_modules", "_forward_hooks", "_forward_pre_hooks"}


class _Identity:
    """Stands for an object that is never fused, so that only replacing it counts."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def snapshot(value: Any) -> Any:
    """Two are equal if the transform has the same settings."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple | torch.nn.ModuleList):
        return [item if type(item) in _SCALARS else snapshot(item) for item in value]
    if isinstance(value, dict | Mapping):
        return [(name, item if type(item) in _SCALARS else snapshot(item)) for name, item in value.items()]
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return value.tolist()
    if class_of(value) is None or not callable(value):
        return _Identity(value)
    settings = vars(value)
    return type(value), snapshot({name: settings[name] for name in settings if name not in _BOOKKEEPING})
