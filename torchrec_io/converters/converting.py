"""Converters for samples and for records, and what all converters share."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, cast

import numpy as np
from typing_extensions import Unpack

from .._util.arrays import Array
from .._util.checks import check_choice
from .._util.progress import Progress
from .._util.spans import Spans
from .._util.threads import ordered_map, usable_cores
from ..errors import CorruptRecordError, FeatureError
from ..features.parsing import features_of
from ..formats.container import Content
from ..order.permutation import Use, derive_key, permute
from ..payloads.messages import BadPayloadError
from ..payloads.serializing import is_mxnet_image, serialize_example
from ..records.class_names import classes_of
from ..records.patterns import Paths
from ..records.payloads import Payloads
from ..records.reads import in_parts, read_payloads
from ..records.selection import Selection, checked_indexes
from ..records.shard_records import ShardRecords
from ..records.shard_set import LONGEST_READ, ShardSet
from ..writing.record_encoder import flat_names
from ..writing.sharing import ConvertingWriter
from ..writing.writer import WriterOptions
from .sample_shapes import SampleShapes

log = logging.getLogger("torchrec_io")
_SHUFFLED_PART_BYTES = 128 << 20  # large, because each part of a shuffle may inflate all of a compressed source


class Indexable(Protocol):
    """Such as a torch Dataset, which this layer cannot import."""

    def __getitem__(self, index: Any, /) -> object: ...


def shuffled(count: int, seed: int) -> Array:
    return permute(np.arange(count), count, derive_key(Use.RECORDS, seed, "convert"))


def convert_samples(
    samples: Iterable[object] | Indexable,
    out: str | os.PathLike[str],
    *,
    names: Sequence[str] | None = None,
    num_threads: int = 1,
    **options: Unpack[WriterOptions],
) -> list[str]:
    """Write samples as records. Images and masks that have no spec become PNGs.

    Args:
        samples: An iterable or a torch Dataset, of what `RecordWriter.write` takes or of tuples.
        out: A file or pattern, as for `RecordWriter`.
        names: For the parts of a tuple, such as `["image", "label"]`.
        num_threads: That read a map-style dataset, which must allow that.
        **options: Those of `RecordWriter`.

    Returns:
        The paths of the new shards.

    Example:
        >>> rio.convert_samples([(0.5, 1), (0.25, 0)], "pairs.tfrec", names=["x", "label"])
        ['pairs.tfrec']
    """
    items: Any = samples
    count = None
    with contextlib.suppress(TypeError):
        count = len(items)
    if isinstance(samples, Mapping):
        raise TypeError("convert_samples takes samples. For a dict of columns, use convert_table.")
    if count is not None and not hasattr(samples, "__iter__"):
        items = ordered_map(items.__getitem__, range(count), num_threads)
    shapes = SampleShapes(flat_names(options.get("features") or {}))
    with ConvertingWriter(out, options) as writer, Progress("Converting", count, " records") as progress:
        for number, sample in enumerate(items):
            if isinstance(sample, tuple | list):
                fields = names or getattr(sample, "_fields", ())
                if len(fields) != len(sample):
                    raise FeatureError(
                        f"Sample {number} has {len(sample)} unnamed parts. "
                        "Pass as many names=, such as ['image', 'label']."
                    )
                sample = dict(zip(fields, sample, strict=True))
            elif names and not number:
                raise ValueError(f"names= is for tuples, and these samples are {type(sample).__name__}s. Leave it out.")
            writer.write(shapes.kept(sample, number) if isinstance(sample, Mapping) else sample)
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
            flat = {key: values.ravel() for key, values in features.items() if isinstance(values, np.ndarray)}
            records.append(serialize_example(features | flat))
    return records


def _records_of(dataset: Any) -> tuple[ShardSet, range | Array, bool]:
    """A dataset's shards, the numbers of its records in them, and whether it skips damage."""
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):  # torch's Subset
        shards, numbers, skips = _records_of(dataset.dataset)
        return shards, Selection(numbers).at(checked_indexes(dataset.indices, len(numbers))), skips
    source = getattr(dataset, "_source", None)
    if source is None or source.samples or not isinstance(source.records, ShardRecords):
        raise TypeError(
            f"convert_records copies stored records, and this {type(dataset).__name__} makes other samples. "
            "Write them with convert_samples."
        )
    if dataset.transform is not None:
        raise ValueError(
            "convert_records copies stored records, so this dataset's transform would be ignored. "
            "Set its transform to None, or write the transformed samples with convert_samples."
        )
    if source.options.shuffle:
        warnings.warn("A stream's own shuffle is not written. Pass shuffle=True to convert_records.", stacklevel=3)
    return source.records.shards, source.selection.numbers, source.errors.skips


