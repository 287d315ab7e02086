"""Many files as one numbered list of records."""

from __future__ import annotations

import bisect
import functools
import hashlib
import itertools
import json
import os
import threading
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _native
from .._util.arrays import Array
from ..compression.pieces import PackedStream
from ..errors import CorruptRecordError, RecordError, printable
from ..formats.array_record import ROW_SHIFT
from ..formats.container import Damage
from ..formats.riegeli import Unpacked
from ..storage.files import ByteSource, FileChangedError, FileInfo, is_url
from ..storage.local import LocalFile
from ..storage.pool import FilePool
from .index.array_file import BadIndexError
from .index.catalog import Catalog, DamagedShardError
from .index.shard_index import ShardFacts
from .index.table import open_table, table_name
from .located import Located
from .patterns import Paths, find_shards

Found = TypeVar("Found")

WIDEST_GAP = 512 << 10  # reading through this much is cheaper than another request or seek point
LONGEST_READ = 6 << 20
_OPEN_STREAMS, _KEPT_CHUNKS = 16, 2
_CHEAP_CHUNK_BYTES = 16 << 10  # decoding this much for one record takes about as long as a read from an SSD
DAMAGE_ADVICE = (
    "Fetch or write the shard again. `torchrec-io verify` lists all the damage, "
    "and IterableRecordDataset(on_error='skip') reads past it."
)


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
        self.lock = threading.RLock()
        self.pool: FilePool | None = None
        self.verdicts: dict[FileInfo, bool] = {}  # on the new versions of shards
        self.streams: OrderedDict[int, ByteSource] = OrderedDict()
        self.chunks: deque[tuple[tuple[int, int], Unpacked]] = deque(maxlen=_KEPT_CHUNKS)


