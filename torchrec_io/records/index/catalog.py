"""Finds each shard's index, and builds those that are missing, once among all the processes that ask."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..._util.checks import check_choice
from ..._util.progress import Progress
from ..._util.threads import usable_cores
from ...errors import CorruptRecordError, RecordError
from ...formats import array_record
from ...formats.container import Layout, Scan, ScanStoppedError
from ...formats.registry import CONTAINERS, format_names, identify
from ...storage.cache import (
    cache_folder,
    exclusive,
    mode_like,
    naming_a_full_cache,
    outlives_cache_deletion,
    remove_older_than,
    writable_folder,
    write_like,
)
from ...storage.files import (
    ByteSource,
    FileChangedError,
    FileInfo,
    Refetching,
    Store,
    content_sample,
    is_url,
    public_url,
    read_optional,
)
from ...storage.stores import store_for
from ..damage import damage_error
from .array_file import BadIndexError, parse_array_file, read_array_file
from .shard_index import ShardFacts, ShardIndex, write_index
from .sharing import Task, do_together
from .text_index import compare_with_text_index, layout_with_text_index
from .versions import came_with_a_copy, is_of_this_version, place_of, refuse_if_shrunk, stamp_of, stamps_for

_MOST_THREADS = 16


def beside(path: str, suffix: str = "rioidx") -> str:
    """Where a copy of a cached file lies by its shard. Hidden, so that no other pipeline's pattern matches it."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{suffix}")


