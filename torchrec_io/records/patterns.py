"""From what the user wrote to a list of files."""

from __future__ import annotations

import contextlib
import errno
import itertools
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .._util.limits import PATTERN_NAMES
from .._util.threads import REMOTE_THREADS, for_each, ordered_map
from ..errors import RecordError
from ..storage.files import FileInfo, Store, display_name, is_url, public_url, read
from ..storage.journals import refuse_unfinished
from ..storage.stores import store_for
from .side_files import in_scratch_folder, may_be_a_shard, shards_among
from .whole_sets import leave_out_none_of_their_sets, refuse_unless_whole

Paths: TypeAlias = "str | os.PathLike[str] | Iterable[str | os.PathLike[str]]"

_BRACES = re.compile(r"\{(\d+)\.\.(\d+)\}|\{([^{}]*,[^{}]*)\}")
_SHARD_COUNT = re.compile(r"(.*)@(\d+)((?:\.[^/@]*)?)", re.DOTALL)


def _expand_braces(pattern: str) -> list[str]:
    choices: list[Sequence[str | int]] = []
    counts, widths, at = [], [], 0
    for match in _BRACES.finditer(pattern):
        first, last, words = match.groups()
        low, high = (0, 0) if words else sorted((int(first), int(last)))
        choices += [[pattern[at : match.start()]], sorted(words.split(",")) if words else range(low, high + 1)]
        counts.append(words.count(",") + 1 if words else high - low + 1)
        widths += [0, 0 if words else min(len(first), len(last))]
        at = match.end()
    PATTERN_NAMES.check(math.prod(counts), f"The pattern {display_name(pattern)}")
    return [
        "".join(str(part).zfill(width) for part, width in zip(parts, widths, strict=True)) + pattern[at:]
        for parts in itertools.product(*choices)
    ]


def _expand_names(pattern: str) -> list[str]:
    if match := _SHARD_COUNT.fullmatch(pattern):
        stem, count, suffix = match[1], int(match[2]), match[3]
        PATTERN_NAMES.check(count, f"The pattern {display_name(pattern)}")
        return [f"{stem}-{shard:05}-of-{count:05}{suffix}" for shard in range(count)]
    return _expand_braces(pattern)


def _refuse_several_splits(store: Store, files: list[FileInfo]) -> None:
    for file in files:
        if os.path.basename(file.path) == "dataset_info.json":
            try:
                splits = [split["name"] for split in json.loads(read(store.open(file)))["splits"]]
            except (ValueError, KeyError, TypeError, RecursionError):
                continue
            if len(splits) > 1:
                raise RecordError(
                    f"{display_name(os.path.dirname(file.path))} is a TFDS folder with the splits {splits}, and "
                    f"reading it whole would mix them. Use torchrec_io.from_tfds(folder, split={splits[0]!r}), "
                    "or a pattern that matches one split."
                )


def _shards_among(store: Store, files: list[FileInfo], pattern: str, any_splits: bool, is_glob: bool) -> list[FileInfo]:
    if not any_splits:
        _refuse_several_splits(store, files)
    shards = shards_among(store, sorted(file for file in files if not in_scratch_folder(file, pattern)))
    if not shards:
        found = f"only {len(files)} indexes or other side files, such as {files[0].name}" if files else "no files"
        hint = "" if is_glob else " Folders inside it are not searched; 'folder/**/*' does that."
        raise FileNotFoundError(errno.ENOENT, f"No shards in {display_name(pattern)}: found {found}.{hint}")
    refuse_unless_whole(shards, os.path.basename(pattern.partition("::")[0]) if is_glob else "*")
    return shards


def _is_glob(pattern: str) -> bool:
    return re.search(r"[*?[]", re.sub(r"^\w+://[^/]*", "", public_url(pattern))) is not None


def _files_at(store: Store, path: str, any_splits: bool) -> list[FileInfo]:
    if _is_glob(path) and (is_url(path) or not os.path.lexists(path)):
        return _shards_among(store, store.glob(path), path, any_splits, is_glob=True)
    try:
        if file := store.info(path):
            return [file]
        files = store.list(path)
    except FileNotFoundError:
        # A bucket has no folders, only names that start alike.
        if not is_url(path) or path.startswith("http") or not (files := store.list(path)):
            raise
    return _shards_among(store, files, path, any_splits, is_glob=False)


