"""The files of a table that is stored in several, as Hugging Face and Spark store them."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from ..errors import RecordError
from ..records.patterns import local_path
from ..records.whole_sets import refuse_several_splits, refuse_unless_whole
from ..storage.files import FileInfo, display_name

_NO_PART = re.compile(
    r"(^|/)[._]|\.(md|py|ya?ml|crc|lock)$|(^|/)(licen[cs]e|readme)[^/]*$"
    r"|(^|/)((dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow)$",
    re.IGNORECASE,
)
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"

Keys = dict[str, Any]  # the columns that folders such as year=2020 stand for


def _root_of(pattern: str) -> str:
    return pattern if os.path.isdir(pattern) else os.path.dirname(re.split(r"[*?[]", pattern)[0]) or "."


def _files_at(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif os.path.isdir(os.path.join(path, "_delta_log")):
        raise RecordError(f"{display_name(path)} is a Delta table, which keeps deleted rows. Export it as Parquet.")
    else:
        for name in os.listdir(path):
            yield from _files_at(os.path.join(path, name))


def files_matching(pattern: str) -> Iterator[str]:
    """Of a file, a folder or a glob."""
    if os.path.isfile(pattern):
        yield pattern
        return
    root = _root_of(pattern)
    for path in [pattern] if root == pattern else glob.iglob(pattern, recursive=True):
        yield from (own for own in _files_at(path) if not _NO_PART.search(os.path.relpath(own, root)))


def _in_numeric_order(path: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))]


def _typed(keys: Sequence[Keys]) -> None:
    for name in {name for own in keys for name in own}:
        if not all(name in own for own in keys):
            raise RecordError(f"Only some parts are in a folder {name}=.... Use a pattern that matches one table.")
        are_numbers = all(re.fullmatch(rf"0|-?[1-9][0-9]{{0,17}}|{_NULL_KEY}", own[name]) for own in keys)
        for own in keys:
            own[name] = None if own[name] == _NULL_KEY else int(own[name]) if are_numbers else unquote(own[name])


def find_parts(sources: Sequence[str | os.PathLike[str]]) -> dict[str, Keys]:
    """By path, in order."""
    parts: dict[str, Keys] = {}
    for pattern in map(local_path, sources):
        paths = sorted(set(files_matching(pattern)), key=_in_numeric_order)
        if not paths:
            raise FileNotFoundError(errno.ENOENT, f"No table at {display_name(pattern)}")
        if paths != [pattern]:
            refuse_several_splits(paths, "give convert_table a list of the files")
            names = "*" if os.path.isdir(pattern) else os.path.basename(pattern)
            refuse_unless_whole([FileInfo(path, 0, "") for path in paths], names)
        for path in map(os.path.abspath, paths):
            if path in parts:
                raise RecordError(f"The table names {display_name(path)} twice. Name it once.")
            parts[path] = {}
    shared = os.path.commonpath([os.path.abspath(_root_of(local_path(source))) for source in sources])
    for path, keys in parts.items():
        keys.update(_PARTITION.findall(path.removeprefix(shared)))
    _typed(list(parts.values()))
    return parts
