"""Files on a mounted file system."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import stat
from collections.abc import Sequence
from typing import BinaryIO

from ..errors import RecordError
from .files import ByteSource, FileChangedError, FileInfo, IsSame, display_name

_MOST_FOLDER_REMOVALS = 20


class LocalFile:
    """Opens the file for each read, so that no handle outlives it. Batches of small reads go through FilePool."""

    remote = False

    def __init__(self, file: FileInfo, is_same: IsSame | None = None) -> None:
        self.path, self.size, self.name = file.path, file.size, file.name
        self.file, self._is_same = file, is_same

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            while len(out):
                count = os.preadv(descriptor, [out[: 1 << 30]], offset)
                if not count:
                    raise FileChangedError.of(self.name)
                out, offset = out[count:], offset + count
            self._check_unchanged(os.fstat(descriptor))  # afterwards, since a write may come in between
        except OSError as error:
            error.filename = self.path
            raise
        finally:
            os.close(descriptor)

    def _check_unchanged(self, found: os.stat_result) -> None:
        now = _info(self.path, found)
        was_only_deleted = not found.st_nlink and now[:3] == self.file[:3]
        if now == self.file or was_only_deleted:
            return
        if not (self._is_same and self._is_same(now)):
            raise FileChangedError.of(self.name)
        self.file = now


def _info(path: str, found: os.stat_result) -> FileInfo:
    return FileInfo(path, found.st_size, str(found.st_mtime_ns), found.st_ctime_ns)


def _new_file(path: str) -> BinaryIO:
    for _ in range(_MOST_FOLDER_REMOVALS):
        # Another writer that ends removes the work folder while it is empty.
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            return open(path, "wb")
    return open(path, "wb")


class LocalStore:
    def info(self, path: str) -> FileInfo | None:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            return None
        if not stat.S_ISREG(found.st_mode):
            raise RecordError(f"{display_name(path)} is a pipe or a device. Shards must be files: save it to one.")
        return _info(os.path.abspath(path), found)

    def glob(self, pattern: str) -> list[FileInfo]:
        for folder in glob.glob(os.path.join(os.path.dirname(pattern) or ".", ""), recursive=True):
            if "lost+found" not in folder:
                os.scandir(folder).close()  # glob would hide a permission error, and the shards behind it
        return [file for path in glob.glob(pattern, recursive=True) if (file := self.info(path))]

    def list(self, folder: str) -> list[FileInfo]:
        return self.glob(os.path.join(glob.escape(folder), "*"))

    def open(self, file: FileInfo, is_same: IsSame | None = None) -> ByteSource:
        return LocalFile(file, is_same)

    def publish(self, local_path: str, path: str, *, overwrite: bool) -> None:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if not overwrite:
            try:
                os.link(local_path, path)  # fails if another writer got there first
                return os.unlink(local_path)
            except OSError:  # or on a file system without links
                if os.path.lexists(path):
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path) from None
        os.replace(local_path, path)

    def names(self, folder: str) -> Sequence[str]:
        try:
            return os.listdir(folder or ".")
        except (FileNotFoundError, NotADirectoryError):
            return []

    def create(self, path: str, content: bytes) -> None:
        partial = f"{path}.partial"
        with _new_file(partial) as out:
            out.write(content)
            out.flush()
            if content:
                os.fsync(out.fileno())
        os.replace(partial, path)

    def move(self, source: str, path: str) -> None:
        self.publish(source, path, overwrite=True)

    def remove_empty_folder(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(folder)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
