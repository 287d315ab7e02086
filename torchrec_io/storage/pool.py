"""Open and mapped local files for the C path, within the process's limits."""

from __future__ import annotations

import os
import resource
import threading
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
_DESCRIPTOR, _ADDRESS, _SIZE, _MTIME, _PATH, _WANTS_MAP, _INODE, _CTIME = range(8)

_open_file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
_spare_descriptors = np.array([min(_open_file_limit // 4, 4096) if _open_file_limit > 0 else 4096], np.int64)
_pools: weakref.WeakSet[FilePool] = weakref.WeakSet()
_budget_lock = threading.Lock()


def _worth_mapping(files: Sequence[FileInfo], records: int) -> bool:
    """Whether the records are small, and the files fit what is left of the process's one budget for maps.

    Data that cannot stay in memory is bound by its disk, and a map of it would only add page tables.
    """
    own_bytes = sum(file.size for file in files)
    mapping = [pool for pool in list(_pools) if pool.maps_files]
    all_files = len(files) + sum(pool.file_count for pool in mapping)
    all_bytes = own_bytes + sum(pool.file_bytes for pool in mapping)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    fits = all_files <= _MAX_MAPPED_FILES and all_bytes <= setting("TORCHREC_IO_MAX_MAPPED_BYTES", memory // 2)
    return fits and own_bytes < records * _SMALL_RECORD_BYTES


class FilePool:
    """Files that do not fit the pool are opened for each read."""

    def __init__(self, files: Sequence[FileInfo], records: int) -> None:
        paths = [b"\0" if is_url(file.path) else os.fsencode(file.path) + b"\0" for file in files]
        self._paths = b"".join(paths)
        self._table = np.zeros((len(files), _CTIME + 1), np.int64)
        self._table[:, _DESCRIPTOR] = -1
        self._table[:, _SIZE] = [file.size for file in files]
        self._table[:, _MTIME] = [0 if is_url(file.path) else int(file.version) for file in files]
        self._table[:, _CTIME] = [file.changed_ns for file in files]
        self._table[:, _PATH] = offsets_of([len(path) for path in paths])[:-1]
        self.file_count, self.file_bytes = len(files), sum(file.size for file in files)
        with _budget_lock:
            self.maps_files = _worth_mapping(files, records)
            _pools.add(self)
        self._table[:, _WANTS_MAP] = self.maps_files
        # Not at exit, when a thread may still be reading.
        weakref.finalize(self, _native.records.release_files, self._table, _spare_descriptors).atexit = False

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

    def accept_times(self, number: int, file: FileInfo) -> None:
        self._table[number, [_MTIME, _CTIME]] = int(file.version), file.changed_ns


def _release_inherited() -> None:
    global _budget_lock
    _budget_lock = threading.Lock()  # another thread may have held it during the fork
    for pool in _pools:
        _native.records.release_files(pool._table, _spare_descriptors)
    _pools.clear()  # the child makes pools of its own


os.register_at_fork(after_in_child=_release_inherited)
