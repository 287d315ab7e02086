"""Finds JPEGs that would take far more time or memory than their size suggests, and those that lost data."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from .._util.limits import JPEG_SCANS

_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")  # those that have a length, and the image's end
_END_OF_CODES = re.compile(rb"(?<!\xff)\xff+[\xd0-\xd7\xd9]")  # a restart, or the image's end
_FILLER = bytes(range(0x25, 0xF0, 3))
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, 0xD9
_ARITHMETIC_FRAMES = frozenset((0xC9, 0xCA, 0xCB))
_MOST_PIXELS_IN_A_BYTE = 1024  # a Huffman code has at least one bit, and stands for a block of 64 samples


def _markers(data: bytes) -> Iterator[tuple[int, int]]:
    """Each one's kind, and where its segment starts."""
    position = 0
    while (found := _MARKER.search(data, position)) and found[1][0] != _END_OF_IMAGE:
        yield found[1][0], found.end()
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2], "big")


def check_scans(data: bytes) -> None:
    """Each scan is a pass over the whole image, and may be stored in a few bytes."""
    # Metadata may hold the same bytes. NumPy finds them many times faster than `bytes.count`.
    pairs = (np.frombuffer(data, "<u2", (len(data) - start) // 2, start) for start in (0, 1))
    if sum(np.count_nonzero(words == _START_OF_SCAN << 8 | 0xFF) for words in pairs) > JPEG_SCANS.value:
        JPEG_SCANS.check(sum(marker == _START_OF_SCAN for marker, _ in _markers(data)), "a JPEG")


def _is_arithmetic(data: bytes) -> bool:
    return any(marker in _ARITHMETIC_FRAMES for marker, _ in _markers(data))


def can_hold(data: bytes, pixels: int) -> bool:
    return pixels <= len(data) * _MOST_PIXELS_IN_A_BYTE or _is_arithmetic(data)


def lacks_scans(data: bytes, channels: int) -> bool:
    """Whether a progressive JPEG ends before it has the last bit of each of its coefficients."""
    finished = 0
    for start in (start for marker, start in _markers(data) if marker == _START_OF_SCAN):
        count = data[start + 2]
        first, last, bits = data[start + 3 + 2 * count : start + 6 + 2 * count]
        finished += 0 if bits & 0xF else count * (last + 1 - first)
    return finished < 64 * channels


def with_filler(data: bytes) -> bytes:
    """Where the codes end early, libjpeg makes up pixels and Pillow does not say so. Only then is the filler read."""
    scan = next((start for marker, start in _markers(data) if marker == _START_OF_SCAN), len(data))
    return data if _is_arithmetic(data) else data[:scan] + _END_OF_CODES.sub(lambda end: _FILLER + end[0], data[scan:])
