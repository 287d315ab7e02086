"""Payloads to one column of stored values for each wanted feature, by the C path or the Python path."""

from __future__ import annotations

import difflib
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._util.arrays import Array, Buffer
from .._util.recycling import Recycler
from .._util.spans import Spans
from ..errors import LimitError, plural
from ..formats.container import Content
from ..formats.sniffing import image_format
from ..images.layouts import PixelLayout, image_facts
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind, Values, describe_values, kind_of, stored_features
from ..payloads.tensor_proto import looks_like_tensor
from ..records.payloads import Payloads
from ..records.protocol import Records
from .words import Words

ABSENT, NO_KIND = -1, -2
_SIZE_ADVICE = "Name int64 features of one value each in the shape, or pass shape=(None,)."
_DTYPES = {Kind.BYTES: np.dtype((np.int64, 2)), Kind.FLOAT: np.dtype(np.float32), Kind.INT64: np.dtype(np.int64)}


class Role(enum.Enum):
    """What a stored feature is to its spec, which decides the fixes that an error can advise."""

    VALUE = enum.auto()
    STACKED = enum.auto()  # one of key=[...], so its length cannot vary
    SIZE = enum.auto()  # named in a Raw shape
    ANNOTATION = enum.auto()  # needed by a Mask or Boxes, which take no default


class Field(NamedTuple):
    key: Key
    kind: Kind
    width: int = -1  # the values in every record, or -1 if that varies
    words: Words | None = None  # turns bytes into int64
    role: Role = Role.VALUE

    @property
    def result_kind(self) -> Kind:
        return Kind.INT64 if self.words else self.kind


class Stored(NamedTuple):
    """Under a width, every record has its place in `values`, even one that lacks the feature."""

    values: Any  # an array, or Spans
    counts: Array  # each record's values, or steps, or ABSENT or NO_KIND. Under a width, 0 stands for the width.
    step_counts: Array | None
    any_missing: bool


class DirectRead(NamedTuple):
    """Records that go straight to these rows of the columns."""

    records: Records
    numbers: Array
    rows: Array


class RowError(Exception):
    """A problem with one record. The caller knows which file and record that row is."""

    def __init__(self, row: int, problem: str, advice: str = "", kind: type[Exception] | None = None) -> None:
        self.row, self.problem, self.advice, self.kind = int(row), problem, advice, kind


class MissingFeatureError(RowError):
    """`missing_error` words it, from what the record does hold."""

    def __init__(self, row: int, key: Key, role: Role = Role.VALUE) -> None:
        super().__init__(row, f"no feature {key.name!r}")
        self.key, self.role = key, role


class Parser:
    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = list(fields)
        # The C path fills one column for each key, so a key that is wanted twice takes a second pass.
        passes: list[dict[Key, int]] = [{}]
        for index, field in enumerate(fields):
            if field.key in passes[-1]:
                passes.append({})
            passes[-1][field.key] = index
        self._passes = [_NativePass.of([fields[index] for index in part.values()]) for part in passes if part]
        self._recyclers = [Recycler() for _ in fields]
        are_fixed = all(field.result_kind != Kind.BYTES and field.width >= 0 for field in fields)
        self.only_fixed_numbers = are_fixed and len(self._passes) == 1

    def parse(self, payloads: Payloads) -> list[Stored]:
        """Raises RowError."""
        columns = self.parse_natively(payloads)
        if columns is None:
            return parse_in_python(payloads, self.fields)
        if _found_nothing(columns):  # they may be no Examples at all
            parse_in_python(payloads.take(np.arange(len(payloads.numbers)) == 0), self.fields)
        return columns

    def read_and_parse(self, reads: Sequence[DirectRead], size: int) -> list[Stored] | None:
        """The fastest way, for fixed numbers of numbers. None if it does not apply, or meets anything unusual."""

        def fill(output: Any) -> bool:
            for records, numbers, rows in reads:
                read_columns = records.column_reader(numbers)
                if read_columns is None or not read_columns(rows, size, output):
                    return False
            return True

        columns = _fill_natively(fill, size, b"", self._passes[0], self._recyclers, False)
        return None if columns is None or _found_nothing(columns) else columns

    def parse_natively(self, payloads: Payloads, *, no_other_keys: bool = False) -> list[Stored] | None:
        if not _native.records:
            return None
        columns: list[Stored] = []
        fill = functools.partial(_native.records.parse_columns, *payloads.spans, payloads.contents)
        for fields in self._passes:
            rows, recyclers = len(payloads.numbers), self._recyclers[len(columns) :]
            parsed = _fill_natively(fill, rows, payloads.spans.data, fields, recyclers, no_other_keys)
            if parsed is None:
                return None
            columns += parsed
        return columns


