"""Staging files in a work folder, and putting them in place as one change.

A writer's files there are called KEY.TOKEN.LABEL: the key stands for the pattern, and the token for the run.

The claim keeps two writers apart. It is locked while its writer lives, and a newcomer that finds it locked gives up.
Where no lock shows (after a kill, or from another machine), the newcomer removes the claim, and its owner fails at
the next check.

The journal makes the change whole. It is written before the first move and removed after the last, readers refuse
what it names, and the pattern's next writer carries out one that was left.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import random
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from .._util.threads import REMOTE_THREADS, for_each
from ..errors import RecordError
from ..storage.cache import writable_folder
from ..storage.files import display_name, find_file, is_url
from ..storage.journals import JOURNAL, UNFINISHED, WORK_FOLDER, Journal, read_journal
from ..storage.stores import store_for

FOLD = "{fold}"
_CLAIM = "claim"
_CLAIM_ATTEMPTS = 5
_locks: weakref.WeakSet[BinaryIO] = weakref.WeakSet()
_pauses = random.SystemRandom()  # leaves the caller's generator alone


def _close_inherited_locks() -> None:
    """A forked worker would keep a killed writer's claim alive."""
    for lock in list(_locks):
        lock.close()


os.register_at_fork(after_in_child=_close_inherited_locks)


def _is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class WorkFolder:
    """One pattern's files in the work folder."""

    def __init__(self, pattern: str, storage_options: Mapping[str, Any] | None) -> None:
        self.pattern, self.store = pattern, store_for(pattern, storage_options)
        self.root = os.path.dirname(pattern.partition(FOLD)[0])
        self.folder = os.path.join(self.root, WORK_FOLDER)
        self._key = hashlib.sha256(os.fsencode(self.relative(pattern))).hexdigest()[:16]

    def relative(self, path: str) -> str:
        return "/".join(filter(None, path.removeprefix(self.root).split("/")))

    def path(self, token: str, label: str) -> str:
        return os.path.join(self.folder, f"{self._key}.{token}.{label}")

    @property
    def unfinished_mark(self) -> str:
        """It has no token, since it outlives its run: only one that completes the set removes it."""
        return os.path.join(self.folder, f"{self._key}.{UNFINISHED}")

    def labels(self) -> dict[str, list[str]]:
        """By token."""
        found = defaultdict(list)
        for name in self.store.names(self.folder):
            if name.startswith(f"{self._key}.") and name.count(".") > 1:
                _, token, label = name.split(".", 2)
                found[token].append(label)
        return found

    def remove_uploads(self, spared_token: str) -> None:
        """Those of other runs, which were cut short."""
        names = (name for name in self.store.names(self.folder) if name.startswith(f".{self._key}."))
        self.for_each(self.store.remove, [f"{self.folder}/{name}" for name in names if spared_token not in name])

    def for_each(self, work: Callable[[Any], object], items: Iterable[Any]) -> None:
        for_each(work, items, REMOTE_THREADS if is_url(self.pattern) else 1)

    def remove(self, token: str, labels: Iterable[str]) -> None:
        self.for_each(lambda label: self.store.remove(self.path(token, label)), labels)


