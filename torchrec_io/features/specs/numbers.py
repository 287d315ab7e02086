"""Numbers, and words that are read as numbers."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._util.arrays import Array, offsets_of
from ..._util.spans import Spans
from ...images.recipe import ImagePlan
from ...payloads.dtypes import DType, convert, dtype_name, numpy_dtype
from ...payloads.stored import Key, Kind, Values
from ..columns import Column, Dense, Jagged, Zipped, split
from ..decoders import NO_DEFAULT, Context, Decoder, Grouped, StoredDecoder
from ..encoding import (
    as_array,
    as_float32,
    as_int64,
    check_shape,
)
from ..judging import Judge
from ..parsing import Field, RowError, Stored
from ..words import Words, vocabulary_of
from .arrays import ArraySpec
from .base import Spec
from .raw import ListShapedRaw, Raw, RawDecoder, raw_bytes
from .strings import stored_strings


class NumbersDecoder(StoredDecoder):
    is_native = True

    def __init__(self, spec: ArraySpec, name: str, kind: Kind, words: Words | None = None) -> None:
        super().__init__(spec, name, kind, spec.sizes)
        self.fields = [field._replace(words=words) for field in self.fields]
        self._dtype_name, self._dtype = spec.dtype_name, numpy_dtype(spec.dtype_name)
        self._stacked = isinstance(spec.key, tuple)
        self._default = spec.default_array(name, words)
        self.rule = spec.rule()
        growth = 2 if kind == Kind.FLOAT else 8  # a small integer is stored in one byte
        self.form, self.footprint = spec.form(), spec.footprint(growth)

    def converted(self, stored: Stored, field: Field) -> Array:
        if stored.values.dtype == self._dtype:
            return stored.values
        values, overflow = convert(stored.values, self._dtype_name)
        if overflow is not None:
            problem = f"{field.key.name!r} holds {stored.values[overflow]}, which overflows {self._dtype_name}"
            raise RowError(
                Grouped(stored, field).row_of_value(overflow), problem, f"Pass dtype={stored.values.dtype.name!r}."
            )
        return values

    def _fixed(self, stored: Stored, field: Field) -> Array:
        values = self.converted(stored, field).reshape(len(stored.counts), *self._shape)
        if stored.any_missing:
            values[self._rows_to_fill(stored, field)] = self._default
        return values

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        if self.rule.is_keyed:
            return Zipped(tuple(self._of_one_key(*pair) for pair in zip(stored, self.fields, strict=True)))
        if self._stacked:
            parts = [self._fixed(column, field) for column, field in zip(stored, self.fields, strict=True)]
            return Dense(np.stack(parts, axis=1).view(self._dtype))
        return self._of_one_key(stored[0], self.fields[0])

    def _of_one_key(self, column: Stored, field: Field) -> Column:
        if field.width >= 0:
            return Dense(self._fixed(column, field))
        unfilled, grouped = self._rows_to_fill(column, field), self._group(column, field)
        values = self.converted(column, field)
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


@dataclass(frozen=True, repr=False)
class NumberSpec(ArraySpec):
    shape: tuple[int | str | None, ...] | str = ()
    dtype: DType = ""
    kind: ClassVar[Kind] = Kind.INT64
    may_stack = True

    def __post_init__(self) -> None:
        self._set_shape(self.shape, names=True)
        if self.names_a_size and isinstance(self.key, list | tuple):
            raise ValueError(f"key=[...] stacks features of a fixed shape; got the shape {self.shape}.")
        name = dtype_name(self.dtype or type(self).dtype)
        self._set("dtype", name)
        super().__post_init__()
        floats = ("float16", "bfloat16", "float32", "float64")
        if name not in floats and (self.kind == Kind.FLOAT or "float" in name or "complex" in name):
            raise ValueError(f"{type(self).__name__} cannot give {self.dtype}. Convert in a transform instead.")

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return ShapedNumbersDecoder(self, name) if self.names_a_size else NumbersDecoder(self, name, self.kind)

    @property
    def names_a_size(self) -> bool:
        return any(isinstance(size, str) for size in self.sizes)

    def as_raw(self) -> Raw:
        """Its values, once they are converted, are shaped as a Raw's bytes are."""
        return Raw(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Raw)})

    def judged(self, name: str, judge: Judge) -> Spec:
        is_listed = self.names_a_size and isinstance(self.as_raw().judged(name, judge), ListShapedRaw)
        return _LIST_SHAPED[self.kind](**vars(self)) if is_listed else self

    def as_stored_kind(self, array: Array) -> Array:
        if self.kind == Kind.FLOAT:
            return as_float32(array, "any")
        return array.view(np.int64) if array.dtype == np.uint64 and self.dtype == "uint64" else as_int64(array)

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        array = as_array(value)
        if self.names_a_size:
            raw_bytes(self.as_raw(), array, record)  # it notes the sizes in the record
        else:
            check_shape(array.shape, self.sizes)
        return self.as_stored_kind(array).ravel()

    @property
    def plain_kind(self) -> Kind | None:
        return None if self.sequence or self.names_a_size else self.kind


