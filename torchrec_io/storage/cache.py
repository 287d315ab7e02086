"""The cache folder, and how several processes write to it safely."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
import re
import stat
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, ParamSpec, TypeVar

from .files import FileInfo, display_name, is_url

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
PRIVATE = 0o600
_MOST_DELETIONS = 3
_CACHE_FILE = re.compile(r"\.rio(idx|table|feature)")


def cache_folder(chosen: str | os.PathLike[str] | None = None) -> Path:
    if chosen := chosen or os.environ.get("TORCHREC_IO_CACHE"):
        return Path(chosen).expanduser().absolute()
    base = os.environ.get("XDG_CACHE_HOME") or ("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(os.path.expanduser(base), "torchrec_io").absolute()


def writable_folder(folder: Path) -> Path:
    """`folder`, or a private one among the temporary files where that cannot be written."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
    return _substitute_for(folder)


@functools.cache
def _substitute_for(folder: Path) -> Path:
    substitute = Path(tempfile.gettempdir(), f"torchrec_io-{os.getuid()}")
    substitute.mkdir(mode=0o700, exist_ok=True)
    found = substitute.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
        substitute = Path(tempfile.mkdtemp(prefix="torchrec_io-"))
    warnings.warn(
        f"{display_name(str(folder))} cannot be written, so new indexes go to {substitute}. "
        "To keep them, pass index_dir= or set TORCHREC_IO_CACHE.",
        stacklevel=2,
    )
    return substitute


@contextlib.contextmanager
def naming_a_full_cache(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            error.errno,
            f"The cache folder {display_name(str(path.parent))} has no room for an index. "
            "Free some, or choose another folder with index_dir= or TORCHREC_IO_CACHE",
        ) from None


def outlives_cache_deletion(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For work that makes its folder anew, and can start over."""

    @functools.wraps(work)
    def retrying(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for _ in range(_MOST_DELETIONS):
            try:
                return work(*arguments, **options)
            except FileNotFoundError as error:
                if not _CACHE_FILE.search(str(error.filename)):
                    raise
        return work(*arguments, **options)

    return retrying


def partial_path(path: Path) -> Path:
    """A hidden name beside `path`, which no pattern for shards matches."""
    return path.with_name(f".{path.name[:200]}.{os.urandom(6).hex()}.partial")


def mode_like(shards: Iterable[str], folder: Path) -> int:
    """For a file in `folder` that is made from these shards: nobody may read it who may not read them all."""
    shards, folder = list(shards), folder.resolve()
    if any(map(is_url, shards)):
        return PRIVATE
    files = {Path(shard).resolve() for shard in shards}
    # The folders above both keep the same people from both.
    above = {parent for own in {file.parent for file in files} for parent in (own, *own.parents)}
    mode = 0o644
    try:
        group = folder.stat().st_gid if folder.stat().st_mode & stat.S_ISGID else os.getegid()
        for path in files | (above - {folder, *folder.parents}):
            found = path.stat()
            may_read = found.st_mode << 2 if stat.S_ISDIR(found.st_mode) else found.st_mode
            if not may_read & stat.S_IROTH:
                mode &= 0o640 if may_read & stat.S_IRGRP and found.st_gid == group else PRIVATE
    except OSError:
        return PRIVATE
    return mode


def create(path: Path, mode: int, buffering: int = -1) -> BinaryIO:
    return open(path, "xb", buffering, opener=functools.partial(os.open, mode=mode))


@contextlib.contextmanager
def atomic_write(path: Path, mode: int = PRIVATE) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one. It is not synced: cache files carry checksums."""
    partial = partial_path(path)
    try:
        with create(partial, mode) as out:
            yield out
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_like(shard: FileInfo, path: Path, content: bytes) -> None:
    """A file that is made from a shard, and is no more readable."""
    with atomic_write(path, mode_like([shard.path], path.parent)) as out:
        out.write(content)


@contextlib.contextmanager
def exclusive(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Whether this caller should make `path`. It only saves work, so a file system without locks says yes to all."""
    lock = path.with_name(f".{path.name}.lock")
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
            return
        except OSError:
            pass
        try:
            yield True
        finally:
            with contextlib.suppress(OSError):
                lock.unlink()
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork copied the descriptor
    finally:
        os.close(descriptor)


def remove_older_than(folder: Path, pattern: str, *, days: float) -> None:
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - days * 86400:
                path.unlink()


def note_use(path: Path) -> None:
    """So that `remove_older_than` spares it."""
    with contextlib.suppress(OSError):
        os.utime(path)
