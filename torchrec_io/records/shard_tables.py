"""One shard's part of some feature tables. Parts are cached and shared like indexes, and made in the same read."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._util.arrays import Array
from .._util.threads import ordered_map
from ..storage.cache import exclusive, mode_like, note_use, outlives_cache_deletion
from .from_starts import ShardReader
from .index.array_file import BadIndexError, CheckedArray, parse_array_file, read_array_file, write_array_file
from .index.shard_index import ShardFacts
from .index.sharing import Task
from .index.versions import place_of, stamp_of
from .payloads import Payloads
from .shard_set import LONGEST_READ, ShardSet

VERSION = 1
UNREADABLE = 2**32 - 1  # in place of a count
_MOST_RECORDS = 1 << 16

Arrays: TypeAlias = dict[str, CheckedArray]
# For some records, their offsets and the tables that are wanted: the next part of each table's arrays.
TableScan: TypeAlias = Callable[[Payloads, Array, Sequence[int]], Sequence[Mapping[str, Array]]]


class TableRecipe(NamedTuple):
    """One table for each of `subjects`, which are JSON data."""

    subjects: Sequence[Any]
    scan: TableScan
    title: str
    has_user_code: bool = False  # which runs on the caller's thread, and is seeded by the record's number


class ShardTables(Task[list[Path]]):
    def __init__(
        self, shards: ShardSet, shard: int, recipe: TableRecipe, threads: int, advance: Callable[[int], None]
    ) -> None:
        self._shards, self._shard, self._recipe, self._threads, self._advance = shards, shard, recipe, threads, advance
        self._file, self._catalog = shards.files[shard], shards.catalog
        self._first = int(shards.starts[shard]) if recipe.has_user_code else 0
        settings = [shards.verify, shards.hides_bookkeeping, self._first]
        self._keys = [hashlib.sha256(json.dumps([own, *settings]).encode()).hexdigest()[:16] for own in recipe.subjects]

    @property
    def name(self) -> list[Any]:
        return [self._keys, stamp_of(self._file), self._file.size]

    def _places(self, table: int) -> list[Path]:
        return self._catalog.places(f"{place_of(self._file)}.{self._keys[table]}.riofeature")

    def _facts(self, table: int, shard: ShardFacts) -> dict[str, Any]:
        data = [shard.records, shard.sample, shard.digest or self._file.version]
        return {"table_version": VERSION, "subject": self._keys[table], "data": data}

    def _is_sound(self, table: int, shard: ShardFacts, facts: dict[str, Any], arrays: Arrays) -> bool:
        """Raises BadIndexError."""
        if facts != self._facts(table, shard) or "counts" not in arrays:
            return False
        whole = {name: array[:] for name, array in arrays.items()}
        pieces = 2 * int(whole["counts"][whole["counts"] != UNREADABLE].sum(dtype=np.int64))
        has_all_pieces = "pieces" not in whole or len(whole["pieces"]) == pieces
        return has_all_pieces and len(whole["counts"]) == self._shards.count_in(shard)

    def _cached(self, table: int, shard: ShardFacts) -> Path | None:
        for path in self._places(table):
            with contextlib.suppress(BadIndexError):
                if self._is_sound(table, shard, *read_array_file(path)):
                    note_use(path)
                    return path
        return None

    def _copied(self, table: int, shard: ShardFacts) -> Path | None:
        path = self._places(table)[-1]
        for _, content in self._catalog.copies_of(self._file, path):
            with contextlib.suppress(BadIndexError):
                if self._is_sound(table, shard, *parse_array_file(content)):
                    self._catalog.write_cached(self._file, path, content)
                    return path
        return None

    def find(self) -> list[Path] | None:
        index = self._catalog.cached(self._file)
        paths = [path for table in range(len(self._keys)) if index and (path := self._cached(table, index.facts))]
        self._advance(self._file.size * (len(paths) == len(self._keys)))
        return paths if len(paths) == len(self._keys) else None

    @outlives_cache_deletion
    def make(self, *, wait: bool) -> list[Path] | None:
        with exclusive(self._places(0)[-1], wait=wait) as is_ours:
            if not is_ours:
                return None
            index, tables = self._catalog.without_a_scan(self._file), range(len(self._keys))
            found = [index and (self._cached(own, index.facts) or self._copied(own, index.facts)) for own in tables]
            if lacking := [table for table in tables if not found[table]]:
                self._build(lacking)
        self._advance(self._file.size)
        return [found[table] or self._places(table)[-1] for table in tables]

    def _records(self) -> Iterator[tuple[Payloads, Array]]:
        """The last part is empty."""
        reader, has_more = ShardReader(self._shards, self._shard), True
        while has_more:
            payloads, offsets = reader.take(_MOST_RECORDS, LONGEST_READ)
            has_more = bool(len(offsets))
            self._advance(0)  # it raises once the caller has gone
            yield payloads.renumbered(self._first), offsets

    def _build(self, tables: Sequence[int]) -> None:
        parts = list(ordered_map(lambda part: self._recipe.scan(*part, tables), self._records(), self._threads))
        shard = self._catalog.index(self._file).facts
        for table, own in zip(tables, zip(*parts, strict=True), strict=True):
            path = self._places(table)[-1]
            arrays = {name: (array.dtype.name, [part[name] for part in own]) for name, array in own[0].items()}
            write_array_file(path, self._facts(table, shard), arrays, mode_like([self._file.path], path.parent))
            if self._catalog.shared and not shard.damage:
                self._catalog.share(self._file, path)

    def pack(self, result: list[Path]) -> list[bytes]:
        return [self._catalog.index_file(self._file).read_bytes(), *map(Path.read_bytes, result)]

    def unpack(self, contents: list[bytes]) -> list[Path] | None:
        self._catalog.receive_index(self._file, contents[0])
        for table, content in enumerate(contents[1:]):
            self._catalog.write_cached(self._file, self._places(table)[-1], content)
        return self.find()
