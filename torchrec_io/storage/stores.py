"""Which store serves a path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .files import Store, is_url
from .local import LocalStore


def store_for(path: str, options: Mapping[str, Any] | None = None) -> Store:
    if not is_url(path):
        return LocalStore()
    from .remote.store import RemoteStore  # its HTTP modules are slow to import

    return RemoteStore(options or {})
