"""Whether an index describes a shard as it is now. A sample of its bytes cannot tell an edit."""

from __future__ import annotations

import hashlib
import os

from ...errors import CorruptRecordError
from ...formats.container import Layout
from ...storage.files import FileInfo, display_name, is_url, public_url, version_identity
from .shard_index import ShardFacts, ShardIndex

_KEPT_STAMPS = 16


def file_identity(file: FileInfo) -> str:
    """A name that stays the same from run to run, and holds no secret."""
    if not is_url(file.path):
        return os.path.realpath(file.path)
    if public_url(file.path) == file.path:
        return file.path
    return version_identity(file)


def place_of(file: FileInfo) -> str:
    return hashlib.sha256(os.fsencode(file_identity(file))).hexdigest()[:32]


def stamp_of(file: FileInfo) -> str:
    # The Hub's version is a commit and the file's own hash. Most commits leave the file alone.
    version = file.version.split()[-1] if file.path.startswith("hf://") else file.version
    return f"{place_of(file)} {file.changed_ns} {version}"


def stamps_for(file: FileInfo, digest: str, earlier: ShardFacts | None) -> list[str]:
    """Replicas of one object may each state a version of their own, so all that had this digest are kept."""
    same = earlier.stamps if earlier and digest and earlier.digest == digest else ()
    return list(dict.fromkeys([stamp_of(file), *same]))[:_KEPT_STAMPS]


def is_of_this_version(facts: ShardFacts, file: FileInfo) -> bool:
    if facts.stamps:
        return facts.size == file.size and stamp_of(file) in facts.stamps
    return facts.size == file.size and facts.version in (file.version, file.version.partition(" ")[0])


def came_with_a_copy(facts: ShardFacts, file: FileInfo) -> bool:
    """An index that was made for this very path and another version is of the shard before an edit."""
    return facts.version == file.version or not any(stamp.startswith(place_of(file)) for stamp in facts.stamps)


def refuse_if_shrunk(file: FileInfo, layout: Layout, earlier: ShardIndex, index_path: str) -> None:
    """A cut between two records leaves an intact file. Only an earlier index shows it."""
    old, kept = earlier.offsets(), len(layout.offsets)
    first_checksums = {digest.partition(":")[0] for digest in (earlier.facts.digest, layout.digest)} - {""}
    if len(old) > kept and not layout.damage and len(first_checksums) < 2 and (old[:kept] == layout.offsets).all():
        raise CorruptRecordError(
            f"{file.name} is cut short: it ends after {kept - 1:,} of the {len(old) - 1:,} records that it had. "
            f"Fetch it again. If it was shortened on purpose, delete its old index, {display_name(index_path)}"
        )
