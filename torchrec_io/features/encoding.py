"""Python values to the values of a Feature: by a spec where there is one, else by their type."""

from __future__ import annotations

import io
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import FeatureError
from ..formats.sniffing import image_format
from ..images.boxes import extent_of, from_corners, to_corners
from ..payloads.dtypes import bfloat16_to_float32, convert, name_of, numpy_dtype
from ..payloads.stored import Key, Values
from ..payloads.tensor_proto import encode_tensor
from . import specs
from .raw_arrays import size_list_of

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_BYTES = (bytes, bytearray, memoryview)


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


def _as_int64(array: Array) -> Array:
    if array.dtype.kind in "bi" or (array.dtype.kind == "u" and array.itemsize < 8):
        return array.astype(np.int64, copy=False)
    if array.dtype.kind not in "ufO" or (
        array.dtype == object and not all(isinstance(item, numbers.Real) for item in array.flat)
    ):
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
    if (
        rounding != "any"
        and rounded is not array
        and len(changed := np.flatnonzero((rounded != array) & ~np.isnan(rounded)))
    ):
        before, after = array.ravel()[changed], rounded.ravel()[changed]
        if rounding == "fractions":  # 3e12 still reads as 3e12, but a timestamp is another time
            suspect = (np.abs(before) >= 2**24) | (after == 0)
            before, after = before[suspect], after[suspect]
            before = before[after.astype(str).astype(np.float64) != before]
        if len(before):
            raise BadValueError(f"holds {before[0].item()!r}, which float32 cannot hold. {advice}")
    return rounded


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError:
            raise BadValueError("holds text that is not valid Unicode. Encode it to bytes yourself") from None
    if isinstance(value, _BYTES):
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
    if isinstance(value, _BYTES):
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
        if not (
            (pixels.dtype == np.uint8 and pixels.shape[2:] in ((2,), (3,), (4,)))
            or (pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16))
        ):
            raise BadValueError(
                f"is {pixels.dtype} of shape {pixels.shape}. An image is a uint8 CHW tensor or HWC array"
            )
        value = fromarray(np.ascontiguousarray(pixels))
    return _as_png(value)


def values_by_type(value: Any) -> Values:
    if value is None or (isinstance(value, list | tuple) and not value):
        return None
    if isinstance(value, (str, *_BYTES)) or is_pil_image(value):
        return [_as_bytes(value)]
    if isinstance(value, list | tuple) and is_pil_image(value[0]):
        return list(map(_as_bytes, value))
    if not (is_array(value) or isinstance(value, numbers.Real | list | tuple)):
        raise BadValueError(
            f"is a {type(value).__name__}, which has no stored form. Convert it to numbers, text or bytes"
        )
    array = as_array(value)
    if array.dtype == object and array.size and all(isinstance(item, numbers.Real) for item in array.flat):
        whole = all(isinstance(item, numbers.Integral) for item in array.flat)
        return _as_int64(array.ravel()) if whole else as_float32(array.ravel().astype(np.float64), "fractions")
    if array.dtype.kind in "OSU":
        return list(map(_as_bytes, array.ravel().tolist()))
    if array.dtype.kind in "biu" and not array.dtype.metadata:
        return _as_int64(array.ravel())
    # Python has one float type, so using it says nothing of precision. A float64 array does.
    return as_float32(array.ravel(), "none" if is_array(value) else "fractions")


def check_shape(found: tuple[int, ...], shape: tuple[Any, ...]) -> None:
    """A flat list of the right length passes too. Any other difference would scramble the values."""
    size, unit = math.prod(found), math.prod(length for length in shape if length is not None)
    sizes_fit = size % unit == 0 if None in shape else size == unit
    same_rank = len(found) == len(shape) and all(
        length in (None, actual) for actual, length in zip(found, shape, strict=True)
    )
    squeezed = [length for length in found if length != 1] == [length for length in shape if length != 1]
    if not (sizes_fit and (len(found) < 2 or same_rank or squeezed)):
        raise BadValueError(f"has shape {found}, and its spec has {shape}")


def numbers_for(spec: specs.NumberSpec, array: Array) -> Array:
    if isinstance(spec, specs.Float):
        return as_float32(array, "any")
    return array.view(np.int64) if array.dtype == np.uint64 and spec.dtype == "uint64" else _as_int64(array)


