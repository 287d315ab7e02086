"""Finds the samples in whatever it is given, and the image in each, to show them."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import FeatureError, ImageError
from ..features.encoding import as_array, is_array, is_pil_image
from ..features.schema import SpecSchema, flatten
from ..features.specs import Bytes, Image, Mask
from ..formats.sniffing import image_format
from ..images import pillow
from ..pipeline.run import read_records
from ..pipeline.source import Source
from ..records.class_names import classes_of
from ..records.patterns import Paths
from ..records.selection import Selection
from ..records.shard_records import ShardRecords
from ..records.shard_set import ShardSet
from ..storage.files import read_optional
from .overlays import LABEL, box_label_name, in_words, is_boxes, is_mask, items_of, outlines_in, regions_in
from .suggestions import suggestion_for
from .survey import Survey

if TYPE_CHECKING:
    import PIL.Image

    from .grid import Tile

_BOX_ORDERS = ("xyxy", "yxyx", "xywh", "cxcywh")


def _samples_of_shards(shards: ShardSet, count: int) -> list[dict[str, Any]]:
    numbers = np.arange(min(count, shards.num_records))
    survey = Survey(shards, numbers)
    specs: dict[str, Any] = {}
    for feature in survey.features:
        spec = suggestion_for(feature, survey).spec
        if isinstance(spec, Image | Mask):  # only the image that is shown need be decoded
            spec = Bytes((None,), sequence=feature.key.sequence, default=[])
        if spec is not None:
            specs[feature.key.name] = spec
    if not specs:
        raise FeatureError(f"{shards.files[0].name} has no features to show.")
    schema = SpecSchema({(name,): spec for name, spec in specs.items()}, {})
    source = Source(ShardRecords(shards), Selection(numbers), schema)
    columns = read_records(source, numbers, np.zeros(len(numbers), np.uint64))
    return [columns.row(row) for row in range(len(numbers))]


def _saved_class_names(shards: ShardSet) -> Sequence[str]:
    store, folder = shards.catalog.store(shards.files[0]), os.path.dirname(shards.files[0].path)
    if classes := classes_of(shards):
        return classes
    return (read_optional(store, f"{folder}/label.labels.txt") or b"").decode(errors="replace").splitlines()


def _axes(value: Any) -> int:
    return getattr(value, "ndim", 0)


def _is_batch(data: Any) -> bool:
    """As against a list of samples."""
    if isinstance(data, Mapping):
        return True
    if not isinstance(data, tuple | list) or not data:
        return False
    first = data[0]
    if isinstance(first, tuple | list):  # images of several sizes, or views
        return isinstance(data, tuple) and all(_axes(part) > 2 or is_pil_image(part) for part in first)
    return _axes(first) == 4 and (isinstance(data, tuple) or any(_axes(part) != 4 for part in data))


def _rows_of_batch(batch: Any) -> list[dict[str, Any]]:
    columns = {name: column for name, column in _flat(batch).items() if not hasattr(column, "offsets")}
    size = next((len(column) for column in columns.values() if _axes(column)), None)
    for name, column in columns.items():
        if hasattr(column, "lengths"):
            pairs = zip(column.values, column.lengths.tolist(), strict=True)
            columns[name] = [row.narrow(column.axis, 0, length) for row, length in pairs]
        elif type(column).__name__ == "Mask":
            columns[name] = [row.as_subclass(type(column)) for row in column]
        elif isinstance(column, list) and all(_axes(view) == 4 and size in (None, len(view)) for view in column):
            columns[name] = column[0]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _flat(sample: Any) -> dict[str, Any]:
    if isinstance(sample, tuple | list):
        paths = getattr(getattr(sample, "_rules", None), "as_tuple", None)  # which a dataset's own tuples know
        names = map("/".join, paths) if paths else ["image", *(f"{place}/label" for place in range(1, len(sample)))]
        sample = {name.removeprefix("1/"): value for name, value in zip(names, sample, strict=False)}
    return {
        "/".join(path): value for path, value in flatten(sample if isinstance(sample, Mapping) else {"image": sample})
    }


def _first_samples(data: Any, count: int) -> Iterable[Any]:
    """Without moving a loader's or a stream's epoch."""
    if hasattr(data, "peek"):
        data = data.peek()
    elif hasattr(data, "collate_fn"):  # a stock loader
        data = data.dataset
    if hasattr(data, "_first_samples"):
        return data._first_samples(count)
    if isinstance(data, tuple) and data and not _is_batch(data) and len(set(map(_axes, data))) > 1:
        return [data]  # one sample
    return itertools.islice(_rows_of_batch(data) if _is_batch(data) else data, count)


def _picture(value: Any, name: str, asked: bool) -> PIL.Image.Image | None:
    from .grid import picture_of

    while isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, bytes) and image_format(value):
        try:
            image = pillow.open_image(value)
            bits, kind = pillow.depth_of(image)
            if len(image.getbands()) == 1 and (bits > 8 or kind != "uint"):
                return picture_of(pillow.as_stored(value)[0])  # stretched, since depths seldom fill their range
            return pillow.in_mode(image, "RGB")
        except pillow.UnfitImageError as error:
            raise FeatureError(f"{name!r} {error}.") from None
        except pillow.BadImageError as error:
            raise ImageError(f"{name!r} {error}. `torchrec-io verify --images` names the record.") from None
    if is_pil_image(value):
        return value.convert("RGB")
    if not is_array(value) or is_boxes(name, value) or not (pixels := as_array(value)).size:
        return None
    pixels = pixels[0] if pixels.ndim == 4 else pixels
    if pixels.ndim == 1 and (asked or re.search("im(a)?g|pixel|^x$", name, re.IGNORECASE)):
        for channels in (1, 3):
            if channels * (side := math.isqrt(pixels.size // channels)) ** 2 == pixels.size and side > 1:
                return picture_of(pixels.reshape(side, side, channels))
    return picture_of(pixels) if pixels.ndim in (2, 3) else None


def _tile(
    sample: Mapping[str, Any],
    image: str | None,
    label: str | None,
    box_order: str | None,
    names_of: Callable[[str | None], Sequence[str]],
) -> Tile:
    from .grid import Tile

    if unknown := [name for name in (image, label) if name is not None and name not in sample]:
        raise FeatureError(f"There is no feature {unknown[0]!r} among {list(sample)}.")

    def unlikeliness(name: str) -> tuple[bool, bool]:
        return is_mask(name, sample[name]), not re.search("im(a)?g", name, re.IGNORECASE)

    for picture_name in [image] if image else sorted(sample, key=unlikeliness):
        if picture := _picture(sample[picture_name], picture_name, bool(image)):
            break
    else:
        raise FeatureError(
            f"Found no image among {list(sample)}. Name it with image= (--image); raw pixels need a shape."
        )
    polygons, classes = outlines_in(sample, picture.size, box_order)
    labels = {name: value for name, value in sample.items() if not is_mask(name, value) and not is_boxes(name, value)}
    box_label = box_label_name(labels, len(polygons)) if len(polygons) else None
    if label is None:
        label = box_label or next(filter(LABEL.search, labels), None)
    caption = in_words((classes or (items_of(sample[label]) if label else []))[:8], names_of(label))
    box_names = in_words(classes or (items_of(sample[box_label]) if box_label else []), names_of(box_label))
    return Tile(picture, ", ".join(caption), polygons, box_names, regions_in(sample, picture_name))


def show(
    data: Paths | Iterable[object] | Sized | ShardSet,
    count: int = 16,
    *,
    image: str | None = None,
    label: str | None = None,
    class_names: Sequence[str] | None = None,
    box_order: str | None = None,
    columns: int | None = None,
    size: int = 160,
) -> PIL.Image.Image:
    """A labelled grid of the first images, with their boxes and masks. Notebooks display it. It moves no epoch.

    Args:
        data: A source, a dataset, a loader, a batch or a list of samples. A RecordLoader shows its next first batch.
        count: The most images to show.
        image: The feature to draw, where the guess is wrong.
        label: The feature for the caption, where the guess is wrong.
        class_names: For class numbers. A TFDS dataset has its own.
        box_order: Of plain numbers in a feature named like "boxes": "xyxy", "yxyx", "xywh" or "cxcywh". By default
            it is "yxyx" if the name ends in "bbox", like TFDS's, else "xyxy".
        columns: Of the grid.
        size: The side of each cell, in pixels.

    Example:
        >>> rio.show(loader).save("batch.png")
    """
    from .grid import draw_grid

    if count < 1 or size < 1 or box_order not in (None, *_BOX_ORDERS):
        raise ValueError(
            f"count and size must be positive, and box_order one of {_BOX_ORDERS}; "
            f"got {count}, {size} and {box_order!r}."
        )
    paths: Any = data if isinstance(data, list) else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        data = ShardSet.open(paths, hide_bookkeeping=True)
    samples: Iterable[Any]
    if isinstance(data, ShardSet):
        samples, class_names = _samples_of_shards(data, count), class_names or _saved_class_names(data)
    else:
        samples = _first_samples(data, count)
    own_names = getattr(getattr(data, "dataset", data), "class_names", {})

    def names_of(feature: str | None) -> Sequence[str]:
        return class_names or own_names.get(feature, ())

    tiles = [_tile(_flat(sample), image, label, box_order, names_of) for sample in samples]
    if not tiles:
        raise FeatureError("There are no records to show.")
    return draw_grid(tiles, columns, size)
