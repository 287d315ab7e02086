"""Other tools' indexes: DALI's and the `tfrecord` package's "offset size" lines, and MXNet's "key<tab>offset"."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

import numpy as np

from ..._util.arrays import Array
from ..._util.limits import RECORD_BYTES
from ..._util.threads import ordered_map
from ...errors import CorruptRecordError, RecordError
from ...formats import mxnet, tfrecord
from ...formats.container import BadFrameError, Container, Layout, Scan
from ...storage.files import ByteSource, FileInfo, Store, find_file, is_url, public_url, read
from ...storage.local import LocalStore

_ALWAYS_SCANNED_BYTES = 64 << 20  # a scan is the better check, and below this it takes no time
_SPOT_CHECKS = 8


def _find(store: Store, file: FileInfo, container: Container, folder: Path) -> tuple[str, Array | None] | None:
    """Its name, and what it lists."""
    suffixes = {mxnet.NAME: [".idx"], tfrecord.NAME: [".idx", ".tfindex", ".index"]}.get(container.NAME, [])
    path = public_url(file.path)
    stem, extension = os.path.splitext(path)
    stems = [path, stem] if extension[1:].isalpha() else [path]  # "x.tfrecord-00001-of-00004" has no extension
    names = [stem + suffix for suffix in suffixes for stem in stems]
    places: list[tuple[Store, str]] = [(store, name) for name in names if path == file.path]
    places += [(LocalStore(), str(folder / os.path.basename(name))) for name in names]
    found = list(ordered_map(lambda place: find_file(*place), places, len(places) if is_url(path) else 1))
    for (place, _), own in zip(places, found, strict=True):
        if own:
            return own.name, _listed_offsets(read(place.open(own)), container, file.size)
    return None


def _listed_offsets(text: bytearray, container: Container, size: int) -> Array | None:
    """The offsets and the stream's end, or None if this is no such index."""
    try:
        utf16 = text.startswith((b"\xff\xfe", b"\xfe\xff"))
        lines = filter(None, map(str.strip, text.decode("utf-16" if utf16 else "utf-8-sig", "replace").splitlines()))
        if container is mxnet:
            offsets = np.sort(np.fromiter((int(line.rsplit(None, 1)[-1]) for line in lines), np.int64))
            return np.append(offsets, max(size, offsets[-1] + 1) if len(offsets) else size)
        rows = np.fromiter((tuple(map(int, line.split())) for line in lines), "i8,i8")
    except (ValueError, OverflowError):
        return None
    offsets = np.append(0, rows["f0"] + rows["f1"])
    return offsets if np.array_equal(offsets[:-1], rows["f0"]) else None


def _passes_spot_checks(source: ByteSource, container: Container, offsets: Array) -> bool:
    sizes = np.diff(offsets)
    spans_the_file = len(sizes) and not offsets[0] and offsets[-1] == source.size
    if not (spans_the_file and 8 <= sizes.min() <= sizes.max() <= RECORD_BYTES.value):
        return False
    # The largest record is the likeliest to be two, of which the index lists one.
    for record in {*np.linspace(0, len(sizes) - 1, _SPOT_CHECKS).astype(int).tolist(), int(sizes.argmax())}:
        try:
            container.payload(memoryview(read(source, int(offsets[record]), int(sizes[record]))), False, 0)
        except BadFrameError:
            return False
    return True


def _compare(source: FileInfo, container: Container, name: str, listed: Array | None, layout: Layout) -> None:
    if layout.damage or (listed is not None and np.array_equal(listed, layout.offsets)):
        return
    records = len(layout.offsets) - 1
    if listed is not None and len(listed) - 1 > records and np.array_equal(listed[: records + 1], layout.offsets):
        raise CorruptRecordError(
            f"{source.name}, record {records} (byte {source.size:,}): the file is cut short. It ends here, but {name} "
            f"lists {len(listed) - 1:,} records. Fetch it again, or delete the index if that is out of date."
        )
    problem = f"{name} is not the index of {source.name}: it does not list that file's {records:,} records."
    if container is mxnet:
        raise RecordError(f"{problem} Replace it with the right one or delete it; the .rec file opens without one.")
    warnings.warn(f"{problem} It was ignored.", stacklevel=2)


def compare_with_text_index(store: Store, file: FileInfo, container: Container, folder: Path, layout: Layout) -> None:
    if found := _find(store, file, container, folder):
        _compare(file, container, *found, layout)


def layout_with_text_index(
    store: Store, file: FileInfo, source: ByteSource, container: Container, folder: Path, run: Scan, adopts: bool
) -> Layout:
    """The layout of an uncompressed shard: from a text index if there is an intact one, else from a scan."""
    if not (found := _find(store, file, container, folder)):
        return container.scan(source, None, run)
    name, listed = found
    worth_trusting = adopts and (source.remote or file.size > _ALWAYS_SCANNED_BYTES)
    if listed is not None and worth_trusting and _passes_spot_checks(source, container, listed):
        run.advance(file.size)
        return container.adopt(source, listed) or container.scan(source, None, run)
    layout = container.scan(source, None, run)
    _compare(file, container, name, listed, layout)
    return layout


def dali_lines(offsets: Array) -> bytes:
    return "".join(map("{} {}\n".format, offsets[:-1].tolist(), np.diff(offsets).tolist())).encode()


def mxnet_lines(offsets: Array) -> bytes:
    return "".join(f"{key}\t{offset}\n" for key, offset in enumerate(offsets[:-1].tolist())).encode()
