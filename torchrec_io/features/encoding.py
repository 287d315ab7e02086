"""Python values to the values of a Feature, by their type."""

from __future__ import annotations

import io
import math
import numbers
import sys
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..formats.sniffing import image_format
from ..payloads.dtypes import bfloat16_to_float32, convert, name_of, numpy_dtype
from ..payloads.stored import Values

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
BYTES = (bytes, bytearray, memoryview)


class BadValueError(Exception):
    """Holds the cause alone, worded to follow the feature's name."""


def is_pil_image(value: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, str | bytes | float)


def as_array(value: Any) -> Array:
    if np.ma.is_masked(value):
        raise BadValueError("has masked values. Fill them, or write None for a missing feature")
    if hasattr(value, "detach"):
        torch, value = sys.modules["torch"], value.detach().cpu()
        if (name := str(value.dtype).removeprefix("torch.")).startswith(("bfloat16", "float8")):
            return value.view(getattr(torch, f"int{8 * value.element_size()}")).numpy().view(numpy_dtype(name))
    try:
        array = np.asarray(value)
    except ValueError:
        raise BadValueError(
            "has rows of different lengths. Give it a spec with sequence=True, or store the lengths too"
        ) from None
    if isinstance(value, list | tuple) and array.dtype.kind in "SU":
        return np.array(value, object)  # NumPy's own strings lose trailing NULs, and would swallow numbers
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and array.size and np.abs(array).max() >= 2**53:
        exact = np.array(value, object)
        if all(isinstance(item, numbers.Integral) for item in exact.flat):  # NumPy gave up on them
            return exact
    return array


def _are_number_objects(array: Array) -> bool:
    return array.dtype == object and all(isinstance(item, numbers.Real) for item in array.flat)


def as_int64(array: Array) -> Array:
    if array.dtype.kind in "bi" or (array.dtype.kind == "u" and array.itemsize < 8):
        return array.astype(np.int64, copy=False)
    if array.dtype.kind not in "uf" and not _are_number_objects(array):
        raise BadValueError(f"needs whole numbers; got {array.dtype}")
    with np.errstate(invalid="ignore"):
        fits = (array < 2**63) & (array >= -(2**63) if array.dtype.kind != "u" else True) & (array % 1 == 0)
    if not np.all(fits):
        lost = np.ravel(array)[np.argmin(fits)]
        raise BadValueError(
            f"holds {lost}, which is no int64. Store it as Text(), or with Raw(dtype, shape) in a dtype that fits"
        )
    return array.astype(np.int64)


def as_float32(array: Array, rounding: str) -> Array:
    """`rounding` allows "none"; "fractions", which keeps a value's whole part; or "any" short of overflow."""
    if name_of(array) == "bfloat16":
        return bfloat16_to_float32(array)
    if array.dtype.kind not in "biuf" or array.dtype.metadata:
        raise BadValueError(f"needs real numbers; got {name_of(array)}. Give it a Raw or TensorProto spec")
    rounded, overflow = convert(array, "float32")
    advice = "Pass features={name: Float()} to round it to float32, or Raw('float64', shape) to keep it whole"
    if overflow is not None:
        raise BadValueError(
            f"holds {array.flat[overflow]}, which overflows float32. Store it with Raw('float64', shape)"
        )
    is_checked = rounding != "any" and rounded is not array
    if is_checked and len(changed := np.flatnonzero((rounded != array) & ~np.isnan(rounded))):
        before, after = array.ravel()[changed], rounded.ravel()[changed]
        if rounding == "fractions":  # 3e12 still reads as 3e12, but a timestamp is another time
            suspect = (np.abs(before) >= 2**24) | (after == 0)
            before, after = before[suspect], after[suspect]
            before = before[after.astype(str).astype(np.float64) != before]
        if len(before):
            raise BadValueError(f"holds {before[0].item()!r}, which float32 cannot hold. {advice}")
    return rounded


def as_bytes(value: Any) -> bytes:
    if isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError:
            raise BadValueError("holds text that is not valid Unicode. Encode it to bytes yourself") from None
    if isinstance(value, BYTES):
        return bytes(value)
    if is_pil_image(value):
        return _as_png(value)
    raise BadValueError(
        f"holds a {type(value).__name__} where bytes, text or an image belong. A feature holds one kind of value"
    )


