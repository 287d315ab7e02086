"""Single requests to remote stores. Each read proves that the object is still the version that was opened."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ..._util.threads import REMOTE_THREADS
from ...errors import RecordError
from ..files import FileChangedError, FileInfo, IsSame, display_name
from .retry import StatusError, timeout_seconds

_VERSION_FIELDS = ("ETag", "generation", "etag", "sha256", "blob_id", "mtime", "last_modified", "updated", "created")
_BUCKETS = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az"}
CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


def is_bucket(path: str) -> bool:
    """An upload to it appears whole or not at all. It has neither folders nor renaming."""
    return path.partition(":")[0] in _BUCKETS


def granted_bytes(file: FileInfo, content_range: str | None, offset: int, size: int) -> int:
    """How many bytes of a range a response holds. A server may send fewer than were asked for."""
    match = CONTENT_RANGE.fullmatch(content_range or "")
    if not match:
        if size != file.size:
            raise ignores_range(file.path)
        return size
    if match[3] not in ("*", str(file.size)):
        raise FileChangedError.of(file.name)
    first, last = int(match[1]), int(match[2])
    if first != offset or not first <= last < first + size:
        raise ignores_range(file.path)
    return last + 1 - first


def ignores_range(path: str) -> RecordError:
    return RecordError(
        f"The server of {display_name(path)} ignores Range requests, so it cannot serve parts of a shard. "
        "Download the shards, or put them on a server that does."
    )


class FsspecClient:
    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        self._example, self._options = path, options
        self._made: Any = None
        self._lock = threading.Lock()

    @property
    def _fs(self) -> Any:
        with self._lock:
            if self._made is None:
                self._made = self._connect()
            return self._made

    def _connect(self) -> Any:
        return self._file_system(self._options)

    def _file_system(self, options: Mapping[str, Any]) -> Any:
        try:
            import fsspec

            return fsspec.core.url_to_fs(self._example, **{"skip_instance_cache": True, **options})[0]
        except ImportError as error:
            raise ImportError(
                f"URLs like {display_name(self._example)} need torchrec-io's extra 'remote', or another "
                f"package: {error}"
            ) from None

    def _inner(self, path: str) -> str:
        return self._fs._strip_protocol(path.split("::")[0])

    def _file(self, path: str, details: Mapping[str, Any]) -> FileInfo | None:
        version = next((details[field] for field in _VERSION_FIELDS if details.get(field)), "")
        version = str(version.timestamp() if hasattr(version, "timestamp") else version)  # listings may give either
        return None if details["type"] == "directory" else FileInfo(path, int(details["size"]), version.strip('"'))

    def info(self, path: str) -> FileInfo | None:
        self._fs.invalidate_cache()
        return self._file(path, self._fs.info(self._inner(path)))

    def children(self, folder: str, prefix: str = "") -> dict[str, FileInfo | None]:
        """None stands for a folder. Names that do not start with `prefix` may be left out."""
        self._fs.invalidate_cache()
        (outer, chain, rest), inner = folder.partition("::"), self._inner(folder)
        found = {}
        for details in self._fs.ls(inner, detail=True):
            if details["name"].strip("/") != inner.strip("/"):
                name = details["name"].rstrip("/").rpartition("/")[2]
                path = f"{outer.removesuffix('/')}/{name}{chain}{rest}"
                found[path] = self._file(path, details)
        return found

    def read_into(self, file: FileInfo, offset: int, out: memoryview, is_same: IsSame | None) -> int:
        """Returns how many bytes came."""
        data = self._fs.cat_file(self._inner(file.path), start=offset, end=offset + len(out))
        now = self.info(file.path)
        if now is None or now.size != file.size or (file.version and now.version != file.version):
            raise FileChangedError.of(file.name)
        if len(data) > len(out):
            raise ignores_range(file.path)
        out[: len(data)] = data
        return len(data)

    def upload(self, local_path: str, path: str) -> None:
        inner = self._inner(path)
        if is_bucket(path):
            return self._fs.put_file(local_path, inner)
        folder, name = os.path.split(inner)
        self._fs.makedirs(folder, exist_ok=True)
        self._fs.put_file(local_path, f"{folder}/.{name}.partial")
        self._fs.mv(f"{folder}/.{name}.partial", inner)

    def copy(self, source: str, path: str) -> None:
        self._fs.cp_file(self._inner(source), self._inner(path))

    def rename(self, source: str, path: str) -> None:
        self._fs.makedirs(os.path.dirname(self._inner(path)), exist_ok=True)
        self._fs.mv(self._inner(source), self._inner(path))

    def remove_folder(self, folder: str) -> None:
        self._fs.rmdir(self._inner(folder))

    def remove(self, path: str) -> None:
        self._fs.rm_file(self._inner(path))


class S3Client(FsspecClient):
    """Calls S3 through s3fs's client. Its file interface takes a second request to tell which version it read."""

    def _connect(self) -> Any:
        # Retries are ours, so that those of three layers do not multiply.
        config = {
            "retries": {"total_max_attempts": 1},
            "read_timeout": timeout_seconds(),
            "max_pool_connections": REMOTE_THREADS,
        }
        # An argument replaces the whole of that setting in fsspec's configuration.
        with contextlib.suppress(ImportError):  # making the file system reports it
            from fsspec.config import conf

            config |= (conf.get("s3", {}) | conf.get("s3a", {})).get("config_kwargs") or {}
        fs = self._file_system({**self._options, "config_kwargs": config | (self._options.get("config_kwargs") or {})})
        fs.connect()  # now, under the lock: requests that start together would each make a session
        return fs

    def _run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self._fs.loop, work, self._fs, *arguments)

    async def _call(self, fs: Any, method: str, path: str, arguments: Mapping[str, str]) -> Any:
        bucket, key, _ = fs.split_path(path)
        payer = fs.req_kw  # s3fs sets it from `requester_pays`, which fsspec's configuration may give too
        encryption = {name: value for name, value in fs.s3_additional_kwargs.items() if name.startswith("SSECustomer")}
        of_object = {} if "Prefix" in arguments else {"Key": key, **encryption}
        response = await getattr(await fs.get_s3(bucket), method)(Bucket=bucket, **arguments, **payer, **of_object)
        if (status := response["ResponseMetadata"]["HTTPStatusCode"]) not in (200, 206):
            raise StatusError(status, {})
        return response

    def children(self, folder: str, prefix: str = "") -> dict[str, FileInfo | None]:
        """Not s3fs's `ls`, which takes no prefix, and lists all of a missing folder's parent."""
        folder = folder.removesuffix("/")
        start = f"{folder}/".split("/", 3)[3]
        found: dict[str, FileInfo | None] = {}
        query = {"Prefix": start + prefix, "Delimiter": "/"}
        while True:
            page = self._run(self._call, "list_objects_v2", folder, query)
            found |= dict.fromkeys(
                f"{folder}/{own['Prefix'][len(start) : -1]}" for own in page.get("CommonPrefixes", ())
            )
            for details in page.get("Contents", ()):
                if name := details["Key"][len(start) :]:
                    found[f"{folder}/{name}"] = FileInfo(
                        f"{folder}/{name}", details["Size"], details.get("ETag", "").strip('"')
                    )
            if not page.get("IsTruncated"):
                return found
            query["ContinuationToken"] = page["NextContinuationToken"]

    def info(self, path: str) -> FileInfo | None:
        if path.endswith("/") or not self._fs.split_path(path)[1]:
            return None
        head = self._run(self._call, "head_object", path, {})
        return FileInfo(path, head["ContentLength"], head.get("ETag", "").strip('"'))

    async def _read_into(self, fs: Any, file: FileInfo, offset: int, out: memoryview) -> int:
        response = await self._call(fs, "get_object", file.path, {"Range": f"bytes={offset}-{offset + len(out) - 1}"})
        with contextlib.closing(response["Body"]) as body:
            if response.get("ETag", "").strip('"') != file.version:
                raise FileChangedError.of(file.name)
            count, filled = granted_bytes(file, response.get("ContentRange"), offset, len(out)), 0
            while filled < count and (part := await body.read(count - filled)):
                out[filled : (filled := filled + len(part))] = part
        return filled

    def read_into(self, file: FileInfo, offset: int, out: memoryview, is_same: IsSame | None) -> int:
        return self._run(self._read_into, file, offset, out)