def _whole_files_at(store: Store, path: str, any_splits: bool) -> list[FileInfo]:
    try:
        return _files_at(store, path, any_splits)
    except (FileNotFoundError, RecordError):
        for folder in (os.path.dirname(path), path):  # an interrupted write may be why
            if is_url(folder) == is_url(path) and not _is_glob(folder):
                refuse_unfinished(store, folder, None)
        raise


def _refuse_unfinished(
    paths: Iterable[str], given_names: set[str], storage_options: Mapping[str, Any] | None, threads: int
) -> None:
    names: dict[str, set[str]] = defaultdict(set)
    for folder, name in map(os.path.split, paths):
        names[folder].add(name)

    def check(folder: str) -> None:
        refuse_unfinished(store_for(folder, storage_options), folder, names[folder], names[folder] - given_names)

    for_each(check, names, threads)


def _as_from_a_glob(files: list[FileInfo]) -> list[FileInfo]:
    store = store_for(files[0].path)
    files = shards_among(store, files) or files
    folders = {os.path.dirname(file.path) for file in files}
    neighbours = [file for folder in folders for file in store.list(folder) if may_be_a_shard(file)]
    if leave_out_none_of_their_sets(files, neighbours):
        refuse_unless_whole(files)
    return files


def _listed_at_once(paths: Sequence[str], storage_options: Mapping[str, Any] | None) -> dict[str, FileInfo]:
    """Many names in one folder of a bucket take one listing, in place of a request each. It may be forbidden."""
    start = os.path.commonprefix(paths)  # noqa: RUF071  a listing's prefix may end inside a name
    is_bucket = start.startswith(("s3:", "s3a:", "gs:", "gcs:"))
    if not is_bucket or len(paths) <= 2 * REMOTE_THREADS or any(map(_is_glob, paths)) or start.count("/") < 3:
        return {}
    with contextlib.suppress(PermissionError):
        return {file.path: file for file in store_for(start, storage_options).glob(f"{start}*")}
    return {}


def normalize_path(path: str | os.PathLike[str]) -> str:
    text = os.fsdecode(path).removeprefix("file://")
    return text if is_url(text) else os.path.expanduser(text)


def local_path(path: str | os.PathLike[str]) -> str:
    if is_url(text := normalize_path(path)):
        raise RecordError(
            f"{display_name(text)} is a URL, and tables and images are read from disk. Download it first."
        )
    return text


def find_shards(
    source: Paths,
    storage_options: Mapping[str, Any] | None = None,
    *,
    any_splits: bool = False,
    from_a_shell: bool = False,
) -> list[FileInfo]:
    entries = [source] if isinstance(source, str | bytes | os.PathLike) else list(source)
    if not entries:
        raise FileNotFoundError(errno.ENOENT, "No shards: the source is an empty list.")
    paths = []
    for pattern in map(normalize_path, entries):
        paths += [pattern] if not is_url(pattern) and os.path.lexists(pattern) else _expand_names(pattern)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No shards: the pattern names no files.")
    threads = REMOTE_THREADS if any(map(is_url, paths)) else 1

    listed = _listed_at_once(paths, storage_options)

    def files_at(path: str) -> list[FileInfo]:
        if path in listed:
            return [listed[path]]
        return _whole_files_at(store_for(path, storage_options), path, any_splits)

    files = list(itertools.chain.from_iterable(ordered_map(files_at, paths, threads)))
    if from_a_shell:
        files = _as_from_a_glob(files)
    seen: dict[str, FileInfo] = {}
    for file in files:
        identity = file.path if is_url(file.path) else os.path.realpath(file.path)
        if (earlier := seen.setdefault(identity, file)) is not file:
            alias = "" if earlier.path == file.path else f" (also as {earlier.name})"
            raise RecordError(
                f"The source names {file.name} twice{alias}, so its records would come twice. "
                "Name it once; to draw it more often, use torchrec_io.mix."
            )
    given_names = set() if from_a_shell else set(map(os.path.basename, paths))
    _refuse_unfinished({*seen, *(file.path for file in files)}, given_names, storage_options, threads)
    return files
