"""Some mistakes in a spec show only in the data. A sample of records is judged once, when a dataset is opened."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import FeatureError, LimitError, RecordError
from ..features import specs
from ..features.annotations import IntegerBoxes
from ..features.columns import FeaturePath
from ..features.decoders import Grouped
from ..features.parsing import Field, Parser, RowError, features_of
from ..features.raw_arrays import ListShapedRaw, size_list_of
from ..formats.sniffing import image_format
from ..images.boxes import LARGEST_FRACTION, SHARE_OF_BAD_BOXES
from ..images.layouts import PixelLayout, image_facts, is_drawn_in_alpha, is_lost_in_8_bits
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind, describe_record
from ..records.payloads import Payloads
from ..records.reads import read_payloads
from ..records.shard_set import ShardSet
from .survey import SEARCHED_RECORDS, records_of

_PLACES, _NEIGHBOURS, _MOST_BYTES = 8, 4, 4 << 20
_DECODED_IMAGES = 3
_DEEP_LAYOUTS = (PixelLayout.DEEP_GRAY, PixelLayout.OTHER)

_Records = list[tuple[int, Mapping[Key, Any]]]  # with their numbers


def sampled_payloads(shards: ShardSet) -> Payloads:
    """From all over the source, in few reads. Damaged ones are left for reading to report or skip."""
    places = np.arange(_PLACES) * shards.num_records // _PLACES
    numbers = np.add.outer(np.arange(_NEIGHBOURS), places).ravel()
    numbers = numbers[numbers < shards.num_records]
    sizes = shards.locate(numbers).sizes
    payloads = read_payloads(shards, np.array(sorted(set(numbers[np.cumsum(sizes) - sizes < _MOST_BYTES])), np.int64))
    return payloads.take(payloads.spans.sizes > 0)


class _Judge:
    def __init__(self, shards: ShardSet) -> None:
        self._shards = shards

    @functools.cached_property
    def _payloads(self) -> Payloads:
        return sampled_payloads(self._shards)

    @functools.cached_property
    def _sample(self) -> _Records:
        payloads, records = self._payloads, []
        for row, number in enumerate(payloads.numbers.tolist()):
            with contextlib.suppress(BadPayloadError, LimitError):
                records.append((number, features_of(payloads, row)))
        return records

    def _first_files(self, key: Key) -> list[tuple[int, bytes]]:
        """Of each record that has any. The parser's C path spares image datasets the import of protobuf."""
        field = Field(key, Kind.BYTES)
        try:
            [stored] = Parser([field]).parse(self._payloads)
        except RowError:  # reading reports it
            return []
        grouped = Grouped(stored, field)
        edges = grouped.by_record if grouped.by_step is None else grouped.by_step[grouped.by_record]
        rows = np.flatnonzero(np.diff(edges))
        return list(zip(self._payloads.numbers[rows].tolist(), stored.values.take(edges[rows]).strings(), strict=True))

    def _refusal(self, number: int, key: str, problem: str) -> FeatureError:
        return FeatureError(f"{self._shards.describe(number)}: {key!r} {problem}")

    def _records_with(self, key: str) -> _Records | None:
        """None if the search met damage, or there are no records."""
        if found := [record for record in self._sample if Key(key) in record[1]]:
            return found
        with contextlib.suppress(RecordError):
            for number, _, features in records_of(self._shards, range(self._shards.num_records)[:SEARCHED_RECORDS]):
                if features and Key(key) in features:
                    return [(number, features)]
            return [] if self._sample else None
        return None

    def _objects(self, spec: specs.Annotation, key: str) -> _Records:
        """Records with no objects may lack an annotation, so a misspelt key shows nowhere else."""
        records = self._records_with(key)
        if records == [] and not spec.optional:
            number, features = self._sample[0]
            advice = "Correct key=, or pass optional=True if these records have no objects."
            problem = f"is in none of the records that were looked at. {advice}\n{describe_record(features)}"
            raise self._refusal(number, key, problem)
        return records or []

    def fitted(self, spec: Any, name: str) -> Any:
        if isinstance(spec, specs.Image):
            self._image(spec, Key(str(spec.key or name), spec.sequence))
        elif isinstance(spec, specs.Mask):
            self._mask(spec, spec.keys(name)[0])
        elif isinstance(spec, specs.Boxes):
            return self._boxes(spec, spec.keys(name))
        elif type(spec) is specs.Raw and (key := size_list_of(spec)):
            sizes = (features[Key(key)] for _, features in self._records_with(key) or ())
            if any(own is not None and len(own) != 1 for own in sizes):
                return ListShapedRaw(**vars(spec))
        return spec

    def _image(self, spec: specs.Image, key: Key) -> None:
        if spec.first_frame and not isinstance(spec.mode, specs.Unstated):
            return
        files = self._first_files(key)
        others = [(number, data) for number, data in files if image_format(data) != "JPEG"]
        layouts = [(number, data, image_facts(data).layout) for number, data in others]
        several = [(number, data) for number, data, layout in layouts if layout is PixelLayout.FRAMES]
        for number, data in several if not spec.first_frame else ():
            if 2 * len(several) > len(files) or image_format(data) == "TIFF":  # a stray GIF is a photo like the others
                advice = "Read it with Bytes and decode it in a transform, or pass first_frame=True."
                raise self._refusal(number, key.name, f"has several frames, and Image gives one. {advice}")
        if not isinstance(spec.mode, specs.Unstated):
            return
        deep = [(number, data) for number, data, layout in layouts if layout in _DEEP_LAYOUTS]
        if deep and is_lost_in_8_bits(deep[0][1]):
            advice = "Pass mode=None to keep them, or mode='RGB' to keep the high byte."
            raise self._refusal(deep[0][0], key.name, f"has 16-bit values, of which 8 bits keep little. {advice}")
        self._refuse_drawings(others, key.name, "Pass mode='RGBA' to keep it, or mode='RGB' to drop it.")

    def _mask(self, spec: specs.Mask, key: str) -> None:
        if spec.shape:
            self._objects(spec, key)
        advice = "Read it with Image('RGBA'), and make a Mask of channel 3 in a transform."
        self._refuse_drawings(self._first_files(Key(key)), key, advice)

    def _refuse_drawings(self, files: list[tuple[int, bytes]], key: str, advice: str) -> None:
        verdicts = ((number, is_drawn_in_alpha(data)) for number, data in files[:_DECODED_IMAGES])
        number, is_drawn = next((pair for pair in verdicts if pair[1] is not None), (0, False))
        if is_drawn:
            raise self._refusal(number, key, f"has one colour, and is drawn in its alpha channel. {advice}")

    def _boxes(self, spec: specs.Boxes, keys: tuple[str, ...]) -> specs.Boxes:
        records, *_ = [self._objects(spec, key) for key in keys]
        found = [(number, boxes) for number, features in records if (boxes := _boxes_in(features, keys)) is not None]
        if not found:
            return spec
        boxes, number = np.concatenate([own for _, own in found]), found[0][0]
        sizes = np.abs(boxes[boxes.any(axis=1)]).max(axis=1)  # rows of zeros are padding
        fractions, pixels = np.count_nonzero(sizes <= LARGEST_FRACTION), np.count_nonzero(sizes > LARGEST_FRACTION)
        if spec.normalized is None and fractions > pixels and boxes.dtype != np.int64:
            advice = "Pass normalized=True, or normalized=False if they are pixels."
            raise self._refusal(number, keys[0], f"looks like fractions of the image: {boxes[0]}. {advice}")
        if spec.normalized and pixels and not fractions:
            advice = "If the boxes are stored in pixels, leave normalized=True out."
            raise self._refusal(number, keys[0], f"reaches {sizes.max():g} times across its image. {advice}")
        is_inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
        if isinstance(spec.format, specs.Unstated) and is_inverted.mean() > SHARE_OF_BAD_BOXES:
            advice = "Pass format='XYWH' or 'CXCYWH' if they hold sizes, or format='XYXY'."
            raise self._refusal(number, keys[0], f"has boxes that end before they start. {advice}")
        return IntegerBoxes(**vars(spec)) if boxes.dtype == np.int64 else spec


def _boxes_in(features: Mapping[Key, Any], keys: tuple[str, ...]) -> Array | None:
    """None if it has none. Reading reports lists that make no boxes."""
    lists: list[Any] = [features.get(Key(key)) for key in keys]
    if not all(isinstance(values, np.ndarray) and values.size for values in lists):
        return None
    with contextlib.suppress(ValueError):
        return np.stack(lists, axis=1).reshape(-1, 4)
    return None


def judged(given: Mapping[FeaturePath, Any], shards: ShardSet) -> dict[FeaturePath, Any]:
    """The specs, made to fit how the data is stored. Raises FeatureError where one would give a wrong result."""
    judge = _Judge(shards)
    return {path: judge.fitted(spec, "/".join(path)) for path, spec in given.items()}
