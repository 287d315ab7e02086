"""Specs for the leaves that plain specs can read, and decoders for the rest."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.limits import INFLATED_BYTES
from .._util.spans import Spans
from ..errors import LimitError
from ..features import specs
from ..features.columns import Column, FeaturePath, Objects, Pixels, Rule, nest, split
from ..features.decoders import Context, Decoder
from ..features.image_decoders import note_bad_images
from ..features.parsing import Field, MissingFeatureError, Stored, features_of, row_error
from ..features.schema import as_stored
from ..images.decoding import decode_images
from ..payloads.dtypes import convert, from_bytes, numpy_dtype
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind
from ..records.payloads import Payloads
from .description import Leaf

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _default(leaf: Leaf) -> Any:
    """What TFDS reads where an optional value was left out."""
    if None in leaf.shape or leaf.depth:
        return []
    if not leaf.optional:
        return specs.NO_DEFAULT
    if leaf.kind == "text" or leaf.dtype in ("string", "bool"):
        return "" if leaf.kind == "text" else b"" if leaf.dtype == "string" else False
    limits = (
        np.finfo(np.float32 if leaf.dtype == "bfloat16" else leaf.dtype)
        if "float" in leaf.dtype
        else np.iinfo(leaf.dtype)
    )
    return limits.min


def spec_for(leaf: Leaf) -> specs.Spec | Decoder:
    shape = (None,) * leaf.depth + (() if leaf.kind == "image" else leaf.shape)
    if leaf.kind == "unsupported":
        return _AsStored(leaf)
    if leaf.encoding != "none" or shape.count(None) > 1:
        return LeafDecoder(leaf)
    options = {"key": leaf.key, "default": _default(leaf)}
    if leaf.kind == "image":
        plain = leaf.dtype == "uint8" and not leaf.depth and leaf.shape[-1] in _MODES
        return specs.Image(_MODES[leaf.shape[-1] or 3], key=leaf.key) if plain else LeafDecoder(leaf)
    if leaf.kind == "text" or leaf.dtype == "string":
        return (specs.Text if leaf.kind == "text" else specs.Bytes)(shape, **options)
    return (specs.Float if "float" in leaf.dtype else specs.Int64)(shape, leaf.dtype, **options)


class _AsStored(Decoder):
    """A feature of an unknown type: its stored values, or a dict of them if it has several keys."""

    rule, needs_payloads = Rule(inferred=True), True

    def __init__(self, leaf: Leaf) -> None:
        self._key = leaf.key

    def __repr__(self) -> str:
        return f"{self._key!r} as stored"

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        payloads = context.payloads
        assert isinstance(payloads, Payloads)
        records = (as_stored(features_of(payloads, row)) for row in range(len(context.valid)))
        prefix = f"{self._key}/"
        return Objects(
            [
                record[self._key]
                if self._key in record
                else {name.removeprefix(prefix): values for name, values in record.items() if name.startswith(prefix)}
                for record in records
            ]
        )


def _inflate(data: memoryview) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, INFLATED_BYTES.value + 1)
    except zlib.error as error:
        raise BadPayloadError(f"its zlib data is damaged ({error})") from None
    INFLATED_BYTES.check(len(inflated), "it, as far as it was inflated,")
    if not inflater.eof:
        raise BadPayloadError("its zlib data is cut short")
    return inflated


def _reshaped(values: Array, shape: Sequence[int | None]) -> Array:
    try:
        return values.reshape([-1 if size is None else size for size in shape])
    except ValueError:
        raise BadPayloadError(
            f"its {values.size:,} values do not fit the shape {tuple(shape)} of features.json"
        ) from None


class _Record(NamedTuple):
    """One leaf's stored values in one record: a part for each of its fields."""

    parts: list[Any]
    row: int
    context: Context