class Publication:
    """One run's right to a pattern."""

    def __init__(self, work: WorkFolder, token: str, cache: Path) -> None:
        self._work, self._store, self._token, self._cache = work, work.store, token, cache
        self._lock: BinaryIO | None = None
        self._is_committed = False

    def claim(self) -> None:
        for attempt in range(_CLAIM_ATTEMPTS):
            time.sleep(_pauses.uniform(0, 0.02 * attempt))  # writers that start together would all give up
            self._store.create(self._work.path(self._token, _CLAIM), b"")
            self._take_lock()
            rivals = self._work.labels()
            is_claimed = _CLAIM in rivals.pop(self._token, [])
            if is_claimed and not any(_is_locked(self._lock_path(token)) for token in rivals):
                if is_url(self._work.pattern):
                    self._work.remove_uploads(self._token)
                return self._take_over(rivals)
            self._give_up_claim()
        raise FileExistsError(
            errno.EEXIST,
            f"Another writer is writing {display_name(self._work.pattern)}. "
            "Give each writer a name of its own, or close or end the other first",
        )

    def check_claim(self) -> None:
        if not find_file(self._store, self._work.path(self._token, _CLAIM)):
            raise RecordError(
                f"Another writer has taken over {display_name(self._work.pattern)}, or {WORK_FOLDER} beside it was "
                "deleted, so this one stops. Give each writer a name of its own."
            )

    def commit(self, staged_by_path: Mapping[str, str], removals: Iterable[str]) -> None:
        work = self._work
        moves = {work.relative(path): os.path.basename(staged) for path, staged in staged_by_path.items()}
        journal = Journal(work.relative(work.pattern), moves, sorted(set(map(work.relative, removals)) - set(moves)))
        self.check_claim()
        self._store.create(work.path(self._token, JOURNAL), journal.to_bytes())
        # A newcomer removes the claim and then looks for a journal, so one of us sees the other.
        self.check_claim()
        self._is_committed = True
        self._carry_out(self._token, journal, journal.moves)
        self._is_committed = False
        self.check_claim()

    def release(self, *, keeps_files: bool) -> None:
        """Gives up the claim, and removes the run's files unless a journal still needs them."""
        try:
            labels = self._work.labels()[self._token]
            if JOURNAL in labels and not self._is_committed:
                self._work.remove(self._token, [JOURNAL])
            may_be_carried_out = JOURNAL in labels and _CLAIM not in labels  # by the writer that took over
            if not (keeps_files or self._is_committed or may_be_carried_out):
                self._work.remove(self._token, set(labels) - {_CLAIM, JOURNAL})
        finally:
            self._give_up_claim()
        self._store.remove_empty_folder(self._work.folder)

    def _lock_path(self, token: str) -> str:
        if is_url(self._work.pattern):
            return str(writable_folder(self._cache) / f".{token}.lock")
        return self._work.path(token, _CLAIM)

    def _take_lock(self) -> None:
        self._lock = open(self._lock_path(self._token), "ab", buffering=0)  # noqa: SIM115
        _locks.add(self._lock)
        with contextlib.suppress(OSError):  # a file system without locks
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def _give_up_claim(self) -> None:
        if self._lock:
            self._lock.close()
        self._store.remove(self._work.path(self._token, _CLAIM))
        self._remove_lock(self._token)

    def _remove_lock(self, token: str) -> None:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            os.unlink(self._lock_path(token))

    def _take_over(self, tokens: Iterable[str]) -> None:
        for token in tokens:
            self._work.remove(token, [_CLAIM])
            self._remove_lock(token)
            labels = self._work.labels()[token]
            if JOURNAL in labels and (journal := read_journal(self._store, self._work.path(token, JOURNAL))):
                staged = {os.path.basename(self._work.path(token, label)) for label in labels}
                left = {name: source for name, source in journal.moves.items() if source in staged}
                if not any(find_file(self._store, os.path.join(self._work.root, name)) for name in journal.names):
                    left = {}  # nothing was moved yet, or the user has cleared the folder
                self._carry_out(token, journal, left)
            self._work.remove(token, labels)

    def _carry_out(self, token: str, journal: Journal, moves: Mapping[str, str]) -> None:
        """It may be repeated. Moves come first, so that there is always a file by which readers notice."""
        work, store = self._work, self._store
        notices = self._notices(token, journal)
        for path, notice in notices.items():
            store.create(path, notice.to_bytes())
        staged = {os.path.join(work.root, name): os.path.join(work.folder, own) for name, own in moves.items()}
        work.for_each(lambda path: store.move(staged[path], path), staged)
        work.for_each(lambda name: store.remove(os.path.join(work.root, name)), journal.removals)
        for path in notices:
            store.remove(path)
            store.remove_empty_folder(os.path.dirname(path))
        store.remove(work.path(token, JOURNAL))

    def _notices(self, token: str, journal: Journal) -> dict[str, Journal]:
        """Readers look for a journal beside the shards, so each fold with a folder of its own needs one."""
        notices: dict[str, Journal] = {}
        file_name = os.path.basename(self._work.path(token, JOURNAL))
        for folder, name in map(os.path.split, journal.names):
            if folder:
                path = os.path.join(self._work.root, folder, WORK_FOLDER, file_name)
                notices.setdefault(path, Journal(journal.pattern, {}, [])).removals.append(name)
        return notices
