"""Telling what a payload holds from its bytes."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence

from .._util.arrays import Buffer
from .._util.wire import delimited_fields

_IMAGE_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0",
    "TIFF": rb"II\*\0|MM\0\*|II\+\0\x08\0|MM\0\+\0\x08",
    "JPEG2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51\0",
}
IMAGE_HEADER = struct.Struct("<IfQQ")  # MXNet's: number of labels that follow, the label if none do, id, second id
_IMAGE = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _IMAGE_SIGNATURES.items()), re.DOTALL)


def image_format(data: Buffer) -> str | None:
    match = _IMAGE.match(data)
    return match.lastgroup if match else None


def is_map_entry(data: Buffer) -> bool:
    return sorted(number for number, _ in delimited_fields(data)) == [1, 2]


def _could_have_mxnet_header(data: Buffer) -> bool:
    if len(data) < IMAGE_HEADER.size:
        return False
    label_count, label, identity, second_identity = IMAGE_HEADER.unpack_from(data)
    labels_fit = label_count < 1 << 16 and IMAGE_HEADER.size + 4 * label_count <= len(data)
    is_plain_label = label == 0 or (not label_count and 1e-30 < abs(label) < 1e30)
    return bool(labels_fit and is_plain_label and identity < 1 << 48 and not second_identity)


def have_mxnet_headers(payloads: Sequence[Buffer]) -> bool:
    """With no image to go by, every header must be plausible, and one must be more than an array's leading zeros."""
    has_label_or_id = any(any(data[: IMAGE_HEADER.size]) for data in payloads)
    return has_label_or_id and all(map(_could_have_mxnet_header, payloads))


def is_sagemaker_record(data: Buffer) -> bool:
    """Its map entries stand at the top level. An Example's are one level down, and all have field number 1."""
    entries = [delimited_fields(entry) for number, entry in delimited_fields(data) if number <= 2]
    return bool(entries) and all(entry and [number for number, _ in entry] == [1, 2] for entry in entries)