def _found_nothing(columns: Sequence[Stored]) -> bool:
    return bool(columns) and all(column.any_missing and (column.counts == ABSENT).all() for column in columns)


def native_key(key: Key) -> bytes:
    return key.name.encode(errors="surrogateescape") + bytes(8)


class _NativePass(NamedTuple):
    fields: list[tuple[Any, ...]]  # as _records.pyi has them
    results: list[tuple[Kind, bool, int]]  # each one's kind, whether it is a sequence, and its width

    @classmethod
    def of(cls, fields: Sequence[Field]) -> _NativePass:
        for_c = [(native_key(key), kind, key.sequence, width, *(words or ())) for key, kind, width, words, _ in fields]
        return cls(for_c, [(field.result_kind, field.key.sequence, field.width) for field in fields])


def _fill_natively(
    fill: Callable[[Any], bool],
    rows: int,
    data: Buffer,
    native: _NativePass,
    recyclers: list[Recycler],
    no_other_keys: bool,
) -> list[Stored] | None:
    fields = native.results
    values = [
        recycler.empty(rows * width, _DTYPES[kind]) if width >= 0 else None
        for (kind, _, width), recycler in zip(fields, recyclers, strict=False)
    ]
    steps: list[Array | None] = [None] * len(fields)
    counts, totals = np.zeros((len(fields), rows), np.int32), np.zeros((len(fields), 3), np.int64)
    output = (native.fields, values, steps, counts, totals, no_other_keys)
    if not fill(output):
        return None
    if unsized := [index for index, column in enumerate(values) if column is None]:  # that pass only counted these
        for index in unsized:
            values[index] = np.empty(totals[index, 0], _DTYPES[fields[index][0]])
            steps[index] = np.empty(totals[index, 1], np.int32) if fields[index][1] else None
        if not fill(output):
            return None
    columns = []
    each_field = zip(fields, values, counts, steps, totals[:, 2].tolist(), strict=True)
    for (kind, _, _), column, count, step, missing in each_field:
        assert column is not None
        spans_or_numbers = Spans(data, *column.T.copy()) if kind == Kind.BYTES else column
        columns.append(Stored(spans_or_numbers, count, step, missing > 0))
    return columns


def _spec_for(values: Array | list[bytes], sequence: bool) -> str:
    count = len(values) if isinstance(values, list) else values.size
    options = ["shape=(None,)"] * (count != 1) + ["sequence=True"] * sequence
    given = ", ".join(options)
    if not isinstance(values, list):
        return f"Float({given})" if kind_of(values) == Kind.FLOAT else f"Int64({given})"
    if values and image_format(values[0]):
        keeps_stored = image_facts(values[0]).layout is not PixelLayout.COLOUR
        return f"Image({', '.join(['None'] * keeps_stored + options)})"
    if values and looks_like_tensor(values[0]):
        return f"TensorProto({given})"
    others = f"TensorProto({given}) for a serialized tensor, or Bytes({given}) or Text({given})"
    return f"Raw(dtype, shape{', sequence=True' * sequence}) for the bytes of an array, {others}"


def _as_kind(values: Values, field: Field, row: int, content: int) -> Array | list[bytes]:
    if values is None:
        return [] if field.kind == Kind.BYTES else np.zeros(0, _DTYPES[field.kind])
    if kind_of(values) == field.kind:
        return values if isinstance(values, list) else values.ravel()
    if field.words and kind_of(values) == Kind.INT64:
        return [b"%d" % value for value in np.ravel(values).tolist()]
    # MXNet and SageMaker store classes as floats, and SageMaker may store any number as an int32.
    if content != Content.EXAMPLE and not isinstance(values, list):
        if field.kind == Kind.FLOAT and content == Content.SAGEMAKER:
            return values.ravel().astype(np.float64)
        if field.kind == Kind.INT64 and (np.abs(values) < 2.0**63).all() and (values == np.trunc(values)).all():
            return values.ravel().astype(np.int64)
    problem = f"{field.key.name!r} holds {describe_values(values)}, not {field.kind.name.lower()}"
    place = "it on its own" if field.role is Role.STACKED else "it"
    advice = f"Read {place} with {_spec_for(values, field.key.sequence)}."
    raise RowError(row, problem, _SIZE_ADVICE if field.role is Role.SIZE else advice)


