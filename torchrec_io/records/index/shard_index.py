"""The index of one shard, as a file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...compression.pieces import Codec, Piece, Pieces
from ...formats import array_record
from ...formats.container import Content, Damage, DamageKind, Layout
from ...formats.registry import format_names
from ...storage.cache import PRIVATE
from ...storage.files import FileInfo
from .array_file import BadIndexError, CheckedArray, write_array_file

_BEST_RATIO = 1032  # deflate's; snappy's is lower
# Version 1 stores a cause and no kind, so these three causes are part of the format.
_STORED_KINDS = {
    "its data fails its checksum": DamageKind.DATA_CHECKSUM,
    "the gzip stream fails its checksum": DamageKind.STREAM_CHECKSUM,
    "the zlib stream fails its checksum": DamageKind.STREAM_CHECKSUM,
}


def _stored_damage(fields: Any) -> Damage:
    record, lost, offset, cause = fields
    return Damage(int(record), int(lost), int(offset), str(cause), _STORED_KINDS.get(cause, DamageKind.BROKEN))


class ShardFacts(NamedTuple):
    """What is known of a shard without its offsets."""

    size: int
    version: str
    sample: str
    format: str
    compression: str | None
    content: int
    records: int
    stream_bytes: int
    packed: bool
    bookkeeping: list[tuple[int, int]]
    damage: list[Damage]
    chunks: int | None = None  # of ArrayRecord
    digest: str = ""
    stamps: Sequence[str] = ()  # of each version of the file that had this digest

    @property
    def in_chunks(self) -> bool:
        return self.format == array_record.NAME

    @property
    def is_snappy_stream(self) -> bool:
        return (self.format, self.compression) == ("tfrecord", "snappy")

    @property
    def is_compressed_stream(self) -> bool:
        """Its damage is placed in the decompressed bytes. That of a chunk is placed in the file."""
        return self.packed and self.format == "tfrecord"

    @property
    def is_told_by_sample(self) -> bool:
        """An ArrayRecord file ends in padding, so a few more records may change neither its size nor its sample."""
        return not self.in_chunks

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"damage": [damage[:4] for damage in self.damage]}

    @classmethod
    def from_json(cls, stored: Any) -> ShardFacts:
        try:
            facts = cls(**{name: stored[name] for name in stored if name in cls._fields})
            # Scans that gave no stamps miscounted some kinds of damage.
            is_outdated = bool(facts.damage) and not facts.stamps
            are_texts = all(type(text) is str for text in (facts.version, facts.digest, *facts.stamps))
            bookkeeping = [(int(start), int(stop)) for start, stop in facts.bookkeeping]
            damage = [_stored_damage(fields) for fields in facts.damage]
            edges = [0, *(edge for pair in bookkeeping for edge in pair), facts.records]
            numbers = (facts.size, facts.records, facts.stream_bytes, facts.content, facts.chunks or 0)
            intact = facts.format in format_names() and edges == sorted(edges) and all(type(n) is int for n in numbers)
            facts = facts._replace(content=Content(facts.content), bookkeeping=bookkeeping, damage=damage)
            most_bytes = 2**62 if facts.in_chunks else facts.size * _BEST_RATIO
            if intact and are_texts and not is_outdated and 0 <= facts.stream_bytes <= most_bytes:
                return facts
        except (TypeError, ValueError, OverflowError):
            pass
        raise BadIndexError


class ShardIndex:
    """Its methods raise BadIndexError. Index files travel with shards, so nothing in one is taken on trust."""

    def __init__(self, facts: dict[str, Any], arrays: dict[str, CheckedArray]) -> None:
        self.facts = ShardFacts.from_json(facts)
        self._arrays = arrays
        needed = {"offsets", *(("pieces", "windows") if self.facts.packed else ())}
        needed |= {"chunks"} if self.facts.in_chunks else set()
        if not needed <= arrays.keys() or len(arrays["offsets"]) != self.facts.records + 1:
            raise BadIndexError

    def offsets(self) -> np.ndarray:
        offsets = self._arrays["offsets"][:]
        is_decoded = self.facts.packed or self.facts.in_chunks
        ends_well = offsets[-1] == self.facts.stream_bytes and (is_decoded or offsets[-1] <= self.facts.size)
        if offsets[0] < 0 or not ends_well or (offsets[1:] < offsets[:-1]).any():
            raise BadIndexError
        return offsets

    def checksums(self) -> np.ndarray:
        if "checksums" not in self._arrays:
            return np.zeros(self.facts.records, np.uint32)
        if len(self._arrays["checksums"]) != self.facts.records:
            raise BadIndexError
        return self._arrays["checksums"][:]

    def chunks(self) -> np.ndarray:
        """Zeros for the other formats."""
        if not self.facts.in_chunks:
            return np.zeros((self.facts.records + 1, 2), np.int64)
        values = self._arrays["chunks"][:]
        if len(values) != 2 * (self.facts.records + 1) or values.dtype != np.int64:
            raise BadIndexError
        offsets, (rows, counts) = values[::2], np.divmod(values[1:-1:2], 1 << array_record.ROW_SHIFT)
        firsts = np.flatnonzero(rows == 0)
        lengths = np.diff(firsts, append=self.facts.records)
        if lengths.sum() != self.facts.records or (counts[firsts] != lengths).any():
            raise BadIndexError
        own_firsts = firsts.repeat(lengths)
        agrees = (rows == np.arange(len(rows)) - own_firsts) & (counts == counts[own_firsts])
        is_ordered = offsets.min() >= 0 and offsets[-1] <= self.facts.size and (np.diff(offsets) >= 0).all()
        if not (is_ordered and agrees.all() and (offsets[:-1] == offsets[own_firsts]).all()):
            raise BadIndexError
        return values.reshape(-1, 2)

    def pieces(self) -> Pieces:
        values, histories = self._arrays["pieces"][:], self._arrays["windows"]
        if len(values) % len(Piece._fields) or values.dtype != np.int64:
            raise BadIndexError
        table = values.reshape(-1, len(Piece._fields))
        start, stop, stored_start, stored_stop, codec, used_bits, history_start, history_stop = table.T
        in_range = (table >= 0).all(axis=1) & (codec <= max(Codec)) & (used_bits < 8)
        ordered = (start < stop) & (stored_start <= stored_stop) & (history_start <= history_stop)
        within = (stop <= self.facts.stream_bytes) & (stored_stop <= self.facts.size) & (history_stop <= len(histories))
        joined = (start == np.append(0, stop)[:-1]) & (np.diff(stored_start, prepend=0) >= 0)
        if not (in_range & ordered & within & joined).all():
            raise BadIndexError
        return Pieces(table, histories)

    def layout(self) -> Layout:
        facts, pieces = self.facts, self.pieces() if self.facts.packed else None
        return Layout(
            self.offsets(),
            facts.compression,
            Content(facts.content),
            pieces and Pieces(pieces.table, pieces.histories[:]),
            self.checksums() if "checksums" in self._arrays else None,
            facts.damage,
            facts.bookkeeping,
            self.chunks() if facts.in_chunks else None,
            facts.digest,
        )

    def check(self) -> ShardIndex:
        self.offsets()
        self.checksums()
        if self.facts.in_chunks:
            self.chunks()
        if self.facts.packed:
            self.pieces()
        return self


def write_index(
    path: Path,
    layout: Layout,
    format: str,
    file: FileInfo,
    sample: str,
    stamps: Sequence[str] = (),
    mode: int = PRIVATE,
) -> None:
    facts = ShardFacts(
        digest=layout.digest,
        stamps=stamps,
        chunks=0 if layout.chunks is None else int(np.count_nonzero(np.diff(layout.chunks[:, 0]))),
        size=file.size,
        version=file.version,
        sample=sample,
        format=format,
        compression=layout.compression,
        content=int(layout.content),
        records=len(layout.offsets) - 1,
        stream_bytes=int(layout.offsets[-1]),
        packed=layout.pieces is not None,
        bookkeeping=layout.bookkeeping,
        damage=layout.damage,
    )
    arrays = {"offsets": ("int64", [layout.offsets])}
    if layout.checksums is not None:
        arrays["checksums"] = ("uint32", [layout.checksums])
    if layout.chunks is not None:
        arrays["chunks"] = ("int64", [layout.chunks])
    if layout.pieces is not None:
        arrays |= {"pieces": ("int64", [layout.pieces.table]), "windows": ("uint8", [layout.pieces.histories])}
    write_array_file(path, facts.to_json(), arrays, mode)
