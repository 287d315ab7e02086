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
from ..features.columns import Column, Dense, FeaturePath, MaskPixels, Objects, Pixels, Rule, nest, split
from ..features.decoders import Context, Decoder
from ..features.parsing import Field, MissingFeatureError, Stored, features_of, row_error
from ..features.schema import as_stored
from ..features.specs.images import note_bad_images
from ..images.decoding import decode_images
from ..images.pillow import BadImageError
from ..payloads.dtypes import convert, from_bytes, numpy_dtype
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind
from ..records.payloads import Payloads
from .audio import samples_like_tfds
from .description import Leaf
from .own_specs import AnyText, EmptyDict, FractionBoxes, as_text
from .tf_images import decode_as_stated

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LEAST_BFLOAT16 = -(2 - 2**-7) * 2.0**127


def _default(leaf: Leaf) -> Any:
    """What TFDS reads where an optional value was left out."""
    if None in leaf.shape or leaf.depth:
        return []
    if not leaf.optional:
        return specs.NO_DEFAULT
    if leaf.kind == "text":
        return ""
    if leaf.dtype == "string":
        return np.full([size or 0 for size in leaf.shape], b"", np.dtype(object)).tolist()
    if leaf.dtype == "bool":
        return False
    if leaf.dtype == "float64":  # its minimum, after the float32 that it is stored as
        return -math.inf
    if leaf.dtype == "bfloat16":
        return _LEAST_BFLOAT16
    return np.finfo(leaf.dtype).min if "float" in leaf.dtype else np.iinfo(leaf.dtype).min


def _plain_mode(leaf: Leaf) -> str | None:
    """The mode in which an Image spec gives this leaf's pixels, if one does."""
    if leaf.dtype != "uint8" or len(leaf.shape) != 3 or leaf.is_exact:
        return None
    return _MODES.get(leaf.shape[-1] or 0)


def spec_for(leaf: Leaf) -> specs.Spec | Decoder:
    if leaf.kind == "unsupported":
        return _AsStored(leaf)
    if leaf.kind == "empty":
        return EmptyDict()
    if leaf.kind == "image":
        mode = _plain_mode(leaf)
        return specs.Image(mode, key=leaf.key, first_frame=True) if mode and not leaf.depth else LeafDecoder(leaf)
    shape = (None,) * leaf.depth + leaf.shape
    if leaf.encoding != "none" or shape.count(None) > 1 or any(leaf.sequence_sizes):
        return LeafDecoder(leaf)
    options = {"key": leaf.key, "default": _default(leaf)}
    if leaf.kind == "text" or leaf.dtype == "string":
        return (AnyText if leaf.kind == "text" else specs.Bytes)(shape, **options)
    if leaf.annotates:
        return FractionBoxes(shape, **options)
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

        def value_in(record: dict[str, Any]) -> Any:
            parts = {name.removeprefix(prefix): values for name, values in record.items() if name.startswith(prefix)}
            return record.get(self._key, parts)

        return Objects(list(map(value_in, records)))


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


def _check_lengths(lengths: Array, stated: int | None) -> None:
    if stated and (wrong := lengths[lengths != stated]).size:
        raise BadPayloadError(f"it has a sequence of length {wrong[0]:,}, and features.json states {stated:,}")


def _in_rows(items: Any, lengths: Array, stated: int | None) -> Any:
    if lengths.min(initial=0) < 0 or sum(lengths.tolist()) != len(items):
        raise BadPayloadError("its row lengths do not add up to its values")
    _check_lengths(lengths, stated)
    if stated and isinstance(items, np.ndarray):
        return items.reshape(len(lengths), stated, *items.shape[1:])
    return split(items, offsets_of(lengths))


class _Record(NamedTuple):
    """One leaf's stored values in one record: a part for each of its fields."""

    parts: list[Any]
    row: int
    context: Context


