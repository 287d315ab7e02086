"""All that the stages know of a dataset."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._util.arrays import Array, offsets_of, split_by_size
from ..features.columns import Columns, FeaturePath, Rules
from ..features.decoders import BadValues
from ..features.footprint import Footprint
from ..features.schema import Schema
from ..order.permutation import Use, derive_key, random_bits
from ..order.shares import DEFAULT_WINDOW_BYTES, Order
from ..order.state import SourceIdentity, load_order, saved_order
from ..records.protocol import Records
from ..records.selection import Selection
from ..records.shard_records import ShardRecords
from .request import Request

MEMORY_BUDGET = 1 << 30  # of a loader: for its prefetched jobs
UNCOUNTED = 1 << 62  # in place of an order's size, until the shards have been scanned


class Transform(Protocol):
    """The user's code. It draws from generators that the whole process shares, so it never runs on our threads."""

    def __call__(self, columns: Columns, numbers: Array, seeds: Array) -> Columns: ...
    def decode(self, columns: Columns, numbers: Array, seeds: Array) -> tuple[Columns, BadValues]: ...
    def may_change(self, path: FeaturePath) -> bool: ...
    def note_uneven(self, path: FeaturePath) -> None: ...


class Members(NamedTuple):
    """The records of some samples."""

    numbers: Array
    repeats: Array | None  # how often each came before it in the epoch
    counts: Array | None = None  # of each sample, where samples are batches


class SampleMap(Protocol):
    """Says which of a selection's records each sample of an epoch holds."""

    are_batches: bool

    @property
    def size(self) -> int: ...
    def members(self, epoch: int, indexes: Array) -> Members:
        """Their numbers are places in the selection."""

    def fingerprint(self) -> str: ...
    def among(self, kept: Array) -> SampleMap:
        """The same map of the records that a mask keeps."""

    def fitted(self, order: Order) -> Order:
        """A stream's own order, made for these samples."""
        return order._replace(size=self.size)

    def laid_out(self, order: Order) -> SampleMap:
        """As it is under that order, whose size is 0 if it may have any."""
        return self

    @property
    def blocks(self) -> Array | None:
        """Their edges, where block order may not choose its own."""
        return None


class OrderOptions(NamedTuple):
    """As the user gave them."""

    shuffle: bool = False
    seed: int = 0
    order: str = "auto"
    shuffle_window: int | None = None
    remainder: str = "auto"
    wants_padding: bool = False  # under "auto", since it is shuffled or marks it with `Valid`
    share_of_window: int | None = None  # in place of the default, where a mix has too many sources for that


class ErrorPolicy(NamedTuple):
    skips: bool = False
    max_errors: int | None = None


