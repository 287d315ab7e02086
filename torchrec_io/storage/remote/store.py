"""Objects behind URLs."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..files import ByteSource, FileChangedError, FileInfo, IsSame, display_name, find_file
from .choosing import client_for
from .clients import FsspecClient, is_bucket
from .page_cache import PageCache
from .retry import Result, ShortBodyError, with_retries


class RemoteStore:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options

    def _request(self, path: str, call: Callable[[FsspecClient], Result]) -> Result:
        return with_retries(lambda: call(client_for(path, self._options)), path, self._options)

    def info(self, path: str) -> FileInfo | None:
        return self._request(path, lambda client: client.info(path))

    def _children(self, folder: str, prefix: str = "") -> dict[str, FileInfo | None]:
        try:
            return self._request(folder, lambda client: client.children(folder, prefix))
        except FileNotFoundError:
            return {}

    def list(self, folder: str) -> list[FileInfo]:
        return [file for file in self._children(folder).values() if file]

    def glob(self, pattern: str) -> Files:
        # Not fsspec's glob: it passes over a listing that fails, and the shards in it would be lost in silence.
        outer, chain, rest = pattern.partition("::")
        parts = outer.split("/")
        fixed = next((at for at, part in enumerate(parts) if at > 1 and re.search(r"[*?[]", part)), len(parts) - 1)
        return [*dict.fromkeys(self._matches("/".join(parts[:fixed]) + "/" + chain + rest, tuple(parts[fixed:])))]

    def _matches(self, folder: str, parts: tuple[str, ...]) -> Iterator[FileInfo]:
        deep = parts[0] == "**"
        here = parts[1:] or ("*",) if deep else parts
        for path, file in self._children(folder, re.split(r"[*?[]", parts[0])[0]).items():
            name = path.partition("::")[0].rstrip("/").rpartition("/")[2]
            if name.startswith("."):
                continue
            if deep and not file:
                yield from self._matches(path, parts)
            if fnmatch.fnmatchcase(name, here[0]) and bool(file) == (len(here) == 1):
                yield from [file] if file else self._matches(path, here[1:])

    def open(self, file: FileInfo, is_same: IsSame | None = None) -> ByteSource:
        versions = [file]  # that hold the same records

        def read_whole(client: FsspecClient, version: FileInfo, offset: int, out: memoryview) -> None:
            if (count := client.read_into(version, offset, out, is_same)) != len(out):
                raise ShortBodyError(f"{count:,} of {len(out):,} bytes came")

        def fetch(offset: int, out: memoryview) -> None:
            tried = versions[-1]
            try:
                return self._request(file.path, lambda client: read_whole(client, tried, offset, out))
            except FileChangedError:
                if not (is_same and (now := self.info(file.path)) and now != tried and is_same(now)):
                    raise
            versions.append(now)
            fetch(offset, out)

        # With no version, a page could be stale.
        return RemoteFile(file, fetch, PageCache.configured() if is_same and file.version else None)

    def publish(self, local_path: str, path: str, *, overwrite: bool) -> None:
        try:
            if not overwrite and find_file(self, path):
                raise FileExistsError(errno.EEXIST, f"{display_name(path)} exists")
            self._request(path, lambda client: client.upload(local_path, path))
        finally:
            os.unlink(local_path)

    def names(self, folder: str) -> Sequence[str]:
        return [path.rstrip("/").rpartition("/")[2] for path in self._children(folder)]

    def create(self, path: str, content: bytes) -> None:
        with tempfile.NamedTemporaryFile() as local:
            local.write(content)
            local.flush()
            self._request(path, lambda client: client.upload(local.name, path))

    def move(self, source: str, path: str) -> None:
        if is_bucket(path):
            self._request(path, lambda client: client.copy(source, path))
            self.remove(source)
        else:
            self._request(path, lambda client: client.rename(source, path))

    def remove_empty_folder(self, folder: str) -> None:
        if not is_bucket(folder) and not self.names(folder):
            with contextlib.suppress(OSError):
                client_for(folder, self._options).remove_folder(folder)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._request(path, lambda client: client.remove(path))


Files = list[FileInfo]  # inside the class, `list` is the method


class RemoteFile:
    remote = True

    def __init__(self, file: FileInfo, fetch: Callable[[int, memoryview], None], cache: PageCache | None) -> None:
        self._file, self._fetch, self._cache = file, fetch, cache
        self.size, self.name = file.size, file.name

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        if len(out) and self._cache:
            self._cache.read_into(self._file, offset, out, self._fetch, fresh=fresh)
        elif len(out):
            self._fetch(offset, out)
