"""For each spec: what to ask of the parser, and how its answer becomes a column."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.spans import Spans
from ..errors import LimitError, plural
from ..order.permutation import Use, derive_key, random_bits
from ..payloads.dtypes import convert, numpy_dtype
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind
from ..payloads.tensor_proto import decode_tensor
from ..records.payloads import Fetched
from . import specs
from .columns import Column, Dense, FeaturePath, Jagged, Objects, Rule, split
from .footprint import Footprint
from .parsing import ABSENT, Field, MissingFeatureError, Role, RowError, Stored, row_error
from .words import Words, as_word

_OBJECT_BYTES = 64  # what Python adds to a string


@dataclass
class Context:
    """The records that are being decoded."""

    numbers: Array
    valid: Array
    seeds: Array
    payloads: Fetched | None = None  # None where they were read and parsed in one go
    bad_images: dict[int, str] = dataclasses.field(default_factory=dict)  # by row
    threads: int = 1  # that images may be shared out over

    def seeds_for(self, name: str) -> Array:
        """One for each record. Features draw independently."""
        return random_bits(self.seeds, np.array([derive_key(Use.FEATURE, name)], np.uint64))


class Decoder:
    fields: Sequence[Field] = ()
    inner_paths: Sequence[FeaturePath] = ()  # of the features inside its values, which a transform may name
    rule = Rule()
    footprint = Footprint(inflates=True)
    form: str | None = None  # what its values are, where that is known before they are decoded
    is_random = needs_payloads = False
    annotates: Any = ""  # as a Spec's

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        """Raises RowError."""
        raise NotImplementedError


class RecordNumberDecoder(Decoder):
    footprint, form = Footprint(8), "int64 of shape ()"

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        return Dense(context.numbers.copy())


class ValidDecoder(Decoder):
    footprint, form = Footprint(1), "bool of shape ()"

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        return Dense(context.valid.copy())


def owner(offsets: Array, item: int) -> int:
    return int(offsets.searchsorted(item, "right")) - 1


class Grouped:
    """A column's values, grouped by record, or by step and then by record."""

    def __init__(self, stored: Stored, field: Field) -> None:
        present = np.maximum(stored.counts, 0)
        self.by_record = offsets_of(present) if field.width < 0 else np.arange(len(present) + 1) * field.width
        self.by_step = None if stored.step_counts is None else offsets_of(stored.step_counts)
        self.innermost = self.by_record if self.by_step is None else self.by_step

    def row_of_group(self, group: int) -> int:
        return group if self.by_step is None else owner(self.by_record, group)

    def row_of_value(self, value: int) -> int:
        return self.row_of_group(owner(self.innermost, value))

    def per_record(self, groups: list[Any]) -> list[Any]:
        return groups if self.by_step is None else split(groups, self.by_record)


class _StoredDecoder(Decoder):
    _default: Any

    def __init__(self, spec: specs.StoredSpec, name: str, kind: Kind, shape: tuple[int | None, ...]) -> None:
        self.name, self._default, self._sequence = name, spec.default, spec.sequence
        self._shape = tuple(-1 if size is None else size for size in shape)
        self._variable = None in shape
        self._unit = math.prod(size for size in shape if size is not None)
        keys = [name] if spec.key is None else [spec.key] if isinstance(spec.key, str) else spec.key
        width = -1 if self._variable or spec.sequence else self._unit
        role = Role.STACKED if isinstance(spec.key, tuple) else Role.VALUE
        self.fields = [Field(Key(key, spec.sequence), kind, width, role=role) for key in keys]

    def _rows_to_fill(self, stored: Stored, field: Field, context: Context) -> Array:
        if self._default is not specs.NO_DEFAULT:
            return np.flatnonzero(stored.counts < 0)
        # Where the length varies, a null is an empty list.
        lacking = np.flatnonzero(stored.counts == ABSENT if self._variable else stored.counts < 0)
        if len(lacking):
            raise MissingFeatureError(int(lacking[0]), field.key, field.role)
        return lacking

    def _group(self, stored: Stored, field: Field) -> Grouped:
        grouped = Grouped(stored, field)
        counts = np.diff(grouped.innermost)
        if (wrong := counts % self._unit != 0 if self._variable else counts != self._unit).any():
            group = int(wrong.argmax())
            what = f"{'a step of ' * self._sequence}{field.key.name!r} has {plural(int(counts[group]), 'value')}"
            needs = f"{'a multiple of ' * self._variable}{self._unit:,}"
            advice = "Correct the shape, or pass shape=(None,) if the length varies."
            raise RowError(grouped.row_of_group(group), f"{what}, and its spec's shape needs {needs}", advice)
        return grouped

    def _with_defaults(self, items: list[Any], rows: Array, default: Any) -> Objects:
        for row in rows.tolist():
            items[row] = copy.deepcopy(default)
        return Objects(items)