def _is_dataset(source: object) -> bool:
    torch_data = sys.modules.get("torch.utils.data")
    return torch_data is not None and isinstance(source, torch_data.Dataset)


def _copy(payloads: Payloads, shards: ShardSet, writer: ConvertingWriter, *, skips: bool, to_mxnet: bool) -> None:
    for problem in payloads.damage.values():
        if not skips:
            raise CorruptRecordError(
                f"{problem}. To convert the intact records, pass on_error='skip' (--skip-damaged)."
            )
        log.warning("Left out %s", problem)
    records = _translated(payloads.intact(), shards, to_mxnet)
    if isinstance(records, Spans):
        writer._check_open()
        return writer._write_payloads(records)
    for record in records:
        writer.write(record)


def convert_records(
    source: Paths | Indexable,
    out: str | os.PathLike[str],
    *,
    shuffle: bool = False,
    seed: int = 0,
    on_error: str | None = None,
    **options: Unpack[WriterOptions],
) -> list[str]:
    """Copy records into other shards: another format, compression, size or order.

    Args:
        source: Shards, or a dataset of them. Its selected records are copied whole, whatever its features.
        out: A file or pattern, as for `RecordWriter`.
        shuffle: Write them in a random order.
        seed: Fixes that order.
        on_error: "skip" salvages the intact records of damaged shards and logs the others. The default is a stream's
            own setting, or else "raise".
        **options: Those of `RecordWriter`.

    Returns:
        The paths of the new shards.

    Example:
        >>> rio.convert_records(dataset.select(dataset.column("label") == 7), "sevens.tfrec")
        ['sevens.tfrec']
    """
    check_choice("on_error", on_error, (None, "raise", "skip"))
    skips = on_error == "skip"
    if _is_dataset(source):
        shards, numbers, stream_skips = _records_of(source)
        skips = stream_skips if on_error is None else skips
    else:
        storage: dict[str, Any] = {name: options.get(name) for name in ("index_dir", "storage_options")}
        shards = ShardSet.open(cast(Paths, source), allow_damage=skips, hide_bookkeeping=True, **storage)
        numbers = range(shards.num_records)
    if shuffle:
        numbers = Selection(numbers).at(shuffled(len(numbers), seed))
    part_bytes = _SHUFFLED_PART_BYTES if shards.has_slow_seeks and not isinstance(numbers, range) else LONGEST_READ
    read, threads = functools.partial(read_payloads, shards), min(usable_cores(), 4)
    with (
        ConvertingWriter(out, options) as writer,
        Progress("Converting", writer.share_of(len(numbers)), " records") as progress,
    ):
        writer.destination.refuse_to_replace([file.path for file in shards.files])
        writer.destination.add_classes(classes_of(shards))
        for own in writer.own_parts(range(len(numbers))):
            parts = in_parts(shards, numbers[own.start : own.stop], part_bytes=part_bytes)
            for payloads in ordered_map(read, parts, threads):
                progress.advance(len(payloads.numbers))
                _copy(payloads, shards, writer, skips=skips, to_mxnet=options.get("format") == "mxnet")
    return writer.paths
