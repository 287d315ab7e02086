"""Converters for samples and for records, and what all converters share."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._util.arrays import Array
from .._util.progress import Progress
from .._util.spans import Spans
from .._util.threads import ordered_map, usable_cores
from ..errors import CorruptRecordError, FeatureError
from ..features.parsing import features_of
from ..formats.container import Content
from ..order.permutation import Use, derive_key, permute
from ..payloads.messages import BadPayloadError
from ..payloads.serializing import is_mxnet_image, serialize_example
from ..records.patterns import Paths
from ..records.payloads import Payloads
from ..records.reads import in_parts, read_payloads
from ..records.shard_set import ShardSet
from .writer import RecordWriter

log = logging.getLogger("torchrec_io")
_SHUFFLED_PART_BYTES = 128 << 20  # large, because each part of a shuffle may inflate all of a compressed source


@contextlib.contextmanager
def all_or_nothing(out: str | os.PathLike[str], options: Mapping[str, Any]) -> Iterator[RecordWriter]:
    """The first shards of a conversion that failed would pass for all of it."""
    writer = RecordWriter(out, **options)
    try:
        with writer:
            yield writer
    except BaseException:
        writer._remove(writer.paths)
        raise


def shuffled(count: int, seed: int) -> Array:
    return permute(np.arange(count), count, derive_key(Use.RECORDS, seed, "convert"))


def convert_samples(
    samples: Any,
    out: str | os.PathLike[str],
    *,
    names: Sequence[str] | None = None,
    num_threads: int = 1,
    **options: Any,
) -> list[str]:
    """Write an iterator or a torch Dataset. Tuples, such as (image, label), need `names`. Returns the shards' paths.

    With `num_threads`, a map-style dataset is read on that many threads, which it must allow. Other options are
    RecordWriter's.
    """
    count = None
    with contextlib.suppress(TypeError):
        count = len(samples)
    if isinstance(samples, Mapping):
        raise TypeError("convert_samples takes samples. For a dict of columns, use convert_table.")
    if count is not None and not hasattr(samples, "__iter__"):
        samples = ordered_map(samples.__getitem__, range(count), num_threads)
    with all_or_nothing(out, options) as writer, Progress("Converting", count, " records") as progress:
        for number, sample in enumerate(samples):
            if isinstance(sample, tuple | list):
                fields = names or getattr(sample, "_fields", ())
                if len(fields) != len(sample):
                    raise FeatureError(
                        f"Sample {number} has {len(sample)} unnamed parts. "
                        "Pass as many names=, such as ['image', 'label']."
                    )
                sample = dict(zip(fields, sample, strict=True))
            writer.write(sample)
            progress.advance(1)
    return writer.paths


def _translated(payloads: Payloads, shards: ShardSet, to_mxnet: bool) -> list[Any] | Spans:
    """Payloads keep their bytes, except those that only MXNet's container marks as images or as SageMaker records."""
    if to_mxnet and len(set(payloads.contents.tolist())) <= 1 and Content.INSIGHTFACE not in payloads.contents:
        return payloads.spans
    if not payloads.contents.any():
        return payloads.spans
    records: list[Any] = []
    for row, content in enumerate(payloads.contents.tolist()):
        try:
            features = None if content == Content.EXAMPLE else dict(features_of(payloads, row))
            if features and any(getattr(values, "dtype", None) == np.float64 for values in features.values()):
                raise BadPayloadError(
                    "it holds float64 values, which an Example cannot. Convert it with convert_samples and a Raw spec"
                )
        except BadPayloadError as error:
            raise FeatureError(f"{shards.describe(int(payloads.numbers[row]))}: {error}.") from None
        if features is None:
            records.append(bytes(payloads.spans.view(row)))
        elif to_mxnet and is_mxnet_image(features):
            records.append({key.name: values for key, values in features.items()})
        else:
            records.append(
                serialize_example(
                    {
                        key: values.ravel() if isinstance(values, np.ndarray) else values
                        for key, values in features.items()
                    }
                )
            )
    return records


def convert_records(
    source: Paths,
    out: str | os.PathLike[str],
    *,
    shuffle: bool = False,
    seed: int = 0,
    on_error: str = "raise",
    **options: Any,
) -> list[str]:
    """Copy records into other shards: another format, compression, size or order. Returns the shards' paths.

    `on_error="skip"` salvages the sound records of damaged shards and logs the others. Other options are
    RecordWriter's.
    """
    if on_error not in ("raise", "skip"):
        raise ValueError(f"on_error must be 'raise' or 'skip'; got {on_error!r}.")
    storage: dict[str, Any] = {name: options.get(name) for name in ("index_dir", "storage_options")}
    shards = ShardSet.open(source, allow_damage=on_error == "skip", hide_bookkeeping=True, **storage)
    numbers = shuffled(shards.num_records, seed) if shuffle else range(shards.num_records)
    parts = (
        in_parts(shards, numbers, part_bytes=_SHUFFLED_PART_BYTES)
        if shuffle and shards.dear
        else in_parts(shards, numbers)
    )
    with all_or_nothing(out, options) as writer, Progress("Converting", shards.num_records, " records") as progress:
        writer._refuse_to_replace([file.path for file in shards.files])
        for payloads in ordered_map(lambda part: read_payloads(shards, part), parts, min(usable_cores(), 4)):
            progress.advance(len(payloads.numbers))
            for problem in payloads.damage.values():
                if on_error == "raise":
                    raise CorruptRecordError(
                        f"{problem}. To convert the sound records, pass on_error='skip' (--skip-damaged)."
                    )
                log.warning("Left out %s", problem)
            sound = payloads.take(~np.isin(payloads.numbers, list(payloads.damage)))
            records = _translated(sound, shards, options.get("format") == "mxnet")
            if isinstance(records, Spans):
                writer._write_payloads(records)
            else:
                for record in records:
                    writer.write(record)
    return writer.paths
