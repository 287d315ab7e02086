"""The offsets of all of a source's records in one mapped file.

With it, opening 10,000 shards reads one file, and a batch from any of them is located in a few array operations.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._util.arrays import Array, groups_of, offsets_of
from ...formats import chunked
from ...storage.cache import exclusive, mode_like, note_use, outlives_cache_deletion, remove_older_than
from ...storage.files import FileInfo
from .array_file import BadIndexError, CheckedArray, read_array_file, write_array_file
from .catalog import Catalog
from .shard_index import ShardFacts, ShardIndex
from .versions import file_identity

_UNUSED_DAYS, _OPEN_INDEXES = 30, 4096


class Table:
    """Each shard has one entry for each record, and one for its end."""

    def __init__(self, path: Path, files: Sequence[FileInfo]) -> None:
        stored, arrays = read_array_file(path)
        if not isinstance(stored.get("shards"), list) or "offsets" not in arrays:
            raise BadIndexError
        self.shards = [ShardFacts.from_json(facts) for facts in stored["shards"]]
        largest = stored.get("largest")  # tables of the first release do not say
        self.largest_frame = largest if type(largest) is int else None
        self.offsets: CheckedArray = arrays["offsets"]
        self.checksums: CheckedArray | None = arrays.get("checksums")
        self.chunks: CheckedArray | None = arrays.get("chunks")
        if any(facts.in_chunks for facts in self.shards) and len(self.chunks or ()) != 2 * len(self.offsets):
            raise BadIndexError
        sizes_match = [facts.size for facts in self.shards] == [file.size for file in files]
        if not sizes_match or len(self.offsets) != sum(facts.records + 1 for facts in self.shards):
            raise BadIndexError


class _Joined:
    """The shards' own arrays, as if they lay end to end."""

    def __init__(self, edges: Array, dtype: type, load: Callable[[int], Array]) -> None:
        self._edges, self._dtype, self._load = edges, dtype, functools.lru_cache(_OPEN_INDEXES)(load)

    def __getitem__(self, entries: Array) -> Array:
        values: Array = np.empty(len(entries), self._dtype)
        for shard, rows in groups_of(self._edges.searchsorted(entries, "right") - 1):
            values[rows] = self._load(shard)[entries[rows] - self._edges[shard]]
        return values


class TableByShard:
    """Serves as a table where only some shards are wanted, from their own indexes."""

    largest_frame = None

    def __init__(self, shards: list[ShardFacts], files: Sequence[FileInfo], catalog: Catalog) -> None:
        def index(shard: int) -> ShardIndex:
            return catalog.index_as_opened(files[shard], shards[shard])

        self.shards, edges = shards, offsets_of([facts.records + 1 for facts in shards])
        self.offsets = _Joined(edges, np.int64, lambda shard: index(shard).offsets())
        self.chunks = _Joined(2 * edges, np.int64, lambda shard: index(shard).chunks().ravel())
        checksums = _Joined(edges, np.uint32, lambda shard: index(shard).checksums())
        self.checksums = checksums if any(facts.format == chunked.NAME for facts in shards) else None


def table_name(files: Sequence[FileInfo], catalog: Catalog) -> str:
    # A change time cannot be set back, so a table never outlives a change. The shards' own indexes may still hold.
    changed = [file.changed_ns for file in files]
    key = [catalog.format, changed, [(file_identity(file), file.size, file.version) for file in files]]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32] + ".riotable"


def _cached(paths: list[Path], files: Sequence[FileInfo]) -> Table | None:
    for path in paths:
        with contextlib.suppress(BadIndexError):
            table = Table(path, files)
            note_use(path)
            return table
    return None


@outlives_cache_deletion
def open_table(name: str, files: Sequence[FileInfo], catalog: Catalog, *, rebuild: bool = False) -> Table:
    paths = catalog.places(name)
    if not rebuild and (table := _cached(paths, files)):
        return table
    shards = catalog.index_all(files)
    with exclusive(paths[-1]):
        if not rebuild and (table := _cached(paths, files)):
            return table
        stored: dict[str, Any] = {"shards": [facts.to_json() for facts in shards], "largest": 0}

        def offsets_of_shard(file: FileInfo, facts: ShardFacts) -> Array:
            offsets = catalog.index_as_opened(file, facts).offsets()
            stored["largest"] = int(np.diff(offsets).max(initial=stored["largest"]))
            return offsets

        arrays: dict[str, tuple[str, Iterable[Array]]] = {"offsets": ("int64", map(offsets_of_shard, files, shards))}
        if any(facts.format == chunked.NAME for facts in shards):
            indexes = map(catalog.index_as_opened, files, shards)
            arrays["checksums"] = ("uint32", (np.append(index.checksums(), 0) for index in indexes))
        if any(facts.in_chunks for facts in shards):
            arrays["chunks"] = ("int64", (index.chunks() for index in map(catalog.index_as_opened, files, shards)))
        write_array_file(paths[-1], stored, arrays, mode_like((file.path for file in files), paths[-1].parent))
        remove_older_than(paths[-1].parent, "*.riotable", days=_UNUSED_DAYS)
        return Table(paths[-1], files)
