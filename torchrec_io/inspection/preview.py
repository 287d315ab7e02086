"""Finds the image, the label and the boxes in a sample, to show them."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._util.arrays import Array
from ..errors import FeatureError, ImageError, printable
from ..features.encoding import as_array, is_array, is_pil_image
from ..features.schema import SpecSchema, flatten
from ..features.specs import Bytes, Image
from ..formats.sniffing import image_format
from ..images import pillow
from ..pipeline.driver import read_records
from ..pipeline.source import Source
from ..records.selection import Selection
from ..records.shard_records import ShardRecords
from ..records.shard_set import ShardSet
from ..storage.files import find_file, read
from .survey import Survey

if TYPE_CHECKING:
    import PIL.Image

_LABEL = re.compile(r"(^|/)(label|labels|class|target|category|breed|y|text|kind)$", re.IGNORECASE)
_BOXES = re.compile(r"box(es)?($|/(encoded|raw)$)", re.IGNORECASE)
_EDGES = ("xmin", "ymin", "xmax", "ymax")


def _samples_of_shards(shards: ShardSet, count: int) -> list[dict[str, Any]]:
    numbers = np.arange(min(count, shards.num_records))
    survey = Survey(shards, numbers)
    specs = {feature.key.name: spec for feature in survey.features if (spec := feature.spec(survey.records))}
    # Only the image that is shown need be decoded.
    specs |= {
        name: Bytes((None,), sequence=spec.sequence, default=[])
        for name, spec in specs.items()
        if isinstance(spec, Image)
    }
    if not specs:
        raise FeatureError(f"{shards.files[0].name} has no features to show.")
    source = Source(
        ShardRecords(shards), Selection(numbers), SpecSchema({(name,): spec for name, spec in specs.items()}, {})
    )
    columns = read_records(source, numbers, np.zeros(len(numbers), np.uint64))
    return [columns.row(row) for row in range(len(numbers))]


def _saved_class_names(shards: ShardSet) -> Sequence[str]:
    store, folder = shards.catalog.store(shards.files[0]), os.path.dirname(shards.files[0].path)
    with contextlib.suppress(ValueError, RecursionError):
        if (file := find_file(store, f"{folder}/classes.json")) and isinstance(
            names := json.loads(read(store.open(file))), list
        ):
            return names
    file = find_file(store, f"{folder}/label.labels.txt")
    return read(store.open(file)).decode(errors="replace").splitlines() if file else ()


def _rows_of_batch(batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    columns = {
        "/".join(path): column.values if hasattr(column, "lengths") else column for path, column in flatten(batch)
    }
    columns = {name: column for name, column in columns.items() if not hasattr(column, "offsets")}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _flat(sample: Any) -> dict[str, Any]:
    if isinstance(sample, tuple | list):
        sample = dict(zip(("image", "label"), sample, strict=False))
    return {
        "/".join(path): value for path, value in flatten(sample if isinstance(sample, Mapping) else {"image": sample})
    }


def _picture(value: Any, name: str, asked: bool) -> PIL.Image.Image | None:
    from .grid import picture_of

    while isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, bytes) and image_format(value):
        try:
            return pillow.in_mode(pillow.open_image(value), "RGB")
        except pillow.BadImageError as error:
            raise ImageError(f"{name!r} {error}. `torchrec-io verify --images` names the record.") from None
    if is_pil_image(value):
        return value.convert("RGB")
    if not is_array(value) or _BOXES.search(name) or not (pixels := as_array(value)).size:
        return None
    pixels = pixels[0] if pixels.ndim == 4 else pixels
    if pixels.ndim == 1 and (asked or re.search("im(a)?g|pixel|^x$", name, re.IGNORECASE)):
        for channels in (1, 3):
            if channels * (side := math.isqrt(pixels.size // channels)) ** 2 == pixels.size and side > 1:
                return picture_of(pixels.reshape(side, side, channels))
    return picture_of(pixels) if pixels.ndim in (2, 3) else None


def _caption(sample: Mapping[str, Any], label: str | None, class_names: Sequence[str]) -> str:
    value: Any = sample[label] if label else next((value for name, value in sample.items() if _LABEL.search(name)), [])
    items = np.ravel(as_array(value) if is_array(value) else np.array(value, object)).tolist()[:8]
    words = [
        class_names[int(item)] if isinstance(item, int | float) and item in range(len(class_names)) else item
        for item in items
    ]
    return printable(", ".join(f"{word:g}" if isinstance(word, float) else str(word) for word in words))


def _boxes(sample: Mapping[str, Any], picture: PIL.Image.Image, order: str | None) -> Array:
    edges: list[Any] = [
        next((as_array(value) for name, value in sample.items() if name.endswith(edge)), None) for edge in _EDGES
    ]
    boxes = np.zeros((0, 4))
    if all(edge is not None and edge.size == np.size(edges[0]) for edge in edges):
        boxes = np.stack([np.ravel(edge) for edge in edges], axis=1)
    for name, value in sample.items():
        if _BOXES.search(name) and is_array(value) and (array := as_array(value)).size % 4 == 0:
            boxes = array.reshape(-1, 4)
            boxes = (
                boxes[:, [1, 0, 3, 2]] if (order or ("yxyx" if name.endswith("bbox") else "xyxy")) == "yxyx" else boxes
            )
    return boxes / (picture.size * 2) if boxes.max(initial=0) > 1.5 else boxes


def show(
    data: Any,
    count: int = 16,
    *,
    image: str | None = None,
    label: str | None = None,
    class_names: Sequence[str] | None = None,
    box_order: str | None = None,
    columns: int | None = None,
    size: int = 160,
) -> PIL.Image.Image:
    """A labelled grid of the first images of a source, a dataset, a batch or a list of samples. Notebooks display it.

    `image` and `label` name the features, where the guess is wrong. Boxes are drawn from a feature with "box" in its
    name: as "yxyx" if it ends in "bbox", like TFDS's, else as "xyxy", unless `box_order` says which.
    """
    from .grid import Tile, draw_grid

    if count < 1 or size < 1 or box_order not in (None, "xyxy", "yxyx"):
        raise ValueError(
            f"count and size must be positive, and box_order 'xyxy' or 'yxyx'; got {count}, {size} and {box_order!r}."
        )
    samples: Iterable[Any] = _rows_of_batch(data) if isinstance(data, Mapping) else data
    if isinstance(data, str | os.PathLike) or (
        isinstance(data, list) and all(isinstance(path, str | os.PathLike) for path in data)
    ):
        data = ShardSet.open(data, hide_bookkeeping=True)
    if isinstance(data, ShardSet):
        samples, class_names = _samples_of_shards(data, count), class_names or _saved_class_names(data)
    tiles = []
    for sample in map(_flat, itertools.islice(samples, count)):
        if unknown := [name for name in (image, label) if name is not None and name not in sample]:
            raise FeatureError(f"There is no feature {unknown[0]!r} among {list(sample)}.")
        names = [image] if image else sorted(sample, key=lambda name: not re.search("im(a)?g", name, re.IGNORECASE))
        if (picture := next(filter(None, (_picture(sample[name], name, bool(image)) for name in names)), None)) is None:
            raise FeatureError(
                f"Found no image among {list(sample)}. Name it with image= (--image); raw pixels need a shape."
            )
        known = class_names or getattr(data, "class_names", {}).get(label or "label", ())
        tiles.append(Tile(picture, _caption(sample, label, known), _boxes(sample, picture, box_order)))
    if not tiles:
        raise FeatureError("There are no records to show.")
    return draw_grid(tiles, columns, size)
