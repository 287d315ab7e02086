"""A TFDS folder's metadata, and which records a split string means."""

from __future__ import annotations

import errno
import glob
import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._util.arrays import offsets_of
from ..errors import RecordError, printable
from ..records.patterns import find_shards, normalize_path
from ..storage.files import FileInfo, display_name, find_file, read_optional
from ..storage.stores import store_for

_INFO = "dataset_info.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_READABLE = ("tfrecord", "array_record")
_EDGE = r"(?:(-?[\d_.]+)(%|shard)?)?"
_PART = re.compile(rf"([\w-]+)(?:\[{_EDGE}(:){_EDGE}\]|\[(-?\d+)shard\])?")


class Split(NamedTuple):
    names: list[str]  # with {FILEFORMAT} still to be filled in
    counts: list[int]


class Selected(NamedTuple):
    files: list[FileInfo]
    counts: list[int]
    ranges: list[range]  # of record numbers within those files


def _split(dataset: str, stored: Mapping[str, Any]) -> Split:
    counts = [int(count) for count in stored.get("shardLengths", stored.get("shard_lengths", []))]
    if min(counts, default=0) < 0 or sum(counts) >> 48 or (not counts and int(stored.get("numShards", 0))):
        raise ValueError("shardLengths")
    width, names = max(len(str(len(counts))), 5), []
    for shard in range(len(counts)):
        index, total = f"{shard:0{width}}", f"{len(counts):0{width}}"
        fields = {"DATASET": dataset, "SPLIT": stored["name"]}
        name = stored.get("filepathTemplate") or stored.get("filepath_template") or _DEFAULT_TEMPLATE
        fields |= {"SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
        for field, value in fields.items():
            name = name.replace(f"{{{field}}}", value)
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError("filepathTemplate")
        names.append(name)
    return Split(names, counts)


class Folder:
    def __init__(
        self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None, file_format: str = "auto"
    ) -> None:
        self._path, self._options = normalize_path(path).rstrip("/"), storage_options
        self._store = store_for(self._path, storage_options)
        if not find_file(self._store, f"{self._path}/{_INFO}"):
            self._path = self._only_version()
        self.name = display_name(self._path)
        info = self.json(_INFO)
        try:
            main = info.get("fileFormat") or info.get("file_format") or "tfrecord"
            formats = [main, *info.get("alternativeFileFormats", info.get("alternative_file_formats", []))]
            self.splits = {split["name"]: _split(info["name"], split) for split in info["splits"]}
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise RecordError(
                f"{self.name}/{_INFO} lacks a usable {printable(error)}. Open the shards with a pattern instead."
            ) from None
        self._formats = [name for name in formats if name in _READABLE]
        if not self._formats:
            raise RecordError(
                f"{self.name} holds {main!r} files, and from_tfds reads TFRecord and ArrayRecord. "
                "Prepare it again with file_format='array_record' or 'tfrecord'."
            )
        if file_format != "auto":
            if file_format not in self._formats:
                raise ValueError(
                    f"format must be one of {['auto', *self._formats]} for {self.name}; got {file_format!r}."
                )
            self._formats = [file_format]

    def _only_version(self) -> str:
        patterns = (f"{glob.escape(self._path)}/{depth}/{_INFO}" for depth in ("*", "*/*"))
        found = sorted(os.path.dirname(file.path) for pattern in patterns for file in self._store.glob(pattern))
        if len(found) > 1:
            raise RecordError(
                f"{display_name(self._path)} holds several TFDS datasets. Pass one of {list(map(display_name, found))}."
            )
        if not found:
            raise FileNotFoundError(errno.ENOENT, f"{display_name(self._path)} is no TFDS folder: it has no {_INFO}")
        return found[0]

    def text(self, name: str) -> str | None:
        content = read_optional(self._store, f"{self._path}/{name}")
        return None if content is None else content.decode("utf-8-sig", "replace")

    def json(self, name: str) -> Any:
        try:
            return None if (text := self.text(name)) is None else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise RecordError(f"{self.name}/{name} is not valid JSON ({error}). Fetch it again.") from None

    def select(self, spec: str) -> Selected:
        """Only the shards that hold selected records are opened."""
        parts = [own for part in spec.split("+") for own in (self.splits if part.strip() == "all" else [part])]
        firsts: dict[str, int] = {}
        counts, ranges, total = [], [], 0
        for part in parts:
            split, wanted = self._range(part.replace(" ", ""))
            for name, count, first in zip(split.names, split.counts, offsets_of(split.counts).tolist(), strict=False):
                start, stop = max(wanted.start - first, 0), min(wanted.stop - first, count)
                if start < stop:
                    if name not in firsts:
                        firsts[name], total = total, total + count
                        counts.append(count)
                    ranges.append(range(firsts[name] + start, firsts[name] + stop))
        if not ranges:
            raise ValueError(f"The split {spec!r} of {self.name} has no records.")
        return Selected(self._shards(list(firsts)), counts, ranges)

    def _shards(self, names: list[str]) -> list[FileInfo]:
        """In the first format that has them all, since people fetch only one of a dataset's formats."""
        missing = []
        for file_format in self._formats:
            paths = [f"{self._path}/{name.replace('{FILEFORMAT}', file_format)}" for name in names]
            try:
                return find_shards(paths, self._options)
            except FileNotFoundError as error:
                missing.append(display_name(error.filename) if error.filename else str(error.strerror))
        raise FileNotFoundError(
            errno.ENOENT, f"A shard that {_INFO} lists is missing: {' or '.join(missing)}. Fetch it again"
        )

    def _range(self, part: str) -> tuple[Split, range]:
        if not (match := _PART.fullmatch(part)):
            raise ValueError(
                f"{part!r} is no split. Write it as 'train', 'train[:90%]', 'train[100:200]' or 'train+test'."
            )
        name, start, start_unit, _, stop, stop_unit, one_shard = match.groups()
        if name not in self.splits:
            raise ValueError(f"{self.name} has no split {name!r}. It has {list(self.splits)}.")
        split, unit = self.splits[name], start_unit or stop_unit
        total = sum(split.counts)
        if one_shard:
            start, stop, unit = one_shard, str(int(one_shard) + 1), "shard"
        if unit == "shard":
            stop = None if stop and not int(stop) else stop  # as TFDS reads it

        def record_at(edge: str | None, default: int) -> int:
            if edge is None:
                return default
            if unit == "shard":
                return sum(split.counts[: int(edge)])
            record = round(float(edge) * total / 100) if unit == "%" else int(edge)
            if abs(record) > total:
                raise ValueError(f"{part!r} reaches past the {total:,} records of {name!r}.")
            return record + total if record < 0 else record

        return split, range(record_at(start, 0), record_at(stop, total))
