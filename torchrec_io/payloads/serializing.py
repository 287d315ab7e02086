"""Stored values to payloads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._util.arrays import Array, split_by_size
from .._util.spans import Spans
from .._util.wire import encoded_field
from ..errors import FeatureError
from ..formats.sniffing import IMAGE_HEADER, image_format
from .messages import message_class
from .stored import Key, Kind, Values, kind_of

# NumPy's types whose buffers the C encoder may read. A subclass, such as a masked array, means more than its buffer.
PLAIN_TYPES = (np.ndarray, np.float32, np.float64, np.int32, np.int64)
_ENCODED_AT_ONCE_BYTES = 2 << 20


def _feature(values: Values) -> bytes:
    if values is None:
        return b""
    if isinstance(values, list):
        return encoded_field(Kind.BYTES, b"".join(encoded_field(1, value) for value in values))
    if kind_of(values) == Kind.FLOAT:
        return encoded_field(Kind.FLOAT, encoded_field(1, values.tobytes()) if len(values) else b"")
    return encoded_field(Kind.INT64, message_class("Int64List")(values=values.tolist()).SerializeToString())


def _feature_list(steps: list[Values]) -> bytes:
    return b"".join(encoded_field(1, _feature(step)) for step in steps)


def serialize_example(features: Mapping[Key, Any], errors: str = "strict") -> bytes:
    """A SequenceExample if any key is a feature list. `errors` is for encoding the names."""
    context, lists = list[bytes](), list[bytes]()
    for key, values in features.items():
        content = _feature_list(values) if key.sequence else _feature(values)
        entry = encoded_field(1, key.name.encode(errors=errors)) + encoded_field(2, content)
        (lists if key.sequence else context).append(encoded_field(1, entry))
    return encoded_field(1, b"".join(context)) + (encoded_field(2, b"".join(lists)) if lists else b"")


class StoredColumn(NamedTuple):
    """One feature of many records."""

    kind: Kind
    values: Array  # flat; for strings, their bytes
    offsets: Array  # row r holds the values from offsets[r] to offsets[r + 1]
    nulls: Array  # the rows whose feature has no kind
    edges: Array | None = None  # string i is values[edges[i] : edges[i + 1]]

    def row(self, row: int) -> Values:
        start, stop = self.offsets[row : row + 2]
        if self.nulls[row]:
            return None
        if self.edges is None:
            return self.values[start:stop]
        return [self.values[first:last].tobytes() for first, last in itertools.pairwise(self.edges[start : stop + 1])]


def _serialize_rows(columns: Mapping[Key, StoredColumn], rows: range) -> Spans:
    if not _native.records:
        return Spans.of([serialize_example({key: column.row(row) for key, column in columns.items()}) for row in rows])
    sources = []
    for key, (kind, values, offsets, nulls, edges) in columns.items():
        offsets, nulls = offsets[rows.start : rows.stop + 1], nulls[rows.start : rows.stop]
        sources.append((key.name.encode(), kind, values, offsets, nulls, b"" if edges is None else edges))
    starts, sizes = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    return Spans(_native.records.encode_examples(sources, starts, sizes), starts, sizes)


def serialize_columns(columns: Mapping[Key, StoredColumn], rows: int) -> Iterator[Spans]:
    """One Example for each row, a few megabytes at a time."""
    sizes = np.arange(rows + 1) * (64 * len(columns) + 1)  # of all rows before each, roughly
    for column in columns.values():
        if column.edges is not None:
            sizes += column.edges[column.offsets]
        sizes += column.offsets * 8
    for part in split_by_size(np.diff(sizes), _ENCODED_AT_ONCE_BYTES):
        yield _serialize_rows(columns, range(rows)[part])


def is_mxnet_image(features: Mapping[Key, Any]) -> bool:
    """Whether an MXNet image record can hold all of this."""
    if not features.keys() <= {Key("image"), Key("label"), Key("id")}:
        return False
    image, absent = features.get(Key("image")), np.zeros(1, np.int64)
    label, identity = features.get(Key("label"), absent), features.get(Key("id"), absent)
    has_one_image = isinstance(image, list) and len(image) == 1 and image_format(image[0]) is not None
    has_one_id = isinstance(identity, np.ndarray) and identity.shape == (1,) and identity.dtype == np.int64
    return has_one_image and has_one_id and isinstance(label, np.ndarray) and len(label) > 0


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
