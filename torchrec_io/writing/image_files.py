"""Converters for image files: class folders, or a folder with a CSV of labels."""

from __future__ import annotations

import collections
import io
import json
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Unpack

from .._util.progress import Progress
from .._util.threads import ordered_map, usable_cores
from ..errors import ImageError, LimitError, RecordError, plural, printable
from ..formats.sniffing import image_format
from ..images import pillow
from ..order.shares import even_part
from ..records.patterns import local_path
from ..storage.files import display_name
from .converting import shuffled
from .csv_file import CsvFile
from .sharing import ConvertingWriter
from .writer import WriterOptions

CLASS_NAMES_FILE = "classes.json"
_IMAGE_NAME = re.compile(r"\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|jp2|j2k)$", re.IGNORECASE)
_CLUTTER = re.compile(r"^\.|^__MACOSX$|^thumbs\.db$|^desktop\.ini$", re.IGNORECASE)
_JPEG_QUALITY = 95


class _Item(NamedTuple):
    path: Path
    name: str
    label: int
    where: str  # for errors


class _ImageStorage(NamedTuple):
    """How an image is stored."""

    size: int | tuple[int, int] | None
    raw: bool

    def features(self, item: _Item) -> dict[str, Any]:
        from PIL.Image import Resampling

        data = item.path.read_bytes()
        try:
            if not image_format(data):
                raise pillow.BadImageError("is not a JPEG, PNG, WebP, BMP, GIF, TIFF or JPEG 2000 file")
            opened = pillow.open_image(data)
            image = pillow.in_mode(opened, "RGB")  # even when the bytes are kept: better now than hours into training
        except pillow.BadImageError as error:
            raise ImageError(f"{item.where} {error}. Replace or remove it.") from None
        except LimitError as error:
            raise LimitError(f"{item.where}: {error}") from None
        if isinstance(self.size, int):
            image = image.resize(
                (self.size * image.width // min(image.size), self.size * image.height // min(image.size)),
                Resampling.BICUBIC,
            )
        elif self.size:
            image = image.resize(self.size[::-1], Resampling.BICUBIC)
        if self.raw:
            return {"image": image.tobytes(), "height": image.height, "width": image.width}
        if self.size:
            out = io.BytesIO()
            image.save(
                out, **({"format": "JPEG", "quality": _JPEG_QUALITY} if opened.format == "JPEG" else {"format": "PNG"})
            )
            data = out.getvalue()
        return {"image": data}


def _pixels(size: int | Sequence[int] | None, raw: bool) -> _ImageStorage:
    sizes = [] if size is None else [size] if isinstance(size, int) else list(size)
    if len(sizes) > 2 or not all(isinstance(side, int) and side > 0 for side in sizes):
        raise ValueError(f"size must be the shorter side, or (height, width); got {size!r}.")
    return _ImageStorage(None if not sizes else sizes[0] if len(sizes) == 1 else (sizes[0], sizes[1]), raw)


def _files_under(folder: Path, seen: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in seen:
        raise RecordError(f"{display_name(str(folder))} is a link to a folder that was already read. Remove the link.")
    seen.add(real)
    for path in sorted(path for path in folder.iterdir() if not _CLUTTER.search(path.name)):
        yield from _files_under(path, seen) if path.is_dir() else [path]


def _is_image(path: Path) -> bool:
    if _IMAGE_NAME.search(path.name):
        return True
    with path.open("rb") as file:
        return image_format(file.read(16)) is not None


def _write(
    writer: ConvertingWriter, items: Sequence[_Item], pixels: _ImageStorage, progress: Progress, named: bool
) -> None:
    for item, features in zip(items, ordered_map(pixels.features, items, usable_cores()), strict=True):
        writer.write(features | {"label": item.label} | ({"name": os.fsencode(item.name)} if named else {}))
        progress.advance(1)


def _add_class_names(writer: ConvertingWriter, classes: list[str]) -> None:
    writer.add_side_file(CLASS_NAMES_FILE, (json.dumps(classes, indent=0) + "\n").encode())


def convert_image_folders(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    size: int | tuple[int, int] | None = None,
    raw: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    **options: Unpack[WriterOptions],
) -> list[str]:
    """Write images as records of "image", "label" and "name", and return the shards' paths.

    Class names go to `classes.json` beside the shards.

    Args:
        folder: Laid out as `folder/CLASS/IMAGE`.
        out: A file or pattern, as for `RecordWriter`.
        size: Resizes to this shorter side, or height and width. Otherwise a file's bytes are kept.
        raw: Stores RGB pixels, with "height" and "width".
        shuffle: Writes them in a random order.
        seed: Fixes that order.
        **options: Those of `RecordWriter`.

    Example:
        >>> paths = rio.convert_image_folders("photos", "out/photos-%05d", shuffle=True, records_per_shard=1000)
    """
    root, pixels = Path(local_path(folder)), _pixels(size, raw)
    entries = sorted(path for path in root.iterdir() if not _CLUTTER.search(path.name))
    classes, others = [path.name for path in entries if path.is_dir()], [path for path in entries if not path.is_dir()]
    items: list[_Item] = []
    for label, name in enumerate(classes):
        for path in _files_under(root / name, set()):
            if _is_image(path):
                items.append(_Item(path, path.relative_to(root).as_posix(), label, display_name(str(path))))
            else:
                others.append(path)
    if not items:
        raise RecordError(
            f"{display_name(str(root))} has no class folders with images. "
            "Expected files such as cats/1.jpg; for a flat folder, give a CSV of labels."
        )
    if others:
        warnings.warn(
            f"Left out {plural(len(others), 'file')} that are no images of a class, such as "
            f"{display_name(str(others[0]))}.",
            stacklevel=2,
        )
    items = [items[index] for index in shuffled(len(items), seed)] if shuffle else items
    with (
        ConvertingWriter(out, options) as writer,
        Progress("Converting", writer.share_of(len(items)), " images") as progress,
    ):
        _add_class_names(writer, classes)
        for own in writer.own_parts(range(len(items))):
            _write(writer, items[own.start : own.stop], pixels, progress, named=options.get("format") != "mxnet")
    return writer.paths


def _column(table: CsvFile, name: str | None, default: int, option: str) -> int:
    if name is None and len(table.names) == 2:
        return default
    if name not in table.names:
        raise table.error(
            None, f"pass {option}= (--{option.replace('_', '-')}) as one of its columns, {printable(table.names)}"
        )
    return table.names.index(name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/").removeprefix("./")).lower()


def _labelled_items(table: CsvFile, root: Path, image_place: int, label_place: int) -> tuple[list[_Item], list[str]]:
    """A row names its image by a path under `root`, with or without the extension, in any case."""
    files: dict[str, list[Path]] = collections.defaultdict(list)
    for path in _files_under(root, set()):
        name = _folded(path.relative_to(root).as_posix())
        for alias in {name, _IMAGE_NAME.sub("", name)}:
            files[alias].append(path)
    rows, lines = [], dict[Path, int]()
    for line, cells in table:
        name, label = cells[image_place], cells[label_place]
        found = files.get(_folded(name), [])
        found = [path for path in found if name in (path.name, path.stem)] or found if len(found) > 1 else found
        if len(found) != 1:
            raise table.error(
                line, f"{display_name(str(root))} has {'several images' if found else 'no image'} called {name!r}"
            )
        if not label:
            raise table.error(line, f"{name!r} has no label")
        if lines.setdefault(found[0], line) != line:
            raise table.error(line, f"{name!r} is also on line {lines[found[0]]}. List each image once")
        rows.append((found[0], name, label, f"{table.name}, line {line}: {display_name(str(found[0]))}"))
    if not rows:
        raise table.error(None, "it has a header and no rows")
    labels = {label for _, _, label, _ in rows}
    classes = sorted(labels)
    if all(re.fullmatch(r"0|[1-9][0-9]{0,5}", label) for label in labels):  # numbers stay what they are
        classes = list(map(str, range(max(map(int, labels)) + 1)))
    numbers = {name: number for number, name in enumerate(classes)}
    return [_Item(path, name, numbers[label], where) for path, name, label, where in rows], classes


def _stratified(items: list[_Item], folds: int, seed: int) -> list[list[_Item]]:
    order = shuffled(len(items), seed)
    fold_of = np.empty(len(items), np.int64)
    fold_of[np.argsort([items[index].label for index in order], kind="stable")] = np.arange(len(items)) % folds
    return [[items[index] for index in order[fold_of == fold]] for fold in range(folds)]


def convert_labeled_images(
    labels: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    image_column: str | None = None,
    label_column: str | None = None,
    folds: int = 1,
    shards_per_fold: int | None = None,
    size: int | tuple[int, int] | None = None,
    raw: bool = False,
    seed: int = 0,
    delimiter: str | None = None,
    encoding: str | None = None,
    **options: Unpack[WriterOptions],
) -> list[str]:
    """Write the images that a CSV file lists, shuffled, as `convert_image_folders` does. Returns the shards' paths.

    Args:
        labels: The CSV file. One of two columns is read as image, label.
        folder: Holds the images.
        out: A file or pattern. With `folds`, it needs a place for their number: `"fold_{fold}_shard_%d.tfrec"`.
        image_column: Has each image's file name.
        label_column: Has each image's class.
        folds: How many parts to write, each with the same share of every class.
        shards_per_fold: How many shards each is cut into.
        size: As in `convert_image_folders`.
        raw: As in `convert_image_folders`.
        seed: Fixes the order and the folds.
        delimiter: As in `convert_table`.
        encoding: As in `convert_table`.
        **options: Those of `RecordWriter`.

    Example:
        >>> paths = rio.convert_labeled_images("labels.csv", "photos/cat", "folds/{fold}.tfrec", folds=2)
    """
    pattern, pixels = os.fspath(out), _pixels(size, raw)
    if folds < 1 or (shards_per_fold is not None and shards_per_fold < 1):
        raise ValueError(f"folds and shards_per_fold must be at least 1; got {folds} and {shards_per_fold}.")
    if folds > 1 and "{fold}" not in pattern:
        raise ValueError(
            f"Several folds need a place for their number, as in 'fold_{{fold}}_shard_%d'; got "
            f"{display_name(pattern)!r}."
        )
    table = CsvFile(labels, delimiter=delimiter, encoding=encoding)
    places = _column(table, image_column, 0, "image_column"), _column(table, label_column, 1, "label_column")
    items, classes = _labelled_items(table, Path(local_path(folder)), *places)
    if shards_per_fold and shards_per_fold > 1:
        options = options | {"records_per_shard": len(items)}  # makes the writer check the pattern; the cuts are ours
    with (
        ConvertingWriter(pattern, options, folds) as writer,
        Progress("Converting", writer.share_of(len(items)), " images") as progress,
    ):
        _add_class_names(writer, classes)
        for fold, members in enumerate(_stratified(items, folds, seed)):
            for shard in range(shards_per_fold or 1):
                numbers = range(*even_part(len(members), shards_per_fold or 1, shard))
                for own in writer.own_parts(numbers, fold=fold, cuts=not shards_per_fold):
                    part = members[own.start : own.stop]
                    _write(writer, part, pixels, progress, named=options.get("format") != "mxnet")
    return writer.paths
