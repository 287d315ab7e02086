"""One shard on its way to disk. It gets its name only when it is whole."""

from __future__ import annotations

import contextlib
import os
import warnings
from pathlib import Path

from .._util.arrays import Buffer
from .._util.spans import Spans
from ..formats import mxnet
from ..formats.container import Container
from ..records.index.catalog import Catalog, index_beside
from ..records.index.text_index import mxnet_lines
from ..storage.cache import partial_path, writable_folder
from ..storage.files import content_sample, display_name, is_url
from ..storage.local import LocalStore
from ..storage.stores import store_for


def mxnet_index_path(path: str) -> str:
    return f"{path.removesuffix('.rec')}.idx"


def side_files(path: str, container: Container) -> list[str]:
    """Indexes beside a shard, which replacing it makes wrong."""
    return [index_beside(path), mxnet_index_path(path) if container is mxnet else f"{path}.idx"]


class ShardFile:
    def __init__(self, path: str, container: Container, compression: str | None, catalog: Catalog) -> None:
        self.path, self._container, self._catalog = path, container, catalog
        self.records = self.payload_bytes = 0
        place = writable_folder(catalog.folder) / "upload" if is_url(path) else Path(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        self._partial = partial_path(place)
        # Unbuffered, so that a forked child has no bytes of ours to flush.
        self._file = self._partial.open("xb", buffering=0)
        self._encoder = container.encoder(self._write, compression)

    def _write(self, data: Buffer) -> None:
        rest = memoryview(data)
        try:
            while len(rest):
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            error.filename = display_name(self.path)
            raise

    def add(self, payloads: Spans) -> None:
        self._encoder.add(payloads)

    def publish(self, *, overwrite: bool) -> None:
        layout = self._encoder.finish()
        os.fsync(self._file.fileno())
        self._file.close()
        local, store = LocalStore(), store_for(self.path, self._catalog.storage_options)
        staged = local.info(str(self._partial))
        assert staged
        if self._container is mxnet:
            layout = mxnet.adopt(local.open(staged), layout.offsets)
        sample = content_sample(local.open(staged))
        for stale in side_files(self.path, self._container) if overwrite else ():
            store.remove(stale)
        store.publish(str(self._partial), self.path, overwrite=overwrite)
        published = store.info(self.path)
        assert published
        if self._container is mxnet:
            self._catalog.publish_beside(mxnet_index_path(self.path), mxnet_lines(layout.offsets))
        try:
            self._catalog.save(published, self._container.NAME, layout, sample)
        except OSError as error:  # the shard is whole, and its first reader can scan it
            warnings.warn(f"A new shard's index was not kept. {error.strerror}.", stacklevel=2)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        self._partial.unlink(missing_ok=True)
