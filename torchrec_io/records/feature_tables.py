"""Cached facts about one feature of a selection's records. docs/development.md has the format.

They are kept by shard, and joined into one mapped file for the shards that are wanted.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.progress import Progress
from .._util.threads import usable_cores
from ..storage.cache import mode_like, note_use, outlives_cache_deletion, remove_older_than
from .index.array_file import BadIndexError, parse_array_file, read_array_file, write_array_file
from .index.sharing import do_together
from .selection import Selection
from .shard_set import ShardSet
from .shard_tables import UNREADABLE, VERSION, Arrays, ShardTables, TableRecipe

_UNUSED_DAYS, _MOST_THREADS = 30, 16


class FeatureTables:
    """Those that are missing are built in one scan. It pickles without the arrays, and maps them again."""

    def __init__(self, shards: ShardSet, selection: Selection, recipe: TableRecipe) -> None:
        self._shards, self._recipe, self._own = shards, recipe, shards.holding(selection)
        self._tables: list[Arrays] | None = self._open(rebuilds=False)
        # From a record's number to its entry.
        own_starts = offsets_of(np.diff(shards.starts)[list(self._own)])[:-1]
        self._shifts = None if self._is_whole else (shards.starts[list(self._own)], own_starts)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tables": None}

    @property
    def _is_whole(self) -> bool:
        return len(self._own) == len(self._shards.files)

    def of_records(self, table: int, name: str, numbers: Array | slice) -> Array:
        if self._shifts is None:
            return self.read(table, name, numbers)
        numbers = np.arange(numbers.start, numbers.stop) if isinstance(numbers, slice) else numbers
        starts, own_starts = self._shifts
        return self.read(table, name, numbers + (own_starts - starts)[starts.searchsorted(numbers, "right") - 1])

    def read(self, table: int, name: str, where: Array | slice) -> Array:
        tables = self._tables = self._tables or self._open(rebuilds=False)
        try:
            return tables[table][name][where]
        except BadIndexError:
            tables = self._tables = self._open(rebuilds=True)
            return tables[table][name][where]

    def _facts(self, table: int) -> dict[str, Any]:
        subject = json.loads(json.dumps(self._recipe.subjects[table]))
        data = self._shards.fingerprint() if self._is_whole else list(self._own)
        return {"table_version": VERSION, "subject": subject, "data": data}

    def _paths(self, table: int) -> list[Path]:
        # Earlier releases made other tables of these files: they took them for damaged, or counted offsets otherwise.
        located = self._shards.index(self._own)
        marks = ["newer"] if any(facts.is_snappy_stream for facts in located.facts) else []
        marks += ["by record"] if located.any_in_chunks else []
        key = json.dumps([self._shards.table_name, self._shards.verify, self._facts(table), *marks])
        return self._shards.catalog.places(hashlib.sha256(key.encode()).hexdigest()[:32] + ".riofeature")

    def _cached(self, table: int) -> Arrays | None:
        count = sum(self._shards.counts[shard] for shard in self._own)
        for path in self._paths(table):
            with contextlib.suppress(BadIndexError):
                facts, arrays = read_array_file(path)
                if facts == self._facts(table) and len(arrays.get("counts", ())) == count:
                    note_use(path)
                    return arrays
        return None

    @outlives_cache_deletion
    def _open(self, *, rebuilds: bool) -> list[Arrays]:
        shards, tables = self._shards, range(len(self._recipe.subjects))
        # Looking for a joined table would take the indexes, which the scan makes in passing.
        if not rebuilds and all(shards.catalog.has_met(shards.files[shard]) for shard in self._own):
            found = [arrays for table in tables if (arrays := self._cached(table))]
            if len(found) == len(tables):
                return found
        by_table = zip(*self._parts(), strict=True)
        joined = [self._join(table, parts) for table, parts in zip(tables, by_table, strict=True)]
        remove_older_than(self._paths(0)[-1].parent, "*.riofeature", days=_UNUSED_DAYS)
        return joined

    def _parts(self) -> list[list[Path]]:
        shards, recipe = self._shards, self._recipe
        cores = 1 if recipe.has_user_code else min(usable_cores(), _MOST_THREADS)
        threads = _MOST_THREADS if shards.remote and not recipe.has_user_code else cores
        each = max(cores // len(self._own), 1)
        with Progress(recipe.title, sum(shards.files[shard].size for shard in self._own)) as progress:
            tasks = [ShardTables(shards, shard, recipe, each, progress.advance) for shard in self._own]
            return do_together(tasks, threads)

    def _join(self, table: int, parts: Sequence[Path]) -> Arrays:
        def each(name: str) -> Iterator[Array]:
            return (parse_array_file(part.read_bytes())[1][name][:] for part in parts)

        path, arrays = self._paths(table)[-1], {"counts": ("uint32", each("counts"))}
        if "pieces" in parse_array_file(parts[0].read_bytes())[1]:
            arrays |= {"pieces": ("int64", each("pieces")), "firsts": ("int64", _firsts(each("counts")))}
        mode = mode_like((self._shards.files[shard].path for shard in self._own), path.parent)
        write_array_file(path, self._facts(table), arrays, mode)
        return read_array_file(path)[1]


def _firsts(counts: Iterator[Array]) -> Iterator[Array]:
    """Where each record's pieces start."""
    total = 0
    for part in counts:
        readable = np.where(part == UNREADABLE, 0, part).astype(np.int64)
        yield total + np.cumsum(readable) - readable
        total += int(readable.sum())
