"""Which client serves a URL."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .clients import FsspecClient, S3Client
from .web import HttpClient

# By process: a connection or an event loop does not survive a fork. A child keeps its parent's, unused and unclosed.
_clients: dict[tuple[int, str, str], FsspecClient] = {}


def client_for(path: str, options: Mapping[str, Any]) -> FsspecClient:
    outer, _, chain = path.partition("::")
    scheme = outer.partition(":")[0]
    key = (os.getpid(), "/".join(outer.split("/")[:3]) + chain, repr(options))
    if key not in _clients:
        kinds = {"s3": S3Client, "s3a": S3Client, "http": HttpClient, "https": HttpClient}
        kind = FsspecClient if "://" in chain else kinds.get(scheme, FsspecClient)
        _clients.setdefault(key, kind(path, options))
    return _clients[key]
