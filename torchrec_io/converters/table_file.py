"""A table's file, perhaps compressed: its first bytes, its lines, and errors that name it."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from .._util.arrow_extra import require_pyarrow
from ..errors import RecordError, printable
from ..records.patterns import local_path
from ..storage.files import display_name

_OPENERS: dict[bytes, Callable[[str], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: require_pyarrow("A zstd file").input_stream(path, "zstd"),
    rb"\x04\x22\x4d\x18": lambda path: require_pyarrow("An LZ4 file").input_stream(path, "lz4"),
}
_DAMAGE = (UnicodeError, EOFError, OSError, zlib.error, lzma.LZMAError)
_UNDECODED = re.compile("[\udc80-\udcff]")
Item = TypeVar("Item")


class TableFile:
    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        self.path, self.name = local_path(path), display_name(os.fspath(path))
        with open(self.path, "rb") as file:
            start = file.read(16)
        self.decompressor = next((opener for magic, opener in _OPENERS.items() if re.match(magic, start)), None)
        try:
            with self._open() as file:
                self.head: bytes = file.read(4096)
        except _DAMAGE as error:
            raise self.damaged(error) from None
        stated = json.detect_encoding(self.head)
        has_byte_order_mark = stated in ("utf-8-sig", "utf-16", "utf-32")
        self.encoding = encoding if encoding and not has_byte_order_mark else stated

    def _open(self) -> Any:
        return self.decompressor(self.path) if self.decompressor else open(self.path, "rb")

    def error(self, line: int | None, problem: str) -> RecordError:
        return RecordError(f"{self.name}{'' if line is None else f', line {line}'}: {problem}.")

    def damaged(self, cause: Exception) -> RecordError:
        return self.error(None, f"it is cut short or damaged ({str(cause).strip()!r}). Copy or export it again")

    def lines(self) -> Iterator[str]:
        """With their ends as they are stored."""
        with io.TextIOWrapper(self._open(), self.encoding, "surrogateescape", newline="") as text:
            try:
                for number, line in enumerate(text, 1):
                    if not line.isascii() and _UNDECODED.search(line):
                        advice = "Save it as UTF-8, or name its encoding, as in encoding='cp1252' (--encoding)"
                        raise self.error(number, f"this is not {self.encoding.removesuffix('-sig')} text. {advice}")
                    if "\0" in line:
                        raise self.error(number, "it holds a NUL byte, so it is damaged or not text")
                    yield line
            except _DAMAGE as error:
                raise self.damaged(error) from None


def in_parts_of(part_bytes: int, rows: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    part, size = [], 0
    for row in rows:
        part.append(row)
        size += size_of(row)
        if size > part_bytes:
            yield part
            part, size = [], 0
    if part:
        yield part


def check_types(types: Mapping[str, str], names: list[str], kinds: Collection[str]) -> None:
    for name, kind in types.items():
        if name not in names or kind not in kinds:
            choices = f"columns among {printable(names)} and types among {list(kinds)}"
            raise ValueError(f"types needs {choices}; got {name!r}: {kind!r}.")
