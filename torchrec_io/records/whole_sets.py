"""Refuses the files of a folder or a glob if their names show that they are not one whole dataset."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._util.limits import PATTERN_NAMES
from ..errors import RecordError
from ..storage.files import FileInfo, display_name

_NUMBERED = re.compile(r"(.*?)(\d+)([-_]of[-_])(\d+)([^/]*)", re.DOTALL)
_SPLIT = r"(?P<split>train|val|test|dev|eval)(ing|id|idation)?"
SPLIT_FOLDER = re.compile(rf"(?P<start>(\w{{3}}_)?){_SPLIT}(?P<end>[-_ ]?(set|data|images|\d*))", re.IGNORECASE)
_SPLIT_WORD = re.compile(rf"(?<![a-z=]){_SPLIT}(?![a-z])", re.IGNORECASE)
# What compressing, downloading or copying a file adds to its name.
_COPY_MARK = re.compile(
    r"\.(gz|gzip|zz?|zlib|deflate|snappy|bak|orig|old|te?mp|part|partial|crdownload)$|(~|_\.gstmp)$"
    r"|( \(\d+\)|( -)? copy( \d+)?)(?=(\.[^/]*)?$)",
    re.IGNORECASE,
)


def _refuse_copies(paths: Sequence[str]) -> None:
    known = set(paths)
    for path in paths:
        if (other := _COPY_MARK.sub("", path, count=1)) != path and other in known:
            raise RecordError(
                f"{display_name(other)} and {display_name(path)} are named like copies of one shard, so its records "
                "would come twice. Use a pattern that matches one of them. If they do differ, name both in a list."
            )


def _numbered_sets(paths: Iterable[str]) -> dict[str, list[re.Match[str]]]:
    """By all that comes before the number."""
    sets = defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, paths)):
        if int(match[2]) <= int(match[4]) <= PATTERN_NAMES.value:
            sets[match[1]].append(match)
    return sets


def _refuse_gaps(members: Sequence[re.Match[str]], name_pattern: str) -> None:
    start, digits, joint, total, end = members[0].groups()
    if len(totals := sorted({member[4] for member in members})) > 1:
        raise RecordError(
            f"{display_name(start)}* holds sets of {' and of '.join(totals)} shards, as when a dataset is written "
            f"twice. Choose one, as in '{display_name(start)}*{joint}{total}*', or list a pattern for each."
        )
    present = {int(member[2]) for member in members}
    first = int(int(total) in present)  # some tools count from 1
    for number in range(first, first + int(total)):
        path = f"{start}{number:0{len(digits)}}{joint}{total}{end}"
        if number not in present and fnmatch.fnmatchcase(os.path.basename(path), name_pattern):
            own_range = f"{start}{{{digits}..{digits}}}{joint}{total}{end}"
            raise RecordError(
                f"{display_name(path)} is missing: {len(present):,} of these {int(total):,} shards are there. Fetch "
                f"the rest. To read a part on purpose, list its shards or give a range: '{display_name(own_range)}'."
            )


def refuse_unless_whole(files: Sequence[FileInfo], name_pattern: str = "*") -> None:
    """A shard whose name does not match the pattern was left out on purpose."""
    paths = [file.path.partition("::")[0] for file in files]
    _refuse_copies(paths)
    for members in _numbered_sets(paths).values():
        _refuse_gaps(members, name_pattern)


def leave_out_none_of_their_sets(files: Sequence[FileInfo], neighbours: Sequence[FileInfo]) -> bool:
    """Whether a shell's `*` could have given these files."""
    named, there = (_numbered_sets(file.path for file in part) for part in (files, neighbours))
    return all(len(members) >= len(there.get(start, ())) for start, members in named.items())


def refuse_several_splits(paths: Sequence[str], advice: str) -> None:
    """By the words in which the paths differ."""
    parts = [path.split("/") for path in paths]
    shared = next((at for at, names in enumerate(zip(*parts, strict=False)) if len(set(names)) > 1), 0)
    words = (_SPLIT_WORD.finditer("/".join(own[shared:])) for own in parts)
    by_splits = {frozenset(word["split"].lower() for word in own): path for own, path in zip(words, paths, strict=True)}
    if len(names := [display_name(path) for splits, path in by_splits.items() if splits]) > 1:
        raise RecordError(
            f"{names[0]} and {names[1]} are named for different splits, which would be merged. Convert each by "
            f"itself, with a pattern that matches it alone. To merge them on purpose, {advice}."
        )
