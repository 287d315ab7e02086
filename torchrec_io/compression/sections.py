"""Runs of bytes that were each compressed alone, with Zstd, Brotli or snappy, and are decoded whole."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from .. import _native
from .._util.arrays import Array, Buffer, offsets_of
from .._util.recycling import empty_array
from .pieces import BadPieceError

# By the byte that Riegeli stores.
CODECS = {0: None, ord("z"): "zstd", ord("b"): "brotli", ord("s"): "snappy"}
_COPIED, _JOINED, _LEFT = range(3)  # as in _native/records/records.h
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_WIDEST_WINDOW = (27 - 10) << 3  # the header's byte for 128 MiB


class Section(NamedTuple):
    """A row of the arrays that the C path takes: the order of the fields is fixed."""

    codec: int
    start: int
    size: int
    decoded: int


def _within_zstd_window(stored: Buffer) -> Buffer:
    """Decoders refuse a frame that asks for a wider window, though its data may not be long enough to use it."""
    states_window = len(stored) > 5 and bytes(stored[:4]) == _ZSTD_MAGIC and not stored[4] & 0x20
    if states_window and stored[5] > _ZSTD_WIDEST_WINDOW:
        return b"".join([stored[:5], bytes([_ZSTD_WIDEST_WINDOW]), stored[6:]])
    return stored


def decode_section(codec: str | None, stored: memoryview, out: memoryview) -> None:
    """Fill `out`, or raise BadPieceError."""
    import cramjam

    try:
        if codec is None:
            size = len(stored)
            out[:size] = stored[: len(out)]
        elif codec == "snappy":
            size = cramjam.snappy.decompress_raw_into(stored, out)
        elif codec == "zstd":
            size = cramjam.zstd.decompress_into(_within_zstd_window(stored), out)
        else:
            size = cramjam.brotli.decompress_into(stored, out)
    except cramjam.DecompressionError as error:
        raise BadPieceError(f"its {codec} data is damaged ({error})") from None
    if size != len(out):
        raise BadPieceError(f"its chunk decodes to {size:,} bytes where it states {len(out):,}")


def _decode_most(data: Buffer, sections: Array, out: Array) -> tuple[Array, Array]:
    """Returns where each section goes in `out`, and which are left to do.

    Setting a Zstd decoder up takes far longer than a small record does, so one call decodes all their frames.
    """
    starts, fates = np.empty(len(sections), np.int64), np.empty(len(sections), np.uint8)
    joined = empty_array((int(sections[:, 2].sum()),), np.dtype(np.uint8))
    stored, decoded = _native.records.sort_sections(data, sections, out, joined, starts, fates)
    with contextlib.suppress(BadPieceError):
        if stored:
            decode_section("zstd", joined[:stored].data, out[:decoded].data)
        return starts, np.flatnonzero(fates == _LEFT)
    return starts, np.flatnonzero(fates != _COPIED)


def decode_sections(data: Buffer, sections: Array, out: Array, natively: bool) -> tuple[Array, dict[int, str]]:
    """Decode them into `out`, in any order. Returns where each starts there, and what is wrong with the bad ones."""
    if natively and _native.records:
        starts, left = _decode_most(data, sections, out)
    else:
        starts, left = offsets_of(sections[:, 3])[:-1], np.flatnonzero(sections[:, 0] >= 0)
    stored, decoded, problems = memoryview(data), out.data, {}
    rows = zip(left.tolist(), starts[left].tolist(), sections[left].tolist(), strict=True)
    for row, place, (codec, start, size, length) in rows:
        try:
            decode_section(CODECS.get(codec), stored[start : start + size], decoded[place : place + length])
        except BadPieceError as error:
            problems[row] = str(error)
    return starts, problems
