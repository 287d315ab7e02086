"""What records hold, and the specs that would read it."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import CorruptRecordError, FeatureError, LimitError
from ..features import specs
from ..features.parsing import features_of
from ..formats.sniffing import image_format
from ..payloads.dtypes import name_of
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind, describe_record, kind_of
from ..payloads.tensor_proto import decode_tensor, looks_like_tensor
from ..records.reads import in_parts, read_payloads
from ..records.shard_set import DAMAGE_ADVICE, ShardSet

_CONTROL = re.compile(rb"[\0-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_DIMENSIONS = (r"height|rows|h", r"width|cols|columns|w", r"channels|depth|c")
_SEARCHED_FOR_KIND = 10_000


def records_of(shards: ShardSet, numbers: range | Array) -> Iterator[tuple[int, memoryview, Mapping[Key, Any] | None]]:
    """Each record's number, payload and features; None for a payload that has no features."""
    for part in in_parts(shards, numbers, part_bytes=1 << 20):
        payloads = read_payloads(shards, part)
        for row, number in enumerate(part.tolist()):
            if number in payloads.damage:
                raise CorruptRecordError(f"{payloads.damage[number]}. {DAMAGE_ADVICE}")
            try:
                features = dict(features_of(payloads, row))
            except BadPayloadError:
                features = None
            except LimitError as error:
                raise LimitError(f"{shards.describe(number)}: {error}") from None
            yield number, payloads.spans.view(row), features


def first_kind(shards: ShardSet, numbers: range | Array, name: str) -> specs.Spec:
    """A spec that reads a feature as stored, with an empty list where a record lacks it."""
    holdings = ""
    for number, _, features in records_of(shards, numbers[:_SEARCHED_FOR_KIND]):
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
    try:
        return "binary" if _CONTROL.search(value) else "text" if value.decode() else "empty"
    except UnicodeDecodeError:
        return "binary"


def _could_be_floats(value: bytes) -> bool:
    exponents = np.frombuffer(value[: min(len(value) // 4 * 4, 4096)], "<u4") >> 23 & 255
    zeros = np.frombuffer(value[: 4 * len(exponents)], "<u4") << 1 == 0
    return len(value) % 4 == 0 and bool((zeros | ((exponents > 127 - 30) & (exponents < 127 + 30))).all())


def _named_shapes(size: int, features: Mapping[Key, Any]) -> set[tuple[int, tuple[str | int, ...]]]:
    """Each (item size, shape) by which the record's height and width features account for `size` bytes."""
    scalars = {
        k.name: int(v[0])
        for k, v in features.items()
        if isinstance(v, np.ndarray) and v.shape == (1,) and v.dtype == np.int64
    }
    heights, widths, depths = (
        [name for name in scalars if re.search(rf"(^|[/_.])({word})$", name, re.I)][:4] for word in _DIMENSIONS
    )
    channels: list[tuple[str | int, ...]] = [(), (3,), *((name,) for name in depths)]
    shapes = [(height, width, *depth) for height, width, depth in itertools.product(heights, widths, channels)]
    sizes = {
        shape: math.prod(scalars[length] if isinstance(length, str) else length for length in shape) for shape in shapes
    }
    return {(item, shape) for shape in shapes for item in (1, 4) if sizes[shape] * item == size}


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
    values: Range = field(default_factory=Range)
    sizes: Range = field(default_factory=Range)
    contents: set[str] = field(default_factory=set)
    _could_be_floats: bool = True
    _is_float64: bool = False
    _shapes: set[tuple[int, tuple[str | int, ...]]] | None = None

    def add(self, features: Mapping[Key, Any]) -> None:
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
            if isinstance(values, list):
                for value in values:
                    self._add_bytes(value, features)
            elif listed := [
                value
                for value in (values.ravel().tolist() if length < 8 else _extremes(values))
                if math.isfinite(value)
            ]:
                self.values.add(min(listed), max(listed))
                self._is_float64 |= values.dtype == np.float64

    def _add_bytes(self, value: bytes, features: Mapping[Key, Any]) -> None:
        self.sizes.add(len(value), len(value))
        self.contents.add(content := content_of(value))
        if content in ("binary", "text", "empty"):
            self._could_be_floats = self._could_be_floats and _could_be_floats(value)
            if self._shapes is None or self._shapes:
                shapes = _named_shapes(len(value), features)
                self._shapes = shapes if self._shapes is None else self._shapes & shapes

    def spec(self, records: int) -> specs.Spec | None:
        """None if records disagree on its kind."""
        if len(self.kinds) > 1:
            return None
        length = None if self.nulls else self.lengths.fixed
        options: dict[str, Any] = {"sequence": self.key.sequence}
        if self.present < records:
            options["default"] = []
            length = length if self.key.sequence else None
        shape = () if length == 1 else (length or None,)
        if self.kinds == {Kind.INT64}:
            return specs.Int64(shape, **options)
        if self.kinds == {Kind.FLOAT}:
            return specs.Float(shape, "float64" if self._is_float64 else "float32", **options)
        types = {content.split()[-1] for content in self.contents}
        if types == {"image"}:
            return specs.Image(shape=shape, **options)
        if types == {"tensor"} and not shape:
            return specs.TensorProto(**options)
        if types and types <= {"text", "empty"}:
            return specs.Text(shape, **options)
        raw = self._raw_spec() if not shape and types <= {"binary", "text", "empty"} else None
        return specs.Raw(*raw, **options) if raw else specs.Bytes(shape, **options)

    def _raw_spec(self) -> tuple[str, tuple[Any, ...]] | None:
        dtype, item = ("float32", 4) if self._could_be_floats else ("uint8", 1)
        if self._shapes and not self.key.sequence:
            item, shape = min(
                self._shapes, key=lambda found: (found[0], -sum(isinstance(n, str) for n in found[1]), str(found))
            )
            return "uint8" if item == 1 else "float32" if self._could_be_floats else "int32", shape
        if self.sizes.fixed:
            return dtype, (self.sizes.fixed // item,)
        return (dtype, (None,)) if self._could_be_floats else None


def _extremes(values: Array) -> list[Any]:
    finite = values[np.isfinite(values)]
    return [finite.min().item(), finite.max().item()] if finite.size else []


class Survey:
    def __init__(self, shards: ShardSet, numbers: range | Array) -> None:
        self.records = self.without_features = 0
        self.payload_sizes = Range()
        found: dict[Key, FeatureSurvey] = {}
        for _, payload, features in records_of(shards, numbers):
            self.records += 1
            self.without_features += features is None
            self.payload_sizes.add(len(payload), len(payload))
            for key in features or ():
                if key not in found:
                    found[key] = FeatureSurvey(key)
                found[key].add(features or {})
        self.features = [found[key] for key in sorted(found)]