def _as_png(image: Any) -> bytes:
    if image.mode not in _PNG_MODES:
        raise BadValueError(
            f"is an image of mode {image.mode}, which PNG cannot hold. Convert it, or encode it yourself"
        )
    out = io.BytesIO()
    image.save(out, "PNG")
    return out.getvalue()


def encoded_image(value: Any) -> bytes:
    if isinstance(value, BYTES):
        if not image_format(value):
            raise BadValueError("is not an encoded image. Give plain pixels as an array, or use a Raw spec")
        return bytes(value)
    if not is_pil_image(value):
        from PIL.Image import fromarray

        pixels = as_array(value)
        # Where both would do, tensors are CHW and arrays are HWC.
        if pixels.ndim == 3 and len(pixels) <= 4 and (hasattr(value, "detach") or pixels.shape[2] > 4):
            pixels = pixels.transpose(1, 2, 0)
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        has_channels = pixels.dtype == np.uint8 and pixels.shape[2:] in ((2,), (3,), (4,))
        is_gray = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
        if not (has_channels or is_gray):
            raise BadValueError(
                f"is {pixels.dtype} of shape {pixels.shape}. An image is a uint8 CHW tensor or HWC array"
            )
        value = fromarray(np.ascontiguousarray(pixels))
    return _as_png(value)


def values_by_type(value: Any) -> Values:
    if value is None or (isinstance(value, list | tuple) and not value):
        return None
    if isinstance(value, (str, *BYTES)) or is_pil_image(value):
        return [as_bytes(value)]
    if isinstance(value, list | tuple) and is_pil_image(value[0]):
        return list(map(as_bytes, value))
    if not (is_array(value) or isinstance(value, numbers.Real | list | tuple)):
        raise BadValueError(
            f"is a {type(value).__name__}, which has no stored form. Convert it to numbers, text or bytes"
        )
    array = as_array(value)
    if array.size and _are_number_objects(array):
        whole = all(isinstance(item, numbers.Integral) for item in array.flat)
        return as_int64(array.ravel()) if whole else as_float32(array.ravel().astype(np.float64), "fractions")
    if array.dtype.kind in "OSU":
        return list(map(as_bytes, array.ravel().tolist()))
    if array.dtype.kind in "biu" and not array.dtype.metadata:
        return as_int64(array.ravel())
    # Python has one float type, so using it says nothing of precision. A float64 array does.
    return as_float32(array.ravel(), "none" if is_array(value) else "fractions")


def check_shape(found: tuple[int, ...], shape: tuple[Any, ...]) -> None:
    """A flat list of the right length passes too. Any other difference would scramble the values."""
    size, unit = math.prod(found), math.prod(length for length in shape if length is not None)
    sizes_fit = size % unit == 0 if None in shape else size == unit
    pairs = zip(found, shape, strict=False)
    same_rank = len(found) == len(shape) and all(length in (None, actual) for actual, length in pairs)
    squeezed = [length for length in found if length != 1] == [length for length in shape if length != 1]
    if not (sizes_fit and (len(found) < 2 or same_rank or squeezed)):
        raise BadValueError(f"has shape {found}, and its spec has {shape}")


def encoded_mask(value: Any) -> bytes:
    if isinstance(value, BYTES) or is_pil_image(value):
        return encoded_image(value)
    numbers = as_array(value)
    numbers = numbers[0] if numbers.ndim == 3 and len(numbers) == 1 else numbers
    is_a_matrix = numbers.ndim == 2 and numbers.dtype.kind in "biu"
    if not (is_a_matrix and 0 <= numbers.min(initial=0) <= numbers.max(initial=0) <= 65535):
        raise BadValueError(f"is {numbers.dtype} of shape {numbers.shape}. A mask is a matrix of integers, 0 to 65,535")
    return encoded_image(numbers.astype(np.uint8 if numbers.max(initial=0) < 256 else np.uint16))


def is_feature_list(value: Any) -> bool:
    """As reading with no schema gives one: a list of arrays, or of lists of bytes."""

    def is_step(step: Any) -> bool:
        if isinstance(step, list):
            return all(isinstance(item, (str, *BYTES)) for item in step)
        return is_array(step) and np.ndim(step) > 0

    return isinstance(value, list) and bool(value) and is_step(value[0]) and all(map(is_step, value))
