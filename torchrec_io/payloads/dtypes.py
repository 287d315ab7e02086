"""Element types, without torch. Those that NumPy lacks travel as unsigned integers, with their name attached."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import numpy as np

from .._util.arrays import Array

_TORCH_ONLY = {"bfloat16": np.uint16, "float8_e5m2": np.uint8, "float8_e4m3fn": np.uint8}


class TorchDType(Protocol):
    """`torch.dtype`, which this layer cannot import."""

    @property
    def is_floating_point(self) -> bool: ...


DType: TypeAlias = str | np.dtype[Any] | type | TorchDType


def dtype_name(dtype: Any) -> str:
    """The name of a torch or NumPy dtype, or of a string."""
    name = str(dtype).removeprefix("torch.")
    if name in _TORCH_ONLY:
        return name
    try:
        found = np.dtype(name if isinstance(dtype, str) or str(dtype).startswith("torch.") else dtype)
    except (TypeError, ValueError):
        found = np.dtype(object)
    if found.kind not in "biufc" or found.byteorder == ">" or dtype is None:
        raise ValueError(f"dtype must be a little-endian number type, such as torch.float32 or 'uint8'; got {dtype!r}.")
    return found.name


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(_TORCH_ONLY[name], metadata={"name": name}) if name in _TORCH_ONLY else np.dtype(name)


def name_of(array: Array) -> str:
    return array.dtype.metadata["name"] if array.dtype.metadata else array.dtype.name


def bfloat16_to_float32(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def as_numpy_numbers(array: Array) -> Array:
    """bfloat16 becomes float32."""
    return bfloat16_to_float32(array) if name_of(array) == "bfloat16" else np.asarray(array)


def _to_bfloat16(values: Array) -> Array:
    bits = values.astype(np.float32).view(np.uint32)
    nearest_even = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, nearest_even).astype(np.uint16).view(numpy_dtype("bfloat16"))


def convert(values: Array, name: str) -> tuple[Array, int | None]:
    """`values` in another dtype, and the flat index of the first that overflows it."""
    if values.dtype == numpy_dtype(name):
        return values, None
    if name == "uint64" and values.dtype == np.int64:  # how TensorFlow stores them
        return values.view(np.uint64), None
    with np.errstate(over="ignore", invalid="ignore"):
        converted = _to_bfloat16(values) if name == "bfloat16" else values.astype(name)
    if "float" in name:
        lost = np.isinf(bfloat16_to_float32(converted) if name == "bfloat16" else converted) & np.isfinite(values)
    else:
        lost = converted != values
    return converted, int(lost.argmax()) if lost.any() else None


def from_bytes(data: Array, name: str) -> Array:
    """A view of uint8 data. Any byte other than 0 is True, since torch takes bools other than 0 and 1 badly."""
    return data != 0 if name == "bool" else data.view(numpy_dtype(name))
