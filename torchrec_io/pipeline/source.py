"""All that the stages know of a dataset."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .._util.arrays import Array
from ..features.columns import Columns, FeaturePath, Rules
from ..features.footprint import Footprint
from ..features.schema import Schema
from ..order.permutation import Use, derive_key, random_bits
from ..order.shares import DEFAULT_WINDOW_BYTES, Order
from ..order.state import SourceIdentity
from ..records.protocol import Records
from ..records.selection import Selection
from .request import Request

MEMORY_BUDGET = 1 << 30  # of a loader: for its prefetched jobs, and again for its windows


class Transform(Protocol):
    """The user's code. It draws from generators that the whole process shares, so it never runs on our threads."""

    def __call__(self, columns: Columns, numbers: Array, seeds: Array) -> Columns: ...
    def may_change(self, path: FeaturePath) -> bool: ...
    def note_uneven(self, path: FeaturePath) -> None: ...


class OrderOptions(NamedTuple):
    """As the user gave them."""

    shuffle: bool = False
    seed: int = 0
    order: str = "auto"
    shuffle_window: int | None = None
    remainder: str = "auto"
    wants_padding: bool = False  # under "auto", since it is shuffled or marks it with `Valid`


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

    @functools.cached_property
    def rules(self) -> Rules:
        on_uneven = self.transform.note_uneven if self.transform else None
        return self.schema.rules._replace(as_tuple=self.as_tuple, on_uneven=on_uneven)

    @property
    def mean_record_bytes(self) -> int:
        return max(self.records.stream_bytes // max(len(self.records), 1), 1)

    @property
    def window_budget(self) -> int:
        return self.options.shuffle_window or DEFAULT_WINDOW_BYTES

    @functools.cached_property
    def order(self) -> Order:
        options = self.options
        remainder = "pad" if options.remainder == "auto" and options.wants_padding else options.remainder
        order = Order(len(self.selection), options.seed, options.shuffle, remainder)
        if options.order == "block" or (options.order == "auto" and self.records.has_slow_seeks):
            return order.in_blocks(self.mean_record_bytes, self.window_budget)
        return order

    @functools.cached_property
    def identity(self) -> SourceIdentity:
        fingerprint = f"{self.records.fingerprint()}/{self.selection.fingerprint()}"
        chosen = self.options.order != "auto", self.options.shuffle_window is not None, self.options.remainder != "auto"
        return SourceIdentity(fingerprint, *chosen, self.records.marks())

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

    @functools.cached_property
    def is_even(self) -> bool:
        """Whether no record is far larger than the mean, so that the plan need not look sizes up."""
        largest = self.records.largest_size
        return largest is not None and largest <= 2 * self.mean_record_bytes

    def records_for(self, request: Request) -> Records:
        return self.records.in_epoch(request.epoch, request.in_blocks)

    def seeds(self, epoch: int, numbers: Array, repeats: Array | None) -> Array:
        """For each record's augmentation. `repeats` says how often it was selected before."""
        seeds = random_bits(derive_key(Use.AUGMENTATION, self.options.seed, epoch), numbers)
        return seeds if repeats is None else np.where(repeats > 0, random_bits(seeds, repeats), seeds)

    def numbers_and_seeds(self, epoch: int, indexes: Array) -> tuple[Array, Array]:
        numbers = self.selection.at(indexes)
        return numbers, self.seeds(epoch, numbers, self.selection.repeats_at(indexes))
