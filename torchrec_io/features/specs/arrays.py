"""What the specs of arrays share: a dtype, a shape, and how lengths that vary are batched."""

from __future__ import annotations

import contextlib
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.checks import check_choice
from ...payloads.dtypes import convert, numpy_dtype
from ..columns import Rule
from ..decoders import NO_DEFAULT
from ..footprint import Footprint
from ..words import Words, as_word
from .base import StoredSpec, ValueType


def _numbered(default: Any, words: Words) -> Any:
    if isinstance(default, list | tuple):
        return [_numbered(item, words) for item in default]
    return words.numbers_of([as_word(default)])[0] if isinstance(default, str | bytes) else default


@dataclass(frozen=True, repr=False, kw_only=True)
class ArraySpec(StoredSpec):
    pad_value: float = 0
    max_length: int | None = None
    ragged: str = "pad"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("ragged", self.ragged, ("pad", "offsets"))
        if self.max_length is not None and operator.index(self.max_length) < 0:
            raise ValueError(f"max_length must not be negative; got {self.max_length}.")

    @property
    def dtype_name(self) -> str:
        return str(getattr(self, "dtype", ""))

    def value_type(self) -> ValueType | None:
        return ValueType(self.dtype_name, self.whole_shape)

    def rule(self) -> Rule:
        sizes = tuple(size if isinstance(size, int) else -1 for size in (None,) * self.sequence + self.sizes)
        axis = sizes.index(-1) if sizes.count(-1) == 1 else None
        return Rule(axis, self.pad_value, self.max_length, self.ragged, sizes=sizes, seen=set(), is_keyed=self.is_keyed)

    def form(self) -> str:
        return (
            f"{self.dtype_name} of shape {tuple(size if isinstance(size, int) else None for size in self.whole_shape)}"
        )

    def footprint(self, growth: int) -> Footprint:
        """`growth` is the most bytes that a stored byte becomes."""
        sizes = [size for size in self.whole_shape if isinstance(size, int)]
        unit_bytes = math.prod(sizes) * numpy_dtype(self.dtype_name).itemsize
        if len(sizes) == len(self.whole_shape):
            return Footprint(unit_bytes)
        if self.ragged == "pad" and self.max_length is not None:
            return Footprint(unit_bytes * self.max_length, growth)
        return Footprint(0, growth, pads=self.ragged == "pad")

    def default_array(self, name: str, words: Words | None = None) -> Any:
        if self.default is NO_DEFAULT:
            return NO_DEFAULT
        shape = list(self.rule().sizes)
        with contextlib.suppress(ValueError, TypeError):
            given = np.asarray(_numbered(self.default, words) if words else self.default)
            values, overflow = convert(given, self.dtype_name)
            if given.dtype.kind in "biuf" and overflow is None:
                if shape.count(-1) > 1 and values.ndim == len(shape):
                    return values
                if values.size > 1:
                    return values.reshape(shape)
                sizes = [size if size >= 0 else values.size for size in shape]
                return np.broadcast_to(values.reshape(() if values.size else sizes), sizes).copy()
        problem = f"does not fit dtype {self.dtype_name} and shape {self.sizes}"
        raise ValueError(f"The default of {name!r}, {self.default!r}, {problem}.")