def array_rule(spec: specs.ArraySpec, shape: tuple[Any, ...]) -> Rule:
    sizes = tuple(size if isinstance(size, int) else -1 for size in (None,) * spec.sequence + shape)
    axis = sizes.index(-1) if sizes.count(-1) == 1 else None
    return Rule(axis, spec.pad_value, spec.max_length, spec.ragged, sizes=sizes, seen=set())


def array_form(spec: specs.NumberSpec | specs.WordSpec | specs.Raw, shape: tuple[Any, ...]) -> str:
    sizes = tuple(size if isinstance(size, int) else None for size in (None,) * spec.sequence + shape)
    return f"{spec.dtype} of shape {sizes}"


def array_footprint(
    spec: specs.NumberSpec | specs.WordSpec | specs.Raw, shape: tuple[Any, ...], growth: int
) -> Footprint:
    """`growth` is the most bytes that a stored byte becomes."""
    sizes = [size for size in shape if isinstance(size, int)]
    unit_bytes = math.prod(sizes) * numpy_dtype(str(spec.dtype)).itemsize
    if len(sizes) == len(shape) and not spec.sequence:
        return Footprint(unit_bytes)
    if spec.ragged == "pad" and spec.max_length is not None:
        return Footprint(unit_bytes * spec.max_length, growth)
    return Footprint(0, growth, pads=spec.ragged == "pad")


def _numbered(default: Any, words: Words) -> Any:
    if isinstance(default, list | tuple):
        return [_numbered(item, words) for item in default]
    return words.numbers_of([as_word(default)])[0] if isinstance(default, str | bytes) else default


def array_default(spec: specs.NumberSpec | specs.WordSpec | specs.Raw, name: str) -> Any:
    if spec.default is specs.NO_DEFAULT:
        return spec.default
    shape = [size if isinstance(size, int) else -1 for size in ((None,) * spec.sequence + specs.sizes_of(spec))]
    try:
        given = np.asarray(_numbered(spec.default, spec.words) if isinstance(spec, specs.WordSpec) else spec.default)
        values, overflow = convert(given, str(spec.dtype))
        if given.dtype.kind in "biuf" and overflow is None:
            if shape.count(-1) > 1 and values.ndim == len(shape):
                return values
            sizes = [size if size >= 0 else min(values.size, 1) for size in shape]
            return (
                np.broadcast_to(values.reshape(()) if values.size else values.reshape(sizes), sizes).copy()
                if values.size <= 1
                else values.reshape(shape)
            )
    except (ValueError, TypeError):
        pass
    raise ValueError(
        f"The default of {name!r}, {spec.default!r}, does not fit dtype {spec.dtype} and shape {spec.shape}."
    )


class NumbersDecoder(_StoredDecoder):
    def __init__(self, spec: specs.NumberSpec | specs.WordSpec, name: str) -> None:
        super().__init__(spec, name, Kind.FLOAT if isinstance(spec, specs.Float) else Kind.INT64, spec.shape)
        if isinstance(spec, specs.WordSpec):
            self.fields = [field._replace(kind=Kind.BYTES, words=spec.words) for field in self.fields]
        self._dtype_name, self._dtype = str(spec.dtype), numpy_dtype(str(spec.dtype))
        self._stacked = isinstance(spec.key, tuple)
        self._default = array_default(spec, name)
        self.rule = array_rule(spec, spec.shape)
        shape = (len(self.fields), *spec.shape) if self._stacked else spec.shape
        growth = 2 if isinstance(spec, specs.Float) else 8  # a small integer is stored in one byte
        self.form, self.footprint = array_form(spec, shape), array_footprint(spec, shape, growth)

    def _convert(self, stored: Stored, field: Field) -> Array:
        if stored.values.dtype == self._dtype:
            return stored.values
        values, overflow = convert(stored.values, self._dtype_name)
        if overflow is not None:
            problem = f"{field.key.name!r} holds {stored.values[overflow]}, which overflows {self._dtype_name}"
            raise RowError(
                Grouped(stored, field).row_of_value(overflow), problem, f"Pass dtype={stored.values.dtype.name!r}."
            )
        return values

    def _fixed(self, stored: Stored, field: Field, context: Context) -> Array:
        values = self._convert(stored, field).reshape(len(stored.counts), *self._shape)
        if stored.any_missing:
            values[self._rows_to_fill(stored, field, context)] = self._default
        return values

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        if self._stacked:
            parts = [self._fixed(column, field, context) for column, field in zip(stored, self.fields, strict=True)]
            return Dense(np.stack(parts, axis=1).view(self._dtype))
        column, field = stored[0], self.fields[0]
        if field.width >= 0:
            return Dense(self._fixed(column, field, context))
        unfilled, grouped = self._rows_to_fill(column, field, context), self._group(column, field)
        values = self._convert(column, field)
        if self.rule.variable_axis != 0 or not self._unit:
            groups = [part.reshape(self._shape).copy() for part in split(values, grouped.innermost)]
            return self._with_defaults(grouped.per_record(groups), unfilled, self._default)
        values = values.reshape(-1, *(self._shape if self._sequence else self._shape[1:]))
        offsets = grouped.by_record if self._sequence else grouped.by_record // self._unit
        if len(unfilled):
            lengths = np.diff(offsets)
            lengths[unfilled] = len(self._default)
            fill = np.concatenate([self._default] * len(unfilled))
            values = np.insert(values, np.repeat(offsets[unfilled], len(self._default)), fill, axis=0)
            offsets = offsets_of(lengths)
        return Jagged(values, offsets)


