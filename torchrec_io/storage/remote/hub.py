"""The Hugging Face Hub. Its API allows few calls, so each folder is listed once, at one commit."""

from __future__ import annotations

import errno
import os
import re
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ...errors import RecordError
from ..files import FileInfo, IsSame, display_name
from .web import WebClient

_URL = re.compile(
    r"hf://(?:(models|datasets|spaces|kernels|buckets)/)?([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?",
    re.DOTALL,
)
_NEXT_PAGE = re.compile(r'<([^>]+)>;\s*rel="next"')


class _Address(NamedTuple):
    kind: str  # of the repository, such as "datasets"
    repository: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> _Address:
        if not (match := _URL.fullmatch(url)):
            raise RecordError(f"{display_name(url)} is not of the form hf://datasets/OWNER/NAME[@REVISION]/PATH.")
        if match[1] == "buckets":
            raise RecordError(f"{display_name(url)} is in a Hub bucket, which is not read. Download the shards first.")
        return cls(match[1] or "models", match[2], unquote(match[3] or "main"), (match[4] or "").strip("/"))


class HubClient(WebClient):
    """A file's version is its commit and its hash, so a process reads the same bytes whatever is pushed later."""

    KEEPS_REDIRECTS = True

    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        super().__init__(path, options)
        self._endpoint = (options.get("endpoint") or os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip(
            "/"
        )
        self._listing_lock = threading.Lock()  # or threads that ask together would each make the calls
        self._commits: dict[_Address, str] = {}
        self._listings: dict[_Address, dict[str, Any]] = {}  # each name's entry

    def _private_headers(self) -> dict[str, str]:
        try:
            from huggingface_hub.utils import get_token_to_send
        except ImportError as error:
            raise ImportError(f"hf:// URLs need the package huggingface_hub: {error}") from None
        # Not its build_hf_headers, which calls huggingface.co for telemetry, whatever the endpoint.
        token = get_token_to_send(self._options.get("token"))
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _commit(self, address: _Address) -> str:
        root = address._replace(path="")
        if root not in self._commits:
            url = f"{self._endpoint}/api/{root.kind}/{root.repository}/revision/{quote(root.revision, '')}?expand=sha"
            self._commits.setdefault(root, self._json(url)[0]["sha"])
        return self._commits[root]

    def _listing(self, folder: _Address) -> dict[str, Any]:
        with self._listing_lock:
            if folder in self._listings:
                return self._listings[folder]
            found: dict[str, Any] = {}
            tree = f"{self._endpoint}/api/{folder.kind}/{folder.repository}/tree/{self._commit(folder)}"
            url: str | None = f"{tree}/{quote(folder.path, '')}".removesuffix("/")
            while url:
                entries, headers = self._json(url)
                found |= {entry["path"].rpartition("/")[2]: entry for entry in entries}
                following = _NEXT_PAGE.search(headers.get("Link", ""))
                url = following[1] if following else None
            self._listings[folder] = found
            return found

    def info(self, path: str) -> FileInfo | None:
        address = _Address.of(path)
        if not address.path:
            return None
        folder, _, name = address.path.rpartition("/")
        if not (entry := self._listing(address._replace(path=folder)).get(name)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        version = f"{self._commit(address)} {entry.get('oid', '')}".strip()
        return FileInfo(path, entry["size"], version) if entry["type"] == "file" else None

    def children(self, folder: str, prefix: str = "") -> dict[str, FileInfo | None]:
        paths = (f"{folder.removesuffix('/')}/{name}" for name in self._listing(_Address.of(folder)))
        return {path: self.info(path) for path in paths}

    def read_into(self, file: FileInfo, offset: int, out: memoryview, is_same: IsSame | None) -> int:
        kind, repository, _, path = _Address.of(file.path)
        prefix = "" if kind == "models" else f"{kind}/"
        commit = file.version.split()[0]
        self.fill(file, offset, out, f"{self._endpoint}/{prefix}{repository}/resolve/{commit}/{quote(path)}")
        return len(out)

    def upload(self, local_path: str, path: str) -> None:
        super().upload(local_path, path)
        self._commits, self._listings = {}, {}

    def remove(self, path: str) -> None:
        super().remove(path)
        self._commits, self._listings = {}, {}
