"""Many files as one numbered list of records."""

from __future__ import annotations

import bisect
import copy
import functools
import hashlib
import json
import logging
import os
import threading
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of
from .._util.spans import Spans
from ..compression.pieces import PackedStream
from ..errors import CorruptRecordError, RecordError
from ..formats import tfrecord
from ..formats.array_record import ROW_SHIFT
from ..formats.container import Layout
from ..formats.riegeli import Unpacked
from ..storage.files import ByteSource, FileChangedError, FileInfo, content_sample, is_url
from ..storage.local import LocalFile
from ..storage.pool import FilePool
from .damage import damage_error, describe_damage, describe_place
from .index.array_file import BadIndexError
from .index.catalog import Catalog
from .index.shard_index import ShardFacts
from .index.table import TableByShard, open_table, table_name
from .located import Located
from .patterns import Paths, find_shards
from .selection import Everything, Selection

Found = TypeVar("Found")
log = logging.getLogger("torchrec_io")

WIDEST_GAP = 512 << 10  # reading through this much is cheaper than another request or seek point
LONGEST_READ = 6 << 20
_OPEN_STREAMS, _KEPT_CHUNKS = 16, 2
_CHEAP_CHUNK_BYTES = 16 << 10  # decoding this much for one record takes about as long as a read from an SSD


class Places(NamedTuple):
    """Where records' frames are."""

    shards: Array
    offsets: Array
    sizes: Array
    checksums: Array  # empty unless a shard needs them


class ChunkPlaces(NamedTuple):
    """The ArrayRecord chunk of each of some records."""

    numbers: Array
    shards: Array
    offsets: Array  # in the file
    sizes: Array
    rows: Array  # of the record in its chunk
    counts: Array
    decoded: Array

    def take(self, rows: Array | slice) -> ChunkPlaces:
        return ChunkPlaces(*(column[rows] for column in self))


def _has_large_groups(facts: ShardFacts) -> bool:
    chunks = facts.chunks or 0
    return facts.in_chunks and facts.records > chunks and facts.stream_bytes > chunks * _CHEAP_CHUNK_BYTES


class _ProcessState:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock, self.index_lock = threading.RLock(), threading.RLock()
        self.pool: FilePool | None = None
        self.verdicts: dict[FileInfo, bool] = {}  # on the new versions of shards
        self.streams: OrderedDict[int, ByteSource] = OrderedDict()
        self.chunks: deque[tuple[tuple[int, int], Unpacked]] = deque(maxlen=_KEPT_CHUNKS)
        self.readers: dict[int, Any] = {}


