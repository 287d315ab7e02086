"""Azure Blob Storage, through the client that adlfs makes."""

from __future__ import annotations

from typing import Any

from ..._util.threads import pause
from ..files import FileInfo, IsSame
from .clients import FsspecClient
from .retry import timeout_seconds

_COPY_POLL_SECONDS = 0.2


def _limits() -> dict[str, Any]:
    """Retries are ours, so that those of two layers do not multiply."""
    return {"retry_total": 0, "read_timeout": timeout_seconds()}


class AzureClient(FsspecClient):
    def _blob(self, path: str) -> Any:
        container, name, _ = self._fs.split_path(path)
        return self._fs.service_client.get_blob_client(container, name)

    def _run(self, work: Any, *arguments: Any, **options: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self._fs.loop, work, *arguments, **options)

    def info(self, path: str) -> FileInfo | None:
        if path.endswith("/") or not self._fs.split_path(path)[1]:
            return None
        found = self._run(self._blob(path).get_blob_properties, **_limits())
        marks = {name.lower() for name, value in found.metadata.items() if value == "true"}
        is_folder = marks & {"hdi_isfolder", "is_directory"}
        return None if is_folder else FileInfo(path, found.size, found.etag.strip('"'))

    async def _download(self, blob: Any, file: FileInfo, offset: int, size: int) -> bytes:
        from azure.core import MatchConditions

        same = {"etag": f'"{file.version}"', "match_condition": MatchConditions.IfNotModified}
        return await (await blob.download_blob(offset, size, decompress=False, **same, **_limits())).readall()

    def read_into(self, file: FileInfo, offset: int, out: memoryview, is_same: IsSame | None) -> int:
        data = self._run(self._download, self._blob(file.path), file, offset, len(out))
        out[: len(data)] = data
        return len(data)

    def copy(self, source: str, path: str) -> None:
        """Azure may go on copying after it has answered, and adlfs does not wait."""
        super().copy(source, path)
        while (copy := self._run(self._blob(path).get_blob_properties, **_limits()).copy).status == "pending":
            pause(_COPY_POLL_SECONDS)
        if copy.status not in ("success", None):
            raise OSError(f"the copy within the store ended as {copy.status}: {copy.status_description}")
