"""What the specs' decoders share: what to ask of the parser, and how its answer becomes a column."""

from __future__ import annotations

import copy
import dataclasses
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._util.arrays import Array, offsets_of
from .._util.spans import Spans
from ..errors import CorruptRecordError, LimitError, plural
from ..order.permutation import Use, derive_key, random_bits
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind
from ..records.payloads import Fetched
from .columns import Column, Dense, FeaturePath, Jagged, Objects, Rule, split
from .footprint import Footprint
from .parsing import ABSENT, Field, MissingFeatureError, Role, RowError, Stored, row_error

_OBJECT_BYTES = 64  # what Python adds to a string


class _Unset(enum.Enum):
    NO_DEFAULT = 0


NO_DEFAULT: Any = _Unset.NO_DEFAULT
BadValues: TypeAlias = dict[int, tuple[type[CorruptRecordError], str]]  # by row: values that could not be decoded


@dataclass
class Context:
    """The records that are being decoded."""

    numbers: Array
    valid: Array
    seeds: Array
    payloads: Fetched | None = None  # None where they were read and parsed in one go
    damage: BadValues = dataclasses.field(default_factory=dict)
    threads: int = 1  # that images may be shared out over
    is_shuffled: bool = False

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
    is_the_users = False  # it gives `Encoded` values, for their function to be called on
    is_native = False  # it runs no Python for each record, so threads share its work well
    annotates: Any = ""  # as a Spec's

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        """Raises RowError."""
        raise NotImplementedError

    def value_type(self) -> Any:
        """As a Spec's, for a decoder that stands in place of one."""
        return None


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

    @property
    def values_by_record(self) -> Array:
        return self.by_record if self.by_step is None else self.by_step[self.by_record]

    def per_record(self, groups: list[Any]) -> list[Any]:
        return groups if self.by_step is None else split(groups, self.by_record)


class StoredDecoder(Decoder):
    _default: Any

    def __init__(self, spec: Any, name: str, kind: Kind, shape: tuple[int | None, ...]) -> None:
        self.name, self._default, self._sequence = name, spec.default, spec.sequence
        self._shape = tuple(-1 if size is None else size for size in shape)
        self._variable = None in shape
        self._unit = math.prod(size for size in shape if size is not None)
        keys = [name] if spec.key is None else [spec.key] if isinstance(spec.key, str) else spec.key
        width = -1 if self._variable or spec.sequence else self._unit
        role = Role.STACKED if isinstance(spec.key, tuple) else Role.VALUE
        self.fields = [Field(Key(key, spec.sequence), kind, width, role=role) for key in keys]

    def _rows_to_fill(self, stored: Stored, field: Field) -> Array:
        if self._default is not NO_DEFAULT:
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


class StringsDecoder(StoredDecoder):
    """A bytes list whose values each decode on their own."""

    footprint = Footprint(_OBJECT_BYTES, growth=1)
    form: str | None = "bytes"

    def __init__(self, spec: Any, name: str, shape: tuple[int | None, ...] = ()) -> None:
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
        unfilled = self._rows_to_fill(column, field) if column.any_missing else column.counts[:0]
        grouped = self._group(column, field)
        rows = np.repeat(np.arange(len(column.counts)), np.diff(grouped.values_by_record))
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
