"""Inflating from the middle of a deflate stream, with the fastest library at hand."""

from __future__ import annotations

import functools
import importlib
import zlib
from typing import Any

from .._util.arrays import Buffer
from . import isal_stream

_STEP_BYTES = 1 << 20


def _first_library(*names: str) -> Any:
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError:
            pass
    return zlib


fast_zlib = _first_library("isal.isal_zlib", "zlib_ng.zlib_ng")
thorough_zlib = _first_library("zlib_ng.zlib_ng")  # compresses as well as zlib does, which ISA-L does not


def _pack_bits(fields: list[tuple[int, int]]) -> tuple[int, int]:
    value = length = 0
    for bits, width in fields:
        value |= bits << length
        length += width
    return value, length


@functools.cache
def _empty_blocks(used_bits: int) -> tuple[int, int]:
    """Deflate blocks with no output that end `used_bits` into a byte, as (value, length in bits).

    Inflaters start on a whole byte only, and shifting the stream would misalign its stored blocks.
    """
    fixed = [(0, 1), (1, 2), (0, 7)]
    # An odd length takes a dynamic block. Its code-length alphabet is "1" (code 0) and "a run of zeros" (code 1).
    dynamic = [(0, 1), (2, 2), (0, 5), (1, 5), (15, 4)]
    dynamic += [(int(position in (2, 17)), 3) for position in range(19)]
    dynamic += [(0, 1), (1, 1), (138 - 11, 7), (1, 1), (117 - 11, 7), (0, 1), (0, 1), (0, 1), (1, 1)]
    fields = dynamic if used_bits % 2 else []
    while _pack_bits(fields)[1] % 8 != used_bits:
        fields = fields + fixed
    return _pack_bits(fields)


def _inflate(stored: memoryview, used_bits: int, history: bytes, skip: int, out: memoryview) -> bool:
    inflater = thorough_zlib.decompressobj(-15, zdict=history)
    pending: Buffer = stored
    if used_bits and len(stored):
        value, length = _empty_blocks(used_bits)
        head = value | (stored[0] >> used_bits) << length
        pending = b"".join([head.to_bytes(length // 8 + 1, "little"), stored[1:]])
    filled = -skip
    while filled < len(out) and not inflater.eof:
        part = memoryview(inflater.decompress(pending, min(len(out) - filled, _STEP_BYTES)))
        if not part:
            break
        pending = inflater.unconsumed_tail
        if filled + len(part) > 0:
            out[max(filled, 0) : filled + len(part)] = part[max(-filled, 0) :]
        filled += len(part)
    return filled == len(out)


def inflate_range(stored: memoryview, used_bits: int, history: Buffer, skip: int, out: memoryview) -> str | None:
    """Fill `out` with what follows the first `skip` inflated bytes. Returns the cause if it cannot."""
    try:
        history = fast_zlib.decompress(history) if len(history) else b""
        # ISA-L works ahead, so it can trip over damage that lies past the range. zlib has the last word.
        is_filled = any(way(stored, used_bits, history, skip, out) for way in (isal_stream.inflate, _inflate))
    except (fast_zlib.error, thorough_zlib.error) as error:
        return str(error)
    return None if is_filled else "it ends early"
