"""Some mistakes in a spec show only in the data. A sample of records is judged once, when a dataset is opened."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._util.arrays import Array
from .._util.threads import ordered_map
from ..errors import CorruptRecordError, FeatureError, LimitError, RecordError
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind
from ..records.damage import DAMAGE_ADVICE
from ..records.from_starts import ShardReader
from ..records.payloads import Payloads, joined
from ..records.reads import in_parts, read_payloads
from ..records.shard_set import ShardSet
from .decoders import Grouped
from .parsing import Field, Parser, RowError, features_of

_PLACES, _NEIGHBOURS, _MOST_BYTES = 8, 4, 4 << 20
SEARCHED_RECORDS = 10_000

SampledRecords = list[tuple[int, Mapping[Key, Any]]]  # with their numbers


def records_of(shards: ShardSet, numbers: range | Array) -> Iterator[tuple[int, memoryview, Mapping[Key, Any] | None]]:
    """Each record's number, payload and features; None for a payload that has no features."""
    for part in in_parts(shards, numbers, part_bytes=1 << 20):
        payloads = read_payloads(shards, part)
        for row, number in enumerate(part.tolist()):
            if number in payloads.damage:
                raise CorruptRecordError(f"{payloads.damage[number]}. {DAMAGE_ADVICE}")
            try:
                features = dict(features_of(payloads, row))
            except BadPayloadError:
                features = None
            except LimitError as error:
                raise LimitError(f"{shards.describe(number)}: {error}") from None
            yield number, payloads.spans.view(row), features


def _first_of_some_shards(shards: ShardSet) -> Payloads:
    """It takes no scan."""
    if not shards.is_counted:
        return ShardReader(shards, 0).take(_PLACES * _NEIGHBOURS, _MOST_BYTES)[0]
    count = min(_PLACES, len(shards.files), _MOST_BYTES * shards.num_records // (shards.stream_bytes or 1) + 1)

    def first_of(place: int) -> Payloads:
        shard = place * len(shards.files) // count
        payloads, _ = ShardReader(shards, shard).take(_PLACES * _NEIGHBOURS // count, _MOST_BYTES // count)
        return payloads.renumbered(int(shards.starts[shard]))

    return joined(list(ordered_map(first_of, range(count), count)))


def sampled_payloads(shards: ShardSet) -> Payloads:
    """From all over the source, in few reads. Damaged ones are left for reading to report or skip."""
    if not (shards.opened and shards.opened.is_whole):
        payloads = _first_of_some_shards(shards)
        return payloads.take(payloads.spans.sizes > 0)
    places = np.arange(_PLACES) * shards.num_records // _PLACES
    numbers = np.add.outer(np.arange(_NEIGHBOURS), places).ravel()
    numbers = numbers[numbers < shards.num_records]
    sizes = shards.locate(numbers).sizes
    payloads = read_payloads(shards, np.array(sorted(set(numbers[np.cumsum(sizes) - sizes < _MOST_BYTES])), np.int64))
    return payloads.take(payloads.spans.sizes > 0)


class Judge:
    """What a spec may ask about the data."""

    def __init__(self, shards: ShardSet) -> None:
        self._shards = shards

    @functools.cached_property
    def _payloads(self) -> Payloads:
        return sampled_payloads(self._shards)

    @functools.cached_property
    def sample(self) -> SampledRecords:
        payloads, records = self._payloads, []
        for row, number in enumerate(payloads.numbers.tolist()):
            with contextlib.suppress(BadPayloadError, LimitError):
                records.append((number, features_of(payloads, row)))
        return records

    def first_values(self, key: Key) -> list[tuple[int, bytes]]:
        """Of each record that has any. The parser's C path spares image datasets the import of protobuf."""
        field = Field(key, Kind.BYTES)
        try:
            [stored] = Parser([field]).parse(self._payloads)
        except RowError:  # reading reports it
            return []
        edges = Grouped(stored, field).values_by_record
        rows = np.flatnonzero(np.diff(edges))
        return list(zip(self._payloads.numbers[rows].tolist(), stored.values.take(edges[rows]).strings(), strict=True))

    def refusal(self, number: int, key: str, problem: str) -> FeatureError:
        return FeatureError(f"{self._shards.describe(number)}: {key!r} {problem}")

    def records_with(self, key: str) -> SampledRecords | None:
        """None if the search met damage, or there are no records."""
        if found := [record for record in self.sample if Key(key) in record[1]]:
            return found
        with contextlib.suppress(RecordError):
            for number, _, features in records_of(self._shards, range(self._shards.num_records)[:SEARCHED_RECORDS]):
                if features and Key(key) in features:
                    return [(number, features)]
            return [] if self.sample else None
        return None