class LeafDecoder(Decoder):
    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self._is_bytes = leaf.kind in ("text", "image") or leaf.dtype == "string" or leaf.encoding != "none"
        self._has_shapes = leaf.kind == "tensor" and leaf.shape.count(None) > 1
        kind = Kind.BYTES if self._is_bytes else Kind.FLOAT if "float" in leaf.dtype else Kind.INT64
        flat = "/ragged_flat_values" * (leaf.depth > 1)
        values_key = leaf.key + "/value" * self._has_shapes
        keys = [(values_key + flat, kind), *[(f"{leaf.key}/shape{flat}", Kind.INT64)] * self._has_shapes]
        keys += [(f"{values_key}/ragged_row_lengths_{level}", Kind.INT64) for level in range(leaf.depth - 1)]
        self.fields = [Field(Key(key), kind) for key, kind in keys]
        # The stored values of one item of the innermost sequence.
        self._unit = (
            1 if leaf.kind == "image" or leaf.encoding != "none" else math.prod(size or 1 for size in leaf.shape)
        )
        sizes = (None,) * leaf.depth + leaf.shape
        self.rule = Rule(sizes.index(None)) if leaf.kind == "tensor" and sizes.count(None) == 1 else Rule()

    def __repr__(self) -> str:
        return repr(self.leaf)

    def records(self, stored: Sequence[Stored], context: Context) -> list[_Record]:
        columns = []
        for column in stored:
            offsets = offsets_of(np.maximum(column.counts, 0))
            is_bytes = isinstance(column.values, Spans)
            rows = split(np.arange(offsets[-1]) if is_bytes else column.values, offsets)
            columns.append(list(map(column.values.take, rows)) if is_bytes else rows)
        return [_Record(list(parts), row, context) for row, parts in enumerate(zip(*columns, strict=True))]

    def _item_count(self, record: _Record) -> int:
        values = record.parts[0]
        return len(values.starts if self._is_bytes else values) // self._unit

    def length(self, record: _Record) -> int:
        """Of the outermost sequence."""
        return len(record.parts[1 + self._has_shapes]) if self.leaf.depth > 1 else self._item_count(record)

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        return Objects([self.value(record) for record in self.records(stored, context)])

    def value(self, record: _Record, steps: Array | None = None) -> Any:
        """With `steps`, only those items of the outermost sequence."""
        try:
            if not self.leaf.depth:
                if not self._item_count(record):
                    if self.leaf.optional:
                        return None
                    raise MissingFeatureError(record.row, self.fields[0].key)
                return self._items(record, None)[0]
            items = self._items(record, steps if self.leaf.depth == 1 else None)
            for lengths in reversed(record.parts[1 + self._has_shapes :]):
                if lengths.min(initial=0) < 0 or sum(lengths.tolist()) != len(items):
                    raise BadPayloadError("its row lengths do not add up to its values")
                items = split(items, offsets_of(lengths))
            return items if steps is None or self.leaf.depth == 1 else [items[step] for step in steps.tolist()]
        except (BadPayloadError, LimitError) as error:
            raise row_error(record.row, error, f"{self.leaf.key!r}: ") from None

    def _items(self, record: _Record, picked: Array | None) -> Any:
        """An array where the items are numbers of one shape, else a list."""
        leaf, values = self.leaf, record.parts[0]
        if not self._is_bytes:
            items = _reshaped(values, (None, *leaf.shape))
            converted, lost = convert(items.copy() if picked is None else items[picked], leaf.dtype)
            if lost is not None:
                raise BadPayloadError(f"a value does not fit the dtype {leaf.dtype} of features.json")
            return converted
        if leaf.kind == "text" or (leaf.dtype == "string" and leaf.encoding == "none"):
            strings = (
                [text.decode(errors="surrogateescape") for text in values.strings()]
                if leaf.kind == "text"
                else values.strings()
            )
            items = _reshaped(np.array(strings, object), (None, *leaf.shape))
            return (items if picked is None else items[picked]).tolist()
        picked = np.arange(len(values.starts)) if picked is None else picked
        if leaf.kind == "image":
            return self._images(values.take(picked), record)
        shapes = (
            _reshaped(record.parts[1], (len(values.starts), len(leaf.shape))).tolist() if self._has_shapes else None
        )
        arrays = [self._array(values.view(item), shapes[item] if shapes else leaf.shape) for item in picked.tolist()]
        return (
            arrays
            if None in leaf.shape
            else np.array(arrays, numpy_dtype(leaf.dtype)).reshape(len(arrays), *(size or 0 for size in leaf.shape))
        )

    def _array(self, data: memoryview, shape: Sequence[int | None]) -> Array:
        raw = np.frombuffer(_inflate(data) if self.leaf.encoding == "zlib" else data, np.uint8).copy()
        if len(raw) % numpy_dtype(self.leaf.dtype).itemsize:
            raise BadPayloadError(f"its {len(raw):,} bytes are no whole number of {self.leaf.dtype} values")
        return _reshaped(from_bytes(raw, self.leaf.dtype), shape)

    def _images(self, encoded: Spans, record: _Record) -> Any:
        leaf = self.leaf
        mode = {"uint8": _MODES.get(leaf.shape[-1] or 0), "float32": "RGBA"}.get(leaf.dtype)
        images, failures = decode_images(encoded, mode)
        note_bad_images(failures, np.full(len(encoded.starts), record.row), leaf.key, record.context)
        if failures:
            return [None] * len(images)
        if leaf.dtype == "float32":  # each pixel's four bytes are the float
            images = [
                np.ascontiguousarray(image.transpose(1, 2, 0)).view(np.float32).transpose(2, 0, 1) for image in images
            ]
        if isinstance(images, list) and len({image.shape for image in images}) != 1:
            return [image.view(Pixels) for image in images]
        return np.asarray(images).view(Pixels)


