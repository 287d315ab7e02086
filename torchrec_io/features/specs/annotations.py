"""What masks, boxes and points share: the image that they lie on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ...images.decoding import stated_sizes
from ...payloads.stored import Key, Kind, describe_record
from ..decoders import Context
from ..judging import Judge, SampledRecords
from ..parsing import Field, MissingFeatureError, Role, RowError, Stored
from .base import Spec
from .images import Image, note_bad_images
from .raw import ListShapedRaw, Raw, RawDecoder


@dataclass(frozen=True, repr=False, kw_only=True)
class Annotation(Spec):
    """It belongs to an image, and a record with no objects may leave it out."""

    key: str | Sequence[str] | None = None
    image: str = "image"
    optional: bool = False

    def keys(self, name: str) -> tuple[str, ...]:
        keys: Any = name if self.key is None else self.key
        return keys if isinstance(keys, tuple) else (keys,)

    @property
    def is_required(self) -> bool:
        return True

    def _canvas(self, name: str, others: Mapping[str, Any]) -> Canvas | None:
        image = image_of(self, name, others)
        return None if image is None else Canvas(others[image], image)

    def _records_with_objects(self, key: str, judge: Judge) -> SampledRecords:
        """Records with no objects may lack an annotation, so a misspelt key shows nowhere else."""
        records = judge.records_with(key)
        if records == [] and not self.optional:
            number, features = judge.sample[0]
            advice = "Correct key=, or pass optional=True if these records have no objects."
            problem = f"is in none of the records that were looked at. {advice}\n{describe_record(features)}"
            raise judge.refusal(number, key, problem)
        return records or []


def image_of(spec: Annotation, name: str, by_name: Mapping[str, Any]) -> str | None:
    """The name of the feature that it lies on. A mask can do without."""
    image: Any = by_name.get(spec.image)
    is_encoded = isinstance(image, Image) and not image.shape
    is_raw = isinstance(image, ListShapedRaw) or (isinstance(image, Raw) and len(image.shape) in (2, 3))
    if (is_encoded or is_raw) and not image.sequence:
        return spec.image
    images = [own for own, other in by_name.items() if isinstance(other, Image) and not other.shape]
    if spec.image == Annotation.image and len(images) == 1:
        return images[0]
    if spec.annotates == "mask" and spec.image == Annotation.image:
        return None
    raise ValueError(
        f"{name!r} lies on the feature {spec.image!r}, and there is no single Image or Raw image of that name among "
        f"{list(by_name)}. Add it to the features, or name it with image=."
    )


class Canvas:
    """Finds the stored size of a record's image, without decoding it."""

    def __init__(self, spec: Image | Raw, name: str) -> None:
        self._raw = RawDecoder(spec, name) if isinstance(spec, Raw) else None
        self.fields = self._raw.fields if self._raw else [Field(Key(str(spec.key or name)), Kind.BYTES, 1)]

    def sizes(self, stored: Sequence[Stored], context: Context) -> Array:
        key = self.fields[0].key
        stored = self._raw.joined(stored) if self._raw else stored
        if len(lacking := np.flatnonzero(stored[0].counts < 0)):
            raise MissingFeatureError(int(lacking[0]), key, Role.ANNOTATION)
        if self._raw:
            shapes = (self._raw.shape_of(row, size, stored) for row, size in enumerate(stored[0].values.sizes.tolist()))
            return np.array([_size_in(shape, row, key) for row, shape in enumerate(shapes)], np.int64).reshape(-1, 2)
        sizes, failures = stated_sizes(stored[0].values)
        note_bad_images(failures, np.arange(len(sizes)), key.name, context)
        return sizes


def _size_in(shape: list[int], row: int, key: Key) -> list[int]:
    if len(shape) < 2:
        raise RowError(row, f"{key.name!r} has shape {shape}, so it is no image", "Correct image=.")
    is_planar = len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] not in (1, 3, 4)
    return shape[1:] if is_planar else shape[:2]
