"""What a container format provides.

A shard is a *stream* of frames laid end to end, one for each record. The stream is the file itself, unless the
file is compressed: then `pieces` say how to get any range of it.
"""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from .. import _native
from .._util.arrays import Array, Buffer
from .._util.limits import RECORD_BYTES
from .._util.spans import Spans
from ..compression.pieces import Pieces
from ..storage.files import ByteSource

# Within this much a scan goes on, since what follows often tells the cause, and a whole index is remembered.
_BYTES_PAST_DAMAGE = 8 << 20


class Framing(enum.IntEnum):
    """The frames that the C path knows, and any other."""

    TFRECORD = 0
    MXNET = 1
    CHUNKED = 2
    OTHER = 3


class Content(enum.IntEnum):
    """How features are read from a shard's payloads."""

    EXAMPLE = 0
    MXNET_IMAGE = 1
    SAGEMAKER = 2
    INSIGHTFACE = 3  # MXNet images whose first label is the identity


class DamageKind(enum.Enum):
    BROKEN = enum.auto()
    CUT = enum.auto()
    DATA_CHECKSUM = enum.auto()  # the record can be read, if its checksum is not wanted
    STREAM_CHECKSUM = enum.auto()  # of a whole gzip member or zlib stream


class BadFrameError(Exception):
    """Holds the cause alone. The caller knows the file and the record."""

    kind = DamageKind.BROKEN


class DataChecksumError(BadFrameError):
    kind = DamageKind.DATA_CHECKSUM

    def __init__(self) -> None:
        super().__init__("its data fails its checksum")


class Damage(NamedTuple):
    """Lost records keep their numbers, as frames that cannot be read."""

    record: int
    lost: int  # 0 if every record survived
    offset: int
    cause: str
    kind: DamageKind = DamageKind.BROKEN

    @property
    def is_only_a_checksum(self) -> bool:
        """Whether every record can still be read with `verify=False`."""
        return self.kind == (DamageKind.DATA_CHECKSUM if self.lost else DamageKind.STREAM_CHECKSUM)


@dataclass
class Layout:
    offsets: Array  # of each frame in the stream, and of the stream's end
    compression: str | None = None
    content: Content = Content.EXAMPLE
    pieces: Pieces | None = None
    checksums: Array | None = None  # of each frame, where the format itself has none for single records
    damage: list[Damage] = field(default_factory=list)
    bookkeeping: list[tuple[int, int]] = field(default_factory=list)  # ranges of records that are no samples
    # ArrayRecord, whose stream is its decoded records. For each offset: its chunk's in the file, and its row and count.
    chunks: Array | None = None
    digest: str = ""  # that any edit changes. Empty where finding the records did not take reading them.


def digest_of(checksums: Buffer) -> str:
    """Of each record's four bytes. The first stands apart, to tell a shard that was cut from one with other data."""
    return f"{bytes(checksums[:4]).hex()}:{hashlib.sha256(checksums).hexdigest()[:32]}"


def digest_of_bytes(crc: int) -> str:
    return f":{crc:08x}"


class Encoder(Protocol):
    """Writes one shard through the `write` function that it was given."""

    def add(self, payloads: Spans) -> None: ...
    def finish(self) -> Layout: ...


class Container(Protocol):
    """Implemented by a module or an object, which joins `registry.CONTAINERS`."""

    NAME: str
    FRAMING: Framing
    COMPRESSIONS: tuple[str, ...]

    def sniff(self, head: bytes) -> bool:
        """Whether a file that starts so, with no outer compression, is of this format."""

    def scan(self, source: ByteSource, compression: str | None, run: Scan) -> Layout:
        """Find every record. Damage is noted in `run.found` and passed. Reports stored bytes to `run.advance`."""

    def adopt(self, source: ByteSource, offsets: Array) -> Layout | None:
        """The layout of a plain file whose offsets are known, if that is enough."""

    def payload(self, frame: memoryview, verify: bool, checksum: int) -> Buffer:
        """Raises BadFrameError."""

    def encoder(self, write: Callable[[Buffer], object], compression: str | None) -> Encoder: ...


def walk(framing: Framing, data: memoryview, measure: Callable[[memoryview, int], int | None]) -> tuple[Array, int]:
    """The offsets of the intact frames that `data` starts with, and where the next would be: maybe past its end.

    `measure` is the Python path: the size of the frame at an offset, or None to stop there.
    """
    if _native.records:
        found = np.empty(min(len(data) // 4, 1 << 16), np.int64)
        count, stop = _native.records.walk_frames(framing, data, RECORD_BYTES.value, found)
        return found[:count].copy(), stop
    offsets, stop = [], 0
    while size := measure(data, stop):
        offsets.append(stop)
        stop += size
    return np.array(offsets, np.int64), stop


class OffsetList:
    """The offsets and damage of a shard, as a scan or a writer meets them."""

    def __init__(self) -> None:
        self._runs: list[Array] = []
        self.count = 0
        self.damage: list[Damage] = []
        self.checksums = bytearray()  # for the digest

    def extend(self, offsets: Array | list[int]) -> None:
        if len(offsets):
            self._runs.append(np.asarray(offsets, np.int64))
            self.count += len(offsets)

    def pop(self) -> int:
        run = self._runs.pop()
        self.count -= len(run)
        self.extend(run[:-1])
        return int(run[-1])

    def add_damage(self, offset: int, cause: str, lost: int = 1, kind: DamageKind = DamageKind.BROKEN) -> None:
        self.damage.append(Damage(self.count, lost, offset, cause, kind))
        self.extend([offset] * lost)

    @property
    def ends_with_damage(self) -> bool:
        return bool(self.damage) and self.damage[-1].record + self.damage[-1].lost == self.count

    def finish(self, end: int) -> Array:
        return np.concatenate([*self._runs, np.array([end], np.int64)])

    def layout(self, end: int, compression: str | None = None, pieces: Pieces | None = None) -> Layout:
        digest = digest_of(self.checksums)
        return Layout(self.finish(end), compression, pieces=pieces, damage=self.damage, digest=digest)


class ScanStoppedError(Exception):
    def __init__(self, damage: Damage) -> None:
        self.damage = damage


class Scan:
    """One pass over a shard. For a caller who will refuse a damaged shard, it stops soon after the first loss."""

    def __init__(self, report: Callable[[int], None] = lambda _: None, *, stops_at_damage: bool = False) -> None:
        self.found = OffsetList()
        self._report, self._stops_at_damage = report, stops_at_damage
        self._bytes_past_damage = 0

    def stop_if_far(self, damage: Damage, stored_bytes: int) -> None:
        """Before a scan of that many bytes which only this damage makes necessary."""
        if self._stops_at_damage and stored_bytes > _BYTES_PAST_DAMAGE:
            raise ScanStoppedError(damage)

    def advance(self, stored_bytes: int) -> None:
        self._report(stored_bytes)
        if not self._stops_at_damage:
            return
        if first := next((damage for damage in self.found.damage if not damage.is_only_a_checksum), None):
            self._bytes_past_damage += stored_bytes
            if self._bytes_past_damage > _BYTES_PAST_DAMAGE:
                raise ScanStoppedError(first)
