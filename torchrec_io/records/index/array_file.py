"""The container of index files: a JSON header and flat arrays, with a checksum for every page.

docs/development.md has the layout. Pages are checked on first use, so opening costs the same at any size.
"""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._util.arrays import Array, Buffer
from ...compression.deflate import fast_zlib
from ...storage.cache import PRIVATE, atomic_write, naming_a_full_cache
from ...storage.mapping import mapped

_MAGIC = b"RIOINDEX"
_VERSION = 1
_FOOTER = struct.Struct("<QII8s")  # header size, header CRC-32, version, magic
_PAGE_BYTES = 1 << 16
_DTYPES = {"int64": "<i8", "uint32": "<u4", "uint8": "u1"}
_SMALLEST_MAPPED = 1 << 18


class BadIndexError(Exception):
    """The file is missing, damaged or of an unknown version. Callers build it again."""


def _page_checksums(data: Buffer, partial: int, used: int) -> tuple[list[int], int, int]:
    """Checksums of the pages that `data` completes, after a page with `used` bytes; and the same of its last."""
    complete = []
    while len(data):
        part, data = data[: _PAGE_BYTES - used], data[_PAGE_BYTES - used :]
        partial, used = fast_zlib.crc32(part, partial), used + len(part)
        if used == _PAGE_BYTES:
            complete.append(partial)
            partial = used = 0
    return complete, partial, used


def write_array_file(
    path: Path, facts: Mapping[str, Any], arrays: Mapping[str, tuple[str, Iterable[Array]]], mode: int = PRIVATE
) -> None:
    """`arrays` gives each one's dtype and its parts. `facts` is read last, so that making the parts may add to it."""
    with naming_a_full_cache(path), atomic_write(path, mode) as out:
        places = {}
        for name, (dtype, parts) in arrays.items():
            start, checksums, partial, used = out.tell(), [], 0, 0
            for part in parts:
                data = np.ascontiguousarray(part, _DTYPES[dtype]).reshape(-1).view(np.uint8).data
                out.write(data)
                complete, partial, used = _page_checksums(data, partial, used)
                checksums += complete
            places[name] = [dtype, start, out.tell()]
            out.write(np.array([*checksums, partial], "<u4").tobytes())
            out.write(bytes(-out.tell() % 64))
        header = json.dumps({"facts": facts, "arrays": places}, separators=(",", ":")).encode()
        out.write(header + _FOOTER.pack(len(header), fast_zlib.crc32(header), _VERSION, _MAGIC))


class CheckedArray:
    """A read-only array that raises BadIndexError rather than give a damaged value."""

    def __init__(self, data: Buffer, dtype: str, start: int, stop: int) -> None:
        if not 0 <= start <= stop:
            raise ValueError
        self._bytes = np.frombuffer(data, np.uint8, stop - start, start)
        self._values = self._bytes.view(_DTYPES[dtype])
        self._per_page = _PAGE_BYTES // self._values.itemsize
        self._checksums = np.frombuffer(data, "<u4", len(self._bytes) // _PAGE_BYTES + 1, stop)
        self._unchecked = np.ones(-(-len(self._bytes) // _PAGE_BYTES), bool)
        self._all_checked = False

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, where: Array | slice) -> Array:
        if not self._all_checked:
            if isinstance(where, slice):
                start, stop, _ = where.indices(len(self))
                self._check(np.arange(start // self._per_page, -(-stop // self._per_page)))
            else:
                self._check(where // self._per_page)
        return self._values[where]

    def _check(self, pages: Array) -> None:
        pages = pages[self._unchecked[pages]]
        if not len(pages):
            return
        for page in set(pages.tolist()):
            if fast_zlib.crc32(self._bytes[page * _PAGE_BYTES : (page + 1) * _PAGE_BYTES]) != self._checksums[page]:
                raise BadIndexError
            self._unchecked[page] = False
        self._all_checked = not self._unchecked.any()


def parse_array_file(data: Buffer) -> tuple[dict[str, Any], dict[str, CheckedArray]]:
    try:
        size, checksum, version, magic = _FOOTER.unpack(data[-_FOOTER.size :])
        header = bytes(data[-_FOOTER.size - min(size, len(data)) : -_FOOTER.size])
        if (magic, version, checksum) != (_MAGIC, _VERSION, fast_zlib.crc32(header)):
            raise BadIndexError
        content = json.loads(header)
        return dict(content["facts"]), {name: CheckedArray(data, *place) for name, place in content["arrays"].items()}
    except (struct.error, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise BadIndexError from None


def read_array_file(path: Path) -> tuple[dict[str, Any], dict[str, CheckedArray]]:
    try:
        with path.open("rb") as file:
            small = os.fstat(file.fileno()).st_size < _SMALLEST_MAPPED
            return parse_array_file(file.read() if small else mapped(file))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        raise BadIndexError from None
