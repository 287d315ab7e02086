"""A stream of whole batches, whose records are alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ..._util.checks import checked_numbers, optional_count
from ...derived.buckets import Buckets
from .argument_types import Numbers
from .base import refuse_if_drawn
from .iterable import IterableRecordDataset
from .tokenising import tokenised_lengths


def _lengths_of(stream: IterableRecordDataset, name: str) -> Array:
    specs = {"/".join(path): spec for path, spec in stream._processing.found_specs.items()}
    if name not in specs and callable(stream.transform):
        return tokenised_lengths(stream, name)
    stated = specs[name].value_type() if name in specs else None
    if stated and not stated.shape:  # the value itself is the length, such as a duration
        return stream.column(name)
    lengths = stream.lengths(name)
    return stream.column(name) if name not in specs and (lengths == 1).all() else lengths


def _compact(lengths: Array) -> Array:
    """A copy."""
    if lengths.dtype.kind == "f":
        return np.abs(lengths)  # -0.0 has another bit
    return lengths.astype(np.min_scalar_type(lengths.max(initial=0)))


def _numbered(given: Any, count: int) -> Array:
    keys = np.asarray(given)
    if keys.shape[:1] != (count,):
        raise ValueError(f"group needs one key for each of {count:,} records; got the shape {keys.shape}.")
    if keys.ndim == 1 and keys.dtype.kind in "biu" and 0 <= keys.min(initial=0) <= keys.max(initial=0) < 1 << 16:
        return keys.astype(np.uint16)
    return _compact(np.unique(keys, return_inverse=True, axis=0 if keys.ndim > 1 else None)[1].ravel())


def bucket(
    stream: IterableRecordDataset,
    *,
    length: str | Numbers | None = None,
    group: str | Sequence[object] | Numbers | None = None,
    batch_size: int | None = None,
    max_tokens: float | None = None,
) -> IterableRecordDataset:
    """A stream whose samples are whole batches that need little padding. Give its loader `batch_size=None`.

    If the stream is shuffled, the batches are made anew each epoch, in the same number.

    Args:
        stream: The records. To bucket a mix, bucket each of its streams.
        length: A feature, or one number for each record. A batch has like lengths. A feature that is one number, such
            as a duration, is its own length.
        group: A feature, or one key for each record, such as a number, a string or a row. A batch has one key.
        batch_size: The most records in a batch.
        max_tokens: The most that a batch's records times its longest length may be. A longer record comes alone.

    Example:
        >>> documents = rio.IterableRecordDataset("c4/*", {"ids": rio.Int64((None,))}, shuffle=True)
        >>> loader = rio.RecordLoader(rio.bucket(documents, length="ids", max_tokens=16384), batch_size=None)
    """
    if not isinstance(stream, IterableRecordDataset):
        raise TypeError(f"bucket() takes an IterableRecordDataset; got a {type(stream).__name__}. Bucket, then mix.")
    refuse_if_drawn(stream, "bucket")
    if stream._source.options.order == "shard":
        raise ValueError("bucket() picks records from within blocks, not whole shards. Leave order='shard' out.")
    batch_size = optional_count("batch_size", batch_size, 1) or stream.batch_size
    if (length is None and group is None) or (batch_size is None and max_tokens is None):
        raise ValueError("bucket() needs length= or group=, and batch_size= or max_tokens=.")
    if max_tokens is not None and (length is None or not 0 < max_tokens < math.inf):
        raise ValueError(f"max_tokens must be above 0, and needs length= to count by; got {max_tokens!r}.")
    count, source, lengths, groups = stream.num_records, stream._source, None, None
    if length is not None:
        given = _lengths_of(stream, length) if isinstance(length, str) else length
        lengths = stream._in_block_order(_compact(checked_numbers("length", given, count)))
        del given
    if group is not None:
        groups = stream._in_block_order(_numbered(stream.column(group) if isinstance(group, str) else group, count))
    seed = source.options.seed if source.options.shuffle else None
    buckets = Buckets(count, lengths, groups, batch_size, max_tokens, seed)
    if source.order.block_records:
        buckets = buckets.in_pools(source.order.window_records)
    bucketed = stream._with_samples(buckets)
    bucketed.batch_size = None
    return bucketed
