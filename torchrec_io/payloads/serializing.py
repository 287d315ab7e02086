"""Stored values to payloads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of
from .._util.spans import Spans
from ..errors import FeatureError
from ..formats.mxnet import IMAGE_HEADER
from ..formats.sniffing import image_format
from .messages import message_class
from .stored import Key, Kind, Values, kind_of


def _field(number: int, content: bytes) -> bytes:
    head, size = bytearray([number << 3 | 2]), len(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return b"%s%c%s" % (head, size, content)


def _feature(values: Values) -> bytes:
    if values is None:
        return b""
    if isinstance(values, list):
        return _field(Kind.BYTES, b"".join(_field(1, value) for value in values))
    if kind_of(values) == Kind.FLOAT:
        return _field(Kind.FLOAT, _field(1, values.tobytes()) if len(values) else b"")
    return _field(Kind.INT64, message_class("Int64List")(values=values.tolist()).SerializeToString())


def serialize_example(features: Mapping[Key, Any]) -> bytes:
    """A SequenceExample if any key is a feature list."""
    context, lists = list[bytes](), list[bytes]()
    for key, values in features.items():
        content = b"".join(_field(1, _feature(step)) for step in values) if key.sequence else _feature(values)
        (lists if key.sequence else context).append(_field(1, _field(1, key.name.encode()) + _field(2, content)))
    return _field(1, b"".join(context)) + (_field(2, b"".join(lists)) if lists else b"")


def _nulls(column: Any) -> Array:
    if isinstance(column, list):
        return np.array([value is None for value in column])
    return (
        np.asarray(np.ma.getmaskarray(column).any(axis=1))
        if np.ma.isMaskedArray(column)
        else np.zeros(len(column), bool)
    )


def serialize_columns(columns: Mapping[Key, Any], rows: int) -> Spans:
    """One Example for each row of what `stored_columns` gives."""
    sources, listed = list[Any](), {}
    for key, column in columns.items():
        nulls = _nulls(column)
        if isinstance(column, list):
            strings = [value or b"" for value in column]
            sources.append(
                (key.name.encode(), Kind.BYTES, b"".join(strings), offsets_of(list(map(len, strings))), nulls)
            )
        else:
            column = np.ascontiguousarray(np.ma.getdata(column))
            sources.append((key.name.encode(), kind_of(column), column, np.arange(rows + 1) * column.shape[1], nulls))
        if not _native.records:
            values = [[value] for value in column] if isinstance(column, list) else column
            listed[key] = [None if null else value for value, null in zip(values, nulls, strict=True)]
    if not _native.records:
        return Spans.of(
            [serialize_example({key: column[row] for key, column in listed.items()}) for row in range(rows)]
        )
    starts, sizes = np.empty(rows, np.int64), np.empty(rows, np.int64)
    return Spans(_native.records.encode_examples(sources, starts, sizes), starts, sizes)


def is_mxnet_image(features: Mapping[Key, Any]) -> bool:
    """Whether an MXNet image record can hold all of this."""
    image, label, identity = (features.get(Key(name)) for name in ("image", "label", "id"))
    return (
        features.keys() <= {Key("image"), Key("label"), Key("id")}
        and isinstance(image, list)
        and len(image) == 1
        and image_format(image[0]) is not None
        and (Key("label") not in features or (isinstance(label, np.ndarray) and len(label) > 0))
        and (
            Key("id") not in features
            or (isinstance(identity, np.ndarray) and identity.shape == (1,) and identity.dtype == np.int64)
        )
    )


def serialize_mxnet_image(features: Mapping[Key, Any], number: int) -> bytes:
    given = features.get(Key("label"), np.zeros(1, np.float32))
    labels = given.astype(np.float32)
    if given.dtype == np.int64 and labels.tolist() != given.tolist():
        raise FeatureError(
            f"MXNet stores labels as float32, which cannot hold {given.tolist()}. Write TFRecord instead."
        )
    identity = int(features.get(Key("id"), [number])[0]) % 2**64
    if len(labels) == 1:
        return IMAGE_HEADER.pack(0, labels[0], identity, 0) + features[Key("image")][0]
    return IMAGE_HEADER.pack(len(labels), 0, identity, 0) + labels.tobytes() + features[Key("image")][0]