@dataclass(frozen=True)
class Catalog:
    folder: Path
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    format: str = "auto"
    compression: str | None = "auto"
    shared: str | None = None  # a URL where indexes are kept for all machines
    refuses_damage: bool = False  # then a scan need not go on past it

    @classmethod
    def at(
        cls, index_dir: str | os.PathLike[str] | None, storage_options: Mapping[str, Any] | None, *stated: Any
    ) -> Catalog:
        """`stated` is the format and compression."""
        if isinstance(index_dir, str) and is_url(index_dir):
            return replace(cls(cache_folder(), storage_options, *stated), shared=index_dir.removesuffix("/"))
        return cls(cache_folder(index_dir), storage_options, *stated)

    def __post_init__(self) -> None:
        check_choice("format", self.format, ["auto", *format_names()])
        check_choice("compression", self.compression, ["auto", None, "gzip", "zlib", "snappy", "zstd", "brotli"])

    def store(self, file: FileInfo) -> Store:
        return store_for(file.path, self.storage_options)

    def places(self, name: str) -> list[Path]:
        """Where a cache file may be. A new one goes to the last."""
        paths = list(dict.fromkeys([self.folder / name, writable_folder(self.folder) / name]))
        is_another_users = paths[-1].exists() and not os.access(paths[-1], os.R_OK)
        return [*paths, paths[-1].with_name(f"{os.getuid()}-{name}")] if is_another_users else paths

    def index_paths(self, file: FileInfo) -> list[Path]:
        return self.places(f"{place_of(file)}.rioidx")

    def index(self, file: FileInfo, *, rebuild: bool = False) -> ShardIndex:
        index = self._find_or_build(file, lambda _: None, wait=True, rebuild=rebuild)
        assert index
        return index

    def index_as_opened(self, file: FileInfo, facts: ShardFacts, *, rebuild: bool = False) -> ShardIndex:
        """Of a shard that had these facts, and may have been touched since."""
        index = self.index(file, rebuild=rebuild)
        is_edited = len({index.facts.digest, facts.digest} - {""}) > 1
        if is_edited or (index.facts.sample, index.facts.records) != (facts.sample, facts.records):
            raise FileChangedError.of(file.name)
        return index

    def holds_the_same(self, now: FileInfo, facts: ShardFacts) -> bool:
        """Whether another version of a shard has the records that it had. It takes a scan, once for all processes."""
        if not facts.digest or now.size != facts.size:
            return False
        try:
            return self._index_of_exactly(now).facts.digest == facts.digest
        except RecordError:
            return False

    @outlives_cache_deletion
    def _index_of_exactly(self, file: FileInfo) -> ShardIndex:
        with exclusive(self.index_paths(file)[-1]):
            if index := self.cached(file):
                return index
            source = self.store(file).open(file)
            layout, format = self._scan(file, source, lambda _: None, adopts=False)
            return self.save(file, format, layout, content_sample(source), shares=False)

    def index_all(
        self, files: Sequence[FileInfo], *, facts_alone: bool = False, shares: bool = True
    ) -> list[ShardFacts]:
        """With `shares`, together with the ranks that want the same: they pass on indexes, or their `facts_alone`."""
        threads = _MOST_THREADS if any(is_url(f.path) for f in files) else min(usable_cores(), _MOST_THREADS)
        with Progress("Indexing shards (once)", sum(file.size for file in files)) as progress:
            tasks = [(_Counting if facts_alone else _Indexing)(self, file, progress.advance) for file in files]
            found = do_together(tasks, threads, alone=not shares)
        if shares:
            remove_older_than(writable_folder(self.folder), ".*.partial", days=1)
        return found

    def has_met(self, file: FileInfo) -> bool:
        """Whether there is an index of it here, of whatever version."""
        return any(map(Path.exists, self.index_paths(file)))

    def without_a_scan(self, file: FileInfo) -> ShardIndex | None:
        return self.cached(file) or self._adopt_a_copy(file, dict(self._own_indexes(file)), rebuild=False)

    def refuse_if_cut(self, file: FileInfo, layout: Layout) -> None:
        """For a TFRecord shard that was indexed by other means than a scan."""
        for path, copy in self._copies(file):
            refuse_if_shrunk(file, layout, copy, path)
        if not layout.compression:
            compare_with_text_index(self.store(file), file, CONTAINERS["tfrecord"], self.folder, layout)

    def index_file(self, file: FileInfo) -> Path:
        return next(filter(Path.exists, reversed(self.index_paths(file))))

    def receive_index(self, file: FileInfo, content: bytes) -> ShardIndex | None:
        if not self.has_met(file):  # an earlier index may show that the shard was cut
            self.write_cached(file, self.index_paths(file)[-1], content)
        return self.cached(file)

    def write_cached(self, file: FileInfo, path: Path, content: bytes) -> None:
        with naming_a_full_cache(path):
            write_like(file, path, content)

    def save(self, file: FileInfo, format: str, layout: Layout, sample: str, *, shares: bool = True) -> ShardIndex:
        path, earlier = self.index_paths(file)[-1], next((index.facts for _, index in self._own_indexes(file)), None)
        stamps = stamps_for(file, layout.digest, earlier)
        write_index(path, layout, format, file, sample, stamps, mode_like([file.path], path.parent))
        if self.shared and shares and not layout.damage:
            self.share(file, path)
        return ShardIndex(*read_array_file(path))

    @outlives_cache_deletion
    def _find_or_build(
        self, file: FileInfo, advance: Callable[[int], None], *, wait: bool, rebuild: bool
    ) -> ShardIndex | None:
        if not rebuild and (index := self.cached(file)):
            advance(file.size)
            return index
        with exclusive(self.index_paths(file)[-1], wait=wait) as ours:
            if not ours:
                return None
            if not rebuild and (index := self.cached(file)):
                advance(file.size)
                return index
            return self._build(file, advance, rebuild=rebuild)

    def _adopt_a_copy(self, file: FileInfo, earlier: dict[str, ShardIndex], *, rebuild: bool) -> ShardIndex | None:
        """Adds each copy that it meets to `earlier`."""
        has_changed = any(not is_of_this_version(index.facts, file) for index in earlier.values())
        for path, copy in self._copies(file):
            facts, earlier[path] = copy.facts, copy
            fits = is_of_this_version(facts, file) if has_changed else came_with_a_copy(facts, file)
            is_usable = fits and facts.is_told_by_sample and not (rebuild or facts.damage)
            if is_usable and facts.sample == self._sample(file):
                with contextlib.suppress(BadIndexError):
                    return self.save(file, facts.format, copy.layout(), facts.sample, shares=False)
        return None

    def _build(self, file: FileInfo, advance: Callable[[int], None], *, rebuild: bool) -> ShardIndex:
        earlier = dict(self._own_indexes(file))
        if adopted := self._adopt_a_copy(file, earlier, rebuild=rebuild):
            advance(file.size)
            return adopted
        store, sample = self.store(file), self._sample(file)
        # An edit that this lets through gives the index a digest of no version, which the first read finds out.
        source = store.open(file, functools.cache(lambda now: self._sample(now) == sample))
        adopts = not any(index.facts.digest for index in earlier.values())
        layout, format = self._scan_with_care(file, source, advance, adopts)
        for path, index in earlier.items():
            refuse_if_shrunk(file, layout, index, path)
            if is_of_this_version(index.facts, file) and index.facts.digest not in ("", layout.digest):
                for pattern in ("*.riotable", "*.riofeature"):  # some rest on a copied index that proves wrong
                    remove_older_than(writable_folder(self.folder), pattern, days=-1)
        return self.save(file, format, layout, sample)

    def _sample(self, file: FileInfo) -> str:
        """Of the file as it is now, if it has kept its size."""
        store = self.store(file)
        return content_sample(store.open(file if is_url(file.path) else store.info(file.path) or file))

    def _scan_with_care(
        self, file: FileInfo, source: ByteSource, advance: Callable[[int], None], adopts: bool
    ) -> tuple[Layout, str]:
        """Scans again where it finds damage: one bad read must not be remembered as that."""
        first_damage = None
        try:
            layout, format = self._scan(file, source, advance, adopts)
            if not (first_damage := layout.damage):
                return layout, format
        except CorruptRecordError:
            pass
        except RecordError:
            if not source.remote:  # else a bad transfer may have made it look like another kind of file
                raise
        layout, format = self._scan(file, Refetching(source), lambda _: None, adopts)
        if layout.damage != first_damage:
            warnings.warn(
                f"Two reads of {file.name} gave different bytes. Check this machine's disk, memory and network.",
                RuntimeWarning,
                stacklevel=2,
            )
        return layout, format

    def _scan(
        self, file: FileInfo, source: ByteSource, advance: Callable[[int], None], adopts: bool
    ) -> tuple[Layout, str]:
        """With `adopts`, another tool's index may save the scan."""
        run = Scan(advance, stops_at_damage=self.refuses_damage)
        format, compression = identify(source, self.format, self.compression)
        try:
            if format == array_record.NAME:
                return array_record.scan(source, run), format
            if compression:
                return CONTAINERS[format].scan(source, compression, run), format
            container = CONTAINERS[format]
            return layout_with_text_index(self.store(file), file, source, container, self.folder, run, adopts), format
        except ScanStoppedError as stopped:
            raise damage_error(file, stopped.damage, decompressed=bool(compression)) from None

    def _own_indexes(self, file: FileInfo) -> Iterator[tuple[str, ShardIndex]]:
        for path in reversed(self.index_paths(file)):
            with contextlib.suppress(BadIndexError):
                yield str(path), ShardIndex(*read_array_file(path)).check()

    def cached(self, file: FileInfo) -> ShardIndex | None:
        for path, index in self._own_indexes(file):
            facts = index.facts
            if not is_of_this_version(facts, file):
                continue
            if facts.damage and self.format not in ("auto", facts.format):
                continue  # an earlier caller's format= may be what made it look damaged
            if facts.packed and not facts.stamps:  # it holds stretches of records, and its release left it open to all
                with contextlib.suppress(OSError):
                    os.chmod(path, os.stat(path).st_mode & mode_like([file.path], Path(path).parent))
            # A file's times are coarse, so they alone do not prove that it is the same.
            if (is_url(file.path) and file.version) or facts.sample == self._sample(file):
                return index
        return None

    def _copies(self, file: FileInfo) -> Iterator[tuple[str, ShardIndex]]:
        for path, content in self.copies_of(file, self.index_paths(file)[-1]):
            with contextlib.suppress(BadIndexError):
                yield path, ShardIndex(*parse_array_file(content)).check()

    def copies_of(self, file: FileInfo, cached: Path) -> Iterator[tuple[str, bytes]]:
        """Those that other machines may have made of one of the shard's cached files."""
        paths = [f"{self.shared}/{cached.name}"] if self.shared else []
        paths += [beside(file.path, cached.name.partition(".")[2])] if public_url(file.path) == file.path else []
        for path in paths:
            with contextlib.suppress(PermissionError):
                if content := read_optional(store_for(path, self.storage_options), path):
                    yield path, bytes(content)

    def share(self, file: FileInfo, cached: Path) -> None:
        try:
            self.publish(file, cached, f"{self.shared}/{cached.name}")
        except (PermissionError, RecordError) as error:
            warnings.warn(
                f"A new index is kept on this machine alone, since index_dir cannot be written: {error}", stacklevel=2
            )

    def publish_beside(self, file: FileInfo) -> None:
        """The shard's index, and the tables that were made of it."""
        index = self.index_file(file)
        for cached in (index, *index.parent.glob(f"{place_of(file)}.*.riofeature")):
            self.publish(file, cached, beside(file.path, cached.name.partition(".")[2]))

    def publish(self, file: FileInfo, cached: Path, path: str) -> None:
        if is_url(path):
            return store_for(path, self.storage_options).create(path, cached.read_bytes())
        write_like(file, Path(path), cached.read_bytes())