class StringsDecoder(_StoredDecoder):
    """A bytes list whose values each decode on their own."""

    footprint = Footprint(_OBJECT_BYTES, growth=1)
    form: str | None = "bytes or text"

    def __init__(self, spec: specs.StoredSpec, name: str, shape: tuple[int | None, ...] = ()) -> None:
        super().__init__(spec, name, Kind.BYTES, shape)

    def _decode_one(self, data: memoryview) -> Any:
        return bytes(data)

    def _decode_all(self, strings: Spans, rows: Array, stored: Sequence[Stored], context: Context) -> list[Any] | Array:
        """`rows` has the record of each string."""
        items: list[Any] = []
        try:
            items.extend(map(self._decode_one, strings.views()))
        except (BadPayloadError, LimitError) as error:
            raise row_error(rows[len(items)], error, f"{self.fields[0].key.name!r}: ") from None
        return items

    def _arrange(self, items: list[Any]) -> Any:
        if len(self._shape) < 2:
            return items if self._shape else items[0]
        return np.array(items, object).reshape(self._shape).tolist()

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        column, field = stored[0], self.fields[0]
        if not (self._shape or self._sequence or column.any_missing):  # one value in each record
            decoded = self._decode_all(column.values, np.arange(len(column.counts)), stored, context)
            return Objects(decoded) if isinstance(decoded, list) else Dense(decoded)
        unfilled = self._rows_to_fill(column, field, context) if column.any_missing else column.counts[:0]
        grouped = self._group(column, field)
        value_offsets = grouped.by_record if grouped.by_step is None else grouped.by_step[grouped.by_record]
        rows = np.repeat(np.arange(len(column.counts)), np.diff(value_offsets))
        real = column.counts[rows] >= 0
        decoded = self._decode_all(column.values.take(real), rows[real], stored, context)
        if not (self._shape or len(unfilled) or isinstance(decoded, list)) and self.rule.variable_axis == 0:
            return Jagged(decoded, grouped.by_record)
        items = iter(decoded if isinstance(decoded, list) else (decoded[at, ...].copy() for at in range(len(decoded))))
        placed = [next(items) if is_real else None for is_real in real.tolist()]
        records = grouped.per_record([self._arrange(group) for group in split(placed, grouped.innermost)])
        return self._with_defaults(self._join_steps(records), unfilled, self._default)

    def _join_steps(self, records: list[Any]) -> list[Any]:
        return records


class TextDecoder(StringsDecoder):
    def _decode_one(self, data: memoryview) -> Any:
        try:
            return str(data, "utf-8")
        except UnicodeDecodeError as error:
            raise BadPayloadError(f"byte {error.start:,} is not UTF-8. Read it with Bytes in place of Text") from None


class StackedStringsDecoder(Decoder):
    form = StringsDecoder.form

    def __init__(self, parts: Sequence[Decoder]) -> None:
        for part in parts:
            part.fields = [part.fields[0]._replace(role=Role.STACKED)]
        self._parts, self.fields = parts, [part.fields[0] for part in parts]
        self.footprint = Footprint.of_all(part.footprint for part in parts)

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        columns: list[Any] = [part.build([own], context) for part, own in zip(self._parts, stored, strict=True)]
        return Objects(list(map(list, zip(*(column.items for column in columns), strict=True))))


class TensorProtoDecoder(StringsDecoder):
    footprint, form = Footprint(inflates=True), None  # one listed value may fill a whole tensor

    def _decode_one(self, data: memoryview) -> Any:
        try:
            return decode_tensor(data)
        except BadPayloadError as error:
            raise BadPayloadError(f"{error}. Read it with Bytes in place of TensorProto") from None
