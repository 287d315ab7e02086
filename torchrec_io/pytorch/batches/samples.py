"""Rows of columns as samples of tensors."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..._util.trees import map_leaves
from ...errors import FeatureError
from ...features.columns import Columns, Corners, FeaturePath, Final, MaskPixels, Pixels, Rules, ViewList
from ...payloads.dtypes import name_of
from ..adapters.internals import register_pytree_node


def to_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.metadata:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name_of(array)))
    return torch.from_numpy(array)


def as_bits(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view that works for every dtype."""
    same_size = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.detach().view(same_size.get(tensor.element_size(), tensor.dtype)).numpy()


@functools.cache
def _tv_tensors() -> Any:
    from torchvision import tv_tensors  # takes seconds, and tables never need it

    return tv_tensors


def is_tv_tensor(value: Any, *kinds: str) -> bool:
    if type(value) is torch.Tensor or not type(value).__module__.startswith("torchvision"):
        return False
    return not kinds or type(value).__name__ in kinds


def _is_stored_value(value: Any) -> bool:
    return isinstance(value, np.ndarray | Final | Corners)


def _as_torch(value: Any) -> Any:
    if type(value) is np.ndarray:
        return to_tensor(value)
    if type(value) is Final:
        return value.value
    if type(value) is Corners and value.values.shape[1] == 4:
        return _tv_tensors().BoundingBoxes(to_tensor(value.values), format="XYXY", canvas_size=value.canvas)
    if type(value) is Corners:
        if not hasattr(_tv_tensors(), "KeyPoints"):
            raise ImportError("KeyPoints needs torchvision 0.23 or later. Upgrade it, or read them with Float.")
        return _tv_tensors().KeyPoints(to_tensor(value.values), canvas_size=value.canvas)
    if isinstance(value, MaskPixels):
        return to_tensor(value).as_subclass(_tv_tensors().Mask)
    if isinstance(value, Pixels) and value.ndim > 2:
        return to_tensor(value).as_subclass(_tv_tensors().Image if value.ndim == 3 else _tv_tensors().Video)
    return to_tensor(value)


def keeps_its_type(batch: np.ndarray) -> bool:
    """Masks and clips do. v2's transforms take a plain tensor for images."""
    return isinstance(batch, MaskPixels) or (isinstance(batch, Pixels) and batch.ndim > 4)


def to_torch(value: Any) -> Any:
    return map_leaves(_as_torch, value, _is_stored_value)


class Sample(dict[str, Any]):
    """A dict that knows how its features collate. It pickles as a plain one."""

    __slots__ = ("_rules",)
    _rules: Rules

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def copy(self) -> Sample:
        return _with_rules(self, rules_of(self))

    __copy__ = copy


class TupleSample(tuple[Any, ...]):
    """The same, under `as_tuple`."""

    _rules: Rules

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def feature_at(sample: Any, path: FeaturePath) -> Any:
    for name in path:
        if not isinstance(sample, Mapping) or name not in sample:
            found = list(sample) if isinstance(sample, Mapping) else f"a {type(sample).__name__}"
            raise FeatureError(f"as_tuple names {'/'.join(path)!r}, and a sample has {found}. Correct the name.")
        sample = sample[name]
    return sample


def rules_of(sample: Sample | TupleSample) -> Rules:
    return getattr(sample, "_rules", Rules())  # other code may build one with type(sample)(...)


def _with_rules(values: dict[str, Any], rules: Rules) -> Sample:
    sample = Sample(values)
    sample._rules = rules
    return sample


def sample_at(columns: Columns, row: int, rules: Rules) -> Any:
    """Its tensors own their memory."""
    values = to_torch(columns.row(row))
    if rules.as_tuple:
        sample = TupleSample(feature_at(values, path) for path in rules.as_tuple)
        sample._rules = rules
        return sample
    return _with_rules(values, rules) if type(values) is dict else values


def samples_of(columns: Columns, rules: Rules) -> list[Any]:
    return [sample_at(columns, row, rules) for row in range(columns.size)]


def act_as_dict_in_pytrees(kind: type) -> None:
    """torchvision's v2 transforms take their input apart with pytree, which knows exact types only."""
    register_pytree_node(
        kind,
        lambda sample: (list(sample.values()), list(sample)),
        lambda values, names: dict(zip(names, values, strict=True)),
    )


def act_as_tuple_in_pytrees(kind: type) -> None:
    register_pytree_node(kind, lambda sample: (list(sample), None), lambda values, _: tuple(values))


act_as_dict_in_pytrees(Sample)
act_as_tuple_in_pytrees(TupleSample)
register_pytree_node(ViewList, lambda views: (list(views), None), lambda views, _: ViewList(views))
