"""What records hold."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import FeatureError, LimitError
from ..features import specs
from ..features.judging import SEARCHED_RECORDS, records_of
from ..formats.sniffing import image_format
from ..images.boxes import LARGEST_FRACTION
from ..images.layouts import PixelLayout, image_facts
from ..payloads.dtypes import name_of
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind, describe_record, kind_of
from ..payloads.tensor_proto import decode_tensor, looks_like_tensor
from ..records.shard_set import ShardSet
from .array_guesses import ArrayEvidence

BOX_LIST = re.compile(r"box(es)?$", re.IGNORECASE)
_CONTROL = re.compile(rb"[\0-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_BASE64 = re.compile(rb"(?=.{16})(?!(.)\1*\Z)[\w+/\r\n-]+=*\s*", re.DOTALL)
# Files that would pass for an array's bytes.
_FILES = {
    "NumPy": rb"\x93NUMPY",
    "WAV": rb"RIFF....WAVE",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS",
    "MP3": rb"ID3[\x02-\x04]|\xff[\xe3\xf3\xfb].{11,34}(?:Xing|Info)",
    "AIFF": rb"FORM....AIF",
    "MP4": rb"....ftyp",
    "Matroska": rb"\x1a\x45\xdf\xa3",
    "AVI": rb"RIFF....AVI ",
    "compressed": rb"PK\x03\x04|\x1f\x8b\x08|\x28\xb5\x2f\xfd",
    "pickle": rb"\x80[\x02-\x05].*\.\Z",
    "scan": rb".{128}DICM|.{344}n\+1\0",
    "HDF5": rb"\x89HDF",
    "PDF": rb"%PDF-",
}
_FILE = re.compile(b"|".join(b"(?P<%s>%s)" % (kind.encode(), start) for kind, start in _FILES.items()), re.DOTALL)


def first_kind(shards: ShardSet, numbers: range | Array, name: str) -> specs.Spec:
    """A spec that reads a feature as stored, with an empty list where a record lacks it."""
    holdings = ""
    for number, _, features in records_of(shards, numbers[:SEARCHED_RECORDS]):
        holdings = holdings or f"{shards.describe(number)}: {describe_record(features or {})}"
        for key in (Key(name), Key(name, True)):
            stored = (features or {}).get(key)
            for values in (stored or []) if key.sequence else [stored]:
                if values is not None:
                    spec = {Kind.BYTES: specs.Bytes, Kind.FLOAT: specs.Float, Kind.INT64: specs.Int64}[kind_of(values)]
                    dtype = {"dtype": "float64"} if getattr(values, "dtype", None) == np.float64 else {}
                    return spec(shape=(None,), sequence=key.sequence, default=[], **dtype)
    if not len(numbers):
        return specs.Int64()
    raise FeatureError(
        f"No feature {name!r} among the first records. Name it in features=, if it comes later.\n{holdings}"
    )


def content_of(value: bytes) -> str:
    if kind := image_format(value):
        return f"{kind} image"
    if looks_like_tensor(value):
        try:
            tensor = decode_tensor(value)
            return f"{name_of(tensor) if isinstance(tensor, np.ndarray) else 'string'} tensor"
        except (BadPayloadError, LimitError):
            pass
    if file := _FILE.match(value):
        return f"{file.lastgroup} file"
    try:
        return "binary" if _CONTROL.search(value) else "text" if value.decode() else "empty"
    except UnicodeDecodeError:
        return "binary"


class Range:
    def __init__(self) -> None:
        self.low: Any = None
        self.high: Any = None

    def add(self, low: Any, high: Any) -> None:
        self.low, self.high = (low, high) if self.low is None else (min(low, self.low), max(high, self.high))

    @property
    def fixed(self) -> Any:
        return self.low if self.low == self.high else None

    def to_json(self) -> list[Any] | None:
        return None if self.low is None else [self.low, self.high]


@dataclass
class FeatureSurvey:
    key: Key
    present: int = 0
    nulls: int = 0
    kinds: set[Kind] = field(default_factory=set)
    lengths: Range = field(default_factory=Range)
    steps: Range = field(default_factory=Range)
    counts: int = 0  # a hash of each record's length, to tell lists that go together
    values: Range = field(default_factory=Range)
    sizes: Range = field(default_factory=Range)
    contents: set[str] = field(default_factory=set)
    layouts: set[PixelLayout] = field(default_factory=set)
    palettes: set[bytes] = field(default_factory=set)  # up to two
    sizes_agree: bool = True  # of the images within each record
    is_float64: bool = False
    are_rows_of_four: bool = True
    inverted: int = 0  # the records in which such a row's second half is less than its first
    with_numbers: int = 0
    with_fractions: int = 0
    are_base64: bool = True

    def __post_init__(self) -> None:
        self.arrays = ArrayEvidence(self.key.name)
        self._is_named_like_boxes = bool(BOX_LIST.search(self.key.name))

    def add(self, number: int, features: Mapping[Key, Any]) -> None:
        stored = features[self.key]
        self.present += 1
        if self.key.sequence:
            self.steps.add(len(stored), len(stored))
        for values in stored if self.key.sequence else [stored]:
            if values is None:
                self.nulls += 1
                continue
            self.kinds.add(kind_of(values))
            length = len(values) if isinstance(values, list) else values.size
            self.lengths.add(length, length)
            if length:
                self.counts = hash((self.counts, number, length))
            if isinstance(values, list):
                self._add_strings(values, features)
            else:
                self._add_numbers(values.ravel())

    def _add_numbers(self, values: Array) -> None:
        listed = values.tolist() if len(values) < 8 else _extremes(values)
        if finite := list(filter(math.isfinite, listed)):
            self.values.add(min(finite), max(finite))
            self.with_numbers += 1
            self.with_fractions += max(finite) <= LARGEST_FRACTION
        self.is_float64 |= values.dtype == np.float64
        self.are_rows_of_four &= len(values) % 4 == 0
        if self._is_named_like_boxes and self.are_rows_of_four:
            rows = values.reshape(-1, 4)
            self.inverted += bool((rows[:, 2:] < rows[:, :2]).any())

    def _add_strings(self, values: list[bytes], features: Mapping[Key, Any]) -> None:
        if values:
            self.sizes.add(min(map(len, values)), max(map(len, values)))
        if len(values) > 1 and set(map(len, values)) == {1}:
            self.contents.update(map(content_of, set(values)))
            self.are_base64 = False
            self.arrays.add(b"".join(values), features)
            return
        self.are_base64 = self.are_base64 and all(map(_BASE64.fullmatch, values))
        contents = list(map(content_of, values))
        self.contents.update(contents)
        if len(values) < 2:
            self.arrays.add(b"".join(values), features)
        files = [value for value, content in zip(values, contents, strict=True) if content.endswith("image")]
        descriptions = list(map(image_facts, files))
        self.layouts.update(description.layout for description in descriptions)
        self.sizes_agree &= len({description.size for description in descriptions}) < 2
        if len(self.palettes) < 2:
            self.palettes.update(description.palette for description in descriptions if description.palette)


def _extremes(values: Array) -> list[Any]:
    finite = values[np.isfinite(values)]
    return [finite.min().item(), finite.max().item()] if finite.size else []


class Survey:
    def __init__(self, shards: ShardSet, numbers: range | Array) -> None:
        self.records = self.without_features = self.bare_tensors = 0
        self.saw_all = len(numbers) == shards.num_records
        self.payload_sizes = Range()
        found: dict[Key, FeatureSurvey] = {}
        for number, payload, features in records_of(shards, numbers):
            self.records += 1
            self.without_features += features is None
            self.bare_tensors += features is None and looks_like_tensor(payload)
            self.payload_sizes.add(len(payload), len(payload))
            for key in features or ():
                if key not in found:
                    found[key] = FeatureSurvey(key)
                found[key].add(number, features or {})
        self.features = [found[key] for key in sorted(found)]