class ShardSet:
    """Safe to share between threads. It pickles as its list of files, and opens them again where it arrives.

    With `stated_counts` it puts off indexing until a record is read, and then holds the shards to those counts.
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
    ) -> None:
        self.files, self.catalog, self.verify = list(files), catalog, verify
        self.remote = any(is_url(file.path) for file in files)
        self._allow_damage, self._hide_bookkeeping = allow_damage, hide_bookkeeping
        self.table_name = table_name(files, catalog)
        self._stated = stated_counts is not None
        self._opened: Located | None = None
        self._state = _ProcessState()
        self.counts: list[int] = [] if stated_counts is None else list(stated_counts)
        if stated_counts is None:
            self._opened = self._open(rebuild=fresh_table)
            self.counts = self.located.counts.tolist()
            self.stream_bytes = sum(facts.stream_bytes for facts in self.facts)
            self.has_slow_seeks = not self.located.all_direct or any(map(_has_large_groups, self.facts))
        else:
            self.stream_bytes, self.has_slow_seeks = sum(file.size for file in files), self.remote
        self.num_records = sum(self.counts)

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
        return self.__dict__ | {"_opened": None, "_state": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _state=_ProcessState())

    @property
    def _process(self) -> _ProcessState:
        if self._state.pid != os.getpid():  # another thread may have held the lock during the fork
            self._state = _ProcessState()
        return self._state

    @property
    def located(self) -> Located:
        if self._opened is None:
            with self._process.lock:
                self._opened = self._opened or self._open(rebuild=False)
        return self._opened

    @property
    def facts(self) -> list[ShardFacts]:
        return self.located.table.shards

    def _open(self, *, rebuild: bool) -> Located:
        catalog = replace(self.catalog, refuses_damage=not self._allow_damage)
        try:
            table = open_table(self.table_name, self.files, catalog, rebuild=rebuild)
        except DamagedShardError as error:
            problem = _describe_damage(error.file, error.damage, error.decompressed)
            raise CorruptRecordError(f"{problem}. {DAMAGE_ADVICE}") from None
        for file, facts in zip(self.files, table.shards, strict=True):
            self._check_shard(file, facts)
        located = Located(table, self.files, self._hide_bookkeeping)
        for file, expected, found in zip(self.files, self.counts, located.counts.tolist(), strict=False):
            if expected != found and not self._stated:
                raise FileChangedError.of(file.name)
            if expected != found:
                raise CorruptRecordError(
                    f"{file.name} holds {found:,} records, but dataset_info.json lists {expected:,}. Fetch it again, "
                    "or read what is left by opening the shards themselves instead of the TFDS folder."
                )
        return located

    def _check_shard(self, file: FileInfo, facts: ShardFacts) -> None:
        for option in ("format", "compression"):
            asked, found = getattr(self.catalog, option), getattr(facts, option)
            if facts.records and asked not in ("auto", found):
                raise RecordError(f"{file.name} has {option} {found!r}, not {asked!r}. Leave {option}= out.")
        for damage in facts.damage if not self._allow_damage else ():
            if self.verify or not damage.is_only_a_checksum:
                raise CorruptRecordError(f"{describe_damage(file, facts, damage)}. {DAMAGE_ADVICE}")

    def _first_shards(self, stored: int) -> list[tuple[int, ShardFacts]]:
        """With their counts: those that hold the first `stored` records, or all for 0."""
        shards = zip(itertools.accumulate(self.counts), self.counts, self.facts, strict=True)
        return [(count, facts) for stop, count, facts in shards if not stored or stop <= stored]

    def _fingerprints(self) -> Iterator[tuple[int, str]]:
        """Of the shards up to each in turn, with the records that they hold. Each is the hash of a JSON list."""
        so_far, stored = hashlib.sha256(b"["), 0
        for count, facts in zip(self.counts, self.facts, strict=True):
            if count:
                so_far.update(b", " * bool(stored) + json.dumps([count, facts.sample]).encode())
            closed, stored = so_far.copy(), stored + count
            closed.update(b"]")
            yield stored, closed.hexdigest()[:32]

    def fingerprint(self, stored: int = 0) -> str:
        """Tells this data from other data, wherever its files are. With `stored`, only its first shards count."""
        shards = [(count, facts.sample) for count, facts in self._first_shards(stored) if count]
        return hashlib.sha256(json.dumps(shards).encode()).hexdigest()[:32]

    def stored_before_growth(self, fingerprint: str) -> int:
        """The records of the first shards, if those have this fingerprint and others follow. Else 0."""
        return next((stored for stored, own in self._fingerprints() if own == fingerprint), 0) % (self.num_records or 1)

    def marks(self, stored: int = 0) -> dict[str, list[str]]:
        """A damaged shard has none, so that a state outlives fetching it again."""
        digests = ["" if facts.damage else facts.digest for _, facts in self._first_shards(stored) if facts.records]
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
            with self._process.lock:
                self._opened = self._open(rebuild=True)
            return look_up()

    def _locate_chunks(self, numbers: Array) -> ChunkPlaces:
        located = self.located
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
        located = self.located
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
        shard, record = self.shard_and_record(number)
        locate = self.locate_chunks if self.facts[shard].in_chunks else self.locate
        offset = int(locate(np.array([number])).offsets[0])
        return _describe(self.files[shard], record, offset, self.facts[shard].packed)

    def warn_of_bad_read(self, number: int) -> None:
        problem = f"{self.describe(number)}: one read gave bad bytes and the next gave good ones"
        warnings.warn(f"{problem}. Check this machine's disk, memory and network.", RuntimeWarning, stacklevel=3)

    @property
    def kept_chunks(self) -> deque[tuple[tuple[int, int], Unpacked]]:
        """The last few that this process decoded for a part of their bytes, by shard and offset."""
        return self._process.chunks

    def known_damage(self, number: int) -> str | None:
        """What the scan found wrong with this record, and where."""
        shard, record = self.shard_and_record(number)
        facts = self.facts[shard]
        at = bisect.bisect_right(facts.damage, record, key=lambda damage: damage.record) - 1
        if at < 0 or record >= facts.damage[at].record + facts.damage[at].lost:
            return None
        return describe_damage(self.files[shard], facts, facts.damage[at]._replace(record=record))

    def pool(self) -> FilePool:
        state = self._process
        with state.lock:
            state.pool = state.pool or FilePool(self.files, self.num_records)
            return state.pool

    def accept_touch(self, shard: int) -> None:
        """After a read through `stream` has found a plain file the same but for its time."""
        if _native.records and isinstance(file := self.stream(shard), LocalFile):
            self.pool().accept_times(shard, file.file)

    def read_into(self, shard: int, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        """From the shard's decompressed bytes; of ArrayRecord, from the file's."""
        try:
            self.stream(shard).read_into(offset, out, fresh=fresh)
        except BadIndexError:
            self.stream(shard, rebuild_index=True).read_into(offset, out, fresh=fresh)

    def stream(self, shard: int, *, rebuild_index: bool = False) -> ByteSource:
        state = self._process
        with state.lock:
            if rebuild_index or shard not in state.streams:
                file, facts = self.files[shard], self.facts[shard]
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


def _describe(file: FileInfo, record: int, offset: int, decompressed: bool) -> str:
    return f"{file.name}, record {record} (byte {offset:,}{' once decompressed' if decompressed else ''})"


def describe_damage(file: FileInfo, facts: ShardFacts, damage: Damage) -> str:
    decompressed = facts.packed and facts.format == "tfrecord"  # a damaged chunk is given by its place in the file
    return _describe_damage(file, damage, decompressed)


def _describe_damage(file: FileInfo, damage: Damage, decompressed: bool) -> str:
    return f"{_describe(file, damage.record, damage.offset, decompressed)}: {printable(damage.cause)}"
