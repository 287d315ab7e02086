"""`classes.json`: what the labels of the shards beside it mean. It is a JSON list of names, by label."""

from __future__ import annotations

import contextlib
import json
import os

from ..errors import RecordError
from ..storage.files import Store, display_name, read_optional
from .shard_set import ShardSet

CLASSES_FILE = "classes.json"


def read_classes(store: Store, path: str) -> list[str]:
    """None of them if the file is absent, or is another program's."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(names := json.loads(read_optional(store, path) or ""), list):
            return [str(name) for name in names if isinstance(name, str | int)]
    return []


def merged_classes(ours: list[str], theirs: list[str]) -> list[str] | None:
    """None if they give one label two meanings."""
    shorter, longer = sorted((ours, theirs), key=len)
    return longer if longer[: len(shorter)] == shorter else None


def classes_of(shards: ShardSet) -> list[str]:
    classes: list[str] = []
    for folder, file in {os.path.dirname(file.path): file for file in shards.files}.items():
        path = os.path.join(folder, CLASSES_FILE)
        merged = merged_classes(classes, read_classes(shards.catalog.store(file), path))
        if merged is None:
            raise RecordError(
                f"{display_name(path)} numbers the classes in another way than those of the shards before it. "
                "Convert them with the same classes=, or take each folder by itself."
            )
        classes = merged
    return classes