class ShardSet:
    """Safe to share between threads. It pickles without its index, and opens what it needs where it arrives.

    With `stated_counts`, or if it `defers` and is remote, it puts off each scan until something needs it. With
    `counts_alone`, the ranks that count it together share no indexes.
    """

    def __init__(
        self,
        files: Sequence[FileInfo],
        catalog: Catalog,
        *,
        verify: bool = True,
        allow_damage: bool = False,
        hide_bookkeeping: bool = False,
        stated_counts: Sequence[int] | None = None,
        fresh_table: bool = False,
        defers: bool = False,
        counts_alone: bool = False,
    ) -> None:
        self.files, self.catalog, self.verify = list(files), replace(catalog, refuses_damage=not allow_damage), verify
        self.remote = any(is_url(file.path) for file in files)
        self._allow_damage, self.hides_bookkeeping, self._counts_alone = allow_damage, hide_bookkeeping, counts_alone
        self._logs_damage = allow_damage and defers
        self.table_name = table_name(files, catalog)
        self.has_stated_counts = stated_counts is not None
        self._counts = None if stated_counts is None else list(stated_counts)
        self._facts: list[ShardFacts] | None = None
        self.counts_so_far: list[int] = []  # of its first shards, while it is read uncounted
        self.opened: Located | None = None
        self._state = _ProcessState()
        if stated_counts is None and not (defers and self.remote and not self._has_table()):
            self.opened = self._open_all(rebuild=fresh_table)

    @classmethod
    def open(
        cls,
        source: Paths,
        *,
        format: str = "auto",
        compression: str | None = "auto",
        index_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> ShardSet:
        _native.warn_if_missing()
        if isinstance(compression, str):  # TensorFlow spells these "GZIP" and ""
            compression = None if compression.lower() in ("", "none") else compression.lower()
        catalog = Catalog.at(index_dir, storage_options, format, compression)
        return cls(find_shards(source, storage_options), catalog, **options)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"opened": None, "_state": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _state=_ProcessState())

    @property
    def _process(self) -> _ProcessState:
        if self._state.pid != os.getpid():  # another thread may have held the lock during the fork
            self._state = _ProcessState()
        return self._state

    @property
    def is_counted(self) -> bool:
        return self._counts is not None

    @property
    def counts(self) -> list[int]:
        return list(map(self.count_in, self.facts)) if self._counts is None else self._counts

    @functools.cached_property
    def num_records(self) -> int:
        return sum(self.counts)

    @functools.cached_property
    def starts(self) -> Array:
        """The number of each shard's first record, and the end."""
        return offsets_of(self.counts)

    @functools.cached_property
    def stream_bytes(self) -> int:
        if self.has_stated_counts:
            return sum(file.size for file in self.files)
        return sum(facts.stream_bytes for facts in self.facts)

    @functools.cached_property
    def has_slow_seeks(self) -> bool:
        if self.remote or self.has_stated_counts:
            return self.remote
        return any((facts.packed and self.count_in(facts)) or _has_large_groups(facts) for facts in self.facts)

    @property
    def facts(self) -> list[ShardFacts]:
        if self._facts is None and self._counts_alone and not self._has_table():
            with self._process.index_lock:
                self._accept(range(len(self.files)), self._scanned(range(len(self.files)), facts_alone=True))
        elif self._facts is None:
            self.index()
        assert self._facts is not None
        return self._facts

    @property
    def located(self) -> Located:
        """Of the shards that were last asked of `index`, or else of all."""
        return self.opened or self.index()

    def holding(self, selection: Selection) -> tuple[int, ...]:
        """The shards that its records are in."""
        if isinstance(selection, Everything) or len(selection) == self.num_records == 0:
            return tuple(range(len(self.files)))
        below = selection.sorted_with_places()[0].count_below(self.starts)
        return tuple(np.flatnonzero((np.diff(below) > 0) | (np.diff(self.starts) == 0)).tolist()) or (0,)

    def index(self, shards: tuple[int, ...] | None = None) -> Located:
        """Opens the indexes of these shards or of all, and makes those that are missing."""
        if (opened := self.opened) and (opened.is_whole or (shards and opened.shards.issuperset(shards))):
            return opened
        with self._process.index_lock:
            if self.opened is not opened:
                return self.index(shards)
            wanted = {*(shards or range(len(self.files))), *(opened.shards if opened else ())}
            is_whole = len(wanted) == len(self.files) or self._has_table()
            self.opened = self._open_all(rebuild=False) if is_whole else self._open_some(sorted(wanted))
            return self.opened

    def has_index_of(self, numbers: Array) -> bool:
        return self.opened is not None and self.opened.covers(numbers)

    def located_for(self, numbers: Array) -> Located:
        return self.located if self.has_index_of(numbers) else self.index()

    def alone(self, shard: int) -> ShardSet:
        """One shard, indexed and numbered from 0."""
        alone = copy.copy(self)
        for name in ("num_records", "starts", "stream_bytes", "has_slow_seeks"):
            vars(alone).pop(name, None)
        alone.files, alone._facts = [self.files[shard]], None
        alone._counts = self._counts and [self._counts[shard]]
        alone.opened = alone._open_some([0], shares=False)
        if self._facts:
            self.catalog.index_as_opened(self.files[shard], self._facts[shard])
        return alone

    def keep_index(self, shard: int, layout: Layout, sample: str) -> None:
        """Of a TFRecord shard that was read to its end."""
        file = self.files[shard]
        if self._facts and self._facts[shard].digest not in ("", layout.digest):
            raise FileChangedError.of(file.name)
        if not self.is_counted:
            self.catalog.refuse_if_cut(file, layout)
        self.catalog.save(file, tfrecord.NAME, layout, sample)

    def _has_table(self) -> bool:
        return any(path.exists() for path in self.catalog.places(self.table_name))

    def count_in(self, facts: ShardFacts) -> int:
        return facts.records - sum(stop - start for start, stop in facts.bookkeeping if self.hides_bookkeeping)

    def _scanned(self, shards: Sequence[int], **options: bool) -> list[ShardFacts]:
        return self.catalog.index_all([self.files[shard] for shard in shards], **options)

    def _open_all(self, *, rebuild: bool) -> Located:
        table = open_table(self.table_name, self.files, self.catalog, rebuild=rebuild)
        self._accept(range(len(self.files)), table.shards)
        return Located(table, self.files, self.hides_bookkeeping, range(len(self.files)))

    def _open_some(self, shards: Sequence[int], *, shares: bool = True) -> Located:
        found = self._scanned(shards, shares=shares)
        self._accept(shards, found)
        all_facts = [found[0]._replace(records=count, bookkeeping=[], damage=[]) for count in self.counts]
        for shard, facts in zip(shards, found, strict=True):
            all_facts[shard] = facts
        return Located(TableByShard(all_facts, self.files, self.catalog), self.files, self.hides_bookkeeping, shards)

    def _accept(self, shards: Sequence[int], found: list[ShardFacts]) -> None:
        for shard, facts in zip(shards, found, strict=True):
            file, count = self.files[shard], self.count_in(facts)
            self._check_shard(file, facts)
            if self._counts is None or self._counts[shard] == count:
                continue
            if not self.has_stated_counts:
                raise FileChangedError.of(file.name)
            raise CorruptRecordError(
                f"{file.name} holds {count:,} records, but dataset_info.json lists {self._counts[shard]:,}. Fetch it "
                "again, or read what is left by opening the shards themselves instead of the TFDS folder."
            )
        if len(found) == len(self.files):
            self._facts, self._counts = found, list(map(self.count_in, found))

    def _check_shard(self, file: FileInfo, facts: ShardFacts) -> None:
        for option in ("format", "compression"):
            asked, found = getattr(self.catalog, option), getattr(facts, option)
            if facts.records and asked not in ("auto", found):
                raise RecordError(f"{file.name} has {option} {found!r}, not {asked!r}. Leave {option}= out.")
        for damage in facts.damage:
            if not self._allow_damage and (self.verify or not damage.is_only_a_checksum):
                raise damage_error(file, damage, facts.is_compressed_stream)
            if self._logs_damage and not damage.lost and self._facts is None:
                log.warning("%s. No record is lost.", describe_damage(file, damage, facts.is_compressed_stream))

    def _fingerprints(self, by_listing: bool) -> Iterator[tuple[int, str]]:
        """Of the shards up to each in turn, with the records that they hold. Each is the hash of a JSON list."""
        if by_listing:
            first = content_sample(self.catalog.store(self.files[0]).open(self.files[0]))
            samples = [first, *(str(file.size) for file in self.files[1:])]
        else:
            samples = [facts.sample for facts in self.facts]
        so_far, stored = hashlib.sha256(b"["), 0
        for count, sample in zip(self.counts, samples, strict=True):
            if count:
                so_far.update(b", " * bool(stored) + json.dumps([count, sample]).encode())
            closed, stored = so_far.copy(), stored + count
            closed.update(b"]")
            yield stored, closed.hexdigest()[:32]

    def fingerprint(self, stored: int = 0, *, by_listing: bool = False) -> str:
        """Tells this data from other data, wherever its files are. With `stored`, only its first shards count.

        One `by_listing` needs no index: it rests on the counts, the sizes and a sample of the first shard.
        """
        return dict(self._fingerprints(by_listing))[stored or self.num_records]

    def stored_before_growth(self, fingerprint: str, *, by_listing: bool) -> int:
        """The records of the first shards, if those have this fingerprint and others follow. Else 0."""
        matches = (stored for stored, own in self._fingerprints(by_listing) if own == fingerprint)
        return next(matches, 0) % (self.num_records or 1)

    def marks(self, stored: int = 0) -> dict[str, list[str]]:
        """A damaged shard has none, so that a state outlives fetching it again."""
        shards = self.facts[: self.starts.searchsorted(stored or self.num_records, "right") - 1]
        digests = ["" if facts.damage else facts.digest for facts in shards if facts.records]
        return {"records": [hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]] * all(digests)}

    def locate(self, numbers: Array) -> Places:
        """For a record that shares an ArrayRecord chunk, the offset and size are estimates."""
        return self._from_table(lambda: self._locate(numbers))

    def locate_chunks(self, numbers: Array) -> ChunkPlaces:
        return self._from_table(lambda: self._locate_chunks(numbers))

    def _from_table(self, look_up: Callable[[], Found]) -> Found:
        try:
            return look_up()
        except BadIndexError:
            with self._process.index_lock:
                self.opened = self._open_all(rebuild=True)
            return look_up()

    def _locate_chunks(self, numbers: Array) -> ChunkPlaces:
        located = self.located_for(numbers)
        runs = located.run_stops.searchsorted(numbers, "right")
        entries, table = numbers + located.entry_shifts[runs], located.table
        assert table.chunks
        rows_and_counts = table.chunks[2 * entries + 1]
        rows, counts = rows_and_counts >> ROW_SHIFT, rows_and_counts & (1 << ROW_SHIFT) - 1
        firsts = entries - rows
        stops = firsts + counts
        offsets, stream_offsets = table.chunks[2 * firsts], table.offsets[firsts]
        sizes, decoded = table.chunks[2 * stops] - offsets, table.offsets[stops] - stream_offsets
        return ChunkPlaces(numbers, located.run_shards[runs], offsets, sizes, rows, counts, decoded)

    def _locate(self, numbers: Array) -> Places:
        located = self.located_for(numbers)
        runs = located.run_stops.searchsorted(numbers, "right")
        entries = numbers + located.entry_shifts[runs]
        table = located.table
        offsets = table.offsets[entries]
        checksums = np.zeros(0, np.uint32) if table.checksums is None else table.checksums[entries]
        return Places(located.run_shards[runs], offsets, table.offsets[entries + 1] - offsets, checksums)

    def shard_and_record(self, number: int) -> tuple[int, int]:
        located = self.located
        run = int(located.run_stops.searchsorted(number, "right"))
        return int(located.run_shards[run]), int(located.run_records[run] + number - located.run_starts[run])

    def describe(self, number: int) -> str:
        if not self.has_index_of(np.array([number])):
            starts = self.starts if self.is_counted else offsets_of(self.counts_so_far)
            shard = min(int(starts.searchsorted(number, "right")), len(self.files)) - 1
            return f"{self.files[shard].name}, record {number - starts[shard]}"
        shard, record = self.shard_and_record(number)
        facts = self.located.facts[shard]
        offset = int((self.locate_chunks if facts.in_chunks else self.locate)(np.array([number])).offsets[0])
        return describe_place(self.files[shard], record, offset, facts.packed)

    def warn_of_bad_read(self, number: int) -> None:
        problem = f"{self.describe(number)}: one read gave bad bytes and the next gave good ones"
        warnings.warn(f"{problem}. Check this machine's disk, memory and network.", RuntimeWarning, stacklevel=3)

    @property
    def kept_chunks(self) -> deque[tuple[tuple[int, int], Unpacked]]:
        """The last few that this process decoded for a part of their bytes, by shard and offset."""
        return self._process.chunks

    @property
    def readers(self) -> dict[int, Any]:
        """By shard: those of `from_starts` that this process has left in the middle of one."""
        return self._process.readers

    def known_damage(self, number: int) -> str | None:
        """What the scan found wrong with this record, and where."""
        shard, record = self.shard_and_record(number)
        facts = self.located.facts[shard]
        at = bisect.bisect_right(facts.damage, record, key=lambda damage: damage.record) - 1
        if at < 0 or record >= facts.damage[at].record + facts.damage[at].lost:
            return None
        return describe_damage(self.files[shard], facts.damage[at]._replace(record=record), facts.is_compressed_stream)

    def pool(self) -> FilePool:
        state = self._process
        with state.lock:
            state.pool = state.pool or FilePool(self.files, self.num_records)
            return state.pool

    def read_plain(self, numbers: Array, shards: Array, offsets: Array, into: Spans) -> None:
        """Ranges of local files as they stand, which hold the records `numbers`."""
        pool = self.pool() if _native.records else None
        for row in pool.read(shards, offsets, into) if pool else range(len(shards)):
            shard = int(shards[row])
            self.read_into(int(numbers[row]), shard, int(offsets[row]), into.view(row))
            if pool and isinstance(file := self.stream(shard), LocalFile):  # it was the same but for its time
                pool.accept_times(shard, file.file)

    def read_into(self, number: int, shard: int, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        """From the shard's decompressed bytes; of ArrayRecord, from the file's. An error names record `number`."""
        try:
            try:
                self.stream(shard).read_into(offset, out, fresh=fresh)
            except BadIndexError:
                self.stream(shard, rebuild_index=True).read_into(offset, out, fresh=fresh)
        except FileChangedError as error:
            raise FileChangedError(f"{self.describe(number)}: {error}") from None

    def stream(self, shard: int, *, rebuild_index: bool = False) -> ByteSource:
        state = self._process
        with state.lock:
            if rebuild_index or shard not in state.streams:
                file, facts = self.files[shard], self.located.facts[shard]
                source = self.catalog.store(file).open(file, functools.partial(self._is_same, state, facts))
                if facts.packed:
                    index = self.catalog.index_as_opened(file, facts, rebuild=rebuild_index)
                    source = PackedStream(source, index.pieces())
                state.streams[shard] = source
                if len(state.streams) > _OPEN_STREAMS:
                    state.streams.popitem(last=False)
            return state.streams[shard]

    def _is_same(self, state: _ProcessState, facts: ShardFacts, now: FileInfo) -> bool:
        with state.lock:
            if now not in state.verdicts:
                state.verdicts[now] = self.catalog.holds_the_same(now, facts)
            return state.verdicts[now]
