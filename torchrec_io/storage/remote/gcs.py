"""Google Cloud Storage, by its JSON API. gcsfs supplies the credentials, and uploads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from ...errors import RecordError
from ..files import FileInfo, IsSame, display_name
from .web import WebClient


class GcsClient(WebClient):
    def _connect(self) -> Any:
        try:
            import fsspec.config
            from gcsfs.core import GCSFileSystem  # not the class that fsspec picks, whose gRPC breaks forked workers
        except ImportError as error:
            raise ImportError(f"URLs like {display_name(self._example)} need the package gcsfs: {error}") from None
        return GCSFileSystem(**{**fsspec.config.conf.get("gs", {}), "skip_instance_cache": True, **self._options})

    def _private_headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        self._fs.credentials.apply(headers)
        return headers

    def _url(self, service: str, bucket: str, name: str | None, **query: str) -> str:
        if payer := self._fs.requester_pays:
            query["userProject"] = payer if isinstance(payer, str) else self._fs.project
        root = self._fs.base.removesuffix("storage/v1/")
        return f"{root}{service}/v1/b/{bucket}/o{'' if name is None else '/' + quote(name, '')}?{urlencode(query)}"

    @staticmethod
    def _bucket_and_name(path: str) -> tuple[str, str]:
        bucket, _, name = path.partition("://")[2].partition("/")
        return bucket, name

    def _object(self, path: str, details: Mapping[str, Any]) -> FileInfo:
        # The server would inflate it, and send the whole of it for any range.
        is_transcoded = details.get("contentEncoding") == "gzip"
        return FileInfo(path, int(details["size"]), f"{details['generation']}{' gzip' * is_transcoded}")

    def info(self, path: str) -> FileInfo | None:
        bucket, name = self._bucket_and_name(path)
        if not name or name.endswith("/"):
            return None
        return self._object(path, self._json(self._url("storage", bucket, name))[0])

    def children(self, folder: str, prefix: str = "") -> dict[str, FileInfo | None]:
        folder = folder.removesuffix("/")
        bucket, start = self._bucket_and_name(f"{folder}/")
        found: dict[str, FileInfo | None] = {}
        query = {"prefix": start + prefix, "delimiter": "/"}
        while True:
            page = self._json(self._url("storage", bucket, None, **query))[0]
            found |= dict.fromkeys(f"{folder}/{name[len(start) : -1]}" for name in page.get("prefixes", ()))
            for details in page.get("items", ()):
                if name := details["name"][len(start) :]:
                    found[f"{folder}/{name}"] = self._object(f"{folder}/{name}", details)
            if "nextPageToken" not in page:
                return found
            query["pageToken"] = page["nextPageToken"]

    def read_into(self, file: FileInfo, offset: int, out: memoryview, is_same: IsSame | None) -> int:
        if file.version.endswith("gzip"):
            raise RecordError(
                f"{file.name} is stored with Content-Encoding: gzip, so GCS serves no ranges of it. "
                "Run `gcloud storage objects update --clear-content-encoding` on it; it then reads as a gzip shard."
            )
        url = self._url(
            "download/storage", *self._bucket_and_name(file.path), alt="media", ifGenerationMatch=file.version
        )
        self.fill(file, offset, out, url)
        return len(out)