class _Indexing(Task[ShardFacts]):
    def __init__(self, catalog: Catalog, file: FileInfo, advance: Callable[[int], None]) -> None:
        self._catalog, self._file, self._advance = catalog, file, advance

    @property
    def name(self) -> list[Any]:
        return [type(self).__name__, self._catalog.format, stamp_of(self._file), self._file.size]

    def _facts_of(self, index: ShardIndex | None) -> ShardFacts | None:
        self._advance(self._file.size if index else 0)
        return index.facts if index else None

    def find(self) -> ShardFacts | None:
        return self._facts_of(self._catalog.cached(self._file))

    def make(self, *, wait: bool) -> ShardFacts | None:
        index = self._catalog._find_or_build(self._file, self._advance, wait=wait, rebuild=False)
        return index.facts if index else None

    def pack(self, result: ShardFacts) -> list[bytes]:
        return [self._catalog.index_file(self._file).read_bytes()]

    def unpack(self, contents: list[bytes]) -> ShardFacts | None:
        return self._facts_of(self._catalog.receive_index(self._file, contents[0]))


class _Counting(_Indexing):
    def pack(self, result: ShardFacts) -> list[bytes]:
        return [json.dumps(result.to_json()).encode()]

    def unpack(self, contents: list[bytes]) -> ShardFacts | None:
        self._advance(self._file.size)
        return ShardFacts.from_json(json.loads(contents[0]))
