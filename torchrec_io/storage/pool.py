"""Open and mapped local files for the C path, within the process's limits."""

from __future__ import annotations

import os
import resource
import weakref
from collections.abc import Sequence

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of
from .._util.limits import setting
from .._util.spans import Spans
from .files import FileInfo, is_url

# A system call costs as much as copying about this many bytes, so larger records gain nothing from a map.
_SMALL_RECORD_BYTES = 32 << 10
_MAX_MAPPED_FILES = 16_000  # a quarter of Linux's default vm.max_map_count
_DESCRIPTOR, _ADDRESS, _SIZE, _MTIME, _PATH, _WANTS_MAP = range(6)

_open_file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
_spare_descriptors = np.array([min(_open_file_limit // 4, 4096) if _open_file_limit > 0 else 4096], np.int64)
_pools: weakref.WeakSet[FilePool] = weakref.WeakSet()


def _worth_mapping(files: Sequence[FileInfo], records: int) -> bool:
    """Data that cannot stay in memory is bound by its disk, and a map of it would only add page tables."""
    total = sum(file.size for file in files)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    fits = total <= setting("TORCHREC_IO_MAX_MAPPED_BYTES", memory // 2) and len(files) <= _MAX_MAPPED_FILES
    return fits and total < records * _SMALL_RECORD_BYTES


class FilePool:
    """Files that do not fit the pool are opened for each read."""

    def __init__(self, files: Sequence[FileInfo], records: int) -> None:
        paths = [b"\0" if is_url(file.path) else os.fsencode(file.path) + b"\0" for file in files]
        self._paths = b"".join(paths)
        self._table = np.zeros((len(files), 6), np.int64)
        self._table[:, _DESCRIPTOR] = -1
        self._table[:, _SIZE] = [file.size for file in files]
        self._table[:, _MTIME] = [0 if is_url(file.path) else int(file.version) for file in files]
        self._table[:, _PATH] = offsets_of([len(path) for path in paths])[:-1]
        self._table[:, _WANTS_MAP] = _worth_mapping(files, records)
        # Not at exit, when a thread may still be reading.
        weakref.finalize(self, _native.records.release_files, self._table, _spare_descriptors).atexit = False
        _pools.add(self)

    def read(self, files: Array, offsets: Array, into: Spans) -> list[int]:
        """Fill `into`. Returns the rows that it could not; reading those through LocalFile tells why."""
        failed = np.empty(len(files), np.uint8)
        if _native.records.read_ranges(*self.arguments, files, offsets, *into, failed):
            return np.flatnonzero(failed).tolist()
        return []

    @property
    def arguments(self) -> tuple[Array, bytes, Array]:
        """How the C path takes a pool."""
        return self._table, self._paths, _spare_descriptors

    def accept_time(self, file: int, mtime_ns: int) -> None:
        self._table[file, _MTIME] = mtime_ns


def _release_inherited() -> None:
    for pool in _pools:
        _native.records.release_files(pool._table, _spare_descriptors)


os.register_at_fork(after_in_child=_release_inherited)