class StepsDecoder(Decoder):
    """An RLDS episode: a list of steps, or with `window` a dict of arrays over that many consecutive steps."""

    def __init__(self, path: FeaturePath, leaves: Sequence[Leaf], steps: slice, window: int | None) -> None:
        self._path, self._steps, self._window = path, steps, window
        self.is_random, self.is_whole = window is not None, window is None and steps == slice(None)
        self.leaves, self.inner_paths = leaves, [leaf.path for leaf in leaves]
        self._leaves = [LeafDecoder(leaf) for leaf in leaves]
        self.fields = [field for leaf in self._leaves for field in leaf.fields]

    def __repr__(self) -> str:
        return f"a list of {[leaf.key for leaf in self.leaves]}"

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        columns = iter(stored)
        by_leaf = [leaf.records([next(columns) for _ in leaf.fields], context) for leaf in self._leaves]
        seeds = context.seeds_for("/".join(self._path)).tolist() if self._window else [0] * len(context.valid)
        return Objects([self._episode(records, seed) for *records, seed in zip(*by_leaf, seeds, strict=True)])

    def _episode(self, records: list[_Record], seed: int) -> Any:
        lengths = {leaf.leaf.key: leaf.length(record) for leaf, record in zip(self._leaves, records, strict=True)}
        if len(set(lengths.values())) > 1:
            raise row_error(records[0].row, BadPayloadError(f"its features disagree on the number of steps: {lengths}"))
        steps = np.arange(max(lengths.values()))[self._steps]
        values: dict[FeaturePath, Any] = {}
        if self._window:
            if not len(steps):
                raise row_error(
                    records[0].row, BadPayloadError("it has no steps to draw a window from. Leave it out with select()")
                )
            places = seed % max(len(steps) - self._window + 1, 1) + np.arange(self._window)
            values["is_padding",], steps = places >= len(steps), steps[np.minimum(places, len(steps) - 1)]
        for leaf, record in zip(self._leaves, records, strict=True):
            values[leaf.leaf.path[len(self._path) :]] = leaf.value(record, steps)
        if self._window:
            return nest(values)
        return [
            nest(
                {
                    path: items[step, ...] if isinstance(items, np.ndarray) else items[step]
                    for path, items in values.items()
                }
            )
            for step in range(len(steps))
        ]
