"""Journals: what a writer is about to change in a folder. While one exists, the files that it names do not open."""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from typing import NamedTuple

from ..errors import RecordError, printable
from .files import Store, display_name, read

WORK_FOLDER = ".torchrec-io"  # hidden, beside the shards, and gone when no writer needs it
JOURNAL = "journal"
UNFINISHED = "unfinished"  # a journal that names the first shard of a set whose writer has not closed
_VERSION = 1


class Journal(NamedTuple):
    """Names are relative to the folder that holds the work folder."""

    pattern: str
    moves: dict[str, str]  # from each new file's name to its name in the work folder
    removals: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.moves, *self.removals]

    def to_bytes(self) -> bytes:
        return json.dumps({"version": _VERSION, **self._asdict()}, indent=1).encode()


def read_journal(store: Store, path: str) -> Journal | None:
    """None if its writer has finished meanwhile."""
    try:
        file = store.info(path)
        stored = json.loads(read(store.open(file)) if file else b"")
        journal = Journal(stored["pattern"], dict(stored["moves"]), list(stored["removals"]))
        names = [*journal.names, *journal.moves.values()]
        if stored["version"] == _VERSION and not any({"", ".."} & set(name.split("/")) for name in names):
            return journal
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise RecordError(
        f"{display_name(path)} was left by a write that did not finish, and is damaged or from a later release. "
        "Delete it, and write the shards again with overwrite=True (--overwrite)."
    )


def refuse_unfinished(store: Store, folder: str, names: Collection[str] | None, found: Collection[str] = ()) -> None:
    """Raises if a writer has begun, and not finished, to replace any of `names`; with None, any file.

    `found` are those that a folder or glob gave. They must not be the start of a set that was never completed.
    """
    if folder.startswith(("http://", "https://")) or "::" in folder:  # nothing writes there
        return
    work = os.path.join(folder, WORK_FOLDER)
    try:
        # The Hub limits requests, and its listing of the folder is at hand.
        is_absent = folder.startswith("hf://") and WORK_FOLDER not in store.names(folder)
        entries = [] if is_absent else store.names(work)
    except PermissionError:  # a bucket may allow reading and no listing
        return
    for path in (os.path.join(work, entry) for entry in entries if entry.endswith(f".{JOURNAL}")):
        journal = read_journal(store, path)
        if journal and (names is None or any(name in names for name in journal.names)):
            raise RecordError(
                f"The shards '{printable(journal.pattern)}' in {display_name(folder or '.')} are incomplete, or a mix "
                "of old and new: their writer was interrupted while it put them in place, or is still at it. If it "
                "has ended, write them again under the same name with overwrite=True (--overwrite). "
                f"{display_name(path)} lists what it had to do."
            )
    for path in (os.path.join(work, entry) for entry in entries if found and entry.endswith(f".{UNFINISHED}")):
        journal = read_journal(store, path)
        if journal and any(name in found for name in journal.names):
            raise RecordError(
                f"The shards '{printable(journal.pattern)}' in {display_name(folder or '.')} are not all there: their "
                "writer failed, was never closed, or is still at it. Write them again with overwrite=True. To read "
                f"the finished ones, list them, or delete {display_name(path)}."
            )
