"""`torchrec-io convert`"""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from ..converters.converting import convert_records
from ..converters.image_files import convert_image_folders, convert_labeled_images
from ..converters.table_parts import files_matching
from ..converters.tables import convert_table
from ..errors import RecordError, plural
from ..formats.registry import is_record_file
from ..records.patterns import normalize_path
from ..records.whole_sets import refuse_several_splits
from ..storage.files import display_name
from ..storage.local import LocalStore
from ..writing.publishing import WorkFolder
from ..writing.sharing import shared_among
from ..writing.team import Team
from .launch import job_digest, rank_and_size
from .opening import find

_WRITER_OPTIONS = (
    "format",
    "compression",
    "records_per_shard",
    "bytes_per_shard",
    "overwrite",
    "index_dir",
    "storage_options",
)
_MACHINE_OPTIONS = ("index_dir", "storage_options")  # ranks may differ in them
_TABLE_NAME = re.compile(
    r"\.(parquet|jsonl?|ndjson|arrow|feather|ipc|[ct]sv)(\.(gz|bz2|xz|zstd?|lz4))?$", re.IGNORECASE
)
_TFDS_SHARD = re.compile(r"-(\w+)\.(tfrecord|array_record)-\d+-of-\d+$")
_FLAGS = {"types": "type", "on_error": "skip-damaged", "quoted": "no-quotes"}


def _is_table(path: str) -> bool:
    """Anything that is neither records nor evidently meant to be."""
    file = LocalStore().info(path)
    named_as_records = re.search(r"\.(tfrec\w*|rec|recordio)\b|-\d{5}$", os.path.basename(path))
    may_be_a_table = _TABLE_NAME.search(path) or not named_as_records
    return bool(file and may_be_a_table and not is_record_file(LocalStore().open(file)))


def _are_parts_of_a_table(sources: list[str]) -> bool:
    verdicts = (_TABLE_NAME.search(path) and _is_table(path) for source in sources for path in files_matching(source))
    return bool(next(verdicts, False)) and all(verdicts)


def _shards(options: Namespace) -> list[str]:
    paths = [file.path for file in find(options, any_splits=False)[0]]
    if len(splits := sorted({match[1] for match in map(_TFDS_SHARD.search, paths) if match})) > 1:
        raise RecordError(
            f"These TFDS shards are of the splits {splits}, which would be merged. Convert each by itself, with a "
            f"pattern such as '*-{splits[0]}.*'."
        )
    return paths


def _has_class_folders(path: str) -> bool:
    entries = [entry for entry in os.scandir(path) if not entry.name.startswith(".")]
    holds_shards = any(entry.is_file() and not _is_table(entry.path) for entry in entries)
    return any(entry.is_dir() for entry in entries) and not holds_shards


def _arrays(path: str) -> Any:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    return dict(loaded) if path.lower().endswith(".npz") else loaded


def _choose(options: Namespace) -> tuple[Callable[..., list[str]], list[Any], str]:
    first = options.source[0]
    if len(options.source) == 1 and options.labels:
        return convert_labeled_images, [options.labels, first], "labelled images"
    if _are_parts_of_a_table(options.source):
        if all(map(os.path.isfile, options.source)):  # a shell may have expanded `data/*`
            refuse_several_splits(options.source, "give convert_table a list of the files")
        return convert_table, [options.source], "tables"
    if len(options.source) == 1:
        if os.path.isdir(first) and _has_class_folders(first):
            return convert_image_folders, [first], "class folders"
        if os.path.isfile(first) and _is_table(first):
            return convert_table, [_arrays(first) if first.lower().endswith((".npy", ".npz")) else first], "tables"
    return convert_records, [_shards(options)], "shards"


def _convert(options: Namespace) -> list[str]:
    convert, arguments, kind = _choose(options)
    given = {name: value for name, value in vars(options).items() if value is not None}
    del given["command"], given["source"], given["out"]
    if convert is convert_labeled_images:
        del given["labels"]
        given.pop("shuffle", None)  # it always does
    for name in given.keys() - {*inspect.signature(convert).parameters, *_WRITER_OPTIONS}:
        raise ValueError(f"--{_FLAGS.get(name, name.replace('_', '-'))} does not apply to {kind}.")
    if "types" in given:
        given["types"] = {name: kind for name, _, kind in (pair.rpartition("=") for pair in given["types"])}
    return convert(*arguments, options.out, **given)


def _team(options: Namespace, rank: int, size: int) -> Team:
    work = {name: value for name, value in vars(options).items() if name not in _MACHINE_OPTIONS}
    return Team(WorkFolder(normalize_path(options.out), options.storage_options), rank, size, job_digest(work))


def run(options: Namespace) -> None:
    rank, size = rank_and_size()
    with shared_among(_team(options, rank, size)) if size > 1 else contextlib.nullcontext():
        paths = _convert(options)
    if not rank:
        last = f" to {display_name(paths[-1])}" if len(paths) > 1 else ""
        print(f"Wrote {plural(len(paths), 'shard')}: {display_name(paths[0])}{last}")