class LeafDecoder(Decoder):
    def __init__(self, leaf: Leaf) -> None:
        self.leaf, self.annotates = leaf, leaf.annotates
        self._pixels = MaskPixels if leaf.annotates == "mask" else Pixels
        self._is_bytes = leaf.kind in ("text", "image") or leaf.dtype == "string" or leaf.encoding != "none"
        self._has_shapes = leaf.kind == "tensor" and leaf.shape.count(None) > 1
        kind = Kind.BYTES if self._is_bytes else Kind.FLOAT if "float" in leaf.dtype else Kind.INT64
        flat = "/ragged_flat_values" * (leaf.depth > 1)
        values_key = leaf.key + "/value" * self._has_shapes
        keys = [(values_key + flat, kind), *[(f"{leaf.key}/shape{flat}", Kind.INT64)] * self._has_shapes]
        keys += [(f"{values_key}/ragged_row_lengths_{level}", Kind.INT64) for level in range(leaf.depth - 1)]
        self.fields = [Field(Key(key), kind) for key, kind in keys]
        # The stored values of one item of the innermost sequence.
        is_one_string = leaf.kind == "image" or leaf.encoding != "none"
        self._unit = 1 if is_one_string else math.prod(size or 1 for size in leaf.shape)
        # How many items there are, where that is stated and no row lengths are stored.
        self._count = leaf.sequence_sizes[0] if leaf.depth == 1 else None
        sizes = self._sizes = leaf.sequence_sizes + leaf.shape
        self.rule = Rule(has_channels=True)
        if leaf.kind == "tensor" and sizes.count(None) == 1:
            self.rule = Rule(sizes.index(None), sizes=tuple(size or -1 for size in sizes), seen=set())

    def value_type(self) -> specs.ValueType:
        leaf = self.leaf
        dtype = "text" if leaf.kind == "text" else "bytes" if leaf.dtype == "string" else leaf.dtype
        return specs.ValueType(dtype, (None,) * leaf.depth + ((None,) * 3 if leaf.kind == "image" else leaf.shape))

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
        if self._count and None in self.leaf.shape and self.leaf.kind == "tensor" and self.leaf.encoding == "none":
            return self._count
        return len(values.starts if self._is_bytes else values) // self._unit

    def length(self, record: _Record) -> int:
        """Of the outermost sequence."""
        return len(record.parts[1 + self._has_shapes]) if self.leaf.depth > 1 else self._item_count(record)

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        if self._count and not self._is_bytes and None not in self._sizes:
            values, lost = convert(stored[0].values, self.leaf.dtype)
            if lost is None and (stored[0].counts == self._count * self._unit).all():
                return Dense(_reshaped(values, (len(context.valid), *self._sizes)))
        items = [self.value(record) for record in self.records(stored, context)]
        are_images = not self.leaf.depth and all(isinstance(item, self._pixels) for item in items)
        if are_images and len({item.shape for item in items}) == 1:
            return Dense(np.stack(items).view(self._pixels))
        return Objects(items)

    def value(self, record: _Record, steps: Array | None = None) -> Any:
        """With `steps`, only those items of the outermost sequence."""
        try:
            if not self.leaf.depth:
                if not self._item_count(record):
                    if self.leaf.optional:
                        return None
                    raise MissingFeatureError(record.row, self.fields[0].key)
                items = self._items(record, None)
                return items[0, ...] if isinstance(items, np.ndarray) else items[0]
            outermost, *inner = self.leaf.sequence_sizes
            _check_lengths(np.array([self.length(record)]), outermost)
            items = self._items(record, None if inner else steps)
            for lengths, stated in zip(record.parts[:0:-1], reversed(inner), strict=False):
                items = _in_rows(items, lengths, stated)
            if steps is None or not inner:
                return items
            return items[steps] if isinstance(items, np.ndarray) else [items[step] for step in steps.tolist()]
        except (BadPayloadError, LimitError) as error:
            raise row_error(record.row, error, f"{self.leaf.key!r}: ") from None

    def _items(self, record: _Record, picked: Array | None) -> Any:
        """An array where the items are numbers of one shape, else a list."""
        leaf, values = self.leaf, record.parts[0]
        if not self._is_bytes:
            items = _reshaped(values, (self._count, *leaf.shape))
            converted, lost = convert(items.copy() if picked is None else items[picked], leaf.dtype)
            if lost is not None:
                raise BadPayloadError(f"a value does not fit the dtype {leaf.dtype} of features.json")
            return converted
        if leaf.kind == "text" or (leaf.dtype == "string" and leaf.encoding == "none"):
            strings = list(map(as_text, values.strings())) if leaf.kind == "text" else values.strings()
            items = _reshaped(np.array(strings, object), (self._count, *leaf.shape))
            return (items if picked is None else items[picked]).tolist()
        picked = np.arange(len(values.starts)) if picked is None else picked
        if leaf.kind == "image":
            return self._images(values.take(picked), record)
        shapes = [leaf.shape] * len(values.starts)
        if self._has_shapes:
            shapes = _reshaped(record.parts[1], (len(values.starts), len(leaf.shape))).tolist()
        arrays = [self._array(values.view(item), shapes[item]) for item in picked.tolist()]
        if None in leaf.shape:
            return arrays
        return np.array(arrays, numpy_dtype(leaf.dtype)).reshape(len(arrays), *(size or 0 for size in leaf.shape))

    def _array(self, data: memoryview, shape: Sequence[int | None]) -> Array:
        if self.leaf.encoding == "sound":
            channels = shape[1] if len(shape) > 1 else 1
            return _reshaped(samples_like_tfds(data, channels or 1).astype(self.leaf.dtype), shape)
        raw = np.frombuffer(_inflate(data) if self.leaf.encoding == "zlib" else data, np.uint8).copy()
        if len(raw) % numpy_dtype(self.leaf.dtype).itemsize:
            raise BadPayloadError(f"its {len(raw):,} bytes are no whole number of {self.leaf.dtype} values")
        return _reshaped(from_bytes(raw, self.leaf.dtype), shape)

    def _images(self, encoded: Spans, record: _Record) -> Any:
        leaf, count = self.leaf, len(encoded.starts)
        if not count:
            *frames, height, width, channels = (size or 0 for size in leaf.shape)
            return np.zeros((0, *frames, channels, height, width), leaf.dtype).view(self._pixels)
        mode = _plain_mode(leaf)
        images, failures = decode_images(encoded, mode) if mode else _decode_each(encoded, leaf)
        note_bad_images(failures, np.full(count, record.row), leaf.key, record.context)
        if failures:
            return [None] * count
        if isinstance(images, list) and len({image.shape for image in images}) != 1:
            return [image.view(self._pixels) for image in images]
        return np.asarray(images).view(self._pixels)