@dataclass(frozen=True, repr=False)
class Int64(NumberSpec):
    """An int64 list as a tensor.

    Args:
        shape: Of one sample. One `None` is a variable length. A name is an int64 feature with sizes, as in `Raw`.
        dtype: A torch dtype, a NumPy dtype or a name. A narrower one raises on overflow, and uint64 reads the same
            bits.
        key: The stored name, if it differs from the sample's. A list of names stacks those features. With
            `shape=(None,)` and `ragged="offsets"`, their lists make one `Ragged`, key by key, as TorchRec takes them.
        default: The value where the feature is absent or has no kind. Use `[]` for a variable length.
        sequence: Whether it is a SequenceExample's feature list. Its steps then come first in the shape.
        pad_value: Fills the shorter samples of a batch.
        max_length: Cuts or pads each sample of a batch to exactly this length.
        ragged: How variable lengths batch: "pad" gives `Padded`, and "offsets" gives `Ragged`.

    Example:
        >>> features = {"label": rio.Int64(), "ids": rio.Int64((None,), "int32", max_length=512)}
    """

    dtype: DType = "int64"


@dataclass(frozen=True, repr=False)
class Float(NumberSpec):
    """A float list as a tensor.

    Args:
        shape: Of one sample. One `None` is a variable length. A name is an int64 feature with sizes, as in `Raw`.
        dtype: A floating-point torch dtype, NumPy dtype or name. A narrower one raises on overflow.
        key: The stored name, if it differs from the sample's. A list of names stacks those features.
        default: As in `Int64`.
        sequence: As in `Int64`.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"pixels": rio.Float((28, 28)), "dense": rio.Float(key=["I1", "I2"], default=0)}
    """

    dtype: DType = "float32"
    kind = Kind.FLOAT


class ListShapedInt64(Int64):
    """As `ListShapedRaw`."""


class ListShapedFloat(Float):
    """As `ListShapedRaw`."""


_LIST_SHAPED = {Kind.INT64: ListShapedInt64, Kind.FLOAT: ListShapedFloat}


class ShapedNumbersDecoder(RawDecoder):
    def __init__(self, spec: NumberSpec, name: str) -> None:
        raw = spec.as_raw()
        super().__init__(ListShapedRaw(**vars(raw)) if type(spec) in _LIST_SHAPED.values() else raw, name)
        self._flat = NumbersDecoder(dataclasses.replace(spec, shape=(None,), default=NO_DEFAULT), name, spec.kind)
        self.fields, self.footprint = [*self._flat.fields, *self.fields[1:]], self._flat.footprint

    def _one_string_each(self, column: Stored) -> Stored:
        edges = Grouped(column, self.fields[0]).innermost * self._item_bytes
        data = np.ascontiguousarray(self._flat.converted(column, self.fields[0])).view(np.uint8)
        steps = None if column.step_counts is None else np.ones_like(column.step_counts)
        return column._replace(values=Spans(data, edges[:-1], np.diff(edges)), step_counts=steps)

    def _misfit(self, row: int, size: int, shape: list[int | None], unit: int) -> RowError:
        problem = f"{self.fields[0].key.name!r} has {size // self._item_bytes:,} values, and the shape {tuple(shape)}"
        return RowError(row, problem, "Correct the shape, or pass shape=(None,) for a flat list.")


@dataclass(frozen=True, repr=False, kw_only=True)
class WordSpec(ArraySpec):
    shape: tuple[int | None, ...] = ()
    dtype: ClassVar[str] = "int64"
    may_stack = True
    words: Words = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        super().__post_init__()

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return NumbersDecoder(self, name, Kind.BYTES, self.words)

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        return stored_strings(value, self.shape)

    @property
    def plain_kind(self) -> Kind | None:
        return None if self.sequence else Kind.BYTES


def _bucket_count(name: str, count: int) -> int:
    if not 1 <= operator.index(count) < 2**62:
        raise ValueError(f"{name} must be from 1 to 2**62; got {count}.")
    return int(count)


@dataclass(frozen=True, repr=False)
class Hashed(WordSpec):
    """Strings as int64 buckets, equal to `tf.strings.to_hash_bucket_fast`. An integer counts as its decimal digits.

    Args:
        buckets: How many there are.
        key: The stored name, or a list of them to stack.
        shape: `(None,)` for any number of strings.
        default: Where the feature is absent: a string, which is hashed, or a number.
        sequence: As in `Int64`.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"sparse": rio.Hashed(1_000_000, key=[f"C{n}" for n in range(1, 27)], default="")}
    """

    buckets: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("words", Words(_bucket_count("buckets", self.buckets)))


@dataclass(frozen=True, repr=False)
class Lookup(WordSpec):
    """Strings as their places in a vocabulary, equal to `tf.lookup.StaticVocabularyTable`.

    Words are told apart by their 64-bit hashes.

    Args:
        vocabulary: A list of words, or a UTF-8 file with one on each line.
        oov_buckets: Other words are hashed into this many numbers, which follow the vocabulary's.
        key: As in `Hashed`.
        shape: As in `Hashed`.
        default: Where the feature is absent: a word, which is looked up, or a number.
        sequence: As in `Int64`.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"country": rio.Lookup(["de", "fr"]), "query": rio.Lookup("words.txt", 100, shape=(None,))}
    """

    vocabulary: Iterable[str | bytes] | str | os.PathLike[str] = dataclasses.field(compare=False)
    oov_buckets: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.vocabulary, Iterator):  # a copy of the spec reads it again
            self._set("vocabulary", list(self.vocabulary))
        self._set("words", vocabulary_of(self.vocabulary, _bucket_count("oov_buckets", self.oov_buckets)))
