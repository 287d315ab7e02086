"""Bytes, text and serialized tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...images.recipe import ImagePlan
from ...payloads.messages import BadPayloadError
from ...payloads.stored import Key, Kind, Values
from ...payloads.tensor_proto import decode_tensor, encode_tensor
from ..columns import Column, Objects
from ..decoders import Context, Decoder, StringsDecoder
from ..encoding import (
    BYTES,
    BadValueError,
    as_array,
    as_bytes,
    check_shape,
)
from ..footprint import Footprint
from ..parsing import Role, Stored
from .base import StoredSpec, ValueType


def stored_strings(value: Any, shape: tuple[Any, ...]) -> Values:
    strings = [value] if isinstance(value, (str, *BYTES)) else np.array(value, object).ravel().tolist()
    check_shape((len(strings),), shape)
    return list(map(as_bytes, strings))


class StackedStringsDecoder(Decoder):
    def __init__(self, parts: Sequence[Decoder]) -> None:
        for part in parts:
            part.fields = [part.fields[0]._replace(role=Role.STACKED)]
        self._parts, self.fields = parts, [part.fields[0] for part in parts]
        self.footprint, self.form = Footprint.of_all(part.footprint for part in parts), parts[0].form

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        columns: list[Any] = [part.build([own], context) for part, own in zip(self._parts, stored, strict=True)]
        return Objects(list(map(list, zip(*(column.items for column in columns), strict=True))))


@dataclass(frozen=True, repr=False)
class Bytes(StoredSpec):
    """A bytes list as `bytes`. A batch is a list.

    Args:
        shape: Any but `()` gives a list of them. `None` is a variable length.
        key: The stored name, if it differs from the sample's. A list of names gives a list with an item for each.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> features = {"jpeg": rio.Bytes(key="image/encoded")}
    """

    shape: tuple[int | None, ...] = ()
    may_stack = True
    _decoder_class: ClassVar[type[StringsDecoder]] = StringsDecoder

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        super().__post_init__()

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        if isinstance(self.key, tuple):
            return StackedStringsDecoder([dataclasses.replace(self, key=key).decoder(name, others) for key in self.key])
        return self._decoder_class(self, name, self.shape)

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        return stored_strings(value, self.shape)

    def value_type(self) -> ValueType | None:
        return ValueType("bytes", self.whole_shape)

    @property
    def plain_kind(self) -> Kind | None:
        return None if self.sequence else Kind.BYTES


class TextDecoder(StringsDecoder):
    form = "text"

    def _decode_one(self, data: memoryview) -> Any:
        try:
            return str(data, "utf-8")
        except UnicodeDecodeError as error:
            raise BadPayloadError(f"byte {error.start:,} is not UTF-8. Read it with Bytes in place of Text") from None


@dataclass(frozen=True, repr=False)
class Text(Bytes):
    """UTF-8 text as `str`. A batch is a list.

    Args:
        shape: As in `Bytes`.
        key: As in `Bytes`.
        default: As in `Bytes`.
        sequence: As in `Bytes`.

    Example:
        >>> features = {"title": rio.Text(default=""), "tags": rio.Text((None,))}
    """

    _decoder_class: ClassVar[type[StringsDecoder]] = TextDecoder

    def value_type(self) -> ValueType | None:
        return ValueType("text", self.whole_shape)


class TensorProtoDecoder(StringsDecoder):
    footprint, form = Footprint(inflates=True), None  # one listed value may fill a whole tensor

    def _decode_one(self, data: memoryview) -> Any:
        try:
            return decode_tensor(data)
        except BadPayloadError as error:
            raise BadPayloadError(f"{error}. Read it with Bytes in place of TensorProto") from None


@dataclass(frozen=True, repr=False)
class TensorProto(StoredSpec):
    """What `tf.io.serialize_tensor` wrote. A string tensor gives bytes, or nested lists of them.

    In place of a whole dict of features, it reads records that are bare tensors.

    Args:
        shape: `(None,)` reads a list of tensors. Each tensor has its own shape stored with it.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> tensors = rio.RecordDataset("embeddings.tfrecord", rio.TensorProto())
    """

    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        if len(self.shape) > 1:
            raise ValueError("A TensorProto's shape counts tensors, as in (None,). Each one's own shape is stored.")
        super().__post_init__()

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return TensorProtoDecoder(self, name, self.shape)

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        try:
            tensors = list(value) if self.shape else [value]
            check_shape((len(tensors),), self.shape)
            arrays = (np.array(one, object) if isinstance(one, bytes) else as_array(one) for one in tensors)
            return list(map(encode_tensor, arrays))
        except (KeyError, TypeError):
            raise BadValueError("is of a type that a TensorProto cannot hold") from None