def _raw_bytes(spec: specs.Raw, value: Any, out: dict[Key, Any]) -> bytes:
    shape = tuple(None if isinstance(length, str) else length for length in spec.shape)
    if isinstance(value, _BYTES):
        count, spare = divmod(len(bytes(value)), numpy_dtype(str(spec.dtype)).itemsize)
        if spare:
            raise BadValueError(f"has {len(value):,} bytes, which is no whole number of {spec.dtype} values")
        check_shape((count,), shape)
        return bytes(value)
    given = as_array(value)
    if given.dtype.kind not in "biufc" or (given.dtype.kind == "c" and "complex" not in str(spec.dtype)):
        raise BadValueError(f"needs numbers that fit {spec.dtype}; got {given.dtype}")
    array, lost = (
        (given, None)
        if name_of(given) == spec.dtype
        else convert(bfloat16_to_float32(given) if name_of(given) == "bfloat16" else given, str(spec.dtype))
    )
    if lost is not None and "complex" not in str(spec.dtype):
        raise BadValueError(f"holds {given.flat[lost]}, which {spec.dtype} cannot hold")
    parts: list[Any] = list(spec.shape)
    if (listed := size_list_of(spec)) and array.ndim > len(parts):  # that name stands for the axes that are over
        at, count = parts.index(listed), array.ndim - len(parts) + 1
        parts[at : at + 1] = [listed] * count
        shape = (*shape[:at], *[None] * count, *shape[at + 1 :])
    check_shape(array.shape, shape)
    for name in dict.fromkeys(part for part in parts if isinstance(part, str) and array.ndim == len(parts)):
        lengths = [length for part, length in zip(parts, array.shape, strict=True) if part == name]
        sizes = lengths if name == listed else sorted(set(lengths))
        stated = out.setdefault(Key(name), np.array(sizes if name == listed else sizes[:1]))
        if not np.array_equal(stated, sizes):
            raise BadValueError(f"has shape {array.shape}, but {name!r} is {stated}")
    return array.astype(numpy_dtype(str(spec.dtype)), copy=False).tobytes()


def _values_by_spec(spec: specs.StoredSpec, value: Any, out: dict[Key, Any]) -> Values:
    if value is None:
        return None
    if isinstance(spec, specs.NumberSpec):
        array = as_array(value)
        check_shape(array.shape, spec.shape)
        return numbers_for(spec, array).ravel()
    if isinstance(spec, specs.Raw):
        return [_raw_bytes(spec, value, out)]
    if isinstance(spec, specs.Image):
        check_shape((len(value),) if spec.shape else (), spec.shape)
        return list(map(encoded_image, value if spec.shape else [value]))
    if isinstance(spec, specs.Bytes | specs.WordSpec):
        strings = [value] if isinstance(value, (str, *_BYTES)) else np.array(value, object).ravel().tolist()
        check_shape((len(strings),), spec.shape)
        return list(map(_as_bytes, strings))
    assert isinstance(spec, specs.TensorProto)
    try:
        tensors = list(value) if spec.shape else [value]
        check_shape((len(tensors),), spec.shape)
        return [encode_tensor(np.array(one, object) if isinstance(one, bytes) else as_array(one)) for one in tensors]
    except (KeyError, TypeError):
        raise BadValueError("is of a type that a TensorProto cannot hold") from None


def encoded_mask(value: Any) -> bytes:
    if isinstance(value, _BYTES) or is_pil_image(value):
        return encoded_image(value)
    numbers = as_array(value)
    numbers = numbers[0] if numbers.ndim == 3 and len(numbers) == 1 else numbers
    if (
        numbers.ndim != 2
        or numbers.dtype.kind not in "biu"
        or numbers.min(initial=0) < 0
        or numbers.max(initial=0) > 65535
    ):
        raise BadValueError(f"is {numbers.dtype} of shape {numbers.shape}. A mask is a matrix of integers, 0 to 65,535")
    return encoded_image(numbers.astype(np.uint8 if numbers.max(initial=0) < 256 else np.uint16))


