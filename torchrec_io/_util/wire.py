"""Varints and length-delimited fields, as protobuf, Riegeli and snappy store them."""

from __future__ import annotations

from collections.abc import Iterator

from .arrays import Buffer


class NotDelimitedError(Exception):
    """A message has a field of another kind, or one that is cut short."""


def take_varint(data: Buffer, start: int, stop: int) -> tuple[int, int]:
    """Its value, and where it ends. Both are 0 if it does not end by `stop`."""
    value = 0
    for place, byte in enumerate(data[start:stop]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    return 0, 0


def fields_between(data: memoryview, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each one's tag, and the start and stop of its content. Raises NotDelimitedError."""
    while start < stop:
        tag, size, shift = data[start], 0, 0
        # Not through `take_varint`, since a scan for steps spends most of its time here.
        while (start := start + 1) < stop and data[start] >= 0x80 and shift < 28:
            size, shift = size | (data[start] & 0x7F) << shift, shift + 7
        if tag & 0x87 != 2 or tag < 8 or start >= stop or (size := size | data[start] << shift) >= stop - start:
            raise NotDelimitedError
        yield tag, start + 1, start + 1 + size
        start += 1 + size


def delimited_fields(data: Buffer) -> list[tuple[int, memoryview]]:
    """The (number, bytes) fields of a message that has no other kind. Empty if `data` is not one."""
    data = memoryview(data)
    try:
        return [(tag >> 3, data[start:stop]) for tag, start, stop in fields_between(data, 0, len(data))]
    except NotDelimitedError:
        return []


def encoded_field(number: int, content: bytes) -> bytes:
    head, size = bytearray([number << 3 | 2]), len(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return b"%s%c%s" % (head, size, content)
