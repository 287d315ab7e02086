"""The iterable dataset."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ..._util.checks import check_choice, checked_count, checked_numbers, optional_count
from ..._util.trees import shallow_copy
from ...derived.common import DerivedRecords
from ...derived.draws import Draws
from ...features.columns import FeaturePath
from ...order.shares import REMAINDERS, Placement
from ...pipeline.plan import SinglePlan
from ...pipeline.source import ErrorPolicy, OrderOptions, SampleMap
from ...records.patterns import Paths
from ..adapters.ranks import RankFinder, checked_placement
from ..loader.serving import ServingStream
from ..loader.stream_core import StreamCore
from ..transforms.processing import Processing
from .argument_types import Features, Numbers, RecordChoice, SampleTransform
from .base import DatasetBase, refuse_if_drawn


class IterableRecordDataset(DatasetBase, ServingStream):
    """Records in a reproducible order, shared out over ranks and workers so that each comes once an epoch.

    Its `len` is this rank's count of records. Each pass is a new epoch, under a stock `DataLoader` or a
    `RecordLoader`.

    Args:
        source: A path, folder, pattern or URL, or a list of them.
        features: A dict of specs. `None` gives every feature as stored, `bytes` the payload, and a protobuf message
            class or a function what it parses.
        transform: A callable on the sample, or a dict of callables by feature.
        as_tuple: Names, such as `("image", "label")`. Samples and batches are then tuples of those, and nothing else is
            decoded. A callable `transform` applies to the first alone, as in torchvision's datasets.
        format: "tfrecord", "mxnet", "chunked" or "array_record". It comes from the bytes: a stated one is checked, and
            decides only for a file whose start is damaged.
        compression: "gzip", "zlib", "snappy" or `None`. It is treated as `format` is.
        verify: Whether each payload's checksum is checked. Framing always is.
        index_dir: Where indexes are kept: a folder or a URL. By default, the cache folder.
        storage_options: For URLs: those of their fsspec package.
        shuffle: Whether each epoch has an order of its own.
        seed: Fixes the order and the augmentation. Give every rank the same.
        batch_size: The default of its `RecordLoader`.
        order: "global" is a full shuffle, "block" shuffles blocks of neighbours, and "shard" reads several whole shards
            at once. "auto" takes the first for plain local files, the last for remote TFDS folders, and "block" for
            other compressed or remote files. Choose "block" for spinning disks and network file systems too.
        shuffle_window: The bytes that block and shard order hold, 256 MiB by default: half is handed out while half is
            read.
        remainder: How ranks are evened out: "pad" repeats records, "drop" leaves some out, and "exact" lets their steps
            differ. "auto" pads a stream that is shuffled or has `Valid()`. In others nothing repeats, and a rank that
            would be a step short splits a batch.
        on_error: "raise", or "skip" to log, count and replace damaged records.
        max_errors: How many one rank may skip in an epoch. `None` sets no limit.
        rank: Of this process, where the process group's is not the one to shard by.
        world_size: The number of ranks. Give it with `rank`.

    Raises:
        FileNotFoundError: If the source matches no file.
        RecordError: If the files are no record files, or no whole dataset.
        FeatureError: If the first records show that a spec would give wrong values.

    Example:
        >>> stream = rio.IterableRecordDataset("train/*", {"image": rio.Image(), "label": rio.Int64()}, shuffle=True)
        >>> len(stream)
        64
    """

    _is_self_contained = True

    def __init__(
        self,
        source: Paths,
        features: Features = None,
        *,
        transform: SampleTransform = None,
        as_tuple: Sequence[str] | None = None,
        format: str = "auto",
        compression: str | None = "auto",
        verify: bool = True,
        index_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        batch_size: int | None = None,
        order: str = "auto",
        shuffle_window: int | None = None,
        remainder: str = "auto",
        on_error: str = "raise",
        max_errors: int | None = 100,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        check_choice("order", order, ("auto", "global", "block", "shard"))
        check_choice("remainder", remainder, REMAINDERS)
        check_choice("on_error", on_error, ("raise", "skip"))
        placement = checked_placement(rank, world_size)
        errors = ErrorPolicy(on_error == "skip", optional_count("max_errors", max_errors, 0))
        seed = checked_count("seed", seed, -(2**64))
        shuffle_window = optional_count("shuffle_window", shuffle_window, 1)
        options = OrderOptions(bool(shuffle), seed, order, shuffle_window, remainder)
        batch_size = optional_count("batch_size", batch_size, 1)
        self._open(
            source,
            features,
            transform,
            as_tuple,
            seeded=True,
            format=format,
            compression=compression,
            verify=verify,
            index_dir=index_dir,
            storage_options=storage_options,
            allow_damage=errors.skips,
            defers=True,
            counts_alone=order == "shard",
        )
        self._source = dataclasses.replace(self._source, options=options, errors=errors)
        self._start(placement, 0, batch_size)

    def _plain_class(self) -> type:
        return IterableRecordDataset

    def _start(self, placement: Placement | None, epoch: int, batch_size: int | None, evaluates: bool = False) -> None:
        wants_padding = (self._source.options.shuffle or self._processing.asks_for_valid()) and not evaluates
        options = self._source.options._replace(wants_padding=wants_padding)
        self._source = dataclasses.replace(self._source, options=options)
        core = StreamCore(SinglePlan(self._source), RankFinder(placement), (self._processing,), epoch)
        self._start_stream(core, batch_size)

    def _followed_by(self, view: Any, placement: Placement | None = None, evaluates: bool = False) -> Any:
        """It has a position of its own, which starts at this stream's epoch."""
        epoch = self._core.position.next_start().epoch
        view._start(self._core.ranks.given or placement, epoch, self.batch_size, evaluates)
        return view

    def _settings(self) -> list[str]:
        options, order = self._source.options, self._source.order_name
        shuffling = f"shuffled in {order} order with seed {options.seed}" if options.shuffle else "not shuffled"
        return [f"{shuffling}, remainder={options.remainder!r}", *super()._settings()]

    def _variant(
        self, change: Callable[[Processing], Processing], placement: Placement | None = None, evaluates: bool = False
    ) -> IterableRecordDataset:
        variant = shallow_copy(self)
        variant._processing = change(self._processing)
        variant._source = variant._processing.applied_to(self._source)
        return self._followed_by(variant, placement, evaluates)

    def _derived(self, records: DerivedRecords, features: Any, specs: Mapping[FeaturePath, Any], transform: Any) -> Any:
        return self._followed_by(super()._derived(records, features, specs, transform))

    def select(self, records: RecordChoice) -> IterableRecordDataset:
        return self._followed_by(super().select(records))

    select.__doc__ = DatasetBase.select.__doc__

    def sample(self, weights: Numbers, epoch_size: int | None = None) -> IterableRecordDataset:
        """A stream that draws records in proportion to their weights, anew each epoch.

        A record's count in an epoch is within 1 of its expectation. Each time that it comes, it is augmented anew.

        Args:
            weights: One number of 0 or more for each record.
            epoch_size: The draws of an epoch, on all ranks together. By default, the number of records.

        Example:
            >>> labels = stream.column("label")
            >>> balanced = stream.sample(1 / np.bincount(labels)[labels])
        """
        refuse_if_drawn(self, "sample")
        weights = self._in_block_order(checked_numbers("weights", weights, self.num_records)).astype(np.float64)
        if not weights.any():
            raise ValueError("All the weights are 0, so there is nothing to draw.")
        epoch_size = optional_count("epoch_size", epoch_size, 1)
        return self._with_samples(Draws(weights, epoch_size, self._source.options.seed))

    def _in_block_order(self, values: Array) -> Array:
        """Of one value for each record."""
        selection = self._source.selection
        if self._source.block_selection is selection:
            return values
        return values[np.argsort(selection.as_array(), kind="stable")]

    def _with_samples(self, samples: SampleMap) -> IterableRecordDataset:
        return self._followed_by(self._view(selection=self._source.block_selection, samples=samples))
