"""zlib's own inflate call, through ctypes. Python's wrappers hide where deflate blocks end, and seeking needs that."""

from __future__ import annotations

import ctypes
import functools
import sys
import zlib
from typing import Any, NamedTuple

from .._util.arrays import Array
from ..errors import RecordError

_NO_FLUSH, _BLOCK = 0, 5
_OK, _STREAM_END, _NO_PROGRESS = 0, 1, -5


class _ZlibState(ctypes.Structure):
    """z_stream. zng_stream agrees with it in every field that we use."""

    _fields_ = (
        ("next_in", ctypes.c_void_p),
        ("avail_in", ctypes.c_uint),
        ("total_in", ctypes.c_ulong),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint),
        ("total_out", ctypes.c_ulong),
        ("msg", ctypes.c_char_p),
        ("private", ctypes.c_void_p * 4),
        ("data_type", ctypes.c_int),
        ("adler", ctypes.c_ulong),
        ("reserved", ctypes.c_ulong),
    )


class _Library(NamedTuple):
    init: Any
    inflate: Any
    get_window: Any
    end: Any


def _zlib_ng() -> _Library:
    from zlib_ng import zlib_ng

    found = ctypes.CDLL(zlib_ng.__file__)
    return _Library(found.zng_inflateInit2, found.zng_inflate, found.zng_inflateGetDictionary, found.zng_inflateEnd)


def _system_zlib() -> _Library:
    found = ctypes.CDLL("libz.dylib" if sys.platform == "darwin" else "libz.so.1")
    start = found.inflateInit2_

    def init(stream: Any, window_bits: int) -> int:
        return start(stream, window_bits, zlib.ZLIB_VERSION.encode(), ctypes.sizeof(_ZlibState))

    return _Library(init, found.inflate, found.inflateGetDictionary, found.inflateEnd)


@functools.cache
def library() -> _Library:
    for load in (_zlib_ng, _system_zlib):
        try:
            return load()
        except (ImportError, OSError, AttributeError):
            pass
    raise RecordError("Indexing compressed shards needs zlib-ng or the system's zlib. Run: pip install zlib-ng")


class Inflated(NamedTuple):
    consumed: int
    produced: int
    ended: bool
    error: str | None
    unused_bits: int | None  # of the last consumed byte; set where a block starts


class ZStream:
    """Inflates one gzip member or zlib stream, and checks its header and trailer."""

    def __init__(self, compression: str) -> None:
        self._library = library()
        self._stream = _ZlibState()
        self._pointer = ctypes.byref(self._stream)
        if self._library.init(self._pointer, 31 if compression == "gzip" else 15) != _OK:
            raise MemoryError

    def __del__(self) -> None:
        if hasattr(self, "_pointer"):
            self._library.end(self._pointer)

    def step(self, stored: Array, out: Array, *, stop_at_block: bool) -> Inflated:
        stream = self._stream
        stream.next_in, stream.avail_in = stored.ctypes.data, len(stored)
        stream.next_out, stream.avail_out = out.ctypes.data, len(out)
        status = self._library.inflate(self._pointer, _BLOCK if stop_at_block else _NO_FLUSH)
        failed = status not in (_OK, _STREAM_END, _NO_PROGRESS)
        return Inflated(
            consumed=len(stored) - stream.avail_in,
            produced=len(out) - stream.avail_out,
            ended=status == _STREAM_END,
            error=(stream.msg or b"it needs a dictionary").decode() if failed else None,
            unused_bits=stream.data_type & 7 if stop_at_block and stream.data_type & 192 == 128 else None,
        )

    def history(self) -> bytes:
        """The last 32 KiB of output."""
        history, size = ctypes.create_string_buffer(1 << 15), ctypes.c_uint()
        self._library.get_window(self._pointer, history, ctypes.byref(size))
        return history.raw[: size.value]