def _box_lists(spec: specs.Boxes, value: Any, count: int) -> list[Array]:
    """`value` is as reading gives it, or BoundingBoxes of another format."""
    given, format = as_array(value), getattr(getattr(value, "format", None), "value", "XYXY")
    if given.dtype.kind not in "iuf" or (given.size and given.shape[1:] != (4,)) or format not in specs.BOX_FORMATS:
        raise BadValueError(f"is {given.dtype} of shape {given.shape}. Boxes are rows of left, top, right and bottom")
    corners = to_corners(given.reshape(-1, 4).astype(np.float64), format)
    if spec.normalized and given.size:
        if not hasattr(value, "canvas_size"):
            raise BadValueError(
                "is to be stored normalized, so give it as tv_tensors.BoundingBoxes, which has a canvas"
            )
        corners = corners / extent_of(value.canvas_size)
    boxes = from_corners(corners, spec.format).astype(np.float32)
    return [boxes.ravel()] if count == 1 else list(np.ascontiguousarray(boxes.T))


def is_feature_list(value: Any) -> bool:
    """As reading with no schema gives one: a list of arrays, or of lists of bytes."""

    def is_step(step: Any) -> bool:
        if isinstance(step, list):
            return all(isinstance(item, (str, *_BYTES)) for item in step)
        return is_array(step) and np.ndim(step) > 0

    return isinstance(value, list) and bool(value) and is_step(value[0]) and all(map(is_step, value))


def _entries(name: str, value: Any, spec: Any, out: dict[Key, Any]) -> list[tuple[Key, Any]]:
    if spec is None:
        return [
            (Key(name, True), list(map(values_by_type, value)))
            if is_feature_list(value)
            else (Key(name), values_by_type(value))
        ]
    if isinstance(spec, specs.Annotation):
        keys = list(map(Key, spec.keys(name)))
        if value is None:
            return [(key, None) for key in keys]
        if isinstance(spec, specs.Boxes):
            return list(zip(keys, _box_lists(spec, value, len(keys)), strict=True))
        assert isinstance(spec, specs.Mask)
        return [(keys[0], list(map(encoded_mask, value if spec.shape else [value])))]
    if not isinstance(spec, specs.StoredSpec):
        return []
    if isinstance(spec.key, tuple):
        if len(rows := np.atleast_1d(as_array(value))) != len(spec.key):
            raise BadValueError(f"has {len(rows)} values for its {len(spec.key)} keys")
        return [(Key(key), _values_by_spec(spec, row, out)) for key, row in zip(spec.key, rows, strict=True)]
    key = Key(name if spec.key is None else str(spec.key), spec.sequence)
    if not spec.sequence:
        return [(key, _values_by_spec(spec, value, out))]
    if isinstance(value, (str, *_BYTES)) or not (value is None or hasattr(value, "__len__")):
        raise BadValueError(f"is a feature list, so it needs a list of steps; got a {type(value).__name__}")
    return [] if value is None else [(key, [_values_by_spec(spec, step, out) for step in value])]


def is_required(spec: Any) -> bool:
    return getattr(spec, "default", None) is specs.NO_DEFAULT or isinstance(spec, specs.Annotation)


def stored_form(sample: Mapping[str, Any], spec_by_name: Mapping[str, Any]) -> dict[Key, Any]:
    """`sample` and `spec_by_name` are flat. A feature with no spec is written by its type."""
    for name, spec in spec_by_name.items():
        if name not in sample and is_required(spec) and not _is_dimension(spec.key or name, spec_by_name):
            raise FeatureError(
                f"the sample has no {name!r}; it has {list(sample)}. Add it, or give its spec a default=."
            )
    out: dict[Key, Any] = {}
    # Raw features come last: they fill in, or check, the features that give their shapes.
    for name in sorted(sample, key=lambda name: isinstance(spec_by_name.get(name), specs.Raw)):
        try:
            for key, values in _entries(name, sample[name], spec_by_name.get(name), out):
                if out.setdefault(key, values) is not values:
                    raise BadValueError(f"would be stored as {key.name!r}, and so would another feature")
        except BadValueError as error:
            raise FeatureError(f"{name!r} {error}.") from None
    return out


def _is_dimension(key: str, spec_by_name: Mapping[str, Any]) -> bool:
    return any(isinstance(spec, specs.Raw) and key in spec.shape for spec in spec_by_name.values())
