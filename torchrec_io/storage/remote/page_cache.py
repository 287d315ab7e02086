"""A disk cache of remote bytes, with a size cap, that all the processes of a machine share."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import os
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path

from ..._util.limits import setting
from ..cache import atomic_write, cache_folder
from ..files import FileInfo, version_identity

_PAGE_BYTES = 256 << 10
_KEPT_SHARE = 0.9  # of the cap, after making room, so that the folder is seldom listed


class PageCache:
    """Each page is a file that ends with its CRC-32, so a torn or damaged one is fetched again."""

    def __init__(self, folder: Path, cap: int) -> None:
        self._folder, self._cap = folder, cap

    @classmethod
    def configured(cls) -> PageCache | None:
        cap = setting("TORCHREC_IO_DATA_CACHE_BYTES", 0)
        return cls(cache_folder(os.environ.get("TORCHREC_IO_DATA_CACHE")) / "pages", cap) if cap > 0 else None

    def read_into(
        self, file: FileInfo, offset: int, out: memoryview, fetch: Callable[[int, memoryview], None], *, fresh: bool
    ) -> None:
        identity = hashlib.sha256(os.fsencode(version_identity(file))).hexdigest()[:32]

        def place(number: int, page: memoryview) -> None:
            start = number * _PAGE_BYTES - offset
            wanted = page[max(-start, 0) : len(out) - start]
            out[max(start, 0) : max(start, 0) + len(wanted)] = wanted

        missing = []
        for number in range(offset // _PAGE_BYTES, (offset + len(out) - 1) // _PAGE_BYTES + 1):
            if not fresh and (page := self._load(f"{identity}-{number}.page")):
                place(number, page)
            else:
                missing.append(number)
        for _, group in itertools.groupby(enumerate(missing), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in group]
            start = numbers[0] * _PAGE_BYTES
            fetch(start, data := memoryview(bytearray(min(len(numbers) * _PAGE_BYTES, file.size - start))))
            for number in numbers:
                place(number, page := data[number * _PAGE_BYTES - start :][:_PAGE_BYTES])
                try:
                    self._save(f"{identity}-{number}.page", page)
                except OSError as error:
                    warnings.warn(
                        f"The data cache in {self._folder} cannot be written ({error.strerror}).", stacklevel=1
                    )

    def _load(self, name: str) -> memoryview | None:
        try:
            stored = memoryview((self._folder / name).read_bytes())
            os.utime(self._folder / name)
        except OSError:
            return None
        return stored[:-4] if _checksum(name, stored[:-4]) == stored[-4:] else None

    def _save(self, name: str, page: memoryview) -> None:
        size, checksum = len(page) + 4, _checksum(name, page)
        if size > self._cap * _KEPT_SHARE:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        self._folder.chmod(0o700)  # also hides the pages of earlier releases
        usage = os.open(self._folder / "usage", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(usage, fcntl.LOCK_EX)
            counted = os.pread(usage, 8, 0)
            used = int.from_bytes(counted, "little")
            if len(counted) < 8 or used + size > self._cap:
                used = self._make_room(int(self._cap * _KEPT_SHARE) - size)
            os.pwrite(usage, (used + size).to_bytes(8, "little"), 0)  # first: a kill then errs on the safe side
            with atomic_write(self._folder / name) as out:
                out.write(page)
                out.write(checksum)
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(usage, fcntl.LOCK_UN)
            os.close(usage)

    def _make_room(self, most_bytes: int) -> int:
        """Remove the pages that were used longest ago. Returns the bytes that remain."""
        entries = (entry for entry in os.scandir(self._folder) if entry.name.endswith((".page", ".partial")))
        pages = [(entry.stat(), entry.path) for entry in entries]
        used = sum(found.st_size for found, _ in pages)
        for found, path in sorted(pages, key=lambda page: page[0].st_mtime_ns):
            if used <= most_bytes:
                break
            os.unlink(path)
            used -= found.st_size
        return used


def _checksum(name: str, page: memoryview) -> bytes:
    return zlib.crc32(page, zlib.crc32(name.encode())).to_bytes(4, "little")
