"""Converters for image files: class folders, or a folder with a CSV of labels."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from typing_extensions import Unpack

from .._util.progress import Progress
from .._util.threads import ordered_map, usable_cores
from ..errors import RecordError
from ..order.shares import even_part
from ..records.patterns import local_path
from ..storage.files import display_name
from ..writing.sharing import ConvertingWriter
from ..writing.writer import UNLIMITED, WriterOptions
from .converting import shuffled
from .image_sources import LabelledImage, class_folders, images_in_class_folders, training_classes
from .image_storage import ImageStorage
from .label_file import LabelFile
from .labels import Classes, Labels, given_classes, labels_for


def _write(
    writer: ConvertingWriter,
    images: Sequence[LabelledImage],
    labels: Labels,
    storage: ImageStorage,
    progress: Progress,
) -> None:
    for image, features in zip(images, ordered_map(storage.features, images, usable_cores()), strict=True):
        name = {"name": os.fsencode(image.name)} if writer.takes_names else {}
        writer.write(features | {"label": labels.by_text[image.label]} | name)
        progress.advance(1)


def convert_image_folders(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    classes: Classes = None,
    size: int | tuple[int, int] | None = None,
    raw: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    **options: Unpack[WriterOptions],
) -> list[str]:
    """Write images as records of "image", "label" and "name".

    Folders that are all named by numbers keep those as labels. Class names go to `classes.json` beside the shards.

    Args:
        folder: Laid out as `folder/CLASS/IMAGE`.
        out: A file or pattern, as for `RecordWriter`.
        classes: The class names in the order of their labels, or a `classes.json`. The default is the one beside
            `out`, so that splits share one numbering.
        size: Resizes to this shorter side, or height and width, and keeps channels, depth and EXIF orientation.
            Otherwise a file's bytes are kept.
        raw: Stores upright RGB pixels, with "height" and "width".
        shuffle: Writes them in a random order.
        seed: Fixes that order.
        **options: Those of `RecordWriter`.

    Returns:
        The paths of the new shards.

    Example:
        >>> paths = rio.convert_image_folders("photos", "out/photos-%05d", shuffle=True, records_per_shard=1000)
    """
    root, storage = Path(local_path(folder)), ImageStorage(size, raw)
    given = given_classes(classes, options.get("storage_options"))
    images = images_in_class_folders(root, given)
    images = [images[index] for index in shuffled(len(images), seed)] if shuffle else images
    places = {name: display_name(str(root / name)) for name in class_folders(root)}
    with (
        ConvertingWriter(out, options) as writer,
        Progress("Converting", writer.share_of(len(images)), " images") as progress,
    ):
        labels = labels_for(places, given, writer.destination, training_classes(root))
        if len(set(labels.by_text.values())) < len(places):
            raise RecordError(
                f"Two folders in {display_name(str(root))} are named for one label, as 1 and 01 are. "
                "Join them, or list all folders in classes= (--classes)."
            )
        for own in writer.own_parts(range(len(images))):
            _write(writer, images[own.start : own.stop], labels, storage, progress)
    return writer.paths


def _stratified(images: list[LabelledImage], labels: Labels, folds: int, seed: int) -> list[list[LabelledImage]]:
    order = shuffled(len(images), seed)
    by_label = np.argsort([labels.by_text[images[index].label] for index in order], kind="stable")
    fold_of = np.empty(len(images), np.int64)
    fold_of[by_label] = np.arange(len(images)) % folds
    return [[images[index] for index in order[fold_of == fold]] for fold in range(folds)]


def convert_labeled_images(
    labels: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    image_column: str | None = None,
    label_column: str | None = None,
    classes: Classes = None,
    folds: int = 1,
    shards_per_fold: int | None = None,
    size: int | tuple[int, int] | None = None,
    raw: bool = False,
    seed: int = 0,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str | None = None,
    **options: Unpack[WriterOptions],
) -> list[str]:
    """Write the images that a CSV file lists, shuffled, as `convert_image_folders` does.

    Args:
        labels: The CSV file, with or without a header. Columns with no name are called "0", "1" and so on.
        folder: Holds the images.
        out: A file or pattern. With `folds`, it needs a place for their number: `"fold_{fold}_shard_%d.tfrec"`.
        image_column: Has each image's path, with or without `folder` before it. By default it is found.
        label_column: Has each image's class name, number or score. It is needed if several columns could be it.
        classes: As in `convert_image_folders`.
        folds: How many parts to write, each with the same share of every class.
        shards_per_fold: How many shards each is cut into.
        size: As in `convert_image_folders`.
        raw: As in `convert_image_folders`.
        seed: Fixes the order and the folds.
        delimiter: As in `convert_table`.
        quoted: As in `convert_table`.
        encoding: As in `convert_table`.
        **options: Those of `RecordWriter`.

    Returns:
        The paths of the new shards.

    Example:
        >>> paths = rio.convert_labeled_images("labels.csv", "photos/cat", "folds/{fold}.tfrec", folds=2)
    """
    pattern, storage = os.fspath(out), ImageStorage(size, raw)
    if folds < 1 or (shards_per_fold is not None and shards_per_fold < 1):
        raise ValueError(f"folds and shards_per_fold must be at least 1; got {folds} and {shards_per_fold}.")
    if folds > 1 and "{fold}" not in pattern:
        raise ValueError(
            f"Several folds need a place for their number, as in 'fold_{{fold}}_shard_%d'; got "
            f"{display_name(pattern)!r}."
        )
    given = given_classes(classes, options.get("storage_options"))
    table = LabelFile(labels, Path(local_path(folder)), delimiter=delimiter, quoted=quoted, encoding=encoding)
    if shards_per_fold and shards_per_fold > 1:
        options = options | {"records_per_shard": UNLIMITED}  # makes the writer check the pattern; the cuts are ours
    with ConvertingWriter(pattern, options, folds) as writer:
        images = table.images(image_column, label_column, {*given, *writer.destination.classes_beside()})
        places = {image.label: image.where for image in reversed(images)}
        numbering = labels_for(places, given, writer.destination, [])
        with Progress("Converting", writer.share_of(len(images)), " images") as progress:
            for fold, members in enumerate(_stratified(images, numbering, folds, seed)):
                for shard in range(shards_per_fold or 1):
                    numbers = range(*even_part(len(members), shards_per_fold or 1, shard))
                    for own in writer.own_parts(numbers, fold=fold, cuts=not shards_per_fold):
                        _write(writer, members[own.start : own.stop], numbering, storage, progress)
    return writer.paths