@dataclass(frozen=True, eq=False)
class Source:
    records: Records
    selection: Selection
    schema: Schema
    transform: Transform | None = None
    options: OrderOptions = OrderOptions()  # noqa: RUF009
    errors: ErrorPolicy = ErrorPolicy()  # noqa: RUF009
    as_tuple: tuple[FeaturePath, ...] = ()
    samples: SampleMap | None = None  # else each is one record. With one, `selection` is in the order of blocks.
    place_name: str = ""  # of the feature that is to say which of a mix's sources a sample is from

    @property
    def size(self) -> int:
        return self.samples.size if self.samples else len(self.selection)

    @property
    def is_bucketed(self) -> bool:
        return self.samples is not None and self.samples.are_batches

    def may_change(self, path: FeaturePath) -> bool:
        """Whether the user's code gets this feature."""
        return self.transform is not None and self.transform.may_change(path)

    @functools.cached_property
    def rules(self) -> Rules:
        on_uneven = self.transform.note_uneven if self.transform else None
        return self.schema.rules._replace(as_tuple=self.as_tuple, on_uneven=on_uneven)

    @property
    def mean_record_bytes(self) -> int:
        return max(self.records.stream_bytes // max(len(self.records), 1), 1)

    @property
    def window_budget(self) -> int:
        return self.options.shuffle_window or self.options.share_of_window or DEFAULT_WINDOW_BYTES

    @property
    def is_counted(self) -> bool:
        return self.records.shards.is_counted

    @property
    def uncounted_order(self) -> Order:
        """As far as it is known without the number of records."""
        options = self.options
        remainder = "pad" if options.remainder == "auto" and options.wants_padding else options.remainder
        return Order(UNCOUNTED, options.seed, options.shuffle, remainder)

    @property
    def order_name(self) -> str:
        shards = self.records.shards
        if self.options.order != "auto":
            return self.options.order
        if shards.remote and shards.has_stated_counts and self._goes_by_shards:
            return "shard"
        return "block" if self.records.has_slow_seeks else "global"

    @property
    def _goes_by_shards(self) -> bool:
        """Whether its samples are records, in stored order."""
        is_plain = isinstance(self.records, ShardRecords) and not self.samples
        return is_plain and (self.options.shuffle or self.selection.sorted_with_places()[1] is None)

    @functools.cached_property
    def order(self) -> Order:
        options, order = self.options, self.uncounted_order._replace(size=len(self.selection))
        if (name := self.order_name) != "global":
            # The other sources do the shuffling there, and small blocks would be slow to reach.
            fewest_blocks = {"fewest_blocks": 1} if options.share_of_window else {}
            order = order.in_blocks(self.mean_record_bytes, self.window_budget, **fewest_blocks)
            order = order._replace(blocks="shard" if name == "shard" else "" if options.shuffle else "dealt")
        return order if self.samples is None else self.samples.fitted(order)

    def blocks(self, order: Order) -> Array | None:
        """Their edges, where the order may not choose its own. Steps and rows have a block for each shard's worth."""
        if order.blocks != "shard":
            return self.samples.blocks if self.samples else None
        edges = offsets_of(self.records.shards.counts)
        if not self._goes_by_shards:
            return np.unique(np.arange(len(edges)) * order.size // (len(edges) - 1))
        return np.unique(self.block_selection.count_below(edges))

    def index(self, order: Order | None = None) -> None:
        """Makes the indexes that reading needs, all at once. Shard order needs none."""
        if not (order and order.blocks == "shard" and self._goes_by_shards):
            self.records.shards.index(self._own_shards)

    @functools.cached_property
    def _own_shards(self) -> tuple[int, ...]:
        return self.records.shards.holding(getattr(self.records, "selection", self.selection))

    @functools.cached_property
    def _earlier(self) -> dict[int, Source]:
        return {}

    def before_growth(self, stored: int) -> Source:
        if stored and stored not in self._earlier:
            records = self.records.before_growth(stored)
            samples = self.samples and self.samples.among(self.selection.are_below(len(records)))
            selection = self.selection.below(len(records))
            self._earlier[stored] = replace(self, records=records, selection=selection, samples=samples)
        return self._earlier[stored] if stored else self

    def under(self, order: Order) -> Source:
        """What an order's indexes stand for."""
        source = self.before_growth(order.stored)
        samples = source.samples and source.samples.laid_out(order)
        return source if samples is source.samples else replace(source, samples=samples)

    def renewed(self, order: Order) -> Order:
        """With the same settings, for a new epoch."""
        return order._replace(size=self.under(order._replace(size=0, stored=0)).size, stored=0)

    def order_saved_as(self, saved: Mapping[str, Any]) -> Order:
        """Raises unless it is of this data, or of its first shards."""
        order, fingerprint = saved_order(saved), saved["data"].partition("/")[0]
        stored = self.records.shards.stored_before_growth(fingerprint, by_listing=self._is_told_by_listing(order))
        then = self.under(order._replace(stored=stored))
        return load_order(saved, self.order._replace(size=then.size, stored=stored), then.identity(order))

    def _is_told_by_listing(self, order: Order) -> bool:
        return order.blocks == "shard" and isinstance(self.records, ShardRecords)

    def identity(self, order: Order) -> SourceIdentity:
        return self._identity_by_listing if self._is_told_by_listing(order) else self._identity_by_content

    @functools.cached_property
    def _identity_by_content(self) -> SourceIdentity:
        return self._identity(self.records.fingerprint(), self.records.marks())

    @functools.cached_property
    def _identity_by_listing(self) -> SourceIdentity:
        shards, stored = self.records.shards, len(self.records)
        marks = {} if shards.has_stated_counts else self.records.marks()
        return self._identity(shards.fingerprint(stored, by_listing=True), marks)

    def _identity(self, data: str, marks: Mapping[str, list[str]]) -> SourceIdentity:
        fingerprint = f"{data}/{self.selection.fingerprint()}"
        fingerprint += f"/{self.samples.fingerprint()}" if self.samples else ""
        chosen = self.options.order != "auto", self.options.shuffle_window is not None, self.options.remainder != "auto"
        return SourceIdentity(fingerprint, *chosen, marks)

    @functools.cached_property
    def block_selection(self) -> Selection:
        """A shuffled block must be neighbours in the files, whatever order they were selected in."""
        return self.selection.sorted_with_places()[0] if self.options.shuffle else self.selection

    @functools.cached_property
    def footprint(self) -> Footprint:
        footprint = self.schema.footprint
        if footprint.growth and self.records.may_be_sparse:
            return footprint._replace(inflates=True)
        return footprint

    @property
    def is_even(self) -> bool:
        """Whether no record is far larger than the mean, so that the plan need not look sizes up."""
        largest = self.records.largest_size
        return largest is not None and largest <= 2 * self.mean_record_bytes

    def records_for(self, request: Request) -> Records:
        return self.before_growth(request.stored).records.in_epoch(request.epoch, request.in_blocks)

    def in_groups(self, selection: Selection, most_records: int, most_bytes: int) -> Iterator[Array]:
        """For a reader of all records, outside an epoch."""
        records = self.records.in_epoch(0, bool(self.order.block_records))
        for numbers in selection.in_parts(most_records):
            sizes = records.sizes(numbers) + self.schema.footprint.fixed_bytes
            yield from (numbers[part] for part in split_by_size(sizes, most_bytes))

    def seeds(self, epoch: int, numbers: Array, repeats: Array | None) -> Array:
        """For each record's augmentation. `repeats` says how often it was selected before."""
        seeds = random_bits(derive_key(Use.AUGMENTATION, self.options.seed, epoch), numbers)
        return seeds if repeats is None else np.where(repeats > 0, random_bits(seeds, repeats), seeds)

    def members(self, epoch: int, indexes: Array, in_blocks: bool = False) -> Members:
        selection = self.block_selection if in_blocks else self.selection
        indexes, draws, counts = (indexes, None, None) if self.samples is None else self.samples.members(epoch, indexes)
        repeats = selection.repeats_at(indexes)
        if draws is not None:
            repeats = draws if repeats is None else draws << 24 | repeats
        return Members(selection.at(indexes), repeats, counts)

    def request(self, index: int, epoch: int, order: Order, indexes: Array, valid: Array, rows: Array) -> Request:
        """Under global order. The records of a batch all have its row."""
        numbers, repeats, counts = self.members(epoch, indexes)
        if counts is not None:
            valid, rows = valid.repeat(counts), rows.repeat(counts)
        return Request(index, epoch, numbers, valid, self.seeds(epoch, numbers, repeats), rows, stored=order.stored)