def features_of(payloads: Payloads, row: int) -> Mapping[Key, Any]:
    return stored_features(payloads.spans.view(row), int(payloads.contents[row]))


def _add_record(
    features: Mapping[Key, Any], field: Field, row: int, content: int, steps: list[int], parts: list[Any]
) -> int:
    stored = features.get(field.key)
    if stored is None:
        if field.width > 0:
            is_bytes = field.kind == Kind.BYTES
            parts.append([b""] * field.width if is_bytes else np.zeros(field.width, _DTYPES[field.kind]))
        return NO_KIND if field.key in features else ABSENT
    if field.key.sequence:
        lists = [_as_kind(step, field, row, content) for step in stored]
        parts += lists
        steps += map(len, lists)
        return len(lists)
    parts.append(values := _as_kind(stored, field, row, content))
    if field.width < 0:
        return len(values)
    if len(values) != field.width:
        problem = f"{field.key.name!r} has {plural(len(values), 'value')}, and its spec's shape needs {field.width:,}"
        raise RowError(row, problem, _length_advice(len(values), field.role))
    return 0


def _length_advice(length: int, role: Role) -> str:
    if role is Role.SIZE:
        return _SIZE_ADVICE
    if role is Role.STACKED:
        return "Stacked keys have one shape. Give this one a spec of its own, with shape=(None,)."
    return f"Pass shape={() if length == 1 else (length,)}, or shape=(None,) if the length varies."


def parse_in_python(payloads: Payloads, fields: Sequence[Field]) -> list[Stored]:
    counts = np.zeros((len(fields), len(payloads.numbers)), np.int32)
    parts: list[list[Any]] = [[] for _ in fields]
    steps: list[list[int]] = [[] for _ in fields]
    for row, content in enumerate(payloads.contents.tolist() if fields else []):
        try:
            features = features_of(payloads, row)
            for at, field in enumerate(fields):
                counts[at, row] = _add_record(features, field, row, content, steps[at], parts[at])
        except (BadPayloadError, LimitError) as error:
            raise row_error(row, error) from None
    columns = []
    for field, part, count, step in zip(fields, parts, counts, steps, strict=True):
        if field.kind == Kind.BYTES:
            strings = [string for strings in part for string in strings]
            values: Any = field.words.numbers_of(strings) if field.words else Spans.of(strings)
        else:
            values = np.concatenate([np.zeros(0, _DTYPES[field.kind]), *part])
        step_counts = np.array(step, np.int32) if field.key.sequence else None
        columns.append(Stored(values, count, step_counts, bool((count < 0).any())))
    return columns


def row_error(row: int, error: Exception, prefix: str = "") -> RowError:
    return RowError(row, prefix + str(error).rstrip("."), kind=LimitError if isinstance(error, LimitError) else None)


def missing_error(payloads: Payloads, row: int, key: Key, role: Role = Role.VALUE) -> RowError:
    try:
        features = features_of(payloads, row)
    except (BadPayloadError, LimitError) as error:
        return row_error(row, error)
    if role is Role.SIZE:
        return RowError(row, f"no size in a feature {key.name!r}, which a Raw shape names", _SIZE_ADVICE)
    otherwise = "select() the records that have it" if role is Role.ANNOTATION else "give it a default="
    if key in features:
        fix = "Pass shape=(None,)" if role is Role.VALUE else "Read it on its own with shape=(None,)"
        return RowError(row, f"{key.name!r} is a null (a feature with no kind)", f"{fix}, or {otherwise}.")
    if Key(key.name, not key.sequence) in features:
        kind = "an ordinary feature" if key.sequence else "a feature list"
        advice = "Pass" if role is Role.VALUE else "Read it on its own, with a spec that takes"
        return RowError(row, f"{key.name!r} is {kind}", f"{advice} sequence={not key.sequence}.")
    names = sorted(stored.name for stored in features)[:1000]
    close = [name for name in names if key.name in name.split("/")] or difflib.get_close_matches(key.name, names, 1)
    if len(close) != 1:
        fix = "Pass key= with its stored name"
    else:
        fix = f"Pass key={close[0]!r}" if role is Role.VALUE else f"Name {close[0]!r} in its place"
    return RowError(row, f"no feature {key.name!r}", f"{fix}, or {otherwise}.")
