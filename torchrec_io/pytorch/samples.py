"""Decoded records as columns, and the samples that stand for their rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree

from ..features.columns import Column, FeaturePath, Pixels, Rule, nest
from ..payloads.dtypes import name_of


class Rules(NamedTuple):
    by_path: Mapping[FeaturePath, Rule]
    other: Rule

    def at(self, path: FeaturePath) -> Rule:
        return self.by_path.get(path, self.other)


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


def to_torch(value: Any, image: bool = False) -> Any:
    if isinstance(value, np.ndarray):
        is_image = (image or isinstance(value, Pixels)) and value.ndim > 2
        return to_tensor(value).as_subclass(_image_type()) if is_image else to_tensor(value)
    if type(value) is list:
        return [to_torch(item, image) for item in value]
    if type(value) is dict:
        return {name: to_torch(item, image) for name, item in value.items()}
    return value


class Sample(dict[str, Any]):
    """A dict that knows how its features collate. It pickles as a plain one."""

    __slots__ = ("_batch", "_row", "_rules")
    _batch: Batch
    _row: int
    _rules: Rules

    def __getattr__(self, name: str) -> Any:
        if name == "_rules":  # other code may build one with type(sample)(...)
            return Rules({}, Rule())
        raise AttributeError(f"'dict' object has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def copy(self) -> Sample:
        return with_rules(dict(self), self._rules)

    __copy__ = copy


def with_rules(value: Any, rules: Rules) -> Any:
    if type(value) is not dict:
        return value
    sample = Sample(value)
    sample._rules = rules
    return sample


class LazySample(Sample):
    """A sample that makes its tensors when first used, and is an ordinary Sample from then on.

    DataLoader asks for samples one by one only to stack them again. One that nobody touched is stacked straight
    from its columns, which for a wide table is a hundred times cheaper.
    """

    __slots__ = ()

    def _fill(self) -> None:
        dict.update(self, self._batch.values(self._row))
        self._rules = self._batch.rules
        del self._batch
        self.__class__ = Sample  # type: ignore[assignment]

    def __iter__(self) -> Iterator[str]:
        # Having this method at all makes dict(sample) and {**sample} go through __getitem__.
        return dict.__iter__(self)


def _filling_first(name: str) -> Callable[..., Any]:
    def method(self: LazySample, *args: Any, **options: Any) -> Any:
        for sample in (self, *args):
            if type(sample) is LazySample:
                sample._fill()
        return getattr(Sample, name)(self, *args, **options)

    return method


_USES_VALUES = (
    "__getitem__ __setitem__ __delitem__ __eq__ __ne__ __or__ __ror__ __ior__ __repr__ __copy__ "
    "clear copy get items pop popitem setdefault update values"
)
for _name in _USES_VALUES.split():
    setattr(LazySample, _name, _filling_first(_name))


def act_as_dict_in_pytrees(kind: type) -> None:
    """torchvision's v2 transforms take their input apart with pytree, which knows exact types only."""
    _pytree.register_pytree_node(
        kind,
        lambda sample: (list(sample.values()), list(sample)),
        lambda values, names: dict(zip(names, values, strict=True)),
    )


act_as_dict_in_pytrees(Sample)
act_as_dict_in_pytrees(LazySample)


class Batch(NamedTuple):
    columns: dict[FeaturePath, Column]
    size: int
    rules: Rules
    finished: frozenset[FeaturePath] = frozenset()  # columns of a transform's results, which are handed on as they are

    def value(self, path: FeaturePath, row: int) -> Any:
        value = self.columns[path].row(row)
        return value if path in self.finished else to_torch(value, self.rules.at(path).image)

    def values(self, row: int) -> Any:
        return nest({path: self.value(path, row) for path in self.columns})

    def sample(self, row: int) -> Any:
        return with_rules(self.values(row), self.rules)

    def samples(self, start: int = 0, stop: int | None = None) -> list[Any]:
        rows = range(start, self.size if stop is None else stop)
        if () in self.columns:
            return list(map(self.sample, rows))
        names = dict.fromkeys(path[0] for path in self.columns)
        samples = [LazySample(names) for _ in rows]
        for row, sample in zip(rows, samples, strict=True):
            sample._batch, sample._row = self, row
        return samples
