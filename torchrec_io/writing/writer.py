"""Writes samples to shards."""

from __future__ import annotations

import errno
import glob
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._util.arrays import offsets_of
from .._util.limits import RECORD_BYTES
from .._util.spans import Spans
from ..errors import FeatureError, RecordError
from ..features import specs
from ..features.encoding import stored_form
from ..features.encoding_columns import stored_columns
from ..features.schema import flatten
from ..formats import mxnet
from ..formats.registry import CONTAINERS
from ..payloads.serializing import is_mxnet_image, serialize_columns, serialize_example, serialize_mxnet_image
from ..records.index.catalog import Catalog
from ..records.patterns import normalize_path
from ..storage.files import display_name, find_file, read
from ..storage.stores import store_for
from .shard_file import ShardFile, mxnet_index_path, side_files

_SHARD_NUMBER = re.compile(r"%(0\d+)?d")
_BUFFERED_BYTES = 1 << 20
_ENCODED_AT_ONCE_BYTES = 2 << 20


def flat_names(tree: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for path, value in flatten(tree):
        if (name := "/".join(path)) in flat:
            raise FeatureError(f"two features would both be stored as {name!r}. Rename one.")
        flat[name] = value
    return flat


class RecordWriter:
    """Writes records to one file, or with `records_per_shard` or `bytes_per_shard` to a pattern such as `data-%05d`.

    `format` is "tfrecord" (`compression` "gzip" or "zlib"), "mxnet", or "chunked" ("snappy" or "gzip"). `features`
    are the specs that will read the samples; a feature without one is written by its type. A shard gets its name
    only when it is whole, so use the writer in a `with` block or call `close`.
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
        if format not in CONTAINERS:
            raise ValueError(f"format must be one of {list(CONTAINERS)}; got {format!r}.")
        self._container, self._compression = CONTAINERS[format], (compression or "").lower() or None
        if self._compression not in (choices := [None, *self._container.COMPRESSIONS]):
            raise ValueError(f"The compression of {format} must be one of {choices}; got {compression!r}.")
        for name, limit in (("records_per_shard", records_per_shard), ("bytes_per_shard", bytes_per_shard)):
            if limit is not None and not (hasattr(limit, "__index__") and limit > 0):
                raise ValueError(f"{name} must be a positive integer; got {limit!r}.")
        self._most_records, self._most_bytes = records_per_shard or 2**62, bytes_per_shard or 2**62
        self._pattern = normalize_path(path)
        self._number_field = ([None, *_SHARD_NUMBER.finditer(self._pattern, self._pattern.rfind("/") + 1)])[-1]
        if (records_per_shard or bytes_per_shard) and not self._number_field:
            raise ValueError(
                f"Several shards need a place for their number, as in 'data-%05d'; got {display_name(self._pattern)!r}."
            )
        self._specs = flat_names(features or {})
        for name, spec in self._specs.items():
            if not isinstance(spec, specs.Spec):
                raise TypeError(f"The feature {name!r} needs a spec, such as torchrec_io.Int64(); got {spec!r}.")
        self._catalog = Catalog.at(index_dir, storage_options)
        self._store, self._overwrite = store_for(self._pattern, storage_options), overwrite
        self._earlier_shards = self._existing_shards()
        self._paths: list[str] = []
        self._count = self._pending_bytes = 0
        self._pending: list[bytes] = []
        self._writes_images: bool | None = None
        self._pid, self._closed = os.getpid(), False
        self._shard: ShardFile | None = self._new_shard()

    @property
    def paths(self) -> list[str]:
        """The shards that are finished."""
        return list(self._paths)

    @property
    def num_records(self) -> int:
        return self._count

    def write(self, record: Mapping[str, Any] | bytes) -> None:
        """Write a dict of features, a protobuf message, or a payload as it is. A refused record changes nothing."""
        self._check_open()
        try:
            payload = self._serialize(record)
        except FeatureError as error:
            raise FeatureError(f"{display_name(self._pattern)}, record {self._count}: {error}") from None
        if len(payload) > _BUFFERED_BYTES:
            RECORD_BYTES.check(len(payload), f"{display_name(self._pattern)}, record {self._count}")
        self._pending.append(payload)
        self._pending_bytes += len(payload) + 16
        self._count += 1
        in_shard = (self._shard.records, self._shard.payload_bytes) if self._shard else (0, 0)
        if in_shard[0] + len(self._pending) >= self._most_records or self._pending_bytes >= min(
            _BUFFERED_BYTES, self._most_bytes - in_shard[1]
        ):
            self._flush()

    def write_columns(self, columns: Mapping[str, Any]) -> None:
        """Write one record for each row of equally long arrays, tensors or lists. For tables it is far faster."""
        self._check_open()
        flat = flat_names(dict(columns.items()))
        lengths = {name: len(column) for name, column in flat.items()}
        if len(set(lengths.values())) != 1:
            raise FeatureError(f"write_columns needs one or more columns of the same length; got {lengths}.")
        rows = next(iter(lengths.values()))
        stored = stored_columns(flat, self._specs) if rows and self._container is not mxnet else None
        if stored is None:
            for row in zip(*flat.values(), strict=True):
                self.write(dict(zip(flat, row, strict=True)))
            return
        size = sum(
            sum(map(len, filter(None, column))) if isinstance(column, list) else column.nbytes
            for column in stored.values()
        )
        step = max(_ENCODED_AT_ONCE_BYTES // (size // rows + 64 * len(stored)), 1)
        for start in range(0, rows, step):
            self._write_payloads(
                serialize_columns(
                    {key: column[start : start + step] for key, column in stored.items()}, min(step, rows - start)
                )
            )

    def close(self) -> None:
        if self._closed:
            return
        try:
            self._flush()
            self._finish_shard()
        finally:
            self._abandon()
        # What is left of a longer earlier run would be read as part of this one.
        self._remove(map(self._beside, self._earlier_shards - set(map(os.path.basename, self._paths))))

    def __enter__(self) -> RecordWriter:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._abandon()

    def __del__(self) -> None:
        if hasattr(self, "_shard") and not self._closed and self._pid == os.getpid():
            self._abandon()
            warnings.warn(
                f"The RecordWriter of {display_name(self._pattern)} was never closed, so its last shard is lost.",
                stacklevel=1,
            )

    # ---- For the converters too ----

    def _beside(self, name: str) -> str:
        return os.path.join(os.path.dirname(self._pattern), name)

    def _remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            for file in (*side_files(path, self._container), path):
                self._store.remove(file)

    def _refuse_to_replace(self, sources: Iterable[str]) -> None:
        targets = {os.path.realpath(self._beside(name)) for name in self._earlier_shards}
        for source in sources:
            if os.path.realpath(source) in targets:
                raise RecordError(f"{display_name(source)} is both the source and the output. Write to another name.")

    def _check_side_file(self, name: str, content: bytes) -> None:
        file = find_file(self._store, self._beside(name))
        if file and not self._overwrite and read(self._store.open(file)) != content:
            raise FileExistsError(
                errno.EEXIST,
                f"{file.name} exists and differs. Write to another folder, or pass overwrite=True (--overwrite)",
            )

    def _write_side_file(self, name: str, content: bytes) -> None:
        self._catalog.publish_beside(self._beside(name), content)

    def _next_shard(self) -> None:
        self._flush()
        self._finish_shard()
        self._shard = self._new_shard()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"The RecordWriter of {display_name(self._pattern)} is closed.")
        if self._pid != os.getpid():
            raise RecordError("A RecordWriter belongs to the process that made it. Give each process its own.")

    def _abandon(self) -> None:
        self._closed = True
        if self._shard:
            self._shard.discard()

    def _path_of(self, number: int) -> str:
        field = self._number_field
        return (
            self._pattern[: field.start()] + field[0] % number + self._pattern[field.end() :]
            if field
            else self._pattern
        )

    def _existing_shards(self) -> set[str]:
        """Their names within the folder."""
        if field := self._number_field:
            before, after = self._pattern[: field.start()], self._pattern[field.end() :]
            numbered = re.compile(rf"{re.escape(os.path.basename(before))}(\d+){re.escape(after)}")
            names = (
                os.path.basename(file.path) for file in self._store.glob(f"{glob.escape(before)}*{glob.escape(after)}")
            )
            found = {
                name for name in names if (match := numbered.fullmatch(name)) and field[0] % int(match[1]) == match[1]
            }
        else:
            found = {os.path.basename(self._pattern)} if find_file(self._store, self._pattern) else set()
        in_the_way = list(map(self._beside, sorted(found)))
        if self._container is mxnet and find_file(self._store, index := mxnet_index_path(self._path_of(0))):
            in_the_way.append(index)
        if in_the_way and not self._overwrite:
            raise FileExistsError(
                errno.EEXIST,
                f"{display_name(in_the_way[0])} exists. "
                "Choose another name, or pass overwrite=True (--overwrite) to replace it",
            )
        if os.path.isdir(self._pattern):
            raise IsADirectoryError(
                errno.EISDIR,
                f"{display_name(self._pattern)} is a folder. Name a file in it, or a pattern such as data-%05d",
            )
        return found

    def _serialize(self, record: Any) -> bytes:
        if isinstance(record, bytes | bytearray | memoryview):
            return bytes(record)
        if hasattr(record, "SerializeToString"):
            return record.SerializeToString()
        if not isinstance(record, Mapping):
            raise TypeError(f"write takes a dict of features, or bytes; got {type(record).__name__}.")
        features = stored_form(flat_names(record), self._specs)
        if self._container is not mxnet:
            return serialize_example(features)
        is_image = is_mxnet_image(features) and self._writes_images is not False
        if self._writes_images and not is_image:
            raise FeatureError(
                "the records before it are MXNet image records, which hold an encoded 'image', a 'label' "
                "and an 'id' only."
            )
        payload = serialize_mxnet_image(features, self._count) if is_image else serialize_example(features)
        self._writes_images = is_image
        return payload

    def _write_payloads(self, payloads: Spans) -> None:
        RECORD_BYTES.check(int(payloads.sizes.max(initial=0)), f"A record for {display_name(self._pattern)}")
        self._flush()
        self._count += len(payloads.sizes)
        self._distribute(payloads)

    def _flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if pending:
            self._distribute(Spans.of(pending))

    def _distribute(self, payloads: Spans) -> None:
        offsets, start = offsets_of(payloads.sizes + 16), 0
        try:
            while start < len(payloads.sizes):
                shard = self._shard = self._shard or self._new_shard()
                room = (
                    int(np.searchsorted(offsets, offsets[start] + self._most_bytes - shard.payload_bytes, "right")) - 1
                )
                stop = min(max(room, start + (not shard.records)), start + self._most_records - shard.records)
                shard.add(payloads.take(slice(start, stop)))
                shard.records += stop - start
                shard.payload_bytes += int(offsets[stop] - offsets[start])
                if (
                    (start := stop) < len(payloads.sizes)
                    or shard.records == self._most_records
                    or shard.payload_bytes >= self._most_bytes
                ):
                    self._finish_shard()
        except BaseException:
            self._abandon()  # part of a record may be on disk
            raise

    def _new_shard(self) -> ShardFile:
        return ShardFile(self._path_of(len(self._paths)), self._container, self._compression, self._catalog)

    def _finish_shard(self) -> None:
        if self._shard:
            self._shard.publish(overwrite=self._overwrite)
            self._paths.append(self._shard.path)
            self._shard = None
