"""Rows of columns as samples of tensors.

This rests on torch's private pytree registry: see `act_as_dict_in_pytrees`.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from ..features.columns import Columns, Final, Pixels, Rules, ViewList
from ..payloads.dtypes import name_of


def to_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.metadata:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name_of(array)))
    return torch.from_numpy(array)


def as_bits(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view that works for every dtype."""
    same_size = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.detach().view(same_size.get(tensor.element_size(), tensor.dtype)).numpy()


@functools.cache
def _image_type() -> type[torch.Tensor]:
    from torchvision import tv_tensors  # takes seconds, and tables never need it

    return tv_tensors.Image


def to_torch(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        is_image = isinstance(value, Pixels) and value.ndim > 2
        return to_tensor(value).as_subclass(_image_type()) if is_image else to_tensor(value)
    if type(value) is Final:
        return value.value
    if type(value) in (list, ViewList):
        return type(value)(map(to_torch, value))
    if type(value) is dict:
        return {name: to_torch(item) for name, item in value.items()}
    return value


class Sample(dict[str, Any]):
    """A dict that knows how its features collate. It pickles as a plain one."""

    __slots__ = ("_rules",)
    _rules: Rules

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def copy(self) -> Sample:
        return _with_rules(self, rules_of(self))

    __copy__ = copy


def rules_of(sample: Sample) -> Rules:
    return getattr(sample, "_rules", Rules())  # other code may build one with type(sample)(...)


def _with_rules(values: dict[str, Any], rules: Rules) -> Sample:
    sample = Sample(values)
    sample._rules = rules
    return sample


def sample_at(columns: Columns, row: int, rules: Rules) -> Any:
    """Its tensors own their memory."""
    values = to_torch(columns.row(row))
    return _with_rules(values, rules) if type(values) is dict else values


def samples_of(columns: Columns, rules: Rules) -> list[Any]:
    return [sample_at(columns, row, rules) for row in range(columns.size)]


def act_as_dict_in_pytrees(kind: type) -> None:
    """torchvision's v2 transforms take their input apart with pytree, which knows exact types only."""
    _pytree.register_pytree_node(
        kind,
        lambda sample: (list(sample.values()), list(sample)),
        lambda values, names: dict(zip(names, values, strict=True)),
    )


act_as_dict_in_pytrees(Sample)
_pytree.register_pytree_node(ViewList, lambda views: (list(views), None), lambda views, _: ViewList(views))
