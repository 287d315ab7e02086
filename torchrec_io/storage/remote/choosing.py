"""Which client serves a URL."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ...errors import RecordError
from ..files import display_name
from .azure import AzureClient
from .clients import FsspecClient, S3Client
from .gcs import GcsClient
from .hub import HubClient
from .web import HttpClient

_KINDS: dict[str, type[FsspecClient]] = {
    **dict.fromkeys(("s3", "s3a"), S3Client),
    **dict.fromkeys(("gs", "gcs"), GcsClient),
    **dict.fromkeys(("az", "abfs", "abfss"), AzureClient),
    **dict.fromkeys(("http", "https"), HttpClient),
    "hf": HubClient,
}
_FSSPECS_CACHES = ("simplecache", "filecache", "blockcache", "cached")

# By process: a connection or an event loop does not survive a fork. A child keeps its parent's, unused and unclosed.
_clients: dict[tuple[int, str, str], FsspecClient] = {}


def client_for(path: str, options: Mapping[str, Any]) -> FsspecClient:
    outer, _, chain = path.partition("::")
    scheme = outer.partition(":")[0]
    if scheme in _FSSPECS_CACHES:
        raise RecordError(
            f"{display_name(path)} goes through fsspec's {scheme}, which is not supported. "
            "Leave that out, and set TORCHREC_IO_DATA_CACHE_BYTES for a disk cache that all workers share."
        )
    if "?versionId=" in path and _KINDS.get(scheme) is S3Client:
        raise RecordError(
            f"{display_name(path)} has a versionId, which is not supported. Copy that version to a key of its own."
        )
    key = (os.getpid(), "/".join(outer.split("/")[:3]) + chain, repr(options))
    if key not in _clients:
        kind = FsspecClient if "://" in chain else _KINDS.get(scheme, FsspecClient)
        _clients.setdefault(key, kind(path, options))
    return _clients[key]
