"""Arrays that are stored as their bytes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array, offsets_of
from ..._util.recycling import Recycler
from ..._util.spans import Spans
from ...images.decoding import ImageMaker
from ...images.recipe import ImagePlan
from ...payloads.dtypes import (
    DType,
    as_numpy_numbers,
    convert,
    dtype_name,
    from_bytes,
    name_of,
    numpy_dtype,
)
from ...payloads.stored import Key, Kind, Values
from ..columns import Column, Dense, Objects, split
from ..decoders import NO_DEFAULT, Context, Decoder, Grouped, StringsDecoder
from ..encoding import (
    BYTES,
    BadValueError,
    as_array,
    check_shape,
)
from ..footprint import Footprint
from ..judging import Judge
from ..parsing import NO_KIND, Field, MissingFeatureError, Role, RowError, Stored
from .arrays import ArraySpec
from .base import Spec
from .images import column_of, footprint_of, note_bad_images

_MOST_AXES = 32  # NumPy's
_DTYPE_OF_WIDTH = {1: "uint8", 2: "uint16", 4: "float32", 8: "float64"}


@dataclass(frozen=True, repr=False)
class Raw(ArraySpec):
    """Little-endian `ndarray.tobytes()` data: in one string, in one for each byte, or in one for each row.

    Args:
        dtype: The type of its values.
        shape: A size may be None, or the name of an int64 feature. A name beside numbers alone may hold several sizes.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"depth": rio.Raw("uint16", ("height", "width")), "scan": rio.Raw("float32", "scan/shape")}
    """

    dtype: DType
    shape: tuple[int | str | None, ...] | str = (None,)

    def __post_init__(self) -> None:
        self._set_shape(self.shape, names=True)
        self._set("dtype", dtype_name(self.dtype))
        super().__post_init__()

    @property
    def size_list(self) -> str | None:
        """The name that may stand for several sizes: the only part of the shape that is no number."""
        open_sizes = [size for size in self.sizes if not isinstance(size, int)]
        return open_sizes[0] if len(open_sizes) == 1 else None

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return FusedRawDecoder(self, name, plan) if plan else RawDecoder(self, name)

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        return [raw_bytes(self, value, record)]

    def judged(self, name: str, judge: Judge) -> Spec:
        if not (key := self.size_list):
            return self
        sizes = (features[Key(key)] for _, features in judge.records_with(key) or ())
        return ListShapedRaw(**vars(self)) if any(own is not None and len(own) != 1 for own in sizes) else self


@dataclass(frozen=True, repr=False)
class ListShapedRaw(Raw):
    """The name in its shape turned out to hold several sizes, so no one axis is the variable one."""


def raw_bytes(spec: Raw, value: Any, out: dict[Key, Any]) -> bytes:
    shape = tuple(None if isinstance(length, str) else length for length in spec.shape)
    if isinstance(value, BYTES):
        count, spare = divmod(len(bytes(value)), numpy_dtype(str(spec.dtype)).itemsize)
        if spare:
            raise BadValueError(f"has {len(value):,} bytes, which is no whole number of {spec.dtype} values")
        check_shape((count,), shape)
        return bytes(value)
    given = as_array(value)
    if given.dtype.kind not in "biufc" or (given.dtype.kind == "c" and "complex" not in str(spec.dtype)):
        raise BadValueError(f"needs numbers that fit {spec.dtype}; got {given.dtype}")
    array, lost = given, None
    if name_of(given) != spec.dtype:
        array, lost = convert(as_numpy_numbers(given), str(spec.dtype))
    if lost is not None and "complex" not in str(spec.dtype):
        raise BadValueError(f"holds {given.flat[lost]}, which {spec.dtype} cannot hold")
    parts: list[Any] = list(spec.shape)
    if (listed := spec.size_list) and array.ndim > len(parts):  # that name stands for the axes that are over
        at, count = parts.index(listed), array.ndim - len(parts) + 1
        parts[at : at + 1] = [listed] * count
        shape = (*shape[:at], *[None] * count, *shape[at + 1 :])
    check_shape(array.shape, shape)
    for name in dict.fromkeys(part for part in parts if isinstance(part, str) and array.ndim == len(parts)):
        lengths = [length for part, length in zip(parts, array.shape, strict=True) if part == name]
        sizes = lengths if name == listed else sorted(set(lengths))
        stated = out.setdefault(Key(name), np.array(sizes if name == listed else sizes[:1]))
        if not np.array_equal(stated, sizes):
            raise BadValueError(f"has shape {array.shape}, but {name!r} is {stated}")
    return array.astype(numpy_dtype(str(spec.dtype)), copy=False).tobytes()


class RawDecoder(StringsDecoder):
    def __init__(self, spec: Raw, name: str) -> None:
        super().__init__(spec, name)
        self._dtype, self._sizes = str(spec.dtype), spec.sizes
        self._item_bytes = numpy_dtype(str(spec.dtype)).itemsize
        self._recycler = Recycler()
        self._named = [size for size in spec.sizes if isinstance(size, str)]
        size_width = 1 if spec.size_list is None else -1
        size_fields = [Field(Key(size), Kind.INT64, size_width, role=Role.SIZE) for size in self._named]
        self._joined_field = self.fields[0]
        self.fields = [self._joined_field._replace(width=-1), *size_fields]
        self._default = spec.default_array(name)
        self.rule = spec.rule()
        self.form, self.footprint = spec.form(), spec.footprint(1)
        if isinstance(spec, ListShapedRaw) and spec.max_length is None and spec.ragged == "pad":
            self.form, self.rule = None, self.rule._replace(variable_axis=None)

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        return super().build(self.joined(stored), context)

    def joined(self, stored: Sequence[Stored]) -> list[Stored]:
        """With one string for each record or step, and the `values` of each size split by record."""
        sizes = [self._by_record(column, field) for column, field in zip(stored[1:], self.fields[1:], strict=True)]
        return [self._one_string_each(stored[0]), *sizes]

    @staticmethod
    def _by_record(column: Stored, field: Field) -> Stored:
        return column._replace(values=split(column.values.tolist(), Grouped(column, field).by_record))

    def _one_string_each(self, column: Stored) -> Stored:
        if ((column.counts if column.step_counts is None else column.step_counts) == 1).all():
            return column
        grouped, strings = Grouped(column, self.fields[0]), column.values
        edges = grouped.innermost
        byte_edges = offsets_of(strings.sizes)[edges]
        if (strings.sizes != 1).any():
            for group in np.flatnonzero(np.diff(edges) > 1).tolist():
                self._check_rows(strings.sizes[edges[group] : edges[group + 1]], grouped.row_of_group(group))
        whole = Spans(strings.joined().data, byte_edges[:-1], np.diff(byte_edges))
        if column.step_counts is not None:
            return column._replace(values=whole, step_counts=np.ones_like(column.step_counts))
        counts = column.counts
        if None in self._sizes and self._default is NO_DEFAULT:  # where the length varies, a null is empty
            counts = np.where(counts == NO_KIND, 0, counts)
        return Stored(whole, counts, None, bool((counts < 0).any()))

    def _check_rows(self, sizes: Array, row: int) -> None:
        """Several strings are an array's single bytes, or its rows."""
        count, size = len(sizes), int(sizes[0])
        problem = f"{self.fields[0].key.name!r} has {count:,} strings"
        if (sizes != size).any() or not size or (size > 1 and size % self._item_bytes):
            advice = f"Read it with Bytes(shape=(None,){', sequence=True' * self._sequence})."
            raise RowError(row, f"{problem}, which are not the rows of one {self._dtype} array", advice)
        if size == 1 or self._named or self._sizes[:1] == (count,):
            return
        row_shape = self._sizes[1:]
        if self._sizes[:1] != (None,) or math.prod(row_shape) * self._item_bytes != size:
            advice = f"Pass shape={(None, size // self._item_bytes)}, for a row from each."
            raise RowError(row, f"{problem} of {size:,} bytes, and its spec's shape is {self._sizes}", advice)

    def _group(self, stored: Stored, field: Field) -> Grouped:
        return Grouped(stored, self._joined_field)

    def shape_of(self, row: int, size: int, stored: Sequence[Stored]) -> list[int]:
        """`stored` is from `joined`."""
        named = {}
        for name, column in zip(self._named, stored[1:], strict=True):
            if column.counts[row] < 0:
                raise MissingFeatureError(row, Key(name), Role.SIZE)
            if len(column.values[row]) + len(self._sizes) > _MOST_AXES:
                raise RowError(row, f"{name!r} has too many values to be a shape", "Pass shape=(None,).")
            named[name] = column.values[row]
        shape = [length for part in self._sizes for length in named.get(part, [part])]
        known = [length for length in shape if length is not None]
        unit = math.prod(known) * self._item_bytes
        free = size // unit if None in shape and unit else 1
        if size != unit * free or min(known, default=0) < 0 or math.prod(length or 1 for length in known) >> 48:
            raise self._misfit(row, size, shape, unit)
        return [free if length is None else length for length in shape]

    def _misfit(self, row: int, size: int, shape: list[int | None], unit: int) -> RowError:
        problem = f"{self.fields[0].key.name!r} has {size:,} bytes, and {self._dtype} of shape {tuple(shape)} needs"
        return RowError(row, f"{problem} {'a multiple of ' * (None in shape)}{unit:,}", self._advice(size, shape))

    def _advice(self, size: int, shape: list[int | None]) -> str:
        fixes = []
        known = [length for length in shape if length is not None and length > 0]
        width, spare = divmod(size, math.prod(known))
        if len(known) == len(shape) and not spare and width in _DTYPE_OF_WIDTH:
            fixes.append(f"dtype={_DTYPE_OF_WIDTH[width]!r} if that is its type")
        fixes.append("dtype='uint8', shape=(None,)" if size % self._item_bytes else "shape=(None,)")
        return f"Pass {', or '.join(fixes)} for a flat array of any length."

    def _decode_all(self, strings: Spans, rows: Array, stored: Sequence[Stored], context: Context) -> list[Any] | Array:
        if all(isinstance(size, int) for size in self._sizes):
            misfits = np.flatnonzero(strings.sizes != math.prod(self._sizes) * self._item_bytes)
            if len(misfits):
                self.shape_of(int(rows[misfits[0]]), int(strings.sizes[misfits[0]]), stored)  # raises
            out = self._recycler.empty(int(strings.sizes.sum()), np.dtype(np.uint8))
            return from_bytes(strings.joined(out), self._dtype).reshape(len(rows), *self._sizes)
        shapes = [self.shape_of(*pair, stored) for pair in zip(rows.tolist(), strings.sizes.tolist(), strict=True)]
        arrays = (from_bytes(np.array(data), self._dtype) for data in strings.views())
        return list(map(np.reshape, arrays, shapes))

    def _join_steps(self, records: list[Any]) -> list[Any]:
        if not self._sequence or self.rule.variable_axis != 0:
            return records
        return [np.array(steps, numpy_dtype(self._dtype)).reshape(len(steps), *self._sizes) for steps in records]


class FusedRawDecoder(RawDecoder):
    def __init__(self, spec: Raw, name: str, plan: ImagePlan) -> None:
        super().__init__(spec, name)
        self._channels = spec.sizes[0] if len(spec.shape) == 3 else 1
        self._plan, self._maker = plan, ImageMaker("L" if self._channels == 1 else "RGB", plan)
        self.footprint = Footprint.of_all([self.footprint, footprint_of(plan, self._channels)])
        self.form, self.is_random = None, plan.is_random

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        column = super().build(stored, context)
        images: list[Array] | Array
        if isinstance(column, Dense):
            images = column.array.reshape(len(column.array), self._channels, *column.array.shape[-2:])
        else:
            assert isinstance(column, Objects)
            images = [image.reshape(self._channels, *image.shape[-2:]) for image in column.items]
        decoded = self._maker.transform(images, self._channels, context.seeds_for(self.name), context.threads)
        note_bad_images(decoded.failures, np.arange(len(images)), self.fields[0].key.name, context)
        return column_of(decoded, self._plan)
