"""Guesses the type and shape of an array that is stored as its bytes, from its values and the features beside it."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array
from ..payloads.stored import Key

_DIMENSIONS = (r"height|rows|h", r"width|cols|columns|w", r"channels|depth|c", r"shape|dims|dimensions|sizes?")
_DIMENSION_NAMES = [re.compile(rf"(^|[/_.])({words})$", re.IGNORECASE) for words in _DIMENSIONS]
_PICTURE_NAME = re.compile("im(a)?g|rgb|pixel", re.IGNORECASE)
_ITEM_WIDTHS = (1, 2, 4, 8)
_NAMES_TRIED, _MOST_AXES = 3, 8
_KEPT_ARRAYS, _KEPT_WORDS = 128, 256


class ArrayForm(NamedTuple):
    item_bytes: int
    shape: tuple[str | int, ...]


def _kinship(name: str, other: str) -> int:
    """For depth/encoded, depth/shape is nearer than shape, and that is nearer than image/shape."""
    shared = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, name, other)))
    return shared if shared > 2 else -len(re.findall("[/_.]", other))


def _forms_that_fit(name: str, size: int, features: Mapping[Key, Any]) -> set[ArrayForm]:
    integers = {key.name: values for key, values in features.items() if getattr(values, "dtype", None) == np.int64}
    sizes = {other: own.tolist() for other, own in integers.items() if own.ndim == 1 and len(own) <= _MOST_AXES}
    nearest = sorted(sizes, key=lambda other: (-_kinship(name, other), other))
    heights, widths, depths, lists = ([other for other in nearest if words.search(other)] for words in _DIMENSION_NAMES)
    heights, widths, depths = (
        [other for other in names if len(sizes[other]) == 1][:_NAMES_TRIED] for names in (heights, widths, depths)
    )
    channels: list[tuple[str | int, ...]] = [(), (3,), *((other,) for other in depths)]
    shapes = [(height, width, *depth) for height, width, depth in itertools.product(heights, widths, channels)]
    for other in lists[:_NAMES_TRIED]:
        shapes += [(other,), (other, 3)] if len(sizes[other]) == 2 else [(other,)]
    forms = set()
    for shape in shapes:
        lengths = [length for part in shape for length in (sizes[part] if isinstance(part, str) else [part])]
        if min(lengths, default=0) >= 0:
            forms |= {ArrayForm(width, shape) for width in _ITEM_WIDTHS if math.prod(lengths) * width == size}
    return forms


def _nonzero(data: Array, dtype: str) -> Array:
    """Sizes of the values. NaN counts as a huge one."""
    with np.errstate(invalid="ignore"):
        sizes = np.nan_to_num(np.abs(data.view(dtype).astype(np.float64)), nan=np.inf, posinf=np.inf)
    return sizes[sizes != 0]


def _are_floats(data: Array, dtype: str) -> bool:
    """Other values, taken for floats, are mostly tiny or huge."""
    sizes = _nonzero(data, dtype)
    finite = sizes[sizes < np.inf]  # NaN marks missing values
    if len(finite) <= len(sizes) // 8:
        return False
    if dtype == "float16":
        return len(finite) == len(sizes) and 2**-7 < np.median(finite) < 2**8
    return bool(((finite > 2.0**-30) & (finite < 2.0**32)).mean() > 0.98)


def _are_small_integers(data: Array, dtype: str) -> bool:
    sizes = _nonzero(data, dtype)
    return len(sizes) > 0 and sizes.max() < (2**23 if dtype == "int32" else 2**31)


def _bytes_alternate(data: Array) -> bool:
    """The low and high bytes of wider values are spread differently. Neighbouring pixels are spread alike."""
    pairs = data.reshape(-1, 2)
    pairs = pairs[pairs.any(axis=1)]
    low, high = (np.bincount(half >> 4, minlength=16) for half in pairs.T)
    return len(pairs) >= 32 and np.abs(low - high).sum() > len(pairs)


def _are_smooth_bytes(data: Array) -> bool:
    """Four like pixels can pass for a float."""
    return bool(np.median(np.ptp(data.reshape(-1, 4), axis=1)) < 12)


def _evident_dtype(data: Array, item_bytes: int) -> str | None:
    if item_bytes == 8:
        are_pairs_of_floats = _are_floats(data, "float32") and data.view(np.uint32)[::2].any()
        if _are_floats(data, "float64") and not are_pairs_of_floats:
            return "float64"
        return "int64" if _are_small_integers(data, "int64") else None
    if item_bytes == 4:
        return "float32" if _are_floats(data, "float32") else "int32" if _are_small_integers(data, "int32") else None
    return "float16" if item_bytes == 2 and _are_floats(data, "float16") and _bytes_alternate(data) else None


def _dtype_of_width(data: Array, item_bytes: int) -> str:
    if item_bytes == 2 and _are_floats(data, "float16"):
        return "float16"
    if item_bytes == 2:
        signed = data.view(np.int16)
        return "int16" if -(2**13) < signed.min(initial=0) < -1 and signed.max() < 2**14 else "uint16"
    if item_bytes == 8 and _are_floats(data, "float64"):
        return "float64"
    return _evident_dtype(data, item_bytes) or {1: "uint8", 4: "int32", 8: "int64"}[item_bytes]


class ArrayEvidence:
    """What the values of one feature have in common."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._widest = _ITEM_WIDTHS[-1]  # that divides every size
        self._forms: set[ArrayForm] | None = None
        self._kept: list[bytes] = []

    @property
    def has_stored_shape(self) -> bool:
        return bool(self._forms)

    def add(self, value: bytes, features: Mapping[Key, Any]) -> None:
        width = math.gcd(len(value), _ITEM_WIDTHS[-1])
        self._widest = min(self._widest, width)
        if self._forms is None or self._forms:
            forms = _forms_that_fit(self._name, len(value), features)
            self._forms = forms if self._forms is None else self._forms & forms
        if len(self._kept) < _KEPT_ARRAYS:
            words = np.frombuffer(value, f"u{width}")
            if len(words := words[words != 0]):  # zeros fit every type
                self._kept.append(words[:: len(words) // _KEPT_WORDS + 1].tobytes())

    def guess(self, size: int | None) -> tuple[str, tuple[Any, ...]] | None:
        """A dtype and a shape. `size` is the bytes of every value, or None if that varies."""
        data = np.frombuffer(b"".join(self._kept), np.uint8)
        evident = {width: _evident_dtype(data, width) for width in _ITEM_WIDTHS if width <= self._widest}
        if self._forms:
            return self._with_stored_shape(self._forms, data, evident)
        item_bytes = max((width for width, dtype in evident.items() if dtype), default=1)
        if item_bytes >= 4 and "float" in str(evident[item_bytes]) and _are_smooth_bytes(data):
            item_bytes = 1
        if size is None and item_bytes == 1:
            return None
        return evident[item_bytes] or "uint8", (None if size is None else size // item_bytes,)

    def _with_stored_shape(
        self, forms: set[ArrayForm], data: Array, evident: Mapping[int, str | None]
    ) -> tuple[str, tuple[Any, ...]]:
        def rank(form: ArrayForm) -> tuple[Any, ...]:
            names = [part for part in form.shape if isinstance(part, str)]
            nearness = min(_kinship(self._name, name) for name in names[:2])
            return -nearness, not evident.get(form.item_bytes), -len(names), form.item_bytes, str(form.shape)

        item_bytes, shape = min(forms, key=rank)
        is_plane = len(shape) == 2 and all(isinstance(part, str) for part in shape)
        is_opaque = item_bytes == 4 and len(data) > 0 and (data[3::4] == 255).all()
        if is_plane and is_opaque and _PICTURE_NAME.search(self._name):
            return "uint8", (*shape, 4)
        return _dtype_of_width(data, item_bytes), shape
