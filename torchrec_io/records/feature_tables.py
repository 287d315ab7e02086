"""Cached facts about one feature of every record of a source. docs/stored-data.md has the format."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from .._util.arrays import Array
from .._util.progress import Progress
from .._util.threads import ordered_map, usable_cores
from ..storage.cache import exclusive, mode_like, naming_a_full_cache, outlives_cache_deletion, remove_older_than
from .index.array_file import BadIndexError, CheckedArray, read_array_file, write_array_file
from .reads import in_parts
from .shard_set import ShardSet

UNREADABLE = 2**32 - 1  # in place of a count
_VERSION, _UNUSED_DAYS, _MOST_THREADS, _SPOOL_BYTES = 1, 30, 16, 1 << 20

# For some records and the tables that are wanted: the next part of each table's arrays.
Scan: TypeAlias = Callable[[Array, Sequence[int]], Sequence[Mapping[str, Array]]]


class FeatureTables:
    """One table for each of `subjects`, which are JSON data. Those that are missing are built in one scan.

    It pickles without the arrays, and maps them again where it arrives.
    """

    def __init__(
        self, shards: ShardSet, subjects: Sequence[Any], scan: Scan, title: str, *, has_user_code: bool = False
    ) -> None:
        self._most_threads = 1 if has_user_code else _MOST_THREADS
        self._shards, self._subjects, self._scan, self._title = shards, subjects, scan, title
        self._tables: list[dict[str, CheckedArray]] | None = self._open(rebuild=None)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tables": None}

    def read(self, table: int, name: str, where: Array | slice) -> Array:
        tables = self._tables = self._tables or self._open(rebuild=None)
        try:
            return tables[table][name][where]
        except BadIndexError:
            tables = self._tables = self._open(rebuild=table)
            return tables[table][name][where]

    def _facts(self, table: int) -> dict[str, Any]:
        subject = json.loads(json.dumps(self._subjects[table]))
        return {"table_version": _VERSION, "subject": subject, "data": self._shards.fingerprint()}

    def _paths(self, table: int) -> list[Path]:
        # Earlier releases made other tables of these files: they took them for damaged, or counted offsets otherwise.
        marks = ["newer"] * any(facts.is_snappy_stream for facts in self._shards.facts)
        marks += ["by record"] * self._shards.located.any_in_chunks
        key = json.dumps([self._shards.table_name, self._shards.verify, self._facts(table), *marks])
        return self._shards.catalog.places(hashlib.sha256(key.encode()).hexdigest()[:32] + ".riofeature")

    def _cached(self, table: int) -> dict[str, CheckedArray] | None:
        for path in self._paths(table):
            with contextlib.suppress(BadIndexError):
                facts, arrays = read_array_file(path)
                if facts == self._facts(table) and len(arrays.get("counts", ())) == self._shards.num_records:
                    with contextlib.suppress(OSError):
                        os.utime(path)
                    return arrays
        return None

    @outlives_cache_deletion
    def _open(self, rebuild: int | None) -> list[dict[str, CheckedArray]]:
        def look() -> dict[int, dict[str, CheckedArray] | None]:
            return {table: None if table == rebuild else self._cached(table) for table in range(len(self._subjects))}

        found = look()
        if None in found.values():
            with naming_a_full_cache(self._paths(0)[-1]), exclusive(self._paths(0)[-1]):
                found = look()  # another process may have built them meanwhile
                self._build([table for table, arrays in found.items() if arrays is None])
        return [arrays or read_array_file(self._paths(table)[-1])[1] for table, arrays in found.items()]

    def _build(self, tables: Sequence[int]) -> None:
        if not tables:
            return
        shards, folder = self._shards, self._paths(0)[-1].parent
        threads = self._most_threads if shards.remote else min(usable_cores(), self._most_threads)
        spools: list[dict[str, tuple[str, IO[bytes]]]] = [{} for _ in tables]
        parts = in_parts(shards, range(shards.num_records)) if shards.num_records else [np.zeros(0, np.int64)]
        with contextlib.ExitStack() as files, Progress(self._title, shards.num_records, "records") as progress:
            for scanned in ordered_map(lambda numbers: self._scan(numbers, tables), parts, threads):
                for own_spools, arrays in zip(spools, scanned, strict=True):
                    for name, array in arrays.items():
                        if name not in own_spools:
                            own_spools[name] = array.dtype.name, files.enter_context(tempfile.TemporaryFile(dir=folder))
                        own_spools[name][1].write(array.tobytes())
                progress.advance(len(scanned[0]["counts"]))
            for table, own_spools in zip(tables, spools, strict=True):
                contents = {name: (dtype, _read_back(file, dtype)) for name, (dtype, file) in own_spools.items()}
                if "pieces" in own_spools:
                    contents["firsts"] = "int64", _firsts(_read_back(own_spools["counts"][1], "uint32"))
                mode = mode_like((file.path for file in shards.files), folder)
                write_array_file(self._paths(table)[-1], self._facts(table), contents, mode)
        remove_older_than(folder, "*.riofeature", days=_UNUSED_DAYS)


def _read_back(file: IO[bytes], dtype: str) -> Iterator[Array]:
    file.seek(0)
    while part := file.read(_SPOOL_BYTES):
        yield np.frombuffer(part, dtype)


def _firsts(counts: Iterator[Array]) -> Iterator[Array]:
    """Where each record's pieces start."""
    total = 0
    for part in counts:
        readable = np.where(part == UNREADABLE, 0, part).astype(np.int64)
        yield total + np.cumsum(readable) - readable
        total += int(readable.sum())
