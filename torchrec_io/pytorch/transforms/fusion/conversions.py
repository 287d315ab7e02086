"""Steps that change an image's type, or what each of its 256 levels stands for.

The step itself is run on those levels, so the fused result has exactly its values.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ....features.columns import Pixels
from ....images.operations import InOrder
from ....images.recipe import OUTPUT_DTYPES, Form, Recipe
from ....images.results import in_form
from ....payloads.dtypes import dtype_name
from ...batches.samples import as_bits, to_torch
from .known import NotFusedError, Subject, class_of, is_altered
from .options import require

_CONVERSIONS = frozenset(
    {"ToImage", "ToTensor", "PILToTensor", "ToPureTensor", "ToPILImage", "MaybeToTensor", "MaybePILToTensor"}
    | {"ToDtype", "ConvertImageDtype", "Normalize", "RGB"}
)


def _levels(channels: int) -> np.ndarray:
    return np.tile(np.arange(256, dtype=np.uint8), (channels, 1, 1))


def first_subject(form: Form, channels: int) -> Subject:
    [ramp] = in_form([_levels(channels)], Recipe(form=form))
    return Subject(to_torch(ramp.view(Pixels) if form is Form.IMAGE else ramp), channels)


def is_conversion(step: Any) -> bool:
    found = class_of(step)
    return found is not None and found.name in _CONVERSIONS and not is_altered(step)


def _values_of(subject: Subject) -> np.ndarray:
    if subject.is_pil:
        return np.atleast_3d(np.asarray(subject.ramp)).transpose(2, 0, 1)
    return as_bits(subject.ramp.as_subclass(torch.Tensor).contiguous())


def _dtype_of(subject: Subject) -> str:
    return "uint8" if subject.is_pil else dtype_name(subject.ramp.dtype)


def converted(step: Any, subject: Subject) -> Subject:
    """Raises NotFusedError."""
    try:
        with torch.device("cpu"):
            ramp = step(subject.ramp.copy() if subject.is_pil else subject.ramp.clone())
    except Exception as error:  # it will do the same to the images, with the record named
        raise NotFusedError(f"it raises {error!r}") from None
    result = subject._replace(ramp=ramp)
    if result.is_pil:
        require(getattr(ramp, "mode", None) in ("L", "RGB"), "it gives no L or RGB image")
    else:
        require(str(ramp.dtype).removeprefix("torch.") in OUTPUT_DTYPES, f"it gives {ramp.dtype}")
        require(ramp.is_cpu and not ramp.requires_grad, "its result is on a device, or has a gradient")
    values, levels = _values_of(result), _levels(subject.channels)
    require(values.shape == levels.shape, "it changes the number of channels")
    require(result.is_float or np.array_equal(values, levels), "it turns floats back into bytes")
    return result


def recipe_for(operations: InOrder, subject: Subject) -> Recipe:
    if subject.is_pil:
        return Recipe(operations, Form.PIL)
    form = Form.TENSOR if type(subject.ramp) is torch.Tensor else Form.IMAGE
    return Recipe(operations, form, _dtype_of(subject), _values_of(subject).tobytes() if subject.is_float else b"")


def have_same_values(first: Subject, second: Subject) -> bool:
    return _dtype_of(first) == _dtype_of(second) and np.array_equal(_values_of(first), _values_of(second))
