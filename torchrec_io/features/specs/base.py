"""What every spec says of itself, and the two that are not stored."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...images.recipe import ImagePlan
from ...payloads.dtypes import numpy_dtype
from ...payloads.stored import Key, Kind, Values
from ...storage.files import public_url
from ..columns import Column, Dense
from ..decoders import NO_DEFAULT, Context, Decoder
from ..encoding import (
    BYTES,
    BadValueError,
    as_array,
)
from ..footprint import Footprint
from ..judging import Judge
from ..parsing import Stored


class ValueType(NamedTuple):
    dtype: str  # NumPy's name, "text" or "bytes"
    shape: tuple[Any, ...]  # a size that is no integer varies


class Unstated(str):
    """An argument's default. It is judged against the data, where the same value would be believed."""


def _brief(vocabulary: object) -> str:
    return reprlib.repr(public_url(vocabulary) if isinstance(vocabulary, str) else vocabulary)


@dataclass(frozen=True, repr=False)
class Spec:
    """The base of all specs, each of which says how one feature is read and written. It is for type checks: its
    methods are private to this package.

    Example:
        >>> isinstance(rio.Int64(), rio.Spec)
        True
    """

    annotates: ClassVar[str] = ""  # what moves with an image: "mask", "boxes", "points" or TFDS's "fractions"

    def __repr__(self) -> str:
        in_order = sorted(fields(self), key=lambda field: field.kw_only is True)
        given = [(field, getattr(self, field.name)) for field in in_order if field.init]
        texts = [(field, _brief(value) if field.name == "vocabulary" else repr(value)) for field, value in given]
        changed = [f"{field.name}={text}" for field, text in texts if text != repr(field.default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        """How it is parsed, decoded, collated and sized. `plan` is a transform to fuse."""
        raise NotImplementedError

    def judged(self, name: str, judge: Judge) -> Spec:
        """Itself, or a spec that fits how the data is stored. Raises where it would give a wrong result."""
        return self

    def stored(self, name: str, value: Any, record: dict[Key, Any]) -> list[tuple[Key, Any]]:
        """What is written for a value. `record` has the features so far. Raises BadValueError."""
        return []

    def value_type(self) -> ValueType | None:
        """None where only the values can tell."""
        return None

    @property
    def is_required(self) -> bool:
        """In a sample that is written."""
        return False

    @property
    def plain_kind(self) -> Kind | None:
        """If it stores numbers or strings as they are given."""
        return None


def decoder_for(spec: object, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
    if isinstance(spec, Spec | Decoder):
        return spec.decoder(name, others, plan) if isinstance(spec, Spec) else spec
    hint = f" Call it: {spec.__name__}()." if isinstance(spec, type) and issubclass(spec, Spec) else ""
    raise TypeError(f"The feature {name!r} needs a spec, such as torchrec_io.Int64(); got {spec!r}.{hint}")


class _FromContext(Decoder):
    is_native = True

    def __init__(self, attribute: str, dtype: str) -> None:
        self._attribute, self.form = attribute, f"{dtype} of shape ()"
        self.footprint = Footprint(numpy_dtype(dtype).itemsize)

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        return Dense(getattr(context, self._attribute).copy())


@dataclass(frozen=True, repr=False)
class RecordNumber(Spec):
    """Not stored: the record's number in the source, as an int64 scalar. `select` does not change it.

    Example:
        >>> rio.RecordDataset("train/*", {"number": rio.RecordNumber()})[5]
        {'number': tensor(5)}
    """

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return _FromContext("numbers", "int64")

    def value_type(self) -> ValueType | None:
        return ValueType("int64", ())


@dataclass(frozen=True, repr=False)
class Valid(Spec):
    """Not stored: False where a record only fills a slot, as padding or in place of a damaged one.

    Example:
        >>> features = {"label": rio.Int64(), "valid": rio.Valid()}
    """

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return _FromContext("valid", "bool")

    def value_type(self) -> ValueType | None:
        return ValueType("bool", ())


@dataclass(frozen=True, repr=False, kw_only=True)
class StoredSpec(Spec):
    key: str | Sequence[str] | None = None
    default: object = NO_DEFAULT
    sequence: bool = False
    may_stack: ClassVar[bool] = False  # several keys

    def __post_init__(self) -> None:
        if isinstance(self.key, list | tuple) and self.may_stack:
            self._set("key", tuple(self.key))
            varies = None in self.sizes and not self.is_keyed
            if not self.key or not all(isinstance(key, str) for key in self.key) or varies or self.sequence:
                raise ValueError(
                    "key=[...] stacks one or more named features of a fixed shape, and no feature lists. "
                    "Lists of numbers take it with shape=(None,) and ragged='offsets'."
                )
        elif not isinstance(self.key, str | None):
            raise TypeError(f"key must be a string; got {self.key!r}. Only numbers and strings stack several keys.")

    def _set_shape(self, shape: Any, *, names: bool = False) -> None:
        try:
            sizes: list[Any] = [shape] if isinstance(shape, int | str) else list(shape)
            open_kinds = (str, type(None)) if names else type(None)
            sizes = [size if isinstance(size, open_kinds) else operator.index(size) for size in sizes]
        except TypeError:
            raise TypeError(f"shape must be a tuple, such as (), (28, 28) or (None, 4); got {shape!r}.") from None
        sizes = [None if size == -1 else size for size in sizes]
        numbers = [size for size in sizes if isinstance(size, int)]
        if sizes.count(None) > 1 or min(numbers, default=1) < (1 if None in sizes else 0):
            raise ValueError(f"A shape has no negative size, and at most one None, beside no zero; got {shape!r}.")
        self._set("shape", tuple(sizes))

    @property
    def sizes(self) -> tuple[Any, ...]:
        """A spec takes its shape in several forms, and holds it as a tuple."""
        return tuple(getattr(self, "shape", ()))

    @property
    def is_keyed(self) -> bool:
        """Whether it is several lists, which batch key by key."""
        return isinstance(self.key, tuple) and self.sizes == (None,) and getattr(self, "ragged", "") == "offsets"

    @property
    def whole_shape(self) -> tuple[Any, ...]:
        """With the axes of steps and of stacked keys."""
        return (None,) * self.sequence + ((len(self.key),) if isinstance(self.key, tuple) else ()) + self.sizes

    @property
    def is_required(self) -> bool:
        return self.default is NO_DEFAULT

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        """Of one key, or one step."""
        raise NotImplementedError

    def stored(self, name: str, value: Any, record: dict[Key, Any]) -> list[tuple[Key, Any]]:
        def values_of(one: Any) -> Values:
            return None if one is None else self.stored_values(one, record)

        if isinstance(self.key, tuple):
            if len(rows := list(value) if self.is_keyed else np.atleast_1d(as_array(value))) != len(self.key):
                raise BadValueError(f"has {len(rows)} values for its {len(self.key)} keys")
            return [(Key(key), values_of(row)) for key, row in zip(self.key, rows, strict=True)]
        key = Key(name if self.key is None else str(self.key), self.sequence)
        if not self.sequence:
            return [(key, values_of(value))]
        if isinstance(value, (str, *BYTES)) or not (value is None or hasattr(value, "__len__")):
            raise BadValueError(f"is a feature list, so it needs a list of steps; got a {type(value).__name__}")
        return [] if value is None else [(key, list(map(values_of, value)))]
