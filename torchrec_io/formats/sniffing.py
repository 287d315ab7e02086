"""Telling what a payload holds from its bytes."""

from __future__ import annotations

import re

from .._util.arrays import Buffer

_IMAGE_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0",
}
_IMAGE = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _IMAGE_SIGNATURES.items()), re.DOTALL)


def image_format(data: Buffer) -> str | None:
    match = _IMAGE.match(data)
    return match.lastgroup if match else None


def delimited_fields(data: Buffer) -> list[tuple[int, memoryview]] | None:
    """The (number, bytes) fields of a protobuf message that has no other kind, or None if `data` is not one."""
    data, fields, at = memoryview(data), [], 0
    while at < len(data):
        tag, size, shift = data[at], 0, 0
        while (at := at + 1) < len(data) and shift < 35:
            size |= (data[at] & 0x7F) << shift
            shift += 7
            if data[at] < 0x80:
                break
        at += 1
        if tag & 0x87 != 2 or tag < 8 or at + size > len(data):
            return None
        fields.append((tag >> 3, data[at : at + size]))
        at += size
    return fields


def is_sagemaker_record(data: Buffer) -> bool:
    """Its map entries stand at the top level. An Example's are one level down, and all have field number 1."""
    entries = [delimited_fields(entry) for number, entry in delimited_fields(data) or [] if number <= 2]
    return bool(entries) and all(entry and [number for number, _ in entry] == [1, 2] for entry in entries)
