"""Writes samples to shards."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any, TypedDict, TypeVar

import numpy as np

from .._util.arrays import offsets_of
from .._util.checks import check_choice
from .._util.limits import RECORD_BYTES
from .._util.spans import Spans
from ..errors import FeatureError, LimitError, RecordError
from ..features.given_columns import as_mapping, plain_columns, row_count, rows_of, slice_of
from ..formats import mxnet
from ..formats.registry import CONTAINERS, format_names
from ..records.index.catalog import Catalog
from ..records.patterns import normalize_path
from ..storage.files import display_name
from .destination import Destination, WriterSettings
from .record_encoder import RecordEncoder, flat_names
from .shard_file import ShardFile
from .shard_names import ShardNames

Self = TypeVar("Self", bound="RecordWriter")
UNLIMITED = 2**62
_BUFFERED_BYTES = 1 << 20
_FRAME_BYTES = 16


class WriterOptions(TypedDict, total=False):
    """The keywords of RecordWriter."""

    format: str
    compression: str | None
    records_per_shard: int | None
    bytes_per_shard: int | None
    features: Mapping[str, Any] | None
    overwrite: bool
    index_dir: str | os.PathLike[str] | None
    storage_options: Mapping[str, Any] | None


class RecordWriter:
    """Writes records to one file or to numbered shards. Use it in a `with` block, or call `close`.

    Args:
        path: A file or URL. For several shards, a pattern with `%d` or `%05d`. `train-%05d-of-%05d` fills in the total.
        format: "tfrecord", "mxnet" or "chunked".
        compression: "gzip" or "zlib" for TFRecord, and "snappy" or "gzip" for chunked RecordIO. It uses all cores.
        records_per_shard: Starts a new shard after this many.
        bytes_per_shard: Starts a new shard at this size, counted before compression.
        features: The specs that will read the samples. They check shapes, rename, and choose encodings. A feature
            without one is written by its type.
        overwrite: On closing, replaces all of the pattern's old shards and removes their indexes. The new ones keep
            their permissions. A failure leaves the old ones.
        index_dir: As in `IterableRecordDataset`.
        storage_options: As in `IterableRecordDataset`.

    Raises:
        FileExistsError: If the shards exist, and `overwrite` is not set.

    Example:
        >>> with rio.RecordWriter("out/part-%05d.tfrec", records_per_shard=2) as writer:
        ...     for number in range(3):
        ...         writer.write({"number": number})
        >>> writer.paths
        ['out/part-00000.tfrec', 'out/part-00001.tfrec']
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        format: str = "tfrecord",
        compression: str | None = None,
        records_per_shard: int | None = None,
        bytes_per_shard: int | None = None,
        features: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        index_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if format in format_names() and format not in CONTAINERS:
            raise ValueError(f"The format {format!r} is read, and not written. Pass format='tfrecord'.")
        check_choice("format", format, list(CONTAINERS))
        container, codec = CONTAINERS[format], (compression or "").lower() or None
        if codec not in (choices := [None, *container.COMPRESSIONS]):
            raise ValueError(f"The compression of {format} must be one of {choices}; got {compression!r}.")
        for name, limit in (("records_per_shard", records_per_shard), ("bytes_per_shard", bytes_per_shard)):
            if limit is not None and not (hasattr(limit, "__index__") and limit > 0):
                raise ValueError(f"{name} must be a positive integer; got {limit!r}.")
        self._most_records, self._most_bytes = records_per_shard or UNLIMITED, bytes_per_shard or UNLIMITED
        pattern = normalize_path(path)
        self._name, self._is_numbered = display_name(pattern), ShardNames(pattern).is_numbered
        if (records_per_shard or bytes_per_shard) and not self._is_numbered:
            raise ValueError(f"Several shards need a place for their number, as in 'data-%05d'; got {self._name!r}.")
        self._encoder = RecordEncoder(features or {}, for_mxnet=container is mxnet)
        self._count = self._pending_bytes = self._fold = self._part = 0
        self._pending: list[bytes] = []
        self._shard: ShardFile | None = None
        self._pid, self._closed = os.getpid(), False
        self._failure: str | None = None
        catalog = Catalog.at(index_dir, storage_options)
        self._destination = self._open(WriterSettings(pattern, container, codec, catalog, overwrite))

    @property
    def paths(self) -> list[str]:
        """The shards that have their names."""
        return list(self._destination.paths)

    @property
    def num_records(self) -> int:
        """How many have been written."""
        return self._count

    def write(self, record: Mapping[str, Any] | bytes) -> None:
        """Write one record. One that is refused changes nothing.

        Args:
            record: A dict of features, a protobuf message, or a payload as it is.

        Raises:
            FeatureError: If a value cannot be stored, or does not fit its spec.

        Example:
            >>> with rio.RecordWriter("one.tfrec") as writer:
            ...     writer.write({"label": 3, "name": "cat", "embedding": torch.ones(8)})
        """
        self._check_open()
        try:
            payload = self._encoder.payload(record, self._count)
        except FeatureError as error:
            raise FeatureError(f"{self._name}, record {self._count}: {error}") from None
        if len(payload) > _BUFFERED_BYTES:
            RECORD_BYTES.check(len(payload), f"{self._name}, record {self._count}")
        try:
            self._pending.append(payload)
            self._pending_bytes += len(payload) + _FRAME_BYTES
            self._count += 1
            records, size = (self._shard.records, self._shard.payload_bytes) if self._shard else (0, 0)
            has_all_records = records + len(self._pending) >= self._most_records
            if has_all_records or self._pending_bytes >= min(self._most_bytes - size, _BUFFERED_BYTES):
                self._flush()
        except BaseException as error:
            self._fail(error)
            raise

    def write_columns(self, columns: Mapping[str, Any]) -> None:
        """Write one record for each row of equally long columns. For tables it is far faster than `write`.

        Args:
            columns: Arrays, tensors, lists, `Ragged`, `Padded` or Arrow arrays by name, such as a loader's batch.

        Example:
            >>> with rio.RecordWriter("two.tfrec") as writer:
            ...     writer.write_columns({"label": np.array([0, 1]), "ids": [[5, 6, 7], [8]]})
        """
        self._check_open()
        plain = plain_columns(flat_names(as_mapping(columns)), self._encoder.specs)
        lengths = {name: row_count(column) for name, column in plain.items()}
        if len(set(lengths.values())) != 1:
            raise FeatureError(f"write_columns needs one or more columns of the same length; got {lengths}.")
        before = self._count
        try:
            if rows := max(lengths.values()):
                self._write_rows(plain, rows)
        except BaseException as error:
            is_wholly_refused = isinstance(error, FeatureError | LimitError) and self._count == before
            if not is_wholly_refused:
                self._fail(error)
            raise

    def close(self) -> None:
        """Finish the last shard, and give every shard its name. It raises if the writer has failed.

        Example:
            >>> writer = rio.RecordWriter("empty.tfrec")
            >>> writer.close()
        """
        if self._closed and not self._failure:
            return
        self._check_open()
        try:
            self._flush()
            self._finish_shard()
            self._destination.note_published(self._publish())
        except BaseException as error:
            self._fail(error)
            raise
        self._release()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif not self._closed:
            self._fail(error)

    def __del__(self) -> None:
        if hasattr(self, "_destination") and not self._closed and self._pid == os.getpid():
            self._release()
            lost = "its last shard is" if self.paths else "its records are"
            warnings.warn(f"The RecordWriter of {self._name} was never closed, so {lost} lost.", stacklevel=1)

    def _open(self, settings: WriterSettings) -> Destination:
        return Destination(settings)

    def _publish(self) -> dict[str, str]:
        self._ensure_a_shard()
        return self._destination.publish(self._destination.staged)

    def _ensure_a_shard(self) -> None:
        if self._destination.is_empty:
            self._start_shard()
            self._finish_shard()

    def _check_open(self) -> None:
        if self._failure:
            raise RecordError(
                f"The RecordWriter of {self._name} failed earlier ({self._failure}), so its records are not all "
                "written. Write them again with a new one, and overwrite=True."
            )
        if self._closed:
            raise ValueError(f"The RecordWriter of {self._name} is closed.")
        if self._pid != os.getpid():
            raise RecordError("A RecordWriter belongs to the process that made it. Give each process its own.")

    def _fail(self, error: BaseException) -> None:
        """Part of a record may be on disk, or a buffer dropped."""
        self._failure = self._failure or type(error).__name__
        self._release()

    def _release(self) -> None:
        if not self._closed and self._pid == os.getpid():
            self._closed = True
            self._destination.release()

    def _write_rows(self, columns: dict[str, Any], rows: int) -> None:
        parts = self._encoder.payloads(columns, rows)
        if parts is not None:
            for payloads in parts:
                self._write_payloads(payloads)
            return
        was_undecided = not self._encoder.takes_columns
        for number, row in enumerate(zip(*map(rows_of, columns.values()), strict=True), 1):
            self.write(dict(zip(columns, row, strict=True)))
            if was_undecided and self._encoder.takes_columns and number < rows:
                rest = {name: slice_of(column, slice(number, rows)) for name, column in columns.items()}
                return RecordWriter._write_rows(self, rest, rows - number)

    def _write_payloads(self, payloads: Spans) -> None:
        RECORD_BYTES.check(int(payloads.sizes.max(initial=0)), f"A record for {self._name}")
        self._flush()
        self._count += len(payloads.sizes)
        self._distribute(payloads)

    def _flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if pending:
            self._distribute(Spans.of(pending))

    def _distribute(self, payloads: Spans) -> None:
        offsets, start, count = offsets_of(payloads.sizes + _FRAME_BYTES), 0, len(payloads.sizes)
        while start < count:
            shard = self._shard or self._start_shard()
            last_byte = offsets[start] + self._most_bytes - shard.payload_bytes
            fitting = int(np.searchsorted(offsets, last_byte, "right")) - 1
            stop = min(max(fitting, start + (not shard.records)), start + self._most_records - shard.records)
            shard.add(payloads.take(slice(start, stop)))
            shard.records += stop - start
            shard.payload_bytes += int(offsets[stop] - offsets[start])
            start = stop
            if start < count or shard.records == self._most_records or shard.payload_bytes >= self._most_bytes:
                self._finish_shard()

    def _start_shard(self) -> ShardFile:
        self._shard = self._destination.new_shard(self._fold, self._part)
        return self._shard

    def _finish_shard(self) -> None:
        if self._shard:
            self._destination.finish_shard(self._shard)
            self._shard = None