def _decode_each(encoded: Spans, leaf: Leaf) -> tuple[list[Any], dict[int, Exception]]:
    images = []
    failures: dict[int, Exception] = {}
    for index, data in enumerate(encoded.views()):
        try:
            images.append(decode_as_stated(data, leaf.shape, leaf.dtype))
        except (BadImageError, LimitError) as error:
            failures[index] = error
    return images, failures


def _as_steps(values: list[tuple[Leaf, Any]], path: FeaturePath, level: int = 0) -> list[Any]:
    """From each leaf's items to one dict for each step. `level` counts the Datasets around the one at `path`."""
    counts = {len(items) for leaf, items in values if leaf.kind != "empty"}
    if len(counts) > 1:
        raise BadPayloadError(f"the features of {'/'.join(path)!r} disagree on the number of steps: {sorted(counts)}")
    steps = range(max(counts, default=0))
    columns: dict[FeaturePath, list[Any]] = {}
    datasets: dict[FeaturePath, list[tuple[Leaf, Any]]] = {}
    for leaf, items in values:
        if leaf.kind == "empty":
            items = [{} for _ in steps]
        elif isinstance(items, np.ndarray):
            items = [items[step, ...] for step in steps]
        if level < len(leaf.inner_steps):
            datasets.setdefault(leaf.inner_steps[level], []).append((leaf, items))
        else:
            columns[leaf.path[len(path) :]] = items
    for inner, parts in datasets.items():
        by_step = ([(leaf, items[step]) for leaf, items in parts] for step in steps)
        columns[inner[len(path) :]] = [_as_steps(own, inner, level + 1) for own in by_step]
    return [nest({name: items[step] for name, items in columns.items()}) for step in steps]


class StepsDecoder(Decoder):
    """An RLDS episode: a list of steps, or with `window` a dict of arrays over that many consecutive steps."""

    def __init__(self, path: FeaturePath, leaves: Sequence[Leaf], steps: slice, window: int | None) -> None:
        self._path, self._steps, self._window = path, steps, window
        self.is_random, self.is_whole = window is not None, window is None and steps == slice(None)
        self.leaves = [leaf for leaf in leaves if leaf.kind != "empty"]
        self.inner_paths = [leaf.path for leaf in self.leaves]
        self._empty = [(leaf, None) for leaf in leaves if leaf.kind == "empty"]
        self._leaves = [LeafDecoder(leaf) for leaf in self.leaves]
        self.fields = [field for leaf in self._leaves for field in leaf.fields]

    def __repr__(self) -> str:
        return f"a list of {[leaf.key for leaf in self.leaves]}"

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        if not self.leaves:  # nothing tells how many steps there were
            return Objects([[] for _ in context.valid])
        columns = iter(stored)
        by_leaf = [leaf.records([next(columns) for _ in leaf.fields], context) for leaf in self._leaves]
        seeds = context.seeds_for("/".join(self._path)).tolist() if self._window else [0] * len(context.valid)
        return Objects([self._episode(records, seed) for *records, seed in zip(*by_leaf, seeds, strict=True)])

    def _episode(self, records: list[_Record], seed: int) -> Any:
        lengths = {leaf.leaf.key: leaf.length(record) for leaf, record in zip(self._leaves, records, strict=True)}
        if len(set(lengths.values())) > 1:
            raise row_error(records[0].row, BadPayloadError(f"its features disagree on the number of steps: {lengths}"))
        steps = np.arange(max(lengths.values()))[self._steps]
        if self._window:
            return self._window_of(records, steps, self._window, seed)
        try:
            return _as_steps([*self._values(records, steps), *self._empty], self._path)
        except BadPayloadError as error:
            raise row_error(records[0].row, error) from None

    def _values(self, records: list[_Record], steps: Array) -> list[tuple[Leaf, Any]]:
        return [(own.leaf, own.value(record, steps)) for own, record in zip(self._leaves, records, strict=True)]

    def _window_of(self, records: list[_Record], steps: Array, size: int, seed: int) -> Any:
        if not len(steps):
            raise row_error(
                records[0].row, BadPayloadError("it has no steps to draw a window from. Leave it out with select()")
            )
        places = seed % max(len(steps) - size + 1, 1) + np.arange(size)
        window: dict[FeaturePath, Any] = {("is_padding",): places >= len(steps)}
        for leaf, items in (*self._values(records, steps[np.minimum(places, len(steps) - 1)]), *self._empty):
            window[leaf.path[len(self._path) :]] = {} if leaf.kind == "empty" else items
        return nest(window)
