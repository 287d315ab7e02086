"""One shard on its way to disk, under a name that no reader finds."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .._util.arrays import Buffer
from .._util.spans import Spans
from ..formats import mxnet
from ..formats.container import Container
from ..records.index.array_file import BadIndexError, read_array_file
from ..records.index.catalog import Catalog, beside
from ..records.index.shard_index import ShardIndex, write_index
from ..records.index.text_index import mxnet_lines
from ..storage.cache import create, partial_path, writable_folder
from ..storage.files import FileInfo, content_sample, display_name, is_url
from ..storage.local import LocalStore


def mxnet_index_path(path: str) -> str:
    return f"{path.removesuffix('.rec')}.idx"


def side_files(path: str, container: Container) -> list[str]:
    """Indexes beside a shard, which replacing it makes wrong."""
    text_indexes = [f"{path}{suffix}" for suffix in (".idx", ".index", ".tfindex")]
    return [beside(path), *text_indexes, *([mxnet_index_path(path)] if container is mxnet else [])]


@contextlib.contextmanager
def _warning_of_a_lost_index() -> Iterator[None]:
    """The shard is whole, and its first reader can scan it."""
    try:
        yield
    except OSError as error:
        warnings.warn(f"A new shard's index was not kept. {error.strerror}.", stacklevel=2)


class ShardFile:
    """`staged` is its path in the work folder, and `name` what errors call it."""

    def __init__(
        self, staged: str, name: str, mode: int, container: Container, compression: str | None, catalog: Catalog
    ) -> None:
        self.staged, self._name, self._container, self._catalog = staged, name, container, catalog
        self.records = self.payload_bytes = 0
        cache = writable_folder(catalog.folder)
        self.local = partial_path(cache / "upload") if is_url(staged) else Path(staged)
        self._index = partial_path(cache / "index")  # on disk, since many shards may wait for their names
        # Unbuffered, so that a forked child has no bytes of ours to flush.
        self._file = create(self.local, mode, buffering=0)
        self._encoder = container.encoder(self._write, compression)

    def _write(self, data: Buffer) -> None:
        rest = memoryview(data)
        try:
            while len(rest):
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            error.filename = display_name(self._name)
            raise

    def add(self, payloads: Spans) -> None:
        self._encoder.add(payloads)

    def finish(self) -> bytes | None:
        """Makes the local file whole. Returns the content of MXNet's index."""
        layout = self._encoder.finish()
        del self._encoder
        os.fsync(self._file.fileno())
        self._file.close()
        file = LocalStore().info(str(self.local))
        assert file
        if self._container is mxnet:
            layout = replace(mxnet.adopt(LocalStore().open(file), layout.offsets), digest=layout.digest)
        sample = content_sample(LocalStore().open(file))
        with _warning_of_a_lost_index():
            write_index(self._index, layout, self._container.NAME, file, sample)
        return mxnet_lines(layout.offsets) if self._container is mxnet else None

    def keep_index(self, published: FileInfo | None) -> None:
        with _warning_of_a_lost_index(), contextlib.suppress(BadIndexError):  # the cache may have been cleared
            index = ShardIndex(*read_array_file(self._index))
            if published and published.size == index.facts.size:
                self._catalog.save(published, self._container.NAME, index.layout(), index.facts.sample)
        self._index.unlink(missing_ok=True)

    def discard(self) -> None:
        """What is left on this machine. Staged files are the publication's to remove."""
        with contextlib.suppress(OSError):
            self._file.close()
        self._index.unlink(missing_ok=True)
        if is_url(self.staged):
            self.local.unlink(missing_ok=True)
