"""TensorFlow's TensorProto, which `tf.io.serialize_tensor` writes."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.limits import INFLATED_BYTES, NESTING
from .._util.wire import take_varint
from .dtypes import from_bytes, name_of, numpy_dtype
from .messages import BadPayloadError, message_class, parse_message

_STRING = 7
# TensorFlow's number for a dtype: (dtype, the field that lists its values)
_DTYPES = {
    1: ("float32", "floats"),
    2: ("float64", "doubles"),
    3: ("int32", "ints"),
    4: ("uint8", "ints"),
    5: ("int16", "ints"),
    6: ("int8", "ints"),
    8: ("complex64", "float_pairs"),
    9: ("int64", "int64s"),
    10: ("bool", "bools"),
    14: ("bfloat16", "halves"),
    17: ("uint16", "ints"),
    18: ("complex128", "double_pairs"),
    19: ("float16", "halves"),
    22: ("uint32", "uint32s"),
    23: ("uint64", "uint64s"),
    24: ("float8_e5m2", "float8s"),
    25: ("float8_e4m3fn", "float8s"),
}
_QUANTIZED = {11: 6, 12: 4, 13: 3, 15: 5, 16: 17}
_NO_TENSOR = "it is not what tf.io.serialize_tensor writes"


def looks_like_tensor(data: Buffer) -> bool:
    return len(data) > 3 and data[0] == 0x08 and data[1] in (*_DTYPES, _STRING) and data[2] == 0x12


def _listed_values(tensor: Any, name: str, field: str) -> Array:
    listed = getattr(tensor, field)
    if field == "float8s":
        return from_bytes(np.frombuffer(listed, np.uint8), name)
    if field == "halves":  # bit patterns; early releases put bfloat16 among the ints
        return np.array(listed[:] or tensor.ints[:], np.int64).astype(np.uint16).view(numpy_dtype(name))
    if field.endswith("pairs"):
        return np.array(listed[: len(listed) // 2 * 2], np.float64).view(np.complex128).astype(name)
    return np.array(listed[:], np.int64).astype(name) if field == "ints" else np.array(listed[:], name)


def _packed_strings(content: bytes, count: int) -> list[bytes]:
    """All the lengths as varints, then all the bytes."""
    lengths, at = [], 0
    for _ in range(count):
        length, at = take_varint(content, at, at + 5)
        if not at:
            break
        lengths.append(length)
    if not at or at + sum(lengths) != len(content):
        raise BadPayloadError(f"its content does not hold {count:,} strings")
    return [content[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(lengths, initial=at))]


def decode_tensor(data: Buffer) -> Any:
    """An array; for strings, bytes or nested lists of them. Raises BadPayloadError."""
    tensor = parse_message("Tensor", data, _NO_TENSOR)
    shape = [dimension.size for dimension in tensor.shape.dimensions]
    number = _QUANTIZED.get(tensor.dtype, tensor.dtype)
    if not number or tensor.shape.unknown_rank or min(shape, default=0) < 0:
        raise BadPayloadError(_NO_TENSOR)
    if number != _STRING and number not in _DTYPES:
        raise BadPayloadError(f"its TensorFlow dtype, number {number}, is no kind of array")
    NESTING.check(len(shape), "its shape")
    dtype = np.dtype(object) if number == _STRING else numpy_dtype(_DTYPES[number][0])
    INFLATED_BYTES.check(math.prod(size or 1 for size in shape) * dtype.itemsize, f"a tensor of shape {shape}")
    count, content = math.prod(shape), tensor.content
    if number == _STRING:
        listed = np.array(_packed_strings(content, count) if content else tensor.strings[:] or [b""], object)
    elif not content:
        listed = _listed_values(tensor, *_DTYPES[number])
    elif len(content) == count * dtype.itemsize:
        return from_bytes(np.frombuffer(content, np.uint8).copy(), _DTYPES[number][0]).reshape(shape)
    else:
        raise BadPayloadError(f"its {len(content):,} bytes do not fit its shape {shape}")
    values = np.zeros(count, dtype)
    values[: len(listed)] = listed[:count]
    if len(listed):
        values[len(listed) :] = listed[-1:]  # too few values repeat the last
    return values.reshape(shape).tolist() if number == _STRING else values.reshape(shape)


def encode_tensor(array: Array) -> bytes:
    tensor = message_class("Tensor")()
    tensor.shape.SetInParent()
    for size in array.shape:
        tensor.shape.dimensions.add(size=size)
    if array.dtype.kind in "OSU":
        tensor.dtype = _STRING
        tensor.strings.extend(text.encode() if isinstance(text, str) else text for text in array.ravel().tolist())
    else:
        tensor.dtype = {name: number for number, (name, _) in _DTYPES.items()}[name_of(array)]
        tensor.content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return tensor.SerializeToString()
