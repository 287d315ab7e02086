"""The index of one shard, as a file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...compression.pieces import Codec, Piece, Pieces
from ...formats.container import Content, Damage, DamageKind, Layout
from ...formats.registry import CONTAINERS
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
    finds_repeats: bool = False  # the first release's scan took false repeats in damaged deflate data for records

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"damage": [damage[:4] for damage in self.damage]}

    @classmethod
    def from_json(cls, stored: Any) -> ShardFacts:
        try:
            facts = cls(**stored)
            bookkeeping = [(int(start), int(stop)) for start, stop in facts.bookkeeping]
            damage = [_stored_damage(fields) for fields in facts.damage]
            edges = [0, *(edge for pair in bookkeeping for edge in pair), facts.records]
            numbers = (facts.size, facts.records, facts.stream_bytes, facts.content)
            sound = facts.format in CONTAINERS and edges == sorted(edges) and all(type(n) is int for n in numbers)
            is_outdated = damage and facts.format == "tfrecord" and facts.packed and not facts.finds_repeats
            if sound and not is_outdated and 0 <= facts.stream_bytes <= facts.size * _BEST_RATIO:
                return facts._replace(content=Content(facts.content), bookkeeping=bookkeeping, damage=damage)
        except (TypeError, ValueError, OverflowError):
            pass
        raise BadIndexError


class ShardIndex:
    """Its methods raise BadIndexError. Index files travel with shards, so nothing in one is taken on trust."""

    def __init__(self, facts: dict[str, Any], arrays: dict[str, CheckedArray]) -> None:
        self.facts = ShardFacts.from_json(facts)
        self._arrays = arrays
        needed = {"offsets", *(("pieces", "windows") if self.facts.packed else ())}
        if not needed <= arrays.keys() or len(arrays["offsets"]) != self.facts.records + 1:
            raise BadIndexError

    def offsets(self) -> np.ndarray:
        offsets = self._arrays["offsets"][:]
        ends_well = offsets[-1] == self.facts.stream_bytes and (self.facts.packed or offsets[-1] <= self.facts.size)
        if offsets[0] < 0 or not ends_well or (offsets[1:] < offsets[:-1]).any():
            raise BadIndexError
        return offsets

    def checksums(self) -> np.ndarray:
        if "checksums" not in self._arrays:
            return np.zeros(self.facts.records, np.uint32)
        if len(self._arrays["checksums"]) != self.facts.records:
            raise BadIndexError
        return self._arrays["checksums"][:]

    def pieces(self) -> Pieces:
        values, windows = self._arrays["pieces"][:], self._arrays["windows"]
        if len(values) % len(Piece._fields) or values.dtype != np.int64:
            raise BadIndexError
        table = values.reshape(-1, len(Piece._fields))
        start, stop, stored_start, stored_stop, codec, used_bits, window_start, window_stop = table.T
        in_range = (
            (table >= 0).all(axis=1) & (codec <= max(Codec)) & (used_bits < 8) & (stop <= self.facts.stream_bytes)
        )
        ordered = (start < stop) & (stored_start <= stored_stop) & (window_start <= window_stop)
        within = (stored_stop <= self.facts.size) & (window_stop <= len(windows))
        joined = (start == np.append(0, stop)[:-1]) & (np.diff(stored_start, prepend=0) >= 0)
        if not (in_range & ordered & within & joined).all():
            raise BadIndexError
        return Pieces(table, windows)

    def layout(self) -> Layout:
        facts, pieces = self.facts, self.pieces() if self.facts.packed else None
        return Layout(
            self.offsets(),
            facts.compression,
            Content(facts.content),
            pieces and Pieces(pieces.table, pieces.windows[:]),
            self.checksums() if "checksums" in self._arrays else None,
            facts.damage,
            facts.bookkeeping,
        )

    def check(self) -> ShardIndex:
        self.offsets()
        self.checksums()
        if self.facts.packed:
            self.pieces()
        return self


def write_index(path: Path, layout: Layout, *, format: str, size: int, version: str, sample: str) -> None:
    facts = ShardFacts(
        finds_repeats=True,
        size=size,
        version=version,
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
    if layout.pieces is not None:
        arrays |= {"pieces": ("int64", [layout.pieces.table]), "windows": ("uint8", [layout.pieces.windows])}
    write_array_file(path, facts.to_json(), arrays)
