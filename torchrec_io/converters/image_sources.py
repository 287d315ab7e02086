"""The image files under a folder, and those of class folders."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import RecordError, plural
from ..formats.sniffing import image_format
from ..records.whole_sets import SPLIT_FOLDER
from ..storage.files import display_name

IMAGE_NAME = re.compile(r"\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|jp2|j2k|p[bgpn]m|avif)$", re.IGNORECASE)
_CLUTTER = re.compile(r"^\._|^__MACOSX$|^thumbs\.db$|^desktop\.ini$", re.IGNORECASE)


class LabelledImage(NamedTuple):
    path: Path
    name: str
    label: str
    where: str  # for errors


def _entries(folder: Path) -> list[Path]:
    shown = (path for path in folder.iterdir() if not path.name.startswith(".") or IMAGE_NAME.search(path.name))
    return sorted(path for path in shown if not _CLUTTER.search(path.name))


def files_under(folder: Path, seen: set[str] | None = None) -> Iterator[Path]:
    seen = seen or set()
    if (real := os.path.realpath(folder)) in seen:
        raise RecordError(f"{display_name(str(folder))} is a link to a folder that was already read. Remove the link.")
    seen.add(real)
    for path in _entries(folder):
        yield from files_under(path, seen) if path.is_dir() else [path]


def _is_image(path: Path) -> bool:
    if IMAGE_NAME.search(path.name):
        return True
    with path.open("rb") as file:
        return image_format(file.read(16)) is not None


def class_folders(root: Path) -> list[str]:
    return [path.name for path in _entries(root) if path.is_dir()]


def training_classes(root: Path) -> list[str]:
    """If `root` is one split of several."""
    root = Path(os.path.abspath(root))
    if not (split := SPLIT_FOLDER.fullmatch(root.name)):
        return []
    names = (f"{split['start']}{word}{split['end']}" for word in ("train", "training", "Train", "Training"))
    return next((class_folders(root.with_name(name)) for name in names if root.with_name(name).is_dir()), [])


def images_in_class_folders(root: Path, classes: Collection[str]) -> list[LabelledImage]:
    folders = class_folders(root)
    splits = [name for name in folders if SPLIT_FOLDER.fullmatch(name) and name not in classes]
    if len(splits) > 1 or (splits and folders == splits and class_folders(root / splits[0])):
        raise RecordError(
            f"{display_name(str(root))} holds the splits {splits}, which are no classes. Convert each by itself, as in "
            f"{display_name(str(root / splits[0]))!r}. If they are classes, list them in classes= (--classes)."
        )
    images, others = [], [path for path in _entries(root) if not path.is_dir()]
    for name in folders:
        for path in files_under(root / name):
            if _is_image(path):
                images.append(LabelledImage(path, path.relative_to(root).as_posix(), name, display_name(str(path))))
            else:
                others.append(path)
    if not images:
        raise RecordError(
            f"{display_name(str(root))} has no class folders with images. "
            "Expected files such as cats/1.jpg; for a flat folder, give a CSV of labels."
        )
    if others:
        problem = f"Left out {plural(len(others), 'file')} that are no images of a class"
        warnings.warn(f"{problem}, such as {display_name(str(others[0]))}.", stacklevel=3)
    return images
