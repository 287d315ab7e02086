"""One writer's samples and columns to payloads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _native
from .._util.spans import Spans
from ..errors import FeatureError
from ..features import specs
from ..features.encoding import BadValueError, is_feature_list, values_by_type
from ..features.encoding_columns import stored_columns
from ..features.kinds import conflict, settle
from ..features.schema import flatten
from ..payloads.serializing import (
    PLAIN_TYPES,
    is_mxnet_image,
    serialize_columns,
    serialize_example,
    serialize_mxnet_image,
)
from ..payloads.stored import Key, Kind

_ANY_COUNT = -1


def flat_names(tree: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for path, value in flatten(tree):
        if (name := "/".join(path)) in flat:
            raise FeatureError(f"two features would both be stored as {name!r}. Rename one.")
        flat[name] = value
    return flat


def _form(spec: Any) -> int:
    """What `_records.encode_record` may take for this spec; 0 for nothing."""
    kind = spec.plain_kind
    if not kind or spec.key is not None or 0 in spec.shape or (None in spec.shape and len(spec.shape) > 1):
        return 0
    return kind + 4 * (_ANY_COUNT if None in spec.shape else math.prod(spec.shape))


def _stored_form(sample: Mapping[str, Any], spec_by_name: Mapping[str, Any]) -> dict[Key, Any]:
    """`sample` and `spec_by_name` are flat. A feature with no spec is written by its type."""
    for name, spec in spec_by_name.items():
        if name not in sample and spec.is_required and not _is_dimension(spec.key or name, spec_by_name):
            raise FeatureError(
                f"the sample has no {name!r}; it has {list(sample)}. Add it, or give its spec a default=."
            )
    out: dict[Key, Any] = {}
    # Raw features come last: they fill in, or check, the features that give their shapes.
    for name in sorted(sample, key=lambda name: isinstance(spec_by_name.get(name), specs.Raw)):
        try:
            spec, value = spec_by_name.get(name), sample[name]
            for key, values in spec.stored(name, value, out) if spec else [_by_type(name, value)]:
                if out.setdefault(key, values) is not values:
                    raise BadValueError(f"would be stored as {key.name!r}, and so would another feature")
        except BadValueError as error:
            raise FeatureError(f"{name!r} {error}.") from None
    return out


def _by_type(name: str, value: Any) -> tuple[Key, Any]:
    if is_feature_list(value):
        return Key(name, True), list(map(values_by_type, value))
    return Key(name), values_by_type(value)


def _is_dimension(key: str, spec_by_name: Mapping[str, Any]) -> bool:
    return any(isinstance(spec, specs.Raw) and key in spec.shape for spec in spec_by_name.values())


class RecordEncoder:
    def __init__(self, features: Mapping[str, Any], *, for_mxnet: bool) -> None:
        self.specs = flat_names(features)
        for name, spec in self.specs.items():
            if not isinstance(spec, specs.Spec):
                raise TypeError(f"The feature {name!r} needs a spec, such as torchrec_io.Int64(); got {spec!r}.")
        self.kinds: dict[Key, Kind] = {}
        self._required = {name for name, spec in self.specs.items() if spec.is_required}
        self._forms = {name: _form(spec) for name, spec in self.specs.items()}
        self._writes_images = None if for_mxnet else False  # MXNet's container leaves it to the first sample

    def payload(self, record: Any, number: int) -> bytes:
        if type(record) is dict and self._writes_images is False and _native.records:
            payload = _native.records.encode_record(record, self._forms, PLAIN_TYPES)
            if payload and self._required <= record.keys():
                return payload
        if isinstance(record, bytes | bytearray | memoryview):
            return bytes(record)
        if hasattr(record, "SerializeToString"):
            return record.SerializeToString()
        if not isinstance(record, Mapping):
            raise TypeError(f"write takes a dict of features, or bytes; got {type(record).__name__}.")
        features = _stored_form(flat_names(record), self.specs)
        if self._writes_images is not False and is_mxnet_image(features):
            payload, self._writes_images = serialize_mxnet_image(features, number), True
            return payload
        if self._writes_images:
            raise FeatureError(
                "the records before it are MXNet image records, which hold an encoded 'image', a 'label' "
                "and an 'id' only."
            )
        found = settle(features, self.kinds)
        payload, self._writes_images = serialize_example(features), False
        self.note_kinds(found)
        return payload

    @property
    def takes_columns(self) -> bool:
        return self._writes_images is False

    def payloads(self, columns: Mapping[str, Any], rows: int) -> Iterator[Spans] | None:
        """None if they must be written row by row. Even then, a column's later floats make its first integers so."""
        stored, is_all = stored_columns(columns, self.specs, self.kinds)
        self.note_kinds({key: column.kind for key, column in stored.items() if not column.nulls.all()})
        return serialize_columns(stored, rows) if is_all and self.takes_columns else None

    def note_kinds(self, kinds: Mapping[Key, Kind]) -> None:
        for key, kind in kinds.items():
            if self.kinds.setdefault(key, kind) != kind:
                raise conflict(key.name, self.kinds[key], kind)
            if not key.sequence:
                self._forms.setdefault(key.name, int(kind))
